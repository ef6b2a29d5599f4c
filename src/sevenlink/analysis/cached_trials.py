"""Notices when a cache answered the rounds or trials of a run, which then are not independent calls."""

from collections import defaultdict
from typing import NamedTuple

from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Doubt, Rounds, Spec
from sevenlink.vocabulary import CACHE_HIT, CACHED_TRIALS, CACHING

_INSTANT_MS = 100  # a repeated reply that comes sooner may be from a cache
_SPEED_UP = 20  # how many times sooner than before it must come to show one
_STILL_CACHED = (
    "The last run's rounds came from a cache, and now no case called a model. That points to caching that outlasts a "
    "run. If the system no longer uses a model, sign this run off."
)


def doubts_of_caching(rounds: Rounds, records: Records) -> list[Doubt]:
    """Return a list with one `Doubt` if a cache may have answered every round of this run, and else an empty list.

    That is suspected if the previous run's rounds came from a cache and no case of this run called a model. The doubt
    sends rules that would pass to manual review.
    """
    is_doubted = rounds.follows_caching and not _has_called_a_model(records)
    return [Doubt(reason=CACHING, message=_STILL_CACHED)] if is_doubted else []


def _has_called_a_model(records: Records) -> bool:
    return "model_calls" in records and any(calls for (calls,) in records["model_calls"].rows("calls"))


def needing_new_draws(spec: Spec) -> list[str | None]:
    """Return the ids of the metrics of several trials, such as pass^k. In rounds, None stands for all metrics.

    Other metrics average a case's replicates, so copies of one reply count as one.
    """
    return [None] if spec.rounds else [each.id for each in spec.metrics if each.form.takes_k and each.k != 1]


class LastRun(NamedTuple):
    """What a suite's last decided run shows of a cache that it may have filled."""

    was_doubted: bool = False  # a cache seemed to have answered its trials, and nobody signed it off
    observed: Record | None = None


def doubts_of_cached_trials(spec: Spec, records: Records, concurrency: int, last: LastRun) -> list[Doubt]:
    """Return a `Doubt` for each metric that needs new draws, if a cache seems to have answered trials or rounds.

    One sign is that of `cached_cases`, which a run in rounds records by itself. The other is that most cases repeat one
    output at once, although it took far longer before, in this run or in the `last`. A slow start can delay only
    `concurrency` cases, so more must show it. After such a doubt, it is enough that they repeat at once.
    """
    if not (sources := needing_new_draws(spec)):
        return []
    last = LastRun() if _has_called_a_model(records) else last  # a replayed call may be instant
    cases, instant, sped_up = _instant_repeats(records["observe"], last.observed)
    is_too_fast = sped_up > max(cases / 2, concurrency) or (last.was_doubted and instant > cases / 2)
    if not (is_too_fast or (not spec.rounds and cached_cases(records))):
        return []
    message = (
        "A cache seems to have answered some trials, and trials must be new draws. Turn off caching in the app and in "
        "any gateway, give each reply its own id, and run again with --fresh. If there is none, sign this run off."
    )
    return [Doubt(reason=CACHED_TRIALS, message=message, source=each) for each in sources]


def _instant_repeats(observed: Record, earlier: Record | None) -> tuple[int, int, int]:
    """Return three counts of cases, each among those of the one before.

    They have several timed outputs; the last repeats the first at once; and that output once took far longer, here or
    in the `earlier` run.
    """
    slowest: dict[tuple[str, int], float] = defaultdict(float)  # by case and output
    trials: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for record in (observed, earlier) if earlier is not None else (observed,):
        for case_id, output, ms in record.rows("case_id", "output", "latency_ms"):
            if output is not None and ms is not None:
                slowest[case_id, hash(output)] = max(slowest[case_id, hash(output)], ms)
                trials[case_id] += [(hash(output), ms)] if record is observed else []
    ends = [(case_id, each[0][0], *each[-1]) for case_id, each in trials.items() if len(each) > 1]
    instant = [(slowest[case_id, last], ms) for case_id, first, last, ms in ends if first == last and ms < _INSTANT_MS]
    return len(ends), len(instant), sum(before >= max(_INSTANT_MS, _SPEED_UP * ms) for before, ms in instant)


def cached_cases(records: Records) -> int:
    """Count the cases that a cache seems to have answered in some round.

    Such a case called a model in some rounds only, got the same reply id in two rounds or, after its first round, got a
    reply that reported a cache hit. A round that ended in an error is ignored, since it may have ended before its call.
    """
    if "model_calls" not in records:
        return 0
    has_called: dict[str, set[bool]] = defaultdict(set)
    seen: dict[str, set[str]] = defaultdict(set)
    repeating = set()
    rows = records["model_calls"].rows("case_id", "calls", "reply_ids")
    for (case_id, calls, reply_ids), (error,) in zip(rows, records["observe"].rows("error_kind")):
        if error is None:
            has_called[case_id].add(bool(calls))
            if not seen[case_id].isdisjoint(reply_ids or ()):
                repeating.add(case_id)
            seen[case_id].update([CACHE_HIT, *(reply_ids or ())])
    return len(repeating | {case_id for case_id, kinds in has_called.items() if len(kinds) > 1})
