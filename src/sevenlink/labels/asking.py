"""Asks a judge about outputs that people have labelled, to validate the judge or to see whether it has changed.

These calls are made outside the measure link, so they give no scores to a run.
"""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sevenlink.analysis.scores import Floats, Scores, passes
from sevenlink.calls.replay import ModelCalls, ReplayTerms
from sevenlink.calls.stage import Row, Stage
from sevenlink.core.secrets import MASK
from sevenlink.core.values import digest, dumps
from sevenlink.engine.accounting import check_quota
from sevenlink.engine.batch import Batch, CallLimits, Replaying
from sevenlink.engine.caller import Caller, Executor
from sevenlink.engine.job import Job, new_run_id
from sevenlink.engine.provenance import suite_file
from sevenlink.engine.reuse import fingerprint
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.judge import NO_VERDICT
from sevenlink.labels.outputs import PARTS, Judged
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Criterion
from sevenlink.stats.judges import has_drifted
from sevenlink.store import register
from sevenlink.store.judge_history import Checks, checks_of, save_check
from sevenlink.store.labels import Label
from sevenlink.store.validations import validated_at, validated_labels
from sevenlink.usercode.project import Project

SAME_OUTPUTS_S = 12 * 3600  # for so long, every check asks about the same outputs
PER_SIDE = 10  # of the outputs that people passed, and of those that they failed
SUSPICIOUS, MORE_ASKINGS = 4, 2  # where this many verdicts differ, each output is asked about this many more times


def verdict_fields(criterion: Criterion, passed: float, score: float) -> Label:
    """Return the fields `verdict` and `verdict_score`, in which a row of a validation holds the judge's verdict.

    Both are None if `passed` is NaN, which means no verdict. `verdict_score` is set only for a pairwise criterion.
    `passed` is otherwise 1 or 0, and `score` is the judge's score of the output.
    """
    if np.isnan(passed):
        return {"verdict": None, "verdict_score": None}
    return {"verdict": bool(passed), "verdict_score": float(score) if criterion.is_pairwise else None}


def batch_of(caller: Caller, criterion: Criterion, stage: Stage, labels: Sequence[Label]) -> Batch:
    """Build the batch of calls that asks a judge about each of these labelled outputs.

    A label whose stored output has been removed, for example by `expire`, gets no call, and so no verdict. `stage` is
    the judge, set up for scoring. No call is made yet.
    """
    jobs = (None if label["output"] is None else tuple(label[part] for part in PARTS) for label in labels)
    return Batch(caller, "measure", criterion.name, stage, jobs)


def verdicts_in(batch: Batch, criterion: Criterion) -> list[Label]:
    answers = list(batch)
    scores = np.array([np.nan if answer.score is None else answer.score for answer in answers])
    verdicts = passes(criterion, scores)
    if criterion.pass_mark is None:  # a function's bare number is no verdict, and its True may mark a failure
        verdicts = np.array(
            [np.nan if each.passed is None else each.passed != criterion.lower_is_better for each in answers]
        )
    return [
        verdict_fields(criterion, passed, score) | {"reason": answer.error or answer.text, "models": _models(answer)}
        for answer, passed, score in zip(answers, verdicts, scores)
    ]


def _models(answer: Row) -> list[str]:
    return sorted({call.model for call in ModelCalls.unpacked(answer.model_calls).calls if call.model})


def _suite_folder(judged: Judged) -> Path:
    """Return the folder of the suite file that made the run, if that is still there, or else the working directory."""
    run_id, file = judged.run_id, None
    with suppress(ConfigError, EvidenceError, FileNotFoundError):
        while run_id and file is None:  # a later decision on a run has no suite file of its own
            record = register.read(judged.store, register.find(judged.store, run_id))
            file = suite_file(judged.store, record["checkout"]) if "checkout" in record else None
            run_id = record["summary"].get("parent")
    return file.parent if file and file.exists() else Path.cwd()


