"""Check that a baseline commit or variant really ran as a system of its own, untouched by today's changes.

A check that fails raises CannotRun, since a comparison with such a baseline could hide what the change did.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sevenlink.calls.replay import LOOPBACK, Address, is_known_model, parse_address
from sevenlink.calls.stage import Stage, files_of
from sevenlink.core import limits
from sevenlink.core.concealing import revealed
from sevenlink.core.secrets import reveal_url
from sevenlink.engine.job import Job, VariantBaseline
from sevenlink.engine.provenance import settings_in_environment, shared_files_digest
from sevenlink.engine.reuse import model_replaced_at, short_digests
from sevenlink.errors import ConfigError
from sevenlink.runs.git_baseline import NO_BEHAVIOUR, among, clean_commit_of
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.prepare import own_files
from sevenlink.store.nodes import Node
from sevenlink.suite.models import Suite
from sevenlink.systems import System
from sevenlink.systems.base import fill
from sevenlink.usercode import packages
from sevenlink.usercode.code import split_reference
from sevenlink.usercode.files import ABSENT, is_skipped
from sevenlink.usercode.footprint import CONNECTION, SERVICE, state_of
from sevenlink.usercode.places import BOOKKEEPING, is_our_report, is_own, own_output_files
from sevenlink.usercode.project import matching_paths

_NAME_THE_SERVICE = "List that service's files in `system.service_files`, or give [] if it is not built here"
_MODULES = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".php")
_TEXT_FILES = (".py", ".env", ".json", ".toml", ".yaml", ".yml")


def check_is_another_variant(job: Job, variant: VariantBaseline) -> None:
    ours, theirs = ({name: stage.scope for name, stage in each.items()} for each in (job.stages, variant.stages))
    system = job.declared().system
    is_only_labelled = variant.system.version is None and system.model_copy(update={"version": None}) == variant.system
    if ours == theirs or is_only_labelled:
        raise CannotRun("it is the same system as the candidate")


def check_is_another_system(suite: Suite, old: System, *, has_file: bool) -> None:
    """Raise CannotRun if calling `old`, the earlier commit's system, would in fact call today's system.

    `suite` is today's suite, and `has_file` says whether the earlier commit has a suite file. An HTTP system is refused
    if it has today's host and port, or if the commit has no suite file. A suite that is declared in Python is refused
    unless its system is a `callable` or `rag` with no `config`, since its settings come from today's program.
    """
    if old.http and (not has_file or (suite.system.http and _server(old) == _server(suite.system))):
        raise CannotRun("the service behind its address is today's")
    if suite.file is None and (old.config or not (old.callable or old.rag)):
        raise CannotRun("its settings are in a Python program, and not in a suite file")


def _server(system: System) -> Address:
    assert system.http
    start = re.match(r"(\w+://)?[^/?]*", reveal_url(system.http.url))
    try:
        values = {**revealed(system.config), "version": system.version}
        host, port = parse_address(fill(start[0] if start else "", values))
    except (ConfigError, ValueError) as error:
        raise CannotRun("its address is not known", str(error)) from None
    return LOOPBACK[0] if host in LOOPBACK else host, port


def check_service_is_unchanged(job: Job, checkout: OldCheckout) -> None:
    """Raise CannotRun if one of the `system.service_files` has changed since the earlier commit."""
    suite = job.declared()
    if changed := among(suite.root, suite.system.service_files or (), checkout.top, checkout.changed_files):
        raise CannotRun(f"it calls today's service, and {min(changed)} of that service has changed")


def check_calls_no_changed_service(job: Job, system: System, old: Node, candidate: Node, checkout: OldCheckout) -> None:
    """Raise CannotRun if the earlier commit's `system` calls a service that may be running today's changed code.

    Sevenlink does not know which files the service is built from. So it suspects two kinds of changed file:
    - A file that neither the earlier system nor today's was seen to use.
    - Any source module except the system's entry point, since the service may import the same module.

    Nothing is checked if the suite lists `service_files`. `old` and `candidate` are the observe nodes of the earlier
    system and of today's.
    """
    today = job.declared().system
    if today.service_files is not None or not _calls_a_service(system, old):
        return
    entries = [stage.code.entry_file for stage in job.stages.values() if stage.code]
    if today.python:
        entries.append(split_reference(str(today.callable))[0].replace(".", "/") + ".py")
    modules = {name for name in other_changed_files(job, checkout) if name.endswith(_MODULES)}
    modules -= from_top(job, checkout, [*entries, *(today.command or ())])
    if suspects := _unused_changes(job, checkout, old, candidate) | modules:
        raise CannotRun(f"it calls a service, which may be built from today's {min(suspects)}. {_NAME_THE_SERVICE}")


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


def check_variables(
    job: Job, then: Mapping[str, Any], suite_file: Path | None, old: Node, candidate: Node, checkout: OldCheckout
) -> None:
    """Raise CannotRun if the change may have set an environment variable that the earlier commit's system uses.

    For example, the change edits `MODEL` in a CI workflow. The earlier commit would then run with the new model too.
    The system is taken to use the variables that it declares, and those named in `suite_file` or in a file it used.

    `then` has the variables of a stored run of the earlier commit, if there is such a run. A variable is suspected if
    its value differs from that run's and a changed file names it. Without a stored run, a variable is suspected if a
    changed file now has its name followed by today's value, and did not before.
    """
    now, before = settings_in_environment(job), then.get("variables")
    unused = sorted(_unused_changes(job, checkout, old, candidate, also_in=".github"))
    differing = set(now) if before is None else {name for name, _ in before.items() ^ short_digests(now).items()}
    if not (unused and differing):
        return
    system, touched = job.declared().system, (name for each in old.footprints.values() for name in each["touched"])
    files = [*(checkout.folder / name for name in touched), *filter(None, [suite_file])]
    named = {word for file in files for word in differing.intersection(re.findall(r"\w+", _short_text(file)))}
    patterns = (*(system.inputs.env or ()), *system.depends_on.env)
    used = sorted(named | {name for name in differing if any(fnmatchcase(name, each) for each in patterns)})
    for file in unused if used else ():
        texts = [_short_text(top / file) for top in (checkout.folder, checkout.top)]
        for name in used:
            value = "" if before is not None else rf"\W+{re.escape(now[name])}(?![\w.-])"
            had, has = (bool(re.search(rf"\b{re.escape(name)}\b{value}", text)) for text in texts)
            if (has and not had and now[name]) if before is None else (has or had):
                raise CannotRun(f"it would get today's value of {name}, which {file} may have changed")


def _short_text(path: Path) -> str:
    return _text(path) if path.is_file() and path.stat().st_size <= limits.MB else ""


def is_same_command(job: Job, old: Node, candidate: Node, checkout: OldCheckout) -> bool:
    """Return whether the system is of the kind `command`, and is unchanged since the earlier commit.

    It is unchanged if both sides have the same fingerprint, the files that both used have the same content, and no
    other file that could affect the system has changed. `old` and `candidate` are the observe nodes of the earlier
    commit's system and of today's.
    """
    if not job.declared().system.command or old.facts["fingerprint"] != candidate.facts["fingerprint"]:
        return False
    theirs, ours = (
        {name: state for each in node.footprints.values() for name, (state, *_) in each["used"].items()}
        for node in (old, candidate)
    )
    is_alike = all(ours.get(name, state) == state for name, state in theirs.items())
    return is_alike and not other_changed_files(job, checkout)


def why_outputs_may_be_old(job: Job, candidate: Node, checkout: OldCheckout) -> str | None:
    """Return a message if this run reused outputs that an older version of a service may have given, or else None.

    `candidate` is the observe link's result for the system under test. There is a message if all of these hold:
    - The system calls a service, and the suite does not list `system.service_files`. A change to a listed file would
      have invalidated the cache.
    - Some outputs come from a run of another commit, or either run had uncommitted edits.
    - A file that the system was not seen to use has changed since the commit in `checkout`. The service may be built
      from that file.
    """
    system = job.declared().system
    if system.service_files is not None or not _calls_a_service(system, candidate):
        return None
    earlier_runs = candidate.facts["first_made_by"].keys() - {job.id}
    this_commit = None if job.about.get("dirty") else job.about.get("commit")
    if all(this_commit and clean_commit_of(job, each) == this_commit for each in earlier_runs):
        return None
    if unused := _unused_changes(job, checkout, candidate):
        problem = f"This run reused a service's earlier answers, and that service may be built from {min(unused)}."
        return f"{problem} {_NAME_THE_SERVICE}."
    return None


def _calls_a_service(system: System, observed: Node) -> bool:
    """Return whether the system uses the network for anything but a vendor's model or a host listed in its `replay`.

    `observed` is its observe link's result. An `http` system always counts as calling a service.
    """
    if system.http:
        return True
    if system.chat and not system.chat.callable:
        return not is_known_model(parse_address(reveal_url(system.chat.address)), system.replayed_hosts)
    ways = {way for each in observed.footprints.values() for way in each["unseen"]}
    return SERVICE in ways or (CONNECTION in ways and "models" not in observed.facts)


def _unused_changes(job: Job, checkout: OldCheckout, *observed: Node, also_in: str = "") -> set[str]:
    """Return the changed files that could affect the system, but that its code did not use in the `observed` nodes.

    The files that the suite names and the system's own code files count as used. Documentation, tests and workflows are
    left out, except in folders named `also_in`.
    """
    used = {name for node in observed for each in node.footprints.values() for name in each["touched"]}
    named = from_top(job, checkout, list(job.named_files)) | _code_files(job, checkout, job.stages.values())
    return other_changed_files(job, checkout, also_in) - used - named


def other_changed_files(job: Job, checkout: OldCheckout, also_in: str = "") -> set[str]:
    """Return the files changed since the earlier commit that could affect the system under test.

    That leaves out the files of the suite and its evaluators, and reports. It also leaves out documentation, tests and
    workflows, except in folders named `also_in`.
    """
    suites = from_top(job, checkout, [*own_files(job.declared()), *own_output_files()])
    others = checkout.changed_files - suites - evaluators_files(job, checkout, None)
    others = {name for name in others if also_in in Path(name).parts or not NO_BEHAVIOUR.search(name)}
    return {name for name in others if not is_our_report(checkout.top / name)}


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


def check_has_one_model(job: Job, candidate: Node) -> None:
    """Raise CannotRun if the candidate's cached outputs predate the discovery that the provider replaced the model.

    `candidate` is the observe link's result for the system under test. The baseline, which has just been called, would
    then have been answered by a different model.
    """
    if "models" in candidate.facts and candidate.facts["oldest"] < model_replaced_at(job) - 0.001:
        raise CannotRun("the model was replaced after this change's answers were cached. Run the suite again")


def check_is_as_stored(stored: dict[str, Any], old: Node) -> None:
    """Raise CannotRun if the earlier commit, as just run (`old`), differs from the `stored` run of the same commit.

    It differs if a package has another version, or if it sent other requests and another model answered. Another model
    answering the same requests is accepted, since the provider has then replaced it for both sides alike.
    """
    observed = next(node for node in stored["nodes"] if node["link"] == "observe")
    then, now = _models(stored["summary"]), _models(old.facts)
    asks_the_same = "asked" in old.facts and old.facts["asked"] == observed["facts"].get("asked")
    if then and now and then != now and not asks_the_same:
        raise CannotRun(f"it was answered by {', '.join(then)}, and now by {', '.join(now)}")
    before = _packages(observed)
    for name, version in _packages(old.describe()).items():
        if before.get(name, version) != version:
            raise CannotRun(f"it had version {before[name]} of the {name}, and {version} is installed")


def noting_same_code(job: Job, candidate: Node, fingerprint: str | None, baseline: Mapping[str, Any]) -> Job:
    """Return the job, with `is_same_code` set on its baseline if both systems have the same fingerprint.

    `fingerprint` is the baseline's fingerprint, and `baseline` is its summary or the facts of its observe node.
    `candidate` is the observe node of the system under test. If the fingerprints are equal but different models
    answered, `changed_model` is set too.

    Nothing is set for an `http`, `recorded` or `command` system, which can change while its fingerprint stays the same.
    """
    system = job.declared().system
    if system.http or system.recorded or system.command or candidate.facts["fingerprint"] != fingerprint:
        return job
    then, now = _models(baseline), _models(candidate.facts)
    changed = f"from {', '.join(then)} to {', '.join(now)}" if then and now and then != now else None
    return job.with_baseline_spec(is_same_code=True, changed_model=changed)


def _models(holder: Mapping[str, Any]) -> list[str]:
    return list((holder.get("models") or {}).get("system") or ())


def _packages(observed: dict[str, Any]) -> dict[str, str]:
    stages = (*observed["config"].values(), *observed["facts"].get("read", {}).values())
    parts = (part for stage in stages if isinstance(stage, dict) for part in stage.items())
    return {name: version for name, version in parts if name.startswith("package ")}


@dataclass(frozen=True)
class Copy:
    """Checks that the copy of an earlier commit ran on its own files and packages, and not on today's."""

    top: Path  # the user's checkout
    folder: Path  # the copy of it
    changed_files: set[str]
    own_modules: set[str]  # the repository's packages of which today's version is installed
    built_folders: frozenset[Path] = frozenset()  # those of the copy that `system.build` wrote in
    reports: frozenset[str] = frozenset()  # the paths that today's run writes its results to

    def check(self, root: Path, used: Mapping[str, list[str]]) -> None:
        """Raise CannotRun if the earlier commit's code used today's files or packages, or lacked a git-ignored file.

        `used` lists the files, folders and packages that the code was seen to use, with paths relative to `root`. The
        code may read a file or folder in today's checkout if the copy has the same content. It may not use an installed
        package that is built from this repository. Nor may it use a package whose installed version may differ from the
        one that the earlier commit requires.
        """
        for name, (state, *elsewhere) in used.items():
            kind, _, subject = name.partition(" ")
            if kind == "package":
                self._check_package(subject)
            elif kind in ("file", "folder", "path"):
                for path in {os.path.normpath(root / subject), *elsewhere}:
                    self._check_not_new(kind, Path(os.path.realpath(path)))
                if state == ABSENT and not elsewhere:
                    self._check_not_lacking(Path(os.path.normpath(root / subject)))
                elif state == ABSENT:
                    self._check_not_lacking(Path(elsewhere[0]))
                elif kind == "folder":
                    self._check_listing(Path(os.path.normpath(root / subject)), root, used)

    def check_child_processes(self, touched: Iterable[str], *, has_own_path: bool = False) -> None:
        """Raise CannotRun if a process that the earlier commit's code started could have read today's checkout.

        Sevenlink cannot see what a child process reads. So it searches for the path of today's checkout in the
        environment variables and in `touched`, the files that the code used.

        Pass `has_own_path=True` if the system runs in its own Python interpreter, which imports from the copy. A
        variable that points to a virtual environment in today's checkout is then accepted.
        """
        for name, value in os.environ.items():
            paths = (Path(part) for part in value.split(os.pathsep) if os.path.isabs(part) and is_own(part))
            if has_own_path:
                paths = (each for each in paths if not any((at / "pyvenv.cfg").exists() for at in (each, each.parent)))
            if not BOOKKEEPING.fullmatch(name) and any(
                each.is_relative_to(self.top) for each in paths if each.exists()
            ):
                raise CannotRun(
                    f"it starts a process, and {name} leads to today's checkout. List that place in "
                    "`system.shared_files`, or give `system.build` the command that makes it"
                )
        for name in touched:
            if name.endswith(_TEXT_FILES) and f"{self.top}{os.sep}" in _text(self.folder / name):
                raise CannotRun(f"it starts a process, and {name} has the path of today's checkout. Make that relative")

    def _check_not_new(self, kind: str, path: Path) -> None:
        if kind == "path" or not path.is_relative_to(self.top) or not path.exists():
            return
        name = path.relative_to(self.top)
        if state_of(kind, str(path)) != state_of(kind, str(self.folder / name)):
            raise CannotRun(
                f"it read {name} from today's checkout. Have it find its files by relative paths, and list those that "
                "git ignores in `system.shared_files`"
            )

    def _check_not_lacking(self, path: Path) -> None:
        """Raise CannotRun if a path is missing from the copy only because git ignores it, and today's checkout has it.

        The earlier commit's code may have done worse without that file, which would make the comparison unfair.
        """
        if not path.is_relative_to(self.folder.parent.parent) or os.path.lexists(path) or "__pycache__" in path.parts:
            return
        name = os.path.relpath(path, self.folder)
        is_new = any(each == name or each.startswith(f"{name}/") for each in self.changed_files)
        if (self.top / name).exists() and not is_new:
            raise CannotRun(
                f"it looked for {name}, which git does not track. List that in `system.shared_files`, or give "
                "`system.build` the command that makes it"
            )

    def _check_listing(self, folder: Path, root: Path, used: Mapping[str, list[str]]) -> None:
        """Raise CannotRun if `folder` in the copy lacks git-ignored entries that it has in today's checkout.

        The earlier commit's code listed this folder, so the missing entries may have changed its outputs. But Python
        itself lists each folder that it imports from. So the check is looser if a `.py` file was read in or below the
        folder. Missing subfolders are then accepted. If the system is a separate program, a missing file is accepted
        too, unless the program read a file with the same extension in that folder.
        """
        if not folder.is_relative_to(self.folder):
            return
        today = list((self.top / folder.relative_to(self.folder)).glob("*"))
        read = [Path(os.path.normpath(root / name.removeprefix("file "))) for name in used if name.startswith("file ")]
        if any(each.suffix == ".py" and each.is_relative_to(folder) for each in read):
            is_program = any(name.startswith("program ") for name in used)
            types = {each.suffix for each in read if each.parent == folder}
            today = [each for each in today if each.is_file() and (each.suffix in types or not is_program)]
        self._check_has(today)

    def check_declared(self, root: Path, patterns: Iterable[str]) -> None:
        """Raise CannotRun if a file in the system's `depends_on` is ignored by git, and so missing from the copy.

        `patterns` are the files, folders and globs listed there, relative to `root`, the suite's folder in the copy.
        """
        for pattern in patterns if root.is_relative_to(self.folder) else ():
            for found in matching_paths(self.top / root.relative_to(self.folder), pattern):
                self._check_has([found, *found.rglob("*")])

    def _check_has(self, paths: Iterable[Path]) -> None:
        """Raise CannotRun if one of these paths in the user's checkout is ignored by git, and so missing from the copy.

        Hidden files, caches and reports do not count. Nor does anything in a folder that the build command wrote to,
        since the files that a build makes may have other names today.
        """
        for path in sorted(each for each in paths if each.is_relative_to(self.top)):
            name = path.relative_to(self.top)
            is_leftover = any(is_skipped(part) or part.endswith(".egg-info") for part in name.parts)
            if is_leftover or path.name.startswith(".") or str(path) in self.reports:
                continue
            nearest = next(each for each in (self.folder / name).parents if each.exists())
            if nearest not in self.built_folders:
                self._check_not_lacking(self.folder / name)

    def _check_package(self, module: str) -> None:
        if module in self.own_modules:
            raise CannotRun(f"it imports today's installed copy of {module}. Have `system.build` make its own")
        installed = packages.distributions_of(module)
        if why := packages.other_version(installed, self.changed_files, self.folder, self.top):
            raise CannotRun(why)


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""
