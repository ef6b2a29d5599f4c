"""Load users' functions, and read the files that a suite names, relative to the suite's folder."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache, reduce
from glob import glob
from pathlib import Path
from typing import Any, NamedTuple

from sevenlink.core import limits
from sevenlink.core.guessing import LOCAL, short_digest
from sevenlink.core.model import DependsOn
from sevenlink.core.secrets import remember_variable, variable_for_digest
from sevenlink.core.values import digest
from sevenlink.errors import ConfigError, nearest
from sevenlink.usercode import key_files, packages
from sevenlink.usercode.calling import arity
from sevenlink.usercode.code import Code, split_reference
from sevenlink.usercode.files import Manifest, file_digest
from sevenlink.usercode.places import project_folder

_NEVER_DECLARED = {"__pycache__", ".sevenlink", ".git"}  # no pattern in a suite matches inside these folders
_DECLARES_NODE_PACKAGES = re.compile(r"(^|/)(package(-lock)?\.json|pnpm-lock\.yaml|bun\.lockb)$")
_BUILD_ADVICE = "Give `system.build` the command that installs its own"


class Earlier(NamedTuple):
    """A temporary copy of an earlier commit that is run as a baseline, and how the user's checkout differs from it."""

    top: Path  # the user's checkout
    folder: Path  # the copy of it
    changed_files: set[str]
    is_built: bool  # whether the command `system.build` was run in the copy

    def in_copy(self, path: str) -> str:
        """Return the path in the copy that corresponds to an absolute path in the user's checkout.

        Any other path, and one that the copy lacks, is returned unchanged.
        """
        copy = same_place_in(self.folder, self.top, path) if os.path.isabs(path) else None
        return str(copy) if copy and copy.exists() else path


def check_has_own_packages(earlier: Earlier) -> None:
    """Raise ConfigError if a requirements or lock file has changed since an earlier commit that is to be run.

    That commit's program would then run with today's packages. Nothing is raised if `system.build` was run for that
    commit.
    """
    for name in () if earlier.is_built else sorted(earlier.changed_files):
        if packages.declares_packages(name) or _DECLARES_NODE_PACKAGES.search(name):
            raise ConfigError("other_packages", f"{name} changed, and its packages are today's. {_BUILD_ADVICE}")


def check_versions(earlier: Earlier, installed: Mapping[str, str]) -> None:
    """Raise ConfigError if one of the `installed` packages may not be in the version that an earlier commit asked for.

    That is so if a requirements or lock file has changed what it asks of the package since that commit, unless the
    commit named exactly the installed version.
    """
    if why := packages.other_version(installed, earlier.changed_files, earlier.folder, earlier.top):
        raise ConfigError("other_packages", f"{why}. {_BUILD_ADVICE}")


