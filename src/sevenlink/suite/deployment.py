"""When a suite runs by itself."""

import re
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator

from sevenlink.core.model import Model, Name


def _timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write it like UTC or Europe/Berlin") from None
    return name


def _event_path(path: str) -> str:
    if not re.fullmatch(r"(payload|resource)(\.[\w-]+)+|payload", path):
        raise ValueError(f"{path!r} is not a path in an event; write it like payload.version")
    return path


EventPath = Annotated[str, AfterValidator(_event_path)]


class Schedule(Model):
    cron: str
    """When to run, such as `0 2 * * *`."""
    timezone: Annotated[str, AfterValidator(_timezone)] = "UTC"
    """The time zone of `cron`, such as Europe/Berlin."""


class Trigger(Model):
    event: Name
    """The name of a Prefect event. It may end in *."""
    match: dict[str, str] = {}  # noqa: RUF012
    """Labels that the event's resource must have, such as prefect.resource.id."""
    version_from: EventPath | None = None
    """Where the event holds the system's version: `payload.PATH` or `resource.LABEL`. If it holds none, the run fails
    and calls nothing."""
    config_from: EventPath | dict[str, EventPath] | None = None
    """For each config value that the event may set, its path; an absent one keeps the suite's value. A single path
    takes a whole object, and so lets the event set any config value."""
