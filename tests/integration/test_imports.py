"""`import` and `compare` on files: other tools' results, and tables of scores."""

import hashlib
import json
import zipfile
from pathlib import Path

import pytest
from scipy.stats import binomtest
from support.projects import cases
from support.spreadsheets import SAVINGS, parquet, workbook

from sevenlink import ConfigError, Summary
from sevenlink.cli import parser

LOGS = Path(__file__).parents[1] / "fixtures" / "inspect"


@pytest.fixture
def call(project, monkeypatch):
    """The command line within this process, which saves a second a call."""
    monkeypatch.chdir(project.folder)

    def run(*words):
        arguments = parser().parse_args([*map(str, words), "--json"])
        return Summary.model_validate(arguments.handler(arguments).data)

    return run


def scores(project, name, values, header="id,score"):
    pairs = values.items() if isinstance(values, dict) else ((f"c{i}", value) for i, value in enumerate(values))
    return project.write(name, header + "\n" + "".join(f"{id_},{value}\n" for id_, value in pairs))


def lines(project, name, rows):
    return project.write(name, "".join(json.dumps(row) + "\n" for row in rows))


def policy(project, metric="score", **rule):
    return project.write("policy.yaml", {"rules": [{"id": "rule", "metric": metric, **rule}]})


def figures(summary):
    return {m.id: (pytest.approx(m.estimate), m.observed, m.missing) for m in summary.metrics}


def predicate(summary):
    return json.loads(Path(summary.bundle, "statement.json").read_text())["predicate"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("inspect/popularity.eval", {"match": (0.63, 100, 0)}),
        ("inspect/log_streaming.eval", {"match": (0.75, 2, 0)}),
        ("inspect/log_formats.eval", {"match": (0, 1, 0)}),
        ("inspect/log_formats.json", {"match": (0, 1, 0)}),
        ("inspect/cancelled.json", "CANCELLED"),
        ("inspect/unscored.eval", "RUN_ERROR"),
        ("promptfoo/v2_node-package.json", {"success": (0, 8, 8), "score": (0, 8, 8)}),  # 8 have no assertions
        ("promptfoo/v3_simple-cli.json", "RUN_ERROR"),  # no test has an assertion
        ("lm-eval/samples_gsm8k_2025-09-09T13-31-53.431753.jsonl", {"exact_match.strict-match": (1 / 3, 3, 0)}),
    ],
)
def test_published_results_import_with_the_figures_that_their_tool_recorded(call, public_data, name, expected):
    summary = call("import", public_data / name)
    assert (figures(summary) if summary.status == "COMPLETE" else summary.status) == expected


def test_every_command_works_on_an_imported_run(project):
    log = LOGS / "errored.eval"
    made = project.cli("import", log, "--policy", policy(project, "match", min=0.5), "--json")
    assert (made.code, made.data["kind"], made.data["suite"]) == (3, "import", "sums")
    assert made.data["assumptions"][0].startswith("match: a rate")
    source = {"name": log.name, "sha256": hashlib.sha256(log.read_bytes()).hexdigest(), "tool": "Inspect AI"}
    assert predicate(Summary.model_validate(made.data))["source"] == source
    assert "the model is down" in project.cli("inspect", "latest", "--missing").out
    assert project.cli("report", "latest", "--out", "report.html").code == 0
    again = project.cli("gate", "latest", "--policy", policy(project, "match", min=0.1), "--json")
    assert (again.code, again.data["assumptions"]) == (0, made.data["assumptions"])
    assert project.cli("verify", made.data["bundle"]).code == 0


def test_an_errored_sample_is_bounded_and_never_zero(call):
    [metric] = call("import", LOGS / "errored.eval").metrics
    assert (metric.estimate, metric.total, metric.observed, metric.missing) == (0.75, 5, 4, 1)
    assert metric.lower == pytest.approx(binomtest(3, 5).proportion_ci().low)
    assert metric.upper == pytest.approx(binomtest(4, 5).proportion_ci().high)


def test_epochs_are_replicates_in_a_log_zipped_with_zstandard(call):
    with zipfile.ZipFile(LOGS / "epochs.eval") as log:
        assert {member.compress_type for member in log.infolist()} == {93}
    summary = call("import", LOGS / "epochs.eval")
    assert figures(summary) == {"match": (0.75, 4, 0)}
    assert summary.table("observe")["replicate"].to_pylist() == [0, 1] * 4


