"""Tells whether the value of an environment variable is plainly no secret, and otherwise which parts of it to mask.

A plain value is a switch, a path, a quantity, or made of ordinary words and short numbers, under a name that suggests
no secret.
"""

import os
import re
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
_UNSPEAKABLE = lazy_pattern(r"(?i)[b-df-hj-np-tv-xz]{6}")
_MIXED = lazy_pattern(r"(?i)[a-z]\d+[a-z]|\d[a-z]+\d")
_PHRASE = lazy_pattern(r"(?=.{21})[A-Za-z]{3,}(?:[-_][A-Za-z]{3,}){2,}(?:[-_]?\d+)?")  # of three or more words
_PASSWORD = lazy_pattern(r"(?=.*[A-Za-z])[^\s/]*[!#$%^&*@][^\s/]*")
_DIGIT_OR_INNER_CAPITAL = lazy_pattern(r"\d|[a-z][A-Z]")
_EMAIL = lazy_pattern(r"[\w.+-]+@[\w-]+(\.[\w-]+)+")
_SHORTEST_PIECE, _LONGEST_VALUE = 8, 32 * 1024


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
        parts += filter(_looks_random, _PIECE.findall(_HOST.sub("", searched)))
        is_secret |= len(value) < 200 and _looks_like_a_password(words, value)
    return list(dict.fromkeys([value, *parts, *map(unquote, parts)])) if is_secret or parts else []


def is_ordinary_word(text: str) -> bool:
    """Return whether a text has only letters and does not look random. The password `postgres` is such a word.

    A secret of this kind could appear in an output by chance.
    """
    return text.isalpha() and not _looks_random(text)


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
    return os.path.isdir(top[0]) if top else os.path.isfile(value)


def _looks_random(piece: str) -> bool:
    runs = re.findall(r"[A-Za-z\d]+", piece)
    is_odd = any(not _ORDINARY.fullmatch(run) or _UNSPEAKABLE.search(run) for run in runs)
    is_grouped = sum(bool(_MIXED.search(run)) for run in runs) > 1  # as a licence key is
    return len(piece) >= _SHORTEST_PIECE and (is_odd or is_grouped)
