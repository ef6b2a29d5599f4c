"""Reads a scoring function's source for the texts that it looks for in its output."""

import ast
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, TypeGuard

from sevenlink.core.values import parse_python, texts_within
from sevenlink.evaluators.parameters import parameters_of
from sevenlink.usercode.places import is_own_code

_DEEPEST_HELPER = 4


def sought_in_output(function: Callable[..., Any], config: Any) -> frozenset[str]:
    """Return the texts that a function or its helpers look for in its output, as in `"Sorry" not in output`.

    A text may be written in place, or come from a variable, a constant of the module or `config`. A function adds
    none if it has no source, or shows that it expects an object, as with `output["reply"]`.
    """
    if not _is_plain(function):
        return frozenset()
    code, by_place = function.__code__, parameters_of(function).by_place
    output = code.co_varnames[by_place.index("output")] if "output" in by_place[: code.co_argcount] else "output"
    return frozenset(filter(None, _Body(function, config, {}).sought(output, _DEEPEST_HELPER)))


def _is_plain(function: Any) -> TypeGuard[FunctionType]:
    return inspect.isfunction(function) and not hasattr(function, "__wrapped__")


class _Body:
    """The source of one function. `given` has the texts that a caller passes for each of its parameters."""

    def __init__(self, function: FunctionType, config: Any, given: dict[str, list[str]]) -> None:
        self._function, self._config, self._given = function, config, given
        try:
            tree = parse_python("".join(inspect.findsource(function)[0]))
        except (OSError, SyntaxError, ValueError):
            tree = parse_python("")
        functions = (
            each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        )
        own = (each for each in functions if each.lineno == function.__code__.co_firstlineno)
        self._nodes = [node for each in own for node in ast.walk(each)]

    def sought(self, output: str, depth: int) -> set[str]:
        """Return the texts that are looked for in the variable `output`, here and in helpers down to `depth` calls."""
        texts: set[str] = set()
        for node in self._nodes:
            match node:
                case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Name(name)]) if name == output:
                    texts.update(self._texts(left))
                case (
                    ast.Name(name, ast.Store())
                    | ast.Subscript(ast.Name(name), ast.Constant(str()))
                    | ast.Attribute(ast.Name(name), "get" | "keys" | "values" | "items")
                    | ast.Call(ast.Name("isinstance"), [ast.Name(name), ast.Name("dict")])
                ) if name == output:
                    return set()
                case ast.Call() if depth:
                    texts.update(self._sought_by_helper(node, output, depth - 1))
        return texts

    def _sought_by_helper(self, call: ast.Call, output: str, depth: int) -> Iterator[str]:
        helper = self._global(call.func)
        if not (_is_plain(helper) and is_own_code(helper.__code__.co_filename)):
            return
        arguments = dict(zip(helper.__code__.co_varnames[: helper.__code__.co_argcount], call.args))
        arguments |= {each.arg: each.value for each in call.keywords if each.arg}
        for parameter, argument in arguments.items():
            if isinstance(argument, ast.Name) and argument.id == output:
                given = {name: list(self._texts(each)) for name, each in arguments.items()}
                yield from _Body(helper, self._config, given).sought(parameter, depth)

    def _global(self, expression: ast.AST) -> Any:
        """Return the value of a global name or of a module's attribute, or None for any other expression."""
        match expression:
            case ast.Name(name) if name not in self._function.__code__.co_varnames:
                return self._function.__globals__.get(name)
            case ast.Attribute(holder, name) if inspect.ismodule(module := self._global(holder)):
                return vars(module).get(name)
        return None

    def _texts(self, expression: ast.AST, seen: tuple[str, ...] = ()) -> Iterator[str]:
        """Yield the texts that an expression may stand for. `seen` has the variables that led to it."""
        match expression:
            case ast.Constant(str(text)):
                yield text
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                yield from (text for each in items for text in self._texts(each, seen))
            case ast.Subscript(ast.Name("config"), ast.Constant(key)) | ast.Call(
                ast.Attribute(ast.Name("config"), "get"), [ast.Constant(key), *_]
            ):
                yield from texts_within((self._config or {}).get(key))
            case ast.Name(name) if name not in seen and (sources := list(self._sources(name))):
                yield from (text for each in sources for text in self._texts(each, (*seen, name)))
            case ast.Name(name) if name in self._given:
                yield from self._given[name]
            case _:
                yield from texts_within(self._global(expression))

    def _sources(self, variable: str) -> Iterator[ast.AST]:
        """Yield the expressions from which a local variable gets its values."""
        for node in self._nodes:
            match node:
                case (
                    ast.comprehension(ast.Name(name), source)
                    | ast.For(ast.Name(name), source)
                    | ast.Assign([ast.Name(name)], source)
                ) if name == variable:
                    yield source
