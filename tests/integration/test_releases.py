"""Gating a version: what is set from outside the suite, which run answers, and how the suites stand."""

import json
import subprocess
import time

import pytest
from support.projects import cases, floor

import sevenlink
from sevenlink import api
from sevenlink.runs.attempt import attempt_noted
from sevenlink.store.objects import Folder, stamp

BY_VERSION = """
def answer(x, config):
    return "wrong" if config["version"] == "bad" or config.get("broken") else x
"""


@pytest.fixture
def versioned(project):
    project.write("app.py", BY_VERSION)
    return project.suite(system={"callable": "app:answer", "config": {"broken": False}})


def run(project, *flags):
    return project.cli("run", "suite.yaml", "--direct", "--json", *flags)


def config_seen(project, *flags):
    project.write("app.py", "def answer(x, config): return config")
    run(project, *flags)
    return project.cli("inspect", "latest", "--case", "c0", "--json").data["observe"][0]["output"]


def test_set_reads_json_or_else_text(project):
    flags = [f"--set={each}" for each in ("t=0.5", "on=true", "model=big=1", 'v="2.10"', "id=12e4567", "n=NaN")]
    wanted = {"t": 0.5, "on": True, "model": "big=1", "v": "2.10", "id": "12e4567", "n": "NaN", "version": "2.10"}
    project.suite(system={"callable": "app:answer", "config": dict.fromkeys(wanted.keys() - {"version"})})
    assert config_seen(project, "--system-version", "2.10", *flags).items() >= wanted.items()


def test_a_switch_stays_a_switch_however_it_is_typed(project):
    project.suite(
        system={"callable": "app:answer", "config": {"a": True, "b": True, "c": None, "lang": "en", "mode": "x"}}
    )
    flags = [f"--set={each}" for each in ("a=off", "b=No", "c=False", "lang=no", "mode = refund")]
    wanted = {"a": False, "b": False, "c": False, "lang": "no", "mode": "refund"}
    assert config_seen(project, *flags).items() >= wanted.items()
    assert "is true or false" in run(project, "--set", "a=flase").data["error"]["message"]


def test_a_dotted_key_sets_one_value_of_an_object(project):
    project.suite(system={"callable": "app:answer", "config": {"search": {"k": 1, "index": "a"}}})
    assert config_seen(project, "--set", "search.k=5")["search"] == {"k": 5, "index": "a"}


def test_a_key_that_the_suite_does_not_declare_is_refused(project):
    project.suite(system={"callable": "app:answer", "config": {"temperature": 0}})
    assert "Did you mean 'temperature'?" in run(project, "--set", "temprature=1").data["error"]["message"]


@pytest.mark.parametrize("setting", ["temperature", "=1", "url=", "seed=1", "key=${HOME}"])
def test_a_wrong_setting_is_refused(project, setting):
    assert run(project, "--set", setting).code == 2


def test_plan_and_python_take_the_same_version_and_settings(versioned):
    summary = versioned.run(system_version="2", system_config={"broken": True})
    assert (summary.system_version, summary.action) == ("2", "BLOCK")
    again = run(versioned, "--system-version", "2", "--set", "broken=true").data
    assert again["calls"]["system"] == {"made": 0, "reused": 30, "checked": 0}
    same, other = (
        versioned.cli("plan", "suite.yaml", "--system-version", "2", "--set", f"broken={value}").out
        for value in ("true", "false")
    )
    assert ("config.broken" in same, "config.broken" in other) == (False, True)


def test_an_intervention_takes_up_a_run_with_what_was_set_for_it(project):
    project.write("app.py", "def find(x, depth): return []\ndef write(x, passages, config): return config['style']")
    expected = {"answer": "long", "gold_context": [{"doc_id": 1, "text": "a fact"}]}
    project.suite(
        [{"input": "why", "expected": expected}],
        system={"rag": {"retrieve": "app:find", "generate": "app:write"}, "config": {"style": "long"}},
        evaluators=[{"type": "contains", "criterion": "answer_correct", "expected_field": "answer"}],
        gate={},
    )
    run(project, "--system-version", "7", "--set", "style=short")
    flags = ("--intervention", "gold-context", "--criterion", "answer_correct", "--direct", "--json")
    found = project.cli("diagnose", "latest", *flags)
    assert (found.code, found.data["system_version"]) == (0, "7")


def test_a_version_that_is_a_number_is_refused_in_python(project):
    with pytest.raises(sevenlink.ConfigError, match="must be text"):
        project.run(system_version=2.10)


@pytest.mark.parametrize(
    ("url", "suffix", "path"), [("{{ config.url }}", "/a/b?c=d", "/a/b?c=d"), ("{{ config.url }}/ask", "/", "/ask")]
)
def test_a_placeholder_may_be_the_whole_url(project, serve, url, suffix, path):
    service = serve(lambda request: (200, request.body))
    project.suite(system={"http": {"url": url}, "version": "1", "config": {"url": None}})
    assert run(project, "--set", f"url={service.url}{suffix}").code == 0
    assert {request.path for request in service.requests} == {path}


