"""Decides which judged rules may use the bound for the suite's own cases, and on whose word.

Equal outputs get one verdict, so rounds repeat a judge's mistakes and cannot average them out.
"""

from itertools import product
from typing import Any

import numpy as np

from sevenlink.analysis.infer import Fields, estimate, series_for
from sevenlink.analysis.judges.methods import Judging, Method
from sevenlink.analysis.scores import Floats, Series
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule

ALL_LABELLED = "People labelled every distinct output, so this rests on their labels alone."


class JudgingInRounds(Judging):
    """Takes people's labels where every output has one, and otherwise the judge's word."""

    def may_decide(self, rule: Rule, metric: Metric) -> bool:
        """Return whether the rule has no judge, may take its judge's word, or needs no judge."""
        takes_its_word = not self.scores.spec.policy.require_validated_judges
        return metric.source not in self.criteria or takes_its_word or self._as_labelled(rule, metric) is not None

    def _values(self, metric: Metric, passed: Floats, grades: Floats) -> Floats:
        if not self.is_rate(metric):
            return grades
        return 1 - passed if self.counts_failures(metric) else passed

    def _as_labelled(self, rule: Rule, metric: Metric, cases: Any = slice(None)) -> tuple[Series, Series | None] | None:
        """Return the rule's series as people labelled it, and for a comparison the baseline's too.

        The result is None unless they labelled every output of both.
        """
        sample = self.samples.get(metric.source)
        if sample is None or rule.max_failures is not None:
            return None
        values = self._values(metric, sample.passed, sample.scores)
        if (sample.is_shown & np.isnan(values)).any():
            return None
        ours = series_for(metric, self.scores.series(metric.source))
        ours = ours._replace(values=np.where(sample.is_shown, values, ours.values))
        if not rule.kind:
            return ours.take(cases), None
        sides = self.pairs().sides(metric, cases) if "baseline_labelled" in self.scores.records else None
        if sides is None:
            return None
        judged, theirs, chosen = sides
        rows = self.scores.records["baseline_labelled"].rows("criterion", "case_id", "replicate", "label", "score")
        given = {tuple(row[1:3]): row[3:] for row in rows if row[0] == metric.source}
        slots = product(self.scores.named(chosen), range(theirs.values.shape[1]))
        labels = np.array([given.get(slot, (None, None)) for slot in slots], float).reshape(*theirs.values.shape, 2)
        values, is_missing = self._values(metric, labels[..., 0], labels[..., 1]), np.isnan(theirs.values)
        if (np.isnan(values) & ~is_missing).any():
            return None
        ours = judged._replace(values=ours.take(chosen).first(judged.rounds).values)
        return ours, theirs._replace(values=np.where(is_missing, np.nan, values))

    def method(self, rule: Rule, metric: Metric) -> Method | None:
        if metric.source not in self.criteria:
            return None
        return Method.AS_LABELLED if self.labels_decide(rule, metric) else Method.AS_JUDGED

    def allow(self, rule: Rule, metric: Metric, cases: Any, alpha: float, judged: Fields) -> Fields:
        sides = None if judged.get("refusal") else self._as_labelled(rule, metric, cases)
        if sides is None:
            return super().allow(rule, metric, cases, alpha, judged)
        beside = {"as_judged": judged["estimate"], "assumption": ALL_LABELLED}
        unseen = dict.fromkeys(("observed_lower", "observed_upper"))
        return judged | unseen | estimate(metric, sides[0], alpha, sides[1]) | beside
