"""`release` and its folder, versions that are commits, and the table of runs."""

import csv
import json
import shutil
import subprocess
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from support.projects import cases, floor

from sevenlink import api

SUITES = ("a.yaml", "b.yaml", "c.yaml")


@pytest.fixture
def three(project, tmp_path):
    project.write("app.py", "def answer(x, config):\n    return 'no' if config['version'] == config['fails'] else x")
    for name in "abc":
        system = {"callable": "app:answer", "config": {"fails": f"bad-{name}"}}
        project.write(f"{name}.yaml", project.settings | {"name": name, "system": system})
    project.keys = api.keygen(str(tmp_path / "ci"))
    return project


def release(project, version, *flags, suites=SUITES):
    return project.cli("release", *suites, "--system-version", version, "--direct", "--json", *flags)


def test_every_suite_is_required(three):
    assert (release(three, "1", "--run").data["action"], release(three, "1", suites="abc").code) == ("ALLOW", 0)
    blocked = release(three, "bad-b", "--run", "--junit", "junit.xml", "--summary", "summary.md")
    assert (blocked.code, [each["exit_code"] for each in blocked.data["suites"]]) == (1, [0, 1, 0])
    tests = ElementTree.parse(three.folder / "junit.xml").getroot()
    assert (tests.get("tests"), tests.get("failures")) == ("3", "1")
    assert "BLOCK: release `bad-b`" in (three.folder / "summary.md").read_text()
    release(three, "2", "--run", suites=SUITES[:2])
    missing = release(three, "2")
    assert (missing.code, missing.data["action"], missing.data["suites"][2]["run_id"]) == (5, None, None)


def test_a_suite_that_is_refused_now_has_no_evidence(three):
    release(three, "1", "--run")
    three.write("app.py", "def answer(")
    assert (release(three, "1", "--run").code, release(three, "1").code) == (5, 5)


@pytest.mark.parametrize("flags", [[], ["--no-content"]])
def test_the_folder_verifies_with_the_public_key_alone_until_it_is_changed(three, tmp_path, flags):
    out, sign, key = tmp_path / "out", ("--sign-key", three.keys["private_key"]), three.keys["public_key"]
    blocked = release(three, "bad-c", "--run", *sign).data["suites"][2]["run_id"]
    three.cli("signoff", blocked, "--by", "Ann", "--reason", "known")
    assert release(three, "bad-c", *sign).code == 1
    three.cli("signoff", blocked, "--by", "Ann", "--reason", "known", *sign)
    assert release(three, "bad-c", "--out", out, *sign, *flags).code == 0
    assert release(three, "bad-c", "--out", out).data["error"]["reason"] == "file_exists"
    other = release(three, "1", "--run", *sign, suites=["a.yaml"]).data["suites"][0]["bundle"]
    shutil.move(other, tmp_path / "other")
    shutil.rmtree(three.store)
    assert three.cli("audit", out, "--public-key", key, "--strict").code == 0
    stranger = api.keygen(str(tmp_path / "stranger"))["public_key"]
    assert three.cli("verify", out, "--public-key", stranger, "--json").data["result"] == "untrusted"
    shutil.rmtree(out / "bundles/a")
    shutil.move(tmp_path / "other", out / "bundles/a")
    assert [three.cli(command, out, "--public-key", key).code for command in ("verify", "audit")] == [5, 5]


def test_a_verdict_that_its_bundles_do_not_give_fails_even_unsigned(three, tmp_path):
    release(three, "bad-a", "--run", "--out", tmp_path / "out", suites=["a.yaml"])
    stated = json.loads((tmp_path / "out/release.json").read_text())
    for part in (stated["predicate"]["release"], stated["predicate"]["release"]["suites"][0]):
        part |= {"action": "ALLOW", "exit_code": 0}
        (tmp_path / "out/release.json").write_text(json.dumps(stated))
        assert three.cli("verify", tmp_path / "out", "--json").data["reason"] == "evidence_differs"


def test_a_signed_release_takes_no_unsigned_run(three):
    release(three, "1", "--run", suites=["a.yaml"])
    found = release(three, "1", "--sign-key", three.keys["private_key"], suites="a")
    assert (found.code, found.data["suites"][0]["reason"]) == (5, "unsigned")


def git(project, *arguments):
    user = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", project.folder, *user, *arguments], text=True).strip()


def commit(project):
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Change"]):
        git(project, *command)
    return git(project, "rev-parse", "HEAD")


