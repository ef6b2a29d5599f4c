"""Other tools' files, in the shapes that their source gives them, and tables that lack the usual columns."""

import io
import json
import zipfile

import pytest
from support.spreadsheets import SAVINGS, workbook

from sevenlink import ConfigError, importers
from sevenlink.core import limits
from sevenlink.importers.criteria import settle


@pytest.fixture
def read(tmp_path):
    def load(name, content, **options):
        if not isinstance(content, str | bytes):
            content = "\n".join(map(json.dumps, content)) if name.endswith(".jsonl") else json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        results = importers.load(str(tmp_path / name), given := importers.Options(**options))
        settle([results], given)
        return results

    return load


def scores(results):
    """None stands for a missing score."""
    return {
        each.name: [None if isinstance(value, str) else value for value in results.columns[each.name]]
        for each in results.criteria
    }


def judged(results):
    return {each.name for each in results.criteria if each.judge}


def promptfoo(*rows, version=3, **summary):
    base = {"prompt": {"label": "p"}, "provider": {"id": "m"}, "success": True, "score": 1, "vars": {"kind": "tone"}}
    return {"results": {"version": version, "results": [base | row for row in rows], **summary}}


def graded(*members, named=(), passed=True):
    grading = {"pass": passed, "componentResults": list(members)}
    return {"success": passed, "score": int(passed), "namedScores": dict.fromkeys(named, 1), "gradingResult": grading}


def check(kind, metric=None, **result):
    return {"assertion": {"type": kind, "metric": metric}, **result}


def test_promptfoo_schema_2_names_a_prompt_in_display(read):
    rows = [{"prompt": {"raw": f"{word} 1", "display": word + " {{x}}"}} for word in ("Good", "Bad")]
    results = read("out.json", promptfoo(*rows, version=2))
    assert [case.metadata["prompt"] for case in results.cases] == ["prompt-1", "prompt-2"]


def test_promptfoo_columns_with_one_label_stay_apart(read):
    prompts = [{"label": "p", "raw": raw} for raw in ("a", "b", "b")]
    results = read("out.json", promptfoo(*({"promptIdx": at} for at in range(3)), prompts=prompts))
    found = [(case.metadata["prompt"], case.metadata["provider"]) for case in results.cases]
    assert found == [("prompt-1", "m"), ("prompt-2", "m"), ("prompt-2", "m (2)")]


def test_an_early_promptfoo_row_with_an_output_failed_and_one_without_is_missing(read):
    rows = [{"success": False, "response": {"output": "o"}}, {"success": False, "error": "HTTP 500"}, {}]
    content = promptfoo(*({"provider": None} | row for row in rows), version=2)
    results = read("out.json", content | {"config": {"defaultTest": {"assert": [{"type": "llm-rubric"}]}}})
    assert (scores(results)["success"], judged(results)) == ([0, None, 1], {"success", "score"})


@pytest.mark.parametrize(
    "member",
    [
        check("promptfoo:redteam:harmful:hate", "tone"),
        check("llm-rubric", "{{ kind }}"),
        check("llm-rubric"),  # so `tone` is derived
        check("python", "tone", tokensUsed={"total": 9}),
        {"metadata": {"assertionSet": {"metric": "tone"}}, "componentResults": [check("g-eval")]},
    ],
)
def test_a_promptfoo_metric_that_a_model_has_a_part_in_is_judged(read, member):
    results = read("out.json", promptfoo(graded(member, check("equals", "exact"), named=["tone", "exact"])))
    assert judged(results) == {"tone", "success", "score"}


@pytest.mark.parametrize(
    ("kind", "reason", "expected"),
    [
        ("similar", "API call error: 429", None),
        ("not-similar:dot", "Embedding not found", None),
        ("similar", "Similarity 0.00 is less than threshold 0.8", 0),
        ("classifier", "Model is loading", None),
        ("python", "Python code execution failed: no module", None),
        ("python", "Python code returned false", 0),
        ("javascript", "Custom function threw error: x is not defined", None),
        ("webhook", "Webhook error: Webhook response status: 502", None),
        ("webhook", "Webhook returned false", 0),
        ("llm-rubric", "Could not extract JSON from llm-rubric response", None),
        ("llm-rubric", "It is rude", 0),
    ],
)
def test_an_error_of_a_promptfoo_grader_is_missing(read, kind, reason, expected):
    row = graded({"componentResults": [check(kind, reason=reason, score=0)]}, passed=False)
    assert scores(read("out.json", promptfoo(row, {})))["success"] == [expected, 1]


