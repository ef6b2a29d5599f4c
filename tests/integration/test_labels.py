"""Label files on their way out and back, as people and spreadsheets treat them."""

import re
import shutil

import openpyxl
import pytest
from support.models import FAIL, PASS, command, export, fair, judged, label, outputs, save, take, validate

from sevenlink.errors import ConfigError, RunIncomplete

AWKWARD = {
    "007": "007",
    "7": "7",
    "3-4": "January 1, 2018",
    "1e3": "50%",
    "=id": "=1+1",
    "plus": " +SUM(A1)",
    "at": "\t@x;=2",
    "minus": "-7",
    "true": "true",
    "quote": '\'tis "so", café',
    "lines": "one\r\n\ntwo\rthree\n",
    "controls": "\x00\x1b[31m\ud800",
    "empty": "",
    "long": "😀" * 20_000 + "x" * 40_000,
    "中文": {"a": ["答案", 1.5]},
}


@pytest.fixture
def run(project, model):
    judged(project, model(fair), outputs(6, 4)).run()
    return project


def ids(rows):
    return [row["case_id"] for row in rows]


def test_a_sample_is_seeded_and_blind(project, model):
    judged(project, model(lambda _: PASS), outputs(30, 20)).run()
    first = export(project, "--sample", 10)
    assert list(first[0]) == ["case_id", "input", "expected", "output", "label", "note"]
    assert {row["label"] + row["note"] for row in first} == {""}
    judged(project, model(lambda request: FAIL if "bad" in str(request.body) else (500, {}))).run()
    assert export(project, "--sample", 10) == first
    assert set(ids(export(project, "--sample", 10, "--seed", 1))) != set(ids(first))


def test_a_later_sample_leaves_out_what_is_labelled(run):
    first = ids(export(run, "--sample", 4))
    assert label(run, 4)["drawn"] == 4
    assert sorted(first + ids(export(run))) == [f"c{i}" for i in range(10)]
    label(run)
    with pytest.raises(ConfigError, match="has a label already"):
        export(run)


@pytest.mark.parametrize("written", [{"label": "pass"}, {"note": "unsure"}, {"second opinion": "fail"}])
def test_an_export_never_overwrites_someones_work(run, written):
    path = save(run, [row | written for row in export(run)])
    before = path.read_bytes()
    with pytest.raises(ConfigError, match=r"exists.*--out .*more-labels.csv"):
        export(run)
    assert path.read_bytes() == before


def opened(cell):
    """What a spreadsheet makes of a cell that it opens, and then saves."""
    assert not cell.lstrip().startswith(("=", "+", "-", "@")), "a formula"
    assert len(cell.encode("utf-16-le")) <= 2 * 32_767
    changed = {"3-4": "04-Mar", "1e3": "1.00E+03", "true": "TRUE", "50%": "0.5", "January 1, 2018": "1/1/2018"}
    return changed.get(cell, str(int(cell)) if cell.isdecimal() else cell.replace("\n", "\r\n"))


@pytest.mark.slow
@pytest.mark.parametrize("saved_as", ["csv", "text", "xlsx", "without apostrophes"])
def test_a_file_survives_a_spreadsheet(project, model, saved_as):
    rows = [{"id": name, "input": f"question {i}", "answer": each} for i, (name, each) in enumerate(AWKWARD.items())]
    judged(project, model(lambda _: PASS), rows).run()
    rows = [{name: opened(cell) for name, cell in row.items()} for row in export(project)]
    assert {"'007", "7", "'3-4", "'1e3", "'true"} <= set(ids(rows))
    rows = [row | {"label": "FAIL", "note": row["input"]} for row in rows]
    if saved_as == "xlsx":
        book, path = openpyxl.Workbook(), project.folder / "labels.xlsx"
        for cells in [list(rows[0]), *(list(row.values()) for row in rows)]:
            book.active.append(cells)
        book.save(path)
    elif saved_as == "text":
        path = save(project, rows, "labels.txt", "utf-16", delimiter="\t")
    elif saved_as == "csv":
        path = save(project, rows, encoding="utf-8-sig", delimiter=";")
    else:
        path = save(project, [{name: cell.removeprefix("'") for name, cell in row.items()} for row in rows])
    assert take(project, path)["drawn"] == len(AWKWARD)
    found = validate(project)["disagreements"]
    assert {each["case_id"]: each["output"] for each in found} == AWKWARD
    assert all(each["note"] == each["input"] for each in found)


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig"}, {"delimiter": ";"}])
def test_a_file_of_ids_and_labels_is_enough(run, saved):
    words = ["pass", "YES", "True", "1", " Pass ", "", "fail", "no", "FALSE", "0"]
    found = take(run, save(run, [{"Case ID": f"c{i}", "Label": word} for i, word in enumerate(words)], **saved))
    assert (found["imported"], found["blank"], found["drawn"]) == (9, 1, 0)
    found = validate(run)
    assert (found["labels"], found["disagreements"]) == (9, [])
    assert "Not from a drawn sample: 9 labels" in found["warnings"][0]


