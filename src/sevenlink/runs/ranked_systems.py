"""Load the systems to be ranked from stored runs and from files, and rank them. Nothing is written to the store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from sevenlink import importers
from sevenlink.analysis.ranking import RankedSystem, expense, metric_to_rank, ranked
from sevenlink.analysis.scores import Scores
from sevenlink.core import content
from sevenlink.core.values import storable
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.importers.criteria import settle
from sevenlink.importers.results import Results
from sevenlink.records.spec import Spec
from sevenlink.runs.from_file import imported_nodes
from sevenlink.summary import Ranked, Ranking, Summary
from sevenlink.vocabulary import Action, Status


def of_run(summary: Summary, bundle: Bundle | None) -> RankedSystem:
    """Return a stored run as a system to rank, and refuse a run that is incomplete or stopped early."""
    if bundle is None or summary.status != Status.COMPLETE or summary.kind == "diagnosis":
        what = "a diagnosis" if summary.kind == "diagnosis" else summary.status
        raise ConfigError("run_incomplete", f"{summary.run_id} is {what}; only a COMPLETE run can be ranked")
    if summary.stopped_early:
        message = f"{summary.run_id} stopped early, and a ranking needs all of its cases"
        raise ConfigError("run_incomplete", f"{message}. Run that system with --no-stop-early, which reuses its calls")
    records = {name: bundle.record(name) for name in ("cases", "observe", "transcript", "measure") if bundle.has(name)}
    name = summary.variant or summary.system_version or summary.suite
    spec = bundle.spec().model_copy(update={"rounds": None})  # a ranking is about traffic, and rounds are replicates
    return RankedSystem(name, summary.run_id, Scores(spec, records), is_blocked=summary.action == Action.BLOCK)


def of_files(files: Sequence[Results], reading: importers.Options, runs: Sequence[RankedSystem]) -> list[RankedSystem]:
    """Return the files' results as systems to rank.

    Their criteria are determined together, so that a score has the same range in every file.
    """
    settle(files, reading, runs[0].scores.spec.criteria if runs else ())
    ranked_systems = []
    for file in files:
        if file.status != "COMPLETE":
            raise ConfigError("source_incomplete", f"{file.name} in {file.source} cannot be ranked: {file.reason}")
        records = {name: node.records[name] for name, node in imported_nodes(file, "").items()}
        ranked_systems.append(
            RankedSystem(storable(file.name), None, Scores(Spec(criteria=tuple(file.criteria)), records))
        )
    return ranked_systems


def for_metric(reading: importers.Options, metric: str | None) -> importers.Options:
    """Return the options for reading a file, with the requested metric as the score to read if none was named."""
    return replace(reading, scores=(metric,)) if metric and not reading.scores else reading


def ranking_of(ranked_systems: Sequence[RankedSystem], metric_id: str | None, files: Sequence[Results] = ()) -> Ranking:
    """Rank the systems by one metric, and name the cheapest of those that could be the best and are not blocked."""
    ranked_systems = _named_apart(ranked_systems)
    specs = [each.scores.spec for each in ranked_systems]
    metric, level = metric_to_rank(specs, metric_id), max(spec.confidence_level for spec in specs)
    alpha = (1 - level) / 2
    rows, notes = ranked(ranked_systems, metric, alpha)
    expenses = {each.name: expense(each.scores, alpha) for each in ranked_systems}
    ranking = [Ranked.model_validate(row | expenses[row["name"]]) for row in rows]
    blocked = {each.name for each in ranked_systems if each.is_blocked}
    costs = [(each.cost, each.name) for each in ranking if each.could_be_best and each.name not in blocked]
    warnings = [storable(text) for file in files for text in file.warnings]
    if content.is_withheld():
        warnings = content.warnings_without_content(warnings)
    is_priced = costs and all(cost is not None for cost, _ in costs)
    return Ranking(
        metric=metric.id,
        lower_is_better=specs[0].lower_is_better(metric),
        confidence_level=level,
        ranking=ranking,
        blocked=[each.name for each in ranking if each.name in blocked],
        cheapest=min(costs, key=lambda each: each[0] or 0)[1] if is_priced else None,
        assumptions=list(dict.fromkeys(storable(text) for file in files for text in file.assumptions)),
        warnings=list(dict.fromkeys([*warnings, *notes])),
    )


def _named_apart(ranked_systems: Sequence[RankedSystem]) -> list[RankedSystem]:
    times = Counter(each.name for each in ranked_systems)
    return [
        each._replace(name=f"{each.name} ({each.run_id or place})") if times[each.name] > 1 else each
        for place, each in enumerate(ranked_systems, 1)
    ]
