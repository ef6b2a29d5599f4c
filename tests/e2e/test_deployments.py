"""`serve` and `deploy`: schedules, events and workers, with the evidence in a bucket."""

import json
import shutil
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from support.projects import COMMAND, ROOT, cases
from support.services import BIN, PrefectServer, background, clean_env, free_ports, slow_system, until

QUICK = {"PREFECT_RUNNER_POLL_FREQUENCY": "1", "PREFECT_WORKER_QUERY_SECONDS": "1"}
NIGHTLY = {"cron": "0 2 29 2 *", "timezone": "Europe/Berlin"}


@contextmanager
def serving(project, env, *arguments):
    log = project.folder / "serve.log"
    with background(
        [COMMAND, "serve", "suite.yaml", *arguments], log, clean_env(**env, **QUICK), project.folder
    ) as process:
        until(lambda: "Serving." in log.read_text() or process.poll() is not None, "serve to start", timeout=240)
        assert process.poll() is None, log.read_text()
        yield process


def deployment(server, name):
    return server.call("GET", f"/deployments/name/evaluate/{name}")


def flow_runs(server, name, *states):
    wanted = {"state": {"type": {"any_": states}}}
    return server.find("flow_runs", deployments={"name": {"any_": [name]}}, flow_runs=wanted, sort="START_TIME_ASC")


def ended(server, name, count):
    """The deployment's flow runs, once this many have ended."""

    def enough():
        found = flow_runs(server, name, "COMPLETED", "FAILED", "CRASHED", "CANCELLED")
        return len(found) >= count and found

    return until(enough, f"{count} runs of {name}", timeout=240)


def night_falls(server, name):
    """Move the deployment's schedule to a few seconds from now, and again if the scheduler was too late for that."""

    def is_due():
        known, due = deployment(server, name), datetime.now(UTC) + timedelta(seconds=3)
        daily = {"schedule": {"interval": 86400, "anchor_date": due.isoformat()}}
        server.call("PATCH", f"/deployments/{known['id']}/schedules/{known['schedules'][0]['id']}", daily)
        time.sleep(3)
        return server.find(
            "flow_runs", flow_runs={"expected_start_time": dict.fromkeys(("after_", "before_"), due.isoformat())}
        )

    until(is_due, "a scheduled run")


def emit(server, event, payload):
    about = {"id": str(uuid.uuid4()), "occurred": datetime.now(UTC).isoformat(), "event": event, "payload": payload}
    server.call("POST", "/events", [about | {"resource": {"prefect.resource.id": "models.support"}}])
    return about["id"]


def predicates(bucket):
    return [
        json.loads(bucket.fs.cat(path))["predicate"]
        for path in sorted(bucket.fs.glob(f"{bucket.url}/bundles/*/*/statement.json"))
    ]


def test_the_second_night_sees_a_system_that_got_worse_under_the_same_version(project, prefect_server, bucket, serve):
    is_worse = False
    service = serve(lambda request: (200, "wrong" if is_worse and int(request.body.split()[1]) % 2 else request.body))
    project.suite(cases(60), name="nightly", system={"http": {"url": service.url}, "version": "1"}, schedule=NIGHTLY)
    with serving(project, prefect_server.env | bucket.env):
        registered = deployment(prefect_server, "nightly")
        assert NIGHTLY.items() <= registered["schedules"][0]["schedule"].items()
        assert registered["global_concurrency_limit"]["limit"] == 1
        night_falls(prefect_server, "nightly")
        ended(prefect_server, "nightly", 1)
        is_worse = True
        night_falls(prefect_server, "nightly")
        nights = ended(prefect_server, "nightly", 2)
        assert [night["state_name"] for night in nights] == ["Completed", "Blocked"]
        blocked = prefect_server.event("sevenlink.gate.blocked", suite="nightly")
        second = project.process("gate", blocked["run_id"], "--json", env=bucket.env).data
        assert second["calls"] == {
            "system": {"made": 60, "reused": 0, "checked": 0},
            "evaluators": {"made": 30, "reused": 30, "checked": 0},
        }

        prefect_server.call(
            "POST", f"/flow_runs/{nights[1]['id']}/set_state", {"state": {"type": "SCHEDULED"}, "force": True}
        )
        until(lambda: len(predicates(bucket)) == 3, "a retry of the second night")
        ended(prefect_server, "nightly", 2)
        assert len(service.requests) == 120
    for predicate in predicates(bucket):
        assert (predicate["prefect"]["deployment"], predicate["prefect"]["trigger"]["type"]) == ("nightly", "schedule")
    points = project.process("history", "nightly", "--json", env=bucket.env).data["runs"]
    assert [point["metrics"][0]["estimate"] for point in points] == [1, 0.5, 0.5]
    assert (points[1]["changed"], points[1]["times_observed"], points[1]["comparisons"][0]["upper"] < 0) == (
        [],
        2,
        True,
    )


@pytest.fixture
def installed(tmp_path):
    """An environment in which Sevenlink comes from its wheel, which the path puts before the checkout."""
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("src", "flows", "tasks", "suites"):
        shutil.copytree(
            ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("*.egg-info", ".*", "__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", source], check=True, capture_output=True
    )
    shutil.unpack_archive(next(source.glob("dist/*.whl")), site, "zip")
    return {"PYTHONPATH": str(site)}


