"""Builds the records about judges that need a run's outputs. They let decide work without the content of cases."""

from collections.abc import Iterator
from typing import Any

from sevenlink.analysis.scores import Scores
from sevenlink.core.values import digest
from sevenlink.engine.job import Job
from sevenlink.evaluators.judge_pairwise import ORDERS
from sevenlink.labels.outputs import Output, declared_judge, members_of, outputs_of, population_of
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Criterion, Spec
from sevenlink.store.labels import Labels, validated_at
from sevenlink.store.objects import slug, stamped


def judge_records(job: Job, records: Records) -> dict[str, Record]:
    """Build whichever records apply: `sample`, `orders` and `new_outputs`.

    `sample` holds people's labels of a sample of exactly these outputs, and `orders` a pairwise judge's verdicts in
    each order.
    """
    rows = [
        row
        for criterion in job.spec.criteria
        if criterion.judge and not (job.suite and job.spec.early_analysis)  # all interim analyses use one method
        for row in _sample(job, criterion, records, _measured(job.spec, criterion, records))
    ]
    sample = {"sample": Record.of("sample", rows)} if rows else {}
    return orders_record(job.spec, records) | sample | _new_outputs(job, records)


def _new_outputs(job: Job, records: Records) -> dict[str, Record]:
    """Build the record of judged outputs that the baseline did not have.

    A stored run supplies its own record, because its bundle keeps few of the baseline's outputs.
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
        for output in _outputs(job, criterion, records, _measured(job.spec, criterion, records))
        if is_new[output.slot]
    )
    return {"new_outputs": Record.write("new_outputs", rows)}


def _outputs(job: Job, criterion: Criterion, records: Records, measured: Any) -> Iterator[Output]:
    judge = declared_judge(job.documents.get("suite"), criterion.name)
    return outputs_of(judge, criterion, records, measured["status"])


def _measured(spec: Spec, criterion: Criterion, records: Records) -> Any:
    return Scores(spec, records).measured(criterion, "case_id", "replicate", "criterion", "status", "code")


def orders_record(spec: Spec, records: Records) -> dict[str, Record]:
    """Build the `orders` record of what pairwise judges said in each order of a pair.

    Return {} if the run has no pairwise judge.
    """
    rows = [
        row | dict(zip(("shown_first", "shown_second"), ORDERS.get(row["code"], ())))
        for criterion in spec.criteria
        if criterion.is_pairwise
        for row in _measured(spec, criterion, records).to_pylist()
    ]
    return {"orders": Record.of("orders", rows)} if rows else {}


def _sample(job: Job, criterion: Criterion, records: Records, measured: Any) -> Iterator[dict[str, Any]]:
    """Yield a row of the `sample` record for every observation, or nothing if no labelled sample fits this run.

    As with all labels, a new sample counts only after `judges validate`.
    """
    labels, since = Labels(job.store, slug(job.name), criterion), validated_at(job.store, job.name, criterion)
    samples = [each for each in labels.samples() if "population" in each and stamped(each["name"]) <= since]
    if not samples and not (criterion.is_pairwise and "baseline_outputs" in records):
        return
    contents = {output.slot: output.content for output in _outputs(job, criterion, records, measured)}
    population, given = population_of(contents.values()), labels.current()
    members = members_of((each for each in samples if each["population"] == population), given.keys())
    if not members and (contents or not criterion.is_pairwise):  # identical pairs need no person
        return
    for slot, row in enumerate(measured.to_pylist()):
        content = contents.get(slot)
        label = given.get(content or "", {}) if content in members else {}
        score = label.get("score") if label.get("scale") == list(criterion.range or ()) else None
        if criterion.is_pairwise and content is None and row["status"] == "observed":
            label, score = {"label": criterion.reaches_mark(0.5)}, 0.5
        yield row | {"content": content, "drawn": content in members, "label": label.get("label"), "score": score}
