"""Find the installed copies of a repository's own packages, and the versions that it asks for of other packages."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sevenlink.core.values import clip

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


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def own_modules(top: Path, copy: Path, files: list[str], path: list[str] | None = None) -> set[str]:
    """Return the top-level modules of the installed packages that were made from the repository at `top`.

    `copy` holds a commit of it, whose files are `files`. A package is the repository's if it was installed from there,
    or if a project in the repository has its name. `path` is the import path of another interpreter.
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
    """Return the folders from which these top-level modules are imported, given a repository's files.

    Of several places, a package with an `__init__.py` or a module goes first, and then the one nearest to the top.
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
    """Return the version of each package on another interpreter's import path, judging by the installer's folders."""
    folders = (each.stem for entry in reversed(path) for each in sorted(Path(entry).glob("*.dist-info")))
    return {_normal(name): version for name, _, version in (each.rpartition("-") for each in folders)}


def other_version(installed: Mapping[str, str], changed_files: Iterable[str], copy: Path, top: Path) -> str | None:
    """Return why an installed package is not the one that an earlier commit in `copy` asked for, or None."""
    for name in sorted(filter(declares_packages, changed_files)):
        then, now = (path.read_text(errors="replace") if path.is_file() else "" for path in (copy / name, top / name))
        for package, version in installed.items():
            asked = asked_versions(package, then)
            is_as_pinned = version in {each.lstrip("=") for each in asked}
            if asked != asked_versions(package, now) and not is_as_pinned:
                wanted = clip(", ".join(sorted(asked)), 60) or "no version"
                return f"it uses {package}, of which {version} is installed and its {name} had {wanted}"
    return None


def declares_packages(name: str) -> bool:
    """Return whether a file of this name may say which versions of packages a project needs."""
    return bool(_DECLARING.search(name))


def asked_versions(package: str, text: str) -> set[str]:
    """Return what a requirements file, a project file or a lock file asks of a package's version, such as `==1.2`."""
    name = "[-_.]+".join(map(re.escape, _normal(package).split("-")))
    found = (each for pattern in _DECLARATIONS for each in re.findall(pattern.format(name), text, re.IGNORECASE))
    return {each.replace(" ", "").rstrip(",") for each in found}
