"""Hides the secrets in a suite's settings before they are stored, and fills them in before they are sent.

A hidden value is replaced by a mask. Unless it is a credential, such as an API key, a short digest follows the mask.
Changing the value then still changes the fingerprint, by which Sevenlink tells whether a system is the same.
"""

import os
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel

from sevenlink.core import credentials, secrets
from sevenlink.core.credentials import is_secret
from sevenlink.core.guessing import short_digest, unguessable
from sevenlink.core.plain_values import typed_secret_parts
from sevenlink.core.references import (
    MARKED,
    REFERENCE,
    URL_KEYS,
    URL_LOGIN,
    is_suspected,
    refers_to_secret,
    reveal,
    reveal_marked,
)
from sevenlink.core.secrets import MASK, SECRET_NAME, remember
from sevenlink.core.setting_digests import counted
from sevenlink.core.values import dumps, loads

_FREE_FORM = ("config", "parameters", "body")
_READ_WHEN_SENT = ("config", "body", "headers", "url", "base_url")  # their secrets are resolved when sent
_SECRET_BLOCK_PREFIX = "secrets: "
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")


def conceal(settings: Any, key: str = "") -> Any:
    """Return a copy of settings that is safe to store. `key` is the name under which they stand in the suite.

    Secrets in headers, URLs and free-form blocks such as `config` are replaced by a mask, and `${NAME}` references stay
    references. A secret that was typed in is also registered, so that later text is redacted too.
    """
    if key in ("schema", "response_schema", "tools"):  # their keys name the fields of outputs and of arguments
        return settings
    if key in _FREE_FORM:
        return _concealed_block(settings, "")
    if isinstance(settings, list):
        return [conceal(value) for value in settings]
    if not isinstance(settings, dict):
        return _concealed_url(settings) if key in URL_KEYS and isinstance(settings, str) else settings
    concealed = {name: conceal(value, str(name)) for name, value in settings.items()}
    if isinstance(headers := settings.get("headers"), dict):
        is_service = "url" in settings
        concealed["headers"] = {name: _concealed_header(name, str(text), is_service) for name, text in headers.items()}
    return concealed


def _hidden(name: str, text: str, *, is_sent_key: bool = False) -> str:
    """Return the text to store in place of a secret setting.

    `name` is the setting's key, and `text` is its value as written. A reference loses its default: `${KEY:-abc}`
    becomes `${KEY}`. A typed-in credential becomes `[redacted]`. Any other typed-in secret becomes `[redacted]#DIGEST`,
    so that a new value shows as a change.

    Set `is_sent_key` for a header or a URL parameter. Names such as `key` and `sig` then mark a credential too.
    """
    if REFERENCE.search(text):
        return REFERENCE.sub(lambda found: found[0].partition(":-")[0].rstrip("}") + "}", text)
    if text.startswith(MASK):  # as in a stored suite
        return text
    rest = counted(name, text, is_sent_key=is_sent_key)
    return f"{MASK}#{rest}" if rest else MASK


def _remember_if_literal(text: str) -> None:
    if not (REFERENCE.search(text) or text.startswith(MASK)):
        remember(credentials.SCHEME.sub("", text.strip()), is_certain=True)


def _concealed_block(value: Any, name: str) -> Any:
    """Return a copy of a free-form block of settings, such as `config`, with its secrets masked.

    `name` is the key under which `value` stands. A value is hidden if its name or form marks it as a secret, if it
    holds the value of a secret environment variable, or if it is nested under a key such as `secrets`. In other URLs
    and connection strings, only the passwords and keys are masked. Secrets that were typed in are also registered, so
    that later text is redacted too.
    """
    if isinstance(value, dict):
        within = (
            _SECRET_BLOCK_PREFIX if name.startswith(_SECRET_BLOCK_PREFIX) or credentials.is_secret_name(name) else ""
        )
        return {key: _concealed_block(item, f"{within}{key}") for key, item in value.items()}
    if isinstance(value, list):
        return [_concealed_block(item, name) for item in value]
    if not isinstance(value, str | int) or isinstance(value, bool):
        return value
    text, is_within, name = str(value), name.startswith(_SECRET_BLOCK_PREFIX), name.removeprefix(_SECRET_BLOCK_PREFIX)
    if MARKED.search(text) or (REFERENCE.search(text) and is_read_late(name)):
        return _without_typed_secrets(name, _without_passwords(_hidden(name, text)))
    if is_within or is_secret(name, text) or secrets.is_from_secret_variable(text):
        _remember_if_literal(text)
        return _hidden(name, text)
    rest = _without_typed_secrets(name, _without_passwords(text) if "://" in text else text)
    return value if rest == text else rest


