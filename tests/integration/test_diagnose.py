"""`diagnose`: stored diagnoses, and interventions on a system with planted faults."""

import re
import shutil

import pytest
from support.models import FAIL, PASS, TOKENS, shown
from support.projects import ROOT, cases

import sevenlink
from sevenlink import cli
from sevenlink.errors import ConfigError

# A question is "FAULT number". The relevant passage is the number, which the labels write as text.
APP = """
import os

def log(stage, question):
    os.makedirs(folder := os.path.join(os.path.dirname(__file__), "site-packages"), exist_ok=True)  # it is not watched
    with open(os.path.join(folder, "calls.log"), "a+") as file:
        file.seek(0)
        earlier = file.read().splitlines().count(f"{stage} {question}")
        file.write(f"{stage} {question}\\n")
    return earlier

def retrieve(question, depth):
    log("retrieve", question)
    fault, number = question.split()
    found = [{"doc_id": f"x{i}", "text": "filler"} for i in range(depth + 5)]
    if fault == "CONTEXT_ASSEMBLY_LOSS":
        found[0]["text"] *= 16
    place = {"RETRIEVAL_MISS": depth, "RANKED_OUT": 3, "CONTEXT_ASSEMBLY_LOSS": 1}.get(fault, 0)
    found[place] = {"doc_id": int(number), "text": "the fact"}
    return found

def rerank(question, passages):
    return sorted(passages, key=lambda passage: passage["text"] != "the fact")

def generate(question, passages):
    earlier, fault = log("generate", question), question.split()[0]
    if fault == "MISSING" or (fault == "ERROR" and earlier) or "IS_DOWN" in os.environ:
        raise RuntimeError("the model is down")
    is_wrong = {"UNSTABLE": not earlier, "UNRESOLVED": len(passages) > 1}.get(fault, fault in ALWAYS_WRONG)
    return "right" if not is_wrong and any(passage["text"] == "the fact" for passage in passages) else "wrong"

ALWAYS_WRONG = ("GENERATION_FAILURE", "NO_GOLD_CONTEXT", "ERROR")
"""
RAG = {"retrieve": "app:retrieve", "generate": "app:generate", "depth": 6, "top_k": 3, "max_context_chars": 100}
FACTORS = ("UNSTABLE", "GENERATION_FAILURE", "RETRIEVAL_MISS", "RANKED_OUT", "CONTEXT_ASSEMBLY_LOSS", "UNRESOLVED")
GOLD = ("--intervention", "gold-context")
RERANK = ("--intervention", "reranker", "--reranker", "app:rerank")
CORRECT = {"type": "exact_match", "criterion": "ok", "expected_field": "answer"}


def plant(project, counts, **settings):
    rows = []
    for fault, count in counts.items():
        for i in range(count):
            gold = {"relevant": [{"doc_id": str(i), "grade": 1}], "gold_context": [{"doc_id": i, "text": "the fact"}]}
            expected = {"answer": "right", **({} if fault == "NO_GOLD_CONTEXT" else gold)}
            rows.append({"id": f"{fault}-{i}", "input": f"{fault} {i}", "expected": expected, "group_id": i % 3})
    project.write("app.py", APP)
    return project.suite(rows, **{"system": {"rag": RAG}, "evaluators": [CORRECT], "gate": {}} | settings)


def diagnose(project, *flags, run="latest"):
    """The command's handler, without a process of its own."""
    given = ["diagnose", run, "--direct", "--store", project.store, *flags]
    arguments = cli.parser().parse_args(list(map(str, given)))
    return arguments.handler(arguments)


def refusal(project, *flags):
    with pytest.raises(ConfigError) as refused:
        diagnose(project, *flags)
    return refused.value


def faults(document):
    """Per factor, the faults that were planted in its cases."""
    groups = document["factors"] + document["apart"]
    return {each["factor"]: {case_id.partition("-")[0] for case_id in each["case_ids"]} for each in groups}


