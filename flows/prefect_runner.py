"""Links as Prefect tasks, and a prepared run as a Prefect flow.

Prefect sees names, states and dependencies. The run itself travels in a context variable and never as a parameter, so
none of it reaches the API, and none of it is pickled when a task hands work to Dask.
"""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from prefect import Flow, Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import Abort, PrefectSignal
from prefect.settings import temporary_settings
from prefect.states import Cancelled, Completed, Failed

from sevenlink.engine.run import Halt, Run
from sevenlink.errors import ConfigError
from sevenlink.flows import events
from sevenlink.flows.chain import Step
from sevenlink.store.nodes import Node
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status

# With Prefect's defaults, a server that has gone would hold a finished run for minutes.
_FOR_THEIR_SERVER: dict[Any, object] = {"client.max_retries": 2, "api.request_timeout": 10}
_FOR_OUR_SERVER: dict[Any, object] = {"client.max_retries": 0}

_work: ContextVar[Callable[[], State[Any]]] = ContextVar("sevenlink_work")


def _task() -> State[Any]:
    return _work.get()()


def _flow(suite: str, store: str, system_version: str | None, baseline: str | None, fresh: bool) -> State[Any]:
    """The parameters are there to be seen in Prefect's UI."""
    return _work.get()()


def _doing(work: Callable[[], State[Any]], call: Callable[[], object]) -> None:
    token = _work.set(work)
    try:
        call()
    finally:
        _work.reset(token)


def step(link: Step, run: Run, *earlier: Any) -> Node:
    """Run a link as a task. Its exception goes round Prefect, which would log it with any secret that it holds."""
    outcome: list[Node | Exception] = []

    def work() -> State[Any]:
        try:
            outcome.append(node := link(run, *earlier))
        except Exception as error:
            outcome.append(error)
            is_cancelled = isinstance(error, Halt) and error.status == Status.CANCELLED
            return (Cancelled if is_cancelled else Failed)(message=events.error_message(error))
        return Completed(name="Cached" if node.cached else "Completed", message=f"key {node.key}", data=node)

    task: Any = Task(
        _task, name=link.__name__, task_run_name=link.__name__, cache_policy=NO_CACHE, persist_result=False
    )
    task.task_key = f"sevenlink.{link.__name__}"
    _doing(work, lambda: task(wait_for=earlier, return_state=True))
    if isinstance(outcome[-1], Exception):
        raise outcome[-1]
    return outcome[-1]


def run_in_flow(run: Run, body: Callable[[Step], Summary], *, is_watched: bool = True) -> Summary:
    """Do a run's work inside the current flow run. `is_watched` says that someone may be looking at Prefect's UI."""
    run.options.origin = events.origin() | run.options.origin
    with events.live(run) if is_watched else nullcontext():
        return body(step)


def as_flow(name: str, run: Run, body: Callable[[Step], Summary], *, is_watched: bool) -> Summary:
    """The run's outcome stands whatever becomes of Prefect after the start."""
    outcome: list[Summary | Exception] = []

    def work() -> State[Any]:
        try:
            outcome.append(summary := run_in_flow(run, body, is_watched=is_watched))
        except Exception as error:
            outcome.append(error)
            return Failed(message=events.error_message(error))
        if is_watched and not events.publish(summary):
            raise Abort("its API does not answer")  # the one way out of a flow that makes no further request
        return events.final_state(summary)

    flow: Any = Flow(_flow, name=name, flow_run_name=events.run_name(run), persist_result=False, retries=0)
    shown = (run.name, run.store.url(), run.about.get("system_version"), run.about.get("baseline"), run.options.fresh)
    trouble = None
    try:
        with temporary_settings(set_defaults=_FOR_THEIR_SERVER if is_watched else _FOR_OUR_SERVER):
            _doing(work, lambda: flow(*shown, return_state=True))
    except PrefectSignal as signal:
        trouble = str(signal)
    except Exception as error:
        trouble = events.error_message(error)
    if not outcome:
        raise ConfigError("prefect_unreachable", f"Prefect did not start the flow run: {trouble}. Try `run --direct`.")
    if isinstance(summary := outcome[-1], Exception):
        raise summary
    if trouble is None or summary.status == Status.CANCELLED:
        return summary
    warning = f"Prefect could not record the end of this run ({trouble}). The result and the bundle are not affected."
    return summary.model_copy(update={"warnings": [*summary.warnings, warning]})
