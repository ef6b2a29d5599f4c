"""numeric_match and `normalize` read a number whole, however it is written."""

from fractions import Fraction

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sevenlink.evaluators.number_parser import last_number
from sevenlink.evaluators.numeric import NumericMatch
from sevenlink.evaluators.splitting import tokens
from sevenlink.evaluators.text import ExactMatch, TokenF1

NUMERIC = NumericMatch(type="numeric_match", criterion="ok")
NORMALIZED = ExactMatch(type="exact_match", criterion="ok", normalize=True)
F1 = TokenF1(type="token_f1", criterion="ok")
RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
VULGAR = {Fraction(1, 2): "½", Fraction(1, 4): "¼", Fraction(3, 4): "¾", Fraction(2, 3): "⅔", Fraction(1, 8): "⅛"}
SIGNS = ["-", "\u2212", "\u2013", "\uff0d", "-$", "$-", "-¥", "-\\$", "minus "]
FRAMES = ["{}", "The answer is {}.", "**{}**", "\\boxed{{{}}}", "So 3 + 4 = 7, and x = {} m^2", "答案是{}。", "({})"]
seeded = settings(max_examples=200, derandomize=True, deadline=None, database=None)


def spellings(value):
    """Every accepted form of a value that is not negative."""
    top, bottom, (whole, part) = value.numerator, value.denominator, divmod(value, 1)
    forms = [f"{top}/{bottom}", f"{top} / {bottom}", f"\\frac{{{top}}}{{{bottom}}}", f"\\dfrac{{{top}}}{{{bottom}}}"]
    if whole and part and part.numerator < 100:
        forms += [f"{whole} {part}", f"{whole}\\frac{{{part.numerator}}}{{{part.denominator}}}"]
    if part in VULGAR:
        forms.append(f"{whole or ''}{VULGAR[part]}")
    if (scaled := value * 10_000).denominator == 1:
        places = f"{int(part * 10_000):04}".rstrip("0")
        point = f".{places}" if places else ""
        forms += [f"{whole:,}".replace(",", mark) + point for mark in ("", ",", " ", "\u202f", "'", "_", "{,}", "\\,")]
        forms += [f"{whole or ''}.{places}0", f"{scaled}e-4", f"{scaled} x 10^-4", f"{scaled} \\times 10^{{-4}}"]
        forms += [f"{scaled}×10{'-4'.translate(RAISED)}", f"{whole:,}".replace(",", ".") + f",{places:0<4}"]
        forms.append(f"{whole}{point}".translate(str.maketrans("0123456789.", "٠١٢٣٤٥٦٧٨٩٫")))
    if value and value % 1000 == 0:
        forms += [f"{whole // 1000} thousand", f"{whole // 1000}k"]
    return forms


values = st.builds(
    Fraction,
    st.integers(-130, 130) | st.integers(-(10**10), 10**10) | st.integers(-99, 99).map(lambda n: n * 1000),
    st.sampled_from([1, 1, 2, 3, 4, 8, 10, 23, 100, 1000]),
)


def written(data, value):
    sign = data.draw(st.sampled_from(SIGNS if value < 0 else ["", "+", "$", "€ "]))
    return sign + data.draw(st.sampled_from(spellings(abs(value))))


@pytest.mark.slow
@seeded
@given(st.data(), values, st.sampled_from(FRAMES))
def test_equal_values_pass_in_every_form(data, value, frame):
    expected = written(data, value)
    assert NUMERIC.check_expected(expected) is None
    assert NUMERIC.score(frame.format(written(data, value)), expected).passed


@pytest.mark.slow
@seeded
@given(st.data(), values, values, st.sampled_from(FRAMES))
def test_unequal_values_fail_in_every_form(data, value, unrelated, frame):
    near = [unrelated, -value, value * 10, value + 1000, Fraction(value.denominator), value % 1000, value % 1]
    other = data.draw(st.sampled_from(near))
    assume(other != value)
    assert not NUMERIC.score(frame.format(written(data, other)), written(data, value)).passed


