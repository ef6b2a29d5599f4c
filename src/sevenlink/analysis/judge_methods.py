"""Chooses the method by which a rule allows for a judge's errors, and computes that method's interval."""

from collections.abc import Callable
from dataclasses import asdict, replace
from enum import StrEnum
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from sevenlink import stats
from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.infer import Fields, estimate, series_for
from sevenlink.analysis.judge_validation import Validation, consistency
from sevenlink.analysis.metric_kinds import cap
from sevenlink.analysis.scores import Floats, Indexes, Scores, Series, cluster_codes, floats
from sevenlink.core.display import count
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule
from sevenlink.records.spec import Criterion
from sevenlink.stats import judges
from sevenlink.stats.strata import LABELS_ALONE, OWN_LABELS, Sample, own_labels

ALL_LABELLED = "People labelled every distinct output, so this rests on their labels alone."


class Method(StrEnum):
    """The ways to compute a rule's interval from a judge's scores. `ASSUMPTIONS` says what each rests on."""

    OWN_LABELS = OWN_LABELS
    LABELS_ALONE = LABELS_ALONE
    CARRIED = judges.CARRIED
    DIFFERENCE = judges.CORRECTED_DIFFERENCE
    FIRST_VERSION = "judge_adjusted@1"
    AS_JUDGED = "as judged"
    AS_LABELLED = "as labelled"


_CARRIES_OVER = "This assumes that the judge errs on this run's outputs as it did on the labelled ones."
ASSUMPTIONS = {
    Method.OWN_LABELS: "This rests on people's labels of a sample of this run, and assumes nothing of the judge.",
    Method.LABELS_ALONE: "This rests on people's labels of this run's outputs alone.",
    Method.CARRIED: _CARRIES_OVER,
    Method.FIRST_VERSION: _CARRIES_OVER,
    Method.DIFFERENCE: "This assumes that the judge errs alike on both systems, and as it did on the labelled outputs.",
    Method.AS_JUDGED: "This is as judged: it takes the judge's word, and does not allow for its errors.",
    Method.AS_LABELLED: "People labelled every output, so this rests on their labels alone.",
}
_LAPSES = {
    "changed": "has changed since it was validated",
    "other_model": "answers as another model than it did when it was validated",
    "judged_before_change": "has changed since it judged these outputs",
    "later_labels": "errs otherwise on the outputs that people have labelled since it was validated",
    "unchecked": "could not be asked again, to check that it has not changed since it was validated",
}


class OwnSample(NamedTuple):
    """People's labels of a sample of this run's own outputs, for one criterion.

    The arrays have a row per case and a column per replicate. `copies` has the same code for identical outputs, and
    `drawn` marks the sampled ones. `passed` and `scores` hold people's verdicts and grades, or NaN without one.
    """

    copies: Indexes
    is_shown: NDArray[np.bool_]  # False where there is nothing to label: no output, or a pair of identical ones
    drawn: NDArray[np.bool_]
    passed: Floats
    scores: Floats

    @classmethod
    def of(cls, scores: Scores, criterion: str) -> "OwnSample | None":
        if "sample" not in scores.records:
            return None
        table = scores.records["sample"].table()
        table = table.filter(pc.equal(table["criterion"], criterion))
        if not len(table):
            return None
        copies = cluster_codes(table["content"])
        columns = (
            np.arange(len(table)) if copies is None else copies,
            floats(table["content"].is_valid()) == 1,
            floats(table["drawn"]) == 1,
            floats(table["label"]),
            floats(table["score"]),
        )
        return cls._make(column.reshape(scores.cases, -1) for column in columns)

    def distinct(self, among: NDArray[np.bool_]) -> int:
        return len(np.unique(self.copies[among]))

    @property
    def is_graded(self) -> bool:
        return not (np.isnan(self.scores) & ~np.isnan(self.passed)).any()


def choose_method(
    rule: Rule, criterion: Criterion, sample: OwnSample | None, *, is_rate: bool, is_mean: bool, is_validated: bool
) -> Method:
    """Return the method by which a rule allows for its judge's errors.

    The first of these that applies is chosen:

    - A rule with `max_failures` takes the verdicts as they are (AS_JUDGED).
    - A threshold on a rate or on a mean of grades uses people's labels of a sample of this run, if there is one
      (OWN_LABELS). If the sample covers at least half of the distinct outputs, the judge is ignored (LABELS_ALONE).
    - A rule on a rate is corrected with the judge's measured error rates, if the judge is validated and not pairwise.
      That is CARRIED for a threshold, and DIFFERENCE for a comparison.
    - Any other rule takes the verdicts as they are (AS_JUDGED).

    The choice never depends on a result. `is_rate` says that the metric is a share of passes or failures, and `is_mean`
    says that it is a mean.
    """
    if rule.max_failures is not None:
        return Method.AS_JUDGED
    if sample and not rule.kind and (is_rate or (is_mean and sample.is_graded)):
        is_half = 2 * sample.distinct(sample.drawn) >= sample.distinct(sample.is_shown)
        return Method.LABELS_ALONE if is_half else Method.OWN_LABELS
    if is_rate and is_validated and not criterion.is_pairwise:
        return Method.DIFFERENCE if rule.kind else Method.CARRIED
    return Method.AS_JUDGED


