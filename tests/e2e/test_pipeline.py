"""A release pipeline on one server and one worker: trigger, git, outages and alerts."""

import json
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from support import commands
from support.http import loopback_server
from support.pipelines import IS_FULL, Pipeline, documented, prefect_on_postgres, run_shell
from support.projects import Project
from support.services import BIN, Bucket, clean_env, slow_system, until

only_in_full = pytest.mark.skipif(not IS_FULL, reason="a run on a worker is costly: make test-pipeline")
RUNNING = {"state": {"type": {"any_": ["RUNNING"]}}}


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    if IS_FULL:
        with prefect_on_postgres(tmp_path_factory.mktemp("prefect")) as started:
            yield started
    else:
        yield request.getfixturevalue("prefect_server")


@pytest.fixture(scope="module")
def stack(tmp_path_factory, s3_server, server):
    bucket = Bucket(s3_server)
    with (
        bucket.relay,
        loopback_server(lambda request: (200, {})) as webhook,
        Pipeline(tmp_path_factory.mktemp("pipeline"), server, bucket) as pipeline,
    ):
        pipeline.start(webhook.url)
        pipeline.webhook = webhook
        yield pipeline


@pytest.fixture
def pipeline(stack):
    stack.ensure_worker()
    return stack


def sevenlink(pipeline, *arguments, env=None, folder=None):
    return commands.in_new_process(folder or pipeline.home, [*arguments, "--json"], env or pipeline.env)


def trigger(pipeline, *arguments):
    """With nothing but the API: no store, and no keys."""
    return sevenlink(pipeline, "trigger", *arguments, env=pipeline.server.env)


def deploy(pipeline, project, *flags, pool="evals"):
    result = sevenlink(pipeline, "deploy", "suite.yaml", "--work-pool", pool, *flags, folder=project.folder)
    assert result.code == 0, result.err
    return result.data["deployments"][0]


def alert(pipeline, start):
    def arrived():
        return [each.body["text"] for each in pipeline.webhook.requests if each.body["text"].startswith(start)]

    return until(arrived, f"the alert {start!r}", timeout=180)[0]


@pytest.fixture(scope="module")
def released(stack, tmp_path_factory):
    """The walk-through, which leaves a good `main` and a broken `change`."""
    folder = tmp_path_factory.mktemp("git")
    stack.ensure_worker()
    start = ["git init --bare -b main remote.git", 'git clone "$REPOSITORY" work', "cd work", "git switch -C main"]
    steps = documented("Run every night", "Gate a deployment", "Check last night's runs")
    env = stack.env | {"REPOSITORY": f"file://{folder}/remote.git"}
    out = run_shell([*start, *steps, "git rev-parse main change"], folder, env)
    assert "\nNote" not in out
    good, bad = out.split()[-2:]
    return SimpleNamespace(work=folder / "work", url=env["REPOSITORY"], good=good, bad=bad)


def test_the_evidence_names_the_commit_that_was_asked_for_and_the_clone_stays(pipeline, released):
    """One test, since each process of pytest that has a test of `released` pays for the walk-through."""
    paths = sorted(pipeline.bucket.fs.glob(f"{pipeline.bucket.url}/bundles/support-intent/*/statement.json"))
    stated = [json.loads(pipeline.bucket.fs.cat(path))["predicate"] for path in paths]
    assert [(each["git"], each["run"]["action"]) for each in stated if "ref" in each["prefect"]] == [
        ({"commit": released.good, "dirty": False}, "ALLOW"),
        ({"commit": released.bad, "dirty": False}, "BLOCK"),
    ]
    assert "intent-floor" in (released.work / "junit.xml").read_text()
    assert "BLOCK" in (released.work / "summary.md").read_text()
    alert(pipeline, "support-intent: BLOCK")

    without_git = ["deploy", "evals", "--work-pool", "evals"]
    assert sevenlink(pipeline, *without_git, folder=released.work).data["error"]["reason"] == "has_pull_steps"
    known = pipeline.server.call("GET", "/deployments/name/evaluate/support-intent")
    assert (known["parameters"]["suite"], len(known["pull_steps"]), len(known["schedules"])) == ("evals", 1, 1)


@only_in_full
def test_a_version_that_names_another_commit_is_refused_without_a_traceback(pipeline, released):
    result = trigger(pipeline, "support-intent", "--system-version", released.bad[:9])
    assert (result.code, result.data["error"]["reason"]) == (2, "version_not_checked_out")
    assert "version_not_checked_out" in alert(pipeline, "support-intent could not be evaluated")
    until(lambda: not pipeline.worker.children(), "the run's process to end")
    assert "is checked out" in pipeline.worker_log()
    assert "Traceback" not in pipeline.worker_log()


@only_in_full
def test_a_commit_that_was_not_pushed_is_refused(pipeline, released):
    unpushed = run_shell(["git commit -q --allow-empty -m Later", "git rev-parse HEAD"], released.work, {}).strip()
    command = ["trigger", "support-intent", "--system-version", unpushed]
    result = sevenlink(pipeline, *command, env=pipeline.server.env, folder=released.work)
    assert (result.code, result.data["error"]["reason"]) == (2, "version_not_checked_out")


@pytest.fixture(scope="module")
def adjustable(stack, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("adjustable"))
    project.write(
        "app.py",
        """
        import pathlib, time

        def answer(x, config):
            if config["wrong"] == "hang":
                pathlib.Path(__file__).with_name("hanging").touch()
                time.sleep(600)
            if config["wrong"] == "error":
                raise RuntimeError("the database is down")
            return "wrong" if int(x.split()[1]) < config["wrong"] else x
        """,
    )
    deploy(stack, project.suite(name="adjustable", system={"callable": "app:answer", "config": {"wrong": 0}}))
    return project


