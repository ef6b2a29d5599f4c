"""Link 5 decides the state of each rule, from the confidence interval of the rule's metric."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from sevenlink.engine.link import SpecSettings, link
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Baseline, BaselineReview, Criterion, Doubt, InterimAnalysis, Rounds

VERSION = 3


@dataclass(frozen=True)
class DecideSettings(SpecSettings):
    criteria: tuple[Criterion, ...]
    policy: Policy
    metrics: tuple[Metric, ...] = ()
    confidence_level: float = 0.95
    baseline: Baseline | None = None
    look: InterimAnalysis | None = None
    doubts: tuple[Doubt, ...] = ()
    baseline_review: BaselineReview = field(default_factory=BaselineReview)
    weighted: tuple[str, ...] = ()
    caseless_slices: tuple[str, ...] = ()
    rounds: Rounds | None = None


class Decided(NamedTuple):
    decide: Record
    judges: Record | None = None

    def describe(self) -> str:
        states = Counter(state for (state,) in self.decide.rows("state"))
        return ", ".join(f"{number:,} {state}" for state, number in states.items()) or "There are no rules"


@link(version=VERSION)
def decide(
    settings: DecideSettings,
    *,
    cases: Record,
    measure: Record,
    infer: Record,
    compare: Record | None = None,
    observe: Record | None = None,
    transcript: Record | None = None,
    baseline: Record | None = None,
    anchor: Record | None = None,
    validation: Record | None = None,
    sample: Record | None = None,
    labelled: Record | None = None,
    baseline_labelled: Record | None = None,
    lapsed: Record | None = None,
    orders: Record | None = None,
    all_cases: Record | None = None,
    new_outputs: Record | None = None,
    version: int = VERSION,
) -> Decided:
    """Decide the state of each rule. If the suite has judges, also return a record of how well they are validated.

    The keyword arguments are records, under their names in a bundle, and `records/schemas.py` describes each. An older
    `version` of the link gives the results that it gave then, so that an older bundle can be verified.
    """
    from sevenlink.analysis.decide import Decider
    from sevenlink.analysis.scores import Scores

    scored = present(cases=cases, measure=measure, observe=observe, baseline=baseline, validation=validation)
    scored |= present(baseline_labelled=baseline_labelled)
    scored |= present(labelled=labelled, lapsed=lapsed, transcript=transcript, new_outputs=new_outputs, anchor=anchor)
    decider = Decider(
        Scores(
            settings.spec,
            scored | present(all_cases=all_cases, infer=infer, compare=compare, sample=sample, orders=orders),
            version,
        )
    )
    judges = [row for rows in decider.judges.values() for row in rows]
    return Decided(Record.of("decide", decider.decisions()), Record.of("judges", judges) if judges else None)
