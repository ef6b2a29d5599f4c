"""A run's version and commit, as cells of a table."""

from collections.abc import Iterable
from typing import Any

from sevenlink.core.values import clip
from sevenlink.report.text import columns


def filled_columns(rows: list[list[str]]) -> list[str]:
    """A table with its header, less the columns `variant`, `version` and `commit` where no run has one."""
    kept = [
        cells for cells in zip(*rows) if cells[0] not in ("variant", "version", "commit") or set(cells[1:]) != {"-"}
    ]
    return columns(list(zip(*kept)))


def version_cell(version: str | None) -> str:
    return clip(version or "-", 12)


def stopped_notes(rows: Iterable[dict[str, Any]]) -> list[str]:
    """A line for each run of a table that stopped early."""
    stopped = ((row["run_id"], row["stopped_early"]) for row in rows if row["stopped_early"])
    return [f"Run {run} stopped early, after {each['cases']:,} of {each['of']:,} cases." for run, each in stopped]


def commit_cell(commit: str | None, dirty: bool | None) -> str:
    """A plus marks files that differed from the commit."""
    if not commit:
        return "-"
    return f"{commit[:7]}+" if dirty else commit[:7]
