"""`run` through Prefect: what its API is told, and what happens when a run or the server is stopped."""

import json
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from support.model_server import Model, app
from support.projects import cases, floor
from support.services import Relay, clean_env, slow_system, until

LINKS = ["observe", "measure", "infer", "diagnose", "decide", "recommend", "bundle"]


def provenance(summary):
    return json.loads((Path(summary["bundle"]) / "statement.json").read_text())["predicate"]["prefect"]


def recorded_runs(server, summary):
    """The flow run that a bundle names, and its task runs by name once the last has been recorded."""
    flow_run = server.call("GET", f"/flow_runs/{provenance(summary)['flow_run_id']}")

    def recorded():
        tasks = {task["name"]: task for task in server.find("task_runs", flow_runs={"id": {"any_": [flow_run["id"]]}})}
        is_over = "bundle" in tasks and not any(t["state_type"] in ("PENDING", "RUNNING") for t in tasks.values())
        return is_over and tasks

    return flow_run, until(recorded, "the task runs")


def test_the_api_sees_seven_tasks_and_a_rerun_has_six_cached_also_after_a_direct_run(project, prefect_server, tmp_path):
    env = prefect_server.env | {"PREFECT_HOME": str(tmp_path / "home"), "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "true"}
    first = project.cli("run", "suite.yaml", "--json", env=env)
    assert (first.code, first.data["warnings"]) == (0, [])
    assert "prefect" not in first.err.lower()
    flow_run, tasks = recorded_runs(prefect_server, first.data)
    assert prefect_server.call("GET", f"/flows/{flow_run['flow_id']}")["name"] == "evaluate"
    assert (flow_run["name"], flow_run["state_name"]) == (f"demo-{first.data['run_id']}", "Completed")
    assert {name: task["state_name"] for name, task in tasks.items()} == dict.fromkeys(LINKS, "Completed")
    names = {task["id"]: name for name, task in tasks.items()}
    inputs = {
        name: {given: names[sources[0]["id"]] for given, sources in task["task_inputs"].items() if sources}
        for name, task in tasks.items()
    }
    assert (inputs["observe"], inputs["diagnose"]) == ({}, {"observe": "observe", "measure": "measure"})
    assert inputs["decide"] == {"measure": "measure", "infer": "infer"}
    assert set(tasks["measure"]["task_inputs"]) == {"settings", "caller", "cases", "observe"}
    assert set(inputs["bundle"].values()) == set(LINKS[:6])
    logs = prefect_server.find("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}})
    lines = {(names.get(log["task_run_id"]), log["message"]) for log in logs}
    assert {("observe", "30 observations, 0 with no output"), ("decide", "1 PASS")} <= lines
    artifacts = prefect_server.find("artifacts", flow_runs={"id": {"any_": [flow_run["id"]]}})
    (markdown,) = (each["data"] for each in artifacts if each["type"] == "markdown")
    assert all(text in markdown for text in ("[0.884, 1.000]", "PASS", Path(first.data["bundle"]).name[:16]))
    assert {each["data"] for each in artifacts if each["type"] == "progress"} == {100}
    assert prefect_server.event("sevenlink.gate.allowed", run_id=first.data["run_id"])["bundle"] == first.data["bundle"]
    assert not list((tmp_path / "home").glob("storage/*")), "nothing is pickled"

    direct = project.cli("run", "suite.yaml", "--direct", "--json")
    assert [link["cached"] for link in direct.data["links"]] == [True] * 6 + [False]
    project.suite(cases(31)).run()
    again = project.cli("run", "suite.yaml", "--json", env=env)
    _, tasks = recorded_runs(prefect_server, again.data)
    assert [tasks[name]["state_name"] for name in LINKS] == ["Cached"] * 6 + ["Completed"]
    assert [again.data["calls"]["system"][each] for each in ("made", "reused")] == [0, 31]


@pytest.mark.parametrize(
    ("gate", "code", "state", "event"),
    [
        (floor(), 1, "Blocked", "sevenlink.gate.blocked"),
        (floor(warn_on=["FAIL"]), 0, "Completed", "sevenlink.gate.warned"),
    ],
)
def test_a_bad_result_completes_the_flow_run(project, prefect_server, gate, code, state, event):
    result = project.suite(cases(5, 25), gate=gate).cli("run", "suite.yaml", "--json", env=prefect_server.env)
    flow_run, _ = recorded_runs(prefect_server, result.data)
    assert (result.code, flow_run["state_type"], flow_run["state_name"]) == (code, "COMPLETED", state)
    assert prefect_server.event(event, run_id=result.data["run_id"])["exit_code"] == code


def test_a_night_of_errors_goes_to_on_call_with_tags_an_asset_and_the_apps_masked_log(project, prefect_server):
    app = """
        import logging, os
        def answer(x):
            logging.getLogger("shop").warning("using %s", os.environ["SHOP_TOKEN"])
            return 1 / 0 if x.endswith("0") else x
    """
    project.suite(gate=floor(0.85)).write("app.py", textwrap.dedent(app))
    env = prefect_server.env | {"SHOP_TOKEN": "sk-very-secret-token"}
    result = project.process("run", "suite.yaml", "--json", "--system-version", "7", env=env)
    flow_run, _ = recorded_runs(prefect_server, result.data)
    assert (result.data["action"], sorted(flow_run["tags"])) == ("BLOCK", ["suite:demo", "version:7"])
    assert prefect_server.event("sevenlink.run.errored", run_id=result.data["run_id"])["reason"] == "missing_cases"
    assert prefect_server.event("prefect.asset.materialization.succeeded", run_id=result.data["run_id"])
    logs = json.dumps(prefect_server.find("logs", logs={"flow_run_id": {"any_": [flow_run["id"]]}}))
    assert "shop: using [redacted]" in logs
    assert "sk-very-secret-token" not in logs + result.err


def test_a_sweep_makes_a_flow_run_of_each_variant_and_announces_none(project, prefect_server):
    project.suite(name="swept", variants={"a": {}, "b": {"version": "2"}})
    runs = project.cli("sweep", "suite.yaml", "--json", env=prefect_server.env).data["runs"]
    for run in runs:
        (flow_run,) = prefect_server.find("flow_runs", flow_runs={"name": {"any_": [f"swept-{run['run_id']}"]}})
        assert (run["action"], flow_run["state_type"]) == ("ALLOW", "COMPLETED")
    own = project.cli("run", "suite.yaml", "--json", env=prefect_server.env).data
    assert prefect_server.event("sevenlink.gate.allowed", run_id=own["run_id"])
    events = prefect_server.find("events", filter={"resource": {"id": ["sevenlink.suite.swept"]}})["events"]
    assert (len(runs), len(events)) == (2, 1)


def test_an_outage_fails_the_flow_run_and_prefect_never_sees_the_key(project, prefect_server, serve):
    service = serve(lambda request: (401, {"error": f"bad key {request.headers['Authorization']}"}))
    project.suite(system={"http": {"url": service.url, "headers": {"Authorization": "Bearer ${TOKEN}"}}})
    result = project.cli("run", "suite.yaml", "--json", env=prefect_server.env | {"TOKEN": "sk-very-secret"})
    flow_run, tasks = recorded_runs(prefect_server, result.data)
    assert (result.code, flow_run["state_type"], tasks["observe"]["state_type"]) == (5, "FAILED", "FAILED")
    assert prefect_server.event("sevenlink.run.errored", run_id=result.data["run_id"])["reason"] == "outage"
    ours = {"any_": [flow_run["id"]]}
    logs = prefect_server.find("logs", logs={"flow_run_id": ours})
    artifacts = prefect_server.find("artifacts", flow_runs={"id": ours})
    everything = json.dumps([flow_run, tasks, logs, artifacts, prefect_server.find("events")])
    assert "bad key" in everything
    assert "sk-very-secret" not in everything


@pytest.mark.parametrize("by", ["signal", "api"])
def test_cancelling_gives_cancelled_and_keeps_finished_calls(project, prefect_server, serve, by):
    service = slow_system(project, serve, 40, hold_after=10)
    process = project.start("run", "suite.yaml", "--json", env=prefect_server.env)
    until(lambda: len(service.requests) > 10, "ten calls")
    if by == "signal":
        process.send_signal(signal.SIGTERM)
    else:
        is_running = {"state": {"type": {"any_": ["RUNNING"]}}}  # so are runs that other tests cut off
        (running,) = prefect_server.find("flow_runs", flow_runs=is_running, sort="START_TIME_DESC", limit=1)
        prefect_server.call("POST", f"/flow_runs/{running['id']}/set_state", {"state": {"type": "CANCELLING"}})
    out, err = process.communicate(timeout=60)
    flow_run, tasks = recorded_runs(prefect_server, summary := json.loads(out))
    assert (process.returncode, summary["status"], summary["action"]) == (5, "CANCELLED", None), err
    assert (flow_run["state_type"], tasks["observe"]["state_type"]) == ("CANCELLED", "CANCELLED")
    service.release.set()
    assert project.run().calls["system"].reused >= 9


def test_a_run_outlives_its_server(project, prefect_server, serve):
    service, relay = slow_system(project, serve, 40, hold_after=10), Relay(prefect_server.port)
    env = prefect_server.env | {"PREFECT_API_URL": f"{relay.url}/api"}
    with relay:
        process = project.start("run", "suite.yaml", "--json", env=env)
        until(lambda: len(service.requests) > 10, "ten calls")
        relay.down = True
        service.release.set()
        out, err = process.communicate(timeout=90)
    summary = json.loads(out)
    assert (process.returncode, summary["status"], summary["metrics"][0]["observed"]) == (0, "COMPLETE", 40), err
    assert "Prefect could not record" in summary["warnings"][0]
    assert [line for line in err.splitlines() if not line.startswith("system: ")] == []
    assert project.cli("gate", "latest").code == 0
    prefect_server.call("DELETE", f"/flow_runs/{provenance(summary)['flow_run_id']}")  # it would stay RUNNING


def test_a_wrong_suite_is_exit_2(project, prefect_server):
    result = project.suite(quota={"calls_per_run": 1}).cli("run", "suite.yaml", "--json", env=prefect_server.env)
    assert (result.code, result.data["error"]["reason"]) == (2, "quota_calls_per_run")


def test_a_python_suite_runs_inside_an_event_loop_and_inside_a_flow(tmp_path, prefect_server):
    code = """
        import asyncio, prefect, sevenlink
        suite = sevenlink.Suite(
            name="inline",
            dataset=[{"input": i, "expected": 2 * i} for i in range(20)],
            system={"callable": lambda x: 2 * x, "version": "1"},
            evaluators=[{"type": "exact_match", "criterion": "ok"}],
        )

        async def main():
            return sevenlink.run(suite).metrics[0].estimate

        print(asyncio.run(main()), prefect.flow(lambda: sevenlink.run(suite).calls["system"].reused, name="outer")())
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    done = subprocess.run(command, cwd=tmp_path, env=clean_env(**prefect_server.env), capture_output=True, text=True)
    assert done.stdout == "1.0 20\n", done.stderr
    inner = prefect_server.find("flow_runs", flow_runs={"name": {"like_": "inline-"}}, sort="START_TIME_ASC")
    assert [bool(each["parent_task_run_id"]) for each in inner] == [False, True]


def test_four_runs_at_once_without_any_prefect_state_finish_and_leave_no_process(project, tmp_path):
    (tmp_path / "tmp").mkdir()
    env = {"PREFECT_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    processes = [project.start("run", "suite.yaml", "--json", env=env) for _ in range(4)]
    servers = [until(psutil.Process(process.pid).children, "its server")[0] for process in processes]
    outputs = [process.communicate(timeout=240) for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    assert len({provenance(json.loads(out))["flow_run_id"] for out, _ in outputs}) == 4
    assert not any("prefect" in err.lower() for _, err in outputs)
    assert not any(server.is_running() for server in servers)
    assert not list((tmp_path / "tmp").iterdir())


def test_an_allowed_run_announces_that_another_model_answered(project, serve, prefect_server):
    llm = Model(serve)
    chat = {"provider": "openai_compatible", "base_url": llm.url, "model": "m"}
    app(project, llm, "", system={"callable": None, "chat": chat, "replay": False}).run()
    llm.name = "m-2"
    summary = project.process("run", "suite.yaml", "--json", env=prefect_server.env).data
    announced = prefect_server.event("sevenlink.model.changed", run_id=summary["run_id"])
    assert (announced["action"], "m-2 answered, and m-1" in announced["headline"]) == ("ALLOW", True)