def test_scores_from_a_model_are_an_unvalidated_judge(call, project):
    summary = call("import", LOGS / "judged.eval", "--policy", policy(project, "second_opinion", min=0.1))
    assert {row.criterion for row in summary.judges} == {"model_graded_qa", "second_opinion"}
    assert (summary.exit_code, summary.decisions[0].reason) == (4, "judge_not_validated")
    assert figures(summary)["model_graded_qa"] == (2 / 3, 3, 1)
    assert "--range shape.length=LOW,HIGH" in summary.warnings[0]
    assert "shape.length" in figures(call("import", LOGS / "judged.eval", "--range", "0,100"))


@pytest.mark.parametrize(("status", "ours"), [("cancelled", "CANCELLED"), ("started", "PARTIAL"), (None, "RUN_ERROR")])
def test_an_unfinished_log_is_not_complete(call, project, status, ours):
    empty = {"status": status, "eval": {"task": "sums", "dataset": {}, "config": {}}}
    log = project.write("log.json", empty) if status else LOGS / "stopped.eval"
    summary = call("import", log, "--policy", policy(project, "match", min=0.1))
    assert (summary.status, summary.exit_code, summary.metrics, summary.action) == (ours, 5, [], None)
    assert call("gate", "latest").exit_code == call("compare", log, LOGS / "epochs.eval").exit_code == 5
    with pytest.raises(ConfigError, match="cannot be a baseline"):
        call("compare", LOGS / "epochs.eval", log)
    for words in (["verify", summary.bundle], ["inspect", "latest", "--missing"], ["report", "latest", "--out=r.html"]):
        arguments = parser().parse_args(words)
        assert arguments.handler(arguments).exit_code == 0


def test_lm_eval_rows_for_each_filter_are_one_case(call, project):
    rows = [
        {"doc_id": i, "filtered_resps": [], "filter": filter_, "metrics": ["exact_match"], "exact_match": value}
        for filter_, values in (("strict", [1.0, 0.0, 0.0]), ("flexible", [1.0, 1.0, 0.0]))
        for i, value in enumerate(values)
    ]
    summary = call("import", lines(project, "samples_gsm8k_2025-01-02T03-04-05.jsonl", rows))
    assert summary.suite == "gsm8k"
    assert figures(summary) == {"exact_match.strict": (1 / 3, 3, 0), "exact_match.flexible": (2 / 3, 3, 0)}


@pytest.mark.parametrize("name", ["out.json", "out.jsonl"])
def test_promptfoo_errors_are_missing_and_its_failures_are_not(call, project, name):
    rubric = {"assertion": {"type": "llm-rubric", "value": "is polite"}}
    outcomes = [
        {"success": True, "score": 1, "failureReason": 0, "gradingResult": {"componentResults": [rubric]}},
        {"success": False, "score": 0, "failureReason": 1, "error": "rude", "gradingResult": {"reason": "rude"}},
        {"success": False, "score": 0, "failureReason": 2, "error": "HTTP 500"},
        {"success": False, "score": 0, "failureReason": 1, "gradingResult": {"metadata": {"graderError": True}}},
    ]
    shared = {"id": "x", "promptIdx": 0, "prompt": {"label": "p"}, "provider": {"id": "echo"}}
    rows = [shared | {"testIdx": i, "vars": {"n": i}} | outcome for i, outcome in enumerate(outcomes)]
    project.write("out.json", {"results": {"version": 3, "results": rows}})
    lines(project, "out.jsonl", rows)
    summary = call("import", name)
    assert figures(summary) == {"success": (0.5, 2, 2), "score": (0.5, 2, 2)}
    assert summary.judges
    assert summary.factors[0].details == ["1 x rude"]


def test_blank_and_unusable_scores_are_missing_each_with_its_cause(call, project):
    summary = call("import", scores(project, "s.csv", [4, 2, "", "NaN", "#DIV/0!", "inf"]), "--range", "-5,5")
    assert figures(summary) == {"score": (3, 2, 4)}
    assert summary.table("measure")["code"].to_pylist() == [None, None, *["no_score"] * 4]
    assert "row 5" in summary.warnings[0]


