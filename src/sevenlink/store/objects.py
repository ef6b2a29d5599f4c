"""Reads and writes whole objects under an fsspec URL.

An object is either complete or absent, so no locks are needed.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from io import BytesIO
from typing import IO, Any, Self

from sevenlink.core.limits import MB
from sevenlink.core.secrets import public_url, redact
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.store.keyring import Keyring

FORMAT = 3  # earlier formats are read as they are, and marked as this one by the first write
_UNFINISHED = ".unfinished-"
_ONE_REQUEST = 32 * MB


def stamp(moment: float | None = None) -> str:
    """Return a time (by default now) as 17 digits of microseconds since 1970, so that names with it sort by age."""
    return f"{int((time.time() if moment is None else moment) * 1e6):017d}"


def stamped(name: str) -> float:
    """Return the time, in seconds since 1970, with which an object's name starts, or 0 if it has none."""
    return int(name[:17]) / 1e6 if name[:17].isdecimal() else 0.0


def slug(name: str) -> str:
    """Turn a user's name into a safe part of a path. Different names give different slugs."""
    safe = re.sub(r"[^a-z0-9_-]+", "-", name.lower())[:60]
    return safe if safe == name else f"{safe}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


class Folder:
    """A local or remote folder of objects.

    Paths are relative, with slashes. An absent object raises FileNotFoundError, and any other fault raises
    EvidenceError.
    """

    def __init__(self, url: str | os.PathLike[str]) -> None:
        from fsspec.core import url_to_fs

        url = os.fspath(url)
        if re.match(r"\w{2,}:/(?!/)", url) and not url.startswith("file:"):  # it would become a local folder
            raise ConfigError("bad_store", f"a URL has two slashes after {url.partition(':')[0]}:")
        options: dict[str, Any] = {"use_listings_cache": False} if "://" in url else {}
        if url.startswith("s3://"):
            options["max_concurrency"] = 1  # or else each read asks for the object's size first
        try:
            self.fs, root = url_to_fs(url, **options)
        except (ImportError, ValueError) as error:
            advice = " Install Sevenlink's `s3` extra." if url.startswith("s3") else ""
            raise ConfigError("bad_store", f"cannot open {public_url(url)}: {error}.{advice}") from None
        self.root: str = root.rstrip("/")
        self.is_local = "file" in self.fs.protocol
        self.location = self.root if self.is_local else url.rstrip("/")  # may hold credentials: show `url()` instead

    def url(self, path: str = "") -> str:
        return f"{public_url(self.location)}/{path}".removesuffix("/")

    @contextmanager
    def _at(self, path: str, *, may_be_absent: bool = True) -> Iterator[str]:
        """Yield the full path of an object, and turn any error of the file system in the block into an EvidenceError.

        With `may_be_absent`, FileNotFoundError is passed on as it is.
        """
        try:
            yield f"{self.root}/{path}".removesuffix("/")
        except SevenlinkError:
            raise
        except Exception as error:  # each file system has exceptions of its own
            if may_be_absent and isinstance(error, FileNotFoundError):
                raise
            raise EvidenceError(
                "store_unavailable", redact(f"cannot use {self.url(path)}: {error or repr(error)}")
            ) from error

    def read(self, path: str) -> bytes:
        with self._at(path) as full:
            return bytes(self.fs.cat_file(full))

    def fetch(self, path: str) -> IO[bytes]:
        """Download an object of any size into a private temporary file, and return that file."""
        local = tempfile.TemporaryFile()  # noqa: SIM115
        with self._at(path) as full, self.fs.open(full, "rb") as file:
            shutil.copyfileobj(file, local, 8 * MB)
        local.seek(0)
        return local

    def write(self, path: str, content: bytes | IO[bytes]) -> None:
        source = BytesIO(content) if isinstance(content, bytes) else content
        with self._at(path, may_be_absent=False) as full:
            if self.is_local:
                _write_locally(full, source)
            elif len(start := source.read(_ONE_REQUEST)) < _ONE_REQUEST:
                self.fs.pipe_file(full, start)
            else:
                with self.fs.open(full, "wb") as file:
                    file.write(start)
                    shutil.copyfileobj(source, file, 8 * MB)

    def read_json(self, path: str) -> Any:
        try:
            return json.loads(self.read(path))
        except (ValueError, RecursionError):
            raise EvidenceError("damaged", f"{self.url(path)} is damaged: it is not JSON") from None

    def write_json(self, path: str, value: Any) -> None:
        self.write(path, json.dumps(value).encode())

    def has(self, path: str) -> bool:
        with self._at(path) as full:
            return bool(self.fs.exists(full))

    def names(self, path: str) -> list[str]:
        """Return the sorted names directly inside a folder, or an empty list if the folder is absent."""
        with suppress(FileNotFoundError), self._at(path) as full:
            if self.is_local:
                is_stray = os.path.basename(full).startswith(".") and os.path.isfile(full)  # such as .DS_Store
                return [] if is_stray else sorted(name for name in os.listdir(full) if _UNFINISHED not in name)
            # Not `ls`: when the folder is absent, s3fs goes on to list all of its parent.
            return sorted({name[len(full) + 1 :].partition("/")[0] for name in self.fs.find(full)} - {""})
        return []

    def sizes(self, path: str = "") -> dict[str, int]:
        """Return the size of every object under a folder, by its path relative to that folder."""
        with self._at(path) as full:
            found = self.fs.find(full, detail=True)
            files = {name: about["size"] for name, about in found.items() if name != full and not name.endswith("/")}
            return {name[len(full) + 1 :]: size for name, size in files.items()}

    def delete(self, path: str) -> None:
        """Delete an object if it exists. A local folder is removed along with its last object."""
        with suppress(FileNotFoundError), self._at(path) as full:
            self.fs.rm_file(full)
            if self.is_local:
                with suppress(OSError):
                    os.rmdir(os.path.dirname(full))


