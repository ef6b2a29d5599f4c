"""Find how a run's system differs from an earlier run's: in its files, settings, packages and models."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sevenlink.core.git import GitError, files_changed_since, top_folder
from sevenlink.engine.job import Job
from sevenlink.errors import EvidenceError, SevenlinkError
from sevenlink.store import register
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.summary import Change, Summary

_KINDS_OF_CHANGE = ("model", "file", "setting", "variable", "package")
_MOST_CHANGES = 500

_EARLIER_RUNS = 10  # how many earlier runs are read to find one that names a model


def changes_of(job: Job, nodes: Mapping[str, Node]) -> dict[str, Any]:
    """Return the summary's fields `changes` and `changes_read`, which say how the system differs from the baseline's.

    `changes` is a list of limited length, in two parts:
    - First, the changed models, files, settings, variables and packages that the system is known to have used.
      `changes_read` is the length of this part.
    - Then, all other files that git shows as changed since the baseline's commit.

    The result is `{}` if there is no stored baseline run. A job that is based on a stored run, as when deciding again,
    copies that run's changes if both have the same baseline.
    """
    baseline = _registered_run(job, job.about.get("baseline"))
    parent = _registered_run(job, job.about.get("parent")).get("summary", {}) if baseline else {}
    if parent.get("changes") and parent["baseline"] == job.about["baseline"]:  # only the original run had a checkout
        return {"changes": [Change(**each) for each in parent["changes"]], "changes_read": parent["changes_read"]}
    then: dict[str, Any] = next((each for each in baseline.get("nodes", ()) if each["link"] == "observe"), {})
    if "fingerprint" not in then.get("facts", {}) or "observe" not in nodes or "suite" not in job.documents:
        return {}
    root, commit = job.suite and job.suite.root, baseline["summary"].get("commit")
    top, edited = None, list[str]()
    if root and commit and not baseline["summary"].get("dirty"):
        with suppress(GitError):  # a stored run's commit may not be in this clone
            top, edited = top_folder(root), files_changed_since(root, commit)
    chat = job.documents["suite"]["system"].get("chat") or {}
    templates = {f"chat.{each}": chat[f"{each}_file"] for each in ("system", "prompt") if f"{each}_file" in chat}
    now = nodes["observe"].describe()
    theirs, ours = (
        _fingerprint_parts(each.get("config", {})) | _fingerprint_parts(each["facts"].get("read", {}))
        for each in (then, now)
    )
    read = set()
    for part in (part for part in {*ours, *theirs} if ours.get(part) != theirs.get(part)):
        kind, name = ("file", templates[part[1]]) if part[0] == "setting" and part[1] in templates else part
        if kind == "file" and root and top and not name.startswith("..."):
            name = os.path.relpath(root.resolve() / name, top)
        # A file that one side alone opened may be unchanged, since the two may have had other cases.
        is_edited = name in edited or (top and str(top / name) in job.untracked)
        if kind != "file" or (part in ours and part in theirs) or is_edited:
            read.add(Change.model_validate({"kind": kind, "name": name}))
    models = [", ".join(each["facts"].get("models", {}).get("system", ())) for each in (then, now)]
    if all(models) and models[0] != models[1]:
        read.add(Change(kind="model", name=f"{models[1]} (was {models[0]})"))
    first = sorted(read, key=lambda each: (_KINDS_OF_CHANGE.index(each.kind), each.name))
    changes = list(dict.fromkeys([*first, *(Change(kind="file", name=name) for name in edited)]))
    return {"changes": changes[:_MOST_CHANGES], "changes_read": min(len(read), _MOST_CHANGES)}


def _registered_run(job: Job, run_id: str | None) -> dict[str, Any]:
    """Return the entry of a run in the store's register of runs, or `{}` if the run is gone or is an imported file."""
    with suppress(SevenlinkError, FileNotFoundError):
        if run_id and "baseline_source" not in job.provenance:
            return register.read(job.store, register.find(job.store, run_id))
    return {}


def _fingerprint_parts(stages: dict[str, Any]) -> dict[tuple[Any, str], Any]:
    """Return the files, settings, variables and packages in the stages' fingerprints, keyed by kind and name."""
    found = {}
    for stage, parts in stages.items():
        between = {f"setting rag.{stage}": parts} if stage in ("top_k", "max_context_chars") else {}
        for part, state in (parts if isinstance(parts, dict) else between).items():
            kind, _, name = part.removeprefix("declared ").removeprefix("environment ").partition(" ")
            if kind in _KINDS_OF_CHANGE and state is not None:
                found[kind, name] = state
    return found


def model_change(store: Store, summary: Summary) -> str | None:
    """Return a sentence if the system's models differ from those in the suite's latest comparable run, or else None.

    A run is comparable if it is of the same variant, names its model and had the same config overrides. Only the last
    few runs are read. The result is always None for an import or a diagnosis, or anything else that is not an ordinary
    run.
    """
    if summary.kind != "run" or not summary.models.system:
        return None
    earlier = [each for each in register.entries(store, summary.suite, variant=summary.variant) if each.finished]
    for entry in earlier[:_EARLIER_RUNS]:
        with suppress(EvidenceError, FileNotFoundError):
            before = register.read(store, entry)["summary"]
            then = before.get("models", {}).get("system")
            if then and before.get("overrides", {}) == summary.overrides:
                now = summary.models.system
                return (
                    None
                    if then == now
                    else f"The model changed: {', '.join(now)} answered, and {', '.join(then)} in run {entry.id}."
                )
    return None