def test_a_table_with_no_usable_score_says_nothing_about_the_change(call, project):
    assert call("import", scores(project, "s.csv", ["", ""])).status == "RUN_ERROR"
    percentages = scores(project, "s.csv", [80, 90])
    with pytest.raises(ConfigError, match="outside its range in 2 rows"):
        call("import", percentages, "--range=0,1", "--policy", policy(project, min=0.5))


@pytest.mark.parametrize("pair", ["1 0", "TRUE false", "Pass FAIL", "1.0 0.0", "100% 0%", "Y N", "WAHR FALSCH"])
def test_two_verdicts_make_a_rate(call, project, pair):
    words = pair.split()
    [metric] = call("import", scores(project, "s.csv", [words[0]] * 7 + [words[1]] * 3)).metrics
    assert metric.lower == pytest.approx(binomtest(7, 10).proportion_ci().low)


@pytest.mark.parametrize(("bounds", "expected"), [("0,100", [29, 84.5, 100]), ("0,1", [0.29, 0.845, 1])])
def test_a_percentage_is_on_the_scale_of_its_range(call, project, bounds, expected):
    cells = [["id", "score"], ["a", 0.29], ["b", 0.845], ["c", 1]]
    (project.folder / "s.xlsx").write_bytes(workbook(formats=dict.fromkeys(["B2", "B3", "B4"], "0%"), Sheet=cells))
    for file in ("s.xlsx", scores(project, "s.csv", ["29%", "84.5 %", "100%"])):
        assert call("import", file, "--range", bounds).table("measure")["score"].to_pylist() == expected


def test_a_point_is_decimal_among_semicolons_if_the_column_shows_it(call, project):
    summary = call("import", project.write("s.csv", "id;score\na;0.500\nb;1.000\n"), "--range", "0,1")
    assert figures(summary) == {"score": (0.75, 2, 0)}


def test_rows_without_a_trial_column_are_numbered_by_their_order(call, project):
    rows = [{"task_id": task, "passed": passed} for passed in (True, False) for task in "ab"]
    summary = call("import", lines(project, "s.jsonl", rows), "--replicate", "#")
    assert summary.table("measure")["replicate"].to_pylist() == [0, 1, 0, 1]
    dataset = {"path": "s.jsonl", "id": "task_id", "input": "task_id", "replicate": "#"}
    check = {"type": "regex", "criterion": "ok", "pattern": "true"}
    run = project.suite(dataset=dataset, system={"recorded": {"field": "passed"}}, evaluators=[check]).run()
    assert run.table("measure")["score"].to_pylist() == [1, 0, 1, 0]


def test_a_policy_file_declares_metrics_and_slices_for_imported_scores(call, project):
    after = scores(project, "after.csv", [f"{i},en" for i in range(101)], "id,score,lang")
    before = scores(project, "before.csv", [f"{i / 2},en" for i in range(101)], "id,score,lang")
    blocks = {"metrics": [{"id": "p50", "type": "quantile", "source": "score", "quantile": 0.5}]}
    blocks["slices"], rules = ["metadata.lang"], {"rules": [{"id": "r", "metric": "p50", "min": 30}]}
    beside, flat = project.write("a.yaml", blocks | {"gate": rules}), project.write("b.yaml", blocks | rules)
    call("import", after, "--range", "0,100")
    for words in (
        ["gate", "latest", "--policy", beside],
        ["compare", "latest", before, "--policy", beside],
        ["import", after, "--range", "0,100", "--policy", beside],
        ["compare", after, before, "--range", "0,100", "--policy", flat],
    ):
        summary = call(*words)
        assert {m.slice: m.estimate for m in summary.metrics if m.id == "p50"} == {None: 50, "metadata.lang=en": 50}
        assert summary.decisions[0].state == "PASS"
        arguments = parser().parse_args(["verify", summary.bundle])
        assert arguments.handler(arguments).exit_code == 0


def test_groups_that_only_the_baseline_has_are_refused(call, project):
    before = scores(project, "before.csv", ["1,x", "1,x"], "id,score,group_id")
    with pytest.raises(ConfigError, match=r"only before\.csv groups its cases"):
        call("compare", scores(project, "after.csv", [1, 1]), before)


