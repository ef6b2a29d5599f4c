"""Renders the results of the `labels` and `judges` commands as lines for a terminal."""

import shlex
from typing import Any

from sevenlink.core.display import clip, count, show_number
from sevenlink.core.values import as_text
from sevenlink.report.text.cases import transcript_lines
from sevenlink.report.text.listings import interval_figures
from sevenlink.report.text.screen import WIDTH, columns, note_lines, wrap
from sevenlink.report.words import percentage

# The most disagreements to print. `judges try` shows them all.
_DISAGREEMENTS = 10
_MEASURES = {
    "agreement": "agreement",
    "per_case_agreement": "  per case",
    "hit_pass": "hit rate on people's passes",
    "hit_fail": "hit rate on people's failures",
    "bias": "bias in pass rate",
    "kappa": "kappa",
    "consistency": "same verdict in both orders",
    "first_both_times": "picks the first shown both times",
    "position_bias": "position bias",
}
AGREEMENTS = {"people": "People agree with each other", "judge": "The judge agrees with them"}
ADOPTING = (
    "To use this rubric, put it in the suite, run it, and validate. What it fixed here cannot vouch for it, since it "
    "was written with those outputs in view: label a new sample for that."
)
_JUDGED_PARTS = ("input", "expected", "context", "baseline_output", "output", "output_a", "output_b")


def person(name: str | None) -> str:
    return name or "(no name)"


def export_lines(found: dict[str, Any]) -> list[str]:
    lines = [
        f"Wrote {count(found['exported'], 'output')} to {found['file']}.",
        f"Have people write {found['label_with']} in its `label` column, in every row.",
    ]
    if found["second_opinions"]:
        lines.append(f"The first {found['second_opinions']:,} are for a second opinion.")
    by = f" --by {shlex.quote(found['by'])}" if found["by"] else ""
    step = f"sevenlink labels import {shlex.quote(found['file'])} --run {_run_arguments(found)}{by}"
    return _with_next_step(found, lines, step)


def import_lines(found: dict[str, Any]) -> list[str]:
    lines = [
        f"Imported {count(found['imported'], 'label')}, and skipped {count(found['blank'], 'blank row')}.",
        f"They cover {count(found['outputs'], 'distinct output')}, {found['drawn']:,} from a drawn sample.",
        f"They replace {count(found['replaced'], 'earlier label')}, and reverse {found['reversed']:,}.",
        f"The store now holds {count(found['total'], 'label')} for {found['criterion']}.",
    ]
    if found["unsettled"]:
        lines.append(f"People disagree on {count(found['unsettled'], 'output')}, and each is missing until settled.")
    command = "labels status" if found["unsettled"] else "judges validate"
    return _with_next_step(found, lines, f"sevenlink {command} {_run_arguments(found)}")


def status_lines(found: dict[str, Any]) -> list[str]:
    lines = [f"Labelled: {found['labelled']:,} of this run's {count(found['outputs'], 'distinct output')}."]
    lines += [f"  {person(each['by'])}: {count(each['labels'], 'label')}" for each in found["people"]]
    unfinished = [each for each in found["samples"] if each["counts"] and each["labelled"] < each["outputs"]]
    for each in found["samples"]:
        blocks = ", and its blanks count as missing" if each in unfinished else ""
        lines.append(f"A sample of run {each['run_id']}: {each['labelled']:,} of {each['outputs']:,} labelled{blocks}.")
    if found["agreement"]:
        lines += ["", f"On the {count(found['labelled_twice'], 'output')} that several people labelled:"]
        lines += columns([[f"  {AGREEMENTS[who]}", interval_figures(each)] for who, each in found["agreement"].items()])
    for dispute in (each for each in found["disputes"] if not each["settled"]):
        lines += ["", f"Unsettled: {dispute['case_id']}", *_material_lines(dispute)]
        for each in dispute["answers"]:
            lines += _part_lines(person(each["by"]), ", ".join(filter(None, (each["label"], each["note"]))))
    if found["unsettled"]:
        step = (
            f"settle them in `sevenlink view`, or: sevenlink labels import FILE --run {_run_arguments(found)} --settle"
        )
    elif unfinished:
        blank = max(each["outputs"] - each["labelled"] for each in unfinished)
        export = f"sevenlink labels export {_run_arguments(found)} --sample {blank} --out rest.csv"
        step = f"finish it in `sevenlink view`, or: {export}"
    elif found["labels"]:
        step = f"sevenlink judges validate {_run_arguments(found)}"
    else:
        step = f"sevenlink labels export {_run_arguments(found)} --out labels.csv"
    return _with_next_step(found, lines, step)


