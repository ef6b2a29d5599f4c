"""What the tests of `verify` share."""

import pytest

from sevenlink.evidence.bundle import Bundle
from sevenlink.verify.contents import Contents
from sevenlink.verify.recompute import check_contents
from sevenlink.verify.sandbox import Sandbox

OK = {"type": "exact_match", "criterion": "ok"}


@pytest.fixture(scope="module")
def examine():
    with Sandbox() as sandbox:
        yield lambda bundle: sandbox.examine(Bundle(str(getattr(bundle, "path", bundle))))


def holds(found):
    assert (found.result, found.message) == ("verified", None)
    assert not [note for note in found.notes if not note.startswith("The policy came after")]
    return found


def recomputed(bundle):
    """The check runs in this process, because the worker of `verify` would not see a replaced evaluator."""
    contents = Contents(Bundle(bundle), lambda *_: None)
    check_contents(contents)
    return contents.recomputed
