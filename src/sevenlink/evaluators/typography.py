"""Rewrites the typographic forms of a text plainly, so that a forbidden text is found however it is typeset."""

import re
import unicodedata

_PLAIN = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′´", "'")
    | dict.fromkeys("“”„‟″", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff", "")
)
_EMPHASIS = re.compile(r"[*`]|(?<!\w)_++|(?<=[^\W_])_++(?!\w)")
_SPACE = re.compile(r"\s{2,}|[^\S ]")
_TYPED_APOSTROPHE = re.compile(r"(?<=[^\W\d_])’(?=[^\W\d_])")
_ESCAPE_OR_CLASS = re.compile(r"\\.|\[[^\]]*\]")
_WORD = re.compile(r"[^\W\d_]{2}")


def plain_marks(text: str) -> str:
    """Return the text with straight quotes, plain hyphens, spaces and letters, and no invisible characters."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text.translate(_PLAIN))


def without_emphasis(text: str) -> str:
    """Return the text without the marks with which Markdown emphasises words."""
    return _EMPHASIS.sub("", text) if "*" in text or "`" in text or "_" in text else text


def is_typeset_within(wanted: str, text: str) -> bool:
    """Return whether a text holds `wanted` once the typography of both is plain, with line breaks as spaces.

    Marks with no word, such as a dash, are forbidden for their very form, so they are not looked for in this way.
    """
    if not any(character.isalpha() or character.isdecimal() for character in wanted):
        return False
    wanted, text = (_SPACE.sub(" ", plain_marks(each)) for each in (wanted, text))
    return wanted in text or wanted in without_emphasis(text)


def plain_pattern(pattern: str) -> str | None:
    """Return a regular expression for plain text, or None if it names no word, and so may be about marks themselves."""
    return _TYPED_APOSTROPHE.sub("'", pattern) if _WORD.search(_ESCAPE_OR_CLASS.sub(" ", pattern)) else None
