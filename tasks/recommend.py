"""Link 6 gives the release action, and says in words what to do next."""

from typing import NamedTuple

from sevenlink.core.display import count
from sevenlink.engine.link import link
from sevenlink.records.record import Record, present
from sevenlink.tasks.decide import DecideSettings

VERSION = 3


class Recommended(NamedTuple):
    recommend: Record

    def describe(self) -> str:
        (action,), *steps = self.recommend.rows("action")
        return f"{action or 'No action'}, with {count(len(steps), 'next step')}"


@link(version=VERSION)
def recommend(
    settings: DecideSettings,
    *,
    cases: Record,
    measure: Record,
    diagnose: Record,
    decide: Record,
    observe: Record | None = None,
    transcript: Record | None = None,
    baseline: Record | None = None,
    validation: Record | None = None,
    sample: Record | None = None,
    labelled: Record | None = None,
    baseline_labelled: Record | None = None,
    lapsed: Record | None = None,
    all_cases: Record | None = None,
    version: int = VERSION,
) -> Recommended:
    """Turn the rules' states and the diagnosis into a release action and next steps.

    The keyword arguments are records, under their names in a bundle: `decide` has the rules' states and `diagnose` the
    diagnosis. An older `version` of the link gives the results that it gave then.
    """
    from sevenlink.analysis.recommendation import recommendation
    from sevenlink.analysis.scores import Scores

    scored = present(cases=cases, measure=measure, observe=observe, baseline=baseline, validation=validation)
    scored |= present(labelled=labelled, baseline_labelled=baseline_labelled, lapsed=lapsed, transcript=transcript)
    scores = Scores(
        settings.spec, scored | present(all_cases=all_cases, diagnose=diagnose, decide=decide, sample=sample), version
    )
    return Recommended(Record.of("recommend", recommendation(scores)))
