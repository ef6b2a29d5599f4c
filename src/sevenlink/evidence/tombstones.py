"""Stores and reads tombstones: in-toto statements that say who removed a bundle or its content, and why."""

from collections import defaultdict
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from sevenlink.errors import EvidenceError
from sevenlink.evidence.attempts import Attempt, Predecessor
from sevenlink.evidence.findings import Finding
from sevenlink.evidence.signing import Keys, append_statement, parse_appended, signer, standing, statement, to_json
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.keyring import SIGNATURE, signature_path
from sevenlink.store.objects import Store

FOLDER = "tombstones"
PREDICATE_TYPE = "urn:sevenlink:tombstone:v1"

Removed = Literal["expired", "withheld"]  # the whole bundle, or its content


class Tombstone(BaseModel):
    """The record that a bundle or its content was removed, by whom and why.

    It also keeps a description of the run, so that the suite's history has no gap.
    """

    removed: Removed
    command: Literal["expire", "erase"]
    by: str | None
    reason: str | None
    at: str
    was_whole: bool  # whether the bundle's files were those that its run recorded
    run: Attempt
    preceding: list[Predecessor]
    findings: list[Finding]

    def content(self) -> bytes:
        subject = {TAG_MANIFEST: self.run.bundle_sha256} if self.run.bundle_sha256 else {}
        return to_json(statement(subject, self.model_dump(mode="json"), PREDICATE_TYPE))


class _Stated(BaseModel):
    predicateType: str
    predicate: Tombstone


class Found(NamedTuple):
    """A tombstone as read from the store, with the status of its signature."""

    tombstone: Tombstone
    signature: str
    key_id: str | None

    def shown(self) -> dict[str, Any]:
        facts = self.tombstone.model_dump(include={"removed", "command", "by", "reason", "at"})
        return facts | {"signature": self.signature, "key_id": self.key_id}


def _folder(bundle: str) -> str:
    return bundle.replace("bundles", FOLDER, 1)


def listed(store: Store) -> dict[str, list[str]]:
    """Return {bundle's path: paths of its tombstones and of their signature files, oldest first}.

    A bundle without a tombstone is left out.
    """
    found = defaultdict(list)
    for path in sorted(store.sizes(FOLDER)):
        if path.endswith(".json") and path.count("/") == 2:
            found[f"bundles/{path.rpartition('/')[0]}"].append(f"{FOLDER}/{path}")
    return {bundle: paths for bundle, paths in found.items() if not all(each.endswith(SIGNATURE) for each in paths)}


def append(store: Store, bundle: str, tombstone: Tombstone, sign_key: str | None) -> None:
    """Store the record that the bundle at the path `bundle`, or its content, was removed."""
    content = tombstone.content()
    append_statement(store, _folder(bundle), content, sign_key)


def read(store: Store, paths: list[str], trusted: Keys = ()) -> Found:
    """Read the newest tombstone among `paths`, which are one bundle's paths from `listed`, and check its signature.

    Raises if the tombstone is damaged or belongs to another run, or if `trusted` keys are given and none of them signed
    it.
    """
    path = max(each for each in paths if not each.endswith(SIGNATURE))
    content, where = store.read(path), store.url(path)
    stated = parse_appended(content, path, _Stated, PREDICATE_TYPE)
    if stated is None:
        raise EvidenceError("tombstone_damaged", f"{where}: the tombstone is damaged")
    if not path.rpartition("/")[0].endswith(f"-{stated.predicate.run.run_id}"):
        raise EvidenceError("tombstone_damaged", f"{where}: it is the tombstone of another run")
    beside = signature_path(path)
    key_id = signer(content, store.read(beside) if beside in paths else None, trusted, where)
    return Found(stated.predicate, standing(key_id, trusted), key_id)
