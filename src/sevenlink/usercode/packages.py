"""Inspect the installed packages that users' code imports: their versions and digests, and where they came from."""

import ast
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from sevenlink.core.display import clip
from sevenlink.core.values import digest, parse_python
from sevenlink.usercode.files import file_digest, is_skipped
from sevenlink.usercode.places import is_own

# A package is imported once in a process, so what it was seen to do is kept for later runs.
imports_seen: dict[str, set[str]] = defaultdict(set)
connecting: set[str] = set()  # packages that opened a connection, which they may reuse with no audit event
_as_loaded: dict[str, tuple[object, str]] = {}

_PROJECT_NAME = re.compile(r"""(?m)(?:^|setup\(\s*|^\s+)name\s*=\s*["']?([\w.-]+)""")
_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py")
_DECLARING = re.compile(
    r"(requirements|constraints).*\.(txt|in)$|(^|/)(pyproject\.toml|setup\.(py|cfg)|Pipfile|environment\.ya?ml"
    r"|pylock.*\.toml|Dockerfile)$|\.lock$"
)
_DECLARATIONS = (
    r"(?<![\w./-]){}(?:\[[^\]]*\])? *\(?((?:[=<>~!]=* *\d[\w.*+!]*(?: *, *)?)+|@ *\S+)",  # as pip writes it
    r"""(?m)^{} *= *(?:\{{[^}}\n]*version *= *)?["']([^"'\n]*\d[^"'\n]*)""",  # Poetry and Pipfile
    r'name = "{}"\s+version = "([^"]+)',  # lock files in TOML
    r'"{}": \{{[^{{}}]*"version": "([^"]+)',  # Pipfile.lock
)


class Package(NamedTuple):
    """An installed package: a digest of its files, whether it has compiled code, and the packages that it requires."""

    digest: str
    is_compiled: bool
    requires: list[str]
    is_users: bool  # it was installed from a folder or from git, so it may be the app itself


class Source(NamedTuple):
    """The imports, string constants and names that appear in one Python file."""

    imports: set[str]  # top-level modules
    texts: set[str]  # string constants
    names: set[str]  # attribute names, and the names in `from ... import`
    config_keys: set[str]  # those that the code reads as config["KEY"]


def _libraries() -> list[str]:
    return [folder for folder in sys.path if folder and not is_own(os.path.abspath(folder))]


def is_installed(module: str) -> bool:
    if module in sys.stdlib_module_names or module == "sevenlink":
        return False
    return PathFinder.find_spec(module, _libraries()) is not None


def listing_digest() -> str:
    """Return a digest that changes with Python's version, and when any package is installed, removed or upgraded."""
    names: list[str] = []
    for folder in (each for each in _libraries() if each.endswith("-packages")):
        with suppress(OSError):
            names += [name for name in os.listdir(folder) if not is_skipped(name)]
    return digest([sys.version_info[:3], sorted(set(names))])[:16]


def _distributions(name: str) -> list[Any]:
    """Return the installed distributions with this name, or else those that install a top-level module of this name."""
    from importlib import metadata

    if named := list(metadata.distributions(name=name)):
        return named
    starts = (f"\n{name}/", f"\n{name}.")
    everything = metadata.distributions(path=_libraries()) if is_installed(name) else ()
    records = ((each, f"\n{each.read_text('RECORD')}") for each in everything)
    return [each for each, record in records if any(start in record for start in starts)]


def distributions_of(module: str) -> dict[str, str]:
    """Return the version of each package that provides a top-level module, by the package's name."""
    return {each.name: each.version for each in _distributions(module)}


def _recorded(distribution: Any) -> list[str]:
    """Return the sorted lines of a distribution's RECORD file, without those that depend on where it is installed."""
    lines = (distribution.read_text("RECORD") or "").splitlines()
    return sorted(line for line in lines if "-info/" not in line and ".pyc," not in line and line[:2] != "..")


def version(module: str) -> str:
    """Return the version of the package that provides a top-level module, or "absent".

    For a package installed from a folder or from git, a digest of its files is appended.
    """
    versions = set()
    for each in _distributions(module):
        own = [line for line in _recorded(each) if line.startswith(module)] if each.read_text("direct_url.json") else []
        versions.add(f"{each.version}+{digest(own)[:12]}" if own else each.version)
    return ", ".join(sorted(versions)) or "absent"


