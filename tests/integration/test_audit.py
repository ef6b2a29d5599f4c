"""`audit`: every bundle of a store, against its register."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.forging import Forgery, flip
from support.models import command
from support.projects import cases
from support.services import clean_env, slow_system, until

from sevenlink.errors import ConfigError


def results(data):
    return {row["run_id"]: row["result"] for row in data["bundles"]}


def test_three_damaged_bundles_of_200_in_s3_are_named_and_nothing_is_written(project, bucket):
    # Fifty suites, since a long trend makes each report slower to write and to draw again.
    made = [project.suite(cases(3, i % 4), name=f"suite-{i // 4}").run() for i in range(200)]
    flipped, forged, gone = made[7], made[101], made[198]
    flip(f"{flipped.bundle}/data/observe.parquet")
    Forgery(forged.bundle).row("infer", 0, lower=0.9).keys()
    shutil.rmtree(gone.bundle)
    shutil.rmtree(project.store / "cache")
    files = (file for file in project.store.rglob("*") if file.is_file() and ".started." not in file.name)
    bucket.fs.pipe(
        {f"{bucket.url}/{file.relative_to(project.store)}": file.read_bytes() for file in files}, batch_size=8
    )
    found = project.cli("audit", "--json", env=bucket.env)
    assert (found.code, found.data["counts"]) == (5, {"verified": 197, "damaged": 2, "absent": 1})
    assert {row["run_id"]: row["reason"] for row in found.data["bundles"] if row["exit_code"]} == {
        flipped.run_id: "bundle_damaged",
        forged.run_id: "evidence_differs",
        gone.run_id: "bundle_absent",
    }
    assert {request.split()[0] for request in bucket.requests} <= {"GET", "HEAD"}


def test_the_register_and_the_bundles_must_agree(project):
    whole, half, swapped, rewritten, misreported, unregistered = (project.run() for _ in range(6))
    Path(half.bundle, "tagmanifest-sha256.txt").unlink()
    shutil.copytree(whole.bundle, swapped.bundle, dirs_exist_ok=True)
    Forgery(rewritten.bundle).document("statement.json", lambda each: each["predicate"].update(git=None)).manifests()
    (record,) = project.store.glob(f"runs/*{misreported.run_id}*finished.json")
    record.write_text(record.read_text().replace('"ALLOW"', '"BLOCK"'))
    for record in project.store.glob(f"runs/*{unregistered.run_id}*"):
        record.unlink()
    for stray in ("bundles/.DS_Store", "bundles/README", "bundles/demo/copy"):
        (project.store / stray).touch()
    rows = {row["run_id"]: row for row in command(project, "audit")["bundles"]}
    assert (rows[whole.run_id]["exit_code"], rows[unregistered.run_id]["exit_code"]) == (0, 0)
    assert "no record" in rows[unregistered.run_id]["notes"][0]
    assert "the bundle of another run" in rows[swapped.run_id]["message"]
    assert "has been rewritten" in rows[rewritten.run_id]["message"]
    assert "summary: action is 'BLOCK'" in rows[misreported.run_id]["message"]
    table = project.cli("audit")
    assert table.code == 5 and "7 runs: 4 damaged, 2 verified, 1 incomplete." in table.out
    assert f"INCOMPLETE  {half.bundle}\n" in table.out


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


def test_filters(project):
    with pytest.raises(ConfigError, match="has no runs"):
        command(project, "audit")
    first, second = project.run(), project.suite(name="Other suite").run()
    for summary in (first, second):  # which bundles are chosen shows as well without recomputing them
        shutil.rmtree(summary.bundle)
    days = first.started_at[:10], second.started_at[:10]
    for flags, wanted in (
        (("--suite", "Other suite"), [second]),
        (("--since", days[0], "--until", days[1]), [second, first]),
        (("--since", second.started_at), [second]),
        (("--since", "1d", "--suite", "demo"), [first]),
        (("--until", "2020-01-31"), []),
    ):
        assert list(results(command(project, "audit", *flags))) == [summary.run_id for summary in wanted]
    for flags, said in ((("--suite", "dem"), "Did you mean 'demo'"), (("--since", "01/02/2026"), "no date or age")):
        with pytest.raises(ConfigError, match=said):
            command(project, "audit", *flags)


def test_with_a_public_key_signoffs_must_be_signed_too_and_csv_holds_no_formula(project, tmp_path):
    ci, person = (command(project, "keygen", "--out", tmp_path / name) for name in ("ci", "person"))
    project.suite(cases(1, 9), name="=1+1")
    unsigned_bundle = project.run()
    signed, unsigned = (project.run(sign_key=ci["private_key"]) for _ in range(2))
    answer = ("--by", "@qa", "--reason", '+1;=2\n"ok"')
    command(project, "signoff", signed.run_id, *answer, "--sign-key", person["private_key"])
    command(project, "signoff", unsigned.run_id, *answer)
    found = project.cli("audit", "--csv", "--public-key", ci["public_key"], "--public-key", person["public_key"])
    rows = {row["run_id"].lstrip("'"): row for row in csv.DictReader(found.out.splitlines())}
    assert found.code == 5 and {run_id: row["result"] for run_id, row in rows.items()} == {
        unsigned_bundle.run_id: "untrusted",
        signed.run_id: "verified",
        unsigned.run_id: "untrusted",
    }
    shown = [rows[signed.run_id][name] for name in ("suite", "signed_off_by", "signoff_reason", "signature")]
    assert shown == ["'=1+1", "'@qa", '\'+1;=2\\n"ok"', "valid"]


def test_one_signoff_by_a_signoff_key_suffices_and_the_bundles_key_does_not(project, tmp_path):
    ci, person = (command(project, "keygen", "--out", tmp_path / name) for name in ("ci", "person"))
    bundle = project.suite(cases(1, 9)).run(sign_key=ci["private_key"]).bundle
    signoff = ("signoff", "latest", "--by", "Legal", "--reason", "Fine.")
    keys = ("--public-key", ci["public_key"], "--signoff-key", person["public_key"])
    assert "this sign-off is not" in " ".join(project.cli(*signoff).out.split())
    assert not command(project, *signoff, "--sign-key", ci["private_key"])["warnings"]
    assert command(project, "verify", "latest", *keys[:2])["result"] == "verified"
    assert command(project, "verify", "latest", *keys)["result"] == "untrusted"
    command(project, *signoff, "--sign-key", person["private_key"])
    (row,) = command(project, "audit", *keys)["bundles"]
    assert [(each["key_id"], each["signature"]) for each in row["signoffs"]] == [(person["key_id"], "valid")]
    assert row["result"] == "verified" and ["does not count" in note for note in row["notes"]] == [True, True]
    with pytest.raises(ConfigError, match="needs a run"):
        command(project, "verify", bundle, *keys)


def test_a_parent_or_baseline_that_is_gone_is_named_and_one_outside_the_filters_is_not(project):
    baseline = project.suite(name="other").run()
    parent = project.suite(name="demo").run(baseline=baseline.run_id)
    later = command(project, "gate", parent.run_id, "--policy", project.folder / "suite.yaml")

    def lost():
        row = command(project, "audit", "--suite", "demo", "--since", later["started_at"])["bundles"][0]
        return [note.partition(", is gone")[0] for note in row["notes"] if "is gone" in note]

    assert lost() == []
    for gone in (baseline, parent):
        shutil.rmtree(gone.bundle)
        for record in project.store.glob(f"runs/*{gone.run_id}*"):
            record.unlink()
    assert lost() == [f"Its parent, run {parent.run_id}", f"Its baseline, run {baseline.run_id}"]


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
