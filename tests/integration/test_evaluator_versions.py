"""A corrected evaluator goes to a new version, and `verify` scores old bundles with the old one."""

import pytest
from support.verifying import recomputed

from sevenlink.errors import EvidenceError
from sevenlink.evaluators import earlier
from sevenlink.evaluators.base import failed
from sevenlink.evaluators.text import ExactMatch


@pytest.fixture
def old_bundle(project, monkeypatch):
    """Written before exact_match was changed to fail every case."""
    bundle = project.run().bundle

    class Before(ExactMatch):
        version = ExactMatch.version
        score = ExactMatch.score

    monkeypatch.setattr(earlier, "EARLIER", [*earlier.EARLIER, Before])
    monkeypatch.setattr(ExactMatch, "version", ExactMatch.version + 1)
    monkeypatch.setattr(ExactMatch, "score", lambda *_: failed("STRICTER", "no output is good enough"))
    return bundle


def test_each_bundle_is_scored_by_the_version_that_it_names(project, old_bundle):
    new = project.run()
    assert new.metrics[0].estimate == 0
    for bundle in (old_bundle, new.bundle):
        assert "the scores of ok (exact_match)" in recomputed(bundle)


def test_a_version_that_was_not_kept_is_named(old_bundle):
    earlier.EARLIER.pop()
    with pytest.raises(EvidenceError, match=r"version \d+ of the evaluator exact_match"):
        recomputed(old_bundle)
