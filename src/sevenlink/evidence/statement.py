"""Builds a bundle's in-toto statement, which lists its files and says how and from what they were made."""

import hashlib
import platform
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from sevenlink import __version__
from sevenlink.summary import Summary

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
FORMATS = {f"urn:sevenlink:evidence:v{number}": number for number in (1, 2, 3)}  # by predicate type
PREDICATE_TYPE = list(FORMATS)[-1]
REDACTED_TYPE = "urn:sevenlink:evidence-without-content:v2"

# The summary's outcome, and those of its fields that no record holds.
RUN_FIELDS = (
    "models",
    *("run_id", "suite", "kind", "status", "reason", "message", "action", "exit_code", "started_at", "finished_at"),
    *("baseline", "parent", "policy_after_data", "calls", "usage", "oldest_reused", "warnings", "baseline_name"),
    *("variant", "scope", "rounds"),
)


def statement(digests: dict[str, str], facts: dict[str, Any], kind: str = PREDICATE_TYPE) -> dict[str, Any]:
    subject = [{"name": name, "digest": {"sha256": value}} for name, value in digests.items()]
    return {"_type": STATEMENT_TYPE, "subject": subject, "predicateType": kind, "predicate": facts}


def subjects_of(stated: dict[str, Any]) -> dict[str, str]:
    """Return the SHA-256 of each of a statement's subjects, by name."""
    return {str(each["name"]): each["digest"]["sha256"] for each in stated["subject"]}


def predicate(
    summary: Summary, nodes: list[dict[str, Any]], seed: int | None, origin: dict[str, Any]
) -> dict[str, Any]:
    return {
        "run": summary.model_dump(mode="json", include=set(RUN_FIELDS)),
        "system": {"version": summary.system_version, "fingerprint": summary.system_fingerprint},
        "nodes": nodes,
        "seeds": {"suite": seed},
        "packages": _packages(),
        "wording": wording(),
        "git": None,  # a job that has a suite brings its own
        "prefect": origin or None,
    }


@cache
def wording() -> str:
    """Return a digest of the code that writes sentences and draws the report.

    `verify` can check a bundle's wording and report only if its own digest is the same.
    """
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for folder in ("analysis", "evaluators", "report"):
        for file in sorted((package / folder).rglob("*")):
            if file.suffix in (".py", ".css", ".js"):
                digest.update(file.read_bytes())
    return digest.hexdigest()


@cache
def _packages() -> dict[str, str]:
    packages = {"python": platform.python_version(), "sevenlink": __version__}
    for name in ("numpy", "scipy", "pyarrow", "pydantic", "httpx", "fsspec", "prefect"):
        with suppress(metadata.PackageNotFoundError):
            packages[name] = getattr(sys.modules.get(name), "__version__", None) or metadata.version(name)
    return packages
