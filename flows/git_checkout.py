"""In a deployment whose workers clone the project: the commit that is evaluated, and the versions that may name it."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from sevenlink.core.git import HASH, GitError, git
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.store.objects import Folder, store_url

CLONE_TIMEOUT_S = 900

_HERE = Path()  # Prefect starts the flow in the clone


def clone_step(pull_steps: list[dict[str, Any]] | None) -> dict[str, Any] | None:
    """The inputs of Prefect's step that clones a repository."""
    found = (inputs for step in pull_steps or () for name, inputs in step.items() if name.endswith("git_clone"))
    return next(found, None)


def callers_commit(version: str, suite: str) -> str | None:
    """The commit with this hash, if the working directory is a checkout of the suite. It may never have been pushed."""
    for file in (suite, PurePosixPath(suite, "suite.yaml")) if HASH.fullmatch(version) else ():
        with suppress(GitError):
            if git(_HERE, "cat-file", "-t", f"{version}:{file}") == "blob":
                return _resolved(version)
    return None


def check_out(
    pull_steps: list[dict[str, Any]] | None,
    suite: str,
    store: str | None,
    ref: str | None,
    version: str | None,
    version_commit: str | None = None,
) -> None:
    """Move the clone to `ref`, and refuse a version that names another commit than the one that will be evaluated."""
    step = clone_step(pull_steps)
    if step is None or not Path(suite).resolve().is_relative_to(_HERE.resolve()):
        if ref is not None:
            raise ConfigError("not_from_git", "a ref needs a suite that is cloned for each run: `deploy --git URL`")
        return
    if not (store or os.environ.get("SEVENLINK_STORE")) or _is_in_clone(store):
        raise ConfigError(
            "store_in_clone",
            "the evidence would be deleted with the clone. Deploy with --store, or set SEVENLINK_STORE on the worker.",
        )
    try:
        if ref is not None or (version and version != _head()):
            _fetch_history()
        if ref is not None:
            _move_to(ref, with_submodules=bool(step.get("include_submodules")))
        if version and (named := version_commit or _commit(version)) not in (None, head := _head()):
            raise ConfigError(
                "version_not_checked_out",
                f"the version {version} is the commit {named:.12}, and {head:.12} is checked out, so nothing ran. "
                f"To evaluate that commit, see that it is pushed, and add --ref {version} "
                "(the flow's parameter `ref`).",
            )
    except GitError as error:
        raise EvidenceError("git_failed", f"cannot tell which commit to evaluate: {error}") from None


def _is_in_clone(store: str | None) -> bool:
    folder = Folder(store_url(store))
    return folder.is_local and Path(folder.root).resolve().is_relative_to(_HERE.resolve())


def _head() -> str:
    return git(_HERE, "rev-parse", "HEAD")


def _fetch_history() -> None:
    """Prefect clones one commit of one branch, in which git could resolve nothing else."""
    deepen = ["--unshallow"] if git(_HERE, "rev-parse", "--is-shallow-repository") == "true" else []
    wanted = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
    git(_HERE, "fetch", "--quiet", "--prune", *deepen, "origin", *wanted, timeout_s=CLONE_TIMEOUT_S)


def _resolved(name: str) -> str | None:
    with suppress(GitError):
        return git(_HERE, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
    return None


def _tag_and_branch(name: str) -> tuple[str | None, str | None]:
    """A branch is the remote's: the clone's own can be old."""
    return _resolved(f"refs/tags/{name}"), _resolved(f"refs/remotes/origin/{name.removeprefix('refs/heads/')}")


def _commit(name: str) -> str | None:
    """The commit that a tag, a branch or a hash stands for."""
    tag, branch = _tag_and_branch(name)
    if found := tag or branch or _resolved(name):
        return found
    if re.fullmatch(r"refs/[\w./-]+|[0-9a-f]{40}|[0-9a-f]{64}", name):  # on no branch, as a pull request's head is
        with suppress(GitError):
            git(_HERE, "fetch", "--quiet", "origin", name, timeout_s=CLONE_TIMEOUT_S)
            return git(_HERE, "rev-parse", "--verify", "FETCH_HEAD^{commit}")
    return None


def _move_to(ref: str, *, with_submodules: bool) -> None:
    if re.match(r"(\w+_)?(HEAD|@)($|[~^@{])", ref):
        advice = 'Give the commit: --ref "$(git rev-parse HEAD)"'
        raise ConfigError("ambiguous_ref", f"{ref} would be read in the worker's clone, and not in yours. {advice}")
    tag, branch = _tag_and_branch(ref)
    if tag and branch and tag != branch:
        advice = f"Give refs/tags/{ref} or refs/heads/{ref}."
        raise ConfigError("ambiguous_ref", f"{ref} is a tag ({tag:.12}) and a branch ({branch:.12}). {advice}")
    if (commit := _commit(ref)) is None:
        raise ConfigError("ref_not_found", f"the repository has no commit, branch or tag {ref!r}. Has it been pushed?")
    git(_HERE, "checkout", "--quiet", "--detach", commit, timeout_s=CLONE_TIMEOUT_S)
    if with_submodules:
        git(_HERE, "submodule", "update", "--init", "--recursive", timeout_s=CLONE_TIMEOUT_S)
