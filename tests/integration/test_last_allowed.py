"""Which stored runs become baselines by themselves, how they survive edits, and the guard against drift."""

import pytest
from support.repositories import Repository, app

FLOOR = {"id": "floor", "metric": "ok", "min": 0.3}
NO_WORSE = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.1}
ROWS = [{"id": f"c{n}", "input": n, "expected": "ok"} for n in range(200)]


@pytest.fixture
def first(project):
    project.write("app.py", app())
    run = project.suite(ROWS, gate={"rules": [FLOOR]}).run()
    project.suite(gate={"rules": [FLOOR, NO_WORSE]}, baseline="last-allowed")
    return run


def losing(project, cases):
    project.write("app.py", app(cases))
    return project.run()


@pytest.mark.slow
def test_small_losses_fail_against_the_anchor_even_after_it_expired_until_a_sign_off(project, first):
    assert [losing(project, cases).exit_code for cases in (9, 18, 27)] == [0, 0, 0]
    assert project.cli("expire", "--older-than", "0s", "--yes").code == 0
    assert project.cli("inspect", first.run_id, "--failures").code == 5
    drifted = losing(project, 36)
    assert (drifted.exit_code, drifted.decisions[1].reason, drifted.anchor) == (1, "drift", first.run_id)
    assert project.cli("verify", "latest").code == 0
    project.cli("signoff", drifted.run_id, "--by", "release team", "--reason", "accepted")
    after = losing(project, 40)
    assert (after.exit_code, after.baseline, after.anchor) == (0, drifted.run_id, drifted.run_id)


def test_a_failure_that_the_policy_let_through_is_no_baseline(project, first):
    project.suite(gate={"rules": [FLOOR, NO_WORSE], "block_on": []})
    assert losing(project, 80).exit_code == 0
    assert project.run().baseline == first.run_id


@pytest.mark.slow
def test_in_git_only_clean_earlier_commits_count_and_history_follows_the_branch(project):
    project.write("app.py", app())
    project.suite(ROWS, gate={"rules": [FLOOR]})
    repository = Repository(project.folder)
    repository.commit({".gitignore": "__pycache__\n"})
    on_main = project.run()
    repository.commit({"app.py": app(80)}, "unmerged")
    unmerged = project.run()
    repository.git("switch", "-q", "main")
    edited = losing(project, 70)
    assert (unmerged.exit_code, edited.exit_code) == (0, 0)
    run = project.suite(gate={"rules": [NO_WORSE]}).run(baseline="last-allowed")
    assert (run.exit_code, run.baseline) == (1, on_main.run_id)

    def listed(*flags):
        return [each["run_id"] for each in project.cli("history", "demo", "--json", *flags).data["runs"]]

    assert listed() == [on_main.run_id, edited.run_id, run.run_id]
    assert unmerged.run_id in listed("--branch", "unmerged")


def test_history_does_not_compare_with_a_rejected_change(project, first):
    losing(project, 80)
    losing(project, 0)
    last = project.cli("history", "demo", "--json").data["runs"][-1]
    assert (last["previous"], last["comparisons"][0]["estimate"]) == (first.run_id, 0)


def test_stored_outputs_are_scored_again_by_todays_evaluators_and_expected_values(project, first):
    rows = [row | {"expected": "no"} if row["input"] < 60 else row for row in ROWS]
    rule = NO_WORSE | {"metric": "renamed"}
    project.suite(rows, evaluators=[{"type": "contains", "criterion": "renamed"}], gate={"rules": [rule]})
    run = losing(project, 60)
    change = run.comparisons[0]
    assert (run.exit_code, change.wins, change.losses, change.changed) == (0, 60, 0, 0)


def test_outputs_of_another_form_are_no_easy_baseline(project, first):
    project.write("app.py", "def answer(number):\n    return {'text': 'ok' if number % 2 else 'no'}\n")
    run = project.suite(evaluators=[{"type": "exact_match", "criterion": "ok", "field": "text"}]).run()
    assert (run.exit_code, run.decisions[1].reason) == (4, "not_in_baseline")


@pytest.mark.parametrize("has_ids", [True, False])
def test_an_edited_case_that_fails_is_a_missing_pair(project, has_ids):
    def run(edited, **options):
        rows = [row | {"input": -1 - row["input"]} if row["input"] < edited else row for row in ROWS]
        rows = rows if has_ids else [{"input": row["input"], "expected": "ok"} for row in rows]
        return project.suite(rows, gate={"rules": [NO_WORSE]}).run(**options)

    project.write("app.py", app())  # it is wrong for negative numbers
    edited = run(18, baseline=run(0).run_id)
    assert (edited.exit_code, edited.comparisons[0].missing) == (3, 18)
    assert "18 edited cases did not pass" in edited.recommendation[0].text