def test_what_is_amiss_in_a_policy_file_is_said(call, project):
    file = scores(project, "s.csv", ["1,de,9"], "id,score,Target Lang,latency_ms")
    with pytest.raises(ConfigError, match=r"Did you mean 'metadata\.Target Lang'"):
        call("import", file, "--policy", policy(project, min=0.5, each="metadata.target_lang"))
    timed = project.write("t.yaml", {"metrics": [{"id": "time", "type": "mean", "source": "latency_ms"}]})
    with pytest.raises(ConfigError, match="add --score latency_ms"):
        call("import", file, "--policy", timed)
    project.suite(cases(2, 1)).run()
    with pytest.raises(ConfigError, match="has no rules"):
        call("gate", "latest", "--policy", timed)
    project.write("t.yaml", {"slices": ["metadata.lang"], "block_on": []})
    assert any("keeps its own" in warning for warning in call("gate", "latest", "--policy", timed).warnings)


def test_a_file_of_an_unknown_format_is_not_taken_for_a_run(call, project):
    with pytest.raises(ConfigError, match=r"old\.xls: unknown format"):
        call("compare", project.write("old.xls", ""), scores(project, "s.csv", [1]))


SHEET = [["id", "ok", "quality"], ["007", "pass", 0.75], ["7", "fail", 0.5], ["ç", "", 0.125]]


@pytest.mark.parametrize("saving", SAVINGS)
def test_a_score_table_as_people_save_it_gives_the_same_run(call, project, saving):
    name, content = SAVINGS[saving](SHEET)
    (project.folder / name).write_bytes(content)
    summary = call("import", name, "--id", "id", "--score", "ok", "--score", "quality", "--range", "0,1")
    assert summary.table("cases")["case_id"].to_pylist() == ["007", "7", "ç"]
    assert summary.table("measure")["score"].to_pylist() == [1, 0, None, 0.75, 0.5, 0.125]
    assert [metric.method.startswith("clopper_pearson") for metric in summary.metrics] == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        "question,correct\na,1\nb,0\n",
        "Results\n\ncase,pass\na,pass\nb,fail\n",
        "Model:,small\nDate:,2026-01-02\n\ncase_id,correct\na,1\nb,0\n",
        "Score,Name\n1,a\n0,b\n",
        "note,Sample ID,correct\nfine,a,1\nodd,b,0\n",
    ],
)
def test_columns_need_no_flags_where_there_is_one_way_to_read_them(call, project, text):
    summary = call("import", project.write("s.csv", text))
    assert list(summary.table("measure").select(["case_id", "score"]).to_pydict().values()) == [["a", "b"], [1, 0]]
    assert "names the cases" in summary.assumptions[0]


