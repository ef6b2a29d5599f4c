"""Expands the `${NAME}` references to environment variables in a suite. A secret stays a reference."""

import os
import re
from collections.abc import Sequence

from sevenlink.core.credentials import (
    is_secret_name,
)
from sevenlink.core.plain_values import (
    is_unexplained_word,
    names_a_password,
)
from sevenlink.core.secrets import (
    MARKED,
    REFERENCE,
    SUSPECTED,
    URL_LOGIN,
    may_be_secret,
    public_url,
    remember,
    remember_variable,
    suspect,
    variable_value,
)

URL_KEYS = ("url", "base_url", "path", "dataset")


def expand(text: str, *, marks_credentials: bool = False, config_keys: Sequence[str] = ()) -> str:
    """Replace each `${NAME}` with the value of that environment variable. `$${` stands for a literal `${`.

    A `${secret:NAME}` is left as it is. With `marks_credentials`, a `${NAME}` whose value may be a secret is not
    expanded either: it becomes `${secret:NAME}`.

    `config_keys` are the keys that lead to a value in `config`. There, a `${NAME}` without a default that gives an
    unexplained word (`is_unexplained_word`) is a secret too if one of those keys says so. Otherwise it is only
    suspected, and becomes `${secret:maybe:NAME}`. Most such values are ordinary settings, so they stay in outputs.

    Raise a ConfigError if a variable is not set and has no `:-default`.
    """

    def public(reference: re.Match[str]) -> str:
        value, is_marked = variable_value(reference), bool(MARKED.match(reference[0]))
        is_key = is_marked or (marks_credentials and may_be_secret(reference[1], value))
        if not is_key:
            if not (config_keys and reference[2] is None):
                return value
            if not is_unexplained_word(key := config_keys[-1], reference[1], value.strip()):
                return value
            if not (may_be_secret(key, value) or names_a_password(key) or any(map(is_secret_name, config_keys))):
                suspect(value.strip())
                return SUSPECTED + reference[0][2:]
        remember_variable(reference[1], value)  # now, so that no digest is made before it is known as a secret
        remember(value.strip(), is_certain=True)
        return reference[0] if is_marked else "${secret:" + reference[0][2:]

    first, *escaped = (REFERENCE.sub(public, part) for part in text.split("$${"))
    return first + "".join(("$${" if part.startswith("secret:") else "${") + part for part in escaped)


def expand_url(url: str) -> str:
    """Replace each `${NAME}` in a URL by its environment variable, except where the value could be a secret.

    A `${secret:NAME}` stays a reference, as does a `${NAME}` that supplies part of the login or the query. A `${NAME}`
    in the path of a web address, as in a webhook, is rewritten to `${secret:NAME}` if its value may be a secret.
    """

    def public(reference: re.Match[str]) -> str:
        before, after = (
            REFERENCE.sub(variable_value, side) for side in (url[: reference.start()], url[reference.end() :])
        )
        value = variable_value(reference)
        whole = before + value + after
        login = URL_LOGIN.search(whole)
        in_login = login and len(before) < login.end() and len(before) + len(value) > login.start()
        is_url = "://" in whole or whole.startswith("{{")  # a placeholder may stand for the scheme and host
        in_path = whole.startswith(("http://", "https://")) and "/" in (before + value).partition("://")[2]
        in_path = in_path and "?" not in before and not MARKED.match(reference[0])
        if in_path and may_be_secret(reference[1], public_url(value)):
            return "${secret:" + reference[0][2:]
        is_secret_part = in_login or MARKED.match(reference[0]) or (is_url and "?" in before + value)
        return reference[0] if is_secret_part else value

    return REFERENCE.sub(public, url)


def refers_to_secret(text: str) -> bool:
    """Return whether a text has a `${secret:NAME}`, or a `${NAME}` whose value may be a secret."""
    values = ((name, os.environ.get(name, "")) for name, _ in REFERENCE.findall(text))
    return bool(MARKED.search(text)) or any(may_be_secret(*each) for each in values)
