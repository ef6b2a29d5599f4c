"""Find the credentials in files that users' code reads, so that an output or error which quotes one is masked."""

import hashlib
import json
import os
import re
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sevenlink.core.credentials import is_credential, is_secret, is_secret_name
from sevenlink.core.guessing import LOCAL, unguessable
from sevenlink.core.secrets import (
    MASK,
    may_be_secret,
    remember_credentials,
    remember_variable,
    suspect_variables,
    without_credentials,
)

_LARGEST = 256 * 1024  # a larger file is data, and is not searched
_LARGEST_KEY_FILE = 4096
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".php")
_VARIABLE = re.compile(r"\b[A-Z][A-Z\d_]+\b")
_ASSIGNMENT = re.compile(r"(?m)^([ \t]*(?:export +)?(\w+) *= *([\"']?))([^\r\n]*?)\3(?=\r?$)")


def _is_env_file(name: str) -> bool:
    return name.startswith(".env") or name.endswith(".env")


def _digest_of_assignments(text: str, value_of: Callable[[str, str], str]) -> str:
    changed = _ASSIGNMENT.sub(lambda line: line[1] + value_of(line[2], line[4]) + line[3], text)
    return hashlib.sha256(changed.encode("latin-1")).hexdigest()


def _unguessable(name: str, value: str) -> str:
    return unguessable(value) if may_be_secret(name, value) else value


def digest_of_env_file(path: str, size: int) -> str | None:
    """Return a digest of a `.env` file from which no secret in it can be guessed, or None for any other file."""
    if size > _LARGEST or not _is_env_file(os.path.basename(path)):
        return None
    return _digest_of_assignments(Path(path).read_bytes().decode("latin-1"), _unguessable)


def _without_secrets(name: str, value: str) -> str:
    rest = without_credentials(name, value)
    rest = _unguessable(name, value) if rest == value else rest
    return MASK if rest.startswith(LOCAL) else rest


def digest_without_credentials(path: str) -> str | None:
    """Return a digest of a `.env` file with its credentials and short secrets masked, for a fingerprint.

    A small file whose name has no extension, and that holds only a key, gives the fixed text "a credential". Any other
    file gives None.
    """
    file = Path(path)
    with suppress(OSError):
        if _is_env_file(file.name):
            return _digest_of_assignments(file.read_text("latin-1"), _without_secrets)
        is_small = "." not in file.name[1:] and file.is_file() and file.stat().st_size < _LARGEST_KEY_FILE
        if is_small and is_credential(file.name, file.read_text("latin-1")):
            return "a credential"
    return None


def _yaml(content: bytes) -> Any:
    """Return the list of documents in YAML, parsed with the base loader.

    That loader accepts any tag, and builds only strings, lists and mappings.
    """
    reader = YAML(typ="base", pure=True)
    reader.allow_duplicate_keys = True
    return list(reader.load_all(content))


def _assignments(content: bytes) -> Any:
    return [{found[2]: found[4]} for found in _ASSIGNMENT.finditer(content.decode("latin-1"))]


_READERS: dict[str, Callable[[bytes], Any]] = {
    ".json": json.loads,
    ".toml": lambda content: tomllib.loads(content.decode("utf-8-sig")),
    **dict.fromkeys((".yaml", ".yml"), _yaml),
    **dict.fromkeys((".ini", ".cfg", ".conf"), _assignments),
}


def remember_credentials_in(path: str) -> None:
    """Register as secrets the credentials in a `.env` file, a configuration file, or a file such as `api_key.txt`.

    A configuration file is one in JSON, TOML, YAML or INI. A file that is large, or cannot be read or parsed, is
    skipped.
    """
    file = Path(path)
    read = _assignments if _is_env_file(file.name) else _READERS.get(file.suffix.lower())
    # A file that cannot be parsed is passed over. The code that reads it will report the problem.
    with suppress(OSError, ValueError, TypeError, AssertionError, RecursionError, YAMLError):
        if is_secret_name(file.stem) and file.is_file() and file.stat().st_size < _LARGEST_KEY_FILE:
            remember_credentials(file.stem, file.read_text("latin-1"))
        if read and file.is_file() and file.stat().st_size <= _LARGEST:
            settings = read(file.read_bytes())
            _remember(settings, "", "", set())
            for assignment in settings if _is_env_file(file.name) else ():
                remember_variable(*assignment.popitem())


def suspect_variables_in(path: str) -> None:
    """Register the environment variables that a file of code may read, so that errors do not quote their words."""
    with suppress(OSError):
        if path.endswith(_CODE) and os.path.getsize(path) <= _LARGEST:
            suspect_variables(_VARIABLE.findall(Path(path).read_text("latin-1")))


def _remember(value: Any, section: str, name: str, seen: set[tuple[int, str]]) -> None:
    """Search parsed configuration for credentials, and register them as secrets.

    `name` is the key of `value`, and `section` is the key above that, so a credential may be named like `api_key`,
    `openai.key` or `api_keys.openai`. `seen` stops loops through YAML aliases.
    """
    if isinstance(value, str):
        is_key = name.lower() == "key" and is_secret(name, value)
        for each in ("api_key" if is_key else name, section, f"{section}_{name}"):
            remember_credentials(each, value)
    elif isinstance(value, dict | list) and (id(value), name) not in seen:
        seen.add((id(value), name))
        if isinstance(value, dict):
            for key, item in value.items():
                _remember(item, name, str(key), seen)
        else:
            for item in value:
                _remember(item, section, name, seen)
