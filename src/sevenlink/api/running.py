"""Run a suite, try it on a few cases, or say what a run would do."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sevenlink.calls.stage import CallError
from sevenlink.core import content
from sevenlink.core.secrets import masked, redact
from sevenlink.core.values import as_text, dumps, is_switched_on, loads
from sevenlink.engine.job import Job, Options
from sevenlink.engine.state import Progress
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.flows import dry_run
from sevenlink.flows.launch import launch
from sevenlink.flows.trying import LastOutputs, Tried, results, try_out
from sevenlink.records.order import position
from sevenlink.records.policy import Policy
from sevenlink.records.without_content import printed_try
from sevenlink.runs.attempt import attempt_noted
from sevenlink.runs.prepare import prepare
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.suite.file import as_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import as_variant, overridden
from sevenlink.summary import Summary
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

SAMPLE = 10


def run(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    direct: bool | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    sign_key: str | Path | None = None,
    trust: Sequence[str | Path] = (),
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    stop_early: bool | None = None,
    variant: str | None = None,
) -> Summary:
    """Run a suite, given as an object or as the path of its file, and return the run's summary.

    A wrong suite raises ConfigError before anything runs. Any later failure shows in the summary's status.

    `direct` runs without Prefect; its default is SEVENLINK_DIRECT. `system_version` replaces the suite's
    system.version, `system_config` sets values in its system.config, and `stop_early` replaces its gate.stop_early.
    `variant` names one of its variants. `fresh` calls the system for every case, even if its output is cached, and
    `baseline` names the run to compare with. A run with `sign_key` takes from the store only what was signed by that
    key, or by one of the public keys in `trust`.
    """
    return run_suite(
        suite,
        store=store,
        direct=direct,
        fresh=fresh,
        baseline=baseline,
        sign_key=sign_key,
        trust=trust,
        system_version=system_version,
        system_config=system_config,
        stop_early=stop_early,
        variant=variant,
    )


def run_suite(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    direct: bool | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    sign_key: str | Path | None = None,
    trust: Sequence[str | Path] = (),
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    stop_early: bool | None = None,
    variant: str | None = None,
    dask: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Summary:
    """Run a suite as `run` does, with two options that only the command line offers: `dask` and `progress`."""
    options = Options(
        fresh,
        baseline,
        None if sign_key is None else str(sign_key),
        progress=progress,
        trust=tuple(map(str, trust)),
        dask=dask,
        variant=variant,
        stop_early=stop_early,
    )
    make_job = partial(dry_run.checked_job, suite, store, options, system_version, system_config)
    with attempt_noted(suite, store, system_version, variant, system_config):
        return launch("evaluate", make_job, direct=is_direct(direct))


def plan(
    suite: str,
    *,
    store: str | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Return which steps a run of the suite would compute or take from the cache, why, and how many calls it needs.

    Neither the system nor an evaluator is called.
    """
    options = Options(fresh, baseline, variant=variant)
    return dry_run.plan(dry_run.checked_job(suite, store, options, system_version, system_config))


def is_direct(direct: bool | None) -> bool:
    """Return whether to run without Prefect: `direct` if it is given, and otherwise SEVENLINK_DIRECT."""
    return is_switched_on("SEVENLINK_DIRECT") if direct is None else direct


def try_cases(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    sample: int | None = None,
    cases: Sequence[str] = (),
    failed: str | None = None,
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    variant: str | None = None,
) -> dict[str, Any]:
    """Run a few cases of a suite, and return their outputs and verdicts without deciding anything.

    The cases are those with the ids in `cases`, or those that failed in the run `failed`, or else a fixed sample of
    `sample` cases. Each is compared with its previous output, and the new outputs are saved for the next try. Without
    `sample`, the sample has 10 cases. The suite's rules are not applied.
    """
    if sample is not None and sample < 1:
        raise ConfigError("usage", "--sample takes a number of cases, from 1 up")
    declared = as_variant(as_suite(suite), variant)
    declared = overridden(declared, system_version, system_config)
    job = prepare(_ungated(declared), Store(store), Options(replays_at_once=True, variant=variant))
    known = [case_id for (case_id,) in job.all_cases.rows("case_id")]
    ids = _named(cases, known) if cases else _failed(job, failed, known) if failed else _sample(job, known, sample)
    found: dict[str, Any] = {"suite": job.name, "of": len(known), "cases": [], "calls": {}, "warnings": job.warnings}
    found |= {"reason": None, "message": None, "exit_code": 0, "no_content": content.is_withheld()}
    if ids:
        found |= _tried(job, ids)
    return printed_try(found) if found["no_content"] else dict(loads(masked(dumps(found))))


