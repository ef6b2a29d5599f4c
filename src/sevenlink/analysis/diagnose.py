"""Groups failed cases by what they have in common, and lists missing cases apart."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from sevenlink.analysis.infer import Fields
from sevenlink.analysis.scores import Scores, failing_scores
from sevenlink.core.display import clip
from sevenlink.core.transcript import ToolCall, tool_calls
from sevenlink.core.values import digest, loads
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion

_FACTORS, _DETAILS = 20, 3

LOOP = 3  # this many calls of one tool with the same arguments count as a loop
_TRANSCRIPT_ASSUMPTION = (
    f"A loop is {LOOP} calls of a tool with the same arguments. A tool's error or a loop is listed for a criterion "
    "where it is more common in its failed transcripts than in those that passed."
)
_TRANSCRIPT_FACTORS = 10
# The results of `tools_used` are kept, because both the factors and the search for patterns need them.
_tools_used = WeakKeyDictionary[Record, list[tuple[set[str], set[str]]]]()


def diagnosis(scores: Scores) -> list[Fields]:
    """Return the rows of the diagnose record: the groups of failed or missing cases, and then the assumptions made.

    The groups are by reason code, by slice, by a tool's error or loop, and of the cases that pass in only some
    replicates.
    """
    spec = scores.spec
    rows = [row for criterion in spec.criteria for row in _factors(scores, criterion)]
    assumptions = [
        (
            "A factor is what failed cases have in common: the reason that their evaluator gave. "
            "It does not say why they failed."
        ),
        "Expected values and evaluators are taken to be right.",
        "Missing cases are no failures. They are listed apart, by the kind of error.",
    ]
    for criterion in spec.criteria:
        if criterion.name in spec.unmarked:
            assumptions.append(f"{criterion.name} has no `pass_at`, so only its worst score counts as a failure.")
        elif failing := failing_scores(criterion):
            assumptions.append(f"A score of {criterion.name} {failing} counts as a failure (`pass_at`).")
    if len(scores.records["measure"]) > scores.cases * len(spec.criteria):
        assumptions.append("A case is listed once, under the first of its replicates that failed or was missing.")
    from_transcripts = list(transcript_factors(scores)) if "transcript" in scores.records else []
    if from_transcripts:
        rows += from_transcripts
        assumptions.append(_TRANSCRIPT_ASSUMPTION)
    if spec.slices:
        assumptions.append("A slice's failures are a count. The metrics give each slice's rate with its interval.")
    return rows + [{"kind": "assumption", "factor": text} for text in (*spec.assumptions, *assumptions)]


def _factors(scores: Scores, criterion: Criterion) -> Iterator[Fields]:
    """Yield a row for each group of a criterion's cases that failed, or are missing, with the same reason code.

    Codes beyond the 20 commonest share the group OTHER, and people's labels overrule a judge. Further rows count the
    cases that pass in only some replicates, and the failures in each slice.
    """
    series, table = scores.outcomes(criterion.name), scores.measured(criterion, "code", "reason")
    overrulings = scores.overrulings(criterion.name)
    failed, missing = series.passed == 0, series.missing

    def row(kind: str, factor: str, cases: list[int], details: list[str]) -> Fields:
        return {
            "kind": kind,
            "criterion": criterion.name,
            "factor": factor,
            "count": len(cases),
            "case_ids": scores.named(cases),
            "details": details,
        }

    for kind, cells in (("failure", failed), ("missing", missing)):
        cases = np.flatnonzero(cells.any(axis=1))
        slots = cases * cells.shape[1] + cells[cases].argmax(axis=1)
        first = table.take(slots).to_pydict()
        for at in np.flatnonzero(np.isin(slots, list(overrulings))):
            first["code"][at], first["reason"][at] = (overrulings[slots[at]][name] for name in ("code", "reason"))
        codes = [code or "FAILED" for code in first["code"]]
        common = {code for code, _ in sorted(Counter(codes).items(), key=lambda item: (-item[1], item[0]))[:_FACTORS]}
        members: dict[str, list[int]] = defaultdict(list)
        reasons: dict[str, Counter[str]] = defaultdict(Counter)
        for case, code, reason in zip(cases.tolist(), codes, first["reason"]):
            factor = code if code in common else "OTHER"
            members[factor].append(case)
            if reason and reason != factor:
                reasons[factor][clip(reason, 200)] += 1
        for factor in sorted(members, key=lambda factor: (-len(members[factor]), factor)):
            top = sorted(reasons[factor].items(), key=lambda item: (-item[1], item[0]))[:_DETAILS]
            yield row(kind, factor, members[factor], [f"{times} x {reason}" for reason, times in top])
    unstable = np.flatnonzero(failed.any(axis=1) & (series.passed == 1).any(axis=1))
    if unstable.size:
        yield row("unstable", "UNSTABLE", unstable.tolist(), ["passes in some replicates and fails in others"])
    for path in scores.spec.slices:
        for label, cases in scores.slices(path).items():
            there = cases[failed[cases].any(axis=1)]
            if there.size:
                yield row("slice", label, there.tolist(), [f"of {int(series.eligible[cases].sum())} eligible cases"])


def tool_problems(calls: list[ToolCall]) -> set[str]:
    """Return "TOOL_ERROR name" for each tool that returned an error, and "LOOP name" for each that looped.

    A loop is three or more calls of one tool with the same arguments.
    """
    names = Counter(call.name for call in calls)
    repeats = Counter((call.name, digest(call.arguments)) for call in calls if names[call.name] >= LOOP)
    loops = {f"LOOP {clip(name, 80)}" for (name, _), times in repeats.items() if times >= LOOP}
    return loops | {f"TOOL_ERROR {clip(call.name, 80)}" for call in calls if call.failed}


def tools_used(transcripts: Record) -> list[tuple[set[str], set[str]]]:
    """Return two sets for each transcript: the names of the tools called, and the labels of tool errors and loops."""
    if transcripts not in _tools_used:
        rows = transcripts.rows("messages", "tool_calls")
        per_row = (tool_calls(loads(messages)) if has_calls else [] for messages, has_calls in rows)
        _tools_used[transcripts] = [({call.name for call in calls}, tool_problems(calls)) for calls in per_row]
    return _tools_used[transcripts]


def transcript_factors(scores: Scores) -> Iterator[Fields]:
    """Yield a diagnose row for each tool error or loop that is more common in failed transcripts than passed ones.

    Each criterion gets at most ten rows, those with the most cases.
    """
    verdicts = {criterion.name: scores.outcomes(criterion.name).passed for criterion in scores.spec.criteria}
    if not any((passed == 0).any() for passed in verdicts.values()):
        return
    slots: dict[str, list[int]] = defaultdict(list)
    known = np.array([calls is not None for (calls,) in scores.records["transcript"].rows("tool_calls")])
    for slot, (_, problems) in enumerate(tools_used(scores.records["transcript"])):
        for sign in problems:
            slots[sign].append(slot)
    for name, grid in verdicts.items():
        failed, passed = ((grid.ravel() == verdict) & known for verdict in (0, 1))
        failures, passes, rows = int(failed.sum()), int(passed.sum()), list[Fields]()
        for sign, found in sorted(slots.items()):
            there = np.array(found)
            in_failed, in_passed = there[failed[there]], int(passed[there].sum())
            if len(in_failed) * max(passes, 1) > in_passed * failures:
                cases = np.unique(in_failed // grid.shape[1])
                detail = (
                    f"in {len(in_failed):,} of {failures:,} that failed, and {in_passed:,} of {passes:,} that passed"
                )
                named = {"count": len(cases), "case_ids": scores.named(cases), "details": [detail]}
                rows.append({"kind": "transcript", "criterion": name, "factor": sign, **named})
        yield from sorted(rows, key=lambda row: -row["count"])[:_TRANSCRIPT_FACTORS]
