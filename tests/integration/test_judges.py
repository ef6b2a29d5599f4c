"""A judge must earn the right to gate: validation, and the decisions that follow from it."""

import csv
import json
import subprocess
import sys

import pytest
from support.models import FAIL, KEY, PASS, command, export, fair, judged, label, outputs, save, shown, take, validate
from support.projects import COMMAND, ROOT, floor
from support.services import free_ports

from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete

both = pytest.mark.parametrize("provider", ["openai", "anthropic"])


def gate(project):
    return command(project, "gate", "latest")


def lenient(request):
    """Passes every good output, and two bad ones in five."""
    kind, number = shown(request)["output"].split()
    return PASS if kind == "good" or int(number) % 5 < 2 else FAIL


def test_gpt4_on_nq301(project, model, public_data):
    def table(name):
        with (public_data / "nq301" / f"NQ301_{name}.tsv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file, delimiter="\t"))

    replies, people = {(row["Question"], row["Model answer"]): row["gpt-4"] for row in table("gpt-4")}, table("human")
    judge = model(lambda request: replies.get((shown(request)["input"], shown(request)["output"]), (500, {})))
    rows = [{"id": i, "input": row["Question"], "answer": row["Model answer"]} for i, row in enumerate(people)]
    patterns = {
        "pass_pattern": r"^(Yes|(The c|C)andidate is partially correct)",
        "fail_pattern": r"^No|^The candidate('s| does| provides)",
    }
    judged(project, judge, rows, floor(0.35), **patterns).suite(
        dataset={"path": "cases.jsonl", "repeats": "independent"}
    )
    before = project.cli("run", "suite.yaml", "--direct", "--json")
    assert (before.code, before.data["decisions"][0]["reason"]) == (4, "judge_not_validated")
    assert before.data["metrics"][0]["missing"] == 3  # two blank verdicts, and an answer that GPT-4 was not shown
    asked = len(judge.requests)

    path = save(project, [{"case_id": i, "label": row["Acceptable?"]} for i, row in enumerate(people)])
    assert take(project, path)["imported"] == 1490
    found = validate(project)
    assert (found["state"], found["missing"], found["drawn"]) == ("validated", 3, 1489)
    assert found["measures"]["agreement"]["estimate"] == pytest.approx(0.847, abs=0.002)
    assert found["measures"]["kappa"]["estimate"] == pytest.approx(0.693, abs=0.003)
    (decision,) = gate(project)["decisions"]
    assert (decision["state"], decision["method"], len(judge.requests)) == ("PASS", "labels_alone@1", asked)
    assert decision["lower"] < 816 / 1490 < decision["upper"]

    judged(project, judge, [row | {"group_id": row["input"]} for row in rows], floor(0.35), **patterns).run()
    clustered = validate(project)["measures"]
    assert clustered["per_case_agreement"]["estimate"] == found["measures"]["agreement"]["estimate"]
    assert clustered["agreement"]["estimate"] == pytest.approx(0.862, abs=0.002)


@pytest.mark.slow
def test_the_example_from_first_run_to_verified_bundle(project):
    env = {"LLM_URL": f"http://127.0.0.1:{free_ports(1)[0]}/v1"}
    command(project, "init", project.folder / "example", "--example", "judge")
    serving = [sys.executable, "example/stand_in.py", COMMAND, "run", "example", "--direct"]
    first = subprocess.run(serving, cwd=project.folder, env=env, capture_output=True, text=True)
    assert (first.returncode, "labels export" in first.stdout) == (4, True), first.stderr
    which = ("--criterion", "answer_correct")
    assert project.cli("labels", "import", "example/example-labels.csv", "--run", "latest", *which).code == 0
    found = project.cli("judges", "validate", "latest", *which)
    assert found.code == 0
    assert "australia: people fail, judge pass: The capital is Sydney, not Canberra." in found.out
    after = gate(project)
    assert (after["action"], after["decisions"][0]["as_judged"]) == ("ALLOW", 0.84)
    assert after["decisions"][0]["estimate"] == pytest.approx(0.82)
    assert project.cli("verify", after["bundle"]).code == 0


@pytest.mark.slow
@both
def test_a_lenient_judge_that_clears_the_bar_passes_no_bad_system(project, model, provider):
    judged(project, model(lenient, provider), outputs(350, 150)).run()
    label(project)
    found = validate(project)
    assert (found["state"], len(found["disagreements"])) == ("validated", 60)
    assert found["measures"]["bias"]["estimate"] == pytest.approx(0.12)
    (decision,) = gate(project)["decisions"]
    assert (decision["as_judged"], decision["estimate"]) == pytest.approx((0.82, 0.70))
    assert decision["state"] != "PASS"


@pytest.mark.slow
@both
def test_a_judge_that_passes_everything_is_not_validated(project, model, provider):
    judge = model(lambda _: PASS, provider)
    judged(project, judge, outputs(19, 1)).run()
    label(project)
    found = validate(project)
    assert (found["state"], found["exit_code"], gate(project)["exit_code"]) == ("undecided", 3, 3)
    assert [(each["label"], each["more"]) for each in found["needed"]] == [("fail", 5)]
    assert judged(project, judge, outputs(19, 6)).run().exit_code == 4
    assert label(project)["imported"] == 5
    assert (validate(project)["state"], validate(project)["exit_code"]) == ("ruled_out", 1)
    assert "Change the rubric" in judged(project, judge, outputs(20, 6)).run().recommendation[0].text


def test_more_labels_are_no_remedy_for_a_judge_that_often_gives_no_verdict(project, model):
    judge = model(lambda request: "{}" if shown(request)["output"][-1] in "01234" else fair(request))
    judged(project, judge, outputs(10, 10)).run()
    label(project)
    found = validate(project)
    assert (found["state"], found["missing"], found["measures"]["agreement"]["estimate"]) == ("undecided", 10, 1)
    assert [each["more"] for each in found["needed"]] == [None] * 3


@pytest.mark.slow
def test_the_policy_sets_the_bar(project, model):
    judged(project, judge := model(fair), outputs(10, 10)).run()
    assert (validate(project)["state"], validate(project)["exit_code"]) == ("unlabelled", 3)
    label(project)
    assert validate(project)["state"] == "validated"
    strict = project.write("strict.yaml", floor(judge_bar={"min_agreement": 0.95}))
    assert [(each["label"], each["more"]) for each in validate(project, "--policy", strict)["needed"]] == [(None, 52)]
    judged(project, judge, outputs(11, 10)).run()  # with one unlabelled output, the rule rests on the judge
    assert command(project, "gate", "latest", "--policy", strict)["exit_code"] == 4


@pytest.mark.slow
def test_a_new_rubric_is_validated_on_the_labels_of_an_earlier_run(project, model):
    judge = model(fair)
    judged(project, judge, outputs(15, 15)).run()
    label(project)
    validate(project)
    assert judged(project, judge, outputs(30, 0, "new "), floor(0.01)).run().exit_code == 0
    assert validate(project)["calls"] == {"made": 0, "reused": 30, "checked": 0}
    assert judged(project, judge, gate=floor(0.01), rubric_text="Is it correct?").run().exit_code == 4
    assert validate(project, "--this-run-only")["state"] == "unlabelled"
    found = validate(project)
    assert (found["state"], found["from_other_runs"], found["calls"]["made"]) == ("validated", 30, 30)
    assert all("Is it correct?" in request.body["messages"][0]["content"] for request in judge.requests[-30:])
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_judging_earlier_outputs_keeps_to_the_suites_limits_and_survives_an_outage(project, model):
    down = []
    judge = model(lambda request: (503, {}) if down else fair(request))
    judged(project, judge, outputs(15, 15)).run()
    label(project)
    judged(project, judge, ["good one"], model="another").suite(quota={"calls_per_run": 29}).run()
    with pytest.raises(ConfigError, match="30 calls"):
        validate(project)
    project.suite(quota={}, budget={"tokens": 300}, concurrency={"judge": 1}).run()
    down.append(True)
    with pytest.raises(RunIncomplete, match="HTTP 503"):
        validate(project)
    down.clear()
    with pytest.raises(RunIncomplete, match="budget"):
        validate(project)
    assert not (project.store / "validations").exists()
    assert validate(project)["calls"] == {"made": 10, "reused": 20, "checked": 0}


@pytest.mark.slow
def test_earlier_outputs_are_judged_with_the_secrets_that_the_suite_refers_to(project, model):
    judge = model(fair)
    judged(project, judge, outputs(1, 1)).run()
    label(project)
    judged(project, judge, ["good one"], headers={"Authorization": "Token typed-into-the-suite"}).run()
    with pytest.raises(ConfigError, match="typed into the suite"):
        validate(project)
    project.write("rubric.txt", "Is it correct?\r\n")
    settings = {"rubric_text": None, "rubric_file": "rubric.txt", "temperature": 0, "parameters": {"seed": None}}
    judged(project, judge, headers={"Authorization": "Token ${TEST_KEY}"}, **settings).run()
    assert validate(project)["calls"]["made"] == 2
    assert judge.requests[-1].headers.get_all("authorization") == [f"Token {KEY}"]


@pytest.mark.slow
def test_a_rate_that_the_measured_errors_cannot_explain_goes_to_a_person(project, model):
    def stern(request):
        return FAIL if shown(request)["output"].endswith(("0", "1", "2")) else fair(request)

    judge = model(stern)
    judged(project, judge, outputs(100, 100)).run()
    label(project)
    assert validate(project)["state"] == "validated"
    summary = judged(project, judge, ["good, says this output"] * 100).run()
    assert (summary.decisions[0].state, summary.decisions[0].reason) == ("MANUAL_REVIEW", "judge_errors_differ")
    assert "--this-run-only" in summary.recommendation[0].text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "labelled", "focus"), [((400, 100), (12, 12), "labels"), ((8, 2), (150, 150), "cases")]
)
def test_an_undecided_rule_says_whether_labels_or_cases_would_help(project, model, cases, labelled, focus):
    judge = model(fair)
    judged(project, judge, outputs(*labelled)).run()
    label(project)
    validate(project)
    summary = judged(project, judge, outputs(*cases), floor(0.74)).run()
    assert (summary.exit_code, summary.recommendation[0].focus) == (3, focus)


