"""Rank several systems: stored runs, files of results, or the variants that a sweep runs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sevenlink import importers
from sevenlink.analysis.ranking import RankedSystem, expense, metric_to_rank, ranked
from sevenlink.analysis.scores import Scores
from sevenlink.api.running import is_direct
from sevenlink.api.stored_runs import open_decision
from sevenlink.core import content, limits
from sevenlink.core.secrets import public_url
from sevenlink.core.values import storable
from sevenlink.engine.job import Job, Options
from sevenlink.engine.state import Progress
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.flows.dry_run import checked_job
from sevenlink.flows.launch import launcher
from sevenlink.importers import load_systems
from sevenlink.importers.criteria import settle
from sevenlink.importers.results import Results
from sevenlink.records.spec import Spec
from sevenlink.runs.attempt import attempt_noted, sweep_refusal_noted
from sevenlink.runs.baseline_scores import score_records
from sevenlink.runs.existing_scores import is_file
from sevenlink.runs.imported_records import imported_nodes
from sevenlink.store.objects import Store
from sevenlink.suite.file import as_suite
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import variants_of
from sevenlink.summary import Ranked, Ranking, Summary, Sweep, VariantRun
from sevenlink.vocabulary import EXIT_NO_EVIDENCE, Action, Status


def _from_run(summary: Summary, bundle: Bundle | None) -> RankedSystem:
    """Return a stored run as a system to rank, named by its variant, or else its system version, or else its suite.

    Raise ConfigError if the run is incomplete, stopped early or is a diagnosis.
    """
    if bundle is None or summary.status != Status.COMPLETE or summary.kind == "diagnosis":
        what = "a diagnosis" if summary.kind == "diagnosis" else summary.status
        raise ConfigError("run_incomplete", f"{summary.run_id} is {what}; only a COMPLETE run can be ranked")
    if summary.stopped_early:
        message = f"{summary.run_id} stopped early, and a ranking needs all of its cases"
        raise ConfigError("run_incomplete", f"{message}. Run that system with --no-stop-early, which reuses its calls")
    records = score_records(bundle)
    name = summary.variant or summary.system_version or summary.suite
    spec = bundle.spec().model_copy(update={"rounds": None})  # a ranking treats repeated calls as replicates
    return RankedSystem(name, summary.run_id, Scores(spec, records), is_blocked=summary.action == Action.BLOCK)


def _from_files(
    files: Sequence[Results], reading: importers.Options, runs: Sequence[RankedSystem]
) -> list[RankedSystem]:
    """Return the files' results as systems to rank. Raise ConfigError if a file's results are incomplete.

    A criterion must have the same range of scores in every system. So its range is worked out from all files together.
    `runs` are the stored runs in the same ranking, and the first run's criteria are taken into account too.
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


def _reading_for_metric(reading: importers.Options, metric: str | None) -> importers.Options:
    """Return the options for reading a file of results. If they name no score, `metric` becomes the score to read."""
    return replace(reading, scores=(metric,)) if metric and not reading.scores else reading


def _ranking_of(
    ranked_systems: Sequence[RankedSystem], metric_id: str | None, files: Sequence[Results] = ()
) -> Ranking:
    """Rank the systems by one metric. If `metric_id` is None, a default metric is chosen.

    The ranking also names the cheapest contender. A contender is a system that could be the best and is not blocked by
    its gate. None is named if any contender's cost is unknown.

    The intervals use the highest confidence level that any system asks for. `files` are used only for the assumptions
    and warnings that arose in reading them.
    """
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


def rank(
    references: Sequence[str],
    reading: dict[str, Any] | None = None,
    *,
    store: str | None = None,
    system: str | None = None,
    metric: str | None = None,
) -> Ranking:
    """Rank the systems of the given runs and files of results by one metric.

    `reading` holds the fields of `importers.Options`. Ordinarily each file is one system. If `system` names a column,
    each file is split into one system per value of that column. A file that is the only reference is split even without
    `system`, by a column with a usual name such as "model".

    Raise ConfigError if there are fewer than two systems, or if a system's results are incomplete.
    """
    how, urls = importers.Options(**reading or {}), list(dict.fromkeys(filter(is_file, references)))
    if not urls and (system or how != importers.Options()):
        raise ConfigError("usage", "--system, --score and the other flags for reading a file do not apply to runs")
    if len(references) > limits.SYSTEMS:
        raise ConfigError("too_many_systems", f"a ranking has at most {limits.SYSTEMS} systems")
    stored = (_from_run(*open_decision(Store(store), each)) for each in references if not is_file(each))
    runs = list({each.run_id: each for each in stored}.values())
    how = how if runs else _reading_for_metric(how, metric)
    if system or len(references) == 1:
        files = [each for url in urls for each in load_systems(url, how, system)]
    else:
        files = [importers.load(url, how) for url in urls]
        _name_by_file(files, urls)
    if len(runs) + len(files) < 2:
        raise ConfigError("usage", "a ranking needs two systems or more: runs, files, or a table with --system COLUMN")
    from_files = _from_files(files, how, runs) if files else []
    return _ranking_of([*runs, *from_files], metric, files)


