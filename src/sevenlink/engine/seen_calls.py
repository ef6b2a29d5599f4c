"""Sum up the model calls behind the answers of a system's stages, once all of its calls have been made."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sevenlink.calls.model_calls import ModelCalls
from sevenlink.calls.stage import Row
from sevenlink.calls.tap import STARTED_PROCESS
from sevenlink.engine.batch import Batch
from sevenlink.systems.results import with_gap

_EARLIER_STAGE = "a model called a tool in an earlier stage, whose messages are not recorded"


class SeenCalls:
    """The model calls of one system. One that went unseen could be any case's, so a `gap` holds for all cases."""

    def __init__(self, batches: list[Batch]) -> None:
        self.batches = batches
        calling = [batch for batch in batches if batch.has_model_calls]
        self.has_calls = bool(calling)
        rows = (row for batch in calling for row in batch.calls() if row.model_calls)
        gaps = {batch.gap for batch in batches} | {ModelCalls.unpacked(row.model_calls).gap for row in rows}
        self.gap = min(filter(None, gaps), default=None)

    def corrected(self) -> dict[str, Iterable[Row]]:
        """Return the last stage's rows with the usage of earlier stages added, or nothing if no row would change.

        If a model call may have gone unseen, the rows lose the tokens and tool calls that were taken from seen calls.
        """
        is_needed = self.has_calls and (self.gap or len(self.batches) > 1)
        return {self.batches[-1].name: _Corrected(self)} if is_needed else {}

    def rows(self, names: Iterable[tuple[str, int]]) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of the model_calls record."""
        for name, *rows in zip(names, *self.batches):
            calls = [call for row in rows for call in ModelCalls.unpacked(row.model_calls).of("system")]
            models = sorted({call.model for call in calls if call.model})
            yield *name, len(calls), models, [call.id for call in calls if call.id]

    def warn(self) -> None:
        is_chat = self.batches[-1].stage.prompt is not None  # whose provider's function returns the reply itself
        if self.gap and not is_chat and (self.gap != STARTED_PROCESS or self.has_calls):
            self.batches[-1].state.warn(
                f"Not every model call of the system could be recorded: {self.gap}. Such calls are never replayed, and "
                "unless the code returns sevenlink.Result, its usage is missing and tool evaluators cannot score it."
            )


@dataclass
class _Corrected:
    seen: SeenCalls

    def __iter__(self) -> Iterator[Row]:
        for *earlier, row in zip(*self.seen.batches):
            before = [ModelCalls.unpacked(each.model_calls) for each in earlier]
            if ModelCalls.unpacked(row.model_calls).gave_usage:
                for call in (call for each in before for call in each.calls):
                    read, written = (
                        _sum(row.input_tokens, call.input_tokens),
                        _sum(row.output_tokens, call.output_tokens),
                    )
                    row = row._replace(input_tokens=read, output_tokens=written)
                own = ModelCalls.unpacked(row.model_calls)
                calls = tuple(call for each in (*before, own) for call in each.calls)
                row = row._replace(model_calls=own._replace(calls=calls).packed())  # so that they are priced together
            gap = self.seen.gap or (_EARLIER_STAGE if any(each.called_tools for each in before) else None)
            yield with_gap(row, gap) if gap else row


def _sum(first: int | None, second: int | None) -> int | None:
    return None if first is None or second is None else first + second
