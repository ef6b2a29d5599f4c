"""Asks a judge about labelled outputs outside the measure link, within the suite's budget and quota."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sevenlink.analysis.scores import pass_mark, passes
from sevenlink.calls.model_calls import ModelCalls
from sevenlink.calls.replay import ReplayTerms
from sevenlink.calls.stage import Row, Stage
from sevenlink.core.secrets import MASK
from sevenlink.core.values import dumps
from sevenlink.engine.accounting import check_quota
from sevenlink.engine.batch import Batch, CallLimits
from sevenlink.engine.caller import Caller
from sevenlink.engine.checkout import suite_file
from sevenlink.engine.job import new_run_id
from sevenlink.engine.replaying import Replaying
from sevenlink.engine.reuse import fingerprint
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.judge import NO_VERDICT
from sevenlink.labels.outputs import PARTS, Judged
from sevenlink.records.spec import Criterion
from sevenlink.store import register
from sevenlink.store.judge_history import checks_of
from sevenlink.store.labels import Label
from sevenlink.usercode.project import Project


def verdict_fields(criterion: Criterion, passed: float, score: float) -> Label:
    """Return the fields in which a row of the validation record holds the judge's verdict."""
    if np.isnan(passed):
        return {"verdict": None, "verdict_score": None}
    return {"verdict": bool(passed), "verdict_score": float(score) if criterion.is_pairwise else None}


def batch_of(caller: Caller, criterion: Criterion, stage: Stage, labels: Sequence[Label]) -> Batch:
    """Return the calls for these labels. A label whose text has expired gets no call, and so no verdict."""
    jobs = (None if label["output"] is None else tuple(label[part] for part in PARTS) for label in labels)
    return Batch(caller, "measure", criterion.name, stage, jobs)


def verdicts_in(batch: Batch, criterion: Criterion) -> list[Label]:
    answers = list(batch)
    scores = np.array([np.nan if answer.score is None else answer.score for answer in answers])
    verdicts = passes(criterion, scores)
    if pass_mark(criterion) is None:  # a function's bare number is no verdict, and its True may mark a failure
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
    """Refuse the run's own judge if its settings, its code or a file that it has read by now is not as in the run."""
    nodes = judged.bundle.statement()["predicate"]["nodes"] if stage.code else ()
    then: dict[str, str] = next(
        (node["facts"]["read"][judge.criterion] for node in nodes if node["link"] == "measure"), {}
    )
    now = stage.code.footprint().opened if stage.code else {}
    opened = {name: now.get(name, state) for name, state in then.items()}
    if judge is judged.evaluator and fingerprint(stage, opened) != judged.criterion.fingerprint:
        cause = f"the judge of {judge.criterion} has changed since run {judged.run_id}"
        raise ConfigError("judge_changed", f"{cause}: run the suite again, and validate that\n{why}")


def judge_labels(judged: Judged, judge: Evaluator, state: RunState, labels: list[Label], why: str) -> list[Label]:
    """Return each label with the verdict of `judge`, from the cache or from a new call.

    `judge` is the stored run's own, or a copy of it with another rubric. `why` ends each error's message.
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
