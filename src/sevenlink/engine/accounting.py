"""Count a run's calls, and check them against the suite's quotas."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ConfigDict, Field

from sevenlink.calls.retries import Retry
from sevenlink.calls.stage import NOT_RUN, Stage
from sevenlink.core.display import count
from sevenlink.core.model import Model, Price
from sevenlink.engine.job import Job
from sevenlink.engine.state import RunState
from sevenlink.errors import ConfigError
from sevenlink.store.nodes import Node, NodeFacts
from sevenlink.store.objects import Store, slug
from sevenlink.suite.models import Budget, Concurrency, Quota, Suite


class CallLimits(Model):
    """The settings of a suite that limit how calls are made, such as concurrency and budget, and change no answer."""

    model_config = ConfigDict(extra="ignore")  # so that it can be read from a stored suite

    seed: int = 0  # of the order of the calls
    concurrency: Concurrency = Field(default_factory=Concurrency)
    retry: Retry = Field(default_factory=Retry)
    quota: Quota = Field(default_factory=Quota)
    budget: Budget = Field(default_factory=Budget)
    prices: dict[str, Price] = {}  # noqa: RUF012

    @classmethod
    def of(cls, suite: Suite) -> "CallLimits":
        return cls.model_construct(**{name: getattr(suite, name) for name in cls.model_fields})


@dataclass(frozen=True)
class CallContext:
    """What a batch of calls needs from its run: the store, the run's id, the suite's name, the limits and the state."""

    store: Store
    run_id: str
    suite: str
    limits: CallLimits
    state: RunState


def account(context: CallContext, node: Node, party: str) -> None:
    """Add the numbers of calls that a link's result (`node`) made and reused to the run's totals for `party`.

    `party` is `system` or `evaluators`. The tokens and cost of a node that came from the cache are counted as savings.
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
        and paid + (used := calls_this_month(store, suite)) > quota.calls_per_month
    ):
        message = (
            f"the run would make {count(paid, 'call')} on top of this month's {used:,}, "
            f"and quota.calls_per_month is {quota.calls_per_month:,}"
        )
        raise ConfigError("quota_calls_per_month", message)


def month_folder(suite: str) -> str:
    """Return the folder of the store in which this month's paid calls of a suite are counted."""
    return f"usage/{slug(suite)}/{time.strftime('%Y-%m', time.gmtime())}"


def calls_this_month(store: Store, suite: str) -> int:
    counts = (name.rpartition(".")[2] for name in store.names(month_folder(suite)))
    return sum(int(count) for count in counts if count.isdecimal())


def calls_needed(job: Job, nodes: Mapping[str, Node]) -> dict[str, int]:
    """Return how many system, evaluator and paid calls the real run would make, given a dry run's nodes.

    The count for evaluators is an upper bound while some outputs are unknown.
    """
    observed, measured = nodes["observe"].facts, nodes["measure"].facts
    return {
        "system": observed["errors"].get(NOT_RUN, 0),
        "evaluators": sum(each["not_run"] for each in measured["counts"].values()),
        "paid": paid_calls(job.stages, observed, job.scorers, measured),
    }


def paid_calls(
    stages: Mapping[str, Stage], observed: NodeFacts, scorers: Mapping[str, Stage], measured: NodeFacts
) -> int:
    """Return how many calls a real run would make that count against the suite's quota.

    `observed` and `measured` come from a dry run, and say how many calls the cache could not answer.
    """
    system = observed["errors"].get(NOT_RUN, 0) if any(stage.paid for stage in stages.values()) else 0
    return system + sum(each["not_run"] for name, each in measured["counts"].items() if scorers[name].paid)
