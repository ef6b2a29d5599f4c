"""The environment variables that users' code reads. A value is kept only as a short digest."""

import os
import re
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from sevenlink.core.secrets import without_credentials
from sevenlink.core.values import digest
from sevenlink.usercode.places import is_own_code

# These differ between checkouts and CI jobs, and libraries read them to find folders or to colour a log.
_OF_THE_MACHINE = re.compile(
    r"_|PATH|HOME|PWD|OLDPWD|USER|USERNAME|LOGNAME|HOSTNAME|SHELL|SHLVL|TMPDIR|TEMP|TMP|TERM|COLORTERM|COLUMNS|LINES|CI"
    r"|NO_COLOR|FORCE_COLOR|VIRTUAL_ENV|PYTHON\w*|BUILDKITE|CIRCLECI|TF_BUILD"
    r"|(CI|GITHUB|GITLAB|RUNNER|BUILD|BUILDKITE|CIRCLE|JENKINS|XDG|CONDA|PYTEST|PREFECT|DASK|SEVENLINK)_\w*"
)
_NAME_OR_PREFIX = re.compile(r"[A-Z][A-Z0-9_]+")
ASSIGNMENT = re.compile(r"(?m)^([ \t]*(?:export +)?(\w+) *= *([\"']?))([^\r\n]*?)\3(?=\r?$)")
LARGEST_KEY_FILE = 4096


def is_of_the_machine(name: str) -> bool:
    return _OF_THE_MACHINE.fullmatch(name) is not None


def variable_digest(name: str) -> str:
    """Of a credential, only that it is set counts. 32 bits are too few to give a value away."""
    value = os.environ.get(name)
    return "absent" if value is None else digest([name, without_credentials(name, value)])[:8]


def family(name: str) -> list[str]:
    """The variables that are called `name`, or begin with it and an underscore, in any letter case."""
    return [
        each
        for each in sorted(os.environ)
        if each.upper() == name or (each.upper().startswith(f"{name}_") and not is_of_the_machine(each))
    ]


def family_digest(name: str) -> str:
    return digest([variable_digest(each) for each in members])[:8] if (members := family(name)) else "absent"


def families_wanted(frames: Iterable[FrameType]) -> set[str]:
    """What code that goes through the whole environment is looking for.

    All of it would differ in every CI job. So these count: the fields of a settings class that is being filled, and the
    names and prefixes that the nearest of the user's own code spells out.
    """
    names: set[str] = set()
    for frame in frames:
        if "settings_cls" in frame.f_code.co_varnames:
            names.update(_fields(frame.f_locals.get("settings_cls")))
        if is_own_code(frame.f_code.co_filename):
            names.update(each for each in _texts(frame.f_code) if _NAME_OR_PREFIX.fullmatch(each))
            break
    return {name.upper().rstrip("_") for name in names}


def _texts(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _texts(constant)
        else:
            several = constant if isinstance(constant, tuple | frozenset) else [constant]
            yield from (each for each in several if isinstance(each, str))


def _fields(settings: Any) -> Iterator[str]:
    """The variables that a class of pydantic-settings would take."""
    prefix = getattr(settings, "model_config", {}).get("env_prefix") or ""
    for name, field in getattr(settings, "model_fields", {}).items():
        yield prefix + name
        for alias in getattr(field.validation_alias, "choices", [field.validation_alias]):
            if isinstance(first := getattr(alias, "path", [alias])[0], str):
                yield from (first, prefix + first)


def without_credential_lines(content: bytes) -> bytes:
    """The text of a `.env` file, so that a new key in it changes nothing."""

    def line(found: re.Match[str]) -> str:
        return found[1] + without_credentials(found[2], found[4]) + found[3]

    return ASSIGNMENT.sub(line, content.decode("latin-1")).encode("latin-1")


def is_env_file(name: str) -> bool:
    return name.startswith(".env") or name.endswith(".env")
