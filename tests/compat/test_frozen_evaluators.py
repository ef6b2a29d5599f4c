"""A bundle that version 1 of six evaluators scored verifies with their frozen copies, and not with today's code."""

import zipfile

import pytest
from support.projects import ROOT

from sevenlink.errors import EvidenceError
from sevenlink.evaluators import earlier
from sevenlink.evaluators.numeric import NumericMatch
from sevenlink.evaluators.regex import Regex
from sevenlink.evaluators.schema import JsonSchema
from sevenlink.evaluators.text import Contains, ExactMatch, TokenF1
from sevenlink.evidence.bundle import Bundle
from sevenlink.verify.contents import Contents
from sevenlink.verify.recompute import check_contents

# The bundle names each criterion after its evaluator.
TODAY = {
    "exact_match": ExactMatch,
    "contains": Contains,
    "regex": Regex,
    "token_f1": TokenF1,
    "numeric_match": NumericMatch,
    "json_schema": JsonSchema,
}


@pytest.fixture
def bundle(project):
    zipfile.ZipFile(ROOT / "tests" / "fixtures" / "v1" / "evaluators.zip").extractall(project.folder)
    return project.folder / "bundle"


def recomputed(bundle):
    """The check runs in this process, because the worker of `verify` would not see a replaced evaluator."""
    contents = Contents(Bundle(bundle), lambda *_: None)
    check_contents(contents)
    return contents.recomputed


def test_the_bundle_verifies_and_all_six_evaluators_score_it_again(project, bundle):
    assert project.cli("verify", bundle, "--public-key", "key.pub").code == 0
    assert {f"the scores of {name} ({name})" for name in TODAY} <= set(recomputed(bundle))


@pytest.mark.parametrize("name", TODAY)
def test_the_scores_differ_if_todays_evaluator_replaces_the_frozen_one(bundle, monkeypatch, name):
    class Replacement(TODAY[name]):
        version = 1  # so that the scores give it away, and not its version

    frozen = earlier.as_of(name, 1)
    monkeypatch.setattr(earlier, "EARLIER", [Replacement if each is frozen else each for each in earlier.EARLIER])
    with pytest.raises(EvidenceError, match=f"{name}: score is .*, but scoring again gives"):
        recomputed(bundle)
