"""Reads a scoring function's source for the texts that it looks for in its output."""

import ast
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from sevenlink.core.values import texts_within
from sevenlink.evaluators.parameters import parameters_of


def sought_in_output(function: Callable[..., Any], config: Any) -> frozenset[str]:
    """Return the texts that a function's own source looks for in its output, as in `"Sorry" not in output`.

    A text may be written in place, or come from a variable, a constant of the module or `config`. The result is empty
    if there is no source, or if the function shows that it expects an object, as with `output["reply"]`.
    """
    if not inspect.isfunction(function) or hasattr(function, "__wrapped__"):
        return frozenset()
    code, by_place = function.__code__, parameters_of(function).by_place
    output = code.co_varnames[by_place.index("output")] if "output" in by_place[: code.co_argcount] else "output"
    try:
        tree = ast.parse("".join(inspect.findsource(function)[0]))
    except (OSError, SyntaxError, ValueError):
        return frozenset()
    functions = (
        each for each in ast.walk(tree) if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    )
    sought: list[ast.AST] = []
    sources: dict[str, list[ast.AST]] = {}  # the expressions from which each local variable gets its values
    for node in (node for each in functions if each.lineno == code.co_firstlineno for node in ast.walk(each)):
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn()], [ast.Name(name)]) if name == output:
                sought.append(left)
            case (
                ast.Name(name, ast.Store())
                | ast.Subscript(ast.Name(name), ast.Constant(str()))
                | ast.Attribute(ast.Name(name), "get" | "keys" | "values" | "items")
                | ast.Call(ast.Name("isinstance"), [ast.Name(name), ast.Name("dict")])
            ) if name == output:
                return frozenset()
            case (
                ast.comprehension(ast.Name(name), source)
                | ast.For(ast.Name(name), source)
                | ast.Assign([ast.Name(name)], source)
            ):
                sources.setdefault(name, []).append(source)

    return frozenset(text for each in sought for text in _texts(each, sources, function, config) if text)


def _texts(expression: ast.AST, sources: dict[str, list[ast.AST]], function: Any, config: Any) -> Iterator[str]:
    """Yield the texts that an expression may stand for. `sources` has the expressions of the local variables."""
    match expression:
        case ast.Constant(str(text)):
            yield text
        case ast.List(items) | ast.Tuple(items) | ast.Set(items):
            yield from (text for each in items for text in _texts(each, sources, function, config))
        case ast.Subscript(ast.Name("config"), ast.Constant(key)) | ast.Call(
            ast.Attribute(ast.Name("config"), "get"), [ast.Constant(key), *_]
        ):
            yield from texts_within((config or {}).get(key))
        case ast.Name(name) if name in sources:
            yield from (text for each in sources.pop(name) for text in _texts(each, sources, function, config))
        case ast.Name(name) if name not in function.__code__.co_varnames:
            yield from texts_within(function.__globals__.get(name))
