"""Finds out whether a validated judge is still the one that was validated, by asking it again about some labels."""

import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.analysis.scores import Floats, Scores
from sevenlink.core.values import digest
from sevenlink.engine.accounting import check_quota
from sevenlink.engine.caller import Caller, Executor
from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError
from sevenlink.labels.asking import batch_of, verdicts_in
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Criterion
from sevenlink.stats.judges import has_drifted
from sevenlink.store.judge_history import Checks, checks_of, save_check
from sevenlink.store.labels import Label, validated_at, validated_labels

CHECK_EVERY_S = 12 * 3600
PER_SIDE = 10  # of the outputs that people passed, and of those that they failed
SUSPICIOUS, MORE_ASKINGS = 4, 2  # where this many verdicts differ, each output is asked about this many more times


def lapsed_record(job: Job, records: Records, caller: Caller | None) -> dict[str, Record]:
    """Build the `lapsed` record of the judges whose validation does not hold for this run's judgments.

    With a `caller`, each judge that is due for a check is asked again first.
    """
    scores, rows = Scores(job.spec, records), []
    for criterion in job.spec.criteria:
        validated = criterion.judge and not criterion.is_imported and validated_at(job.store, job.name, criterion)
        if not validated:
            continue
        made = pc.min_max(scores.measured(criterion, "made_at")["made_at"].cast(pa.int64())).as_py()
        if made["min"] is None:
            continue
        first, last = (made["min"] + 1) / 1000, made["max"] / 1000
        checks = checks_of(job.store, criterion)
        cause, checked = _lapse(job, checks, validated, first, last), checks.last
        # Judgments that were made too soon after a check get theirs later, or the cache would keep them unchecked.
        is_due = last > max(checked, validated) and (checked <= validated or job.started > checked + CHECK_EVERY_S)
        is_asked_for = job.options.fresh and checked < job.started
        if not cause and _is_another_model(job, criterion):
            cause = "other_model"
            if caller:
                save_check(job.store, criterion, "changed", {"run_id": job.id})
        elif not cause and caller and (is_due or is_asked_for):
            cause = _check(job, criterion, caller)
        elif not cause and is_due and checks.unanswered > last:
            cause = "unchecked"
        if cause:
            rows.append({"criterion": criterion.name, "cause": cause})
    return {"lapsed": Record.of("lapsed", rows)} if rows else {}


def _lapse(job: Job, checks: Checks, validated: float, first: float, last: float) -> str | None:
    """Return a cause if a known change of the judge may lie between its validation and these judgments."""
    if validated > checks.changed:
        return "judged_before_change" if first < checks.changed else None
    return "changed" if job.suite or last > max(validated, checks.unchanged_before) else None


def _is_another_model(job: Job, criterion: Criterion) -> bool:
    """Return whether the replies behind this run's judgments name a model that those behind the validation did not."""
    named = job.nodes["measure"].facts.get("models", {}).get(criterion.name, [])
    pairs = validated_labels(job.store, job.name, criterion) if named else []
    validated = {model for pair in pairs for model in pair["models"] or ()}
    return bool(validated and set(named) - validated)


def _check(job: Job, criterion: Criterion, caller: Caller) -> str | None:
    """Ask the judge again, store what came of it, and return a cause if its validation does not hold."""
    chosen = _chosen(validated_labels(job.store, job.name, criterion), criterion)
    labels, earlier = _numbers(chosen, "label"), _numbers(chosen, "verdict")
    again = [_ask(job, criterion, caller, chosen)]
    differing = int((abs(again[0] - earlier) > 0).sum())
    if differing >= SUSPICIOUS:
        again += [_ask(job, criterion, caller, chosen) for _ in range(MORE_ASKINGS)]
    caller.state.check()
    verdicts = np.column_stack(again)
    if differing >= SUSPICIOUS and has_drifted(labels, earlier, verdicts):
        outcome = "changed"
    else:
        outcome = "unchecked" if 2 * np.isnan(verdicts).any(axis=1).sum() >= len(chosen) else "unchanged"
    save_check(job.store, criterion, outcome, {"run_id": job.id, "asked": len(chosen), "differing": differing})
    return None if outcome == "unchanged" else outcome


def _chosen(pairs: list[Label], criterion: Criterion) -> list[Label]:
    """Choose the outputs to ask about by people's labels alone, since the test holds only if no verdict has a say."""
    day = int(time.time() // CHECK_EVERY_S)
    judged = [pair for pair in pairs if pair["verdict"] is not None and pair["label_score"] != 0.5]
    judged.sort(key=lambda pair: (pair["output"] is None, digest([day, criterion.fingerprint, pair["content"]])))
    return [pair for side in (False, True) for pair in [each for each in judged if each["label"] == side][:PER_SIDE]]


def _numbers(pairs: list[Label], name: str) -> Floats:
    values = (pair[name] if pair[f"{name}_score"] is None else pair[f"{name}_score"] for pair in pairs)
    return np.array([np.nan if value is None else value for value in values], np.float64)


def _ask(job: Job, criterion: Criterion, caller: Caller, labels: list[Label]) -> Floats:
    """Ask the judge about these outputs. The answers are stored apart, so that no run takes them for its scores."""
    stage, calls = job.scorers[criterion.name], caller.state.calls
    apart = replace(stage, paid=True, parts=stage.parts | {"purpose": "check"})
    batch = batch_of(caller, criterion, apart, labels)
    so_far = sum(party["made"] + party["checked"] for party in calls.values())
    try:
        check_quota(job.store, job.name, caller.limits.quota, len(labels), so_far)
    except ConfigError as error:
        caller.state.warn(f"The judge of {criterion.name} could not be checked: {error.message}.")
    else:
        replace(caller, executor=Executor()).complete(batch)
        calls["evaluators"].update(checked=batch.made)
    return _numbers(verdicts_in(batch, criterion), "verdict")
