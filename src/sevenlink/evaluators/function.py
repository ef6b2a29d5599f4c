"""python: a plain function."""

import inspect
import math
from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal

from pydantic import Field

from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.model import DependsOn, Function, Range
from sevenlink.core.secrets import redact
from sevenlink.core.values import clip, loads, storable
from sevenlink.errors import ConfigError
from sevenlink.evaluators.base import Evaluator
from sevenlink.usercode.code import Project, arity, describe, invoke

_TAKES = ("input", "output", "expected")


def _arguments(function: Callable[..., Any]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What to pass by place, and what by name. A function that could get its values mixed up is refused."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-ins have no signature
        return _TAKES, ()
    if any(each.kind == each.VAR_POSITIONAL for each in parameters):
        return _TAKES, ()
    asked = [p for p in parameters if p.kind != p.VAR_KEYWORD and (p.default is p.empty or p.name in _TAKES)]
    names = tuple(each.name for each in asked)
    if "output" in names and set(names) <= set(_TAKES):
        placed = tuple(each.name for each in asked if each.kind == each.POSITIONAL_ONLY)
        return placed, names[len(placed) :]
    wanted = _TAKES[: arity(function, _TAKES, optional=1)]
    is_in_order = all(name == meant or name not in _TAKES for name, meant in zip(names, _TAKES))
    if not is_in_order or (len(wanted) == 2 and names[:1] != ("input",) and names[1:] != ("output",)):
        raise ConfigError(
            "bad_function",
            f"{getattr(function, '__name__', 'the evaluator')}({', '.join(names)}) could get the wrong values. "
            "Name its parameters from input, output and expected, or take all three in that order.",
        )
    return wanted, ()


class PythonEvaluator(Evaluator):
    """f(input, output, expected) returns True or False, a number, or a pair of that and a reason."""

    recomputable: ClassVar[bool] = False
    expected_optional: ClassVar[bool] = True
    reads_input: ClassVar[bool] = True

    type: Literal["python"]
    callable: Function
    range: Range | None = None
    """The lowest and highest score. A mean of numbers has no interval without it."""
    depends_on: DependsOn = Field(default_factory=DependsOn)
    timeout_s: float = Field(default=60, gt=0)

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.range

    def stage(self, project: Project) -> Stage:
        function, code = project.find(self.callable)
        by_place, by_name = _arguments(function)

        def call(output: str, expected: str, input_json: str, _stages: str) -> Answer:
            given = {"input": input_json, "output": output, "expected": expected}
            bound = partial(function, **{name: loads(given[name]) for name in by_name}) if by_name else function
            try:
                return self._answer(invoke(bound, tuple(loads(given[name]) for name in by_place), self.timeout_s))
            except AssertionError as error:
                raise CallError("exception", f"{describe(error)}. To fail a case, return False") from None

        parts = {
            name: value
            for name, value in self.parts().items()
            if name not in ("setting timeout_s", "setting depends_on")
        }
        return Stage(call, parts | code.parts | project.declared(self.depends_on), timeout_s=self.timeout_s, code=code)

    def _answer(self, returned: Any) -> Answer:
        value, why = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
        value = value.item() if getattr(value, "shape", None) == () else value  # a NumPy scalar
        reason = storable(clip(redact(str(why)), 1000)) if why else None
        if value is None:
            raise CallError("no_score", f"the evaluator returned None{f': {reason}' if reason else ''}")
        if not isinstance(value, Real):
            raise CallError(
                "not_a_score", f"the evaluator returned a {type(value).__name__}, not True, False or a number"
            )
        if not math.isfinite(score := float(value)):
            raise CallError("not_a_number" if math.isnan(score) else "infinite", f"the evaluator returned {score}")
        if self.range and not self.range[0] <= score <= self.range[1]:
            raise CallError("out_of_range", f"the evaluator returned {score:g}, outside its range {list(self.range)}")
        passed = value if isinstance(value, bool) and not self.range else None
        return Answer(reason, score, passed, reason and clip(reason, 60))
