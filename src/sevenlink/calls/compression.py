"""Decompresses the body of an HTTP reply, and refuses one that is over the limit on size."""

import gzip
import io
import re
import zlib
from contextlib import suppress

from sevenlink.calls.stage import CallError
from sevenlink.core import limits
from sevenlink.core.display import clip


def unpacked(data: bytes | bytearray, encoding: str) -> bytes | bytearray:
    """Return a reply's body decompressed, given its Content-Encoding, or unchanged if it is not compressed.

    Raise a CallError if it is damaged, too large, or compressed with anything but gzip or deflate.
    """
    if not data or not re.search("gzip|deflate|br|zstd", encoding):
        return data
    is_plain = encoding in ("gzip", "x-gzip", "deflate")
    with suppress(zlib.error, OSError, EOFError):
        if is_plain:
            return _inflated(data)
    message = f"the reply, encoded as {clip(encoding, 40)}, is damaged or not plain gzip"
    raise CallError("bad_reply", message, retryable=is_plain)


def _inflated(data: bytes | bytearray) -> bytes:
    if data.startswith(b"\x1f\x8b"):  # gzip, of one member or several
        inflated = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limits.HTTP_REPLY_BYTES + 1)
        check_size(inflated)
        return inflated
    unpacker = zlib.decompressobj()
    inflated = unpacker.decompress(data, limits.HTTP_REPLY_BYTES + 1)
    check_size(inflated)
    if not unpacker.eof or unpacker.unused_data:
        raise EOFError
    return inflated


def check_size(data: bytes | bytearray) -> None:
    if len(data) > limits.HTTP_REPLY_BYTES:
        raise CallError("reply_too_large", f"the reply is over the limit of {limits.HTTP_REPLY_BYTES // limits.MB} MB")