def test_two_triggers_at_once_each_get_their_own_result(pipeline, adjustable):
    with ThreadPoolExecutor() as pool:
        results = pool.map(
            lambda n: trigger(pipeline, "adjustable", f"--set=wrong={n}", f"--system-version={n}"), (25, 6)
        )
    assert [(each.code, each.data["system_version"]) for each in results] == [(1, "25"), (3, "6")]


@only_in_full
def test_a_run_that_gives_no_decision_is_exit_5(pipeline, adjustable):
    result = trigger(pipeline, "adjustable", "--set", "wrong=error")
    assert (result.code, result.data["status"], result.data["action"]) == (5, "RUN_ERROR", None)


@only_in_full
def test_fail_on_block_fails_prefects_own_watch(pipeline, adjustable):
    command = [BIN / "prefect", "deployment", "run", "evaluate/adjustable", "--watch", "--watch-interval", "1"]
    command += ["--params", json.dumps({"fail_on_block": True, "system_config": {"wrong": 25}})]
    done = subprocess.run(command, env=clean_env(**pipeline.server.env), capture_output=True, text=True)
    assert (done.returncode, "Blocked" in done.stdout + done.stderr) == (1, True)


@only_in_full
def test_without_a_worker_a_run_is_late_and_trigger_gives_up(stack, project):
    stack.server.call("POST", "/work_pools/", {"name": "idle", "type": "process"})
    deploy(stack, project.suite(name="unattended"), pool="idle")
    result = trigger(stack, "unattended", "--timeout", "1s")
    assert (result.code, result.data["error"]["reason"]) == (5, "no_worker")
    (cancelled,) = stack.server.find("flow_runs", deployments={"name": {"any_": ["unattended"]}})
    assert cancelled["state_name"] == "Cancelled"
    assert trigger(stack, "unattended", "--no-wait").code == 0
    alert(stack, "unattended is late")
    result = sevenlink(stack, "status", "--suite", "unattended")
    assert (result.code, result.data["suites"][0]["overdue"]) == (5, True)


@only_in_full
def test_a_run_outlives_an_outage_of_the_store_and_resumes(pipeline, project, serve):
    service, relay = slow_system(project, serve, 40, hold_after=20), pipeline.bucket.relay
    deploy(pipeline, project.suite(name="outage"))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(trigger, pipeline, "outage")
        try:
            until(lambda: len(service.requests) > 20, "twenty calls", timeout=240)
            time.sleep(40)  # so that those are stored, and the run outlasts the heartbeat's window
            relay.down, since = True, time.monotonic()
            service.release.set()
            until(lambda: "trying again" in pipeline.worker_log(), "the run to wait for the store", timeout=240)
            time.sleep(max(since + 60 - time.monotonic(), 0))
        finally:
            relay.down = False
        result = waiting.result()
    assert (result.code, result.data["calls"]["system"]["reused"] >= 19) == (0, True), result.data["calls"]
    assert not [each for each in pipeline.webhook.requests if each.body["text"].startswith(("outage c", "outage:"))]


@contextmanager
def sooner(server):
    """A copy of the automation that waits 10 s from the end of the block, and not 90 s from the last heartbeat."""
    (watch,) = (each for each in server.find("automations") if each["name"] == "Sevenlink lost heartbeats")
    watched = {key: value for key, value in watch["trigger"].items() if key != "id"}
    quick = watched | {"after": ["test.killed"], "within": 10}
    server.call("POST", "/automations/", {"name": "Sevenlink sooner", "trigger": quick, "actions": watch["actions"]})
    yield
    (run,) = server.find("flow_runs", work_pools={"name": {"any_": ["evals"]}}, flow_runs=RUNNING)
    wanted = {"event": {"name": watched["after"]}, "resource": {"id": [f"prefect.flow-run.{run['id']}"]}}
    beat = until(lambda: server.find("events", filter=wanted)["events"], "a heartbeat")[0]
    now = {"id": str(uuid.uuid4()), "occurred": datetime.now(UTC).isoformat(), "event": "test.killed"}
    server.call("POST", "/events", [now | {"resource": beat["resource"], "related": beat["related"]}])


def test_a_killed_worker_raises_an_alert(pipeline, adjustable):
    with ThreadPoolExecutor() as pool:
        with nullcontext() if IS_FULL else sooner(pipeline.server):
            waiting = pool.submit(trigger, pipeline, "adjustable", "--set", "wrong=hang")
            until((adjustable.folder / "hanging").exists, "the first call", timeout=240)
            for process in [pipeline.worker, *pipeline.worker.children(recursive=True)]:
                process.kill()
            pipeline.worker.wait()
        assert "heartbeats stopped" in alert(pipeline, "adjustable crashed")
        assert (waiting.result().code, waiting.result().data["error"]["reason"]) == (5, "crashed")
    result = sevenlink(pipeline, "status", "--suite", "adjustable")
    assert (result.code, result.data["suites"][0]["action"]) == (5, None)


def test_a_run_that_a_worker_takes_just_as_trigger_gives_up_does_not_start(server):
    from prefect.client.orchestration import SyncPrefectClient
    from prefect.states import Pending, Running, Scheduled

    from sevenlink.flows.evaluate import evaluate
    from sevenlink.flows.trigger import _cancel

    with SyncPrefectClient(server.url) as client:
        last_seen = client.create_flow_run(evaluate, state=Scheduled())
        client.set_flow_run_state(last_seen.id, Pending())
        assert _cancel(client, last_seen)
        client.set_flow_run_state(last_seen.id, Running())
        assert client.read_flow_run(last_seen.id).state_name == "Cancelling"
