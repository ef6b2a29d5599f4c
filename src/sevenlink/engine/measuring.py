"""Each criterion's score for every observation."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from sevenlink.calls.stage import NOT_RUN, Args
from sevenlink.core.values import count, loads
from sevenlink.engine.batch import Batch
from sevenlink.engine.observing import fingerprint
from sevenlink.engine.run import Run
from sevenlink.evaluators.base import Evaluator
from sevenlink.records.record import Record
from sevenlink.store.nodes import Node
from sevenlink.usercode.tracing import as_parts
from sevenlink.vocabulary import Status

FIELD_ABSENT = "FIELD_ABSENT"
_CALLED, _EXCLUDED, _UNOBSERVED, _ABSENT = range(4)


def measure_into(node: Node, run: Run, evaluators: Sequence[Evaluator], cases: Record, observed: Record) -> bool:
    """Fill a node with scores. `observed` has as many rows for each case. True if no evaluator erred."""
    node.facts = {"fingerprints": {}, "read": {}, "counts": {}, "first_made_by": Counter(), "tokens": 0, "cost": 0}
    whole: list[bool] = []
    rows = chain.from_iterable(_rows(node, run, each, cases, observed, whole) for each in evaluators)
    node.records = {"measure": Record.write("measure", rows)}
    return all(whole)


def jobs(evaluator: Evaluator, cases: Record, observed: Record, outcomes: bytearray) -> Iterator[Args | None]:
    """Per observation, what the evaluator reads, or None; `outcomes` is told which, and why."""
    replicates, excludes = len(observed) // len(cases), evaluator.if_no_expected == "exclude"
    per_case = (
        cases.rows("expected", "input") if evaluator.reads_input else ((*row, None) for row in cases.rows("expected"))
    )
    outputs = (
        observed.rows("output", "stages")
        if evaluator.reads_stages
        else ((*row, None) for row in observed.rows("output"))
    )
    per_slot = per_case if replicates == 1 else chain.from_iterable(repeat(case, replicates) for case in per_case)
    for (expected, input_json), (output, stages) in zip(per_slot, outputs):
        expected, job = evaluator.expected(expected), None
        if excludes and expected is None:
            outcomes.append(_EXCLUDED)
        elif output is None:
            outcomes.append(_UNOBSERVED)
        else:
            job = evaluator.reads(output, expected, input_json, stages)
            outcomes.append(_CALLED if job else _ABSENT)
        yield job


def _rows(
    node: Node, run: Run, evaluator: Evaluator, cases: Record, observed: Record, whole: list[bool]
) -> Iterator[tuple[Any, ...]]:
    name, stage, outcomes = evaluator.criterion, run.scorers[evaluator.criterion], bytearray()
    batch = Batch(run, "measure", name, stage, jobs(evaluator, cases, observed, outcomes)).resolve()
    made_by, facts, unscored = node.facts["first_made_by"], node.facts, Counter[str]()
    worst = evaluator.bounds[evaluator.lower_is_better] if evaluator.bounds else float(evaluator.lower_is_better)
    absent = (
        "observed",
        worst,
        None if evaluator.bounds else bool(worst),
        FIELD_ABSENT,
        f"the output has no field {evaluator.field!r}",
    )
    nothing = (None,) * 5
    for (case_id, replicate, kind, error), outcome, row in zip(
        observed.rows("case_id", "replicate", "error_kind", "error"), outcomes, batch
    ):
        if outcome == _CALLED:
            text, score, passed, code, tokens_in, tokens_out, failure, _, _, made_at, run_id = row
            cost = batch.cost(row) if tokens_in or tokens_out else None
            if run_id:
                made_by[run_id] += 1
            if failure is not None:
                unscored[code or ""] += 1
                code, text = f"evaluator_{code}", failure
            status = "observed" if failure is None else "missing"
            yield (
                case_id,
                replicate,
                name,
                status,
                score,
                passed,
                code,
                text,
                tokens_in,
                tokens_out,
                cost,
                made_at,
                run_id,
            )
        elif outcome == _UNOBSERVED:
            unscored[NOT_RUN] += kind == NOT_RUN
            yield case_id, replicate, name, "missing", None, None, f"system_{kind}", error, *nothing
        elif outcome == _EXCLUDED:
            yield (
                case_id,
                replicate,
                name,
                "excluded",
                None,
                None,
                "no_expected",
                "the case has no expected value",
                *nothing,
            )
        else:
            yield case_id, replicate, name, *absent, *nothing
    whole.append(
        batch.whole and not unscored[NOT_RUN] and not (outcomes.count(_ABSENT) and not outcomes.count(_CALLED))
    )
    for call in batch.calls() if stage.paid else ():
        facts["tokens"] += (call.input_tokens or 0) + (call.output_tokens or 0)
        facts["cost"] += batch.cost(call) or 0
    node.traces[name] = batch.traces
    facts["fingerprints"][name], facts["read"][name] = fingerprint(stage, batch.traces), as_parts(batch.traces)
    facts["counts"][name] = {
        "eligible": len(outcomes) - outcomes.count(_EXCLUDED),
        "scored": outcomes.count(_ABSENT) + (outcomes.count(_CALLED) if batch.answered else 0),
        "not_run": unscored[NOT_RUN],
        "cause": batch.commonest_error() if batch.errors else None,
    }
    if outcomes.count(_ABSENT) and not outcomes.count(_CALLED) and not run.options.dry and run.kind != "diagnosis":
        run.stop(
            Status.RUN_ERROR,
            "field_absent",
            f"No output has the field {evaluator.field!r}, which {name} evaluates. {_fields(observed)}",
        )
    elif batch.outage:
        run.warn(
            f"The judge of {name} was stopped after {count(batch.made, 'error')} in a row, so its cases are missing."
        )


def _fields(observed: Record) -> str:
    def paths(value: Any, prefix: str = "") -> Iterator[str]:
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield prefix + key
            yield from paths(inner, f"{prefix}{key}.")

    first = [loads(text) for text in next(observed.batches("output"))["output"].to_pylist()[:200] if text]
    found = sorted({path for output in first for path in paths(output)})
    return (
        f"The outputs' fields are: {', '.join(found[:20])}."
        if found
        else "The outputs are not objects; leave `field` out."
    )


def warn_of_slips(run: Run, cases: Record, observed: Record) -> None:
    """Scores that a slip in the suite would explain. They stand, since a real change can give the same."""
    if _all(output == "null" for (output,) in observed.rows("output") if output):
        run.warn("Every output is null. Does the system return its answer?")
        return
    for evaluator in (each for each in run.declared().evaluators if each.type == "exact_match"):
        compared = filter(None, jobs(evaluator, cases, observed, bytearray()))
        if _all(output.startswith("{") != expected.startswith("{") for output, expected, *_ in compared):
            run.warn(
                f"In every case, {evaluator.criterion} compares an object with a value that is none, so nothing can "
                "match. Pick a part of the output with `field`, or of the expected value with `expected_field`."
            )


def _all(truths: Iterator[bool]) -> bool:
    """Whether there is at least one, and all hold."""
    return next(truths, False) and all(truths)


def require_observations(run: Run, node: Node) -> None:
    """Errors that leave a gated metric with no observed case say nothing about the system."""
    metrics = run.spec.all_metrics()
    for source in (metrics[rule.metric].source for rule in run.spec.policy.rules if rule.metric):
        if (counts := node.facts["counts"].get(source)) and counts["eligible"] and not counts["scored"]:
            cause = counts["cause"] or "the system gave only errors for its cases"
            run.stop(
                Status.RUN_ERROR,
                "nothing_measured",
                f"No case could be measured for {source}, which a rule gates: {cause}",
            )
