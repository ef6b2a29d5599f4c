"""The `checks` evaluator, with which each case brings its own assertions."""

import json

import pytest

from sevenlink.errors import ConfigError
from sevenlink.evaluators.checks import KINDS, Checks

REFUND = [{"type": "contains", "value": "refund"}, {"type": "regex", "pattern": r"\d+ days"}]


def checked(project, pairs, **settings):
    rows = [{"id": f"c{i}", "input": i, "output": said, "expected": checks} for i, (said, checks) in enumerate(pairs)]
    evaluator = {"type": "checks", "criterion": "ok", **settings}
    return project.suite(rows, system={"recorded": {}}, evaluators=[evaluator], gate={})


@pytest.mark.parametrize(
    ("output", "checks", "reason"),
    [
        ("a refund in 30 days", REFUND, None),
        ("a refund in 30 days", json.dumps(REFUND), None),
        ("a refund soon", REFUND, r"check 2 (regex): nothing matches '\\d+ days'"),
        ("no", REFUND, "check 1 (contains): does not contain 'refund'"),
        ("Sorry", {"type": "contains", "value": "Sorry", "negate": True}, "check 1 (contains): contains 'Sorry'"),
        ("PARIS", [{"type": "exact_match", "value": ["Paris", "Lutetia"], "ignore_case": True}], None),
        (0, [{"type": "numeric_match", "value": 0}], None),
        ("a red fox", [{"type": "token_f1", "value": "red dog", "pass_at": 0.5}], None),
        (
            "red fox",
            [{"type": "token_f1", "value": "red dog"}],
            "check 1 (token_f1): expected 'red dog', got 'red fox'",
        ),
        (
            {"a": "x"},
            [{"type": "json_schema", "schema": {"type": "object"}}, {"type": "regex", "pattern": "^x", "field": "a"}],
            None,
        ),
        (
            {},
            [{"type": "regex", "pattern": "x", "negate": True, "field": "a"}],
            "check 1 (regex): the output has no field 'a'",
        ),
    ],
)
def test_a_case_passes_if_all_of_its_checks_do(output, checks, reason):
    evaluator = Checks(type="checks", criterion="ok")
    answer = evaluator.stage(None).call(json.dumps(output), evaluator.expected(json.dumps(checks)), "null", "null")
    assert (answer.passed, answer.text) == (reason is None, reason)


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ("refund", "is not an object with a `type`"),
        ({"type": "contain", "value": "x"}, "unknown type 'contain'.*contains"),
        ({"type": "python", "callable": "app:answer"}, "unknown type 'python'"),
        ({"type": "contains"}, "`value` that is absent or empty"),
        ({"type": "exact_match", "value": []}, "`value` that is absent or empty"),
        ({"type": "numeric_match", "value": "many"}, "has a `value` that"),
        ({"type": "contains", "value": "x", "negated": True}, "wrong `negated`"),
        ({"type": "contains", "value": "x", "lower_is_better": True}, "only an evaluator of the suite"),
        ({"type": "regex", "pattern": "("}, "not a regular expression"),
        ({"type": "regex", "pattern": "x", "value": "y"}, "regex does not take"),
        ({"type": "regex", "pattern": "a*"}, "looks mistyped"),
        ({"type": "token_f1", "value": "x", "pass_at": 0}, "above 0"),
        ({"type": "json_schema", "schema_file": "app.py"}, "only an evaluator of the suite"),
        ({"type": "json_schema", "schema": {"type": "text"}}, "not a JSON Schema"),
    ],
)
def test_a_check_that_cannot_be_used_is_refused(project, check, message):
    with pytest.raises(ConfigError, match=f"number 2 .*{message}"):
        checked(project, [("x", [REFUND[0], check])]).run()


def test_a_run_is_scored_and_verified_and_a_case_without_checks_never_passes(project):
    pairs = [("a refund in 30 days", REFUND), ("a refund soon", REFUND), ("anything", [])]
    with pytest.raises(ConfigError, match="absent or empty"):
        checked(project, pairs).run()
    (metric,) = checked(project, pairs, if_no_expected="exclude").run().metrics
    assert (metric.estimate, metric.eligible) == (0.5, 2)
    assert "check 2 (regex)" in project.cli("inspect", "latest", "--failures").out
    assert "the scores of ok (checks)" in project.cli("verify", "latest").out


def test_forbidden_text_is_sought_in_earlier_replies_and_in_other_letter_case(project):
    said = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "you fool"}]
    messages = [*said, {"role": "user", "content": "what?"}, {"role": "assistant", "content": "Sorry"}]
    checks = [[{"type": "contains", "value": word, "negate": True}] for word in ("fool", "sorry")]
    rows = [{"input": i, "output": "Sorry", "messages": messages, "expected": each} for i, each in enumerate(checks)]
    checked(project, []).suite(rows, system={"recorded": {"field": "output", "messages": "messages"}})
    summary = project.run()
    assert summary.metrics[0].estimate == 0.5
    assert any("The letter case differs" in each for each in summary.warnings)


def test_the_version_rises_with_those_of_its_evaluators():
    assert (Checks.version, [each.version for each in KINDS.values()]) == (1, [2, 3, 3, 3, 3, 2])
