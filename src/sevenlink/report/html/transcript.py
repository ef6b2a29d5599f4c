"""A transcript turn by turn, as HTML and as lines. The system prompt is folded, and the calls at fault are marked."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from sevenlink.core.transcript import Transcript, call_at_fault, is_error, show_call, tool_calls
from sevenlink.core.values import clip, count, digest
from sevenlink.report.html.case_values import cut_note, shortened, shown
from sevenlink.report.html.markup import Html, el, sentence, short

Faults = Mapping[int, list[str]]
"""The problems found in a transcript's tool calls, by the number of the call."""

_AROUND_FAULT = 3  # steps that are kept on each side of a call at fault, when some must be left out


class Step(NamedTuple):
    """One displayed item of a transcript: a message, the model's reasoning, a tool call or a tool's result."""

    kind: str  # system, user, assistant, reasoning, call, result or error
    label: str
    text: str
    faults: list[str]
    differs: bool = False  # of a call, whether the compared transcript lacks it


def faults_in(scores: Iterable[Mapping[str, Any]]) -> Faults:
    """Return the tool calls that evaluators blamed, given the rows of the measure record for one observation."""
    faults: dict[int, list[str]] = {}
    for score in scores:
        number = call_at_fault(score.get("reason"))
        if number is not None and score.get("passed") is not True:
            faults.setdefault(number, []).append(f"{score['criterion']}: {score['reason'].partition(': ')[2]}")
    return faults


def steps(transcript: Transcript, faults: Faults) -> Iterator[Step]:
    calls = tool_calls(transcript)
    answered, upcoming, turn = {id(call.result): call for call in calls}, iter(calls), 0
    for message in transcript:
        role, text = message["role"], message["content"]
        if thought := message.get("reasoning"):
            yield Step("reasoning", "reasoning", thought, [])
        if "unfit" in message:
            yield Step("error", "doubt", text, [])
        elif role == "tool":
            kind, call = "error" if is_error(message) else "result", answered.get(id(message))
            yield Step(kind, f"{kind} {call.number}" if call else kind, text, [])
        elif role == "user":
            turn += 1
            yield Step(role, f"user {turn}", text, [])
        elif text or not (thought or message.get("tool_calls")):
            yield Step(role, "agent" if role == "assistant" else role, text, [])
        for _, call in zip(message.get("tool_calls", ()), upcoming):
            yield Step("call", f"call {call.number}", show_call(call.name, call.arguments), faults.get(call.number, []))


def transcript_lines(transcript: Transcript, faults: Faults, *, is_whole: bool = False) -> Iterator[str]:
    for kind, label, text, wrong, _ in steps(transcript, faults):
        if kind == "system" and not is_whole and (len(text) > 64 or "\n" in text):
            text = f"{clip(' '.join(text.split()), 40)} ({len(text):,} characters; see --json)"
        first, *rest = text.splitlines() or [""]
        yield f"{'>>' if wrong else '':<3}{label:<11} {first}"
        yield from (f"{'':<15}{line}" for line in rest)
        yield from (f">> {'at fault':<11} {each}" for each in wrong)


def case_transcript_lines(case: Mapping[str, Any]) -> Iterator[str]:
    """Yield the transcript of each replicate as terminal lines, for a case returned by `api.case_details`."""
    for row in case.get("transcript", ()):
        if row["messages"]:
            faults = faults_in(score for score in case["measure"] if score["replicate"] == row["replicate"])
            yield from ("", f"Transcript of replicate {row['replicate']}", *transcript_lines(row["messages"], faults))


def differing_calls(before: Transcript, after: Transcript) -> tuple[set[int], set[int]]:
    """Return, for each of two transcripts, the numbers of the tool calls that the other lacks in that place."""
    old, new = tool_calls(before), tool_calls(after)
    keys = ([digest([call.name, call.arguments]) for call in calls] for calls in (old, new))
    sides = {call.number for call in old}, {call.number for call in new}
    for old_from, new_from, size in SequenceMatcher(None, next(keys), next(keys)).get_matching_blocks():
        sides[0].difference_update(call.number for call in old[old_from : old_from + size])
        sides[1].difference_update(call.number for call in new[new_from : new_from + size])
    return sides


def transcript_html(
    transcript: Transcript,
    faults: Faults,
    *,
    width: int | None = None,
    most: int | None = None,
    differing: Collection[int] = (),
) -> Html:
    """Render a transcript as HTML, with at most `most` steps of at most `width` characters each.

    The calls whose numbers are in `differing` are marked. The styles are under `.transcript` in report.css.
    """
    marked = {f"call {number}" for number in differing}
    every = [step._replace(differs=step.label in marked) for step in steps(transcript, faults)]
    items, following = [], 0
    for at in [*_kept(every, most), len(every)]:
        if at > following:
            items.append(el("li.gap", f"Left out of this page: {count(at - following, 'step')}"))
        items += [_step_html(step, width) for step in every[at : at + 1]]
        following = at + 1
    return el("ol.transcript", items)


def _kept(every: list[Step], most: int | None) -> list[int]:
    """Return the indexes of at most `most` steps to show.

    Marked tool calls are chosen first, then the steps around them, and then steps near the start and the end.
    """

    def is_marked(step: Step) -> bool:
        return bool(step.faults) or step.differs

    def rank(at: int) -> tuple[bool, bool, int]:
        nearby = every[max(at - _AROUND_FAULT, 0) : at + _AROUND_FAULT + 1]
        return not is_marked(every[at]), not any(map(is_marked, nearby)), min(at, len(every) - 1 - at)

    return sorted(sorted(range(len(every)), key=rank)[:most])


def _step_html(step: Step, width: int | None) -> Html:
    text, cut = shortened(step.text, width)
    body = [el("pre", shown(text), dir="auto"), cut_note(cut)]
    if step.kind in ("system", "reasoning"):
        body = [el("details", el("summary", count(len(step.text), "character")), body)]
    marks = (el("p.mark", el("b", "At fault"), " ", sentence(short(each, 400))) for each in step.faults)
    selector = f"li.{step.kind}" + ".at-fault" * bool(step.faults) + ".differs" * step.differs
    difference = el("p.difference", "Differs from the other run") if step.differs else None
    return el(selector, el("span", step.label), el("div", body, difference, marks))
