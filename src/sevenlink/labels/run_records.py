"""Builds the records that relate people's labels and a judge's validation to the outputs of one run.

With these records, the decide link can allow for a judge's errors without reading the content of cases.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from sevenlink.analysis.judge_validation import FOR_LATER_LABELS, Validation
from sevenlink.analysis.scores import Scores
from sevenlink.core.values import digest, epoch_seconds
from sevenlink.engine.caller import Caller
from sevenlink.engine.job import Job
from sevenlink.errors import SevenlinkError
from sevenlink.evaluators.judge import ORDERS
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.trust import open_bundle
from sevenlink.labels.asking import with_recorded_verdicts
from sevenlink.labels.lapses import lapsed_record
from sevenlink.labels.outputs import Judged, Output, declared_judge, outputs_of
from sevenlink.labels.sampling import members_of, population_of
from sevenlink.records.record import Record, Records, replicates_in
from sevenlink.records.spec import Criterion, Spec
from sevenlink.store import register
from sevenlink.store.labels import Label, Labels
from sevenlink.store.objects import slug, stamped
from sevenlink.store.validations import bounded, said, validated_at, validated_labels, validation_record

# The records about judges that a decision takes from outside its run. Each lists the columns that can change the
# decision, and an empty list stands for all columns.
_EVIDENCE = {
    "validation": ("criterion", "content", "group_id", "label", "verdict", "drawn", "label_score", "verdict_score"),
    "sample": (),
    "labelled": (),
    "lapsed": ("criterion",),
}


def labelled_record(job: Job, records: Records) -> dict[str, Record]:
    """Build the `labelled` record, which holds people's current label of each labelled output of this run.

    It includes outputs that were not drawn at random. The result maps "labelled" to the record, or is `{}` if no output
    has a label.
    """
    rows = [row for criterion in job.spec.criteria if criterion.judge for row in _labelled(job, criterion, records)]
    return {"labelled": Record.of("labelled", rows)} if rows else {}


def _labelled(job: Job, criterion: Criterion, records: Records) -> Iterator[dict[str, Any]]:
    given = Labels(job.store, slug(job.name), criterion).current()
    if not given:
        return
    replicates = replicates_in(records)
    outputs = ((output, output.content) for output in _outputs(job, criterion, records))
    found = [(output.case_id, output.slot, given[content]) for output, content in outputs if content in given]
    contents = {label["content"] for _, _, label in found}
    runs = [label["run_id"] for content, label in given.items() if content in contents]  # in the order of labelling
    for case_id, slot, label in found:
        place = {"case_id": case_id, "replicate": slot % replicates, "criterion": criterion.name}
        yield label | place | {"score": _grade(label, criterion), "is_newest": label["run_id"] == runs[-1]}


def _grade(label: Label, criterion: Criterion) -> float | None:
    return label.get("score") if label.get("scale") == list(criterion.range or ()) else None


def judge_records(job: Job, records: Records, caller: Caller | None = None) -> dict[str, Record]:
    """Build the records about a run's judges, and return them by name. A record that does not apply is left out.

    - `sample` holds people's labels of a random sample of this run's outputs. It is left out at an interim analysis
      before all cases have run, unless a stored run is being decided again.
    - `baseline_labelled` holds people's labels of the baseline's outputs. It needs `sample` and `scope: suite`.
    - `orders` holds a pairwise judge's verdicts with each output of a pair shown first in turn.
    - `new_outputs` lists the outputs that differ from the baseline's.
    - `lapsed` lists the judges that may have changed since they were validated.

    With a `caller`, a judge that is due for a check is asked again about some labelled outputs.
    """
    rows = [
        row
        for criterion in job.spec.criteria
        if criterion.judge and not (job.suite and job.spec.early_analysis)  # all interim analyses use one method
        for row in _sample(job, criterion, records)
    ]
    sample = {"sample": Record.of("sample", rows)} | _baseline_labelled(job) if rows else {}
    contradicted = [each.name for each in job.spec.criteria if each.judge and _is_contradicted(job, each, records)]
    lapsed = lapsed_record(job, records, caller, contradicted)
    return orders_record(job.spec, records) | sample | _new_outputs(job, records) | lapsed


def _is_contradicted(job: Job, criterion: Criterion, records: Records) -> bool:
    """Return whether a judge's error rates on labels given after its validation clearly differ from the validation's.

    The judge's verdicts on the later labels are read from the bundles of their runs. Labels of this run's own outputs
    are left out, because the decide link checks those. The result is False for a judge that has no validation.
    """
    labels = Labels(job.store, slug(job.name), criterion)
    validated = validated_at(job.store, job.name, criterion)
    run_ids = labels.runs_labelled_after(validated) if validated else []
    if not run_ids:
        return False
    pairs = validated_labels(job.store, job.name, criterion)
    known = {each["content"] for each in (*pairs, *_labelled(job, criterion, records))}
    unknown = {key: row | said(row, criterion) for key, row in labels.current().items() if key not in known}
    later: dict[str, Label] = {}
    for run_id in run_ids if unknown else ():
        with suppress(SevenlinkError):  # the run may have expired
            bundle = open_bundle(job.store, register.find(job.store, run_id))
            judged = Judged(job.store, bundle.summary(), bundle, criterion.name)
            if judged.criterion == criterion:
                later |= {pair["content"]: pair for pair in with_recorded_verdicts(judged, unknown)}
    every = [*pairs, *(bounded(pair | {"criterion": criterion.name}, criterion) for pair in later.values())]
    is_later = np.arange(len(every)) >= len(pairs)
    alpha = job.spec.whole_alpha * FOR_LATER_LABELS
    return bool(Validation(validation_record(every), criterion.name).unlike(is_later, alpha))


def _baseline_labelled(job: Job) -> dict[str, Record]:
    """Build the `baseline_labelled` record of people's labels of the baseline's outputs, and return it by its name.

    The result is `{}` if there are no such labels, or if the run is not a comparison with `scope: suite`.
    """
    if not (job.spec.rounds and job.spec.baseline and job.baseline_records):
        return {}
    theirs = replace(job, spec=Spec(criteria=job.spec.baseline.criteria))
    judged = {each.name for each in job.spec.criteria if each.judge and not each.is_pairwise}
    criteria = [each for each in theirs.spec.criteria if each.name in judged]
    rows = [row for criterion in criteria for row in _labelled(theirs, criterion, job.baseline_records)]
    return {"baseline_labelled": Record.of("baseline_labelled", rows)} if rows else {}


def differs_from(bundle: Bundle, job: Job) -> bool:
    """Return whether the labels or judges' validations that `job` would use differ from those in the run's bundle.

    It also counts as a difference if a judge is now suspected of having changed since its validation. The result is
    always False if the bundle has a validation and the store has none. That happens when a bundle is copied to another
    store without its labels.
    """
    now = job.given.records() | labelled_record(job, job.records) | judge_records(job, job.records)
    if bundle.has("validation") and "validation" not in now:  # a decision stands where only its bundle was copied
        return False
    for name, columns in _EVIDENCE.items():
        if bundle.has(name) and name in now:
            if not now[name].table(*columns).equals(bundle.record(name).table(*columns)):
                return True
        elif bundle.has(name) or (name in now and (name != "labelled" or _has_newer_labels(bundle, job))):
            return True
    return False


def _has_newer_labels(bundle: Bundle, job: Job) -> bool:
    """Return whether any label for one of the job's judges was stored after the bundle's run started.

    Times are compared because a bundle of an earlier format does not record which labels its run knew of.
    """
    started = epoch_seconds(bundle.summary().started_at)
    holders = (Labels(job.store, slug(job.name), criterion) for criterion in job.spec.criteria if criterion.judge)
    return any(stamped(name) > started for labels in holders for name in labels.imports())


def may_be_overruled(job: Job) -> bool:
    """Return whether people's labels may contradict a judge on outputs that a run would skip by stopping early.

    That is possible if some label is not part of the judge's validation. It is also possible if the judge's accuracy on
    the labels from one run clearly differs from its accuracy on the other labels.
    """
    for criterion in (each for each in job.spec.criteria if each.judge):
        pairs = validated_labels(job.store, job.name, criterion)
        if Labels(job.store, slug(job.name), criterion).current().keys() - {pair["content"] for pair in pairs}:
            return True
        runs = {pair.get("run_id") for pair in pairs}
        validation = Validation(validation_record(pairs), criterion.name)
        for run_id in runs:
            if validation.unlike(np.array([pair.get("run_id") == run_id for pair in pairs]), job.spec.whole_alpha):
                return True
    return False


def _new_outputs(job: Job, records: Records) -> dict[str, Record]:
    """Build the `new_outputs` record, which lists the judged outputs that the baseline never gave for their case.

    The result maps the name to the record, or is `{}` if there are no earlier outputs or only pairwise judges. When a
    stored run is decided again, its stored record is reused, because its bundle keeps too few of the baseline's outputs
    to build the record again.
    """
    if job.given.new_outputs is not None:
        return {"new_outputs": job.given.new_outputs}
    criteria = [each for each in job.spec.criteria if each.judge and not each.is_pairwise]
    if not criteria or job.earlier_outputs is None:
        return {}
    earlier = {digest(row) for row in job.earlier_outputs.rows("case_id", "output") if row[1] not in (None, "null")}
    is_new = [digest(row) not in earlier for row in records["observe"].rows("case_id", "output")]
    rows = (
        (criterion.name, output.case_id, output.content)
        for criterion in criteria
        for output in _outputs(job, criterion, records)
        if is_new[output.slot]
    )
    return {"new_outputs": Record.write("new_outputs", rows)}


def _outputs(job: Job, criterion: Criterion, records: Records) -> Iterator[Output]:
    judge = declared_judge(job.documents.get("suite"), criterion.name)
    return outputs_of(judge, criterion, records, Scores(job.spec, records).measured(criterion, "status")["status"])


def _measured(spec: Spec, criterion: Criterion, records: Records) -> Any:
    return Scores(spec, records).measured(criterion, "case_id", "replicate", "criterion", "status", "code")


def orders_record(spec: Spec, records: Records) -> dict[str, Record]:
    """Build the `orders` record: a pairwise judge's verdicts with each output of a pair shown first in turn.

    The result maps "orders" to the record, or is `{}` if the run has no pairwise judge.
    """
    rows = [
        row | dict(zip(("shown_first", "shown_second"), ORDERS.get(row["code"], ())))
        for criterion in spec.criteria
        if criterion.is_pairwise
        for row in _measured(spec, criterion, records).to_pylist()
    ]
    return {"orders": Record.of("orders", rows)} if rows else {}


def _sample(job: Job, criterion: Criterion, records: Records) -> Iterator[dict[str, Any]]:
    """Yield the rows of the `sample` record: for each output, whether it was drawn for labelling, and its label.

    If every output has a label, all outputs form the sample. Otherwise a stored sample is needed. It must have been
    drawn from exactly this run's set of outputs, and `judges validate` must have been run after the draw. Without such
    a sample, nothing is yielded.

    For a pairwise criterion, a pair of identical outputs is labelled a tie without asking a person.
    """
    labels, since = Labels(job.store, slug(job.name), criterion), validated_at(job.store, job.name, criterion)
    given = labels.current()
    if not given and not (criterion.is_pairwise and "baseline_outputs" in records):
        return
    contents = {output.slot: output.content for output in _outputs(job, criterion, records)}
    population, members = population_of(contents.values()), set(contents.values())
    if not members <= given.keys():
        samples = [each for each in labels.samples() if each.get("population") == population]
        members = members_of((each for each in samples if stamped(each["name"]) <= since), given.keys())
    if not members and (contents or not criterion.is_pairwise):  # identical pairs need no person
        return
    for slot, row in enumerate(_measured(job.spec, criterion, records).to_pylist()):
        content = contents.get(slot)
        label = given.get(content or "", {}) if content in members else {}
        score = _grade(label, criterion)
        if criterion.is_pairwise and content is None and row["status"] == "observed":
            label, score = {"label": criterion.reaches_mark(0.5)}, 0.5
        yield row | {"content": content, "drawn": content in members, "label": label.get("label"), "score": score}
