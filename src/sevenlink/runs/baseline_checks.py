"""Check that a baseline commit or variant is another system than the candidate, and the one that it used to be.

A check that fails raises CannotRun, since a comparison with such a baseline could hide what the change did.
"""

import re
from collections.abc import Mapping
from typing import Any

from sevenlink.calls.replay import LOOPBACK, Address, parse_address
from sevenlink.calls.stage import files_of
from sevenlink.core.concealing import revealed
from sevenlink.core.guessing import LOCAL
from sevenlink.core.references import reveal_url
from sevenlink.engine.job import Job, VariantBaseline
from sevenlink.engine.reuse import model_replaced_at
from sevenlink.errors import ConfigError
from sevenlink.runs.changed_files import other_changed_files, text_of
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.tracked_files import own_files
from sevenlink.runs.unread_config import read_by_code
from sevenlink.store.nodes import Node
from sevenlink.suite.models import Suite
from sevenlink.systems import System
from sevenlink.systems.base import fill
from sevenlink.usercode.project import Project

_FILLS_IN_VERSION = re.compile(r"\{[{%][^}]*\b(version|config\s*[|}])")
_TAKES_VERSION = re.compile(r"""(\[|\.get\()["']version["']""")


def check_is_another_variant(job: Job, variant: VariantBaseline) -> None:
    """Raise CannotRun if the variant differs from the candidate in nothing, or only in a `version` that is a label."""
    ours, theirs = ({name: stage.scope for name, stage in each.items()} for each in (job.stages, variant.stages))
    suite = job.declared()
    is_relabelled = suite.system.model_copy(update={"version": variant.system.version}) == variant.system
    if ours == theirs or (is_relabelled and not (variant.system.version and _reads_version(job))):
        raise CannotRun("it is the same system as the candidate")


def _reads_version(job: Job) -> bool:
    """Return whether the system's templates or code read `version`, and so may behave by its value."""
    suite = job.declared()
    files = {*files_of(job.stages.values()), *job.named_files}.difference(own_files(suite))
    texts = [text_of(suite.root / name) for name in files]
    settings = suite.system.model_dump_json(exclude={"version"}, exclude_defaults=True, fallback=str)
    if any(_FILLS_IN_VERSION.search(text) for text in (settings, *texts)):
        return True
    reading, key = read_by_code(suite, Project(suite.root), job.stages), ("version",)
    return key in reading.named or (reading.may_read(key) and any(map(_TAKES_VERSION.search, texts)))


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


def check_has_one_model(job: Job, candidate: Node) -> None:
    """Raise CannotRun if the candidate's cached outputs predate the discovery that the provider replaced the model.

    `candidate` is the observe link's result for the system under test. The baseline, which has just been called, would
    then have been answered by a different model.
    """
    if "models" in candidate.facts and candidate.facts["oldest"] < model_replaced_at(job) - 0.001:
        raise CannotRun("the model was replaced after this change's answers were cached. Run the suite again")


def check_is_as_stored(stored: dict[str, Any], old: Node) -> None:
    """Raise CannotRun if the earlier commit, as just run (`old`), differs from the `stored` run of the same commit.

    It differs if a package has another version, if a variable gave its `config` or `depends_on` another value, or if
    it sent other requests and another model answered. Another model answering the same requests is accepted, since the
    provider has then replaced it for both sides alike.
    """
    observed = next(node for node in stored["nodes"] if node["link"] == "observe")
    then, now = _models(stored["summary"]), _models(old.facts)
    asks_the_same = "asked" in old.facts and old.facts["asked"] == observed["facts"].get("asked")
    if then and now and then != now and not asks_the_same:
        raise CannotRun(f"it was answered by {', '.join(then)}, and now by {', '.join(now)}")
    before, today = parts_of(observed), parts_of(old.describe())
    overridden = tuple(f"{name}." for name in stored.get("checkout", {}).get("overridden", ()))
    for name, value in today.items():
        key = name.removeprefix("setting ").removeprefix("value of ")
        if before.get(name, value) == value or f"{key}.".startswith(overridden) or LOCAL in f"{before[name]}{value}":
            continue
        if name.startswith("package "):
            raise CannotRun(f"it had version {before[name]} of the {name}, and {value} is installed")
        if key.startswith(("config.", "environment variable ")):
            raise CannotRun(f"its {key} had another value")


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


def parts_of(observed: dict[str, Any]) -> dict[str, Any]:
    """Return the parts of the fingerprints of all stages, from the description of an observe node."""
    stages = (*observed["config"].values(), *observed["facts"].get("read", {}).values())
    return {name: value for stage in stages if isinstance(stage, dict) for name, value in stage.items()}
