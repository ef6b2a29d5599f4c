"""Reads which run a baseline's name points to.

Pointing a name at a run is called a move. Each move is stored as one object, which is never rewritten.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.store.keyring import SIGNATURE
from sevenlink.store.objects import Store, slug

FOLDER = "baselines"


class Move(NamedTuple):
    """One assignment of a baseline's name to a run."""

    stamp: str
    folder: str  # the slug of the name
    run_id: str

    @property
    def path(self) -> str:
        return f"{FOLDER}/{self.folder}/{self.stamp}-{self.run_id}.json"


def moves(store: Store, name: str | None = None) -> list[Move]:
    """Return each time that a baseline's name was pointed at a run, oldest first, for one name or for all names."""
    return sorted(
        Move(file[:17], folder, file[18:].removesuffix(".json"))
        for folder in (store.names(FOLDER) if name is None else [slug(name)])
        for file in store.names(f"{FOLDER}/{folder}")
        if file[:17].isdecimal() and file.endswith(".json") and not file.endswith(SIGNATURE)
    )


def facts(store: Store, move: Move) -> dict[str, Any]:
    """Return the stored details of one assignment of a baseline's name to a run, such as who made it and why.

    A move of format 1 has only `name` and `run_id`. Raises EvidenceError if those two do not match the file's path.
    """
    stored = store.read_json(move.path)
    found = stored.get("predicate", stored) if isinstance(stored, dict) else None
    if not isinstance(found, dict) or found.get("run_id") != move.run_id or slug(str(found.get("name"))) != move.folder:
        raise EvidenceError("damaged", f"{store.url(move.path)} is damaged: it is not this move of a baseline")
    return found


def suite_of(store: Store, move: Move, suites: Mapping[str, str]) -> str | None:
    """Return the slug of the suite whose baseline was moved.

    `suites` maps run ids to the slugs of their suites. The result is None for a move of format 1 whose run is gone.
    """
    if move.run_id in suites:
        return suites[move.run_id]
    suite = facts(store, move).get("suite")
    return slug(str(suite)) if suite else None


def named_run(store: Store, name: str, suite: str | None, suites: Mapping[str, str]) -> str | None:
    """Return the id of the run that the baseline `name` points to in `suite`, or None if no suite has that name.

    Raises ConfigError if only other suites have the baseline. A move whose suite is unknown counts for any suite.
    `suites` maps run ids to the slugs of their suites.

    If `suite` is None and several suites have the baseline, the name is ambiguous and ConfigError is raised. Moves of
    the store's format 1 are the exception, because they name no suite. If every suite's newest move is of format 1, the
    newest move of all is used.
    """
    current: dict[str | None, Move] = {suite_of(store, move, suites): move for move in moves(store, name)}
    if not current:
        return None
    if suite is None and len(current) > 1 and any("suite" in facts(store, move) for move in current.values()):
        choices = " or ".join(f"{move.run_id} (of {owner})" for owner, move in list(current.items())[:5])
        raise ConfigError("ambiguous_run", f"several suites have a baseline {name!r}; it could be {choices}")
    # A move whose suite is unknown may be this suite's, so an older one must not stand in for it.
    own = [move for owner, move in current.items() if suite is not None and owner in (slug(suite), None)]
    if suite is not None and not own:
        advice = (
            f"Only {', '.join(sorted(map(str, current)))} has one. To name a run: sevenlink baseline set {name} RUN"
        )
        raise ConfigError("run_not_found", f"the suite {suite} has no baseline {name!r}. {advice}")
    return str(facts(store, max(own or current.values()))["run_id"])