def _require_same(judged: Judged, judge: Evaluator, stage: Stage, why: str) -> None:
    """Raise ConfigError if a stored run's judge has changed since that run.

    The judge's settings, its code and the files that it reads are compared with what the run recorded. A file is
    compared only once the judge has opened it in this process. Nothing is checked if `judge` is a copy with an edited
    rubric. `stage` is `judge` set up for scoring. `why` is appended to the error's message.
    """
    facts = judged.measure_facts() if stage.code else {}
    then: dict[str, str] = facts["read"][judge.criterion] if facts else {}
    now = stage.code.footprint().opened if stage.code else {}
    opened = {name: now.get(name, state) for name, state in then.items()}
    if judge is judged.evaluator and fingerprint(stage, opened) != judged.criterion.fingerprint:
        cause = f"the judge of {judge.criterion} has changed since run {judged.run_id}"
        raise ConfigError("judge_changed", f"{cause}: run the suite again, and validate that\n{why}")


def judge_labels(judged: Judged, judge: Evaluator, state: RunState, labels: list[Label], why: str) -> list[Label]:
    """Ask a judge about labelled outputs, and return each of people's labels with the judge's verdict added.

    Cached verdicts are reused. `judge` is the stored run's own, or a copy of it with another rubric. Raises if the
    run's own judge has changed since the run, or if the calls cannot be made or finished. `why` says why the calls were
    needed, and is appended to most of these errors.
    """
    name, criterion = judge.criterion, judged.criterion
    try:
        stage = judge.scorer(Project(_suite_folder(judged)))
    except ConfigError as error:
        raise ConfigError(error.reason, f"{error}\n{why}") from None
    _require_same(judged, judge, stage, why)
    limits = CallLimits.model_validate(judged.bundle.document("suite"))
    caller = Caller(judged.store, new_run_id(), judged.suite, limits, state)
    batch = batch_of(
        caller, criterion, replace(stage, paid=True, not_before=checks_of(judged.store, criterion).changed), labels
    )
    if stage.terms:  # the code runs again, since it may read files, but its models need not be asked again
        batch.replaying = Replaying(ReplayTerms(is_for_any_address=True, not_before=batch.stage.not_before))
    else:
        batch.load()
    if batch.pending() and MASK in dumps(judge.model_dump(mode="json", include={"base_url", "headers"})):
        cause = f"a secret of {name} is typed into the suite, so the run does not hold it: write it as ${{NAME}}"
        raise ConfigError("secret_not_stored", f"{cause}\n{why}")
    check_quota(judged.store, judged.suite, limits.quota, len(batch.pending()), state.calls["evaluators"]["made"])
    caller.complete(batch)
    _require_same(judged, judge, stage, why)
    state.calls["evaluators"].update(made=batch.made, reused=batch.reused)
    if state.halt:
        raise RunIncomplete(state.halt.reason, f"{state.halt.message} Try again: the finished calls are reused.")
    if batch.outage and (batch.pending() or any(kind not in NO_VERDICT for kind, _ in batch.errors)):
        raise RunIncomplete("outage", f"the judge gave only errors, such as {batch.commonest_error()}\n{why}")
    asked = (label | verdict for label, verdict in zip(labels, verdicts_in(batch, criterion)))
    return [label | {"reason": "its text has expired"} if label["output"] is None else label for label in asked]


def with_recorded_verdicts(judged: Judged, labels: dict[str, Label]) -> Iterator[Label]:
    """Yield the labels of this run's outputs, each with the verdict that the run recorded.

    `labels` maps the content digests of outputs to their labels. Labels of other outputs are left out, and a label
    comes once for each output that has its digest. Each also gets the run's case id, the judge's reason and the models'
    names.
    """
    series = judged.scores.series(judged.criterion.name)
    verdicts, scores = series.passed.ravel(), series.values.ravel()
    reasons = judged.scores.measured(judged.criterion, "reason")["reason"]
    models = judged.measure_facts().get("models", {}).get(judged.criterion.name)
    for output in judged.outputs():
        label = labels.get(output.content)
        if label:
            found = verdict_fields(judged.criterion, verdicts[output.slot], scores[output.slot])
            yield label | found | {"case_id": output.case_id, "reason": reasons[output.slot].as_py(), "models": models}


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
