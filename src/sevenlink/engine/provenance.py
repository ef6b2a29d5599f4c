"""Find out where a run came from: who asked for it, where its suite file is, and whether it read untracked files.

Local paths go only into the store's register of runs. They are no part of a fingerprint or of a bundle.
"""

import getpass
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sevenlink.core.credentials import is_secret
from sevenlink.core.display import clip
from sevenlink.core.git import GitError, GitState, files_changed_since, top_folder
from sevenlink.core.secrets import may_be_secret, redact
from sevenlink.core.values import storable
from sevenlink.engine.job import GitBaseline, Job, about_checkout
from sevenlink.engine.reuse import short_digests
from sevenlink.engine.state import RunState
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.models import Suite
from sevenlink.usercode.files import TooLarge, is_skipped, manifest
from sevenlink.usercode.footprint import NATIVE, PROCESS
from sevenlink.usercode.packages import read_source
from sevenlink.usercode.places import BOOKKEEPING, is_our_report, own_output_files
from sevenlink.usercode.project import matching_paths

# The variables in which GitHub Actions, GitLab CI and Jenkins name the person and the job.
_PERSON = ("GITHUB_TRIGGERING_ACTOR", "GITHUB_ACTOR", "GITLAB_USER_LOGIN")
_JOB = ("CI_JOB_URL", "BUILD_URL")
_GITHUB_JOB = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}"


def requester() -> str:
    """Return the name of who or what runs this command: SEVENLINK_REQUESTED_BY, or else the user and any CI job."""
    person, job = (next(filter(None, map(os.environ.get, names)), None) for names in (_PERSON, _JOB))
    with suppress(KeyError):
        job = job or _GITHUB_JOB.format_map(os.environ)
    with suppress(KeyError, OSError):  # a container's user may have no name
        person = person or getpass.getuser()
    named = os.environ.get("SEVENLINK_REQUESTED_BY") or " in ".join(filter(None, [person or "unknown", job]))
    return clip(storable(redact(named)), 300)


def untracked_among(paths: Iterable[str], untracked: Iterable[str]) -> list[str]:
    """Return the files among `paths` that git lists as untracked, either by themselves or by a folder above them.

    `untracked` is git's list. Caches, Sevenlink's own reports and output files, and paths that are no file are left
    out.
    """
    listed = set(untracked)
    real = {os.path.realpath(path) for path in paths} | set(paths) if listed else set()
    return sorted(
        path
        for path in real
        if not listed.isdisjoint([path, *map(str, Path(path).parents)]) and _is_content(path) and os.path.isfile(path)
    )


def _is_content(path: str) -> bool:
    return not (any(map(is_skipped, Path(path).parts)) or path in own_output_files() or is_our_report(Path(path)))


def _named_in(texts: set[str], paths: Iterable[str], root: Path) -> list[str]:
    """Return the files in `paths` that a string in `texts` mentions.

    A string mentions `data/v2/index.bin` if it contains `index.bin`, or has `data` or `v2` as a part of a path. The
    names of `root` and of the folders above `root` do not count. Caches and Sevenlink's own reports and output files
    are never returned.
    """
    joined, parts = "\0".join(texts), {part for text in texts for part in text.split("/")}

    def is_named(path: Path) -> bool:
        return path.name in joined or any(each.name in parts for each in path.parents if not root.is_relative_to(each))

    return sorted(path for path in paths if is_named(Path(path)) and _is_content(path))


def with_files_read(job: Job, nodes: Mapping[str, Node]) -> tuple[Job, list[str]]:
    """Return the job, marked as having uncommitted changes if it read untracked files, and a list of those files.

    The files that the suite names count as read, and files that git ignores never count. A process that users' code
    starts is not watched, so it is assumed to have read all untracked files. A compiled package is assumed to have read
    those that the code or the system's settings name.
    """
    git = job.provenance.get("git")
    if not (git and job.untracked and job.suite):
        return job, []
    codes = [stage.code for stage in (*job.stages.values(), *job.scorers.values()) if stage.code]
    footprints = [vars(code.footprint()) for code in codes]
    footprints += [each for node in nodes.values() for each in node.footprints.values()]
    used = (name.removeprefix("file ") for each in footprints for name in each["used"] if name.startswith("file "))
    files = [os.path.normpath(job.suite.root / name) for name in used]
    read = untracked_among([*job.named_files, *files], job.untracked)
    if not read and any(PROCESS in each["unseen"] for each in footprints):
        read = sorted(filter(_is_content, job.untracked))
    elif not read and any(NATIVE in each["unseen"] for each in footprints):
        texts = {text for file in set(files) if file.endswith(".py") for text in read_source(file).texts}
        texts.update(json.dumps(job.suite.system.config, ensure_ascii=False, default=str).split('"'))
        read = _named_in(texts, job.untracked, job.suite.root)
    if not read:
        return job, []
    changed = GitState(commit=git["commit"], dirty=True)
    return job.adding(provenance={"git": changed}, about=about_checkout(changed)), read


