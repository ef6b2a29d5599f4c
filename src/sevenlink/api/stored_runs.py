"""Open a stored run."""

from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.evidence.signoffs import signed_off
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.summary import Summary


def open_run(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    """A run's summary, with its sign-offs and the action that they give, and its bundle, unless it never finished."""
    summary, bundle = _recorded(store, reference)
    try:
        return (signed_off(store, summary, bundle) if bundle else summary), bundle
    except EvidenceError as error:  # the run can still be looked at
        return with_notes(summary, f"No sign-off counts. {error}"), bundle


def _recorded(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    entry = register.find(store, reference)
    if not entry.finished:
        return Summary.model_validate(register.read(store, entry)["summary"]), None
    bundle = open_bundle(store, entry)
    return bundle.summary(), bundle


def open_decision(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    """A run as it was decided, from a bundle whose files are all as they were written."""
    summary, bundle = _recorded(store, reference)
    if summary.kind == "diagnosis":
        message = f"{summary.run_id} is a diagnosis, which decides nothing; its run is {summary.parent}"
        raise ConfigError("not_a_decision", message)
    if bundle:
        bundle.check()
    return summary, bundle


def with_notes(summary: Summary, *notes: str) -> Summary:
    return summary.model_copy(update={"warnings": list(dict.fromkeys([*summary.warnings, *notes]))})
