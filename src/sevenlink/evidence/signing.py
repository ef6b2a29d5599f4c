"""Signs in-toto statements in DSSE envelopes, and checks them. Cryptography is loaded only if a key is given."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from sevenlink.core.values import clip
from sevenlink.errors import EvidenceError
from sevenlink.store.keyring import has_signed, key_id, signature_path
from sevenlink.store.objects import Folder

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

PAYLOAD_TYPE = "application/vnd.in-toto+json"

Keys = Sequence["Ed25519PublicKey"]


def _message(payload: bytes) -> bytes:
    """Return the bytes that are actually signed: DSSE's pre-authentication encoding of the payload."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def envelope(payload: bytes, source: str) -> bytes:
    """Sign `payload` with the private key in `source` (PEM text or a path), and return the DSSE envelope."""
    from sevenlink.evidence.keys import private_key

    key = private_key(source)
    signature = {"keyid": key_id(key.public_key()), "sig": b64encode(key.sign(_message(payload))).decode()}
    whole = {"payloadType": PAYLOAD_TYPE, "payload": b64encode(payload).decode(), "signatures": [signature]}
    return json.dumps(whole, indent=1).encode() + b"\n"


def write_statement(folder: Folder, path: str, content: bytes, sign_key: str | None) -> None:
    """Store a statement and, if there is a key, its signature beside it.

    The signature is written first, so that no reader sees a signed statement without its signature.
    """
    if sign_key:
        folder.write(signature_path(path), envelope(content, sign_key))
    folder.write(path, content)


def standing(signed_by: str | None, trusted: Keys) -> Literal["valid", "unchecked", "unsigned"]:
    """Return the status of a signature, given the key id that `signer` returned and the keys that it checked."""
    return "unsigned" if signed_by is None else "valid" if trusted else "unchecked"


def signer(payload: bytes, sealed: bytes | None, trusted: Keys, where: str) -> str | None:
    """Return the id of the key that signed `payload` in the envelope `sealed`, or None if there is no envelope.

    If `trusted` keys are given, one of them must have signed. Otherwise the id is only what the envelope claims.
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
        if any(has_signed(key, signature, _message(payload)) for signature in signatures):
            return key_id(key)
    raise EvidenceError("bad_signature", f"{where}: no given public key made the signature (it claims {claimed[:16]})")
