"""Runs git to answer questions about a checkout, such as its commit and whether its files have changed."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from sevenlink.core.secrets import public_url, redact, without_credentials
from sevenlink.core.values import is_switched_on
from sevenlink.errors import ConfigError

HASH = re.compile(r"[0-9a-f]{7,64}", re.IGNORECASE)
_CI_VARIABLES = ("CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION")
_CI_REASONS = ("GITHUB_EVENT_NAME", "CI_PIPELINE_SOURCE", "BUILD_REASON", "BUILDKITE_SOURCE")


class GitError(Exception):
    """Raised when git is not installed, fails or takes too long. The message is git's own, without credentials."""


def git(folder: Path, *arguments: str, timeout_s: float = 30, variables: dict[str, str] | None = None) -> str:
    """Run a git command in `folder` and return its standard output, stripped. Raise GitError if it fails.

    `variables` are added to its environment. Git is not allowed to ask for a password.
    """
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env=os.environ | {"GIT_TERMINAL_PROMPT": "0"} | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git did not finish within {timeout_s:g} s") from None
    except (OSError, ValueError) as error:
        raise GitError(f"git cannot be run: {error}") from None
    if done.returncode:
        raise GitError(redact(without_credentials("message", " ".join(done.stderr.split()))))
    return done.stdout.strip()


def git_listing(folder: Path, *arguments: str) -> list[str]:
    """Run a git command whose arguments include `-z`, and return the entries that it prints."""
    return [entry for entry in git(folder, *arguments, timeout_s=900).split("\0") if entry]


def resolved(folder: Path, name: str) -> str | None:
    """Return the full hash of the commit that a name such as a branch or tag stands for, or None if there is none."""
    with suppress(GitError):
        return git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return None


def descends(folder: Path, commit: str, ancestor: str) -> bool:
    """Return whether the repository shows that `commit` is `ancestor` or descends from it."""
    with suppress(GitError):
        git(folder, "merge-base", "--is-ancestor", "--end-of-options", ancestor, commit)
        return True
    return False


def is_shallow(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository") == "true"


def shallow_error(consequence: str) -> ConfigError:
    command = "git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'"
    advice = f"Run `{command}`, or give actions/checkout `fetch-depth: 0`."
    return ConfigError("shallow_clone", f"the clone is shallow, so {consequence}. {advice}")


def not_checked_out_error(version: str, named: str, checked_out: str, advice: str) -> ConfigError:
    """Return the ConfigError for a system's version that names a commit other than the one that is checked out.

    `named` is the commit that `version` stands for, and `advice` ends the message.
    """
    problem = f"the version {version} is the commit {named:.12}, and {checked_out:.12} is checked out, so nothing ran"
    return ConfigError("version_not_checked_out", f"{problem}. {advice}")


class GitState(TypedDict):
    """The commit that is checked out, and whether the checkout is dirty.

    It is dirty if a tracked file differs from the commit, or if the run read an untracked file.
    """

    commit: str | None
    dirty: bool


def git_state(folder: Path) -> GitState | None:
    """Return the checked-out commit and whether a tracked file differs from it, or None outside a repository."""
    try:
        lines = git(folder, "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno").splitlines()
    except GitError:
        return None
    commit, is_dirty = lines[0].split()[-1], any(line[:1] != "#" for line in lines)
    return {"commit": None if commit == "(initial)" else commit, "dirty": is_dirty or _has_overlooked_change(folder)}


def _has_overlooked_change(folder: Path) -> bool:
    """Return whether the checkout has a changed file that `git status` does not report.

    Git skips the files that are marked assume-unchanged or skip-worktree, so those are compared here. The result is
    also True if git fails.
    """
    try:
        for entry in git(folder, "ls-files", "--stage", "-v", "-z", ":/").split("\0"):
            about, _, name = entry.partition("\t")
            is_marked = about[:1] in ("h", "s", "S") and about.split()[1].startswith("100")  # the mode of a plain file
            if is_marked and (folder / name).is_file() and git(folder, "hash-object", "--", name) != about.split()[2]:
                return True
    except GitError:
        return True
    return False


def top_folder(folder: Path) -> Path:
    """Return the top folder of the git checkout that contains `folder`."""
    return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()


def untracked_files(folder: Path) -> frozenset[str]:
    """Return the absolute paths of the checkout's files that git neither tracks nor ignores."""
    top = top_folder(folder)
    listed = git(top, "ls-files", "--others", "--exclude-standard", "-z", timeout_s=120)
    return frozenset(str(top / name) for name in listed.split("\0") if name)


def files_changed_since(folder: Path, commit: str) -> list[str]:
    """Return the tracked files that differ from the commit's, by their paths from the top of the checkout."""
    options = ("--name-only", "--no-renames", "--no-relative", "-z", "--end-of-options", commit, "--")
    return git_listing(folder, "--no-optional-locks", "diff", *options)


def committed_at(folder: Path, commit: str) -> int:
    """Return the time of a commit, in seconds since 1970."""
    return int(git(folder, "rev-list", "--max-count=1", "--timestamp", commit).split()[0])


def earlier_name(top: Path, commit: str, name: str) -> str:
    """Return the path that a file had at a commit, which is `name` itself unless git finds that it was renamed."""
    options = ("--name-status", "--find-renames", "--diff-filter=R", "--no-relative", "-z", "--end-of-options", commit)
    fields = git_listing(top, "--no-optional-locks", "diff", *options, "--")
    return dict(zip(fields[2::3], fields[1::3])).get(name, name)


def is_ci() -> bool:
    """Return whether this is a CI job. What a job's checkout has beyond its commit comes from the job's own steps."""
    return any(map(is_switched_on, _CI_VARIABLES))


def is_scheduled_by_ci() -> bool:
    """Return whether the schedule of GitHub Actions, GitLab CI, Azure Pipelines or Buildkite started this job."""
    return any(os.environ.get(name, "").lower() == "schedule" for name in _CI_REASONS)


def head(folder: Path) -> str | None:
    """Return the commit that is checked out, or None outside a repository."""
    return resolved(folder, "HEAD")


def commit_named(folder: Path, version: str) -> str | None:
    """Return the commit that a version names as a hash or a tag, or None if the repository knows no such commit."""
    if HASH.fullmatch(version):
        return resolved(folder, version)
    return resolved(folder, f"refs/tags/{version}") if re.fullmatch(r"[\w./+-]+", version) else None


def repository_address(folder: Path) -> str | None:
    """Return the address of the checkout's `origin` without credentials, or None if it has none."""
    with suppress(GitError):
        address = git(folder, "config", "--get", "remote.origin.url")
        return redact(public_url(address) if "://" in address else address.rpartition("@")[2])
    return None
