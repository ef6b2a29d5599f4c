"""Find which keys of its `config` a user's function can read, by following that mapping through the source code."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class _LostTrack(Exception):
    """Raised when the mapping is used as a whole, or goes to code whose source is not among the files."""


def keys_read(files: Iterable[Path], name: str, place: int | str, line: int | None = None) -> set[str] | None:
    """Return the keys that a function can read from the mapping that it is given, or None if it may read any.

    The function is the one in `files` that has this `name` and, if given, starts at this `line`. The mapping is
    followed into variables, attributes, and the functions, methods and classes of `files`. The result is None if it may
    reach any other code, such as a library or a decorator, or is used as a whole, as in `**config`. Attributes are
    matched by name alone, so the result may have too many keys.

    `place` is the position or the name of the parameter that gets the mapping.
    """
    sources = _Sources(files)
    named = (each for each in sources.bindings[name] if isinstance(each, _Function))
    functions = [each for each in named if line in (None, each.lineno) and not each.decorator_list]
    try:
        for function in functions:
            sources.follow_parameter(function, place)
    except (_LostTrack, RecursionError):
        return None
    return sources.keys if functions else None


class _Sources:
    """The syntax trees of the user's files, and the `keys` that they have been seen to read from the mapping."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.keys: set[str] = set()
        self._parents: dict[ast.AST, ast.AST] = {}
        self._followed: set[ast.AST] = set()
        self._modules: dict[str, list[ast.AST]] = defaultdict(list)  # by the last part of their name
        self.bindings: dict[str, list[ast.AST]] = defaultdict(list)  # the nodes that give each name a value
        for file in files:
            with suppress(OSError, SyntaxError, ValueError):
                tree = ast.parse(file.read_bytes())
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

    def follow_parameter(self, function: _Function, place: int | str) -> None:
        """Follow the mapping through a function that gets it at this position, or under this name."""
        names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
        if isinstance(place, int) and place < len(names):
            self._follow_variable(function, names[place])
        elif isinstance(place, str) and place in (*names, *(each.arg for each in function.args.kwonlyargs)):
            self._follow_variable(function, place)
        else:
            raise _LostTrack

    def _follow_variable(self, function: ast.AST, name: str) -> None:
        if not isinstance(function, _Function):
            raise _LostTrack
        for node in ast.walk(function):
            match node:
                case ast.Name("locals" | "vars" | "eval" | "exec"):
                    raise _LostTrack
                case ast.Global(names) | ast.Nonlocal(names) if name in names:
                    raise _LostTrack
                case ast.Name(used, ast.Load()) if used == name:
                    self._follow(node)

    def _follow_attribute(self, name: str) -> None:
        for node in self._parents:
            match node:
                case ast.Name("vars") | ast.Attribute(attr="__dict__"):
                    raise _LostTrack
                case ast.Call(ast.Name("getattr"), [_, ast.Constant(used), *_]) if used == name:
                    self._follow(node)
                case ast.Attribute(_, used, ast.Load()) if used == name:
                    self._follow(node)

    def _follow(self, value: ast.AST) -> None:
        """Record the key that is read from `value`, an expression that gives the mapping, or follow it further."""
        if value in self._followed:
            return
        self._followed.add(value)
        parent = self._parents[value]
        match parent, self._parents.get(parent):
            case (ast.Subscript(_, ast.Constant(str(key))), _) | (
                ast.Attribute(_, "get"),
                ast.Call(_, [ast.Constant(str(key)), *_]),
            ):
                self.keys.add(key)
            case ast.Compare(ast.Constant(str(key)), [ast.In() | ast.NotIn()]), _:
                self.keys.add(key)
            case ast.Compare(_, [ast.Is() | ast.IsNot()], [ast.Constant(None)]), _:
                pass
            case ast.BoolOp(ast.Or()), _:
                self._follow(parent)
            case ((ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name))), _):
                self._follow_variable(next(self._scopes(value)), name)
            case ast.Assign([ast.Attribute(holder, name)]), _ if isinstance(self._meaning(holder), ast.ClassDef):
                self._follow_attribute(name)
            case ast.Call(callee, given), _ if value in given and ast.Starred not in map(type, given):
                self._follow_call(callee, given.index(value))
            case ast.keyword(str(name)), ast.Call(callee):
                self._follow_call(callee, name)
            case _:
                raise _LostTrack

    def _follow_call(self, callee: ast.expr, place: int | str) -> None:
        function = self._meaning(callee)
        if isinstance(function, ast.ClassDef):
            if any(self._parents[each] is function for each in self.bindings["__call__"]):
                raise _LostTrack  # `callee` may be an object of the class
            function = self._bound("__init__", [function])
        if not isinstance(function, _Function):
            raise _LostTrack
        is_method = isinstance(self._parents[function], ast.ClassDef)
        self.follow_parameter(function, place + is_method if isinstance(place, int) else place)
