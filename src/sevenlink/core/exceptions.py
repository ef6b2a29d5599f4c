"""Reads the type and the place of an exception back from the line that `usercode.calling.describe` made of it."""

import re

_DESCRIBED = re.compile(r"(?:^|: )(sys\.exit|[A-Z_]\w*(?=: )).* \(([^()\n]+), line (\d+)\)$", re.DOTALL)
# HTTP clients and the providers' SDKs raise these in users' code when a service is at fault.
_OF_A_SERVICE = re.compile(
    "Timeout|Connect|Network|Protocol|RateLimit|Transient|Server|Unavailable|Overloaded|HTTP|URLError|API"
    "|Authentication|PermissionDenied|ReadError|WriteError|ClientError|Exhausted|SSL"
)


def own_exception(text: str) -> str | None:
    """Return words such as "KeyError in app.py, line 3" for a described exception.

    The result is None if the exception has no place in users' code, or if its type tells of a failing service.
    """
    found = _DESCRIBED.search(text)
    if found is None or _OF_A_SERVICE.search(found[1]):
        return None
    return f"{found[1].replace('sys.exit', 'SystemExit')} in {found[2]}, line {found[3]}"
