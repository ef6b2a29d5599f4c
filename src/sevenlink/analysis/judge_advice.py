"""Advises how to settle a rule that allows for a judge's errors: more labels, more cases, or labels from new groups.

The figures assume that the estimate holds, and that an interval narrows with the square root of the evidence.
"""

import math
import shlex
from typing import Any

import numpy as np
from scipy.special import ndtri

from sevenlink import stats
from sevenlink.analysis.infer import Fields, estimate, series_for
from sevenlink.analysis.judge_methods import Judging, Method
from sevenlink.core.display import count
from sevenlink.records.metrics import Metric
from sevenlink.stats.planning import LARGEST_SUITE, POWER
from sevenlink.vocabulary import State

Advice = tuple[str, str]
_FIRST_SAMPLE = 100


def labelling(criterion: str, size: int = 200, file: str = "labels.csv") -> str:
    """Return instructions, with the commands, for labelling a sample of outputs and validating the judge on it.

    `size` is the number of outputs to sample, and `file` the name of the file that people fill in.
    """
    which = f"--criterion {shlex.quote(criterion)}"
    return (
        f"sevenlink labels export RUN {which} --sample {size} --out {file}, have people fill it in, "
        f"then sevenlink labels import {file} --run RUN {which}, and sevenlink judges validate RUN {which}"
    )


def assumptions(decisions: list[Fields]) -> str:
    """Return sentences, for the end of a headline, that say what the decisions assume about judges, or "".

    If there are several rules, each sentence names the rules that it applies to. Rules under manual review are left
    out.
    """
    rules: dict[str, dict[str, None]] = {}
    for decision in decisions:
        if decision["assumption"] and decision["state"] != State.MANUAL_REVIEW:
            rules.setdefault(decision["assumption"], {})[decision["rule"]] = None
    if len({decision["rule"] for decision in decisions}) == 1:
        return "".join(f" {text}" for text in rules)
    return "".join(f" For {', '.join(names)}, {text[0].lower()}{text[1:]}" for text, names in rules.items())


def _rounded(size: float) -> int:
    """Round a size up to two significant digits, because the estimate is no more exact than that."""
    step = 10 ** max(len(str(math.ceil(size))) - 2, 0)
    return int(math.ceil(size / step) * step)


