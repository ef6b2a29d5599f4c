"""The moves of baselines, as lines for a terminal."""

from typing import Any

from sevenlink.report.text import wrap

_SIGNATURES = {"valid": "signed", "unchecked": "signed (not checked; see --public-key)", "invalid": "BAD SIGNATURE"}


def log_lines(rows: list[dict[str, Any]]) -> list[str]:
    if not rows:
        return ["No baseline has been set. To name a run: sevenlink baseline set NAME RUN"]
    lines = []
    for row in rows:
        move = f"{row['previous_run_id']} -> {row['run_id']}" if row["previous_run_id"] else f"set to {row['run_id']}"
        lines.append(f"{row['at'][:16].replace('T', ' ')} UTC  {row['name']} of {row['suite'] or 'a lost run'}: {move}")
        who = f"by {row['by']}" if row["by"] else "no name given"
        why = f": {row['reason']}" if row["reason"] else ""
        lines += wrap(f"{who}, {_SIGNATURES.get(row['signature'], 'unsigned')}{why}", "  ")
        if row["problem"]:
            lines += wrap(row["problem"], "  Problem: ")
    return lines
