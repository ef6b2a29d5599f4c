"""Reads other tools' per-case results into one common form, `Results`."""

import hashlib
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from sevenlink.core import limits
from sevenlink.core.secrets import public_url
from sevenlink.core.values import storable
from sevenlink.importers import deepeval, inspect_ai, lm_eval, openai_evals, promptfoo, table
from sevenlink.importers.results import NO_REPLICATE, Options, Results, Source, Trial, check_replicates, refusal
from sevenlink.readers import files

__all__ = ["Options", "Results", "load"]

# Each importer returns None for a file that is not from its tool. A file that none recognises is read as a table.
IMPORTERS: list[Callable[[Source], Results | None]] = [
    inspect_ai.read,
    promptfoo.read,
    lm_eval.read,
    deepeval.read,
    openai_evals.read,
]

_DAMAGE = (LookupError, TypeError, AttributeError, ValueError, EOFError, OSError, RuntimeError)


@contextmanager
def opened(url: str, options: Options) -> Iterator[tuple[Source, str]]:
    """Open a results file, and yield it with its SHA-256. Errors inside the block are reported as a damaged file."""
    name = storable(PurePath(public_url(url)).name)
    with files.fetch(url, "file_not_found") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        content, name = files.unpacked(file, name)
        try:
            with content:
                yield Source(content, name, options), digest
        except (*_DAMAGE, zipfile.BadZipFile, zlib.error) as error:
            raise refusal(name, f"damaged, or not in the format that it seems to be ({error!r:.200}).") from None


def load(url: str, options: Options) -> Results:
    """Load the results in a file or at an fsspec URL.

    The kind of each score is still open, so the caller must pass the results to `criteria.settle`.
    """
    with opened(url, options) as (source, digest):
        known = next(filter(None, (read(source) for read in IMPORTERS)), None)
        vars(source).pop("document", None)  # or it is held twice while the table is read
        results = known or table.read(source)
    name = source.name
    results.source, results.sha256 = name, digest
    if known and options.group:
        raise refusal(name, f"it is from {results.tool}, so --group cannot make clusters of its cases. Leave it out.")
    if known and (options.id or options.replicate):
        results.warnings.append(f"{name} is from {results.tool}, so --id and --replicate do not apply to it.")
    if not results.cases and results.status == "COMPLETE":
        raise refusal(name, "it holds no cases.")
    if known:
        _as_columns(results)
    return results


def _as_columns(results: Results) -> None:
    ids = Counter(case.id for case in results.cases)
    if repeated := [id_ for id_, times in ids.items() if times > 1]:
        raise refusal(results.source, f"two cases have the id {repeated[0]!r:.60}. Import one evaluation a file.")
    counts = [len(case.trials) for case in results.cases]
    check_replicates(results.source, counts)
    most = max(counts, default=1)
    for case in results.cases:
        case.trials += [Trial(error=NO_REPLICATE)] * (most - len(case.trials))
    trials = [trial for case in results.cases for trial in case.trials]
    names = dict.fromkeys(name for trial in trials for name in trial.scores)
    if len(names) * len(trials) > limits.RECORD_ROWS:
        raise refusal(results.source, f"its {len(names):,} scores are over the limit of {limits.RECORD_ROWS:,} values.")
    results.columns = {
        name: [trial.scores.get(name, "the file has no score for this case") for trial in trials] for name in names
    }