def logged(project):
    return (project.folder / "site-packages/calls.log").read_text()


def test_every_failed_case_gets_its_planted_factor(project):
    planted = dict.fromkeys(FACTORS, 3) | {"RANKED_OUT": 25, "ERROR": 2, "NO_GOLD_CONTEXT": 1}
    run = plant(project, planted | {"FINE": 5, "MISSING": 1}).run()
    result = project.cli("diagnose", "latest", *GOLD, "--criterion", "ok", "--direct", "--json")
    found = result.data
    assert (result.code, found["parent"], faults(found)) == (0, run.run_id, {name: {name} for name in planted})
    groups = found["factors"] + found["apart"]
    assert {each["factor"]: (each["count"], len(each["case_ids"])) for each in groups} == {
        name: (count, count) for name, count in planted.items()
    }
    assert [each["basis"] for each in found["factors"]] == ["intervention"] * 2 + ["observation"] * 4
    (recovery,) = found["comparisons"]
    counts = [recovery[name] for name in ("total", "eligible", "observed", "missing", "wins", "losses", "units")]
    assert counts == [43, 42, 40, 2, 34, 0, 3]  # a case that passes by luck is no win
    assert recovery["lower"] < recovery["estimate"] < recovery["upper"]
    assert any("selected cases only" in text for text in found["assumptions"])
    assert f"--baseline {run.run_id}" in found["recommendation"][-1]["text"]

    screen = "\n".join(diagnose(project, run=found["run_id"]).lines)
    assert all(name in screen for name in planted)
    assert not re.search("cause|due to|leads? to|produce", screen, re.IGNORECASE)
    assert project.cli("verify", found["bundle"]).code == 0
    assert project.cli("gate", found["run_id"]).code == 2
    assert diagnose(project).data["run_id"] == run.run_id  # which is still the latest


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "recovered"),
    [
        (["top-k"], {"RANKED_OUT"}),
        (["top-k", "--top-k", "1"], {"UNRESOLVED"}),
        (["reranker", "--reranker", "app:rerank"], {"RANKED_OUT", "CONTEXT_ASSEMBLY_LOSS"}),
    ],
)
def test_each_intervention_works_on_its_own(project, flags, recovered):
    plant(project, dict.fromkeys(FACTORS, 1)).run()
    found = diagnose(project, "--intervention", *flags).data
    expected = {name: {name} for name in FACTORS if name != "GENERATION_FAILURE"}
    assert faults(found) == expected | {"UNRESOLVED": {"UNRESOLVED", "GENERATION_FAILURE"}}
    assert set(found["comparisons"][0]["improved"]) == {f"{name}-0" for name in recovered}


@pytest.mark.slow
def test_the_control_belongs_to_its_run_and_criterion_and_to_no_later_run(project):
    plant(project, {"UNSTABLE": 2, "RANKED_OUT": 2}, evaluators=[CORRECT, CORRECT | {"criterion": "too"}]).run()

    def made(criterion, *flags):
        before = logged(project)
        calls = diagnose(project, "--criterion", criterion, *flags).data["calls"]["system"]["made"]
        assert logged(project).removeprefix(before).count("generate") == calls
        return calls

    assert [made("ok", *GOLD), made("ok", *GOLD), made("ok", "--intervention", "top-k")] == [8, 0, 4]
    assert made("too", *GOLD) == 8
    shutil.rmtree(project.store / "cache" / "nodes")
    assert made("ok", *GOLD) == 0
    again = project.run()
    assert (again.calls["system"].made, again.metrics[0].estimate) == (0, 0)
    assert made("ok", *GOLD) == 8
    assert project.suite(system={"rag": RAG | {"top_k": 6}}).run().calls["generate"].made == 4


