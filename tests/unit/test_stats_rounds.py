"""The bound for the suite's own cases, against reference values and exact enumeration."""

from itertools import product

import numpy as np
import pytest

from sevenlink.stats.rounds import lower_bound, mean_in_rounds, rounds_needed
from sevenlink.usercode.calling import own_exception


def grid(*runs):
    """Forty cases, filled with runs of a value and its length."""
    return np.concatenate([np.full(length, value, float) for value, length in runs]).reshape(40, -1)


@pytest.mark.parametrize(
    ("ours", "theirs", "wanted"),
    [
        (grid((1, 80)), None, (0.935157, 1)),
        (grid((1, 114), (0, 6)), None, (0.865565, 0.991989)),
        (grid((1, 120)), grid((1, 120)), (-0.043780, 0.043780)),
        (grid((0, 19), (1, 381)), grid((1, 381), (0, 19)), (-0.050489, 0.050489)),
        (grid((0, 26), (1, 94)), grid((1, 118), (0, 2)), (-0.337704, -0.084740)),
    ],
)
def test_reference_intervals(ours, theirs, wanted):
    found = mean_in_rounds(ours, (0, 1), 0.025, baseline=theirs)
    assert (found.lower, found.upper) == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("chances", [(0.5, 0.5), (0.1, 0.7)])
def test_the_bound_holds_wherever_a_run_stops(chances):
    rounds, truth, error = 6, np.mean(chances), 0.0
    passes_that_err = [
        [lower_bound(np.arange(2 * made) < passes, 0.2) >= truth for passes in range(2 * made + 1)]
        for made in range(1, rounds + 1)
    ]
    for outcome in product((0, 1), repeat=2 * rounds):
        values = np.reshape(outcome, (rounds, 2))
        if any(errs[passes] for errs, passes in zip(passes_that_err, values.sum(axis=1).cumsum())):
            error += np.where(values, chances, 1 - np.array(chances)).prod()
    assert 0 < error <= 0.2


def test_a_missing_value_is_the_worst_for_one_bound_and_the_best_for_the_other():
    found, worst, best = (mean_in_rounds(grid((5, 90), (1, 20), (x, 10)), (1, 5), 0.025) for x in (np.nan, 1, 5))
    assert (found.lower, found.upper) == (worst.lower, best.upper)


def test_a_cluster_counts_once_in_each_round():
    values, groups = grid((1, 100), (0, 20)), np.arange(40) // 4
    found, by_hand = (
        mean_in_rounds(values, (0, 1), 0.025, groups=groups),
        mean_in_rounds(values.reshape(10, 4, 3).mean(axis=1), (0, 1), 0.025),
    )
    assert (found.estimate, found.lower, found.upper) == pytest.approx((by_hand.estimate, by_hand.lower, by_hand.upper))


@pytest.mark.parametrize(("limits", "wanted"), [((-0.05, None), 3), ((-0.05, 0.02), 7), ((0.0, None), None)])
def test_the_rounds_that_a_tie_needs(limits, wanted):
    assert rounds_needed(np.zeros((40, 1)), (-1, 1), limits, 0.025) == wanted


@pytest.mark.parametrize(
    ("error", "wanted"),
    [
        ("KeyError: 'a (b.py, line 1)' (app.py, line 3)", "KeyError in app.py, line 3"),
        ("AssertionError:  (app.py, line 3)", "AssertionError in app.py, line 3"),
        ("sys.exit(1) was called (app.py, line 9)", "SystemExit in app.py, line 9"),
        ("No case could be observed: such as exception: KeyError: 'a' (app.py, line 3)", "KeyError in app.py, line 3"),
        ("APIConnectionError: Connection error. (app.py, line 3)", None),
        ("KeyError: 'a'", None),
    ],
)
def test_an_exception_is_named_without_its_message(error, wanted):
    assert own_exception(error) == wanted
