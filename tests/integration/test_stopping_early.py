"""`run --stop-early`: what it calls, what it decides, and what may be done with such a run."""

import json

import pytest
from support.forging import Forgery
from support.models import PASS, judged, shown
from support.projects import cases, floor

from sevenlink.analysis.early_stopping import schedule
from sevenlink.stats import rate

LOGGING = """
    import os

    def answer(x):
        with open(os.path.join(os.path.dirname(__file__), "calls.log"), "a") as log:
            print(x, file=log)
        if x.startswith("error"):
            raise RuntimeError("the database is down")
        return x
"""
NO_WORSE = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.2}


def early(project, **options):
    return project.run(stop_early=True, **options)


def reached(summary):
    return summary.table("cases")["input"].to_pylist()


def calls(project):
    return (project.folder / "calls.log").read_text().splitlines()


def regate(project, policy):
    return project.cli("gate", "latest", "--policy", project.write("policy.yaml", policy), "--json")


def last_case(project, rows):
    """One that no early look reaches."""
    probe = early(project.suite(rows, gate=floor(0.93)))
    assert probe.stopped_early.cases == 113
    return next(row for row in rows if json.dumps(row["input"]) not in reached(probe))


def test_the_looks_grow_by_half_and_share_the_error():
    sizes, shares = zip(*schedule(1000))
    assert sizes == (50, 75, 113, 170, 255, 383, 1000)
    assert shares == pytest.approx([0.2 / 6] * 6 + [0.8])


def test_a_plain_pass_stops_at_the_first_look_with_an_interval_at_that_looks_level(project):
    result = project.suite(cases(300)).cli("run", ".", "--direct", "--stop-early", "--json")
    (metric,) = result.data["metrics"]
    assert (result.code, result.data["status"], result.data["stopped_early"]) == (
        0,
        "COMPLETE",
        {"cases": 50, "of": 300},
    )
    assert [metric[name] for name in ("total", "eligible", "observed", "missing")] == [300, 50, 50, 0]
    assert metric["lower"] == pytest.approx((0.025 / 5 / 3) ** (1 / 50))


def test_every_view_says_that_the_run_stopped(project):
    project.suite(cases(300), gate=floor(stop_early=True))
    printed = project.cli("run", ".", "--direct", "--junit", "j.xml", "--summary", "s.md").out
    page = next(project.store.rglob("report.html")).read_text()
    for view in (printed, page, *((project.folder / name).read_text() for name in ("j.xml", "s.md"))):
        assert "stopped early, after 50 of 300 cases" in " ".join(view.split())
    of_one = (["diagnose", "latest"], ["inspect", "latest", "--failures"], ["verify", "latest"])
    for command in (["runs"], ["status"], ["history", "demo"], *of_one):
        assert "stopped early, after 50 of 300" in project.cli(*command).out, command
    assert '"50 of 300"' in project.cli("audit", "--csv").out
    assert project.cli("expire", "--older-than", "0s", "--yes", "--by", "me", "--reason", "old").code == 0
    assert "stopped early, after 50 of 300" in project.cli("audit").out


def test_no_early_look_holds_the_cases_on_which_a_prompt_was_tried(project):
    project.suite(cases(300), gate=floor(0.93))
    tried = {each["input"] for each in project.cli("try", ".", "--sample", 150, "--json").data["cases"]}
    summary = early(project)
    assert (len(tried), summary.stopped_early.cases, tried & set(reached(summary))) == (150, 113, set())


def test_a_plain_failure_stops_too(project):
    summary = early(project.suite(cases(60, 240)))
    assert (summary.exit_code, summary.stopped_early.cases) == (1, 50)


def test_a_failure_that_only_warns_does_not_stop(project):
    assert early(project.suite(cases(60, 240), gate=floor(warn_on=["FAIL"]))).stopped_early is None


def test_a_run_that_never_settles_ends_at_the_last_looks_level_and_can_be_a_baseline(project):
    summary = early(project.suite(cases(160, 40)))
    assert summary.metrics[0].lower == pytest.approx(rate(160, 0, 200, 0.02).lower)
    assert (summary.stopped_early, summary.calls["system"].made, summary.calls["system"].reused) == (None, 200, 0)
    assert project.cli("baseline", "set", "main", "latest").code == 0


@pytest.mark.parametrize("fresh", [False, True])
def test_no_call_is_made_twice_not_even_one_that_failed(project, fresh):
    project.write("app.py", LOGGING)
    summary = early(project.suite(cases(160, 20, 20)), fresh=fresh)
    assert len(calls(project)) == len(set(calls(project))) == summary.calls["system"].made == 200


