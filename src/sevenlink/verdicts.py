"""The typed form of `release --json`. A release requires several suites, and gets the worst of their verdicts."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from sevenlink.summary import Summary
from sevenlink.vocabulary import EXIT_CONFIG, EXIT_NO_EVIDENCE, Action

_WORST_FIRST = (1, EXIT_CONFIG, EXIT_NO_EVIDENCE, 4, 3, 0)  # exit codes; a rule that surely failed is the worst


class SuiteVerdict(BaseModel):
    """One suite's part in a release: the decision of its run, or the reason why there is no decision."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    suite: str
    run_id: str | None = None
    action: Action | None = None
    exit_code: int = EXIT_NO_EVIDENCE
    reason: str | None = None
    headline: str | None = None
    commit: str | None = None
    bundle: str | None = None
    signoffs: list[dict[str, Any]] = []

    @classmethod
    def of(cls, summary: Summary) -> Self:
        return cls(**summary.as_printed().model_dump(include=set(cls.model_fields)))


def worst(verdicts: Sequence[SuiteVerdict]) -> SuiteVerdict:
    """Return the worst of the suites' verdicts, which decides the release. Among equals, return the first."""
    return min(verdicts, key=lambda each: (_WORST_FIRST.index(each.exit_code), each.action != Action.WARN))


class Release(BaseModel):
    """One verdict on a version of a system, from all the suites that it requires."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    system_version: str
    overrides: dict[str, str] = {}  # each key of --set, with a digest of its value
    action: Action | None  # None if no suite blocks and one has no evidence
    exit_code: int
    suites: list[SuiteVerdict]
    decided_at: str
    requested_by: str
    warnings: list[str] = []
    out: str | None = None  # the folder of its evidence

    @classmethod
    def of(cls, suites: list[SuiteVerdict], **fields: Any) -> Self:
        is_blocked = any(each.action == Action.BLOCK for each in suites)
        standing = worst(suites)
        action = Action.BLOCK if is_blocked else standing.action
        return cls(suites=suites, action=action, exit_code=standing.exit_code, **fields)

    @property
    def headline(self) -> str:
        passed = sum(each.exit_code == 0 for each in self.suites)
        unmet = ", ".join(f"{each.suite} ({each.action or 'no evidence'})" for each in self.suites if each.exit_code)
        said = f"{passed} of {len(self.suites)} required suites let version {self.system_version} through."
        return f"{said} Not so: {unmet}." if unmet else said
