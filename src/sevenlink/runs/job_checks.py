"""Check that today's change did not reach the baseline commit through what the job around Sevenlink set up.

The earlier commit runs with today's shared files, variables and installed programs, which git does not hold.
"""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sevenlink.core.credentials import is_secret_name
from sevenlink.core.git import is_ci
from sevenlink.engine.job import Job
from sevenlink.engine.provenance import settings_in_environment, shared_files_digest
from sevenlink.engine.reuse import short_digests, system_fingerprint
from sevenlink.runs.baseline_checks import parts_of
from sevenlink.runs.changed_files import edited_jobs, edited_lines, from_top, may_run, other_changed_files, text_of
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.tracked_files import JOB_FILE, own_files
from sevenlink.store.nodes import Node
from sevenlink.systems import System
from sevenlink.usercode import packages
from sevenlink.usercode.places import BOOKKEEPING

_SET_BY_CI = re.compile(r"CI|(GITHUB|RUNNER|CI|BUILD)_\w+")
_RUNS_SEVENLINK = re.compile(r"\bsevenlink\s+(run|trigger)\b")
_SETTING = re.compile(r"""(?:^|[\s"'{,])([A-Z][A-Z0-9_]{2,})["']?\s*[:=]""", re.MULTILINE)


def check_shared_files(job: Job, old: System, then: Mapping[str, Any], checkout: OldCheckout) -> None:
    """Raise CannotRun if the shared files may carry today's change into the earlier commit.

    Shared files are untracked files, such as a search index, that were copied from today's checkout for the earlier
    commit to use. They are refused in three cases:
    - One of them lies in a folder that also has tracked files, and git does not ignore it.
    - A stored run of the earlier commit saved a digest of them in `then`, and today's digest differs.
    - There is no saved digest, and they may have been built from a changed file. Any changed file is suspected that is
      no newer than the newest shared file. That holds even if the system uses it, since a build may use it too.

    `old` is the earlier commit's system.
    """
    for shared in checkout.shared_beside_tracked.values():
        if new := other_changed_files(job, checkout) & shared:
            raise CannotRun(f"it would share {min(new)}, which git neither tracks nor ignores. Add or ignore that file")
    if then.get("shared_files") and (now := shared_files_digest(job.declared())):
        if now != then["shared_files"]:
            raise CannotRun("its `shared_files` had other contents")
        return
    shared = checkout.shared - from_top(job, checkout, own_files(job.declared()))
    made = [(_modified(checkout.top / name), name) for name in shared if "node_modules" not in Path(name).parts]
    made_at, newest = max(made, default=(-1, ""))
    changed = other_changed_files(job, checkout, also_in="docs") - shared
    if sources := {name for name in changed if _modified(checkout.top / name) <= made_at}:
        advice = "Have `system.build` make it, and take it out of `shared_files`"
        if old.build:  # the earlier commit keeps its own command
            advice += ". Merge that setting first, by itself"
        raise CannotRun(f"it shares today's {newest}, which may be made from {min(sources)}. {advice}")


def _modified(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0


def check_job_is_unchanged(checkout: OldCheckout) -> None:
    """Raise CannotRun if this is a CI job, and the change edits a workflow or script that runs Sevenlink.

    Such a job may install or set anything. Call this only if no stored run shows what the earlier commit had.
    """
    for name in sorted(edited_jobs(checkout)) if is_ci() else ():
        if _RUNS_SEVENLINK.search(text_of(checkout.folder / name)):
            raise CannotRun(f"it would run in what today's {name} has set up")


def check_no_package_moved_another(old: Node, checkout: OldCheckout) -> None:
    """Raise CannotRun if the change moves a package that requires one which the earlier commit (`old`) imports.

    The imported one may have moved with it, unless that commit pins it. Call this only if no stored run shows what the
    earlier commit had.
    """
    if not any(map(packages.declares_packages, checkout.changed_files)):
        return
    declared = "\n".join(text_of(checkout.folder / name) for name in filter(packages.declares_packages, checkout.files))
    modules = (name.removeprefix("package ") for name in parts_of(old.describe()) if name.startswith("package "))
    imported = (each for module in modules for each in packages.distributions_of(module).items())
    loose = {name for name, version in imported if not packages.is_pinned(name, version, declared)}
    for name, version in packages.installed_in(sys.path).items() if loose else ():
        is_moved = packages.other_version({name: version}, checkout.changed_files, checkout.folder, checkout.top)
        if is_moved and (required := packages.required_among(name, loose)):
            raise CannotRun(f"it uses {min(required)}, whose version may have changed with that of {name}")


def check_fingerprint(summary: Mapping[str, Any], old: Node) -> None:
    """Raise CannotRun if the earlier commit, as just run (`old`), is not the system of the run with this `summary`.

    That run's content was removed, so only its fingerprint can tell. Its version may have been given from outside.
    """
    version = {"setting version": summary.get("system_version")}
    stages = {name: {**old.config[name], **opened, **version} for name, opened in old.facts["read"].items()}
    if summary.get("system_fingerprint") not in (old.facts["fingerprint"], system_fingerprint(stages)):
        raise CannotRun("it had other settings, packages or files when it was allowed")


def check_variables(job: Job, then: Mapping[str, Any], used: set[str], checkout: OldCheckout) -> None:
    """Raise CannotRun if a changed file, such as a workflow or `.env`, may have set an environment variable.

    The earlier commit would then run with that value too. Any variable counts, since an SDK or a child process may read
    it unseen. A variable that a changed file names is suspected if its value differs from the one in `then`, which has
    the facts of a stored run of the earlier commit. Where no value is stored, the file's edited lines have to tell.
    `used` are the system's own files, which the earlier commit has its own copy of.
    """
    stored, now = then.get("variables") or {}, short_digests(settings_in_environment(job))
    differing = {name for name, _ in stored.items() ^ now.items()} if "variables" in then else set()
    for file in sorted(filter(may_run, other_changed_files(job, checkout, also_in=".github"))):
        is_for_variables = JOB_FILE.search(file)
        if file in used and not is_for_variables:
            continue
        old, new = (text_of(top / file) for top in (checkout.folder, checkout.top))
        edited, named = edited_lines(old, new), set(re.findall(r"\w+", new))
        assigned = set(_SETTING.findall(edited) if is_for_variables else ())
        now_set = {name for name in named & job.environment.keys() if name in assigned or _has(edited, job, name)}
        removed = set() if file in used else assigned - named
        suspects = (differing & {*named, *re.findall(r"\w+", old)}) | ((now_set | removed) - stored.keys())
        for name in sorted(suspects):
            if not (BOOKKEEPING.fullmatch(name) or _SET_BY_CI.fullmatch(name) or is_secret_name(name)):
                raise CannotRun(f"it would get today's value of {name}, which {file} may have changed")


def _has(text: str, job: Job, variable: str) -> bool:
    """Return whether today's value of a variable stands in a text as a whole word."""
    value = job.environment[variable]
    return bool(value and re.search(rf"(?<![\w.-]){re.escape(value)}(?![\w.-])", text))
