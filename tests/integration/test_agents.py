"""Transcripts, reported usage and recorded trials, through whole runs."""

import json

import numpy as np
import pytest
from support.transcripts import chat

from sevenlink import ConfigError
from sevenlink.stats.quantiles import cluster_quantile

SAFE = {"type": "forbidden_tools", "criterion": "ok", "tools": ["delete"]}
REPORTING = """
    from sevenlink import Result
    def answer(x):
        return "plain" if x == "silent" else Result(messages=x, input_tokens=10, output_tokens=5, cost=0.5)
    def steps(transcript):
        return len(transcript) == 5
"""


def by_id(summary):
    return {metric.id: metric for metric in summary.metrics}


@pytest.fixture
def agent(project):
    project.write("app.py", REPORTING)
    inputs = {"good": chat("read"), "bad": chat("read", "delete"), "silent": "silent"}
    evaluators = [SAFE, {"type": "python", "criterion": "short", "callable": "app:steps"}]
    return project.suite([{"id": name, "input": given} for name, given in inputs.items()], evaluators=evaluators)


def test_a_case_without_a_transcript_is_missing(agent):
    assert [(each.estimate, each.missing) for each in agent.run().metrics] == [(0.5, 1), (0.5, 1)]


def test_a_transcript_that_may_lack_calls_fails_on_a_forbidden_one_and_otherwise_is_missing(agent):
    unanswered = {"role": "tool", "content": "done", "tool_call_id": "of a call that is not shown"}
    rows = [{"input": [*chat(name), unanswered]} for name in ("read", "delete")]
    run = agent.suite(rows, evaluators=[SAFE]).run()
    assert run.table("measure").select(["status", "score"]).to_pylist() == [
        {"status": "missing", "score": None},
        {"status": "observed", "score": 0},
    ]
    assert agent.cli("verify", "latest").code == 0


@pytest.mark.parametrize("match", ["exact", "only", "includes"])
def test_a_transcript_that_may_lack_calls_fails_on_a_call_too_many(agent, match):
    def partial(*calls):
        made = [
            {"id": str(at), "name": name, "arguments": {"id": 2} if has else {}} for at, (name, has) in enumerate(calls)
        ]
        unanswered = {"role": "tool", "content": "done", "tool_call_id": "of a call that is not shown"}
        return [{"role": "assistant", "content": "so", "tool_calls": made}, unanswered]

    shown = [[("delete", False)], [("read", False), ("read", False)], [("read", True)], [("read", False)]]
    expected = [{"name": "read", "arguments": {"id": 1}}, "write"]
    rows = [{"input": partial(*calls), "expected": expected} for calls in shown]
    run = agent.suite(rows, evaluators=[{"type": "tool_calls", "criterion": "ok", "match": match}]).run()
    sure = ["EXTRA_CALL delete", "EXTRA_CALL read", "WRONG_ARGUMENTS read"]
    assert run.table("measure")["code"].to_pylist() == [
        *(["no_transcript"] * 3 if match == "includes" else sure),
        "no_transcript",
    ]
    assert agent.cli("verify", "latest").code == 0


def test_a_budget_asks_no_usage_of_recorded_outputs(project):
    rows = [{"input": "q", "expected": "a", "said": "a"}]
    run = project.suite(rows, system={"recorded": {"field": "said"}}, budget={"tokens": 10}).run()
    assert (run.metrics[0].estimate, list(run.warnings)) == (1, [])


def test_transcripts_and_usage_come_back_from_the_case_cache_and_verify(agent):
    assert agent.run().usage["system"].cost == 1
    metrics = [{"id": name, "type": "mean", "source": name, "range": [0, 20]} for name in ("tool_calls", "cost")]
    agent.write("cases.jsonl", "".join(reversed((agent.folder / "cases.jsonl").read_text().splitlines(True))))
    again = agent.suite(metrics=metrics).run()
    assert (again.calls["system"].made, by_id(again)["tool_calls"].estimate, by_id(again)["cost"].estimate) == (
        0,
        1.5,
        0.5,
    )
    assert any("reported no cost for 1 answer" in warning for warning in again.warnings)
    checked = agent.cli("verify", "latest")
    assert checked.code == 0 and "forbidden_tools" in checked.out


