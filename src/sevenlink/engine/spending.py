"""Price a run's calls by what they used, and check that spending against its budget."""

import threading
from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import Any, NamedTuple

from sevenlink.calls.model_calls import ModelCall, ModelCalls, tokens_of
from sevenlink.calls.replay import SIMULATED_USER
from sevenlink.calls.stage import Details, Row, Stage
from sevenlink.calls.tap import NO_CASE, STARTED_PROCESS, Tap
from sevenlink.core.display import count
from sevenlink.engine.accounting import CallContext, month_folder
from sevenlink.engine.state import RunState
from sevenlink.records.record import Record
from sevenlink.store.objects import stamp
from sevenlink.suite.models import Suite

_Usage = tuple[int | None, int | None, float | None]  # input tokens, output tokens and cost


class _Priced(NamedTuple):
    """What one answer cost, as far as that is known."""

    amount: float
    is_whole: bool  # the amount covers all that the answer used
    unpriced: Collection[str | None] = ()  # the models of the calls that it leaves out


class Spending:
    """Prices the calls of one stage, adds them to the run's spending, and says whether the limits allow more.

    A stage is a function that is called for each case. `party` says whose it is: `system`, or `judge` for any
    evaluator.
    """

    def __init__(self, context: CallContext, stage: Stage, party: str) -> None:
        self.stage, self._context, self._state, self._party = stage, context, context.state, party
        self._prices = context.limits.prices if stage.code else {}
        self._metered = threading.Event()  # set once a live model call has been counted
        # The tap holds this callback. A bound method would form a reference cycle and keep its replies in memory.
        self.meter = partial(_meter, self._state, self._metered)
        self.tap: Tap | None = None  # it sees the stage's model calls, once calls have begun

    def _priced(self, row: Row) -> _Priced:
        """Work out what one answer cost.

        The stage's `price` comes first, then the cost that the answer reports, and then the suite's `prices`, which
        are applied to each model call that was seen.
        """
        price = self.stage.price
        stated = price.of(row.input_tokens, row.output_tokens) if price else row.cost
        if stated is not None or not row.model_calls:
            return _Priced(stated or 0, stated is not None)
        calls = ModelCalls.unpacked(row.model_calls).of(self._party)
        if price:  # the answer has no tokens of its own, as after a crash
            return _Priced(price.of(*tokens_of(calls)) or 0, False)
        costs = [call.cost(self._prices) for call in calls]
        unpriced = {call.model for call, cost in zip(calls, costs) if cost is None}
        is_whole = bool(self._prices) and not unpriced and tokens_of(calls) == (row.input_tokens, row.output_tokens)
        return _Priced(sum(filter(None, costs)), is_whole, unpriced)

    def cost(self, row: Row) -> float | None:
        """Return an answer's cost, or None unless all of it is known."""
        priced = self._priced(row)
        return priced.amount if priced.is_whole else None

    def spend(self, row: Row, *, is_metered: bool = True) -> None:
        """Add an answer's tokens, and as much of its cost as is known, to the run's spending.

        The tokens and cost of a simulated user in the same conversation are added too. A model without a price gives a
        warning if the suite has prices or a cost budget.

        Pass `is_metered=False` for an answer that another process made. This process did not see that answer's model
        calls, so they are counted now. A paid answer then also counts as one call against the run's quota.
        """
        seen, priced = ModelCalls.unpacked(row.model_calls), self._priced(row)
        if self.stage.code and (self._prices or self._context.limits.budget.cost):
            for name in priced.unpriced:
                self._state.warn(
                    f"Calls to {name or 'a model'} have no cost. That needs `prices`, and usage in replies."
                )
        usage: dict[str, _Usage] = {self._party: (row.input_tokens, row.output_tokens, priced.amount)}
        if row.details and self.stage.deadlines is not None:
            usage[SIMULATED_USER] = Details.unpacked(row.details).user_usage
        for call in () if is_metered else seen.calls:
            if not call.is_replayed:
                self.meter(call)
        if not is_metered and self.is_paying and self.stage.counted:
            self._state.paid_calls += 1
        for party, reported in usage.items():
            _settle(self._state, party, reported, seen.of(party))

    def count_saving(self, row: Row, sign: int) -> None:
        """Add the tokens and cost of a reused answer to the run's savings or, with a `sign` of -1, subtract them.

        Nothing is counted for a stage whose calls are free, unless the answer called a model.
        """
        if (row.input_tokens or row.output_tokens or row.cost) and (self.stage.paid or row.model_calls):
            tokens = (row.input_tokens or 0) + (row.output_tokens or 0)
            self._state.add_usage(self._party, saved_tokens=sign * tokens, saved_cost=sign * (self.cost(row) or 0))

    def count_calls(self, made: int) -> None:
        """Add `made` calls to the run's count of paid calls, and to the month's count in the store. Quotas limit both.

        Free calls are not counted. In a system with several stages, such as retrieve and generate, only the last
        stage's calls are counted. So one case uses one call of the quota.
        """
        if made and self.is_paying and self.stage.counted:
            self._state.paid_calls += made
            # The count is in the object's name, so that one listing sums up a month.
            self._context.store.write(
                f"{month_folder(self._context.suite)}/{stamp()}-{self._context.run_id}.{made}", b""
            )

    def left(self) -> dict[str, float]:
        return self._state.left_of(self._context.limits.budget)

    @property
    def unseen(self) -> str | None:
        """Return the reason why Sevenlink may have missed model calls of a Python evaluator, or None.

        The result is always None for the system's stages, and for an evaluator that reports its own usage. Two reasons
        are ignored and give None too: the code started a process, or it made a request that belongs to no case.
        """
        gap = self.tap.gap if self.tap and self._party == "judge" and not self.stage.reports_usage else None
        return None if gap in (STARTED_PROCESS, NO_CASE) else gap

    @property
    def is_paying(self) -> bool:
        """Return whether budgets and quotas apply to the stage's calls.

        They always apply to a stage that is marked as paid. A Python evaluator, for example, is not marked so. They
        apply to such a stage once it has called a model, or once Sevenlink may have missed a model call (see `unseen`).
        """
        return self.stage.paid or self._metered.is_set() or self.unseen is not None

    @property
    def awaits_quota(self) -> bool:
        """Return whether a stage that was taken to be free turned out to call a model, in a suite with a call quota.

        The quota must then be checked before the stage makes more calls.
        """
        quota = self._context.limits.quota
        is_limited = quota.calls_per_run is not None or quota.calls_per_month is not None
        return is_limited and self.is_paying and not self.stage.paid

    @property
    def why_uncounted(self) -> str | None:
        """Return why no budget can limit the stage's model calls, or None if they can be counted."""
        return (self.tap and self.tap.uncounted) or (None if self._metered.is_set() else self.unseen)

    def within_budget(self) -> bool:
        """Return whether the stage may go on calling: it costs nothing, or some of each declared budget is left.

        If the stage's spending cannot be measured, any declared budget counts as used up.
        """
        is_blind = self.why_uncounted is not None
        return not self.is_paying or all(amount > 0 and not is_blind for amount in self.left().values())


