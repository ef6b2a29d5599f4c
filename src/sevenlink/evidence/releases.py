"""Writes a release's folder: its suites' bundles and sign-offs, one report, and one in-toto statement over them."""

import hashlib
from collections.abc import Mapping

from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.redacted_copy import redacted_bag
from sevenlink.evidence.signing import (
    statement,
    to_json,
    write_statement,
)
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.keyring import signature_path
from sevenlink.store.objects import Folder, Store, slug
from sevenlink.summary import Release

PREDICATE_TYPE = "urn:sevenlink:release:v1"
STATEMENT, REPORT = "release.json", "report.html"
ENVELOPE = signature_path(STATEMENT)


def bundle_folder(suite: str) -> str:
    return f"bundles/{slug(suite)}"


def write_release(
    out: Folder,
    store: Store,
    release: Release,
    bundles: Mapping[str, Bundle],
    report: bytes,
    sign_key: str | None,
    without_content: set[str],
) -> None:
    """Write a release's folder, ending with the statement that covers its files.

    `bundles` maps the names of suites to their bundles, and `without_content` names the suites of which only the
    redacted copy is written. The statement lists the keys that the release trusted, so a reader needs only the key that
    signed the statement. `out` is the folder to write, and `report` is the release's HTML page. The sign-offs are
    copied from `store`.
    """
    from sevenlink.evidence.keys import public_pem

    subjects, recorded = {}, {}

    def write(path: str, content: bytes) -> None:
        out.write(path, content)
        subjects[path] = hashlib.sha256(content).hexdigest()

    for verdict in (each for each in release.suites if each.suite in bundles):
        bundle, folder = bundles[verdict.suite], bundle_folder(verdict.suite)
        files = redacted_bag(bundle) if verdict.suite in without_content else bundle.bag()
        for name, file in files.items():
            out.write(f"{folder}/{name}", file.open())
        subjects[f"{folder}/{TAG_MANIFEST}"], recorded[verdict.suite] = files[TAG_MANIFEST].sha256, bundle.sha256
        given = f"{signoffs.FOLDER}/{verdict.run_id}"
        for name in store.names(given) if verdict.signoffs else ():
            write(f"{given}/{name}", store.read(f"{given}/{name}"))
    write(REPORT, report)
    facts = {
        "release": release.model_dump(mode="json", exclude={"out"}),
        "recorded_bundles": recorded,  # sign-offs name these digests, which a copy without content does not have
        "trusted_keys": [public_pem(key) for key in store.trust.public] if store.trust else [],
    }
    write_statement(out, STATEMENT, to_json(statement(subjects, facts, PREDICATE_TYPE)), sign_key)
