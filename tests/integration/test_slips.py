"""The slips that newcomers make get a message that names them."""

import pytest
from support.projects import cases, floor

import sevenlink


@pytest.mark.parametrize(
    ("returned", "note"),
    [
        ("None", "Every output is null"),
        ("{'label': x}", "Pick a part of the output with `field`"),
        ("x if x == 'pass 29' else None", None),
        ("x if x == 'pass 29' else {'label': x}", None),
    ],
)
def test_outputs_that_could_never_match_fail_with_a_note(project, returned, note):
    project.write("app.py", f"def answer(x):\n    return {returned}\n")
    for summary in (project.run(), project.run()):
        assert summary.exit_code == 1
        assert [note in each for each in summary.warnings] == [True] * bool(note)


def test_a_baseline_that_no_rule_uses_is_noted(project):
    project.run()
    with pytest.raises(sevenlink.ConfigError, match="baseline set NAME RUN"):
        project.run(baseline="main")
    assert "No rule compares with the baseline" in project.run(baseline="latest").warnings[0]
    project.suite(gate={"rules": [{"id": "same", "metric": "ok", "kind": "non_inferiority", "margin": 0.2}]})
    assert not project.run(baseline="latest").warnings


def test_an_evaluator_that_asserts_is_told_to_return_false(project):
    project.write("checks.py", "def ok(output, expected):\n    assert output == expected\n    return True\n")
    project.suite(cases(9, 1), evaluators=[{"type": "python", "criterion": "ok", "callable": "checks:ok"}])
    summary = project.run()
    assert (summary.metrics[0].observed, summary.metrics[0].missing) == (9, 1)
    assert summary.table("measure")["reason"].to_pylist()[-1].endswith("line 2). To fail a case, return False")


def test_a_system_that_always_raises_points_to_its_code(project):
    result = project.suite(cases(0, errors=5)).cli("run", "suite.yaml", "--direct", "--json")
    assert (result.code, "app.py, line" in result.data["message"]) == (5, True)
    assert "code that the error names" in result.data["recommendation"][0]["text"]


def test_a_minimum_of_one_points_to_max_failures(project):
    summary = project.suite(gate=floor(1)).run()
    assert (summary.exit_code, "`max_failures: 0`" in summary.recommendation[0].text) == (3, True)


def test_a_percentage_and_a_missing_parameter_are_refused_with_the_right_form(project):
    with pytest.raises(sevenlink.ConfigError, match=r"80% is written 0\.80"):
        project.suite(gate=floor("80%")).run()
    project.write("app.py", "def answer():\n    return 1\n")
    with pytest.raises(sevenlink.ConfigError, match=r"cannot be called as answer\(input\)"):
        project.suite(gate=floor()).run()
