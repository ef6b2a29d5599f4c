"""The names that automations and dashboards rely on: of flows, tasks, states, events and their fields."""

import json
import subprocess
import sys

from support.projects import ROOT, Project, cases, floor
from support.services import clean_env, until

LINKS = ["observe", "measure", "infer", "diagnose", "decide", "recommend", "bundle"]
PAYLOAD = {"run_id", "suite", "status", "reason", "action", "exit_code", "headline", "system_version", "bundle"}
# All flows run in one process, since importing Prefect takes longer than a run.
FLOWS = """
import json
from sevenlink.flows.audit import audit
from sevenlink.flows.evaluate import evaluate
states = [evaluate(name, return_state=True) for name in ("allowed", "allowed", "warned", "blocked", "errored")]
states += [audit(store=".sevenlink", suite="pinned-allowed", return_state=True), audit(store="none", return_state=True)]
print(json.dumps([str(state.state_details.flow_run_id) for state in states]))
"""


def task_states(server, flow_run_id, count):
    def finished():
        tasks = server.find("task_runs", flow_runs={"id": {"any_": [flow_run_id]}})
        states = {task["name"]: task["state_name"] for task in tasks if task["state_type"] == "COMPLETED"}
        return len(states) >= count and states

    return until(finished, "the task runs")


def test_flows_keep_their_states_tasks_and_events(tmp_path, prefect_server):
    for name, rows, gate in [
        ("allowed", cases(30), floor()),
        ("warned", cases(5, 25), floor(warn_on=["FAIL"])),
        ("blocked", cases(5, 25), floor()),
        ("errored", cases(0, errors=40), floor()),
    ]:
        Project(tmp_path / name).suite(rows, name=f"pinned-{name}", gate=gate)
    env = clean_env(**prefect_server.env, SEVENLINK_STORE=str(tmp_path / ".sevenlink"))
    done = subprocess.run([sys.executable, "-c", FLOWS], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ids = json.loads(done.stdout.splitlines()[-1])
    runs = [prefect_server.call("GET", f"/flow_runs/{each}") for each in ids]
    names = ["Completed", "Completed", "Completed", "Blocked", "Failed", "Completed", "Failed"]
    assert [run["state_name"] for run in runs] == names
    assert runs[3]["state_type"] == "COMPLETED"
    assert task_states(prefect_server, ids[0], 7).items() >= dict.fromkeys(LINKS, "Completed").items()
    assert task_states(prefect_server, ids[1], 7).items() >= dict.fromkeys(LINKS[:6], "Cached").items()
    for event in ("gate.allowed", "gate.warned", "gate.blocked", "run.errored"):
        suite = f"pinned-{event.partition('.')[2]}"
        assert prefect_server.event(f"sevenlink.{event}", suite=suite).keys() >= PAYLOAD
        about = {"resource": {"id": [f"sevenlink.suite.{suite}"]}}
        assert f"sevenlink.{event}" in {each["event"] for each in prefect_server.find("events", filter=about)["events"]}
    assert "headline" in prefect_server.event("sevenlink.audit.failed", bundles=[])


def test_a_diagnosis_keeps_its_flow_and_task_names(project, prefect_server):
    project.cli("run", ROOT / "suites" / "rag", "--direct")
    flags = ("--intervention", "gold-context", "--criterion", "answer_correct", "--json")
    found = project.cli("diagnose", "latest", *flags, env=prefect_server.env).data
    (run,) = prefect_server.find("flow_runs", flow_runs={"name": {"like_": found["run_id"]}})
    assert prefect_server.call("GET", f"/flows/{run['flow_id']}")["name"] == "diagnose"
    arms = {f"{arm}_{link}" for arm in ("control", "treatment") for link in ("observe", "measure")}
    assert task_states(prefect_server, run["id"], 8).keys() >= {*arms, "infer", "diagnose", "recommend", "bundle"}


def test_deploy_keeps_its_json_fields_and_entry_point(project, prefect_server):
    prefect_server.call("POST", "/work_pools/", {"name": "pinned", "type": "process"})
    project.suite(name="pinned")
    found = project.cli("deploy", "suite.yaml", "--work-pool", "pinned", "--json", env=prefect_server.env).data
    (deployed,) = found["deployments"]
    assert (found["work_pool"], deployed["deployment"]) == ("pinned", "evaluate/pinned")
    assert deployed.keys() >= {"schedule", "triggers", "parameters", "replaces"}
    known = prefect_server.call("GET", "/deployments/name/evaluate/pinned")
    assert known["entrypoint"].replace(":", ".") == "sevenlink.flows.evaluate.evaluate"
