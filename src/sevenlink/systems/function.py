"""`callable`: a Python function, sync or async."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Literal

from sevenlink.calls.stage import Answer, Stage
from sevenlink.core.model import Function
from sevenlink.core.values import loads
from sevenlink.systems.base import Kind, SystemContext, Turn
from sevenlink.systems.results import answer_of, with_seen_calls
from sevenlink.usercode.calling import invoke
from sevenlink.usercode.code import Code


class FunctionSystem(Kind):
    """A system that is the user's Python function, called once for each case or turn."""

    converses: ClassVar[bool] = True

    callable: Function
    capture: Literal["otel"] | None = None
    python: str | None = None

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        invoker: Callable[[tuple[Any, ...], float], Any]
        hooks: dict[str, Any] = {}
        if self.python:
            from sevenlink.systems.interpreter import Interpreter

            other = Interpreter(context.project, self.python, str(self.callable))
            invoker, arity, hooks = other.call, other.arity, {"ready": other.ready, "close": other.close}
            code: Code = other.code
        else:
            function, code, arity = context.project.load(self.callable, ("input", "config"), optional=1)
            invoker = partial(invoke, function)
        if self.capture:
            from sevenlink.systems.capture import capturing

            invoker = capturing(invoker)

        def call(input_json: str, draw: str, _recorded: str, turn: Turn | None = None) -> Answer:
            args: tuple[Any, ...] = (loads(input_json) if turn is None else turn.message,)
            if arity == 2:
                config = context.config_for(input_json, draw)
                if turn is not None:
                    config |= {"session": turn.session, "messages": turn.messages, "input": loads(input_json)}
                args += (config,)
            returned = invoker(args, context.timeout_s)
            return with_seen_calls(answer_of(returned, is_turn=turn is not None))

        parts = context.parts(self.settings(exclude={"python"})) | code.parts
        return {"system": Stage(call, parts, timeout_s=context.timeout_s, paid=True, code=code, **hooks)}
