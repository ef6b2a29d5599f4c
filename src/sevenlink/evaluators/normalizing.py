"""Texts as lists of words, for `normalize` and token_f1."""

import re
import string
import unicodedata

# Scripts without spaces between words (Thai, Lao, kana, Han) count each character as a token.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_TOKEN = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_ARABIC_MARKS = re.compile("[\u064b-\u0652\u0640]")  # optional vowel signs, and the elongation stroke
_CURRENCY = "$¢£¤¥\u20a0-\u20c0"
_SAME_MARK = str.maketrans(dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-") | {"\u2044": "/", "\u066a": "%"})

# NFKC would turn 10² into 102, and 2½ into 21/2.
_RAISED = re.compile("(?<=\\d)(?=[⁰¹²³⁴-⁻])")
_LOWERED = re.compile("(?<=\\d)(?=[₀-₋])")
_OWN_NUMBER = re.compile("[¼-¾⅐-⅟↉①-⒛⓪㉑-㉟㊱-㊿]")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_IDLE_SPACE = re.compile(rf"(?<=[{_CURRENCY}]) (?=[-.]?\d)|(?<=\d) (?=[%{_CURRENCY}])")
_SPACED_OPERATOR = re.compile(r"(?<=\d) ([-/*:]) (?=[-.]?\d)")
_MEANINGFUL = re.compile(
    rf"""
    (?<=\d)(?:[^\w\s]|_)++(?=\d)                        # all between digits: 1/2, 3-5, 1,5
    | (?<![^\W_{_UNSPACED}])(?<!-)-(?=[^\s-]|\ [\d.{_CURRENCY}])  # a sign: -5, -$5, -x
    | (?<=\de)-(?=\d)                                   # that of an exponent
    | (?<![^\W_{_UNSPACED}])(?<![.,])[.,](?=\d)         # a leading point: .5
    | (?<=[^\W_])\*(?=[^\W_]) | (?<=\b[a-z]\ )[*/-](?=\ [a-z]\b)  # x*y, x / y
    | (?<=\d)/ | /(?=\d) | [%‰′]
    | (?<=\b[a-z])[\#*-](?![\w*]) | (?<=\d)-(?!\w)      # C#, A*, B-, and a trailing minus
    """,
    re.VERBOSE,
)
# The kind of bracket tells the intervals (1,2) and [1,2) apart, and both from the set {1,2}.
_MEMBER = r" ?[-+]?(?:[\d./]++|[a-z∞]|\\?inf(?:ty|inity)?) ?"
_BRACKETED = re.compile(rf"[(\[{{]{_MEMBER}(?:[,;]{_MEMBER})++\\?[)\]}}]")
# After a digit, a quotation mark that closes no quotation is a unit: 5' is not 5".
_QUOTED_NUMBER = re.compile(r"""(?<!\w)(?:["“](?! )([^"“”]*\d)["”]|['‘](?! )([^'‘’]*\d)['’](?!\w))""")
_PRIMES = re.compile(r"""(?<=\d)['’"”]++(?![^\W\d])""")
_AS_PRIMES = str.maketrans({"'": "′", "’": "′", '"': "′′", "”": "′′"})
# Before a word or a number, "a" is an article. Otherwise it is the letter, as in "A, C", "A B" and "A or B".
_ARTICLE_A = re.compile(r"""(?<![^\s("'“‘*])a (?=["'“‘*$€£]*+(?:\d|\w[\w-]))(?!(?:and|or|is|to|vs)\b)""", re.IGNORECASE)
_SENTENCE_START = re.compile(r"""(?:\A|[.!?:] )["'“‘*( ]*\Z""")
_SQUAD_PUNCTUATION = str.maketrans("", "", string.punctuation)
_SQUAD_ARTICLES = re.compile(r"\b(?:a|an|the)\b")


def _composed(text: str) -> str:
    if not text.isascii():
        text = _OWN_NUMBER.sub(r" \g<0> ", _LOWERED.sub("_", _RAISED.sub("^", text)))
        text = _ARABIC_MARKS.sub("", unicodedata.normalize("NFKC", text)).translate(_SAME_MARK)
    return " ".join(text.split())


def _unless_letter(found: re.Match[str]) -> str:
    """A capital within a sentence is the letter, as in "Vitamin A tablets"."""
    before = found.string[max(found.start() - 8, 0) : found.start()]
    return "" if found[0] == "a " or _SENTENCE_START.search(before) else found[0]


def words(text: str) -> list[str]:
    """Without letter case, and without the punctuation that changes no meaning, unless nothing would be left."""
    folded = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), _composed(text).casefold())
    folded = _SPACED_OPERATOR.sub(r"\1", _IDLE_SPACE.sub("", folded))
    folded = _PRIMES.sub(lambda found: found[0].translate(_AS_PRIMES), _QUOTED_NUMBER.sub(r"\1\2", folded))
    meaningful = {i for found in _MEANINGFUL.finditer(folded) for i in range(*found.span())}
    meaningful |= {i for found in _BRACKETED.finditer(folded) for i in range(*found.span()) if folded[i] in "[]{}"}
    kept = "".join(c for i, c in enumerate(folded) if unicodedata.category(c)[0] != "P" or i in meaningful)
    return _TOKEN.findall(kept) or folded.split()


def tokens(text: str) -> list[str]:
    """`words` without English articles, unless nothing would be left."""
    found = words(_ARTICLE_A.sub(_unless_letter, _composed(text)))
    return [word for word in found if word not in ("an", "the")] or found


def squad_tokens(text: str) -> list[str]:
    """By the rule of SQuAD's evaluation script (Rajpurkar et al. 2016), which also drops signs and decimal points."""
    return _SQUAD_ARTICLES.sub(" ", text.lower().translate(_SQUAD_PUNCTUATION)).split()
