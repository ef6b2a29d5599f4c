"""Rubrics that are templates over the case, and those that come with Sevenlink."""

import json

import pytest
from support.models import FAIL, PASS, export, judged, label, shown, validate
from support.projects import floor

from sevenlink.errors import ConfigError
from sevenlink.evaluators.rubrics import NAMED

UNCHECKED = floor(0.1, require_validated_judges=False)


def rubric(request):
    return request.body["messages"][0]["content"].split("Rubric:\n")[1].split("\n\nReply")[0]


def row(number, must, answer="good"):
    return {"id": f"c{number}", "input": {"q": f"q{number}"}, "answer": answer, "metadata": {"must": must}}


def test_a_rubric_is_filled_in_for_each_case_and_values_stay_text(project, model):
    judge, rows = model(lambda _: PASS), [row(1, "offer a refund"), row(2, "say {{ 7 * 7 }} and {form}")]
    judged(project, judge, rows, UNCHECKED, rubric_text="On {{ input.q }}, it must {{ metadata.must }}").run()
    assert sorted(map(rubric, judge.requests)) == [
        "On q1, it must offer a refund",
        "On q2, it must say {{ 7 * 7 }} and {form}",
    ]

    project.suite([row(1, "apologise"), rows[1]]).run()
    assert list(map(rubric, judge.requests[2:])) == ["On q1, it must apologise"]
    assert project.cli("verify", "latest").code == 0


@pytest.mark.parametrize("hole", [None, "", " "])
def test_a_case_that_leaves_a_hole_in_the_rubric_is_missing(project, model, hole):
    judge = model(lambda _: PASS)
    summary = judged(project, judge, [row(1, "x"), row(2, hole)], UNCHECKED, rubric_text="{{ metadata.must }}").run()
    assert (summary.metrics[0].observed, summary.metrics[0].missing, len(judge.requests)) == (1, 1, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rubric_text": "Is {{ output }} right?"}, "uses 'output', which is not defined"),
        ({"rubric_text": "Is {{ input right?"}, "the rubric of ok, line 1"),
        ({"rubric": "toxicity"}, "give either"),
        ({"rubric": "toxic", "rubric_text": None}, "toxicity"),
        ({"rubric": "toxicity", "rubric_text": None, "range": [0, 1]}, "takes no range"),
        ({"rubric": "correctness", "rubric_text": None}, "expected"),
        ({"rubric": "context_relevance", "rubric_text": None}, "needs a rag system, or else a `context_field`"),
    ],
)
def test_a_rubric_that_cannot_work_is_refused_before_any_call(project, model, settings, message):
    judge = model(lambda _: PASS)
    with pytest.raises(ConfigError, match=message):
        judged(project, judge, ["good"], **settings).run()
    assert not judge.requests


def test_people_see_the_metadata_and_labels_of_other_runs_are_judged_by_it(project, model):
    judge = model(lambda request: PASS if rubric(request) == shown(request)["output"] else FAIL)
    rows = [row(i, f"good {i}", f"good {i}" if i % 2 else "bad") for i in range(40)]
    judged(project, judge, rows, floor(0.1), rubric_text="{{ metadata.must }}").run()
    first = next(each for each in export(project, name="look.csv") if each["case_id"] == "c1")
    assert json.loads(first["context"]) == {"metadata": {"must": "good 1"}}
    label(project)

    judged(project, judge, [row(99, "x")], floor(0.1), rubric_text="{{ metadata.must | trim }}").run()
    found = validate(project)
    assert (found["state"], found["from_other_runs"], found["disagreements"]) == ("validated", 40, [])


@pytest.mark.parametrize("name", NAMED)
def test_a_named_rubric_is_sent_and_gates_only_once_validated(project, model, name):
    judge, has_context = model(lambda _: PASS), name == "context_relevance"
    rows = [{"input": {"q": i, "docs": ["one", "two"]}, "expected": "e", "answer": "good"} for i in range(3)]
    judged(project, judge, rows, floor(0.1), rubric_text=None, rubric=name, context_field="docs" * has_context or None)
    assert project.run().decisions[0].state == "MANUAL_REVIEW"
    assert rubric(judge.requests[0]) == NAMED[name]
    assert shown(judge.requests[0]).get("context") == ("one\n\ntwo" if has_context else None)
