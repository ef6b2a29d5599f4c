"""Link 7 writes the bundle: the evidence with which someone else can check the other six links. It is never cached."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from sevenlink.core.display import clip
from sevenlink.core.values import timestamp
from sevenlink.engine.job import Job
from sevenlink.engine.link import Settings, link
from sevenlink.engine.outcome import summarise
from sevenlink.engine.provenance import checkout, requester, with_files_read
from sevenlink.engine.state import RunState
from sevenlink.engine.system_changes import changes_of, model_change
from sevenlink.evidence.attempts import attempt
from sevenlink.evidence.bundle import document_digests, predicate, write_bundle
from sevenlink.evidence.chain import earlier_runs
from sevenlink.evidence.redacted_copy import redacted_documents
from sevenlink.evidence.signoffs import with_signoffs
from sevenlink.evidence.trust import inputs_signed_by, left_out
from sevenlink.records.record import Record
from sevenlink.report.html.page import page
from sevenlink.store import register
from sevenlink.store.nodes import Node, records_of
from sevenlink.summary import Summary

VERSION = 1
_RUNS_IN_TREND = 20
_TREND_FIELDS = {
    "id",
    "estimate",
    "lower",
    "upper",
    "method",
    "total",
    "eligible",
    "observed",
    "missing",
    "floor",
    "ceiling",
}


@dataclass(frozen=True)
class BundleSettings(Settings):
    job: Job
    nodes: Mapping[str, Node]

    @classmethod
    def of(cls, job: Job, nodes: Mapping[str, Node], *, has_halted: bool) -> Self:
        """Return the settings for bundling a job and the results of its links (`nodes`).

        A run that halted, or ended early with no decision, keeps only the nodes of observe and measure.
        """
        return cls(
            job, {name: node for name, node in nodes.items() if name in ("observe", "measure") or not has_halted}
        )

    @property
    def records(self) -> dict[str, Record]:
        gathered = {name: record for node in self.nodes.values() for name, record in node.gathered.items()}
        return {**self.job.given.records(), **gathered, **records_of(self.nodes.values())}

    def key(self) -> dict[str, Any]:
        return {"run_id": self.job.id, "documents": document_digests(dict(self.job.documents))}


class Bundled(NamedTuple):
    summary: Summary

    def describe(self) -> str:
        return f"The evidence is at {self.summary.bundle}"


@link(version=VERSION, is_cached=False)
def bundle(settings: BundleSettings, state: RunState, **records: Record) -> Bundled:
    """Write the run's evidence bundle, record the run as finished in the store, and return the run's summary.

    The bundle holds the records, the summary and the HTML report, and is signed if there is a key. Problems that an
    audit would report are added as warnings. The run is marked as having uncommitted changes if it read files that git
    does not track.
    """
    job, nodes = settings.job, [node.describe() for node in settings.nodes.values()]
    job, untracked = with_files_read(job, settings.nodes)
    if untracked and job.about.get("version_is_commit"):
        names = clip(", ".join(map(os.path.basename, untracked[:10])), 200)
        state.warn(f"This run does not answer for its commit, since it could read files that git lacks: {names}")
    for warning in left_out(job.store):
        state.warn(warning)
    spec = job.spec_after(settings.nodes)
    links = [*nodes, Node("bundle", VERSION, settings.key(), records).describe()]
    changes = changes_of(job, settings.nodes)
    summary = summarise(job, state, settings.nodes, finished_at=timestamp(time.time()), links=links, **changes)
    past = earlier_runs(job.store, job.name, job.id, job.entry.variant)
    run = attempt(summary.model_dump(mode="json"), nodes, None)
    findings = past.findings(run, {**records, "all_cases": job.all_cases})
    for finding in findings:
        state.warn(f"The audit will note {finding.kind}. {finding.message}")
    summary = summary.model_copy(update={"warnings": state.warnings, "model_change": model_change(job.store, summary)})
    trend = _trend(job, summary, with_signoffs(job.store, past.trend))
    documents: dict[str, Any] = {
        **job.documents,
        "policy": spec.policy.settings(),
        "spec": spec.model_dump(mode="json", exclude_defaults=True),
        "summary": summary.model_dump(mode="json"),
        "trend": trend,
    }
    seed = job.suite.seed if job.suite else None
    statement_fields: dict[str, Any] = {**predicate(summary, nodes, seed, dict(job.options.origin)), **job.provenance}
    statement_fields |= {"requested_by": job.options.requested_by or requester(), **inputs_signed_by(job.store)}
    statement_fields["preceding"] = [each.model_dump(exclude_none=True) for each in past.preceding]
    statement_fields["findings"] = [each.model_dump() for each in findings]
    documents["report.html"] = page(summary, spec, records, statement_fields, trend)
    documents |= redacted_documents(job.store, documents, spec, records, statement_fields, job.options.sign_key)
    sha256 = write_bundle(job.store, job.entry.bundle, documents, records, statement_fields, job.options.sign_key)

    finished: dict[str, Any] = {
        "summary": documents["summary"],
        "nodes": nodes,
        "trend": trend,
        "bundle_sha256": sha256,
        **past.carried(run.model_copy(update={"bundle_sha256": sha256})),
    }
    if job.suite and job.suite.schedule:  # `status` uses this to notice a missed scheduled run
        finished["schedule"] = job.suite.schedule.model_dump()
    finished["checkout"] = checkout(job, settings.nodes, state, untracked)
    job.store.write_json(job.entry.path("finished"), finished)
    return Bundled(summary.model_copy(update={"bundle": job.store.url(job.entry.bundle)}))


def _trend(job: Job, summary: Summary, trend: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the points of the report's chart of metrics over time, one point for each recent run.

    `trend` has the points of the earlier runs. A new run or import adds its own point, and the oldest points are
    dropped. Any other job, such as a diagnosis or a new decision on a stored run, returns `trend` unchanged.
    """
    if job.kind not in register.PRIMARY:
        return trend
    point = summary.model_dump(mode="json", include={"run_id", "started_at", "status", "action", "system_version"})
    point["metrics"] = [each.model_dump(include=_TREND_FIELDS) for each in summary.metrics if each.slice is None]
    return [*trend, point][-_RUNS_IN_TREND:]
