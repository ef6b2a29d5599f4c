"""Link 4: failures grouped into factors, and missing cases apart."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sevenlink.core.values import count
from sevenlink.engine.link import SpecSettings, link
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion


@dataclass(frozen=True)
class DiagnoseSettings(SpecSettings):
    criteria: tuple[Criterion, ...]
    slices: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()


class Diagnosed(NamedTuple):
    diagnose: Record

    def describe(self) -> str:
        kinds = Counter(kind for (kind,) in self.diagnose.rows("kind"))
        return f"{count(kinds['failure'], 'factor')} of failures, {count(kinds['missing'], 'kind')} of error"


@link(version=1)
def diagnose(settings: DiagnoseSettings, *, cases: Record, measure: Record) -> Diagnosed:
    from sevenlink.analysis.diagnose import diagnosis
    from sevenlink.analysis.scores import Scores

    return Diagnosed(Record.of("diagnose", diagnosis(Scores(settings.spec, {"cases": cases, "measure": measure}))))
