"""`verify` on every kind of run: each holds, and each kind of record is recomputed."""

import shutil

import pytest
from support.forging import Forgery
from support.models import command, fair, judged, label, outputs, validate
from support.projects import ROOT, Project, cases, floor
from support.verifying import OK, holds

from sevenlink import api
from sevenlink.errors import ConfigError
from sevenlink.records.schemas import SCHEMAS


def test_every_built_in_evaluator_is_scored_again(project, examine):
    rows = [
        {"input": {"a": f"Total {i}", "n": i} if i % 5 else {}, "expected": {"a": f"total {i // 2 * 2}"}, "id": i}
        | {"group_id": i % 9, "metadata": {"lang": "ar" if i % 2 else "en"}}
        for i in range(24)
    ]
    rows[3]["expected"] = None
    text = {"field": "a", "expected_field": "a", "if_no_expected": "exclude"}
    evaluators = [
        OK | text | {"ignore_case": True},
        {"type": "contains", "criterion": "has", "lower_is_better": True, **text},
        {"type": "numeric_match", "criterion": "number", "tolerance": 0.5, **text},
        {"type": "token_f1", "criterion": "f1", "pass_at": 0.5, **text},
        {"type": "regex", "criterion": "digit", "pattern": r"\d\d"},
        {"type": "json_schema", "criterion": "shape", "schema_file": "schema.json"},
    ]
    project.write("schema.json", {"required": ["n"], "examples": [{"token": "not a secret"}]})
    metrics = [
        {"id": "always", "type": "every_replicate", "source": "ok"},
        {"id": "ms", "type": "mean", "source": "latency_ms", "range": [0, 60_000]},
    ]
    gate = {"rules": [{"id": "each", "metric": "ok", "min": 0.1, "each": "metadata.lang"}], "confidence_level": 0.9}
    summary = project.suite(rows, evaluators=evaluators, metrics=metrics, replicates=2, gate=gate).run()
    assert sum(each.startswith("the scores of") for each in holds(examine(summary.bundle)).recomputed) == 6
    holds(examine(project.run().bundle))  # from the cache


def test_recorded_outputs_must_be_those_of_the_cases(project, examine):
    rows = [{"input": i, "expected": "yes", "answer": answer} for i, answer in enumerate(["no", "yes", None])]
    bundle = project.suite(rows, system={"recorded": {"field": "answer"}}).run().bundle
    holds(examine(bundle))
    assert "but the cases record" in examine(Forgery(bundle).row("observe", 0, output='"yes"').keys()).message


def test_runs_that_are_not_complete_verify(project, examine):
    for settings, reason in (
        ({"rows": cases(0, errors=50)}, "outage"),
        ({"rows": cases(5), "evaluators": [OK | {"field": "absent"}]}, "field_absent"),
    ):
        summary = project.suite(**settings).run()
        assert summary.reason == reason
        assert (holds(examine(summary.bundle)).status, summary.action) == ("RUN_ERROR", None)
    forged = Forgery(summary.bundle).document("data/summary.json", lambda each: each.update(action="ALLOW"))
    assert "action is 'ALLOW'" in examine(forged.statement()).message