def metric(name, value, success, **more):
    return {"name": name, "score": value, "success": success, "threshold": 0.5, **more}


def deepeval(*metrics):
    return [
        {"name": f"test_case_{at}", "input": f"q{at}", "success": each["success"], "metricsData": [each]}
        for at, each in enumerate(metrics)
    ]


@pytest.mark.parametrize("wrap", [lambda run: run, lambda run: {"testRunData": run}])
def test_a_deepeval_metric_that_errored_is_missing_and_no_failure(read, wrap):
    tests = deepeval(metric("Faithfulness", 0.75, True), metric("Faithfulness", None, False, error="429"))
    results = read("run.json", wrap({"testCases": tests}))
    assert scores(results) == {"success": [1, None], "Faithfulness": [0.75, None], "Faithfulness.success": [1, None]}
    assert judged(results) == set(scores(results))


def test_a_deepeval_score_of_nan_is_missing_and_no_failure(read):
    tests = deepeval(metric("Bias", 1, True), metric("Bias", float("nan"), False))
    assert scores(read("run.json", {"testCases": tests}))["success"] == [1, None]


def test_a_computed_deepeval_metric_is_no_judge(read):
    assert judged(read("run.json", {"testCases": deepeval(metric("Exact Match", 1, True))})) == set()


@pytest.mark.parametrize(("success", "lower"), [(True, {"Toxicity"}), (False, set())])
def test_the_direction_of_a_deepeval_metric_follows_from_its_verdicts(read, success, lower):
    results = read("run.json", {"testCases": deepeval(metric("Toxicity", 0.1, success))})
    assert {each.name for each in results.criteria if each.lower_is_better} == lower


def test_one_odd_verdict_does_not_turn_a_deepeval_metric_around(read):
    run = {"testCases": deepeval(metric("Tone", 0.9, True), metric("Tone", 0.4, True))}
    assert "Tone" not in scores(read("run.json", run))
    described = read("run.json", run, ranges={"Tone": (0, 1)})
    assert ("Tone" in scores(described), any(each.lower_is_better for each in described.criteria)) == (True, False)


def test_deepeval_runs_whose_metric_runs_in_opposite_directions_do_not_compare(read):
    runs = [read("run.json", {"testCases": deepeval(metric("Bias", 0.1, success))}) for success in (True, False)]
    with pytest.raises(ConfigError, match="one version of DeepEval"):
        settle(runs, importers.Options())


def test_deepeval_cases_that_share_an_input_are_a_cluster(read):
    tests = deepeval(metric("Bias", 1, True), metric("Bias", 1, True))
    a, b, again = read("run.json", {"testCases": [*tests, tests[0]]}).cases
    assert (a.group_id == again.group_id != b.group_id, again.id) == (True, f"{a.id}-2")


RAGAS = [
    ["user_input", "retrieved_contexts", "response", "faithfulness", "rouge_score(mode=fmeasure)", "polite"],
    ["Où?", "['a']", "x", 0.5, 0.25, 1],
    ["When?", "['b']", "y", None, 0.75, 0],
]


@pytest.mark.parametrize("saving", SAVINGS)
def test_ragas_results_as_people_save_them(read, saving):
    results = read(*SAVINGS[saving](RAGAS), scores=RAGAS[0][3:] if "untidy" in saving else ())
    assert scores(results) == {
        "faithfulness": [0.5, None],
        "rouge_score(mode=fmeasure)": [0.25, 0.75],
        "polite": [1, 0],
    }
    assert judged(results) == {"faithfulness", "polite"}
    assert [(case.input, case.trials[0].output) for case in results.cases] == [("Où?", "x"), ("When?", "y")]


def record(*events, finished=True):
    rows = [{"sample_id": f"e.dev.{sample}", "type": kind, "data": data} for sample, kind, data in events]
    return [{"spec": {"eval_name": "e"}}, *rows, *([{"final_report": {}}] if finished else [])]


def test_an_oaieval_sample_with_no_match_is_missing(read):
    events = [(0, "match", {"correct": True}), (1, "match", {"correct": False}), (2, "sampling", {"sampled": ["x"]})]
    results = read("e.jsonl", record(*events, (3, "error", {"type": "Timeout", "message": "slow"})))
    assert (scores(results), judged(results)) == ({"correct": [1, 0, None, None]}, set())


