"""Reads other tools' per-case results into one common form, `Results`."""

import hashlib
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from sevenlink.core import limits
from sevenlink.core.secrets import public_url
from sevenlink.core.values import storable
from sevenlink.errors import nearest
from sevenlink.importers import deepeval, inspect_ai, lm_eval, openai_evals, promptfoo, table
from sevenlink.importers.layout import cell
from sevenlink.importers.results import (
    NO_REPLICATE,
    Options,
    Results,
    Row,
    Source,
    SpooledRows,
    Trial,
    check_replicates,
    refusal,
)
from sevenlink.readers import files
from sevenlink.readers.tables import as_id

_USUAL_COLUMNS = ("system", "model", "variant")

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
    """Open a results file, unpacking it if it is gzipped, and yield a `Source` and the SHA-256 of the original file.

    Errors that malformed content causes inside the block, such as KeyError, become a ConfigError that calls the file
    damaged.
    """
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
    """Load another tool's per-case results from a file or an fsspec URL.

    The tool is recognised from the file, and a file of no known tool is read as a table. Raise ConfigError if the file
    cannot be imported, as when a finished run has no cases. This does not yet decide whether each score is a pass rate
    or a number on a range, so the caller must pass the results to `criteria.settle`.
    """
    with opened(url, options) as (source, digest):
        known = next(filter(None, (read(source) for read in IMPORTERS)), None)
        vars(source).pop("document", None)  # drop the parsed JSON, which reading a table would hold twice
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


def load_systems(url: str, options: Options, column: str | None) -> list[Results]:
    """Split a table by the `column` that names each row's system, and return one `Results` for each system.

    Without `column`, the table must have exactly one column called system, model or variant. Raise ConfigError if it
    does not, or if a row's system is blank.
    """
    with opened(url, options) as (source, digest):
        whole = table.table_of(source, *([column] if column else []))
        rows = SpooledRows(whole.rows)
        named = column or _usual_column(rows, source)

        def own(positions: list[int]) -> Iterator[tuple[int, Row]]:
            for at in positions:
                yield rows.numbers[at], {key: value for key, value in rows[at].items() if key != named}

        systems = []
        for name, positions in _rows_by_system(rows, named, source).items():
            results = table.results_of(SpooledRows(own(positions)), whole, source)
            results.name, results.source, results.sha256 = name, source.name, digest
            if column is None:
                results.assumptions.insert(0, f"The column {named!r} of {source.name} names the systems.")
            systems.append(results)
    return systems


def _usual_column(rows: SpooledRows, source: Source) -> str:
    usual = [column for column in rows.columns if column.lower() in _USUAL_COLUMNS]
    if len(usual) != 1:
        cause = "to rank the systems in one table, name their column with --system"
        raise refusal(source.name, f"{cause}. Its columns are: {', '.join(list(rows.columns)[:20])}.")
    return usual[0]


def _rows_by_system(rows: SpooledRows, column: str, source: Source) -> dict[str, list[int]]:
    positions: dict[str | None, list[int]] = defaultdict(list)
    for at, row in enumerate(rows):
        positions[as_id(cell(row, column))].append(at)
        if len(positions) > limits.SYSTEMS:
            raise refusal(source.name, f"{column!r} names more systems than the limit of {limits.SYSTEMS}.")
    if column not in rows.columns and not any(positions):
        raise refusal(source.name, f"there is no column {column!r} for --system. {nearest(column, rows.columns)}")
    if blank := positions.get(None) or positions.get(""):
        where = f"{source.name}, row {rows.numbers[blank[0]]}"
        raise refusal(where, f"{column!r} is blank. Name the row's system, or delete the row.")
    return {name: own for name, own in positions.items() if name}
