"""Keeps a stored digest from confirming a guess at a short secret, such as a PIN.

Such a secret goes into a digest only together with a key that is never stored. The key is SEVENLINK_DIGEST_KEY, or else
a random one in the user's cache folder. A digest that depends on the latter is *local*: other machines get another.
"""

import hmac
import os
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from sevenlink.core.plain_values import is_hard_to_guess
from sevenlink.core.values import digest, dumps, loads

KEY_VARIABLE = "SEVENLINK_DIGEST_KEY"
LOCAL = "local~"  # the start of a local digest

_LOCAL_DIGEST = re.compile(LOCAL + "[0-9a-f]{8}")


def cache_folder() -> Path:
    """Return Sevenlink's folder in the user's cache, which is outside every store."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "sevenlink")


@cache
def _machine_key(file: Path) -> bytes:
    """Return the key in `file`, which is made if it is absent. If it cannot be, the key lasts for this process."""
    key = os.urandom(32)
    if not os.path.exists(file):
        unfinished = file.with_suffix(f".{key[:4].hex()}")
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            unfinished.touch(0o600)
            unfinished.write_bytes(key)
            os.link(unfinished, file)  # unlike a rename, this fails if another process was first
        with suppress(OSError):
            unfinished.unlink()
    with suppress(OSError):
        return file.read_bytes() or key
    return key


def keyed(text: str) -> str:
    """Return a digest of a text that only a holder of the key can compute."""
    shared = os.environ.get(KEY_VARIABLE)
    key = os.fsencode(shared) if shared else _machine_key(cache_folder() / "digest.key")
    return ("" if shared else LOCAL) + hmac.digest(key, text.encode(errors="surrogatepass"), "sha256").hex()


def unguessable(secret: str, shown: str = "") -> str:
    """Return what stands for a secret in the input of a digest: itself if it is hard to guess, and else a keyed digest.

    `shown` is what is stored of the secret's text. A random part that is shown makes nothing hard to guess.
    """
    return secret if not secret or is_hard_to_guess(secret, shown) else keyed(secret)


def short_digest(text: str) -> str:
    """Return 8 hexadecimal digits of a text's SHA-256, which start with `LOCAL` if the text holds a local digest."""
    return LOCAL * (LOCAL in text) + digest(text)[:8]


def local_digests(value: Any) -> list[str]:
    """Return the local digests in a JSON value, sorted."""
    return sorted(_LOCAL_DIGEST.findall(dumps(value)))


def without_local_digests(value: Any) -> Any:
    """Return a JSON value without the digits of its local digests, so that it is the same on every machine."""
    text = dumps(value)
    return loads(_LOCAL_DIGEST.sub(LOCAL, text)) if LOCAL in text else value
