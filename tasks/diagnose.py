"""Link 4 groups the failed cases by what they have in common, and lists the cases that could not be measured."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple, Self

from sevenlink.core.display import count
from sevenlink.engine.link import SpecSettings, link
from sevenlink.records.record import Record, present
from sevenlink.records.spec import Criterion, Spec

VERSION = 3
_FOR_PATTERNS = ("observe", "compare", "baseline", "earlier_outputs", "baseline_outputs")


@dataclass(frozen=True)
class DiagnoseSettings(SpecSettings):
    criteria: tuple[Criterion, ...]
    slices: tuple[str, ...] = ()
    caseless_slices: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: Spec) -> Self:
        """Return the link's settings, with a `pass_at` filled in for the criteria that need one.

        A criterion needs one if it has a range of scores and no `pass_at`, and a rule or metric counts its passes or
        failures. It gets its best possible score, such as 5 on a scale of 1 to 5. This is done here because the link
        itself is not given the rules and metrics.
        """
        return super().of(_with_marks(spec, but=spec.unmarked))

    @classmethod
    def as_of(cls, spec: Spec, version: int) -> SpecSettings:
        return cls.of(spec) if version > 2 else _WithoutPatterns(spec.criteria, spec.slices, (), spec.assumptions)

    def reads(self, record: str) -> bool:
        return True


class _WithoutPatterns(DiagnoseSettings):
    def reads(self, record: str) -> bool:
        return record not in _FOR_PATTERNS


def _with_marks(spec: Spec, but: Collection[str] = ()) -> Spec:
    """Return the spec with the best possible score as `pass_at` of each criterion that has a range but no `pass_at`.

    The criteria named in `but` are left as they are.
    """

    def marked(each: Criterion) -> Criterion:
        if each.range is None or each.pass_at is not None or each.name in but:
            return each
        return each.model_copy(update={"pass_at": each.range[not each.lower_is_better]})

    return spec.model_copy(update={"criteria": tuple(map(marked, spec.criteria))})


class Diagnosed(NamedTuple):
    diagnose: Record
    patterns: Record | None = None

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
    observe: Record | None = None,
    compare: Record | None = None,
    baseline: Record | None = None,
    earlier_outputs: Record | None = None,
    baseline_outputs: Record | None = None,
    version: int = VERSION,
) -> Diagnosed:
    """Group the failed cases into factors and patterns, and the unmeasured cases by their kind of error.

    A factor is a kind of failure that cases share. A pattern is a trait, such as a word in the input, that the cases
    which failed or got worse have in common. Patterns are looked for only if `observe` is given and the link's
    `version` is 3 or later.
    """
    from sevenlink.analysis.diagnose import diagnosis
    from sevenlink.analysis.patterns import patterns
    from sevenlink.analysis.scores import Scores

    records = present(cases=cases, measure=measure, transcript=transcript, labelled=labelled, observe=observe)
    records |= present(compare=compare, baseline=baseline)
    records |= present(earlier_outputs=earlier_outputs, baseline_outputs=baseline_outputs)
    # Version 2 of `Scores` is the newest used here, since later ones would also list a failure that has no number as
    # missing.
    scores = Scores(settings.spec if version > 2 else _with_marks(settings.spec), records, min(version, 2))
    found = patterns(scores) if version > 2 and observe is not None else []
    return Diagnosed(Record.of("diagnose", diagnosis(scores)), Record.of("patterns", found) if found else None)
