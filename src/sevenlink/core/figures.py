"""Numbers as every view shows them. Bounds round outwards, so that what is shown is never narrower than the truth."""

from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal


def decimals(*values: float | None) -> int:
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
