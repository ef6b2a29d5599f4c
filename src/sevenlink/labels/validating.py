"""Compares a judge's verdicts with people's labels, and stores the pairs as that judge's validation."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sevenlink.analysis.judges.disagreement import disagrees, in_words
from sevenlink.analysis.judges.validation import Validation, consistency
from sevenlink.analysis.scores import Scores, passes
from sevenlink.calls.stage import Row
from sevenlink.core.secrets import MASK
from sevenlink.core.values import count, dumps, loads
from sevenlink.engine.accounting import check_quota
from sevenlink.engine.batch import Batch, CallLimits
from sevenlink.engine.caller import Caller
from sevenlink.engine.job import new_run_id
from sevenlink.engine.state import Progress, RunState
from sevenlink.errors import ConfigError, RunIncomplete
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.judge import NO_VERDICT
from sevenlink.labels.outputs import PARTS, Judged, note_census
from sevenlink.labels.run_records import orders_record
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion, Spec
from sevenlink.store.labels import said, save_validation, warn_of_chosen
from sevenlink.suite.models import Quota
from sevenlink.summary import Calls, Usage
from sevenlink.usercode.code import Project

Label = dict[str, Any]

_EXITS = {"validated": 0, "ruled_out": 1, "undecided": 3, "unlabelled": 3}
_FIGURES = ("estimate", "lower", "upper", "bar", "method")


def validate(
    judged: Judged, spec: Spec, progress: Callable[[Progress], None], *, this_run_only: bool, save: bool = True
) -> dict[str, Any]:
    """Measure how well a judge agrees with people's labels, and return the report.

    `spec` is the run's spec, with the policy whose bar the judge must meet.
    """
    name = judged.criterion.name
    labels = {content: row | said(row, judged.criterion) for content, row in judged.labels.current().items()}
    paired = {label["content"]: label for label in _in_run(judged, labels)}
    contents, groups = set[str](), set[str | None]()
    for output in judged.outputs():
        contents.add(output.content)
        groups.add(output.group_id)
    earlier = [label for content, label in labels.items() if content not in paired]
    state = RunState()
    state.listeners.append(progress)
    if earlier and judged.evaluator and not this_run_only:
        paired |= {label["content"]: label for label in _judge_again(judged, judged.evaluator, state, earlier)}
    elif earlier:
        state.warn(f"Left out: {count(len(earlier), 'label')} of outputs that this run does not have.")
    rows = sorted(paired.values(), key=lambda label: (label["case_id"], label["content"]))
    record = Record.of("validation", _clustered(judged, rows))
    if rows and save:
        note_census(judged, contents, labels.keys())
        save_validation(judged.store, judged.suite, judged.criterion, record)
    validation, bar = Validation(record, name), spec.policy.judge_bar
    orders = orders_record(judged.spec, judged.scores.records) if judged.criterion.is_pairwise else {}
    both_orders = consistency(Scores(spec, {**judged.scores.records, **orders}), name)
    measures = Record.of("judges", [*validation.assess(bar, spec.alpha), *both_orders]).dicts()
    first = measures[0]
    warn_of_chosen(rows, name, state.warn)
    if missing := [label for label in rows if label["verdict"] is None]:
        state.warn(
            f"The judge gave no verdict on {count(len(missing), 'labelled output')}, which widens the intervals. "
            f"For {missing[0]['case_id']}: {missing[0]['reason']}"
        )
    return judged.describe() | {
        "fingerprint": judged.criterion.fingerprint,
        "exit_code": _EXITS[first["state"]],
        "confidence_level": spec.confidence_level,
        **{field: first[field] for field in ("state", "labels", "missing", "drawn")},
        "from_other_runs": len(rows) + len(earlier) - len(labels),
        "measures": {each["measure"]: {field: each[field] for field in _FIGURES} for each in measures},
        "needed": validation.needed(bar, spec.alpha) if first["state"] == "undecided" else [],
        "unlabelled": len(contents - labels.keys()),
        "unlabelled_groups": None if None in groups else len(groups - {label["group_id"] for label in labels.values()}),
        "disagreements": [_disagreement(label) for label in rows if disagrees(label)],
        "calls": Calls.model_validate(state.calls["evaluators"]).model_dump(),
        "usage": Usage.model_validate(state.usage["judge"]).model_dump(),
        "warnings": state.warnings,
    }


def _verdict(criterion: Criterion, passed: float, score: float) -> Label:
    if np.isnan(passed):
        return {"verdict": None, "verdict_score": None}
    return {"verdict": bool(passed), "verdict_score": float(score) if criterion.is_pairwise else None}


def _in_run(judged: Judged, labels: dict[str, Label]) -> Iterator[Label]:
    """Yield the labels of this run's outputs, each with the verdict that the run recorded."""
    series = judged.scores.series(judged.criterion.name)
    verdicts, scores = series.passed.ravel(), series.values.ravel()
    reasons = judged.scores.measured(judged.criterion, "reason")["reason"]
    for output in judged.outputs():
        if label := labels.get(output.content):
            found = _verdict(judged.criterion, verdicts[output.slot], scores[output.slot])
            yield label | found | {"case_id": output.case_id, "reason": reasons[output.slot].as_py()}


