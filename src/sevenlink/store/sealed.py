"""A view of a store that signs each object that it writes, and shows only the objects that a trusted key signed.

An object's signature is stored in a small separate object, called a seal. A seal signs the object's path and SHA-256.
So the view hides an object that was copied to another path, changed, or written without a key.

Only the paths in `_OPEN` need no seal. A folder that is added to the store later is therefore protected by default.
"""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO

from sevenlink.errors import EvidenceError
from sevenlink.store.keyring import Keyring
from sevenlink.store.objects import Store

SEAL = ".seal"

# The objects in these folders need no seal: they are signed already, or are checked against a signed bundle.
_EVIDENCE = ("bundles/", "baselines/", "signoffs/", "tombstones/", "runs/")
# These objects need no seal either: a forged one can only make a run call again, wait or be refused.
_HARMLESS = ("store.json/", ".gitignore/", "refusals/", "usage/", "cache/alive/", "cache/floors/", "cache/pauses/")
_OPEN = (*_EVIDENCE, *_HARMLESS, "seals/", "cache/seals/")


def _is_guarded(path: str) -> bool:
    return bool(path) and not f"{path}/".startswith(_OPEN)


def _is_cache(path: str) -> bool:
    return path.startswith("cache/")


def _seal_path(key_id: str, path: str) -> str:
    """Return the path under which one key's signatures (seals) of `path` are stored.

    The seals of cached objects are themselves in the cache, so that they are pruned with it.
    """
    return f"{'cache/' * _is_cache(path)}seals/{key_id[:16]}/{path}"


def _message(path: str, sha256: str) -> bytes:
    return f"sevenlink seal v1\n{sha256}\n{path}".encode()


def _sha256(content: bytes | IO[bytes]) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    start, digest = content.tell(), hashlib.sha256()
    for part in iter(lambda: content.read(1 << 20), b""):
        digest.update(part)
    content.seek(start)
    return digest.hexdigest()


def unsealed(store: Store) -> Store:
    """Return the underlying store, which shows all objects whether or not a trusted key signed them."""
    return store.plain if isinstance(store, SealedStore) else store


class SealedStore(Store):
    """A view of a store that signs what it writes, and hides every object that no trusted key signed.

    The folders in `_OPEN` are exempt, such as those of bundles and sign-offs, whose readers check signatures
    themselves.
    """

    trust: Keyring

    def __init__(self, store: Store, trust: Keyring) -> None:
        vars(self).update(vars(store))
        self.plain: Store = unsealed(store)
        self.trust = trust
        self.left_out: set[str] = set()  # the labels and validations that were listed, and that had no seal
        self._seals: dict[str, tuple[str, str]] = {}  # of objects outside the cache, which never change

    def seal(self, path: str, sha256: str) -> None:
        """Store a signature over an object's path and SHA-256. If this view has only public keys, do nothing."""
        if self.trust.own_id:
            seal = {"sha256": sha256, "signature": self.trust.sign(_message(path, sha256)).hex()}
            self.plain.write_json(_seal_path(self.trust.own_id, path) + SEAL, seal)

    def _seal_of(self, path: str) -> tuple[str, str] | None:
        """Return the id of the trusted key that signed the object at `path`, and the SHA-256 that it signed.

        Return None if no trusted key signed the object.
        """
        if path in self._seals:
            return self._seals[path]
        for key_id in self.trust.keys:
            with suppress(FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
                seal = json.loads(self.plain.read(_seal_path(key_id, path) + SEAL))
                if self.trust.has_signed(key_id, bytes.fromhex(seal["signature"]), _message(path, seal["sha256"])):
                    if not _is_cache(path):
                        self._seals[path] = key_id, seal["sha256"]
                    return key_id, seal["sha256"]
        return None

    def _require_seal(self, path: str, content: bytes | IO[bytes]) -> None:
        seal = self._seal_of(path)
        if seal is None or seal[1] != _sha256(content):
            if seal and not _is_cache(path):  # only the cache can be made again
                raise EvidenceError("bad_signature", f"{self.url(path)} has changed since it was signed. Restore it.")
            raise FileNotFoundError(path)
        if seal[0] in self.trust.lent:  # that key ends with this run, and later runs should still take the object
            self.seal(path, seal[1])
        else:
            self.trust.used.add(seal[0])

    def write(self, path: str, content: bytes | IO[bytes]) -> None:
        if self.discards:
            return
        if _is_guarded(path):
            self.seal(path, _sha256(content))  # first, so that the object is never seen without it
        self.plain.write(path, content)

    def read(self, path: str) -> bytes:
        content = self.plain.read(path)
        if _is_guarded(path):
            self._require_seal(path, content)
        return content

    def fetch(self, path: str) -> IO[bytes]:
        content = self.plain.fetch(path)
        if _is_guarded(path):
            self._require_seal(path, content)
        return content

    def has(self, path: str) -> bool:
        return self.plain.has(path) and (not _is_guarded(path) or bool(self._seal_of(path) or self.sizes(path)))

    def delete(self, path: str) -> None:
        self.plain.delete(path)
        if _is_guarded(path) and self.trust.own_id:
            self.plain.delete(_seal_path(self.trust.own_id, path) + SEAL)

    def names(self, path: str) -> list[str]:
        if not _is_guarded(path):
            return self.plain.names(path)
        return sorted({name.partition("/")[0] for name in self.sizes(path)})

    def sizes(self, path: str = "") -> dict[str, int]:
        found = self.plain.sizes(path)
        if not (found and _is_guarded(path)):
            return found
        claimed = {name for key_id in self.trust.keys for name in self.plain.sizes(_seal_path(key_id, path))}
        sealed = [name for name in found if name + SEAL in claimed]
        if not _is_cache(path):  # outside the cache a listed name may count by itself, so check its seal now
            sealed = self._with_true_seals(path, sealed)
        if path.startswith(("labels/", "validations/")):
            self.left_out.update(f"{path}/{name}" for name in found.keys() - set(sealed) if name[0] != ".")
        return {name: found[name] for name in sealed}

    def _with_true_seals(self, folder: str, names: Iterable[str]) -> list[str]:
        paths = {name: f"{folder}/{name}" for name in names}
        with ThreadPoolExecutor(1 if self.is_local else 16) as pool:
            list(pool.map(self._seal_of, [path for path in paths.values() if path not in self._seals]))
        return [name for name, path in paths.items() if path in self._seals]