def _without_typed_secrets(name: str, text: str) -> str:
    """Return a setting's text with a mask and a digest in place of each of its `typed_secret_parts`.

    The parts are registered too.
    """
    parts = [part for part in typed_secret_parts(name, text) if MASK not in part and "${" not in part]
    for part in parts:
        passwords = re.findall(r"^[\w.@-]+:(\S{6,})$", part)  # as in user:password
        for secret in (credentials.SCHEME.sub("", part), *passwords):
            remember(secret, is_certain=True)
    found = "|".join(rf"(?<!\w){re.escape(part)}(?!\w)" for part in sorted(parts, key=len, reverse=True))
    return re.sub(found, lambda part: f"{MASK}#{short_digest(unguessable(part[0]))}", text) if parts else text


def _concealed_header(name: str, text: str, is_service: bool) -> str:
    """Return a header's value as it may be stored, which is masked if it may be a secret.

    For an `http` system (`is_service`), nearly every literal value is masked. A model provider's ordinary headers stay
    unchanged, because they are part of the key of stored judgments.
    """
    if credentials.is_secret_parameter(name, text):
        _remember_if_literal(text)
        return _hidden(name, text, is_sent_key=True)
    is_typed = not (REFERENCE.search(text) or "{{" in text or name.lower() in _PLAIN_HEADERS)
    if SECRET_NAME.search(name) or (is_typed and credentials.MAY_BE_KEY.search(name)):
        return _hidden(name, text, is_sent_key=True)
    return _as_precaution(text) if is_typed and is_service and not text.startswith(MASK) else text


def _as_precaution(text: str) -> str:
    """Return the mask for a header that nothing shows to be a secret. Its digest is the same on every machine."""
    return f"{MASK}#{short_digest(secrets.without_credentials('', text))}"


def _concealed_url(url: str) -> str:
    def login(found: re.Match[str]) -> str:
        user, has_password, password = found[0].partition(":")
        is_typed = not REFERENCE.search(found[0]) or (has_password and user.endswith("}") and "${" not in password)
        return MASK if is_typed else _hidden("", found[0])

    return _without_keys(URL_LOGIN.sub(login, url))


def _without_passwords(text: str) -> str:
    def login(found: re.Match[str]) -> str:
        if REFERENCE.search(found[0]) or found[2].startswith(MASK):
            return found[0]
        _remember_if_literal(found[2])
        _remember_if_literal(unquote(found[2]))
        return found[1] + MASK

    return _without_keys(secrets.URL_PASSWORD.sub(login, text))


def _without_keys(url: str) -> str:
    def parameter(found: re.Match[str]) -> str:
        start, name, text = found.groups()
        if not credentials.is_secret_parameter(name, text):
            return found[0]
        _remember_if_literal(unquote(text))
        return start + _hidden(name, text, is_sent_key=True)

    return secrets.PARAMETER.sub(parameter, url)


def is_read_late(name: str) -> bool:
    """Return whether a `config` key's name suggests a secret, as `api_key` does.

    A `${NAME}` under such a key is expanded only just before it is used, and not when the suite is loaded.
    """
    return bool(SECRET_NAME.search(name)) or credentials.is_credential(name, "${NAME}")


def revealed(config: Any, name: str = "") -> Any:
    """Return a `config` block in which the references to secrets are replaced by their values.

    Those are each `${secret:NAME}`, and each `${NAME}` directly under a key that suggests a secret. `name` is the key
    under which `config` stands. The values are registered, so that they are masked from now on.
    """
    if isinstance(config, dict):
        return {key: revealed(item, key) for key, item in config.items()}
    if isinstance(config, list):
        return [revealed(item) for item in config]
    if not isinstance(config, str):
        return config
    return reveal(config, is_certain=True) if is_read_late(name) else reveal_marked(config)


