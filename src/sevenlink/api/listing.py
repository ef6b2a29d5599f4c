"""List what a store holds: its runs, the status of each suite, and a suite's history.

Heavy modules are imported inside the functions, so that `sevenlink runs` starts quickly.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.store import choosing, register
from sevenlink.store.objects import Store, slug
from sevenlink.store.register import with_commit
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

if TYPE_CHECKING:
    from sevenlink.runs.status import Deployed

_LISTED = (
    "run_id",
    "suite",
    "kind",
    "started_at",
    "status",
    "reason",
    "action",
    "exit_code",
    "system_version",
    "commit",
    "dirty",
    "bundle",
    "stopped_early",
    "rounds",
    "variant",
)


class Listing(NamedTuple):
    """The listed runs, the number of runs before the limit was applied, and the store's URL."""

    rows: list[dict[str, Any]]
    total: int
    store_url: str


def list_runs(
    *,
    store: str | None = None,
    suite: str | None = None,
    all_kinds: bool = False,
    limit: int | None = None,
    variant: str | None = None,
) -> Listing:
    """List the store's runs, newest first, up to `limit` of them. A limit of None or 0 lists all.

    Runs of variants are included, and `variant` selects one variant's runs. Comparisons, diagnoses and later decisions
    are included only with `all_kinds`. A run that cannot be read gets a row that gives the reason.
    """
    opened = Store(store)
    entries = listed_entries(opened, suite, variant, all_kinds=all_kinds)
    rows = []
    for entry in entries[: limit or None]:
        try:
            summary = with_commit(opened, entry, register.read(opened, entry)["summary"])
        except EvidenceError as error:
            summary = {"run_id": entry.id, "suite": entry.suite, "reason": error.reason, "exit_code": EXIT_NO_EVIDENCE}
        rows.append({name: summary.get(name) for name in _LISTED})
    return Listing(rows, len(entries), opened.url())


def listed_entries(store: Store, suite: str | None, variant: str | None, *, all_kinds: bool) -> list[register.Entry]:
    """Return the runs that `sevenlink runs` lists or exports, newest first.

    A `suite` or `variant` of None selects all, including the runs of variants. Comparisons, diagnoses and later
    decisions on a run are included only with `all_kinds`.
    """
    entries = [each for each in register.entries(store, suite, None) if all_kinds or each.kind in register.PRIMARY]
    return [each for each in entries if variant is None or each.variant == slug(variant)]


def find_run(reference: str, *, store: str | None = None, suite: str | None = None, variant: str | None = None) -> str:
    """Return the id of the run that a reference names, such as `latest`, a baseline's name or the start of an id.

    `latest` and baseline names are looked up within `suite` and `variant`. Raise ConfigError for a run of another
    suite.
    """
    return choosing.within_suite(Store(store), reference, suite, variant).id


def status(
    *, store: str | None = None, suite: str | None = None, ask_prefect: bool = False, variant: str | None = None
) -> dict[str, Any]:
    """Return the JSON of `sevenlink status`: each suite's last outcome, and whether its next run is overdue.

    With `variant`, that variant's outcomes are given instead. Otherwise, with `ask_prefect`, a configured Prefect
    server is also asked about deployed suites. `exit_code` is non-zero if any suite's last run did not complete or was
    blocked only by errors, or its next run is overdue.
    """
    from sevenlink.runs.status import suite_statuses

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
    needs_on_call = any(row.is_incomplete or row.overdue or row.blocked_by_errors for row in rows)
    exit_code = EXIT_NO_EVIDENCE if needs_on_call else 0
    return {"store": opened.url(), "suites": [row.data() for row in rows], "warnings": warnings, "exit_code": exit_code}


def _deployed(store: Store, warnings: list[str]) -> "list[Deployed]":
    from sevenlink.flows.server import configured_api, may_be_configured

    try:
        if not (may_be_configured() and configured_api()):
            return []
        from sevenlink.flows.deployment_status import deployed_suites

        return deployed_suites(store)
    except ConfigError as error:
        warnings.append(f"These rows come from the store alone. {error}")
        return []


def suite_history(
    suite: str, *, store: str | None = None, limit: int = 0, variant: str | None = None, branch: str | None = None
) -> list[dict[str, Any]]:
    from sevenlink.runs.history import history

    if limit < 0:
        raise ConfigError("usage", "--limit cannot be negative")
    return history(Store(store), suite, limit or None, variant, branch)
