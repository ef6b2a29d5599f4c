"""A bundle that version 1 of six evaluators scored verifies with their frozen copies, and not with today's code."""

import pytest
from support.verifying import recomputed

from sevenlink.errors import EvidenceError
from sevenlink.evaluators import earlier
from sevenlink.evaluators.numeric import NumericMatch
from sevenlink.evaluators.regex import Regex
from sevenlink.evaluators.schema import JsonSchema
from sevenlink.evaluators.text import Contains, ExactMatch, TokenF1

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
    project.unpack("v1", "evaluators.zip")
    return project.folder / "bundle"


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
