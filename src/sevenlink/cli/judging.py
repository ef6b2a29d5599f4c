"""Commands that measure a judge against people: labels export, labels import and judges validate."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.core.values import as_text, clip, count
from sevenlink.errors import ConfigError

if TYPE_CHECKING:
    from sevenlink.labels.outputs import Judged

_DISAGREEMENTS = 10  # on the screen; --json has them all
_MEASURES = {
    "agreement": "agreement",
    "per_case_agreement": "  per case",
    "hit_pass": "hit rate on people's passes",
    "hit_fail": "hit rate on people's failures",
    "bias": "bias in pass rate",
    "kappa": "kappa",
}


def register(commands: Commands) -> None:
    labels = commands.group("labels", "have people label a judge's outputs")
    exporting, importing = labels.add("export", export_labels), labels.add("import", import_labels)
    validating = commands.group("judges", "measure a judge against people's labels").add("validate", validate)
    for command in (exporting, validating):
        command.add_argument("run", metavar="RUN", help=RUN_HELP)
    for command in (exporting, importing, validating):
        command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    exporting.add_argument("--sample", metavar="N", type=int, default=200, help="how many outputs (default: 200)")
    exporting.add_argument("--out", metavar="FILE", required=True, help="the CSV file to write")
    exporting.add_argument("--seed", metavar="N", type=int, default=0, help="the seed of the draw (default: 0)")
    importing.add_argument("file", metavar="FILE", help="a table with the columns case_id and label, at the least")
    importing.add_argument("--run", metavar="RUN", required=True, help="the run whose outputs were labelled")
    importing.add_argument("--encoding", metavar="NAME", help="of a text file, where it is not UTF-8 or UTF-16")
    importing.add_argument("--delimiter", metavar="CHAR", help="of a CSV file, where its header does not show it")
    importing.add_argument("--sheet", metavar="NAME", help="of a workbook")
    validating.add_argument("--policy", metavar="FILE", help="take the bar and the confidence level from this policy")
    validating.add_argument("--this-run-only", action="store_true", help="leave out labels of other runs' outputs")


def _judged(arguments: Arguments) -> "Judged":
    from sevenlink import api
    from sevenlink.labels.outputs import Judged
    from sevenlink.store.objects import Store

    store = Store(arguments.store)
    return Judged(store, *api.open_run(store, arguments.run), arguments.criterion)


def _outcome(found: dict[str, Any], lines: list[str], step: str) -> Outcome:
    from sevenlink.report.text import wrap

    notes = [line for warning in found["warnings"] for line in wrap(warning, "Note: ")]
    return Outcome(found, [*lines, *notes, f"Next: {step}"], found.get("exit_code", 0))


def _which(found: dict[str, Any]) -> str:
    return f"{found['run_id']} --criterion {shlex.quote(found['criterion'])}"


def export_labels(arguments: Arguments) -> Outcome:
    """write a random sample of outputs for people to label, without the judge's verdicts"""
    from sevenlink.labels.exchange import export_sample

    if arguments.sample < 1:
        raise ConfigError("usage", "--sample must be at least 1")
    found = export_sample(_judged(arguments), Path(arguments.out), arguments.sample, arguments.seed)
    lines = [
        f"Wrote {count(found['exported'], 'output')} to {found['file']}.",
        "Have people write pass or fail in its `label` column.",
    ]
    return _outcome(found, lines, f"sevenlink labels import {shlex.quote(found['file'])} --run {_which(found)}")


def import_labels(arguments: Arguments) -> Outcome:
    """take people's labels into the store: all of the file, or none of it"""
    from sevenlink.labels import exchange

    options = {name: getattr(arguments, name) for name in ("encoding", "delimiter", "sheet")}
    found = exchange.import_labels(_judged(arguments), Path(arguments.file), options)
    lines = [
        f"Imported {count(found['imported'], 'label')}, and skipped {count(found['blank'], 'blank row')}.",
        f"They cover {count(found['outputs'], 'distinct output')}, {found['drawn']:,} from a drawn sample.",
        f"Labelled before: {found['replaced']:,}, of which {found['reversed']:,} are now reversed.",
        f"The store now holds {count(found['total'], 'label')} for {found['criterion']}.",
    ]
    return _outcome(found, lines, f"sevenlink judges validate {_which(found)}")


def validate(arguments: Arguments) -> Outcome:
    """set a judge against the labels; exit 0 if it is validated, 1 if ruled out, 3 if undecided"""
    from sevenlink.cli.screen import Meter
    from sevenlink.engine.run import Options
    from sevenlink.labels import validating
    from sevenlink.suite.file import load_policy

    judged = _judged(arguments)
    spec = load_policy(arguments.policy, judged.spec) if arguments.policy else judged.spec
    with Meter() as meter:
        found = validating.validate(judged, spec, Options(progress=meter), this_run_only=arguments.this_run_only)
    if found["state"] == "validated":
        policy = f" --policy {shlex.quote(arguments.policy)}" if arguments.policy else ""
        step = f"sevenlink gate {found['run_id']}{policy}"
    elif found["state"] == "ruled_out" or any(each["more"] is None for each in found["needed"]):
        step = "fix or change the judge, run again, and validate on the same labels."
    else:
        step = f"sevenlink labels export {_which(found)} --out {'more-' if found['labels'] else ''}labels.csv"
    return _outcome(found, _validation_lines(found), step)


def _validation_lines(found: dict[str, Any]) -> list[str]:
    from sevenlink.core.figures import show_estimate, show_number
    from sevenlink.report.text import WIDTH, columns, wrap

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
        lines.append(clip(f"  {each['case_id']}: {verdicts}: {as_text(each['output'])}", WIDTH))
        lines += [clip(f"    {name}: {each[name]}", WIDTH) for name in ("reason", "note") if each[name]]
    if any((calls := found["calls"]).values()):
        cost = f" (cost {found['usage']['cost']:.4g})" if found["usage"]["cost"] else ""
        lines.append(f"Calls: judge {calls['made']:,} made{cost}, {calls['reused']:,} reused")
    return lines