def _base_folder(store: Store) -> Path:
    """Return the folder relative to which the suite file's path is stored: a local store, or the working directory.

    A local store usually moves with its checkout. A remote store is used from the same folder of any checkout.
    """
    return Path(store.location if store.is_local else ".").resolve()


def checkout(job: Job, nodes: Mapping[str, Node], state: RunState, untracked: list[str]) -> dict[str, Any]:
    """Return the facts about a run's local files that are saved in the store's register of runs.

    The facts are the suite file's path, the names of the overridden settings, the files that users' code used, and any
    commit that was to be run as the baseline. A run of a commit with no uncommitted changes also saves digests of its
    environment variables and of the system's `shared_files`. A run with such changes saves the name of one changed
    file. `untracked` are the untracked files that the run read.
    """
    file = job.suite and job.suite.file
    footprints = [each for node in nodes.values() for each in node.footprints.values()]
    touched = {name for each in footprints for name in (*each["touched"], *each["unrelated"])}
    return {
        "suite_file": file and os.path.relpath(file, _base_folder(job.store)),
        "overridden": job.suite._overridden if job.suite else [],
        "touched": sorted(touched | state.others_files),
        "used": {link: {name: each["used"] for name, each in node.footprints.items()} for link, node in nodes.items()},
        **_baseline_commit(job),
        **_outside_git(job),
        **_one_uncommitted_file(job, untracked),
    }


def _baseline_commit(job: Job) -> dict[str, Any]:
    live = job.live_baseline
    if not isinstance(live, GitBaseline):
        return {}
    return {"baseline_commit": live.commit, "is_of_change": not live.stands_in_for_last_allowed}


def _one_uncommitted_file(job: Job, untracked: list[str]) -> dict[str, str | None]:
    """Return the name of a file in which the run differed from its commit, under `uncommitted`, or else `{}`."""
    if job.suite and job.about.get("dirty") and (commit := job.about.get("commit")):
        with suppress(GitError):
            top = top_folder(job.suite.root)
            names = files_changed_since(top, commit) or [os.path.relpath(path, top) for path in untracked]
            return {"uncommitted": min(map(storable, names), default=None)}
    return {}


def _outside_git(job: Job) -> dict[str, Any]:
    """Return digests of the run's environment variables and of its system's `shared_files`.

    Git holds neither, so a later run that has this commit as its baseline compares them with its own. The result is
    `{}` for a job without a suite or a commit, or with uncommitted changes.
    """
    if not (job.suite and job.about.get("commit")) or job.about.get("dirty"):
        return {}
    return {"variables": short_digests(settings_in_environment(job)), "shared_files": shared_files_digest(job.suite)}


def settings_in_environment(job: Job) -> dict[str, str]:
    """Return the job's environment variables, without secrets and those of the shell, Prefect and Sevenlink."""
    return {
        name: value
        for name, value in job.environment.items()
        if not (BOOKKEEPING.fullmatch(name) or is_secret(name, value) or may_be_secret(name, value))
    }


def shared_files_digest(suite: Suite) -> str | None:
    """Return a digest of the system's `shared_files`, or None if there are none, or too many to hash."""
    if paths := [str(path) for each in suite.system.shared_files for path in matching_paths(suite.root, each)]:
        with suppress(TooLarge):
            return manifest(suite.root, paths, set()).digest
    return None


def suite_file(store: Store, noted: dict[str, Any]) -> Path | None:
    """Return the path of a stored run's suite file, or None for a suite that was declared in Python.

    `noted` is what `checkout` returned for that run.
    """
    return Path(os.path.normpath(_base_folder(store) / noted["suite_file"])) if noted["suite_file"] else None
