"""Defines case attributes, which are derived from a case's content without being content, such as the case's slice.

The links after measure read the content of cases only through a `CaseAttribute`. The redacted copy of the cases record
stores the attributes as extra columns, so those links can be recomputed when the content is withheld.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from sevenlink.records.record import Record

PREFIX = "fact:"
_derived: WeakKeyDictionary[Record, dict[str, Any]] = WeakKeyDictionary()


class CaseAttribute(NamedTuple):
    """A named value that is derived for each case, and that a redacted copy stores in place of the content."""

    name: str  # says all that `derive` depends on, besides the cases
    derive: Callable[[Record], Any]  # an Arrow array, with a value for each case
    is_id: bool = False  # an id or a digest, for which a redacted copy has a stand-in
    records: tuple[str, ...] = ("cases", "all_cases")  # the records whose rows have this attribute

    @property
    def column(self) -> str:
        return PREFIX + self.name

    def of(self, cases: Record) -> Any:
        """Return the attribute's value for each row of the record.

        The values are read from a redacted copy's column, or else derived once per record.
        """
        known = _derived.setdefault(cases, {})
        if self.name not in known:
            is_stored = self.column in cases.stored_columns()
            known[self.name] = cases.table(self.column)[0].combine_chunks() if is_stored else self.derive(cases)
        return known[self.name]
