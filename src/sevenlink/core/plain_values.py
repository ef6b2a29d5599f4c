"""Tells which parts to mask of an environment variable's value, or of a value that was typed into a setting.

A variable is masked unless it is plain: a switch, a path, a quantity, or made of ordinary words and short numbers,
under a name that suggests no secret. A setting is masked only where its name or form points to a secret.
"""

import re
from os import stat  # as it is before users' code is watched, which would record a secret as a path
from stat import S_ISDIR, S_ISREG
from urllib.parse import unquote

from sevenlink.core.values import lazy_pattern

_WORD = lazy_pattern(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_NAME = lazy_pattern(
    r"(^|_)(\w*(password|passwd|passphrase|passcode|apikey|secret)s?|keys?|token|pass|pwd?|psk|pin|otp|totp|salt|pepper"
    r"|creds?|credentials?|cookie|jwt|bearer|authorization|signature|mnemonic|phrase)(_|$)"
)
# These names speak of a secret or a key without holding one, such as MAX_TOKEN_AGE, KEY_FILE and SORT_KEY.
_NAME_ABOUT_A_SECRET = lazy_pattern(
    r"^(is|has|use|require|allow|enable|disable|max|min|num)_|(^|_)(eos|bos|pad|stop|sort|cache|partition|public)_"
    r"|_(name|file|path|dir|url|env|prompt|template|policy|mode|model|length|limit|ttl|type|header|rate)$"
    r"|_(budget|count|threshold|mark|score|label)$|(^|_)((answer|output)_key|refusal_phrase|email_signature)$"
)
# Under these names, a long mix of letters and digits is usual, and says what was tested or where.
_SETTING_NAME = lazy_pattern(
    r"(^|_)(sha|commit|revision|rev|ref|branch|tag|version|digest|model|deployment|image|region|bucket|store|host"
    r"|hostname|repo|repository|workflow|job|run|build|pipeline|pytest|colors|lang|term|path|dir|file|name|suite)(_|$)"
    r"|(^|_)(user|username|logname|actor|llm|index)$"
)
# These words outweigh those, as in BUILD_HOOK and MODEL_AUTH.
_ACCESS_NAME = lazy_pattern(r"(^|_)(auth|access|(web)?hook|dsn|session|sas|sig|licen[cs]e|trigger|api)(_ur[il])?$")
# Under these names, words with hyphens or symbols name a thing. Under any other, they could be a password.
_NAME_OF_A_THING = lazy_pattern(
    r"(^|_)(app|application|service|project|product|agent|assistant|bot|persona|role|team|org|organi[sz]ation|company"
    r"|brand|workspace|namespace|cluster|environment|stage|experiment|dataset|collection|table|database|queue|feature"
    r"|task|skill|intent|category|label|title|slug|variant|strategy|mode|style|tone|profile|template|prompt|policy"
    r"|embedding|engine|provider|retriever|topic|channel|tool|answer|greeting|message|format|glob|department|language)$"
    r"|(^|_)(zone|locale|country|currency|level|effort|backend|method|type|kind|env|device|voice|\w*ranker|judge)$"
)
_HINT_OF_A_SECRET = lazy_pattern(r"pass|pw|key|token|secret|auth|cred|login|access|seed|private|unlock|seal|code")
_QUANTITY_NAME = lazy_pattern(
    r"(^|_)(max|min|num|count|size|bytes|memory|limit|timeout|ttl|interval|duration|ms|ns|secs?|seconds|time|timestamp"
    r"|epoch|date|\w*seed)(_|$)"
)
_FRACTION = lazy_pattern(r"-?\d{1,7}\.\d+")
_SWITCH = lazy_pattern(r"(?i)|yes|no|true|false|on|off|none|null")
_FOLDER = lazy_pattern(r"(?:[A-Za-z]:)?[/\\][^/\\:]+")
_HOST = lazy_pattern(r"(?<=://)(?:[^/?#\s]*@)?[^/?#\s]*")
_LOGIN = lazy_pattern(r"://(?:[^/?#@:\s]*:)?([^/?#\s]+)@")
_ASSIGNED = lazy_pattern(r"""(\w+)["']?\s*[=:]\s*(?:"([^"]+)"|'([^']+)'|([^\s;&,"'{}]+))""")
_PIECE = lazy_pattern(r"""[^\s;&,=:/?@"'{}\[\]\\]+""")
_ORDINARY = lazy_pattern(r"[A-Za-z\d]{1,7}|\d{8}|[A-Z]{1,15}|[a-z]{1,20}|(?:[A-Z]{0,3}[a-z]{3,15}){1,5}+[A-Z]{0,3}")
BASE64 = lazy_pattern(r"[A-Za-z\d+/]{32,}=*")
_WORD_OR_NUMBER = lazy_pattern(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_UNSPEAKABLE = lazy_pattern(r"(?i)[b-df-hj-np-tv-xz]{6}")
_MIXED = lazy_pattern(r"(?i)[a-z]\d+[a-z]|\d[a-z]+\d")
_PHRASE = lazy_pattern(r"(?=.{21})[A-Za-z]{3,}(?:[-_][A-Za-z]{3,}){2,}(?:[-_]?\d+)?")  # of three or more words
_PASSWORD = lazy_pattern(r"(?=.*[A-Za-z])[^\s/]*[!#$%^&*@][^\s/]*")
_DIGIT_OR_INNER_CAPITAL = lazy_pattern(r"\d|[a-z][A-Z]")
_EMAIL = lazy_pattern(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")
_LICENCE_KEY = lazy_pattern(r"(?=.{14,80}$)(?=(.*([A-Z]\d|\d[A-Z])\w*\b){2})(\w+-)*[A-Z\d]{4,6}(-[A-Z\d]{4,6}){2,}")

# A setting's name that ends in one of these says that it holds a password, or a number that serves as one.
_PASSWORD_NAME = lazy_pattern(
    r"^(?!(reset|forgot|change)_)(.*_)?(pwd?|pword|passcode|psk|creds?|mnemonic|(seed|recovery)_phrase)$"
    r"|(^|_)(user|admin|root|login|e?mail|imap|s?ftp|ssh|ldap|proxy|vpn|wifi|database|sql|pg|mongo)_pass$"
)
_PIN_NAME = lazy_pattern(r"(^|_)(pin|t?otp|cvv|password|(pin|access|auth|unlock|security|recovery|backup)_?code)$")
# These may also name an ordinary setting, as in `license: MIT` and `auth: oauth2`, so the value decides.
_DOUBTFUL_NAME = lazy_pattern(r"(^|_)(login|signing|hmac|serial|activation|sid)$")
_IDENTIFIER_NAME = lazy_pattern(r"(^|_)(ids?|sku|hash|checksum|md|etag|fingerprint|checkpoint|adapter|snapshot)$")
_WORDS_OF_A_PASSWORD = lazy_pattern(r"\S+|[a-z]+( [a-z]+)+")
_MADE_UP = lazy_pattern(r"(?=\w*[A-Za-z])(?=\w*\d\w*\d|\w*\d[A-Za-z])\w{8,}")
_GENERATED = lazy_pattern(r"(?=.{16})(?!([\da-f]{40}|[\da-f]{64})$)[A-Za-z]*(\d+[A-Za-z]+){3,}\d*")  # no SHA
_UUID = lazy_pattern(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_STRONG_PASSWORD = lazy_pattern(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*[!#$%&*])[\w!#$%^&*@]{8,64}")
_CONNECTION = lazy_pattern(r"""\w+( \w+){0,2} ?=[^;\n]*;[^\n]*|\w+=\S*( +\w+=[^\n]*)?|\{\s*"[^\n]*\}""")
_CONNECTION_PAIR = lazy_pattern(r"""\b(\w+)(?: ?= ?|": ?(?="))(?:"([^"]+)"|'([^']+)'|\{([^}]+)\}|([^\s;]+))""")
_SHORTEST_PIECE, _SHORTEST_UNGUESSABLE, _LONGEST_SETTING, _LONGEST_VALUE = 8, 16, 4096, 32 * 1024


def snake_case(name: str) -> str:
    """Normalise a name: `X-Api-Key`, `xApiKey` and `X_API_KEY_2` all become `x_api_key`."""
    return "_".join(_WORD.findall(name)).lower()


def secret_parts(name: str, value: str) -> list[str]:
    """Return the texts to mask for an environment variable, or an empty list if its value is plainly no secret.

    They are the whole value and those parts of it that may be secret. The parts count because an error often quotes
    only the password of a connection string, or the path of a webhook.
    """
    value = value.strip()
    if _SWITCH.fullmatch(value) or _is_path(value):
        return []
    is_secret = _names_a_secret(name)
    if not is_secret and _is_quantity(name, value):
        return []
    searched = value[:_LONGEST_VALUE]
    parts = _LOGIN.findall(searched) if "://" in searched else []
    for key, *values in _ASSIGNED.findall(re.sub(r"\w{200,}", " ", searched)):
        if _names_a_secret(key):
            parts += [each for each in values if not _SWITCH.fullmatch(each)]
    words = snake_case(name)
    if is_secret or _ACCESS_NAME.search(words) or not _SETTING_NAME.search(words):
        parts += filter(_may_be_random, _PIECE.findall(_HOST.sub("", searched)))
        is_secret |= len(value) < 200 and _looks_like_a_password(words, value)
    return list(dict.fromkeys([value, *parts, *map(unquote, parts)])) if is_secret or parts else []


def typed_secret_parts(name: str, value: str) -> list[str]:
    """Return the texts to mask in a value that was typed into a setting, or an empty list if it is ordinary.

    Settings are mostly prompts, labels and names of models, so the test is narrower than that of `secret_parts`:
    - In a connection string, the values under names such as `Password` count.
    - In a URL, the generated parts of the path count, as in a webhook.
    - Any other value counts as a whole or not at all (`_is_typed_secret`).
    """
    value, words = value.strip(), snake_case(name)
    if len(value) > _LONGEST_SETTING or _SWITCH.fullmatch(value) or "{{" in value or _is_path(value):
        return []
    if _CONNECTION.fullmatch(value):
        pairs = [(key, "".join(values)) for key, *values in _CONNECTION_PAIR.findall(value)]
        if parts := [each for key, each in pairs if _is_secret_pair(key, each)]:
            return parts
    if "://" not in value:
        return [value] if _is_typed_secret(words, value) else []
    is_address = len(value.split()) == 1 and not _names_an_identifier(words)
    pieces = _PIECE.findall(re.split("[?;]", _HOST.sub("", value))[0]) if is_address else []
    is_hook = "hook" in words or "hook" in value
    return [piece for piece in pieces if _is_generated(piece) or (is_hook and len(piece) >= 16 and _is_made_up(piece))]


def _is_secret_pair(key: str, value: str) -> bool:
    is_password = snake_case(key).endswith(("password", "passwd", "pwd", "secret"))
    return not _SWITCH.fullmatch(value) and (is_password or _is_typed_secret(snake_case(key), value))


def _is_typed_secret(words: str, value: str) -> bool:
    """Return whether a setting is a secret. `words` is its name in snake case.

    The less the name says, the more the value must show. Under a name such as `pwd`, anything but a sentence counts.
    Under one such as `license` or `auth`, a value that is more than words and version numbers counts. Under any other,
    only a generated key or a strong password counts, unless the name says that it identifies something.
    """
    if _NAME_ABOUT_A_SECRET.search(words):
        return False
    if _PASSWORD_NAME.search(words):
        return len(value) > 3 and bool(_WORDS_OF_A_PASSWORD.fullmatch(value))
    if _PIN_NAME.search(words) and re.fullmatch(r"\d{4,}|\d{4}([ -]\d{4})+", value):
        return True
    value = re.sub(r"(?i)^(bearer|basic|token) +", "", value)
    if len(value.split()) != 1:
        return False
    last = words.rpartition("_")[2]
    if any(each.search(last) for each in (_SECRET_NAME, _ACCESS_NAME, _DOUBTFUL_NAME)) or _PIN_NAME.search(words):
        return _is_made_up(value) or _is_generated(value)
    return not (_names_an_identifier(words) or _NAME_OF_A_THING.search(words)) and _is_generated(value)


def _names_an_identifier(words: str) -> bool:
    return bool(_SETTING_NAME.search(words) or _IDENTIFIER_NAME.search(words)) and not _ACCESS_NAME.search(words)


def _is_made_up(value: str) -> bool:
    """Return whether a value has a long mix of letters and digits, or has letters, digits and a symbol."""
    has_symbol = _PASSWORD.fullmatch(value) and _DIGIT_OR_INNER_CAPITAL.search(value) and not _EMAIL.fullmatch(value)
    return bool(has_symbol) or any(map(_MADE_UP.fullmatch, re.findall(r"[A-Za-z\d]+", value)))


def _is_generated(value: str) -> bool:
    has_key = any(map(_GENERATED.fullmatch, re.findall(r"[A-Za-z\d]+", value)))
    return has_key or any(each.fullmatch(value) for each in (_LICENCE_KEY, _STRONG_PASSWORD, _UUID))


def is_hard_to_guess(secret: str, shown: str) -> bool:
    """Return whether a secret has a random-looking piece of at least 16 characters that is not also in `shown`."""
    pieces = _PIECE.findall(secret[:_LONGEST_VALUE].replace("/", "+" if BASE64.fullmatch(secret) else "/"))
    return any(len(each) >= _SHORTEST_UNGUESSABLE and each not in shown and _may_be_random(each) for each in pieces)


def names_a_password(name: str) -> bool:
    """Return whether a name ends in a word such as `pw` or `pin`, so that even a short value under it is a secret."""
    words = snake_case(name)
    is_password = _PASSWORD_NAME.search(words) or _PIN_NAME.search(words) or words.endswith("_salt")
    return bool(is_password) and not _NAME_ABOUT_A_SECRET.search(words)


def is_unexplained_word(key: str, variable: str, value: str) -> bool:
    """Return whether a variable gives a setting one word or number, and neither of their names says what it is.

    Such a value cannot be told from a password. Names such as `model` and `max_tokens` say that it is none.
    """
    if not re.fullmatch(r"[\w-]{4,}", value) or _SWITCH.fullmatch(value) or _is_path(value):
        return False
    names = [snake_case(key), snake_case(variable)]
    if any(_is_quantity(each, value) or _NAME_ABOUT_A_SECRET.search(each) for each in names):
        return False
    is_setting = any(_SETTING_NAME.search(each) or _NAME_OF_A_THING.search(each) for each in names)
    return not is_setting or any(map(_ACCESS_NAME.search, names))


def is_ordinary_word(text: str) -> bool:
    """Return whether a text has only letters and does not look random. The password `postgres` is such a word.

    A secret of this kind could appear in an output by chance.
    """
    return text.isalpha() and not _may_be_random(text)


def _names_a_secret(name: str) -> bool:
    words = snake_case(name)
    return bool(_SECRET_NAME.search(words)) and not _NAME_ABOUT_A_SECRET.search(words)


def _looks_like_a_password(words: str, value: str) -> bool:
    """Return whether an environment variable's value could be a password that a person made up.

    `words` is the variable's name in snake case. Two forms of value look like a password:
    - A long phrase, such as `correct-horse-battery-staple`.
    - Letters with a symbol, such as `hunter!`. An email address does not count.

    The test is stricter if the variable only names something, as `PROJECT` or `TEAM` does. A phrase then never counts.
    Letters with a symbol count only if they include a digit or an inner capital, as in `hunter2!`.
    """
    names_a_thing = _NAME_OF_A_THING.search(words) and not _HINT_OF_A_SECRET.search(words)
    if _PHRASE.fullmatch(value):
        return not names_a_thing
    if _EMAIL.fullmatch(value) or (names_a_thing and not _DIGIT_OR_INNER_CAPITAL.search(value)):
        return False
    return bool(_PASSWORD.fullmatch(value))


def _is_quantity(name: str, value: str) -> bool:
    return bool(_FRACTION.fullmatch(value) or (value.isdecimal() and _QUANTITY_NAME.search(snake_case(name))))


def _is_path(value: str) -> bool:
    top = _FOLDER.match(value)
    try:
        return S_ISDIR(stat(top[0]).st_mode) if top else S_ISREG(stat(value).st_mode)
    except (OSError, ValueError):
        return False


def is_plainly_random(run: str) -> bool:
    """Return whether a run of letters and digits falls into parts that are too short to be words and numbers.

    This is the test for free text, such as an error, so in doubt the answer is no, as for `Qwen2ForCausalLM`.
    """
    parts = _WORD_OR_NUMBER.findall(run)
    numbers = sum(map(str.isdecimal, parts))
    return sum(map(len, parts)) < len(parts) * (4 if numbers > 2 else 3 if numbers else 2.5)


def _may_be_random(piece: str) -> bool:
    """Return whether a piece of a value is anything but ordinary words and short numbers.

    This is the test for a value that could be a password, so in doubt the answer is yes, as for `Summer2024`.
    """
    runs = re.findall(r"[A-Za-z\d]+", piece)
    is_odd = any(not _ORDINARY.fullmatch(run) or _UNSPEAKABLE.search(run) for run in runs)
    is_grouped = sum(bool(_MIXED.search(run)) for run in runs) > 1 or bool(_LICENCE_KEY.fullmatch(piece))
    return len(piece) >= _SHORTEST_PIECE and (is_odd or is_grouped)