def test_the_control_has_the_seeds_of_the_run_and_replicates_count_as_one_case(project):
    app = """
        def retrieve(question, depth):
            return [{"doc_id": 0, "text": "the fact"}]

        def generate(question, passages, config):
            return "right" if config["seed"] % 3 == 0 else f"wrong {config['seed']}"
        """
    expected = {"answer": "right", "gold_context": [{"doc_id": 0, "text": "the fact"}]}
    project.write("app.py", app)
    rows = [{"id": i, "input": "the same", "expected": expected} for i in range(30)]
    project.suite(dataset={"path": "cases.jsonl", "repeats": "independent"})
    run = project.suite(rows, system={"rag": RAG}, evaluators=[CORRECT], replicates=2).run()
    found = diagnose(project, *GOLD).data
    summary = type(run).model_validate(found)
    assert summary.table("control_observe")["output"] == summary.table("observe")["output"]
    stored = {each.factor: each.count for each in run.factors}
    counts = {"UNSTABLE": stored["UNSTABLE"], "GENERATION_FAILURE": stored["MISMATCH"] - stored["UNSTABLE"]}
    assert {each["factor"]: each["count"] for each in found["factors"]} == counts
    assert f"{counts['UNSTABLE']} pass in at least one" in found["headline"]
    assert found["comparisons"][0]["units"] == stored["MISMATCH"] < 30


def test_an_evaluator_that_failed_a_case_by_chance_is_asked_again(project):
    project.write(
        "judge.py", "from app import log\n\ndef moody(question, output):\n    return bool(log('x', question))"
    )
    plant(project, {"FINE": 2}, evaluators=[{"type": "python", "criterion": "ok", "callable": "judge:moody"}]).run()
    assert faults(diagnose(project, *GOLD).data) == {"UNSTABLE": {"FINE"}}


@pytest.mark.parametrize(
    ("file", "old", "new", "reason", "words"),
    [
        ("app.py", "depth + 5", "depth + 6", "system_changed", "app.py"),
        ("suite.yaml", '"top_k": 3', '"top_k": 2', "system_changed", "top_k"),
        ("../outside.txt", "one", "two", "system_changed", "outside.txt"),
        ("suite.yaml", '"exact_match"', '"contains"', "evaluator_changed", "ok"),
    ],
)
def test_what_has_changed_since_the_run_is_refused(project, file, old, new, reason, words):
    plant(project, {"RANKED_OUT": 1})
    outside = project.write("../outside.txt", "one")
    project.write("app.py", APP.replace('log("retrieve", question)', f"open({str(outside)!r}).close()"))
    project.run()
    project.write(file, (project.folder / file).read_text().replace(old, new))
    before, refused = logged(project), refusal(project, *GOLD)
    assert (refused.reason, logged(project)) == (reason, before)
    assert words in refused.message


def test_a_reranker_that_is_written_after_the_run_is_no_change(project):
    plant(project, {"RANKED_OUT": 1}).run()
    project.write("more.py", "def backwards(question, passages):\n    return passages[::-1]\n")
    assert diagnose(project, "--intervention", "reranker", "--reranker", "more:backwards").data["comparisons"][0][
        "wins"
    ]


def test_the_suite_is_found_beside_its_store_or_by_its_flag(project, tmp_path):
    plant(project, {"RANKED_OUT": 1}).run()
    moved = project.folder.rename(tmp_path / "moved")
    project.store = moved / ".sevenlink"
    assert diagnose(project, *GOLD).exit_code == 0
    project.store = project.store.rename(tmp_path / "store")
    assert refusal(project, *GOLD).reason == "suite_not_found"
    assert diagnose(project, *GOLD, "--suite", moved).data["calls"]["system"] == {"made": 0, "reused": 2, "checked": 0}


def test_with_a_remote_store_the_suite_is_found_from_the_working_directory(project, monkeypatch):
    project.store = f"memory://{project.folder}"
    monkeypatch.chdir(project.folder)
    plant(project, {"RANKED_OUT": 1}).run()
    assert faults(diagnose(project, *GOLD).data) == {"RANKED_OUT": {"RANKED_OUT"}}


