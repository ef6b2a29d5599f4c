"""Defines the results of `verify`, which checks one bundle, and of `audit`, which checks a whole store."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from sevenlink.errors import SevenlinkError
from sevenlink.evidence.findings import Finding
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

Result = Literal[
    "verified",
    "withheld",
    "expired",
    "damaged",
    "untrusted",
    "incomplete",
    "absent",
    "unchecked",
    "running",
    "unfinished",
]

EXIT_FINDINGS = 4  # as for MANUAL_REVIEW: a person should look
# The fields that a `Verification` takes from the run's summary.
RUN_OUTCOME = {
    *("run_id", "suite", "kind", "started_at", "status", "action", "system_version", "variant"),
    *("stopped_early", "rounds"),
}

_DECISION = {"run_id", "suite", "started_at", "action", "policy_sha256", "rules", "signature", "key_id", "signoffs"}
_RESULTS: dict[str, Result] = {
    "unsigned": "untrusted",
    "bad_signature": "untrusted",
    "bundle_incomplete": "incomplete",
    "bundle_absent": "absent",
    "unknown_version": "unchecked",
    "over_limit": "unchecked",
    "store_unavailable": "unchecked",
    "crashed": "unchecked",
}


class Verification(BaseModel):
    """The result of checking one bundle or stored run."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    result: Result = "verified"
    reason: str | None = None
    message: str | None = None
    exit_code: int = 0
    bundle: str | None = None
    bundle_sha256: str | None = None
    run_id: str | None = None
    suite: str | None = None
    variant: str | None = None
    kind: str | None = None
    started_at: str | None = None
    status: str | None = None  # the fields from here to `dirty` are set only if the bundle verified
    action: str | None = None
    stopped_early: dict[str, int] | None = None
    rounds: int | None = None  # set if the run's claim is about the suite's own cases, and not about traffic
    system_version: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    signature: Literal["valid", "unchecked", "unsigned"] | None = None
    key_id: str | None = None
    recomputed: list[str] = []
    not_recomputed: list[str] = []
    notes: list[str] = []
    signoffs: list[dict[str, Any]] = []
    withheld: list[str] = []  # what a redacted copy leaves out
    slice_values: dict[str, list[str]] = {}  # what a redacted copy still tells of the cases, by slice path
    tombstone: dict[str, Any] | None = None
    policy_sha256: str | None = None  # this and `rules` are set only for a run in a store
    rules: list[str] = []

    def but(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)

    def failed(self, error: SevenlinkError) -> Self:
        result = _RESULTS.get(error.reason, "damaged")
        unproven: dict[str, Any] = {"status": None, "action": None, "recomputed": [], "not_recomputed": []}
        unproven |= {"system_version": None, "commit": None, "dirty": None}
        return self.but(
            result=result, reason=error.reason, message=error.message, exit_code=EXIT_NO_EVIDENCE, **unproven
        )


class Audit(NamedTuple):
    """The result of auditing a store: a row for each run, and the findings on their history."""

    store: str
    rows: list[Verification]  # newest first
    findings: Sequence[Finding] = ()
    has_gap: bool = False  # a run was deleted from among those that survive
    is_strict: bool = False
    system_version: str | None = None  # the release that was asked about
    answering: Collection[str | None] | None = None  # the ids of the runs that count for that release, or None for all

    @property
    def decisions(self) -> list[Verification]:
        """Return the rows of the runs that have rules and an action, and whose evidence passed the checks.

        If the audit is about one release, only the runs that count for that release are returned.
        """
        rows = (row for row in self.rows if self.answering is None or row.run_id in self.answering)
        return [row for row in rows if row.action and row.rules and not row.exit_code]

    @property
    def problems(self) -> list[Verification]:
        return [row for row in self.rows if row.exit_code]

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(row.result for row in self.rows).most_common())

    @property
    def exit_code(self) -> int:
        if self.problems or self.has_gap or (self.system_version is not None and not self.decisions):
            return EXIT_NO_EVIDENCE
        return EXIT_FINDINGS if self.is_strict and self.findings else 0

    def data(self) -> dict[str, Any]:
        rows = [row.model_dump() for row in self.rows]
        findings = [each.model_dump() for each in self.findings]
        data = {"store": self.store, "counts": self.counts, "bundles": rows, "findings": findings}
        if self.system_version is not None:
            decisions = [row.model_dump(include=_DECISION) for row in self.decisions]
            data["release"] = {"system_version": self.system_version, "gated": bool(decisions), "decisions": decisions}
        return data | {"exit_code": self.exit_code}
