"""Computes the digests that stand for secret settings in a fingerprint, without giving their values away."""

import re
from collections.abc import Mapping

from sevenlink.core.credentials import (
    CREDENTIAL_VALUE,
    MAY_BE_KEY,
    SCHEME,
    is_credential,
    is_credential_parameter,
    is_secret_parameter,
)
from sevenlink.core.guessing import short_digest, unguessable
from sevenlink.core.references import (
    MARKED,
    QUERY_PAIR,
    REFERENCE,
    URL_LOGIN,
    expand,
    is_suspected,
    refers_to_secret,
    variable_value,
)
from sevenlink.core.secrets import MASK, public_url, without_credentials


def counted(name: str, text: str, *, is_sent_key: bool = False, references: re.Pattern[str] = REFERENCE) -> str | None:
    """Return the short digest that represents a secret setting in a fingerprint, or None for a credential.

    `name` is the setting's key, and `text` is its value as written. The digest is made in three steps:
    - Each `${NAME}` in `text` that matches the pattern `references` is expanded.
    - Credentials inside the value, such as a URL's password, are masked. So a new password gives the same digest.
    - The remaining text is hashed, with a key if the secret could be guessed and is more than suspected.

    Set `is_sent_key` for a header or a URL parameter. Names such as `key` and `sig` then mark a credential too.
    """
    if (is_credential_parameter if is_sent_key else is_credential)(name, references.sub(variable_value, text)):
        return None

    def for_digest(name: str, value: str) -> str:
        rest = without_credentials(name, value)
        return unguessable(value) if rest == value else rest

    def expanded(found: re.Match[str]) -> str:
        return variable_value(found) if is_suspected(found[0]) else for_digest(found[1], variable_value(found))

    rest = references.sub(expanded, text)
    rest = rest if references.search(text) else for_digest(name, text)
    return None if SCHEME.sub("", rest) == MASK else short_digest(without_credentials(name, rest))


def setting_digests(url: str, headers: Mapping[str, str]) -> dict[str, str]:
    """Return a short digest of each header's value and each query parameter's value, for use in a fingerprint.

    `${NAME}` references are expanded first. If the URL has a `${secret:NAME}` in its host or path, that part of the URL
    gets a digest too. Two kinds of value get no digest:
    - Credentials, so that replacing an API key does not count as changing the system.
    - A typed-in value under a name such as `session` or `auth`. The stored settings already show when it changes.
    """
    address, has_query, _ = url.partition("?")
    places = [*headers.items(), *QUERY_PAIR.findall(url if has_query else REFERENCE.sub(variable_value, url))]
    digests: dict[str, str | None] = {}
    for name, text in places:
        if not MAY_BE_KEY.search(" ".join([name, *(found[0] for found in REFERENCE.findall(text))])):
            value = REFERENCE.sub(variable_value, text) if MARKED.search(text) else expand(text)
            is_hidden = refers_to_secret(text) or is_secret_parameter(name, value)
            counting = unguessable(value, text if REFERENCE.search(text) else "") if is_hidden else value
            digests[name] = None if CREDENTIAL_VALUE.fullmatch(value) else short_digest(counting)
        elif REFERENCE.search(text) or not (has_query or name in headers):  # what was typed in is a setting already
            digests[name] = counted(name, text, is_sent_key=True)
    if MARKED.search(public_url(address)):
        digests["the address"] = counted("", public_url(address))
    return {f"value of {name}": value for name, value in digests.items() if value}


def user_digest(url: str) -> dict[str, str]:
    """Return `{"user": digest}` for the user name in a URL's `user:password@` login, for use in a fingerprint.

    The name counts because a server may give different users different answers. The dict is empty if there is no such
    login, or if the name is itself a key.
    """
    login = URL_LOGIN.search(url)
    user, has_password, _ = (login[0] if login else "").partition(":")
    return {"user": short_digest(user)} if has_password and not is_credential("", user) else {}