def secrets_digest(settings: dict[str, Any], *further: str | None) -> str:
    """Return one short digest of all values that `conceal` hides in these settings, including credentials.

    The values of `${NAME}` references and the texts in `further` count too. Return "" if there is no such value.
    """

    def hidden(value: Any, stored: Any, name: str = "") -> Iterator[str]:
        if isinstance(value, dict | list):
            for key in value if isinstance(value, dict) else range(len(value)):
                yield from hidden(value[key], stored[key], key if isinstance(key, str) else name)
        elif value != stored or REFERENCE.search(str(value)):
            text = str(value)
            whole = REFERENCE.sub(lambda found: os.environ.get(found[1]) or found[0], text)
            if value == stored:
                is_named = name in URL_KEYS or credentials.is_secret_parameter(name, whole) or is_read_late(name)
                is_hidden = is_named or (refers_to_secret(text) and not is_suspected(text))
            else:
                is_hidden = stored != _as_precaution(text)
            yield unguessable(whole, str(stored)) if is_hidden else whole

    values = [*hidden(settings, conceal(settings)), *map(unguessable, filter(None, further))]
    return short_digest(repr(values)) if values else ""


def reference_digests(config: Any) -> dict[str, str]:
    """Return a digest of the value of each secret `${NAME}` in a `config` block, for use in a fingerprint.

    The keys are of the form "value of config.PATH". Credentials, such as API keys, are left out, so that replacing a
    key does not count as changing the system.
    """

    def walk(value: Any, path: str, name: str) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk(item, f"{path}.{key}", key if isinstance(key, str) else name)
        elif isinstance(value, str) and revealed(value, name) != value:
            references = REFERENCE if is_read_late(name) else MARKED
            if rest := counted(name, value, references=references):
                yield f"value of {path}", rest

    return dict(walk(config, "config", ""))


def _texts(value: Any, left_out: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, BaseModel):
        value = [item for name, item in value if name not in left_out]
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, left_out)


def has_marks(settings: BaseModel) -> bool:
    """Return whether any text in the settings holds a `${secret:NAME}`."""
    return any("${secret:" in text for text in _texts(settings))


def _marks(settings: BaseModel, left_out: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the value of each variable that the settings refer to as `${secret:NAME}`, by name.

    Fields whose names are in `left_out` are not searched.
    """
    found = (mark for text in _texts(settings, left_out) for mark in MARKED.finditer(text))
    return {mark[1]: reveal_marked(mark[0]) for mark in found}


def with_marks_revealed(value: Any) -> Any:
    """Return a copy of settings with each `${secret:NAME}` replaced by the value of that environment variable.

    The fields `config`, `body`, `headers`, `url` and `base_url` are left as they are, because they are expanded only
    when they are sent.
    """
    if isinstance(value, BaseModel):
        given = value.model_fields_set - set(_READ_WHEN_SENT)
        return value.model_copy(update={name: with_marks_revealed(getattr(value, name)) for name in given})
    if isinstance(value, dict):
        return {key: with_marks_revealed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(with_marks_revealed, value))
    return reveal_marked(value) if isinstance(value, str) else value


def _address_in(value: str) -> str:
    """Return a URL without its credentials, query and final slash, or "" if the value is no URL."""
    return secrets.public_url(value).rstrip("/") if "://" in value else ""


def holds_revealed_secret(settings: BaseModel) -> bool:
    """Return whether the settings have a `${secret:NAME}` outside `config`, `body`, `headers`, `url` and `base_url`.

    `with_marks_revealed` replaces such a reference by its value. Those five fields keep their references until they are
    sent.
    """
    return bool(_marks(settings, _READ_WHEN_SENT))


def without_marked_values(parts: dict[str, Any], settings: BaseModel, *, keys_count: bool) -> dict[str, Any]:
    """Return a copy of a fingerprint's `parts` in which secret values are turned back into `${secret:NAME}`.

    The secrets are those that `settings` refers to in that form. Each secret that `with_marks_revealed` fills in also
    gets an entry "secret NAME" with a short digest, so that a new value changes the fingerprint. A credential, such as
    an API key, gets that entry only if `keys_count` is true.
    """
    marks, inner = _marks(settings), _marks(settings, _READ_WHEN_SENT)
    counting = {
        name: value for name, value in inner.items() if keys_count or not credentials.is_credential(name, value)
    }
    digests = {f"secret {name}": short_digest(unguessable(value)) for name, value in counting.items()}

    def sealed(part: Any) -> Any:
        if isinstance(part, dict | list):
            return {key: sealed(item) for key, item in part.items()} if isinstance(part, dict) else [*map(sealed, part)]
        for name, value in sorted(marks.items(), key=lambda mark: -len(mark[1])) if isinstance(part, str) else ():
            for written_form in filter(None, (value, dumps(value)[1:-1], _address_in(value))):
                part = part.replace(written_form, f"${{secret:{name}}}")
        return part

    return {**sealed(loads(dumps(parts))), **digests}
