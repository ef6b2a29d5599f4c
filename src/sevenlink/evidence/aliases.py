"""Replaces the values of cases that could name a person by aliases, in a bundle's redacted copy.

Those are the values that a `where` names, and the slice values that few cases share. Each becomes a text such as
"(withheld 1)" in the spec, the policy, the tables and the summary alike, so the decision can still be recomputed.
"""

import re
import unicodedata
from collections import defaultdict
from typing import Any

import pyarrow as pa

from sevenlink.analysis.facts import NO_VALUE, case_attributes, slice_value
from sevenlink.core.values import dumps
from sevenlink.records.record import CaseAttribute, Records
from sevenlink.records.spec import Spec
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


def rare_values(values: Any, *, ignores_case: bool = False) -> list[list[str]]:
    """Return the spellings of each value that fewer than `CROWD` rows of an Arrow array of texts have."""
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for each in values.drop_null().value_counts().to_pylist():
        text = _composed(each["values"])
        spellings[text.casefold() if ignores_case else text][each["values"]] = each["counts"]
    return [list(each) for each in spellings.values() if sum(each.values()) < CROWD and NO_VALUE not in each]


class Aliases:
    """The aliases of one run. It is false if the run needs none.

    `spec` is the run's spec with aliases in its `where` filters. Without `records`, nothing gets an alias, as in the
    copies that earlier releases wrote.
    """

    def __init__(self, spec: Spec, records: Records | None) -> None:
        self.spec, self._original = spec, spec
        self._names: dict[str, str] = {}  # by the JSON of a path and its value
        self._slices: dict[str, dict[str, str]] = {}  # by the name of a slice's attribute: the alias of each rare value
        self._labels: dict[str, str] = {}  # the same as `path=value`
        if records is None:
            return
        cases = records.get("all_cases", records.get("cases"))
        for path in spec.slices if cases is not None else ():
            assert cases is not None
            attribute = slice_value(path)
            for spellings in rare_values(attribute.of(cases), ignores_case=path in spec.caseless_slices):
                alias = self._alias(path, spellings[0])
                self._slices.setdefault(attribute.name, {}).update(dict.fromkeys(spellings, alias))
                self._labels |= {f"{path}={_composed(each)}": f"{path}={alias}" for each in spellings}
        if spec.is_limited or spec.baseline or self._names:
            aliased = self._aliased_spec(spec)
            self.spec = aliased if self._names else spec

    def __bool__(self) -> bool:
        return bool(self._names)

    def _alias(self, path: str, value: Value) -> str:
        return self._names.setdefault(dumps([path, value]), f"(withheld {len(self._names) + 1})")

    def _where(self, where: Where) -> Where:
        return {
            path: tuple(self._alias(path, each) if could_name_a_person(each) else each for each in values)
            for path, values in where.items()
        }

    def _aliased_spec(self, spec: Spec) -> Spec:
        """Return the spec with aliases in each `where`, and without the sentences that could name a slice."""

        def limited(owners: Any) -> tuple[Any, ...]:
            return tuple(each.model_copy(update={"where": self._where(each.where)}) for each in owners)

        baseline, review = spec.baseline, spec.baseline_review
        return spec.model_copy(
            update={
                "criteria": limited(spec.criteria),
                "policy": spec.policy.model_copy(update={"rules": limited(spec.policy.rules)}),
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
        """Return an Arrow array of the values of a case attribute, with aliases in place of rare slice values."""
        if not (aliases := self._slices.get(attribute.name)):
            return values
        encoded = values.dictionary_encode()
        return pa.array([aliases.get(each, each) for each in encoded.dictionary.to_pylist()]).take(encoded.indices)

    def in_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Return the row of a metric, a comparison or a decision with aliases in its `slice` and its `note`."""
        changed = {}
        if label := row.get("slice"):
            where = next((each.where for each in self._original.policy.rules if each.id == row.get("rule")), {})
            limit, aliased = (f"where {show_where(each)}" if where else "" for each in (where, self._where(where)))
            start = label.removesuffix(limit)
            changed["slice"] = self._in_label(start, ", " * bool(limit)) + aliased * (start != label)
        if (note := row.get("note")) and (metric := self._original.all_metrics().get(row.get("id", ""))):
            criterion = self._original.criterion(metric.source)
            where = criterion.where if criterion else {}
            changed["note"] = note.replace(show_where(where), show_where(self._where(where))) if where else note
        return row | changed

    def _in_label(self, label: str, end: str) -> str:
        """Put an alias into a label that is `path=value`, perhaps after `class=NAME, `, and is followed by `end`."""
        for start in (0, *(comma.end() for comma in re.finditer(", ", label))):
            if alias := self._labels.get(label[start:].removesuffix(end)):
                return label[:start] + alias + end
        return label

    def in_summary(self, summary: dict[str, Any]) -> dict[str, Any]:
        return summary | {field: [*map(self.in_row, summary[field])] for field in RECORD_FIELDS if self}
