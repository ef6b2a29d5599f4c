"""Recognises credentials and other secrets, by the name and the value of a setting, header or variable."""

import re

from sevenlink.core.plain_values import BASE64, is_plainly_random, snake_case, typed_secret_parts
from sevenlink.core.values import lazy_pattern

MAY_BE_KEY = re.compile(r"(?i)key|token|secret|pass|auth|sig|cred|cookie|session|jwt|bearer|^code\b")

_CREDENTIAL_NAME = lazy_pattern(
    r"(password|passwd|passphrase|(^|_)(secrets?|credentials?|authorization|cookie|jwt|token|pat)"
    r"|(db|smtp|redis|mysql|postgres)_(pass|pwd)|^x_auth|(api|auth|access|bearer|session|refresh|hf)_?tokens?"
    r"|(api|access|secret|private|subscription|signing|sign|encryption|license|master|auth|account|functions"
    r"|openai|anthropic|azure|gemini|cohere|mistral|groq|openrouter)_?keys?|access_key_id)"
    r"(_(prod|production|staging|dev|test|old|new|primary|secondary))?$"
)
# These names contain a word for a credential, and yet name an ordinary setting, as `max_token` and `eos_token` do.
_NOT_A_CREDENTIAL_NAME = lazy_pattern(
    r"^(is|has|use|require|allow|enable|disable|ask|show|hide|mask|reveal|include|check|max|min|num)_|_(per|for)_"
    r"|(^|_)(eos|bos|eot|pad|sep|cls|unk|mask|stop|start|end|special|first|last|next|answer|yes|no|image)_token$"
)
_SECRET_WORD = lazy_pattern(
    r"(^|_)(secrets?|passwords?|passphrase|credentials?)(_|$)"
    r"(?!(.*_)?(prompt|template|policy|model|length|message|name|file|path|url|mode)$)"
)
_RANDOM = lazy_pattern(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.-]{16,}")
_SETTING_VALUE = lazy_pattern(r"(?i)|yes|no|true|false|on|off|none|null|-?[\d.]{1,5}|<.*>|\[.*\]")
CREDENTIAL_VALUE = lazy_pattern(
    r"(Bearer )?((sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|hf_|gsk_|xai-|xox[abpr]-|pnu_|pnb_|AIza)"
    r"(?=[\w-]*[A-Z\d])[\w-]{16,}|(AKIA|ASIA)[A-Z\d]{16}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*"
)
SCHEME = re.compile(r"(?i)^(bearer|basic|token|api-?key|key) +")

_AFTER_A_SCHEME = lazy_pattern(r"\b((?i:bearer|basic) +)(?![A-Z]?[a-z-]+\b(?![+/=~]|\.\w))[\w.~+/=-]{8,}")
_TOKEN = lazy_pattern(r"[\w-]{16,}(?:\.[\w-]{8,}\.[\w-]*)?")
_RUN = lazy_pattern(r"[A-Za-z\d]{16,}")


def masked_keys(text: str, mask: str) -> str:
    """Return a text with `mask` in place of all that has the shape of a key.

    That is anything but a word after "Basic" or "Bearer", a well-known kind of key, and a token in which 16 or more
    letters and digits in a row do not form words and numbers.
    """

    def is_key(token: str) -> bool:
        return bool(CREDENTIAL_VALUE.fullmatch(token)) or any(map(is_plainly_random, _RUN.findall(token)))

    text = _AFTER_A_SCHEME.sub(lambda found: found[1] + mask, text)
    text = BASE64.sub(lambda found: mask if is_plainly_random(found[0]) and not found[0].islower() else found[0], text)
    return _TOKEN.sub(lambda found: mask if is_key(found[0]) else found[0], text)


def is_credential(name: str, value: str) -> bool:
    """Return whether a setting, header or environment variable is a credential, which only proves who is calling.

    A credential is left out of fingerprints. A setting that is mistaken for a credential could therefore change the
    system unnoticed, so in doubt the answer is no. A value counts if it has the form of a well-known kind of key. It
    also counts if its name ends in a usual word for a credential, unless the value is a switch or a sentence.
    """
    value, words = value.strip(), snake_case(name)
    if CREDENTIAL_VALUE.fullmatch(value):
        return True
    if not _CREDENTIAL_NAME.search(words) or _NOT_A_CREDENTIAL_NAME.search(words) or _SETTING_VALUE.fullmatch(value):
        return False
    return words.endswith(("authorization", "cookie", "passphrase")) or len(SCHEME.sub("", value).split()) == 1


def is_credential_parameter(name: str, value: str) -> bool:
    """Return whether a URL parameter or a header is a credential.

    The rule is that of `is_credential`, except that names such as `key` and `sig` count too.
    """
    is_key = snake_case(name) in ("key", "x_key", "sig", "signature", "x_amz_signature", "x_goog_signature", "pwd")
    return is_credential("api_key" if is_key else name, value)


def is_secret_name(name: str) -> bool:
    """Return whether a name alone shows that its value is a secret, as `db_password` does."""
    words = snake_case(name)
    has_secret_word = _SECRET_WORD.search(words) or _CREDENTIAL_NAME.search(words)
    return bool(has_secret_word) and not _NOT_A_CREDENTIAL_NAME.search(words)


def is_secret(name: str, value: str) -> bool:
    """Return whether a setting with this name and value is a secret, which must not be stored.

    That is so for a credential, for a name such as `client_secret`, and for a random-looking value under a name that
    hints at a key. A switch or a short number is never a secret.
    """
    if is_credential(name, value):
        return True
    if _SETTING_VALUE.fullmatch(value.strip()):
        return False
    return is_secret_name(name) or bool(MAY_BE_KEY.search(name) and _RANDOM.fullmatch(SCHEME.sub("", value)))


def is_secret_parameter(name: str, value: str) -> bool:
    """Return whether the value of a URL parameter or of a header must be kept out of the store.

    That is so for any secret setting (`is_secret`, `typed_secret_parts`), and also for a credential under a name such
    as `key` or `sig`.
    """
    is_typed = "${" not in value and bool(typed_secret_parts(name, value))
    return is_secret(name, value) or is_credential_parameter(name, value) or is_typed
