"""Decides which judged rules may use the bound for the suite's own cases, and on whose word.

Equal outputs get one verdict, so rounds repeat a judge's mistakes and cannot average them out.
"""

from typing import Any

import numpy as np

from sevenlink.analysis.infer import Fields, estimate, series_for
from sevenlink.analysis.judges.methods import Judging, Method
from sevenlink.analysis.scores import Floats
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule

ALL_LABELLED = "People labelled every distinct output, so this rests on their labels alone."


class JudgingInRounds(Judging):
    """Takes people's labels where every output has one, and otherwise the judge's word."""

    def may_decide(self, rule: Rule, metric: Metric) -> bool:
        """Return whether the rule has no judge, may take its judge's word, or needs no judge."""
        takes_its_word = not self.scores.spec.policy.require_validated_judges
        return metric.source not in self.criteria or takes_its_word or self.labelled(rule, metric) is not None

    def labelled(self, rule: Rule, metric: Metric) -> Floats | None:
        """Return the metric's values as people gave them, or None unless they labelled all that the rule reads."""
        sample = self.samples.get(metric.source)
        if sample is None or rule.kind or rule.max_failures is not None:
            return None
        values = sample.scores
        if self.is_rate(metric):
            values = 1 - sample.passed if self.counts_failures(metric) else sample.passed
        if (sample.is_shown & np.isnan(values)).any():
            return None
        return np.where(sample.is_shown, values, series_for(metric, self.scores.series(metric.source)).values)

    def method(self, rule: Rule, metric: Metric) -> Method | None:
        if metric.source not in self.criteria:
            return None
        return Method.AS_LABELLED if self.labels_decide(rule, metric) else Method.AS_JUDGED

    def allow(self, rule: Rule, metric: Metric, cases: Any, alpha: float, judged: Fields) -> Fields:
        values = self.labelled(rule, metric)
        if values is None or judged.get("refusal"):
            return super().allow(rule, metric, cases, alpha, judged)
        series = series_for(metric, self.scores.series(metric.source))._replace(values=values)
        return estimate(metric, series.take(cases), alpha) | {
            "as_judged": judged["estimate"],
            "assumption": ALL_LABELLED,
        }
