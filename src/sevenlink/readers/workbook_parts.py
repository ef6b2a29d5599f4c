"""Bounds what openpyxl holds in memory: it makes an object of every XML element, far larger than its bytes."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO

from sevenlink.core import limits
from sevenlink.errors import ConfigError

_ITEM_TAG = re.compile(rb"(</?(?:\w{1,20}:)?(?:row|si)\b[^<>]{0,1000}>)")
_ATTRIBUTES_PER_ELEMENT = 8  # that cost as much memory as one


class BoundedParts(zipfile.ZipFile):
    """A workbook's archive, which checks each part when it is first opened. A part that is not read may be any size."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        super().__init__(file)
        self._name, self._checked = name, set[Any]()

    def read(self, name: Any, pwd: bytes | None = None) -> bytes:
        """openpyxl parses such a part whole."""
        self._check(name, is_streamed=False)
        return super().read(name, pwd)

    def open(self, name: Any, *arguments: Any, **options: Any) -> IO[bytes]:
        """Of such a part, openpyxl lets go of each row or shared string when it ends, and of nothing else."""
        self._check(name, is_streamed=True)
        return super().open(name, *arguments, **options)

    def _check(self, name: Any, *, is_streamed: bool) -> None:
        if name in self._checked:
            return
        kept, held, items, is_within = 0.0, 0.0, 0, False  # `held` is of the item that is open
        is_long = self.getinfo(getattr(name, "filename", name)).file_size > limits.WORKBOOK_TEXT_BYTES
        with super().open(name) as part:
            for block in _whole_tags(part):
                pieces = _ITEM_TAG.split(block) if is_streamed else [block]
                for tag, xml in zip([b"", *pieces[1::2]], pieces[::2]):
                    if tag.startswith(b"</"):
                        held, is_within = 0, False
                    elif tag:
                        kept, held, items, is_within = kept + held, 0, items + 1, not tag.endswith(b"/>")
                    if xml:
                        kept, held = (kept, held + _elements(xml)) if is_within else (kept + _elements(xml), 0)
                    if kept + held > limits.WORKBOOK_ELEMENTS:
                        raise self._too_large(name, f"{limits.WORKBOOK_ELEMENTS:,} styles, merges, links or the like")
                if is_long and any(tag.endswith(b"si>") for tag in pieces[1::2]):
                    raise self._too_large(name, f"{limits.WORKBOOK_TEXT_BYTES // limits.MB} MB of texts")
                if items > limits.WORKBOOK_TEXTS:
                    raise self._too_large(name, f"{limits.WORKBOOK_TEXTS:,} texts or rows")
        self._checked.add(name)

    def _too_large(self, part: Any, limit: str) -> ConfigError:
        return ConfigError("too_large", f"{self._name}: {part} is over the limit of {limit}. Save the sheet as CSV.")


def _whole_tags(part: IO[bytes]) -> Iterator[bytes]:
    """Blocks that do not end within an item's tag."""
    rest = b""
    while block := part.read(limits.MB):
        block = rest + block
        cut = at if (at := block.rfind(b"<", -1100)) >= 0 else len(block)
        yield block[:cut]
        rest = block[cut:]
    yield rest


def _elements(xml: bytes) -> float:
    return xml.count(b"<") - xml.count(b"</") + xml.count(b"=") / _ATTRIBUTES_PER_ELEMENT
