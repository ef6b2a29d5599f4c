"""Replaces the values of cases by aliases, in a bundle's redacted copy.

Those are slice values, classes, and the values that a `where` names. Each becomes a text such as "(withheld 1)" in the
spec, the policy, the tables and the summary alike, so the decision can still be recomputed.
"""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import pyarrow as pa

from sevenlink.analysis.facts import NO_VALUE, case_attributes, class_name, numbers_first, slice_value
from sevenlink.core.values import dumps
from sevenlink.records.metrics import EACH_CLASS
from sevenlink.records.policy import Rule
from sevenlink.records.record import CaseAttribute, Record, Records
from sevenlink.records.spec import Criterion, Spec
from sevenlink.records.where import Value, Where, show_where
from sevenlink.records.without_content import RECORD_FIELDS, WITHHELD

CROWD = 5  # a value that this many cases share describes none of them alone

_ALIAS = re.compile(r"\(withheld \d+\)")


def is_alias(value: object) -> bool:
    return isinstance(value, str) and _ALIAS.fullmatch(value) is not None


def could_name_a_person(value: Value) -> bool:
    """Return whether a value that a `where` names is a text or a number, as opposed to a switch, a null or an alias."""
    return not (value is None or isinstance(value, bool) or is_alias(value))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _spellings(values: Any, *, ignores_case: bool) -> list[dict[str, int]]:
    """Return, for each value in an Arrow array of a slice's values, how many rows have each of its spellings."""
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for each in values.drop_null().value_counts().to_pylist():
        text = _composed(each["values"])
        spellings[text.casefold() if ignores_case else text][each["values"]] = each["counts"]
    return [each for each in spellings.values() if NO_VALUE not in each]


def named_values(spec: Spec) -> set[tuple[str, Value]]:
    """Return each path and value in the `where` filters of a spec, if the value could name a person."""
    filters = [each.where for each in spec.criteria] + [each.where for each in spec.policy.rules]
    named = ((path, value) for where in filters for path, values in where.items() for value in values)
    return {each for each in named if could_name_a_person(each[1])}


def readable_values(spec: Spec, cases: Record) -> dict[str, list[str]]:
    """Return the values of cases for which a redacted copy has no alias, as sorted lists by field.

    `spec` and `cases` are the copy's. Only a copy that an earlier release wrote has such values.
    """
    values = {path: set(slice_value(path).of(cases).unique().to_pylist()) - {NO_VALUE} for path in spec.slices}
    for each in spec.classifications:
        values[f"the true and predicted class of {each.name}"] = set(class_name(each).of(cases).drop_null().to_pylist())
    for path, value in named_values(spec):
        values.setdefault(path, set()).add(str(value))
    readable = {path: sorted(value for value in each if not is_alias(value)) for path, each in values.items()}
    return {path: each for path, each in readable.items() if each}


