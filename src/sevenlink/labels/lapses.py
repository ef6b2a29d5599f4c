"""Finds the judges whose validation has lapsed, because they have changed since it was made."""

import time
from collections.abc import Collection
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
from sevenlink.store.labels import Label
from sevenlink.store.validations import validated_at, validated_labels

SAME_OUTPUTS_S = 12 * 3600  # for so long, every check asks about the same outputs
PER_SIDE = 10  # of the outputs that people passed, and of those that they failed
SUSPICIOUS, MORE_ASKINGS = 4, 2  # where this many verdicts differ, each output is asked about this many more times


def lapsed_record(
    job: Job, records: Records, caller: Caller | None, contradicted: Collection[str]
) -> dict[str, Record]:
    """Build the `lapsed` record, which lists the judges whose validation does not apply to this run's verdicts.

    A judge is listed if it may have changed since it was validated. It is also listed if its criterion is in
    `contradicted`, which names the criteria whose validation is contradicted by later labels. The result is `{"lapsed":
    record}`, or `{}` if no judge is listed.

    With a `caller`, each judge that is due for a check is first asked again about some labelled outputs. The outcome of
    that check is stored.
    """
    scores, rows = Scores(job.spec, records), [{"criterion": name, "cause": "later_labels"} for name in contradicted]
    for criterion in (each for each in job.spec.criteria if each.name not in contradicted):
        validated = criterion.judge and not criterion.is_imported and validated_at(job.store, job.name, criterion)
        if not validated:
            continue
        made = pc.min_max(scores.measured(criterion, "made_at")["made_at"].cast(pa.int64())).as_py()
        if made["min"] is None:
            continue
        first, last = (made["min"] + 1) / 1000, made["max"] / 1000
        checks = checks_of(job.store, criterion)
        cause, checked = _lapse(job, checks, validated, first, last), checks.last
        # Only a check that comes after a judgment vouches for it. A validation does not, since it may rest on cached
        # verdicts. A run in rounds checks once, after its first rounds, on which a validated judge's rules are decided.
        is_due = last > checked and not (job.spec.rounds and checked > job.started)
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
    """Return why a judge's validation does not apply to this run's verdicts, or None if no known change prevents it.

    `validated` is the time of the validation. `first` and `last` are the times of the run's oldest and newest verdicts.
    `checks` says when the judge was last found to have changed.

    - "changed": the change was found after the validation.
    - "judged_before_change": the judge was validated after the change, but some verdict is older than the change.

    A stored run that is decided again is spared "changed" if all its verdicts are known to precede the change. That
    means that none is newer than both the validation and the last check before the change.
    """
    if validated > checks.changed:
        return "judged_before_change" if first < checks.changed else None
    return "changed" if job.suite or last > max(validated, checks.unchanged_before) else None


def _is_another_model(job: Job, criterion: Criterion) -> bool:
    """Return whether a judge's verdicts in this run came from another model than those in its validation.

    The models are told apart by the names that the provider gave in its replies. The result is False if the run or the
    validation names no model.
    """
    named = job.nodes["measure"].facts.get("models", {}).get(criterion.name, [])
    pairs = validated_labels(job.store, job.name, criterion) if named else []
    validated = {model for pair in pairs for model in pair["models"] or ()}
    return bool(validated and set(named) - validated)


def _check(job: Job, criterion: Criterion, caller: Caller) -> str | None:
    """Check whether a judge has changed, by asking it again about some of the outputs on which it was validated.

    The outcome is stored. Return "changed" if its verdicts have shifted significantly, "unchecked" if it gave no
    verdict on half of the outputs or more, and otherwise None.
    """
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
    """Choose the labelled outputs about which a judge is asked again, to check whether it has changed.

    `pairs` are the rows of the judge's validation. Rows without a verdict are skipped, and so are rows that people
    labelled a tie. Up to `PER_SIDE` outputs that people passed are chosen, and up to `PER_SIDE` that people failed. The
    choice is random, and changes every 12 hours.

    Whether the judge passed or failed an output must not affect the choice, or the statistical test would be invalid.
    """
    day = int(time.time() // SAME_OUTPUTS_S)
    judged = [pair for pair in pairs if pair["verdict"] is not None and pair["label_score"] != 0.5]
    judged.sort(key=lambda pair: (pair["output"] is None, digest([day, criterion.fingerprint, pair["content"]])))
    return [pair for side in (False, True) for pair in [each for each in judged if each["label"] == side][:PER_SIDE]]


def _numbers(pairs: list[Label], name: str) -> Floats:
    values = (pair[name] if pair[f"{name}_score"] is None else pair[f"{name}_score"] for pair in pairs)
    return np.array([np.nan if value is None else value for value in values], np.float64)


def _ask(job: Job, criterion: Criterion, caller: Caller, labels: list[Label]) -> Floats:
    """Ask a judge again about these labelled outputs, and return its verdicts as numbers, with NaN for no verdict.

    The answers are cached under a separate key, so that no run takes them for its scores. If the calls would exceed the
    quota, none is made and a warning is given. Every verdict is then NaN.
    """
    stage, calls = job.scorers[criterion.name], caller.state.calls
    apart = replace(stage, paid=True, parts=stage.parts | {"purpose": "check"})
    batch = batch_of(caller, criterion, apart, labels)
    try:
        check_quota(job.store, job.name, caller.limits.quota, len(labels), caller.state.paid_calls)
    except ConfigError as error:
        caller.state.warn(f"The judge of {criterion.name} could not be checked: {error.message}.")
    else:
        replace(caller, executor=Executor()).complete(batch)
        calls["evaluators"].update(checked=batch.made)
    return _numbers(verdicts_in(batch, criterion), "verdict")