class Project:
    """Loads users' functions and reads files, relative to `root`. It keeps one `Code` for each entry module."""

    def __init__(self, root: Path, earlier: Earlier | None = None) -> None:
        self.root, self.earlier = root, earlier
        self.folder = project_folder(root)
        self.codes: dict[object, Code] = {}
        self.named: set[str] = set()  # the files that the suite names, which the cache keys already cover
        self.environment = dict(os.environ)  # as it was before any import
        self.manifests: dict[object, Manifest] = {}  # the project's file digests, cleared when code runs
        self.version_of = cache(packages.version)

    def today(self, path: Path) -> Path:
        """Return the path in the user's checkout that corresponds to a path in the copy of an earlier commit.

        Any other path is returned unchanged.
        """
        earlier = self.earlier
        return (
            earlier.top / path.relative_to(earlier.folder) if earlier and path.is_relative_to(earlier.folder) else path
        )

    def labels(self, paths: Iterable[str]) -> set[str]:
        """Return the absolute `paths` that lie inside the project, made relative to the project's top folder."""
        top = os.path.join(self.folder, "")
        return {path.removeprefix(top) for path in list(paths) if path.startswith(top)}

    def learn_credentials(self) -> None:
        """Register what may be secret in the environment and in `.env` files, so that it is masked.

        Users' code can read them without being seen, and could quote a key in its output.
        """
        for name, value in os.environ.items():
            remember_variable(name, value)
        for file in (*self.root.glob(".env*"), *self.folder.glob(".env*")):
            key_files.remember_credentials_in(str(file))

    def load(
        self, reference: str | Callable[..., Any], takes: tuple[str, ...], optional: int = 0
    ) -> tuple[Callable[..., Any], Code, int]:
        """Load a user's function, and return it with its Code and the number of arguments to pass to it.

        `reference` is the function itself, or a text such as `app.py:answer`. `takes` names the arguments on offer, of
        which the function may leave out the last `optional`. Raise a ConfigError if it cannot be loaded or called so.
        """
        function, code = self.find(reference)
        return function, code, arity(function, takes, optional)

    def find(self, reference: str | Callable[..., Any]) -> tuple[Callable[..., Any], Code]:
        """Return the function that a reference such as `app.py:answer` names, and the Code that tracks what it uses.

        The module is imported on first use, and a function object is returned as it is. Raise a ConfigError if the
        import fails or there is no such function. The first call also registers the secrets in the environment and in
        `.env` files, so that they are masked.
        """
        if not self.codes:
            self.learn_credentials()
        if isinstance(reference, str):
            module, name = split_reference(reference)
            code = self.codes[module] = self.codes.get(module) or Code(self, module)
            try:
                function: Any = reduce(getattr, name.split("."), code.module)
            except AttributeError:
                known = [key for key, value in vars(code.module).items() if callable(value)]
                where = getattr(code.module, "__file__", module)
                raise ConfigError("function_not_found", f"{where} has no {name!r}. {nearest(name, known)}") from None
        else:
            function = reference
            code = self.codes[id(function)] = self.codes.get(id(function)) or Code(self, function)
        if not callable(function):
            raise ConfigError("bad_function", f"{reference} is a {type(function).__name__}, not a function")
        return function, code

    def read(self, name: str, limit: int = limits.DOCUMENT_BYTES) -> str:
        """Return the text of a file that the suite names, such as a prompt, and add its path to `named`.

        Raise a ConfigError if it cannot be read or has more than `limit` bytes.
        """
        from sevenlink.readers.files import decode, too_large

        self.named.add(os.path.normpath(self.root / name))
        try:
            if (self.root / name).stat().st_size > limit:
                raise too_large(name, "the file", limit)
            return decode((self.root / name).read_bytes(), name)
        except OSError as error:
            raise ConfigError("file_not_found", f"cannot read {self.root / name}: {error.strerror}") from None

    def matching(self, key: str, patterns: Iterable[str]) -> list[str]:
        """Return the paths of the files and folders that match the glob patterns, outside `.git` and caches.

        Raise a ConfigError that names the suite key `key` if a pattern matches nothing.
        """
        found: list[str] = []
        for pattern in patterns:
            paths = matching_paths(self.root, pattern)
            if not paths:
                raise ConfigError("file_not_found", f"{key}: nothing matches {pattern!r} in {self.root}")
            found += map(str, paths)
        return [path for path in found if _NEVER_DECLARED.isdisjoint(Path(path).parts)]

    def declared(self, depends_on: DependsOn) -> dict[str, str]:
        """Return the digests of the variables and files listed in `depends_on`, as parts of a fingerprint."""
        parts = {f"environment variable {name}": _variable_digest(name) for name in depends_on.env}
        for pattern in depends_on.files:
            for top in map(Path, self.matching("depends_on.files", [pattern])):
                for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
                    if path.is_file() and _NEVER_DECLARED.isdisjoint(path.parts):
                        outside = os.path.isabs(pattern)
                        label = f".../{path.relative_to(top.parent)}" if outside else os.path.relpath(path, self.root)
                        parts[f"declared file {label}"] = parts.get(f"declared file {label}", "") + file_digest(path)
        return parts


def same_place_in(copy: Path, top: Path, path: str | Path) -> Path | None:
    """Return where a path under the folder `top` lies in a `copy` of that folder, or None if it is not under `top`."""
    real = Path(os.path.realpath(path))
    return copy / real.relative_to(top) if real.is_relative_to(top) else None


def _variable_digest(name: str) -> str:
    value = os.environ.get(name)
    counting = value and variable_for_digest(name, value)
    return short_digest(counting) if counting and counting.startswith(LOCAL) else digest(counting)


def matching_paths(root: Path, pattern: str) -> list[Path]:
    """Return the path that `pattern` names under `root` if that exists, and otherwise its matches as a glob."""
    is_plain = (root / pattern).exists()
    names = [pattern] if is_plain else glob(pattern, root_dir=root, recursive=True, include_hidden=True)
    return [Path(os.path.normpath(root / name)) for name in sorted(names)]
