"""Finds the verdict and its reason in a judge's reply, and refuses a reply that holds none or several."""

import json
import re
from contextlib import suppress
from typing import Any

from sevenlink.core.display import clip
from sevenlink.core.secrets import redact
from sevenlink.core.values import storable

_OBJECT_STARTS = 200  # more than any verdict needs, and it bounds the time that a garbled reply can take
_OPENING, _CLOSING = re.compile(r"<think(?:ing)?>"), re.compile(r"</think(?:ing)?>")
_OBJECT_START = re.compile(r"""\{(?=\s*(?:["']|\w+\s*:))""")
_IN_OBJECT = re.compile(r'[{}]|"(?:[^"\\]++|\\.)*+"?', re.DOTALL)  # a brace, or a string, whose braces are text
_decode = json.JSONDecoder(strict=False).raw_decode  # models leave line breaks in strings
_REASON_LENGTH = 4000


class Unclear(Exception):
    """Raised when a judge's reply holds no verdict, or more than one."""


def conclusion(reply: str, material: str) -> str:
    """Return a judge's reply without the reasoning in its <think> block. A reply that is one JSON object is kept whole.

    Everything up to the last </think> is dropped. No opening tag is needed, because some chat templates put <think> in
    the prompt. Text after a <think> that is never closed is dropped too.

    `material` is the text that was judged. If `material` itself contains </think>, the judge may only be quoting the
    tag. In that case </think> ends the reasoning only if the reply starts with <think> and has exactly one </think>.
    """
    if _is_json(reply):  # a tag in it is being quoted
        return reply.strip()
    pieces = _CLOSING.split(reply)
    is_own = len(pieces) == 2 and _OPENING.match(reply.lstrip())
    after = pieces[-1] if is_own or not _CLOSING.search(material) else reply  # else the tag may be the output's
    return _OPENING.split(after)[0].strip()


def in_words(text: str, pass_pattern: str, fail_pattern: str) -> bool:
    """Return True if a judge's plain-text reply matches `pass_pattern`, and False if it matches `fail_pattern`.

    Raise Unclear if it matches both or neither.
    """
    passes, fails = (bool(re.search(pattern, text)) for pattern in (pass_pattern, fail_pattern))
    if passes == fails:
        raise Unclear(f"it matches {'both pass_pattern and' if passes else 'neither pass_pattern nor'} fail_pattern")
    return passes


def in_json(text: str, key: str, material: str) -> tuple[Any, Any]:
    """Find the JSON object in a judge's reply, and return its values for `key` (the verdict) and "reason" (or None).

    The object may stand in prose or a code fence. Keys of nested objects are ignored. Raise Unclear if there is no
    verdict or there are two that disagree. Also raise it if the reply has other text around the object and the same
    verdict appears in `material`, the text that was judged, since the judge may only be quoting it.
    """
    # Counted in the raw text, so that a repeated key, or one in an object that is broken, is a second verdict too.
    verdict = re.compile(rf'"{key}"\s*:\s*"?([\w.+-]+)')
    top_level, starts = _top_level(text)
    said = set(verdict.findall(top_level))
    if len(said) > 1:
        raise Unclear("it holds verdicts that disagree")
    if not _is_json(text) and said.intersection(verdict.findall(material.replace("\\", ""))):
        raise Unclear("its verdict stands among other words, and may be quoted from what was judged")
    for start in starts[:_OBJECT_STARTS]:
        with suppress(ValueError, RecursionError):
            found = _decode(text, start)[0]
            if key in found:
                return found[key], found.get("reason")
    raise Unclear(f'it holds no JSON object with "{key}" at its top level')


def _top_level(text: str) -> tuple[str, list[int]]:
    """Return `text` with nested JSON objects cut out, and the offsets in the original at which outer objects start."""
    kept, starts, depth, at = list[str](), list[int](), 0, 0
    while True:
        token = (_IN_OBJECT if depth else _OBJECT_START).search(text, at)
        if depth <= 1:
            kept.append(text[at : token.end() if token else None])
        if token is None:
            return "".join(kept), starts
        if not depth:
            starts.append(token.start())
        depth, at = depth + {"{": 1, "}": -1}.get(token[0], 0), token.end()


def _is_json(text: str) -> bool:
    """Return whether a text is exactly one JSON object, with or without a code fence around it."""
    with suppress(ValueError, RecursionError):
        return isinstance(json.loads(re.sub(r"\A```(json)?|```\Z", "", text.strip()), strict=False), dict)
    return False


def kept_reason(reason: Any) -> str | None:
    """Return a judge's reason as it is stored: shortened and without secrets. Return None if it is not text."""
    return storable(clip(redact(reason), _REASON_LENGTH)) if isinstance(reason, str) else None
