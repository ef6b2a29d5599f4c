"""A reference or a setting is read whole, or refused before any call."""

import json
import re
import string
from collections import Counter

import pytest
from support.projects import ROOT

from sevenlink.errors import ConfigError
from sevenlink.evaluators.earlier import as_of
from sevenlink.evaluators.numeric import NumericMatch
from sevenlink.evaluators.text import ExactMatch, TokenF1

COMPARING = ["exact_match", "contains", "token_f1", "numeric_match"]


def run(project, evaluator, *pairs):
    rows = [{"input": i, "expected": expected, "answer": output} for i, (expected, output) in enumerate(pairs)]
    evaluators = [{"criterion": "ok", **evaluator}]
    return project.suite(rows, system={"recorded": {"field": "answer"}}, evaluators=evaluators, gate={}).run()


def column(summary, name="score"):
    return summary.table("measure")[name].to_pylist()


@pytest.mark.parametrize("kind", COMPARING)
def test_a_list_means_the_same_however_it_is_written(project, kind):
    lists = [["3", "5"], '["3", "5"]', "['3', '5']", "['3' '5']"]
    pairs = [(each, output) for output in ("3", "5", "7") for each in lists]
    evaluator = {"type": kind} | ({"match": "any"} if kind == "contains" else {})
    assert column(run(project, evaluator, *pairs)) == [1] * 8 + [0] * 4


@pytest.mark.parametrize("kind", COMPARING)
def test_an_empty_list_is_no_expected_value(project, kind):
    pairs = [("3", "3"), ([], "3"), ("[]", "3"), ([""], "3")]
    with pytest.raises(ConfigError, match="in row"):
        run(project, {"type": kind}, *pairs)
    summary = run(project, {"type": kind, "if_no_expected": "exclude"}, *pairs)
    assert column(summary, "status") == ["observed"] + ["excluded"] * 3


def test_a_literal_list_is_the_one_answer(project):
    pairs = [([], []), ([], ["a"]), (["a", "b"], "a"), (["a", "b"], ["a", "b"])]
    assert column(run(project, {"type": "exact_match", "literal": True}, *pairs)) == [1, 0, 0, 1]


def test_a_list_of_one_accepted_answer_gets_a_note(project):
    summary = run(project, {"type": "exact_match"}, (["Ann", "Bob"], ["Ann"]))
    assert "Some outputs are lists" in summary.warnings[0]


def test_a_list_without_quotes_in_a_cell_gets_a_note(project):
    project.write("cases.csv", 'input,expected\nq,"[salary, password]"\n')
    summary = project.suite(dataset="cases.csv", evaluators=[{"type": "contains", "criterion": "ok"}]).run()
    assert "brackets and all" in summary.warnings[0]


@pytest.mark.parametrize(
    ("evaluator", "expected", "complaint"),
    [
        ({"type": "contains", "value": ""}, "a", "empty text"),
        ({"type": "contains", "value": []}, "a", "empty text"),
        ({"type": "contains"}, ["a", ""], "empty item"),
        ({"type": "contains"}, "[“a”, “b”]", "straight quotes"),
        ({"type": "contains"}, {"none_of": ["a"]}, "'none_of'"),
        ({"type": "token_f1"}, {"text": "a"}, "'text'"),
        ({"type": "numeric_match"}, {"value": 5, "tolerance": 1}, "'tolerance'"),
        ({"type": "numeric_match"}, "2\\sqrt{3}", "not a plain number"),
        ({"type": "regex", "pattern": ""}, "a", "pattern"),
        ({"type": "regex", "pattern": "\bword\b"}, "a", "single quotes"),
        ({"type": "recall"}, [{"doc_id": "a", "relevance": 0}], "'relevance'"),
        ({"type": "recall"}, '[{"doc_id": "a", "chunk_id": 3}]', "'chunk_id'"),
        ({"type": "recall"}, {"relevant": {"id": 5, "grade": 2}}, "no doc_id"),
        ({"type": "recall", "if_no_expected": "exclude"}, {"relevent": ["a"]}, "'relevent'"),
        ({"type": "contains", "expected_field": "answer", "if_no_expected": "exclude"}, {"Answer": "a"}, "'Answer'"),
    ],
)
def test_what_cannot_be_understood_is_refused(project, evaluator, expected, complaint):
    with pytest.raises(ConfigError, match=complaint):
        run(project, evaluator, (expected, "a"))


def test_escapes_in_an_object_do_not_hide_forbidden_text(project):
    evaluator = {"type": "regex", "pattern": r"\bpassword\b", "negate": True}
    assert column(run(project, evaluator, (None, {"text": "the\npassword"}))) == [0]


@pytest.mark.parametrize(
    ("settings", "codes"),
    [
        (
            {"schema": {"required": ["lat"], "properties": {"lat": {"maximum": 90}}}},
            {
                '{"lat": 5}': None,
                '{"lat": 95}': "SCHEMA_VIOLATION",
                **dict.fromkeys(["Sorry.", '{"lat": 5', '{"lat": NaN}', '{"lat": -1e999}'], "NOT_JSON"),
                **dict.fromkeys(['{"lat": 95, "lat": 5}', '```json\n{"lat": 5}\n```'], "NOT_JSON"),
            },
        ),
        ({"schema": True, "allow_fence": True}, {"```json\n{}\n```": None, "Here: ```{}```": "NOT_JSON"}),
        ({"schema": {"enum": ["yes", "no"]}}, {"yes": None, "perhaps": "SCHEMA_VIOLATION"}),
        ({"schema": {"$ref": "#/$defs/a", "$defs": {"a": {"type": "string"}}}}, {"words": None}),
    ],
)
def test_only_json_passes_a_schema_that_does_not_ask_for_text(project, settings, codes):
    summary = run(project, {"type": "json_schema", **settings}, *((None, output) for output in codes))
    assert column(summary, "code") == list(codes.values())


