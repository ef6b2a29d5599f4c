"""Builds HTML safely: every string is escaped unless it is `Html`, and lists can be limited in size.

There is no template engine, because every run writes a report, and importing an engine and compiling a template would
take longer than building the rest of the report.
"""

from collections.abc import Iterable
from functools import lru_cache
from html import escape
from typing import TypeAlias

from sevenlink.core.display import clip, printable
from sevenlink.core.values import lazy_pattern
from sevenlink.report.words import code_apart

KB = 1024

_NAME, _SENTENCE = 100, 1500
_VOID = {"meta", "link", "input"}
_LETTER = "[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc]"
_RIGHT_TO_LEFT = lazy_pattern(rf"((?<='){_LETTER}[^']*(?=')|{_LETTER}(?:[\d\s,.\u200c-]*{_LETTER})*)")


class Html(str):
    """A string of HTML that is already safe, and so is not escaped again."""


Child: TypeAlias = "str | Iterable[Child] | None"


def _render(children: Iterable[Child]) -> str:
    parts: list[str] = []
    for child in children:
        if type(child) is Html:
            parts.append(child)
        elif isinstance(child, str):
            parts.append(escape(child, quote=False))
        elif child:
            parts.append(_render(child))
    return "".join(parts)


def join(*children: Child) -> Html:
    return Html(_render(children))


@lru_cache(256)
def _tag_and_classes(selector: str) -> tuple[str, str]:
    tag, _, classes = selector.partition(".")
    return tag, f'{tag} class="{escape(classes.replace(".", " "))}"' if classes else tag


def el(selector: str, /, *children: Child, **attributes: object) -> Html:
    """Build an HTML element from a tag with CSS classes, as in `el("p.quiet", "text", aria_label="x")`.

    Children are escaped unless they are `Html`, and nested iterables are flattened. Children and attributes that are
    None are left out. Underscores in the names of attributes become hyphens.
    """
    tag, opening = _tag_and_classes(selector)
    for key, value in attributes.items():
        if value is not None:
            opening += f' {key.replace("_", "-")}="{escape(str(value))}"'
    return Html(f"<{opening}>" if tag in _VOID else f"<{opening}>{_render(children)}</{tag}>")


def short(text: str, length: int = _NAME) -> str:
    return clip(printable(text[: length + 1]), length)


def name(text: str, selector: str = "bdi") -> Html:
    """Render a name that a user chose, escaped and cut to 100 characters, in an element of its own.

    `selector` is that element's tag and CSS classes, as for `el`. The default element, `bdi`, keeps a right-to-left
    name from reordering the text around it.
    """
    return _name(text[: _NAME + 1], selector)


@lru_cache(1024)  # the names of criteria, factors and slices recur in every case
def _name(text: str, selector: str) -> Html:
    return el(selector, short(text))


def sentence(text: str) -> Html:
    """Render a sentence that may quote users' text, on one line and shortened if it is very long.

    Right-to-left text is isolated, so it cannot reorder the sentence.
    """
    parts = _RIGHT_TO_LEFT.split(short(text.replace("\n", " "), _SENTENCE))
    return join(el("bdi", part) if i % 2 else part for i, part in enumerate(parts))


def advice(text: str) -> Html:
    """Render a sentence with its commands and settings formatted as code.

    Those are `sevenlink` commands and text in backticks. A very long sentence is cut.
    """
    pieces = code_apart(clip(text, _SENTENCE))
    return join(el("code", sentence(piece)) if is_code else sentence(piece) for piece, is_code in pieces)


def fitting(parts: Iterable[Html], room: int) -> list[Html]:
    """Return the first parts that together fit in `room` bytes. Reading stops at the first part that does not fit."""
    kept = []
    for part in parts:
        room -= len(part.encode())
        if room < 0:
            break
        kept.append(part)
    return kept


def left_out(number: int, what: str, where: str = "The bundle's records have all of them.") -> Html | None:
    return el("p.left-out", f"Left out of this page: {number:,} {what}. ", where) if number > 0 else None


def listed(parts: Iterable[Html], total: int, what: str, room: int, wrapper: str = "div") -> Html | None:
    """Render the first parts that fit in `room` bytes inside a `wrapper` element, or return None if `total` is 0.

    If fewer than `total` fit, a line says how many were left out, using the plural noun `what`.
    """
    shown = fitting(parts, room)
    return join(el(wrapper, shown), left_out(total - len(shown), what)) if total else None


def definition_list(pairs: Iterable[tuple[str, Child]]) -> Html:
    """Render pairs of a term and a value as a definition list, leaving out empty values."""
    return el("dl.facts", (el("div", el("dt", term), el("dd", value)) for term, value in pairs if value))
