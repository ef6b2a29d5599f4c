"""List a suite's runs over time: what each measured, what had changed, and how often the same system was tried."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sevenlink.core.git import GitError, git, is_shallow, shallow_error
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.evidence.bundle import Bundle
from sevenlink.runs.baseline_scores import score_records
from sevenlink.runs.existing_scores import compare_runs
from sevenlink.runs.last_allowed import is_blocked_by_comparison, is_signed_off
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.store.register import with_commit
from sevenlink.summary import Comparison, Summary
from sevenlink.vocabulary import GIT_PREFIX, Status

Point = dict[str, Any]

_SHOWN = (
    *("models", "model_change"),
    *("run_id", "started_at", "status", "reason", "action"),
    *("system_version", "commit", "dirty", "system_fingerprint", "bundle", "stopped_early", "rounds"),
)
_CHANGE = [name for name in Comparison.model_fields if name not in ("improved", "regressed")]


def history(
    store: Store, suite: str, limit: int | None, variant: str | None = None, branch: str | None = None
) -> list[Point]:
    """Return the suite's last `limit` runs on a git branch, oldest first, with their metrics and what changed.

    Each run is compared with the nearest earlier run that was not blocked by a comparison. The default branch is the
    one that is checked out. Each run also says how many runs had so far called the same system without reusing outputs,
    counted over all of the suite's runs.
    """
    entries = register.entries(store, suite, variant=variant)[::-1]
    if not entries:
        known = {entry.suite for entry in register.entries(store)}
        advice = register.variant_advice(store, suite, variant).strip() or nearest(suite, known)
        raise ConfigError("suite_not_found", f"{store.url()} has no run of a suite {suite!r}. {advice}")
    with ThreadPoolExecutor(16) as pool:
        records = list(pool.map(partial(_read, store), entries))
    points = [_point(record["summary"]) for record in records]
    _count_observations(points, records)
    commits = _commits_of(branch, {point["commit"] for point in points})
    listed = [at for at, point in enumerate(points) if commits is None or point["commit"] in commits]
    shown, before = listed[-(limit or len(listed)) :], None
    complete = [at for at in listed if points[at]["status"] == Status.COMPLETE]

    def is_followed(at: int) -> bool:
        return _is_compared_with_next(store, entries[at], records[at], is_on_branch=commits is not None)

    earlier = next((at for at in reversed(complete) if at < shown[0] and is_followed(at)), None)
    for at in [at for at in complete if at >= shown[0] or at == earlier]:
        bundle = Bundle(f"{store.location}/{entries[at].bundle}")
        try:
            if "removed" in records[at]:
                raise EvidenceError("content_withheld", "Its content was removed, so it cannot be compared.")
            score_records(bundle)
            if before:
                points[at] |= _against(store, before, bundle)
            before = bundle if is_followed(at) else before
        except EvidenceError as error:
            points[at]["problem"] = error.message
    return [points[at] for at in shown]


def _commits_of(branch: str | None, of_runs: set[str | None]) -> set[str | None] | None:
    """Return the git commits whose runs the history should list, or None if it should list all runs.

    Without `branch`, the set has HEAD and its ancestors. It also has None, so that runs made outside git are listed.
    With `branch`, the set has only that branch's commits.

    Git cannot select the runs if the working directory is no checkout, is a shallow clone, or has none of the runs'
    commits (`of_runs`). The result is then None without `branch`, and ConfigError is raised with `branch`.
    """
    try:
        commits = set(git(Path(), "rev-list", "--end-of-options", branch or "HEAD", "--").split())
        is_partial = is_shallow(Path())
    except GitError as error:
        if branch is None:
            return None
        raise ConfigError("ref_not_found", f"--branch needs a checkout that has {branch}: {error}") from None
    if branch is None:
        return None if is_partial or commits.isdisjoint(of_runs) else {*commits, None}
    if is_partial:
        raise shallow_error(f"it cannot tell which runs are of {branch}")
    if commits.isdisjoint(of_runs):
        raise ConfigError("run_not_found", f"the suite has no run of a commit on {branch}")
    return {*commits}


def _is_compared_with_next(store: Store, entry: register.Entry, record: dict[str, Any], *, is_on_branch: bool) -> bool:
    """Return whether the history uses this run as the baseline for the run after it.

    It does not if a comparison blocked the run and nobody signed it off. Unless the history is limited to one branch
    (`is_on_branch`), it also skips a run with a `git:` baseline, which may be of a branch that was never merged.
    """
    summary = Summary.model_validate(record["summary"])
    if not is_on_branch and (summary.baseline_name or "").startswith(GIT_PREFIX):
        return False
    with suppress(EvidenceError):
        return not is_blocked_by_comparison(summary) or is_signed_off(store, entry, record)
    return False


def _read(store: Store, entry: register.Entry) -> dict[str, Any]:
    try:
        record = register.read(store, entry)
        return record | {"summary": with_commit(store, entry, record["summary"])}
    except EvidenceError as error:
        return {"summary": {"run_id": entry.id, "reason": error.reason, "problem": error.message}}


def _point(summary: dict[str, Any]) -> Point:
    return {name: summary.get(name) for name in _SHOWN} | {
        "metrics": [metric for metric in summary.get("metrics", ()) if metric["slice"] is None],
        "previous": None,
        "changed": [],
        "comparisons": [],
        "observed_afresh": False,
        "times_observed": 0,
        "problem": summary.get("problem"),
    }


def _count_observations(points: list[Point], records: list[dict[str, Any]]) -> None:
    """Set `observed_afresh` and `times_observed` in each run's entry of the history.

    A run observed its system afresh if it reused no output of an earlier run of the same system. `times_observed`
    counts such runs so far, which shows whether a system was rerun until it passed. A run that ended in an error, or
    that made or reused no call of the system, is skipped.
    """
    source_runs: dict[str, set[str]] = defaultdict(set)
    times: dict[str, int] = defaultdict(int)
    for point, record in zip(points, records):
        observed = next((node for node in record.get("nodes", ()) if node["link"] == "observe"), None)
        made_by = observed and observed["facts"].get("first_made_by")
        if not made_by or point["status"] == Status.RUN_ERROR:
            continue
        candidate = point["system_fingerprint"]
        point["observed_afresh"] = source_runs[candidate].isdisjoint(made_by)
        source_runs[candidate].update(made_by)
        times[candidate] += point["observed_afresh"]
        point["times_observed"] = times[candidate]


def _traits(bundle: Bundle) -> dict[str, object]:
    spec = bundle.spec()
    return {
        "system": bundle.summary().system_fingerprint,
        "model": bundle.summary().models.system,
        "cases": bundle.all_cases().sha256,
        "evaluators": spec.criteria,
        "gate": spec.policy,
    }


def _against(store: Store, before: Bundle, after: Bundle) -> Point:
    """Return what changed between two runs, with the paired change in each metric as `compare` would give it."""
    changes = compare_runs(store, after, before, with_slices=False).records["compare"]
    old, new = _traits(before), _traits(after)
    return {
        "previous": before.summary().run_id,
        "changed": [name for name in new if new[name] != old[name] and (name != "model" or (new[name] and old[name]))],
        "comparisons": changes.table(*_CHANGE).to_pylist(),
    }
