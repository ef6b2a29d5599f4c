"""Validates a judge against people's labels, and corrects a pass rate for the errors that were measured."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from sevenlink import stats
from sevenlink.analysis.infer import Fields
from sevenlink.analysis.metric_kinds import cap, kind_of
from sevenlink.analysis.scores import Floats, Indexes, Labelled, Scores, Series, cluster_codes, floats
from sevenlink.core.display import count, show_interval
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import JudgeBar
from sevenlink.records.record import Record
from sevenlink.records.schemas import SCHEMAS
from sevenlink.stats.judges import CARRIED, Verdicts, carried
from sevenlink.stats.means import observed_units

# The check on later labels gets this share of alpha. It often compares a few labels with many, where `unlike_hit_rate`
# errs more often than its alpha says, and a false alarm ends a validation for all later runs.
FOR_LATER_LABELS = 1 / 8

_SUBJECTS = {
    "agreement": ("agreement", None),
    "hit_pass": ("the hit rate on people's passes", "pass"),
    "hit_fail": ("the hit rate on people's failures", "fail"),
}


class Validation:
    """Compares one judge's verdicts with people's labels of the same outputs."""

    def __init__(self, record: Record | None, criterion: str) -> None:
        table = record.table() if record is not None else SCHEMAS["validation"].empty_table()
        table = table.filter(pc.equal(table["criterion"], criterion))
        self.criterion, self.groups = criterion, cluster_codes(table["group_id"])
        self.labels, self.verdicts = floats(table["label"]), floats(table["verdict"])
        self._table = table
        self.counts = {
            "labels": len(table),
            "missing": table["verdict"].null_count,
            "drawn": sum(table["drawn"].to_pylist()),
        }
        self._counted = np.ones(len(table), bool)
        self.is_grouped, self.is_pairwise = self.groups is not None, table["label_score"].null_count < len(table)
        if self.is_pairwise:  # a pair passes if people prefer the run's output; pairs that they call a tie are left out
            preferred, scored = floats(table["label_score"]), floats(table["verdict_score"])
            groups, decisive = np.arange(len(table)) if self.groups is None else self.groups, abs(preferred - 0.5) > 0
            self.labels, self.verdicts = preferred[decisive], scored[decisive]
            self.groups, self._counted = groups[decisive] if decisive.any() else None, decisive

    def agreement(self, alpha: float, cap: int | None = None) -> stats.Agreement:
        return stats.agreement(self.labels, self.verdicts, alpha, self.groups, cap=cap)

    def assess(self, bar: JudgeBar, alpha: float) -> list[Fields]:
        """Return a row for each measure of the judge's agreement with people, such as its hit rates, bias and kappa.

        Every row has the judge's state. It is validated if the lower bounds of the agreement and both hit rates reach
        the minimums in `bar`, ruled_out if an upper bound is below its minimum, unlabelled if there are no labels, and
        otherwise undecided.
        """
        found = self.agreement(alpha)
        bars = {
            "agreement": bar.min_agreement,
            "hit_pass": bar.min_hit_rate,
            "hit_fail": bar.min_hit_rate,
            "bias": None,
        }
        rows = [{"measure": name, "bar": least, **asdict(getattr(found, name))} for name, least in bars.items()]
        if not self.counts["labels"]:
            state = "unlabelled"
        elif all(row["lower"] >= row["bar"] for row in rows[:3]):
            state = "validated"
        else:
            state = "ruled_out" if any(row["upper"] < row["bar"] for row in rows[:3]) else "undecided"
        rows.append({"measure": "kappa", "estimate": found.kappa})
        if self.is_grouped:
            rows.append({"measure": "per_case_agreement", "estimate": found.per_case_agreement})
        return [{"criterion": self.criterion, "state": state, **self.counts, **row} for row in rows]

    def needed(self, bar: JudgeBar, alpha: float) -> list[Fields]:
        """Return a row for each measure of the judge whose lower bound is below `bar`, with the labels that it needs.

        `more` estimates how many more labels would validate the judge on that measure or rule it out, and is None if no
        practical number would. `text` says so in words. The judge is assumed to go on agreeing with people as it has.
        """
        short = [row for row in self.assess(bar, alpha) if row.get("bar") and row["lower"] < row["bar"]]
        return [self._needed(row, alpha) for row in short]

    def _needed(self, row: Fields, alpha: float) -> Fields:
        subject, kind = _SUBJECTS[row["measure"]]
        among = np.ones(len(self.labels), bool) if kind is None else self.labels == (kind == "pass")
        agrees = 1 - abs(self.labels - self.verdicts)[among]
        clears = row["estimate"] is None or row["estimate"] > row["bar"]
        # A missing verdict counts against the expected outcome, whether that is to validate or to rule out the judge.
        wanted = np.nan_to_num(agrees if clears else 1 - agrees) if len(agrees) else np.ones(1)
        groups = None if self.groups is None or not len(agrees) else self.groups[among]
        size = _labels_needed(wanted, groups, row["bar"] if clears else 1 - row["bar"], alpha)
        more = None if size is None else max(size - len(agrees), 1)
        units = len(np.unique(groups)) if groups is not None and self.is_grouped else 0
        new_groups = math.ceil(more * units / len(agrees)) if more and units else None
        # Only new groups can help if the present groups would be too few even with perfect further labels.
        only_new = bool(units) and stats.best_case(units, alpha) < (row["bar"] if clears else 1 - row["bar"])
        if more is None and np.isnan(agrees).any():
            text = f"No number of labels would settle {subject} while the judge gives no verdict so often."
        elif more is None:
            text = f"No practical number of labels would settle {subject}: it is too close to its bar."
        else:
            which = f" of outputs that people {kind}" if kind else ""
            if kind and self.is_pairwise:
                which = f" of pairs in which people prefer {'the run' if kind == 'pass' else 'the baseline'}"
            if new_groups:
                which += f", from {count(new_groups, 'new group')},"
            end = f"bring {subject} over its bar" if clears else f"rule the judge out on {subject}"
            text = f"About {count(more, 'more label')}{which} would {end}, if it goes on as it has."
            if only_new:
                text += f" Only labels from new groups can help: {count(units, 'group')} cannot show it."
            elif kind and len(agrees) and not new_groups:
                text += f" A sample of about {math.ceil(more / among.mean()):,} would hold that many."
        return {
            "measure": row["measure"],
            "label": kind,
            "more": more,
            "new_groups": new_groups,
            "only_new_groups": only_new,
            "text": text,
        }

    def adjusted(self, metric: Metric, series: Series, alpha: float) -> stats.Interval:
        """Return the interval of the pass rate corrected for the judge's errors, as version 1 of the decide link did.

        `series` holds the judge's verdicts on the run. Three rates are bounded, each at a third of alpha: the judge's
        pass rate on the run, and its two error rates. Raise `Refusal` if the three contradict each other, so that no
        true pass rate fits them.
        """
        q, s, f = self._pass_rates(metric, series, alpha)
        # No rate of good outputs gives a q outside f..s. Clipping to 0 or 1 would pass that off as certainty.
        for side, beyond, limit in (
            ("more than the share of people's passes", (q.lower or 0) > (s.upper or 0), s),
            ("less than the share of people's failures", (q.upper or 0) < (f.lower or 0), f),
        ):
            if beyond:
                raise stats.Refusal(
                    "judge_errors_differ",
                    f"The judge of {self.criterion} passes {show_interval(q.lower, q.upper)} of these outputs, {side} "
                    f"that it passed, {show_interval(limit.lower, limit.upper)}. Its measured errors do not hold here.",
                )
        return stats.judge_adjusted(q, s, f)

    def carried(self, metric: Metric, series: Series, alpha: float) -> stats.Interval:
        """Return the interval of the pass rate that people would give these eligible cases.

        `series` holds the judge's verdicts on them. The interval assumes that the judge errs on these cases as it did
        on the labelled outputs. Raise `Refusal` if no true pass rate could give the judged one with those errors.
        """
        passed = series._replace(values=series.passed, bounds=(0, 1), binary=True)
        # `adjusted` gives the same estimate, and refuses a rate that the measured errors surely cannot explain.
        estimate = self.adjusted(metric.model_copy(update={"type": "mean"}), passed, alpha).estimate
        run = Verdicts(series.passed, series.groups, cap(metric, series))
        labelled = Verdicts(self.verdicts[:, None], self.groups, self.cap_for(metric, series))
        lower, upper = carried(run, labelled, self.labels, alpha)
        if lower is None or upper is None:
            raise stats.Refusal(
                "judge_errors_differ",
                f"The judge of {self.criterion} passes {'more' if lower is None else 'fewer'} of these outputs than "
                "any share of good ones would explain. Its measured errors do not hold here.",
            )
        return stats.Interval(estimate, lower, upper, CARRIED)

    def check_errs_alike(self, new_outputs: Record, alpha: float) -> None:
        """Raise `Refusal` if the judge's error rates surely differ between new outputs and other labelled ones.

        `new_outputs` lists the candidate's outputs that differ from the baseline's.
        """
        new = new_outputs.table().filter(pc.field("criterion") == self.criterion)["content"]
        unlike = self.unlike(self._among(new.combine_chunks()), alpha)
        if unlike:
            measure, changed, other = unlike
            raise stats.Refusal(
                "judge_errs_unlike",
                f"The judge of {self.criterion} does not err alike on both systems: {_SUBJECTS[measure][0]} is "
                f"{changed:.2f} on outputs that differ from the baseline's, and {other:.2f} on "
                "the other labelled ones. Mend its rubric, or decide a `min` or `max` on people's labels.",
            )

    def _among(self, contents: Any) -> NDArray[np.bool_]:
        return np.asarray(floats(pc.is_in(self._table["content"], contents)) == 1)

    def unlike(self, rows: NDArray[np.bool_], alpha: float) -> tuple[str, float, float] | None:
        """Find a hit rate of the judge that surely differs between the labelled outputs in `rows` and the others.

        A hit rate is how often the judge agrees on the outputs that people passed, or failed. Return its name, its
        value in `rows` and its value on the others, or None if neither differs.
        """
        return unlike_hit_rate(self.labels, self.verdicts, self.groups, rows[self._counted], alpha)

    def check_holds_here(self, labelled: Labelled, judged: Series, alpha: float) -> None:
        """Raise `Refusal` if people's labels of this run show that the judge errs differently here than when validated.

        `labelled` holds people's labels of this run, and `judged` holds the judge's verdicts on it. Many old labels
        could hide a few new ones, so three sets of labels are tested separately:

        - all labels of this run;
        - this run's labels that are not part of the validation;
        - this run's most recent labels.

        Each test compares the judge's error rates on that set with its rates on the validation's other labels. An
        output on which people disagree counts as an error of the judge. Otherwise disputing a label could remove a
        refusal.
        """
        labels, verdicts = (labelled.scores, judged.values) if self.is_pairwise else (labelled.passed, judged.passed)
        is_unsettled = np.isnan(labels)
        labels = np.where(is_unsettled, 1 - verdicts.ravel()[labelled.slots], labels)
        usable = np.zeros(len(labels), bool)
        usable[np.unique(labelled.contents.to_pylist(), return_index=True)[1]] = True  # a copy is no further evidence
        usable &= abs(labels - 0.5) > 0
        cases = labelled.slots // verdicts.shape[1]
        clusters = cases if judged.groups is None else judged.groups[cases]
        is_clustered = self.groups is not None or judged.groups is not None or verdicts.shape[1] > 1
        earlier = np.arange(len(self.labels)) if self.groups is None else self.groups
        is_unseen = floats(pc.is_in(labelled.contents, self._table["content"].combine_chunks())) == 0
        for here in (usable, usable & is_unseen, usable & labelled.is_newest):
            rest = ~self._among(labelled.contents.filter(here))[self._counted]
            unlike = unlike_hit_rate(
                np.concatenate([labels[here], self.labels[rest]]),
                np.concatenate([verdicts.ravel()[labelled.slots[here]], self.verdicts[rest]]),
                np.concatenate([clusters[here], earlier[rest] + len(verdicts) * 2]) if is_clustered else None,
                np.arange(here.sum() + rest.sum()) < here.sum(),
                alpha / 3,
            )
            if unlike:
                measure, own, other = unlike
                disputed = count(int((here & is_unsettled).sum()), "output")
                settle = f" People disagree on {disputed}, taken here as its errors." * bool(is_unsettled[here].any())
                raise stats.Refusal(
                    "judge_errors_differ",
                    f"People's labels of this run contradict the measured errors of the judge of {self.criterion}: "
                    f"{_SUBJECTS[measure][0]} is {own:.2f} on {count(int(here.sum()), 'labelled output')} here, and "
                    f"{other:.2f} on the others.{settle}",
                )

    def cap_for(self, metric: Metric, series: Series) -> int | None:
        """Return the metric's `max_group_size`, so that labelled outputs get the same weighting as the run's cases.

        The result is None if the run's scores (`series`) have no clusters, or if the metric gives clusters equal
        weight. It is also None if a cluster has more labelled outputs than `max_group_size`. That can happen because
        one case can have many labelled outputs.
        """
        most = cap(metric, series)
        return None if most and self.groups is not None and np.bincount(self.groups).max() > most else most

    def _pass_rates(self, metric: Metric, series: Series, alpha: float) -> tuple[stats.Interval, ...]:
        """Return three intervals of the judge's pass rate, each at a third of alpha.

        They are for this run, for the outputs that people passed, and for the outputs that people failed.
        """
        found = self.agreement(alpha / 3, self.cap_for(metric, series))
        judged = kind_of(metric).interval(series.take(series.eligible), alpha / 3)
        return judged, found.hit_pass, found.hit_fail.complement()


def unlike_hit_rate(
    labels: Floats, verdicts: Floats, groups: Indexes | None, is_new: NDArray[np.bool_], alpha: float
) -> tuple[str, float, float] | None:
    """Find a hit rate of the judge that surely differs between the outputs marked `is_new` and the rest.

    For each output, `labels` holds people's verdict, `verdicts` the judge's, and `groups` its cluster. A hit rate is
    how often the judge agrees on the outputs that people passed ("hit_pass") or failed ("hit_fail"). Return its name,
    its value on the new outputs and its value on the rest, or None if neither differs.
    """
    if is_new.all() or not is_new.any():
        return None
    # Two equally wide intervals at this level are apart as often as a test at half of alpha rejects.
    level = float(ndtr(ndtri(alpha / 2) / math.sqrt(2)))
    sides = [
        stats.agreement(labels[rows], verdicts[rows], level, None if groups is None else groups[rows])
        for rows in (is_new, ~is_new)
    ]
    for measure in ("hit_fail", "hit_pass"):
        changed, other = (getattr(side, measure) for side in sides)
        if changed.upper < other.lower or other.upper < changed.lower:
            return measure, changed.estimate, other.estimate
    return None


def consistency(scores: Scores, criterion: str) -> list[Fields]:
    """Return rows that say how well a pairwise judge agrees with itself when the two outputs swap places.

    They hold the intervals of how often both orders agree, how often the output shown first wins both times, and the
    mean advantage of being shown first. The list is empty if no pair was judged in both orders.
    """
    table = scores.records["orders"].table() if "orders" in scores.records else SCHEMAS["orders"].empty_table()
    table = table.filter(pc.equal(table["criterion"], criterion))
    gap = floats(table["shown_first"]) - floats(table["shown_second"])
    judged = ~np.isnan(gap)
    if not judged.any():
        return []
    cases = np.arange(scores.cases) if scores.groups is None else scores.groups
    is_plain = scores.groups is None and len(gap) == scores.cases
    groups, gap = None if is_plain else np.repeat(cases, len(gap) // scores.cases)[judged], gap[judged, None]
    found = {
        "consistency": stats.mean(1.0 * (gap == 0), (0, 1), scores.spec.alpha, binary=True, groups=groups),
        "first_both_times": stats.mean(1.0 * (gap == 1), (0, 1), scores.spec.alpha, binary=True, groups=groups),
        "position_bias": stats.mean(gap, (-1, 1), scores.spec.alpha, groups=groups),
    }
    return [{"measure": name, **asdict(interval)} for name, interval in found.items()]


def _labels_needed(wanted: Floats, groups: Indexes | None, threshold: float, alpha: float) -> int | None:
    """Estimate how many labels would show, with 80% power, that the mean of `wanted` reaches `threshold`.

    `wanted` has a value from 0 to 1 for each label so far, such as whether the judge agreed with it, and `groups` gives
    each one's cluster. The number includes the labels so far. The result is None if no practical number would.
    """
    if groups is None:
        return stats.cases_needed(threshold, float(wanted.mean()), alpha)
    means = observed_units(wanted, groups)
    clusters = stats.units_needed(means, (0, 1), threshold, alpha)
    return clusters and math.ceil(clusters * len(wanted) / len(means))
