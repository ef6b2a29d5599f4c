"""How each suite stands."""

from typing import Any

from sevenlink.errors import ConfigError, nearest
from sevenlink.runs.status import Deployed, suite_statuses
from sevenlink.store import register
from sevenlink.store.objects import Store, slug
from sevenlink.vocabulary import EXIT_NO_EVIDENCE


def status(
    *, store: str | None = None, suite: str | None = None, ask_prefect: bool = False, variant: str | None = None
) -> dict[str, Any]:
    """The JSON of `sevenlink status`. It takes two listings, and reads a small record per suite."""
    opened, warnings = Store(store), list[str]()
    rows = suite_statuses(opened, _deployed(opened, warnings) if ask_prefect and variant is None else (), variant)
    if suite is not None:
        names, rows = [row.suite for row in rows], [row for row in rows if slug(row.suite) == slug(suite)]
        if not rows:
            advice = register.variant_advice(opened, suite, variant).strip() or nearest(suite, names)
            raise ConfigError("suite_not_found", f"{opened.url()} has no suite {suite!r}. {advice}")
    if not rows and (advice := register.variant_advice(opened, suite, variant).strip()):
        if variant is not None:
            raise ConfigError("no_such_variant", advice)
        warnings.append(advice)
    exit_code = EXIT_NO_EVIDENCE if any(row.is_incomplete or row.overdue for row in rows) else 0
    return {"store": opened.url(), "suites": [row.data() for row in rows], "warnings": warnings, "exit_code": exit_code}


def _deployed(store: Store, warnings: list[str]) -> list[Deployed]:
    from sevenlink.flows.server import configured_api

    try:
        if not configured_api():
            return []
        from sevenlink.flows.deployed_suites import deployed_suites

        return deployed_suites(store)
    except ConfigError as error:
        warnings.append(f"These rows come from the store alone. {error}")
        return []
