"""The `probability` evaluator: the Brier score, AUROC and the reliability plot."""

import csv
import re

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from sevenlink.errors import ConfigError
from sevenlink.stats.classes import auroc

RULE = {"id": "ranks", "metric": "p.auroc", "min": 0.6}
SPREAD = [(0.2 + i % 7 / 10, True) for i in range(60)] + [(i % 4 / 10, False) for i in range(60)]


def forecast(project, pairs, rules=(RULE,), **more):
    rows = [
        {"id": f"c{i}", "input": i, "output": said, "expected": truth, **{name: of(i) for name, of in more.items()}}
        for i, (said, truth) in enumerate(pairs)
    ]
    evaluators = [{"type": "probability", "criterion": "p"}]
    return project.suite(rows, system={"recorded": {}}, evaluators=evaluators, gate={"rules": list(rules)})


def figures(summary):
    return {each.id: (each.estimate, each.lower, each.upper) for each in summary.metrics if each.slice is None}


def test_the_reference_values(project, public_data):
    with (public_data / "classifiers" / "snacks.csv").open() as file:
        pairs = [(row["confidence"], row["true_label"] == row["pred_label"]) for row in csv.DictReader(file)]
    found = figures(forecast(project, pairs).run())
    assert found["p.auroc"] == pytest.approx((0.894226, 0.806629, 0.952616), abs=1e-6)
    assert found["p"] == pytest.approx((0.081282, 0.070362, 0.094279), abs=1e-6)


def test_a_run_is_planned_decided_plotted_and_verified(project):
    forecast(project, SPREAD, [RULE, {"id": "brier", "metric": "p", "max": 0.3}])
    assert all(each["can_pass"] for each in project.cli("plan", "suite.yaml", "--json").data["rules"])
    summary, (said, truth) = project.run(), map(np.array, zip(*SPREAD))
    assert summary.action == "ALLOW"
    assert figures(summary)["p"][0] == pytest.approx(((said - truth) ** 2).mean())
    assert figures(summary)["p.auroc"][0] == pytest.approx(mannwhitneyu(said[truth], said[~truth]).statistic / 3600)

    page = next(project.store.rglob("report.html")).read_text()
    assert "0 to 0.1: 15 cases, of which 0.000 [0.000, 0.218] came true" in page
    assert sum(map(int, re.findall(r"\d: (\d+) cases, of which", page))) == 120
    assert project.cli("verify", "latest").code == 0
    assert project.cli("export", "latest", "--no-content", "--out", "copy").code == 0
    assert project.cli("verify", "copy").code == 0
    assert project.cli("try", "suite.yaml").code == 0


@pytest.mark.parametrize("output", ["likely", 80, -0.1, True, "nan", {"p": 0.5}])
def test_an_output_that_is_no_probability_has_the_worst_score_and_rank(project, output):
    found = figures(forecast(project, [(output, True), (0, False), (1, True), (output, False)]).run())
    assert (found["p"][0], found["p.auroc"][0]) == (0.5, 0.25)


def test_a_missing_case_is_bounded(project):
    forecast(project, []).suite(
        [
            {"input": f"error {i}" if i % 10 == 0 else 1 - i % 2 + (i % 2 - 0.5) * i / 1e3, "expected": i % 2 == 0}
            for i in range(100)
        ],
        system={"callable": "app:answer"},
    )
    area = next(each for each in project.run().metrics if each.id == "p.auroc")
    worst = auroc(np.array([[1.0]] * 40 + [[-1.0]] * 10), np.zeros((50, 1)), 0.025)
    assert (area.estimate, area.missing, area.lower, area.upper) == (1, 10, worst.lower, 1)


def test_one_class_or_clusters_never_pass(project):
    assert forecast(project, [(1, True)] * 50).run().decisions[0].state == "INSUFFICIENT_EVIDENCE"
    (decision,) = forecast(project, SPREAD, group_id=lambda i: i // 2).run().decisions
    assert (decision.state, decision.reason) == ("MANUAL_REVIEW", "dependent_auroc")


def test_a_constant_half_passes_no_case(project):
    summary = forecast(project, [(0.5, True), (0.5, False)], [{"id": "r", "metric": "p", "max_failures": 1}]).run()
    assert summary.decisions[0].state == "FAIL"


@pytest.mark.parametrize(
    ("truth", "rule", "message"),
    [
        ("spam", RULE, "is none of true, false"),
        (True, {"id": "r", "metric": "p", "min": 0.1}, "lower is better"),
        (True, {"id": "r", "metric": "p.auroc", "max": 0.9}, "higher is better"),
        (True, {"id": "r", "metric": "p.auroc", "max_failures": 0}, "Write `metric: p`"),
        (True, {"id": "r", "metric": "p.auroc", "kind": "superiority"}, "cannot be compared"),
    ],
)
def test_what_cannot_be_meant_is_refused(project, truth, rule, message):
    with pytest.raises(ConfigError, match=message):
        forecast(project, [(0.5, truth)], [rule]).run()
