"""`rank`: which of several runs, files or systems of one table could be the best."""

import numpy as np
import pytest
from scipy.stats import binomtest
from support.projects import cases

from sevenlink import stats
from sevenlink.report.ranking import ranking_html, ranking_lines
from sevenlink.summary import Ranking


def table(project, name="s.csv", column="model", **systems):
    rows = [f"{system},q{at},{score}" for system, scores in systems.items() for at, score in enumerate(scores)]
    project.write(name, "\n".join([f"{column},id,score", *rows]))


def standing(result):
    assert result.code == 0, result.err
    return [(each["name"], each["could_be_best"]) for each in result.data["ranking"]]


def test_the_systems_of_one_table_are_kept_apart(project):
    table(project, b=[0] * 4, a=[1] * 4)
    result = project.cli("rank", "s.csv", "--json")
    assert standing(result) == [("a", True), ("b", True)]  # four cases settle nothing
    best, exact = result.data["ranking"][0], binomtest(4, 4).proportion_ci()
    assert (best["run_id"], best["estimate"], best["lower"]) == (None, 1, pytest.approx(exact.low))
    assert not project.store.exists()
    assert "sevenlink rank" in project.cli("import", "s.csv").err


def test_the_level_is_shared_among_the_rivals(project):
    ahead, behind = [1] * 40, [0] * 6 + [1] * 34
    pair = [np.array(each, float)[:, None] for each in (ahead, behind)]
    assert stats.paired(*pair, (0, 1), 0.025).lower > 0 > stats.paired(*pair, (0, 1), 0.025 / 3).lower
    table(project, a=ahead, b=behind)
    assert standing(project.cli("rank", "s.csv", "--json")) == [("a", True), ("b", False)]
    table(project, a=ahead, b=behind, c=[0] * 40, d=[0] * 40)
    assert standing(project.cli("rank", "s.csv", "--json")) == [("a", True), ("b", True), ("c", False), ("d", False)]


def test_cases_that_a_system_lacks_are_bounded(project):
    table(project, few=[1] * 5, all=[1] * 30 + [0] * 10)
    result = project.cli("rank", "s.csv", "--json")
    assert standing(result) == [("few", True), ("all", True)]
    assert result.data["ranking"][0]["missing"] == 35
    assert result.data["ranking"][0]["lower"] < 0.1


def test_files_where_lower_is_better(project):
    for name, score in (("high", 9), ("low", 1)):
        project.write(f"{name}.csv", "id,edits\n" + "".join(f"q{at},{score}\n" for at in range(30)))
    result = project.cli("rank", "high.csv", "low.csv", "--range", "0,10", "--lower-is-better", "edits", "--json")
    assert standing(result) == [("low", True), ("high", False)]


def test_runs_and_a_file_rank_together(project):
    run = project.suite(cases(30)).run(system_version="v1")
    project.write("other.csv", "id,ok\n" + "".join(f"c{at},0\n" for at in range(30)))
    result = project.cli("rank", "other.csv", "latest", "--json")
    assert standing(result) == [("v1", True), ("other", False)]
    assert result.data["ranking"][0]["run_id"] == run.run_id


def test_a_name_stays_text_in_a_page(project):
    table(project, **{"<script>": [1] * 4, "b": [0] * 4})
    page = ranking_html(Ranking.model_validate(project.cli("rank", "s.csv", "--json").data))
    assert "&lt;script&gt;" in page
    assert "<script>" not in page


@pytest.mark.parametrize(
    ("text", "flags", "said"),
    [
        ("who,id,score\na,1,1\nb,1,0", [], "--system"),
        ("who,id,score\na,1,1\nb,1,0", ["--system", "how"], "no column 'how'"),
        ("model,id,score\na,1,1\n,1,0", [], "row 3"),
        ("model,id,score\na,1,1\na,2,0", [], "two systems"),
        ("model,id,score\na,1,1\nb,2,0", [], "no case in common"),
        ("model,id,score\na,1,1\nb,1,0", ["--metric", "scor"], "score"),
        ("model,id,score\n" + "".join(f"m{at},1,1\n" for at in range(201)), [], "limit of 200"),
    ],
    ids=["unnamed", "misspelt", "blank", "alone", "disjoint", "metric", "limit"],
)
def test_what_cannot_be_ranked_is_refused(project, text, flags, said):
    project.write("s.csv", text)
    result = project.cli("rank", "s.csv", *flags)
    assert (result.code, said in result.err) == (2, True), result.err


def test_a_table_with_every_column_and_long_names_fits_80_columns(project):
    names = [f"model=meta-llama/Llama-3.1-70B-Instruct,prompt={each}" for each in "ab"]
    table(project, a=[1] * 30, b=[1] * 20)
    found = project.cli("rank", "s.csv", "--json").data
    spent = {"cost": 5.25e-05, "latency_ms": 12345.6, "latency_lower": 11000.9, "latency_upper": 13000.1}
    rows = [row | spent | {"name": name} for row, name in zip(found["ranking"], names)]
    lines = ranking_lines(Ranking.model_validate(found | {"ranking": rows, "cheapest": names[0]}))
    assert max(map(len, lines)) <= 80
    assert lines[lines.index(names[0]) + 1].endswith("12346 [11000, 13001]  yes, cheapest")


def test_a_mean_over_classes_keeps_each_case_with_its_class(project):
    def run(version, rows):
        evaluators = [{"type": "classification", "criterion": "pet"}]
        suite = project.suite(rows, system={"recorded": {"field": "said"}}, evaluators=evaluators, gate={})
        return suite.run(system_version=version).run_id

    # Every cat is right and every dog is wrong, so the mean recall is a half, in whatever order the cases come.
    rows = [{"id": f"c{at}", "input": at, "expected": "dog" if at < 10 else "cat", "said": "cat"} for at in range(40)]
    runs = [run("all", rows), run("reversed", rows[::-1])]

    def ranking(*runs):
        result = project.cli("rank", *runs, "--metric", "pet.macro_recall", "--json")
        assert result.code == 0, result.err
        return {each["name"]: each for each in result.data["ranking"]}

    assert [each["estimate"] for each in ranking(*runs).values()] == [0.5, 0.5]
    fewer = run("fewer", rows[5:])
    for found in (ranking(runs[0], fewer), ranking(fewer, runs[0])):
        assert (found["fewer"]["estimate"], found["fewer"]["missing"]) == (0.5, 5)
        assert found["fewer"]["upper"] > found["all"]["upper"]


@pytest.mark.parametrize(("kind", "said"), [("classification", "true"), ("probability", 0.9)])
def test_a_classifier_that_lacks_cases_is_ranked(project, kind, said):
    rows = [{"id": f"c{at}", "input": at, "expected": at % 4 > 0, "said": said} for at in range(20)]
    parts = {"system": {"recorded": {"field": "said"}}, "evaluators": [{"type": kind, "criterion": "p"}], "gate": {}}
    runs = [project.suite(rows[start:], **parts).run(system_version=f"v{start}").run_id for start in (0, 4)]
    result = project.cli("rank", *runs, "--json")
    assert result.code == 0, result.err
    assert {each["name"]: each["missing"] for each in result.data["ranking"]} == {"v0": 0, "v4": 4}
