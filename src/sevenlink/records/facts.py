"""Facts about each case that are derived from its content, and are none themselves: a slice's value, for one.

The links after measure read the content of cases only through a `Fact`. The twin of the cases record holds the facts
as further columns, so those links can be recomputed where the content is withheld.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sevenlink.records.record import Record

PREFIX = "fact:"
_derived: WeakKeyDictionary[Record, dict[str, Any]] = WeakKeyDictionary()


class CaseAttribute(NamedTuple):
    name: str  # says all that `derive` depends on, besides the cases
    derive: Callable[[Record], Any]  # an Arrow array, with a value for each case
    is_id: bool = False  # an id or a digest, for which a twin has a stand-in
    records: tuple[str, ...] = ("cases", "all_cases")  # of whose rows it is a fact

    @property
    def column(self) -> str:
        return PREFIX + self.name

    def of(self, cases: Record) -> Any:
        """As a twin holds it, or else derived, which happens once for a record."""
        known = _derived.setdefault(cases, {})
        if self.name not in known:
            is_stored = self.column in cases.stored_columns()
            known[self.name] = cases.table(self.column)[0].combine_chunks() if is_stored else self.derive(cases)
        return known[self.name]
