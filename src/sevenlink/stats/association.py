"""Tests whether a trait, such as a word in the input, is more common among failed cases, by Fisher's exact test.

The test is run for many traits at once. The code calls the failed cases "marked units".
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
_SHORTLIST = 50


class Fisher:
    """Runs one-sided exact tests on tables that count at most `most_units` units (cases or clusters).

    A table is (units, marked units, units with the trait, marked units with the trait). The marked units are those of
    interest, such as the failed cases.
    """

    def __init__(self, most_units: int) -> None:
        self._log_factorials = np.append(0.0, np.cumsum(np.log(np.arange(1, most_units + 1))))

    def _log_chance(self, units: int, marked: int, having: Counts | int, both: Counts) -> NDArray[np.float64]:
        """Return the logarithm of the hypergeometric probability that exactly `both` marked units have the trait.

        Of all `units` (cases or clusters), `marked` are of interest, such as failed ones, and `having` have the trait.
        """
        logs = self._log_factorials
        margins = logs[marked] + logs[units - marked] + logs[having] + logs[units - having] - logs[units]
        cells = logs[both] + logs[marked - both] + logs[having - both] + logs[units - marked - having + both]
        return np.asarray(margins - cells)

    def _possible(self, units: int, marked: int, having: int) -> Counts:
        return np.arange(max(0, marked + having - units), min(marked, having) + 1)

    def strongest(self, units: int, marked: int, having: Counts, both: Counts) -> int | None:
        """Return the index of the trait that is most significantly overrepresented among the marked (failed) units.

        The result is None if no trait is more common among the marked units than among the others. For each trait,
        `having` counts the units that have it, and `both` counts the marked units that have it.

        To save time, only a shortlist of traits gets a p-value. It holds the traits whose exact counts are least likely
        to arise by chance. If p-values tie, the trait that is first on the shortlist wins.
        """
        commoner = np.flatnonzero(both * units > having * marked)
        chances = self._log_chance(units, marked, having[commoner], both[commoner]).round(6)

        def log_p(trait: int) -> float:
            possible = self._possible(units, marked, having[trait])
            tail = self._log_chance(units, marked, having[trait], possible[possible >= both[trait]])
            return round(float(np.logaddexp.reduce(tail)), 6)

        shortlist: list[int] = commoner[np.argsort(chances, kind="stable")[:_SHORTLIST]].tolist()
        return min(shortlist, key=log_p, default=None)

    def p(self, strata: Iterable[tuple[int, int, int, int]]) -> float:
        """Return the p-value: the chance that at least as many marked (failed) units have the trait as were seen to.

        Each of `strata` is a table (units, marked units, units with the trait, marked units with the trait), whose
        margins are held fixed. With one stratum this is Fisher's test, and with several it is the exact test of Birch
        (1964).
        """
        laws, excess = [], 0
        for units, marked, having, both in strata:
            possible = self._possible(units, marked, having)
            laws.append(np.exp(self._log_chance(units, marked, having, possible)))
            excess += both - int(possible[0])
        return float(reduce(np.convolve, laws)[excess:].sum())
