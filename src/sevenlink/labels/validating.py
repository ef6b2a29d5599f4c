"""Compares a judge's verdicts with people's labels, to store a validation or to try an edited rubric."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

import pyarrow as pa

from sevenlink.analysis.judge_validation import Validation, consistency
from sevenlink.analysis.scores import Scores
from sevenlink.core import limits
from sevenlink.core.display import count
from sevenlink.core.values import loads
from sevenlink.engine.state import Progress, RunState
from sevenlink.errors import ConfigError, SevenlinkError
from sevenlink.evaluators.base import Evaluator
from sevenlink.evaluators.judge import WithRubric
from sevenlink.labels.asking import judge_labels, with_recorded_verdicts
from sevenlink.labels.outputs import Judged
from sevenlink.labels.run_records import orders_record
from sevenlink.labels.sampling import members_of
from sevenlink.records.record import Record
from sevenlink.records.spec import Spec
from sevenlink.store.judge_history import checks_of, save_shown, shown_under_other_rubrics
from sevenlink.store.labels import Label
from sevenlink.store.sealed import unsealed
from sevenlink.store.validations import bounded, disagreement, disagrees, said, save_validation, validation_record
from sevenlink.summary import Calls, Usage

_EXITS = {"validated": 0, "ruled_out": 1, "undecided": 3, "unlabelled": 3}
_FIGURES = ("estimate", "lower", "upper", "bar", "method")
_TUNED_ON = "it was a disagreement under an earlier rubric, so its agreement now is no evidence"


class Paired(NamedTuple):
    """People's labels, each with the judge's verdict on the same output."""

    rows: list[Label]
    left_out: int  # labels on which there is no verdict without a call
    from_other_runs: int


def pairs_of(judged: Judged, state: RunState, *, this_run_only: bool) -> Paired:
    """Pair each of people's labels with the judge's verdict on the same output.

    For this run's outputs, the run's own verdicts are used. For labelled outputs of other runs, the judge is called.
    Those labels are instead left out with a warning if `this_run_only` is set, if the run was imported, or if they lack
    metadata that the rubric reads.
    """
    labels = {content: row | said(row, judged.criterion) for content, row in judged.labels.current().items()}
    paired = {label["content"]: label for label in with_recorded_verdicts(judged, labels)}
    others = [label for content, label in labels.items() if content not in paired]
    usable = [label for label in others if not _lacks_metadata(label, judged.evaluator)]
    if len(usable) < len(others):
        state.warn(f"Left out: {count(len(others) - len(usable), 'label')} from before the rubric read `metadata`.")
    others, in_run = usable, len(paired)
    if others and judged.evaluator and not this_run_only:
        why = (
            f"{count(len(others), 'labelled output')} from other runs must be judged, or left out with --this-run-only"
        )
        paired |= {label["content"]: label for label in judge_labels(judged, judged.evaluator, state, others, why)}
    elif others:
        state.warn(f"Left out: {count(len(others), 'label')} of outputs that this run does not have.")
    rows = sorted(paired.values(), key=lambda label: (label["case_id"], label["content"]))
    return Paired(list(_clustered(judged, rows)), len(labels) - len(rows), len(rows) - in_run)


def _lacks_metadata(label: Label, judge: Evaluator | None) -> bool:
    """Return whether a stored label lacks the case's `metadata`, although this judge's rubric needs it.

    A label keeps the metadata only if the rubric in use when it was given read the metadata too.
    """
    if not isinstance(judge, WithRubric) or "metadata" not in judge.parts_read or label["context"] is None:
        return False
    context = loads(label["context"])
    return not (isinstance(context, dict) and "metadata" in context)


def validate(
    judged: Judged,
    spec: Spec,
    progress: Callable[[Progress], None],
    open_run: Callable[[str], Judged],
    *,
    this_run_only: bool,
    save: bool = True,
) -> dict[str, Any]:
    """Measure how well a judge agrees with people's labels, store that validation if `save`, and return the report.

    The judge is called on labelled outputs of other runs, unless `this_run_only` leaves those out. `spec` is the run's
    spec, with the policy whose bar the judge must meet. `open_run` opens another run by its id.
    """
    state, criterion, name = RunState(), judged.criterion, judged.criterion.name
    state.listeners.append(progress)
    _require_current_verdicts(judged)
    paired = pairs_of(judged, state, this_run_only=this_run_only)
    rows, tuned_on = _without_tuning(judged, spec, _marked_as_drawn(judged, paired.rows, open_run), open_run, state)
    differing = [pair for pair in paired.rows if not pair["is_unsettled"] and disagrees(pair)]
    if rows and save:
        save_validation(judged.store, judged.suite, criterion, validation_record(rows))
        if judged.rubric:
            contents = ([pair["content"] for pair in pairs] for pairs in (paired.rows, differing))
            save_shown(judged.store, judged.suite, criterion, judged.rubric, *contents)
    validation, bar = _validation(judged, rows), spec.policy.judge_bar
    orders = orders_record(judged.spec, judged.scores.records) if criterion.is_pairwise else {}
    both_orders = consistency(Scores(spec, {**judged.scores.records, **orders}), name)
    measures = Record.of("judges", [*validation.assess(bar, spec.alpha), *both_orders]).dicts()
    first, unsettled = measures[0], sum(pair["is_unsettled"] for pair in rows)
    if first["drawn"] < first["labels"]:
        chosen = count(first["labels"] - first["drawn"], "label")
        state.warn(f"Not from a drawn sample: {chosen} of {name}. A rule that needs them to pass goes to a person.")
    if unsettled:
        state.warn(f"People disagree on {count(unsettled, 'output')}. Each is missing until they settle it.")
    missing = [pair for pair in paired.rows if pair["verdict"] is None]
    if missing:
        state.warn(
            f"The judge gave no verdict on {count(len(missing), 'labelled output')}, which widens the intervals. "
            f"For {missing[0]['case_id']}: {missing[0]['reason']}"
        )
    is_sizable = first["state"] == "undecided" and not tuned_on and not unsettled
    return judged.describe() | {
        "fingerprint": criterion.fingerprint,
        "editable_rubric": judged.rubric if isinstance(judged.evaluator, WithRubric) else None,
        "exit_code": _EXITS[first["state"]],
        "confidence_level": spec.confidence_level,
        **{field: first[field] for field in ("state", "labels", "missing", "drawn")},
        "from_other_runs": paired.from_other_runs,
        "left_out": paired.left_out,
        "unsettled": unsettled,
        "tuned_on": tuned_on,
        "measures": {each["measure"]: {field: each[field] for field in _FIGURES} for each in measures},
        "needed": validation.needed(bar, spec.alpha) if is_sizable else [],
        **_unlabelled(judged),
        "disagreements": [disagreement(pair) for pair in differing],
        **spent(state),
    }


def spent(state: RunState) -> dict[str, Any]:
    return {
        "calls": Calls.model_validate(state.calls["evaluators"]).model_dump(),
        "usage": Usage.model_validate(state.usage["judge"]).model_dump(),
        "warnings": state.warnings,
    }


def _marked_as_drawn(judged: Judged, rows: list[Label], open_run: Callable[[str], Judged]) -> list[Label]:
    """Return the labels in `rows`, with `drawn` set on each one that can count as part of a random sample.

    A person may have labelled an output of their own choice. Such a label counts if a random sample later included that
    output, or if every output of its run has a label. `open_run` opens another run by its id.
    """
    if all(pair["drawn"] for pair in rows):
        return rows
    labelled, samples = judged.labels.current().keys(), judged.labels.samples()
    drawn = judged.wholly_labelled(labelled)
    for population in {each["population"] for each in samples if "population" in each}:
        drawn |= members_of((each for each in samples if each.get("population") == population), labelled)
    for run_id in {pair["run_id"] for pair in rows if not pair["drawn"]} - {judged.run_id}:
        with suppress(SevenlinkError):  # the run may have expired
            drawn |= open_run(run_id).wholly_labelled(labelled)
    return [pair | {"drawn": True} if pair["content"] in drawn else pair for pair in rows]


def _validation(judged: Judged, rows: list[Label]) -> Validation:
    pairs = (bounded(pair, judged.criterion) for pair in rows if pair["is_unsettled"] or pair["label"] is not None)
    return Validation(validation_record(pairs), judged.criterion.name)


def _require_current_verdicts(judged: Judged) -> None:
    """Raise an error if the judge was found to have changed after it gave this run's verdicts.

    Such verdicts would validate the judge as it was, and not as it is now.
    """
    changed = checks_of(judged.store, judged.criterion).changed
    made = judged.scores.measured(judged.criterion, "made_at")["made_at"].cast(pa.int64()).drop_null()
    if changed and any((moment + 1) / 1000 < changed for moment in made.to_pylist()):
        cause = f"the judge of {judged.criterion.name} has changed since it judged run {judged.run_id}"
        raise ConfigError("judge_changed", f"{cause}: run the suite again, and validate that")


def _without_tuning(
    judged: Judged, spec: Spec, rows: list[Label], open_run: Callable[[str], Judged], state: RunState
) -> tuple[list[Label], int]:
    """Keep an edited rubric from being validated by the labels that it may have been tuned on.

    A label is suspect if it was shown as a disagreement under another rubric, and the judge now agrees with it.
    Ordinarily the result is `rows` with the verdicts on suspect labels made missing, and the number of suspect labels.

    Those missing verdicts can leave the validation undecided. Then the fresh rows are tried alone: those whose labels
    no other rubric was tried on. If the fresh rows validate the judge, the result is the fresh rows and 0.
    """
    if not judged.rubric:
        return rows, 0
    met, shown = shown_under_other_rubrics(judged.store, judged.suite, judged.criterion, judged.rubric)
    # An unsigned note can count against a rubric, but cannot choose the labels that validate it.
    shown |= shown_under_other_rubrics(unsealed(judged.store), judged.suite, judged.criterion, judged.rubric)[1]
    # Looking at disagreements in the viewer stores nothing, so those of the runs that were labelled count as seen.
    for run_id in {pair["run_id"] for pair in rows} - {judged.run_id}:
        with suppress(SevenlinkError):  # the run may have expired
            earlier = open_run(run_id)
            if earlier.rubric != judged.rubric:
                theirs = {pair["content"]: pair for pair in rows if pair["run_id"] == run_id}
                met |= theirs.keys()
                shown |= {pair["content"] for pair in with_recorded_verdicts(earlier, theirs) if disagrees(pair)}
    fixed = {pair["content"] for pair in rows if pair["content"] in shown and not disagrees(pair)}
    if not fixed:
        return rows, 0
    unproven = {"verdict": None, "verdict_score": None, "reason": _TUNED_ON}
    every = [pair | unproven if pair["content"] in fixed else pair for pair in rows]
    fresh = [pair for pair in every if pair["content"] not in met]
    states = [
        _validation(judged, each).assess(spec.policy.judge_bar, spec.alpha)[0]["state"] for each in (every, fresh)
    ]
    if states == ["undecided", "validated"]:
        state.warn(f"The rubric was edited, so it is validated on the {count(len(fresh), 'label')} given since.")
        return fresh, 0
    state.warn(
        f"The edited rubric fixed {count(len(fixed), 'disagreement')} that it may have been tuned on. "
        "Those count as missing. To show the gain, label a new sample."
    )
    return every, len(fixed)


def _unlabelled(judged: Judged) -> dict[str, int | None]:
    labels, contents, groups = judged.labels.current(), set[str](), set[str | None]()
    for output in judged.outputs():
        contents.add(output.content)
        groups.add(output.group_id)
    return {
        "unlabelled": len(contents - labels.keys()),
        "unlabelled_groups": None if None in groups else len(groups - {label["group_id"] for label in labels.values()}),
    }


def _clustered(judged: Judged, labels: list[Label]) -> Iterator[Label]:
    """Yield each label with the criterion's name, and with `group_id` set to its cluster's id or to None.

    Labels share a cluster if their cases do, or if they are of replicates or reruns of one case.
    """
    groups = dict(judged.bundle.record("cases").rows("case_id", "group_id"))
    per_case = Counter(label["case_id"] for label in labels)
    for label in labels:
        own = f"case {label['case_id']}" if per_case[label["case_id"]] > 1 else None
        group_id = groups.get(label["case_id"], label["group_id"]) or own
        yield label | {"criterion": judged.criterion.name, "group_id": group_id}


def try_rubric(
    judged: Judged, rubric: str | None, progress: Callable[[Progress], None], *, this_run_only: bool
) -> dict[str, Any]:
    """Report how often the judge agrees with people and where it disagrees, and try an edited `rubric` if given.

    To try an edited rubric, the judge is called on all labelled outputs. The report then also lists the verdicts that
    the edit corrects and the verdicts that it breaks.

    Outputs on which people still disagree with each other are left out. With `this_run_only`, other runs' outputs are
    left out too. No validation is stored. The store only notes which disagreements were shown, because a later rubric
    may be tuned on them.
    """
    state, criterion, judge = RunState(), judged.criterion, judged.evaluator
    state.listeners.append(progress)
    if rubric is not None:
        if not isinstance(judge, WithRubric):
            raise ConfigError("no_rubric", f"the judge of {criterion.name} has no rubric of yours to edit")
        rubric = rubric.replace("\r\n", "\n").strip()
        if not rubric or len(rubric.encode(errors="replace")) > limits.SUITE_BYTES:
            raise ConfigError(
                "bad_rubric", f"a rubric needs some text, and at most {limits.SUITE_BYTES // limits.MB} MB"
            )
    before = pairs_of(judged, state, this_run_only=this_run_only).rows
    before = [pair for pair in before if not pair["is_unsettled"]]
    if not before:
        raise ConfigError(
            "no_labels", f"there are no labels of {criterion.name} to try a rubric on. Label a sample first"
        )
    tried, after = {judged.rubric: before}, before
    if rubric is not None and judge:
        edited = judge.model_copy(update={"rubric_text": rubric})
        if any(_lacks_metadata(label, edited) for label in before):
            advice = "Put it in the suite, run that, and import the labels for the new run."
            raise ConfigError("bad_rubric", f"the edited rubric reads `metadata`, which these labels lack. {advice}")
        after = tried[rubric] = judge_labels(judged, edited, state, before, "The edited rubric was not tried.")
    for text, pairs in tried.items():
        if text:
            shown = (pair["content"] for pair in pairs if disagrees(pair))
            save_shown(judged.store, judged.suite, criterion, text, (pair["content"] for pair in pairs), shown)
    changes = list(zip(before, after))
    return judged.describe() | {
        "labels": len(before),
        "is_edited": rubric is not None,
        "confidence_level": judged.spec.confidence_level,
        "before": _agreement(judged, before),
        "after": _agreement(judged, after),
        "fixed": [disagreement(new) for old, new in changes if _agrees(new) and not _agrees(old)],
        "broke": [disagreement(new) for old, new in changes if _agrees(old) and not _agrees(new)],
        "disagreements": [disagreement(new) for old, new in changes if disagrees(new) and not _agrees(old)],
        **spent(state),
    }


def _agrees(pair: Label) -> bool:
    return pair["verdict"] is not None and not disagrees(pair)


def _agreement(judged: Judged, pairs: list[Label]) -> dict[str, Any]:
    record = validation_record(bounded(pair, judged.criterion) for pair in pairs)
    return asdict(Validation(record, judged.criterion.name).agreement(judged.spec.whole_alpha).agreement)
