"""`callable`: a Python function, sync or async."""

from sevenlink.calls.stage import Answer, Stage, output
from sevenlink.core.model import Function
from sevenlink.core.values import loads
from sevenlink.systems.base import Kind, SystemContext
from sevenlink.usercode.code import invoke


class FunctionSystem(Kind):
    callable: Function

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        function, code, arity = context.project.load(self.callable, ("input", "config"), optional=1)

        def call(input_json: str, draw: str, _recorded: str) -> Answer:
            args = (loads(input_json), context.config_for(input_json, draw)) if arity == 2 else (loads(input_json),)
            return Answer(output(invoke(function, args, context.timeout_s)))

        parts = context.parts(self.settings()) | code.parts
        return {"system": Stage(call, parts, timeout_s=context.timeout_s, paid=True, code=code)}
