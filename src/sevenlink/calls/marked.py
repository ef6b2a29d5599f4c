"""Build stages from settings that hold `${secret:NAME}`. A stage gets the secret's value; its fingerprint does not."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel

from sevenlink.calls.stage import Stage
from sevenlink.core.secrets import MARKED, is_credential, public_url, reveal_marked, short_digest
from sevenlink.core.values import dumps, loads

M = TypeVar("M", bound=BaseModel)

_READ_WHEN_SENT = ("config", "body", "headers", "url", "base_url")  # their secrets are resolved when sent


def _texts(value: Any, left_out: tuple[str, ...] = ()) -> Iterator[str]:
    if isinstance(value, BaseModel):
        value = [item for name, item in value if name not in left_out]
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item, left_out)


def has_marks(settings: BaseModel) -> bool:
    return any("${secret:" in text for text in _texts(settings))


def _marks(settings: BaseModel, left_out: tuple[str, ...] = ()) -> dict[str, str]:
    """Return the value of each variable that the settings refer to as `${secret:NAME}`, by name."""
    found = (mark for text in _texts(settings, left_out) for mark in MARKED.finditer(text))
    return {mark[1]: reveal_marked(mark[0]) for mark in found}


def _revealed(value: Any) -> Any:
    if isinstance(value, BaseModel):
        given = value.model_fields_set - set(_READ_WHEN_SENT)
        return value.model_copy(update={name: _revealed(getattr(value, name)) for name in given})
    if isinstance(value, dict):
        return {key: _revealed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_revealed, value))
    return reveal_marked(value) if isinstance(value, str) else value


def _address_in(value: str) -> str:
    """Return a secret URL as a stage shows it, or "" if the value is no URL."""
    return public_url(value).rstrip("/") if "://" in value else ""


def staged(settings: M, build: Callable[[M], dict[str, Stage]], *, keys_count: bool) -> dict[str, Stage]:
    """Call `build` with the settings' secrets filled in, and keep the secrets' values out of the stages' fingerprints.

    A fingerprint holds a short digest of each secret instead. Credentials get no digest unless `keys_count` is true,
    which an evaluator that searches outputs for a credential needs.
    """
    if not has_marks(settings):
        return build(settings)
    stages, marks, inner = build(_revealed(settings)), _marks(settings), _marks(settings, _READ_WHEN_SENT)
    counting = {name: value for name, value in inner.items() if keys_count or not is_credential(name, value)}
    digests = {f"secret {name}": short_digest(value) for name, value in counting.items()}

    def sealed(part: Any) -> Any:
        if isinstance(part, dict | list):
            return {key: sealed(item) for key, item in part.items()} if isinstance(part, dict) else [*map(sealed, part)]
        for name, value in sorted(marks.items(), key=lambda mark: -len(mark[1])) if isinstance(part, str) else ():
            for written_form in filter(None, (value, dumps(value)[1:-1], _address_in(value))):
                part = part.replace(written_form, f"${{secret:{name}}}")
        return part

    return {
        name: replace(stage, parts=sealed(loads(dumps(stage.parts))) | digests, reads_secret=bool(inner))
        for name, stage in stages.items()
    }
