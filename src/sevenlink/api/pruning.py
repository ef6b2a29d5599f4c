"""Free old cache."""

import time

from sevenlink.core.values import seconds
from sevenlink.errors import ConfigError
from sevenlink.store import pruning
from sevenlink.store.objects import Store


def prune(older_than: str, *, store: str | None = None, dry_run: bool = False) -> pruning.Pruned:
    try:
        age = seconds(older_than)
        if age and not older_than.strip()[-1].isalpha():  # 30 could well mean days, and would be seconds
            raise ValueError(f"give {older_than} a unit, as in 30d or 12h")
    except ValueError as error:
        raise ConfigError("usage", f"--older-than: {error}") from None
    return pruning.prune(Store(store), time.time() - age, dry=dry_run)
