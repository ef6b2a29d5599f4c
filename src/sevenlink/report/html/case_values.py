"""Renders a user's value as HTML. A transcript is shown turn by turn, with faulty tool calls marked.

Each text keeps its own writing direction, objects and lists are shown item by item, and the differences between two
values can be marked.
"""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from sevenlink.core.display import count, printable
from sevenlink.core.transcript import Faults, Step, Transcript, steps, tool_calls
from sevenlink.core.values import ABSENT, Remembered, as_text, digest, lazy_pattern, shared_start
from sevenlink.report.html.markup import Child, Html, el, join, sentence, short

# Values that are nested deeper than this are shown as JSON.
_DEPTH = 8
# The most pieces of text to compare. The time grows with the square of their number.
_COMPARED = 1500
# A word keeps its marks, so that its letters stay joined. Chinese and Japanese have no spaces, and go by the character.
_WORDS = lazy_pattern(r"(?:[^\W\u3040-\u9fff]|[\u0300-\u036f\u0590-\u0dff\u200c\u200d])+|\s+|.", re.DOTALL)
_SENTENCES = lazy_pattern(r"[^\n.!?]*[\n.!?]|[^\n.!?]+")

# A text split into pieces. Each piece has a flag that is true if the compared text lacks the piece.
Pieces = list[tuple[str, bool]]


_AROUND_FAULT = 3  # steps that are kept on each side of a call at fault, when some must be left out


def shown(text: str) -> str:
    """Return the text with line breaks kept, tabs turned into spaces, and other control characters visibly escaped."""
    if text.isprintable():
        return text
    return "\n".join(map(printable, text.expandtabs(4).replace("\r\n", "\n").split("\n")))


def shortened(text: str, most: int | None) -> tuple[str, int]:
    """Return the text with its middle cut out to leave `most` characters, and the number of characters cut.

    A marker shows the cut. The last third of what is kept comes from the end, because an answer is often there. If the
    text fits or `most` is None, it is returned whole with 0.
    """
    if most is None or len(text) <= most:
        return text, 0
    end = most // 3
    return text[: most - end] + (f" […] {text[-end:]}" if end else ""), len(text) - most


def cut_note(characters: int) -> Html | None:
    return el("small.cut", f"{characters:,} more characters are left out") if characters else None


# The difference is cached because it is needed once for each of the two texts.
@lru_cache(16)
def difference(before: str, after: str) -> tuple[Pieces, Pieces]:
    """Return `before` and `after` each as a list of (piece of text, whether the other text lacks that piece).

    Texts are compared word by word. If the differing part is too long for that, it is compared sentence by sentence,
    and if it is still too long it is treated as one piece.
    """
    old, new = _WORDS.findall(before), _WORDS.findall(after)
    start = shared_start(old, new)
    end = shared_start(old[start:][::-1], new[start:][::-1])
    head, tail = "".join(old[:start]), "".join(old[len(old) - end :])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if max(len(old), len(new)) > _COMPARED:
        old, new = _SENTENCES.findall("".join(old)), _SENTENCES.findall("".join(new))
    if max(len(old), len(new)) > _COMPARED:
        old, new = ["".join(old)], ["".join(new)]
    sides: tuple[Pieces, Pieces] = [(head, False)], [(head, False)]
    for kind, old_from, old_to, new_from, new_to in SequenceMatcher(str.isspace, old, new).get_opcodes():
        for side, text in zip(sides, ("".join(old[old_from:old_to]), "".join(new[new_from:new_to]))):
            if text:
                side.append((text, kind != "equal"))
    return [*sides[0], (tail, False)], [*sides[1], (tail, False)]


def value_html(value: Any, most: int | None = None) -> Html:
    """Render a value as HTML: in full, or cut to about `most` characters if that is given."""
    return _Drawing(most, None).whole(value, value)


def glimpse_html(value: Any, most: int) -> Html:
    """Render a one-line preview of a value, about `most` characters long.

    An object or list is flattened to its values, without keys, separated by dots. Each keeps its own writing direction.
    """
    parts, waiting = list[Child](), [value]
    while waiting and most > 0:
        part = waiting.pop()
        if part and isinstance(part, dict | list):
            waiting += reversed(part.values() if isinstance(part, dict) else part)
        elif part is not None:
            text = as_text(part)
            parts += [" · " if parts else None, el("bdi", short(" ".join(text[: 2 * most].split()), max(most, 20)))]
            most -= len(text) + 3
    return join(parts)


