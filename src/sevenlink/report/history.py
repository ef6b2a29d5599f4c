"""A suite's history for the terminal: its runs, and then each metric over them."""

from collections.abc import Iterator
from typing import Any

from sevenlink.core.figures import show_estimate
from sevenlink.report.commits import commit_cell, filled_columns, stopped_notes, version_cell
from sevenlink.report.text import columns, wrap

Point = dict[str, Any]

_COUNTS = ("total", "eligible", "observed", "missing")


def history_lines(points: list[Point]) -> list[str]:
    lines = filled_columns(
        [["run", "started (UTC)", "outcome", "version", "commit", "observed", "changed"], *map(_run, points)]
    )
    for name in dict.fromkeys(metric["id"] for point in reversed(points) for metric in point["metrics"]):
        lines += [
            "",
            name,
            *columns([["run", "estimate [interval]", "counts", "paired change"], *_metric(name, points)]),
        ]
    notes = [point["problem"] for point in points if point["problem"]] + stopped_notes(points)
    if any(point["metrics"] for point in points):
        notes.append("Counts are total/eligible/observed/missing. A change is against the COMPLETE run before.")
    if (most := max(points, key=lambda point: point["times_observed"]))["times_observed"] > 1:
        notes.append(
            f"The candidate of run {most['run_id']} was observed afresh {most['times_observed']} times. "
            "An interval holds for one look: a pass that was picked from several proves less."
        )
    return lines + ([""] if notes else []) + [line for note in notes for line in wrap(note)]


def _run(point: Point) -> list[str]:
    times = point["times_observed"]
    return [
        point["run_id"],
        (point["started_at"] or "")[:16].replace("T", " "),
        point["action"] or point["status"] or point["reason"],
        version_cell(point["system_version"]),
        commit_cell(point["commit"], point["dirty"]),
        f"afresh #{times}" if point["observed_afresh"] else "reused" if times else "-",
        ", ".join(point["changed"]),
    ]


def _metric(name: str, points: list[Point]) -> Iterator[list[str]]:
    for point in points:
        metric, change = (next((m for m in point[key] if m["id"] == name), None) for key in ("metrics", "comparisons"))
        if metric:
            counts = "/".join(str(metric[count]) for count in _COUNTS)
            yield [point["run_id"], _figures(metric), counts, _figures(change) + _direction(change) if change else ""]


def _figures(result: dict[str, Any]) -> str:
    return str(result["refusal"] or show_estimate(result["estimate"], result["lower"], result["upper"]))


def _direction(change: dict[str, Any]) -> str:
    rose, fell = (change["lower"] or 0) > 0, (change["upper"] or 0) < 0
    return "" if not (rose or fell) else " worse" if rose == change["lower_is_better"] else " better"
