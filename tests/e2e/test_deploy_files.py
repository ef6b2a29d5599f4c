"""The examples in deploy/. No container is built or started: they are checked against the code and Prefect's models."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib

import pytest
from ruamel.yaml import YAML
from support.projects import ROOT
from support.services import BIN, clean_env

from sevenlink.cli import parser

DEPLOY = ROOT / "deploy"


def load(name):
    return YAML(typ="safe").load(DEPLOY / name)


def test_prefect_registers_the_deployments_and_automations(prefect_server, tmp_path):
    def prefect(*arguments):
        command = [BIN / "prefect", "--no-prompt", *arguments]
        done = subprocess.run(
            command, cwd=tmp_path, env=clean_env(**prefect_server.env), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr

    prefect_server.call("POST", "/work_pools/", {"name": "examples", "type": "process"})
    (tmp_path / "prefect.yaml").write_text(
        (DEPLOY / "prefect.yaml").read_text().replace("name: evals", "name: examples")
    )
    prefect("deploy", "--all")
    for name in ("evaluate/support", "audit/weekly"):
        known = prefect_server.call("GET", f"/deployments/name/{name}")
        assert len(known["schedules"]) == 1
        assert known["parameters"].keys() <= known["parameter_openapi_schema"]["properties"].keys()
        if name == "evaluate/support":
            (trigger,) = prefect_server.call("GET", f"/automations/related-to/prefect.deployment.{known['id']}")
            assert trigger["actions"][0]["parameters"]["system_version"]["template"] == "{{ event.payload.version }}"
        prefect_server.call("DELETE", f"/deployments/{known['id']}")
    prefect("automation", "create", "--from-file", DEPLOY / "automations.yaml")
    alerts = [each for each in prefect_server.find("automations") if each["name"].startswith("Sevenlink")]
    for each in alerts:
        prefect_server.call("DELETE", f"/automations/{each['id']}")
    assert {event for each in alerts for event in each["trigger"]["expect"]} == {
        "sevenlink.gate.blocked",
        "sevenlink.gate.warned",
        "sevenlink.run.errored",
        "sevenlink.audit.failed",
        "sevenlink.model.changed",
        *(f"prefect.flow-run.{name}" for name in ("Late", "heartbeat", "Running", "Crashed", "Cancelled")),
        *(f"prefect.flow-run.{name}" for name in ("Completed", "Blocked", "Failed")),
    }


def test_compose_has_no_default_secret_and_publishes_only_on_loopback():
    services = load("compose.yaml")["services"]
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    settings = [pair for service in services.values() for pair in service["environment"].items()]
    secrets = [value for name, value in settings if re.search("PASSWORD|KEY|AUTH", name)]
    assert secrets and all(re.fullmatch(r"\$\{\w+:\?.+\}", value) for value in secrets)
    assert {name for service in services.values() for name in service.get("depends_on", ())} <= services.keys()


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert all((ROOT / name).exists() for name in copied)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = {path.split("/")[0] for path in project["tool"]["setuptools"]["package-dir"].values()}
    assert folders | {"pyproject.toml", project["project"]["readme"]} <= copied


def test_the_workflow_runs_a_command_that_exists():
    steps = load("github-workflow.yaml")["jobs"]["gate"]["steps"]
    (command,) = (shlex.split(step["run"]) for step in steps if step.get("run", "").startswith("sevenlink"))
    arguments = parser().parse_args(command[1:])
    assert (ROOT / arguments.suite).exists()
    assert (arguments.baseline[:4], steps[0]["with"]["fetch-depth"]) == ("git:", 0)


def test_the_workflow_leaves_no_earlier_verdict_when_nothing_ran(tmp_path):
    steps = {each.get("name"): each for each in load("github-workflow.yaml")["jobs"]["gate"]["steps"]}
    env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "step.md")}
    subprocess.run(["bash", "-ec", steps["Show the summary"]["run"]], env=env, check=True)
    assert all("no result" in (tmp_path / name).read_text() for name in ("summary.md", "step.md"))


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
@pytest.mark.parametrize(("author", "call"), [("github-actions[bot]", "PATCH comments/2"), ("a", "POST 7/comments")])
def test_the_workflow_updates_only_its_own_comment(tmp_path, author, call):
    (step,) = (each for each in load("github-workflow.yaml")["jobs"]["gate"]["steps"] if each.get("name") == "Comment")
    mark = step["env"]["MARK"]
    comments = [(1, "github-actions[bot]", "Coverage fell."), (2, author, f"{mark}\n\nold")]
    listed = [{"id": number, "user": {"login": login}, "body": body} for number, login, body in comments]
    (tmp_path / "comments.json").write_text(json.dumps(listed))
    (tmp_path / "summary.md").write_text("## BLOCK `$(exit 1)`\n")
    gh = tmp_path / "gh"
    gh.write_text("""#!/bin/sh
if [ "$2" = --paginate ]; then jq -r "$5" comments.json; else echo "$4 ${5#repos/o/r/issues/}"; cat "${7#body=@}"; fi
""")
    gh.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "RUNNER_TEMP": str(tmp_path), "GITHUB_REPOSITORY": "o/r"}
    command = ["bash", "-eo", "pipefail", "-c", step["run"]]
    done = subprocess.run(
        command, cwd=tmp_path, env=env | {"NUMBER": "7", "MARK": mark}, capture_output=True, text=True
    )
    assert done.stdout == f"{call}\n{mark}\n\n## BLOCK `$(exit 1)`\n"