class Aliases:
    """The aliases of one run. It is false if the run needs none.

    `spec` is the run's spec with aliases in its `where` filters and its rules' classes. Two arguments give the copies
    that earlier releases wrote. Without `records`, nothing gets an alias. With `only_rare`, classes get none, and nor
    do the slice values that `CROWD` cases share.
    """

    def __init__(self, spec: Spec, records: Records | None, *, only_rare: bool = False) -> None:
        self.spec, self._original = spec, spec
        self._metrics = spec.all_metrics()
        self._names: dict[str, str] = {}  # by the JSON of a path and its value
        self._values: dict[str, dict[str, str]] = {}  # by the name of a case attribute: the alias of each of its values
        self._labels: dict[str, str] = {}  # those of slices, as `path=value`
        if records is None:
            return
        if (cases := records.get("all_cases", records.get("cases"))) is not None:
            for path in spec.slices:
                self._add_slice(path, cases, only_rare=only_rare)
            for criterion in () if only_rare else spec.classifications:
                self._add_classes(class_name(criterion), cases)
        if spec.is_limited or spec.baseline or self._names:
            aliased = self._aliased_spec(spec)
            self.spec = aliased if self._names else spec

    def _add_slice(self, path: str, cases: Record, *, only_rare: bool) -> None:
        attribute = slice_value(path)
        for spellings in _spellings(attribute.of(cases), ignores_case=path in self.spec.caseless_slices):
            if not only_rare or sum(spellings.values()) < CROWD:
                alias = self._alias(path, next(iter(spellings)))
                self._values.setdefault(attribute.name, {}).update(dict.fromkeys(spellings, alias))
                self._labels |= {f"{path}={_composed(each)}": f"{path}={alias}" for each in spellings}

    def _add_classes(self, attribute: CaseAttribute, cases: Record) -> None:
        """Give the classes aliases that sort as their names do, since a mean over classes depends on their order."""
        names = sorted(attribute.of(cases).drop_null().unique().to_pylist(), key=numbers_first)
        digits = len(str(len(self._names) + len(names)))
        self._values[attribute.name] = {name: self._alias(attribute.name, name, digits) for name in names}

    def __bool__(self) -> bool:
        return bool(self._names)

    def _alias(self, path: str, value: Value, digits: int = 1) -> str:
        return self._names.setdefault(dumps([path, value]), f"(withheld {len(self._names) + 1:0{digits}})")

    def _criterion(self, metric_id: str | None) -> Criterion | None:
        metric = self._metrics.get(metric_id or "")
        return self._original.criterion(metric.source) if metric else None

    def _classes(self, criterion: Criterion | None) -> dict[str, str]:
        return self._values.get(class_name(criterion).name, {}) if criterion and criterion.classes else {}

    def _with_class(self, rule: Rule) -> Rule:
        criterion = self._criterion(rule.metric) if rule.class_ else None
        if not (criterion and criterion.classes and (aliases := self._classes(criterion))):
            return rule
        return rule.model_copy(update={"class_": aliases.get(criterion.classes.label(rule.class_), WITHHELD)})

    def _where(self, where: Where) -> Where:
        return {
            path: tuple(self._alias(path, each) if could_name_a_person(each) else each for each in values)
            for path, values in where.items()
        }

    def _aliased_spec(self, spec: Spec) -> Spec:
        """Return the spec with aliases in each `where` and `class`, and without sentences that could name a slice."""

        def limited(owners: Any) -> tuple[Any, ...]:
            return tuple(each.model_copy(update={"where": self._where(each.where)}) for each in owners)

        baseline, review = spec.baseline, spec.baseline_review
        return spec.model_copy(
            update={
                "criteria": limited(spec.criteria),
                "policy": spec.policy.model_copy(update={"rules": limited(map(self._with_class, spec.policy.rules))}),
                "baseline": baseline and baseline.model_copy(update={"criteria": limited(baseline.criteria)}),
                "doubts": tuple(each.model_copy(update={"message": WITHHELD}) for each in spec.doubts),
                "baseline_review": review.model_copy(update={"unmet": (WITHHELD,) * len(review.unmet)}),
            }
        )

    def attributes(self) -> dict[str, CaseAttribute]:
        """Return the run's case attributes by the name of their column in the copy, which can hold a `where`."""
        pairs = zip(case_attributes(self.spec), case_attributes(self._original), strict=True)
        return {aliased.column: original for aliased, original in pairs}

    def in_attribute(self, attribute: CaseAttribute, values: Any) -> Any:
        """Return an Arrow array of a case attribute's values, with aliases in place of slice values and classes."""
        if not (aliases := self._values.get(attribute.name)):
            return values
        encoded = values.dictionary_encode()
        return pa.array([aliases.get(each, each) for each in encoded.dictionary.to_pylist()]).take(encoded.indices)

    def in_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return the row of a metric, a comparison or a decision with aliases in its `slice` and its `note`."""
        changed = {}
        label, note = row.get("slice"), row.get("note")
        criterion = self._criterion(row.get("metric", row.get("id"))) if label or note else None
        if label:
            where = next((each.where for each in self._original.policy.rules if each.id == row.get("rule")), {})
            limit, aliased = (f"where {show_where(each)}" if where else "" for each in (where, self._where(where)))
            start = label.removesuffix(limit).removesuffix(", " * bool(limit))
            parts = [*self._in_label(start, self._classes(criterion)), aliased * (start != label)]
            changed["slice"] = ", ".join(filter(None, parts))
        if note and criterion and criterion.where:
            changed["note"] = note.replace(show_where(criterion.where), show_where(self._where(criterion.where)))
        return row | changed

    def _in_label(self, label: str, classes: dict[str, str]) -> tuple[str, str]:
        """Split a label into its `class=NAME` and its `path=value`, either of which may be "", and put aliases in both.

        `classes` holds the alias of each class. Since a name may have a comma, the slice's path marks the split.
        """
        paths = "|".join(re.escape(f"{path}=") for path in self._original.slices) or "$"
        split = re.search(f"(^|, )(?={paths})", label)
        first, second = (label[: split.start()], label[split.end() :]) if split else (label, "")
        if alias := classes.get(first.removeprefix(f"{EACH_CLASS}=")):
            first = f"{EACH_CLASS}={alias}"
        return first, self._labels.get(second, second)

    def in_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        return summary | {field: [*map(self.in_row, summary[field])] for field in RECORD_FIELDS if self}
