"""The fingerprint of a function that was handed over as an object: its code, and the values that it can reach."""

import hashlib
import pickle
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dis import opmap
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from sevenlink.core.values import digest
from sevenlink.usercode.packages import installed
from sevenlink.usercode.places import is_own
from sevenlink.usercode.tracing import Traces, changed

_LIBRARY_DEPTH = 3  # how far to look into a library's object that cannot be pickled, such as a client

# A function may change what it captured (a counter, a prompt that it loads once). That is no new version of it, so the
# state in which our own calls left it counts as the state from before them, for as long as what they read is the same.
_as_left: dict[str, tuple[str, Traces]] = {}


class Captured:
    def __init__(self, function: Callable[..., Any], root: Path) -> None:
        self._function, self._walk = function, _Walk()
        now = digest(self._walk.describe(function))
        before, read = _as_left.get(f"{id(function)} {now}", (now, {}))
        self._state, self.read_earlier = (now, {}) if changed(read, root, {}) else (before, read)
        self.parts = {"code and captured values": self._state, **installed(self._walk.modules)}

    def modules(self) -> set[str]:
        """The modules that it reaches, the user's and others."""
        return self._walk.own_modules | self._walk.modules

    def state(self) -> set[int]:
        """The ids of what it can keep things in. Of two functions that share one, either may read for both."""
        return self._walk.containers

    def forget(self) -> None:
        """Empty its `functools` caches, whose contents cannot be seen, so that what they hold is read again."""
        while self._walk.caches:
            self._walk.caches.pop().cache_clear()

    def settle(self, read: Traces) -> None:
        """Note the state in which calls have left it."""
        _as_left[f"{id(self._function)} {digest(_Walk().describe(self._function))}"] = (self._state, read)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _can_keep(value: object) -> bool:
    """A function can, if it assigns to a global or has a closure."""
    if not isinstance(value, FunctionType):
        return True
    return bool(value.__closure__) or opmap["STORE_GLOBAL"] in value.__code__.co_code[::2]


class _Walk:
    def __init__(self) -> None:
        self.modules: set[str] = set()
        self.own_modules: set[str] = set()
        self.caches: list[Any] = []
        self.containers: set[int] = set()
        self._seen: dict[tuple[int, frozenset[str]], Any] = {}

    def _is_own(self, module: str | None) -> bool:
        file = getattr(sys.modules.get(module or ""), "__file__", None)
        if is_own(file) if file else (module or "").partition(".")[0] not in sys.stdlib_module_names:
            self.own_modules.add(str(module))
            return True
        self.modules.add(str(module).partition(".")[0])
        return False

    def describe(self, value: Any, names: frozenset[str] = frozenset(), depth: int = 0) -> Any:
        """A JSON value that changes when `value` does. `names` are the attributes that the code may use of a module."""
        if value is None or isinstance(value, str | bytes | int | float | complex | PurePath):
            return repr(value)
        identity = (id(value), names if isinstance(value, ModuleType) else frozenset())
        if identity in self._seen and not isinstance(value, tuple | frozenset):
            return self._seen[identity][0]
        self._seen[identity] = (len(self._seen), value)  # the value is kept so that its id is not used again
        each = partial(self.describe, names=names, depth=depth)
        if not depth and isinstance(value, dict | list | set | deque | FunctionType) and _can_keep(value):
            self.containers.add(id(value))
        match value:
            case dict():
                return [[each(key), each(item)] for key, item in list(value.items())]
            case list() | tuple() | deque():
                return [type(value).__name__, *map(each, value)]
            case set() | frozenset():
                return sorted(digest(each(item)) for item in value)
            case CodeType():
                return [value.co_code.hex(), value.co_names, value.co_varnames, each(value.co_consts)]
            case ContextVar():
                with suppress(LookupError):
                    return each((value.name, value.get()))
                return value.name
            case partial():
                return each((value.func, value.args, value.keywords))
            case MethodType():
                return each((value.__func__, value.__self__))
            case staticmethod() | classmethod():
                return each(value.__func__)
            case property():
                return each(value.fget)
            case FunctionType():
                return self._function(value, depth)
            case ModuleType():
                own = self._is_own(value.__name__)
                return (
                    each({name: vars(value)[name] for name in sorted(names & set(vars(value)))})
                    if own
                    else value.__name__
                )
            case type():
                if not self._is_own(value.__module__):
                    return f"{value.__module__}.{value.__qualname__}"
                members = {name: item for name, item in vars(value).items() if name[:2] != "__" or callable(item)}
                return each((value.__bases__, members))
        if "__wrapped__" in getattr(value, "__dict__", ()):
            if hasattr(value, "cache_clear") and self._is_own(value.__module__):
                self.caches.append(value)
                self.containers.add(id(value))
            return each(value.__wrapped__)
        if not self._is_own(type(value).__module__):
            with suppress(Exception):
                return hashlib.sha256(pickle.dumps(value)).hexdigest()
            depth += 1
        elif not depth:
            self.containers.add(id(value))
        slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
        state = {**getattr(value, "__dict__", {}), **slots} if depth <= _LIBRARY_DEPTH else None
        return self.describe((type(value), state), names, depth)

    def _function(self, function: FunctionType, depth: int) -> Any:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                cells.append(cell.cell_contents)
        if not self._is_own(function.__globals__.get("__name__")):
            return [function.__qualname__, self.describe(cells, depth=depth + 1) if depth < _LIBRARY_DEPTH else None]
        names = frozenset(_names(function.__code__))
        imported = {name: sys.modules[name] for name in names if name in sys.modules}
        scope = imported | function.__globals__
        wanted = {name for name in scope if name[0] != "_"} if "globals" in names else set()
        reached = {name: scope[name] for name in sorted(wanted | (names & set(scope)))}
        state = (function.__defaults__, function.__kwdefaults__, vars(function) or {}, cells, reached)
        return self.describe((function.__code__, *state), names)