def test_an_event_starts_a_run_on_a_worker_that_has_the_wheel(project, prefect_server, bucket, installed, tmp_path):
    project.write(
        "app.py",
        """
        import sevenlink.flows, sevenlink.tasks

        def answer(x, config):
            return {"text": x, "config": config, "from": [sevenlink.flows.__file__, sevenlink.tasks.__file__]}
        """,
    )
    config_from = {"temperature": "payload.settings.t", "style": "payload.settings.style"}
    project.suite(
        name="released",
        system={"callable": "app:answer", "version": "1", "config": {"temperature": 0, "style": "plain"}},
        evaluators=[{"type": "exact_match", "criterion": "ok", "field": "text"}],
        triggers=[{"event": "model.released", "version_from": "payload.version", "config_from": config_from}],
    )
    env = prefect_server.env | bucket.env
    project.cli("keygen", "--out", "release")
    prefect_server.call("POST", "/work_pools/", {"name": "wheel", "type": "process"})
    assert (
        project.process("deploy", "suite.yaml", "--work-pool", "wheel", "--sign-key", "release.key", env=env).code == 0
    )
    worker = [BIN / "prefect", "worker", "start", "--pool", "wheel"]
    with background(worker, tmp_path / "worker.log", clean_env(**env, **installed, **QUICK), tmp_path):
        until(lambda: prefect_server.call("POST", "/work_pools/wheel/workers/filter", {}), "the worker")
        payload = {"version": "2.10 {{ 7 }}", "settings": {"t": 0.5}, "suite": "other.yaml", "store": "elsewhere"}
        event_id = emit(prefect_server, "model.released", payload)
        (started,) = ended(prefect_server, "released", 1)
        assert started["state_name"] == "Completed", started["state"]["message"]
        emit(prefect_server, "model.released", {"name": "no version here"})
        assert ended(prefect_server, "released", 2)[1]["state_name"] == "Failed"
        assert "version_from" in prefect_server.event("sevenlink.run.errored", suite="released")["headline"]
    (predicate,) = predicates(bucket)
    assert predicate["prefect"] == {
        "flow_run_id": started["id"],
        "deployment": "released",
        "deployment_id": started["deployment_id"],
        "trigger": {"type": "event", "event": "model.released", "event_id": event_id},
    }
    output = project.process("inspect", "latest", "--case", "c0", "--json", env=env).data["observe"][0]["output"]
    assert {"version": "2.10 {{ 7 }}", "temperature": 0.5, "style": "plain"}.items() <= output["config"].items()
    assert all(path.startswith(installed["PYTHONPATH"]) for path in output["from"])
    assert project.process("audit", "--public-key", "release.pub", env=env).code == 0


def test_deploying_again_leaves_what_the_suite_now_says(project, prefect_server):
    def deploy(**settings):
        result = project.suite(**settings).process(
            "deploy", "suite.yaml", "--work-pool", "idle", env=prefect_server.env
        )
        assert result.code == 0, result.err
        known = deployment(prefect_server, "again")
        automations = prefect_server.call("GET", f"/automations/related-to/prefect.deployment.{known['id']}")
        return known["id"], len(known["schedules"]), len(automations)

    prefect_server.call("POST", "/work_pools/", {"name": "idle", "type": "process"})
    first = deploy(name="again", schedule=NIGHTLY, triggers=[{"event": "index.*", "config_from": "payload"}])
    assert first[1:] == (1, 1)
    assert deploy() == first
    assert deploy(schedule=None, triggers=[]) == (first[0], 0, 0)
    moved = project.process("deploy", "suite.yaml", "--work-pool", "idle", "--store", "other", env=prefect_server.env)
    assert f"its store was {project.store}" in moved.out
    typed = deployment(prefect_server, "again")["parameter_openapi_schema"]["properties"]
    assert ({"system_version", "system_config", "baseline"} < typed.keys(), typed["fresh"]["type"]) == (True, "boolean")


@pytest.mark.parametrize(
    ("settings", "arguments", "reason"),
    [
        ({}, [], "work_pool_not_found"),
        ({"schedule": {"cron": "nightly"}}, [], "invalid_suite"),
        ({}, ["--store", "s3://name:password@evals/store"], "secret_in_store_url"),
        ({}, ["--dask", "lcoal"], "usage"),
    ],
)
def test_a_wrong_deployment_is_refused(project, prefect_server, settings, arguments, reason):
    command = ["deploy", "suite.yaml", "--work-pool", "absent", "--json", *arguments]
    result = project.suite(**settings).process(*command, env=prefect_server.env)
    assert (result.code, result.data["error"]["reason"]) == (2, reason)


def test_serve_starts_a_lasting_server_on_which_a_run_can_be_started_and_cancelled(project, serve, tmp_path):
    service, (port,) = slow_system(project, serve, 40, hold_after=10), free_ports(1)
    server = PrefectServer(port, tmp_path / "home")
    with serving(project, {"PREFECT_HOME": str(tmp_path / "home")}, "--port", port) as process:
        assert f"http://127.0.0.1:{port}\n" in (project.folder / "serve.log").read_text()
        assert "<html" in httpx.get(f"http://127.0.0.1:{port}", follow_redirects=True).text
        command = [BIN / "prefect", "deployment", "run", "evaluate/demo", "--param", "system_version=v2"]
        subprocess.run(command, env=clean_env(**server.env), check=True, capture_output=True)
        until(lambda: len(service.requests) > 10, "ten calls")
        (running,) = flow_runs(server, "demo", "RUNNING")
        server.call("POST", f"/flow_runs/{running['id']}/set_state", {"state": {"type": "CANCELLING"}})
        assert ended(server, "demo", 1)[0]["state_name"] == "Cancelled"
        (run,) = project.cli("runs", "--json").data
        assert (run["status"], run["system_version"]) == ("CANCELLED", "v2")
        children = process.children(recursive=True)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert not any(child.is_running() for child in children)
    assert (tmp_path / "home" / "prefect.db").exists()
