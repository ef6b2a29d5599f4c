"""Count the calls behind a new or reused observe or measure node, check quotas, and warn of unreported usage."""

from collections import Counter
from typing import Any

from sevenlink.core.values import count
from sevenlink.engine.batch import CallContext
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError
from sevenlink.records.record import Record
from sevenlink.store import segments
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.models import Quota, Suite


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
