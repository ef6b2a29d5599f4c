"""What holds for every method on any data."""

import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from sevenlink import stats
from sevenlink.core.display import show_interval

quick = settings(derandomize=True, deadline=None, database=None, max_examples=60)
NOISE = 1e-9  # the root finder's tolerance
BOUNDS = (-2.0, 2.0)


@st.composite
def samples(draw):
    """Two runs' scores, cluster codes and alpha. The sizes reach both ways of computing Gaffke's bound."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    cases = draw(st.sampled_from([1, 2, 5, 30, 450]))
    shape = (2, cases, draw(st.integers(1, 3)))
    scores = 4 * random.random(shape) ** draw(st.sampled_from([0.01, 1, 40])) - 2
    scores = scores.round(draw(st.sampled_from([0, 1, 17])))
    scores[random.random(shape) < draw(st.sampled_from([0, 0.05, 0.6]))] = np.nan
    groups = random.integers(0, draw(st.sampled_from([1, 4, 1000])), cases)
    return *scores, groups, draw(st.sampled_from([0.0005, 0.025, 0.1])), random


def on_the_scale(candidate, baseline, groups, alpha):
    """The intervals that are in the score's own units, by name."""
    cap = len(groups)
    return {
        "mean": stats.mean(candidate, BOUNDS, alpha),
        "by cluster": stats.mean(candidate, BOUNDS, alpha, groups=groups),
        "by case": stats.mean(candidate, BOUNDS, alpha, groups=groups, cap=cap),
        "paired": stats.paired(candidate, baseline, BOUNDS, alpha),
        "paired by cluster": stats.paired(candidate, baseline, BOUNDS, alpha, groups=groups),
        "paired by case": stats.paired(candidate, baseline, BOUNDS, alpha, groups=groups, cap=cap),
        "median": stats.quantile(candidate[:, 0], 0.5, alpha, BOUNDS),
        "medians": stats.quantile_difference(candidate[:, 0], baseline[:, 0], 0.5, alpha, BOUNDS),
    }


def every_interval(candidate, baseline, groups, alpha, labels):
    passed = np.where(np.isnan(candidate), np.nan, candidate > 0)
    judged = stats.agreement(labels, passed[:, 0], alpha, groups)
    return on_the_scale(candidate, baseline, groups, alpha) | {
        "rate": stats.mean(passed[:, :1], (0, 1), alpha, binary=True),
        **{name: getattr(judged, name) for name in ("agreement", "hit_pass", "hit_fail", "bias")},
    }


@pytest.mark.slow
@quick
@given(samples())
def test_shuffling_and_relabelling_change_no_bit(sample):
    candidate, baseline, groups, alpha, random = sample
    labels = random.integers(0, 2, len(groups))
    order, names = random.permutation(len(groups)), random.permutation(1000) * 7 - 50
    shuffled = every_interval(candidate[order], baseline[order], names[groups][order], alpha, labels[order])
    assert repr(shuffled) == repr(every_interval(candidate, baseline, groups, alpha, labels))


@pytest.mark.slow
@quick
@given(samples(), st.booleans())
def test_losing_an_observation_never_narrows(sample, from_baseline):
    candidate, baseline, groups, alpha, random = sample
    labels = random.integers(0, 2, len(groups))
    before = every_interval(candidate, baseline, groups, alpha, labels)
    (baseline if from_baseline else candidate)[random.integers(len(groups)), 0] = np.nan
    for name, after in every_interval(candidate, baseline, groups, alpha, labels).items():
        assert after.lower - NOISE <= before[name].lower <= before[name].upper <= after.upper + NOISE, name


@pytest.mark.slow
@quick
@given(samples())
def test_upper_bounds_mirror_lower_bounds(sample):
    candidate, baseline, groups, alpha, _ = sample
    mirrored = on_the_scale(-candidate, -baseline, groups, alpha)
    for name, interval in on_the_scale(candidate, baseline, groups, alpha).items():
        assert (mirrored[name].lower, mirrored[name].upper) == (-interval.upper, -interval.lower), name


@quick
@given(samples())
def test_a_clustered_judge_is_corrected_to_the_peoples_own_rate(sample):
    scores, noise, groups, alpha, _ = sample
    labels = (scores[:, 0] > 0).astype(float)
    verdicts = np.where(noise[:, 0] > 1.5, 1 - labels, labels)
    judged = stats.agreement(labels, verdicts, alpha, groups)
    p, q = (stats.mean(x[:, None], (0, 1), alpha, groups=groups).estimate for x in (labels, verdicts))
    assert q == approx(p * (judged.hit_pass.estimate or 0) + (1 - p) * (1 - (judged.hit_fail.estimate or 0)))


@quick
@given(st.integers(0, 2**32))
def test_judge_adjusted_holds_the_truth_whenever_its_inputs_do(seed):
    random = np.random.default_rng(seed)

    def around(value):
        below, above = random.choice([0, 0.01, 0.2, 1], 2)
        return stats.Interval(value, max(value - below, 0), min(value + above, 1), "given")

    for p, s, f in random.random((30, 3)):  # half of these judges are worse than chance
        interval = stats.judge_adjusted(around(p * s + (1 - p) * f), around(s), around(f))
        assert interval.lower - NOISE <= p <= interval.upper + NOISE


@quick
@given(st.floats(-1e9, 1e9), st.integers(0, 6))
def test_rounding_goes_outwards_by_at_most_one_digit_and_only_once(value, digits):
    lower, upper = json.loads(show_interval(value, value, digits))
    assert lower <= value <= upper <= lower + 10**-digits + 2 * math.ulp(abs(value) + 1)
    assert json.loads(show_interval(lower, upper, digits)) == [lower, upper]
