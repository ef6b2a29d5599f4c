"""Wrap methods of other libraries for a while, without importing a library that nobody uses."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

Wrappers = Mapping[str, Mapping[str, Callable[[Any, Any], Any]]]
"""By module and `Class.method`, a function that takes the module and the method, and returns the wrapped method."""


class _Patcher:
    """Wraps the methods of a module at once or, as a finder on `sys.meta_path`, when the module is imported."""

    def __init__(self, wrappers: Wrappers) -> None:
        self._wrappers = wrappers
        self._applied: list[tuple[type, str, Any, Any]] = []

    def apply(self, name: str, module: ModuleType) -> None:
        for path, wrap in self._wrappers[name].items():
            owner_name, _, method = path.partition(".")
            owner = getattr(module, owner_name, None)
            if owner is not None and method in vars(owner):
                plain = vars(owner)[method]
                wrapped = wrap(module, getattr(owner, method))
                setattr(owner, method, wrapped)
                self._applied.append((owner, method, plain, wrapped))

    def undo(self) -> None:
        """Put the methods back, but for those that someone else has wrapped since, whose wrapper must stay."""
        for owner, method, plain, wrapped in reversed(self._applied):
            if vars(owner)[method] is wrapped:
                setattr(owner, method, plain)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._wrappers else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            if self in sys.meta_path:
                self.apply(name, module)

        loader.exec_module = execute
        return spec


@contextmanager
def patched(wrappers: Wrappers) -> Iterator[None]:
    """Keep these methods wrapped while the `with` block runs."""
    patcher = _Patcher(wrappers)
    sys.meta_path.insert(0, patcher)
    try:
        for name in wrappers.keys() & sys.modules.keys():
            patcher.apply(name, __import__(name, fromlist=["*"]))  # this waits if another thread is importing it
        yield
    finally:
        sys.meta_path.remove(patcher)
        patcher.undo()
