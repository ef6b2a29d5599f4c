"""Links as Prefect tasks. A task's parameters are the link's arguments, so Prefect draws its edges from the data."""

from inspect import Parameter, Signature
from typing import Any

from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.annotations import quote
from prefect.utilities.engine import link_state_to_task_run_result

from sevenlink.engine.link import Link, Out
from sevenlink.engine.runner import Runner
from sevenlink.engine.state import Halt
from sevenlink.flows import events
from sevenlink.records.record import Records
from sevenlink.vocabulary import Status


class PrefectRunner(Runner):
    """The cache stays ours, so that `--direct` shares it; a reused node ends in the state Cached."""

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        outcome: list[Out | Exception] = []

        def body(**given: Any) -> State[Any]:
            try:
                output = Runner.run(self, link, arguments, {name: given[name] for name in inputs})
            except Exception as error:  # it goes round Prefect, which would log it with any secret that it holds
                outcome.append(error)
                is_cancelled = isinstance(error, Halt) and error.status == Status.CANCELLED
                return (Cancelled if is_cancelled else Failed)(message=events.error_message(error))
            outcome.append(output)
            node = self.nodes.get(link.name)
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
