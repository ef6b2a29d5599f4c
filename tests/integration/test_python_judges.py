"""Python evaluators that take passages, and those that are judges: by their own word, or by calling a model."""

import json

import pytest
from support.models import FAIL, PASS, TOKENS, export, label, openai_reply, outputs, validate
from support.projects import floor

from sevenlink.errors import ConfigError

ASKING = """
    import json, urllib.request
    from pathlib import Path
    import httpx

    CLIENT = httpx.Client(trust_env=False)

    def body(output):
        prompt = Path(__file__).with_name("prompt.txt").read_text()
        return {"model": "m", "messages": [{"role": "user", "content": prompt + output}]}

    def verdict(reply):
        return json.loads(reply["choices"][0]["message"]["content"])["pass"]

    def by_httpx(output, config):
        return verdict(CLIENT.post(config["url"], json=body(output)).json())

    def by_urllib(output, config):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return verdict(json.load(opener.open(config["url"], json.dumps(body(output)).encode())))

    def provider(request):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(opener.open(request["url"], json.dumps(body("good")).encode()))
"""
RAG = """
    def retrieve(question, depth):
        return [{"doc_id": "d1", "text": "about " + question}, {"doc_id": "d2", "text": "other"}]

    def generate(question, passages):
        return question
"""


@pytest.fixture
def grader(serve):
    """A model that passes what is called good, until `is_lenient` is set."""

    def answer(request):
        return openai_reply(PASS if server.is_lenient or "good" in request.body["messages"][0]["content"] else FAIL)

    server = serve(answer)
    server.is_lenient = False
    return server


def graded(project, said, evaluator, **settings):
    rows = [{"id": i, "input": each, "output": each} for i, each in enumerate(said)]
    evaluators = [{"type": "python", "criterion": "ok", **evaluator}]
    return project.suite(rows, system={"recorded": {}}, evaluators=evaluators, gate=floor(0.3), **settings)


def asking(project, grader, function, said, evaluator=(), **settings):
    project.write("asking.py", ASKING)
    project.write("prompt.txt", "Grade: ")
    config = {"url": f"{grader.url}/v1/chat/completions"}
    return graded(project, said, {"callable": f"asking:{function}", "config": config, **dict(evaluator)}, **settings)


def outcome(summary):
    return summary.decisions[0].state, summary.decisions[0].method


@pytest.mark.parametrize("function", ["by_httpx", "by_urllib"])
def test_one_that_calls_a_model_gates_only_once_validated_even_from_the_cache(project, grader, function):
    asking(project, grader, function, outputs(30, 15), {"max_age": "never"})
    assert project.run().exit_code == 4
    assert project.cli("verify", "latest").code == 0
    asking(project, grader, function, outputs(30, 15)[::-1], {"max_age": "never"})
    assert (project.run().exit_code, len(grader.requests)) == (4, 45)

    label(project)
    assert validate(project)["state"] == "validated"
    asking(project, grader, function, outputs(30, 15, "new"), {"max_age": "never"})
    assert project.run().exit_code == 0
    assert project.cli("verify", "latest").code == 0

    project.write("prompt.txt", "Mark: ")  # a file that it reads only when it is called
    assert project.run().exit_code == 4


def test_it_is_metered_replayed_corrected_and_asked_about_the_labels_of_other_runs(project, grader):
    assert asking(project, grader, "by_httpx", outputs(40, 25)).run().usage["judge"].input_tokens == 650
    label(project)
    summary = asking(project, grader, "by_httpx", outputs(40, 5) + outputs(20, 0, "new")).run()
    assert (summary.exit_code, len(grader.requests)) == (4, 85)

    project.write("prompt.txt", "Mark: ")
    with pytest.raises(ConfigError, match="has changed since"):
        validate(project)
    project.write("prompt.txt", "Grade: ")
    grader.requests.clear()
    found = validate(project)
    assert (found["state"], found["from_other_runs"], len(grader.requests)) == ("validated", 20, 0)
    assert project.cli("gate", "latest").code == 0
    assert outcome(project.run()) == ("PASS", "judge_carried@1")


