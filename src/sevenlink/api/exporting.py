"""Copy a run's evidence out of the store, with or without its content."""

import os
from typing import Any

from sevenlink.api.stored_runs import open_run
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.twin import Withheld, twin_bag
from sevenlink.store.bag import TAG_MANIFEST
from sevenlink.store.objects import Folder, Store
from sevenlink.verify.sandbox import Sandbox


def export(reference: str, out: str, *, store: str | None = None, content: bool = True) -> dict[str, Any]:
    """Write a bag into `out`, a new or empty folder, if the run's evidence verifies."""
    target = Folder(out)
    if (target.is_local and os.path.isfile(target.root)) or target.names(""):
        raise ConfigError(
            "file_exists", f"{target.url()} is not empty, and nothing is overwritten. Choose another --out."
        )
    summary, bundle = open_run(Store(store), reference)
    if bundle is None:
        raise RunIncomplete("no_bundle", f"run {summary.run_id} is {summary.status} and left no bundle")
    if content and isinstance(bundle, Withheld):
        raise bundle.damaged(
            "", "the content of this run was removed. Export the rest with --no-content", "content_withheld"
        )
    with Sandbox() as sandbox:
        if (found := sandbox.examine(bundle)).reason:
            raise EvidenceError(
                found.reason, f"nothing was exported, since the evidence does not verify. {found.message}"
            )
        files = bundle.bag() if content else twin_bag(bundle)
        for name in sorted(files, key=lambda name: name == TAG_MANIFEST):
            target.write(name, files[name].open())
        if not content and (found := sandbox.examine(Bundle(out))).reason:
            raise EvidenceError(found.reason, f"the export does not verify. {found.message}")
    shown = found.model_dump(include={"run_id", "suite", "signature", "key_id", "withheld", "slice_values"})
    return shown | {"out": target.url(), "content": content, "files": len(files)}
