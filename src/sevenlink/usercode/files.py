"""Compute the digests of single files, and the manifest of all the files in a project."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sevenlink.core import limits
from sevenlink.core.guessing import cache_folder, keyed
from sevenlink.usercode.key_files import digest_of_env_file

ABSENT = "absent"

_SKIPPED = {".git", ".sevenlink", ".prefect", ".DS_Store", "__pycache__", "site-packages"}
_SKIPPED |= {".mypy_cache", ".ruff_cache", ".pytest_cache"}
_NOT_PROJECT = {"pyvenv.cfg", "conda-meta", "bagit.txt"}  # a folder with one of these is an environment or a bundle
_WORTH_SAVING = 32 * limits.MB  # hashing less than this is about as quick as reading saved digests
_COST_OF_A_FILE = 16 * 1024  # opening a file takes as long as hashing this many bytes

_digests: dict[str, str] = {}  # by `_signature`, so that an unchanged file is read once


_File = tuple[str, str, os.stat_result]  # a file's path in the project, its real path, and its status


class Manifest(NamedTuple):
    """The digests of a project's files, by which a later run sees which files changed."""

    files: dict[str, str]  # a short digest of each file, by its path in the project
    digest: str  # one digest of all of `files`


class TooLarge(Exception):
    """Raised when the project has too many files, or too many bytes, for its files to be hashed."""


def is_skipped(name: str) -> bool:
    return name in _SKIPPED


def _signature(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def file_digest(path: str | Path) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    return _digest(str(path), status, _signature(status)) if stat.S_ISREG(status.st_mode) else ABSENT


def _digest(path: str, status: os.stat_result, signature: str) -> str:
    if not status.st_size and path.endswith("-wal"):  # SQLite makes an empty log beside a database that it only reads
        return ABSENT
    if signature in _digests:
        return _digests[signature]
    # A second write within one tick of the file system's clock would leave the signature as it is.
    tick_s = 0.02 if status.st_ctime_ns % 10**9 else 2
    is_settled = time.time() - status.st_ctime > tick_s
    try:
        with open(path, "rb", buffering=0) as file:
            found = digest_of_env_file(path, status.st_size) or hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"
    if is_settled:
        _digests[signature] = found
    return found


def manifest(project: Path, tops: list[str], left_out: set[str], with_secrets: Set[str] = frozenset()) -> Manifest:
    """Return the digests of the files in or under `tops`, by their paths from `project`.

    The folders in `left_out` are skipped, as are `.git`, caches, installed packages, virtual environments and evidence
    bundles. A file's digest also shows whether it is executable. For a symbolic link, both its target path and the
    content that it leads to are recorded. The files whose real paths are in `with_secrets` get a keyed digest. Raise
    TooLarge if there are too many files or bytes.
    """
    files, links = _walk(project, tops, set(left_out))
    size = sum(status.st_size for _, _, status in files)
    if size > limits.PROJECT_BYTES:
        raise TooLarge(f"the project's files take over {limits.PROJECT_BYTES // limits.MB // 1024} GB")
    memo = _SavedDigests(tops) if size + len(files) * _COST_OF_A_FILE > _WORTH_SAVING else None
    found, signatures = links, [_signature(status) for _, _, status in files]
    names = set(map(os.path.basename, with_secrets))
    for (label, path, status), signature in zip(files, signatures):
        content = _digests.get(signature) or _digest(path, status, signature)
        if label.rpartition("/")[2] in names and os.path.realpath(path) in with_secrets:
            content = keyed(content)[-64:]
        if content != ABSENT:
            found[label] = content[:16] + "x" if status.st_mode & stat.S_IXUSR else content[:16]
    if memo:
        memo.save(signatures)
    return Manifest(found, hashlib.sha256(json.dumps(found).encode()).hexdigest()[:32])


def _walk(project: Path, tops: list[str], seen: set[str]) -> tuple[list[_File], dict[str, str]]:
    """Return the regular files under `tops`, and the target of each symbolic link, by paths from `project`.

    Folders in `seen` are skipped, and each visited folder is added to it. Raise TooLarge if there are too many files.
    """
    files, links = list[_File](), dict[str, str]()
    todo = [(os.path.relpath(top, project), top) for top in tops]
    while todo:
        label, path = todo.pop()
        try:
            status = os.lstat(path)
            if stat.S_ISLNK(status.st_mode):
                links[f"{label} (link)"], path = os.readlink(path), os.path.realpath(path)
                status = os.stat(path)
            if stat.S_ISREG(status.st_mode) and not path.endswith("-shm"):  # SQLite writes that even to read
                files.append((label, path, status))
            elif stat.S_ISDIR(status.st_mode) and path not in seen:
                seen.add(path)
                prefix = "" if label == "." else f"{label}/"
                todo += [(prefix + name, f"{path}/{name}") for name in _names(path, is_top=path in tops)]
        except OSError:  # it is gone, or is a link that leads nowhere
            continue
        if len(files) > limits.PROJECT_FILES:
            raise TooLarge(f"the project has over {limits.PROJECT_FILES:,} files")
    return files, links


def _names(folder: str, *, is_top: bool) -> list[str]:
    """Return the sorted names in a folder, without caches and `.git`.

    A virtual environment or an evidence bundle gives an empty list, unless `is_top` says that it was asked for by name.
    Of `node_modules`, only the hidden files are listed.
    """
    names = set(os.listdir(folder)) - _SKIPPED
    if os.path.basename(folder) == "node_modules":  # its hidden files list what is installed there
        names = {name for name in names if name[0] == "." and os.path.isfile(f"{folder}/{name}")}
    return sorted(names) if is_top or _NOT_PROJECT.isdisjoint(names) else []


class _SavedDigests:
    """Saves a large project's file digests in the user's cache folder, so that later processes need not hash again."""

    def __init__(self, tops: list[str]) -> None:
        self._file = cache_folder() / f"digests-{hashlib.sha256(repr(tops).encode()).hexdigest()[:16]}.json"
        self._saved: dict[str, str] = {}
        with suppress(OSError, ValueError, TypeError):
            self._saved = dict(json.loads(self._file.read_bytes()))
        _digests.update(self._saved)

    def save(self, signatures: list[str]) -> None:
        if not all(map(self._saved.__contains__, signatures)):
            current = {signature: _digests[signature] for signature in signatures if signature in _digests}
            with suppress(OSError):
                self._file.parent.mkdir(parents=True, exist_ok=True)
                unfinished = self._file.with_suffix(f".{os.getpid()}")
                unfinished.write_text(json.dumps(current))
                unfinished.replace(self._file)
