"""Writes a run's evidence bundle, and reads a bundle back.

A bundle is a BagIt 1.0 folder (RFC 8493) with an in-toto statement about its files. Its tag manifest is written last,
and marks the bundle as complete.
"""

import hashlib
import platform
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from sevenlink import __version__
from sevenlink.evidence.signing import Keys, envelope, signer, statement, subjects_of, to_json
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store.bag import DECLARATION, ENVELOPE, MANIFEST, STATEMENT, TAG_MANIFEST, Bag
from sevenlink.store.keyring import signature_path
from sevenlink.store.objects import Folder
from sevenlink.summary import Summary

FORMATS = {f"urn:sevenlink:evidence:v{number}": number for number in (1, 2, 3)}  # by predicate type
PREDICATE_TYPE = list(FORMATS)[-1]
REDACTED_TYPE = "urn:sevenlink:evidence-without-content:v2"

# The fields of a summary that the bundle's statement repeats: the run's outcome, and the fields that no record holds.
RUN_FIELDS = (
    "models",
    *("run_id", "suite", "kind", "status", "reason", "message", "action", "exit_code", "started_at", "finished_at"),
    *("baseline", "parent", "policy_after_data", "calls", "usage", "oldest_reused", "warnings", "baseline_name"),
    *("variant", "scope", "rounds"),
)


def predicate(
    summary: Summary, nodes: list[dict[str, Any]], seed: int | None, origin: dict[str, Any]
) -> dict[str, Any]:
    return {
        "run": summary.model_dump(mode="json", include=set(RUN_FIELDS)),
        "system": {"version": summary.system_version, "fingerprint": summary.system_fingerprint},
        "nodes": nodes,
        "seeds": {"suite": seed},
        "packages": _packages(),
        "wording": wording(),
        "git": None,  # the caller fills this in for a job that has a suite
        "prefect": origin or None,
    }


@cache
def wording() -> str:
    """Return a digest of the source files in `analysis/`, `evaluators/` and `report/`, which produce a report's text.

    Each bundle stores this digest. `verify` compares a bundle's sentences and report with regenerated ones only if the
    stored digest equals that of the installed code.
    """
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for folder in ("analysis", "evaluators", "report"):
        for file in sorted((package / folder).rglob("*")):
            if file.suffix in (".py", ".css", ".js"):
                digest.update(file.read_bytes())
    return digest.hexdigest()


@cache
def _packages() -> dict[str, str]:
    packages = {"python": platform.python_version(), "sevenlink": __version__}
    for name in ("numpy", "scipy", "pyarrow", "pydantic", "httpx", "fsspec", "prefect"):
        with suppress(metadata.PackageNotFoundError):
            packages[name] = getattr(sys.modules.get(name), "__version__", None) or metadata.version(name)
    return packages


def _manifest(digests: dict[str, str]) -> bytes:
    return "".join(f"{value}  {name}\n" for name, value in digests.items()).encode()


def _sha256(content: bytes | Record) -> str:
    return content.sha256 if isinstance(content, Record) else hashlib.sha256(content).hexdigest()


def _files(documents: dict[str, Any]) -> dict[str, bytes]:
    """Return each document's bytes by its path in the bundle.

    A value of bytes is kept as it is, at `data/NAME`. Any other value is encoded as JSON, at `data/NAME.json`.
    """
    return dict(
        (f"data/{name}", value) if isinstance(value, bytes) else (f"data/{name}.json", to_json(value))
        for name, value in documents.items()
    )


def document_digests(documents: dict[str, Any]) -> dict[str, str]:
    return {name: _sha256(content) for name, content in _files(documents).items()}


def policy_digest(policy: Policy) -> str:
    """Return the SHA-256 that a policy has as a bundle's `data/policy.json`."""
    return _sha256(to_json(policy.settings()))


def tag_files(digests: dict[str, str], info: bytes, stated: bytes, sealed: bytes | None) -> dict[str, bytes]:
    """Return the content of each file of a bundle that lies outside `data/`, by name. The tag manifest comes last.

    BagIt calls these files tag files. `digests` has the SHA-256 of each file in `data/`. `info` is the content of
    `bag-info.txt`. `stated` is the in-toto statement. `sealed` is the envelope with the statement's signature, or None
    for an unsigned bundle.
    """
    tags = {"bagit.txt": DECLARATION, "bag-info.txt": info, MANIFEST: _manifest(digests), STATEMENT: stated}
    if sealed:
        tags[ENVELOPE] = sealed
    return tags | {TAG_MANIFEST: _manifest({name: _sha256(content) for name, content in tags.items()})}


def write_bundle(
    folder: Folder, path: str, documents: dict[str, Any], records: Records, facts: dict[str, Any], sign_key: str | None
) -> str:
    """Write a bundle at `path`, and return its digest: the SHA-256 of its tag manifest, which covers every other file.

    `documents` and `records` become the files in `data/`. `facts` is what the bundle's in-toto statement says about the
    run. The statement is signed if `sign_key` is given.
    """
    payload: dict[str, bytes | Record] = {**_files(documents), **{f"data/{n}.parquet": r for n, r in records.items()}}
    digests = {name: _sha256(content) for name, content in sorted(payload.items())}
    info = f"Bag-Software-Agent: sevenlink {__version__}\nBagging-Date: {time.strftime('%Y-%m-%d', time.gmtime())}\n"
    stated = to_json(statement(digests, facts, PREDICATE_TYPE))
    info += f"External-Identifier: {facts['run']['run_id']}\n"
    tags = tag_files(digests, info.encode(), stated, envelope(stated, sign_key) if sign_key else None)
    for name, content in (payload | tags).items():
        folder.write(f"{path}/{name}", content.open() if isinstance(content, Record) else content)
    return _sha256(tags[TAG_MANIFEST])


class Bundle(Bag):
    """Reads the bundle of one run: its summary, spec, records and signature."""

    def bag(self) -> dict[str, Record]:
        """Return the bundle's files by their paths, so that they can be verified or exported."""
        return {name: self.file(name) for name in self.digests}

    def signer(self, trusted: Keys) -> str | None:
        return self.signer_of(STATEMENT, trusted)

    def signer_of(self, path: str, trusted: Keys) -> str | None:
        """Return the id of the key that signed the statement at `path` in this bundle, or None if it is unsigned.

        If `trusted` keys are given, this raises unless one of them signed it. Without them, the id is only what the
        signature claims.
        """
        beside = signature_path(path)
        sealed = self.file(beside).read() if beside in self.digests else None
        return signer(self.file(path).read(), sealed, trusted, self.folder.url(beside))

    def is_as_stated(self) -> bool:
        """Return whether the manifest and the in-toto statement list the same files and digests under `data/`."""
        return subjects_of(self.statement()) == {
            name: value for name, value in self.digests.items() if name.startswith("data/")
        }

    def all_cases(self) -> Record:
        """Return all cases of the dataset, including those that the run skipped because it stopped early."""
        return self.record("all_cases" if self.has("all_cases") else "cases")

    def record_if_any(self, name: str) -> Record | None:
        return self.all_cases() if name == "all_cases" else self.record(name) if self.has(name) else None

    def spec(self) -> Spec:
        return self.parsed("data/spec.json", Spec)

    def summary(self) -> Summary:
        return self.parsed("data/summary.json", Summary).model_copy(update={"bundle": self.folder.url()})
