"""Run observe and measure on a few cases for `sevenlink try`, and collect their outputs and verdicts for display.

Nothing is decided, and no bundle is written.
"""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from sevenlink.core.values import loads
from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import Link, Out, Runner
from sevenlink.engine.state import RunState
from sevenlink.errors import EvidenceError
from sevenlink.flows.dry_run import check_quota
from sevenlink.flows.steps import Steps
from sevenlink.records.order import only_cases
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.store import register
from sevenlink.store.nodes import Node

Tried = dict[str, Any]

_RECORDS = ("cases", "observe", "measure")
_VERDICT = ("criterion", "status", "score", "passed", "code", "reason")
_KEPT = 1000  # how many cases of earlier tries are kept


class _WithoutNodeCache(Runner):
    """A Runner for `try` that always executes a link, and does not cache the link's result as a whole.

    The single calls within a link are still cached. If the run halts, nothing is raised, so the cases can be shown.
    """

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        node = self.nodes[link.name] = Node(link.name, link.version, {}, inputs)
        output = link.body(*arguments, **inputs)
        self.fill(link, node, output)
        return output


def try_out(job: Job) -> tuple[dict[str, Record], RunState]:
    """Check the quota, then call the system on the job's cases and score the outputs.

    Return the records `cases`, `observe` and `measure`, and the run's state, which counts the calls made and reused.
    """
    check_quota(job, runner=_WithoutNodeCache)
    job.store.create()
    if job.unsaved:
        job.unsaved.save(job.store)
    runner = _WithoutNodeCache(job)
    steps = Steps(runner, job, Executor())
    observed = steps.observe()
    scored = steps.measure(observed)
    for party, link in (("system", "observe"), ("evaluators", "measure")):
        made_by = dict(runner.nodes[link].facts["first_made_by"])
        runner.state.calls[party].update(made=made_by.pop(job.id, 0), reused=sum(made_by.values()))
    return {name: scored.records[name] for name in _RECORDS}, runner.state


def results(records: Records, spec: Spec) -> dict[tuple[str, int], Tried]:
    """Return the input, output and verdicts of each observation, keyed by case id and replicate."""
    cases = {case_id: values for case_id, *values in records["cases"].rows("case_id", "input", "expected")}
    verdicts = defaultdict(list)
    for case_id, replicate, *verdict in records["measure"].rows("case_id", "replicate", *_VERDICT):
        scored = dict(zip(_VERDICT, verdict))
        verdicts[case_id, replicate].append(scored | {"verdict": _verdict(scored, spec)})
    rows = records["observe"].rows("case_id", "replicate", "output", "error_kind", "error", "run_id")
    return {
        (case_id, replicate): {
            "case_id": case_id,
            "replicate": replicate,
            "input": loads(cases[case_id][0]),
            "expected": cases[case_id][1] and loads(cases[case_id][1]),
            "output": output and loads(output),
            "error_kind": kind,
            "error": error,
            "made_by": run_id,
            "verdicts": verdicts[case_id, replicate],
        }
        for case_id, replicate, output, kind, error, run_id in rows
    }


def _verdict(scored: Tried, spec: Spec) -> str:
    """Return `pass`, `fail`, `missing` or `excluded` for a score, or `scored` if nothing says which scores pass.

    A score on a scale with no pass mark is `pass` or `fail` only at an end of its range, and otherwise `scored`.
    """
    if scored["status"] != "observed":
        return str(scored["status"])
    if (criterion := spec.criterion(scored["criterion"])) is None:
        return "scored"
    if criterion.range is None and criterion.pass_at is None and scored["passed"] is None:
        return "scored"
    if criterion.name in spec.unmarked and scored["score"] not in (criterion.range or ()):
        return "scored"
    return "pass" if criterion.reaches_mark(scored["score"]) else "fail"


class LastOutputs:
    """Finds and stores each case's most recent output, so that `try` can show what changed.

    All tries since the suite's latest run are kept as one node of the cache, so `prune` and `erase` cover them.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        runs = register.entries(job.store, job.name, variant=job.variant)
        self._run = next((entry for entry in runs if entry.finished), None)
        self._node = Node(
            "try", 1, {"suite": job.name, "variant": job.variant, "since": self._run and self._run.id}, {}
        )
        self._node.load(job.store, bool, lambda _: None)

    def of(self, ids: Collection[str]) -> dict[tuple[str, int], Tried]:
        """Return the most recent results of the cases `ids`, keyed by case id and replicate.

        A result comes from an earlier `try` if there is one, and otherwise from the suite's latest run. Its field
        `from` is "try" or that run's id. A case with no earlier result is left out. All other results that earlier
        tries stored are returned too, even if their cases are not in `ids`.
        """
        tried = results(self._node.records, self._job.spec) if self._node.records else {}
        found = {slot: each | {"from": "try"} for slot, each in tried.items()}
        others = set(ids) - {case_id for case_id, _ in found}
        if self._run and others:
            from sevenlink.evidence.trust import open_bundle

            with suppress(EvidenceError):  # a run whose content is gone has no last output
                bundle = open_bundle(self._job.store, self._run)
                if bundle.has("measure"):
                    run = results({name: only_cases(bundle.record(name), others) for name in _RECORDS}, self._job.spec)
                    found |= {slot: each | {"from": self._run.id} for slot, each in run.items()}
        return found

    def keep(self, records: Records) -> None:
        """Store this `try`'s records, with those of up to `_KEPT` other cases tried before, for the next `try` to show.

        A case that gave only errors keeps its earlier output.
        """
        new = {case_id for case_id, error in records["observe"].rows("case_id", "error_kind") if error is None}
        earlier = self._node.records
        older = [case_id for (case_id,) in earlier["cases"].rows("case_id") if case_id not in new] if earlier else []
        sources = [(records, new), *([(earlier, set(older[:_KEPT]))] if older else [])]
        if new:
            self._node.records = {
                name: Record.of(
                    name, (row for each, ids in sources for row in each[name].dicts() if row["case_id"] in ids)
                )
                for name in _RECORDS
            }
            self._node.made_by = self._job.id
            self._node.save(self._job.store)
