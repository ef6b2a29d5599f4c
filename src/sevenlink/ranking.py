"""What `rank` and `sweep` report: the typed form of their `--json`."""

from pydantic import BaseModel, ConfigDict

from sevenlink.summary import Estimate
from sevenlink.vocabulary import Action, Status


class Ranked(Estimate):
    name: str
    run_id: str | None  # None for a file
    could_be_best: bool
    beaten_by: str | None  # the best of those that are surely better
    cost: float | None  # the mean for an answer
    latency_ms: float | None  # the median
    latency_lower: float | None
    latency_upper: float | None


class Ranking(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    metric: str
    lower_is_better: bool = False
    confidence_level: float = 0.95
    ranking: list[Ranked] = []  # best first
    cheapest: str | None = None  # of those that could be the best, if all their costs are known
    assumptions: list[str] = []
    warnings: list[str] = []


class VariantRun(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    run_id: str | None = None  # None if it never started
    status: Status | None = None
    reason: str | None = None
    action: Action | None = None


class Sweep(Ranking):
    """The ranking holds the variants that completed, and `runs` all of them."""

    suite: str
    runs: list[VariantRun]
    exit_code: int
