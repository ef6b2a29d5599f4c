"""What stopping early saves, and how often it errs.

    python benchmarks/early_stopping.py [--draws 2000] [--seeds 100]

Rates are enumerated; a comparison and clusters are simulated. BANKING77 needs PUBLIC_DATA.
Exits 1 if a target is missed.
"""

import argparse
import os
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binom

import sevenlink
from sevenlink import stats
from sevenlink.analysis.early_stopping import is_settled, schedule
from sevenlink.records.order import position
from sevenlink.records.policy import Policy
from sevenlink.store.bag import Bag
from sevenlink.suite.file import load_suite
from sevenlink.vocabulary import State, state_of

ALPHA, FLOOR, MARGIN = 0.025, 0.9, 0.05
POLICY = Policy()


def state(found: stats.Interval, least: float) -> State:
    return state_of(found.lower, found.upper, least, None)


def rate_state(passes: int, size: int, share: float, floor: float = FLOOR) -> State:
    return state(stats.rate(passes, 0, size, ALPHA * share), floor)


def enumerated(rate: float, looks: list[tuple[int, float]]) -> tuple[float, float, float]:
    """The share of cases that is run, and the chances of PASS and of FAIL."""
    going, before, run, passed, failed = np.ones(1), 0, 0.0, 0.0, 0.0
    for size, share in looks:
        run += going.sum() * (size - before)
        going, before = np.convolve(going, binom.pmf(np.arange(size - before + 1), size - before, rate)), size
        at = partial(rate_state, size=size, share=share)
        low = bisect_left(range(size + 1), True, key=lambda passes: at(passes) != State.FAIL)
        high = bisect_left(range(size + 1), True, key=lambda passes: at(passes) == State.PASS)
        failed, passed = failed + going[:low].sum(), passed + going[high:].sum()
        going[:low] = going[high:] = 0
    return run / before, passed, failed


def rates() -> bool:
    print("| Cases | True rate | Share run | PASS | FAIL | PASS of a full run |\n|---|---|---|---|---|---|")
    is_met = True
    for size in (1000, 10_000):
        for rate in (0.7, FLOOR, 0.93, 0.95, 0.99):
            run, passed, failed = enumerated(rate, schedule(size))
            full = enumerated(rate, [(size, 1.0)])[1]
            print(f"| {size:,} | {rate} | {run:.1%} | {passed:.2%} | {failed:.2%} | {full:.2%} |")
            is_met &= rate != FLOOR or max(passed, failed) <= ALPHA
    return is_met


def stopped(units: Any, state_at: Callable[[Any, float], State]) -> tuple[int, State]:
    for size, share in schedule(len(units)):
        if is_settled(POLICY, [found := state_at(units[:size], share)]):
            break
    return size, found


@cache
def _paired(wins: int, losses: int, size: int, share: float) -> State:
    candidate, baseline = np.ones((size, 1)), np.ones((size, 1))
    baseline[:wins], candidate[wins : wins + losses] = 0, 0
    return state(stats.paired(candidate, baseline, (0, 1), ALPHA * share), -MARGIN)


def paired_state(changes: Any, share: float) -> State:
    return _paired(int((changes > 0).sum()), int((changes < 0).sum()), len(changes), share)


def cluster_state(values: Any, share: float) -> State:
    groups = np.repeat(np.arange(len(values)), values.shape[1])
    return state(stats.mean(values.reshape(-1, 1), (0, 1), ALPHA * share, binary=True, groups=groups), 0.8)


def simulations(draws: int) -> bool:
    random = np.random.default_rng(0)

    def pairs(change: float) -> Any:
        return random.choice([1, -1, 0], 1000, p=[0.02, 0.02 - change, 0.96 + change])

    def clusters(rate: float) -> Any:
        return (random.random((300, 4)) < random.beta(rate, 1 - rate, (300, 1))).astype(float)

    settings = {
        "1,000 pairs, margin 0.05, true change -0.05": (partial(pairs, -MARGIN), paired_state, True),
        "1,000 pairs, margin 0.05, no true change": (partial(pairs, 0), paired_state, False),
        "300 clusters of 4, floor 0.8, true rate 0.8": (partial(clusters, 0.8), cluster_state, True),
        "300 clusters of 4, floor 0.8, true rate 0.95": (partial(clusters, 0.95), cluster_state, False),
    }
    print("\n| Setting | Draws | Share run | PASS | FAIL |\n|---|---|---|---|---|")
    is_met = True
    for name, (draw, state_at, is_at_limit) in settings.items():
        times = draws if is_at_limit else draws // 10
        sizes, states = zip(*(stopped(draw(), state_at) for _ in range(times)))
        passed, failed = (states.count(each) / times for each in (State.PASS, State.FAIL))
        print(f"| {name} | {times:,} | {np.mean(sizes) / len(draw()):.1%} | {passed:.2%} | {failed:.2%} |", flush=True)
        is_met &= not is_at_limit or max(passed, failed) <= ALPHA
    return is_met


def banking(seeds: int) -> bool:
    """One full run's scores are replayed in each seed's order. Real runs, on empty stores, confirm the first three."""
    suite = load_suite(Path(__file__).parent.parent / "suites" / "banking77")

    def run(**changes: Any) -> tuple[Any, Any, Any]:
        with tempfile.TemporaryDirectory() as store:
            summary = sevenlink.run(suite.model_copy(update=changes), store=store, direct=True)
            return summary, Bag(summary.bundle or "").record("cases"), summary.table("measure")

    full, cases, scores = run()
    passed, metric = np.array(scores["passed"].to_pylist()[: len(cases)]), full.metrics[0]
    floor = metric.estimate - 0.1
    sizes = []
    for seed in range(seeds):
        ordered = passed[np.argsort(position(seed).derive(cases).to_numpy())]
        sizes.append(stopped(ordered, lambda some, share: rate_state(int(some.sum()), len(some), share, floor))[0])
    gate = Policy.model_validate({"stop_early": True, "rules": [{"id": "floor", "metric": metric.id, "min": floor}]})
    made = [run(seed=seed, gate=gate)[0].calls["system"].made for seed in range(min(3, seeds))]
    share = np.mean(sizes) / len(cases)
    print(f"\nBANKING77, accuracy {metric.estimate:.3f}: {share:.1%} of the calls over {seeds} seeds", end=" ")
    print(f"(at most {max(sizes) / len(cases):.1%}). Real runs made {made} calls; the replay gives {sizes[:3]}.")
    return bool(share <= 0.15 and made == sizes[:3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000, help="per simulated setting; 0 for none")
    parser.add_argument("--seeds", type=int, default=100, help="for BANKING77; 0 for none")
    arguments = parser.parse_args()
    results = [rates(), not arguments.draws or simulations(arguments.draws)]
    if arguments.seeds and os.environ.get("PUBLIC_DATA"):
        results.append(banking(arguments.seeds))
    sys.exit(0 if all(results) else 1)
