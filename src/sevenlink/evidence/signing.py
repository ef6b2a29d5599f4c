"""Ed25519 keys, and DSSE envelopes around in-toto statements."""

import json
import os
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sevenlink.core.secrets import remember
from sevenlink.core.values import clip, digest
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.readers.files import decode

PAYLOAD_TYPE = "application/vnd.in-toto+json"
VARIABLE = "SEVENLINK_SIGN_KEY"

Keys = Sequence[Ed25519PublicKey]

_PEM, _KEY_BYTES = "-----BEGIN ", 64 * 1024


def key_id(key: Ed25519PublicKey) -> str:
    """The id that securesystemslib gives the same key, so that it finds the signature unaided."""
    return digest({"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": key.public_bytes_raw().hex()}})


def generate(prefix: str) -> dict[str, str]:
    """Write PREFIX.key, which only its owner can read, and PREFIX.pub. Neither replaces a file."""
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
    """`source` is PEM text, or the path of a file that holds it. Messages say `name`, never `source`."""
    if _PEM in source:
        return source.replace("\\n", "\n")  # as a secret comes from a store that holds one line
    try:
        with open(os.path.expanduser(source), "rb") as file:
            return decode(file.read(_KEY_BYTES), name)[0]
    except OSError as error:
        raise ConfigError("bad_key", f"cannot read {name}: {error.strerror}. Give a PEM file, or its text.") from None


def _private_name(source: str) -> str:
    if source == os.environ.get(VARIABLE):
        return f"the key in {VARIABLE}"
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
    """The checked PEM text of the key that was given, or else of the one in the environment, if there is one."""
    if given == "":  # as from Python with an unset variable, which must not pass for a signed run
        raise ConfigError("bad_key", "the signing key is empty. Give a PEM file, or leave the option out.")
    if not (source := given or os.environ.get(VARIABLE)):
        return None
    name = _private_name(source)
    _load_private(pem := _pem(source, name), name)
    return pem


def public_keys(sources: Sequence[str] | None) -> Keys:
    keys = []
    for source in sources or ():
        name = "the public key" if _PEM in source else f"the key {source}"
        pem, key = _pem(source, name), None
        with suppress(ValueError, UnsupportedAlgorithm):
            key = serialization.load_pem_public_key(pem.encode())
        if not isinstance(key, Ed25519PublicKey):
            problem = "is a private key" if "PRIVATE KEY" in pem else "is not an Ed25519 public key in PEM form"
            raise ConfigError("bad_key", f"{name} {problem}. Use the .pub file that `sevenlink keygen` writes.")
        keys.append(key)
    return keys


def _message(payload: bytes) -> bytes:
    """What is signed: DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def envelope(payload: bytes, source: str) -> bytes:
    key = private_key(source)
    signature = {"keyid": key_id(key.public_key()), "sig": b64encode(key.sign(_message(payload))).decode()}
    whole = {"payloadType": PAYLOAD_TYPE, "payload": b64encode(payload).decode(), "signatures": [signature]}
    return json.dumps(whole, indent=1).encode() + b"\n"


def standing(signed_by: str | None, trusted: Keys) -> Literal["valid", "unchecked", "unsigned"]:
    """What `signer`'s answer is worth."""
    return "unsigned" if signed_by is None else "valid" if trusted else "unchecked"


def signer(payload: bytes, sealed: bytes | None, trusted: Keys, where: str) -> str | None:
    """The id of the key that signed `payload` in the envelope `sealed`, or None if there is no envelope.

    With `trusted` keys, one of them must have signed. Without, the id is only what the envelope claims.
    """
    if sealed is None:
        if trusted:
            raise EvidenceError("unsigned", f"{where}: there is no signature, and a public key was given")
        return None
    try:
        parsed = json.loads(sealed)
        signatures = [b64decode(each["sig"], "-_") for each in parsed["signatures"][:16]]
        claimed = clip(str(parsed["signatures"][0].get("keyid") or "unnamed"), 64)
        same = parsed["payloadType"] == PAYLOAD_TYPE and b64decode(parsed["payload"], "-_") == payload
    except (ValueError, TypeError, LookupError, RecursionError):
        raise EvidenceError("bundle_damaged", f"{where}: it is not a DSSE envelope with a signature") from None
    if not same:
        raise EvidenceError("bad_signature", f"{where}: what was signed is not the statement beside it")
    if not trusted:
        return claimed
    for key in trusted:
        for signature in signatures:
            with suppress(InvalidSignature):
                key.verify(signature, _message(payload))
                return key_id(key)
    raise EvidenceError("bad_signature", f"{where}: no given public key made the signature (it claims {claimed[:16]})")