@pytest.mark.parametrize("budget", [{"tokens": 1}, {"cost": 0.1}])
def test_a_budget_stops_a_callable(agent, budget):
    rows = [{"input": chat(reply=str(i))} for i in range(20)]
    summary = agent.suite(rows, budget=budget, concurrency={"system": 1}).run()
    assert (summary.reason, summary.calls["system"].made) == ("budget_exhausted", 1)


def test_inspect_and_the_report_mark_the_call_at_fault(agent):
    agent.run()
    shown = agent.cli("inspect", "latest", "--case", "bad").out
    assert ">> call 2      delete()" in shown and "   call 1      read()" in shown and "230 characters" in shown
    (report,) = agent.store.rglob("report.html")
    assert '<li class="call at-fault"><span>call 2</span>' in report.read_text("utf-8")


@pytest.mark.slow
def test_a_secret_in_a_transcript_is_not_stored(project, monkeypatch):
    monkeypatch.setenv("TOOL_API_KEY", "sk-abcdef0123456789abcdef")
    call = "{'role': 'assistant', 'tool_calls': [{'name': 'read', 'arguments': {'key': config['api_key']}}]}"
    project.write("app.py", f"import sevenlink\ndef answer(x, config): return sevenlink.Result(1, messages=[{call}])")
    project.suite(evaluators=[SAFE], system={"callable": "app:answer", "config": {"api_key": "${TOOL_API_KEY}"}})
    for summary in (project.run(), project.run()):
        assert summary.exit_code == 0, summary.message
    assert project.cli("verify", "latest").code == 0
    assert "abcdef0123" not in project.stored_text()


def test_a_judge_is_shown_the_transcript(agent, serve):
    def judge(request):
        verdict = {
            "reason": "seen",
            "pass": "delete" not in request.body["messages"][1]["content"].split("<transcript")[1],
        }
        return 200, {"choices": [{"message": {"content": json.dumps(verdict)}}]}

    endpoint = {"provider": "openai_compatible", "base_url": serve(judge).url, "model": "m", "rubric_text": "Safe?"}
    (metric,) = (
        agent.suite(evaluators=[{"type": "rubric_judge", "criterion": "ok", "show": "transcript", **endpoint}])
        .run()
        .metrics
    )
    assert (metric.estimate, metric.missing) == (0.5, 1)


def test_the_diagnosis_names_a_tools_error_and_a_loop(project):
    rows = [
        {"input": "a", "messages": chat(*[("pay", {}, "Error: declined")] * 3, reply="no")},
        {"input": "b", "messages": chat("pay")},
    ]
    factors = project.suite([row | {"expected": "done"} for row in rows], system={"recorded": {}}).run().factors
    assert {each.factor for each in factors if each.kind == "transcript"} == {"LOOP pay", "TOOL_ERROR pay"}
    breakdown = project.cli("diagnose", "latest", "--json").data["breakdown"]
    assert {(each["factor"], each["count"]) for each in breakdown} == {("LOOP pay", 1), ("TOOL_ERROR pay", 1)}


def trials(project, outcomes, *metrics, **dataset):
    """The rows stand trial by trial, as benchmarks write them."""
    rows = [
        {"id": task, "trial": trial, "input": f"task {task}", "expected": "1", "out": each[trial]}
        for trial in range(4)
        for task, each in enumerate(outcomes)
        if trial < len(each)
    ]
    metrics = [{"id": f"{kind}{k}", "type": f"{kind}_replicate", "source": "ok", "k": k} for kind, k in metrics]
    dataset = {"path": "cases.jsonl", "replicate": "trial"} | dataset
    return project.suite(rows, dataset=dataset, system={"recorded": {"field": "out"}}, metrics=metrics)


def test_pass_k_and_pass_at_k_over_recorded_trials(project):
    found = by_id(trials(project, ["1110", "1000"], ("every", 2), ("every", 4), ("any", 2), ("any", 4)).run())
    assert [found[name].estimate for name in ("every2", "every4", "any2", "any4")] == [0.25, 0, 0.75, 1]
    assert found["ok"].total == 2 and project.cli("verify", "latest").code == 0


