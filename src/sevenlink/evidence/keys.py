"""Generates Ed25519 key pairs, and reads private and public keys from PEM files or PEM text."""

import os
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sevenlink.core.secrets import remember
from sevenlink.errors import ConfigError
from sevenlink.readers.files import decode
from sevenlink.store.keyring import PEM_START, SIGN_KEY_VARIABLE, key_id

_KEY_BYTES = 64 * 1024


def generate(prefix: str) -> dict[str, str]:
    """Generate a key pair, and write it to PREFIX.key, which only its owner can read, and PREFIX.pub.

    Return both paths and the key's id. Raises if either file exists already.
    """
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private, public = Path(f"{prefix}.key"), Path(f"{prefix}.pub")
    files = {
        private: (0o600, key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())),
        public: (0o644, public_pem(key.public_key()).encode()),
    }
    if taken := next(filter(os.path.lexists, files), None):
        raise ConfigError("file_exists", f"{taken} exists, and a key is never overwritten. Choose another --out.")
    try:
        private.parent.mkdir(parents=True, exist_ok=True)
        for path, (mode, content) in files.items():
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write {error.filename}: {error.strerror}") from None
    return {"private_key": str(private), "public_key": str(public), "key_id": key_id(key.public_key())}


def public_pem(key: Ed25519PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def _pem(source: str, name: str) -> str:
    """Return the PEM text in `source`, which is that text or the path of a file.

    Errors show `name`, because `source` may be a secret.
    """
    if PEM_START in source:
        return source.replace("\\n", "\n")  # some secret stores hold only one line, with escaped line breaks
    try:
        with open(os.path.expanduser(source), "rb") as file:
            return decode(file.read(_KEY_BYTES), name)
    except OSError as error:
        raise ConfigError("bad_key", f"cannot read {name}: {error.strerror}. Give a PEM file, or its text.") from None


def _private_name(source: str) -> str:
    if source == os.environ.get(SIGN_KEY_VARIABLE):
        return f"the key in {SIGN_KEY_VARIABLE}"
    return f"the key {source}" if source.endswith((".key", ".pem", ".pub")) else "the signing key"


def _load_private(pem: str, name: str) -> Ed25519PrivateKey:
    problem = "is a public key" if "PUBLIC KEY" in pem else "is not an Ed25519 private key in PEM form"
    try:
        if isinstance(key := serialization.load_pem_private_key(pem.encode(), None), Ed25519PrivateKey):
            body = key.private_bytes(
                serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
            remember(b64encode(body).decode())
            return key
    except TypeError:
        problem = "has a passphrase, which Sevenlink cannot ask for"
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise ConfigError("bad_key", f"{name} {problem}. Use the .key file that `sevenlink keygen` writes.")


def private_key(source: str) -> Ed25519PrivateKey:
    name = _private_name(source)
    return _load_private(_pem(source, name), name)


def signing_key(given: str | None) -> str | None:
    """Return the PEM text of the signing key, or None if neither `given` nor SEVENLINK_SIGN_KEY supplies a key.

    Either may be a path or PEM text, and `given` comes first. Raises ConfigError if `given` is empty, or if the key is
    not an Ed25519 private key.
    """
    if given == "":  # An unset variable may arrive from Python as "", and must not silently give an unsigned run.
        raise ConfigError("bad_key", "the signing key is empty. Give a PEM file, or leave the option out.")
    if not (source := given or os.environ.get(SIGN_KEY_VARIABLE)):
        return None
    name = _private_name(source)
    pem = _pem(source, name)
    _load_private(pem, name)
    return pem


def public_keys(sources: Sequence[str] | None) -> list[Ed25519PublicKey]:
    keys = []
    for source in sources or ():
        name = "the public key" if PEM_START in source else f"the key {source}"
        pem, key = _pem(source, name), None
        with suppress(ValueError, UnsupportedAlgorithm):
            key = serialization.load_pem_public_key(pem.encode())
        if not isinstance(key, Ed25519PublicKey):
            problem = "is a private key" if "PRIVATE KEY" in pem else "is not an Ed25519 public key in PEM form"
            raise ConfigError("bad_key", f"{name} {problem}. Use the .pub file that `sevenlink keygen` writes.")
        keys.append(key)
    return keys
