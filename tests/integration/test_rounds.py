"""`gate.scope: suite`: rounds with no baseline or a stored one, and `warn_on` beside a known harm."""

from pathlib import Path

import pytest
from support.projects import cases, floor

NO_WORSE = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.05}
WARNS = {"warn_on": ["INSUFFICIENT_EVIDENCE"]}


def app(project, wrong="False", crashes="False"):
    """The conditions are expressions of the case's `number` and of `luck`, which is drawn anew for each round."""
    source = f"""
        import random

        def answer(x, config):
            number, luck = int(x.split()[1]), random.Random(config["seed"]).random()
            if {crashes}:
                raise KeyError(x)
            return "wrong" if {wrong} else x
        """
    project.write("app.py", source)
    return project


def in_rounds(*rules, **more):
    return {"scope": "suite", "rules": list(rules), **more}


def test_a_run_stops_at_the_first_round_that_passes_and_a_retry_calls_nothing(project):
    summary = project.suite(cases(40), gate=floor(0.95, scope="suite")).run()
    assert (summary.exit_code, summary.scope, summary.rounds, summary.calls["system"].made) == (0, "suite", 3, 120)
    assert "the suite's own 40 cases, in 3 rounds, and not about traffic" in summary.headline
    again = project.run()
    assert (again.rounds, again.calls["system"].made, again.decisions) == (3, 0, summary.decisions)
    assert "3 rounds" in project.cli("verify", "latest", "--json").data["recomputed"]


def test_a_future_baseline_makes_all_rounds_and_a_regression_fails_against_it(project):
    app(project, "number == 39 or (number == 38 and luck < 0.5)")
    first = project.suite(cases(40), gate=in_rounds(NO_WORSE, max_rounds=6)).run()
    assert (first.rounds, first.decisions[0].reason) == (6, "no_baseline")
    summary = app(project, "number < 8 or (number == 38 and luck < 0.5)").run(baseline=first.run_id)
    assert (summary.exit_code, summary.rounds) == (1, 3)
    lists = [(each.kind, each.case_id, each.passes, each.baseline_passes) for each in summary.case_changes]
    assert lists[:9] == [*(("broke", f"c{i}", 0, 3) for i in range(8)), ("fixed", "c39", 3, 0)]
    assert [each[:2] for each in lists[9:]] == [("flaky", "c38")]
    assert project.cli("verify", "latest").code == 0
    assert "broke (8): c0 0/3 (was 3/3)" in project.cli("gate", "latest", "--summary", "out.md").out
    assert "Fixed (1): `c39` 3/3 (was 0/3)" in (project.folder / "out.md").read_text()
    assert "<td>0/3</td><td>3/3</td>" in Path(summary.bundle, "data", "report.html").read_text()
    for view in (["runs"], ["status"], ["history", "demo"], ["verify", "latest"], ["audit"]):
        assert "not about traffic" in project.cli(*view).out
    project.cli("export", "latest", "--no-content", "--out", "copy")
    assert "3 rounds" in project.cli("verify", "copy", "--json").data["recomputed"]


def test_a_stored_baseline_serves_only_for_the_rounds_that_it_has(project):
    first = project.suite(cases(40)).run()
    summary = project.suite(gate=in_rounds(NO_WORSE, max_rounds=4)).run(baseline=first.run_id)
    assert (summary.exit_code, summary.recommendation[0].focus) == (3, "baseline")
    assert summary.decisions[0].lower == pytest.approx(-0.1257, abs=1e-3)


def test_missing_cases_stop_a_run_only_if_no_number_of_rounds_would_pass(project):
    summary = app(project, crashes="number < 4").suite(cases(40), gate=floor(0.9, scope="suite")).run()
    assert (summary.exit_code, summary.rounds, summary.decisions[0].reason) == (3, 1, "missing_cases")
    summary = app(project, crashes="number < 1").run()
    assert (summary.exit_code, summary.calls["system"].made) == (0, 40 * summary.rounds)


