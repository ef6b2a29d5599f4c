"""Formats text, counts, times and numbers for people to read.

An interval's bounds are rounded outwards, so that a displayed interval is never narrower than the true one.
"""

import re
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

# Azure Pipelines, GitHub Actions and TeamCity read such a command anywhere in a line of the log.
CI_COMMAND = re.compile(r"##(?=(?:vso|teamcity)?\[)", re.IGNORECASE)
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028\u2029\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    """Return the text as one line with control characters escaped, so that it cannot act on a terminal or a CI log."""
    text = _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return CI_COMMAND.sub(r"#\\x23", text) if "##" in text else text


def clip(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def titled(suite: str, variant: str | None) -> str:
    """Return a suite's name for display, with its variant in brackets if it has one."""
    return f"{suite} [{variant}]" if variant else suite


def count(number: int, noun: str) -> str:
    """Return a number with its noun in the singular or plural, such as "1,200 cases"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(items: Sequence[str], most: int, separator: str = ", ") -> str:
    """Join the first `most` items and count the rest, as in "a, b and 3 more"."""
    return separator.join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def to_the_minute(iso_time: str) -> str:
    """Shorten an ISO timestamp to its date, hour and minute, such as "2026-01-31 09:30"."""
    return iso_time[:16].replace("T", " ")


def decimals(*values: float | None) -> int:
    """Return the number of decimal places with which to show all of these values.

    The largest absolute value decides. For example, 1234 gives 0 places, 123 gives 1, 12 or 0.01 gives 3, and 0.001
    gives 6. Zero gives 3.
    """
    size = max((abs(value) for value in values if value is not None), default=1)
    return 0 if size >= 1000 else 1 if size >= 100 else 3 if size >= 0.01 or size == 0 else 6


def show_number(value: float | None, digits: int | None = None, rounding: str = ROUND_HALF_EVEN) -> str:
    if value is None:
        return {ROUND_FLOOR: "-inf", ROUND_CEILING: "inf"}.get(rounding, "-")
    step = Decimal(1).scaleb(-(decimals(value) if digits is None else digits))
    rounded = Decimal(repr(value)).quantize(step, rounding, Context(prec=400))
    return f"{rounded.copy_abs() if rounded.is_zero() else rounded:f}"


def show_interval(lower: float | None, upper: float | None, digits: int | None = None) -> str:
    digits = decimals(lower, upper) if digits is None else digits
    return f"[{show_number(lower, digits, ROUND_FLOOR)}, {show_number(upper, digits, ROUND_CEILING)}]"


def show_estimate(estimate: float | None, lower: float | None, upper: float | None) -> str:
    digits = decimals(estimate, lower, upper)
    return f"{show_number(estimate, digits)} {show_interval(lower, upper, digits)}"
