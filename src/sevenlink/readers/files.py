"""Reads users' files as text, JSON and archives, within the stated limits."""

import codecs
import gzip
import io
import json
import re
import shutil
import tempfile
import zipfile
import zlib
from typing import Any, BinaryIO, NamedTuple

from jiter import from_json

from sevenlink.core import limits
from sevenlink.core.references import reveal_url
from sevenlink.core.secrets import public_url, redact
from sevenlink.errors import ConfigError

_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),  # first, since one of these starts like UTF-16's
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)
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
    """Copy a file or fsspec URL to a temporary file, and return that open at its start.

    The copy ensures that the same bytes are hashed and parsed. If reading fails, raise a ConfigError whose code is
    `reason`.
    """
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


def unpacked(file: BinaryIO, name: str) -> tuple[BinaryIO, str]:
    """Decompress a `.gz` file to a temporary file, and return that with the name minus `.gz`.

    Any other file and its name are returned unchanged. Raise ConfigError if the file is damaged or unpacks beyond the
    size limit.
    """
    if not name.lower().endswith(".gz"):
        return file, name
    file.seek(0)
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        with gzip.GzipFile(fileobj=file, mode="rb") as packed:
            while copy.write(packed.read(limits.MB)):
                if copy.tell() > min(limits.UNPACKED_BYTES, limits.DOCUMENT_BYTES + limits.PACKING_RATIO * file.tell()):
                    raise too_large(name, "the unpacked file", copy.tell() - limits.MB)
    except BaseException as error:
        copy.close()
        if isinstance(error, gzip.BadGzipFile | EOFError | zlib.error):
            raise ConfigError("bad_table", f"{name} cannot be unpacked: {error}. Pack it again with gzip.") from None
        raise
    copy.seek(0)
    return copy, name[:-3]


def decode(data: bytes, name: str) -> str:
    """Decode a file's bytes as UTF-8, or as its byte-order mark says, and convert its line endings to `\\n`.

    It is for files that have no `encoding` setting, such as a suite or a prompt. Raise ConfigError if decoding fails.
    """
    try:
        return open_text(io.BytesIO(data), name).read()
    except UnicodeError as error:
        raise undecodable(name, error, has_setting=False) from None


def open_text(file: BinaryIO, name: str, encoding: str | None = None) -> io.TextIOWrapper:
    """Return a text stream over `file`, decoded as its byte-order mark says, or else as `encoding`, or else as UTF-8.

    The stream starts at the beginning, and closing it leaves `file` open. Reading it may raise UnicodeError. Raise
    ConfigError if the encoding is unknown.
    """
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    marked = next((marked for marks, marked in _BYTE_ORDER_MARKS if start.startswith(marks)), None)
    try:
        return _Borrowed(file, marked or encoding or "utf-8")
    except LookupError:
        raise ConfigError("bad_encoding", f"{name}: unknown encoding {encoding!r}. Try utf-8 or cp1252.") from None


class _Borrowed(io.TextIOWrapper):
    def close(self) -> None:
        """Do nothing, so that the underlying file stays open for its owner."""


def undecodable(name: str, cause: object, *, has_setting: bool = True) -> ConfigError:
    """Return the error for a file that cannot be decoded. With `has_setting`, it also suggests setting `encoding`."""
    advice = "Save it as UTF-8"
    if has_setting:
        advice += ", or set `encoding` (--encoding), such as cp1252 for Excel's CSV in Western Europe"
    return ConfigError("bad_encoding", f"{name} cannot be read as text: {cause}. {advice}.")


def too_large(where: str, what: str, limit: int) -> ConfigError:
    return ConfigError("too_large", f"{where}: {what} is over the limit of {limit // limits.MB} MB. Make it smaller.")


def is_one_object(file: BinaryIO, name: str) -> bool:
    """Return whether `name` ends in `.json` and the file starts like one object, not an array or an object per line."""
    file.seek(0)
    head = file.read(limits.CASE_BYTES + 4096).replace(b"\0", b"") if name.lower().endswith(".json") else b""
    return bool(re.match(rb"[\s\xef\xbb\xbf\xfe\xff]*\{", head)) and not re.search(rb"\}[ \t]*[\r\n]\s*\{", head)


class Paging(NamedTuple):
    """Says where an API's reply stands in a longer list: whether a next page exists, and this page's number."""

    has_next: bool
    number: int | None  # None if the pages are linked by cursors

    @classmethod
    def of(cls, document: dict[str, Any]) -> "Paging":
        holders = (each for each in (document, document.get("meta")) if isinstance(each, dict))
        fields = {key.replace("_", "").lower(): value for each in holders for key, value in each.items()}
        page, total = (str(fields.get(key)).removesuffix(".0") for key in ("page", "totalpages"))
        if page.isdecimal() and total.isdecimal():
            return cls(int(page) < int(total), int(page))
        if fields.get("hasmore") is not None:
            return cls(str(fields["hasmore"]).lower() not in ("false", "0"), None)
        return cls(any(map(fields.get, ("cursor", "nextcursor", "nextpagetoken"))), None)

    @property
    def has_previous(self) -> bool:
        return (self.number or 0) > 1


def read_document(file: BinaryIO, name: str, encoding: str | None = None) -> Any:
    """Parse a file that is one JSON document. Raise ConfigError if it is too large, undecodable or invalid."""
    if file.seek(0, io.SEEK_END) > limits.DOCUMENT_BYTES:
        raise too_large(name, "a JSON document (JSONL has no such limit)", limits.DOCUMENT_BYTES)
    try:
        return parse_json(open_text(file, name, encoding).read(), name)
    except UnicodeError as error:
        raise undecodable(name, error) from None


def parse_json(text: str, name: str, line: int | None = None, *, most_values: int = limits.DOCUMENT_VALUES) -> Any:
    """Parse JSON text, reading NaN and Infinity as None.

    Raise ConfigError if it is invalid, gives one key two different values, has too many values or is nested too deeply.
    `name` and `line` say in the message where the text came from.
    """
    if len(text) > most_values and sum(map(text.count, ",[{")) > most_values:
        advice = "Use JSONL" if most_values == limits.DOCUMENT_VALUES else "Make it smaller"
        raise ConfigError("too_large", f"{name}: over the limit of {most_values:,} values. {advice}.")
    try:
        value = _decoded(text)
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


def _decoded(text: str) -> Any:
    """Parse JSON with the fast parser jiter, and fall back on `_JSON` for whatever jiter refuses.

    `_JSON` accepts NaN and a key that is repeated with the same value, and otherwise raises the error to report.
    """
    try:
        return from_json(text.encode(), allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError:
        return _JSON.decode(text)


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
    """Open a zip file, and raise ConfigError if the unpacked sizes that it declares are over the limits.

    Raise BadZipFile for a member that is compressed with bzip2 or LZMA, as only the other methods stop unpacking at the
    declared size.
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
