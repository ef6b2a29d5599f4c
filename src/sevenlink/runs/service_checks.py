"""Check that a service which the baseline commit calls is not running today's change.

The earlier commit's copy has only the client. If the change is in the service, both sides would show it alike.
"""

import re
from pathlib import Path

from sevenlink.engine.job import Job
from sevenlink.runs.changed_files import (
    MODULES,
    edited_jobs,
    evaluators_files,
    files_matching,
    from_top,
    has_same_code,
    may_run,
    other_changed_files,
    text_of,
    used_files,
)
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.prepare import own_files
from sevenlink.runs.tracked_files import among
from sevenlink.store.nodes import Node
from sevenlink.systems import System
from sevenlink.usercode.code import split_reference
from sevenlink.usercode.footprint import BACKEND, CONNECTION

_NAME_THE_SERVICE = "List that service's files in `system.service_files`, or give [] if it is not built here"
_IS_SUITE = re.compile(r"^evaluators:", re.MULTILINE)
_SERVES = re.compile(
    r"\b(socketserver|http\.server|wsgiref|fastapi|starlette|flask|django|litestar|sanic|quart|tornado|bottle|falcon"
    r"|aiohttp\.web|aiohttp import web|uvicorn|createServer)\b|\.listen\("
)


def check_service_is_unchanged(job: Job, checkout: OldCheckout) -> None:
    """Raise CannotRun if one of the `system.service_files` has changed, or a job that may start that service has."""
    suite = job.declared()
    if not suite.system.service_files:
        return
    if changed := among(suite.root, suite.system.service_files, checkout.top, checkout.changed_files):
        raise CannotRun(f"it calls today's service, and {min(changed)} of that service has changed")
    if changed := edited_jobs(checkout):
        raise CannotRun(f"it calls today's service, which {min(changed)} may now start in another way")


def check_calls_no_changed_service(job: Job, system: System, old: Node, candidate: Node, checkout: OldCheckout) -> None:
    """Raise CannotRun if the earlier commit's `system` calls a service that may be built from a changed file.

    Unless the suite lists `service_files`, every changed file is suspected, even one that the system uses itself. There
    are two exceptions. One is an edit to the comments of the system's own code. The other is for a service that may be
    just a model (see `_only_the_clients`). `old` and `candidate` are the observe nodes of the two sides.
    """
    if job.declared().system.service_files is not None or not _calls_a_service(system, old):
        return
    used, is_backend = used_files(job, checkout, old, candidate), BACKEND in _unseen(old)
    indexed = "docs" if is_backend else ""  # a search service may be built from the documentation
    suspects = other_changed_files(job, checkout, also_in=indexed) | edited_jobs(checkout)
    suspects -= {name for name in suspects & used if has_same_code(checkout, name)}
    if suspects and not is_backend:
        suspects -= _only_the_clients(job, checkout, used)
    if suspects:
        raise CannotRun(f"it calls a service, which may be built from today's {min(suspects)}. {_NAME_THE_SERVICE}")


def _only_the_clients(job: Job, checkout: OldCheckout, used: set[str]) -> set[str]:
    """Return the system's entry point and data files, such as prompts, unless a model's gateway may load them too.

    A gateway may do so if the system's own code has a server in it, or if a file other than the system's or a suite
    names one of them. `used` are the files that the system uses.
    """
    system, own = job.declared().system, from_top(job, checkout, own_files(job.declared()))
    entries = [stage.code.entry_file for stage in job.stages.values() if stage.code and stage.code.entry_file]
    if system.python:
        entries.append(split_reference(str(system.callable))[0].replace(".", "/") + ".py")
    modules = {name for name in used if name.endswith(MODULES)}
    files = (used - modules - own) | (used & from_top(job, checkout, [*entries, *(system.command or ())]))
    if any(_SERVES.search(text_of(checkout.top / name)) for name in modules - evaluators_files(job, checkout, None)):
        return set()
    naming = files_matching(checkout, [pattern for name in files for pattern in _mentions(Path(name))])
    others = naming - used - own - evaluators_files(job, checkout, None)
    is_named = any(may_run(name) and not _IS_SUITE.search(text_of(checkout.top / name)) for name in others)
    return set() if is_named else files


def _mentions(path: Path) -> list[str]:
    """Return regular expressions for the ways in which a program or its settings name a file."""
    name, stem, folder = (re.sub(r"[^\w-]", ".", each) for each in (path.name, path.stem, path.parent.name))
    if path.suffix in MODULES:
        return [name, f"(import|from|require|-m)[ (].*{stem}", f"{stem}:[[:alpha:]_]+"]
    return [name, *([f"[\"']([^\"' ]*/)?{folder}(/[^\"' ]*)?[\"']"] if folder else [])]


def _calls_a_service(system: System, observed: Node) -> bool:
    """Return whether the system called a service, or used the network without calling a model, in `observed`."""
    ways = _unseen(observed)
    return system.calls_a_service(ways) or (CONNECTION in ways and "models" not in observed.facts)


def _unseen(observed: Node) -> set[str]:
    return {way for each in observed.footprints.values() for way in each["unseen"]}
