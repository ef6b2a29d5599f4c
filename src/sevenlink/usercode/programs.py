"""Users' code that runs in another process, and what must hold for an earlier commit's to be run as it was."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from sevenlink.errors import ConfigError
from sevenlink.usercode import own_packages, watching
from sevenlink.usercode.code import Code, Earlier, Project
from sevenlink.usercode.files import file_digest
from sevenlink.usercode.footprint import PROCESS, Footprint

_DECLARES_NODE_PACKAGES = re.compile(r"(^|/)(package(-lock)?\.json|pnpm-lock\.yaml|bun\.lockb)$")
_BUILD_ADVICE = "Give `system.build` the command that installs its own"


class Program(Code):
    """Code that cannot be watched from here, and so is never self-contained. `way` and `why` say so in its footprint.

    Whoever starts it tells its `watcher` what it is known to use.
    """

    def __init__(self, project: Project, executable: str, way: str, why: str) -> None:
        self.project, self.root, self.is_object, self.entry_file = project, project.root, False, ""
        self.watcher, self._executable = watching.Watcher(), executable
        self.parts, self._described, self._own_folders = {}, {}, [project.folder]
        self.watcher.unseen[way] = why
        project.learn_credentials()
        project.codes[id(self)] = self

    def take_fingerprint(self) -> None:
        """Make the files that it has used so far a part of its fingerprint."""
        self.parts = self._used().opened

    @contextmanager
    def active(self) -> Iterator[None]:
        self.project.manifests.clear()  # the calls may write files that a later stage reads
        yield

    def calling(self) -> AbstractContextManager[None]:
        return nullcontext()

    def footprint(self) -> Footprint:
        footprint = self._beyond_fingerprint()
        footprint.unseen = dict(self.watcher.unseen)
        footprint.used[f"program {os.path.basename(self._executable)}"] = [file_digest(self._executable)]
        # The reuse rule leaves out the modules that the suite names for other code, and a process could run those too.
        others = [each.entry_file for each in self.project.codes.values()] if PROCESS in footprint.unseen else []
        for path in filter(None, others):
            footprint.used[f"file {os.path.relpath(path, self.root)}"] = [file_digest(path)]
        return footprint

    def _compiled(self) -> dict[str, str]:
        return {}

    def _packages_of(self, path: str) -> dict[str, str]:
        return {}  # those that are installed here are not its own


def check_has_own_packages(earlier: Earlier) -> None:
    """Refuse to run an earlier commit's program with today's packages, if the project now asks for others."""
    for name in () if earlier.is_built else sorted(earlier.changed_files):
        if own_packages.declares_packages(name) or _DECLARES_NODE_PACKAGES.search(name):
            raise ConfigError("other_packages", f"{name} changed, and its packages are today's. {_BUILD_ADVICE}")


def check_versions(earlier: Earlier, installed: Mapping[str, str]) -> None:
    """Refuse an earlier commit's code if one of these packages is in another version than it asked for."""
    if why := own_packages.other_version(installed, earlier.changed_files, earlier.folder, earlier.top):
        raise ConfigError("other_packages", f"{why}. {_BUILD_ADVICE}")
