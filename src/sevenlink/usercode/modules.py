"""Give users' code its own copies of the project's modules, apart from those of the calling program and other runs.

While the code is active, its copies are in `sys.modules`, where pickle, dataclasses and pydantic look for them. A copy
has its plain name if that is free. Otherwise it has an alias such as `app__sevenlink2`, and the code's imports are
redirected to that alias.
"""

import builtins
import importlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from sevenlink.core.sharing import shared
from sevenlink.usercode.places import is_own
from sevenlink.usercode.watching import Watcher, note_import, note_missing_module, running

_NATIVE = (".so", ".pyd")  # the endings of compiled modules, which cannot be loaded twice

_lock = threading.RLock()  # held while names change hands, and never during an import or a call
_numbers = itertools.count(1)
_alive: "weakref.WeakSet[Modules]" = weakref.WeakSet()
_active: dict[Watcher, "Modules"] = {}


class Modules:
    """The private copies of project modules that one piece of users' code imports.

    `first` and `last` are the folders to search before and after `sys.path`. With `copies` false, as for a function
    that was passed as an object, the code uses the modules of the calling program.
    """

    def __init__(self, watcher: Watcher, first: Sequence[Path], last: Sequence[Path] = (), *, copies: bool) -> None:
        self._watcher, self._copies = watcher, copies
        self._first, self._last = list(map(str, first)), list(map(str, last))
        self._suffix, self._thread = f"__sevenlink{next(_numbers)}", threading.current_thread()
        self.names: dict[str, str] = {}  # a top-level name -> the name of our copy
        self._specs: dict[str, ModuleSpec] = {}
        self._put_away: dict[str, ModuleType] = {}
        self._not_ours: set[str] = set()
        with _lock:
            _alive.add(self)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Put this code's modules in `sys.modules`, and its folders on `sys.path`, while the `with` block runs."""
        with _redirecting():
            with _lock:
                for top, name in self.names.copy().items():
                    if name == top and (top in sys.modules or _holder(top)):
                        self._move_to_alias(top, self._put_away)
                self._not_ours = set(sys.modules)
                sys.modules.update({name: each for name, each in self._put_away.items() if name not in sys.modules})
                sys.path[:0] = self._first
                sys.path.extend(self._last)
                _active[self._watcher] = self
            try:
                with _lock:  # two threads would both delete the same entry of Python's cache of importers
                    importlib.invalidate_caches()
                yield
            finally:
                with _lock:
                    del _active[self._watcher]
                    for folder in (*self._first, *self._last):
                        with suppress(ValueError):
                            sys.path.remove(folder)
                    ours = [name for name, module in sys.modules.copy().items() if self._is_copy(name, module)]
                    self._put_away = {name: sys.modules.pop(name) for name in ours}

    def name_for(self, top: str) -> str:
        """Return the name under which this code imports the top-level module `top`, choosing it on first use.

        That is `top` itself, or an alias for a project module whose name is taken. Raise ModuleNotFoundError if the
        only module of that name is another project's.
        """
        if top in self.names:
            return self.names[top]
        loaded = sys.modules.get(top)
        if loaded and self._is_copy(top, loaded):
            return top
        spec = self._find(top)
        if spec is None and loaded:  # it is another project's
            raise ModuleNotFoundError(f"No module named {top!r}", name=top)
        if spec is None or not (loaded or _is_project(_place(spec))):
            return top
        with _lock:
            if top not in self.names:
                # Runs in the same thread are never active together, so they can share a plain name. A run in another
                # thread may need its name at any time.
                others = (each for each in _alive if each._thread is not self._thread and each._thread.is_alive())
                is_taken = top in sys.modules or _holder(top) or any(each.names.get(top) == top for each in others)
                self._specs[top] = spec
                self._name(top, top + self._suffix if is_taken else top)
        return self.names[top]

    def _name(self, top: str, name: str) -> None:
        self._watcher.modules.discard(top)
        self._watcher.modules.add(name)
        self.names[top] = name
        for each, module in sys.modules.copy().items():
            if each.startswith(f"{top}.") and (_file(module) or "").endswith(_NATIVE):
                sys.modules[name + each.removeprefix(top)] = module

    def _move_to_alias(self, top: str, table: dict[str, ModuleType]) -> None:
        """Rename this code's copy of the module `top` and its submodules to an alias, to free the plain name.

        `table` is the dict that holds the copies: `sys.modules`, or the one in which they are kept while inactive.
        """
        self._name(top, top + self._suffix)
        for name in [name for name in list(table) if name.partition(".")[0] == top]:
            alias = self.names[top] + name.removeprefix(top)
            module = table[alias] = table.pop(name)
            if spec := getattr(module, "__spec__", None):
                module.__name__ = spec.name = alias
                module.__package__ = spec.parent

    def _is_copy(self, name: str, module: ModuleType) -> bool:
        if name.partition(".")[0] in self._watcher.modules:
            return not (_file(module) or "").endswith(_NATIVE)
        # The code may also have loaded a file by itself, and given it a name.
        is_new = self._copies and name not in self._not_ours
        return is_new and _file(module) in self._watcher.sources and _is_project(_file(module))

    def _find(self, top: str) -> ModuleSpec | None:
        finders = (each for each in sys.meta_path if each not in (_Finder, _NotFound, PathFinder))
        spec = PathFinder.find_spec(top, _search_path(self))
        return spec or next(filter(None, (each.find_spec(top, None) for each in finders)), None)

    def spec(self, name: str) -> ModuleSpec | None:
        top = name.removesuffix(self._suffix)
        found = self._specs[top]
        if found.origin is None:  # a folder without an __init__.py, whose parts would else follow sys.path
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = list(found.submodule_search_locations or ())
            return spec
        return found if name == top else spec_from_file_location(name, found.origin)


