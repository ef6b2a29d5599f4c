"""Finds the cases whose rounds were not new draws, because the app or a gateway answered them from a cache."""

from collections import defaultdict

from sevenlink.records.record import Records
from sevenlink.records.spec import Doubt, Rounds
from sevenlink.vocabulary import CACHING

_STILL_CACHED = (
    "The last run's rounds came from a cache, and now no case called a model. That points to caching that outlasts a "
    "run. If the system no longer uses a model, sign this run off."
)


def doubts_of_caching(rounds: Rounds, records: Records) -> list[Doubt]:
    """Return a doubt if a cache that an earlier run filled may have answered every round, even the first."""
    has_called = "model_calls" in records and any(calls for (calls,) in records["model_calls"].rows("calls"))
    return [Doubt(reason=CACHING, message=_STILL_CACHED)] if rounds.follows_caching and not has_called else []


def cached_cases(records: Records) -> int:
    """Count the cases that called a model in some rounds only, or that got the same reply id in two rounds.

    A round that ended in an error says nothing, since it may have ended before its call.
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
            seen[case_id].update(reply_ids or ())
    return len(repeating | {case_id for case_id, kinds in has_called.items() if len(kinds) > 1})