def compared_html(before: Any, after: Any, most: int | None = None) -> tuple[Html, Html]:
    """Return the HTML of `before`, with removed text in `del` tags, and of `after`, with added text in `ins` tags.

    Each is cut to about `most` characters if that is given.
    """
    return _Drawing(most, "del").whole(before, after), _Drawing(most, "ins").whole(after, before)


_TERMS = Remembered(lambda key: el("dt", el("bdi", shown(key))))  # every case has the same few keys


class _Drawing:
    """Renders one JSON value as HTML, cut to about `most` characters unless that is None.

    If `mark` names a tag ("del" or "ins"), the parts that differ from a second value are wrapped in that tag.
    """

    def __init__(self, most: int | None, mark: str | None) -> None:
        self._room, self._mark, self._cut = most, mark, 0

    def whole(self, value: Any, other: Any) -> Html:
        drawn = self._value(value, other, 0)
        return join(drawn, cut_note(self._cut)) if self._cut else drawn

    def _value(self, value: Any, other: Any, depth: int) -> Html:
        if not (value and isinstance(value, dict | list) and depth < _DEPTH):
            return self._text(value, other)
        if isinstance(value, list):
            others = dict(enumerate(other)) if isinstance(other, list) else {}
            parts = self._parts(dict(enumerate(value)), others, depth)
            return el("ol.value", (el("li", part) for _, part in parts))
        parts = self._parts(value, other if isinstance(other, dict) else {}, depth)
        return el("dl.value", [el("div", _TERMS[key,], el("dd", part)) for key, part in parts])

    def _parts(self, parts: dict[Any, Any], others: dict[Any, Any], depth: int) -> Iterator[tuple[Any, Html]]:
        for key, part in parts.items():
            if self._room is not None and self._room <= 0:
                self._cut += len(as_text(part))
                continue
            if self._room is not None:
                self._room -= len(str(key)) + 10  # so that many empty parts fill the room too
            yield key, self._value(part, others.get(key, ABSENT), depth + 1)

    def _text(self, value: Any, other: Any) -> Html:
        whole = as_text(value)
        room = None if self._room is None else max(self._room, 0)
        text, cut = shortened(whole, room)
        self._cut += cut
        self._room = None if room is None else room - len(text)
        content: Child = shown(text)
        if self._mark and not (value == other and type(value) is type(other)):
            are_texts = isinstance(value, str) and isinstance(other, str)
            content = self._marked(text, shortened(other, room)[0] if are_texts else None)
        if value == "":
            return el("pre.literal", "(empty)")
        return el("pre" if isinstance(value, str) else "pre.literal", content, dir="auto")

    def _marked(self, text: str, other: str | None) -> Child:
        if other is None:
            pieces = [(text, True)]
        else:
            pieces = difference(text, other)[0] if self._mark == "del" else difference(other, text)[1]
        return [el(str(self._mark), shown(piece)) if differs else shown(piece) for piece, differs in pieces]


def differing_calls(before: Transcript, after: Transcript) -> tuple[set[int], set[int]]:
    """Compare the tool calls of two transcripts, and return for each the numbers of the calls that the other lacks.

    Calls are matched in order, by their names and arguments.
    """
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
    """Render a transcript as HTML, with at most `most` steps of at most `width` characters each. None means no limit.

    A step is a message, a tool call or a tool's result. If steps must be left out, marked calls and their neighbours
    are kept first. `faults` maps the number of a tool call to the problems to show beside it. Calls whose numbers are
    in `differing` are marked as differing from the other run. The styles are under `.transcript` in report.css.
    """
    marked = {f"call {number}" for number in differing}
    every = [step._replace(differs=step.label in marked) for step in steps(transcript, faults)]
    items, following = [], 0
    for at in [*_steps_to_show(every, most), len(every)]:
        if at > following:
            items.append(el("li.gap", f"Left out of this page: {count(at - following, 'step')}"))
        items += [_step_html(step, width) for step in every[at : at + 1]]
        following = at + 1
    return el("ol.transcript", items)


def _steps_to_show(every: list[Step], most: int | None) -> list[int]:
    """Return the indexes, in ascending order, of at most `most` steps of a transcript to show, or of all if it is None.

    Tool calls that are at fault or differ from the other run are chosen first, then the steps around those, and then
    the steps nearest the start and the end.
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
