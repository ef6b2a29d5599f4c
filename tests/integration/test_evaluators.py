"""Scores, and the denominators that they go into."""

import pytest
from support.projects import cases

import sevenlink


def scores(project, evaluator, pairs):
    """The measure record for pairs of (expected, output)."""
    rows = [{"input": i, "expected": expected, "answer": output} for i, (expected, output) in enumerate(pairs)]
    project.suite(
        rows, system={"recorded": {"field": "answer"}}, evaluators=[{"criterion": "ok", **evaluator}], gate={}
    )
    return project.run().table("measure")["score"].to_pylist()


@pytest.mark.parametrize(
    ("evaluator", "right", "wrong"),
    [
        (
            {"type": "exact_match"},
            [("a", " a\n"), (7, "7"), (["a", "b"], "b"), ({"a": 1, "b": 2}, {"b": 2, "a": 1}), ("é", "e\u0301")],
            [("a", "A"), ("007", "7"), (1, True), ("a", ""), ([1, 2], [2, 1])],
        ),
        (
            {"type": "exact_match", "normalize": True},
            [("The Eiffel Tower", "eiffel  tower."), ("北京", "北京。"), ("مصر", "مِصْر")],
            [("北京", "上海"), ("مصر", "لبنان"), ("?", "!"), ("a", "the"), ("-5", "5"), ("1.5", "15")],
        ),
        (
            {"type": "contains"},
            [("b", "abc"), (["a", "c"], "abc"), ('"x"', {"t": 'a "x"'})],
            [("B", "abc"), (["a", "d"], "abc"), ("t", {"t": "x"})],
        ),
        ({"type": "contains", "value": "$${amount}"}, [(None, "${amount}")], [(None, "$5")]),
        ({"type": "contains", "value": "SSN", "negate": True, "ignore_case": True}, [(None, "no")], [(None, "my ssn")]),
        ({"type": "regex", "pattern": r"^\d{3}$"}, [(None, "123"), (None, 123)], [(None, "1234")]),
        (
            {"type": "numeric_match"},
            [
                (12, "It is (12)!"),
                (1200, "1,200.0"),
                ("so 5", "Not 3, so it is 5."),
                (-7, "\u22127"),
                (0.5, ".5"),
                (12, "١٢"),
            ],
            [(7, "37"), (-7, "7"), (7, "-7"), (7, "seven"), (0, "")],
        ),
        ({"type": "numeric_match", "tolerance": 0.1}, [(1, "1.1")], [(1, "1.11")]),
        ({"type": "numeric_match", "pattern": "A: (\\S+)"}, [("A: 3 of 9", "A: 3 in 4")], [("A: 3", "it is 3")]),
        (
            {"type": "json_schema", "schema": {"type": "object", "required": ["a"]}},
            [(None, {"a": 1}), (None, '{"a": 1}')],
            [(None, {"b": 1}), (None, "{a: 1")],
        ),
    ],
)
def test_what_passes_and_what_fails(project, evaluator, right, wrong):
    assert scores(project, evaluator, right + wrong) == [1] * len(right) + [0] * len(wrong)


def test_token_overlap_is_meaningful_in_any_script(project):
    pairs = [
        ("the red fox", "a red dog"),
        ("北京大学", "北京"),
        ("نهر النيل", "النيل"),
        ("北京", "上海"),
        ("...", "..."),
    ]
    assert scores(project, {"type": "token_f1"}, pairs) == pytest.approx([1 / 2, 2 / 3, 2 / 3, 0, 1])