def _file(module: object) -> str | None:
    return module.__dict__.get("__file__") if type(module) is ModuleType else None


def _place(spec: ModuleSpec | None) -> str | None:
    if spec is None or spec.has_location:
        return spec.origin if spec else None
    folders = spec.submodule_search_locations
    return next(iter(getattr(folders, "_path", folders) or ()), None)


def _is_project(place: str | None) -> bool:
    return place is not None and os.path.isabs(place) and is_own(place) and not place.endswith(_NATIVE)


def _holder(name: str) -> Modules | None:
    """Return the active `Modules` that has a copy of a module under this top-level name, or None."""
    return next((each for watcher, each in _active.copy().items() if name in watcher.modules), None)


def _added_folders() -> list[str]:
    return [folder for each in _active.copy().values() for folder in (*each._first, *each._last)]


def _search_path(modules: Modules | None) -> list[str]:
    """Return `sys.path` with the folders of `modules`, and without those that were added for any other user's code.

    If `modules` is None, all added folders are left out.
    """
    with _lock:
        path = list(sys.path)
        for folder in _added_folders():
            with suppress(ValueError):
                path.remove(folder)
    return [*modules._first, *path, *modules._last] if modules else path


def _importer() -> Modules | None:
    watchers = running()
    return _active.get(watchers[0]) if watchers else None


def _redirected(name: str, *, is_lookup: bool = False) -> str:
    """Return the name of the module that `import name` should really load.

    Code with its own copies of the project's modules gets its own copy, which may have an alias such as
    `app__sevenlink2`. Any other code gets `name` itself. If a private copy is using that name, the copy is first
    renamed to an alias, so that the importing code does not get it.

    With `is_lookup`, no copy is renamed. This is for pickle, which only looks up a module that is already loaded.
    """
    top = name.partition(".")[0]
    if not top or top.startswith(("__", "sevenlink")) or "__sevenlink" in top or top in sys.builtin_module_names:
        return name
    if top in sys.modules and not _holder(top):
        module = sys.modules[top]
        if type(module) is not ModuleType or not _is_project(_file(module) or _place(vars(module).get("__spec__"))):
            return name
    if (modules := _importer()) and modules._copies:
        return modules.name_for(top) + name.removeprefix(top)
    if not is_lookup:
        with _lock:
            if holder := _holder(top):
                holder._move_to_alias(top, sys.modules)
    return name


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if path is not None or name in sys.builtin_module_names:
            return None
        if holder := _holder(name):
            return holder.spec(name)
        if not PathFinder.find_spec(name, _added_folders()):
            return None
        modules = _importer()  # a suite's folder must not hide a module from anyone else
        spec = PathFinder.find_spec(name, _search_path(modules))
        if spec is None and modules and not modules._find(name):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


class _NotFound:
    """The last finder on `sys.meta_path`, which records the paths where an import failed to find its module."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        note_missing_module(name, list(path or _search_path(_importer())))


@shared
@contextmanager
def _redirecting() -> Iterator[None]:
    """Redirect imports to each code's own module copies, by wrapping `__import__` and `importlib.import_module`.

    An import finder is not enough, because Python asks no finder about a name that is already in `sys.modules`.
    """
    bootstrap: Any = importlib._bootstrap  # `import_module` calls its `_gcd_import`, however it was imported itself
    statement, by_name = builtins.__import__, bootstrap._gcd_import

    def import_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        if level == 0:  # pickle passes no globals or, from C, an empty list
            note_import(name)
            name = _redirected(name, is_lookup=globals is None or fromlist == [])
        return statement(name, globals, locals, fromlist, level)

    def import_by_name(name: str, package: str | None = None, level: int = 0) -> Any:
        if not level:
            note_import(name)
        return by_name(name, package and _redirected(package), level) if level else by_name(_redirected(name))

    builtins.__import__, bootstrap._gcd_import = import_statement, import_by_name
    sys.meta_path.insert(0, _Finder)
    sys.meta_path.append(_NotFound)
    try:
        yield
    finally:
        # A new list, since another thread may be reading the old one.
        sys.meta_path = [each for each in sys.meta_path if each not in (_Finder, _NotFound)]
        bootstrap._gcd_import = by_name
        if builtins.__import__ is import_statement:  # or a library has wrapped ours, which now does nothing
            builtins.__import__ = statement
