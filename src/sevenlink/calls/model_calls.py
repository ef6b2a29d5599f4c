"""Describes the model calls that were seen while an answer was made: their models, replies and tokens."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from sevenlink.core.model import Price
from sevenlink.core.values import dumps, loads

_DATE_AT_END = re.compile(r"[-@]\d{4}-?\d\d-?\d\d$")


class ModelCall(NamedTuple):
    """The model, reply id and token usage of one answered request.

    `party` says who sent it: `system`, `judge` or `simulated_user`.
    """

    party: str
    model: str | None  # as the reply names it
    id: str | None  # a short digest of the reply's id
    input_tokens: int | None
    output_tokens: int | None
    is_replayed: bool
    asked: str | None = None  # a short digest of the request's address and of the model that it named

    def cost(self, prices: Mapping[str, Price]) -> float | None:
        """Return what the call cost, or None if its model has no price or its reply no usage.

        `prices` is keyed by model name. A name that is not there is tried again without a date at its end.
        """
        name = self.model or ""
        price = prices.get(name) or prices.get(_DATE_AT_END.sub("", name))
        return price.of(self.input_tokens, self.output_tokens) if price else None


class ModelCalls(NamedTuple):
    """The model calls that Sevenlink saw while one answer was made, and what is known about those calls.

    `gave_messages` is true if the answer's transcript was taken from these calls. `gave_usage` is true if the answer's
    token counts were.
    """

    calls: tuple[ModelCall, ...] = ()
    gap: str | None = None  # why these may not be all of the calls
    gave_messages: bool = False
    gave_usage: bool = False
    called_tools: bool = False
    is_hurried: bool = False  # replies were replayed without waits, which may have changed the answer
    is_cached: bool = False  # the headers of a reply said that it came from a cache
    service_reply_ids: Sequence[str] = ()  # digests of the ids of the model replies that an `http` system passed on
    lacks_reply: bool = False  # a request failed for good, so the answer may be the code's fallback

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


def calls_in(packed: Iterable[str | None]) -> Iterator[ModelCall]:
    """Yield every model call of several answers, given the serialised `Row.model_calls` of each."""
    return (call for text in packed if text for call in ModelCalls.unpacked(text).calls)


def models_of(packed: Iterable[str | None]) -> dict[str, list[str]]:
    """Return the sorted names of the models that answered, by who asked: system, judge or simulated user.

    `packed` has the serialised `Row.model_calls` of several answers. The list is empty for a caller whose replies named
    no model.
    """
    names: dict[str, set[str]] = {}
    for call in calls_in(packed):
        names.setdefault(call.party, set()).update([call.model] if call.model else ())
    return {party: sorted(each) for party, each in sorted(names.items())}
