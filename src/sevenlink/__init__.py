"""Sevenlink: a release gate for AI systems."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sevenlink.errors import ConfigError, EvidenceError, GateBlocked, RunIncomplete, SevenlinkError, TransientError
from sevenlink.vocabulary import Action, State, Status

if TYPE_CHECKING:
    from sevenlink.api import run, sweep
    from sevenlink.core.transcript import Result
    from sevenlink.suite.models import Suite
    from sevenlink.summary import Summary

__version__ = "0.3.0"
__all__ = [
    "Action",
    "ConfigError",
    "EvidenceError",
    "GateBlocked",
    "Result",
    "RunIncomplete",
    "SevenlinkError",
    "State",
    "Status",
    "Suite",
    "Summary",
    "TransientError",
    "run",
    "sweep",
]

# These names are imported on first use, so that commands which only read start quickly.
_LAZY = {"run": "api", "sweep": "api", "Result": "core.transcript", "Suite": "suite.models", "Summary": "summary"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'sevenlink' has no attribute {name!r}")
    return getattr(import_module(f"sevenlink.{_LAZY[name]}"), name)