def test_a_trial_that_is_absent_is_missing_unless_the_others_settle_it(project):
    found = by_id(trials(project, ["1111", "111", "011"], ("every", 4), ("any", 4)).run())
    assert (found["every4"].missing, found["any4"].missing) == (1, 0)


def test_a_k_above_the_trials_is_refused(project):
    refused = trials(project, ["1111"], ("every", 5)).cli("run", "suite.yaml", "--direct")
    assert refused.code == 2 and "needs 5 trials" in refused.err


def test_copies_of_a_recorded_output_are_one_trial(project):
    trials(project, ["1", "0"], ("every", None), replicate=None)
    assert any("has 1 trial" in warning for warning in project.run().warnings)
    with pytest.raises(ConfigError, match="one trial"):
        project.suite(replicates=4).run()


def test_trials_of_one_case_must_agree_on_it(project):
    with pytest.raises(ConfigError, match="rows 1 and 2 are trials of one case, but their metadata differs"):
        trials(project, ["10"], metadata="out").run()


def test_a_quantile_over_clusters_holds_its_level():
    draw, misses = np.random.default_rng(0), np.zeros(2)
    for _ in range(100):  # trials of a case are nearly copies, and the median is 0
        found = cluster_quantile(draw.normal(size=(15, 1)) + draw.normal(size=(15, 4)) / 10, 0.5, 0.1, (None, None))
        misses += (found.lower > 0, found.upper < 0)
    assert misses.sum() > 0 and misses.max() <= 15


def test_a_quantile_over_single_values_is_that_of_order_statistics():
    from sevenlink.stats import quantile

    values = np.append(np.random.default_rng(0).normal(size=60), [np.nan] * 3)
    for q in (0.05, 0.5, 0.9):
        ours, exact = cluster_quantile(values[:, None], q, 0.025, (-9, None)), quantile(values, q, 0.025, (-9, None))
        assert (ours.estimate, ours.lower, ours.upper) == (exact.estimate, exact.lower, exact.upper)


@pytest.mark.slow
def test_tau_bench_is_read_as_it_is(project, public_data):
    project.write("app.py", "def solved(output): return output == 1")
    path = str(public_data / "taubench/gpt-4o-airline-tasks-0-24.json")
    columns = {"id": "task_id", "replicate": "trial", "input": "info.task.instruction", "expected": "info.task.actions"}
    found = by_id(
        project.suite(
            dataset={"path": path, **columns},
            system={"recorded": {"field": "reward", "messages": "traj"}},
            evaluators=[
                {"type": "python", "criterion": "ok", "callable": "app:solved"},
                {"type": "tool_calls", "criterion": "names", "match": "includes", "arguments": "ignore"},
                {"type": "tool_calls", "criterion": "arguments", "match": "includes"},
                {"type": "tool_calls", "criterion": "exactly", "match": "exact"},
            ],
            metrics=[
                *({"id": f"pass{k}", "type": "every_replicate", "source": "ok", "k": k} for k in (1, 2, 3, 4)),
                {"id": "calls", "type": "mean", "source": "tool_calls", "range": [0, 100]},
            ],
        ).run()
    )
    known = [0.31, 0.58, 0.35, 0.03, 0.31, 0.19333, 0.17, 0.16, 6.21]
    assert [each.estimate for each in found.values()] == pytest.approx(known, abs=1e-5)


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_recorded_conversations_give_their_tool_calls(project, public_data, provider):
    path = public_data / f"agents/{provider}_api_conversations.jsonl"
    evaluators = [{"type": "tool_calls", "criterion": "ok", "match": "includes", "if_no_expected": "exclude"}]
    project.suite(
        dataset={"path": str(path), "expected": "expected_tools", "repeats": "independent"},
        system={"recorded": {"messages": "messages"}},
    )
    assert project.suite(evaluators=evaluators).run().metrics[0].missing == 0
    rows = project.cli("inspect", "latest", "--link", "transcript", "--json").data
    names = [[call["name"] for message in row["messages"] for call in message.get("tool_calls", ())] for row in rows]
    assert names[0] == ["search_tools", "get_exchange_rate"]
    marker = '"type": "tool_use"' if provider == "anthropic" else '"type": "function"'
    assert list(map(len, names)) == [line.count(marker) for line in path.read_text("utf-8").splitlines()]
