"""Build the Summary of a run from its job, its state and the nodes that it has so far."""

from collections.abc import Mapping
from typing import Any

from sevenlink.core.exceptions import own_exception
from sevenlink.core.values import timestamp
from sevenlink.engine.job import Job
from sevenlink.engine.state import Halt, RunState
from sevenlink.store.nodes import Node, records_of
from sevenlink.summary import Summary, findings
from sevenlink.vocabulary import Status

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


def _next_step(job: Job, halt: Halt) -> dict[str, str]:
    exception = own_exception(halt.message) if halt.reason in ("outage", "nothing_measured") else None
    if exception:
        return {
            "focus": "change",
            "text": f"Look at your change: your code raised {exception}, so there is no verdict.",
        }
    step = _NEXT.get(halt.reason, "Look at your infrastructure: this says nothing about your change.{resume}")
    resume = " A rerun reuses finished calls that are still current." if job.suite else ""
    return {"focus": "infrastructure", "text": step.format(run=job.id, resume=resume)}


def _models(nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Return the names of the models behind a run's outputs and scores, whenever those were made."""
    of_system, of_evaluators = (
        nodes[link].facts.get("models", {}) if link in nodes else {} for link in ("observe", "measure")
    )
    return {**of_system, "evaluators": of_evaluators}


def _model_calls(state: RunState, nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Return the run's count of model calls, which is given even as zero if a model is behind any of its answers."""
    counts = {"made": 0, "replayed": 0, **state.calls.get("model", {})}
    return {"model": counts} if any(counts.values()) or any("models" in node.facts for node in nodes.values()) else {}


def summarise(job: Job, state: RunState, nodes: Mapping[str, Node], **fields: Any) -> Summary:
    """Return the Summary of the run so far. A run that has halted gets no metrics and no decision."""
    head = {
        "run_id": job.id,
        "suite": job.name,
        "kind": job.kind,
        "started_at": timestamp(job.started),
        "confidence_level": job.spec.confidence_level,
        "block_on": sorted(job.spec.policy.blocking),
        "scope": job.spec.policy.scope,
        "rounds": job.spec.rounds and job.spec.rounds.made,
        "calls": state.calls | _model_calls(state, nodes),
        "models": _models(nodes),
        "called_again": [f"{owner} was called: {why}." for owner, why in state.called_again.items()],
        "usage": state.usage,
        "warnings": state.warnings,
        "links": [node.describe() for node in nodes.values()],
        **job.about,
    }
    if observed := nodes.get("observe"):
        head["system_fingerprint"] = observed.facts.get("fingerprint")
        attempts = observed.records["observe"].table("attempts")["attempts"]
        head["retried"] = sum(1 for each in attempts.to_pylist() if each and each > 1)
    if state.oldest_reused is not None and state.oldest_reused < job.started:
        head["oldest_reused"] = timestamp(state.oldest_reused)
    if halt := state.halt:
        head |= {"status": halt.status, "reason": halt.reason, "message": halt.message, "headline": halt.message}
        head["recommendation"] = [_next_step(job, halt)]
    elif "recommend" in nodes:
        head |= {"status": Status.COMPLETE, **findings(records_of(nodes.values()), job.id, nodes["recommend"].version)}
        if interim := job.spec.early_analysis:
            head["stopped_early"] = {"cases": interim.cases, "of": interim.of}
    return Summary.model_validate({"status": Status.RUNNING} | head | fields)
