"""Build the Summary of a run, with its status and its results."""

import re
from collections.abc import Mapping
from itertools import groupby, islice
from typing import Any

from sevenlink.core.values import timestamp
from sevenlink.engine.job import Job
from sevenlink.engine.state import Halt, RunState
from sevenlink.records.record import Records
from sevenlink.store.nodes import Node, records_of
from sevenlink.summary import Example, Summary
from sevenlink.usercode.calling import own_exception
from sevenlink.vocabulary import Status

_ONLY_ERRORS = "Look at your infrastructure, and at any code that the error names: errors give no verdict.{resume}"
_ADVICE_BY_REASON = {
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


_LISTED = 20  # case ids per list; the records have them all
_LISTED_OF_PATTERN = 1000
_RUN_IN_COMMAND = re.compile(r"((?:\bsevenlink(?: [a-z-]+){1,3}|--run|--baseline) )RUN\b")
_RUN_ANYWHERE = re.compile(r"()\bRUN\b")


def _next_step(job: Job, halt: Halt) -> dict[str, str]:
    exception = own_exception(halt.message) if halt.reason in ("outage", "nothing_measured") else None
    if exception:
        return {
            "focus": "change",
            "text": f"Look at your change: your code raised {exception}, so there is no verdict.",
        }
    step = _ADVICE_BY_REASON.get(
        halt.reason, "Look at your infrastructure: this says nothing about your change.{resume}"
    )
    resume = " A rerun reuses finished calls that are still current." if job.suite else ""
    return {"focus": "infrastructure", "text": step.format(run=job.id, resume=resume)}


def _models(nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Return the names of the models that gave a run's outputs and scores, including those reused from the cache."""
    of_system, of_evaluators = (
        nodes[link].facts.get("models", {}) if link in nodes else {} for link in ("observe", "measure")
    )
    return {**of_system, "evaluators": of_evaluators}


def _model_calls(state: RunState, nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Return the numbers of model calls made and replayed under the key `model`, or `{}` if no model was involved.

    The counts are given even if they are zero, provided that a model gave some of the reused answers.
    """
    counts = {"made": 0, "replayed": 0, **state.calls.get("model", {})}
    return {"model": counts} if any(counts.values()) or any("models" in node.facts for node in nodes.values()) else {}


def summarise(job: Job, state: RunState, nodes: Mapping[str, Node], **fields: Any) -> Summary:
    """Return the Summary of the run so far, with `fields` overriding its values.

    It has metrics and a decision only once the recommend link has run, and never if the run has halted.
    """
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
        head["status"] = Status.COMPLETE
        head |= result_fields(records_of(nodes.values()), job.id, nodes["recommend"].version)
        if interim := job.spec.early_analysis:
            head["stopped_early"] = {"cases": interim.cases, "of": interim.of}
    return Summary.model_validate({"status": Status.RUNNING} | head | fields)


def result_fields(records: Records, run_id: str, version: int) -> dict[str, Any]:
    """Return the fields of a completed run's summary that are read from its records, such as metrics and decisions.

    Lists of case ids are shortened. In the advice, the word RUN is replaced by `run_id`. `version` is the version of
    the run's recommend link. Version 1 replaces every RUN. Later versions replace RUN only in a command line, such as
    `sevenlink report RUN`.
    """

    def rows(name: str, most: int = _LISTED) -> list[dict[str, Any]]:
        table = records[name].table() if name in records else None
        return [] if table is None else _listed(table, most)

    # A cached recommendation cannot know the run that it will be shown for.
    placeholder = _RUN_IN_COMMAND if version > 1 else _RUN_ANYWHERE
    headline, *steps = [row | {"text": placeholder.sub(rf"\g<1>{run_id}", row["text"])} for row in rows("recommend")]
    diagnosis = rows("diagnose")
    return {
        "metrics": rows("infer"),
        "comparisons": rows("compare"),
        "case_changes": _first_of_each_list(rows("case_changes")),
        "decisions": rows("decide"),
        "judges": rows("judges"),
        "factors": [row for row in diagnosis if row["kind"] != "assumption"],
        "assumptions": [row["factor"] for row in diagnosis if row["kind"] == "assumption"],
        **pattern_fields(rows("patterns", _LISTED_OF_PATTERN)),
        "action": headline["action"],
        "exit_code": headline["exit_code"],
        "headline": headline["text"],
        "recommendation": steps,
    }


def pattern_fields(rows: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Split the rows of the patterns record into the summary's fields `patterns` and `in_no_pattern`.

    A row without a description goes in the second. Each row's example columns are moved under the key `example`.
    """
    fields: dict[str, list[dict[str, Any]]] = {"patterns": [], "in_no_pattern": []}
    for row in rows:
        example = {name: row.pop(name) for name in Example.model_fields}
        fields["in_no_pattern" if row["description"] is None else "patterns"].append(row | {"example": example})
    return fields


def _first_of_each_list(changes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    lists = groupby(changes, key=lambda row: (row["criterion"], row["kind"]))
    return [row for _, rows in lists for row in islice(rows, _LISTED)]


def _listed(table: Any, most: int) -> list[dict[str, Any]]:
    lists = [name for name in ("case_ids", "improved", "regressed") if name in table.column_names]
    rows: list[dict[str, Any]] = table.drop_columns(lists).to_pylist()
    for name in lists:
        for row, ids in zip(rows, table[name]):
            row[name] = ids.values[:most].to_pylist() if ids.is_valid else []
    return rows
