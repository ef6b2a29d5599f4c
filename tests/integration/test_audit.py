"""`audit`: every bundle of a store, against its register."""

import csv
import shutil
from pathlib import Path

import pytest
from support.forging import Forgery
from support.models import command
from support.projects import cases

from sevenlink.errors import ConfigError


def results(data):
    return {row["run_id"]: row["result"] for row in data["bundles"]}


@pytest.mark.slow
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


def test_filters_choose_bundles_by_suite_and_date(project):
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


@pytest.mark.slow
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


@pytest.mark.slow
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
