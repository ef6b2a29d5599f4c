"""Judge validation, and the rate that allows for its errors."""

import math
from dataclasses import asdict, replace

import numpy as np
import pyarrow.compute as pc

from sevenlink import stats
from sevenlink.analysis.infer import Fields
from sevenlink.analysis.metrics import kind_of
from sevenlink.analysis.metrics.mean import cap
from sevenlink.analysis.scores import Floats, Indexes, Series, cluster_codes, floats
from sevenlink.core.figures import show_interval
from sevenlink.core.values import count
from sevenlink.records.record import Record
from sevenlink.records.schemas import SCHEMAS
from sevenlink.records.spec import JudgeBar, Metric

_SUBJECTS = {
    "agreement": ("agreement", None),
    "hit_pass": ("the hit rate on people's passes", "pass"),
    "hit_fail": ("the hit rate on people's failures", "fail"),
}


class Validation:
    """One judge's verdicts beside people's labels of the same outputs."""

    def __init__(self, record: Record | None, criterion: str) -> None:
        table = record.table() if record is not None else SCHEMAS["validation"].empty_table()
        table = table.filter(pc.equal(table["criterion"], criterion))
        self.criterion, self.groups = criterion, cluster_codes(table["group_id"])
        self.labels, self.verdicts = floats(table["label"]), floats(table["verdict"])
        self.drawn = sum(table["drawn"].to_pylist())

    def agreement(self, alpha: float, cap: int | None = None) -> stats.Agreement:
        return stats.agreement(self.labels, self.verdicts, alpha, self.groups, cap=cap)

    def assess(self, bar: JudgeBar, alpha: float) -> list[Fields]:
        """This judge's rows of the `judges` record."""
        found = self.agreement(alpha)
        bars = {
            "agreement": bar.min_agreement,
            "hit_pass": bar.min_hit_rate,
            "hit_fail": bar.min_hit_rate,
            "bias": None,
        }
        rows = [{"measure": name, "bar": least, **asdict(getattr(found, name))} for name, least in bars.items()]
        if not len(self.labels):
            state = "unlabelled"
        elif all(row["lower"] >= row["bar"] for row in rows[:3]):
            state = "validated"
        else:
            state = "ruled_out" if any(row["upper"] < row["bar"] for row in rows[:3]) else "undecided"
        rows.append({"measure": "kappa", "estimate": found.kappa})
        if self.groups is not None:
            rows.append({"measure": "per_case_agreement", "estimate": found.per_case_agreement})
        counts = {"labels": len(self.labels), "missing": int(np.isnan(self.verdicts).sum()), "drawn": self.drawn}
        return [{"criterion": self.criterion, "state": state, **counts, **row} for row in rows]

    def needed(self, bar: JudgeBar, alpha: float) -> list[Fields]:
        """For each measure that is short of its bar, the labels that would settle it if the judge goes on as it has."""
        short = [row for row in self.assess(bar, alpha) if row.get("bar") and row["lower"] < row["bar"]]
        return [self._needed(row, alpha) for row in short]

    def _needed(self, row: Fields, alpha: float) -> Fields:
        subject, kind = _SUBJECTS[row["measure"]]
        among = np.ones(len(self.labels), bool) if kind is None else self.labels == (kind == "pass")
        agrees = 1 - abs(self.labels - self.verdicts)[among]
        clears = row["estimate"] is None or row["estimate"] > row["bar"]
        # A missing verdict counts against whichever end is in sight.
        wanted = np.nan_to_num(agrees if clears else 1 - agrees) if len(agrees) else np.ones(1)
        groups = None if self.groups is None or not len(agrees) else self.groups[among]
        size = _labels_needed(wanted, groups, row["bar"] if clears else 1 - row["bar"], alpha)
        more = None if size is None else max(size - len(agrees), 1)
        if more is None and np.isnan(agrees).any():
            text = f"No number of labels would settle {subject} while the judge gives no verdict so often."
        elif more is None:
            text = f"No practical number of labels would settle {subject}: it is too close to its bar."
        else:
            which = f" of outputs that people {kind}" if kind else ""
            end = f"bring {subject} over its bar" if clears else f"rule the judge out on {subject}"
            text = f"About {count(more, 'more label')}{which} would {end}, if it goes on as it has."
            if kind and len(agrees):
                text += f" A sample of about {math.ceil(more / among.mean()):,} would hold that many."
        return {"measure": row["measure"], "label": kind, "more": more, "text": text}

    def adjusted(self, metric: Metric, series: Series, alpha: float) -> stats.Interval:
        """The rate that people would give, if the judge's errors carry over from the labelled outputs."""
        q, s, f = self.ingredients(metric, series, alpha)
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

    def ingredients(self, metric: Metric, series: Series, alpha: float) -> tuple[stats.Interval, ...]:
        """The judge's pass rate in this run, on outputs that people passed, and on those that they failed."""
        most = cap(metric, series)
        if most and self.groups is not None and np.bincount(self.groups).max() > most:
            most = None  # the cap is on cases, and a case can have many labelled outputs
        found = self.agreement(alpha / 3, most)
        hit = found.hit_fail
        opposite = [None if value is None else 1 - value for value in (hit.estimate, hit.upper, hit.lower)]
        lenient = replace(hit, estimate=opposite[0], lower=opposite[1], upper=opposite[2])
        return kind_of(metric).interval(series.take(series.eligible), alpha / 3), found.hit_pass, lenient


def _labels_needed(wanted: Floats, groups: Indexes | None, threshold: float, alpha: float) -> int | None:
    """How many labels like these bring the share of ones over the threshold, with 80% power."""
    if groups is None:
        return stats.cases_needed(threshold, float(wanted.mean()), alpha)
    codes = np.unique(groups, return_inverse=True)[1]
    means = np.asarray(np.bincount(codes, wanted) / np.bincount(codes))
    clusters = stats.units_needed(means, (0, 1), threshold, alpha)
    return clusters and math.ceil(clusters * len(wanted) / len(means))