@pytest.mark.slow
def test_a_scale_is_validated_at_its_mark(project, model):
    judge = model(lambda request: json.dumps({"score": 4 if fair(request) == PASS else 2}))
    judged(project, judge, outputs(10, 10), floor(2), range=[1, 5], pass_at=4).run()
    label(project)
    assert validate(project)["state"] == "validated"
    (decision,) = gate(project)["decisions"]
    assert (decision["state"], decision["estimate"], decision["as_judged"]) == ("PASS", 3, None)
    assert judged(project, judge, outputs(10, 5, "new "), floor(2), range=[1, 5], pass_at=5).run().exit_code == 4
    assert validate(project)["state"] == "ruled_out"


@pytest.mark.slow
def test_the_replicates_of_one_case_are_one_cluster(project, model):
    project.write("app.py", "def answer(x, config):\n    return f'{x} {config[\"seed\"]}'")
    judged(project, model(fair)).suite([{"input": x} for x in ("good", "bad")], replicates=20)
    project.suite(system={"callable": "app:answer"}).run()
    assert label(project)["imported"] == 40
    assert validate(project)["state"] == "undecided"


@pytest.mark.slow
def test_each_suite_keeps_its_own_validation(project, model):
    judged(project, model(fair), outputs(10, 10), floor(0.01)).run()
    label(project)
    validate(project)
    other = project.suite(name="other").run()
    assert (other.judges[0].state, other.decisions[0].reason) == ("validated", "labels_not_drawn")
    vouched = project.suite(name="third", gate={"rules": [floor(0.01)["rules"][0] | {"as_written": True}]}).run()
    assert (vouched.exit_code, vouched.warnings) == (0, [])
    project.suite(name="other", gate=floor(0.01)).run()
    label(project, truth=lambda row: row["output"].startswith("bad"))
    assert project.run().judges[0].state == "ruled_out"
    assert validate(project)["state"] == "ruled_out"
    assert project.suite(name="demo").run().judges[0].state == "validated"


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["labels", "validations"])
def test_damaged_evidence_is_reported(project, model, folder):
    judged(project, model(fair), outputs(10, 10)).run()
    label(project)
    validate(project)
    (path,) = (project.store / folder).rglob("*.parquet")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(EvidenceError, match="damaged"):
        validate(project) if folder == "labels" else gate(project)


