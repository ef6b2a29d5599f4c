"""Sort the files that changed since an earlier commit into those of the suite, of the system, and of neither."""

import ast
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from sevenlink.calls.stage import Stage, files_of
from sevenlink.core import limits
from sevenlink.core.git import GitError, git_listing
from sevenlink.core.values import parse_python
from sevenlink.engine.job import Job
from sevenlink.runs.old_checkout import OldCheckout
from sevenlink.runs.tracked_files import JOB_FILE, NO_BEHAVIOUR, own_files, text_at
from sevenlink.store.nodes import Node
from sevenlink.usercode.places import is_our_report, own_output_files

MODULES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php")


def other_changed_files(job: Job, checkout: OldCheckout, also_in: str = "") -> set[str]:
    """Return the files changed since the earlier commit that could affect the system under test.

    That leaves out the files of the suite and its evaluators, and reports. It also leaves out documentation, tests and
    workflows, except in folders named `also_in`.
    """
    suites = from_top(job, checkout, [*own_files(job.declared()), *own_output_files()])
    others = checkout.changed_files - suites - evaluators_files(job, checkout, None)
    others = {name for name in others if also_in in Path(name).parts or not NO_BEHAVIOUR.search(name)}
    return {name for name in others if not is_our_report(checkout.top / name)}


def used_files(job: Job, checkout: OldCheckout, *observed: Node) -> set[str]:
    """Return the system's code files, the files that the suite names, and those that the `observed` nodes used."""
    touched = {name for node in observed for each in node.footprints.values() for name in each["touched"]}
    return touched | from_top(job, checkout, list(job.named_files)) | _code_files(job, checkout, job.stages.values())


def may_run(name: str) -> bool:
    """Return whether a file may be part of a program or of a job, unlike documentation, tests and lists for git."""
    is_inert = NO_BEHAVIOUR.search(name) or name.endswith((".md", ".rst", ".gitignore", ".gitattributes", "CODEOWNERS"))
    return not is_inert or bool(JOB_FILE.search(name) and ".github" in Path(name).parts)


def edited_jobs(checkout: OldCheckout) -> set[str]:
    """Return the earlier commit's workflows, scripts and files of variables in which more than comments were edited."""
    jobs = (name for name in checkout.changed_files if JOB_FILE.search(name) and may_run(name))
    old = {name: text_at(checkout.top, checkout.commit, name) for name in jobs}
    return {name for name in old if old[name] and edited_lines(old[name], text_of(checkout.top / name))}


def has_same_code(checkout: OldCheckout, name: str) -> bool:
    """Return whether a Python file differs from the earlier commit's only in its comments and layout."""
    with suppress(OSError, SyntaxError, ValueError):
        files = (top / name for top in (checkout.folder, checkout.top))
        return name.endswith(".py") and len({ast.dump(parse_python(file.read_bytes())) for file in files}) == 1
    return False


def edited_lines(old: str, new: str) -> str:
    """Return the lines that are more often in one of two texts than in the other, without indentation and comments."""
    before, after = (Counter(line.strip() for line in text.splitlines()) for text in (old, new))
    return "\n".join(line for line in (before - after) + (after - before) if line and not line.startswith("#"))


def files_matching(top: Path, patterns: list[str], among: Iterable[str] = ()) -> set[str]:
    """Return the text files of a checkout in which one of these regular expressions matches whole words.

    If `among` has any files, only those are searched.
    """
    arguments = [*(argument for pattern in patterns for argument in ("-e", pattern)), "--"]
    arguments += (f":(literal){name}" for name in among)
    with suppress(GitError):  # git grep fails if nothing matches
        return set(git_listing(top, "grep", "-lzwIE", "--untracked", *arguments) if patterns else ())
    return set()


def from_top(job: Job, checkout: OldCheckout, names: list[str]) -> set[str]:
    """Convert paths relative to the suite's folder to paths relative to the top of the git checkout."""
    return {os.path.relpath(job.declared().root / name, checkout.top) for name in names}


def evaluators_files(job: Job, checkout: OldCheckout, measured: Node | None) -> set[str]:
    """Return the files of the evaluators' code, and any that they opened in the node `measured`, as git names them."""
    return _code_files(job, checkout, job.scorers.values(), measured.facts["read"].values() if measured else ())


def _code_files(
    job: Job, checkout: OldCheckout, stages: Iterable[Stage], opened: Iterable[Mapping[str, str]] = ()
) -> set[str]:
    return from_top(job, checkout, files_of(stages, opened))


def text_of(path: Path) -> str:
    """Return the text of a file, or an empty string if there is no such file or it is too large to be typed."""
    return path.read_text(errors="replace") if path.is_file() and path.stat().st_size <= 10 * limits.MB else ""
