"""Rules with nothing to decide on, outages under a lenient policy, and runs that cannot end as usual."""

import json

import pytest
from support.projects import cases, floor

NEVER = {"id": "never", "metric": "ok", "max_failures": 0}
EXCLUDING = {"type": "exact_match", "criterion": "ok", "if_no_expected": "exclude"}


def test_a_rule_that_the_dataset_leaves_no_case_is_refused(project):
    project.suite(evaluators=[EXCLUDING | {"expected_field": "lable"}], gate={"rules": [NEVER]})
    result = project.cli("run", "suite.yaml", "--direct", "--json")
    assert (result.code, result.data["error"]["reason"]) == (2, "no_eligible_cases")


def test_a_slice_with_no_eligible_case_does_not_pass(project):
    rows = [
        {"id": 1, "input": "a", "expected": "a", "metadata": {"kind": "one"}},
        {"id": 2, "input": "b", "metadata": {"kind": "two"}},
    ]
    rule = NEVER | {"each": "metadata.kind"}
    run = project.suite(rows, evaluators=[EXCLUDING], slices=["metadata.kind"], gate={"rules": [rule]}).run()
    assert [each.reason for each in run.decisions] == ["within_limit", "no_eligible_cases"]


@pytest.mark.parametrize("policy", [{"warn_on": ["INSUFFICIENT_EVIDENCE"]}, {"block_on": ["FAIL"]}])
def test_an_undecided_rule_with_most_cases_missing_blocks_any_policy(project, policy):
    project.suite(cases(0, fails=3, errors=17), gate=floor(**policy))
    result = project.cli("run", "suite.yaml", "--direct", "--json", "--junit", "out.xml")
    assert (result.code, result.data["recommendation"][0]["focus"]) == (3, "change")
    assert "<failure" in (project.folder / "out.xml").read_text()
    assert project.cli("verify", "latest").code == 0


def test_missing_cases_that_could_not_decide_a_rule_only_warn(project):
    assert project.suite(cases(10, errors=2), gate=floor(warn_on=["INSUFFICIENT_EVIDENCE"])).run().action == "WARN"


def test_a_slice_called_run_keeps_its_name(project):
    rows = [row | {"metadata": {"mode": "RUN"}} for row in cases(0, fails=20)]
    rule = {"id": "floor", "metric": "ok", "min": 0.8, "each": "metadata.mode"}
    run = project.suite(rows, slices=["metadata.mode"], gate={"rules": [rule]}).run()
    assert "=RUN" in run.headline
    assert "=RUN" in run.recommendation[0].text
    assert f"sevenlink inspect {run.run_id} --failures" in run.recommendation[0].text


@pytest.mark.slow
@pytest.mark.parametrize(
    "evaluator",
    [
        {"type": "regex", "pattern": r"^(\w+\s?)+$"},
        {"type": "json_schema", "schema": {"properties": {"text": {"pattern": r"^(\w+\s?)+$"}}}},
    ],
)
def test_a_pattern_that_backtracks_leaves_its_case_missing(project, monkeypatch, evaluator):
    monkeypatch.setattr("sevenlink.calls.watchdog.CPU_S", 0.3)
    texts = ["fine", "The quick brown fox jumps over the lazy dog and keeps running on!"]
    rows = [{"input": text if evaluator["type"] == "regex" else {"text": text}} for text in texts]
    run = project.suite(rows, evaluators=[evaluator | {"criterion": "ok"}]).run()
    assert run.table("measure")["code"].to_pylist() == [None, "evaluator_timeout"]
    assert project.cli("verify", "latest").code == 0


@pytest.mark.slow
def test_os_exit_under_json_prints_one_document(project):
    project.write("app.py", "import os\ndef answer(x):\n    os._exit(0)\n")
    result = project.process("run", "suite.yaml", "--direct", "--json")
    assert (result.code, json.loads(result.out)["error"]["reason"]) == (5, "process_exited")
