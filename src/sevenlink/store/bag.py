"""Reads a bundle as a BagIt 1.0 folder (RFC 8493): its manifests, files and records."""

import json
import os
import re
import stat
from functools import cached_property
from io import BytesIO
from itertools import islice
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.errors import ConfigError, EvidenceError, nearest
from sevenlink.records.record import ATTRIBUTE_PREFIX, Record
from sevenlink.records.schemas import SCHEMAS, VERSIONS
from sevenlink.store.objects import Folder

MANIFEST, TAG_MANIFEST = "manifest-sha256.txt", "tagmanifest-sha256.txt"
STATEMENT, ENVELOPE = "statement.json", "statement.dsse.json"
DECLARATION = b"BagIt-Version: 1.0\nTag-File-Character-Encoding: UTF-8\n"

_TAGS = {"bagit.txt", "bag-info.txt", MANIFEST, STATEMENT}
_PAYLOAD = re.compile(r"data/[a-z0-9][a-z0-9_.-]{0,99}")
_RESERVED = re.compile(rf"data/.*|(tag)?manifest-.*|fetch\.txt|{re.escape(ENVELOPE)}", re.IGNORECASE | re.DOTALL)
_LINE = re.compile(r"([0-9a-f]{64}) [ *]?(.+)")
_ONE_REQUEST = limits.MB
_USE_LATER_RELEASE = "If a later release of Sevenlink wrote it, use that."

_Model = TypeVar("_Model", bound=BaseModel)