class Judging:
    """Holds the validations and labelled samples of a run's judges, and adjusts intervals for the judges' errors."""

    def __init__(self, scores: Scores, pairs: Callable[[], Pairs]) -> None:
        self.scores, self.pairs, spec = scores, pairs, scores.spec
        self.criteria = {each.name: each for each in spec.criteria if each.judge}
        self.validations = {name: Validation(scores.records.get("validation"), name) for name in self.criteria}
        self.samples = {name: OwnSample.of(scores, name) for name in self.criteria}
        self.measures = {
            name: each.assess(spec.policy.judge_bar, spec.whole_alpha) for name, each in self.validations.items()
        }
        for name, rows in self.measures.items():
            shared = {field: rows[0][field] for field in ("criterion", "state", "labels", "missing", "drawn")}
            rows += [shared | row for row in consistency(scores, name)]
        self.lapses = dict(scores.records["lapsed"].rows("criterion", "cause")) if "lapsed" in scores.records else {}
        for row in (row for name in self.lapses for row in self.measures[name]):
            row["state"] = "lapsed"

    def objection(self, rule: Rule, metric: Metric) -> tuple[str, str] | None:
        """Return a reason code and a message if the rule needs a validated judge and lacks one, and otherwise None.

        It needs none if people's labels replace the judge entirely, or if the policy sets `require_validated_judges:
        false`. A validation that has lapsed does not count.
        """
        name = metric.source
        if name not in self.criteria or self.is_validated(name) or self.labels_decide(rule, metric):
            return None
        if not self.scores.spec.policy.require_validated_judges:
            return None
        if name in self.lapses:
            return "judge_changed", f"The judge of {name} {_LAPSES[self.lapses[name]]}."
        found = {
            "unlabelled": "has not been measured against people",
            "undecided": "has too few labels to clear its bar",
            "ruled_out": "was ruled out by the labels",
        }
        return "judge_not_validated", f"The judge of {name} {found[self.measures[name][0]['state']]}."

    def labels_decide(self, rule: Rule, metric: Metric) -> bool:
        """Return whether people's labels can replace the judge entirely for this rule.

        Every output must have a label, and a grade too if the metric needs more than pass or fail. The result is False
        for a comparison with a baseline.
        """
        labelled, sample = self.scores.labelled(metric.source), self.samples.get(metric.source)
        if labelled is None or sample is None or rule.kind or len(labelled.slots) < sample.is_shown.sum():
            return False
        needs_grades = not (self.scores.series(metric.source).binary or metric.form.of_passes)
        return sample.is_graded or rule.max_failures is not None or not needs_grades

    def gaps(self, rule: Rule, metric: Metric, cases: Any) -> str:
        """Return sentences that count the sampled outputs which are treated as missing, or "" if there are none.

        One sentence counts those without a label, and another those on which people disagree. The result is also "" if
        the rule is not decided on people's labels of this run.
        """
        if self.method(rule, metric) not in (Method.OWN_LABELS, Method.LABELS_ALONE, Method.AS_LABELLED):
            return ""
        sample, labelled = self.samples[metric.source], self.scores.labelled(metric.source)
        assert sample, "these methods are chosen only with a sample"
        is_lacking, is_seen = np.zeros_like(sample.drawn), np.zeros_like(sample.drawn)
        is_lacking[cases] = (sample.drawn & np.isnan(sample.passed))[cases]
        is_seen.flat[labelled.slots if labelled else []] = True
        counts = {
            "A sample is unfinished, and {} without a label": sample.distinct(is_lacking & ~is_seen),
            "Until settled, {} on which people disagree": sample.distinct(is_lacking & is_seen),
        }
        return "".join(
            f" {text.format(count(number, 'output'))} {'counts' if number == 1 else 'count'} as missing."
            for text, number in counts.items()
            if number
        )

    def is_validated(self, criterion: str) -> bool:
        return bool(self.measures[criterion][0]["state"] == "validated")

    def is_pairwise(self, metric: Metric) -> bool:
        return metric.source in self.criteria and self.criteria[metric.source].is_pairwise

    def is_rate(self, metric: Metric) -> bool:
        """Return whether the metric is the share of outputs that pass, or the share that fail.

        That is so for a pass rate and for the mean of pass/fail scores. Other metrics of passes, such as pass@k, count
        only if each case has one replicate.
        """
        source = self.scores.series(metric.source)
        if metric.form.of_passes:
            return metric.type == "pass_rate" or source.values.shape[1] == 1
        return metric.type == "mean" and source.binary

    def method(self, rule: Rule, metric: Metric) -> Method | None:
        """Return the method by which this rule allows for its judge's errors, or None if no method applies.

        No method applies to a metric without a judge, nor to most rules under version 1 of the decide link.
        """
        if (criterion := self.criteria.get(metric.source)) is None:
            return None
        is_rate, is_mean, is_validated = self.is_rate(metric), metric.type == "mean", self.is_validated(criterion.name)
        if self.scores.version == 1:
            is_plain = is_mean and is_rate and rule.kind is None and rule.max_failures is None
            return Method.FIRST_VERSION if is_plain and is_validated else None
        sample = self.samples[criterion.name]
        method = choose_method(rule, criterion, sample, is_rate=is_rate, is_mean=is_mean, is_validated=is_validated)
        return Method.AS_LABELLED if method == Method.AS_JUDGED and self.labels_decide(rule, metric) else method

    def series(self, rule: Rule, metric: Metric) -> Series:
        """Return the scores for the rule's interval, before any adjustment for the judge's errors.

        Under AS_JUDGED and AS_LABELLED, no adjustment follows. There, a person's label replaces the judge's verdict on
        each labelled output. Under every other method, the scores are the judge's own.
        """
        is_uncorrected = self.method(rule, metric) in (Method.AS_JUDGED, Method.AS_LABELLED)
        return self.scores.verdicts(metric.source) if is_uncorrected else self.scores.series(metric.source)

    def allow(self, rule: Rule, metric: Metric, cases: Any, alpha: float, judged: Fields) -> Fields:
        """Return a decision's fields with the interval adjusted for the judge's errors, and the assumption made.

        `judged` holds the fields of the unadjusted interval, and is returned unchanged if the metric has no judge. Some
        methods add only the assumption. If no adjustment is valid, as when labels contradict the judge's measured
        errors, a `refusal` is added.
        """
        method = self.method(rule, metric)
        if method is None or judged.get("refusal"):
            return judged
        try:
            new_outputs = self.scores.records.get("new_outputs")
            if rule.kind and new_outputs is not None:
                self.validations[metric.source].check_errs_alike(new_outputs, self.scores.spec.whole_alpha)
            if method == Method.AS_LABELLED:
                return judged | {"assumption": ASSUMPTIONS[method]}
            labelled = self.scores.labelled(metric.source)
            is_known_to_fail = rule.max_failures is not None and judged["lower"] > rule.max_failures
            if labelled and method not in (Method.OWN_LABELS, Method.LABELS_ALONE) and not is_known_to_fail:
                series, whole_alpha = self.scores.series(metric.source), self.scores.spec.whole_alpha
                self.validations[metric.source].check_holds_here(labelled, series, whole_alpha)
            if method == Method.AS_JUDGED:
                self._check_as_judged(rule, metric)
                return judged | {"assumption": ASSUMPTIONS[method]}
            found = self.interval(method, metric, cases, alpha)
        except stats.Refusal as refusal:
            return judged | {"refusal": refusal.reason, "note": refusal.message}
        beside = {"as_judged": judged["estimate"], "observed_lower": None, "observed_upper": None, "per_case": None}
        return judged | asdict(found) | beside | {"assumption": ASSUMPTIONS[method]}

    def undrawn(self, rule: Rule, metric: Metric, fields: Fields) -> int:
        """Count the labels in the judge's validation that were not randomly sampled.

        Return 0 if this rule's decision does not rely on that validation.
        """
        method = self.method(rule, metric)
        if method not in (Method.CARRIED, Method.DIFFERENCE, Method.AS_JUDGED):
            return 0
        counts = self.validations[metric.source].counts
        return 0 if fields.get("assumption") == ALL_LABELLED else int(counts["labels"] - counts["drawn"])

    def _check_as_judged(self, rule: Rule, metric: Metric) -> None:
        may_gate = self.is_validated(metric.source) or not self.scores.spec.policy.require_validated_judges
        excludes_ties = (rule.min is not None and rule.min >= 0.5) or (rule.max is not None and rule.max <= 0.5)
        if may_gate and self.is_pairwise(metric) and not (metric.type == "mean" and excludes_ties):
            raise stats.Refusal(
                "pairs_not_labelled",
                f"A judge that cannot tell two outputs apart would meet this rule on {metric.source}, "
                "and it is not decided on people's labels of this run's pairs.",
            )

    def interval(self, method: Method, metric: Metric, cases: Any, alpha: float) -> stats.Interval:
        source, validation = self.scores.series(metric.source).take(cases), self.validations[metric.source]
        if method == Method.FIRST_VERSION:
            return validation.adjusted(metric, series_for(metric, source), alpha)
        if method == Method.DIFFERENCE:
            return judges.corrected_difference(*self.difference(metric, cases, alpha))
        if method == Method.CARRIED:
            found = validation.carried(metric, source.take(source.eligible), alpha)
        else:
            found = own_labels(self._sample(method, metric, cases, source), alpha, method.value)
        if not self.is_rate(metric):
            low, high = source.bounds[0] or 0.0, source.bounds[1] or 0.0
            ends = {name: value for name, value in asdict(found).items() if isinstance(value, float)}
            return replace(found, **{name: low + (high - low) * value for name, value in ends.items()})  # type: ignore[arg-type]
        return found.complement() if self.counts_failures(metric) else found

    def counts_failures(self, metric: Metric) -> bool:
        return self.criteria[metric.source].lower_is_better and not metric.form.of_passes

    def difference(
        self, metric: Metric, cases: Any, alpha: float
    ) -> tuple[stats.Interval, stats.Interval, stats.Interval]:
        """Return the intervals of the difference from the baseline as judged, and of the judge's two hit rates.

        The hit rates say how often the judge agrees on outputs that people passed, and on those that they failed. The
        difference gets 80% of alpha, and each hit rate 10%.
        """
        sides = self.pairs().sides(metric, cases)
        assert sides, "a comparison that was not refused has both sides"
        judged = estimate(metric, sides[0], judges.FOR_DIFFERENCE * alpha, sides[1])
        validation = self.validations[metric.source]
        hits = validation.agreement(judges.FOR_EACH_HIT_RATE * alpha, validation.cap_for(metric, sides[0]))
        return stats.Interval(judged["estimate"], judged["lower"], judged["upper"], ""), hits.hit_pass, hits.hit_fail

    def _sample(self, method: Method, metric: Metric, cases: Any, source: Series) -> Sample:
        """Return the eligible outputs of `cases` and people's labels of them, as a sample for `own_labels`.

        The outputs are divided into strata by the judge's verdict: passed or not, or for a pairwise judge won, tied or
        lost. Under LABELS_ALONE the verdicts are ignored, so these form a single stratum.

        Two kinds of output are never shown to people: a missing output, and one that is identical to the baseline's in
        a pairwise comparison. Each kind has its own stratum, except under LABELS_ALONE when all outputs were sampled.
        """
        whole = self.samples[metric.source]
        assert whole, "own labels are chosen only with a sample"
        own, source = OwnSample._make(column[cases][source.eligible] for column in whole), source.take(source.eligible)
        low, high = source.bounds[0] or 0.0, source.bounds[1] or 0.0
        labels = own.passed if self.is_rate(metric) else (own.scores - low) / (high - low)
        if method == Method.LABELS_ALONE:
            strata = np.zeros(labels.shape, np.int64)
        elif self.is_pairwise(metric):
            strata = np.select([source.values > 0.5, source.values < 0.5], [0, 2], 1)
        else:
            strata = np.where(source.passed == 1, 0, 1)
        # An output that cannot be shown to people is a known tie or is missing, so it counts as drawn.
        drawn = own.drawn | ~own.is_shown
        if method == Method.OWN_LABELS or not drawn.all():
            strata = np.where(own.is_shown, strata, np.where(np.isnan(labels), 4, 3))
        groups = np.repeat(np.arange(len(labels)) if source.groups is None else source.groups, labels.shape[1])
        most = cap(metric, source)
        columns = (strata.ravel(), drawn.ravel(), labels.ravel(), groups, own.copies.ravel())
        return Sample(*columns, most and most * labels.shape[1])


class JudgingInRounds(Judging):
    """Handles judges under `scope: suite`: it uses people's labels if every output has one, and else the verdicts.

    Equal outputs get one verdict, so rounds repeat a judge's mistakes and cannot average them out.
    """

    def may_decide(self, rule: Rule, metric: Metric) -> bool:
        """Return whether the rule may be decided on repeated rounds of the suite's own cases.

        It may if it has no judge, if judges need no validation, or if people labelled every output.
        """
        takes_its_word = not self.scores.spec.policy.require_validated_judges
        return metric.source not in self.criteria or takes_its_word or self._as_labelled(rule, metric) is not None

    def _values(self, metric: Metric, passed: Floats, grades: Floats) -> Floats:
        if not self.is_rate(metric):
            return grades
        return 1 - passed if self.counts_failures(metric) else passed

    def _as_labelled(self, rule: Rule, metric: Metric, cases: Any = slice(None)) -> tuple[Series, Series | None] | None:
        """Return a rule's scores with people's labels in place of the judge's, and for a comparison the baseline's too.

        The second member is None if the rule is no comparison. The whole result is None if any output lacks a label, or
        if the rule has `max_failures`.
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
