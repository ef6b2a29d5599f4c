"""Link 4 groups the failed cases by the factors that they share, and lists the missing cases separately."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sevenlink.core.values import count
from sevenlink.engine.link import SpecSettings, link
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Criterion

VERSION = 2


@dataclass(frozen=True)
class DiagnoseSettings(SpecSettings):
    criteria: tuple[Criterion, ...]
    slices: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    def reads(self, record: str) -> bool:
        return True


class Diagnosed(NamedTuple):
    diagnose: Record

    def describe(self) -> str:
        kinds = Counter(kind for (kind,) in self.diagnose.rows("kind"))
        return f"{count(kinds['failure'], 'factor')} of failures, {count(kinds['missing'], 'kind')} of error"


@link(version=VERSION)
def diagnose(
    settings: DiagnoseSettings,
    *,
    cases: Record,
    measure: Record,
    transcript: Record | None = None,
    labelled: Record | None = None,
    version: int = VERSION,
) -> Diagnosed:
    """Group the failures into factors, and the missing cases by their kind of error."""
    from sevenlink.analysis.diagnose import diagnosis
    from sevenlink.analysis.scores import Scores

    scores = Scores(
        settings.spec, present(cases=cases, measure=measure, transcript=transcript, labelled=labelled), version
    )
    return Diagnosed(Record.of("diagnose", diagnosis(scores)))
