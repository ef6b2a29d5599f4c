"""Defines the values that the analysis derives from the content of cases, each as a `CaseAttribute`.

They are a case's slices, its class or true outcome, its place in the order for stopping early, the class or probability
that its output predicts, whether it matches a `where`, and the digest by which it pairs with a baseline's case.
Intervals and decisions read nothing else of a case, so they can be checked from a redacted copy.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import Any

import pyarrow as pa

from sevenlink.core.display import clip
from sevenlink.core.values import ABSENT, as_text, digest, dumps, loads, lookup, storable
from sevenlink.records.metrics import PREDICTED, Forecasting, Labelling, probability, truth
from sevenlink.records.order import position
from sevenlink.records.record import CaseAttribute, Record
from sevenlink.records.spec import Criterion, Spec
from sevenlink.records.where import Where, matching

NO_VALUE = "(none)"


def case_attributes(spec: Spec) -> list[CaseAttribute]:
    """Return the `CaseAttribute`s, such as slice values, that this run's intervals and decisions derive from its cases.

    The redacted copy of a bundle stores exactly these in place of the cases' content.
    """
    limits = [where for rule in spec.policy.rules for where in spec.limits_on(rule)]
    order = [position(spec.look.seed)] if spec.look else []
    attributes = [
        *order,
        *map(slice_value, spec.slices),
        *map(is_within, limits),
        *([CONTENT] if spec.baseline else []),
    ]
    for each in spec.classifications:
        attributes += [class_name(each), class_token(each), WRONG_TOKEN]
    for criterion in spec.criteria:
        attributes += (
            [came_true(criterion.forecasts), predicted_probability(criterion.forecasts)] if criterion.forecasts else []
        )
    return attributes


def slice_value(path: str) -> CaseAttribute:
    """Return a `CaseAttribute` that gives each case's value at a slice's path, such as `metadata.topic`, as text.

    A case without a value gets "(none)".
    """
    return CaseAttribute(f"slice {path}", partial(_slice_labels, path))


def is_within(where: Where) -> CaseAttribute:
    """Return a `CaseAttribute` that says whether each case matches the filter `where`."""
    return CaseAttribute(f"where {dumps(where)}", lambda cases: pa.array(matching(where, cases), pa.bool_()))


def class_name(criterion: Criterion) -> CaseAttribute:
    """Return a `CaseAttribute` that gives each case's expected class, or null if the case is not eligible.

    `criterion` is a classification. A case is not eligible if it has no expected class or is outside the criterion's
    `where`.
    """
    labelling = criterion.classes or Labelling()

    def name(text: str | None) -> str | None:
        value = lookup(loads(text or "null"), labelling.expected_field)
        return None if value is ABSENT else labelling.label(value) or None

    def derive(cases: Record) -> Any:
        import pyarrow.compute as pc

        names = _each_text(cases, "expected", name)
        return pc.if_else(is_within(criterion.where).of(cases), names, None) if criterion.where else names

    return CaseAttribute(f"class {dumps([labelling.expected_field, labelling.ignore_case, criterion.where])}", derive)


def numbers_first(name: str) -> tuple[bool, int, str]:
    """Return the key by which classes are sorted: whole numbers by their size, and then the other names."""
    return not name.isdecimal(), len(name) * name.isdecimal(), name


def class_token(criterion: Criterion) -> CaseAttribute:
    """Return a `CaseAttribute` that gives each case's expected class as the text "predicted=CLASS".

    A wrong prediction has a reason code of the same form (see WRONG_TOKEN). For example, a case of the class "spam"
    gets "predicted=spam", and so does an output that wrongly says "spam". A redacted copy replaces both texts by the
    same stand-in. So predictions can still be matched with classes when the outputs are withheld.
    """
    named = class_name(criterion)

    def derive(cases: Record) -> Any:
        return pa.array([name and PREDICTED + name for name in named.of(cases).to_pylist()], pa.string())

    return CaseAttribute(f"token of {named.name}", derive, is_id=True)


def came_true(forecasts: Forecasting) -> CaseAttribute:
    """Return a `CaseAttribute` that gives each case's true outcome for a probability evaluator.

    The outcome is read from the case's expected value, and is true, false or, if there is none, null.
    """
    derive = partial(_each_field, "expected", forecasts.expected_field, truth, pa.bool_())
    return CaseAttribute(f"truth {dumps(forecasts.expected_field)}", derive)


def predicted_probability(forecasts: Forecasting) -> CaseAttribute:
    """Return a `CaseAttribute` that gives the probability that each output states, or null if it states none.

    It is safe in a redacted copy, because the output's Brier score reveals as much.
    """
    derive = partial(_each_field, "output", forecasts.field, probability, pa.float64())
    return CaseAttribute(f"probability {dumps(forecasts.field)}", derive, records=("observe",))


def _each_field(column: str, path: str | None, read: Callable[[Any], Any], kind: Any, record: Record) -> Any:
    values = (lookup(loads(text or "null"), path) for (text,) in record.rows(column))
    return pa.array((None if value is ABSENT else read(value) for value in values), kind)


WRONG_TOKEN = CaseAttribute(
    "token of a wrong prediction",
    lambda measure: _each_text(measure, "code", lambda code: code if code and code.startswith(PREDICTED) else None),
    is_id=True,
    records=("measure",),
)


def _slice_labels(path: str, cases: Record) -> Any:
    column, _, inner = path.partition(".")

    def name(text: str | None) -> str:
        value = text if text is None or column == "group_id" else lookup(loads(text), inner)
        return NO_VALUE if value is ABSENT or value in (None, "") else storable(clip(as_text(value).strip(), 200))

    return _each_text(cases, column, name)


def _each_text(record: Record, column: str, name: Callable[[str | None], str | None]) -> Any:
    """Return an Arrow array of `name(text)` for each text in a column. Repeats within a batch are computed once."""
    names = []
    for batch in record.batches(column):
        encoded = batch[column].combine_chunks().dictionary_encode(null_encoding="encode")
        names.append(pa.array(map(name, encoded.dictionary.to_pylist()), pa.string()).take(encoded.indices))
    return pa.chunked_array(names, pa.string()).combine_chunks()


def _content(texts: tuple[str | None, ...]) -> str:
    forms = (digest(loads(text)) if text and "{" in text else text or "" for text in texts)
    return hashlib.blake2b("\0".join(forms).encode(), digest_size=8).hexdigest()


def _contents(cases: Record) -> Any:
    """Return a digest of each case's input and expected value.

    The last result is cached, because runs that are compared mostly have the same cases.
    """
    contents = _last_contents.get(cases.sha256)
    if contents is None:
        _last_contents.clear()
        contents = pa.array(map(_content, cases.rows("input", "expected")), pa.string())
    return _last_contents.setdefault(cases.sha256, contents)


# A digest of a case's input and expected value, whatever the order of their keys.
CONTENT = CaseAttribute("content", _contents, is_id=True)
_last_contents: dict[str, Any] = {}
