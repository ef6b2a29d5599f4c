"""The slips that newcomers make get a message that names them."""

import re

import pytest
from support.projects import cases, floor
from support.transcripts import chat

import sevenlink


@pytest.mark.parametrize(
    ("returned", "note"),
    [
        ("None", "Every output is null"),
        ("''", "Every output is empty"),
        ("{'error': x}", "Every output is an `error`"),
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


@pytest.mark.parametrize(("typed", "notes"), [("off", 1), ("No", 1), ("'no'", 0), ("false", 0)])
def test_a_switch_that_yaml_reads_as_text_is_noted(project, typed, notes):
    project.suite(system={"callable": "app:answer", "config": {"guard": "TYPED"}})
    text = (project.folder / "suite.yaml").read_text()
    project.write("suite.yaml", re.sub('"?TYPED"?', typed, text))
    assert sum("which code takes as true" in each for each in project.run().warnings) == notes


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("rules: [{id: a, metric: ok, min: , max: 1}]", "min: this key has no value"),
        ("rules: [{id: a, metric: ok, min: 0,9}]", "a number with a point"),
        ("", "such as `rules: ...`"),
    ],
)
def test_a_slip_in_a_policy_is_named(project, policy, message):
    project.run()
    project.write("policy.yaml", policy)
    result = project.cli("gate", "latest", "--policy", "policy.yaml")
    assert (result.code, message in result.err) == (2, True)


def test_a_forbidden_tool_that_looks_misspelt_is_noted(project):
    project.write("app.py", "import sevenlink\ndef answer(x):\n    return sevenlink.Result(messages=x)\n")
    names = ("refunds", "refund delete", "Refund", "delete")
    evaluators = [{"type": "forbidden_tools", "criterion": f"c{i}", "tools": [name]} for i, name in enumerate(names)]
    summary = project.suite([{"input": chat("refund")}], evaluators=evaluators, gate={}).run()
    assert [each.split()[0] for each in summary.warnings if "Is it 'refund'?" in each] == ["c0", "c1"]


@pytest.mark.parametrize(
    ("check", "note"),
    [
        *(({"value": each}, "An output passes ok") for each in ("Pass", "pass, secret", "[pass|x]", "secret\npass\n")),
        ({"value": "$WORD"}, "as it stands"),
        ({"value": "{{ input.word }}"}, "as it stands"),
        ({"value": "secret, password"}, None),
        ({"value": "secret", "lower_is_better": True}, "passes if it is found"),
        ({"pattern": "pass\n"}, "line break"),
        ({"pattern": "/pass/i"}, "between slashes"),
        ({"pattern": r"pass \\d"}, "doubled backslash"),
        ({"pattern": r"secret \d"}, None),
    ],
    ids=str,
)
def test_forbidden_text_that_looks_mistyped_is_noted(project, check, note):
    evaluator = {"type": "contains" if "value" in check else "regex", "criterion": "ok", "negate": True} | check
    warnings = project.suite(evaluators=[evaluator], gate={}).run().warnings
    assert [note in each for each in warnings] == [True] * bool(note)


@pytest.mark.parametrize(
    ("limits", "is_lower", "notes"),
    [({"max": 0.9}, False, 1), ({"min": 0.1}, True, 1), ({"max": 0.9}, True, 0), ({"min": 0.1, "max": 1}, False, 0)],
)
def test_a_limit_on_the_good_side_alone_is_noted(project, limits, is_lower, notes):
    evaluator = {"type": "exact_match", "criterion": "ok", "lower_is_better": is_lower}
    summary = project.suite(evaluators=[evaluator], gate={"rules": [{"id": "a", "metric": "ok"} | limits]}).run()
    assert sum("cannot block a change for the worse" in each for each in summary.warnings) == notes
