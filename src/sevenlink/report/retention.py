"""Exports and removals as lines for a terminal."""

from typing import Any

from sevenlink.core.values import clip, count
from sevenlink.report.text import columns, wrap
from sevenlink.report.verification import withheld_lines

_WHAT = {"expired": "bundle", "withheld": "content"}


def export_lines(exported: dict[str, Any]) -> list[str]:
    what = "with all its inputs and outputs" if exported["content"] else "without content"
    return [
        f"Exported run {exported['run_id']}, {what}, to {exported['out']}",
        *withheld_lines(exported["withheld"], exported["slice_values"]),
    ]


def removal_lines(removal: dict[str, Any]) -> list[str]:
    runs, others = removal["runs"], removal["other_files"]
    table = [
        [run["run_id"], run["started_at"][:16].replace("T", " "), _WHAT[run["removed"]], clip(run["suite"], 30)]
        for run in runs
    ]
    lines = [*columns([["run", "started (UTC)", "removes", "suite"], *table]), ""] if runs else []
    lines += [line for each in removal["kept"] for line in wrap(f"{each['reason']}.", f"Kept {each['run_id']}: ", "  ")]
    lines += [line for note in removal["notes"] for line in wrap(note, "Note: ", "  ")]
    lines += [line for text in removal["unresolved"] for line in wrap(text, "NOT ERASED: ", "  ")]
    if not (runs or others):
        return [*lines, "There is nothing to remove."]
    parts = [f"{sum(run['bytes'] for run in runs) / 1e6:,.1f} MB of {count(len(runs), 'run')}"]
    parts += [f"{count(number, 'file')} in {folder}/" for folder, number in others.items()]
    said = ", ".join(parts)
    return [*lines, *wrap(f"Would remove {said}. Add --yes to do it." if removal["dry_run"] else f"Removed {said}.")]