def test_max_failures_counts_a_case_that_failed_in_any_round(project):
    never = {"id": "never", "metric": "ok", "max_failures": 0}
    app(project, "number == 0 and luck < 0.3").suite(cases(40), gate=in_rounds(*floor(0.99)["rules"], never))
    summary = project.run()
    assert (summary.exit_code, summary.decisions[1].estimate) == (1, 1)
    assert summary.rounds > 1


def test_a_metric_with_no_bound_in_rounds_is_decided_as_for_traffic(project):
    metrics = [{"id": "always", "type": "every_replicate", "source": "ok"}]
    rules = [{"id": "always", "metric": "always", "min": 0.5}, *floor(0.8)["rules"]]
    app(project, "luck < 0.1").suite(cases(40), metrics=metrics, replicates=2, gate={"rules": rules})
    traffic, summary = project.run(), project.suite(gate=in_rounds(*rules)).run()
    assert summary.rounds > 2
    assert summary.decisions[0].model_dump(exclude={"message"}) == traffic.decisions[0].model_dump(exclude={"message"})
    assert "about traffic" in summary.decisions[0].message


def test_recorded_trials_are_rounds_and_copies_are_not(project):
    rows = [row | {"trial": trial, "output": row["input"]} for row in cases(40) for trial in range(2)]
    dataset, gate = {"path": "cases.jsonl", "replicate": "trial"}, floor(0.9, scope="suite")
    summary = project.suite(rows, dataset=dataset, system={"recorded": {}}, gate=gate).run()
    assert (summary.rounds, summary.decisions[0].lower) == (2, pytest.approx(0.935157, abs=1e-5))
    assert project.cli("verify", "latest").code == 0
    assert project.suite(rows[::2], dataset="cases.jsonl", gate=floor(0.95, scope="suite")).run().rounds == 1
    refused = project.suite(replicates=5).cli("run", "suite.yaml", "--direct", "--json")
    assert (refused.code, refused.data["error"]["reason"]) == (2, "bad_scope")


def test_the_advice_offers_more_cases_or_rounds(project):
    first = project.suite(cases(40)).run()
    (step,) = project.suite(gate={"rules": [NO_WORSE]}).run(baseline=first.run_id).recommendation
    assert "73 cases would pass" in step.text
    assert "`scope: suite` under `gate`, that takes about 120 calls on each side (3 rounds)" in step.text


@pytest.mark.parametrize(
    ("change", "policy", "wanted"),
    [
        ({"wrong": "number < 8"}, WARNS, (3, "worse_than_baseline")),
        ({"wrong": "number < 20"}, {"warn_on": ["FAIL"]}, (1, "worse_than_baseline")),
        ({"crashes": "number < 8"}, WARNS, (3, "missing_cases")),
        ({"crashes": "number < 8"}, {"block_on": ["FAIL"]}, (3, "missing_cases")),
        ({"wrong": "number < 1", "crashes": "number == 1"}, WARNS, (0, None)),
        ({"wrong": "number < 20"}, {"block_on": []}, (0, None)),
    ],
)
def test_a_warning_hides_no_known_harm(project, change, policy, wanted):
    first = project.suite(cases(40)).run()
    summary = app(project, **change).suite(gate={"rules": [NO_WORSE], **policy}).run(baseline=first.run_id)
    assert (summary.exit_code, summary.decisions[0].harm) == wanted


@pytest.mark.parametrize(("before", "words"), [("False", "did not have this error"), ("number < 3", "error on 3 of")])
def test_the_advice_names_an_exception_and_whether_the_baseline_had_it(project, before, words):
    first = app(project, crashes=before).suite(cases(40)).run()
    (step,) = app(project, crashes="number < 8").run(baseline=first.run_id).recommendation
    assert step.focus == "change"
    assert "KeyError in app.py, line 7 on 8 cases" in step.text
    assert words in step.text