def rank_complete(runs: Sequence[Summary], *, store: str | None = None, metric: str | None = None) -> Ranking:
    """Rank stored runs by one metric. Runs that did not complete or stopped early are left out, with a warning."""
    unranked = [each for each in runs if each.status != Status.COMPLETE or each.stopped_early]
    found = rank([each.run_id for each in runs if each not in unranked], store=store, metric=metric)
    names = ", ".join(f"{each.variant or each.run_id} ({each.reason or 'stopped early'})" for each in unranked)
    warning = f"These did not complete, so they are not ranked, and any of them could be the best: {names}."
    return found.model_copy(update={"warnings": [warning, *found.warnings]}) if unranked else found


def _name_by_file(files: Sequence[importers.Results], urls: Sequence[str]) -> None:
    """Set the `name` of each file of results in place, so that the names differ.

    The names inside the files are kept if they all differ, which is not so for logs of one task. Otherwise all get
    their file names or, if those clash too, their `urls`, which are in the same order as `files`.
    """
    for names in ([each.name for each in files], [each.source for each in files], list(map(public_url, urls))):
        if len(set(names)) == len(files):
            break
    for file, name in zip(files, names):
        file.name = name


def sweep(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    direct: bool | None = None,
    variants: Sequence[str] = (),
    metric: str | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    sign_key: str | Path | None = None,
    trust: Sequence[str | Path] = (),
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    dask: str | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Sweep:
    """Run the suite's variants, or those in `variants`, one after another, and rank those that complete by `metric`.

    All variants share the suite's one budget, and none stops early. A variant that does not complete gives the sweep a
    non-zero exit code. The other arguments are as for `run`. A wrong suite or variant raises ConfigError before
    anything runs. A variant that its gate blocks does not fail the sweep, whose purpose is only to choose among them.
    """
    key = None if sign_key is None else str(sign_key)
    options = Options(
        fresh, baseline, key, progress=progress, dask=dask, stop_early=False, trust=tuple(map(str, trust))
    )
    summaries: list[Summary] = []

    def job_of(name: str) -> Job:
        left = _after_spending(declared, summaries)
        return checked_job(left, store, replace(options, variant=name), system_version, system_config)

    with (
        sweep_refusal_noted(suite, store, system_version, variants),
        launcher("evaluate", direct=is_direct(direct)) as launch,
    ):
        declared = as_suite(suite)
        names = list(dict.fromkeys(variants or variants_of(declared)))
        if not names:
            raise ConfigError("no_such_variant", f"{declared.name} declares no `variants` to sweep")
        metric = metric_to_rank([job_of(name).spec for name in names], metric).id
        runs = {name: VariantRun(name=name, reason="not_run") for name in names}
        for name in names:
            try:
                with attempt_noted(declared, store, system_version, name, system_config):
                    job = job_of(name)
            except ConfigError as error:  # as when the earlier ones have used up the month's quota
                runs[name] = VariantRun(name=name, reason=error.reason)
                continue
            summary = launch(job)
            summaries.append(summary)
            runs[name] = VariantRun(name=name, **summary.model_dump(include=set(VariantRun.model_fields)))
            if summary.status == Status.CANCELLED:
                break
    return _sweep_result(Store(store), declared.name, metric, list(runs.values()), summaries)


def _after_spending(suite: Suite, earlier: Sequence[Summary]) -> Suite:
    usage = [each for summary in earlier for each in summary.usage.values()]
    spent = {
        "tokens": sum(each.input_tokens + each.output_tokens for each in usage),
        "cost": sum(each.cost for each in usage),
    }
    left = {name: max(limit - spent[name], 0.0) for name, limit in suite.budget if limit is not None}
    return suite.model_copy(update={"budget": suite.budget.model_copy(update=left)})


def _sweep_result(store: Store, suite: str, metric: str, runs: list[VariantRun], summaries: Sequence[Summary]) -> Sweep:
    complete = [each for each in summaries if each.status == Status.COMPLETE]
    found: dict[str, Any] = {"metric": metric, "warnings": []}
    trouble = []
    if complete:
        try:
            found = dict(_ranking_of([_from_run(*open_decision(store, e.run_id)) for e in complete], metric))
        except ConfigError as error:
            trouble = [f"The runs are stored, but not ranked: {error.message}"]
    said = Counter(text for each in summaries for text in each.as_printed().warnings)
    warnings = [
        text if said[text] == len(summaries) else f"{each.variant}: {text}"
        for each in summaries
        for text in each.as_printed().warnings
    ]
    found["warnings"] = list(dict.fromkeys([*trouble, *found["warnings"], *_repeated_systems(complete), *warnings]))
    exit_code = EXIT_NO_EVIDENCE if trouble or len(complete) < len(runs) else 0
    return Sweep(suite=suite, runs=runs, exit_code=exit_code, **found)


def _repeated_systems(summaries: Sequence[Summary]) -> list[str]:
    first = {each.system_fingerprint: each.variant for each in reversed(summaries)}
    again = (each for each in summaries if first[each.system_fingerprint] != each.variant)
    return [f"{each.variant} is the same system as {first[each.system_fingerprint]}." for each in again]
