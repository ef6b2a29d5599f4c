"""Decides whether each imported score is a pass rate or a number on a range.

When two files are compared, that decision is taken for both files together.
"""

import heapq
from collections.abc import Collection, Sequence

from sevenlink.core.values import digest
from sevenlink.errors import nearest
from sevenlink.importers.results import TABLE, Options, Range, Results, refusal
from sevenlink.importers.score_cells import Percentage
from sevenlink.records.spec import Criterion

# For each score in a file, a few of its values: 0 and 1 if they occur, and the lowest of its other numbers.
Values = dict[str, set[float]]


def settle(files: Sequence[Results], options: Options, run: Sequence[Criterion] = ()) -> None:
    """Decide each score's range and whether lower is better, and set `criteria` on each of the `files`.

    This also rescales percentages, and adds assumptions and warnings. A file without scores gets the status RUN_ERROR.
    When a single file is compared with a stored run, `run` holds that run's criteria.

    Raise ConfigError for a score that is not pass/fail and has no known range. There are two exceptions, in which the
    score is left out with a warning. One is a file whose status is not COMPLETE. The other is a tool's log that has
    another usable score, if the user named no scores. Such a log often holds lengths and counts as well.
    """
    held = [_values(each, options) for each in files]
    _match_names(files, held, [criterion.name for criterion in run], options.same_score)
    names = list(dict.fromkeys(name for values in held for name in values))
    pooled = {name: {number for values in held for number in values.get(name, ())} for name in names}
    for name in (
        [*filter(None, options.ranges), *options.lower_is_better, *options.judged, *options.pass_at] if names else []
    ):
        if name not in names:
            raise refusal(files[0].source, f"there is no score {name!r}. {nearest(name, names)}")

    stated = {name: bounds for each in files for name, bounds in each.ranges.items()}
    stated |= {criterion.name: criterion.range for criterion in run if criterion.range}
    ranges = _ranges(pooled, options, stated)
    lower = {*options.lower_is_better, *(criterion.name for criterion in run if criterion.lower_is_better)}
    lower |= _lower_by_tool(files, names)
    for each, values in zip(files, held):
        # A tool's log may hold lengths, counts and remarks beside its scores, which nobody asked for.
        optional = each.tool != TABLE and not options.scores
        usable = [name for name in values if name in ranges and (pooled[name] or not optional)]
        for name in (name for name in values if name not in usable):
            if name not in ranges and each.status == "COMPLETE" and not (optional and usable):
                holder = next(file for file, found in zip(files, held) if found.get(name, set()) - {0, 1})
                raise refusal(holder.source, _unusable(name, pooled[name]))
            each.warnings.append(f"{each.source}: a score is left out. {_unusable(name, pooled[name])}")
        each.criteria = [_criterion(each, name, ranges[name], name in lower, options) for name in usable]
        _scale_percentages(each)
        each.assumptions += _assumptions(each.criteria)
        if each.status == "COMPLETE" and not any(values.values()):
            each.status, each.reason = "RUN_ERROR", "it holds no scores"


def _values(results: Results, options: Options) -> Values:
    values: Values = {}
    for name, column in results.columns.items():
        values[name] = {verdict for verdict in (0.0, 1.0) if verdict in column}
        others = (value for value in column if not isinstance(value, str) and value not in (0, 1))
        values[name].update(heapq.nsmallest(1, others))
    for name in options.scores if values else []:
        if name not in values:
            raise refusal(results.source, f"there is no score {name!r}. {nearest(name, values)}")
    return {name: values[name] for name in options.scores or values if name in values}


def _match_names(files: Sequence[Results], held: list[Values], run: list[str], same_score: bool) -> None:
    """Raise ConfigError unless the two sides of a comparison have a score's name in common.

    The sides are two files, or one file and a stored run with the score names in `run`. `held` has each file's scores
    by name. If each side has just one score and `same_score` is set, the last file's score is renamed to match instead.
    Nothing is checked if either side has no scores.
    """
    file, theirs = files[-1], list(held[0]) if len(files) > 1 else run
    if not theirs or not held[-1] or held[-1].keys() & theirs:
        return
    if len(theirs) > 1 or len(held[-1]) > 1:
        cause = f"it scores {', '.join(held[-1])}, and the other side {', '.join(theirs)}"
        raise refusal(file.source, f"{cause}. Give the scores to compare the same name.")
    [old], [new] = held[-1], theirs
    if not same_score:
        advice = "If they measure the same, give --same-score."
        raise refusal(file.source, f"it scores {old!r}, and the other side {new!r}. {advice}")
    if old in file.lower_is_better:
        file.lower_is_better.add(new)
    for by_name in (held[-1], file.columns, file.ranges, file.judges):
        if old in by_name:
            by_name[new] = by_name.pop(old)  # type: ignore[assignment]