class JudgeAdvice:
    """Advises how many more labels or cases an undecided rule needs, if its interval allows for a judge's errors.

    The rule's estimate must be within its limits.
    """

    def __init__(self, judging: Judging, metric: Metric, cases: Any, decision: Fields, name: str) -> None:
        self.judging, self.metric, self.cases, self.decision, self.name = judging, metric, cases, decision, name
        self.alpha, self.value = judging.scores.spec.alpha, decision["estimate"]
        self.series = series_for(metric, judging.scores.series(metric.source).take(cases))
        ends = [
            (side, decision[limit])
            for side, limit in (("lower", "min"), ("upper", "max"))
            if decision[limit] is not None
        ]
        self.side, self.limit = min(ends, key=lambda end: abs(self.value - end[1]) - self._reach(decision, end[0]))
        # For 80% power, an interval may reach only this share of the way to the limit.
        self.share = float(ndtri(self.alpha) / (ndtri(self.alpha) - ndtri(POWER)))
        self.room = self.share * abs(self.value - self.limit)

    def _reach(self, found: Fields | stats.Interval, side: str | None = None) -> float:
        """Return the distance from an interval's estimate to one of its bounds.

        `found` is the interval, or fields that hold one. `side` is "lower" or "upper". By default it is `self.side`,
        the bound that is furthest from meeting the rule's limit.
        """
        fields = found if isinstance(found, dict) else vars(found)
        return float(abs(fields[side or self.side] - (fields["estimate"] or 0.0)))

    def advise(self, method: Method) -> Advice:
        if self.room <= 0:
            return self._too_close()
        return self._for_difference() if method == Method.DIFFERENCE else self._for_mean(method)

    def _would_pass(self, what: str) -> str:
        return f"If the estimate holds, about {what} would pass {self.name} with 80% power."

    def _too_close(self) -> Advice:
        why = "the estimate is too close to its limit. Improve the system, or reconsider the limit."
        return "change", f"No practical number of labels or cases would settle {self.name}: {why}"

    def _add_cases(self, factor: float, why: str, then: str) -> Advice:
        have, is_grouped = self.decision["units"], self.decision["unit"] == "cluster"
        size = max(have * factor, have + 1)
        if size > LARGEST_SUITE:
            return self._too_close()
        what = f"{count(_rounded(size), 'group' if is_grouped else 'case')}{then}"
        start = "Add cases in new groups" if is_grouped else "Add cases"
        return (
            "cases",
            f"{start}: {why} {self._would_pass(what)} There are {have:,}.",
        )

    def _for_mean(self, method: Method) -> Advice:
        source, eligible = self.metric.source, np.zeros(self.judging.scores.cases, bool)
        eligible[self.cases] = self.series.eligible
        sample = self.judging.samples[source] if method in (Method.OWN_LABELS, Method.LABELS_ALONE) else None
        slots = int(eligible.sum()) * self.series.values.shape[1]
        blank = sample.distinct(sample.drawn & np.isnan(sample.passed) & eligible[:, None]) if sample else 0
        if blank:
            fill = f"See: sevenlink labels status RUN --criterion {shlex.quote(source)}"
            return (
                "labels",
                f"Finish the sample: {count(blank, 'drawn output')} without a label count against {self.name}. {fill}",
            )
        lost = int((~sample.is_shown & np.isnan(sample.passed))[eligible].sum()) if sample else 0
        if lost / slots >= self.room / 2:
            why = f"{self.name} has {count(lost, 'output')} missing, which no label can make up for"
            return "infrastructure", f"Look at your infrastructure: {why}. See: sevenlink inspect RUN --missing"
        with_all = self._reach_with_all_labels(slots) + lost / slots
        if sample:
            outputs, have = (sample.distinct(among & eligible[:, None]) for among in (sample.is_shown, sample.drawn))
            now, labelled = self._reach(self.decision), have
        else:  # a sample of this run would replace the error rates that were measured on other outputs
            outputs, have, labelled = slots, 0, max(min(_FIRST_SAMPLE, slots // 2), 1)
            now = self._reach_with_own_labels(labelled, slots, with_all)
        if with_all >= self.room or labelled >= outputs:
            all_needed = (max(with_all, now if labelled >= outputs else 0) / self.room) ** 2
            if labelled < outputs and with_all < self.room / self.share:
                rest = (
                    f"the other {count(outputs - have, 'output')} could pass {self.name}, but with less than 80% power"
                )
                return self._add_cases(all_needed, f"labels for {rest}.", ", all labelled,")
            only = " Only labels from new groups can help." if self.series.groups is not None else ""
            return self._add_cases(
                all_needed, f"labels for all of this run's outputs would not be enough.{only}", ", all labelled,"
            )
        # The squared reach is its value with all labels, plus a part proportional to 1 / labels - 1 / outputs.
        slope = max(now**2 - with_all**2, 1e-12) / (1 / max(labelled, 1) - 1 / outputs)
        size = 1 / ((self.room**2 - with_all**2) / slope + 1 / outputs)
        if 2 * size >= outputs:  # the labels are then used alone
            size = max(size, outputs * (with_all / self.room) ** 2)
        more = min(_rounded(max(size - have, 10 if sample else labelled / 2)), outputs - have)
        # A sample is drawn from the whole run, of which the rule may have only a part.
        whole = math.ceil(more * self.judging.scores.series(source).eligible.sum() / eligible.sum())
        what = count(more, "more label") if sample else f"{count(more, 'label')} of this run's own outputs"
        steps = labelling(source, whole, "more-labels.csv")
        return (
            "labels",
            f"Add labels. {self._would_pass(what)} Run {steps}",
        )

    def _reach_of_rate(self, size: int) -> float:
        passes = round(min(max(self.value, 0.0), 1.0) * size)
        return self._reach(stats.rate(passes, 0, size, self.alpha))

    def _reach_with_all_labels(self, slots: int) -> float:
        """Predict the distance from the estimate to the bound if people labelled all `slots` outputs of the rule.

        This assumes that people's labels vary between cases and clusters as the judge's verdicts do.
        """
        complete = self.series.take(self.series.complete)
        as_judged = estimate(self.metric, complete, self.alpha)
        if as_judged.get("estimate") is None:
            return self._reach(self.decision)
        reach = self._reach(as_judged) * math.sqrt(as_judged["eligible"] / self.decision["eligible"])
        if not self.series.binary:
            return reach
        if self.series.groups is None and slots == self.decision["eligible"]:
            return self._reach_of_rate(slots)
        return max(reach, self._reach_of_rate(slots))

    def _reach_with_own_labels(self, labels: int, slots: int, with_all: float) -> float:
        """Predict the distance from the estimate to the bound if people labelled only a sample of the rule's outputs.

        `labels` is the size of the sample, and `slots` is the number of all outputs. `with_all` is the distance if
        people labelled every output. Labelling only a sample adds variance. The better the judge's verdicts predict
        people's labels, the less it adds.
        """
        hits = self.judging.validations[self.metric.source].agreement(self.alpha)
        # A few labels can miss some of the judge's errors, so the hit rates are taken at their lower bounds.
        p, s, f = self.value, hits.hit_pass.lower or 0.0, 1 - (hits.hit_fail.lower or 0.0)
        p = 1 - p if self.judging.counts_failures(self.metric) else p
        q = p * s + (1 - p) * f
        explained = p * (1 - p) * (s - f) ** 2 / (q * (1 - q)) if 0 < q < 1 else 0.0
        alone = self._reach_of_rate(labels) ** 2 - self._reach_of_rate(slots) ** 2
        return math.sqrt(with_all**2 + max(alone, 0.0) * (1 - explained))

    def _for_difference(self) -> Advice:
        judged, *hits = self.judging.difference(self.metric, self.cases, self.alpha)
        validation, sign = self.judging.validations[self.metric.source], 1 if self.side == "lower" else -1
        best, least = (sum(getattr(hit, name) or 0.0 for hit in hits) - 1 for name in ("estimate", "lower"))
        gain, limit, reach = sign * (judged.estimate or 0.0), sign * self.limit, self._reach(judged) / self.share

        def factor(shrinkage: float) -> float:
            """Return the factor by which the number of cases must grow for the rule to pass, or infinity.

            `shrinkage` is the least share of a true difference that the judge still measures despite its errors.
            """
            room = gain - (limit * shrinkage if limit < 0 else limit)
            return (reach / room) ** 2 if room > 0 and shrinkage > 0 else math.inf

        def labels(shrinkage: float) -> int:
            return _rounded(
                len(validation.labels) * max(((best - least) / self.share / (best - shrinkage)) ** 2 - 1, 0.1)
            )

        new = " from new groups" if validation.is_grouped else ""
        if factor(best) < 1 and limit < 0:
            needed = max((gain - reach) / limit, 0.05)
            if needed < best and (more := labels(needed)) <= self.decision["eligible"]:
                what = self._would_pass(count(more, "more label") + new)
                steps = labelling(self.metric.source, more, "more-labels.csv")
                return (
                    "labels",
                    f"Add labels, to narrow the doubt about the judge's errors. {what} Run {steps}",
                )
        why = "a judge's errors shrink a difference, and labels alone would not make up for it."
        halfway = (best + max(least, gain / limit if limit < 0 else 0.0, 0.0)) / 2
        if factor(least) <= 2 * factor(halfway) or halfway >= best:
            return self._add_cases(factor(least), why, "")
        return self._add_cases(factor(halfway), why, f" and {count(labels(halfway), 'more label')}{new}")
