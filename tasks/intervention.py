"""The infer, diagnose and recommend links of a diagnosis that runs failed cases again with something changed.

There is no decide link, because a diagnosis changes no decision. `cases` are the failed cases. They are run again in
two arms: unchanged (control) and changed (treatment). The arms' records are absent if no case could be run again. The
intervention `revert` takes the cases that got worse, and has the record `reverts` in place of the arms' records.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from sevenlink.engine.link import SpecSettings, link
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Criterion
from sevenlink.tasks.diagnose import Diagnosed
from sevenlink.tasks.infer import Inferred
from sevenlink.tasks.recommend import Recommended

if TYPE_CHECKING:
    from sevenlink.analysis.interventions import Trial


@dataclass(frozen=True)
class TrialSettings(SpecSettings):
    criteria: tuple[Criterion, ...]

    def reads(self, record: str) -> bool:
        return True


@dataclass(frozen=True)
class RecoverySettings(TrialSettings):
    confidence_level: float = 0.95


def _trial(settings: TrialSettings, **records: Record | None) -> "Trial":
    from sevenlink.analysis.interventions import Trial
    from sevenlink.analysis.reverts import Reverts
    from sevenlink.analysis.scores import Scores

    return (Trial if records.get("reverts") is None else Reverts)(Scores(settings.spec, present(**records)))


@link(version=1, name="infer")
def infer_recovery(
    settings: RecoverySettings,
    *,
    intervention: Record,
    cases: Record,
    measure: Record,
    control_measure: Record | None = None,
    treatment_measure: Record | None = None,
    reverts: Record | None = None,
) -> Inferred:
    """Estimate how often the failed cases recover in the control and treatment arms, and compare the two."""
    arms = {"control_measure": control_measure, "treatment_measure": treatment_measure, "reverts": reverts}
    rates, paired = _trial(settings, intervention=intervention, cases=cases, measure=measure, **arms).recovery()
    return Inferred(Record.of("infer", rates), Record.of("compare", paired))


@link(version=1, name="diagnose")
def diagnose_stages(
    settings: TrialSettings,
    *,
    intervention: Record,
    cases: Record,
    observe: Record,
    measure: Record,
    control_measure: Record | None = None,
    treatment_observe: Record | None = None,
    treatment_measure: Record | None = None,
    reverts: Record | None = None,
) -> Diagnosed:
    """Group the failed cases by how they fared when run again, and list the assumptions that the grouping makes."""
    arms = present(control_measure=control_measure, treatment_observe=treatment_observe)
    arms |= present(treatment_measure=treatment_measure, reverts=reverts)
    trial = _trial(settings, intervention=intervention, cases=cases, observe=observe, measure=measure, **arms)
    assumptions = [{"kind": "assumption", "factor": text} for text in trial.assumptions()]
    return Diagnosed(Record.of("diagnose", [*(trial.factors() if trial.ids else ()), *assumptions]))


@link(version=1, name="recommend")
def recommend_next_trial(
    settings: TrialSettings,
    *,
    intervention: Record,
    cases: Record,
    measure: Record,
    diagnose: Record,
    control_measure: Record | None = None,
    treatment_measure: Record | None = None,
    reverts: Record | None = None,
) -> Recommended:
    """Return the experiment's headline and the next steps to try."""
    arms = {"control_measure": control_measure, "treatment_measure": treatment_measure, "reverts": reverts}
    trial = _trial(settings, intervention=intervention, cases=cases, measure=measure, diagnose=diagnose, **arms)
    rows = [("none", trial.headline()), *trial.next_steps()]
    return Recommended(Record.of("recommend", [{"exit_code": 0, "focus": focus, "text": text} for focus, text in rows]))
