"""Attaches images and PDFs from files to the messages that are sent to a model.

A case's input lists the digests of its files under `KEY`. So every cache key, label and pairing of cases that depends
on the input depends on the files' content too. A message holds only a reference to a file until it is sent.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sevenlink.calls.completions import Json
from sevenlink.calls.stage import CallError
from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.usercode.files import file_digest
from sevenlink.usercode.project import Project

KEY = "$attachments"

_PDF = "application/pdf"
# These are the media types that OpenAI and Anthropic both take, each with the bytes that such a file starts with.
# The type is read from the content, because Anthropic refuses a file that is sent under a wrong type.
_KINDS = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF.{4}WEBP",
    _PDF: rb"%PDF-",
}
_INLINE = re.compile(r"data:(image/(png|jpeg|gif|webp)|application/pdf);base64,[A-Za-z0-9+/=\s]+")


def _refused(name: str, why: str) -> CallError:
    return CallError("bad_attachment", f"the attachment {clip(name, 200)!r} {why}")


def _path(folder: Path, name: str) -> Path:
    return Path(os.path.normpath(folder / name.strip().replace("\\", "/")))


def _read(path: Path, name: str, size: int = limits.ATTACHMENT_BYTES) -> tuple[bytes, str]:
    """Return up to `size` bytes of a file, and its media type. Raise a CallError if it is no readable image or PDF.

    `name` is the file's path as the case gives it, for error messages.
    """
    if not os.path.isfile(path):
        raise _refused(name, "is no file. Its path starts from the suite's folder")
    try:
        with path.open("rb") as file:
            content = file.read(size)
    except OSError as error:
        raise _refused(name, f"cannot be read: {error.strerror}") from None
    for kind, start in _KINDS.items():
        if re.match(start, content, re.DOTALL):
            return content, kind
    raise _refused(name, "is no PNG, JPEG, GIF, WebP or PDF file")


def digests(project: Project, names: Iterable[str]) -> dict[str, str]:
    """Return the SHA-256 of each file that one request attaches, by the file's path from the suite's folder.

    The files are also added to `project.named`. Raise a CallError if one is no readable image or PDF, or if they are
    over the limit on number or total size.
    """
    found, size = dict[str, str](), 0
    for name in dict.fromkeys(names):
        path = _path(project.root, name)
        _read(path, name, 16)
        size += path.stat().st_size
        if size > limits.ATTACHMENT_BYTES or len(found) == limits.ATTACHMENTS:
            limit = f"{limits.ATTACHMENTS} files and {limits.ATTACHMENT_BYTES // limits.MB} MB"
            raise _refused(name, f"takes the request over the limit of {limit}")
        found[name] = file_digest(path)
        project.named.add(str(path))
    return found


def taken_from(given: Any) -> tuple[Any, dict[str, str]]:
    """Return a case's input without the `$attachments` key, and that key's value: the files' digests by name.

    An input without attachments is returned unchanged, with an empty dict.
    """
    if not isinstance(given, dict) or not isinstance(given.get(KEY), dict):
        return given, {}
    return {name: value for name, value in given.items() if name != KEY}, given[KEY]


def reference(name: str, known: dict[str, str]) -> Json:
    """Return a message part that stands for an attached file by its path and digest, until `loaded` replaces it.

    `known` has the digests by path. Raise a CallError if `name` is not among them.
    """
    if name not in known:
        raise _refused(name, "is not among those that today's suite attaches to this case")
    return {"type": "file", "path": name, "sha256": known[name]}


def _part(url: str, name: str) -> Json:
    if url.startswith(f"data:{_PDF}"):
        return {"type": "file", "file": {"filename": os.path.basename(name), "file_data": url}}
    return {"type": "image_url", "image_url": {"url": url}}


def loaded(messages: list[Json], project: Project) -> list[Json]:
    """Return the messages with each part made by `reference` replaced by the file's content, in base64.

    Raise a CallError if a file is missing or has changed.
    """

    def load(part: Any) -> Any:
        match part:
            case {"type": "file", "path": str(name), "sha256": sha256}:
                return _part(_data_url(project, name, sha256), name)
        return part

    return [
        each | {"content": list(map(load, each["content"]))} if isinstance(each.get("content"), list) else each
        for each in messages
    ]


def _data_url(project: Project, name: str, sha256: str) -> str:
    """Return an attached file as a base64 data URL. Raise a CallError if its content no longer has this digest.

    A baseline from an earlier commit runs on the current cases, so the file is looked for in the current checkout too.
    """
    error = _refused(name, "has changed since its case was read")
    for folder in dict.fromkeys((project.root, project.today(project.root))):
        try:
            content, kind = _read(_path(folder, name), name)
        except CallError as refusal:
            error = refusal
            continue
        if hashlib.sha256(content).hexdigest() == sha256:
            return f"data:{kind};base64,{base64.b64encode(content).decode()}"
    raise error


def set_apart(given: Any) -> tuple[Any, list[Json]]:
    """Return a case's input without its images and PDFs, and a list of message parts that hold those files.

    The files are the attached ones, and any that the input holds in base64, which leave a name such as "[file 1]" in
    their place. In the list, each file follows a text part that gives its name.
    """
    given, known = taken_from(given)
    named = [(name, reference(name, known)) for name in known]

    def without_files(value: Any) -> Any:
        match value:
            case {"type": "base64", "media_type": str(kind), "data": str(data)}:
                return without_files(f"data:{kind};base64,{data}")
            case str() if _INLINE.fullmatch(value):
                name = f"file {len(named) + 1}"
                named.append((name, _part(value, f"{name}.pdf")))
                return f"[{name}]"
            case dict():
                return {name: without_files(each) for name, each in value.items()}
            case list():
                return list(map(without_files, value))
        return value

    given = without_files(given)
    labels = ({"type": "text", "text": f"This belongs to the input, as {clip(name, 200)!r}:"} for name, _ in named)
    return given, [part for label, (_, file) in zip(labels, named) for part in (label, file)]
