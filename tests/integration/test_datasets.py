"""Datasets and suite files as people write them, through a run."""

import json

import fsspec
import pytest
from support.spreadsheets import SAVINGS

import sevenlink
from sevenlink import ConfigError

SHEET = [
    ["ref", "text", "category", "lang", "customer", "answer"],
    ["007", "Café, s’il vous plaît", "NA", "no", "x", "NA"],
    ["7", 'two\nlines; "quoted"', "1e3", "en", "y", "1000"],
]
MAPPING = {"id": "ref", "input": "text", "expected": "category", "metadata": ["lang"], "group_id": "customer"}
SUITE = """\
version: 1
name: café
dataset: cases.jsonl
system:
  callable: app:answer
  version: 1.10
evaluators:
  - type: exact_match
    criterion: ok
gate:
  rules:
    - id: floor
      metric: ok
      min: 0.8
"""


def read(project, *columns):
    table = project.run().table("cases")
    return [tuple(row.values()) for row in table.select(columns or table.column_names).to_pylist()]


@pytest.mark.slow
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_dataset_as_people_save_it_gives_the_same_cases(project, saving):
    name, content = SAVINGS[saving](SHEET)
    (project.folder / name).write_bytes(content)
    project.suite(dataset={"path": name, **MAPPING}, system={"recorded": {"field": "answer"}})
    assert read(project) == [
        ("007", '"Café, s’il vous plaît"', '"NA"', '{"lang":"no"}', "x", '"NA"'),
        ("7", json.dumps(SHEET[2][1]), '"1e3"', '{"lang":"en"}', "y", '"1000"'),
    ]


@pytest.mark.parametrize("saving", ["untidy xlsx", "parquet"])
def test_a_dataset_may_be_at_any_fsspec_url(project, saving, tmp_path):
    name, content = SAVINGS[saving](SHEET)
    with fsspec.open(url := f"memory://{tmp_path.name}/{name}", "wb") as file:
        file.write(content)
    assert read(project.suite(dataset={"path": url, **MAPPING}), "case_id") == [("007",), ("7",)]


def test_columns_and_paths_combine_into_objects(project):
    rows = [{"q": {"text": "hi"}, "turns": ["a", "b"], "gold": 1}, {"q": {"text": "ho"}, "gold": 2}]
    project.suite(
        rows, dataset={"path": "cases.jsonl", "input": {"q": "q.text", "last": "turns.-1"}, "expected": "gold"}
    )
    assert read(project, "input", "expected") == [('{"q":"hi","last":"b"}', "1"), ('{"q":"ho"}', "2")]


@pytest.mark.slow
def test_nan_is_blank_in_python_rows_and_in_jsonl(project):
    rows = [{"input": str(group), "expected": "a", "group_id": group} for group in (1.0, float("nan"), None)]
    project.write("d.jsonl", "\n".join(map(json.dumps, rows)))
    for dataset in (rows, project.folder / "d.jsonl"):
        evaluators = [{"type": "exact_match", "criterion": "ok"}]
        suite = sevenlink.Suite(name="s", dataset=dataset, system=lambda text: text, evaluators=evaluators)
        cases = sevenlink.run(suite, store=project.store, direct=True).table("cases")
        assert cases["group_id"].to_pylist() == ["1", None, None]


def test_ids_that_derive_from_the_input_do_not_depend_on_the_order(project):
    rows = [{"input": text, "expected": text} for text in "abcdefghia"]
    forwards = read(project.suite(rows), "case_id", "input")
    assert len(set(forwards)) == 10
    assert sorted(read(project.suite(rows[::-1]), "case_id", "input")) == sorted(forwards)


