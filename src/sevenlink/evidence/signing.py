"""Builds, signs, stores and checks in-toto statements, which are JSON documents that state facts about files.

A signature is kept in a DSSE envelope beside its statement. Cryptography is loaded only if a key is given.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from pydantic import BaseModel, ValidationError

from sevenlink.core.display import clip
from sevenlink.errors import EvidenceError
from sevenlink.store.keyring import has_signed, key_id, signature_path
from sevenlink.store.nodes import checksum
from sevenlink.store.objects import Folder, stamp

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PAYLOAD_TYPE = "application/vnd.in-toto+json"

Keys = Sequence["Ed25519PublicKey"]
_Stated = TypeVar("_Stated", bound=BaseModel)


def subject_list(digests: dict[str, str]) -> list[dict[str, Any]]:
    """Return files' names and SHA-256 digests in the form in which an in-toto statement lists them."""
    return [{"name": name, "digest": {"sha256": value}} for name, value in digests.items()]


def statement(digests: dict[str, str], facts: dict[str, Any], kind: str) -> dict[str, Any]:
    """Build an in-toto statement that says `facts` about some files.

    `digests` maps the files' names to their SHA-256, and `kind` is the statement's predicate type.
    """
    return {"_type": STATEMENT_TYPE, "subject": subject_list(digests), "predicateType": kind, "predicate": facts}


def subjects_of(stated: dict[str, Any]) -> dict[str, str]:
    """Return the SHA-256 of each file that an in-toto statement is about (its subjects), by the file's name."""
    return {str(each["name"]): each["digest"]["sha256"] for each in stated["subject"]}


def to_json(value: Any) -> bytes:
    return json.dumps(value, indent=1).encode() + b"\n"


def _message(payload: bytes) -> bytes:
    """Return the bytes that are actually signed: DSSE's pre-authentication encoding of the payload."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def envelope(payload: bytes, source: str) -> bytes:
    """Sign `payload` with the private key in `source` (PEM text or a path), and return the DSSE envelope."""
    from sevenlink.evidence.keys import private_key

    key = private_key(source)
    signature = {"keyid": key_id(key.public_key()), "sig": b64encode(key.sign(_message(payload))).decode()}
    whole = {"payloadType": PAYLOAD_TYPE, "payload": b64encode(payload).decode(), "signatures": [signature]}
    return to_json(whole)


def write_statement(folder: Folder, path: str, content: bytes, sign_key: str | None) -> None:
    """Store a statement and, if there is a key, its signature beside it.

    The signature is written first, so that no reader sees a signed statement without its signature.
    """
    if sign_key:
        folder.write(signature_path(path), envelope(content, sign_key))
    folder.write(path, content)


def append_statement(folder: Folder, under: str, content: bytes, sign_key: str | None) -> None:
    """Add a statement to the directory `under`, in a new file that is named by the time and by a checksum.

    If `sign_key` is given, a signature is stored beside the statement.
    """
    write_statement(folder, f"{under}/{stamp()}.{checksum(content)}.json", content, sign_key)


def parse_appended(content: bytes, path: str, model: type[_Stated], kind: str) -> _Stated | None:
    """Parse a statement that `append_statement` stored at `path`.

    Return None if the statement is not of the type `kind`, does not fit `model`, or does not match its checksum.
    """
    with suppress(ValidationError):
        stated = model.model_validate_json(content)
        if dict(stated)["predicateType"] == kind and checksum(content) in path:
            return stated
    return None


def standing(signed_by: str | None, trusted: Keys) -> Literal["valid", "unchecked", "unsigned"]:
    """Return a signature's status, given the key id that `signer` returned and the `trusted` keys that it was given.

    The status is "unsigned" if `signed_by` is None, "unchecked" if there were no trusted keys, and otherwise "valid".
    """
    return "unsigned" if signed_by is None else "valid" if trusted else "unchecked"


def signer(payload: bytes, sealed: bytes | None, trusted: Keys, where: str) -> str | None:
    """Return the id of the key that signed `payload` in the DSSE envelope `sealed`, or None if `sealed` is None.

    Without `trusted` keys, the id is only what the envelope claims. Raises EvidenceError if the envelope is malformed
    or holds another payload, or if `trusted` keys are given and none of them signed, even if there is no envelope.
    `where` names the file in error messages.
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
