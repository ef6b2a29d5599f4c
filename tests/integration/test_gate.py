"""`gate` on a stored run: under a later policy, after a sign-off, and on damaged evidence."""

import shutil
from pathlib import Path

import pytest
from support.forging import Forgery, flip
from support.models import command, fair, judged, label, outputs, validate
from support.projects import cases, floor

from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete

SIGN = ("--by", "QA lead", "--reason", "Accepted for the pilot.")


def test_a_later_policy_makes_a_new_decision_and_keeps_the_first(project):
    first = project.suite(cases(24, 6)).run()
    project.write("app.py", "raise SystemExit('nothing may run')")
    project.write("lax.yaml", floor(0.5))
    later = project.cli("gate", "latest", "--policy", "lax.yaml", "--json")
    assert (first.exit_code, later.code, later.data["parent"]) == (3, 0, first.run_id)
    assert later.data["policy_after_data"] and "came after the data" in later.data["warnings"][0]
    assert later.data["metrics"] == [each.model_dump() for each in first.metrics]
    again = command(project, "gate", "latest")
    assert (again["run_id"], again["exit_code"], again["policy_after_data"]) == (first.run_id, 3, False)
    with pytest.raises(ConfigError, match="unknown metric"):
        policy = project.write("wrong.yaml", {"rules": [{"id": "a", "metric": "okay", "min": 0.5}]})
        command(project, "gate", "latest", "--policy", policy)


def test_a_later_policy_names_what_it_lets_through(project):
    rules = [{"id": name, "metric": "ok", "min": 0.9} for name in ("dropped", "lowered", "kept")]
    first = project.suite(cases(10, 20), gate={"rules": [*rules, {"id": "met", "metric": "ok", "min": 0.1}]}).run()
    policy = project.write("lax.yaml", {"rules": [rules[1] | {"min": 0.1}, rules[2]], "warn_on": ["FAIL"]})
    later = command(project, "gate", "latest", "--policy", policy)
    note = (
        f"This policy came after the data. Run {first.run_id} gave BLOCK under the earlier one, and stays on record. "
        "Unmet rules that it drops: dropped (FAIL). Unmet rules that it changes: lowered (FAIL). "
        "Settings that it changes: warn_on."
    )
    said, finding = later["warnings"]
    assert (later["exit_code"], said) == (0, note)
    assert finding.startswith("The audit will note policy_loosened.")
    assert note in Path(later["bundle"], "data", "report.html").read_text()
    assert note in command(project, "compare", later["run_id"], later["run_id"])["warnings"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("gate", "latest", "--policy"),
        ("gate", "latest", "--store"),
        ("gate",),
        ("run", "suite.yaml", "--baseline"),
        ("verify", "latest", "--public-key"),
        ("inspect", "latest", "--case"),
    ],
    ids=" ".join,
)
def test_an_empty_argument_is_a_wrong_call(project, arguments):
    with pytest.raises(ConfigError, match=f"argument {arguments[-1] if arguments[1:] else 'RUN'}: it is empty"):
        command(project, *arguments, "")


def test_a_key_is_never_ignored_in_silence(project, tmp_path):
    key = ("--sign-key", command(project, "keygen", "--out", tmp_path / "ci")["private_key"])
    project.run()
    assert "Nothing was signed" in command(project, "gate", "latest", *key)["warnings"][0]
    gate = ("gate", "latest", "--policy", project.write("strict.yaml", floor(0.99)))
    assert project.cli(*gate, *key, "--json").data["error"]["reason"] == "unsigned"
    project.run(sign_key=key[1])
    unsigned = command(project, *gate)["run_id"]
    command(project, "signoff", unsigned, *SIGN)
    signed = command(project, *gate, *key)
    assert signed["exit_code"] == 3 and f"run {unsigned} is not used" in signed["warnings"][-1]
    assert command(project, "gate", signed["run_id"], *key)["warnings"] == signed["warnings"]
    command(project, "signoff", signed["run_id"], *SIGN, *key)
    again = command(project, *gate, *key, "--summary", tmp_path / "summary.md")
    assert (again["run_id"], again["exit_code"]) == (signed["run_id"], 0)
    command(project, "report", signed["run_id"], "--out", tmp_path / "report.html")
    assert ", not checked" in (tmp_path / "report.html").read_text()
    assert ", not checked" not in (tmp_path / "summary.md").read_text()


def test_a_later_rule_on_what_was_never_measured_is_an_error_and_no_decision(project):
    project.write("checks.py", "def broken(given, output):\n    raise RuntimeError('down')")
    broken = {"type": "python", "criterion": "broken", "callable": "checks:broken"}
    assert project.suite(evaluators=[*project.settings["evaluators"], broken]).run().exit_code == 0
    policy = project.write("policy.yaml", {"rules": [{"id": "a", "metric": "broken", "min": 0.5}]})
    later = command(project, "gate", "latest", "--policy", policy)
    assert (later["status"], later["action"], later["exit_code"]) == ("RUN_ERROR", None, 5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda bundle: flip(f"{bundle}/data/measure.parquet"),
        lambda bundle: Path(bundle, "data/extra.json").touch(),
        lambda bundle: Forgery(bundle).row("decide", 0, state="PASS").keys(),
        shutil.rmtree,
    ],
    ids=["flipped", "added", "regenerated", "gone"],
)
def test_a_damaged_bundle_neither_passes_the_gate_nor_takes_a_signoff(project, damage):
    damage(project.run().bundle)
    for arguments in (("gate",), ("gate", "--policy", project.write("lax.yaml", floor(0.1))), ("signoff", *SIGN)):
        with pytest.raises(EvidenceError, match="bundles/demo"):
            command(project, *arguments, "latest")
    assert not (project.store / "signoffs").exists()


