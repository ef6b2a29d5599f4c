"""Before `deploy` registers a suite, find out where workers will read the suite and whether it can run."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sevenlink.core.git import GitError, git, top_folder
from sevenlink.core.secrets import without_credentials
from sevenlink.engine.job import Options
from sevenlink.errors import ConfigError
from sevenlink.runs.prepare import prepare
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Suite

_CLONE_TIMEOUT_S = 300
# A worker has variables, keys and packages of its own, and a trigger may give values that the suite only refers to.
_DEPENDS_ON_THE_RUN = ("variable_not_set", "api_key_not_set", "bad_template", "bad_key")


class Repository(NamedTuple):
    """The git repository that workers clone for each run."""

    url: str
    branch: str | None  # or a tag: git clones both alike

    @classmethod
    def of(cls, url: str | None, branch: str | None, tag: str | None) -> "Repository | None":
        if url is None:
            if branch or tag:
                raise ConfigError("usage", "--branch and --tag go with --git URL")
            return None
        if branch and tag:
            raise ConfigError("usage", "give either --branch or --tag")
        if (branch or tag or "").startswith("-") or url.startswith("-"):
            raise ConfigError("usage", "a repository, branch or tag cannot start with a hyphen")
        without_user = re.sub(r"^(ssh://)[^/:@]+@", r"\1", url)
        if without_credentials("url", without_user) != without_user:
            raise ConfigError(
                "secret_in_git_url",
                "Prefect would keep the URL of --git, which has credentials. "
                "Give the workers an SSH key or a git credential helper.",
            )
        return cls(os.path.abspath(url) if os.path.exists(url) else url, branch or tag)


class Located(NamedTuple):
    """A loaded suite, with the path at which workers will find it."""

    suite: Suite
    path: str  # as workers will open it
    warnings: tuple[str, ...] = ()


def locate(paths: list[str], repository: Repository | None, *, check: bool) -> list[Located]:
    """Load each suite, and work out the path at which Prefect's workers will open it.

    With `check`, also raise ConfigError if a suite cannot run. If workers clone a `repository`, the check reads the
    suites from a fresh clone, since that is what will run.
    """
    if repository is None or not check:
        found = [Located(load_suite(path), _in_repository(path) if repository else _absolute(path)) for path in paths]
        return [_checked(each) if check else each for each in found]
    with _cloned(repository) as clone:
        return [_checked(_from_clone(path, clone, repository)) for path in paths]


def _absolute(path: str) -> str:
    return str(Path(path).absolute())


def _in_repository(path: str) -> str:
    """Return the path relative to the root of the git checkout that holds it.

    A path outside any checkout must already be relative to the repository's root.
    """
    local = Path(path).resolve()
    if local.exists():
        with suppress(GitError, ValueError):
            root = top_folder(local if local.is_dir() else local.parent)
            return local.relative_to(root).as_posix()
    if os.path.isabs(path) or ".." in Path(path).parts:
        raise ConfigError("usage", f"{path} is in no git checkout. Give its path from the repository's root.")
    return Path(path).as_posix()


@contextmanager
def _cloned(repository: Repository) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sevenlink-clone-", ignore_cleanup_errors=True) as folder:
        branch = ["--branch", repository.branch] if repository.branch else []
        try:
            git(
                Path(folder),
                "clone",
                "--quiet",
                "--depth=1",
                *branch,
                "--",
                repository.url,
                ".",
                timeout_s=_CLONE_TIMEOUT_S,
            )
        except GitError as error:
            advice = "If only the workers can reach it, add --no-check."
            raise ConfigError("git_failed", f"cannot clone {repository.url}: {error} {advice}") from None
        yield Path(folder)


def _from_clone(path: str, clone: Path, repository: Repository) -> Located:
    inside = _in_repository(path)
    if not (clone / inside).exists():
        where = f"{repository.url} ({repository.branch or 'its default branch'})"
        raise ConfigError("file_not_found", f"{where} has no {inside}. Commit it, and push.")
    suite = load_suite(clone / inside)
    local = Path(path) / "suite.yaml" if Path(path).is_dir() else Path(path)
    if suite.file and local.is_file() and local.read_bytes().splitlines() != suite.file.read_bytes().splitlines():
        return Located(suite, inside, (f"{path} differs from the one in the repository, which is the one deployed.",))
    return Located(suite, inside)


def _checked(located: Located) -> Located:
    """Check that a suite can run, by reading its dataset and importing its code, and return it.

    A problem that the workers may not have becomes a warning, and any other raises ConfigError. The check uses an empty
    temporary store, and ignores the suite's baseline.
    """
    suite = located.suite.model_copy(update={"baseline": None})
    with tempfile.TemporaryDirectory(prefix="sevenlink-check-") as empty:
        try:
            prepare(suite, Store(empty), Options())
        except ConfigError as error:
            if not _may_differ_on_workers(error, suite):
                advice = "If it will be otherwise on the workers, add --no-check."
                raise ConfigError(error.reason, f"{suite.name} cannot run: {error}\n{advice}") from None
            return located._replace(warnings=(*located.warnings, f"It was not checked to the end: {error}"))
    return located


def _may_differ_on_workers(error: ConfigError, suite: Suite) -> bool:
    cause = error.__cause__
    if error.reason == "import_failed" and isinstance(cause, ModuleNotFoundError):
        return not error.message.startswith(f"importing {cause.name} ")  # a package, and not the suite's own module
    if error.reason == "import_failed":
        return not isinstance(cause, SyntaxError | NameError | ImportError | None)  # such as a variable that it reads
    if error.reason == "dataset_unreadable":
        return suite.dataset.path is None or "://" in suite.dataset.path
    return error.reason in _DEPENDS_ON_THE_RUN