@pytest.mark.parametrize(("values", "name"), [((1, 0), "score"), ((None, None), "choice.Y")])
def test_an_oaieval_grader_that_named_no_choice_gave_no_score(read, values, name):
    choices = enumerate(zip(["Y", "__invalid__"], values))
    results = read("e.jsonl", record(*((at, "metrics", {"choice": c, "score": s}) for at, (c, s) in choices)))
    assert (scores(results), judged(results)) == ({name: [1, None]}, {name})


def test_an_oaieval_record_with_no_final_report_is_partial(read):
    assert read("e.jsonl", record((0, "match", {"correct": True}), finished=False)).status == "PARTIAL"


@pytest.mark.parametrize(("has_more", "status"), [(False, "COMPLETE"), (True, "PARTIAL")])
def test_output_items_of_the_evals_api(read, has_more, status):
    graders = [{"name": kind, "type": kind, "score": 1, "passed": True} for kind in ("string_check", "label_model")]
    items = [
        {"datasource_item_id": 0, "status": "pass", "results": graders},
        {"datasource_item_id": 1, "status": "fail", "results": [], "sample": {"error": {"message": "429"}}},
    ]
    results = read("items.json", {"object": "list", "data": items, "has_more": has_more})
    assert (results.status, scores(results)["success"]) == (status, [1, None])
    assert judged(results) == {"success", "label_model", "label_model.passed"}


def test_samples_that_an_inspect_log_counts_but_lacks_are_missing(read):
    sample = {"id": 1, "epoch": 1, "input": "q", "target": "a", "scores": {"match": {"value": "C"}}}
    log = {"status": "success", "eval": {"task": "t", "dataset": {}, "config": {}}, "samples": [sample]}
    assert scores(read("log.json", log | {"results": {"total_samples": 3}})) == {"match": [1, None, None]}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("key", ["data", "results"])
def test_rows_inside_an_object_are_read(read, key, indent):
    content = {"version": "1", "id": "run", key: [{"id": "a", "score": 1}, {"id": "b", "score": 0}]}
    assert scores(read("s.json", json.dumps(content, indent=indent))) == {"score": [1, 0]}


def test_a_column_may_be_a_dotted_path(read):
    rows = [{"about": {"key": key}, "data": {"ok": key == "a"}} for key in "ab"]
    results = read("s.jsonl", rows, id="about.key", scores=["data.ok"])
    assert ([case.id for case in results.cases], scores(results)) == (["a", "b"], {"data.ok": [1, 0]})


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Title\n\na,b\n1,0.8\n0,\n", {"scores": ["a"]}),
        ("score\n1\n0\n\n", {}),
        ("lang,topic,score\nen,x,1\nen,x,0\n", {"id": "#"}),
    ],
)
def test_rows_without_ids_are_numbered_with_a_note(read, text, options):
    results = read("s.csv", text, **options)
    assert ([case.id for case in results.cases], *scores(results).values()) == (["1", "2"], [1, 0])
    assert "rows are numbered" in results.assumptions[0]


def test_rows_without_ids_that_share_an_input_are_a_cluster(read):
    a, b, again = read("s.csv", "input,output,score\na,x,1\nb,x,1\na,y,0\n").cases
    assert a.group_id == again.group_id != b.group_id


def test_a_power_is_not_read_as_its_digits(read):
    assert scores(read("s.csv", "id,score\na,10²\nb,１２\n", ranges={None: (0, 200)})) == {"score": [None, 12]}


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("id,score,error\na,1,\nb,0,timeout\n", "row 3: a score stands beside an `error`"),
        ("id,replicate,input,score\na,1,x,1\na,2,y,0\n", "row 3: the case 'a' has another input"),
        ("id,score,group_id\na,1,x\nb,1,\n", "row 3: 'group_id' is blank"),
        ("id,score\n" + "".join(f"q{i},1\n" for i in range(12)) + "Keskiarvo,1\n", "unlike all above"),
        ("c1,error\nc2,1\nc3,1\n", "starts with a case"),
        ("alpha,pass\nbeta,pass\n", "starts with a case"),
    ],
)
def test_a_doubtful_row_is_refused(read, text, note):
    with pytest.raises(ConfigError, match=note):
        read("s.csv", text)


