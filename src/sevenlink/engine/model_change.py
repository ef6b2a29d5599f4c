"""Notices that another model answered than in the suite's run before, as when a vendor moves an alias."""

from contextlib import suppress

from sevenlink.errors import EvidenceError
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Summary

_LOOKED_AT = 10  # earlier runs, of which some may have had no reply at all


def model_change(store: Store, summary: Summary) -> str | None:
    """Return a sentence that names the system's models then and now, if they differ."""
    if summary.kind != "run" or not summary.models.system:
        return None
    earlier = [each for each in register.entries(store, summary.suite, variant=summary.variant) if each.finished]
    for entry in earlier[:_LOOKED_AT]:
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