def trial_sentence(found: dict[str, Any]) -> str:
    agreement = f"Agreement on {count(found['labels'], 'label')}"
    if not found["is_edited"]:
        return f"{agreement} is {interval_figures(found['before'])}."
    changes = f"The edited rubric fixed {len(found['fixed']):,} and broke {len(found['broke']):,}."
    return f"{changes} {agreement} went from {interval_figures(found['before'])} to {interval_figures(found['after'])}."


def trial_lines(found: dict[str, Any]) -> list[str]:
    lines = []
    for key, title in (("disagreements", "Disagreement"), ("fixed", "Fixed"), ("broke", "Broke")):
        for each in found[key]:
            lines += [f"{title}: {each['case_id']}: people {each['label']}, judge {each['verdict']}"]
            lines += [
                *_material_lines(each),
                *_part_lines("note", each["note"]),
                *_part_lines("reason", each["reason"]),
                "",
            ]
    again = f"edit the rubric in a file, then: sevenlink judges try {_run_arguments(found)} --rubric FILE"
    return _with_next_step(found, lines + wrap(trial_sentence(found)), ADOPTING if found["is_edited"] else again)


def _material_lines(item: dict[str, Any]) -> list[str]:
    parts = {part: item.get(part) for part in _JUDGED_PARTS}
    if isinstance(parts["context"], list):
        parts["context"] = "\n".join(["", *transcript_lines(parts["context"], {}, is_whole=True)])
    return [line for part, value in parts.items() for line in _part_lines(part, value)]


def _part_lines(title: str, value: Any) -> list[str]:
    if value is None:
        return []
    first, *rest = as_text(value).splitlines() or [""]
    return [f"  {title}: {first}", *(f"    {line}" for line in rest)]


def validation_lines(found: dict[str, Any], policy: str | None) -> list[str]:
    if found["state"] == "validated":
        flag = f" --policy {shlex.quote(policy)}" if policy else ""
        step = f"sevenlink gate {found['run_id']}{flag}"
    elif found["unsettled"]:
        step = f"sevenlink labels status {_run_arguments(found)}"
    elif found["state"] == "ruled_out" or any(each["more"] is None for each in found["needed"]):
        step = f"change the judge's model, or work on its rubric: sevenlink judges try {_run_arguments(found)}"
    elif found["unlabelled_groups"] == 0 and any(each["only_new_groups"] for each in found["needed"]):
        step = "add cases in new groups, run again, and label those."
    elif found["labels"] and not found["unlabelled"]:
        step = "every output of this run has a label, so add cases, run again, and label those."
    else:
        step = f"sevenlink labels export {_run_arguments(found)} --out {'more-' if found['labels'] else ''}labels.csv"
    return _with_next_step(found, _measure_lines(found), step)


def _with_next_step(found: dict[str, Any], lines: list[str], step: str) -> list[str]:
    return [*lines, *note_lines(found["warnings"]), f"Next: {step}"]


def _run_arguments(found: dict[str, Any]) -> str:
    return f"{found['run_id']} --criterion {shlex.quote(found['criterion'])}"


def _measure_lines(found: dict[str, Any]) -> list[str]:
    if not found["labels"]:
        return [f"The judge of {found['criterion']} is undecided: there are no labels yet."]
    other = f", {found['from_other_runs']:,} of them from other runs" if found["from_other_runs"] else ""
    state = found["state"].replace("_", " ")
    lines = wrap(f"The judge of {found['criterion']} is {state}, on {count(found['labels'], 'label')}{other}.")
    table = [["", f"estimate [{percentage(found['confidence_level'])}]", "bar"]]
    for name, title in _MEASURES.items():
        if each := found["measures"].get(name):
            figures = interval_figures(each) if each["method"] else show_number(each["estimate"], 3)
            table.append([title, figures, "" if each["bar"] is None else f"{each['bar']:g}"])
    lines += ["", *columns(table), ""]
    lines += [line for each in found["needed"] for line in wrap(each["text"], "- ")]
    if disagreements := found["disagreements"]:
        some = f", the first {_DISAGREEMENTS} (`judges try` shows all)" if len(disagreements) > _DISAGREEMENTS else ""
        lines.append(f"{count(len(disagreements), 'disagreement')}{some}:")
    for each in disagreements[:_DISAGREEMENTS]:
        verdicts = f"people {each['label']}, judge {each['verdict']}"
        output = "" if each["output"] is None else f": {as_text(each['output'])}"
        lines.append(clip(f"  {each['case_id']}: {verdicts}{output}", WIDTH))
        lines += [clip(f"    {name}: {each[name]}", WIDTH) for name in ("reason", "note") if each[name]]
    calls = found["calls"]
    if any(calls.values()):
        cost = f" (cost {found['usage']['cost']:.4g})" if found["usage"]["cost"] else ""
        lines.append(f"Calls: judge {calls['made']:,} made{cost}, {calls['reused']:,} reused")
    return lines
