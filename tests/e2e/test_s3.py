"""The store on a real S3 server."""

import json
import shutil

import bagit
import pytest
from support.projects import Project, cases
from support.services import free_ports, slow_system, until

RUN = ("run", "suite.yaml", "--direct", "--json")


def test_a_second_checkout_makes_no_call_and_every_command_reads_the_bucket(project, bucket, tmp_path):
    project.suite(cases(57, 3))
    first = project.process(*RUN, env=bucket.env).data
    assert first["bundle"].startswith(f"{bucket.url}/bundles/demo/")
    other = Project(tmp_path / "elsewhere")
    shutil.copytree(project.folder, other.folder, dirs_exist_ok=True)
    second = other.process(*RUN, env=bucket.env).data
    assert second["calls"] == {
        "system": {"made": 0, "reused": 60, "checked": 0},
        "evaluators": {"made": 0, "reused": 60, "checked": 0},
    }
    other.write("scores.csv", "id,ok\na,1\nb,0\n")
    commands = [
        "plan suite.yaml",
        "runs",
        "inspect latest --failures",
        "gate latest",
        "baseline set main latest~1",
        "compare latest main",
        "report latest --out report.html",
        f"verify {first['bundle']}",
        "audit",
        "history demo",
        "import scores.csv",
        "prune --older-than 0s",
    ]
    results = {command: other.process(*command.split(), "--json", env=bucket.env) for command in commands}
    assert {command: result.err for command, result in results.items() if result.code} == {}
    assert len(results["inspect latest --failures"].data) == 3
    assert results["prune --older-than 0s"].data["objects"] > 0
    assert bucket.fs.glob(f"{bucket.url}/cache/**/*.parquet") == []
    assert not project.store.exists() and not other.store.exists()


def test_two_runs_at_once_leave_whole_bundles(project, bucket, tmp_path):
    project.suite(cases(2000))
    processes = [project.start(*RUN, env=bucket.env) for _ in range(2)]
    summaries = [json.loads(process.communicate(timeout=120)[0]) for process in processes]
    assert [summary["exit_code"] for summary in summaries] == [0, 0]
    assert summaries[0]["bundle"] != summaries[1]["bundle"]
    for summary in summaries:
        bucket.fs.get(summary["bundle"], str(copy := tmp_path / summary["run_id"]), recursive=True)
        assert bagit.Bag(str(copy)).validate()


def test_an_unchanged_rerun_makes_few_requests_however_many_runs_came_before(project, bucket):
    def rerun():
        bucket.requests.clear()
        assert project.process(*RUN, env=bucket.env).data["calls"]["system"] == {
            "made": 0,
            "reused": 10_000,
            "checked": 0,
        }
        return sum("cache/alive" not in request for request in bucket.requests)  # a slow machine adds heartbeats

    project.suite(cases(10_000)).process(*RUN, env=bucket.env)
    assert 0 < (requests := rerun()) < 100

    # The same suite and system on other cases. For speed they run on disk, and are uploaded less their bundles' data.
    for number in range(60):
        project.suite([{"input": f"earlier {number % 20}", "expected": "other"}]).run()
    files = [
        *project.store.glob("runs/*"),
        *project.store.glob("cache/*/*/*"),
        *project.store.glob("bundles/*/*/tagmanifest-sha256.txt"),
    ]
    bucket.fs.pipe(
        {f"{bucket.url}/{path.relative_to(project.store)}": path.read_bytes() for path in files}, batch_size=8
    )
    project.suite(cases(10_000))
    assert len(bucket.fs.ls(f"{bucket.url}/bundles/demo")) == 62
    assert rerun() <= requests + 4 * 22  # it follows BLOCKs, of which the last 21 are opened for findings and doubts
    assert rerun() <= requests + 3  # it looks for sign-offs of the BLOCKs in its trend


@pytest.mark.parametrize("fault", ["unreachable", "wrong key", "no bucket"])
def test_a_store_that_cannot_be_used_is_exit_2_before_any_call(project, bucket, serve, fault):
    service = slow_system(project, serve, 5, hold_after=5)
    env = {
        "unreachable": {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_ports(1)[0]}", "AWS_MAX_ATTEMPTS": "1"},
        "wrong key": {"AWS_SECRET_ACCESS_KEY": "not-the-key"},
        "no bucket": {"SEVENLINK_STORE": "s3://no_such/store"},
    }[fault]
    result = project.process(*RUN, env=bucket.env | env)
    assert (result.code, result.data["error"]["reason"][:8], service.requests) == (2, "store_un", [])


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_store_that_goes_in_mid_run(project, bucket, serve, comes_back):
    service = slow_system(project, serve, 40, hold_after=10)
    process = project.start(*RUN, env=bucket.env | ({} if comes_back else {"AWS_MAX_ATTEMPTS": "1"}))
    calls = f"{bucket.url}/cache/calls"  # where a footprint is written before the calls themselves
    until(lambda: len(service.requests) > 10 and ".parquet" in " ".join(bucket.fs.find(calls)), "stored calls")
    bucket.relay.down = True
    service.release.set()
    if comes_back:
        until(lambda: bucket.relay.dropped > 1, "a request and its retry to be lost")
        bucket.relay.down = False
    summary = json.loads(process.communicate(timeout=180)[0])
    if comes_back:
        assert (process.returncode, len(service.requests)) == (0, 40)
        return
    assert (process.returncode, summary["reason"]) == (5, "store_unavailable")
    assert (summary["bundle"], summary["decisions"]) == (None, [])
    bucket.relay.down = False
    assert project.process("gate", "latest", env=bucket.env).code == 5
    again = project.process(*RUN, env=bucket.env)
    assert again.code == 0
    assert again.data["calls"]["system"]["reused"] > 0
