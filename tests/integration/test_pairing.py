"""The viewer, the history and `compare` find the same changes, wherever the two runs' scores came from."""

import pytest
from support.projects import cases

from sevenlink import api

WITHOUT_IDS = {"improved": [], "regressed": []}


def run_of(project, source, passes, fails):
    """Return the id of a run of the suite, or of an import of the same scores from a file with no inputs."""
    if source == "suite":
        project.write("app.py", f"def answer(x):\n    return x if int(x.split()[1]) < {passes} else 'wrong'\n")
        return project.suite(cases(passes + fails)).run().run_id
    project.write("scores.csv", "id,ok\n" + "".join(f"c{i},{int(i < passes)}\n" for i in range(passes + fails)))
    return project.cli("import", "scores.csv", "--name", "demo", "--json").data["run_id"]


def in_viewer(project, *runs):
    paired = api.pair_runs(*(api.stored_run(each, store=str(project.store)) for each in runs))
    return [each.model_dump(mode="json") for each in paired.comparisons]


def by_command(project, *sides):
    return [each | WITHOUT_IDS for each in project.cli("compare", *sides, "--json").data["comparisons"]]


@pytest.mark.parametrize("theirs", ["suite", "file"])
@pytest.mark.parametrize("ours", ["suite", "file"])
def test_every_way_of_comparing_finds_the_same_changes(project, ours, theirs):
    baseline, candidate = run_of(project, theirs, 18, 2), run_of(project, ours, 15, 5)
    (change,) = by_command(project, candidate, baseline)
    assert (change["losses"], change["changed"], change["estimate"]) == (3, 0, pytest.approx(-0.15))
    assert in_viewer(project, candidate, baseline) == [change]
    (in_history,) = api.suite_history("demo", store=str(project.store))[-1]["comparisons"]
    assert in_history | WITHOUT_IDS == change
    if ours == "file":
        assert by_command(project, "scores.csv", baseline) == [change]