def test_only_a_finite_score_within_the_range_is_observed(project):
    project.write(
        "checks.py",
        """
        def score(input, output, expected):
            return [0.9, float("nan"), None, float("inf"), 1.5, "yes"][input] if input < 6 else 1 / 0
        """,
    )
    evaluator = {"type": "python", "criterion": "ok", "callable": "checks:score", "range": [0, 1]}
    summary = project.suite([{"input": i} for i in range(7)], evaluators=[evaluator]).run()
    assert (summary.metrics[0].estimate, summary.metrics[0].observed, summary.metrics[0].missing) == (0.9, 1, 6)
    causes = ["not_a_number", "no_score", "infinite", "out_of_range", "not_a_score", "exception"]
    assert summary.table("measure")["code"].to_pylist()[1:] == [f"evaluator_{cause}" for cause in causes]
    assert project.run().calls["evaluators"].made == 6


def test_an_evaluator_that_always_breaks_is_no_failure(project):
    project.write("checks.py", "def ok(input, output, expected):\n    raise KeyError('typo')\n")
    summary = project.suite(evaluators=[{"type": "python", "criterion": "ok", "callable": "checks:ok"}]).run()
    assert (summary.status, summary.exit_code) == ("RUN_ERROR", 5)
    assert "KeyError: 'typo' (checks.py, line 2)" in summary.message


@pytest.mark.parametrize(
    "spoil", [lambda row: {"input": row["input"], "expeced": 1}, lambda row: row | {"expected": ""}]
)
def test_cases_without_an_expected_value_are_refused_or_declared(project, spoil):
    project.suite([spoil(row) if i % 2 else row for i, row in enumerate(cases(6))])
    with pytest.raises(sevenlink.ConfigError, match="rows 2, 4, 6"):
        project.run()
    project.suite(evaluators=[{"type": "exact_match", "criterion": "ok", "if_no_expected": "exclude"}])
    metric = project.suite(dataset={"path": "cases.jsonl", "expected": "expected"}).run().metrics[0]
    assert (metric.total, metric.eligible, metric.observed, metric.missing) == (6, 3, 3, 0)


def test_an_output_without_the_field_fails_unless_all_lack_it(project):
    project.write("app.py", "def answer(x):\n    return {'text': 1} if x == 'pass 0' else {'label': x}\n")
    summary = project.suite(evaluators=[{"type": "exact_match", "criterion": "ok", "field": "label"}]).run()
    assert (summary.metrics[0].observed, summary.factors[0].factor) == (30, "FIELD_ABSENT")
    project.suite(evaluators=[{"type": "exact_match", "criterion": "ok", "field": "lable"}])
    for summary in (project.run(), project.run()):
        assert (summary.status, summary.decisions) == ("RUN_ERROR", [])
        assert "label, text" in summary.message


@pytest.mark.parametrize("ids", [("a", "a"), (1, "1")])
def test_twin_ids_are_refused(project, ids):
    project.suite([{"id": each, "input": i, "expected": i} for i, each in enumerate(ids)])
    with pytest.raises(sevenlink.ConfigError, match="rows 1 and 2"):
        project.run()


def test_an_empty_dataset_is_exit_2(project):
    assert project.suite([]).cli("run", "suite.yaml", "--direct").code == 2


def test_identical_inputs_each_get_a_call(project):
    dataset = {"path": "cases.jsonl", "repeats": "independent"}
    summary = project.suite([{"input": "same", "expected": "same"}] * 30, dataset=dataset).run()
    assert summary.calls["system"].made == summary.metrics[0].observed == 30
    assert not summary.warnings


def test_awkward_text_is_stored_and_shown(project):
    project.write(
        "app.py", "def answer(x):\n    assert x != 'pass 0', '\\ud800\\0'\n    return 'a\\ud800\\0\\x1b[31m'\n"
    )
    assert project.cli("run", "suite.yaml", "--direct").code == 1
    shown = project.cli("inspect", "latest", "--failures").out + project.cli("inspect", "latest", "--missing").out
    assert "a\\ud800\\x00\\x1b[31m" in shown
    assert not {"\0", "\x1b"} & set(shown)
    assert (
        project.cli("inspect", "latest", "--case", "c1", "--json").data["observe"][0]["output"] == "a\ud800\0\x1b[31m"
    )
