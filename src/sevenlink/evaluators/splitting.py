"""Splits a text into the words by which it is compared, and keeps the punctuation that has meaning."""

import re
import string
import unicodedata
from functools import lru_cache
from itertools import pairwise
from operator import itemgetter

from sevenlink.core.values import UNSPACED, lazy_pattern

_TOKEN = lazy_pattern(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
_ARABIC_MARKS = lazy_pattern("[\u064b-\u0652\u0640]")  # optional vowel signs, and the elongation stroke
_CURRENCY = "$¢£¤¥\u20a0-\u20c0"
_SAME_MARK = str.maketrans(dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-") | {"\u2044": "/", "\u066a": "%"})

# NFKC would turn 10² into 102, and 2½ into 21/2.
_RAISED = lazy_pattern("(?<=\\d)(?=[⁰¹²³⁴-⁻])")
_LOWERED = lazy_pattern("(?<=\\d)(?=[₀-₋])")
_OWN_NUMBER = lazy_pattern("[¼-¾⅐-⅟↉①-⒛⓪㉑-㉟㊱-㊿]")
_DIGIT, _MARK = lazy_pattern(r"\d"), lazy_pattern(r"[^a-z0-9 ](?<![^\W_])")
_THOUSANDS = lazy_pattern(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_SPACE_BY_UNIT = lazy_pattern(rf"(?<=[{_CURRENCY}]) (?=[-.]?\d)|(?<=\d) (?=[%{_CURRENCY}])")
_SPACED_OPERATOR = lazy_pattern(r"(?<=\d) ([-/*:]) (?=[-.]?\d)")
_MEANINGFUL = lazy_pattern(
    rf"""
    (?![^\W_]|\ )(?:                                    # each starts with a mark
    (?<=\d)(?:[^\w\s]|_)++(?=\d)                        # all between digits: 1/2, 3-5, 1,5
    | (?<![^\W_{UNSPACED}])(?<!-)-(?=[^\s-]|\ [\d.{_CURRENCY}])  # a sign: -5, -$5, -x
    | (?<=\de)-(?=\d)                                   # that of an exponent
    | (?<![^\W_{UNSPACED}])(?<![.,])[.,](?=\d)         # a leading point: .5
    | (?<=[^\W_])\*(?=[^\W_]) | (?<=\b[a-z]\ )[*/-](?=\ [a-z]\b)  # x*y, x / y
    | (?<=\d)/ | /(?=\d) | [%‰′]
    | (?<=\b[a-z])[\#*-](?![\w*]) | (?<=\d)-(?!\w)      # C#, A*, B-, and a trailing minus
    )""",
    re.VERBOSE,
)
# The kind of bracket tells the intervals (1,2) and [1,2) apart, and both from the set {1,2}.
_MEMBER = r" ?[-+]?(?:[\d./]++|[a-z∞]|\\?inf(?:ty|inity)?) ?"
_BRACKETED = lazy_pattern(rf"[(\[{{]{_MEMBER}(?:[,;]{_MEMBER})++\\?[)\]}}]")
# After a digit, a quotation mark that closes no quotation is a unit: 5' is not 5".
_QUOTED_NUMBER = lazy_pattern(r"""(?<!\w)(?:["“](?! )([^"“”]*\d)["”]|['‘](?! )([^'‘’]*\d)['’](?!\w))""")
_PRIMES = lazy_pattern(r"""(?<=\d)['’"”]++(?![^\W\d])""")
_AS_PRIMES = str.maketrans({"'": "′", "’": "′", '"': "′′", "”": "′′"})
# Before a word or a number, "a" is an article. Otherwise it is the letter, as in "A, C", "A B" and "A or B".
_ARTICLE_A = lazy_pattern(r"""[aA] (?<![^\s("'“‘*]..)(?=["'“‘*$€£]*+(?:\d|\w[\w-]))(?!(?i:and|or|is|to|vs)\b)""")
_SENTENCE_START = lazy_pattern(r"""(?:\A|[.!?:] )["'“‘*( ]*\Z""")
_SQUAD_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SQUAD_ARTICLES = lazy_pattern(r"\b(?:a|an|the)\b")


def _normalised(text: str) -> str:
    """Normalise a text to NFKC, unify its dashes, drop Arabic vowel marks and collapse its white space.

    Numbers keep their meaning: 10² becomes 10^2, where NFKC alone would give 102.
    """
    if not text.isascii():
        text = _OWN_NUMBER.sub(r" \g<0> ", _LOWERED.sub("_", _RAISED.sub("^", text)))
        text = _ARABIC_MARKS.sub("", unicodedata.normalize("NFKC", text)).translate(_SAME_MARK)
    return " ".join(text.split())


def _drop_article(found: re.Match[str]) -> str:
    """Return the replacement for a matched word "a": nothing if it is an article, or else the word itself.

    A capital A within a sentence, as in "Vitamin A tablets", is not an article.
    """
    before = found.string[max(found.start() - 8, 0) : found.start()]
    return "" if found[0] == "a " or _SENTENCE_START.search(before) else found[0]


@lru_cache(maxsize=4)  # scoring may split the output and the reference twice each
def words(text: str) -> list[str]:
    """Split a text into lower-case words, without punctuation except where it has meaning, as in -5, 1/2 or C#.

    Numbers lose their thousands separators. In scripts without spaces, each character is a word. A text that is only
    punctuation keeps it. The text is normalised to NFKC first, and loses any Arabic vowel marks.
    """
    folded = _normalised(text).casefold()
    if _DIGIT.search(folded):
        folded = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), folded)
        folded = _SPACED_OPERATOR.sub(itemgetter(1), _SPACE_BY_UNIT.sub("", folded))
        folded = _QUOTED_NUMBER.sub(lambda found: found[1] or found[2], folded)
        folded = _PRIMES.sub(lambda found: found[0].translate(_AS_PRIMES), folded)
    kept = _without_punctuation(folded)
    return (kept.split() if kept.isascii() else _TOKEN.findall(kept)) or folded.split()


def _without_punctuation(text: str) -> str:
    """Return a text without its punctuation, except for marks that have meaning, as in -5, 1.5, 50%, C# or [1,2]."""
    marks = [found.start() for found in _MARK.finditer(text) if unicodedata.category(found[0])[0] == "P"]
    if not marks:
        return text
    meaningful = {i for found in _MEANINGFUL.finditer(text) for i in range(*found.span())}
    meaningful |= {i for found in _BRACKETED.finditer(text) for i in range(*found.span()) if text[i] in "[]{}"}
    dropped = [-1, *(at for at in marks if at not in meaningful), len(text)]
    return "".join([text[before + 1 : after] for before, after in pairwise(dropped)])


def tokens(text: str) -> list[str]:
    """Return the `words` of a text without English articles. A text that is only articles keeps them."""
    found = words(_ARTICLE_A.sub(_drop_article, _normalised(text)))
    return [word for word in found if word not in ("an", "the")] or found


def squad_tokens(text: str) -> list[str]:
    """Split a text as SQuAD's evaluation script does (Rajpurkar et al. 2016), which drops signs and decimal points."""
    return _SQUAD_ARTICLES.sub(" ", text.lower().translate(_SQUAD_PUNCTUATION)).split()
