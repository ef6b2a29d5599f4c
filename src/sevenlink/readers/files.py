"""Reads users' files as text, JSON and archives, within the stated limits."""

import codecs
import io
import json
import re
import shutil
import tempfile
import zipfile
from typing import Any, BinaryIO

from sevenlink.core import limits
from sevenlink.core.secrets import public_url, redact, reveal_url
from sevenlink.errors import ConfigError

_CONTAINERS = (dict, list, tuple)
_QUERY = re.compile(r"(?<=\w)\?[^\s'\"]+")  # of a URL, where it may hold a token


class _RepeatedKey(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        for key, value in pairs:
            if members[key] != value:
                raise _RepeatedKey(key)
    return members


# NaN and Infinity are how Python writes "no value".
_JSON = json.JSONDecoder(parse_constant=lambda _: None, object_pairs_hook=_object)


def fetch(url: str, reason: str) -> BinaryIO:
    """Copy a file or fsspec URL to a temporary file, so that the same bytes are hashed and parsed."""
    from fsspec.core import url_to_fs

    url = reveal_url(url) if "://" in url else url
    is_web = url.startswith(("http://", "https://"))
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        filesystem, path = url_to_fs(url) if "://" in url else (io, url)
        streamed = {"block_size": 0} if is_web else {}  # a server may serve no ranges
        with filesystem.open(path, "rb", **streamed) as file:
            shutil.copyfileobj(file, copy, limits.MB)
    except Exception as error:  # each file system has exceptions of its own
        copy.close()
        fault = (is_web and error.__cause__) or error  # fsspec reports any HTTP error as an absent file
        cause = "there is no such file" if isinstance(fault, FileNotFoundError) else redact(_QUERY.sub("", str(fault)))
        raise ConfigError(reason, f"cannot read {public_url(url)}: {cause}") from None
    copy.seek(0)
    return copy


def decode(data: bytes, name: str, encoding: str | None = None) -> tuple[str, list[str]]:
    """Decode a whole file, and return its text and any warnings.

    The byte-order mark is dropped, and every line ends in `\\n`.
    """
    stream, warnings = open_text(io.BytesIO(data), name, encoding)
    try:
        return stream.read().removeprefix("\ufeff"), warnings
    except UnicodeError as error:
        raise undecodable(name, error) from None


def open_text(file: BinaryIO, name: str, encoding: str | None = None) -> tuple[io.TextIOWrapper, list[str]]:
    """Return a text stream over `file`, and any warnings. Reading the stream may raise UnicodeError."""
    chosen, warnings = encoding or _encoding(file, name), []
    if not encoding and chosen == "cp1252":
        warnings.append(f"{name} is not UTF-8 and was read as Windows-1252. If letters look wrong, save it as UTF-8.")
    file.seek(0)
    try:
        return _Borrowed(file, "utf-8-sig" if codecs.lookup(chosen).name == "utf-8" else chosen), warnings
    except LookupError:
        raise ConfigError("bad_encoding", f"{name}: unknown encoding {chosen!r}. Try utf-8 or cp1252.") from None


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """Do nothing, so that the underlying file stays open for its owner."""


def _encoding(file: BinaryIO, name: str) -> str:
    from charset_normalizer import from_bytes

    file.seek(0)
    head = file.read(limits.ENCODING_BYTES) + file.readline(limits.CASE_BYTES).removesuffix(b"\n")
    # Test cases hold odd text on purpose, so the library may ask whether the bytes decode, but not how the text looks.
    match = from_bytes(
        head,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        steps=1,
        chunk_size=1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise undecodable(name, "it is not UTF-8, UTF-16 or Windows-1252")
    return match.encoding


def undecodable(name: str, cause: object) -> ConfigError:
    return ConfigError("bad_encoding", f"{name} cannot be read as text: {cause}. Save it as UTF-8, or set `encoding`.")


def too_large(where: str, what: str, limit: int) -> ConfigError:
    return ConfigError("too_large", f"{where}: {what} is over the limit of {limit // limits.MB} MB. Make it smaller.")


def is_one_object(file: BinaryIO, name: str) -> bool:
    """Return whether a `.json` file holds a single object, rather than an array or one object per line."""
    file.seek(0)
    head = file.read(limits.CASE_BYTES + 4096).replace(b"\0", b"") if name.lower().endswith(".json") else b""
    return bool(re.match(rb"[\s\xef\xbb\xbf\xfe\xff]*\{", head)) and not re.search(rb"\}[ \t]*[\r\n]\s*\{", head)


def read_document(file: BinaryIO, name: str, encoding: str | None = None) -> tuple[Any, list[str]]:
    """Parse a file that is one JSON document, and return the value and any warnings."""
    if file.seek(0, io.SEEK_END) > limits.DOCUMENT_BYTES:
        raise too_large(name, "a JSON document (JSONL has no such limit)", limits.DOCUMENT_BYTES)
    file.seek(0)
    text, warnings = decode(file.read(), name, encoding)
    return parse_json(text, name), warnings


def parse_json(text: str, name: str, line: int | None = None) -> Any:
    """Parse JSON within the limits. NaN and Infinity become None. `name` and `line` locate the text in errors."""
    if len(text) > limits.DOCUMENT_VALUES and sum(map(text.count, ",[{")) > limits.DOCUMENT_VALUES:
        raise ConfigError("too_large", f"{name}: over the limit of {limits.DOCUMENT_VALUES:,} values. Use JSONL.")
    try:
        value = _JSON.decode(text)
        if not too_deep(value, text):
            return value
    except RecursionError:
        pass
    except _RepeatedKey as error:
        where = f"{name}, line {line}" if line else name
        raise ConfigError("bad_json", f"{where}: an object has two values for {str(error)!r:.60}. Keep one.") from None
    except ValueError as error:
        at = getattr(error, "pos", 0)
        cause = f"{getattr(error, 'msg', 'A number is too long').removesuffix(' at')} at {text[at : at + 30].strip()!r}"
        advice = "JSON has no comments, code fences or trailing commas" + (
            ", and JSONL has one object a line" if line else ""
        )
        where = f"{name}, line {line or getattr(error, 'lineno', 1)}"
        raise ConfigError("bad_json", f"{where}: not valid JSON. {cause}. {advice}.") from None
    where = f"{name}, line {line}" if line else name
    raise ConfigError("too_deep", f"{where}: nested over the limit of {limits.NESTING_DEPTH} levels. Flatten it.")


def too_deep(value: Any, text: str) -> bool:
    """Return whether a value is nested more deeply than the limit. `text` is its JSON, used for a quick check."""
    if len(text) <= 2 * limits.NESTING_DEPTH:
        return False
    if len(text) < 4096 and text.count("[") + text.count("{") <= limits.NESTING_DEPTH:  # quicker than a walk
        return False
    level = [value]
    for _ in range(limits.NESTING_DEPTH + 1):
        level = [item for item in level if isinstance(item, _CONTAINERS)]
        if not level:
            return False
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return True


def open_archive(file: BinaryIO, name: str) -> zipfile.ZipFile:
    """Open a zip file, and refuse it if its declared sizes are over the limits.

    Nothing is unpacked beyond its declared size.
    """
    archive = zipfile.ZipFile(file)
    if sum(member.file_size for member in archive.infolist()) > limits.UNPACKED_BYTES:
        raise too_large(name, "the unpacked archive", limits.UNPACKED_BYTES)
    for member in archive.infolist():
        if member.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):  # zipfile unpacks these with no bound
            raise zipfile.BadZipFile(f"{member.filename} is packed with bzip2 or LZMA")
        if member.file_size > limits.DOCUMENT_BYTES:
            raise too_large(name, f"the unpacked {member.filename!r}", limits.DOCUMENT_BYTES)
    return archive
