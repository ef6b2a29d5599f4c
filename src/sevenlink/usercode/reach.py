"""Narrows a function's fingerprint from its whole module to the part that it can reach.

So stages that share a module are cached apart. Only statements that do nothing but bind a name are ever left out:
plain functions and literal constants that no remaining statement mentions. Where code could find them without
mentioning them, the whole file counts.
"""

import ast
import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from fnmatch import fnmatch
from pathlib import Path

from sevenlink.core.values import digest
from sevenlink.usercode.code import Code
from sevenlink.usercode.tracing import Traces

_REFLECTIVE_BUILTINS = {"globals", "locals", "vars", "eval", "exec", "__import__"}
_REFLECTIVE_NAMES = {"modules", "import_module", "__globals__", "f_globals", "inspect", "pkgutil", "runpy", "gc"}
_MAIN_GUARD = "__name__ == '__main__'"


class Narrowed(Code):
    """One function's view of an entry module. It runs in that module's copy, and is traced with it."""

    def __init__(self, whole: Code, file: str, reached: list[ast.stmt]) -> None:
        self.root, self._whole, self._file = whole.root, whole, file
        self.tracer, self.written_at_import = whole.tracer, whole.written_at_import
        self.parts = {name: value for name, value in whole.parts.items() if name != f"file {file}"}
        self.parts[f"code in {file}"] = digest([ast.unparse(statement) for statement in reached])
        self._finds: dict[str, bool] = {}
        self._folder = f"folder {os.path.dirname(file) or '.'}"

    def active(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return self._whole.active()

    def calling(self) -> AbstractContextManager[None]:
        return self._whole.calling()

    def traces(self) -> Traces:
        traces, file = self._whole.traces(), f"file {self._file}"
        if file not in traces and self.is_exposed_by(traces):
            traces[file] = [self._whole.parts[file]]
        return traces

    def is_exposed_by(self, read: Iterable[str]) -> bool:
        """Whether something that was read could get at the rest of the file: another module, or a folder listing."""
        for name in set(read) - set(self._finds):
            kind, _, path = name.partition(" ")
            is_module = kind == "file" and path.endswith(".py") and path != self._file
            is_listed = name == self._folder or (kind == "matches" and fnmatch(self._file, path))
            self._finds[name] = is_listed or (is_module and self._could_find(self.root / path))
        return any(self._finds.values())

    def _could_find(self, path: Path) -> bool:
        try:
            return _is_reflective(ast.parse(path.read_bytes()).body, self._whole.name)
        except (OSError, SyntaxError, ValueError):
            return True


def narrowed(code: Code, reference: object) -> Code:
    """The code of `module:function`, without what the function cannot reach; or all of it, where that is not sure."""
    if not isinstance(reference, str) or not (path := getattr(code.module, "__file__", None)):
        return code
    file = Path(os.path.relpath(path, code.root)).as_posix()
    if f"file {file}" not in code.parts or not file.endswith(".py"):
        return code
    source = Path(path).read_bytes()
    if hashlib.sha256(source).hexdigest() != code.parts[f"file {file}"]:  # edited since it was imported
        return code
    reached = _reached(ast.parse(source).body, reference.partition(":")[2].partition(".")[0])
    view = Narrowed(code, file, reached)
    return code if _is_reflective(reached, code.name) or view.is_exposed_by(code.parts) else view


def _nodes(statements: Iterable[ast.AST]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))


def _reached(body: list[ast.stmt], entry: str) -> list[ast.stmt]:
    """The statements that act on import, and those that bind a name which these or the entry lead to."""
    optional = {statement: names for statement in body if (names := _only_binds(statement)) is not None}
    wanted, added = {entry, "__getattr__"}, [statement for statement in body if statement not in optional]
    while True:
        wanted |= {node.id for node in _nodes(added) if isinstance(node, ast.Name)}
        if not (added := [statement for statement, names in optional.items() if names & wanted]):
            return [statement for statement in body if statement not in optional]
        for statement in added:
            del optional[statement]


def _only_binds(statement: ast.stmt) -> set[str] | None:
    """The names that a statement can bind, if importing it has no other effect."""
    match statement:
        case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
            if _is_passive(statement.args, statement.returns):
                shared = [node.names for node in ast.walk(statement) if isinstance(node, ast.Global)]
                return {statement.name}.union(*shared)
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            if _is_passive(statement):
                return {name}
        case ast.If(test, orelse=[]) if ast.unparse(test) == _MAIN_GUARD:
            return set()
    return None


def _is_passive(*parts: ast.AST | None) -> bool:
    return not any(isinstance(node, ast.Call | ast.NamedExpr) for node in _nodes(filter(None, parts)))


def _is_reflective(statements: list[ast.stmt], module: str) -> bool:
    """Whether code could reach into a module by other means than the plain names of its globals."""
    own = module.rpartition(".")[2]
    for node in _nodes(statements):
        match node:
            case ast.Name(name) if name in _REFLECTIVE_BUILTINS:
                return True
            case ast.Attribute(attr=name) | ast.alias(name) | ast.ImportFrom(str(name)):
                if {own, *_REFLECTIVE_NAMES} & set(name.split(".")):
                    return True
            case ast.Constant(str(text)) if text.endswith(".py") or text.startswith((f"{module}.", f"{module}:")):
                return True
            case ast.Call(ast.Name("open"), [ast.Name("__file__"), *_]):
                return True
            case ast.Call(ast.Attribute(ast.Call(args=[ast.Name("__file__")]), "open" | "read_text" | "read_bytes")):
                return True
    return False