@pytest.mark.slow
def test_normalize_gives_no_two_values_the_same_form():
    """Every spelling of many values whose digits are alike."""
    seen = {}
    tops = [*range(16), 21, 25, 102, 112, 125, 1000, 1002, 1250, 12_500, 125_000]
    for value in {Fraction(top, bottom) for top in tops for bottom in (1, 2, 3, 4, 10, 12, 23, 100, 1000)} - {0}:
        for form in spellings(value):
            for sign, signed in [("", value), ("$", value), *((sign, -value) for sign in SIGNS)]:
                assert seen.setdefault(tuple(tokens(sign + form)), signed) == signed, sign + form
    assert len(seen) > 10_000


numeric_text = st.text("0125.,/-^ e½²$", min_size=1, max_size=7)


@seeded
@given(st.data(), numeric_text)
def test_normalize_keeps_a_number_apart_from_itself_less_one_mark(data, text):
    cut = data.draw(st.integers(0, len(text) - 1))
    shorter = text[:cut] + text[cut + 1 :]
    one, other = last_number(text), last_number(shorter)
    if one and other and one.is_alone and other.is_alone and None not in (one.value, other.value):
        assert one.value == other.value or not NORMALIZED.score(text, shorter).passed
    assert NORMALIZED.score(text, text).passed


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("70,\\!000", 70_000),
        ("₹1,25,000", 125_000),
        ("Rs.500", 500),
        ("-USD 5", -5),
        ("it costs 1,5 euros", 1.5),
        ("1.234.567", 1_234_567),
        ("2^10", 1024),
        ("2**-1", 0.5),
        ("10²", 100),
        ("\\frac12", 0.5),
        ("\\frac{-1}{2}", -0.5),
        ("- \\frac{1}{2}", -0.5),
        ("x = - 5", -5),
        ("- 5 apples", 5),
        ("24 m² of CO2", 24),
        ("9.5 \\text{ m/s}^2", 9.5),
        ("90^\\circ", 90),
        ("$1.5M", 1_500_000),
        ("2.5 million people", 2_500_000),
        ("3万", 30_000),
        ("**5** million", 5_000_000),
        ("$5$ million", 5_000_000),
        ("\\boxed{5} billion", 5_000_000_000),
        ("$5 M", 5_000_000),
        ("5 Mio. €", 5_000_000),
        ("300 K", 300),
        ("it rose from $3 to $5", 5),
        ("5m", 5),
        ("50%", 50),
        ("$5/day", 5),
        ("<<9*2=18>>18", 18),
        ("\\boxed{\\text{5 apples}}", 5),
    ],
)
def test_a_number_is_read_whole(text, value):
    assert last_number(text).value == value


