"""What a spot check concludes from asking a sample again."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

FAILED: Any = object()  # in place of the answer of a call that gave none
_ALPHA = 0.05


class Differences(NamedTuple):
    """How many cases gave another answer than the stored one, by what they gave when they were asked once more."""

    repeated: int = 0  # the same new answer
    returned: int = 0  # the stored one
    varied: int = 0  # a third one
    failed: int = 0  # an error both times

    @classmethod
    def of(cls, stored: Mapping[str, Any], first: Mapping[str, Any], second: Mapping[str, Any]) -> "Differences":
        found = dict.fromkeys(cls._fields, 0)
        for case, again in second.items():
            if (new := first[case]) == stored[case] or (new is FAILED and again == stored[case]):
                continue
            if again is FAILED:
                found["failed" if new is FAILED else "repeated"] += 1  # nothing speaks for the stored answer
            elif new is FAILED or again == new:
                found["repeated"] += 1
            else:
                found["returned" if again == stored[case] else "varied"] += 1
        return cls(**found)

    @property
    def is_stale(self) -> bool:
        """Noise among a few possible answers repeats a new one as often as it returns to the stored one."""
        return self.repeated > 0 and (not self.returned or is_surely_more(self.repeated, self.returned))


def is_surely_more(these: int, those: int) -> bool:
    """The one-sided sign test."""
    total = these + those
    return bool(sum(math.comb(total, each) for each in range(these, total + 1)) / 2**total <= _ALPHA)


def is_surely_worse(stored: Mapping[str, Any], new: Mapping[str, Any], *, lower_is_better: bool) -> bool:
    """Of scores by case. A case that has lost its score counts as worse."""
    worse = better = 0
    for case, score in new.items():
        if (before := stored.get(case, FAILED)) is not FAILED and score != before:
            if score is FAILED or (score > before) == lower_is_better:
                worse += 1
            else:
                better += 1
    return is_surely_more(worse, better)
