"""Runs a flow for a command or a Python caller, on whichever Prefect API there is.

Prefect is imported late, so that a server of our own starts while the suite is being checked.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from sevenlink.engine.run import Options, Run
from sevenlink.flows import chain
from sevenlink.flows.server import prefect_api
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary

Body = Callable[[chain.Step], Summary]


def launch(suite: Suite | str | Path, store: str | Path | None, options: Options) -> Summary:
    """Evaluate a suite in a flow run named `evaluate`. A wrong suite raises ConfigError, and makes no flow run."""
    with prefect_api() as connect:
        run = chain.ready(suite, store, options)
        return _start(connect, "evaluate", run, partial(chain.evaluate, run))


def in_flow(name: str, run: Run, body: Body) -> Summary:
    """Call `body(step)` inside a flow of this name. Each use of `step` is a task."""
    with prefect_api() as connect:
        return _start(connect, name, run, body)


def _start(connect: Callable[[], bool], name: str, run: Run, body: Body) -> Summary:
    is_watched = connect()
    from sevenlink.flows.prefect_runner import as_flow

    return as_flow(name, run, body, is_watched=is_watched)
