"""Finds the git commit that a run was made from."""

from contextlib import suppress
from typing import Any

from sevenlink.errors import EvidenceError
from sevenlink.store.objects import Store
from sevenlink.store.register import Entry


def with_commit(store: Store, entry: Entry, summary: dict[str, Any]) -> dict[str, Any]:
    """Return a summary from the register with `commit` and `dirty` filled in.

    A run of format 1 has these fields only in its bundle's statement.
    """
    if "commit" not in summary and entry.finished:
        # Imported late, because it loads Arrow and only records of format 1 need it.
        from sevenlink.store.bag import STATEMENT

        with suppress(EvidenceError, FileNotFoundError, LookupError, TypeError):
            git = store.read_json(f"{entry.bundle}/{STATEMENT}")["predicate"]["git"]
            return summary | {"commit": git["commit"], "dirty": git["dirty"]}
    return summary
