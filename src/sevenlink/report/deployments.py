"""Deployments as lines for a terminal."""

from typing import Any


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