def _ungated(suite: Suite) -> Suite:
    """Return the suite without its rules, slices and limit on cases, which only a decision needs.

    The baseline is kept only for a pairwise judge, which is shown the baseline's outputs.
    """
    is_paired = any(each.describe("").is_pairwise for each in suite.evaluators)
    quota = suite.quota.model_copy(update={"cases_per_run": None})
    baseline = suite.baseline if is_paired else None
    suite.spec()  # a wrong rule is refused as in a run
    return suite.model_copy(update={"gate": Policy(), "slices": (), "quota": quota, "baseline": baseline})


def _named(cases: Sequence[str], known: list[str]) -> set[str]:
    if unknown := set(cases) - set(known):
        advice = nearest(min(unknown), known[:10_000])
        raise ConfigError("no_such_case", f"the dataset has no case {min(unknown)!r}. {advice}")
    return set(cases)


def _sample(job: Job, known: list[str], size: int | None) -> set[str]:
    """Return the ids of a sample of cases for `try`, taking one case of each group before a second of any.

    The sample has `size` of the ids in `known`, by default 10. A run that may stop early goes through the cases in a
    fixed order, and this sample comes from the end of that order. So a prompt that was tuned on the sample cannot make
    such a run pass early.
    """
    seen: dict[int, int] = {}
    turns = []
    for case_id, place in zip(known, position(job.declared().seed).of(job.all_cases).to_pylist()):
        seen[place] = seen.get(place, -1) + 1
        turns.append((seen[place], -place, case_id))
    return {case_id for *_, case_id in sorted(turns)[: size or SAMPLE]}


def _failed(job: Job, reference: str, known: list[str]) -> set[str]:
    from sevenlink.analysis.scores import Scores, troubled_cases
    from sevenlink.evidence.trust import open_bundle

    entry = register.find(job.store, reference, job.name, job.variant)
    bundle = open_bundle(job.store, entry) if entry.finished else None
    if bundle is None or not bundle.has("measure"):
        raise EvidenceError("no_bundle", f"run {entry.id} ended before it had scores, so no case failed in it")
    scores = Scores(bundle.spec(), {name: bundle.record(name) for name in ("cases", "measure")})
    ids = set(scores.named(troubled_cases(scores, "failure").nonzero()[0]))
    if ids and ids.isdisjoint(known):
        raise ConfigError("no_such_case", f"the dataset has none of the cases that failed in run {entry.id}")
    return ids.intersection(known)


def _tried(whole: Job, ids: set[str]) -> dict[str, Any]:
    job = whole.on_cases(ids)
    records, state = try_out(job)
    last = LastOutputs(job)
    before = last.of(ids)
    last.keep(records)
    rows = []
    for slot, row in results(records, job.spec).items():
        is_reused = row["made_by"] not in (job.id, None)
        rows.append(row | {"prompt": _prompt(job, row), "reused": is_reused} | _change(row, before.get(slot)))
    calls = {
        party: {name: state.calls[party][name] for name in ("made", "reused")} for party in ("system", "evaluators")
    }
    calls |= {"model": dict(state.calls["model"])} if "model" in state.calls else {}
    found = {"cases": rows, "calls": calls, "warnings": state.warnings}
    if state.halt:
        return found | {
            "reason": state.halt.reason,
            "message": redact(state.halt.message),
            "exit_code": EXIT_NO_EVIDENCE,
        }
    if all(row["error_kind"] for row in rows):
        return found | {"reason": "outage", "message": "No case could be observed.", "exit_code": EXIT_NO_EVIDENCE}
    return found


def _prompt(job: Job, row: Tried) -> Any:
    """Return the messages that a chat system sends for a tried case, with secrets redacted.

    Return None if the system has no prompt or holds a conversation of several turns, or if the prompt cannot be built.
    """
    if (stage := job.stages.get("system")) is None or stage.prompt is None or job.declared().system.conversation:
        return None
    try:
        messages = stage.prompt(dumps(row["input"]), f"{row['replicate']}.0")
    except CallError:  # the case's error says why
        return None
    return [each | {"content": redact(as_text(each.get("content")))} for each in messages]


def _change(row: Tried, last: Tried | None) -> dict[str, Any]:
    """Return {"previous": the case's `last` result, "changed": whether `row` has another output or an error}.

    Both values are None if there is no last result, if it was an error, or if its input was different. The input is
    compared because an id may be just a row number.
    """
    if last is None or last["input"] != row["input"] or last["error_kind"]:
        return {"previous": None, "changed": None}
    changed = bool(row["error_kind"]) or dumps(row["output"]) != dumps(last["output"])
    return {"previous": {name: last[name] for name in ("from", "output", "verdicts")}, "changed": changed}
