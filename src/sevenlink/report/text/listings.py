"""Renders listings for a terminal: runs, sign-offs, suites' status and history, baseline moves, deployments, plans."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from sevenlink.core.display import clip, count, first_few, show_estimate, titled, to_the_minute
from sevenlink.core.values import timespan
from sevenlink.report.text.screen import columns, note_lines, wrap
from sevenlink.vocabulary import COUNTS, Status, better_or_worse

if TYPE_CHECKING:
    from sevenlink.summary import Summary

Point = dict[str, Any]
_SIGNATURES = {"valid": "signed", "unchecked": "signed (not checked; see --public-key)", "invalid": "BAD SIGNATURE"}


# Cells and notes that several tables share.


def filled_columns(rows: list[list[str]]) -> list[str]:
    """Lay out rows as a table, dropping a `variant`, `version` or `commit` column in which every cell is "-".

    The first row is the header.
    """
    kept = [
        cells for cells in zip(*rows) if cells[0] not in ("variant", "version", "commit") or set(cells[1:]) != {"-"}
    ]
    return columns(list(zip(*kept)))


def version_cell(version: str | None) -> str:
    return clip(version or "-", 12)


def interval_figures(interval: dict[str, Any]) -> str:
    """Format the `estimate`, `lower` and `upper` of a result as text such as "0.900 [0.850, 0.940]"."""
    return show_estimate(interval["estimate"], interval["lower"], interval["upper"])


def stopped_notes(rows: Iterable[dict[str, Any]]) -> list[str]:
    """Return notes that say which of the listed runs stopped early, and which ran with `scope: suite`.

    Each row describes a run, and has `rounds` set if it had that scope. The results of a run with that scope describe
    only the suite's own cases, and not traffic like them.
    """
    rows = list(rows)
    in_rounds = [row["run_id"] for row in rows if row.get("rounds")]
    named = first_few(in_rounds, 3)
    scope = [f"About the suite's own cases, and not about traffic: {named}."] if in_rounds else []
    stopped = ((row["run_id"], row["stopped_early"]) for row in rows if row["stopped_early"])
    notes = [f"Run {run} stopped early, after {each['cases']:,} of {each['of']:,} cases." for run, each in stopped]
    return notes + [line for note in scope for line in wrap(note)]


def commit_cell(commit: str | None, dirty: bool | None) -> str:
    """Return a short commit hash, followed by "+" if the run had uncommitted changes, or "-" if there is no commit."""
    if not commit:
        return "-"
    return f"{commit[:7]}+" if dirty else commit[:7]


# The list of a store's runs, and a run's sign-off.


def listing_lines(rows: list[dict[str, Any]], total: int, store_url: str) -> list[str]:
    if not rows:
        return [f"There are no runs in {store_url}."]
    cells = [
        [
            row["run_id"],
            to_the_minute(row["started_at"] or ""),
            row["status"] or row["reason"],
            row["action"] or "-",
            version_cell(row["system_version"]),
            commit_cell(row["commit"], row["dirty"]),
            titled(row["suite"], row["variant"]) + (f" ({row['kind']})" if row["kind"] not in ("run", None) else ""),
        ]
        for row in rows
    ]
    more = [f"{total - len(rows):,} older ones are not shown; see --limit."] if total > len(rows) else []
    notes = [*stopped_notes(rows), *more]
    return filled_columns([["run", "started (UTC)", "status", "action", "version", "commit", "suite"], *cells]) + notes


def signoff_lines(summary: "Summary") -> list[str]:
    given = summary.signoffs[-1]
    signed = f"signed with the key {given['key_id']:.16}" if given["key_id"] else "unsigned"
    text = (
        f"Run {summary.run_id} of {summary.title} is signed off by {given['by']} ({signed}). "
        f"Its policy gave {given['action_before']}; `gate` gives {summary.action}, with the same decisions."
    )
    return [*wrap(text), *note_lines(summary.warnings)]


# The status of each suite.


def status_lines(found: dict[str, Any]) -> list[str]:
    rows = found["suites"]
    texts = [*filter(None, map(_trouble, rows)), *stopped_notes(rows), *found["warnings"]]
    notes = [line for text in texts for line in wrap(text)]
    if not rows:
        return [f"There are no runs in {found['store']}.", *notes]
    table = columns([["suite", "outcome", "age", "version", "next due (UTC)"], *map(_cells, rows)])
    return [*table, "", *notes] if notes else table


def _cells(row: dict[str, Any]) -> list[str]:
    due = to_the_minute(row["next_due"] or "-")
    return [
        clip(row["suite"], 22),
        row["action"] or row["status"] or "-",
        "-" if row["age_s"] is None else timespan(row["age_s"]),
        version_cell(row["system_version"]),
        f"{due} OVERDUE" if row["overdue"] else due,
    ]


def _trouble(row: dict[str, Any]) -> str | None:
    if row["status"] not in (None, Status.COMPLETE, Status.RUNNING):
        advice = f" See: sevenlink inspect {row['run_id']}" if row["run_id"] else " It left no run in the store."
        return f"{row['suite']}: the last attempt did not complete ({row['reason']}).{advice}"
    if row["blocked_by_errors"]:
        return f"{row['suite']}: only errors blocked it. See: sevenlink inspect {row['run_id']} --missing"
    if row["overdue"]:
        return f"{row['suite']}: a run is overdue. Check that a worker, or `serve`, is running."
    return None


# A suite's history: its runs, and then each metric over those runs.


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
    notes += [f"Run {point['run_id']}: {point['model_change']}" for point in points if point["model_change"]]
    if any(point["metrics"] for point in points):
        notes.append("Counts are total/eligible/observed/missing. A change is against the COMPLETE run before.")
    most = max(points, key=lambda point: point["times_observed"])
    if most["times_observed"] > 1:
        notes.append(
            f"The candidate of run {most['run_id']} was observed afresh {most['times_observed']} times. "
            "An interval holds for one look: a pass that was picked from several proves less."
        )
    return lines + ([""] if notes else []) + [line for note in notes for line in wrap(note)]


def _run(point: Point) -> list[str]:
    times = point["times_observed"]
    return [
        point["run_id"],
        to_the_minute(point["started_at"] or ""),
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
            counts = "/".join(str(metric[each]) for each in COUNTS)
            yield [point["run_id"], _figures(metric), counts, _figures(change) + _direction(change) if change else ""]


def _figures(result: dict[str, Any]) -> str:
    return str(result["refusal"] or interval_figures(result))


def _direction(change: dict[str, Any]) -> str:
    moved = better_or_worse(change["lower"], change["upper"], lower_is_better=change["lower_is_better"])
    return f" {moved}" if moved else ""


# The log of baseline moves.


def log_lines(rows: list[dict[str, Any]]) -> list[str]:
    if not rows:
        return ["No baseline has been set. To name a run: sevenlink baseline set NAME RUN"]
    lines = []
    for row in rows:
        move = f"{row['previous_run_id']} -> {row['run_id']}" if row["previous_run_id"] else f"set to {row['run_id']}"
        lines.append(f"{to_the_minute(row['at'])} UTC  {row['name']} of {row['suite'] or 'a lost run'}: {move}")
        who = f"by {row['by']}" if row["by"] else "no name given"
        why = f": {row['reason']}" if row["reason"] else ""
        lines += wrap(f"{who}, {_SIGNATURES.get(row['signature'], 'unsigned')}{why}", "  ")
        if row["problem"]:
            lines += wrap(row["problem"], "  Problem: ")
    return lines


# Deployments.


def deployment_lines(described: list[dict[str, Any]]) -> list[str]:
    lines = []
    for each in described:
        starts = [f"on {event}" for event in each["triggers"]]
        if schedule := each["schedule"]:
            starts.insert(0, f'at "{schedule["cron"]}" ({schedule["timezone"]})')
        lines.append(f"{each['deployment']} runs {', '.join(starts) or 'only when asked'}")
        suite, git = each["parameters"]["suite"], each["git"]
        if git:
            lines.append(f"  It reads {suite} from a clone of {git['url']} ({git['branch'] or 'its default branch'}).")
        else:
            lines.append(f"  It reads {suite}, which must be at that path where it runs.")
        lines += [f"  Note: {warning}" for warning in each["warnings"]]
        lines += [f"  Note: its {name} was {value}, which this replaces." for name, value in each["replaces"].items()]
    store = described[0]["parameters"].get("store", "the one in each worker's SEVENLINK_STORE")
    return [*lines, f"The store is {store}"]


# The plan of a run: the links that would run, and the calls that they would make.


def plan_lines(plan: dict[str, Any]) -> list[str]:
    lines = [f"{titled(plan['suite'], plan['variant'])}  {count(plan['cases'], 'case')}", ""]
    for link in plan["links"]:
        why = first_few(link["why"], 6, "; ")
        lines += wrap("cached" if link["cached"] else f"would run: {why}", link["link"].ljust(11))
    system, evaluators = plan["calls"]["system"], plan["calls"]["evaluators"]
    bound = "up to " if system["made"] else ""
    calls = (
        f"{system['made']:,} to the system ({system['reused']:,} reused), {bound}{evaluators['made']:,} to evaluators"
    )
    if any(plan["baseline_calls"].values()):
        calls += "; for the baseline, {system:,} to its system and up to {evaluators:,} to evaluators".format(
            **plan["baseline_calls"]
        )
    if plan["rounds"] and (system["made"] or any(plan["baseline_calls"].values())):
        calls += f", if the run takes all {plan['rounds']:,} rounds"
    lines += ["", *(wrap(plan["baseline"], "Baseline: ") if plan["baseline"] else ()), *wrap(calls, "Calls: ")]
    estimate = plan["estimate"]
    if estimate and any(estimate.values()):
        cost = f" and a cost of {estimate['cost']:.4g}" if estimate["cost"] else ""
        lines += wrap(
            f"about {estimate['tokens']:,} tokens{cost}, going by the last run, less what is replayed", "Cost: "
        )
    lines += [line for rule in plan["rules"] for line in wrap(rule["text"], f"Rule {rule['rule']}: ", "  ")]
    lines += note_lines(plan["warnings"])
    return [*lines, "", *wrap(plan["coverage"])]
