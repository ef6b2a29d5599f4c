"""Traces: what users' code was seen to depend on, and whether that is still as it was."""

import hashlib
import os
from collections.abc import Callable, Container, Iterable
from fnmatch import fnmatch
from pathlib import Path

from sevenlink.core.secrets import is_credential
from sevenlink.core.values import digest
from sevenlink.usercode import packages, variables

Traces = dict[str, list[str]]
"""What was used -> [its digest, version or state, and, outside the project, where it is].

| Name                 | What the code did                                                                     |
|----------------------|---------------------------------------------------------------------------------------|
| `file PATH`          | read it                                                                               |
| `folder PATH`        | listed it                                                                             |
| `matches PATTERN`    | listed a folder through a glob pattern; `subfolders PATH` if that went deeper         |
| `path PATH`          | looked for it in vain, or followed it as a link                                       |
| `directory .`        | read a relative path, so the working directory counts                                 |
| `package NAME`       | imported it; `module NAME` if that failed                                             |
| `variable NAME`      | read it from the environment; `variables NAME` for all that begin so                  |
| `remote WHAT`        | opened a network connection or started a process, so that its results age             |
| `state PATH`         | read and wrote it. Its digest would never hold, so it is kept only to be warned of.   |
| `process .`          | was imported before its file was edited, so that only this process has such code      |

A name that begins with ALSO decides on reuse, but is no part of a fingerprint: whether it is seen depends on the
machine, or on what the process had loaded. One that begins with PER_CASE is a file of single cases: see case_files.py.
"""

ALSO, PER_CASE = "also ", "case "
COMPLETE = f"{ALSO}format 2"  # traces without it were made when less was watched
INCOMPLETE = "some cached results lack part of their traces, as those of an earlier release do"
PRESENT = "present"  # which is not traced: such a path matters only if it is read, and may be the code's own

_PROCESS = os.urandom(8).hex()


def split(name: str) -> tuple[str, str]:
    """A trace's kind, and its path or name."""
    kind, _, subject = name.removeprefix(ALSO).removeprefix(PER_CASE).partition(" ")
    return kind, subject


def file_digest(path: str | Path) -> str:
    try:
        if not os.path.isfile(path):
            return "absent"
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _content_digest(path: str | Path) -> str:
    """Like `file_digest`, but a credential may rotate, and an empty side file of SQLite is as good as none."""
    name = os.path.basename(path)
    try:
        if name.endswith("-wal") and not os.path.getsize(path):
            return "absent"
        if variables.is_env_file(name):
            return hashlib.sha256(variables.without_credential_lines(Path(path).read_bytes())).hexdigest()
        is_small = "." not in name[1:] and os.path.isfile(path) and os.path.getsize(path) < variables.LARGEST_KEY_FILE
        if is_small and is_credential(name, Path(path).read_text("latin-1")):
            return "a credential"
    except OSError:
        pass  # `file_digest` says why
    return file_digest(path)


def _names(folder: str | Path, *, hidden: bool = False) -> list[str]:
    try:
        names = os.listdir(folder)
    except OSError:
        return []
    return sorted(name for name in names if (hidden or not name.startswith(".")) and name != "__pycache__")


def _matches(path: str | Path) -> str:
    folder, pattern = os.path.split(path)
    return digest([name for name in _names(folder, hidden=pattern.startswith(".")) if fnmatch(name, pattern)])


def _presence(path: str | Path) -> str:
    if os.path.islink(path):
        return f"link to {os.path.relpath(os.path.realpath(path), os.path.realpath(os.path.dirname(path)))}"
    return PRESENT if os.path.exists(path) else "absent"


BY_PATH: dict[str, Callable[[str | Path], str]] = {
    "file": _content_digest,
    "folder": lambda path: digest(_names(path)),
    "matches": _matches,
    "subfolders": lambda path: digest([name for name in _names(path) if os.path.isdir(os.path.join(path, name))]),
    "path": _presence,
    "directory": lambda root: Path(os.path.relpath(os.getcwd(), root)).as_posix(),
}
BY_NAME: dict[str, Callable[[str], str]] = {
    "package": packages.package_version,
    "module": lambda name: PRESENT if packages.is_installed(name) else "absent",
    "variable": variables.variable_digest,
    "variables": variables.family_digest,
    "process": lambda _: _PROCESS,
}


def changed(traces: Traces, root: Path, memo: dict[str, str]) -> list[str]:
    """The names of the traces that no longer hold. `memo` keeps digests between calls."""
    for name, (_, *elsewhere) in traces.items():
        if name not in memo:
            kind, subject = split(name)
            if kind in BY_PATH:
                path = root / subject
                is_there = not elsewhere or (path.parent if kind == "matches" else path).exists()
                memo[name] = BY_PATH[kind](path if is_there else elsewhere[0])
            else:
                memo[name] = BY_NAME[kind](subject) if kind in BY_NAME else ""
    return [name for name, (then, *_) in traces.items() if memo[name] != then]


def reasons(stale: Iterable[str]) -> Iterable[str]:
    """Changed traces, as `plan` gives them."""
    words = {"variable": "environment variable", "variables": "environment variable", "matches": "files matching"}
    for kind, subject in map(split, stale):
        is_edited = kind == "process"
        yield "a file was edited after its import" if is_edited else f"{words.get(kind, kind)} {subject} changed"


def remote(traces: Traces) -> list[str]:
    """Through what the code reached beyond its process."""
    return [each for each in ("a network connection", "a process") if f"{ALSO}remote {each}" in traces]


def _label(name: str, trace: list[str]) -> str:
    name = name.removeprefix(PER_CASE)
    return f"{name.partition(' ')[0]} .../{os.path.basename(name)}" if trace[1:] else name


def unwatched(traces: Traces, parts: Container[str]) -> list[str]:
    """The files that the code read and wrote, and that no part of its fingerprint covers."""
    paths = (_label(name, trace).removeprefix("state ") for name, trace in traces.items() if name.startswith("state "))
    return sorted({path for path in paths if f"file {path}" not in parts and f"declared file {path}" not in parts})


def as_parts(traces: Traces) -> dict[str, str]:
    """Traces as parts of a fingerprint, which holds nothing that depends on where the checkout is."""
    parts: dict[str, str] = {}
    for name, trace in sorted(traces.items(), key=lambda trace: trace[1][0]):
        is_repeated = name.startswith(PER_CASE) and name.removeprefix(PER_CASE) in traces
        if not name.startswith(("state ", ALSO)) and not is_repeated:
            label = _label(name, trace)
            parts[label] = parts.get(label, "") + trace[0]
    return parts
