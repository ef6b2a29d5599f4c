"""Defines a run's status, a rule's state and the release action, and says which state an interval gives.

It also says which decisions block under any policy, and which exit code follows from the states.
"""

import math
from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import Any

LINKS = ("observe", "measure", "infer", "diagnose", "decide", "recommend", "bundle")
# The numbers of cases that every metric states beside its interval.
COUNTS = ("total", "eligible", "observed", "missing")
# A baseline whose name starts with one of these is a commit or a variant, and is run beside the candidate.
GIT_PREFIX, VARIANT_PREFIX = "git:", "variant:"

EXIT_CONFIG = 2
EXIT_NO_EVIDENCE = 5

STOPPED_EARLY = "stopped_early"  # the reason of a rule that a stopped run left undecided, which blocks under any policy
CACHING = "caching"  # the reason of a rule whose rounds were not new draws
CACHED_TRIALS = "cached_trials"  # the reason of a rule whose trials seem to be copies of one reply
CACHE_HIT = "cache_hit"  # listed among an answer's reply ids if the headers of a reply said that it came from a cache
# A decision with one of these as its `harm` blocks although the policy lets its state through.
WORSE_THAN_BASELINE = "worse_than_baseline"
MISSING_CASES = "missing_cases"  # also the reason of a rule that only missing cases leave undecided
SUITE_EDITED = "suite_edited"  # also the reason of the decision on the merge base's own suite
DOUBT = "doubt"  # the rule may not mean what it says
CASES_VANISHED = "cases_vanished"  # the reason of a rule whose dataset has lost cases since a BLOCK
DRIFT = "drift"  # the reason of a comparison that fails against the anchor
NO_BASELINE, BASELINE_NOT_RUN = "no_baseline", "baseline_not_run"  # the reasons of a comparison that was not made


class Status(StrEnum):
    """Whether a run is still going, completed, or ended early. Only a COMPLETE run has metrics and decisions."""

    RUNNING = "RUNNING"
    COMPLETE = "COMPLETE"
    PARTIAL = "PARTIAL"
    CANCELLED = "CANCELLED"
    RUN_ERROR = "RUN_ERROR"


class State(StrEnum):
    """The outcome of one rule: it passes, it fails, the evidence is not enough to tell, or a person must review it."""

    PASS = "PASS"
    FAIL = "FAIL"
    INSUFFICIENT_EVIDENCE = "INSUFFICIENT_EVIDENCE"
    MANUAL_REVIEW = "MANUAL_REVIEW"


class Action(StrEnum):
    """The gate's decision on a release: allow it, allow it with a warning, or block it."""

    ALLOW = "ALLOW"
    WARN = "WARN"
    BLOCK = "BLOCK"


def state_of(
    lower: float | None, upper: float | None, least: float | None, most: float | None, *, strict: bool = False
) -> State:
    """Return PASS if the interval lies within the limits, FAIL if wholly outside, and else INSUFFICIENT_EVIDENCE.

    The interval is from `lower` to `upper`, and the limits are `least` and `most`. None means that a side is unbounded.
    With `strict`, the result is INSUFFICIENT_EVIDENCE if `lower` equals `least` or `upper` equals `most`.
    """
    lower, least = (-math.inf if value is None else value for value in (lower, least))
    upper, most = (math.inf if value is None else value for value in (upper, most))
    if strict and (lower == least > -math.inf or upper == most < math.inf):
        return State.INSUFFICIENT_EVIDENCE
    if lower >= least and upper <= most:
        return State.PASS
    return State.FAIL if upper < least or lower > most else State.INSUFFICIENT_EVIDENCE


def state_of_value(value: float | None, limits: Mapping[str, Any]) -> State | None:
    """Return PASS if a single value is within the `min` and `max` of `limits`, FAIL if not, and None for no value."""
    return None if value is None else state_of(value, value, limits["min"], limits["max"])


def is_mostly_missing(decision: Mapping[str, Any]) -> bool:
    """Return whether a rule is undecided with over half of its cases missing. Such a rule blocks under any policy."""
    is_undecided: bool = decision["state"] == State.INSUFFICIENT_EVIDENCE
    return is_undecided and 2 * (decision.get("missing") or 0) > (decision.get("eligible") or 0)


def always_blocks(decision: Mapping[str, Any]) -> bool:
    """Return whether a decision blocks the release even if its state is not in the policy's `block_on`.

    It does if it is undecided with over half of its cases missing, if an early stop left it undecided, or if it has a
    `harm`, such as being surely worse than the baseline.
    """
    return is_mostly_missing(decision) or decision["reason"] == STOPPED_EARLY or bool(decision.get("harm"))


def better_or_worse(lower: float | None, upper: float | None, *, lower_is_better: bool) -> str | None:
    """Return "better" or "worse" for the interval of a metric's change, or None if the interval includes zero."""
    has_risen, has_fallen = (lower or 0) > 0, (upper or 0) < 0
    if not (has_risen or has_fallen):
        return None
    return "worse" if has_risen == lower_is_better else "better"


def is_surely_worse(change: Mapping[str, Any], *, lower_is_better: bool) -> bool:
    """Return whether the interval of a change, from `lower` to `upper`, lies wholly on the worse side of zero."""
    return better_or_worse(change.get("lower"), change.get("upper"), lower_is_better=lower_is_better) == "worse"


_EXIT_BLOCKED = {State.FAIL: 1, State.MANUAL_REVIEW: 4, State.INSUFFICIENT_EVIDENCE: 3}  # in order of precedence


def exit_code(blocking: Collection[State]) -> int:
    """Return the exit code of a completed run, given the states of the rules that block it.

    It is 1 if any is FAIL, else 4 for MANUAL_REVIEW, else 3 for INSUFFICIENT_EVIDENCE, and 0 if no rule blocks.
    """
    return next((code for state, code in _EXIT_BLOCKED.items() if state in blocking), 0)
