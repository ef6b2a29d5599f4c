"""Check out the requested commit in a worker's clone, and refuse a system version that names another commit."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from sevenlink.core.git import HASH, GitError, git, is_shallow, not_checked_out_error, resolved
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence.baselines import LAST_ALLOWED
from sevenlink.store.objects import Folder, store_url
from sevenlink.vocabulary import GIT_PREFIX

CLONE_TIMEOUT_S = 900

_HERE = Path()  # Prefect starts the flow in the clone


def clone_step(pull_steps: list[dict[str, Any]] | None) -> dict[str, Any] | None:
    """Return the inputs of the pull step that clones a repository, or None if the deployment has no such step."""
    found = (inputs for step in pull_steps or () for name, inputs in step.items() if name.endswith("git_clone"))
    return next(found, None)


def callers_commit(version: str, suite: str) -> str | None:
    """Return the full hash of the commit that `version` abbreviates, looked up in the current folder's checkout.

    The result is None unless `version` looks like a hash and that commit contains the suite's file. `sevenlink trigger`
    looks it up for the worker, whose clone lacks a commit that was never pushed.
    """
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
    """Check out `ref`, if one is given, in the clone of the project that a Prefect worker made.

    `pull_steps` are the deployment's set-up commands, which say whether it clones, and `suite` is the suite's path.
    Raise ConfigError if `ref` is unknown or ambiguous, if the system's `version` (or `version_commit`, its hash in the
    caller's checkout) names another commit than the one checked out, or if the store is unset or inside the clone. For
    a suite that is not run from a clone, a `ref` raises ConfigError, and nothing else is done.
    """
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
        if not version:
            return
        named = version_commit or _commit(version)
        head = _head()
        if named is not None and named != head:
            advice = f"To evaluate that commit, see that it is pushed, and add --ref {version}"
            raise not_checked_out_error(version, named, head, f"{advice} (the flow's parameter `ref`).")
    except GitError as error:
        raise EvidenceError("git_failed", f"cannot tell which commit to evaluate: {error}") from None


def fetch_for_baseline(pull_steps: list[dict[str, Any]] | None, baseline: str | None) -> None:
    """Fetch the git history into a worker's shallow clone, if the baseline is `git:REF` or `last-allowed`."""
    needs_history = baseline and (baseline.startswith(GIT_PREFIX) or baseline == LAST_ALLOWED)
    if clone_step(pull_steps) is not None and needs_history:
        try:
            _fetch_history()
        except GitError as error:
            raise EvidenceError("git_failed", f"cannot fetch the history that the baseline needs: {error}") from None


def _is_in_clone(store: str | None) -> bool:
    folder = Folder(store_url(store))
    return folder.is_local and Path(folder.root).resolve().is_relative_to(_HERE.resolve())


def _head() -> str:
    return git(_HERE, "rev-parse", "HEAD")


def _fetch_history() -> None:
    """Fetch all branches and tags, since Prefect clones only one commit, in which git can resolve no other name."""
    deepen = ["--unshallow"] if is_shallow(_HERE) else []
    wanted = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
    git(_HERE, "fetch", "--quiet", "--prune", *deepen, "origin", *wanted, timeout_s=CLONE_TIMEOUT_S)


def _resolved(name: str) -> str | None:
    return resolved(_HERE, name)


def _tag_and_branch(name: str) -> tuple[str | None, str | None]:
    """Return the commit of the tag and that of the branch on `origin` with this name, each None if there is none."""
    return _resolved(f"refs/tags/{name}"), _resolved(f"refs/remotes/origin/{name.removeprefix('refs/heads/')}")


def _commit(name: str) -> str | None:
    """Return the commit that a tag, a branch or a hash stands for, or None if the repository does not have it.

    A full hash or a `refs/...` name that the clone lacks is fetched from `origin`.
    """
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
