"""Expands the `${NAME}` references to environment variables in a suite.

A secret stays a reference. Its value is read just before it is sent, and is registered for masking then.
"""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from urllib.parse import quote, unquote

from sevenlink.core.credentials import (
    is_secret_name,
    is_secret_parameter,
)
from sevenlink.core.plain_values import (
    is_unexplained_word,
    names_a_password,
)
from sevenlink.core.secrets import SHORTEST, is_known, may_be_secret, public_url, remember, remember_variable, suspect
from sevenlink.core.values import lazy_pattern
from sevenlink.errors import ConfigError

REFERENCE = re.compile(r"\$\{(?:secret:(?:maybe:)?)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
MARKED = re.compile(r"(?<!\$)\$\{secret:(?:maybe:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
SUSPECTED = "${secret:maybe:"  # starts a reference to a value that nothing shows to be a secret (see `expand`)
URL_LOGIN = lazy_pattern(r"(?<=://)[^/?#]*(?=@)")
QUERY_PAIR = lazy_pattern(r"[?&]([^=&]*)=([^&#]*)")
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


def variable_value(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    value = os.environ.get(name)
    if default is not None:
        return value or default
    if value is None:
        raise ConfigError("variable_not_set", f"the environment variable {name} is not set; set it, or give a default")
    return value


def is_suspected(text: str) -> bool:
    """Return whether a text has references, and each is to a value that is only suspected of being a secret."""
    return SUSPECTED in text and all(each[0].startswith(SUSPECTED) for each in REFERENCE.finditer(text))


def _revealed(reference: re.Match[str], *, is_certain: bool = False) -> str:
    value, is_marked = variable_value(reference).strip(), bool(MARKED.match(reference[0]))
    if is_suspected(reference[0]):
        if len(value) >= SHORTEST:
            suspect(value)
        return value
    if is_marked and 0 < len(value) < SHORTEST:
        message = f"the secret in {reference[1]} has under {SHORTEST} characters, too few to be masked"
        raise ConfigError("secret_too_short", message)
    if not is_known(value):
        remember_variable(reference[1], value)
    return remember(value, is_certain=is_certain or is_marked)


def reveal(text: str, escape: Callable[[str], str] = str, *, is_certain: bool = False) -> str:
    """Replace each `${NAME}` and `${secret:NAME}` by its environment variable, passed through `escape`.

    The values are registered as secrets, so that they are masked from now on. `is_certain` is as for `remember`.
    """
    return REFERENCE.sub(lambda reference: escape(_revealed(reference, is_certain=is_certain)), text)


def reveal_marked(text: str) -> str:
    """Expand only the `${secret:NAME}` references, and register their values as secrets."""
    return "${secret:".join(MARKED.sub(_revealed, part) for part in text.split("$${secret:"))


def reveal_url(url: str) -> str:
    """Return a URL with each `${NAME}` expanded, and register those values, its password and keys as secrets.

    This applies to `${secret:NAME}` too. Values that go into the query are URL-encoded.
    """
    address, mark, query = url.partition("?")
    whole = reveal(address) + mark + reveal(query, lambda value: quote(value, safe="%"))
    if login := URL_LOGIN.search(whole):
        remember(unquote(login[0].rpartition(":")[2]), is_certain=True)
        remember(b64encode(unquote(login[0]).encode()).decode())
    for name, value in QUERY_PAIR.findall(whole):
        if is_secret_parameter(name, value) or "?" not in url:
            remember(unquote(value))
    return whole
