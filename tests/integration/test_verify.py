"""`verify`: honest bundles hold, and forged or hostile ones do not."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import bagit
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.forging import Forgery, flip
from support.models import command
from support.projects import Project, cases
from support.verifying import OK, holds

from sevenlink.errors import ConfigError

OWN = {"type": "python", "criterion": "own", "callable": "checks:own"}
CHECKS = "def own(given, output):\n    return output.startswith('pass')\n"
SLOTS, FIRST_FAILURE, FIRST_ERROR = 42, 20, 40


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    """A run that FAILs: 20 passes, 20 failures and 2 errors, under a built-in and a Python evaluator."""
    project = Project(tmp_path_factory.mktemp("blocked"))
    project.write("checks.py", CHECKS)
    summary = project.suite(cases(20, 20, 2), evaluators=[OK, OWN]).run()
    assert summary.exit_code == 1
    return summary


@pytest.fixture
def forgery(blocked, tmp_path):
    return Forgery(blocked.bundle, tmp_path / "copy")


def test_a_blocked_run_verifies_with_nothing_but_its_bundle(forgery, project):
    for name in ("app", "checks", "numpy"):
        project.write(f"{name}.py", "open('imported', 'w')")
    result = project.cli("verify", forgery.path, "--json")
    assert (result.code, result.data["action"], result.data["signature"]) == (0, "BLOCK", "unsigned")
    assert {"the scores of ok (exact_match)", "2 metrics", "1 decision", "the action"} < set(result.data["recomputed"])
    assert "the system's outputs" in result.data["not_recomputed"][0]
    assert "the scores of own (a Python evaluator)" in result.data["not_recomputed"]
    assert not (project.folder / "imported").exists() and not project.store.exists()


def test_verify_takes_a_run_and_names_the_damaged_file(project):
    summary = project.run()
    assert project.cli("verify", summary.run_id[:6]).out.startswith("VERIFIED")
    flip(f"{summary.bundle}/data/observe.parquet")
    result = project.cli("verify", "latest")
    assert result.code == 5 and f"{summary.bundle}/data/observe.parquet: its SHA-256" in result.out
    assert command(project, "verify", "no/such/bundle")["result"] == "absent"
    for target, said in (("lastest", "Did you mean 'latest'"), ("http://127.0.0.1:9/bundle", "Download")):
        with pytest.raises(ConfigError, match=said):
            command(project, "verify", target)


def test_other_tools_accept_the_bundle(blocked):
    for manifest in ("manifest-sha256.txt", "tagmanifest-sha256.txt"):
        subprocess.run(["sha256sum", "--check", "--strict", "--quiet", manifest], cwd=blocked.bundle, check=True)
    bagit.Bag(blocked.bundle).validate()
    for link, query, answer in (
        ("observe", "count(output), count(error)", (40, 2)),
        ("measure", "count(*) filter (passed), count(*) filter (status = 'missing')", (40, 4)),
        ("infer", "min(estimate), min(total), min(observed), min(method)", (0.5, 42, 40, "clopper_pearson@1")),
        ("diagnose", "max(len(case_ids)) filter (factor = 'MISMATCH')", (20,)),
        ("decide", "rule, state, min", ("floor", "FAIL", 0.8)),
        ("recommend", "distinct action, exit_code", ("BLOCK", 1)),
    ):
        assert duckdb.sql(f"select {query} from '{blocked.bundle}/data/{link}.parquet'").fetchall() == [answer]


def test_a_flipped_byte_or_a_removed_file_is_caught_in_every_file(forgery, examine):
    files = sorted(file for file in forgery.path.rglob("*") if file.is_file())
    assert len(files) > 15
    for file in files:
        content = file.read_bytes()
        for damage in (flip, Path.unlink):
            damage(file)
            found = examine(forgery)
            assert found.exit_code == 5 and file.name in found.message
        file.write_bytes(content)
    holds(examine(forgery))


@pytest.mark.parametrize("name", ["fetch.txt", "data/extra.json", "data/decide2.parquet", "data/labels.parquet"])
@pytest.mark.parametrize("cover", [None, Forgery.manifests, Forgery.statement])
def test_an_added_file_is_caught(forgery, examine, name, cover):
    (forgery.path / name).write_text("{}")
    found = examine(cover(forgery) if cover else forgery)
    assert found.result == "damaged" and name in found.message


PASSING = {"status": "observed", "score": 1.0, "passed": True, "code": None, "reason": None}
UNSCORED = {"status": "missing", "score": None, "passed": None, "code": "evaluator_exception"}
RECORD_FORGERIES = {
    "score": ("measure", FIRST_FAILURE, PASSING, "case 'c20', ok: score is 1.0, but scoring again gives 0.0"),
    "failure made missing": ("measure", FIRST_FAILURE, UNSCORED, "status is 'missing'"),
    "failure excluded": ("measure", FIRST_FAILURE, UNSCORED | {"status": "excluded"}, "status is 'excluded'"),
    "error made a Python pass": ("measure", SLOTS + FIRST_ERROR, PASSING, "case 'c40', own: status is 'observed'"),
    "Python score without verdict": ("measure", SLOTS + FIRST_FAILURE, {"score": 1.0}, "do not fit"),
    "row of another case": ("measure", 0, {"case_id": "c1"}, "the next row"),
    "interval": ("infer", 0, {"lower": 0.81}, "row 1 (ok): lower is 0.81, but recomputing gives 0.3"),
    "count": ("infer", 0, {"missing": 0}, "missing is 0, but recomputing gives 2"),
    "not a number": ("infer", 0, {"upper": float("nan")}, "upper is nan"),
    "factor": ("diagnose", 0, {"count": 1}, "count is 1"),
    "decision": ("decide", 0, {"state": "PASS"}, "row 1 (floor): state is 'PASS', but recomputing gives 'FAIL'"),
    "reason": ("decide", 0, {"reason": "missing_cases"}, "reason is 'missing_cases'"),
    "action": ("recommend", 0, {"action": "ALLOW"}, "action is 'ALLOW', but recomputing gives 'BLOCK'"),
    "case twice": ("cases", 1, {"case_id": "c0"}, "not unique"),
}


@pytest.mark.parametrize(("record", "row", "values", "said"), RECORD_FORGERIES.values(), ids=RECORD_FORGERIES)
def test_a_changed_record_is_caught_by_recomputation(forgery, examine, record, row, values, said):
    found = examine(forgery.row(record, row, **values).keys())
    assert (found.result, found.action) == ("damaged", None)
    assert found.message.startswith(f"{forgery.path}/data/{record}.parquet: ") and said in found.message


def test_the_forger_leaves_no_tracks_but_the_change(forgery, examine):
    for record in ("cases", "observe", "measure", "infer", "diagnose", "decide", "recommend"):
        forgery.rows(record, lambda _: None)
    assert examine(forgery.keys()).result == "verified"


def lower_the_floor(policy):
    policy["rules"][0]["min"] = 0.1


DOCUMENT_FORGERIES = {
    "action": ("summary", lambda summary: summary.update(action="ALLOW", exit_code=0)),
    "state": ("summary", lambda summary: summary["decisions"][0].update(state="PASS")),
    "metric": ("summary", lambda summary: summary["metrics"].pop()),
    "headline": ("summary", lambda summary: summary.update(headline="Every rule passes.")),
    "status": ("summary", lambda summary: summary.update(status="CANCELLED")),
    "date": ("summary", lambda summary: summary.update(started_at="2020-01-01T00:00:00.000Z")),
    "version": ("summary", lambda summary: summary.update(system_version="2")),
    "sign-off": ("summary", lambda summary: summary.update(signoffs=[{"by": "x", "reason": "y"}])),
    "policy": ("policy", lower_the_floor),
    "spec's policy": ("spec", lambda spec: lower_the_floor(spec["policy"])),
    "spec's evaluator": ("spec", lambda spec: spec["criteria"][0].update(type="python")),
    "suite's policy": ("suite", lambda suite: lower_the_floor(suite["gate"])),
    "suite's system": ("suite", lambda suite: suite["system"].update(callable="better:answer")),
    "suite's evaluator": ("suite", lambda suite: suite["evaluators"][0].update(OWN, criterion="ok")),
    "suite's setting": ("suite", lambda suite: suite["evaluators"][0].update(ignore_case=True)),
    "trend": ("trend", lambda trend: trend[-1].update(action="ALLOW")),
}


@pytest.mark.parametrize(("name", "change"), DOCUMENT_FORGERIES.values(), ids=DOCUMENT_FORGERIES)
def test_no_document_can_be_changed_alone(forgery, examine, name, change):
    found = examine(forgery.document(f"data/{name}.json", change).statement())
    assert found.reason == "evidence_differs" and f"data/{name}.json" in found.message


@pytest.mark.parametrize("link", ["observe", "measure", "infer", "diagnose", "decide", "recommend"])
def test_a_key_must_follow_from_its_node(forgery, examine, link):
    found = examine(forgery.node(link, lambda node: node.update(key="0" * 64)).statement())
    assert f"{link}'s key is" in found.message


def test_a_node_must_have_the_config_of_the_spec(forgery, examine):
    found = examine(forgery.node("decide", lambda node: lower_the_floor(node["config"]["policy"])).keys())
    assert "decide's config: policy.rules[0].min is 0.1" in found.message


@pytest.mark.parametrize("name", ["suite.json", "cases.parquet", "observe.parquet", "measure.parquet", "infer.parquet"])
def test_dropping_a_file_does_not_dodge_recomputation(forgery, examine, name):
    assert f"data/{name}: the" in examine(forgery.remove(f"data/{name}").keys()).message


def test_dropping_a_node_or_a_case_does_not_either(forgery, blocked, examine, tmp_path):
    forgery.remove("data/recommend.parquet").document("statement.json", lambda each: each["predicate"]["nodes"].pop())
    assert "has no recommend node" in examine(forgery.keys()).message
    shorter = Forgery(blocked.bundle, tmp_path / "shorter").rows("measure", lambda rows: rows.pop(FIRST_FAILURE))
    assert "the number of rows is 83" in examine(shorter.keys()).message


def test_relabelling_an_evaluator_in_the_suite_and_the_spec_is_caught(forgery, examine):
    forgery.document("data/suite.json", lambda suite: suite["evaluators"][0].update(OWN, criterion="ok"))
    forgery.document("data/spec.json", lambda spec: spec["criteria"][0].update(type="python"))
    assert "type is 'exact_match'" in examine(forgery.keys()).message
    forgery.node("measure", lambda node: node["config"]["evaluators"][0].update({"setting type": "python"}))
    assert "ok's fingerprint" in examine(forgery.keys()).message


def test_a_changed_report_is_pointed_out(forgery, examine):
    (forgery.path / "data/report.html").write_text("<h1>ALLOW</h1>")
    found = examine(forgery.statement())
    assert "the report" in found.not_recomputed and found.notes[0].startswith("Do not rely on data/report.html")


def test_other_wording_and_last_digits_do_not_fail_a_bundle(forgery, blocked, examine):
    lower, words = blocked.metrics[0].lower * (1 + 1e-10), "Put another way."
    forgery.row("measure", FIRST_FAILURE, reason=words).row("infer", 0, lower=lower).row("recommend", 0, text=words)
    forgery.row("decide", 0, message=words).rows("diagnose", lambda rows: rows.pop())

    def follow(summary):
        summary["metrics"][0]["lower"], summary["decisions"][0]["message"], summary["headline"] = lower, words, words
        summary["assumptions"].pop()

    found = examine(forgery.document("data/summary.json", follow).keys())
    assert found.result == "verified" and sum("wording" in note for note in found.notes) == 4


def test_a_sentence_that_was_changed_after_the_run_is_found_in_its_own_file(forgery, examine):
    last = forgery.load("data/summary.json")["links"][-1]
    forgery.row("recommend", 0, text="Ship it.").keys()

    def follow(summary):
        summary["headline"], summary["links"][-1] = "Ship it.", last

    found = examine(forgery.document("data/summary.json", follow).statement())
    assert "data/recommend.parquet: it seems to have changed after the run" in found.message


def test_an_archive_or_a_store_gets_advice(project):
    bundle = project.run().bundle
    assert (
        "unpack it" in command(project, "verify", shutil.make_archive(project.folder / "b", "zip", bundle))["message"]
    )
    assert f"audit --store {project.store}" in command(project, "verify", project.store)["message"]


UNKNOWN = {
    "version 7 of the infer link": lambda f: f.node("infer", lambda node: node.update(version=7)),
    "version 7 of the measure link": lambda f: f.node("measure", lambda node: node.update(version=7)),
    "version 7 of the evaluator exact_match": lambda f: f.node(
        "measure", lambda node: node["config"]["evaluators"][0].update({"evaluator version": 7})
    ),
    "the method clopper_pearson@7": lambda f: f.row("infer", 0, method="clopper_pearson@7"),
    "the format 'urn:x:v7'": lambda f: f.document("statement.json", lambda each: each.update(predicateType="urn:x:v7")),
}


@pytest.mark.parametrize(("what", "change"), UNKNOWN.items(), ids=UNKNOWN)
def test_an_unknown_version_is_named(forgery, examine, what, change):
    found = examine(change(forgery).keys())
    assert (found.result, found.exit_code) == ("unchecked", 5) and f"does not know {what}" in found.message
    assert found.message.endswith("Use a later release.")


@pytest.mark.parametrize("name", ["../secret", "/etc/hostname", "data/../../secret", "data\\..\\x", "file://secret"])
def test_a_manifest_cannot_point_outside(forgery, examine, name):
    with (forgery.path / "tagmanifest-sha256.txt").open("a") as manifest:
        manifest.write(f"{'0' * 64}  {name}\n")
    assert "which no bundle can hold" in examine(forgery).message


@pytest.mark.parametrize("name", ["data/infer.parquet", "data", "tagmanifest-sha256.txt"])
def test_a_link_is_not_followed(forgery, examine, tmp_path, name):
    (forgery.path / name).rename(tmp_path / "outside")
    (forgery.path / name).symlink_to(tmp_path / "outside")
    assert f"{name}: it is a link" in examine(forgery).message


def test_a_pipe_is_not_read(forgery, examine):
    os.mkfifo(forgery.remove("statement.json").path / "statement.json")
    assert "only plain files" in examine(forgery).message


@pytest.mark.parametrize(("name", "size"), [("statement.json", 65 << 20), ("data/observe.parquet", 5 << 30)])
def test_sizes_are_limited_before_anything_is_read(forgery, examine, name, size):
    os.truncate(forgery.path / name, size)
    assert examine(forgery).reason == "over_limit"


@pytest.mark.parametrize("text", ["[" * 200_000, '{"rules": [], "rules": []}', "7"], ids=["deep", "twice", "number"])
def test_odd_json_is_a_finding(forgery, examine, text):
    (forgery.path / "data/policy.json").write_text(text)
    assert examine(forgery.statement()).message.startswith(f"{forgery.path}/data/policy.json: ")


@pytest.mark.slow
def test_a_parquet_bomb_is_refused(forgery, examine):
    """Four kilobytes that hold 100 GB of text: one long value of a dictionary, many times."""
    file = forgery.path / "data/cases.parquet"
    ids = pa.DictionaryArray.from_arrays(pa.array([0] * 1000, pa.int32()), ["x" * 100_000_000])
    columns = {name: ids if name == "case_id" else pa.nulls(1000, pa.string()) for name in pq.read_schema(file).names}
    options = {"store_schema": False, "write_statistics": False, "dictionary_pagesize_limit": 1 << 30}
    pq.write_table(pa.table(columns), file, compression="zstd", **options)
    assert file.stat().st_size < 10_000
    assert examine(forgery.keys()).reason == "over_limit"


@pytest.mark.slow
def test_a_pattern_that_never_ends_is_stopped(project, examine, tmp_path):
    evaluator = {"type": "json_schema", "criterion": "ok", "schema": {"type": "string", "pattern": "^(a+)+$"}}
    bundle = project.suite(cases(3), evaluators=[evaluator]).run().bundle
    found = examine(Forgery(bundle, tmp_path / "copy").row("observe", 0, output=json.dumps("a" * 80 + "!")).keys())
    assert found.reason == "over_limit" and "scoring with ok took longer" in found.message
    holds(examine(bundle))


def test_a_schema_fetches_nothing(project, examine, serve):
    server = serve(lambda _: (200, {}))
    remote = {"type": "json_schema", "criterion": "remote", "schema": {"$ref": f"{server.url}/schema.json"}}
    refused = project.suite(evaluators=[OK, remote]).cli("run", "suite.yaml", "--direct")
    assert (refused.code, "$defs" in refused.err) == (2, True)
    remote["schema"] |= {"$defs": {"own": {"$id": f"{server.url}/schema.json", "type": "string"}}}
    holds(examine(project.suite().run().bundle))
    assert not server.requests