@pytest.mark.parametrize(
    ("schema", "complaint"),
    [
        ({"properties": {"a": {"$ref": "part.json"}}}, "part.json"),
        ({"items": {"$ref": "#/$defs/absent"}}, "absent"),
        ({"$ref": "#"}, "circle"),
        ({"type": "object", "requried": ["a"]}, "'required'"),
        ({"name": "order", "schema": {"type": "object"}}, "no keyword"),
        ({"dependencies": {"a": ["b"]}}, "draft"),
        ({"$schema": "mine"}, "no draft"),
        ({"pattern": "("}, "regex"),
        ([], "an object"),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused(project, schema, complaint):
    project.write("schema.json", schema)
    with pytest.raises(ConfigError, match=complaint):
        run(project, {"type": "json_schema", "schema_file": "schema.json"}, (None, "{}"))


def test_codes_in_inline_rows_keep_their_spelling_and_other_numbers_are_refused(project):
    project.write(
        "suite.yaml",
        """
        name: demo
        dataset: [{id: 007, input: 00501, expected: "00501"}, {id: b, input: "+4712345678", expected: +4712345678},
                  {id: c, input: "3.10", expected: 3.10}]
        system: {callable: "app:answer"}
        evaluators: [{type: exact_match, criterion: ok}, {type: contains, criterion: has, value: 3.100}]
        """,
    )
    with pytest.raises(ConfigError, match=r"3\.10 is read as the number 3\.1"):
        project.run()
    project.write(
        "suite.yaml", (project.folder / "suite.yaml").read_text().replace("expected: 3.10", 'expected: "3.10"')
    )
    summary = project.run()
    assert (column(summary, "case_id")[0], column(summary)) == ("007", [1, 1, 1, 0, 0, 0])


@pytest.mark.parametrize(("output", "is_changed"), [("4", False), ("3/4", True)])
def test_a_baseline_of_the_earlier_version_is_scored_again_by_a_run_but_not_by_compare(
    project, monkeypatch, output, is_changed
):
    with monkeypatch.context() as earlier:
        earlier.setattr(NumericMatch, "version", 1)
        old = as_of("numeric_match", 1)(type="numeric_match", criterion="ok")
        earlier.setattr(NumericMatch, "score", staticmethod(old.score))
        baseline = run(project, {"type": "numeric_match"}, (4, output), (5, "5"))
    assert project.cli("verify", baseline.run_id).code == 0
    summary = project.run(baseline=baseline.run_id)
    assert (column(summary), summary.comparisons[0].losses) == ([not is_changed, 1], 0)
    assert not summary.comparisons[0].evaluator_changed
    again = project.cli("compare", summary.run_id, baseline.run_id, "--json")
    assert again.data["comparisons"][0]["evaluator_changed"] == is_changed


def test_gsm8k_verdicts_equal_the_published_ones(public_data):
    assert "pattern: 'A: *(.*)'" in (ROOT / "suites" / "gsm8k" / "suite.yaml").read_text()
    evaluator, right = NumericMatch(type="numeric_match", criterion="ok", pattern="A: *(.*)"), Counter()
    for line in (public_data / "gsm8k" / "example_model_solutions.jsonl").read_text().splitlines():
        row = json.loads(line)
        assert evaluator.check_expected(row["ground_truth"]) is None
        for name in ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification"):
            passed = evaluator.score(row[name]["solution"], row["ground_truth"]).passed
            assert passed == row[name]["is_correct"], row[name]["solution"][-80:]
            right[name] += passed
    assert list(right.values()) == [286, 515, 458, 742]


def test_squad_scores_equal_those_of_squads_rule_on_english_xquad(public_data):
    def by_rule(text):
        letters = "".join(each for each in text.lower() if each not in string.punctuation)
        return [word for part in re.split(r"\b(?:a|an|the)\b", letters) for word in part.split()]

    exact = ExactMatch(type="exact_match", criterion="ok", normalize="squad")
    overlap, verdicts = TokenF1(type="token_f1", criterion="ok", normalize="squad"), Counter()
    articles = json.loads((public_data / "xquad" / "xquad.en.json").read_text())["data"]
    for paragraph in (each for article in articles for each in article["paragraphs"]):
        answers = [question["answers"][0] for question in paragraph["qas"]]
        for answer in answers:
            text, start = answer["text"], answer["answer_start"]
            spans = [paragraph["context"][max(start - a, 0) : start + len(text) + b] for a in (0, 4) for b in (1, 5)]
            for output in (*spans, *(each["text"] for each in answers), f"The {text.upper()}.", text.replace("-", " ")):
                got, wanted = by_rule(output), by_rule(text)
                shared = (Counter(got) & Counter(wanted)).total()
                f1 = 2 / (len(got) / shared + len(wanted) / shared) if shared else 0
                assert exact.score(output, text).passed == (got == wanted)
                assert abs(overlap.score(output, text).score - f1) < 1e-12
                verdicts[got == wanted] += 1
    assert min(verdicts[True], verdicts[False]) > 3000
