"""Says where a run came from: who asked for it, and whether its files were those of the commit."""

import getpass
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sevenlink.core.git import GitState
from sevenlink.core.secrets import redact
from sevenlink.core.values import clip, storable
from sevenlink.engine.job import Job, about_checkout
from sevenlink.store.nodes import Node
from sevenlink.usercode.files import is_skipped
from sevenlink.usercode.footprint import PROCESS
from sevenlink.usercode.places import is_our_report, own_output_files

# The variables in which GitHub Actions, GitLab CI and Jenkins name the person and the job.
_PERSON = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_JOB = ("CI_JOB_URL", "BUILD_URL")
_GITHUB_JOB = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}"


def requester() -> str:
    """Return who or what runs this command, as its environment says: SEVENLINK_REQUESTED_BY, or a user and a CI job."""
    person, job = (next(filter(None, map(os.environ.get, names)), None) for names in (_PERSON, _JOB))
    with suppress(KeyError):
        job = job or _GITHUB_JOB.format_map(os.environ)
    with suppress(KeyError, OSError):  # a container's user may have no name
        person = person or getpass.getuser()
    named = os.environ.get("SEVENLINK_REQUESTED_BY") or " in ".join(filter(None, [person or "unknown", job]))
    return clip(storable(redact(named)), 300)


def untracked_among(paths: Iterable[str], untracked: Iterable[str]) -> list[str]:
    """Return the files among `paths` that git lists as untracked, either by themselves or by a folder above them."""
    listed = set(untracked)
    real = {os.path.realpath(path) for path in paths} | set(paths) if listed else set()
    return sorted(
        path
        for path in real
        if not listed.isdisjoint([path, *map(str, Path(path).parents)]) and _is_content(path) and os.path.isfile(path)
    )


def _is_content(path: str) -> bool:
    return not (any(map(is_skipped, Path(path).parts)) or path in own_output_files() or is_our_report(Path(path)))


def with_files_read(job: Job, nodes: Mapping[str, Node]) -> tuple[Job, list[str]]:
    """Mark the job as dirty if it read a file that git neither tracks nor ignores. Return those files too.

    A process that users' code starts is not watched, so it is taken to have read them all.
    """
    git = job.provenance.get("git")
    if not (git and job.untracked and job.suite):
        return job, []
    codes = [stage.code for stage in (*job.stages.values(), *job.scorers.values()) if stage.code]
    footprints = [vars(code.footprint()) for code in codes]
    footprints += [each for node in nodes.values() for each in node.footprints.values()]
    used = (name.removeprefix("file ") for each in footprints for name in each["used"] if name.startswith("file "))
    read = untracked_among(
        [*job.named_files, *(os.path.normpath(job.suite.root / name) for name in used)], job.untracked
    )
    if not read and any(PROCESS in each["unseen"] for each in footprints):
        read = sorted(filter(_is_content, job.untracked))
    if not read:
        return job, []
    changed = GitState(commit=git["commit"], dirty=True)
    return job.adding(provenance={"git": changed}, about=about_checkout(changed)), read
