"""What a row of the per-case cache remembers of the model calls behind its answer."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from sevenlink.core.model import Price
from sevenlink.core.values import dumps, loads

SIMULATED_USER = "simulated_user"

_DATE_AT_END = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")


class ModelCall(NamedTuple):
    """One request that a model answered. `party` is `system`, `judge` or `simulated_user`."""

    party: str
    model: str | None  # as the reply names it
    id: str | None  # a short digest of the reply's id
    input_tokens: int | None
    output_tokens: int | None
    is_replayed: bool

    def cost(self, prices: Mapping[str, Price]) -> float | None:
        """Return what the call cost, or None if its model has no price or its reply no usage."""
        name = self.model or ""
        price = prices.get(name) or prices.get(_DATE_AT_END.sub("", name))
        return price.of(self.input_tokens, self.output_tokens) if price else None


class ModelCalls(NamedTuple):
    """The model calls of one answer, and what the answer took from them."""

    calls: tuple[ModelCall, ...] = ()
    gap: str | None = None  # why these may not be all of the calls
    gave_messages: bool = False
    gave_usage: bool = False
    called_tools: bool = False
    is_hurried: bool = False  # replies came at once, and nothing shows that the answer is the same at their true speed

    def of(self, party: str) -> list[ModelCall]:
        return [call for call in self.calls if call.party == party]

    def packed(self) -> str:
        return dumps(self)

    @classmethod
    def unpacked(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        calls, *others = loads(text)
        return cls(tuple(map(ModelCall._make, calls)), *others)


def tokens_of(calls: Iterable[ModelCall]) -> tuple[int, int]:
    """Return the input and output tokens that these calls are known to have used."""
    counts = [(call.input_tokens or 0, call.output_tokens or 0) for call in calls]
    return sum(read for read, _ in counts), sum(written for _, written in counts)


def models_of(packed: Iterable[str | None]) -> dict[str, list[str]]:
    """Return the names of the models that answered, by party. A party is listed even if no reply named its model."""
    names: dict[str, set[str]] = {}
    for text in filter(None, packed):
        for call in ModelCalls.unpacked(text).calls:
            names.setdefault(call.party, set()).update([call.model] if call.model else ())
    return {party: sorted(each) for party, each in sorted(names.items())}