def test_an_outage_is_exit_5_and_names_no_factor(project, monkeypatch):
    plant(project, {"RANKED_OUT": 3}).run()
    with monkeypatch.context() as patch:
        patch.setenv("IS_DOWN", "1")
        found, lines, code = diagnose(project, *GOLD)
    assert (code, found["status"], found["factors"], found["comparisons"]) == (5, "RUN_ERROR", [], [])
    assert "the model is down" in " ".join(lines)
    assert faults(diagnose(project, *GOLD).data) == {"RANKED_OUT": {"RANKED_OUT"}}


def test_a_quota_covers_both_arms_and_only_new_calls(project):
    plant(project, {"RANKED_OUT": 3}, quota={"calls_per_run": 5}).run()
    assert refusal(project, *GOLD).reason == "quota_calls_per_run"
    assert diagnose(project.suite(quota={"calls_per_run": 6}), *GOLD).exit_code == 0
    assert diagnose(project.suite(quota={"calls_per_run": 0}), *GOLD).exit_code == 0


@pytest.mark.slow
def test_a_judge_that_is_down_or_over_budget_names_no_factor(project, model):
    outage = []
    judge = model(lambda request: (500, {}) if outage else PASS if "the fact" in shown(request)["context"] else FAIL)
    evaluators = [{"type": "groundedness_judge", "criterion": "ok", **judge.settings}]
    plant(project, {"RANKED_OUT": 4}, evaluators=evaluators, concurrency={"judge": 1}).run()
    outage.append(True)
    found = diagnose(project, *GOLD).data
    assert (found["exit_code"], found["reason"], found["factors"]) == (5, "nothing_measured", [])
    outage.clear()
    found = diagnose(project.suite(budget={"tokens": 6 * TOKENS}), *GOLD).data
    assert (found["exit_code"], found["status"], found["factors"]) == (5, "PARTIAL", [])
    assert project.cli("verify", found["bundle"]).code == 0
    found = diagnose(project, *GOLD).data
    assert (faults(found), found["calls"]["evaluators"]) == (
        {"RANKED_OUT": {"RANKED_OUT"}},
        {"made": 2, "reused": 6, "checked": 0},
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "flags"),
    [
        ({}, GOLD),
        ({"of": "context"}, GOLD),
        ({}, ("--intervention", "top-k")),
        ({"of": "context", "k": 2}, ("--intervention", "top-k")),
        ({"of": "retrieved"}, RERANK),
    ],
)
def test_an_intervention_that_cannot_test_a_list_of_documents_is_refused(project, settings, flags):
    plant(project, {"RANKED_OUT": 1}, evaluators=[{"type": "mrr", "criterion": "ok", **settings}]).run()
    assert refusal(project, *flags).reason == "untestable"
    assert "gold-context" not in " ".join(diagnose(project).lines)


@pytest.mark.parametrize(("of", "cut"), [("ranked", "RANKED_OUT"), ("context", "CONTEXT_ASSEMBLY_LOSS")])
def test_factors_respect_the_list_that_is_scored(project, of, cut):
    planted = {"RETRIEVAL_MISS": 1, "CONTEXT_ASSEMBLY_LOSS": 1}
    plant(project, planted, evaluators=[{"type": "mrr", "criterion": "ok", "of": of}]).run()
    found = diagnose(project, *RERANK).data
    assert faults(found) == {"RETRIEVAL_MISS": {"RETRIEVAL_MISS"}, cut: {"CONTEXT_ASSEMBLY_LOSS"}}
    assert found["comparisons"][0]["wins"] == 1


def test_recall_needs_every_relevant_passage_retrieved(project):
    plant(project, {"FINE": 1}, evaluators=[{"type": "recall", "criterion": "ok"}])
    project.suite([{"id": "HALF-0", "input": "FINE 0", "expected": {"relevant": [0, 9]}}]).run()
    assert faults(diagnose(project, *RERANK).data) == {"RETRIEVAL_MISS": {"HALF"}}


