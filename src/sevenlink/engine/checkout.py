"""Where a run's suite file was and which files its code read, so that a diagnosis can take the run up again.

This goes into the store's register of runs. Paths are no part of a fingerprint or of a bundle.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sevenlink.engine.job import Job
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store


def _anchor(store: Store) -> Path:
    """A local store usually moves with its checkout; a remote one is used from the same folder of any checkout."""
    return Path(store.location if store.is_local else ".").resolve()


def checkout(job: Job, nodes: Mapping[str, Node]) -> dict[str, Any]:
    file = job.suite and job.suite.file
    return {
        "suite_file": file and os.path.relpath(file, _anchor(job.store)),
        "overridden": job.suite._overridden if job.suite else [],
        "traces": {link: node.traces for link, node in nodes.items() if node.traces},
    }


def suite_file(store: Store, noted: dict[str, Any]) -> Path | None:
    """Where the suite file should be now. None for a suite that was declared in Python."""
    return Path(os.path.normpath(_anchor(store) / noted["suite_file"])) if noted["suite_file"] else None
