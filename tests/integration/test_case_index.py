"""The parts that the report and the viewer share: the index of a run's cases, and one case shown whole."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.projects import Project, cases

from sevenlink.evidence.bundle import Bundle
from sevenlink.report.html.case_index import CaseIndex, Filter
from sevenlink.report.html.case_reading import read_cases
from sevenlink.report.html.case_values import compared_html, difference, value_html
from sevenlink.report.html.case_view import case_html

ODD = {
    "cafe": "Le Café “Größe” isn’t open",
    "arabic": {"question": "لَا أعرف"},
    "lines": 'first\nsecond say"so" C:\\new',
    "greek": "ΟΔΟΣ",
}


def index_of(summary):
    bundle = Bundle(summary.bundle)
    return CaseIndex(bundle.spec(), bundle.records())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("index"))
    rows = [row | {"metadata": {"lang": "ab"[i % 2]}} for i, row in enumerate(cases(20, 6, 3))]
    rows += [{"id": name, "input": text, "expected": text} for name, text in ODD.items()]
    evaluators = [
        {"type": "exact_match", "criterion": "ok"},
        {"type": "regex", "criterion": "small", "pattern": "^\\D*.?$"},
    ]
    baseline = project.suite(rows, slices=["metadata.lang"], evaluators=evaluators, replicates=2).run()
    changed = '\ndef changed(x):\n    return {"pass 3": "pass three", "fail 0": "other"}.get(str(x)) or answer(x)'
    project.write("app.py", (project.folder / "app.py").read_text() + changed)
    return baseline, project.suite(system={"callable": "app:changed"}).run(baseline=baseline.run_id)


@pytest.fixture(scope="module")
def index(runs):
    return index_of(runs[1])


def ids(index, **wanted):
    return index.scores.named(index.positions(Filter(**wanted)))


def test_every_factor_of_the_summary_is_a_filter_with_its_count(runs, index):
    assert {each.kind for each in runs[1].factors} == {"failure", "missing", "slice"}
    for factor in runs[1].factors:
        assert index.scores.named(index.positions(index.of_factor(factor))) == factor.case_ids


def test_better_and_worse_are_those_of_the_comparison(index):
    assert (ids(index, change="worse"), ids(index, change="better")) == (["c3"], ["c20"])
    assert ids(index, change="worse", criterion="small") == []


@pytest.mark.parametrize("wanted", [Filter(), Filter("failed", "ok"), Filter(slice="metadata.lang=a", search="pass")])
def test_the_count_beside_a_choice_is_what_choosing_it_gives(index, wanted):
    for field, counts in index.choices(wanted).items():
        assert counts
        assert counts == {value: len(index.positions(wanted._replace(**{field: value}))) for value in counts}


def test_a_case_passes_only_if_every_criterion_does(index):
    assert len(ids(index, outcome="passed", criterion="ok")) == 24
    assert {"c1", "c3", "c15"} & set(ids(index, outcome="passed")) == {"c1"}


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ('CAFE "grosse" isn\'t', ["cafe"]),
        ("لا اعرف", ["arabic"]),
        ("οδος", ["greek"]),
        ("second say“so” c:\\new", ["lines"]),
        ("nsecond", []),
        ("database", ["c26", "c27", "c28"]),
        (".*", []),
    ],
)
def test_search_ignores_case_accents_and_quotes(index, query, found):
    assert ids(index, search=query) == found


def test_an_outage_tells_errors_from_untried_cases(project):
    index = index_of(project.suite(cases(0, 0, 300)).run())
    counts = index.choices(Filter())["outcome"]
    assert set(counts) == {"missing", "untried"}
    assert sum(counts.values()) == 300
    assert "Not tried" in case_html(read_cases(index, index.positions(Filter("untried"))[:1])[0])


def test_a_case_that_got_worse_shows_both_outputs_with_the_difference(runs, index):
    (case,) = read_cases(index, [index.position("c3")], Bundle(runs[0].bundle).records())
    html = case_html(case)
    assert "pass <del>3</del>" in html
    assert "pass <ins>three</ins>" in html
    assert "worse than the baseline, which scored 1" in html


@settings(max_examples=100, derandomize=True, deadline=None)
@given(*[st.text("ab .\nب", max_size=30)] * 2)
def test_a_difference_loses_no_text_and_leaves_the_same_unmarked(before, after):
    old, new = difference(before, after)
    assert ["".join(text for text, _ in side) for side in (old, new)] == [before, after]
    assert len({"".join(text for text, differs in side if not differs) for side in (old, new)}) == 1


def test_objects_are_compared_by_key_and_by_type():
    before, after = compared_html({"a": 1, "b": "same", "c": [1]}, {"b": "same", "a": "1", "c": [1, 2]})
    assert (re.findall("<del>(.*?)<", before), re.findall("<ins>(.*?)<", after)) == (["1"], ["1", "2"])


def test_a_limited_value_says_how_much_is_left_out():
    assert "900 more characters are left out" in value_html("x" * 1000, 100)
    assert len(value_html([""] * 10_000, 100)) < 1000
