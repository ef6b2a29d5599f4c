"""Rank stored runs, files of results, or the systems of one long table."""

from collections.abc import Sequence
from typing import Any

from sevenlink import importers
from sevenlink.api.stored_runs import open_decision
from sevenlink.core import limits
from sevenlink.core.secrets import public_url
from sevenlink.errors import ConfigError
from sevenlink.importers.many_systems import load_systems
from sevenlink.ranking import Ranking
from sevenlink.runs import entrants
from sevenlink.runs.from_file import is_file
from sevenlink.store.objects import Store


def rank(
    references: Sequence[str],
    reading: dict[str, Any] | None = None,
    *,
    store: str | None = None,
    system: str | None = None,
    metric: str | None = None,
) -> Ranking:
    """`reading` holds the fields of `importers.Options`, and `system` is the column that names a row's system."""
    how, urls = importers.Options(**reading or {}), list(dict.fromkeys(filter(is_file, references)))
    if not urls and (system or how != importers.Options()):
        raise ConfigError("usage", "--system, --score and the other flags for reading a file do not apply to runs")
    if len(references) > limits.SYSTEMS:
        raise ConfigError("too_many_systems", f"a ranking has at most {limits.SYSTEMS} systems")
    stored = (entrants.of_run(*open_decision(Store(store), each)) for each in references if not is_file(each))
    runs = list({each.run_id: each for each in stored}.values())
    how = how if runs else entrants.for_metric(how, metric)
    if system or len(references) == 1:
        files = [each for url in urls for each in load_systems(url, how, system)]
    else:
        files = [importers.load(url, how) for url in urls]
        _name_by_file(files, urls)
    if len(runs) + len(files) < 2:
        raise ConfigError("usage", "a ranking needs two systems or more: runs, files, or a table with --system COLUMN")
    return entrants.ranking_of([*runs, *(entrants.of_files(files, how, runs) if files else ())], metric, files)


def _name_by_file(files: Sequence[importers.Results], urls: Sequence[str]) -> None:
    """Logs of one task all bear its name, and files in several folders may bear one too."""
    for names in ([each.name for each in files], [each.source for each in files], list(map(public_url, urls))):
        if len(set(names)) == len(files):
            break
    for file, name in zip(files, names):
        file.name = name
