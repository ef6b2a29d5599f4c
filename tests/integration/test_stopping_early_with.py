"""Stopping early together with judges, transcripts, stages, the spot check and caps on clusters."""

import json

from support.models import fair, judged, label, outputs, validate
from support.projects import cases, floor

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.scores import Scores
from sevenlink.api.stored_runs import open_run
from sevenlink.store.objects import Store


def test_a_validated_judge_is_carried_at_an_early_look_though_its_run_was_labelled(project, model):
    judge = model(fair)
    judged(project, judge, outputs(90, 30), floor(0.3)).run()
    label(project)
    validate(project)
    summary = project.run(stop_early=True)
    assert (summary.exit_code, summary.stopped_early.cases) == (0, 50)
    assert summary.decisions[0].method.startswith("judge_carried")
    assert project.cli("verify", summary.bundle).code == 0


def test_a_judges_rule_on_cases_that_were_not_reached_is_undecided(project, model):
    rows = [{"input": each, "answer": each, "metadata": {"n": i}} for i, each in enumerate(outputs(90, 30))]
    judged(project, model(fair), rows, floor(0.3)).run()
    label(project)
    validate(project)
    taken = {json.loads(each)["n"] for each in project.run(stop_early=True).table("cases")["metadata"].to_pylist()}
    rule = {"id": "one", "metric": "ok", "min": 0.3, "where": {"metadata.n": min(set(range(120)) - taken)}}
    policy = project.write("policy.yaml", {"block_on": ["FAIL"], "rules": [rule]})
    result = project.cli("gate", "latest", "--policy", policy, "--json")
    assert (result.code, result.data["decisions"][0]["reason"]) == (3, "stopped_early")


def test_transcripts_are_those_of_the_reached_cases(project):
    project.write(
        "app.py",
        """
        import sevenlink

        def answer(x):
            return sevenlink.Result(x, messages=[{"role": "user", "content": x}, {"role": "assistant", "content": x}])
        """,
    )
    metrics = [{"id": "length", "type": "mean", "source": "turns", "range": [0, 10]}]
    summary = project.suite(cases(300), metrics=metrics, gate=floor(0.9)).run(stop_early=True)
    assert len(summary.table("transcript")) == summary.stopped_early.cases == 75
    assert project.cli("verify", summary.bundle).code == 0


def test_stale_outputs_stay_out_of_an_early_pass(project):
    project.write(
        "app.py",
        """
        import os, subprocess

        def prefix():  # read by another process, where no fingerprint sees it
            return subprocess.check_output("cat pre*", shell=True, text=True, cwd=os.path.dirname(__file__))

        def answer(x):
            return prefix() + x
        """,
    )
    project.write("prefix.txt", "")
    assert project.suite(cases(100)).run(stop_early=True).exit_code == 0
    project.write("prefix.txt", "wrong ")
    summary = project.run(stop_early=True)
    assert (summary.exit_code, summary.calls["system"].made, summary.calls["system"].reused) == (1, 50, 0)
    assert "starts a process" in summary.called_again[0]


def test_an_unreached_cluster_above_the_cap_holds_a_pass(project):
    evaluators = [{"type": "exact_match", "criterion": "ok", "weight": "case", "max_group_size": 1}]
    rows = [row | {"group_id": row["id"]} for row in cases(120)]
    taken = set(project.suite(rows, evaluators=evaluators).run(stop_early=True).table("cases")["case_id"].to_pylist())
    first, second, *_ = [row for row in rows if row["id"] not in taken]
    second["group_id"] = first["group_id"]
    summary = project.suite(rows).run(stop_early=True)
    assert (summary.stopped_early, summary.decisions[0].reason) == (None, "cluster_above_cap")


def test_cases_that_were_removed_but_not_yet_reached_hold_a_pass(project):
    rows = [row | {"metadata": {"kind": "a" if i < 100 else "b"}} for i, row in enumerate(cases(200))]
    baseline = project.suite(rows).run()
    taken = set(project.run(stop_early=True).table("cases")["case_id"].to_pylist())
    for row in [row for row in rows[:100] if row["id"] not in taken][:15]:
        row["id"] += " renamed"
    rule = {"id": "a", "metric": "ok", "kind": "non_inferiority", "margin": 0.6, "where": {"metadata.kind": "a"}}
    gate = {"max_unpaired": 0.07, "rules": [rule]}
    summary = project.suite(rows, gate=gate).run(stop_early=True, baseline=baseline.run_id)
    assert (summary.stopped_early, summary.decisions[0].reason) == (None, "too_few_pairs")
    assert "15 of the baseline's cases were removed" in summary.decisions[0].message


def test_the_comparison_with_the_anchor_counts_the_anchors_cases_after_an_early_stop(project):
    rules = [*floor(0.5)["rules"], {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.3}]
    first = project.suite(cases(200), gate=floor(0.5)).run()
    project.suite(cases(220), gate={"rules": rules}, baseline="last-allowed").run()
    summary = project.run(stop_early=True)
    assert (summary.exit_code, summary.anchor) == (0, first.run_id)
    assert summary.stopped_early.cases < 220
    _, bundle = open_run(Store(str(project.folder / ".sevenlink")), summary.run_id)
    names = ("cases", "all_cases", "measure", "baseline", "anchor")
    scores = Scores(bundle.spec(), {name: bundle.record(name) for name in names})
    metric = scores.spec.all_metrics()["ok"]
    added = [Pairs(scores, other).compare(metric, slice(None), 0.05)["added"] for other in ("baseline", "anchor")]
    assert added == [0, 20]
