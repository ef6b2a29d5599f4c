"""What the transcripts of failed cases show, whatever their evaluator said: a tool's error, or a loop."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from sevenlink.analysis.infer import Fields
from sevenlink.analysis.scores import Scores
from sevenlink.core.transcript import ToolCall, tool_calls
from sevenlink.core.values import clip, digest, loads

LOOP = 3  # calls of one tool with the same arguments
ASSUMPTION = (
    f"A loop is {LOOP} calls of a tool with the same arguments. A tool's error or a loop is listed for a criterion "
    "where it is more common in its failed transcripts than in those that passed."
)
_FACTORS = 10


def _signs(calls: list[ToolCall]) -> set[str]:
    repeats = Counter((call.name, digest(call.arguments)) for call in calls)
    loops = {f"LOOP {clip(name, 80)}" for (name, _), times in repeats.items() if times >= LOOP}
    return loops | {f"TOOL_ERROR {clip(call.name, 80)}" for call in calls if call.failed}


def transcript_factors(scores: Scores) -> Iterator[Fields]:
    verdicts = {criterion.name: scores.series(criterion.name).passed for criterion in scores.spec.criteria}
    if not any((passed == 0).any() for passed in verdicts.values()):
        return
    slots: dict[str, list[int]] = defaultdict(list)
    known = np.zeros(len(scores.records["transcript"]), bool)
    for slot, (messages, calls) in enumerate(scores.records["transcript"].rows("messages", "tool_calls")):
        known[slot] = calls is not None
        for sign in _signs(tool_calls(loads(messages))) if calls else ():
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
        yield from sorted(rows, key=lambda row: -row["count"])[:_FACTORS]
