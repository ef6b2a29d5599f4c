"""Record where a run's suite file was and which files its code read, for later diagnoses and for the next run.

This goes into the store's register of runs. Paths are no part of a fingerprint or of a bundle.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store


def _anchor(store: Store) -> Path:
    """Return the folder relative to which the suite file's path is stored: a local store, or the working directory.

    A local store usually moves with its checkout. A remote store is used from the same folder of any checkout.
    """
    return Path(store.location if store.is_local else ".").resolve()


def checkout(job: Job, nodes: Mapping[str, Node], state: RunState) -> dict[str, Any]:
    """Return the register's note of the suite file's path, the overridden settings and the files that code used."""
    file = job.suite and job.suite.file
    footprints = [each for node in nodes.values() for each in node.footprints.values()]
    touched = {name for each in footprints for name in (*each["touched"], *each["unrelated"])}
    return {
        "suite_file": file and os.path.relpath(file, _anchor(job.store)),
        "overridden": job.suite._overridden if job.suite else [],
        "touched": sorted(touched | state.others_files),
        "used": {link: {name: each["used"] for name, each in node.footprints.items()} for link, node in nodes.items()},
    }


def suite_file(store: Store, noted: dict[str, Any]) -> Path | None:
    """Return the suite file's present path from a run's `checkout` note, or None for a suite declared in Python."""
    return Path(os.path.normpath(_anchor(store) / noted["suite_file"])) if noted["suite_file"] else None
