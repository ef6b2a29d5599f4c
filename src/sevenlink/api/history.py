"""A suite's metrics over time."""

from typing import Any

from sevenlink.errors import ConfigError
from sevenlink.runs.history import history
from sevenlink.store.objects import Store


def suite_history(
    suite: str, *, store: str | None = None, limit: int = 0, variant: str | None = None
) -> list[dict[str, Any]]:
    if limit < 0:
        raise ConfigError("usage", "--limit cannot be negative")
    return history(Store(store), suite, limit or None, variant)