def inspect(name: str) -> Package:
    """Describe an installed package. Its digest covers the installer's list of files and any file edited since."""
    distributions, state, paths, requires = _distributions(name), list[Any](), list[str](), list[str]()
    for each in distributions:
        header = (each.read_text("METADATA") or each.read_text("PKG-INFO") or "").partition("\n\n")[0]
        needed = (line for line in re.findall(r"(?m)^Requires-Dist: *(.*)", header) if not re.search("extra *==", line))
        requires += [re.sub(r"[-.]", "_", re.split(r"[^\w.-]", line)[0]).lower() for line in needed]
        lines = _recorded(each)
        state += [header, lines]
        folder = str(each.locate_file(""))
        listed = [f"{folder}/{line.rsplit(',', 2)[0]}" for line in lines]
        installed_at = _changed_at(f"{each._path}/RECORD")
        state += [file_digest(path) for path in listed if _changed_at(path) > installed_at]
        paths += listed
    if not paths and (spec := PathFinder.find_spec(name, _libraries())):  # no installer has recorded it
        inside = (str(path) for top in spec.submodule_search_locations or () for path in sorted(Path(top).rglob("*")))
        paths = [path for path in inside if "__pycache__" not in path] or [spec.origin or ""]
        state += map(file_digest, paths)
    is_compiled = any(path.endswith((".so", ".pyd", ".dll", ".dylib")) for path in paths)
    is_users = any(each.read_text("direct_url.json") for each in distributions)
    return Package(_as_in_memory(name, digest(state)[:16]), is_compiled, requires, is_users)


