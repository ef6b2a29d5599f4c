"""Asks a judge about outputs that people have labelled.

These calls are made outside the measure link, so they give no scores to a run.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from sevenlink.analysis.scores import passes
from sevenlink.calls.model_calls import ModelCalls
from sevenlink.calls.replay import ReplayTerms
from sevenlink.calls.stage import Row, Stage
from sevenlink.core.secrets import MASK
from sevenlink.core.values import dumps
from sevenlink.engine.accounting import check_quota
from sevenlink.engine.batch import Batch, CallLimits, Replaying
from sevenlink.engine.caller import Caller
from sevenlink.engine.job import new_run_id
from sevenlink.engine.provenance import suite_file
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
