"""--system-version and --set, which `run`, `plan` and `trigger` share."""

import argparse
import json
import math
from typing import Any

from sevenlink.cli.command import Arguments


def add_system_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--system-version", metavar="V", help="in place of the suite's system.version")
    command.add_argument(
        "--set",
        metavar="KEY=VALUE",
        dest="system_config",
        action="append",
        type=_setting,
        help="set a value in system.config, read as JSON or else as text; a.b sets b inside a; repeatable",
    )


def system_flags(arguments: Arguments) -> dict[str, Any]:
    return {"system_version": arguments.system_version, "system_config": dict(arguments.system_config or ()) or None}


def _setting(text: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or "=" not in text:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE, such as temperature=0.2")
    if not value:
        raise argparse.ArgumentTypeError(f"{key} is empty, perhaps because a variable is unset. Empty text is '\"\"'")
    try:
        spelt = value.lower() if value.lower() in ("true", "false") else value
        return key, json.loads(spelt, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return key, value if text.partition("=")[0].endswith(" ") else text.partition("=")[2]


def _finite(number: str) -> float:
    """NaN, and an id such as 12e4567, are text."""
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value