def test_only_a_clean_run_of_a_commit_answers_for_it(project):
    project.write(
        "app.py", "import os\ndef answer(x):\n    return open('fix').read() and x if os.path.exists('fix') else 0"
    )
    broken = commit(project)
    git(project, "tag", "v1")
    git(project, "remote", "add", "origin", "https://me:hunter22@example.invalid/app.git")
    project.write("notes.txt", "Nothing reads this.")
    run = ("run", "suite.yaml", "--direct", "--json")
    first = project.cli(*run, env={"SEVENLINK_REQUESTED_BY": "the nightly job"}).data
    stated = api.bundle_contents(first["run_id"], store=project.store)[0]["predicate"]
    assert (stated["repository"], stated["requested_by"]) == ("https://example.invalid/app.git", "the nightly job")
    project.write("fix", "untracked")
    for version in (broken, "v1"):
        assert [project.cli(*run, "--system-version", version).data[name] for name in ("exit_code", "dirty")] == [
            0,
            True,
        ]
    assert project.cli("gate", "--system-version", broken[:8], "--json").data["run_id"] == first["run_id"]
    assert project.cli("gate", "--system-version", "v1").code == 5
    assert project.cli("audit", "--system-version", "v1").code == 5
    commit(project)
    assert project.cli("gate", "latest", "--json").data["error"]["reason"] == "release_not_run"
    assert project.cli(*run, "--system-version", "v1").data["error"]["reason"] == "version_not_checked_out"


@pytest.mark.parametrize(("untracked", "is_dirty"), [("fix.csv", True), ("tables/a.csv", True), ("notes.txt", False)])
def test_a_compiled_package_is_taken_to_read_the_untracked_files_that_the_code_names(project, untracked, is_dirty):
    project.write("app.py", "import pyarrow.csv\nPLACES = 'fix.csv', 'tables/'\ndef answer(x):\n    return x")
    commit(project)
    (project.folder / "tables").mkdir()
    project.write(untracked, "a")
    assert project.run().dirty == is_dirty


def test_asking_what_machine_this_is_reads_no_untracked_file(project):
    project.write("app.py", "import platform\ndef answer(x):\n    return [platform.architecture(), x][1]")
    commit(project)
    project.write("coverage.xml", "")
    assert not project.run().dirty


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_a_change_that_git_was_told_to_overlook_counts(project, flag):
    commit(project)
    git(project, "update-index", flag, "app.py")
    assert not project.run().dirty
    project.write("app.py", "def answer(x):\n    return x  # changed")
    assert project.run().dirty


def test_a_run_just_made_that_does_not_count_leaves_no_earlier_one_in_charge(three):
    version = commit(three)
    assert release(three, version, "--run", suites=["a.yaml"]).code == 0
    three.write("app.py", "def answer(x, config):\n    return config['fails']")
    assert [release(three, version, *flags, suites=["a.yaml"]).code for flags in (["--run"], [])] == [5, 0]


def test_a_run_of_another_version_does_not_answer_for_the_commit_that_it_ran_at(project):
    project.write("app.py", "def answer(x, config):\n    return config['version'] == 'old' and x")
    version = commit(project)
    assert [project.run(system_version=each).exit_code for each in (version, "old")] == [1, 0]
    assert project.cli("gate", "--system-version", version).code == 1


@pytest.mark.slow
def test_an_attempt_that_is_killed_while_the_app_loads_outdates_the_run_before_it(project):
    project.run()
    project.write("app.py", "import os\nos.kill(os.getpid(), 9)")
    project.process("run", "suite.yaml", "--direct")
    assert (project.cli("gate", "latest").code, api.status(store=project.store)["suites"][0]["reason"]) == (
        5,
        "process_died",
    )


@pytest.mark.parametrize(("rows", "exit_code"), [(cases(20, 0, 20), 5), (cases(5, 25, 3), 0), (cases(8, 1), 0)])
def test_status_exits_5_for_a_block_that_only_errors_caused(project, rows, exit_code):
    assert project.suite(rows).run().action == "BLOCK"
    assert api.status(store=project.store)["exit_code"] == exit_code


def test_the_table_of_runs_needs_no_bundle(project):
    rows = [row | {"metadata": {"part": "xy"[i % 2]}} for i, row in enumerate(cases(30))]
    summary = project.suite(rows, slices=["metadata.part"], gate=floor()).run(system_version="=1+1")
    assert summary.markdown().startswith("## ✅")
    shutil.rmtree(project.store / "bundles")
    assert [project.cli("runs", "--export", name).code for name in ("t.parquet", "t.csv", "t.txt")] == [0, 0, 2]
    table = pq.read_table(project.folder / "t.parquet").to_pylist()
    assert [(row["slice"], row["lower"]) for row in table] == [(each.slice, each.lower) for each in summary.metrics]
    assert {(row["suite"], row["system_version"], row["action"]) for row in table} == {("demo", "=1+1", "ALLOW")}
    written = list(csv.DictReader((project.folder / "t.csv").read_text().splitlines()))
    assert (len(written), written[0]["system_version"], float(written[0]["lower"])) == (3, "'=1+1", table[0]["lower"])


def test_a_change_of_the_model_that_answered_is_named(project, serve):
    model = ["small-1"]
    choice = {"finish_reason": "stop", "message": {"role": "assistant", "content": "x"}}
    service = serve(lambda request: (200, {"model": model[0], "choices": [choice]}))
    project.suite(
        cases(3), system={"chat": {"provider": "openai_compatible", "model": "small", "base_url": service.url}}
    )
    assert project.run().model_change is None
    model[0] = "small-2"
    assert "small-2 answered, and small-1" in project.run(fresh=True).model_change
    assert "small-2 answered" in project.cli("history", "demo").out
