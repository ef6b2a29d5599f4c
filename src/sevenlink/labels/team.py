"""Reports how far people are with a run's samples and where they disagree, and stores how they settle that."""

from collections import Counter
from dataclasses import asdict
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa

from sevenlink import stats
from sevenlink.analysis.scores import cluster_codes
from sevenlink.core.values import loads
from sevenlink.errors import ConfigError
from sevenlink.labels.desk import Said, typed_label
from sevenlink.labels.outputs import Judged, Output, members_of, population_of
from sevenlink.labels.sheet import as_written
from sevenlink.store.answers import Answers, Label


def status(judged: Judged) -> dict[str, Any]:
    """Return every sample with its progress, who labelled how much, and the run's outputs on which people differ."""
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
    """Describe the samples, newest first. One `counts` if this run's rules rest on it once the judge is validated."""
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
    """Measure, on the outputs that several people labelled, how they agree with each other and the judge with them."""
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


def settle(judged: Judged, item: str, said: Said, by: str | None) -> None:
    """Store the label that settles people's disagreement on one output."""
    answers = judged.labels.answers().get(item)
    if answers is None or not answers.people_differ:
        raise ConfigError("no_such_output", "People do not disagree on that output. Nothing was stored.")
    (output,) = judged.find([item])
    row = typed_label(judged, output, said, drawn=answers.newest["drawn"])
    judged.labels.add(judged.run_id, [row | {"by": by, "settles": True}])
