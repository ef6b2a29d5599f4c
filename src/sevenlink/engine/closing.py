"""The end of a run: its summary, its bundle, and last its record in the register."""

import time
from typing import Any

from sevenlink.core.values import timestamp
from sevenlink.engine.checkout import checkout
from sevenlink.engine.run import Halt, Run
from sevenlink.evidence.bundle import write_bundle
from sevenlink.evidence.statement import predicate
from sevenlink.report.page import page
from sevenlink.store import register
from sevenlink.store.nodes import Node
from sevenlink.summary import Summary, findings
from sevenlink.vocabulary import Status

_TREND = 20
_TRENDED = {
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
_ONLY_ERRORS = "Look at your infrastructure, and at any code that the error names: errors give no verdict.{resume}"
_NEXT = {
    "outage": _ONLY_ERRORS,
    "nothing_measured": _ONLY_ERRORS,
    "bad_prompt": "Check the chat system's templates against the fields of the cases' input. No request was sent.",
    "treatment_failed": (
        "The control ran, so look first at what the treatment changes. Under gold-context, a passage has only the keys "
        "that it has in expected.gold_context: add those that `generate` reads, and run the suite again."
    ),
    "budget_exhausted": "Run again, or raise `budget`.{resume}",
    "cancelled": "Run again.{resume}",
    "field_absent": "Check the evaluator's `field` against the outputs: sevenlink inspect {run} --link observe",
    "source_incomplete": "Import the results of a finished evaluation: these say nothing about your change.",
}


def _next_step(run: Run, halt: Halt) -> str:
    step = _NEXT.get(halt.reason, "Look at your infrastructure: this says nothing about your change.{resume}")
    return step.format(run=run.id, resume=" A rerun reuses the calls that were finished." if run.suite else "")


def summarise(run: Run, **fields: Any) -> Summary:
    """The run as it stands. One that has halted gets no metric and no decision."""
    head = {
        "run_id": run.id,
        "suite": run.name,
        "kind": run.kind,
        "started_at": timestamp(run.started),
        "confidence_level": run.spec.confidence_level,
        "block_on": sorted(run.spec.policy.blocking),
        "calls": run.calls,
        "usage": run.usage,
        "warnings": run.warnings,
        "links": [node.describe() for node in run.nodes.values()],
        **run.about,
    }
    if halt := run.halt:
        head |= {"status": halt.status, "reason": halt.reason, "message": halt.message, "headline": halt.message}
        head["recommendation"] = [{"focus": "infrastructure", "text": _next_step(run, halt)}]
    elif "recommend" in run.nodes:
        head |= {"status": Status.COMPLETE, **findings(run.records, run.id)}
    return Summary.model_validate({"status": Status.RUNNING} | head | fields)


def close(run: Run, node: Node) -> None:
    """Write the bundle, of which `node` is the link, and set `run.summary`."""
    kept = ("observe", "measure") if run.halt else tuple(run.nodes)
    run.nodes = {link: each for link, each in run.nodes.items() if link in kept}
    records, nodes = run.records, [each.describe() for each in run.nodes.values()]
    summary = summarise(run, finished_at=timestamp(time.time()), links=[*nodes, node.describe()])
    trend = register.previous(run.store, run.name).get("trend", [])
    if run.kind in register.PRIMARY:
        point = summary.model_dump(mode="json", include={"run_id", "started_at", "status", "action", "system_version"})
        point["metrics"] = [each.model_dump(include=_TRENDED) for each in summary.metrics if each.slice is None]
        trend = [*trend, point][-_TREND:]
    documents = run.documents | {
        "policy": run.spec.policy.settings(),
        "spec": run.spec.model_dump(mode="json", exclude_defaults=True),
        "summary": summary.model_dump(mode="json"),
        "trend": trend,
    }
    root = run.suite.root if run.suite else None
    facts = predicate(summary, nodes, root, run.suite.seed if run.suite else None, run.options.origin) | run.provenance
    documents["report.html"] = page(summary, run.spec, records, facts, trend)
    sha256 = write_bundle(run.store, run.entry.bundle, documents, records, facts, run.options.sign_key)
    finished = {"summary": documents["summary"], "nodes": nodes, "trend": trend, "checkout": checkout(run)}
    run.store.write_json(run.entry.path("finished"), finished | {"bundle_sha256": sha256})
    run.summary = summary.model_copy(update={"bundle": run.store.url(run.entry.bundle)})