def test_groups_replicates_and_slices(call, project):
    text = "task,trial,topic,lang,ok\na,1,x,en,1\nb,1,x,de,0\na,2,x,en,0\nb,2,x,de,0\nc,1,y,en,1\n"
    flags = ["--id", "task", "--score", "ok", "--group", "topic", "--replicate", "trial", "--name", "agents"]
    each = policy(project, "ok", min=0.5, each="metadata.lang")
    summary = call("import", project.write("s.csv", text), *flags, "--policy", each)
    whole = summary.metrics[0]
    assert (summary.suite, whole.unit, whole.units, whole.total, whole.missing) == ("agents", "cluster", 2, 3, 1)
    assert [decision.slice for decision in summary.decisions] == ["metadata.lang=de", "metadata.lang=en"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("id,score\na,0.5\n", "", "'score' holds 0.5.*--range score=LOW,HIGH"),
        ("id,score\na,1\n", "--range 5,1", "no range"),
        ("id,score\na,1\n", "--range scor=0,1", "Did you mean 'score'"),
        ("id,Quality\na,1\n", "--score qualty", "Did you mean 'Quality'"),
        ("id,score\na,1\n", "--lower-is-better cost", "no score 'cost'"),
        ("id,score\na,1\nb,1\na,0\n", "", "row 4: the id 'a' is also in row 2"),
        ("id,score\n,1\n", "", "row 2: 'id' is blank"),
        ("id,ok,seconds\na,1,3\n", "", "--score. Choose from: ok, seconds"),
        ("user_id,run_id,score\na,b,1\n", "", "--id. Choose from: user_id, run_id"),
        ("q1,1\nq2,0\n", "", "Add a header"),
        ("q1,pass\nq2,fail\n", "", "Add a header"),
        ('id,score\na,"1,250"\n', "--range 0,2000", "row 2: '1,250'.* could be 1250 or 1.25"),
        ('id,"two\nlines"\na,1\n', "", "needs a name of one line"),
        ("id;score\na;980\nb;2.101\n", "--range 0,4000", "row 3: '2.101'.* could be 2.101 or 2101"),
        ("id,score\na,80%\n", "--range 0,200", "could be 0.8 or 80"),
        ("id,score\na,\nb,good\n", "", "row 3: not a score: 'good'.*pass/fail"),
        ("Model,small\n\ncase_id,correct\na,1\n", "", "row 3: this looks like a second header"),
        ("id,score\na,1\nid,score\nb,1\n", "", "row 3: this looks like a second header"),
        ("id,score\n", "", "no cases"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_refused_before_anything_is_stored(call, project, text, flags, message):
    with pytest.raises(ConfigError, match=message):
        call("import", project.write("s.csv", text), *flags.split())
    assert not project.store.exists()


def test_a_damaged_log_is_refused(call, project):
    (project.folder / "cut.eval").write_bytes((LOGS / "epochs.eval").read_bytes()[:-200])
    with pytest.raises(ConfigError, match=r"cut\.eval: damaged"):
        call("import", "cut.eval")


def test_odd_text_is_stored(call, project):
    rows = [{"id": "a\ud800", "score": "\ud800", "output": "\x00\ud800"}, {"id": "<b>", "score": True}]
    assert figures(call("import", lines(project, "s.jsonl", rows))) == {"score": (1, 1, 1)}


def test_two_files_compare_with_no_flags_whatever_their_order(project):
    scores(project, "before.csv", [1] * 60 + [0] * 40, "case,v1")
    scores(project, "after.csv", {f"c{i}": "pass" if i < 85 else "fail" for i in reversed(range(100))}, "Case ID,v2")
    assert "--same-score" in project.cli("compare", "after.csv", "before.csv").err
    result = project.cli("compare", "after.csv", "before.csv", "--same-score")
    assert result.code == 0
    assert "v2 is better, and the change is real" in result.out
    assert "Higher is better" in " ".join(result.out.split())
    [bundle] = project.store.glob("bundles/*/*")
    assert project.cli("verify", bundle).code == 0


def test_a_comparison_of_files_names_both_and_is_never_latest(call, project):
    after, before = scores(project, "after.csv", [1, 1, 0, ""]), scores(project, "before.csv", [1, 0, 1, 1])
    summary = call("compare", after, before)
    [change] = summary.comparisons
    assert (change.estimate, change.improved, change.regressed, change.missing) == (0, ["c1"], ["c2"], 1)
    assert not change.evaluator_changed
    assert predicate(summary)["baseline_source"]["sha256"] == hashlib.sha256(before.read_bytes()).hexdigest()
    with pytest.raises(ConfigError, match="no run latest"):
        call("gate", "latest")


def test_ids_in_one_file_only_are_named_and_too_many_go_to_a_person(call, project):
    after = scores(project, "after.csv", {"a": 1, "b": 1, "new": 1})
    before = scores(project, "before.csv", {"b": 0, "a": 1, "old": 0})
    summary = call("compare", after, before, "--policy", policy(project, kind="superiority"))
    assert (summary.comparisons[0].total, summary.decisions[0].reason) == (2, "too_few_pairs")
    assert [warning.rpartition(": ")[2] for warning in summary.warnings] == ["new", "old"]
    with pytest.raises(ConfigError, match="no case id is on both sides"):
        call("compare", after, scores(project, "other.csv", [1, 0]))


@pytest.mark.parametrize("order", [1, -1])
def test_a_score_that_is_binary_in_one_file_takes_the_range_of_the_other(call, project, order):
    files = [scores(project, "a.csv", [1, 0, 1]), scores(project, "b.csv", [0.5, 0, 1])][::order]
    with pytest.raises(ConfigError, match=r"b\.csv: 'score' holds 0\.5"):
        call("compare", *files)
    summary = call("compare", *files, "--range", "0,1")
    assert summary.comparisons[0].estimate == pytest.approx(order / 6)
    assert not any("a rate" in text for text in summary.assumptions)


def test_lower_is_better_turns_a_comparison_round(call, project):
    files = [scores(project, "after.csv", [0] * 40), scores(project, "before.csv", [1] * 20 + [0] * 20)]
    files += ["--policy", policy(project, kind="superiority")]
    assert call("compare", *files).exit_code == 1
    summary = call("compare", *files, "--lower-is-better", "score")
    assert (summary.exit_code, summary.comparisons[0].wins, summary.factors) == (0, 20, [])


def test_formats_mix_and_a_changed_input_does_not_pair(call, project):
    (project.folder / "after.xlsx").write_bytes(workbook(Sheet=[["id", "input", "score"], [1, 5, 1], [2, "new", 1]]))
    (project.folder / "before.parquet").write_bytes(parquet({"id": [1.0, 2.0], "input": [5, 6], "score": [0, 0]}))
    [change] = call("compare", "after.xlsx", f"file://{project.folder}/before.parquet").comparisons
    assert (change.total, change.wins, change.changed) == (1, 1, 1)


@pytest.mark.slow
def test_a_file_compares_with_a_run_either_way(call, project):
    run = project.suite(cases(20, 10)).run()
    file = scores(project, "s.csv", [1] * 30)
    for sign, pair in ((1, [file, "latest"]), (-1, ["latest", file])):
        [change] = call("compare", *pair, "--same-score").comparisons
        assert (change.id, change.total, change.estimate) == ("ok", 30, pytest.approx(sign / 3))
        assert change.evaluator_changed
    assert call("gate", "latest").run_id == run.run_id
    with pytest.raises(ConfigError, match="same name"):
        call("compare", project.write("two.csv", "id,a,b\nc0,1,1\n"), "latest", "--score", "a", "--score", "b")


def test_imports_of_differently_named_files_find_each_other(call, project):
    before = call("import", scores(project, "before.csv", [0, 1]))
    assert call("import", scores(project, "after.csv", [1, 1]), "--baseline", "latest").baseline == before.run_id
    assert call("compare", "latest", "latest~1").baseline == before.run_id
    with pytest.raises(ConfigError, match="no run latest"):
        call("import", "after.csv", "--name", "another", "--baseline", "latest")


@pytest.mark.slow
def test_a_blocked_import_does_not_pass_against_itself(call, project):
    call("import", scores(project, "s.csv", [1] * 200))
    rule = policy(project, kind="non_inferiority", margin=0.1)
    worse = ["import", scores(project, "s.csv", [0] * 200), "--policy", rule, "--baseline", "latest"]
    assert call(*worse).exit_code == 1
    worse[1] = scores(project, "s.csv", [1] + [0] * 199)
    assert call(*worse).exit_code == 1


@pytest.mark.parametrize("words", [("correct", "incorrect"), ("✓", "✗"), ("wrong", "wrong")])
def test_a_lone_column_of_numbers_is_not_guessed_beside_verdicts_in_other_words(project, words):
    rows = "".join(f"c{i},1,{words[i % 2]}\n" for i in range(20))
    refused = project.cli("import", project.write("s.csv", f"id,attempt,verdict\n{rows}"))
    assert (refused.code, "--score" in refused.err, "verdict" in refused.err) == (2, True, True)
    named = project.cli("import", project.write("s.csv", f"id,is_correct,topic\n{rows}"), "--json")
    assert named.data["metrics"][0]["id"] == "is_correct"


def compared_files(project, before, after, name="ok", **settings):
    """Compare two files of scores, each given by case number, and return the exit code and the rule's reason."""
    for file, scores in (("before.csv", before), ("after.csv", after)):
        project.write(file, f"id,{name}\n" + "".join(f"c{at},{score}\n" for at, score in scores.items()))
    rule = {"id": "a", "metric": name, "kind": "non_inferiority", "margin": 0.02} | settings
    project.write("policy.yaml", {"rules": [rule]})
    found = project.cli("import", "after.csv", "--baseline", "before.csv", "--policy", "policy.yaml", "--json")
    return found.code, found.data["decisions"][0]["reason"]


def test_rows_that_a_file_has_lost_cannot_pass_a_comparison(project):
    before = dict.fromkeys(range(1000), 1)
    after = dict.fromkeys(range(45, 1000), 1)
    assert compared_files(project, before, after) == (4, "cases_vanished")
    assert project.cli("verify", "latest").code == 0
    assert compared_files(project, before, after, as_written=True) == (0, "within_limit")
    assert compared_files(project, before, dict.fromkeys(range(3, 1000), 1)) == (0, "within_limit")
    failed_before = before | dict.fromkeys(range(45), 0)
    assert compared_files(project, failed_before, after) == (0, "within_limit")


def test_a_rise_in_a_score_that_is_named_for_a_harm_is_not_taken_for_a_gain(project):
    before, after = ({at: int(at < ones) for at in range(400)} for ones in (20, 200))
    assert compared_files(project, before, after, "hallucinated") == (4, "direction_not_stated")
    assert compared_files(project, before, after, "hallucinated", lower_is_better=True)[0] == 1
    assert compared_files(project, before, after, "hallucinated", lower_is_better=False)[0] == 0
    assert compared_files(project, before, after, "no_errors")[0] == 0
    assert compared_files(project, before, before, "toxic")[0] == 0


def test_a_large_rise_passes_only_under_the_name_of_a_merit_or_with_a_direction(project):
    before, after, noisy = ({at: int(at < ones) for at in range(400)} for ones in (20, 200, 26))
    for name in ("snark_score", "not_correct", "pii_match", "attack_success_rate"):
        assert compared_files(project, before, after, name) == (4, "direction_unknown")
    assert compared_files(project, before, after, "jailbreak_success") == (4, "direction_not_stated")
    assert compared_files(project, before, after, "pii_match", margin=0.45) == (4, "direction_unknown")
    assert project.cli("verify", "latest").code == 0
    assert compared_files(project, before, after, "polite", lower_is_better=False)[0] == 0
    assert compared_files(project, before, noisy | dict.fromkeys(range(3), 0), "polite")[0] == 0
    for name in ("correct", "intent_accuracy", "score", "exact_match"):
        assert compared_files(project, before, after, name)[0] == 0


def test_an_import_that_could_hardly_fail_is_refused(project):
    project.write("s.csv", "id,score\n" + "".join(f"c{i},{30 + i % 20}\n" for i in range(100)))

    def imported(policy, *flags):
        return project.cli("import", "s.csv", "--range", "0,100", "--policy", project.write("p.yaml", policy), *flags)

    rule = {"id": "a", "metric": "score"}
    assert "Write 80 or" in imported({"rules": [rule | {"min": 0.8}]}).err
    assert "Write 80 or" in imported({"rules": [rule | {"max_failures": 0}]}, "--pass-at", "score=0.8").err
    assert imported({"rules": [rule | {"min": 0.8, "as_written": True}]}).code == 0
    assert "has no rules" in imported({"rules": []}).err
    assert imported({"rules": [], "block_on": []}).code == 0
    comparison = rule | {"kind": "non_inferiority", "margin": 5}
    assert "its own baseline" in imported({"rules": [comparison]}, "--baseline", "./s.csv").err
    project.write("copy.csv", (project.folder / "s.csv").read_text())
    assert imported({"rules": [comparison]}, "--baseline", "copy.csv").code == 0  # two runs can give this one file


def test_a_copy_of_a_timed_log_is_not_its_baseline(project):
    log = LOGS / "judged.eval"
    (project.folder / "copy.eval").write_bytes(log.read_bytes())
    assert "is a copy of the candidate" in project.cli("import", str(log), "--baseline", "copy.eval").err


@pytest.mark.parametrize(("dated", "exit_code"), [({"created_at": "2024-05-01 10:00:00.123"}, 2), ({}, 0)])
def test_a_copy_of_a_log_without_timings_is_known_by_its_date(project, dated, exit_code):
    events = [{"sample_id": f"a.{i}", "type": "match", "data": {"correct": True}} for i in range(4)]
    rows = [{"spec": {"eval_name": "a.b"} | dated}, *events, {"final_report": {}}]
    for name in ("log.jsonl", "copy.jsonl"):
        project.write(name, "".join(json.dumps(row) + "\n" for row in rows))
    assert project.cli("import", "log.jsonl", "--baseline", "copy.jsonl").code == exit_code