def _changed_at(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return float("inf")


def _as_in_memory(name: str, on_disk: str) -> str:
    """Return a package's digest `on_disk`, or a mix of old and new digests if it changed after this process loaded it.

    Such a package may be running parts of both versions, so it must match neither.
    """
    module = sys.modules.get(name)
    if module is not None and _as_loaded.get(name, (None, ""))[0] is not module:
        _as_loaded[name] = (module, on_disk)
    loaded = on_disk if module is None else _as_loaded[name][1]
    return on_disk if loaded == on_disk else f"{loaded} then {on_disk}"


def with_dependencies(modules: Iterable[str], known: dict[str, Package], *, without: str = "") -> dict[str, Package]:
    """Return, by name, the installed packages of these modules, and all that those import or require in turn.

    Sevenlink and the package named `without` are left out and not followed. `known` caches inspected packages.
    """
    found: dict[str, Package] = {}
    todo = [name for name in sorted(modules, reverse=True) if name in known or is_installed(name)]
    while todo:
        name = todo.pop()
        if name not in found and name not in ("sevenlink", without):
            found[name] = known[name] = known.get(name) or inspect(name)
            todo += [*found[name].requires, *filter(is_installed, sorted(imports_seen.get(name, set()).copy()))]
    return found


def read_source(path: str) -> Source:
    source = Source(set(), set(), set(), set())
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(parse_python(Path(path).read_bytes())):
            match node:
                case ast.Import():
                    source.imports.update(alias.name.partition(".")[0] for alias in node.names)
                case ast.ImportFrom(module=str(name), level=0):
                    source.imports.add(name.partition(".")[0])
                    source.names.update(alias.name for alias in node.names)
                case ast.Attribute():
                    source.names.add(node.attr)
                case ast.Subscript(ast.Name("config"), ast.Constant(str(key)), ast.Load()):
                    source.config_keys.add(key)
                case ast.Constant(str(text)):
                    source.texts.add(text)
    return source


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def own_modules(top: Path, copy: Path, files: list[str], path: list[str] | None = None) -> set[str]:
    """Return the top-level modules of the installed packages that were built from the user's repository at `top`.

    A package counts if it was installed from there, or if a `pyproject.toml`, `setup.cfg` or `setup.py` in the
    repository declares its name. `copy` is a folder with one commit of the repository, and `files` lists that commit's
    files. `path` is the import path of another interpreter, if that is the one to search. Modules whose names start
    with `_` or `sevenlink` are left out.
    """
    projects = (copy / name for name in files if os.path.basename(name) in _PROJECT_FILES)
    texts = (path.read_text(errors="replace") for path in projects if path.is_file())
    names = {_normal(found[1]) for text in texts if (found := _PROJECT_NAME.search(text))}
    modules: set[str] = set()
    for each in metadata.distributions(path=path or sys.path):
        origin = urlsplit(json.loads(each.read_text("direct_url.json") or "{}").get("url", ""))
        is_from_here = origin.scheme == "file" and Path(os.path.realpath(unquote(origin.path))).is_relative_to(top)
        folder_name = os.path.basename(getattr(each, "_path", ""))  # quicker than parsing every package's metadata
        if is_from_here or _normal(folder_name.partition("-")[0].removesuffix(".egg")) in names:
            modules.update((each.read_text("top_level.txt") or "").split())
            modules.update(path.parts[0].removesuffix(".py") for path in each.files or () if path.suffix == ".py")
    return {name for name in modules if name.isidentifier() and not name.startswith(("_", "sevenlink"))}


def source_folders(modules: Iterable[str], files: list[str]) -> list[str]:
    """Return the folders of a repository from which these top-level modules are imported, given its `files`.

    Each module gives at most one folder. If several fit, a single-file module or a package with an `__init__.py` is
    preferred, and then the folder nearest to the top.
    """
    folders = []
    sources = [name.split("/") for name in files if name.endswith(".py")]
    for module in sorted(modules):
        places = [
            (parts[depth:] not in ([f"{module}.py"], [module, "__init__.py"]), depth, "/".join(parts[:depth]))
            for parts in sources
            for depth, part in enumerate(parts)
            if part in (module, f"{module}.py")
        ]
        folders += [min(places)[2]] if places else []
    return list(dict.fromkeys(folders))


def installed_in(path: list[str]) -> dict[str, str]:
    """Return the version of each package on another interpreter's import path, read from `.dist-info` folder names."""
    folders = (each.stem for entry in reversed(path) for each in sorted(Path(entry).glob("*.dist-info")))
    return {_normal(name): version for name, _, version in (each.rpartition("-") for each in folders)}


def other_version(installed: Mapping[str, str], changed_files: Iterable[str], copy: Path, top: Path) -> str | None:
    """Return a message if an installed package may not have the version that an earlier commit requires, or else None.

    `installed` has the versions by package. `copy` is a folder with the earlier commit's files, and `top` is today's
    checkout. Only the requirements and lock files among `changed_files` are read. A package is reported if its version
    constraint in such a file differs between `copy` and `top`. It is not reported if the file in `copy` pins exactly
    the installed version.
    """
    for name in sorted(filter(declares_packages, changed_files)):
        then, now = (path.read_text(errors="replace") if path.is_file() else "" for path in (copy / name, top / name))
        for package, version in installed.items():
            asked = asked_versions(package, then)
            if asked != asked_versions(package, now) and not is_pinned(package, version, then):
                wanted = clip(", ".join(sorted(asked)), 60) or "no version"
                return f"it uses {package}, of which {version} is installed and its {name} had {wanted}"
    return None


def is_pinned(package: str, version: str, text: str) -> bool:
    """Return whether the text of a requirements or lock file asks for exactly this version of a package."""
    return version in {each.lstrip("=") for each in asked_versions(package, text)}


def required_among(package: str, others: Iterable[str]) -> set[str]:
    """Return those of the `others` that an installed package requires, directly or through further packages."""
    required = set(map(_normal, with_dependencies([package], {package: inspect(package)})))
    return {name for name in others if _normal(name) in required}


def declares_packages(name: str) -> bool:
    """Return whether a file of this name may say which versions of packages a project needs."""
    return bool(_DECLARING.search(name))


def asked_versions(package: str, text: str) -> set[str]:
    """Return the version constraints, such as `==1.2`, that a requirements or lock file's text puts on a package."""
    name = "[-_.]+".join(map(re.escape, _normal(package).split("-")))
    found = (each for pattern in _DECLARATIONS for each in re.findall(pattern.format(name), text, re.IGNORECASE))
    return {each.replace(" ", "").rstrip(",") for each in found}
