"""What `verify` says of a bundle, and `audit` of each."""

from collections import Counter
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from sevenlink.errors import SevenlinkError
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

Result = Literal["verified", "damaged", "untrusted", "incomplete", "absent", "unchecked", "running", "unfinished"]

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
    model_config = ConfigDict(frozen=True, defer_build=True)

    result: Result = "verified"
    reason: str | None = None
    message: str | None = None
    exit_code: int = 0
    bundle: str | None = None
    bundle_sha256: str | None = None
    run_id: str | None = None
    suite: str | None = None
    kind: str | None = None
    started_at: str | None = None
    status: str | None = None  # from here to `dirty`, only where the bundle verified
    action: str | None = None
    system_version: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    signature: Literal["valid", "unchecked", "unsigned"] | None = None
    key_id: str | None = None
    recomputed: list[str] = []
    not_recomputed: list[str] = []
    notes: list[str] = []
    signoffs: list[dict[str, Any]] = []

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
    store: str
    rows: list[Verification]  # newest first

    @property
    def problems(self) -> list[Verification]:
        return [row for row in self.rows if row.exit_code]

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(row.result for row in self.rows).most_common())

    @property
    def exit_code(self) -> int:
        return EXIT_NO_EVIDENCE if self.problems else 0

    def data(self) -> dict[str, Any]:
        rows = [row.model_dump() for row in self.rows]
        return {"store": self.store, "counts": self.counts, "bundles": rows, "exit_code": self.exit_code}