@pytest.mark.parametrize(("fault", "times"), [("GENERATION_FAILURE", 1), ("RETRIEVAL_MISS", 0)])
def test_advice_points_at_the_generator_if_failures_outlast_the_gold_context(project, fault, times):
    plant(project, {fault: 2}).run()
    steps = diagnose(project, *GOLD).data["recommendation"]
    assert sum("Look at the generator" in each["text"] for each in steps) == times


def test_a_generator_that_breaks_only_on_the_gold_context_is_no_outage(project):
    plant(project, {"RANKED_OUT": 2})
    project.write("app.py", APP.replace("    is_wrong =", "    passages[1]\n    is_wrong ="))
    project.run()
    found = diagnose(project, *GOLD).data
    assert (found["exit_code"], found["reason"]) == (5, "treatment_failed")
    assert "expected.gold_context" in found["recommendation"][0]["text"]


@pytest.mark.parametrize("planted", [{"FINE": 2}, {"NO_GOLD_CONTEXT": 2}])
def test_with_no_case_to_run_again_nothing_is_called(project, planted):
    plant(project, planted).run()
    before, found = logged(project), diagnose(project, *GOLD).data
    assert (found["exit_code"], found["factors"], found["comparisons"], logged(project)) == (0, [], [], before)
    assert sum(each["count"] for each in found["apart"]) == planted.get("NO_GOLD_CONTEXT", 0)
    assert project.cli("verify", found["bundle"]).code == 0


def test_a_wrong_call_is_refused(project):
    plant(project, {"RANKED_OUT": 1}, evaluators=[CORRECT, CORRECT | {"criterion": "too"}]).run()
    for flags, reason in {
        "--intervention top-k": "usage",
        "--criterion okay": "no_such_criterion",
        "--criterion ok --top-k 5": "usage",
        "--criterion ok --intervention top-k --top-k 0": "usage",
        "--criterion ok --intervention top-k --top-k 3": "no_change",
        "--criterion ok --intervention reranker": "usage",
        "--criterion ok --intervention reranker --reranker app:absent": "function_not_found",
    }.items():
        assert refusal(project, *flags.split()).reason == reason


def test_any_run_has_a_stored_diagnosis_but_an_intervention_needs_stages(project):
    assert project.suite(cases(5, 30, 2)).run().exit_code == 1
    found, _, code = diagnose(project, "--criterion", "ok")
    assert (code, [len(each["case_ids"]) for each in found["factors"] + found["apart"]]) == (0, [30, 2])
    result = project.cli("diagnose", "latest", *GOLD, "--json")
    assert (result.code, result.data["error"]["reason"]) == (2, "no_stages")


def xquad(project):
    run = sevenlink.run(ROOT / "suites" / "xquad", store=project.store, direct=True)
    assert (run.exit_code, run.metrics[0].observed, run.metrics[0].units) == (0, 1190, 48)
    return run


def test_xquad_runs_in_arabic(project, public_data, monkeypatch):
    monkeypatch.setenv("XQUAD_LANGUAGE", "arabic")
    assert re.search("[\u0621-\u064a]", xquad(project).table("observe")["output"][0].as_py())


def test_all_interventions_run_on_xquad(project, public_data):
    metric = xquad(project).metrics[0]
    for flags in (["gold-context"], ["top-k"], ["reranker", "--reranker", "app:rerank"]):
        found = diagnose(project, "--criterion", "answer_correct", "--intervention", *flags).data
        ids = [case_id for each in found["factors"] + found["apart"] for case_id in each["case_ids"]]
        assert len(ids) == len(set(ids)) == round(1190 * (1 - metric.per_case))
    again = diagnose(project, "--criterion", "answer_correct", *GOLD).data
    assert not any(calls["made"] for calls in again["calls"].values())