def test_comparisons_and_later_policies_verify(project, examine, tmp_path):
    first, store = project.suite(cases(30, 10)).run(), str(project.store)
    project.write("app.py", "def answer(x):\n    return 'other' if x < 'fail 5' else x")
    gate = {"rules": [{"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.3}]}
    second = project.suite(gate=gate).run(baseline=first.run_id)
    later = api.gate(second.run_id, store=store, policy=str(project.write("policy.yaml", floor(0.5))))
    compared = api.gate(later.run_id, store=store, baseline=first.run_id)
    for summary in (second, later, compared):
        found = holds(examine(summary.bundle))
        assert "1 comparison" in found.recomputed and first.run_id in found.not_recomputed[-1]
        assert bool(found.notes) == (summary is not second)
    assert "wins is 9" in examine(Forgery(second.bundle, tmp_path / "a").row("compare", 0, wins=9).keys()).message
    dropped = Forgery(second.bundle, tmp_path / "b").remove("data/baseline.parquet")
    assert "having a baseline" in examine(dropped.keys()).message
    hidden = Forgery(later.bundle).document("data/summary.json", lambda each: each.update(policy_after_data=False))
    assert "its policy is not that of" in examine(hidden.keys()).message


def test_imports_verify(project, examine):
    for name, passes in (("before", 20), ("after", 25)):
        project.write(f"{name}.csv", "id,ok\n" + "".join(f"c{i},{int(i < passes)}\n" for i in range(30)))
    made = [
        command(project, "import", ROOT / "tests/fixtures/inspect/stopped.eval"),
        command(project, "import", ROOT / "tests/fixtures/inspect/epochs.eval"),
        command(project, "import", ROOT / "tests/fixtures/inspect/errored.eval"),
        command(project, "compare", project.folder / "after.csv", project.folder / "before.csv"),
    ]
    assert [holds(examine(each["bundle"])).status == "COMPLETE" for each in made] == [False, True, True, True]
    later = command(project, "gate", made[-1]["run_id"], "--policy", project.write("policy.yaml", floor()))
    assert "the scores of ok (imported)" in holds(examine(later["bundle"])).not_recomputed


def test_a_judge_is_not_asked_and_its_validation_is_recomputed(project, examine, model):
    judge = model(fair)
    first = judged(project, judge, outputs(40, 15), floor(0.3)).run()
    label(project)
    validate(project)
    later, asked = command(project, "gate", "latest"), len(judge.requests)
    for bundle in (first.bundle, later["bundle"]):
        found = holds(examine(bundle))
        assert "the judges' validation" in found.recomputed and "the scores of ok (a judge)" in found.not_recomputed
    assert (later["decisions"][0]["method"], len(judge.requests)) == ("labels_alone@1", asked)
    assert "judges.parquet: row 1" in examine(Forgery(first.bundle).row("judges", 0, state="validated").keys()).message
    assert "recomputing gives" in examine(Forgery(later["bundle"]).remove("data/validation.parquet").keys()).message


def test_a_run_that_its_budget_stopped_verifies(project, examine, model):
    judged(project, model(fair), outputs(40, 15))
    evaluators = [*project.settings["evaluators"], {"type": "regex", "criterion": "good", "pattern": "good"}]
    summary = project.suite(evaluators=evaluators, budget={"tokens": 1}).run()
    assert holds(examine(summary.bundle)).status == "PARTIAL"


@pytest.mark.slow
def test_a_rag_run_and_its_diagnoses_verify(tmp_path, examine, monkeypatch):
    monkeypatch.setenv("SEVENLINK_DIRECT", "1")
    project = Project(tmp_path / "rag")
    shutil.copytree(ROOT / "suites/rag", project.folder, dirs_exist_ok=True)
    assert "the scores of mrr (mrr)" in holds(examine(project.run().bundle)).recomputed
    for kind in ("top-k", "gold-context"):
        made = command(project, "diagnose", "latest", "--criterion", "answer_correct", "--intervention", kind)
        assert holds(examine(made["bundle"])).kind == "diagnosis"
    for name, values in (("treatment_measure", {"score": 0.5}), ("diagnose", {"count": 99})):
        forged = Forgery(made["bundle"], tmp_path / name).row(name, 0, **values)
        assert f"data/{name}.parquet: " in examine(forged.statement()).message
    for refused in (("gate",), ("signoff", "--by", "QA", "--reason", "fine")):
        with pytest.raises(ConfigError, match="decides nothing"):
            command(project, *refused, made["run_id"])


def test_the_docs_describe_every_column():
    page = (ROOT / "docs/reference/bundle-format.md").read_text("utf-8")
    sections = dict(part.split("\n", 1) for part in page.partition("## Records")[2].split("\n### ")[1:])
    like_another = {
        "anchor",
        "baseline_labelled",
        "all_cases",
        "earlier_outputs",
        *(n for n in SCHEMAS if n.startswith(("control_", "treatment_"))),
    }
    assert set(sections) == SCHEMAS.keys() - like_another - {"labels"}
    for name, text in sections.items():
        described = text + sections["infer"] * ("columns of `infer`" in text)
        assert [column for column in SCHEMAS[name].names if f"`{column}`" not in described] == []
