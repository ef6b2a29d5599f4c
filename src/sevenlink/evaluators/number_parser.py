"""Finds the last number in a text, however it is written, and says whether it is the text's answer."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from sevenlink.core.values import lazy_pattern

_LONGEST = 2000  # characters in a number, and digits in a power
_CURRENCY = "[$¢£¤¥\u20a0-\u20c0]"
_SAME_MARK = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\ufe63\uff0d", "-")
    | dict(zip("\u066b\u066c\u2044\u2215／．＋：’·⋅＄￥％", ".,///.+:'××$¥%", strict=True))
)
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺", "0123456789-+")
_SCALES = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_SCALES |= {"k": 3, "m": 6, "mn": 6, "mln": 6, "mio": 6, "b": 9, "bn": 9, "mrd": 9}
_SCALES |= {"百": 2, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}

# These replacements, applied in order, reduce the many ways to write a number to a few.
_NORMALISATIONS = [
    (lazy_pattern(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:text|textbf|mathrm|mathbf|mbox) ?\{([^{}]*+)\}", r"\1"),
        (r"\\(?:left|right)\b|\\!|\\(?=[$%])|[\u200b-\u200f\u2060\u2066-\u2069]", ""),
        (r"\{([,.])\}", r"\1"),
        (r"(?! [^\s\\])(?:[^\S\n]|\\[,;: ]|(?<=\d)~)++", " "),
        (r"，(?<=\d.)(?=\d{3}(?!\d))", ","),
        (r"\\(?:times|cdot)", "×"),
        (r"\*\*(?<=\d..)(?=-?\d)| \*\* (?<=\d....)(?=-?\d)", "^"),
        (r"\\[dtc]?frac ?(?:(\d)|\{ ?([^{}]*?) ?\}) ?(?:(\d)|\{ ?([^{}]*?) ?\})", r"\\frac{\1\2}{\3\4}"),
        (r"(?=[A-Z])(?<![A-Za-z])(?:Rs\.?|USD|EUR|GBP|INR|JPY|CNY|CHF|US\$|R\$) ?(?=-?\d)", "$"),
        (r"(?i:(?<![a-z])(?:minus|negative)) (?=\$?\.?\d|\\frac)|\u2212 (?<!\d \u2212 )|\u2212|负(?=\d)", "-"),
        (r"\^ ?\{?\\circ\}?", "°"),
        (r"\^(?<=[A-Za-z].)(?:\{-?\d\}|-?\d(?![\d.,]\d|\d))", ""),  # the power of a unit, as in m^2
    )
]
_NUMERAL = (
    r"(?:[1-9]\d{0,2}(?: \d{3}(?!\d))++(?:[.,]\d++)?|\d++(?:[.,'_]\d++)*+|(?<![A-Za-z\d.])\.\d++)"
    r"(?:\.?[eE][-+]?\d++)?"
)
_FRACTION = rf"\\frac\{{(?P<top>-?{_NUMERAL})\}}\{{(?P<bottom>-?{_NUMERAL})\}}"
_TERM = rf"(?:\\frac\{{-?{_NUMERAL}\}}\{{-?{_NUMERAL}\}}|{_NUMERAL})"
_JOINT = (
    rf"[%)}}]?(?: ?[+*/^×÷±] ?| ?\\(?:pm|div|over) ?|-| - | x |:|\(|[A-Za-z]{{1,2}}|[百千万萬亿億]++|分之)"
    rf"[({{]?[-+]?{_CURRENCY}?| ?(?=\\frac)| (?=\d++/\d|0\d)"
)
# Digits that follow a letter, as in CO2 or x_1, are part of a name.
_CANDIDATE = lazy_pattern(rf"[A-Za-z]_?\d[A-Za-z\d]*+(?:\.\d++)*+|(?P<number>{_TERM}(?:(?:{_JOINT}){_TERM})*+)")

_EXPONENT = r" ?\^ ?(?P<bracket>[({])?(?P<exponent>[-+]?\d{1,4})"
_POWER = lazy_pattern(rf"(?:(?P<factor>{_NUMERAL}) ?[x×*] ?)?(?P<base>{_NUMERAL}){_EXPONENT}")
_RATIOS = [
    lazy_pattern(rf"(?:(?P<whole>\d+) ?)?{_FRACTION}"),
    lazy_pattern(rf"(?:(?P<whole>\d+) )?(?P<top>{_NUMERAL}) ?/ ?(?P<bottom>-?{_NUMERAL})"),
]
_PLAIN = lazy_pattern(_NUMERAL)
_GROUPED = lazy_pattern(r"(?!0)(?:\d{1,3}([,' _])\d{3}(?:\1\d{3})*|\d{1,2}(?:,\d\d)+,\d{3})(?:\.\d+)?")
_UNGROUPED = lazy_pattern(r"\d+\.?\d*|\.\d+")
_SWAP = str.maketrans(",.", ".,")

# A hyphen after a digit or a letter ("3-5", "A-7") is no sign, nor is one that a space follows, as in a list.
_SIGN = lazy_pattern(
    rf"(?:(?<![0-9A-Za-z)-])-(?:\(|\*\*|{_CURRENCY} ?)?|(?:[=({{]|{_CURRENCY}) ?- )\Z",
)
_SCALE = lazy_pattern(
    r"(?:[*$}]|\\\))*+[ -]?\**"  # markup may end after the digits, as in **5** million
    r"(?P<word>(?i:hundred|thousand|lakh|million|crore|billion|trillion|bn|mn|mln|mio|mrd))s?\b"
    r"|(?P<space> (?=[KMB]))?(?P<letter>[kKmMB])(?![A-Za-z/])| ?(?P<sign>[百千万萬亿億]++)(?![米克瓦卡])"
)
_IN_FORMULA_BEFORE = lazy_pattern(
    r"(?:[√∛^±] ?|\\(?:sqrt|pm) ?|(?<![A-Za-z])(?:sqrt|log|ln|exp|sin|cos|tan) ?|\d\.\("
    r"|(?:(?<![A-Za-z'])[a-z]|[π)}]|\\pi)(?: ?[+/×^] ?|\*| [-*] )|(?<![A-Za-z])[nxyz]-)[({]?-?\Z"
)
_IN_FORMULA_AFTER = lazy_pattern(
    r" ?(?:[π√^]|\\(?:pi|sqrt|frac|overline|bar|dot)(?![a-z])|\*? ?(?:sqrt|pi)\b"
    r"|[+/×] ?(?:[π√]|\\(?:pi|sqrt)|[nxyz]\b))"
    r"|\.(?:\\(?:overline|bar|dot)|\(\d)|[\u0305\u0307]|\)\^"
    r"| and (?:a|one)[ -](?:half|third|quarter)|[ -](?:ten|hundred|thousand|million)ths?\b"
)
# The second number of "3 to 5", "between 3 and 5" and "3 out of 5" is no answer. That of "from 3 to 5" may be.
_SECOND_OF_TWO = lazy_pattern(
    rf"(?i:(?P<start>\bfrom )?(?:about )?-?{_CURRENCY}?\d[\d.,]*+%? (?:to|out of)"
    rf"|between [^ ]*\d[^ ]* and) -?{_CURRENCY}?\Z"
)
_ALTERNATIVE = lazy_pattern(r"\d[%)]?(?: ?[,;|] ?| | (?:or|and|to) )-?\$?\Z")
_OR = lazy_pattern(
    r"(?i)\d[%)}*$]*+(?P<unit>(?: [a-z]++){1,2}?)??[,;]?\s\(?(?P<or>(?:and/)?or)"
    r"(?:,? (?:maybe|perhaps|possibly|probably|else|even|about|around|it|is|could|might|may|be),?)*+"
    rf"\s(?:[*$]|\\\(|\\boxed\{{)*+(?:[a-z] ?= ?)?-?{_CURRENCY}?-?\Z"
)
_BARE_LIST = lazy_pattern(rf"(?:[-\d.,;|%()\[\]{{}}* ]|{_CURRENCY}|and)++")
_CITATIONS = lazy_pattern(
    r"(?:(?:\[\^?\d{1,3}(?: ?[,;-] ?\d{1,3})*+\](?!\{)(?:\([^()\s]*+\))?|【\d[^【】†]*+†[^【】]*+】),? ?)++"
)
# After these, a number in brackets is the answer, and no citation.
_ANNOUNCEMENT = lazy_pattern(
    r"(?i)(?:\A|[=\[]|\b(?:is|are|was|be|equals|get|gives|answer)|(?<!source)(?<!sources)(?<!references):)[\s*`$]*+\Z"
)

# What follows these is the answer, whatever comes later.
_STATED = lazy_pattern(r"(?i:\banswer(?: is|:| is:)|####|\\boxed\{)[\s*$]*+(?=\S{0,4}\d)")
_CLAUSE_END = lazy_pattern(r"[(\n]|[.,;!](?!\d)")
_DENIED = lazy_pattern(r"(?i)(?:\bnot|n['’]t(?: be)?|\bnever|\brather than|\binstead of)[\s*$]++-?\Z")
# A number after these words, or in a remark in brackets, refers to something else.
_ASIDE = lazy_pattern(
    r"(?i)(?:\b(?:step|page|section|figure|table|source|line|equation|footnote|confidence)s?:? #?"
    r"|\((?!or\b|about\b|approx|roughly\b|i\.e|that is\b)[a-z]{2}[^()=\d]*+)\Z"
)


class Number(NamedTuple):
    """A number that was found in a text: its exact value, how it was written, and whether it stands alone or in a list.

    `value` is None for something that is not one plain number, such as a time, a range or a formula.
    """

    value: Fraction | None  # None for what is not one plain number, such as 3:45, 2-3 or √2
    text: str
    is_in_series: bool = False  # as the 5 of "3, 5" is
    is_alone: bool = False  # no word or other number stands beside it


def last_number(text: str, *, decimal_comma: bool = False) -> Number | None:
    """Return the last number in a text, or None if there is none. Citations such as [3] are skipped.

    A number is read whole, with its sign and any word such as "million": 3/4 is never read as 4. If it is part of a
    formula, a range or a choice (√2, "3 to 5", "3 or 5"), the result's `value` is None. With `decimal_comma`, 1,200 is
    read as 1.2.
    """
    if len(text) < 20 and text.isdecimal():  # the commonest case, which needs none of the patterns
        return Number(Fraction(int(text)), text, is_alone=True)
    text = _CITATIONS.sub(_drop_citation, _normalised(text))
    found = None
    for candidate in _CANDIDATE.finditer(text):
        found = candidate if candidate["number"] else found
    if found is None:
        return None
    before, after = text[max(found.start() - 200, 0) : found.start()], text[found.end() : found.end() + 40]
    if _IN_FORMULA_BEFORE.search(before[-12:]) or _IN_FORMULA_AFTER.match(after) or _is_argument(before):
        return Number(None, (before[-12:] + found[0] + after[:12]).strip())
    pair = _SECOND_OF_TWO.search(before[-50:])
    if pair and not pair["start"]:
        return Number(None, pair[0] + found[0])
    try:
        value = _value(found[0], after, decimal_comma)
        scale, spelt = _scale(before, after)
    except (ValueError, ArithmeticError):
        return Number(None, (found[0] + after[:12]).strip())
    is_negative = _SIGN.search(before[-8:]) or (found[0].startswith("\\frac") and before.endswith("- "))
    value = (-value if is_negative else value) * scale
    is_in_series = bool(_ALTERNATIVE.search(before[-12:]))
    if (is_in_series and _BARE_LIST.fullmatch(text)) or _has_alternative(value, before, after, decimal_comma):
        return Number(None, (before[-20:] + found[0]).strip(), is_in_series=True)
    return Number(
        value,
        ("-" if is_negative else "") + found[0] + spelt,
        is_in_series=is_in_series,
        is_alone=not any(map(str.isalnum, before + after.removeprefix(spelt))),
    )


def is_not_the_answer(text: str, last: Number, *, decimal_comma: bool) -> bool:
    """Return whether `last`, the last number in a text, seems not to be the text's answer.

    That is so if the text denies it ("not 5"), mentions it in passing after a different number ("7, see step 5"), or
    states a different number as the answer.
    """
    text = _CITATIONS.sub(_drop_citation, _normalised(text[-_LONGEST:]))
    start = max((each.start() for each in _CANDIDATE.finditer(text) if each["number"]), default=0)
    before = text[:start]
    if _DENIED.search(before[-30:]):
        return True
    others = [before] if _ASIDE.search(before[-60:]) else []
    stated = [before[each.end() :] for each in _STATED.finditer(text)]
    if stated and "=" not in stated[-1] and _CLAUSE_END.search(stated[-1]):
        others.append(_CLAUSE_END.split(stated[-1])[0])
    numbers = (last_number(each, decimal_comma=decimal_comma) for each in others)
    return any(each and each.value not in (None, last.value) for each in numbers)


def _drop_citation(cited: re.Match[str]) -> str:
    """Replace a citation such as [3] by a space, unless the words before it announce it as the answer."""
    return cited[0] if _ANNOUNCEMENT.search(cited.string, max(cited.start() - 20, 0), cited.start()) else " "


def _has_alternative(value: Fraction, before: str, after: str, decimal_comma: bool) -> bool:
    """Return whether `value` is offered as an alternative to a different number before it, as the 5 in "3 or 5" is.

    `before` and `after` are the text on each side of the number. One amount said in two ways does not count: "1/2 or
    0.5", "0.5 or 50%". Nor do numbers with different units, as in "120 minutes or 2 hours".
    """
    if not (choice := _OR.search(before)):
        return False
    first_unit, unit = (re.findall("[a-z]+", text.lower())[:1] for text in (choice["unit"] or "", after))
    if first_unit and unit and first_unit[0].rstrip("s") != unit[0].rstrip("s"):
        return False
    first = last_number(before[: choice.start("or")], decimal_comma=decimal_comma)
    percent = Fraction(100) ** (("%" in choice[0]) - after.startswith("%"))
    return first is not None and first.value != value * percent


@lru_cache(maxsize=2)  # scoring normalises the same text twice
def _normalised(text: str) -> str:
    """Rewrite the many ways to write numbers, in Unicode, LaTeX and words, into the few that the parser reads."""
    if not text.isascii():
        text = re.sub("[⁰¹²³⁴-⁻]+", lambda found: f"^{{{found[0].translate(_RAISED)}}}", text)
        text = re.sub("[¼-¾⅐-⅞]", _as_latex, text).translate(_SAME_MARK)
    for pattern, replacement in _NORMALISATIONS:
        text = pattern.sub(replacement, text)
    return text


def _as_latex(vulgar: re.Match[str]) -> str:
    top, bottom = unicodedata.normalize("NFKC", vulgar[0]).split("\u2044")
    return f"\\frac{{{top}}}{{{bottom}}}"


def _is_argument(before: str) -> bool:
    """Return whether the text `before` ends inside the braces of a LaTeX fraction, root, power or the like."""
    open_braces: list[bool] = []
    follows_argument = False
    for brace in re.finditer(r"(frac|binom|sqrt|overline|bar|dot|[\]^_])?\{|\}", before):
        if brace[0] == "}":
            follows_argument = bool(open_braces and open_braces.pop()) and before.startswith("{", brace.end())
        else:
            open_braces.append(bool(brace[1]) or follows_argument)
            follows_argument = False
    return any(open_braces)


def _value(text: str, after: str, decimal_comma: bool) -> Fraction:
    """Return the value of a numeral, power or fraction. Raise ValueError or ArithmeticError if it is not one number.

    `after` is the text that follows, which must close the bracket of an exponent such as that in 2^(3). `decimal_comma`
    says that a comma is the decimal mark.
    """
    if len(text) > _LONGEST:
        raise ValueError(text)
    if _PLAIN.fullmatch(text):
        return _numeral(text, decimal_comma)
    power = _POWER.fullmatch(text)
    if power and (not power["bracket"] or after.startswith((")", "}"))):
        if abs(int(power["exponent"])) * len(power["base"]) > _LONGEST or "e" in power["base"].lower():
            raise ValueError(text)
        base = _numeral(power["base"], decimal_comma)
        return _numeral(power["factor"] or "1", decimal_comma) * base ** int(power["exponent"])
    if ratio := next(filter(None, (each.fullmatch(text) for each in _RATIOS)), None):
        part = _numeral(ratio["top"], decimal_comma) / _numeral(ratio["bottom"], decimal_comma)
        if not ratio["whole"] or 0 < part < 1:
            return int(ratio["whole"] or 0) + part
    raise ValueError(text)


def _numeral(text: str, decimal_comma: bool) -> Fraction:
    """Return the value of digits with separators, and perhaps a minus sign and an exponent, such as -1,200.5e3.

    The decimal mark is a comma with `decimal_comma`, and otherwise a point. If that reading is impossible, the other is
    used: 1,5 can only mean 1.5. Raise ValueError if neither works or the exponent is too large.
    """
    digits, _, exponent = text.lower().removeprefix("-").partition("e")
    digits = digits.removesuffix(".")
    if abs(int(exponent or 0)) > _LONGEST:
        raise ValueError(text)
    swapped = digits.translate(_SWAP)
    for reading in (swapped, digits) if decimal_comma else (digits, swapped):
        if _GROUPED.fullmatch(reading) or _UNGROUPED.fullmatch(reading):
            value = Fraction(Decimal(re.sub("[,' _]", "", reading) + f"e{exponent or 0}"))
            return -value if text.startswith("-") else value
    raise ValueError(text)


def _scale(before: str, after: str) -> tuple[int, str]:
    """Return the factor that words such as "million" after a number stand for, and those words as written.

    `before` and `after` are the text around the number. The result is (1, "") if there is no such word. The letters K,
    m, M and B are factors only after a currency sign, as in $5m. Without one, "5m" and "5 K" are taken for units, and
    "5K", "5M" and "5B" raise ValueError as ambiguous.
    """
    factor, position = 1, 0
    while found := _SCALE.match(after, position):
        if found["letter"] in ("K", "m", "M", "B") and not re.search(rf"{_CURRENCY} ?-?\Z", before[-3:]):
            if found["letter"] == "m" or found["space"]:  # metres, minutes, kelvins or bytes
                break
            raise ValueError(found[0])
        for name in found["sign"] or [(found["word"] or found["letter"]).lower()]:
            factor *= 10 ** _SCALES[name]
        position = found.end()
    return factor, after[:position]
