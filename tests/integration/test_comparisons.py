"""Candidate against baseline."""

import pytest
from support.projects import ROOT

NO_WORSE = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.05}


def answering(project, right, size=100, rule=NO_WORSE, rows=None, **gate):
    """A recorded system that is right on the cases in `right`."""
    rows = rows or [{"id": i, "input": i, "expected": "yes"} for i in range(size)]
    rows = [{"answer": "yes" if row["id"] in right else "no", **row} for row in rows]
    return project.suite(rows, system={"recorded": {"field": "answer"}}, gate={"rules": [rule], **gate})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wins", "losses", "size", "expected"),
    [
        (0, 0, 100, (-0.036217, 0.036217)),
        (8, 2, 100, (-0.011597, 0.136645)),
        (15, 3, 100, (0.029823, 0.212722)),
        (30, 20, 500, (-0.009759, 0.050177)),
    ],
)
def test_a_paired_interval_matches_its_reference_value(project, wins, losses, size, expected):
    answering(project, range(wins, size), size).run()
    answering(project, range(size - losses), size).run()
    result = project.cli("compare", "latest", "latest~1", "--json")
    (change,) = result.data["comparisons"]
    assert (change["lower"], change["upper"]) == pytest.approx(expected, abs=1e-5)
    assert (result.code, change["wins"], change["losses"]) == (0, wins, losses)
    assert change["regressed"] == [str(i) for i in range(size - losses, size)]


def test_two_gsm8k_systems_compare_with_the_known_wins_and_losses(project, public_data):
    for system in ("175b_finetuning", "6b_verification"):
        project.cli("run", ROOT / "suites" / "gsm8k", "--direct", env={"GSM8K_SYSTEM": system})
    (change,) = project.cli("compare", "latest", "latest~1", "--json").data["comparisons"]
    assert (change["wins"], change["losses"], change["observed"]) == (209, 152, 1319)
    assert (change["lower"], change["upper"]) == pytest.approx((0.01429, 0.07211), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "better", "same", "worse"),
    [
        ({"kind": "superiority"}, 0, 3, 1),
        ({"kind": "non_inferiority", "margin": 0.05}, 0, 0, 1),
        ({"kind": "equivalence", "margin": 0.05}, 1, 0, 1),
        ({"kind": "superiority", "lower_is_better": True}, 1, 3, 0),
        ({"kind": "non_inferiority", "margin": 0.05, "lower_is_better": True}, 1, 0, 0),
    ],
)
def test_each_kind_of_rule(project, rule, better, same, worse):
    rule = {"id": "change", "metric": "ok", **rule}
    baseline = answering(project, range(50), rule=rule).run().run_id
    codes = [answering(project, range(n), rule=rule).run(baseline=baseline).exit_code for n in (80, 50, 20)]
    assert codes == [better, same, worse]


@pytest.mark.slow
def test_without_a_baseline_the_rule_is_undecided_and_says_how_to_set_one(project):
    first = answering(project, range(90)).run()
    assert (first.exit_code, first.decisions[0].reason) == (3, "no_baseline")
    assert f"sevenlink baseline set main {first.run_id}" in first.recommendation[0].text
    assert project.cli("run", "suite.yaml", "--direct", "--baseline", "main").code == 2
    assert project.cli("baseline", "set", "main", first.run_id).code == 0
    second = project.run(baseline="main")
    assert (second.exit_code, second.baseline) == (0, first.run_id)
    assert len(second.table("baseline")) == 100
    assert len(second.table("compare")) == 1


@pytest.mark.slow
def test_rerunning_a_blocked_job_never_compares_it_with_itself(project):
    good = answering(project, range(90), rule={"id": "floor", "metric": "ok", "min": 0.5}).run()
    for _ in range(2):
        answering(project, range(60)).suite(gate={}).run()  # nothing is gated, so nothing is vouched for
        blocked = answering(project, range(60)).run(baseline="last-allowed")
        assert (blocked.exit_code, blocked.baseline) == (1, good.run_id)
    assert project.run(baseline="latest").baseline == good.run_id


@pytest.mark.slow
def test_cases_that_do_not_pair_are_counted_and_too_many_removed_ones_go_to_a_person(project):
    baseline = answering(project, range(200)).run().run_id

    def compared(added, removed, changed, **gate):
        rows = [
            {"id": i, "input": i - 1000 * (i < removed + changed), "expected": "yes"}
            for i in range(removed, 100 + added)
        ]
        return answering(project, range(200), rows=rows[::-1], **gate).run(baseline=baseline)

    few = compared(3, 2, 4, rule=NO_WORSE | {"margin": 0.2})
    change = few.comparisons[0]
    assert (few.exit_code, change.added, change.removed, change.changed, change.observed) == (0, 3, 2, 4, 94)
    assert compared(3, 2, 4).decisions[0].reason == "cases_vanished"  # the two deleted recordings could be losses
    assert compared(3, 11, 4, rule=NO_WORSE | {"margin": 0.3}, max_unpaired=0.2).exit_code == 0
    assert compared(90, 10, 4, rule=NO_WORSE | {"margin": 0.3}).exit_code == 0
    assert compared(90, 11, 4).decisions[0].reason == "too_few_pairs"


def test_a_missing_side_is_bounded_and_the_other_side_is_kept(project):
    baseline = answering(project, range(100)).run().run_id
    rows = [{"id": i, "input": i, "expected": "yes"} | ({"answer": None} if i < 10 else {}) for i in range(100)]
    summary = answering(project, range(100), rows=rows).run(baseline=baseline)
    change = summary.comparisons[0]
    assert (change.missing, change.losses, change.upper) == (10, 0, pytest.approx(0.036217, abs=1e-5))
    assert (summary.exit_code, summary.recommendation[0].focus) == (3, "infrastructure")


@pytest.mark.slow
def test_stored_runs_whose_own_evaluators_differ_are_not_compared_silently(project):
    baseline = answering(project, range(90)).run().run_id
    project.write("checks.py", "def same(output, expected):\n    return output == expected\n")
    project.suite(evaluators=[{"type": "python", "criterion": "ok", "callable": "checks:same"}])
    assert project.cli("compare", project.run().run_id, baseline).code == 4
    run = answering(project, range(90), allow_changed_evaluators=True).run().run_id
    allowed = project.cli("compare", run, baseline, "--json")
    assert (allowed.code, allowed.data["comparisons"][0]["note"]) == (0, "The two runs' evaluators differ.")


def test_an_incomplete_run_is_no_baseline(project):
    project.run()
    project.write("app.py", "def answer(x):\n    raise OSError\n")
    project.run()
    assert project.cli("baseline", "set", "main", "latest").code == 2
    assert project.cli("compare", "latest", "latest~1").code == 5