def test_the_judge_of_an_imported_run_can_be_validated(project):
    summary = command(project, "import", ROOT / "tests/fixtures/inspect/judged.eval")
    name = summary["judges"][0]["criterion"]
    which, path = ("--criterion", name), project.folder / "labels.csv"
    command(project, "labels", "export", "latest", *which, "--out", path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": "pass"} for row in csv.DictReader(file)]
    command(project, "labels", "import", save(project, rows), "--run", "latest", *which)
    found = command(project, "judges", "validate", "latest", *which)
    assert found["measures"]["hit_pass"]["estimate"] == summary["metrics"][0]["estimate"]
    decided = command(project, "gate", summary["run_id"])
    assert decided["judges"][0]["labels"] == len(rows) == summary["metrics"][0]["total"]


def grounded(request):
    return PASS if shown(request)["output"] in shown(request)["context"] else FAIL


@pytest.mark.slow
def test_groundedness_reads_the_context_of_a_rag_system(project, model):
    project.write(
        "app.py",
        """
        def retrieve(question, depth):
            return [{"doc_id": "d1", "text": "Rome is in Italy."}, {"doc_id": "d2", "text": "Oslo is in Norway."}]

        def generate(question, passages):
            return question
        """,
    )
    judge, rag = model(grounded), {"retrieve": "app:retrieve", "generate": "app:generate", "top_k": 1}
    judged(project, judge, type="groundedness_judge", rubric_text=None)
    summary = project.suite([{"input": "Rome"}, {"input": "Oslo"}], system={"rag": rag}).run()
    assert (summary.table("measure")["passed"].to_pylist(), summary.exit_code) == ([True, False], 4)
    assert [row["context"] for row in export(project)] == ["[d1] Rome is in Italy."] * 2
    label(project)
    assert project.suite(system={"rag": rag | {"depth": 5}}).run().calls["evaluators"].made == 0
    project.suite(system={"rag": rag | {"top_k": 2}}).run()
    assert validate(project)["from_other_runs"] == 2


def test_groundedness_reads_a_declared_field_of_other_systems(project, model):
    rows = [
        {"input": "a", "answer": {"text": "Rome", "sources": ["Rome is in Italy."]}},
        {"input": {"sources": "Oslo is in Norway."}, "answer": {"text": "Rome"}},
        {"input": "c", "answer": {"text": "Rome"}},
    ]
    settings = {"type": "groundedness_judge", "rubric_text": None, "field": "text"}
    summary = judged(project, model(grounded), rows, context_field="sources", **settings).run()
    assert summary.table("measure")["code"].to_pylist() == [None, "JUDGED_FAIL", "evaluator_no_context"]
    with pytest.raises(ConfigError, match="context_field"):
        judged(project, model(grounded), **settings).run()


@pytest.mark.slow
def test_labels_that_were_reversed_decide_at_once(project, model):
    judged(project, judge := model(fair), outputs(20, 20), floor(0.01)).run()
    label(project)
    validate(project)
    assert judged(project, judge, [*outputs(20, 20), "good, unlabelled"], floor(0.01)).run().exit_code == 0
    fix = [{"case_id": f"c{i}", "label": "fail" if i < 20 else "pass"} for i in range(10, 30)]
    assert take(project, save(project, [*fix, {"case_id": "c0", "label": "pass"}]))["reversed"] == 20
    for found in (gate(project), project.run().model_dump(), project.suite(name="borrower").run().model_dump()):
        assert (found["exit_code"], found["judges"][0]["state"]) == (4, "ruled_out")
        assert any("validated: 20 labels" in warning for warning in found["warnings"])


@pytest.mark.slow
def test_a_decision_says_that_labels_came_late(project, model):
    judged(project, model(fair), outputs(20, 20), floor(0.01)).run()
    take(project, save(project, [{"case_id": f"c{i}", "label": i < 20} for i in range(5, 35)], "chosen.csv"))
    validate(project)
    label(project)
    for arguments in (("gate", "latest"), ("run", "suite.yaml", "--direct")):
        said = " ".join(project.cli(*arguments).out.split())
        assert "came in after" in said
