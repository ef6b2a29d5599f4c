"""How often the bounds of a classification's metrics miss the truth.

    python benchmarks/classes.py [--draws 2000]

Exits 1 if a bound that is not marked as approximate errs more often than its level and chance allow.
"""

import argparse
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from sevenlink.stats import classes

ALPHA = 0.025
METRICS = ("precision", "recall", "F1", "macro recall", "macro F1")


class Traffic(NamedTuple):
    shares: Any  # of each class; the last is the one whose own metrics are taken
    recalls: Any
    units: int
    size: int = 1  # of a cluster, whose cases are all right or all wrong, as far as their classes' recalls allow
    hidden: float = 0  # the share of wrong predictions that go missing

    def truths(self) -> list[float]:
        """A wrong prediction is any of the other classes, with equal chances."""
        hits, wrong = self.shares * self.recalls, self.shares * (1 - self.recalls)
        said = hits + (wrong.sum() - wrong) / (len(hits) - 1)
        f1 = 2 * hits / (said + self.shares)
        return [hits[-1] / said[-1], self.recalls[-1], f1[-1], self.recalls.mean(), f1.mean()]

    def intervals(self, random: np.random.Generator) -> list[Any]:
        cases, kinds = self.units * self.size, len(self.shares)
        truth, groups = random.choice(kinds, cases, p=self.shares), np.arange(cases) // self.size
        is_right = random.random(self.units)[groups] < self.recalls[truth]
        said = np.where(is_right, truth, (truth + random.integers(1, kinds, cases)) % kinds)
        said[~is_right & (random.random(cases) < self.hidden)] = classes.MISSING
        units = classes.Units(groups, np.full(cases, float(self.size)), self.size > 1)
        seen = np.where(said == classes.MISSING, np.nan, is_right)
        sides = seen, np.nan_to_num(seen, nan=0), np.nan_to_num(seen, nan=1)
        of_class = (classes.precision, classes.recall, classes.f1)
        return [
            *(each(truth, said[:, None], kinds - 1, units, ALPHA) for each in of_class),
            classes.macro_mean(sides, 0, truth, kinds, units, ALPHA),
            classes.macro_f1(truth, said[:, None], kinds, units, ALPHA),
        ]


def even(kinds: int) -> Any:
    return np.full(kinds, 1 / kinds)


TRAFFIC = {
    "3 classes, n = 30": Traffic(even(3), np.array([0.95, 0.9, 0.8]), 30),
    "one class of 3%, n = 300": Traffic(np.array([0.97, 0.03]), np.array([0.99, 0.8]), 300),
    "77 classes, n = 770": Traffic(even(77), np.linspace(0.99, 0.6, 77), 770),
    "77 classes, n = 3,080": Traffic(even(77), np.linspace(0.99, 0.6, 77), 3080),
    "4 classes, 40 clusters of 10 that fail together": Traffic(even(4), np.linspace(0.95, 0.8, 4), 40, size=10),
    "4 classes, n = 400; errors hide half of the mistakes": Traffic(even(4), np.full(4, 0.85), 400, hidden=0.5),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    draws, random, worst = parser.parse_args().draws, np.random.default_rng(0), 0.0
    print("| Data |", " | ".join(METRICS), "|")
    for name, traffic in TRAFFIC.items():
        bounds = np.array([[(each.lower, each.upper) for each in traffic.intervals(random)] for _ in range(draws)])
        truths = np.array(traffic.truths())
        errors = np.maximum((bounds[..., 0] > truths).mean(axis=0), (bounds[..., 1] < truths).mean(axis=0))
        print(f"| {name} |", " | ".join(f"{each:.1%}" for each in errors), "|")
        worst = max(worst, *errors[:-1])
    return int(worst > ALPHA + 3 * math.sqrt(ALPHA * (1 - ALPHA) / draws))


if __name__ == "__main__":
    sys.exit(main())
