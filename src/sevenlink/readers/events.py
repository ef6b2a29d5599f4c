"""Parses the text of a stream into server-sent events."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sevenlink.core import limits
from sevenlink.readers.parts import json_within

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n)")


class TooManyEventsError(ValueError):
    """Raised when a stream has more events than the limit allows."""


class Event(NamedTuple):
    """One server-sent event."""

    name: str
    data: str
    value: Any  # the data as JSON, or the same text where it is not JSON
    is_closed: bool = True  # a blank line follows it, which the last event of a broken stream lacks

    @property
    def kinds(self) -> set[str]:
        """Return the event's type names in lower case: its name, and the `type` and `event` fields of its data."""
        stated = [self.value.get(key) for key in ("type", "event")] if isinstance(self.value, dict) else []
        return {each.lower() for each in (self.name, *stated) if each and isinstance(each, str)}


def parse_events(text: str) -> Iterator[Event]:
    """Yield the server-sent events in a stream's text. An unfinished last event has `is_closed` set to False.

    Raise TooManyEventsError if there are more events than the limit.
    """
    name, data, number, whole = "", list[str](), 0, max(text.rfind("\n"), text.rfind("\r")) + 1
    for found in _LINE.finditer(text, 0, whole):
        if line := found[1]:
            field, _, value = line.partition(":")
            if field == "data":
                data.append(value.removeprefix(" "))
            elif field == "event":
                name = value.removeprefix(" ")
            continue
        if data or name:
            number += 1
            if number > limits.STREAM_EVENTS:
                raise TooManyEventsError(f"the stream is over the limit of {limits.STREAM_EVENTS:,} events")
            yield _event(name, "\n".join(data))
        name, data = "", []
    rest = text[whole:].strip()
    if rest.startswith("data:"):
        data, rest = [*data, rest.removeprefix("data:").removeprefix(" ")], ""
    if data or name or rest:
        yield _event(name, "\n".join(data))._replace(is_closed=False)


def _event(name: str, data: str) -> Event:
    value = json_within(data)
    if value is data and "\\ud" in data.lower():  # the faster parser refuses half of a surrogate pair
        with suppress(ValueError, RecursionError):
            value = json.loads(data, parse_constant=lambda _: None)
    return Event(name, data, value)
