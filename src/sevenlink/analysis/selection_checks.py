"""Checks, before any call, that the slices, classes and `where` filters of a suite fit its cases."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from sevenlink.analysis.facts import NO_VALUE, class_name, slice_value
from sevenlink.analysis.scores import Scores
from sevenlink.analysis.selection import class_parts, selected
from sevenlink.core import limits
from sevenlink.core.display import count
from sevenlink.core.values import loads
from sevenlink.errors import ConfigError, nearest
from sevenlink.records.policy import Rule
from sevenlink.records.record import Records
from sevenlink.records.spec import Spec
from sevenlink.records.where import check_where


def check_selections(spec: Spec, records: Records, as_written: set[str] | None) -> list[str]:
    """Raise ConfigError if a slice, class or `where` does not fit the cases, and otherwise return any warnings.

    The warnings are about slice or class values that differ only in letter case or spacing, such as "Billing" and
    "billing". `_lookalikes` says when such values are an error.

    A `where` is refused if it leaves out cases that nearly match it, as by a typo. `as_written` names the criteria
    whose `where` may do so. Pass None to skip the criteria's `where` filters altogether, because they were checked
    before.
    """
    _check_slices(spec, records)
    for each in spec.criteria:
        if each.where and as_written is not None:
            check_where(each.where, records["cases"], f"the evaluator {each.name}", as_written=each.name in as_written)
    for rule in spec.policy.rules:
        if rule.where:
            check_where(rule.where, records["cases"], f"the rule {rule.id}", as_written=rule.as_written)
    for rule in spec.policy.rules:
        within = selected(Scores(spec, records), rule)
        if within is not None and not within.any():
            raise ConfigError(
                "bad_where", f"no case is within both the `where` of the rule {rule.id} and its evaluator's"
            )
    _check_classes(Scores(spec, records))
    warnings = []
    for path in spec.slices:
        rules = [rule for rule in spec.policy.rules if rule.slice_path == path]
        values = (label.removeprefix(f"{path}=") for label in Scores(spec, records).slices(path))
        warnings += _lookalikes(f"The slice {path}", values, rules)
    metrics = spec.all_metrics()
    for each in spec.classifications:
        rules = [rule for rule in spec.policy.rules if rule.is_of_classes]
        rules = [rule for rule in rules if metrics[rule.metric or ""].source == each.name]
        names = class_name(each).of(records["cases"]).drop_null().unique().to_pylist()
        warnings += _lookalikes(f"The criterion {each.name}", names, rules)
    return warnings


def _check_slices(spec: Spec, records: Records) -> None:
    """Raise ConfigError if no case has a value for a slice's path, or if the path has over 500 distinct values."""
    for path in spec.slices:
        values = set(slice_value(path).of(records["cases"]).unique().to_pylist())
        if values == {NO_VALUE}:
            column, _, inner = path.partition(".")
            objects = (loads(text) for (text,) in records["cases"].rows(column) if inner and text and text[0] == "{")
            others = {f"{column}.{key}" for each in objects for key in each} - {path}
            advice = nearest(path, others) if others else "Check its spelling, and `dataset.metadata`."
            raise ConfigError("bad_slice", f"no case has a value for the slice {path}. {advice}")
        if len(values) > limits.SLICE_VALUES:
            raise ConfigError(
                "bad_slice", f"the slice {path} has {len(values):,} values, over the limit of {limits.SLICE_VALUES}"
            )


def _check_classes(scores: Scores) -> None:
    for criterion in scores.spec.classifications:
        found = len(scores.classes(criterion)[0].names)
        if found > limits.CLASSES:
            too_many = f"{criterion.name} has {found:,} classes, over the limit of {limits.CLASSES:,}"
            raise ConfigError("too_many_classes", f"{too_many}. For answers that are no classes, use exact_match.")
    for rule in scores.spec.policy.rules:
        if rule.is_of_classes and not class_parts(scores, rule):
            raise ConfigError("no_eligible_cases", f"the rule {rule.id} has no class to decide on: no case has one")


def _lookalikes(owner: str, values: Iterable[str], rules: list[Rule]) -> list[str]:
    """Return a list with one warning if values of a slice or class differ only in letter case or spacing, else [].

    An example is "Billing" and "billing". The difference may be intended, so the values are not merged.

    Raise `ConfigError` if the two spellings could let one of the `rules` pass wrongly. That is so if the rule names one
    of the spellings as its class. It is also so if the rule has a `max_failures` above 0, which each spelling would get
    separately. A rule with `as_written` causes no error, and also turns the warning off.

    `owner` names the slice or criterion in the message.
    """
    by_normal_form: dict[str, set[str]] = defaultdict(set)
    for value in values:
        plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
        by_normal_form[plain].add(unicodedata.normalize("NFC", value))
    if not (alike := [sorted(each) for each in by_normal_form.values() if len(each) > 1]):
        return []
    more = f", and {count(len(alike) - 1, 'more such pair')}" if len(alike) > 1 else ""
    found = f"{alike[0][0]!r} and {alike[0][1]!r}{more}"
    message = f"{owner} has both {found}. They are kept apart; if they are one value, spell them alike"
    for rule in rules:
        is_affected = any(rule.class_ in each for each in alike) if rule.class_ else rule.max_failures
        if is_affected and not rule.as_written:
            raise ConfigError("bad_slice", f"{message}. If not, give the rule {rule.id} `as_written: true`.")
    return [] if any(rule.as_written for rule in rules) else [f"{message}."]
