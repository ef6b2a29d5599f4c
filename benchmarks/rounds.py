"""Measures the bound for the suite's own cases: how often it errs, and how many rounds a comparison takes.

    python benchmarks/rounds.py

It is seeded, and exits 1 if a side errs more often than the confidence level allows. Whether a bound has passed a value
is worked out for all trials at once, from the bound's definition. Some trials of each setting, with those in which it
has, are checked against the interval that Sevenlink computes.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sevenlink.stats.rounds import mean_in_rounds

ALPHA, ROUNDS, MARGIN, SETTINGS, TRIALS = 0.025, 20, 0.05, 120, 2000
STAKES = np.arange(0.05, 1, 0.1)
random = np.random.default_rng(0)

Array = NDArray[Any]


def rules_out(distances: Array, mean: float) -> Array:
    """Return, per trial and round, whether the lower bound is above `mean`. The axes are trial, case and round."""
    ratios = (distances / mean - 1).astype(np.float32)
    growth = np.stack([np.log1p(np.float32(stake) * ratios).sum(axis=1).cumsum(axis=1) for stake in STAKES])
    return np.asarray(np.logaddexp.reduce(growth, axis=0) >= np.log(len(STAKES) / ALPHA))


def passed(ours: Array, theirs: Array | None, groups: Array | None, value: float) -> tuple[Array, Array]:
    """Return whether the lower bound is above `value`, and the upper bound below it, for scores in [0, 1]."""
    low, high = np.nan_to_num(ours, nan=0), np.nan_to_num(ours, nan=1)
    mean = value
    if theirs is not None:
        low, high = (low - np.nan_to_num(theirs, nan=1) + 1) / 2, (high - np.nan_to_num(theirs, nan=0) + 1) / 2
        mean = (value + 1) / 2
    if groups is not None:
        weights = np.equal.outer(np.unique(groups), groups)
        low, high = (weights / weights.sum(axis=1, keepdims=True) @ side for side in (low, high))
    above, below = rules_out(low, mean), rules_out(1 - high, 1 - mean)
    for trial, made in [*np.argwhere(above)[:3], *np.argwhere(below)[:3], (0, 0), (1, ROUNDS - 1)]:
        baseline = None if theirs is None else 1 + 4 * theirs[trial, :, : made + 1]
        found = mean_in_rounds(1 + 4 * ours[trial, :, : made + 1], (1, 5), ALPHA, baseline=baseline, groups=groups)
        assert found.lower is not None and found.upper is not None
        scaled = 4 * value + (theirs is None)
        gaps = np.array([found.lower - scaled, scaled - found.upper])
        assert (((gaps > 0) == [above[trial, made], below[trial, made]]) | (abs(gaps) < 1e-5)).all()
    return above, below


def draw(chances: Array, steps: int, trials: int = TRIALS) -> Array:
    """Draw scores on a scale of `steps` steps, whose means are `chances`."""
    reached = (random.random((trials, len(chances), ROUNDS), np.float32) < chances[:, None] for _ in range(steps))
    return np.asarray(sum(reached) / steps)


def error_of_a_setting() -> tuple[Any, ...]:
    size, steps = random.choice([5, 10, 20, 40, 60]), random.choice([1, 1, 4])
    level, likeness = random.uniform(0.05, 0.97), random.choice([0.5, 3, 1000])
    chances, old = np.clip(random.beta(level * likeness, (1 - level) * likeness, (2, size)), 0.002, 0.998)
    is_paired, is_clustered, has_missing = random.random(3) < (0.5, 0.4, 0.35)
    groups = random.geometric(3 / size, size) if is_clustered else None
    ours, theirs = draw(chances, steps), draw(old, steps) if is_paired else None
    if has_missing:  # errors hide low scores, or high ones
        ours[(random.random(ours.shape) < random.uniform(0, 0.3)) & ((ours < 0.5) ^ (random.random() < 0.5))] = np.nan
    truth = chances - old * is_paired
    truth = np.mean([truth[groups == each].mean() for each in np.unique(groups)] if groups is not None else truth)
    worse_side = max(side.any(axis=1).mean() for side in passed(ours, theirs, groups, truth))
    return worse_side, likeness < 1000, is_clustered, steps > 1, has_missing, is_paired


def comparison(name: str, new: Sequence[float], old: Sequence[float], touched: int) -> None:
    """Print how a comparison ends. Only the first `touched` cases get new replies; the others share the baseline's."""
    ours, theirs = (draw(np.resize(np.array(chances, float), 40), 1, 3000) for chances in (new, old))
    ours[:, touched:] = theirs[:, touched:]
    passes, fails = passed(ours, theirs, None, -MARGIN)
    ends = passes | fails
    ends[:, -1] = True
    last = ends.argmax(axis=1)
    passes, fails = (side[np.arange(len(last)), last].mean() for side in (passes, fails))
    print(f"| {name} | {passes:.1%} | {fails:.1%} | {last.mean() + 1:.1f} |")


def main() -> int:
    print("| Truth | PASS | FAIL | Mean rounds |\n|---|---|---|---|")
    comparison("no change; deterministic, or every reply shared", [1], [1], 0)
    comparison("no change; 5% noise; a quarter of the cases get new replies", [0.95], [0.95], 10)
    comparison("no change; 5% noise; all get new replies", [0.95], [0.95], 40)
    comparison("8 cases broken", [0] * 8 + [0.95] * 32, [0.95], 40)
    comparison("every case falls from 0.95 to 0.80", [0.8], [0.95], 40)
    comparison("at the margin: 0.95 to 0.90", [0.9], [0.95], 40)
    comparison("at the margin: 0.55 to 0.50", [0.5], [0.55], 40)
    comparison("at the margin: 4 cases fall from 1 to 0.5", [0.5] * 4 + [1] * 36, [1], 40)
    errors, *traits = np.array([error_of_a_setting() for _ in range(SETTINGS)]).T
    names = ("unequal cases", "clusters", "scores on a scale", "missing cases", "a baseline")
    print(f"\n{SETTINGS} settings:", ", ".join(f"{each.sum():.0f} with {name}" for name, each in zip(names, traits)))
    print(f"A side erred at some round in at most {errors.max():.2%} of {TRIALS:,} trials (mean {errors.mean():.2%}).")
    return int(errors.max() > ALPHA)


if __name__ == "__main__":
    sys.exit(main())