def _lower_by_tool(files: Sequence[Results], names: Collection[str]) -> set[str]:
    """Return the names of the scores for which the tool that wrote either file says that lower is better.

    Raise ConfigError if two files from one tool disagree about one of `names`, as two versions of the tool can.
    """
    first, last = files[0], files[-1]
    disputed = (first.lower_is_better ^ last.lower_is_better) & first.columns.keys() & last.columns.keys() & {*names}
    if disputed and first.tool == last.tool:
        cause = f"lower is better for {min(disputed)!r} in only one of this file and {last.source}"
        raise refusal(first.source, f"{cause}. Score both with one version of {first.tool}.")
    return first.lower_is_better | last.lower_is_better


def _ranges(values: Values, options: Options, stated: dict[str, Range]) -> dict[str, Range | None]:
    """Map each score's name to its range, or to None if the score is a pass rate.

    `values` has a few of each score's numbers. `stated` has the ranges that the tool or the stored run gives, and the
    user's --range overrides those. A score without any range is a pass rate if all its values are 0 or 1. Any other
    score without a range is left out of the result.

    A --range that names no score applies to the first of these groups that is not empty:

    - The scores that are not pass/fail and have no stated range.
    - The scores that are not pass/fail.
    - All scores.
    """
    rates = {name for name in values if values[name] <= {0, 1}}
    # A range with no name is for the scores that need one or, if none does, for all.
    in_need = values.keys() - rates - stated.keys() or values.keys() - rates or values.keys()
    unnamed = dict.fromkeys(in_need, options.ranges[None]) if None in options.ranges else {}
    found = {name: options.ranges.get(name) or unnamed.get(name) or stated.get(name) for name in values}
    return {name: bounds for name, bounds in found.items() if bounds or name in rates}


def _scale_percentages(results: Results) -> None:
    """Rescale the scores that were written with a % sign to fit their range.

    80% becomes 0.8 if the range ends at 1 or below, and 80 if it ends at 100. Any other range is refused.
    """
    for name, high in ((each.name, each.range[1]) for each in results.criteria if each.range and each.range[1] > 1):
        column = results.columns[name]
        for at, value in enumerate(column):
            if isinstance(value, Percentage):
                if high != 100:
                    cause = f"{value * 100:g}% in {name!r} could be {value:g} or {value * 100:g}"
                    raise refusal(results.source, f"{cause}. Give a --range that ends at 1 or 100, or remove the %.")
                column[at] = round(value * 100, 12)


def _unusable(name: str, values: set[float]) -> str:
    if not values:
        return f"{name!r} holds no number for any case."
    return (
        f"{name!r} holds {min(values - {0, 1}):g}, so it is no pass or fail. "
        f"Give the lowest and highest value that it could take: --range {name}=LOW,HIGH"
    )


def _criterion(results: Results, name: str, bounds: Range | None, lower_is_better: bool, options: Options) -> Criterion:
    if not (0 < len(name) <= 200 and name.isprintable()):
        raise refusal(results.source, f"the score {name!r:.60} needs a name of one line, up to 200 characters.")
    mark = options.pass_at.get(name)
    if mark is not None and not (bounds and bounds[0] <= mark <= bounds[1]):
        raise refusal(results.source, f"--pass-at {name}={mark:g} needs a --range for {name!r} that holds it.")
    graders: Collection[str] = results.judges.get(name, ())
    return Criterion(
        name=name,
        type="imported",
        range=bounds,
        lower_is_better=lower_is_better,
        pass_at=mark,
        judge=bool(graders) or name in options.judged,
        fingerprint=digest([results.tool, name, sorted(graders)]),
    )


def _assumptions(criteria: Sequence[Criterion]) -> list[str]:
    alike: dict[str, list[str]] = {}
    for criterion in criteria:
        kind = "a rate, as the only values are 1 and 0 (pass and fail)"
        if criterion.range:
            kind = "a score that can only lie between {:g} and {:g}".format(*criterion.range)
        better = "Lower" if criterion.lower_is_better else "Higher"
        alike.setdefault(f"{kind}. {better} is better.", []).append(criterion.name)
    return [f"{', '.join(names)}: {text}" for text, names in alike.items()]
