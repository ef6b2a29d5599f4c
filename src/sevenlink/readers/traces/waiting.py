"""The tool calls that models asked for and whose runs have not been seen, and which of them a run answers."""

from collections import defaultdict, deque
from collections.abc import Hashable
from typing import Any

Call = dict[str, Any]

_ANY = object()


class WaitingCalls:
    def __init__(self) -> None:
        self._calls: list[Call | None] = []  # None once it is taken
        self._numbers = defaultdict[Hashable, deque[int]](deque)  # by name, id and arguments

    def add(self, call: Call) -> None:
        for arguments in (_frozen(call["arguments"]), _ANY):
            for call_id in (call.get("id"), _ANY):
                self._numbers[call["name"], call_id, arguments].append(len(self._calls))
        self._calls.append(call)

    def take(self, name: str, call_id: str | None, arguments: Any) -> Call | None:
        """The oldest whose id fits, best with these arguments. Failing that, the arguments alone will do."""
        fitting, same = (_ANY,) if call_id is None else (call_id, None), _frozen(arguments)
        for ids, wanted in ((fitting, same), (fitting, _ANY), ((_ANY,), same)):
            if found := [number for each in ids if (number := self._oldest((name, each, wanted))) is not None]:
                call, self._calls[min(found)] = self._calls[min(found)], None
                return call
        return None

    def _oldest(self, key: Hashable) -> int | None:
        numbers = self._numbers[key]
        while numbers and self._calls[numbers[0]] is None:
            numbers.popleft()
        return numbers[0] if numbers else None


def _frozen(value: Any) -> Hashable:
    """Equal for values that are equal."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(each)) for key, each in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
