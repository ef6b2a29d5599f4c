"""A store, its bundles and a release, as the third release wrote them, must open whole in every later one."""

import pytest


@pytest.fixture
def old(project):
    return project.unpack("v3")


@pytest.mark.slow
def test_every_bundle_and_the_release_verify_under_their_signature(old):
    audited = old.cli("audit", "--public-key", "key.pub", "--json")
    assert (audited.code, audited.data["counts"]) == (0, {"verified": 7})
    for folder in ("release", "without-content"):
        assert old.cli("verify", folder, "--public-key", "key.pub").code == 0


def test_a_git_comparison_keeps_its_patterns_changes_and_sign_off(old):
    run = old.cli("gate", "--system-version", "1.1", "--suite", "router", "--public-key", "key.pub", "--json").data
    assert (run["exit_code"], run["comparisons"][0]["losses"], run["patterns"][0]["count"]) == (0, 16, 16)
    assert {"kind": "file", "name": "prompt.txt"} in run["changes"]


def test_rounds_and_labels_still_serve(old):
    rerun = old.cli("run", "small", "--direct", "--baseline", "last-allowed", "--json")
    assert (rerun.code, rerun.data["scope"], rerun.data["comparisons"][0]["losses"]) == (0, "suite", 0)
    validated = old.cli("judges", "validate", "latest", "--suite", "capitals", "--criterion", "answer_correct")
    assert (validated.code, "100 labels" in validated.out) == (0, True)
