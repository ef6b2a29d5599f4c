"""A store and its bundles, as the second release wrote them, must open whole in every later one."""

import pytest


@pytest.fixture
def old(project):
    return project.unpack("v2")


@pytest.mark.slow
def test_every_bundle_and_tombstone_verifies_under_its_signature(old):
    audited = old.cli("audit", "--public-key", "key.pub", "--json")
    assert (audited.code, audited.data["counts"]) == (0, {"verified": 7, "withheld": 1, "expired": 1})
    assert old.cli("verify", "without-content", "--public-key", "key.pub").code == 0


@pytest.mark.slow
def test_versions_sign_offs_and_the_baseline_still_serve(old):
    signed_off = old.cli("gate", "--system-version", "1.1", "--suite", "support-intent", "--json")
    assert (signed_off.code, signed_off.data["signoffs"][0]["by"]) == (0, "Release team")
    assert "Released." in old.cli("baseline", "log").out
    rerun = old.cli("run", "support", "--direct", "--baseline", "main", "--json")
    assert (rerun.code, rerun.data["comparisons"][0]["losses"] > 0) == (3, True)


def test_labels_transcripts_variants_and_a_stopped_run_still_open(old):
    validated = old.cli("judges", "validate", "latest", "--suite", "capitals", "--criterion", "answer_correct")
    assert (validated.code, "100 labels" in validated.out) == (0, True)
    assert "look_up_booking" in old.cli("inspect", "latest", "--suite", "agent", "--case", "cancel-101").out
    stopped, whole = (
        old.cli("gate", "latest", "--suite", "classes", *flags, "--json").data for flags in ((), ("--variant", "plain"))
    )
    assert (stopped["stopped_early"]["of"], whole["stopped_early"], whole["variant"]) == (200, None, "plain")