def test_a_full_run_afterwards_reuses_the_calls_also_of_equal_inputs(project):
    project.suite([{"id": f"c{i}", "input": f"x{i % 20}", "expected": f"x{i % 20}"} for i in range(300)])
    project.suite(dataset={"path": "cases.jsonl", "repeats": "independent"})
    first, full = early(project), project.run()
    assert (first.calls["system"].made, full.calls["system"].made, full.calls["system"].reused) == (50, 250, 50)
    made_by = dict(zip(*full.table("observe").select(["case_id", "run_id"]).to_pydict().values()))
    assert {made_by[case_id] for case_id in first.table("cases")["case_id"].to_pylist()} == {first.run_id}


def test_the_order_depends_on_the_seed_and_not_on_ids_rows_or_the_system(project):
    first = set(reached(early(project.suite(cases(300)))))
    renamed = [row | {"id": f"d{i}"} for i, row in enumerate(reversed(cases(300)))]
    assert set(reached(early(project.suite(renamed, system={"callable": "app:answer", "version": "2"})))) == first
    assert set(reached(early(project.suite(seed=1)))) != first


def test_clusters_are_taken_whole_with_their_replicates(project):
    rows = [row | {"group_id": f"g{i // 3}"} for i, row in enumerate(cases(360))]
    summary = early(project.suite(rows, replicates=2))
    assert (summary.stopped_early.cases, summary.metrics[0].units, summary.calls["system"].made) == (150, 50, 300)
    assert project.cli("verify", summary.bundle).code == 0


def test_max_failures_holds_a_pass_until_the_end(project):
    summary = early(project.suite(cases(200), gate={"rules": [{"id": "never", "metric": "ok", "max_failures": 0}]}))
    assert (summary.exit_code, summary.stopped_early) == (0, None)


def test_max_failures_can_fail_early(project):
    summary = early(project.suite(cases(150, 50), gate={"rules": [{"id": "never", "metric": "ok", "max_failures": 0}]}))
    assert (summary.exit_code, summary.stopped_early.cases) == (1, 50)


@pytest.mark.slow
@pytest.mark.parametrize("part", [{"each": "metadata.kind"}, {"where": {"metadata.kind": "rare"}}])
def test_a_slice_or_a_where_that_is_not_reached_is_undecided(project, part):
    rows = [row | {"metadata": {"kind": "usual"}} for row in cases(300)]
    last_case(project, rows)["metadata"] = {"kind": "rare"}
    summary = early(project.suite(rows, gate={"rules": [{"id": "floor", "metric": "ok", "min": 0.5, **part}]}))
    assert (summary.exit_code, summary.stopped_early) == (3, None)


def test_a_later_policy_cannot_allow_what_the_unreached_cases_could_fail(project):
    early(project.suite(cases(300)))
    result = regate(project, {"block_on": ["FAIL"], "rules": [{"id": "never", "metric": "ok", "max_failures": 0}]})
    (decision,) = result.data["decisions"]
    assert (result.code, decision["reason"], decision["upper"]) == (3, "stopped_early", 250)
    assert project.cli("verify", result.data["bundle"]).code == 0


def test_a_later_policy_keeps_the_level_of_the_look(project):
    summary = early(project.suite(cases(300)))
    result = regate(project, floor(0.9))  # 50 of 50 would pass at the whole level
    assert (result.code, result.data["metrics"][0]["lower"]) == (3, summary.metrics[0].lower)


def test_a_later_policy_sees_the_slices_that_were_not_reached(project):
    rows = [row | {"metadata": {"kind": "usual"}} for row in cases(300)]
    last_case(project, rows)["metadata"] = {"kind": "rare"}
    early(project.suite(rows))
    result = regate(project, {"rules": [{"id": "floor", "metric": "ok", "min": 0.5, "each": "metadata.kind"}]})
    assert [(each["state"], each["total"]) for each in result.data["decisions"]] == [
        ("INSUFFICIENT_EVIDENCE", 1),
        ("PASS", 299),
    ]


def test_unreached_cases_are_neither_unpaired_nor_removed(project):
    baseline = project.suite(cases(300)).run()
    summary = early(project.suite(gate={"rules": [NO_WORSE]}), baseline=baseline.run_id)
    (change,) = summary.comparisons
    assert (summary.exit_code, summary.stopped_early.cases, change.removed, summary.warnings) == (0, 50, 0, [])
    again = project.cli("compare", summary.run_id, baseline.run_id, "--json").data
    assert (again["comparisons"][0]["lower"], again["comparisons"][0]["removed"]) == (change.lower, 0)


