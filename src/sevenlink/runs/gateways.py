"""Tell whether what looks like a model may be a gateway that is built from the repository.

Both sides of a comparison call the same gateway, so a change to it would show on neither.
"""

import os
import re
from pathlib import Path

from sevenlink.calls.stage import files_of
from sevenlink.core.git import files_changed_since
from sevenlink.engine.job import GitBaseline, Job
from sevenlink.errors import ConfigError
from sevenlink.runs.changed_files import MODULES, evaluators_files, files_matching, from_top, may_run, text_of
from sevenlink.runs.old_checkout import OldCheckout
from sevenlink.runs.tracked_files import JOB_FILE, own_files
from sevenlink.usercode.code import split_reference

NAME_THE_SERVICE = "List that service's files in `system.service_files`, or give [] if it is not built here"
_IS_SUITE = re.compile(r"^evaluators:", re.MULTILINE)
_SERVES = re.compile(
    r"\b(socketserver|http\.server|wsgiref|fastapi|starlette|flask|django|litestar|sanic|quart|tornado|bottle|falcon"
    r"|aiohttp\.web|aiohttp import web|uvicorn|createServer)\b|\.listen\("
)
_MODEL_API = "chat/completions|v1/(messages|responses|embeddings)|generateContent"
_GATEWAY_SETTINGS = "^model_list"  # LiteLLM's proxy


def check_gateway_is_declared(job: Job, baseline: GitBaseline) -> None:
    """Raise ConfigError if a host in `system.replay` may be built from a file that changed since the baseline.

    Its stored replies would then be replayed in place of the change's. A suite with `service_files` is not checked.
    """
    system, top = job.declared().system, baseline.top
    if system.service_files is not None or not system.replayed_hosts:
        return
    named = [*own_files(job.declared()), *files_of([*job.stages.values(), *job.scorers.values()])]
    own = {os.path.relpath(job.declared().root / name, top) for name in named}
    if not (changed := set(filter(may_run, files_changed_since(top, baseline.commit))) - own):
        return
    servers = {name for name in files_matching(top, [_MODEL_API]) if _SERVES.search(text_of(top / name))}
    gateways = set(filter(may_run, servers | files_matching(top, [_GATEWAY_SETTINGS]))) - own
    folders = {Path(name).parent for name in gateways} - {folder for name in own for folder in Path(name).parents}
    ports = [rf"(?<![\w.:]){port}\b" for _, port in system.replayed_hosts if port]  # but not as a part of an address
    starts = "|".join([*ports, *(re.escape(Path(name).name) for name in gateways)])
    for name in sorted(changed):
        is_part = name in gateways or Path(name).name == "Modelfile" or not folders.isdisjoint(Path(name).parents)
        is_job = starts and JOB_FILE.search(name) and re.search(starts, text_of(top / name))
        if is_part or is_job or (gateways and files_matching(top, _mentions(Path(name)), gateways)):
            problem = f"a host in `system.replay` may be a gateway that is built from {name}, which has changed"
            raise ConfigError("bad_parameter", f"{problem}. {NAME_THE_SERVICE}.")


def only_the_clients(job: Job, checkout: OldCheckout, used: set[str]) -> set[str]:
    """Return the system's entry point and data files, such as prompts, unless a model's gateway may load them too.

    A gateway may do so if the system's own code has a server in it, or if a file other than the system's or a suite
    names one of them. `used` are the files that the system uses.
    """
    system, own = job.declared().system, from_top(job, checkout, own_files(job.declared()))
    entries = [stage.code.entry_file for stage in job.stages.values() if stage.code and stage.code.entry_file]
    if system.python:
        entries.append(split_reference(str(system.callable))[0].replace(".", "/") + ".py")
    scoring = evaluators_files(job, checkout, None)
    modules = {name for name in used if name.endswith(MODULES)}
    files = (used - modules - own) | (used & from_top(job, checkout, [*entries, *(system.command or ())]))
    if any(_SERVES.search(text_of(checkout.top / name)) for name in modules - scoring):
        return set()
    naming = files_matching(checkout.top, [pattern for name in files for pattern in _mentions(Path(name))])
    others = naming - used - own - scoring
    is_named = any(may_run(name) and not _IS_SUITE.search(text_of(checkout.top / name)) for name in others)
    return set() if is_named else files


def _mentions(path: Path) -> list[str]:
    """Return regular expressions for the ways in which a program or its settings name a file."""
    name, stem, folder = (re.sub(r"[^\w-]", ".", each) for each in (path.name, path.stem, path.parent.name))
    if path.suffix in MODULES:
        return [name, f"(import|from|require|-m)[ (].*{stem}", f"{stem}:[[:alpha:]_]+"]
    return [name, *([f"[\"']([^\"' ]*/)?{folder}(/[^\"' ]*)?[\"']"] if folder else [])]
