"""Find the properties of a JSON Schema that the outputs never have at that place, and so are never checked."""

from difflib import get_close_matches
from typing import Any, NamedTuple

from sevenlink.evaluators.schema_checks import IN_PLACE, subschemas, validator_of

_OF_ITEMS = ("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains")
_NEARLY_SAME = 0.82  # difflib's ratio: "itnent" reaches it with "intent", and "created_by" not with "created_at"


class Coverage:
    """Finds out which properties of a valid schema ever meet a key of the outputs that are added.

    Every branch of the schema counts, whether or not an output fits it.
    """

    def __init__(self, schema: Any) -> None:
        self._targets: dict[int, list[Any]] = {}
        parts = list(subschemas(schema, type(validator_of(schema)), self._targets))
        self._declared = {name for part in parts for name in part.get("properties", ())}
        self.unchecked: set[str] = set(self._declared)  # the properties that have met no key yet
        self._root = self._place([schema])
        self._reached: set[str] = set()  # the properties of the subschemas that have met a value
        self._others: set[str] = set()  # the keys that met no property
        self._beside_properties: set[str] = set()  # those of them in an object whose schema lists properties

    def _place(self, schemas: list[Any]) -> "_Place":
        """Return the place in an output that `schemas` describe, along with their branches and references."""
        parts: dict[int, dict[str, Any]] = {}
        while schemas:
            each = schemas.pop()
            if isinstance(each, list):
                schemas += each
            elif isinstance(each, dict) and id(each) not in parts:
                parts[id(each)] = each
                schemas += [*map(each.get, IN_PLACE), self._targets.get(id(each))]
                schemas += [list(each.get(key, {}).values()) for key in ("dependentSchemas", "dependencies")]
        names = {name for part in parts.values() for name in part.get("properties", ())}
        return _Place(list(parts.values()), names, {})

    def _within(self, place: "_Place", key: str | None) -> "_Place":
        """Return the place of the value under `key` or, for None, of the items of a list."""
        if key not in place.within:
            schemas: list[Any] = []
            for part in place.parts:
                if key is None:
                    schemas += map(part.get, _OF_ITEMS)
                elif key in part.get("properties", ()):
                    schemas.append(part["properties"][key])
                else:
                    schemas += [part.get("additionalProperties"), part.get("unevaluatedProperties")]
                    schemas += part.get("patternProperties", {}).values()
            place.within[key] = self._place(schemas)
        return place.within[key]

    def add(self, output: Any) -> None:
        todo = [(output, self._root)]
        while todo:
            value, place = todo.pop()
            if value is not None:
                self._reached |= place.names
            if isinstance(value, list):
                items = self._within(place, None)
                todo += [(item, items) for item in value]
            elif isinstance(value, dict):
                others = value.keys() - place.names
                self.unchecked -= place.names & value.keys()
                self._others |= others
                self._beside_properties |= others if place.names else set()
                # All keys without a property share one place, so that free-form keys take no memory there.
                todo += [(item, self._within(place, "" if key in others else key)) for key, item in value.items()]

    def misplaced(self) -> str | None:
        """Return a property that met no key, while the outputs have a key of its name, or nearly, elsewhere, or None.

        If the property's own object never occurs, as with an optional error, keys of free-form objects do not count.
        """
        for name in sorted(self.unchecked):
            keys = self._others if name in self._reached else self._beside_properties
            spellings = {_letters(key) for key in keys if key == name or key not in self._declared}
            if get_close_matches(_letters(name), spellings, 1, _NEARLY_SAME):
                return name
        return None


class _Place(NamedTuple):
    """A place in an output, with the subschemas that describe it, their properties, and the places within it by key."""

    parts: list[dict[str, Any]]
    names: set[str]
    within: dict[str | None, "_Place"]


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
