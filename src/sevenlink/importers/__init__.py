"""Other tools' per-case results, read into one neutral form."""

import hashlib
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePath

from sevenlink.core.secrets import public_url
from sevenlink.core.values import storable
from sevenlink.importers import inspect_ai, lm_eval, promptfoo, table
from sevenlink.importers.results import Options, Results, Source, Trial, refusal
from sevenlink.readers import files

__all__ = ["Options", "Results", "load"]

# Each returns None for a file that is not its tool's. What none of them knows is read as a table.
IMPORTERS: list[Callable[[Source], Results | None]] = [inspect_ai.read, promptfoo.read, lm_eval.read]

_DAMAGE = (LookupError, TypeError, AttributeError, ValueError, EOFError, OSError, RuntimeError)


def load(url: str, options: Options) -> Results:
    """The results in a file or at an fsspec URL. `criteria.settle` then says what kind of score each one is."""
    name = storable(PurePath(public_url(url)).name)
    with files.fetch(url, "file_not_found") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        source = Source(file, name, options)
        try:
            known = next(filter(None, (read(source) for read in IMPORTERS)), None)
            results = known or table.read(source)
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
            raise refusal(name, f"damaged, or not in the format that it seems to be ({error!r:.200}).") from None
    results.source, results.sha256 = name, digest
    if known and (options.group or options.replicate):
        results.warnings.append(f"{name} is from {results.tool}, so --group and --replicate do not apply to it.")
    if not results.cases and results.status == "COMPLETE":
        raise refusal(name, "it holds no cases.")
    _pad_replicates(results)
    return results


def _pad_replicates(results: Results) -> None:
    counts = [len(case.trials) for case in results.cases]
    most = max(counts, default=1)
    if most * len(counts) > 1_000_000 + 10 * sum(counts):
        raise refusal(results.source, f"one case has {most} replicates and most have far fewer. Check the ids.")
    for case in results.cases:
        if len(case.trials) < most:
            case.trials += [Trial(error="the file lacks this replicate")] * (most - len(case.trials))
