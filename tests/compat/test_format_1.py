"""A store and its bundles, as the first release wrote them, must open whole in every later one."""

import pytest


@pytest.fixture
def old(project):
    return project.unpack("v1")


@pytest.mark.slow
def test_every_bundle_verifies_under_its_signature(old):
    audited = old.cli("audit", "--public-key", "key.pub", "--json")
    assert (audited.code, audited.data["counts"]) == (0, {"verified": 8})
    assert {row["kind"] for row in audited.data["bundles"]} == {"run", "gate", "import", "diagnosis"}


def test_a_bundle_verifies_alone(old, tmp_path):
    bundle = min(old.store.glob("bundles/support-intent/*")).rename(tmp_path / "bundle")
    assert old.cli("verify", bundle, "--public-key", "key.pub", "--store", tmp_path / "none").code == 0


def test_runs_keep_their_outcomes_and_sign_offs(old):
    listed = old.cli("runs", "--json").data
    assert [(row["status"], row["action"]) for row in listed[-2:]] == [("COMPLETE", "BLOCK"), ("COMPLETE", "ALLOW")]
    assert old.cli("gate", "latest").code == 5
    signed_off = old.cli("gate", listed[-2]["run_id"], "--json")
    assert (signed_off.code, signed_off.data["signoffs"][0]["by"]) == (0, "Release team")
    assert old.cli("report", listed[-2]["run_id"]).code == 0
    assert len(old.cli("history", "support-intent", "--json").data["runs"]) == 3


@pytest.mark.slow
def test_the_baseline_still_serves(old):
    rerun = old.cli("run", "support", "--direct", "--baseline", "main", "--json")
    assert rerun.code == 3
    assert rerun.data["comparisons"][0]["losses"] > 0


@pytest.mark.slow
def test_labels_and_their_validation_still_serve(old):
    (judged,) = old.cli("runs", "--suite", "capitals", "--json").data
    assert (judged["exit_code"], old.cli("gate", judged["run_id"]).code) == (4, 0)
    validated = old.cli("judges", "validate", judged["run_id"], "--criterion", "answer_correct")
    assert (validated.code, "100 labels" in validated.out) == (0, True)


@pytest.mark.slow
def test_each_system_is_observed_once_more_and_the_store_still_audits_clean(old):
    for suite in ("support", "rag"):
        first, second = (old.cli("run", suite, "--direct", "--json").data["calls"]["system"] for _ in range(2))
        assert first["reused"] == 0  # less was traced then
        assert second == {"made": 0, "reused": first["made"], "checked": 0}
    audited = old.cli("audit", "--json")
    assert (audited.code, audited.data["counts"]) == (0, {"verified": 12})
