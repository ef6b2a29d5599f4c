"""List a suite's runs over time: what each measured, what had changed, and how often the same system was tried."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.commits import with_commit
from sevenlink.runs.baselines import score_records
from sevenlink.runs.pairing import compare_runs
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Comparison
from sevenlink.vocabulary import Status

Point = dict[str, Any]

_SHOWN = (
    *("run_id", "started_at", "status", "reason", "action"),
    *("system_version", "commit", "dirty", "system_fingerprint", "bundle", "stopped_early", "rounds"),
)
_CHANGE = [name for name in Comparison.model_fields if name not in ("improved", "regressed")]


def history(store: Store, suite: str, limit: int | None, variant: str | None = None) -> list[Point]:
    """Return the suite's last `limit` runs, oldest first, each compared with the previous complete run.

    The number of times that a system was observed afresh is counted over all runs, including those that are not
    returned.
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
    first, before = max(len(points) - (limit or len(points)), 0), None
    complete = [at for at, point in enumerate(points) if point["status"] == Status.COMPLETE]
    for at in [at for at in complete if at < first][-1:] + [at for at in complete if at >= first]:
        bundle = Bundle(f"{store.location}/{entries[at].bundle}")
        try:
            if "removed" in records[at]:
                raise EvidenceError("content_withheld", "Its content was removed, so it cannot be compared.")
            score_records(bundle)
            if before:
                points[at] |= _against(store, before, bundle)
            before = bundle
        except EvidenceError as error:
            points[at]["problem"] = error.message
    return points[first:]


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
    """Record in each point whether the run observed its system afresh, and how many runs have done so until then.

    A run observed afresh if it reused no output from earlier runs of the same system.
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
        "changed": [name for name in new if new[name] != old[name]],
        "comparisons": changes.table(*_CHANGE).to_pylist(),
    }
