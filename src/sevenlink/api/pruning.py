"""Free old cache."""

import time

from sevenlink.core.values import seconds
from sevenlink.errors import ConfigError
from sevenlink.store import pruning
from sevenlink.store.objects import Store


def prune(older_than: str, *, store: str | None = None, dry_run: bool = False) -> pruning.Pruned:
    before = time.time() - age_in_seconds(older_than)
    return pruning.prune(Store(store), before, dry=dry_run)


def age_in_seconds(older_than: str) -> float:
    try:
        age = seconds(older_than)
        if age and not older_than.strip()[-1].isalpha():  # 30 could well mean days, and would be seconds
            raise ValueError(f"give {older_than} a unit, as in 30d or 12h")
    except ValueError as error:
        raise ConfigError("usage", f"--older-than: {error}") from None
    return age
