"""The installed packages that users' code loads, and their versions."""

import ast
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from sevenlink.core.values import digest
from sevenlink.usercode.places import is_own

# A package is imported once in a process, so what it was seen to import is kept for later runs.
imports_seen: dict[str, set[str]] = defaultdict(set)
_parsed: dict[int, tuple[str, list[str]]] = {}


def is_installed(module: str) -> bool:
    if module in sys.stdlib_module_names or module == "sevenlink":
        return False
    libraries = [folder for folder in sys.path if folder and not is_own(os.path.abspath(folder))]
    return PathFinder.find_spec(module, libraries) is not None


@cache
def _distributions() -> Any:
    from importlib import metadata

    return metadata.packages_distributions()


def _declared(distribution: Any) -> tuple[str, list[str]]:
    """Its version and requirements. Parsing them takes milliseconds, and code may load hundreds of packages."""
    key = hash(text := distribution.read_text("METADATA"))
    if not text or key not in _parsed:
        _parsed[key] = distribution.version, distribution.requires or []
    return _parsed[key]


def package_version(module: str) -> str:
    """The version of what installs a top-level module; for an install from a folder or git, its files' digest too."""
    from importlib import metadata

    found = list(metadata.distributions(name=module)) or [
        each for name in _distributions().get(module, ()) for each in metadata.distributions(name=name)
    ]
    versions = set()
    for each in found:
        files = (each.read_text("direct_url.json") and each.read_text("RECORD")) or ""
        own = sorted(
            line
            for line in files.splitlines()
            if line.startswith(module) and "-info/" not in line and ".pyc," not in line
        )
        version = _declared(each)[0]
        versions.add(f"{version}+{digest(own)[:12]}" if own else version)
    return ", ".join(sorted(versions)) or "absent"


def installed(modules: set[str]) -> dict[str, str]:
    """`package NAME` -> version, for those of these top-level modules that an installed package provides."""
    return {f"package {name}": package_version(name) for name in sorted(modules) if is_installed(name)}


def imported_by(path: str) -> set[str]:
    """The top-level modules that a source file names."""
    try:
        nodes = list(ast.walk(ast.parse(Path(path).read_bytes())))
    except (OSError, SyntaxError, ValueError):
        return set()
    names: list[str] = []
    for node in nodes:
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom(module=str(name), level=0):
                names.append(name)
            case ast.Call(
                ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name)), *_]
            ):
                names.append(name)
    return {name.partition(".")[0] for name in names if name[:1] not in ("", ".")}


def with_dependencies(modules: Iterable[str], done: set[str]) -> dict[str, str]:
    """Name -> version, of the packages behind these modules and of all that they import or require.

    What a package requires counts too, since it may have been loaded before the run. It skips, and adds to, `done`.
    """
    versions, todo = {}, [(name, True) for name in modules]
    while todo:
        name, is_module = todo.pop()
        if name in done or (is_module and not is_installed(name)):
            continue
        done.add(name)
        todo += [(each, True) for each in imports_seen.get(name, set()).copy()]
        found = _named(name)
        if not found and is_module:
            todo += [(_plain(each), False) for each in _distributions().get(name, ())]
        if found and name != "sevenlink":
            versions[name] = package_version(name)
            required = (line for each in found for line in _declared(each)[1] if not re.search(r"extra *==", line))
            todo += [(_plain(line), False) for line in required]
    return versions


def _named(name: str) -> list[Any]:
    from importlib import metadata

    return list(metadata.distributions(name=name)) if name else []


def _plain(requirement: str) -> str:
    return re.sub(r"[-.]", "_", re.split(r"[^\w.-]", requirement)[0]).lower()
