"""A footprint records what a stage's answers depend on besides its settings. It is stored with the answers."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sevenlink.core.secrets import variable_for_digest
from sevenlink.core.values import digest
from sevenlink.usercode import packages
from sevenlink.usercode.files import ABSENT, file_digest, is_skipped

# The ways in which code can depend on something that no cache key covers.
CONNECTION, PROCESS, CLOCK, NATIVE = "connection", "process", "clock", "native"
SERVICE = "service"  # a connection to anything but a model that is known to be no part of the project
BACKEND = "backend"  # a connection to a SERVICE that was seen to be no model request


@dataclass
class Footprint:
    """The files, packages, variables and secrets that a stage's answers depend on, with their state at the time.

    Paths in `used` are relative to the suite's folder. Paths in `touched` and `unrelated` are relative to the top
    folder of the project.
    """

    secrets: str = ""  # a short digest of the settings that are stored masked
    environment: str = ""  # a digest of all variables that count
    variables: dict[str, str] = field(default_factory=dict)  # a short digest of each, to name any that changed
    installed: str = ""  # a digest of the list of installed packages
    project: str = ""  # a digest of the project's files
    manifest: str = ""  # where the store has the digest of each of those files
    tracked: dict[str, str] = field(default_factory=dict)  # the `Job.tracked` of the run

    # What Python was seen to use: "KIND NAME" -> [its state and, outside the project, its absolute path].
    used: dict[str, list[str]] = field(default_factory=dict)
    opened: dict[str, str] = field(default_factory=dict)  # the entries that also go into the fingerprint
    touched: list[str] = field(default_factory=list)  # the project's files that the code read or wrote
    unrelated: list[str] = field(default_factory=list)  # logs, reports and the suite's own files
    unseen: dict[str, str] = field(default_factory=dict)  # a phrase for each unwatched dependency, such as CLOCK
    gap: str | None = None  # why a model call of these answers may have gone unseen

    crashed: list[str] = field(default_factory=list)  # the keys of the calls that gave an error which was no outage
    oldest: float | None = None  # for a cached pipeline step, when its oldest answer was made

    def add(self, other: Self) -> None:
        """Add the used files, packages and unwatched dependencies from other calls of the same stage to this footprint.

        The other's `gap` is taken if this one has none. The digests of the secrets, the environment, the list of
        installed packages and the project stay as they are, as do the crashed calls and the time of the oldest answer.
        """
        self.used |= other.used
        self.opened |= other.opened
        self.unseen = other.unseen | self.unseen
        self.gap = self.gap or other.gap
        self.touched = sorted({*self.touched, *other.touched})
        self.unrelated = sorted({*self.unrelated, *other.unrelated})


def state_of(kind: str, subject: str) -> str:
    """Return a string that changes when a file, folder, path, package or environment variable changes.

    `kind` says which of these `subject` names. The string is a digest of a file's content, a folder's names, a
    package's files or a variable's value. For the kind "path" it is only a link's target, a file's size, or whether the
    path exists. A path in `subject` must be absolute.
    """
    match kind:
        case "file":
            return file_digest(subject)
        case "folder":
            try:
                return digest(sorted(name for name in os.listdir(subject) if not is_skipped(name)))
            except OSError:
                return ABSENT
        case "path" if os.path.islink(subject):
            return f"link to {os.path.relpath(os.path.realpath(subject), os.path.realpath(os.path.dirname(subject)))}"
        case "path" if os.path.isfile(subject):
            return f"{os.path.getsize(subject)} bytes"
        case "path":
            return "present" if os.path.exists(subject) else ABSENT
        case "package":
            return packages.inspect(subject).digest
        case _:
            value = os.environ.get(subject)
            return digest([subject, value and variable_for_digest(subject, value)])[:8]


def changes(used: Mapping[str, list[str]], root: Path, first_seen: Mapping[str, list[str]]) -> Iterator[str]:
    """Yield the names of the files, folders, packages and variables in `used` that have changed since it was recorded.

    `used` is a Footprint's field of that name, and its paths are relative to `root`. `first_seen` has the states that
    this run's code saw when it first used each thing. They are compared in place of the present states, because the
    code may itself have written to a file since.
    """
    for name, (then, *elsewhere) in used.items():
        kind, _, subject = name.partition(" ")
        if name in first_seen:
            now = {first_seen[name][0]}
        elif kind == "working":
            now = {working_directory(root)}
        elif kind in ("package", "variable"):
            now = {state_of(kind, subject)}
        else:
            # In another checkout, a path outside the project may be meant relative to the suite, or as it was.
            places = {os.path.normpath(root / subject), *elsewhere}
            now = {state_of(kind, place) for place in places if os.path.lexists(place)} or {ABSENT}
        if now != {then}:
            yield name


def working_directory(root: Path) -> str:
    """Return the working directory as a footprint records it.

    The path is relative to the suite's folder `root` if either contains the other, so that it is the same in another
    checkout.
    """
    here = Path.cwd()
    return os.path.relpath(here, root) if here.is_relative_to(root) or root.is_relative_to(here) else str(here)
