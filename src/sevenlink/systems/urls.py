"""A URL whose scheme and host come from a placeholder, so that they can be set from outside the suite."""

from typing import Any

from sevenlink.core.secrets import without_credentials
from sevenlink.errors import ConfigError
from sevenlink.systems.base import PLACEHOLDER, fill


def leading_url(template: str, config: dict[str, Any]) -> tuple[str, str]:
    """The URL that a placeholder at the start stands for, or "" if there is none; and the rest of the template."""
    found = PLACEHOLDER.match(template)
    if not found or template[found.end() : found.end() + 1] not in ("", "/", "?"):
        return "", template
    url, rest = fill(found[0], config).strip(), template[found.end() :]
    if without_credentials("url", url) != url:
        raise ConfigError(
            "bad_url",
            f"{found[0]} holds a password or a key, and its value is stored with the run. "
            "Put the secret in the suite, as ${NAME} in a header or in the query.",
        )
    if rest and ("?" in url or "#" in url):
        raise ConfigError("bad_url", f"{found[0]} has a query or a fragment, so the suite's url cannot go on after it")
    return (url.removesuffix("/") if rest.startswith("/") else url), rest