def test_pairs_are_counted_over_the_whole_dataset(project):
    baseline = project.suite(cases(300)).run()
    summary = early(project.suite(cases(260), gate={"rules": [NO_WORSE]}), baseline=baseline.run_id)
    assert (summary.decisions[0].reason, summary.comparisons[0].removed) == ("too_few_pairs", 40)


def test_a_blocked_run_does_not_pass_against_itself_at_an_early_look(project):
    project.suite(cases(150, 150)).run()
    summary = early(project.suite(gate={"rules": [NO_WORSE]}), baseline="latest")
    assert summary.decisions[0].reason == "compared_with_itself"


def test_a_stopped_run_is_refused_as_a_baseline(project):
    early(project.suite(cases(300)))
    for command in (["baseline", "set", "main", "latest"], ["run", ".", "--direct", "--baseline", "latest"]):
        result = project.cli(*command)
        assert (result.code, "stopped early" in result.err) == (2, True)


def test_last_allowed_skips_a_stopped_run(project):
    full = project.suite(cases(300)).run()
    early(project)
    assert project.run(baseline="last-allowed").baseline == full.run_id


def test_the_audit_does_not_take_unreached_cases_for_removed_ones(project):
    assert early(project.suite(cases(300), gate=floor(0.999))).exit_code == 3
    assert early(project.suite(gate=floor(0.8))).stopped_early
    assert [each["kind"] for each in project.cli("audit", "--json").data["findings"]] == ["policy_loosened"]


def test_a_budget_that_ends_within_a_look_gives_partial_evidence_that_verifies(project, model):
    summary = early(judged(project, model(lambda _: PASS), [f"a{i}" for i in range(200)]).suite(budget={"tokens": 900}))
    assert (summary.status, summary.stopped_early) == ("PARTIAL", None)
    assert project.cli("verify", summary.bundle).code == 0


def test_a_quota_counts_the_calls_of_a_full_run(project):
    result = project.suite(cases(300), quota={"calls_per_run": 100}).cli("run", ".", "--direct", "--stop-early")
    assert (result.code, "300 calls" in result.err) == (2, True)


def test_a_pairwise_judge_sees_the_baselines_outputs_of_the_reached_cases(project, model):
    judge = model(lambda request: json.dumps({"winner": "A" if "new" in shown(request)["output_a"] else "B"}))
    baseline = judged(project, judge, [f"old {i}" for i in range(120)], {}, type="pairwise_judge").run()
    gate = floor(0.5, require_validated_judges=False)
    judged(project, judge, [f"new {i}" for i in range(120)], gate, type="pairwise_judge")
    summary = early(project, baseline=baseline.run_id)
    pairs = {frozenset(shown(request)[side][4:] for side in ("output_a", "output_b")) for request in judge.requests}
    assert (summary.exit_code, len(judge.requests), set(map(len, pairs))) == (0, 100, {1})
    assert project.cli("verify", summary.bundle).code == 0


def test_a_small_suite_runs_whole_at_the_whole_level(project):
    summary = early(project)
    assert summary.metrics[0].lower == pytest.approx(0.025 ** (1 / 30))
    assert "could not stop early" in summary.warnings[0]


@pytest.mark.slow
def test_verify_recomputes_every_look_with_and_without_content(project):
    rows = [row | {"metadata": {"half": i % 2}} for i, row in enumerate(cases(300))]
    baseline = project.suite(rows).run()
    rules = [{"id": "floor", "metric": "ok", "min": 0.85, "each": "metadata.half"}, NO_WORSE]
    summary = early(project.suite(gate={"rules": rules}), baseline=baseline.run_id)
    assert summary.stopped_early.cases == 113
    assert project.cli("export", "latest", "--out", "twin", "--no-content").code == 0
    for bundle in (summary.bundle, "twin"):
        result = project.cli("verify", bundle)
        assert (result.code, "3 looks" in " ".join(result.out.split())) == (0, True)


def test_verify_refuses_cases_that_are_not_the_first_in_the_order(project, tmp_path):
    summary = early(project.suite(cases(300)))
    taken = set(summary.table("cases")["case_id"].to_pylist())

    def reword_the_others(rows):
        for row in rows:
            row["input"] = row["input"] if row["case_id"] in taken else json.dumps(f"new {row['case_id']}")

    forged = Forgery(summary.bundle, tmp_path / "forged").rows("all_cases", reword_the_others).keys()
    result = project.cli("verify", forged.path)
    assert (result.code, "seeded order" in " ".join((result.out + result.err).split())) == (5, True)
