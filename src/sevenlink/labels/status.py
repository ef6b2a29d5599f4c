"""Reports the state of labelling for one judge of a run: how far it has come, and where people disagree."""

from collections import Counter
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from sevenlink import stats
from sevenlink.analysis.scores import cluster_codes
from sevenlink.core.values import loads
from sevenlink.labels.outputs import Judged, Output
from sevenlink.labels.sampling import members_of, population_of
from sevenlink.labels.sheet import as_written
from sevenlink.store.labels import Answers, Label


def status(judged: Judged) -> dict[str, Any]:
    """Report the state of labelling for one judge of a run.

    The report has each sample with its progress, the number of labels from each person, how often people agree with
    each other and with the judge, and the outputs on which people disagree.
    """
    answers, outputs = judged.labels.answers(), dict[str, Output]()
    answers = {content: each for content, each in answers.items() if each.counted}
    contents = set[str]()
    for output in judged.outputs():
        content = output.content
        contents.add(content)
        if content in answers:
            outputs.setdefault(content, output)
    people = Counter(person for each in answers.values() for person in each.by_person)
    disputes = [
        _dispute(answers[content], output) for content, output in outputs.items() if answers[content].people_differ
    ]
    return judged.describe() | {
        "labels": len(answers),
        "outputs": len(contents),
        "labelled": len(outputs),
        "people": [{"by": person, "labels": number} for person, number in people.most_common()],
        "samples": _samples(judged, answers, population_of(contents)),
        "confidence_level": judged.spec.confidence_level,
        **_agreement(judged, [(answers[content], output) for content, output in outputs.items()]),
        "unsettled": sum(each["settled"] is None for each in disputes),
        "disputes": sorted(disputes, key=lambda each: each["settled"] is not None),
        "warnings": [],
    }


def _samples(judged: Judged, answers: dict[str, Answers], population: str) -> list[dict[str, Any]]:
    """Describe each sample that was drawn for labelling and its progress, newest first.

    A sample's field `counts` is true if this run's rules will use its labels once the judge is validated. For that, the
    sample must have been drawn from this run's set of outputs, whose digest is `population`, and labelling must have
    begun.
    """
    samples = [each for each in judged.labels.samples() if each["outputs"]]
    members = members_of((each for each in samples if each.get("population") == population), answers.keys())
    return [
        {
            "sample": each["name"],
            "run_id": each["run_id"],
            "outputs": len(each["outputs"]),
            "labelled": len(each["outputs"].keys() & answers.keys()),
            "counts": each.get("population") == population and members >= each["outputs"].keys(),
        }
        for each in reversed(samples)
    ]


def _agreement(judged: Judged, labelled: list[tuple[Answers, Output]]) -> dict[str, Any]:
    """Measure how often people agree with each other, and how often the judge agrees with them.

    Only outputs that several people labelled are used. Return their number as `labelled_twice`, and both rates with
    their intervals as `agreement`, which is None if there are no such outputs. `labelled` pairs all that people have
    said of an output with that output.
    """
    shared = [(answers, output) for answers, output in labelled if len(answers.by_person) > 1]
    if not shared:
        return {"labelled_twice": 0, "agreement": None}
    series = judged.scores.series(judged.criterion.name)
    verdicts = (series.values if judged.criterion.is_pairwise else series.passed).ravel()
    shares: dict[str, list[float]] = {"people": [], "judge": []}
    for answers, output in shared:
        sides, verdict = [answers.side(row) for row in answers.by_person.values()], verdicts[output.slot]
        shares["people"].append(fmean(a == b for at, a in enumerate(sides) for b in sides[:at]))
        shares["judge"].append(np.nan if np.isnan(verdict) else fmean(side == verdict for side in sides))
    groups = cluster_codes(pa.chunked_array([[output.group_id or output.case_id for _, output in shared]]))
    intervals = {
        who: asdict(stats.mean(np.array(values)[:, None], (0, 1), judged.spec.whole_alpha, groups=groups))
        for who, values in shares.items()
    }
    return {"labelled_twice": len(shared), "agreement": intervals}


def _dispute(answers: Answers, output: Output) -> dict[str, Any]:
    def told(row: Label) -> dict[str, Any]:
        return {"by": row["by"], "label": as_written(row, output), "note": row["note"]}

    is_settled = answers.settlement and not answers.label()["is_unsettled"]
    return {
        "item": output.content,
        "case_id": output.case_id,
        **{part: loads(text) for part, text in output.shown.items()},
        "answers": [told(row) for row in answers.by_person.values()],
        "settled": told(answers.settlement) if answers.settlement and is_settled else None,
    }