@pytest.mark.parametrize(
    ("name", "text", "mapping", "message"),
    [
        ("d.csv", "Question,expected\na,b\n", {"input": "qestion"}, "no column 'qestion'. Did you mean 'Question'"),
        ("d.csv", "text,expected\na,b\n", {}, "no column 'input'.*dataset.input"),
        ("d.csv", "input,expected\na,b\n,c\n", {}, "the input is absent in row 3"),
        ("d.csv", "input,expectd\na,b\n", {}, "absent or empty in row 2.*meant to be 'expected'"),
        ("d.csv", "input,expected\n", {}, "has no cases"),
        ("d.jsonl", '{"input": "a", "expected": "b"}\n', {"group_id": "meta.user"}, "no column 'meta.user'"),
        ("d.jsonl", '{"input": 1e999, "expected": "b"}\n', {}, "a number is too large in row 1"),
        ("d.json", '{\n  "cases": []\n}\n', {}, "has no cases"),
        ("d.csv", "input\na\n", {"encoding": "klingon"}, "unknown encoding"),
        ("d.csv", "input\na\n", {"path": "e.csv"}, "e.csv: there is no such file"),
        ("d.csv", "input\na\n", {"path": "nowhere://user:hunter22@host/d.csv"}, "cannot read nowhere://host/d.csv"),
    ],
)
def test_a_dataset_that_cannot_be_used_is_refused_with_its_cause(project, name, text, mapping, message):
    project.write(name, text)
    with pytest.raises(ConfigError, match=message):
        project.suite(dataset={"path": name, **mapping}).run()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_suite_saved_on_windows_runs(project, encoding):
    text = SUITE.replace("cases.jsonl", r".\cases.jsonl").replace("version: 1\n", 'version: "1"\n')
    (project.folder / "suite.yaml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    summary = project.run()
    assert (summary.suite, summary.system_version, summary.action) == ("café", "1.10", "ALLOW")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("evaluators:", "evaluator:", "line 7: evaluator: unknown key. Did you mean 'evaluators'"),
        ("  callable:", "  calable:", "line 5: system.calable: unknown key. Did you mean 'callable'"),
        ("criterion:", "criteria:", r"line 9: evaluators\[0\].criteria: unknown key. Did you mean 'criterion'"),
        ("exact_match", "exactmatch", r"line 8: evaluators\[0\].type: unknown type .* Did you mean 'exact_match'"),
        ("metric: ok", "metric: okk", r"line 13: gate.rules\[0\].metric: unknown metric 'okk'. Did you mean 'ok'"),
        ("min: 0.8", "min: 80", r"line 14: gate.rules\[0\].min: .*80% is written 0.80"),
        ("min: 0.8", "min: 0,8", r"line 14: gate.rules\[0\].min: it should be a valid number"),
        ("min: 0.8", "min: 0.8\n      min: 0.1", "line 15: .*given twice"),
        ("min: 0.8", "min: " + "9" * 5000, "line 14: .*cannot read"),
        ("name: café", "name:", "line 2: name: this key has no value"),
        ("name: café\n", "", "line 1: name: this key is required"),
        ("café", "${NO_SUCH_VARIABLE}", "line 2: name: .*NO_SUCH_VARIABLE is not set"),
        ("café", "caf\x07", "line 2: not YAML: unacceptable character"),
        ("café", r'"\Uffffffff"', "not YAML: a value cannot be read"),
        ("café", "a: b", "line 2: .*quote a value"),
        ("version: 1\n", "version:\xa01\n", "no-break space"),
        ("  callable", "\tcallable", "line 5: .*spaces, not tabs"),
        ("cases.jsonl", r'"C:\Users\cases.jsonl"', "line 3: .*Windows path"),
        ("version: 1\n", "```yaml\n", "line 1: .*code fence"),
    ],
    ids=lambda value: value[:20],
)
def test_a_slip_in_a_suite_file_is_named_with_its_line_and_key(project, old, new, message):
    (project.folder / "suite.yaml").write_text(SUITE.replace(old, new), "utf-8")
    with pytest.raises(ConfigError, match=rf"suite\.yaml.*{message}"):
        project.run()


def test_a_slip_in_a_policy_file_is_named_in_that_file(project):
    project.write("policy.yaml", "rules:\n  - id: floor\n    metric: okk\n    min: 0.8\n")
    with pytest.raises(ConfigError, match=r"policy\.yaml, line 3: rules\[0\]\.metric"):
        project.suite(gate="policy.yaml").run()


def test_anchors_and_merges_work(project):
    twice = "  - &first {type: exact_match, criterion: ok}\n  - {<<: *first, criterion: again}\n"
    project.write("suite.yaml", SUITE.replace("  - type: exact_match\n    criterion: ok\n", twice))
    assert [metric.id for metric in project.run().metrics] == ["ok", "again"]


@pytest.mark.slow
def test_a_large_dataset_comes_from_a_web_server_that_serves_no_ranges(project, serve):
    pytest.importorskip("aiohttp")
    rows = "".join(json.dumps({"input": f"{i} " * 500_000, "expected": "x"}) + "\n" for i in range(8)).encode()
    server = serve(lambda request: (200, rows) if request.path.endswith("?key=open-sesame") else (403, b""))
    project.suite(system={"recorded": {"field": "expected"}})
    assert project.suite(dataset=f"{server.url}/cases.jsonl?key=open-sesame").run().metrics[0].observed == 8
    with pytest.raises(ConfigError, match="403") as refused:
        project.suite(dataset=f"{server.url}/cases.jsonl?t=wrong-guess").run()
    assert "wrong-guess" not in str(refused.value)
