"""Holds the key with which a command signs, and the keys whose signatures it trusts.

The cryptography package is imported only when a key is used.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from sevenlink.core.values import digest

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

SIGN_KEY_VARIABLE = "SEVENLINK_SIGN_KEY"
PEM_START = "-----BEGIN "
# The signature of the statement NAME.json is stored beside it, in a file whose name ends like this.
SIGNATURE = ".dsse.json"


def signature_path(path: str) -> str:
    """Return the path of the file that holds the signature of the statement at `path`."""
    return path.removesuffix(".json") + SIGNATURE


def key_id(key: "Ed25519PublicKey") -> str:
    """Return a public key's id, a digest of the key, computed as the signing library securesystemslib does.

    That library can therefore find the key's signature in an envelope.
    """
    return digest({"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": key.public_bytes_raw().hex()}})


def has_signed(key: "Ed25519PublicKey", signature: bytes, message: bytes) -> bool:
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(signature, message)
    except InvalidSignature:
        return False
    return True


class Keyring:
    """Holds a command's private signing key, if it has one, and the public keys that it trusts, including its own."""

    def __init__(
        self,
        own: "Ed25519PrivateKey | None",
        others: Iterable["Ed25519PublicKey"],
        signoff_keys: Iterable["Ed25519PublicKey"] = (),
    ) -> None:
        self._own = own
        self.own_id = key_id(own.public_key()) if own else None
        self.keys = {key_id(key): key for key in (*([own.public_key()] if own else []), *others)}
        self.used: set[str] = set()  # the ids of the keys whose signatures have been relied on
        self.lent: set[str] = set()  # the ids of the keys that `lend` made
        self.signoff_keys = list(signoff_keys) or self.public

    @property
    def public(self) -> list["Ed25519PublicKey"]:
        return [key for name, key in self.keys.items() if name not in self.lent]

    def sign(self, message: bytes) -> bytes:
        assert self._own, "only a keyring with its own key signs"
        return self._own.sign(message)

    def has_signed(self, signer_id: str, signature: bytes, message: bytes) -> bool:
        return has_signed(self.keys[signer_id], signature, message)

    def lend(self) -> tuple[bytes, bytes]:
        """Make a temporary private key for a Dask worker, and return it and this keyring's own public key as raw bytes.

        The new key is added to the keys that this keyring trusts. The worker signs its results with it, so the real
        signing key never leaves the run's machine.
        """
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        assert self._own, "only a keyring with its own key lends"
        key = Ed25519PrivateKey.generate()
        self.lent.add(key_id(key.public_key()))
        self.keys = self.keys | {key_id(key.public_key()): key.public_key()}
        return key.private_bytes_raw(), self._own.public_key().public_bytes_raw()

    @classmethod
    def borrowed(cls, private: bytes, lender: bytes) -> "Keyring":
        """Build the keyring of a Dask worker from the temporary private key and the public key that `lend` returned."""
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

        return cls(Ed25519PrivateKey.from_private_bytes(private), [Ed25519PublicKey.from_public_bytes(lender)])
