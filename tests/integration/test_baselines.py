"""Baselines' names and their moves, and retries against a baseline that was blocked."""

import json

import pytest
from support.projects import cases, floor

NO_WORSE = {"rules": [{"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.2}]}


def answering(project, text):
    project.write("app.py", f"def answer(x):\n    return {text}\n")
    return project


@pytest.fixture
def blocked(project):
    project.run()
    project.cli("baseline", "set", "main", "latest")
    run = answering(project, "'wrong'").suite(gate=NO_WORSE).run(baseline="main")
    assert run.exit_code == 1
    return run


@pytest.mark.slow
def test_a_fresh_retry_against_latest_is_compared_with_the_run_before_the_blocked_one(project, blocked):
    retries = [project.run(baseline="latest", fresh=True) for _ in range(2)]
    assert [(each.exit_code, each.decisions[0].reason) for each in retries] == [(1, "below_minimum")] * 2
    assert project.cli("verify", "latest").code == 0


def test_naming_the_blocked_run_does_not_release_it(project, blocked):
    project.cli("baseline", "set", "main", blocked.run_id)
    assert project.run(baseline="main", fresh=True).exit_code == 4
    assert project.cli("compare", "latest", "main").code == 4


def test_a_blocked_run_that_was_signed_off_is_a_baseline(project, blocked):
    project.cli("signoff", blocked.run_id, "--by", "release team", "--reason", "the loss is accepted")
    assert project.run(baseline=blocked.run_id, fresh=True).exit_code == 0


def test_another_system_compares_with_a_blocked_run(project, blocked):
    assert answering(project, "x + ''").run(baseline="latest").exit_code == 0


def test_other_recorded_outputs_are_another_system(project):
    def recorded(right, **options):
        rows = [row | {"said": row["input"] if right else "wrong"} for row in cases(30)]
        return project.suite(rows, system={"recorded": {"field": "said"}}, gate=NO_WORSE).run(**options).exit_code

    recorded(True)
    codes = [recorded(False, baseline="latest"), recorded(False, baseline="latest~0", fresh=True)]
    assert [*codes, recorded(True, baseline="latest~0")] == [1, 4, 0]


def test_a_run_that_a_later_comparison_blocked_is_no_baseline_for_its_system(project):
    good = project.suite(gate=NO_WORSE).run()
    bad = answering(project, "'wrong'").run()
    assert project.cli("compare", bad.run_id, good.run_id).code == 1
    assert project.run(baseline=bad.run_id, fresh=True).exit_code == 4


def test_an_unversioned_service_does_not_pass_by_a_retry(project, serve):
    is_right = [True]
    server = serve(lambda request: (200, request.body if is_right else "wrong"))
    project.suite(system={"http": {"url": server.url}}, gate=NO_WORSE).run()
    is_right.clear()
    assert [project.run(baseline="latest").exit_code for _ in range(2)] == [1, 1]


def test_each_suite_has_its_own_names(project):
    runs = {}
    for name in ("demo", "other"):
        runs[name] = project.suite(name=name).run().run_id
        project.cli("baseline", "set", "main", runs[name])
    assert project.suite(name="demo").run(baseline="main").baseline == runs["demo"]
    assert project.cli("gate", "main", "--json").data["error"]["reason"] == "ambiguous_run"
    refused = project.suite(name="third").cli("run", "suite.yaml", "--direct", "--baseline", "main")
    assert (refused.code, "has no baseline 'main'" in refused.err) == (2, True)


def test_the_log_lists_who_moved_a_name_after_a_move_of_format_1(project):
    first, second = project.run().run_id, project.run().run_id
    project.write(f".sevenlink/baselines/main/01700000000000000-{first}.json", {"name": "main", "run_id": first})
    assert project.run(baseline="main").baseline == first
    project.cli("baseline", "set", "main", second, "--by", "release team", "--reason", "new model")
    moves = project.cli("baseline", "log", "--json").data
    assert [(each["run_id"], each["previous_run_id"], each["by"], each["reason"]) for each in moves] == [
        (second, first, "release team", "new model"),
        (first, None, None, None),
    ]
    assert f"{first} -> {second}" in project.cli("baseline", "log", "main").out


def test_a_signed_move_shows_when_it_is_altered(project):
    project.run()
    project.cli("keygen", "--out", "ci")
    project.cli("baseline", "set", "main", "latest", "--by", "release team", "--sign-key", "ci.key")
    assert project.cli("baseline", "log", "--public-key", "ci.pub", "--json").data[0]["signature"] == "valid"
    (move,) = (path for path in project.store.glob("baselines/main/*") if ".dsse" not in path.name)
    move.write_text(move.read_text().replace("release team", "someone else"))
    altered = project.cli("baseline", "log", "--json")
    assert (altered.code, altered.data[0]["signature"]) == (5, "invalid")


def test_deleting_cases_that_the_baseline_passed_is_counted(project):
    rows = cases(30, fails=2)
    baseline = project.suite(rows).run().run_id
    warnings = project.suite(rows[3:30], gate=floor(0.5)).run(baseline=baseline).warnings
    assert "no longer has 3 cases that the baseline passed" in json.dumps(warnings)
