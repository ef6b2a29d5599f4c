"""Link 3 computes each metric's confidence interval and, with a baseline, the interval of the metric's change."""

from dataclasses import dataclass
from typing import NamedTuple

from sevenlink.core.display import count
from sevenlink.engine.link import SpecSettings, link
from sevenlink.records.metrics import Metric
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Baseline, Criterion, InterimAnalysis, Rounds

VERSION = 3


@dataclass(frozen=True)
class InferSettings(SpecSettings):
    criteria: tuple[Criterion, ...]
    metrics: tuple[Metric, ...] = ()
    slices: tuple[str, ...] = ()
    caseless_slices: tuple[str, ...] = ()
    confidence_level: float = 0.95
    baseline: Baseline | None = None
    look: InterimAnalysis | None = None
    rounds: Rounds | None = None


class Inferred(NamedTuple):
    infer: Record
    compare: Record | None = None
    case_changes: Record | None = None

    def describe(self) -> str:
        return f"{count(len(self.infer), 'interval')}, {count(len(self.compare or ()), 'comparison')}"


@link(version=VERSION)
def infer(
    settings: InferSettings,
    *,
    cases: Record,
    measure: Record,
    observe: Record | None = None,
    transcript: Record | None = None,
    baseline: Record | None = None,
    all_cases: Record | None = None,
    version: int = VERSION,
) -> Inferred:
    """Estimate each metric with its interval, and compare it with the baseline if there is one.

    For a run in rounds that has a baseline, the cases that changed are listed too. `measure` and `baseline` are the
    scores of this run and of the baseline, and `all_cases` is the whole dataset where `cases` are only a part of it.
    """
    # Imported here, as in the next links, so that a run whose nodes are all cached never loads SciPy.
    from sevenlink.analysis.compare import case_changes, comparisons
    from sevenlink.analysis.infer import metrics, with_totals
    from sevenlink.analysis.scores import Scores

    scored = present(
        cases=cases, all_cases=all_cases, measure=measure, observe=observe, transcript=transcript, baseline=baseline
    )
    scores = Scores(settings.spec, scored, version)
    compared = Record.of("compare", comparisons(scores)) if settings.baseline else None
    changed = Record.of("case_changes", case_changes(scores)) if settings.baseline and settings.rounds else None
    return Inferred(Record.of("infer", with_totals(scores, metrics(scores))), compared, changed)
