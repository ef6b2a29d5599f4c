"""The slips that newcomers make get a message that names them."""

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


def test_a_system_that_always_raises_points_to_its_code(project):
    result = project.suite(cases(0, errors=5)).cli("run", "suite.yaml", "--direct", "--json")
    assert (result.code, "app.py, line" in result.data["message"]) == (5, True)
    assert "your code raised RuntimeError in app.py, line" in result.data["recommendation"][0]["text"]


def test_a_minimum_of_one_points_to_max_failures(project):
    summary = project.suite(gate=floor(1)).run()
    assert (summary.exit_code, "`max_failures: 0`" in summary.recommendation[0].text) == (3, True)


def test_a_percentage_and_a_missing_parameter_are_refused_with_the_right_form(project):
    with pytest.raises(sevenlink.ConfigError, match=r"80% is written 0\.80"):
        project.suite(gate=floor("80%")).run()
    project.write("app.py", "def answer():\n    return 1\n")
    with pytest.raises(sevenlink.ConfigError, match=r"cannot be called as answer\(input\)"):
        project.suite(gate=floor()).run()


@pytest.mark.parametrize(
    ("typed", "code"),
    [("off", 2), ("No", 2), ("${X:-false}", 2), ("'${X:-off}'", 2), ("!!str '${X:-no}'", 0), ("'no'", 0), ("false", 0)],
)
def test_a_switch_that_yaml_reads_as_text_is_refused(project, typed, code):
    system = f"\nsystem:\n  callable: app:answer\n  config:\n    guard: {typed}\n"
    project.write(
        "suite.yaml", "name: s\ndataset: cases.jsonl\nevaluators: [{type: exact_match, criterion: a}]" + system
    )
    result = project.cli("run", "suite.yaml", "--direct")
    assert (result.code, "which code takes as true" in result.err) == (code, bool(code))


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
