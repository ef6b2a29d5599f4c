"""Tell which of a repository's files can affect a run, and read the suite file of an earlier commit."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sevenlink.calls.stage import files_of
from sevenlink.core.git import (
    GitError,
    earlier_name,
    files_changed_since,
    git,
    git_listing,
    top_folder,
)
from sevenlink.core.values import digest
from sevenlink.engine.job import Job
from sevenlink.engine.reuse import is_within
from sevenlink.suite.models import Suite
from sevenlink.usercode.footprint import state_of
from sevenlink.usercode.project import matching_paths

NO_BEHAVIOUR = re.compile(r"(^|/)(__pycache__|docs|tests?|\.github)/|(^|/)(README|CHANGELOG|LICENSE)[^/]*$")
# These files set variables and start services, as a CI workflow does.
JOB_FILE = re.compile(
    r"(^|/)(\.env|\.gitlab-ci|Makefile|Dockerfile|Jenkinsfile)|\.(env|sh)$"
    r"|(\.github/|\.circleci/|compose|pipelines).*\.ya?ml$"
)


def own_files(suite: Suite) -> list[str]:
    """Return the paths of the suite file, its policy file and its dataset, leaving out any that is not a local file."""
    dataset = suite.dataset.path if suite.dataset.path and "://" not in suite.dataset.path else None
    return [os.path.normpath(suite.root / each) for each in (suite.file, suite._policy_file, dataset) if each]


def change_nothing(job: Job, top: Path, names: list[str]) -> bool:
    """Return whether all these files are documentation, tests or workflows, and no part of the suite or its system."""
    own = [*job.named_files, *files_of([*job.stages.values(), *job.scorers.values()])]
    return all(map(NO_BEHAVIOUR.search, names)) and not among(job.declared().root, own, top, names)


def with_tracked_files(job: Job) -> Job:
    """Return the job with digests of the repository, so that no answer from before a change is reused for that change.

    `jobs` covers workflows and scripts, and `others` the files that may build a service. Tests, READMEs and the files
    of the suite and its evaluators are left out, but not `docs`, which a service may search. A workflow may start a
    declared service in another way, so `jobs` counts for its replies too. The job is unchanged outside git.
    """
    try:
        top = top_folder(job.declared().root)
        lines = (line.split("\t", 1) for line in git_listing(top, "ls-files", "-z", "--stage"))
        states = {name: state for state, name in lines}
        states |= {name: state_of("file", str(top / name)) for name in files_changed_since(top, "HEAD")}
    except GitError:
        return job
    named = (*job.named_files, *files_of(job.scorers.values()))
    own = {os.path.relpath(job.declared().root / each, top) for each in named}
    inert = {name for name in states if NO_BEHAVIOUR.search(name) and "docs/" not in name}
    jobs = digest([each for each in states.items() if JOB_FILE.search(each[0])])
    others = digest([each for each in states.items() if each[0] not in own and each[0] not in inert])
    stages = {
        name: replace(stage, service=stage.service and digest([stage.service, jobs]))
        for name, stage in job.stages.items()
    }
    return replace(job, tracked={"jobs": jobs, "others": others}, stages=stages)


def suite_at(job: Job, top: Path, commit: str) -> str:
    """Return the text of the job's suite file at a commit, or an empty string if that commit has no such file."""
    file = job.declared().file
    with suppress(GitError):
        if file and file.is_relative_to(top):
            return text_at(top, commit, earlier_name(top, commit, str(file.relative_to(top))))
    return ""


def text_at(top: Path, commit: str, name: str) -> str:
    """Return the text of a file at a commit, or an empty string if that commit has no such file."""
    with suppress(GitError):
        return git(top, "cat-file", "blob", f"{commit}:{name}")
    return ""


def declared_name(text: str) -> str | None:
    """Return the `name` in the text of a suite file, which is not parsed since it may be of an earlier release."""
    found = re.search(r"""(?m)^name: *["']?(.+?)["']? *(#.*)?$""", text)
    return found[1] if found else None


def files_between(top: Path, earlier: str, later: str) -> list[str]:
    return git_listing(top, "diff-tree", "-r", "-z", "--name-only", earlier, later)


def among(root: Path, patterns: Iterable[str], top: Path, names: Iterable[str]) -> set[str]:
    """Return the files in `names` that match one of `patterns`, which are files, folders or globs.

    The patterns are relative to the folder `root`, and the names to `top`. The files need not exist any more.
    """
    places = {place.resolve() for each in patterns for place in (root / each, *matching_paths(root, each))}
    return {name for name in names if any(is_within(str(top / name), str(place)) for place in places)}