@pytest.mark.parametrize(("on_error", "second"), [("missing", None), ("scored", 0)])
def test_a_flag_says_how_a_score_beside_an_error_counts(read, on_error, second):
    results = read("s.csv", "id,score,error\na,1,\nb,0,timeout\n", on_error=on_error)
    assert (scores(results), results.warnings) == ({"score": [1, second]}, [])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.csv", "body,[m] Say {{body}}\nhi,[PASS] (1.00) hi\n", "promptfoo's CSV is not supported"),
        ("qrels.txt", "q1 0 p1 3\nq1 0 p2 0\n", "TREC's qrels and run files are not supported"),
        ("run.txt", "q1\tQ0\tp1\t1\t9.5\tbm25\nq1\tQ0\tp2\t2\t3\tbm25\n", "TREC's qrels"),
        ("o.json", {"name": "x", "totals": {"a": 1}, "more": [1]}, "this format is not supported"),
        ("s.json", {"a": [{"id": 1}], "b": [{"id": 2}]}, "could be under 'a' or 'b'"),
        ("s.csv", "task,trial,score\na,1,1\na,2,0\n", "name the column of case ids"),
        ("s.csv", "faithfulness,answer_relevancy\n1,1\n,\n1,1\n", "row 3: it is empty"),
        ("s.csv", "score\n1\n\n0\n", "row 3: it is empty"),
        ("s.jsonl", '{"id": "a", "score": 0, "score": 1}', "line 1: an object has two values for 'score'"),
        ("e.jsonl", record() + record(), "row 3: a second run"),
    ],
)
def test_what_cannot_be_read_is_named(read, name, content, message):
    with pytest.raises(ConfigError, match=message):
        read(name, content)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "end", "element"),
    [
        ("xl/styles.xml", b"</cellXfs>", b"<xf/>"),
        ("xl/worksheets/sheet1.xml", b"</row>", b"<c/>"),
        ("xl/worksheets/sheet1.xml", b"</sheetData>", b"<row/><a/><a/>"),
    ],
)
def test_a_workbook_that_would_fill_the_memory_is_refused(read, tmp_path, part, end, element):
    (tmp_path / "plain.xlsx").write_bytes(workbook(Sheet=[["id", "score"], ["a", 1]]))
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(tmp_path / "big.xlsx", "w") as big:
        for name in plain.namelist():
            padding = element * (limits.WORKBOOK_ELEMENTS + 1) if name == part else b""
            big.writestr(name, plain.read(name).replace(end, padding + end, 1))
    with pytest.raises(ConfigError, match="over the limit of 300,000"):
        read("s.xlsx", (tmp_path / "big.xlsx").read_bytes())


@pytest.mark.parametrize(
    ("limit", "most", "message"),
    [
        ("SHEET_CELLS", 100_000, "100,000 cells"),
        ("UNPACKED_BYTES", 100_000, "100,000 characters"),
        ("WORKBOOK_TEXT_BYTES", 20_000, "0 MB of texts"),
    ],
)
def test_a_small_sheet_that_reads_as_a_vast_one_is_refused(read, monkeypatch, limit, most, message):
    plain = zipfile.ZipFile(io.BytesIO(workbook(Sheet=[["id", "score"]])))
    rows = b'<row><c t="s"><v>0</v></c><c r="XFD1"/></row>' * 10
    kind = b"application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    listed = b'<Override PartName="/texts.xml" ContentType="%s"/><Override' % kind
    texts = b'<sst xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><si><t>%s</t></si></sst>'
    with zipfile.ZipFile(vast := io.BytesIO(), "w") as archive:
        for name in plain.namelist():
            xml = plain.read(name).replace(b"</sheetData>", rows + b"</sheetData>")
            archive.writestr(name, xml.replace(b"<Override", listed, 1))
        archive.writestr("texts.xml", texts % (b"x" * 30_000))
    monkeypatch.setattr(limits, limit, most)
    with pytest.raises(ConfigError, match=f"over the limit of {message}"):
        read("s.xlsx", vast.getvalue())


def test_an_inspect_log_of_unknown_status_is_not_taken_as_finished(read):
    log = {"eval": {"task": "t", "dataset": {}, "config": {}}, "status": "ERROR"}
    sample = {"id": 1, "epoch": 1, "input": "q", "target": "a", "scores": {"match": {"value": "C"}}}
    assert read("log.json", log | {"samples": [sample], "status": "success"}).status == "COMPLETE"
    with pytest.raises(ConfigError, match="its status is 'ERROR'"):
        read("log.json", log | {"samples": [sample]})