def empty_folder(url: str) -> Folder:
    """Return the folder that `--out` names. Raise ConfigError unless it is empty or does not exist yet."""
    folder = Folder(url)
    if (folder.is_local and os.path.isfile(folder.root)) or folder.names(""):
        advice = "Choose another --out."
        raise ConfigError("file_exists", f"{folder.url()} is not empty, and nothing is overwritten. {advice}")
    return folder


def _write_locally(path: str, source: IO[bytes]) -> None:
    """Write a temporary file and rename it, so that, as in an object store, no reader sees a partial file."""
    unfinished = f"{path}{_UNFINISHED}{os.urandom(4).hex()}"
    try:
        with _create(unfinished) as file:
            shutil.copyfileobj(source, file, 8 * MB)
        os.replace(unfinished, path)
    finally:
        with suppress(OSError):
            os.unlink(unfinished)


def _create(path: str) -> IO[bytes]:
    """Open a new file for writing, making its folder first. Retry if `delete` removes the folder meanwhile."""
    for _ in range(5):
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            return open(path, "wb")
    return open(path, "wb")


def store_url(given: str | os.PathLike[str] | None) -> str:
    return os.fspath(given or os.environ.get("SEVENLINK_STORE") or ".sevenlink")


class Store(Folder):
    """The folder that holds Sevenlink's cache, register and bundles.

    Opening it checks its format, and writes nothing.
    """

    trust: Keyring | None = None  # only a `SealedStore` has keys
    discards = False

    def __init__(self, url: str | os.PathLike[str] | None = None) -> None:
        super().__init__(store_url(url))
        try:
            about = self.read_json("store.json")
        except FileNotFoundError:
            about = None
        except EvidenceError as error:
            raise ConfigError("store_unreachable", f"{error}. Check --store or SEVENLINK_STORE.") from None
        self.exists = about is not None
        self.format = isinstance(about, dict) and about.get("format")
        if self.exists and self.format not in range(1, FORMAT + 1):
            raise ConfigError(
                "store_format", f"{self.url()} has format {self.format}, and we read up to {FORMAT}. Upgrade Sevenlink."
            )

    def discarding(self) -> Self:
        """Return a view of this store that reads as it does, and silently drops what is written.

        Deleting through the view still deletes.
        """
        view = copy(self)
        view.discards = True
        return view

    def write(self, path: str, content: bytes | IO[bytes]) -> None:
        if not self.discards:
            super().write(path, content)

    def create(self) -> None:
        if self.format != FORMAT:
            if self.is_local and not self.names(""):
                self.write(".gitignore", b"*\n")
            self.write_json("store.json", {"format": FORMAT})
            self.exists, self.format = True, FORMAT

    def check_writable(self) -> None:
        probe = f"cache/alive/{stamp()}"
        with self.first_write():
            self.write(probe, b"")
            self.delete(probe)

    @contextmanager
    def first_write(self) -> Iterator[None]:
        """Create the store if need be, and turn any EvidenceError in the block into a ConfigError about `--store`."""
        try:
            self.create()
            yield
        except EvidenceError as error:
            raise ConfigError("store_unwritable", f"{error}. Check --store or SEVENLINK_STORE.") from None


class CacheAside(Store):
    """A view of a store that writes calls, replies and nodes to another folder, and reads from both.

    All else, such as the count of paid calls, still goes to the store.
    """

    def __init__(self, store: Store, folder: str) -> None:
        vars(self).update(vars(store))
        self._store, self._aside = store, Folder(folder)

    def _holder(self, path: str) -> Folder:
        return self._aside if self._aside.has(path) else self._store

    def read(self, path: str) -> bytes:
        return self._holder(path).read(path)

    def fetch(self, path: str) -> IO[bytes]:
        return self._holder(path).fetch(path)

    def names(self, path: str) -> list[str]:
        return sorted({*self._store.names(path), *self._aside.names(path)})

    def write(self, path: str, content: bytes | IO[bytes]) -> None:
        has_content = path.startswith(("cache/calls/", "cache/replies/", "cache/nodes/"))
        (self._aside if has_content else self._store).write(path, content)
