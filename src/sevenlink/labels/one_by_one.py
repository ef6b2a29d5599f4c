"""Labelling without a file: each label is stored as it is given, in the records that an import makes."""

from typing import Any

from sevenlink.core.values import clip, loads, storable
from sevenlink.errors import ConfigError
from sevenlink.labels.exchange import label_row
from sevenlink.labels.grades import Grades, as_written
from sevenlink.labels.outputs import Judged, Output


def _outputs(judged: Judged, contents: list[str]) -> list[Output]:
    found, wanted = dict[str, Output](), set(contents)
    for output in judged.outputs():
        if (content := output.content) in wanted:
            found.setdefault(content, output)
            if len(found) == len(wanted):
                break
    if absent := wanted - found.keys():
        raise ConfigError("no_such_output", f"run {judged.run_id} has no output {clip(min(absent), 70)!r} to label")
    return [found[content] for content in contents]


def members(judged: Judged, name: str | None) -> dict[str, Any]:
    """The outputs that a sample asked people to label, in the order of the draw, and nothing of the judge's."""
    drawn = [each for each in judged.labels.samples() if each["outputs"]]
    samples = [each for each in drawn if (each["name"] == name if name else each["run_id"] == judged.run_id)]
    if not samples:
        raise ConfigError("no_such_sample", f"no such sample was drawn for {judged.criterion.name}. Draw one first")
    sample, labels, items = samples[-1], judged.labels.current(), []
    order = [content for content in sample.get("members", sample["outputs"]) if content in sample["outputs"]]
    for content, output in zip(order, _outputs(judged, order)):
        label = labels.get(content)
        said = {"label": label and as_written(label, output), "note": label and label["note"]}
        shown = {part: loads(text) for part, text in output.shown.items()}
        items.append({"item": content, "case_id": output.case_id, **shown, **said})
    criterion = judged.criterion
    choices = ["A", "B", "tie"] if criterion.is_pairwise else ["pass", "fail"]
    scale = None if criterion.is_pairwise else criterion.range
    about = {
        "sample": sample["name"],
        "choices": choices,
        "scale": scale,
        "rubric": getattr(judged.evaluator, "rubric", None),
    }
    return judged.describe() | about | {"items": items, "labelled": sum(each["label"] is not None for each in items)}


def store(judged: Judged, item: str, text: str | None, note: str | None) -> dict[str, Any]:
    """With no text, the label is withdrawn. What it replaces is returned, and stays in the store."""
    (output,), before = _outputs(judged, [item]), judged.labels.current().get(item)
    grades, said = Grades.of(judged.criterion, set()), {"label": None, "score": None}
    if text is not None:
        try:
            said = grades.fields(grades.read(text), output)
        except ValueError as error:
            raise ConfigError("bad_labels", f"{error}. Nothing was stored.") from None
    if text is not None or before:
        drawn = any(item in sample["outputs"] for sample in judged.labels.samples())
        judged.labels.add(judged.run_id, [label_row(judged, output, said, storable(note or "") or None, drawn=drawn)])
    previous = before and {"label": as_written(before, output), "note": before["note"]}
    now = None if text is None else as_written(said, output)
    return judged.describe() | {"item": item, "label": now, "previous": previous}
