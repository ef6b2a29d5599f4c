"""Make a key pair for signing."""

from sevenlink.evidence.keys import generate


def keygen(prefix: str) -> dict[str, str]:
    return generate(prefix)