@pytest.mark.slow
def test_a_signoff_changes_the_action_and_no_decision(project, tmp_path):
    first = project.suite(gate={"rules": [{"id": "legal", "requires_manual_review": True}]}).run()
    before = {file: file.read_bytes() for file in project.store.rglob("*") if file.is_file()}
    assert (first.exit_code, project.cli("signoff", "latest", *SIGN).code) == (4, 0)
    assert all(file.read_bytes() == content for file, content in before.items())
    gate = project.cli("gate", "latest")
    assert gate.code == 0 and "Signed off by QA lead (" in gate.out
    assert "unsigned): Accepted for the pilot." in " ".join(gate.out.split())
    for name in ("gate", "inspect"):
        shown = command(project, name, "latest")
        assert (shown["action"], shown["decisions"][0]["state"]) == ("ALLOW", "MANUAL_REVIEW")
        assert (shown["signoffs"][0]["by"], shown["signoffs"][0]["action_before"]) == ("QA lead", "BLOCK")

    # It belongs to one decision: not to a rerun, not to a later policy, and not where it is copied.
    later = command(project, "gate", "latest", "--policy", project.folder / "suite.yaml")
    assert (later["exit_code"], later["signoffs"]) == (4, []) and "and not this one" in later["warnings"][-1]
    second = project.run()
    assert command(project, "gate", "latest")["exit_code"] == 4
    shutil.copytree(project.store / "signoffs" / first.run_id, project.store / "signoffs" / second.run_id)
    refused = project.cli("gate", "latest")
    assert refused.code == 5 and "given for another bundle" in refused.err
    assert command(project, "inspect", "latest")["action"] == "BLOCK"
    rows = command(project, "audit")["bundles"]
    assert [row["reason"] for row in rows] == ["signoff_damaged", None, None]
    assert (rows[2]["action"], rows[2]["signoffs"][0]["bundle_sha256"]) == ("BLOCK", rows[2]["bundle_sha256"])

    flip(next((project.store / "signoffs" / first.run_id).iterdir()))
    with pytest.raises(EvidenceError, match="the sign-off is damaged"):
        command(project, "gate", first.run_id)


def test_a_gate_step_that_is_run_again_finds_the_signoff_of_the_same_decision(project):
    project.run()
    strict, stricter = (project.write(f"{least}.yaml", floor(least)) for least in (0.95, 0.99))
    later = command(project, "gate", "latest", "--policy", strict)
    command(project, "signoff", later["run_id"], *SIGN)
    again = command(project, "gate", "latest", "--policy", strict)
    assert (later["exit_code"], again["exit_code"], again["run_id"]) == (3, 0, later["run_id"])
    assert command(project, "gate", "latest", "--policy", stricter)["exit_code"] == 3
    project.run()
    assert command(project, "gate", "latest", "--policy", strict)["exit_code"] == 3


@pytest.mark.slow
def test_a_signoff_does_not_outlive_new_evidence_on_a_judge(project, model):
    judged(project, model(fair), outputs(15, 25)).run()
    assert command(project, "signoff", "latest", *SIGN)["action"] == "ALLOW"
    label(project)
    validate(project)
    assert command(project, "gate", "latest")["action"] == "BLOCK"
    with pytest.raises(ConfigError, match="the evidence on a judge is newer"):
        command(project, "signoff", "latest", *SIGN)


def test_no_signoff_releases_a_run_that_is_not_complete(project):
    project.suite(cases(0, errors=20)).run()
    with pytest.raises(RunIncomplete, match="no decision to sign off"):
        command(project, "signoff", "latest", *SIGN)
    with pytest.raises(ConfigError, match="--reason needs"):
        command(project, "signoff", "latest", "--by", "QA", "--reason", " ")
    assert command(project, "gate", "latest")["exit_code"] == 5


def test_a_later_policy_that_only_adds_rules_to_an_allowed_run_needs_no_note(project):
    project.run()
    stricter = project.write("more.yaml", {"rules": [*floor()["rules"], {"id": "b", "metric": "ok", "min": 0.85}]})
    later = command(project, "gate", "latest", "--policy", stricter)
    assert (later["policy_after_data"], later["warnings"]) == (True, [])
    assert "Note" not in project.cli("verify", later["run_id"]).out
    lax = command(project, "gate", "latest", "--policy", project.write("lax.yaml", floor(0.5)))
    assert "came after the data" in lax["warnings"][0]
    assert "came after the data" in project.cli("verify", lax["run_id"]).out
