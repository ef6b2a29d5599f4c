"""Tells whether a value in a case is so like one that a suite names that it was probably meant to match."""

import re
import unicodedata

from sevenlink.core.values import SWITCHES

_SEPARATORS = re.compile(r"[,;|\n]|(?<=\w\w) ?[/>] ?(?=\w\w)")
_LOCALE = re.compile(r"([a-z]{2})[-_][a-z]{2}")
_SWITCHES = SWITCHES | {"y": True, "n": False, "1": True, "0": False}
_AROUND_AN_ITEM = " \t\r[]{}\"'."
_WORDS = re.compile(r"[^\s_-]+")
_SHORTEST_MISSPELT = 5  # shorter words, such as the codes of languages, differ in one letter on purpose
_LONGEST = 300  # characters; a longer text is prose, and no label


def is_near_miss(found: str, wanted: str) -> bool:
    """Return whether `found` lists `wanted` among its items, or differs from it by spacing, accents or one typo.

    So does another word for the same switch, as `yes` for `true`, and a language with its region, as `en-US` for `en`.
    """
    plain = found.strip().casefold()
    if wanted in SWITCHES and _SWITCHES.get(plain) is SWITCHES[wanted]:
        return True
    if (locale := _LOCALE.fullmatch(plain)) and locale[1] == wanted:
        return True
    if len(found) > _LONGEST or not any(map(str.isalpha, wanted)):
        return False
    items = (item.strip(_AROUND_AN_ITEM) for item in (found, *_SEPARATORS.split(found)))
    return any(_is_alike(_words(item), _words(wanted)) for item in items)


def _words(text: str) -> list[str]:
    unaccented = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKD", text))
    return _WORDS.findall(unaccented.casefold())


def _is_alike(ours: list[str], theirs: list[str]) -> bool:
    if "".join(ours) == "".join(theirs):
        return True
    differing = [pair for pair in zip(ours, theirs) if pair[0] != pair[1]]
    return len(ours) == len(theirs) and len(differing) == 1 and _is_typo(*differing[0])


def _is_typo(one: str, other: str) -> bool:
    """Return whether two long words differ by one letter that is added or replaced, or by two that are swapped."""
    if max(len(one), len(other)) < _SHORTEST_MISSPELT or not (one + other).isalpha():
        return False
    same = next((at for at, pair in enumerate(zip(one, other)) if pair[0] != pair[1]), min(len(one), len(other)))
    one, other = one[same:], other[same:]
    is_swapped = one[:2] == other[1::-1] and one[2:] == other[2:]
    return is_swapped or one[1:] in (other, other[1:]) or one == other[1:]