class Bag:
    """Reads the files and records of a bundle, which may come from an untrusted source.

    Every file is checked against its manifest as it is read, and limits on sizes are enforced.
    """

    def __init__(self, url: str) -> None:
        self.folder = Folder(url)
        self._files: dict[str, Record] = {}
        # Only a redacted copy may have columns of case attributes, in place of the cases' content.
        self.may_have_case_attributes = False

    def damaged(self, name: str, what: str, reason: str = "bundle_damaged") -> EvidenceError:
        return damaged_file(self.folder, name, what, reason)

    def _too_large(self, name: str, what: str, limit: int) -> EvidenceError:
        return self.damaged(name, f"{what} is over the limit of {limit // limits.MB:,} MB", "over_limit")

    def _listing(self) -> dict[str, int | None]:
        """Return the size of each entry in the bundle's folder and in its `data/`, by path.

        The size is None for an entry that is not a regular file, such as a symbolic link, which is not followed.
        """
        if not self.folder.is_local:
            return dict(self.folder.sizes())
        found: dict[str, int | None] = {}
        for prefix in ("", "data/"):
            if "data" in found:  # it is no folder
                break
            try:
                with os.scandir(f"{self.folder.root}/{prefix}") as entries:
                    about = {each.name: each.stat(follow_symlinks=False) for each in islice(entries, 10_000)}
            except (FileNotFoundError, NotADirectoryError):
                break
            except OSError as error:
                raise self.damaged(prefix, error.strerror or "it cannot be read", "store_unavailable") from None
            for name, each in about.items():
                if prefix + name != "data" or not stat.S_ISDIR(each.st_mode):
                    found[prefix + name] = each.st_size if stat.S_ISREG(each.st_mode) else None
        return found

    @cached_property
    def sizes(self) -> dict[str, int]:
        if not (found := self._listing()):
            is_file = self.folder.is_local and os.path.isfile(self.folder.root)
            advice = ". A bundle is a folder: if this file is an archive, unpack it first" if is_file else ""
            raise self.damaged("", f"there is no bundle here{advice}", "bundle_absent")
        if TAG_MANIFEST not in found:
            if any(name.partition("/")[0] == "bundles" for name in found):
                advice = f"To check all of it: sevenlink audit --store {self.folder.url()}"
                raise self.damaged("", f"this is a store, not a bundle. {advice}", "bundle_absent")
            raise self.damaged(TAG_MANIFEST, "the file is absent, so this is no complete bundle", "bundle_incomplete")
        if len(found) > limits.BUNDLE_FILES:
            raise self.damaged("", f"it holds more than the limit of {limits.BUNDLE_FILES} files", "over_limit")
        sizes = {}
        for name, size in sorted(found.items()):
            if size is None:
                raise self.damaged(name, "it is a link, a folder or a device, where only plain files belong")
            if size > limits.BUNDLE_DOCUMENT_BYTES and not name.endswith(".parquet"):
                raise self._too_large(name, "the file", limits.BUNDLE_DOCUMENT_BYTES)
            sizes[name] = size
        if sum(sizes.values()) > limits.BUNDLE_BYTES:
            raise self._too_large("", "the bundle", limits.BUNDLE_BYTES)
        return sizes

    def _fetch(self, name: str) -> Record:
        try:
            file = BytesIO(self.folder.read(name)) if self.sizes[name] <= _ONE_REQUEST else self.folder.fetch(name)
            return Record(file, name.removeprefix("data/").removesuffix(".parquet"))
        except (KeyError, FileNotFoundError):
            raise self.damaged(name, "the file is absent") from None

    def _parse(self, name: str, manifest: Record) -> dict[str, str]:
        digests: dict[str, str] = {}
        lines = manifest.open().read(limits.MB).decode(errors="replace").splitlines()
        for number, line in enumerate(lines, 1):
            if not (found := _LINE.fullmatch(line)) or found[2] in digests:
                raise self.damaged(name, f"line {number} is not the SHA-256 and the name of one more file")
            if not (_PAYLOAD.fullmatch(found[2]) if name == MANIFEST else found[2] in (*_TAGS, ENVELOPE)):
                raise self.damaged(name, f"line {number} names {clip(found[2], 60)!r}, which no bundle can hold")
            digests[found[2]] = found[1]
        return digests

    @cached_property
    def digests(self) -> dict[str, str]:
        """Return the SHA-256 of every file by its path, as the manifests list it."""
        self._files[TAG_MANIFEST] = top = self._fetch(TAG_MANIFEST)
        tags = self._parse(TAG_MANIFEST, top)
        if unlisted := _TAGS - set(tags):
            raise self.damaged(TAG_MANIFEST, f"it does not list {min(unlisted)}")
        return {TAG_MANIFEST: top.sha256} | tags | self._parse(MANIFEST, self._checked(MANIFEST, tags))

    @property
    def sha256(self) -> str:
        """Return the SHA-256 that identifies this bundle.

        It is that of the tag manifest, which covers every other file.
        """
        return self.digests[TAG_MANIFEST]

    def _checked(self, name: str, digests: dict[str, str]) -> Record:
        if name not in self._files:
            if name not in digests:
                raise self.damaged(name, "the file is not in the manifest. If it was added by accident, delete it")
            file = self._fetch(name)
            if file.sha256 != digests[name]:
                listing = MANIFEST if name.startswith("data/") else TAG_MANIFEST
                raise self.damaged(name, f"its SHA-256 is not the one in {listing}")
            self._files[name] = file
        return self._files[name]

    def file(self, name: str) -> Record:
        return self._checked(name, self.digests)

    def check(self) -> None:
        """Raise EvidenceError if a file differs from the manifests, is missing, or is not listed in them.

        Harmless unlisted files outside `data/`, such as `.DS_Store`, are ignored (see `other_tag_files`).
        """
        for name in sorted({*self.digests, *self.sizes}.difference(self.other_tag_files())):
            self.file(name)

    def other_tag_files(self) -> list[str]:
        """Return the files outside `data/` that no manifest lists, such as `.DS_Store`.

        RFC 8493 (2.2.4) allows them, and they are not read. Reserved names, such as those of manifests, are not
        returned.
        """
        return [name for name in self.sizes if name not in self.digests and not _RESERVED.fullmatch(name)]

    def has(self, name: str) -> bool:
        return f"data/{name}.parquet" in self.digests or f"data/{name}.json" in self.digests

    def record(self, name: str) -> Record:
        path = f"data/{name}.parquet"
        if path not in self.digests or name not in SCHEMAS:
            raise ConfigError(
                "no_such_record", f"the run has no {name!r} record. {nearest(name, filter(self.has, SCHEMAS))}"
            )
        record = self.file(path)
        try:
            parquet = pq.ParquetFile(record.open())
            groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
            columns = parquet.schema_arrow
        except (pa.ArrowException, OSError, ValueError):
            raise self.damaged(path, "it is not a Parquet file") from None
        if self.may_have_case_attributes:
            columns = pa.schema([each for each in columns if not each.name.startswith(ATTRIBUTE_PREFIX)])
        if not any(map(columns.equals, VERSIONS[name])):
            if list(columns)[: len(SCHEMAS[name])] == list(SCHEMAS[name]):
                raise self.damaged(path, f"it has more columns than we know. {_USE_LATER_RELEASE}", "unknown_version")
            raise self.damaged(path, f"its columns are not those of the {name} record")
        if parquet.metadata.num_rows != sum(group.num_rows for group in groups):
            raise self.damaged(path, "its counts of rows disagree")
        if parquet.metadata.num_rows > limits.RECORD_ROWS:
            raise self.damaged(path, f"it has more than the limit of {limits.RECORD_ROWS:,} rows", "over_limit")
        if sum(group.total_byte_size for group in groups) > limits.RECORD_BYTES:
            raise self._too_large(path, "unpacked, the file", limits.RECORD_BYTES)
        return record

    def records(self, *names: str) -> dict[str, Record]:
        """Return those of the named records that the bundle has, or all of its records if none is named."""
        return {name: self.record(name) for name in names or SCHEMAS if f"data/{name}.parquet" in self.digests}

    def _json(self, path: str) -> Any:
        try:
            return json.loads(self.file(path).read(), object_pairs_hook=_unambiguous)
        except (ValueError, RecursionError) as error:
            raise self.damaged(path, f"it is not readable JSON: {clip(str(error), 100)}") from None

    def document(self, name: str) -> Any:
        return self._json(f"data/{name}.json")

    def statement(self) -> Any:
        return self._json(STATEMENT)

    def parsed(self, path: str, model: type[_Model]) -> _Model:
        try:
            return model.model_validate(self._json(path))
        except ValidationError as error:
            first = error.errors()[0]
            problem = clip(f"{'.'.join(map(str, first['loc']))}: {first['msg']}", 200)
            if first["type"] in ("extra_forbidden", "union_tag_invalid"):
                raise self.damaged(path, f"{problem}. {_USE_LATER_RELEASE}", "unknown_version") from None
            raise self.damaged(path, problem) from None


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, refusing a repeated key.

    Tools differ in which of the two values they take, so another reader could see a value that was never checked.
    """
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has the same key twice")
    return members


def damaged_file(folder: Folder, name: str, what: str, reason: str) -> EvidenceError:
    """Return the error that says `what` is wrong with a file of evidence. Its name may come from a stranger."""
    return EvidenceError(reason, f"{folder.url(clip(name, 120))}: {what}")
