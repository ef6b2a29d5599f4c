"""Defines the `Interval` that every statistical method returns, and the `Refusal` that it may raise."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Groups = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Interval:
    """An estimate (None when nothing was observed) and its bounds (None when that side is unbounded)."""

    estimate: float | None
    lower: float | None
    upper: float | None
    method: str

    def complement(self) -> "Interval":
        """Return the interval of one minus this rate."""
        estimate, lower, upper = (
            None if each is None else 1 - each for each in (self.estimate, self.upper, self.lower)
        )
        return Interval(estimate, lower, upper, self.method)


class Refusal(Exception):
    """Raised when no valid interval exists for the input. The message says what a person could declare to get one."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message


def within(values: ArrayLike, floor: float, ceiling: float) -> Floats:
    """Return the values as an array of floats, or raise `Refusal` if any is below `floor` or above `ceiling`.

    NaN, which stands for a missing value, is accepted.
    """
    array = np.asarray(values, dtype=np.float64)
    outside = array[(array < floor) | (array > ceiling)]
    if outside.size:
        raise Refusal(
            "value_outside_range",
            f"The value {outside.max():g} lies outside the declared range [{floor:g}, {ceiling:g}]. "
            "Declare a `range` that holds every possible value.",
        )
    return array
