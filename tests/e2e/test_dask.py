"""Shards on a real Dask cluster."""

import json
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest
from support.faults import PATIENCE_S, wait_for
from support.projects import cases
from support.services import BIN, background, clean_env, free_ports, until

# The echo system of the other tests. It leaves a line per call, and waits while there is a file named `hold`.
APP = """
    import os, time
    HERE = os.path.dirname(__file__)

    def answer(x):
        with open(f"{HERE}/calls.log", "a") as log:
            print(os.getpid(), x, file=log)
        time.sleep(0.2 if os.access(f"{HERE}/hold", os.F_OK) else 0)
        if x.startswith("error"):
            raise RuntimeError("the database is down")
        return x
"""


@contextmanager
def two_workers(folder):
    from distributed import Client

    (port,) = free_ports(1)
    address, env, log = f"tcp://127.0.0.1:{port}", clean_env(PREFECT_HOME=str(folder / "home")), folder / "dask.log"
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [BIN / "dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback]
    with ExitStack() as stack:
        stack.enter_context(background([BIN / "dask", "scheduler", "--port", port, *loopback], log, env, folder))
        cluster = SimpleNamespace(address=address, workers=[])

        def replenish():
            alive = [each for each in cluster.workers if each.poll() is None]
            cluster.workers = alive + [
                stack.enter_context(background(worker, log, env, folder)) for _ in range(2 - len(alive))
            ]
            with Client(address, timeout=PATIENCE_S) as client:
                client.wait_for_workers(2, timeout=PATIENCE_S)
            return cluster

        cluster.replenish = replenish
        yield replenish()


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with two_workers(tmp_path_factory.mktemp("dask")) as started:
        yield started


@pytest.fixture
def cluster(shared_cluster):
    return shared_cluster.replenish()


def run_directly(project, cluster, **options):
    return project.cli("run", "suite.yaml", "--direct", "--dask", cluster.address, "--json", **options)


def callers(project):
    log = project.folder / "calls.log"
    return [int(line.split()[0]) for line in log.read_text().splitlines()] if log.exists() else []


def findings(summary):
    """All that must not depend on where the calls were made."""
    observed = pq.read_table(f"{summary['bundle']}/data/observe.parquet").drop_columns(
        ["latency_ms", "made_at", "run_id"]
    )
    measured = pq.read_table(f"{summary['bundle']}/data/measure.parquet").select(["case_id", "criterion", "score"])
    same = ("status", "metrics", "decisions", "factors", "action", "calls", "system_fingerprint")
    return observed.to_pylist(), measured.to_pylist(), {name: summary[name] for name in same}


def local_findings(project):
    return findings(project.cli("run", "suite.yaml", "--direct", "--json", "--store", "local").data)


def test_shards_are_mapped_tasks_and_give_the_findings_of_a_local_run(project, cluster, prefect_server):
    project.write("app.py", APP)
    project.write("checks.py", "def short(input, output, expected):\n    return len(output) < 8")
    short = {"type": "python", "criterion": "short", "callable": "checks:short"}
    project.suite(cases(500, 80, 20), evaluators=[*project.settings["evaluators"], short])
    result = project.process("run", "suite.yaml", "--dask", cluster.address, "--json", env=prefect_server.env)
    assert {worker.pid for worker in cluster.workers} < set(callers(project)), result.err
    assert len(callers(project)) == 600
    assert findings(result.data) == local_findings(project)
    ours = {"name": {"like_": result.data["run_id"]}}
    until(
        lambda: len(prefect_server.find("task_runs", flow_runs=ours, task_runs={"name": {"like_": "shard"}})) == 4,
        "shards",
    )


def test_a_worker_that_is_killed_changes_no_finding(project, cluster, prefect_server):
    project.write("app.py", APP)
    hold, victim = project.suite(cases(500, 80, 20)).write("hold", ""), cluster.workers[0]
    with project.start("run", "suite.yaml", "--dask", cluster.address, "--json", env=prefect_server.env) as process:
        try:
            wait_for(lambda: callers(project).count(victim.pid) > 100 or process.poll() is not None, "stored calls")
            victim.kill()
            victim.wait()
            hold.unlink()
            out, err = process.communicate(timeout=PATIENCE_S)
        finally:
            process.kill()
    assert callers(project).count(victim.pid) > 100, err
    assert len(callers(project)) < 700, "what the worker had stored is not called again"
    assert findings(json.loads(out)) == local_findings(project), err


def test_concurrency_holds_for_the_run_as_a_whole(project, cluster, serve):
    lock, flying = threading.Lock(), [0]

    def reply(request):
        with lock:
            flying.append(flying[-1] + 1)
        time.sleep(0.02)
        with lock:
            flying.append(flying[-1] - 1)
        return 200, request.body

    project.suite(cases(300), system={"http": {"url": serve(reply).url}}, concurrency={"system": 3})
    result = run_directly(project, cluster)
    assert (result.code, len(flying), max(flying) <= 3) == (0, 601, True)


def chat(project, serve, **settings):
    """A model whose every answer costs ten tokens. Returns when each request came."""
    moments, usage = [], {"prompt_tokens": 6, "completion_tokens": 4}

    def reply(_):
        moments.append(time.monotonic())
        return 200, {"choices": [{"message": {"content": "yes"}, "finish_reason": "stop"}], "usage": usage}

    model = {"provider": "openai_compatible", "base_url": serve(reply).url, "model": "m", "prompt": "{{ input }}"}
    project.suite(cases(200), system={"chat": model | settings})
    return moments


def test_the_budget_holds_for_the_run_as_a_whole(project, cluster, serve):
    moments = chat(project, serve)
    project.suite(budget={"tokens": 1000}, concurrency={"system": 2})
    result = run_directly(project, cluster)
    assert (result.code, result.data["status"], result.data["reason"]) == (5, "PARTIAL", "budget_exhausted")
    assert 100 <= len(moments) <= 102  # calls in flight finish
    assert result.data["usage"]["system"]["input_tokens"] == 6 * len(moments)


def test_the_rate_limit_holds_for_the_run_as_a_whole(project, cluster, serve):
    moments = chat(project, serve, requests_per_minute=2400)
    run_directly(project, cluster)
    assert len(moments) == 200
    assert min(later - first for first, later in zip(moments, moments[120:])) > 2  # at 40 a second it takes 3 s


def test_a_retry_after_that_one_shard_meets_pauses_the_other(project, cluster, serve):
    refused, in_pause, lock = [], [], threading.Lock()

    def reply(request):
        with lock:
            if len(service.requests) > 40 and not refused:
                refused.append(time.monotonic())
                return 429, {}, {"Retry-After": 4}
        if refused and time.monotonic() < refused[0] + 4:
            in_pause.append(request)
            wait_for(lambda: list(project.store.glob("cache/pauses/*.pause")), "the pause to be told")
            time.sleep(0.2)
        return 200, request.body

    service = serve(reply)
    project.suite(cases(200), system={"http": {"url": service.url}}, concurrency={"system": 2})
    assert (run_directly(project, cluster).code, len(service.requests)) == (0, 201)
    assert len(in_pause) < 12  # a shard that went on would make about 18
    assert not list(project.store.glob("cache/pauses/*"))


def test_cancelling_stops_the_shards(project, cluster):
    project.write("app.py", APP)
    project.suite(cases(5000)).write("hold", "")
    process = project.start("run", "suite.yaml", "--direct", "--dask", cluster.address, "--json")
    wait_for(lambda: len(set(callers(project))) == 3, "both workers to call")
    process.send_signal(signal.SIGTERM)
    summary = json.loads(process.communicate(timeout=PATIENCE_S)[0])
    assert (process.returncode, summary["status"]) == (5, "CANCELLED")
    calls = len(callers(project))
    time.sleep(1)
    assert len(callers(project)) == calls


def test_a_worker_that_has_another_system_is_a_run_error(project, cluster):
    project.suite(cases(300), system={"callable": "app:answer", "depends_on": {"env": ["MODEL"]}})
    result = run_directly(project, cluster, env={"MODEL": "here"})
    assert (result.code, result.data["reason"], result.data["metrics"]) == (5, "worker_differs", [])


def test_a_wrong_address_is_exit_2(project):
    result = run_directly(project, SimpleNamespace(address="http://127.0.0.1"))
    assert (result.code, result.data["error"]["reason"]) == (2, "dask_unreachable")


def test_a_local_cluster_is_quiet_and_its_outputs_are_reused(project, prefect_server):
    project.write("app.py", APP)
    system = {"callable": "app:answer", "max_age": "1h", "inputs": {"files": ["app.py"]}}
    project.suite(cases(300), system=system)
    result = project.process("run", "suite.yaml", "--dask", "local", "--json", env=prefect_server.env)
    assert (result.code, len(set(callers(project))) > 1) == (0, True)
    assert [line for line in result.err.splitlines() if not line.startswith(("system: ", "ok: "))] == []
    again = project.process("run", "suite.yaml", "--direct", "--json", env=prefect_server.env)
    assert again.data["calls"]["system"]["made"] == 0, again.data["called_again"]