def _judge_again(judged: Judged, judge: Evaluator, state: RunState, labels: list[Label]) -> Iterator[Label]:
    """Yield the labels of other runs' outputs, each with this judge's verdict.

    A verdict comes from the cache, or from a new call within the suite's limits.
    """
    declared, name = judged.bundle.document("suite"), judge.criterion
    why = f"{count(len(labels), 'labelled output')} from other runs must be judged, or left out with --this-run-only"
    try:
        stage = judge.scorer(Project(Path.cwd()))
    except ConfigError as error:
        raise ConfigError(error.reason, f"{error}\n{why}") from None
    if stage.scope != judged.criterion.fingerprint:
        cause = f"the judge of {name} has changed since run {judged.run_id}: run the suite again, and validate that"
        raise ConfigError("judge_changed", f"{cause}\n{why}")
    caller = Caller(judged.store, new_run_id(), judged.suite, CallLimits.model_validate(declared), state)
    batch = Batch(caller, "measure", name, stage, (tuple(label[part] for part in PARTS) for label in labels))
    batch.load()
    if batch.pending() and MASK in dumps(judge.model_dump(mode="json", include={"base_url", "headers"})):
        cause = f"a secret of {name} is typed into the suite, so the run does not hold it: write it as ${{NAME}}"
        raise ConfigError("secret_not_stored", f"{cause}\n{why}")
    check_quota(judged.store, judged.suite, Quota.model_validate(declared.get("quota", {})), len(batch.pending()))
    caller.complete(batch)
    state.calls["evaluators"].update(made=batch.made, reused=batch.reused)
    if state.halt:
        raise RunIncomplete(state.halt.reason, f"{state.halt.message} Validate again: the finished calls are reused.")
    if batch.outage and (batch.pending() or any(kind not in NO_VERDICT for kind, _ in batch.errors)):
        raise RunIncomplete("outage", f"the judge gave only errors, such as {batch.commonest_error()}\n{why}")
    answers: list[Row] = list(batch)
    scores = np.array([np.nan if answer.score is None else answer.score for answer in answers])
    for label, answer, passed, score in zip(labels, answers, passes(judged.criterion, scores), scores):
        yield label | _verdict(judged.criterion, passed, score) | {"reason": answer.error or answer.text}


def _clustered(judged: Judged, labels: list[Label]) -> Iterator[Label]:
    """Yield each label with its cluster's id.

    Labels share a cluster if their cases do, or if they are of replicates or reruns of one case.
    """
    groups = dict(judged.bundle.record("cases").rows("case_id", "group_id"))
    per_case = Counter(label["case_id"] for label in labels)
    for label in labels:
        own = f"case {label['case_id']}" if per_case[label["case_id"]] > 1 else None
        group_id = groups.get(label["case_id"], label["group_id"]) or own
        yield label | {"criterion": judged.criterion.name, "group_id": group_id}


def _disagreement(label: Label) -> Label:
    about = {name: label[name] for name in ("case_id", "run_id", "note", "reason")}
    about |= {name: loads(label[name]) for name in ("input", "expected", "output")}
    pair = {} if label["label_score"] is None else {"baseline_output": loads(label["context"])}
    return about | in_words(label) | pair
