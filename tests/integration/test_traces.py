"""Suites on traces, and regression sets from them."""

import json

import pytest
from support.projects import floor
from support.traces import agent_trace, request

EVALUATORS = [
    {"type": "contains", "criterion": "ok", "value": "shipped"},
    {"type": "forbidden_tools", "criterion": "safe", "tools": ["cancel"]},
]


def traced(project, traces, **settings):
    project.write("traces/day.jsonl", "".join(json.dumps(request(spans)) + "\n" for spans in traces))
    suite = {"dataset": {"path": "traces/*.jsonl", "format": "traces"}, "system": {"recorded": {}}}
    return project.suite(**suite | {"evaluators": EVALUATORS} | settings)


def test_traces_are_gated_with_no_glue_and_verify(project):
    tokens = {"id": "tokens", "type": "mean", "source": "tokens", "range": [0, 100]}
    traces = [agent_trace(n, model="large" if n % 2 else "small", session__id=f"s{n // 2}") for n in range(60)]
    summary = traced(project, traces, metrics=[tokens], slices=["metadata.gen_ai.request.model"]).run()
    whole = {each.id: each for each in summary.metrics if each.slice is None}
    assert (summary.action, whole["ok"].units, whole["safe"].estimate, whole["tokens"].estimate) == ("ALLOW", 30, 1, 24)
    assert "metadata.gen_ai.request.model=large" in {each.slice for each in summary.metrics}
    assert project.cli("verify", "latest").code == 0


def test_traces_with_an_absent_page_pass_only_if_the_suite_says_so(project):
    traced(project, [])
    project.write("traces/day.jsonl", {"data": [request(agent_trace(n)) for n in range(30)], "next_cursor": "more"})
    summary = project.run()
    assert (summary.exit_code, summary.decisions[0].reason) == (4, "page_absent")
    assert project.cli("verify", "latest").code == 0
    summary = project.suite(dataset=project.settings["dataset"] | {"pages": "some"}).run()
    assert (summary.exit_code, summary.warnings) == (0, [])


def test_traces_that_ended_in_an_error_are_missing_and_hold_the_gate(project):
    summary = traced(project, [agent_trace(n, error="timeout" if n % 2 else None) for n in range(60)]).run()
    assert (summary.exit_code, summary.metrics[0].missing) == (3, 30)
    assert "timeout" in next(each for each in summary.factors if each.kind == "missing").details[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"gate": {"rules": [floor()["rules"][0] | {"where": {"metadata.gen_ai.response.finish_reasons": "stop"}}]}},
        {"dataset": {"path": "traces", "format": "traces", "metadata": "response"}},
        {"dataset": {"path": "cases.jsonl", "since": "24h"}},
    ],
)
def test_no_case_is_selected_by_its_response(project, settings):
    assert traced(project, [agent_trace(0)], **settings).cli("run", "suite.yaml", "--direct").code == 2


def test_the_response_can_be_evaluated(project):
    ended = {"type": "contains", "criterion": "ok", "field": "gen_ai.response.finish_reasons", "value": "stop"}
    traced(project, map(agent_trace, range(30)), system={"recorded": {"field": "response"}}, evaluators=[ended])
    assert project.run().action == "ALLOW"


def test_failures_become_a_regression_set(project):
    traces = [
        agent_trace(0),
        agent_trace(1, tool="cancel"),
        agent_trace(2, answer="No idea."),
        agent_trace(3, error="x"),
    ]
    traced(project, traces).run()
    exported = project.cli("cases", "export", "latest", "--failures", "--out", "failed.jsonl", "--json")
    assert (exported.data["cases"], "1 missing case" in exported.data["warnings"][0]) == (2, True)
    assert project.cli("cases", "export", "latest", "--out", "failed.jsonl").code == 2

    summary = project.suite(dataset="failed.jsonl", system="app:answer", evaluators=EVALUATORS[:1]).run()
    assert summary.table("observe")["output"].to_pylist() == ['"Where is order 1?"', '"Where is order 2?"']
    assert summary.warnings == []


def test_traces_are_read_from_a_glob_in_a_bucket(project, bucket):
    for number in range(3):
        with bucket.fs.open(f"{bucket.url}/traces/{number}/spans.json", "w") as file:
            json.dump(request(agent_trace(number)), file)
    traced(project, [], dataset={"path": f"{bucket.url}/traces/*/spans.json", "format": "traces"})
    assert project.cli("run", "suite.yaml", "--direct", "--json", env=bucket.env).data["metrics"][0]["observed"] == 3