@pytest.mark.parametrize(
    "text",
    [
        *[
            "√2",
            "\\sqrt{2}",
            "2\\sqrt{3}",
            "sqrt(2)",
            "2π",
            "2\\pi",
            "\\frac{\\pi}{2}",
            "\\frac{2}{x}",
            "π/2",
            "(a+b)/2",
            "x^2+1",
            "2^{1/2}",
            "2^x",
        ],
        *[
            "3:45",
            "3-5",
            "3–5",
            "$3-$5",
            "1/2/2020",
            "2020-01-02",
            "1.2.3",
            "1,2,3",
            "0x1F",
            "1/0",
            "5±2",
            "(-2)^2",
            "0.\\overline{3}",
            "5M",
            "1万5千",
        ],
        *["3 to 5 days", "between $3 and $5", "3 out of 5", "2 and a half", "5 thousandths"],
        *["3 + 5", "10 - 3", "3 x 5", "1e999999999", "9^9999", "0.000 001", "7" * 5000],
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_one_number_is_refused_as_a_reference_and_fails_as_an_output(text):
    assert "not a plain number" in NUMERIC.check_expected(text)
    assert NUMERIC.score(text, 2).code == "NOT_ONE_NUMBER"


@pytest.mark.parametrize("text", ["3, 5", "3 or 5", "(1, 2)", "[1,2]", "from 3 to 5"])
def test_a_reference_that_ends_in_several_numbers_is_refused(text):
    assert "several numbers" in NUMERIC.check_expected(text)


@pytest.mark.parametrize(("text", "value"), [("1.200,5", 1200.5), ("1.200", 1200), ("1,200", 1.2), ("1.5", 1.5)])
def test_a_decimal_comma(text, value):
    assert last_number(text, decimal_comma=True).value == Fraction(str(value))


@pytest.mark.parametrize(
    "pair",
    [
        "1/2|12",
        "3-5|35",
        "1,5|15",
        ".5|5",
        "-$5|$5",
        "C#|C",
        "x*y|x/y",
        "x_-_y|x_/_y",
        "A,_C|C",
        "A_B|B_A",
        "Hepatitis_A|Hepatitis",
        "10²|102",
        "2½|21/2",
        "1e-5|1e5",
        "50%|50",
        "3:45|345",
        "B-|B",
        "A_or_B|or_B",
        "Vitamin_A_tablets|Vitamin_tablets",
        "答案是-5|答案是5",
        "–5|5",
        "0,500|0500",
        *["(1,2)|[1,2]", "(1,_2]|[1,_2)", "{1,2}|(1,2)", "(-∞,_0]|(-∞,_0)", "5'|5\"", "5’|5", "5'_6\"|5\"_6'"],
    ],
)
def test_normalize_keeps_meaning(pair):
    one, other = pair.replace("_", " ").split("|")
    assert not NORMALIZED.score(one, other).passed


@pytest.mark.parametrize(
    "pair",
    [
        "$_100|$100",
        "1,000|1000",
        "5.|5",
        "A_dog|dog",
        "eat_a_cake|Eat_cake!",
        "vitamin_a_tablets|Vitamin_A_tablets",
        "U.S.|US",
        "50_%|50%",
        "COVID-19|covid19",
        "3–5|3_-_5",
        "−5|-5",
        "(A)|a",
        "**B**|b",
        *["(1,2)|1,2", "[5]|5", '"5"|5', "'Apollo_11'|Apollo_11", "5'10\"|5′10″", "5''|5”", "1990's|1990s"],
    ],
)
def test_normalize_ignores_what_has_none(pair):
    one, other = pair.replace("_", " ").split("|")
    assert NORMALIZED.score(one, other).passed
    assert F1.score(one, other).score == 1


@pytest.mark.parametrize(
    ("pattern", "output", "right"),
    [
        (r"Answer: (\d+)", "Answer: 5.5", 5.5),
        (r"Answer: (\d+)", "Answer: 5,000.", 5000),
        (r"\d+", "It is -5", -5),
        (r"(\d+)", "It is 1.5", 1.5),
        (r"(\d+)/10", "A solid 7/10", 7),
        (r"(\d+)$", "Item A-7", 7),
    ],
)
def test_a_pattern_does_not_cut_a_number(pattern, output, right):
    numeric = NumericMatch(type="numeric_match", criterion="ok", pattern=pattern)
    assert numeric.score(output, right).passed
    assert not numeric.score(output, 5).passed


@pytest.mark.parametrize(
    "text",
    [
        *["3 or 5", "Either $3 or $5.", "3, 4, or 5", "3 cats or maybe 5 cats", "x = 3 or x = 5", "**3** or **5**"],
        *["3 (or 5)", "3% or 5%", "3 or 5 or 5", "3, 5", "3 and 5", "1 2 3 4 5", "(3, 5)"],
    ],
)
def test_a_choice_of_numbers_is_no_answer(text):
    assert NUMERIC.score(text, 5).code == "NOT_ONE_NUMBER"


@pytest.mark.parametrize(
    "text",
    [
        *["10/2 or 5", "0.05, or 5%", "300 minutes or 5 hours", "In 2020, 5 left", "With 3 or 4 each, it takes 5"],
        *["It is 5 [1]", "It is 5.[1][2]", "5 cats [1, 2].", "5 [^1]", "5 [1](http://a/2)", "5【4:0†source】"],
        *["5\nSources: [1], [2]", "[5]", "2 + 3 = [5]", "Of 9, the answer is [5]", "1 to go. Rating: [[5]]"],
    ],
)
def test_a_restatement_or_a_citation_does_not_hide_the_answer(text):
    assert NUMERIC.score(text, 5).passed


def test_a_citation_is_no_number():
    assert NUMERIC.score("I could not find out [1].", 1).code == "NO_NUMBER"