def test_another_url_under_the_same_version_is_observed_anew(project, serve):
    good, bad = serve(lambda request: (200, request.body)), serve(lambda request: (200, "wrong"))
    project.suite(system={"http": {"url": "{{ config.url }}"}, "version": "1", "config": {"url": None}})
    assert [run(project, "--set", f"url={each.url}").code for each in (good, bad)] == [0, 1]


def test_a_placeholder_inside_a_url_stays_escaped(project, serve):
    service = serve(lambda request: (200, request.body))
    project.suite(
        system={"http": {"url": service.url + "/{{ config.model }}"}, "version": "1", "config": {"model": None}}
    )
    run(project, "--set", "model=../a?b")
    assert service.requests[0].path == "/..%2Fa%3Fb"


def test_a_url_from_outside_holds_no_password(project, serve):
    service = serve(lambda request: (200, request.body))
    project.suite(system={"http": {"url": "{{ config.url }}"}, "version": "1", "config": {"url": None}})
    result = run(project, "--set", "url=" + service.url.replace("//", "//me:hunter22@"))
    assert (result.data["error"]["reason"], "hunter22" in result.out + result.err) == ("bad_url", False)


def test_a_key_in_the_query_after_a_whole_url_is_sent_and_not_stored(project, serve, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", "very-private-1")
    service = serve(lambda request: (200, request.body))
    project.suite(
        system={"http": {"url": "{{ config.url }}/ask?key=${SERVICE_KEY}"}, "version": "1", "config": {"url": None}}
    )
    assert run(project, "--set", f"url={service.url}").code == 0
    assert service.requests[0].path == "/ask?key=very-private-1"
    assert "very-private-1" not in project.stored_text()


def test_gate_answers_with_the_newest_run_of_a_version_that_had_the_same_settings(versioned):
    for version, config in (("1", {}), ("bad", {}), ("2", {}), ("2", {"broken": True})):
        versioned.run(system_version=version, system_config=config)
    codes = [versioned.cli("gate", "--system-version", version).code for version in ("1", "bad", "2", "3")]
    assert codes == [0, 1, 0, 5]
    assert versioned.cli("gate", "--system-version", "2", "--set", "broken=true").code == 1
    assert "had another --set" in versioned.cli("gate", "--system-version", "1", "--set", "broken=true").err
    assert versioned.cli("gate", "latest", "--json").data["error"]["reason"] == "ambiguous_run"
    assert versioned.cli("gate", "latest", "--set", "broken=true").code == 1


def test_a_run_without_rules_does_not_answer(project):
    project.suite(cases(5, 25)).run(system_version="1")
    project.suite(gate={}).run(system_version="1")
    assert [project.cli("gate", *asked).code for asked in (["latest"], ["--system-version", "1"])] == [1, 1]


def test_a_newer_run_that_did_not_complete_is_the_answer_for_its_version(project):
    project.run(system_version="1")
    project.suite(cases(0, errors=40)).run(system_version="1")
    assert project.cli("gate", "--system-version", "1").code == 5


def test_a_damaged_record_is_not_passed_over(project):
    project.run(system_version="1")
    newer = project.run(system_version="1")
    next(project.store.glob(f"runs/*{newer.run_id}*finished.json")).write_text("{")
    assert project.cli("gate", "--system-version", "1").code == 5


@pytest.mark.parametrize("arguments", [[], ["abc", "--system-version", "1"]])
def test_gate_takes_either_a_run_or_a_version(project, arguments):
    assert project.cli("gate", *arguments, "--json").data["error"]["reason"] == "usage"


@pytest.fixture
def two_suites(project):
    blocked = project.suite(cases(5, 25), name="First One").run(system_version="1")
    return blocked.run_id, project.suite(cases(30), name="second").run(system_version="1").run_id


def test_among_suites_the_worst_stands_unless_some_are_picked(project, two_suites):
    for asked in (["latest"], ["--system-version", "1"]):
        assert project.cli("gate", *asked, "--json").data["run_id"] == two_suites[0]
        assert project.cli("gate", *asked, "--suite", "second").code == 0
        assert project.cli("gate", *asked, "--suite", "First One", "--suite", "second").code == 1
    assert project.cli("gate", "--system-version", "1", "--suite", "second", "--suite", "third").code == 5
    project.run(system_version="2")
    assert project.cli("gate", "latest").code == 0


def test_suite_scopes_latest_in_every_command(project, two_suites):
    scope = ("--suite", "First One", "--json")
    for command in ("gate", "inspect", "report", "verify", "diagnose"):
        assert project.cli(command, "latest", *scope).data["run_id"] == two_suites[0], command
    assert project.cli("baseline", "set", "main", "latest", *scope).data["run_id"] == two_suites[0]
    compared = project.cli("compare", "latest", "main", *scope).data
    assert (compared["parent"], compared["baseline"]) == (two_suites[0], two_suites[0])
    assert project.cli("signoff", "latest", "--by", "a", "--reason", "b", *scope).data["run_id"] == two_suites[0]


def test_a_run_of_another_suite_is_refused(project, two_suites):
    assert project.cli("gate", two_suites[1], "--suite", "First One").code == 2
    assert "Did you mean 'second'?" in project.cli("gate", "latest", "--suite", "secnod").err


@pytest.mark.parametrize(("file", "text"), [("app.py", "def answer(x) return"), ("suite.yaml", "name: [")])
def test_a_refused_attempt_outdates_the_run_before_it(project, file, text):
    allowed, kept = project.run(system_version="1"), (project.folder / file).read_text()
    project.write(file, text)
    assert run(project, "--system-version", "1").code == 2
    assert project.cli("gate", "latest", "--json").data["error"]["reason"] == "last_attempt_refused"
    assert project.cli("gate", "--system-version", "1").code == 5
    assert project.cli("signoff", "latest", "--by", "a", "--reason", "b").code == 5
    assert project.cli("baseline", "set", "main", "latest").code == 5
    assert api.status(store=project.store)["exit_code"] == 5
    assert project.cli("gate", allowed.run_id).code == 0
    project.write(file, kept)
    project.run()
    assert (project.cli("gate", "latest").code, api.status(store=project.store)["exit_code"]) == (0, 0)


def test_an_attempt_that_git_failed_outdates_the_run_before_it(project):
    project.run(system_version="1")
    with pytest.raises(sevenlink.EvidenceError), attempt_noted(project.folder, project.store, "1"):
        raise sevenlink.EvidenceError("git_failed", "the remote is gone")
    assert project.cli("gate", "--system-version", "1").code == 5


def test_a_refusal_says_nothing_of_other_versions_and_suites(project, two_suites):
    project.suite(name="third", gate=floor(), dataset="absent.jsonl")
    assert run(project, "--system-version", "2").code == 2
    assert project.cli("gate", "latest", "--suite", "second").code == 0
    assert project.cli("gate", "--system-version", "1", "--json").data["run_id"] == two_suites[0]


def test_runs_history_and_audit_show_version_and_commit(project):
    git = ["git", "-C", project.folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Start"]):
        subprocess.run([*git, *command], check=True, capture_output=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    project.run(system_version="v7")
    for command, key in ((["runs"], None), (["history", "demo"], "runs"), (["audit"], "bundles")):
        data = project.cli(*command, "--json").data
        (row,) = data[key] if key else data
        assert (row["system_version"], row["commit"], row["dirty"]) == ("v7", commit, False)
        assert {"v7", commit[:7]} <= set(project.cli(*command).out.split())
    assert project.suite(seed=1).run(system_version=commit).warnings == []
    assert f"{commit[:7]}+" in project.cli("runs").out
    assert f"the commit {commit[:12]}" in project.run(system_version="f" * 12).warnings[0]
    assert run(project, "--system-version", "f" * 40).data["error"]["reason"] == "version_not_checked_out"


def test_a_block_is_no_trouble_for_status(project, two_suites):
    found = api.status(store=project.store)
    rows = [[row[name] for name in ("suite", "run_id", "status", "action", "overdue")] for row in found["suites"]]
    assert rows == [
        ["First One", two_suites[0], "COMPLETE", "BLOCK", False],
        ["second", two_suites[1], "COMPLETE", "ALLOW", False],
    ]
    assert found["exit_code"] == 0


@pytest.mark.slow
def test_status_exits_5_after_a_run_that_did_not_complete(project):
    project.suite(cases(0, errors=40)).run()
    result = project.process("status", env={"PREFECT_HOME": str(project.folder / "prefect")})
    assert (result.code, "RUN_ERROR" in result.out) == (5, True)


@pytest.mark.parametrize("cron", ["0 2 * * *", "@daily"])
def test_a_missed_night_is_overdue(project, monkeypatch, cron):
    project.suite(schedule={"cron": cron, "timezone": "Asia/Tokyo"}).run()
    (row,) = api.status(store=project.store)["suites"]
    assert (row["overdue"], row["next_due"][11:16]) == (False, "15:00" if cron == "@daily" else "17:00")
    later = time.time() + 25 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    found = api.status(store=project.store)
    assert (found["suites"][0]["overdue"], found["exit_code"]) == (True, 5)


def test_status_reads_one_record_a_suite_and_no_bundle(project, monkeypatch):
    project.run()
    record = json.loads(next(project.store.glob("runs/*finished.json")).read_text())
    for number in range(300):
        record["summary"]["suite"] = name = f"s{number % 3}"
        project.write(f".sevenlink/runs/{stamp()}.{number:012x}.run.{name}.finished.json", record)
    paths, read = [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda self, path: paths.append(path) or read(self, path))
    assert len(api.status(store=project.store)["suites"]) == 4
    assert sorted(path.partition("/")[0] for path in paths) == [*["runs"] * 4, "store.json"]
