"""Deployments as lines for a terminal."""

from typing import Any


def deployment_lines(described: list[dict[str, Any]]) -> list[str]:
    lines = []
    for each in described:
        starts = [f"on {event}" for event in each["triggers"]]
        if schedule := each["schedule"]:
            starts.insert(0, f'at "{schedule["cron"]}" ({schedule["timezone"]})')
        lines.append(f"{each['deployment']} runs {', '.join(starts) or 'only when asked'}")
        lines += [f"  Note: its {name} was {value}, which this replaces." for name, value in each["replaces"].items()]
    return [*lines, f"The store is {described[0]['parameters']['store']}"]
