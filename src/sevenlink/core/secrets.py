"""Keeps secrets out of everything that is stored or shown.

A secret is registered when it is read (`remember`). From then on it is masked in errors and messages (`redact`) and in
outputs (`masked`).
"""

import json
import os
import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from sevenlink.core.credentials import (
    SCHEME,
    is_credential,
    is_credential_parameter,
    masked_keys,
)
from sevenlink.core.guessing import unguessable
from sevenlink.core.plain_values import (
    is_hard_to_guess,
    is_ordinary_word,
    is_unexplained_word,
    names_a_password,
    secret_parts,
)
from sevenlink.core.values import as_text, dumps, storable

MASK = "[redacted]"
SECRET_NAME = re.compile(
    r"(?i)(api|access|subscription|private)[_-]?key$|secret|password|^(proxy-)?authorization$|^cookie$"
    r"|(^|auth|access|api|bearer|session|hf)[_-]?token$"
)

SHORTEST, _SHORTEST_IN_VARIABLES, _SHORTEST_IN_OUTPUTS, _SHORTEST_FOUND = 4, 6, 8, 12
# No digit stands before a number, unless it ends an escape such as %20.
_NUMBER_START = r"(?:(?<!\d)(?<!\d\.)|(?<=%\w\w)|(?<=\\x\w\w)|(?<=\\u\w{4}))"
_WORD_START = r"(?:(?<![A-Za-z])|(?<=\\[nrt])|(?<=%\w\w)|(?<=\\x\w\w)|(?<=\\u\w{4}))"
_known: list[str] = []
_in_outputs: list[str] = []
_spared: set[str] = set()  # the short or word-like secrets that the cases hold too, which stay in outputs
_suspected: set[str] = set()  # the values that are masked only in errors and messages, and count plainly in digests
_named_in_code: set[str] = set()  # the words of users' code that may be names of environment variables
_is_in_cases: Callable[[str], bool] | None = None

URL_PASSWORD = re.compile(r"(://(?:[^/?#@:\s]*:)?)([^/?#\s]+)(?=@)")
PARAMETER = re.compile(r"([?&;]([^=&;?\s]*)=)([^&;#\s]*)")


def without_credentials(name: str, value: str) -> str:
    """Return the value with credentials masked: the whole of a credential, or the password and keys in a URL."""
    if is_credential(name, value):
        return MASK
    if "://" not in value:
        return value
    value = URL_PASSWORD.sub(lambda login: login[1] + MASK, value)
    return PARAMETER.sub(lambda p: p[1] + MASK if is_credential_parameter(p[2], p[3]) else p[0], value)


def remember(secret: str, *, is_certain: bool = False, in_outputs: bool = True) -> str:
    """Register a secret so that it is masked from now on, and return it. One under 4 characters is ignored.

    Its escaped, URL-encoded and Base64 forms, which a server may echo, are registered too. It is always masked in
    errors and messages. It is masked in systems' outputs too if `is_certain` says that a mark or its name shows it to
    be a secret, or if `in_outputs` is true and it has at least 8 characters. `spare_words` makes an exception.
    """
    if len(secret) >= SHORTEST:
        escaped = json.dumps(secret)[1:-1]
        encodings = {secret, escaped, escaped.replace("/", "\\/"), quote(secret, safe=""), quote_plus(secret)}
        encodings |= {repr(secret)[1:-1], repr(secret + '"')[1:-2], repr(secret.encode())[2:-1]}
        encodings |= {json.dumps(each, ensure_ascii=False)[1:-1] for each in encodings}
        encodings |= _in_base64(secret) if len(secret) >= _SHORTEST_FOUND else set()
        _known[:] = sorted({*_known, *encodings}, key=len, reverse=True)
        if is_certain or (in_outputs and len(secret) >= _SHORTEST_IN_OUTPUTS):
            _mask_in_outputs(encodings)
    return secret


