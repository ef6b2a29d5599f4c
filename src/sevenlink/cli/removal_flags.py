"""The flags that `expire` and `erase` share."""

import argparse
from typing import Any

from sevenlink.cli.command import Arguments


def add_removal_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--suite", metavar="NAME", help="only this suite's runs")
    command.add_argument("--yes", action="store_true", help="do it; without this, only list what would be removed")
    command.add_argument("--by", metavar="NAME", help="who removes it, for the tombstones")
    command.add_argument("--reason", metavar="TEXT", help="why, for the tombstones")
    command.add_argument("--sign-key", metavar="FILE", help="sign the tombstones (default: SEVENLINK_SIGN_KEY)")


def removal_options(arguments: Arguments) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("store", "suite", "yes", "by", "reason", "sign_key")}
