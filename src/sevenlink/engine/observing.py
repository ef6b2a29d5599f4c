"""The system's outputs for every case and replicate."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from sevenlink.calls.stage import NOT_RUN, Args, Stage
from sevenlink.core.values import count, digest, timestamp
from sevenlink.engine.batch import Batch
from sevenlink.engine.run import Run
from sevenlink.records.record import Record
from sevenlink.store import case_cache
from sevenlink.store.nodes import Node
from sevenlink.systems.base import Slot
from sevenlink.usercode import tracing
from sevenlink.vocabulary import Status


def slots(cases: Record, replicates: int) -> Iterator[Slot]:
    """Identical inputs are numbered, so that each gets a call of its own while ids and order do not matter."""
    seen: dict[str | bytes, int] = {}
    for input_json, recorded in cases.rows("input", "recorded"):
        content = input_json if len(input_json) < 32 else hashlib.blake2b(input_json.encode(), digest_size=16).digest()
        seen[content] = occurrence = seen.get(content, -1) + 1
        for replicate in range(replicates):
            yield Slot(input_json, f"{replicate}.{occurrence}", recorded or "")


def not_before(run: Run) -> float:
    """The moment before which this run takes observations as stale."""
    system, options = run.declared().system, run.options
    scope = digest([run.name, [stage.scope for stage in run.stages.values()]])
    declared = run.started if options.fresh else options.not_before if system.max_age is None else None
    if declared is not None and not options.dry:
        case_cache.raise_floor(run.store, scope, min(declared, run.started), run.id)
    if options.fresh or system.max_age_s == 0:
        unversioned = system.http and system.version is None
        run.stale["observe"].add(
            "--fresh" if options.fresh else "the http system has no version" if unversioned else "max_age is 0"
        )
        return math.inf
    return max(run.started - system.max_age_s, declared or 0, case_cache.floor(run.store, scope))


def traces_hold(run: Run, link: str, marker: dict[str, Any]) -> bool:
    """Whether the files that users' code read for a cached node are still the same."""
    stale = [name for traces in marker["traces"].values() for name in tracing.changed(traces, run.declared().root, {})]
    run.stale[link].update(f"{name} changed" for name in stale)
    return not stale


def fingerprint(stage: Stage, traces: tracing.Traces) -> str:
    return digest(stage.parts | tracing.as_parts(traces))


def observe_into(
    node: Node,
    run: Run,
    stages: dict[str, Stage],
    names: Iterable[tuple[str, int]],
    given: Callable[[], Iterator[Slot]],
    since: float,
) -> bool:
    """Fill a node with the observations of some slots, named by case and replicate. True if none is missing."""
    batches: list[Batch] = []

    def resolve(name: str, jobs: Iterable[Args | None]) -> Batch:
        batches.append(Batch(run, "observe", name, stages[name], jobs).resolve(since))
        return batches[-1]

    made_by, errors, totals = Counter[str](), Counter[str](), {"tokens": 0.0, "cost": 0.0}

    def rows() -> Iterator[tuple[Any, ...]]:
        for (case_id, replicate), (row, between) in zip(names, run.declared().system.kind.observe(given, resolve)):
            text, _, _, code, tokens_in, tokens_out, error, attempts, latency_ms, made_at, run_id = row
            cost = None
            if tokens_in or tokens_out:
                cost = batches[-1].cost(row)
                totals["tokens"] += (tokens_in or 0) + (tokens_out or 0)
                totals["cost"] += cost or 0
            if error is not None:
                errors[code or ""] += 1
            made_by[run_id or ""] += 1
            yield (
                case_id,
                replicate,
                text,
                between,
                code,
                error,
                attempts,
                latency_ms,
                tokens_in,
                tokens_out,
                cost,
                made_at,
                run_id,
            )

    node.records = {"observe": Record.write("observe", rows())}
    node.traces = {batch.name: batch.traces for batch in batches}
    made_by.pop("", None)
    node.facts = {
        "fingerprint": digest({name: fingerprint(stages[name], traces) for name, traces in node.traces.items()}),
        "read": {name: tracing.as_parts(traces) for name, traces in node.traces.items()},
        "oldest": min((batch.oldest / 1000 for batch in batches if batch.oldest), default=run.started),
        "first_made_by": dict(made_by),
        "errors": dict(errors),
        **totals,
    }
    if len(stages) > 1:
        for batch in batches:
            run.calls.setdefault(batch.name, Counter()).update(made=batch.made, reused=batch.reused)
    failing = next((batch for batch in batches if batch.errors and not batch.answered), None)
    if (
        failing
        and errors.total() == len(node.records["observe"])
        and not run.options.dry
        and (failing.outage or NOT_RUN not in errors)
    ):
        message = (
            f"No case could be observed: {count(failing.made, 'call')} gave only errors, "
            f"such as {failing.commonest_error()}"
        )
        run.stop(Status.RUN_ERROR, "bad_prompt" if errors.keys() - {NOT_RUN} == {"bad_prompt"} else "outage", message)
    return not errors


def account(run: Run, node: Node, party: str) -> None:
    """Add an observe or measure node's calls, and what a cached one saved, to the run's account."""
    made_by = Counter[str](node.facts["first_made_by"])
    made = 0 if node.cached else made_by.pop(run.id, 0)
    run.calls[party].update(made=made, reused=made_by.total())
    if node.cached and node.facts["tokens"]:
        usage = run.usage["system" if party == "system" else "judge"]
        usage["saved_tokens"] += int(node.facts["tokens"])
        usage["saved_cost"] += node.facts["cost"]
    _warn_of_unreported_usage(run, node, party)
    if made_by.total():
        _warn_of_unwatched_files(run, node, run.stages if party == "system" else run.scorers)
    if party == "system":
        run.about["system_fingerprint"] = node.facts["fingerprint"]
        if node.facts["oldest"] < run.started:
            run.about["oldest_reused"] = timestamp(node.facts["oldest"])


def _warn_of_unwatched_files(run: Run, node: Node, stages: dict[str, Stage]) -> None:
    for name, traces in node.traces.items():
        if files := tracing.unwatched(traces, stages[name].parts):
            listed = ", ".join(files[:3]) + (f" and {len(files) - 3:,} more" if len(files) > 3 else "")
            run.warn(
                f"Reused results may be stale: your code both reads and writes {listed}, so an edit there goes unseen. "
                "If results depend on such a file, name it in `depends_on.files`."
            )


def _warn_of_unreported_usage(run: Run, node: Node, party: str) -> None:
    """Read from the record, so that replies from the cache are warned of too."""
    suite, (record,) = run.declared(), node.records.values()
    if not (suite.budget.settings() or any(metric.source.endswith(("tokens", "cost")) for metric in suite.metrics)):
        return
    if party == "system":
        rows = record.rows("error_kind", "input_tokens", "output_tokens") if suite.system.chat else ()
        silent = Counter("the system" for error, *tokens in rows if error is None and None in tokens)
    else:
        judges = {each.criterion for each in suite.evaluators if each.judge}
        silent = Counter(
            f"the judge of {name}"
            for name, status, made_at, *tokens in record.rows(
                "criterion", "status", "made_at", "input_tokens", "output_tokens"
            )
            if name in judges and status == "observed" and made_at and None in tokens
        )
    for who, times in silent.items():
        run.warn(
            f"The server of {who} reported no usage for {count(times, 'answer')}. No `budget` can limit such calls, "
            "and metrics of their tokens or cost count them as missing, though the cases were answered."
        )
