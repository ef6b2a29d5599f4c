"""All that the links after measure learn from the content of cases: slice values, `where`, and which cases pair."""

import hashlib
from functools import partial
from typing import Any

import pyarrow as pa

from sevenlink.core.values import ABSENT, as_text, clip, digest, dumps, loads, lookup, storable
from sevenlink.records.facts import Fact
from sevenlink.records.order import position
from sevenlink.records.record import Record
from sevenlink.records.spec import Spec
from sevenlink.records.where import Where, matching

NO_VALUE = "(none)"


def facts_of(spec: Spec) -> list[Fact]:
    """Those that infer and decide read under this spec, which are those that the twin of the cases holds."""
    limits = [where for rule in spec.policy.rules for where in spec.limits_on(rule)]
    order = [position(spec.look.seed)] if spec.look else []
    return [*order, *map(slice_value, spec.slices), *map(is_within, limits), *([CONTENT] if spec.baseline else [])]


def slice_value(path: str) -> Fact:
    return Fact(f"slice {path}", partial(_slice_labels, path))


def is_within(where: Where) -> Fact:
    return Fact(f"where {dumps(where)}", lambda cases: pa.array(matching(where, cases), pa.bool_()))


def _slice_labels(path: str, cases: Record) -> Any:
    column, _, inner = path.partition(".")
    labels = []
    for batch in cases.batches(column):
        encoded = batch[column].combine_chunks().dictionary_encode(null_encoding="encode")
        values = [
            text if text is None or column == "group_id" else lookup(loads(text), inner)
            for text in encoded.dictionary.to_pylist()
        ]
        names = [
            NO_VALUE if value is ABSENT or value in (None, "") else storable(clip(as_text(value).strip(), 200))
            for value in values
        ]
        labels.append(pa.array(names, pa.string()).take(encoded.indices))
    return pa.chunked_array(labels, pa.string()).combine_chunks()


def _content(texts: tuple[str | None, ...]) -> str:
    forms = (digest(loads(text)) if text and "{" in text else text or "" for text in texts)
    return hashlib.blake2b("\0".join(forms).encode(), digest_size=8).hexdigest()


# A digest of a case's input and expected value, whatever the order of their keys.
CONTENT = Fact(
    "content", lambda cases: pa.array(map(_content, cases.rows("input", "expected")), pa.string()), is_id=True
)
