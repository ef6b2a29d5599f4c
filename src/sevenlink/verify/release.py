"""Checks a release's folder: its statement, each bundle that it names, and that the verdict follows from them."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from sevenlink.core import limits
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle, policy_digest
from sevenlink.evidence.keys import public_keys
from sevenlink.evidence.releases import ENVELOPE, PREDICATE_TYPE, REPORT, STATEMENT, bundle_folder
from sevenlink.evidence.signing import signer, standing, subjects_of
from sevenlink.evidence.verification import Verification
from sevenlink.store.bag import TAG_MANIFEST, damaged_file
from sevenlink.store.choosing import Question
from sevenlink.store.keyring import PEM_START
from sevenlink.store.objects import Folder
from sevenlink.summary import Release, SuiteVerdict
from sevenlink.verify.sandbox import Sandbox
from sevenlink.vocabulary import Action


class _Predicate(BaseModel):
    release: Release
    recorded_bundles: dict[str, str]
    trusted_keys: list[str]


class _Stated(BaseModel):
    subject: list[Any]
    predicateType: str
    predicate: _Predicate


class CheckedRelease(NamedTuple):
    """The result of checking a release's folder, for the release as a whole and for each bundle that was checked."""

    whole: Verification
    bundles: list[Verification]


def is_release(url: str) -> bool:
    """Return whether a path or URL is the folder of a release."""
    with suppress(SevenlinkError):
        return ("://" in url or os.path.isdir(url)) and Folder(url).has(STATEMENT)
    return False


def verify_release(url: str, keys: Sequence[str] | None, signoff_keys: Sequence[str] | None) -> CheckedRelease:
    check = _Check(Folder(url), keys or (), signoff_keys or ())
    whole = Verification(bundle=check.folder.url(), kind="release")
    try:
        return CheckedRelease(whole.but(**check.run()), check.rows)
    except EvidenceError as error:
        return CheckedRelease(whole.failed(error), check.rows)


class _Check:
    def __init__(self, folder: Folder, keys: Sequence[str], signoff_keys: Sequence[str]) -> None:
        self.folder, self.keys, self.signoff_keys = folder, keys, public_keys(signoff_keys)
        self.sizes = folder.sizes()
        self.rows: list[Verification] = []

    def _wrong(self, name: str, what: str, reason: str = "bundle_damaged") -> EvidenceError:
        return damaged_file(self.folder, name, what, reason)

    def _read(self, name: str) -> bytes:
        """Read a file of the release's folder, or raise if the file is absent or too large.

        Only names from the folder's own listing are accepted, so that a forged statement cannot point outside the
        folder.
        """
        if name not in self.sizes or (self.folder.is_local and not os.path.isfile(f"{self.folder.root}/{name}")):
            raise self._wrong(name, "the file is absent")
        if self.sizes[name] > limits.BUNDLE_DOCUMENT_BYTES:
            raise self._wrong(name, "the file is over the limit of a bundle's documents", "over_limit")
        return self.folder.read(name)

    def run(self) -> dict[str, Any]:
        content, trusted = self._read(STATEMENT), public_keys(self.keys)
        sealed = self._read(ENVELOPE) if ENVELOPE in self.sizes else None
        key_id = signer(content, sealed, trusted, self.folder.url(ENVELOPE))
        try:
            stated = _Stated.model_validate_json(content)
            subjects, release = subjects_of(dict(stated)), stated.predicate.release
            follows = Release.of(**{name: value for name, value in release if name not in ("action", "exit_code")})
            if not all(key.startswith(PEM_START) for key in stated.predicate.trusted_keys):
                raise ValueError("a key is its text, and never a path")
            public_keys(stated.predicate.trusted_keys)
        except (ValidationError, LookupError, TypeError, ValueError, ConfigError):
            raise self._wrong(STATEMENT, "it is not the statement of a release") from None
        if len(release.suites) > limits.SYSTEMS:
            raise self._wrong(STATEMENT, f"it is over the limit of {limits.SYSTEMS} suites", "over_limit")
        if stated.predicateType != PREDICATE_TYPE or follows != release:
            raise self._wrong(STATEMENT, "its verdict is not the one that its suites give", "evidence_differs")
        self._check_files(subjects, release)
        with Sandbox([*self.keys, *stated.predicate.trusted_keys] if self.keys else None) as sandbox:
            for verdict in release.suites:
                self._check_suite(sandbox, verdict, stated.predicate, subjects)
        return {
            "suite": ", ".join(each.suite for each in release.suites),
            "started_at": release.decided_at,
            "status": "COMPLETE" if release.action else "PARTIAL",
            "action": release.action,
            "system_version": release.system_version,
            "signature": standing(key_id, trusted),
            "key_id": key_id,
            "recomputed": [
                f"the bundle of {row.suite} ({row.run_id}, {row.action or row.status})" for row in self.rows
            ],
            "not_recomputed": list(dict.fromkeys(each for row in self.rows for each in row.not_recomputed)),
            "signoffs": [each for row in self.rows for each in row.signoffs],
            "notes": [release.headline] if release.exit_code else [],
        }

    def _check_files(self, subjects: dict[str, str], release: Release) -> None:
        for name in {REPORT, *subjects}:
            if hashlib.sha256(self._read(name)).hexdigest() != subjects.get(name):
                raise self._wrong(name, f"its SHA-256 is not the one in {STATEMENT}")
        bundles = tuple(f"{bundle_folder(each.suite)}/" for each in release.suites if each.run_id)
        for name in self.sizes.keys() - {STATEMENT, ENVELOPE, *subjects}:
            if not name.startswith(bundles) and not name.rpartition("/")[2].startswith("."):
                raise self._wrong(name, f"the file is not in {STATEMENT}. If it was added by accident, delete it")

    def _check_suite(
        self, sandbox: Sandbox, verdict: SuiteVerdict, stated: _Predicate, subjects: dict[str, str]
    ) -> None:
        path, release = bundle_folder(verdict.suite), stated.release
        if f"{path}/{TAG_MANIFEST}" not in subjects:
            if verdict.action or not verdict.exit_code:
                raise self._wrong(STATEMENT, f"it has a decision of {verdict.suite}, and no bundle", "evidence_differs")
            return
        bundle = Bundle(f"{self.folder.location}/{path}")
        row = sandbox.examine(bundle)
        self.rows.append(row)
        if row.exit_code:
            raise EvidenceError(row.reason or "bundle_damaged", row.message or "")
        summary, question = bundle.summary(), Question(release.system_version, overrides=release.overrides)
        if not question.is_answered_by(summary.model_dump()):
            raise self._wrong(path, "its run does not answer for this release", "evidence_differs")
        counted: list[dict[str, Any]] = []
        if verdict.signoffs:
            recorded = stated.recorded_bundles.get(verdict.suite, "") if row.withheld else bundle.sha256
            counted = signoffs.read(self.folder, summary, recorded, self.signoff_keys)[0]
        outcome = (Action.ALLOW, 0) if counted else (summary.action, summary.exit_code)
        if (summary.suite, summary.run_id, *outcome) != (
            verdict.suite,
            verdict.run_id,
            verdict.action,
            verdict.exit_code,
        ):
            raise self._wrong(path, f"its run or decision is not the one in {STATEMENT}", "evidence_differs")
        policy_sha256 = policy_digest(bundle.spec().policy)
        rules = list(dict.fromkeys(each.rule for each in summary.decisions))
        self.rows[-1] = row.but(signoffs=counted, rules=rules, policy_sha256=None if row.withheld else policy_sha256)
