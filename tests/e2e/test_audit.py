"""`audit` on S3, as a Prefect flow, and beside a run in another process."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from support.forging import Forgery, flip
from support.models import command
from support.projects import cases
from support.services import clean_env, slow_system, until


def test_three_damaged_bundles_of_60_in_s3_are_named_and_nothing_is_written(project, bucket):
    # Many suites, since a long trend makes each report slower to write and to draw again.
    made = [project.suite(cases(3, i % 4), name=f"suite-{i // 4}").run() for i in range(60)]
    flipped, forged, gone = made[7], made[31], made[58]
    flip(f"{flipped.bundle}/data/observe.parquet")
    Forgery(forged.bundle).row("infer", 0, lower=0.9).keys()
    shutil.rmtree(gone.bundle)
    shutil.rmtree(project.store / "cache")
    files = (file for file in project.store.rglob("*") if file.is_file() and ".started." not in file.name)
    bucket.fs.pipe(
        {f"{bucket.url}/{file.relative_to(project.store)}": file.read_bytes() for file in files}, batch_size=8
    )
    found = project.process("audit", "--json", env=bucket.env)
    assert (found.code, found.data["counts"]) == (5, {"verified": 57, "damaged": 2, "absent": 1})
    assert {row["run_id"]: row["reason"] for row in found.data["bundles"] if row["exit_code"]} == {
        flipped.run_id: "bundle_damaged",
        forged.run_id: "evidence_differs",
        gone.run_id: "bundle_absent",
    }
    assert {request.split()[0] for request in bucket.requests} <= {"GET", "HEAD"}


def test_a_run_that_is_running_or_was_killed_is_no_damage(project, serve):
    service = slow_system(project, serve, 5, hold_after=0)
    process = project.start("run", "suite.yaml", "--direct")
    try:
        until(lambda: service.requests, "the first call")
        found = command(project, "audit")
        assert (found["exit_code"], found["counts"]) == (0, {"running": 1})
        assert command(project, "verify", "latest")["exit_code"] == 5
    finally:
        process.kill()
        process.communicate()
        service.release.set()
    found = command(project, "audit")
    assert (found["exit_code"], found["counts"]) == (0, {"unfinished": 1})
    half = Path(found["bundles"][0]["bundle"], "data")
    half.mkdir(parents=True)
    (half / "suite.json").write_text("{}")
    assert command(project, "audit")["counts"] == {"incomplete": 1}


FLOW = """
import json, shutil, sys
from sevenlink.flows.audit import audit
states = [audit(store=".sevenlink", since="1d", return_state=True)]
shutil.rmtree(sys.argv[1])
states.append(audit(store=".sevenlink", return_state=True))
print(json.dumps([[state.name, state.message] for state in states]))
"""


def test_the_flow_completes_on_sound_evidence_and_fails_on_damage(project, prefect_server):
    bundle, env = project.run().bundle, clean_env(**prefect_server.env)
    done = subprocess.run([sys.executable, "-c", FLOW, bundle], cwd=project.folder, env=env, capture_output=True)
    assert json.loads(done.stdout) == [["Completed", "1 run: 1 verified."], ["Failed", "1 run: 1 absent."]], done.stderr
    assert prefect_server.event("sevenlink.audit.failed", bundles=[bundle])["headline"] == "1 run: 1 absent."
    artifacts = prefect_server.find("artifacts", artifacts={"key": {"any_": ["sevenlink-audit"]}})
    assert any("its bundle is gone" in each["data"] for each in artifacts)
