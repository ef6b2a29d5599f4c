"""Find the run that answers for a suite or a version, and give its decision."""

from typing import Any

from sevenlink.api.stored_runs import with_notes
from sevenlink.errors import ConfigError
from sevenlink.store import choosing
from sevenlink.store.objects import Store, slug
from sevenlink.summary import Summary


def find_run(reference: str, *, store: str | None = None, suite: str | None = None, variant: str | None = None) -> str:
    """The run's id."""
    return choosing.within_suite(Store(store), reference, suite, variant).id


def gate_chosen(
    reference: str | None,
    *,
    store: str | None = None,
    suite: str | None = None,
    system_version: str | None = None,
    variant: str | None = None,
    **options: Any,
) -> Summary:
    """`gate`, with its `options`, on a run or else on the newest run of a version."""
    from sevenlink.api.gating import gate

    opened = Store(store)
    if system_version is not None and reference in (None, "latest"):
        newest, *others = choosing.newest_of_version(opened, system_version, suite, variant)
        notes = [
            f"This is the answer of {newest['suite']} alone. The suite {other['suite']} gave "
            f"{other['action'] or other['status']} for this version; --suite chooses one."
            for other in others
        ]
        return with_notes(gate(newest["run_id"], store=store, **options), *notes)
    if system_version is not None or reference is None:
        raise ConfigError("usage", "give either RUN or --system-version. See: sevenlink gate --help")
    entry = choosing.within_suite(opened, reference, suite, variant)
    if variant is not None and entry.variant != slug(variant):
        raise ConfigError("run_not_found", f"{reference} is no run of the variant {variant!r}")
    if reference in ("latest", "latest~0"):
        choosing.require_no_refusal(opened, suite, entry, variant=variant)
    return gate(entry.id, store=store, **options)
