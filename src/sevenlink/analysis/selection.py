"""Which cases a rule is decided on: all, those of its `where`, or those of each value of a slice."""

import unicodedata
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sevenlink.analysis.facts import is_within, slice_value
from sevenlink.analysis.scores import NO_CASES, Scores, check_slices
from sevenlink.core.values import count
from sevenlink.errors import ConfigError
from sevenlink.records.record import Records
from sevenlink.records.spec import Rule, Spec
from sevenlink.records.where import check_where, show_where


def selected(scores: Scores, rule: Rule) -> NDArray[np.bool_] | None:
    """Per case, whether it is within the `where` of both the rule and its evaluator. None if neither has one."""
    if not (limits := scores.spec.limits_on(rule)):
        return None
    masks = [is_within(where).of(scores.records["cases"]).to_numpy(zero_copy_only=False) for where in limits]
    return np.asarray(np.all(masks, axis=0))


def cases_of(scores: Scores, rule: Rule) -> dict[str | None, Any]:
    """The cases of each of the rule's decisions, by the label that the decision has as its `slice`."""
    if scores.whole is scores:
        return _cases_of(scores, rule)
    reached = _cases_of(scores, rule)
    return {label: reached.get(label, NO_CASES) for label in _cases_of(scores.whole, rule)}


def _cases_of(scores: Scores, rule: Rule) -> dict[str | None, Any]:
    whole: dict[Any, Any] = scores.slices(rule.each) if rule.each else {None: slice(None)}
    if not (rule.each or rule.where) or (within := selected(scores, rule)) is None:
        return whole
    limit = f"where {show_where(rule.where)}" if rule.where else None
    parts = {label: np.arange(scores.cases)[cases][within[cases]] for label, cases in whole.items()}
    kept = {label: cases for label, cases in parts.items() if len(cases)} or parts  # a rule is never left undecided
    return {", ".join(filter(None, [label, limit])): cases for label, cases in kept.items()}


def check_selections(spec: Spec, records: Records) -> list[str]:
    """Refuse a slice or a `where` that the cases cannot fill, and give the warnings about those that they can."""
    check_slices(spec, records)
    owners = [(f"the evaluator {each.name}", each.where) for each in spec.criteria]
    owners += [(f"the rule {each.id}", each.where) for each in spec.policy.rules]
    warnings = [note for owner, where in owners if where for note in check_where(where, records["cases"], owner)]
    for rule in spec.policy.rules:
        if (within := selected(Scores(spec, records), rule)) is not None and not within.any():
            raise ConfigError(
                "bad_where", f"no case is within both the `where` of the rule {rule.id} and its evaluator's"
            )
    return warnings + [note for path in spec.slices for note in _lookalikes(path, records)]


def _lookalikes(path: str, records: Records) -> list[str]:
    """A warning if values of a slice differ only in letter case or spacing. That may be meant, so they stay apart."""
    spellings: dict[str, set[str]] = defaultdict(set)
    for value in slice_value(path).of(records["cases"]).unique().to_pylist():
        plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
        spellings[plain].add(unicodedata.normalize("NFC", value))
    if not (alike := [sorted(values) for values in spellings.values() if len(values) > 1]):
        return []
    more = f", and {count(len(alike) - 1, 'more such pair')}" if len(alike) > 1 else ""
    found = f"{alike[0][0]!r} and {alike[0][1]!r}{more}"
    return [f"The slice {path} has both {found}. They are kept apart; if they are one value, spell them alike."]
