"""`history` and `prune`."""

import json
from pathlib import Path

import pytest
from support.projects import cases, floor
from support.services import slow_system, until


def test_history_marks_what_changed_and_pairs_each_run_with_the_one_before(project):
    first = project.suite(cases(100)).run()
    project.write("app.py", "def answer(x):\n    return x if int(x.split()[1]) >= 30 else 'wrong'")
    second = project.run()
    project.suite(cases(101)).run()
    project.suite(evaluators=[{"type": "contains", "criterion": "ok"}]).run()
    project.suite(gate=floor(0.5)).run()
    points = project.cli("history", "demo", "--json").data["runs"]
    assert [point["changed"] for point in points] == [[], ["system"], ["cases"], ["evaluators"], ["gate"]]
    assert [point["action"] for point in points] == ["ALLOW", "BLOCK", "BLOCK", "BLOCK", "ALLOW"]
    assert (points[1]["previous"], points[1]["metrics"][0]["lower"]) == (first.run_id, second.metrics[0].lower)
    (change,) = points[1]["comparisons"]
    (compared,) = project.cli("compare", second.run_id, first.run_id, "--json").data["comparisons"]
    assert change.items() <= compared.items()
    assert (change["losses"], change["upper"] < 0) == (30, True)
    assert project.cli("history", "demo", "--limit", 4, "--json").data["runs"] == points[1:]
    text = project.cli("history", "demo").out
    assert "-0.300" in text and text.count("worse") == 1
    assert max(map(len, text.splitlines())) <= 80


def test_history_counts_fresh_observations_but_not_reuse_or_retried_errors(project):
    project.suite(cases(30, errors=2))
    for fresh in (False, False, False, True, True, False):
        project.run(fresh=fresh)
    points = project.cli("history", "demo", "--json").data["runs"]
    assert [point["times_observed"] for point in points] == [1, 1, 1, 2, 3, 3]
    assert "observed afresh 3 times" in " ".join(project.cli("history", "demo", "--limit", 1).out.split())


def test_history_goes_past_runs_that_are_incomplete_or_damaged(project):
    first, second = project.run(), project.run()
    (Path(second.bundle) / "data" / "measure.parquet").write_bytes(b"overwritten")
    project.suite(cases(0, errors=30)).run()
    project.suite(cases(30)).run()
    points = project.cli("history", "demo", "--json").data["runs"]
    assert [point["status"] for point in points] == ["COMPLETE", "COMPLETE", "RUN_ERROR", "COMPLETE"]
    assert "measure.parquet" in points[1]["problem"]
    assert (points[2]["metrics"], points[3]["previous"]) == ([], first.run_id)
    assert "RUN_ERROR" in project.cli("history", "demo").out
    unknown = project.cli("history", "demos")
    assert (unknown.code, "Did you mean 'demo'?" in unknown.err) == (2, True)


def files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def test_prune_frees_old_cache_and_nothing_else(project):
    project.run()
    project.run(fresh=True)
    project.cli("baseline", "set", "main", "latest")
    project.write(".sevenlink/cache/notes.txt", "not ours")
    before = files(project.store)
    assert project.cli("prune", "--older-than", "1h", "--json").data["objects"] == 0
    foreseen = project.cli("prune", "--older-than", "0s", "--dry-run", "--json").data
    assert files(project.store) == before
    assert project.cli("prune", "--older-than", "0s", "--json").data == foreseen | {"dry_run": False}
    gone = before - files(project.store)
    assert (len(gone), {path.parts[:2] for path in gone}) == (
        foreseen["objects"],
        {("cache", "calls"), ("cache", "manifests"), ("cache", "nodes")},
    )
    assert project.cli("gate", "main").code == 0
    again = project.run()
    assert (again.calls["system"].made, again.warnings) == (30, [])
    assert [project.cli("prune", "--older-than", age).code for age in ("soon", "30")] == [2, 2]
    assert project.cli("prune", "--older-than", "1h", "--store", "s3:/evals").code == 2


@pytest.mark.slow
def test_prune_leaves_a_running_evaluation_what_it_has_stored(project, serve):
    service = slow_system(project, serve, 40, hold_after=10)
    process = project.start("run", "suite.yaml", "--direct", "--json")
    stored = until(lambda: set(project.store.glob("cache/calls/*/*.parquet")), "stored calls")
    assert project.cli("prune", "--older-than", "0s").code == 0
    assert all(path.exists() for path in stored)
    service.release.set()
    summary = json.loads(process.communicate(timeout=120)[0])
    assert (summary["exit_code"], summary["warnings"], len(service.requests)) == (0, [], 40)
