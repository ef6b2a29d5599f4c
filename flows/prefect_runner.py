"""Run a job as a Prefect flow, and its links as Prefect tasks.

A task's parameters are the link's arguments, so Prefect draws the graph's edges from the data.
"""

from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from typing import Any

from prefect import Flow, Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.exceptions import Abort, PrefectSignal
from prefect.settings import temporary_settings
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.annotations import quote
from prefect.utilities.engine import link_state_to_task_run_result

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import Graph, Link, Out, Runner
from sevenlink.engine.state import Halt
from sevenlink.errors import ConfigError
from sevenlink.flows import events
from sevenlink.flows.app_log import app_log
from sevenlink.records.record import Records
from sevenlink.summary import Summary, with_warnings
from sevenlink.vocabulary import Status

# With Prefect's defaults, a server that has gone would hold a finished run for minutes.
_FOR_THEIR_SERVER: dict[Any, object] = {"client.max_retries": 2, "api.request_timeout": 10}
_FOR_OUR_SERVER: dict[Any, object] = {"client.max_retries": 0}


class PrefectRunner(Runner):
    """Runs each link as a Prefect task.

    It uses Sevenlink's cache and not Prefect's, so that `--direct` shares the cache. A task whose result was reused
    ends in the state Cached.
    """

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        return as_task(self, link, arguments, inputs, partial(super().run, link, arguments, inputs))


def as_task(
    runner: Runner, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records, work: Callable[[], Out]
) -> Out:
    """Run one link as a Prefect task, and return its output.

    `work` loads or computes the link through `runner`. The task has the link's name, and shows its `arguments` and
    input records (`inputs`) as parameters. An error from `work` fails or cancels the task, and is raised again.
    """
    outcome: list[Out | Exception] = []

    def body(**_: Any) -> State[Any]:
        try:
            output = work()
        except Exception as error:  # it is kept from Prefect, which would log it with any secret in it
            outcome.append(error)
            is_cancelled = isinstance(error, Halt) and error.status == Status.CANCELLED
            return (Cancelled if is_cancelled else Failed)(message=events.error_message(error))
        outcome.append(output)
        node = runner.nodes.get(link.name)
        reused = f" (reused from run {node.made_by})" if node and node.cached else ""
        get_run_logger().info("%s%s", output.describe(), reused)
        return Completed(name="Cached" if reused else "Completed", message=node and f"key {node.key}")

    # Quoted, or Prefect would search the settings, and all the cases of an inline dataset, for futures.
    parameters = {name: quote(value) for name, value in zip(link.parameters, arguments)} | dict(inputs)
    body.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in parameters])  # type: ignore[attr-defined]
    body.__doc__ = link.body.__doc__
    task: Any = Task(body, name=link.name, task_run_name=link.name, cache_policy=NO_CACHE, persist_result=False)
    task.task_key = f"sevenlink.{link.name}"
    state = task(**parameters, return_state=True)
    if isinstance(result := outcome[-1], Exception):
        raise result
    link_state_to_task_run_result(state, result)  # Prefect does this itself only for a task that returns no State
    return result


def run_in_flow(job: Job, graph: Graph, executor: Executor, *, is_watched: bool = True) -> Summary:
    """Run a job's links as tasks of the Prefect flow run that is already under way, and return its summary.

    With `is_watched`, someone may be looking at Prefect's UI, so progress, tags and log lines are sent to it too.
    """
    job = job.with_options(origin={**events.origin(), **job.options.origin})
    step = PrefectRunner(job)
    if not is_watched:
        return graph(step, job, executor)
    events.tag(job)
    with events.live(step.state), app_log():
        return graph(step, job, executor)


def as_flow(name: str, job: Job, graph: Graph, executor: Executor, *, is_watched: bool) -> Summary:
    """Run a prepared job as a new Prefect flow run called `name`, and return its summary.

    With `is_watched`, progress and the outcome are published to Prefect. Raise ConfigError if the flow run does not
    start. If Prefect fails after that, the summary is still returned, with a warning.
    """
    outcome: list[Summary | Exception] = []

    # The parameters are there to be seen in the UI. The job is not one of them, so that nothing of it reaches the API.
    def body(suite: str, store: str, system_version: str | None, baseline: str | None, fresh: bool) -> State[Any]:
        try:
            summary = run_in_flow(job, graph, executor, is_watched=is_watched)
            outcome.append(summary)
        except Exception as error:
            outcome.append(error)
            return Failed(message=events.error_message(error))
        if is_watched and not events.publish(summary):
            raise Abort("its API does not answer")  # the one way out of a flow that makes no further request
        return events.final_state(summary)

    flow: Any = Flow(body, name=name, flow_run_name=events.run_name(job), persist_result=False, retries=0)
    shown = (job.name, job.store.url(), job.about.get("system_version"), job.about.get("baseline"), job.options.fresh)
    trouble = None
    try:
        with temporary_settings(set_defaults=_FOR_THEIR_SERVER if is_watched else _FOR_OUR_SERVER):
            flow(*shown, return_state=True)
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
    return with_warnings(summary, warning)