def _meter(state: RunState, metered: threading.Event, call: ModelCall) -> None:
    """Add one model request and its tokens to the run's usage as soon as it is seen, and set the event `metered`."""
    metered.set()
    state.count_model_calls(made=1)
    if call.input_tokens or call.output_tokens:
        state.add_usage(call.party, input_tokens=call.input_tokens or 0, output_tokens=call.output_tokens or 0)


def _settle(state: RunState, party: str, reported: _Usage, calls: list[ModelCall]) -> None:
    """Add a finished answer's cost, and its tokens that were not counted yet, to the run's usage.

    `reported` is the answer's input tokens, output tokens and cost. `calls` are its model calls, whose tokens were
    counted already. So if the answer reports 100 tokens and its calls had 80, only 20 are added.

    A call that was replayed from the cache cost nothing. If such calls had a quarter of the tokens, a quarter of the
    cost is counted as saved, and not as spent.
    """
    read, written, cost = reported[0] or 0, reported[1] or 0, reported[2] or 0
    replayed = [call for call in calls if call.is_replayed]
    if replayed:
        saved, total = sum(tokens_of(replayed)), max(read + written, sum(tokens_of(calls)))
        saved_cost = cost * (saved / total if total else len(replayed) / len(calls))
        state.count_model_calls(replayed=len(replayed))
        state.add_replayed(party, saved, saved_cost)
        cost -= saved_cost
    if calls:
        seen_read, seen_written = tokens_of(calls)
        read, written = max(read - seen_read, 0), max(written - seen_written, 0)
    if read or written or cost:
        state.add_usage(party, input_tokens=read, output_tokens=written, cost=cost)


def needs_usage(suite: Suite) -> bool:
    """Return whether the suite has a budget, or a metric of tokens or cost."""
    return bool(suite.budget.settings()) or any(each.source.endswith(("tokens", "cost")) for each in suite.metrics)


def prices_of(suite: Suite) -> dict[str, Any]:
    """Return the suite's `prices` as JSON values, to go into a link's cache key."""
    return {name: price.settings() for name, price in suite.prices.items()}


def usage_needed(suite: Suite) -> tuple[str, ...]:
    """Return the system's usage columns (tokens and cost) that the suite's budget or metrics need.

    A system that only reads recorded outputs spends nothing, so for it only the metrics count.
    """
    names = {each.source for each in suite.metrics} - {each.criterion for each in suite.evaluators}
    if not suite.system.recorded:
        names.update(suite.budget.settings())
    columns = ("input_tokens", "output_tokens") if "tokens" in names else ()
    return tuple(sorted({*columns, *names & {"input_tokens", "output_tokens", "cost"}}))


def warn_of_unreported_results(state: RunState, observed: Record, columns: tuple[str, ...]) -> None:
    """Add a warning for each kind of usage in `columns` (tokens, cost) that some of the system's outputs lack.

    `observed` is the observe record. Its rows that hold an error instead of an output are not counted.
    """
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
