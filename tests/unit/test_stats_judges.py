"""A judge against people, and the pass rate that allows for its errors."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from sevenlink import stats

ALPHA = 0.025
NAN = np.nan
UNIT = (0.0, 1.0)


def ends(interval):
    return interval.lower, interval.upper


def close(lower, upper):
    return approx((lower, upper), abs=1e-5)


def public_rows(name):
    if "PUBLIC_DATA" not in os.environ:
        pytest.skip("PUBLIC_DATA is not set")
    with Path(os.environ["PUBLIC_DATA"], "nq301", name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def adjusted(*counts):
    return stats.judge_adjusted(*(stats.rate(passes, 0, n, ALPHA / 3) for passes, n in counts))


def test_a_rate_adjusted_for_the_judge_has_its_reference_interval():
    lenient = adjusted((1640, 2000), (350, 350), (60, 150))
    assert ends(lenient) == close(0.596381, 0.785353)
    assert lenient.estimate == approx(0.7)
    assert ends(adjusted((900, 1000), (190, 200), (5, 100))) == close(0.877155, 1)


def test_a_judge_with_labels_of_one_kind_bounds_one_side():
    no_failures, no_passes = adjusted((50, 100), (95, 100), (0, 0)), adjusted((50, 100), (0, 0), (5, 100))
    assert (no_failures.estimate, no_failures.lower) == (None, 0) and 0.5 < no_failures.upper < 1
    assert (no_passes.estimate, no_passes.upper) == (None, 1) and 0 < no_passes.lower < 0.5


def test_a_judge_worse_than_chance_says_nothing():
    interval = adjusted((500, 1000), (100, 1000), (900, 1000))
    assert (interval.estimate, *ends(interval)) == (None, 0, 1)


def test_agreement_bounds_missing_verdicts():
    counts = [40, 10, 2, 5, 45]
    labels, verdicts = np.repeat([1.0, 1, 1, 0, 0], counts), np.repeat([1, 0, NAN, 1, 0], counts)
    result = stats.agreement(labels, verdicts, ALPHA)
    assert result.agreement == stats.rate(85, 2, 102, ALPHA)
    assert (result.hit_pass, result.hit_fail) == (stats.rate(40, 2, 52, ALPHA), stats.rate(45, 0, 50, ALPHA))
    assert (result.bias.estimate, result.kappa, result.per_case_agreement) == approx((-0.05, 0.7, 0.85))
    singletons = stats.agreement(labels, verdicts, ALPHA, np.arange(102))
    assert ends(singletons.hit_pass) == close(*ends(result.hit_pass))


def test_kappa_is_undefined_when_everything_passes():
    result = stats.agreement(np.ones(5), np.ones(5), ALPHA, np.arange(5))
    assert (result.kappa, result.hit_fail.estimate, ends(result.hit_fail)) == (None, None, (0, 1))


@pytest.mark.parametrize(("by_question", "cap"), [(False, None), (True, None), (True, 15)])
def test_gpt4_as_a_judge_of_nq301(by_question, cap):
    people = public_rows("NQ301_human.tsv")
    judge = {(row["id"], row["Model answer"]): row["Acceptable?"] for row in public_rows("NQ301_gpt-4.tsv")}
    labels = np.array([row["Acceptable?"] == "Yes" for row in people], dtype=float)
    verdicts = np.array([{"Yes": 1, "No": 0}.get(judge.get((row["id"], row["Model answer"])), NAN) for row in people])
    groups = np.array([int(row["id"]) for row in people]) if by_question else None

    result = stats.agreement(labels, verdicts, ALPHA / 3, groups, cap=cap)
    assert (result.per_case_agreement, result.kappa) == approx((0.8469, 0.6932), abs=0.002)
    q, p = (stats.mean(x[:, None], UNIT, ALPHA / 3, binary=True, groups=groups, cap=cap) for x in (verdicts, labels))
    caught = result.hit_fail
    f = stats.Interval(1 - caught.estimate, 1 - caught.upper, 1 - caught.lower, caught.method)
    interval = stats.judge_adjusted(q, result.hit_pass, f)
    assert interval.lower < 816 / 1490 < interval.upper
    assert interval.estimate == approx(p.estimate, abs=0.002)