def _in_base64(secret: str) -> set[str]:
    """Return the three ways in which a secret may stand within a longer text in Base64, as in HTTP's Basic login."""
    data = secret.encode(errors="surrogatepass")
    return {b64encode(rest[: len(rest) // 3 * 3]).decode() for rest in (data, data[1:], data[2:])}


def suspect(value: str) -> None:
    """Register a value that nothing shows to be a secret, so that it is masked in errors and messages only."""
    _suspected.add(value)


def suspect_variables(names: Iterable[str]) -> None:
    """Register names under which users' code may read environment variables, now or once it has set them.

    If such a variable holds a word that its name does not explain, that word is masked in errors, and nowhere else.
    """
    _named_in_code.update(names)


def is_known(value: str) -> bool:
    return value in _known


def _mask_in_outputs(secrets: Iterable[str]) -> None:
    new = {*secrets} - {*_in_outputs, *_spared}
    words = (each for each in new if len(each) < _SHORTEST_IN_OUTPUTS or is_ordinary_word(each))
    _spared.update(filter(_is_in_cases, words) if _is_in_cases else ())
    _in_outputs[:] = sorted({*_in_outputs, *new} - _spared, key=len, reverse=True)


def spare_words(is_in_cases: Callable[[str], bool]) -> None:
    """Leave a short or word-like secret in outputs from now on, if `is_in_cases` finds it in the run's cases.

    The cases are stored as they are, so a mask would hide nothing. It would cost a classification its class `postgres`
    wherever a password is `postgres`.
    """
    global _is_in_cases
    _is_in_cases, secrets = is_in_cases, {*_in_outputs, *_spared}
    _in_outputs.clear()
    _spared.clear()
    _mask_in_outputs(secrets)


def remember_header(name: str, value: str) -> None:
    """Register a header's value as a secret, without a scheme such as "Bearer", if its name is that of a secret."""
    if SECRET_NAME.search(name):
        remember(value.rpartition(" ")[2], is_certain=True)


def known() -> tuple[list[str], ...]:
    """Return the secrets that this process masks, those that it masks or spares in outputs, and the suspected values.

    Another process of the run passes the result to `learn`, so that it masks them too.
    """
    return list(_known), list(_in_outputs), list(_spared), list(_suspected)


def learn(secrets: tuple[list[str], ...]) -> None:
    everywhere, in_outputs, spared, suspected = secrets
    _suspected.update(suspected)
    _known[:] = sorted({*_known, *everywhere}, key=len, reverse=True)
    _spared.update(spared)
    _mask_in_outputs(in_outputs)


def remember_credentials(name: str, value: str) -> None:
    """Register a value for masking if it is a credential, and likewise any password or key in a URL that it holds.

    Those under 12 characters, such as `postgres`, are skipped, because they may be ordinary words.
    """
    found = [SCHEME.sub("", value.strip())] if is_credential(name, value) else []
    if "://" in value:
        found += [unquote(login[2]) for login in URL_PASSWORD.finditer(value)]
        found += [unquote(p[3]) for p in PARAMETER.finditer(value) if is_credential_parameter(p[2], p[3])]
    for secret in found:
        if len(secret) >= _SHORTEST_FOUND:
            remember(secret)


def _is_password(name: str, value: str) -> bool:
    return is_credential(name, value) or names_a_password(name)


def remember_variable(name: str, value: str) -> None:
    """Register an environment variable's value for masking, unless the value is plainly no secret.

    Secret parts of the value, such as the password in a connection string, are registered too. Under a name that
    only hints at a secret, such as `PRIMARY_KEY`, a value under 6 characters is ignored, and one that is under 8 or is
    an ordinary word is masked in errors and messages but not in systems' outputs.
    """
    value = storable(value)
    remember_credentials(name, value)
    whole = SCHEME.sub("", value.strip())
    for part in secret_parts(name, whole):
        is_certain = _is_password(name, part) or f":{part}@" in whole
        if is_certain or len(part) >= _SHORTEST_IN_VARIABLES:
            remember(part, is_certain=is_certain, in_outputs=not is_ordinary_word(part))


def may_be_secret(name: str, value: str) -> bool:
    """Return whether an environment variable's value must be kept out of the store.

    That is so for a credential, and for any value that is not plainly harmless by its name and form (`secret_parts`). A
    value under 4 characters never counts.
    """
    return len(value.strip()) >= SHORTEST and (is_credential(name, value) or bool(secret_parts(name, value)))


def is_from_secret_variable(text: str) -> bool:
    """Return whether `text` contains the value of a possibly secret environment variable, and register it for masking.

    For example, the shell puts such a value into `--set key=$KEY`. A value under 6 characters needs a password's name.
    A value that is under 8 characters, or is an ordinary word, counts only if it equals the whole of `text`.
    """
    if len(text) < SHORTEST:
        return False
    secret = [
        (name, value)
        for name, value in os.environ.items()
        if len(value) >= SHORTEST and value in text and may_be_secret(name, value)
        if len(value) >= _SHORTEST_IN_VARIABLES or _is_password(name, value)
        if value == text or not (is_ordinary_word(value) or len(value) < _SHORTEST_IN_OUTPUTS)
    ]
    for name, value in secret:
        remember_variable(name, value)
    return bool(secret)


def any_known() -> bool:
    """Return whether any secret is registered that must be masked in outputs."""
    return bool(_in_outputs)


def holds_secret(text: str) -> bool:
    """Return whether an output contains a registered secret that `masked` would mask."""
    may_hold = bool(_in_outputs) and len(text) >= len(_in_outputs[-1]) and any(map(text.__contains__, _in_outputs))
    return may_hold and _with_masks(_in_outputs, text) != text


def may_hold_secret(data: bytes) -> bool:
    """Return whether these UTF-8 bytes contain any registered secret that is masked in outputs.

    This is a quick first check on many outputs joined together. After a True, `holds_secret` decides for each output.
    """
    return any(secret.encode(errors="surrogatepass") in data for secret in _in_outputs)


def _with_masks(secrets: Iterable[str], text: str, *, is_output: bool = True) -> str:
    """Replace each of these secrets in a text by a mask.

    A secret that consists only of digits is not masked where it is part of a longer number. One under 6 characters is
    not masked within a longer word, and in an output, neither is an ordinary word.
    """
    for secret in secrets:
        if secret not in text:
            continue
        if secret.isdecimal():
            text = re.sub(rf"{_NUMBER_START}{secret}(?!\d)", MASK, text)
        elif len(secret) < _SHORTEST_IN_VARIABLES or (is_output and is_ordinary_word(secret)):
            text = re.sub(rf"{_WORD_START}{re.escape(secret)}(?![A-Za-z])", MASK, text)
        else:
            text = text.replace(secret, MASK)
    return text


def masked(text: str) -> str:
    """Return an output or a score's reason with known secrets masked. Valid JSON stays valid JSON.

    Unlike `redact`, this leaves the short or word-like values that only may be secrets. If a secret spans several JSON
    values, the whole text becomes one mask.
    """
    replaced = partial(_with_masks, _in_outputs)

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {replaced(key): walk(item) for key, item in value.items()}
        if isinstance(value, list):
            return [walk(item) for item in value]
        return replaced(as_text(value)) if holds_secret(as_text(value)) else value

    try:
        text = dumps(walk(json.loads(text)))
    except (ValueError, RecursionError):
        return replaced(text)
    return dumps(MASK) if holds_secret(text) else text  # such a secret spans several values


def redact(text: str, shortest: int = SHORTEST) -> str:
    """Mask every known secret of at least `shortest` characters in the text, and every suspected value."""
    secrets = sorted({*_known, *_suspected}, key=len, reverse=True) if _suspected else _known
    return _with_masks((secret for secret in secrets if len(secret) >= shortest), text, is_output=False)


def redact_error(text: str) -> str:
    """Mask the known secrets in an error's text, the words of suspected variables, and whatever looks like a key."""
    named = ((name, os.environ.get(name, "").strip()) for name in _named_in_code.intersection(os.environ))
    words = [value for name, value in named if value in text and is_unexplained_word(name, name, value)]
    return masked_keys(_with_masks(sorted(words, key=len, reverse=True), redact(text)), MASK)


def variable_for_digest(name: str, value: str) -> str:
    """Return what stands for an environment variable's value in a digest, so that no secret can be guessed from it."""
    return unguessable(value) if is_known(value.strip()) or may_be_secret(name, value) else value


def holds_guessable(text: str) -> bool:
    """Return whether a text contains a registered secret that is not hard to guess."""
    return any(each in text and not is_hard_to_guess(each, "") for each in _known)


def public_url(url: str) -> str:
    """Return the URL without its credentials and query.

    In Azure's storage URLs the part before the @ is kept, because it names a container and not a login.
    """
    if re.match(r"(abfss?|az|wasbs?)://[a-z0-9$-]+@[^@]*$", url):
        return url.partition("?")[0]
    return re.sub(r"(?<=://)[^/?#]*@", "", url).partition("?")[0] if "://" in url else url
