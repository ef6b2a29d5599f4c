"""The headline leads with what matters most among the unmet rules, in every view."""

import pytest
from support.projects import cases

from sevenlink.report.text.junit import junit
from sevenlink.report.text.markdown import markdown
from sevenlink.report.text.summary import summary_lines

FLOOR = {"id": "floor", "metric": "ok", "min": 0.86}
NO_WORSE = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.05}
REVIEW = {"id": "review", "requires_manual_review": True}


def regressed(project, rules, **gate):
    """From 0.94 to 0.88 on 300 cases."""
    baseline = project.suite(cases(282, 18)).run()
    project.write("worse.py", "def answer(x):\n    return 'no' if x[0] == 'p' and int(x[5:]) < 18 else x")
    project.suite(system={"callable": "worse:answer"}, gate={"rules": rules, **gate})
    return project.run(baseline=baseline.run_id)


def test_a_real_regression_goes_before_a_floor_that_more_cases_would_settle(project):
    summary = regressed(project, [FLOOR, NO_WORSE])
    lead = "Rule no-worse is undecided, and ok is worse than in the baseline."
    assert summary.headline.startswith(lead) and summary.headline.endswith("Also unmet: floor is undecided.")
    assert [(step.rule, step.focus) for step in summary.recommendation] == [("no-worse", "change"), ("floor", "cases")]
    for view in (" ".join(" ".join(summary_lines(summary)).split()), markdown(summary), junit(summary)):
        assert view.index(lead) < view.index("Add cases") and view.index("Look at your change") < view.index("Add c")
    assert project.cli("verify", "latest", "--json").code == 0


def test_a_real_regression_goes_before_missing_cases_whose_repair_would_only_confirm_it(project):
    baseline = project.suite(cases(282, 18)).run()
    project.write(
        "worse.py", "def answer(x):\n    return x if x[0] == 'f' or (n := int(x[5:])) > 123 else 1 / (n < 24)"
    )
    project.suite(system={"callable": "worse:answer"}, gate={"rules": [NO_WORSE | {"margin": 0.065}]})
    summary = project.run(baseline=baseline.run_id)
    assert (summary.decisions[0].reason, summary.recommendation[0].focus) == ("missing_cases", "change")


@pytest.mark.parametrize(
    ("rules", "gate", "lead"),
    [
        ([FLOOR], {}, "Rule floor is undecided, and ok is worse than in the baseline. ok is in"),
        ([REVIEW, FLOOR, NO_WORSE], {}, "Rule no-worse is undecided, and ok is worse"),
        ([NO_WORSE, FLOOR | {"min": 0.99}], {}, "Rule floor fails."),
        (
            [FLOOR, REVIEW],
            {"warn_on": ["INSUFFICIENT_EVIDENCE"]},
            "Rule floor needs a person. The metric is surely worse",
        ),
        ([FLOOR, FLOOR | {"id": "high", "min": 0.89}], {}, "Rule high is undecided"),
    ],
)
def test_which_rule_leads(project, rules, gate, lead):
    summary = regressed(project, rules, **gate)
    assert summary.headline.startswith(lead)
    assert all(rule["id"] in summary.headline for rule in rules)


def test_a_sign_off_names_all_that_it_overrode_and_keeps_the_runs_exit_code(project):
    project.suite(cases(10, 20), gate={"rules": [FLOOR, REVIEW]}).run()
    project.cli("signoff", "latest", "--by", "lead", "--reason", "known gap")
    found = project.cli("gate", "latest", "--json", "--summary", "s.md").data
    assert "It overrode 2 rules: floor (FAIL), review (MANUAL_REVIEW)." in found["headline"]
    assert (found["exit_code"], found["signoffs"][0]["exit_code_before"]) == (0, 1)
    assert "exit code 1 (since the sign-off, gate exits 0)" in (project.folder / "s.md").read_text("utf-8")
