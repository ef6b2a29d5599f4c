"""Find which keys of its `config` a user's function can read, by following that mapping through the source code."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from sevenlink.core.values import parse_python

_Function = ast.FunctionDef | ast.AsyncFunctionDef

Keys = tuple[str, ...]  # those that lead to a value within `config`


class _LostTrack(Exception):
    """Raised when a mapping goes to code whose source is not among the files."""


@dataclass
class Reading:
    """How code uses its `config` and the mappings within it."""

    named: set[Keys] = field(default_factory=set)  # the keys that it looks up by name, whether or not they are there
    tables: set[Keys] = field(default_factory=set)  # the mappings that it loops over, or looks up by a variable
    handed_on: set[Keys] = field(default_factory=set)  # those that it gives to a library, or uses in any other way

    def __or__(self, other: "Reading") -> "Reading":
        return Reading(self.named | other.named, self.tables | other.tables, self.handed_on | other.handed_on)

    def may_read(self, keys: Keys) -> bool:
        return keys in self.named or is_within(keys, self.tables | self.handed_on)


def is_within(keys: Keys, mappings: set[Keys]) -> bool:
    return any(keys[:length] in mappings for length in range(len(keys) + 1))


def keys_read(files: Iterable[Path], config: Any, name: str, place: int | str, line: int | None = None) -> Reading:
    """Return how a function reads the mapping `config` that it is given.

    The function is the one in `files` that has this `name` and, if given, starts at this `line`. The mapping and those
    within it are followed into variables, attributes, and the functions, methods and classes of `files`. One counts as
    handed on if it may reach any other code, such as a library or a decorator, or is merged, as in `**config`.
    Attributes are matched by name alone, so the result may have too many keys.

    `place` is the position or the name of the parameter that gets the mapping.
    """
    sources = _Sources(files, config)
    named = (each for each in sources.bindings[name] if isinstance(each, _Function))
    functions = [each for each in named if line in (None, each.lineno) and not each.decorator_list]
    with suppress(_LostTrack, RecursionError):
        for function in functions:
            sources.follow_parameter(function, place, ())
        if functions:
            return sources.reading
    return sources.reading | Reading(handed_on={()})


class _Sources:
    """The syntax trees of the user's files, and the `reading` of `config` that has been seen in them."""

    def __init__(self, files: Iterable[Path], config: Any) -> None:
        self.reading, self._config = Reading(), config
        self._parents: dict[ast.AST, ast.AST] = {}
        self._followed: set[tuple[ast.AST, Keys]] = set()
        self._modules: dict[str, list[ast.AST]] = defaultdict(list)  # by the last part of their name
        self.bindings: dict[str, list[ast.AST]] = defaultdict(list)  # the nodes that give each name a value
        for file in files:
            with suppress(OSError, SyntaxError, ValueError):
                tree = parse_python(file.read_bytes())
                self._modules[file.parent.name if file.stem == "__init__" else file.stem].append(tree)
                self._parents |= {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node in self._parents:
            match node:
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name) | ast.arg(name):
                    self.bindings[name].append(node)
                case ast.Name(name, ast.Store()):
                    self.bindings[name].append(node)
                case ast.alias(name, other):
                    self.bindings[other or name].append(node)

    def _scopes(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the functions, classes and module around a node, from the inside out."""
        while node in self._parents:
            node = self._parents[node]
            if isinstance(node, _Function | ast.Lambda | ast.ClassDef | ast.Module):
                yield node

    def _bound(self, name: str, scopes: Iterable[ast.AST]) -> ast.AST:
        """Return what a name stands for in the first of `scopes` that has it. It must get a value only once there."""
        for scope in scopes:
            found = [each for each in self.bindings[name] if next(self._scopes(each)) is scope]
            if len(found) > 1:
                break
            if found:
                return self._meaning(found[0])
        raise _LostTrack

    def _module(self, name: str) -> ast.AST:
        found = self._modules[name.rpartition(".")[2]]
        if len(found) != 1:
            raise _LostTrack
        return found[0]

    def _meaning(self, node: ast.AST) -> ast.AST:
        """Return the function, class or module that an expression or binding stands for, or an object's class."""
        match node, self._parents[node]:
            case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]), _:
                return node
            case ast.ClassDef(bases=[], decorator_list=[]), _:
                return node
            case ast.alias(name), ast.Import():
                return self._module(name)
            case ast.alias(name), ast.ImportFrom(module):
                return self._bound(name, [self._module(module)]) if module else self._module(name)
            case ast.arg("self"), _ if isinstance(owner := [*self._scopes(node)][1], ast.ClassDef):
                return self._meaning(owner)
            case ast.Name(name, ast.Load()), _:
                return self._bound(name, (each for each in self._scopes(node) if not isinstance(each, ast.ClassDef)))
            case ast.Name(), ast.Assign(_, ast.Call() as made):
                return self._meaning(made)
            case ast.Call(callee), _ if isinstance(made_by := self._meaning(callee), ast.ClassDef):
                return made_by
            case ast.Attribute(holder, name), _:
                return self._bound(name, [self._meaning(holder)])
        raise _LostTrack

    def follow_parameter(self, function: _Function, place: int | str, keys: Keys) -> None:
        """Follow the mapping at `keys` through a function that gets it at this position, or under this name."""
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        if isinstance(place, int) and place < len(names):
            self._follow_variable(function, names[place], keys)
        elif isinstance(place, str) and place in (*names, *(each.arg for each in function.args.kwonlyargs)):
            self._follow_variable(function, place, keys)
        else:
            raise _LostTrack

    def _follow_variable(self, function: ast.AST, name: str, keys: Keys) -> None:
        if not isinstance(function, _Function):
            raise _LostTrack
        for node in ast.walk(function):
            match node:
                case ast.Name("locals" | "vars" | "eval" | "exec"):
                    self.reading.handed_on.add(keys)
                case ast.Global(names) | ast.Nonlocal(names) if name in names:
                    self.reading.handed_on.add(keys)
                case ast.Name(used, ast.Load()) if used == name:
                    self._follow(node, keys)

    def _follow_attribute(self, name: str, keys: Keys) -> None:
        for node in self._parents:
            match node:
                case ast.Name("vars") | ast.Attribute(attr="__dict__"):
                    self.reading.handed_on.add(keys)
                case ast.Call(ast.Name("getattr"), [_, ast.Constant(used), *_]) if used == name:
                    self._follow(node, keys)
                case ast.Attribute(_, used, ast.Load()) if used == name:
                    self._follow(node, keys)

    def _follow(self, value: ast.AST, keys: Keys) -> None:
        """Record what is read from `value`, an expression that gives the value at `keys`, if that is a mapping."""
        given = reduce(lambda above, key: above.get(key), keys, self._config)
        if isinstance(given, dict) and (value, keys) not in self._followed:
            self._followed.add((value, keys))
            try:
                self._follow_use(value, keys)
            except _LostTrack:
                self.reading.handed_on.add(keys)

    def _follow_use(self, value: ast.AST, keys: Keys) -> None:
        parent = self._parents[value]
        match parent, self._parents.get(parent):
            case (ast.Subscript(_, ast.Constant(str(key))) as inner, _) | (
                ast.Attribute(_, "get"),
                ast.Call(_, [ast.Constant(str(key)), *_]) as inner,
            ):
                self.reading.named.add((*keys, key))
                self._follow(inner, (*keys, key))
            case ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()]), _:
                self.reading.named.add((*keys, key))
            case (ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Constant(None)]) | ast.If() | ast.UnaryOp(), _):
                pass
            case (ast.Subscript() | ast.Compare() | ast.For() | ast.comprehension(), _) | (
                ast.Attribute(_, "get" | "items" | "keys" | "values"),
                _,
            ):
                self.reading.tables.add(keys)
            case (ast.Call() as call, _) | (ast.FormattedValue(), ast.JoinedStr() as call) if self._is_logged(call):
                pass
            case (ast.keyword(None), ast.Call(ast.Name(name))) | (
                ast.Call(ast.Attribute(ast.Name(name), "model_validate")),
                _,
            ):
                fields = {(*keys, each) for each in self._fields_of(name)}
                self.reading.named |= fields
                self.reading.handed_on |= fields
            case ast.BoolOp(ast.Or()), _:
                self._follow(parent, keys)
            case ((ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name))), _):
                self._follow_variable(next(self._scopes(value)), name, keys)
            case ast.Assign([ast.Attribute(holder, name)]), _ if isinstance(self._meaning(holder), ast.ClassDef):
                self._follow_attribute(name, keys)
            case ast.Call(callee, given), _ if value in given and ast.Starred not in map(type, given):
                self._follow_call(callee, given.index(value), keys)
            case ast.keyword(str(name)), ast.Call(callee):
                self._follow_call(callee, name, keys)
            case _:
                raise _LostTrack

    def _is_logged(self, node: ast.AST) -> bool:
        """Return whether a node is a call that prints or logs its arguments, or an f-string that is given to one."""
        match self._parents[node] if isinstance(node, ast.JoinedStr) else node:
            case ast.Call(ast.Name("print") | ast.Attribute(_, "debug" | "info" | "warning" | "error")) as call:
                return isinstance(self._parents[call], ast.Expr)
        return False

    def _fields_of(self, name: str) -> list[str]:
        """Return the fields of a pydantic model that declares nothing else, and so ignores any other key."""
        match self.bindings[name]:
            case [ast.ClassDef(bases=[ast.Name("BaseModel")], keywords=[], body=body)]:
                statements = [each for each in body if not isinstance(each, ast.Expr)]
                fields = [ast.unparse(each.target) for each in statements if isinstance(each, ast.AnnAssign)]
                if len(fields) == len(statements) and not re.search(
                    "alias|model_config", " ".join(map(ast.unparse, statements))
                ):
                    return fields
        raise _LostTrack

    def _follow_call(self, callee: ast.expr, place: int | str, keys: Keys) -> None:
        function = self._meaning(callee)
        if isinstance(function, ast.ClassDef):
            if any(self._parents[each] is function for each in self.bindings["__call__"]):
                raise _LostTrack  # `callee` may be an object of the class
            function = self._bound("__init__", [function])
        if not isinstance(function, _Function):
            raise _LostTrack
        is_method = isinstance(self._parents[function], ast.ClassDef)
        self.follow_parameter(function, place + is_method if isinstance(place, int) else place, keys)
