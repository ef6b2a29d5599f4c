"""The four pure links: what each one's key covers, and the records that it makes from that alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

from sevenlink.records.record import Record, Records
from sevenlink.records.spec import USAGE_SOURCES, Spec

Rows = dict[str, list[dict[str, Any]]]


class PureLink(NamedTuple):
    name: str
    version: int  # raise it when the link's results change, and keep the old code for `verify`
    settings: tuple[str, ...]  # fields of the Spec
    reads: tuple[str, ...]  # records, where they exist
    rows: Callable[[Any], Rows]

    def config(self, spec: Spec) -> dict[str, Any]:
        return spec.model_dump(mode="json", include=set(self.settings), exclude_defaults=True)

    def inputs(self, spec: Spec, records: Records) -> dict[str, Record]:
        usage = "metrics" in self.settings and any(metric.source in USAGE_SOURCES for metric in spec.metrics)
        return {name: records[name] for name in (*self.reads, *(["observe"] if usage else [])) if name in records}

    def compute(self, config: dict[str, Any], inputs: Records) -> dict[str, Record]:
        from sevenlink.analysis.scores import Scores

        made = self.rows(Scores(Spec.model_validate(config), inputs))
        return {name: Record.of(name, rows) for name, rows in made.items()}


# The imports are local so that a run whose nodes are all cached never loads SciPy.
def _infer(scores: Any) -> Rows:
    from sevenlink.analysis.compare import comparisons
    from sevenlink.analysis.infer import metrics

    return {"infer": metrics(scores)} | ({"compare": comparisons(scores)} if scores.spec.baseline else {})


def _diagnose(scores: Any) -> Rows:
    from sevenlink.analysis.diagnose import diagnosis

    return {"diagnose": diagnosis(scores)}


def _decide(scores: Any) -> Rows:
    from sevenlink.analysis.decide import Decider

    decider = Decider(scores)
    judges = [row for rows in decider.judges.values() for row in rows]
    return {"decide": list(decider.decisions())} | ({"judges": judges} if judges else {})


def _recommend(scores: Any) -> Rows:
    from sevenlink.analysis.recommend import recommendation

    return {"recommend": recommendation(scores)}


_SCORES, _METRICS = ("cases", "measure"), ("criteria", "metrics", "confidence_level", "baseline")

INFER = PureLink("infer", 1, (*_METRICS, "slices"), (*_SCORES, "baseline"), _infer)
DIAGNOSE = PureLink("diagnose", 1, ("criteria", "slices", "assumptions"), _SCORES, _diagnose)
DECIDE = PureLink("decide", 1, (*_METRICS, "policy"), (*_SCORES, "baseline", "validation", "infer", "compare"), _decide)
RECOMMEND = PureLink(
    "recommend", 1, (*_METRICS, "policy"), (*_SCORES, "baseline", "validation", "diagnose", "decide"), _recommend
)
PURE_LINKS = (INFER, DIAGNOSE, DECIDE, RECOMMEND)
