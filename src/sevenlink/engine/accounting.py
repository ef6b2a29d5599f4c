"""Count the calls behind an observe or measure node and what they used, and check them against quotas."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sevenlink.calls.replay import ModelCalls
from sevenlink.calls.stage import Row
from sevenlink.calls.tap import STARTED_PROCESS
from sevenlink.core.values import count
from sevenlink.engine.batch import Batch, CallContext
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError
from sevenlink.records.record import Record
from sevenlink.store import segments
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.models import Quota, Suite
from sevenlink.systems.results import with_gap

_EARLIER_STAGE = "a model called a tool in an earlier stage, whose messages are not recorded"


def account(context: CallContext, node: Node, party: str) -> None:
    """Add a node's calls to the run's totals for `party`, which is `system` or `evaluators`.

    The tokens and cost of a node that came from the cache are counted as savings.
    """
    state, made_by = context.state, Counter[str](node.facts["first_made_by"])
    made = 0 if node.cached else made_by.pop(context.run_id, 0)
    state.calls[party].update(made=made, reused=made_by.total())
    if node.cached and (node.facts["tokens"] or node.facts["cost"]):
        saved = {"saved_tokens": int(node.facts["tokens"]), "saved_cost": node.facts["cost"]}
        state.add_usage("system" if party == "system" else "judge", **saved)


def check_quota(store: Store, suite: str, quota: Quota, paid: int, so_far: int = 0) -> None:
    """Raise a ConfigError if making `paid` more calls would exceed the quota per run or per month.

    `so_far` is the number of calls that this run has made, which the month's count already includes.
    """
    if quota.calls_per_run is not None and so_far + paid > quota.calls_per_run:
        raise ConfigError(
            "quota_calls_per_run",
            f"the run would make {count(so_far + paid, 'call')}, and quota.calls_per_run is {quota.calls_per_run:,}",
        )
    if (
        quota.calls_per_month is not None
        and paid
        and paid + (used := segments.calls_this_month(store, suite)) > quota.calls_per_month
    ):
        message = (
            f"the run would make {count(paid, 'call')} on top of this month's {used:,}, "
            f"and quota.calls_per_month is {quota.calls_per_month:,}"
        )
        raise ConfigError("quota_calls_per_month", message)


def needs_usage(suite: Suite) -> bool:
    """Return whether the suite has a budget, or a metric of tokens or cost."""
    return bool(suite.budget.settings()) or any(each.source.endswith(("tokens", "cost")) for each in suite.metrics)


def prices_of(suite: Suite) -> dict[str, Any]:
    """Return the suite's `prices` as a part of a node's key."""
    return {name: price.settings() for name, price in suite.prices.items()}


def usage_needed(suite: Suite) -> tuple[str, ...]:
    """Return the system's usage columns (tokens and cost) that the suite's budget or metrics need.

    Recorded outputs spend nothing, so a budget needs none of theirs.
    """
    names = {each.source for each in suite.metrics} - {each.criterion for each in suite.evaluators}
    if not suite.system.recorded:
        names.update(suite.budget.settings())
    columns = ("input_tokens", "output_tokens") if "tokens" in names else ()
    return tuple(sorted({*columns, *names & {"input_tokens", "output_tokens", "cost"}}))


def warn_of_unreported_results(state: RunState, observed: Record, columns: tuple[str, ...]) -> None:
    """Warn of answers that lack the given usage columns, for kinds of system where reporting usage is optional."""
    silent = Counter(
        what
        for error, *amounts in observed.rows("error_kind", *columns)
        for what in {name.rpartition("_")[2] for name, amount in zip(columns, amounts) if amount is None}
        if error is None
    )
    for what, answers in sorted(silent.items()):
        state.warn(
            f"The system reported no {what} for {count(answers, 'answer')}. No `budget` can limit such calls, and "
            "metrics of their usage count them as missing. A callable reports usage by returning sevenlink.Result; "
            "`http` and `recorded` take paths for it."
        )


def warn_of_unreported_usage(state: RunState, who: str, answers: int) -> None:
    if answers:
        state.warn(
            f"The server of {who} reported no usage for {count(answers, 'answer')}. No `budget` can limit such calls, "
            "and metrics of their tokens or cost count them as missing, though the cases were answered."
        )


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
