"""Labels and a judge's validation as lines for a terminal."""

import shlex
from typing import Any

from sevenlink.core.values import as_text, clip, count, show_estimate, show_number
from sevenlink.report.text.screen import WIDTH, columns, wrap

# The most disagreements to print. --json has them all.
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


def export_lines(found: dict[str, Any]) -> list[str]:
    lines = [
        f"Wrote {count(found['exported'], 'output')} to {found['file']}.",
        f"Have people write {found['label_with']} in its `label` column, in every row.",
    ]
    return _with_next_step(found, lines, f"sevenlink labels import {shlex.quote(found['file'])} --run {_which(found)}")


def import_lines(found: dict[str, Any]) -> list[str]:
    lines = [
        f"Imported {count(found['imported'], 'label')}, and skipped {count(found['blank'], 'blank row')}.",
        f"They cover {count(found['outputs'], 'distinct output')}, {found['drawn']:,} from a drawn sample.",
        f"Labelled before: {found['replaced']:,}, of which {found['reversed']:,} are now reversed.",
        f"The store now holds {count(found['total'], 'label')} for {found['criterion']}.",
    ]
    return _with_next_step(found, lines, f"sevenlink judges validate {_which(found)}")


def validation_lines(found: dict[str, Any], policy: str | None) -> list[str]:
    if found["state"] == "validated":
        flag = f" --policy {shlex.quote(policy)}" if policy else ""
        step = f"sevenlink gate {found['run_id']}{flag}"
    elif found["state"] == "ruled_out" or any(each["more"] is None for each in found["needed"]):
        step = "fix or change the judge, run again, and validate on the same labels."
    elif found["unlabelled_groups"] == 0 and any(each["only_new_groups"] for each in found["needed"]):
        step = "add cases in new groups, run again, and label those."
    elif found["labels"] and not found["unlabelled"]:
        step = "every output of this run has a label, so add cases, run again, and label those."
    else:
        step = f"sevenlink labels export {_which(found)} --out {'more-' if found['labels'] else ''}labels.csv"
    return _with_next_step(found, _measure_lines(found), step)


def _with_next_step(found: dict[str, Any], lines: list[str], step: str) -> list[str]:
    notes = [line for warning in found["warnings"] for line in wrap(warning, "Note: ")]
    return [*lines, *notes, f"Next: {step}"]


def _which(found: dict[str, Any]) -> str:
    return f"{found['run_id']} --criterion {shlex.quote(found['criterion'])}"


def _measure_lines(found: dict[str, Any]) -> list[str]:
    if not found["labels"]:
        return [f"The judge of {found['criterion']} is undecided: there are no labels yet."]
    other = f", {found['from_other_runs']:,} of them from other runs" if found["from_other_runs"] else ""
    state = found["state"].replace("_", " ")
    lines = wrap(f"The judge of {found['criterion']} is {state}, on {count(found['labels'], 'label')}{other}.")
    table = [["", f"estimate [{100 * found['confidence_level']:g}%]", "bar"]]
    for name, title in _MEASURES.items():
        if each := found["measures"].get(name):
            value = each["estimate"]
            figures = show_estimate(value, each["lower"], each["upper"]) if each["method"] else show_number(value, 3)
            table.append([title, figures, "" if each["bar"] is None else f"{each['bar']:g}"])
    lines += ["", *columns(table), ""]
    lines += [line for each in found["needed"] for line in wrap(each["text"], "- ")]
    if disagreements := found["disagreements"]:
        some = f", the first {_DISAGREEMENTS} (--json has all)" if len(disagreements) > _DISAGREEMENTS else ""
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