def test_ids_that_lost_their_zeros_are_found(project, model):
    judged(project, model(fair), [{"id": f"00{i}", "input": i, "answer": "good"} for i in range(2)]).run()
    path = project.write("labels.json", [{"case_id": 0, "label": True}, {"case_id": 1.0, "label": 0}])
    take(project, path)
    assert ids(validate(project)["disagreements"]) == ["001"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("case_id,label\nc0,pass\nc1,maybe\n", "row 3: 'maybe' is no label"),
        ('case_id,label,note\nc0,pass,"two\nlines"\nc1,maybe,\n', "row 3: 'maybe' is no label"),
        ("case_id,label\nc0,pass\nnope,fail\n", "row 3: run .* has no output for the case 'nope'"),
        ("case_id,label\nc0,pass\nc0,fail\n", "rows 2 and 3"),
        ("case_id,output,label\nc0,good 0,pass\nc1,good 0,pass\n", "row 3: the output is not the one"),
        ("case_id,label\nc0,\nc1,\n", "holds no label"),
        ("case_id,label\n", "holds no label"),
        ("", "holds no label"),
        ("case_id,labels\nc0,pass\n", "no column 'label'"),
    ],
)
def test_a_file_is_imported_whole_or_not_at_all(run, content, complaint):
    with pytest.raises(ConfigError, match=complaint):
        take(run, run.write("labels.csv", content))
    assert validate(run)["labels"] == 0


def test_a_label_never_attaches_to_a_changed_output(project, model):
    judge, long = model(lambda _: PASS), "x" * 50_000
    first = judged(project, judge, ["same", f"{long}a{long}"]).run()
    path = save(project, [row | {"label": "fail"} for row in export(project)])
    judged(project, judge, ["same", f"{long}b{long}"]).run()
    with pytest.raises(ConfigError, match=re.compile(f"output is not the one.*--run {first.run_id}", re.DOTALL)):
        take(project, path)
    take(project, path, first.run_id)
    assert ids(validate(project, "--this-run-only")["disagreements"]) == ["c0"]
    assert ids(export(project, name="more.csv")) == ["c1"]


def test_ids_alone_are_not_taken_for_outputs_that_changed_since_the_draw(project, model):
    judge, path = model(fair), project.write("bare.csv", "case_id,label\nc0,pass\n")
    first = judged(project, judge, ["good"]).run()
    export(project)
    judged(project, judge, ["bad"]).run()
    with pytest.raises(ConfigError, match=f"drawn from run {first.run_id}"):
        take(project, path)
    assert take(project, path, first.run_id)["warnings"] == []
    with pytest.raises(ConfigError, match="passed before with another output"):
        take(project, path)
    assert take(project, project.write("new.csv", "case_id,label\nc0,fail\n"))["warnings"] == []


def test_1_and_0_are_refused_where_the_grade_0_would_pass(project, model):
    judge = model(lambda _: '{"score": 0}')
    judged(project, judge, outputs(1, 1), range=[0, 5], pass_at=2, lower_is_better=True, gate={}).run()
    with pytest.raises(ConfigError, match="the grade 0 passes"):
        take(project, project.write("digits.csv", "case_id,label\nc0,1\nc1,0\n"))
    with pytest.raises(ConfigError, match="the grade 0 passes"):
        take(project, project.write("zeros.csv", "case_id,label\nc0,0\nc1,0\n"))
    assert take(project, project.write("grades.csv", "case_id,label\nc0,0\nc1,4\n"))["imported"] == 2


def test_the_labels_of_a_wholly_labelled_run_count_as_drawn(project, model):
    judged(project, model(fair), outputs(2, 2)).run()
    assert take(project, project.write("a.csv", "case_id,label\nc0,pass\nc1,pass\n"))["drawn"] == 0
    assert take(project, project.write("b.csv", "case_id,label\nc2,fail\nc3,fail\n"))["drawn"] == 2
    assert [validate(project)[name] for name in ("drawn", "warnings")] == [4, []]
    judged(project, model(fair), outputs(2, 2, "new")).run()
    assert [validate(project)[name] for name in ("drawn", "warnings")] == [4, []]


def test_a_later_label_replaces_the_earlier_and_neither_is_cache(run):
    label(run, truth=lambda _: True)
    assert len(validate(run)["disagreements"]) == 4
    found = take(run, run.write("again.csv", "case_id,label\nc9,fail\n"))
    assert (found["replaced"], found["total"]) == (1, 10)
    shutil.rmtree(run.store / "cache")
    assert ids(validate(run)["disagreements"]) == ["c6", "c7", "c8"]


def test_with_replicates_an_id_does_not_say_which_output(project, model):
    project.write("app.py", "def answer(x, config):\n    return config['seed']")
    judged(project, model(fair)).suite([{"id": "a", "input": 1}], system={"callable": "app:answer"}, replicates=2).run()
    with pytest.raises(ConfigError, match="2 different outputs"):
        take(project, project.write("bare.csv", "case_id,label\na,pass\n"))
    assert label(project)["outputs"] == 2


def test_people_see_what_the_judge_sees(project, model):
    rows = [
        {"id": "a", "input": "q", "expected": {"text": "x"}, "answer": {"text": "good", "at": 1}},
        {"id": "no field", "input": "r", "expected": {"text": "y"}, "answer": {"at": 2}},
        {"id": "excluded", "input": "s", "answer": {"text": "good"}},
        {"id": "no output", "input": "t", "expected": {"text": "z"}},
    ]
    judged(project, model(fair), rows, field="text", expected_field="text", if_no_expected="exclude").run()
    assert sorted((row["expected"], row["output"]) for row in export(project)) == [("x", "good"), ("y", "")]
    label(project)
    assert validate(project)["measures"]["agreement"]["estimate"] == 1


def test_only_a_judge_of_a_complete_run_is_labelled(run, model):
    with pytest.raises(ConfigError, match="Did you mean 'ok'"):
        command(run, "judges", "validate", "latest", "--criterion", "oks")
    judged(run, model(lambda _: (500, {}))).run()
    with pytest.raises(RunIncomplete, match="RUN_ERROR"):
        export(run)