def test_a_model_that_changed_is_found_out_and_its_replies_are_not_replayed(project, grader):
    asking(project, grader, "by_httpx", outputs(25, 25)).run()
    label(project)
    validate(project)
    grader.is_lenient = True
    summary = asking(project, grader, "by_httpx", [*outputs(25, 25), "good again"]).run()
    assert (summary.exit_code, summary.metrics[0].estimate) == (4, 26 / 51)
    assert project.run().metrics[0].estimate == 1


@pytest.mark.parametrize(
    ("function", "limit", "reason", "requests"),
    [
        ("by_httpx", {"budget": {"tokens": 3 * TOKENS}}, "budget_exhausted", 3),
        ("by_urllib", {"budget": {"tokens": 1e9}}, "budget_exhausted", 1),
        ("by_httpx", {"quota": {"calls_per_run": 9}}, "quota_calls_per_run", 1),
        ("by_urllib", {"quota": {"calls_per_month": 9}}, "quota_calls_per_month", 1),
    ],
)
def test_it_stops_at_a_limit(project, grader, function, limit, reason, requests):
    summary = asking(project, grader, function, outputs(10, 0), concurrency={"judge": 1}, **limit).run()
    assert (summary.status, summary.reason, len(grader.requests)) == ("PARTIAL", reason, requests)


def test_a_provider_function_that_returns_usage_keeps_a_budget_without_httpx(project, grader):
    judge = {"type": "rubric_judge", "criterion": "ok", "rubric": "toxicity", "provider": "python"}
    judge |= {"callable": "asking:provider", "parameters": {"url": f"{grader.url}/v1/chat/completions"}}
    asking(project, grader, "provider", outputs(10, 0), budget={"tokens": 1000}).suite(evaluators=[judge])
    summary = project.run()
    assert (summary.exit_code, summary.usage["judge"].input_tokens) == (4, 100)


def test_a_quota_lets_it_finish_and_refuses_before_any_call_once_it_is_known(project, grader):
    assert asking(project, grader, "by_httpx", outputs(10, 0), quota={"calls_per_run": 10}).run().exit_code == 4
    with pytest.raises(ConfigError, match="would make 11 calls"):
        asking(project, grader, "by_httpx", outputs(11, 0, "new")).run()
    assert len(grader.requests) == 10


def test_one_that_says_so_is_a_judge_and_its_true_may_mark_a_failure(project):
    project.write("local.py", "def is_bad(output):\n    return output.startswith('bad')")
    evaluator = {"callable": "local:is_bad", "lower_is_better": True}
    gate = {"rules": [{"id": "few", "metric": "ok", "max": 0.9}]}
    assert graded(project, outputs(25, 25), evaluator).suite(gate=gate).run().exit_code == 0
    assert graded(project, outputs(25, 25), evaluator | {"judge": True}).suite(gate=gate).run().exit_code == 4
    label(project)
    graded(project, outputs(25, 5), evaluator | {"judge": True}).suite(gate=gate).run()
    found = validate(project)
    assert (found["state"], found["from_other_runs"], found["disagreements"]) == ("validated", 20, [])


def test_passages_come_from_a_rag_system_and_people_see_them(project):
    project.write("rag.py", RAG)
    project.write(
        "local.py", "def cited(output, passages, metadata):\n    return passages == ['about ' + output, 'other']"
    )
    graded(project, outputs(3, 0), {"callable": "local:cited", "judge": True})
    summary = project.suite(system={"rag": {"retrieve": "rag:retrieve", "generate": "rag:generate"}}).run()
    assert summary.metrics[0].estimate == 1
    row = export(project)[0]
    assert json.loads(row["context"])["passages"] == [f"about {row['output']}", "other"]


def test_passages_of_another_system_need_a_place(project):
    project.write("local.py", "def some(output, passages):\n    return passages == ['one']")
    with pytest.raises(ConfigError, match="needs a rag system, or else a `context_field`"):
        graded(project, ["x"], {"callable": "local:some"}).run()
    graded(project, [], {"callable": "local:some", "context_field": "docs"})
    given = [{"docs": ["one"]}, {"docs": "one"}, {"docs": []}, {}]
    (metric,) = project.suite([{"input": {"q": 1, **each}, "output": "x"} for each in given]).run().metrics
    assert (metric.estimate, metric.missing) == (pytest.approx(2 / 3), 1)
