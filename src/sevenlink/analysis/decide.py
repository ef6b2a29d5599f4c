"""Decides whether each rule passes, fails or is undecided, by comparing its interval with its limits.

A rule whose result cannot be trusted goes to a person; `review.py` finds the reasons. An interval's state comes from
`vocabulary.state_of`.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from sevenlink.analysis.compare import Pairs
from sevenlink.analysis.feasibility import is_kept_from_passing
from sevenlink.analysis.infer import NO_BOUND_IN_ROUNDS, Fields, estimate, number_of, series_for
from sevenlink.analysis.judge_methods import Judging, JudgingInRounds
from sevenlink.analysis.review import doubt_about, doubt_about_lost_cases, refusal_to_decide
from sevenlink.analysis.scores import Scores, Series
from sevenlink.analysis.selection import cases_of, parts_of, selected
from sevenlink.core.display import clip, count, show_interval
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Rule
from sevenlink.records.spec import BaselineReview
from sevenlink.records.where import show_where
from sevenlink.vocabulary import (
    BASELINE_NOT_RUN,
    COUNTS,
    DOUBT,
    DRIFT,
    MISSING_CASES,
    STOPPED_EARLY,
    SUITE_EDITED,
    WORSE_THAN_BASELINE,
    State,
    is_surely_worse,
    state_of,
)

_JUDGED_IN_ROUNDS = "Rounds would repeat the judge's mistakes, so this interval is about traffic."

_OWED_TO_SIZE = ("interval_too_wide", "missing_cases", "no_eligible_cases")


def _verdict(state: State, reason: str, message: str) -> Fields:
    return {"state": state, "reason": reason, "message": message}


def _on_earlier_suite(review: BaselineReview) -> Fields:
    """Return the extra MANUAL_REVIEW decision for a change that edits the suite and does not pass the old suite.

    The old suite is the one at the merge base in git. `review` says what was edited, and which of the old rules are
    unmet.
    """
    edited = clip(", ".join(review.edited), 300)
    message = (
        f"Both the system and the suite changed ({edited}), and the candidate does not pass the suite as it "
        f"was at the merge base. {' '.join(review.unmet)}"
    )
    row = {"rule": "merge-base-suite", "kind": "earlier_suite", "harm": SUITE_EDITED}
    return row | _verdict(State.MANUAL_REVIEW, SUITE_EDITED, message)


class Decider:
    """Decides every rule of the policy on the scores of one run."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.spec, self.policy = scores, scores.spec, scores.spec.policy
        self.metrics = self.spec.all_metrics()
        self.judging = (JudgingInRounds if self.spec.rounds else Judging)(scores, lambda: self.pairs)
        self.judges = self.judging.measures

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.scores)

    @cached_property
    def _inferred(self) -> dict[tuple[bool, str], Fields]:
        names = [name for name in ("infer", "compare") if name in self.scores.records]
        rows = [(name, row) for name in names for row in self.scores.records[name].dicts()]
        return {(name == "compare", row["id"]): row for name, row in rows if row["slice"] is None}

    @cached_property
    def _about_traffic(self) -> "Decider":
        return Decider(self.scores.about_traffic)

    def for_rule(self, rule: Rule, metric: Metric) -> "Decider":
        """Return the `Decider` that has the right scores for this rule. Normally that is `self`.

        Under `scope: suite`, a run may add extra rounds of calls. Some kinds of metric cannot use those rounds, and
        neither can some rules on a judge. Such a rule gets a decider that reads only the suite's usual replicates, as
        under `scope: traffic`. A rule with `max_failures` always gets `self`, because a failure in any round counts.
        """
        if not isinstance(self.judging, JudgingInRounds) or rule.max_failures is not None:
            return self
        return self if metric.form.in_rounds and self.judging.may_decide(rule, metric) else self._about_traffic

    def sides(self, rule: Rule, metric: Metric, cases: Any) -> tuple[Series, Series | None]:
        """Return the candidate's scores and the baseline's scores for a rule's `cases`.

        For a comparison rule, both hold only the cases that pair with a case of the baseline. For any other rule, the
        first holds all of `cases` and the second is None. The same goes if the baseline did not measure the metric.
        """
        paired = self.pairs.sides(metric, cases) if rule.kind else None
        return paired[:2] if paired else (series_for(metric, self.scores.series(metric.source).take(cases)), None)

    def decisions(self) -> Iterator[Fields]:
        """Yield the rows of the decide record: one for each rule, or for each of its slices or classes.

        One more row asks for a review if the change edits the suite and does not pass the suite as it was before.
        """
        for rule in self.policy.rules:
            kind = rule.kind or ("max_failures" if rule.max_failures is not None else "threshold")
            for label, fields in self._decide_parts(rule):
                yield fields | {"rule": rule.id, "metric": rule.metric, "slice": label, "kind": kind}
        if self.spec.baseline_review.unmet:
            yield _on_earlier_suite(self.spec.baseline_review)

    def _decide_parts(self, rule: Rule) -> Iterator[tuple[str | None, Fields]]:
        """Yield the label and the decision of each slice or class of the rule.

        The label is None for a rule on all cases. The decision on the interval comes first. Later checks can override
        it: for drift since the first baseline, for an early stop, and for reasons to ask a person.
        """
        if not rule.metric:
            yield None, self._with_review_and_limits(rule, {})
            return
        parts = self._without_added_slices(rule, parts_of(self.scores, rule))
        whole = cases_of(self.scores.whole, rule) if self.spec.early_analysis else None
        for label, (metric, cases) in parts.items():
            decider = self.for_rule(rule, metric)
            fields = decider._decide(rule, metric, cases, len(parts))
            if fields["state"] != State.FAIL:
                fields |= decider._drift(rule, metric, cases, len(parts))
            if decider is not self:
                fields["message"] += f" {_JUDGED_IN_ROUNDS if metric.form.in_rounds else NO_BOUND_IN_ROUNDS}"
            if whole:
                fields = at_early_stop(self.scores, rule, cases, whole[label], fields)
            doubted = (
                self._doubted(rule, metric, fields)
                or decider._undrawn(rule, metric, cases, len(parts), fields)
                or decider._lost_cases(rule, metric, cases, fields)
            )
            fields = self._with_review_and_limits(rule, fields | doubted)
            if self.scores.version > 2:
                fields["harm"] = decider._harm(rule, metric, cases, len(parts), fields, is_doubted=bool(doubted))
            yield label, fields

    def _with_review_and_limits(self, rule: Rule, fields: Fields) -> Fields:
        """Apply the rule's `requires_manual_review` and `where` to the decision `fields`, in place, and return them.

        With `requires_manual_review`, the state becomes MANUAL_REVIEW. Each `where` of the rule or its evaluator adds
        "Only for cases where ..." to the message.
        """
        if rule.requires_manual_review:
            fields |= _verdict(State.MANUAL_REVIEW, "review_required", "The rule asks for a person.")
        for where in self.spec.limits_on(rule):
            limit = f"Only for cases where {show_where(where)}."
            if limit not in fields["message"]:
                fields["message"] += f" {limit}"
        return fields

    def _without_added_slices(self, rule: Rule, parts: Any) -> Any:
        """Return `parts` without the slices or classes that are new since the baseline.

        `parts` maps the label of each slice or class to its metric and cases. A part is new if it has cases, but none
        of them pairs with a case of the baseline. Only a comparison rule with `each` drops such parts.

        Nothing is dropped if every part is new, or if only some of the cases have run (an interim analysis). Nothing is
        dropped for older runs either, whose `Baseline.pairing` is 1.
        """
        if not (rule.kind and rule.each and self.spec.baseline and self.pairs.allows_added) or self.spec.early_analysis:
            return parts

        def is_new(metric: Metric, cases: Any) -> bool:
            sides = self.pairs.sides(metric, cases)
            return bool(sides and not len(sides[2]) and len(self.pairs.is_added(cases)))

        return {label: part for label, part in parts.items() if not is_new(*part)} or parts

    @cached_property
    def _anchor_pairs(self) -> Pairs | None:
        anchor, baseline = (self.scores.records.get(name) for name in ("anchor", "baseline"))
        is_another = anchor is not None and baseline is not None and anchor.sha256 != baseline.sha256
        return Pairs(self.scores, "anchor") if is_another else None

    def _drift(self, rule: Rule, metric: Metric, cases: Any, fan_out: int) -> Fields:
        """Return the fields of a FAIL if a comparison rule fails against the anchor, and otherwise an empty dict.

        The anchor is the first run in the chain of baselines, so this catches small losses that add up. Alpha is
        divided by `fan_out`, the number of slices or classes that the rule decides on.
        """
        if not rule.kind or self._anchor_pairs is None:
            return {}
        change = self._anchor_pairs.compare(metric, cases, self.spec.alpha / fan_out)
        least, most = rule.limits(self.spec.lower_is_better(metric))
        if change.get("refusal") or state_of(change["lower"], change["upper"], least, most) != State.FAIL:
            return {}
        _, beyond = self._explain(rule, metric, State.FAIL, change | {"min": least, "max": most})
        message = f"Small losses have added up since the anchor, the first run in this chain of baselines. {beyond}"
        return dict.fromkeys(("observed_lower", "observed_upper")) | change | _verdict(State.FAIL, DRIFT, message)

    def _harm(
        self, rule: Rule, metric: Metric, cases: Any, fan_out: int, fields: Fields, *, is_doubted: bool
    ) -> str | None:
        """Return a reason code if a decision must block although the policy lets its state through, or else None.

        A PASS never gets a code. For another state, the code is the first of these that applies:

        - WORSE_THAN_BASELINE: the whole interval shows the candidate to be worse than the baseline.
        - DOUBT: the rule went to manual review because it may not test what was meant (`is_doubted`).
        - MISSING_CASES: the rule is undecided, and scores for the missing cases could settle it or show a regression.

        `fields` is the decision. `fan_out` is the number of slices or classes that the rule decides on. The result is
        always None if `block_on` is empty, because such a policy asks only for a report.
        """
        if fields["state"] in (State.PASS, *self.policy.blocking) or self.policy.block_on == ():
            return None
        if self._is_worse_than_baseline(rule, metric, fields):
            return WORSE_THAN_BASELINE
        if is_doubted:
            return DOUBT
        if fields["state"] != State.INSUFFICIENT_EVIDENCE or not fields.get("missing"):
            return None
        if fields["reason"] == MISSING_CASES:
            return MISSING_CASES
        for end in metric.range or self.scores.series(metric.source).bounds:
            if end is not None:
                supposed = Decider(self.scores.supposing(metric.source, end))._decide(rule, metric, cases, fan_out)
                if supposed["state"] in (State.PASS, State.FAIL) or self._is_worse_than_baseline(
                    rule, metric, supposed
                ):
                    return MISSING_CASES
        return None

    def _is_worse_than_baseline(self, rule: Rule, metric: Metric, fields: Fields) -> bool:
        """Return whether a decision's whole interval shows the candidate to be worse than the baseline.

        For a comparison, the interval lies on the worse side of zero. For a pairwise judge's share of wins, it lies
        below one half. For any other rule the result is False.
        """
        if rule.kind is None:
            upper = fields.get("upper")
            is_share_of_wins = self.judging.is_pairwise(metric) and metric.type == "mean" and rule.max_failures is None
            return is_share_of_wins and upper is not None and upper < 0.5
        rise_is_worse = rule.prefers_lower(self.spec.lower_is_better(metric))
        return is_surely_worse(fields, lower_is_better=rise_is_worse)

    def _decide(self, rule: Rule, metric: Metric, cases: Any, fan_out: int) -> Fields:
        least, most = rule.limits(self.spec.lower_is_better(metric))
        fields: Fields = {"min": least, "max": most}
        is_pairwise = self.judging.is_pairwise(metric)
        if (rule.kind or is_pairwise) and self.spec.baseline_review.not_run:
            return fields | _verdict(State.MANUAL_REVIEW, BASELINE_NOT_RUN, self.spec.baseline_review.not_run)
        if (rule.kind or is_pairwise) and self.spec.baseline is None:
            return fields | _verdict(
                State.INSUFFICIENT_EVIDENCE, "no_baseline", "There is no baseline to compare with yet."
            )
        if is_pairwise and self.spec.baseline and self.spec.baseline.is_not_judged:
            message = f"The judge of {metric.source} has not seen this baseline's outputs."
            return fields | _verdict(State.INSUFFICIENT_EVIDENCE, "baseline_not_judged", message)
        fields |= self._interval(rule, metric, cases, self.spec.alpha)
        if fan_out > 1 and not fields.get("refusal"):
            # Of many slices, one would FAIL by chance too often, so the side that can fail is taken at alpha / k.
            wide = self._interval(rule, metric, cases, self.spec.alpha / fan_out)
            sides = [side for side, limit in (("upper", least), ("lower", most)) if limit is not None]
            fields |= {name: wide.get(name) for side in sides for name in (side, f"observed_{side}")}
        if refusal := refusal_to_decide(self.judging, rule, metric, cases, fields):
            return fields | _verdict(State.MANUAL_REVIEW, *refusal)
        if not fields["eligible"] and metric.type == "precision":
            message = f"The class was never predicted, so {metric.id} could be anything."
            return fields | _verdict(State.INSUFFICIENT_EVIDENCE, "no_eligible_cases", message)
        # A rule without eligible cases must not pass. Version 1 applied that only to a rule with a `where`.
        if not fields["eligible"] and (self.scores.version > 1 or self.spec.limits_on(rule)):
            nothing = {"estimate": None, "lower": None, "upper": None, "method": None}
            message = f"No eligible case is left to decide {metric.id} on."
            return fields | nothing | _verdict(State.INSUFFICIENT_EVIDENCE, "no_eligible_cases", message)
        state = state_of(fields["lower"], fields["upper"], least, most, strict=rule.kind == "superiority")
        reason, message = self._explain(rule, metric, state, fields)
        if (
            self.spec.rounds
            and state == State.INSUFFICIENT_EVIDENCE
            and fields["missing"]
            and rule.max_failures is None
        ):
            # More rounds can make up for a few missing values, so they are blamed only if no number of rounds would.
            ours, theirs = self.sides(rule, metric, cases)
            is_kept = is_kept_from_passing(metric, ours, theirs, fields, observed_pass=reason == MISSING_CASES)
            reason = MISSING_CASES if is_kept else "interval_too_wide"
        return fields | _verdict(state, reason, message + self.judging.gaps(rule, metric, cases))

    def _doubted(self, rule: Rule, metric: Metric, fields: Fields) -> Fields:
        """Return MANUAL_REVIEW fields if a rule that would not block may be miswritten, or else an empty dict.

        `fields` is the rule's decision. `doubt_about` finds the signs of that, such as a limit that no result could
        fail.
        """
        if not self._would_not_block(fields):
            return {}
        doubt = doubt_about(self.spec, rule, metric, fields, self._inferred.get((True, metric.id)))
        return _verdict(State.MANUAL_REVIEW, *doubt) if doubt else {}

    def _would_not_block(self, fields: Fields) -> bool:
        """Return whether a decision is a PASS, or is INSUFFICIENT_EVIDENCE under a policy that lets that through.

        Only such decisions are checked for doubts. Under a policy that blocks on nothing (an empty `block_on`), only a
        PASS counts. The result is always False under versions 1 and 2 of the decide link, which made no such checks.
        """
        state, blocking = fields["state"], self.policy.blocking
        only_warns = state == State.INSUFFICIENT_EVIDENCE and state not in blocking and self.policy.block_on != ()
        return self.scores.version > 2 and (state == State.PASS or only_warns)

    @cached_property
    def _on_drawn_labels(self) -> "Decider":
        return Decider(self.scores.with_drawn_labels())

    def _undrawn(self, rule: Rule, metric: Metric, cases: Any, fan_out: int, fields: Fields) -> Fields:
        """Return MANUAL_REVIEW fields if a decision depends on labels of hand-picked outputs, or else {}.

        An output is hand-picked if no random sample drew it. Such outputs may be the easy ones, which makes the judge
        look better than it is. So a rule that would not block is decided a second time, without those labels. It goes
        to review unless the second decision is a PASS or has the same state as the first. A rule with `as_written` is
        exempt.

        `fields` is the first decision. `fan_out` is the number of slices or classes that the rule decides on.
        """
        chosen = self.judging.undrawn(rule, metric, fields) if self._would_not_block(fields) else 0
        if not chosen or rule.as_written:
            return {}
        if self._on_drawn_labels._decide(rule, metric, cases, fan_out)["state"] in (State.PASS, fields["state"]):
            return {}
        message = (
            f"The rule rests on {count(chosen, 'label')} that no random sample drew, which may flatter the judge. "
            "Label a sample from `labels export` and validate again or, if they were chosen at random, give the rule "
            "`as_written: true`."
        )
        return _verdict(State.MANUAL_REVIEW, "labels_not_drawn", message)

    def _lost_cases(self, rule: Rule, metric: Metric, cases: Any, fields: Fields) -> Fields:
        """Return MANUAL_REVIEW fields if cases that only the baseline has could change a comparison, or else {}.

        `fields` is the decision. It is checked only if it would not block the release. `doubt_about_lost_cases` makes
        the check.
        """
        if not (fields.get("removed") and self._would_not_block(fields)):
            return {}
        doubt = doubt_about_lost_cases(self.pairs, rule, metric, cases, fields)
        return _verdict(State.MANUAL_REVIEW, *doubt) if doubt else {}

    def _interval(self, rule: Rule, metric: Metric, cases: Any, alpha: float) -> Fields:
        return self.judging.allow(rule, metric, cases, alpha, self._as_measured(rule, metric, cases, alpha))

    def _as_measured(self, rule: Rule, metric: Metric, cases: Any, alpha: float) -> Fields:
        is_part = rule.is_on_a_part or "infer" not in self.scores.records
        if rule.kind:
            return self.pairs.compare(metric, cases, alpha) if is_part else self._inferred[True, metric.id]
        whole = self.judging.series(rule, metric)
        series = series_for(metric, whole.take(cases))
        is_part = is_part or self.scores.labelled(metric.source) is not None
        if rule.max_failures is not None and self.spec.rounds:  # a failure in any round counts, whatever the metric
            metric, is_part = self.metrics[metric.source], True
            series = whole.take(cases)._replace(rounds=self.spec.rounds.made)
        fields = estimate(metric, series, alpha) if is_part else self._inferred[False, metric.id]
        if rule.max_failures is not None:
            counts = {name: fields[name] for name in COUNTS}
            if (series.passed != series.passed).sum() > (series.values != series.values).sum():
                return counts | {
                    "refusal": "no_pass_mark",
                    "note": "Nothing says which scores are failures. Declare `pass_at`.",
                }
            failing = series.has_failed
            known, possible = int(failing.sum()), int((failing | (series.eligible & ~series.complete)).sum())
            return counts | {"estimate": known, "lower": known, "upper": possible, "method": "count@1", "floor": 0}
        return fields

    def _explain(self, rule: Rule, metric: Metric, state: State, fields: Fields) -> tuple[str, str]:
        least, most, lower, upper = (fields[name] for name in ("min", "max", "lower", "upper"))
        if rule.max_failures is not None:
            maybe = f", and {upper - lower:,} more could have" if upper > lower else ""
            reasons = {
                State.PASS: "within_limit",
                State.FAIL: "too_many_failures",
                State.INSUFFICIENT_EVIDENCE: MISSING_CASES,
            }
            return reasons[state], f"{count(lower, 'case')} failed {metric.source}{maybe}; at most {most} may."
        subject = f"The change in {metric.id}" if rule.kind else metric.id
        if "as_judged" in fields:
            subject += ", allowing for the judge's errors,"
        start = f"{subject} is in {show_interval(lower, upper)}"
        if state == State.PASS:
            asked = [
                f"{word} {limit:g}" for word, limit in (("at least", least), ("at most", most)) if limit is not None
            ]
            return "within_limit", f"{start}: {' and '.join(asked) or 'no limit is set'}."
        if state == State.FAIL:
            below = least is not None and upper is not None and upper < least
            return (
                ("below_minimum", f"{start}: below {least:g}.")
                if below
                else ("above_maximum", f"{start}: above {most:g}.")
            )
        unsettled = least if state_of(lower, upper, least, None) != State.PASS or most is None else most
        seen = (fields.get("observed_lower"), fields.get("observed_upper"))
        owed_to_missing = fields["missing"] and state_of(*seen, least, most) != State.INSUFFICIENT_EVIDENCE
        return MISSING_CASES if owed_to_missing else "interval_too_wide", f"{start}, which includes {unsettled:g}."


def at_early_stop(scores: Scores, rule: Rule, reached: Any, whole: Any, fields: Fields) -> Fields:
    """Return the decision `fields`, adjusted for the cases that the run skipped by stopping early.

    `whole` indexes all of the rule's cases, and `reached` indexes those that were run. Unless the rule is a comparison,
    its `total` includes the skipped cases. If the rule counts failures, each skipped case raises the upper bound by
    one, since it might have failed.

    Two kinds of decision become INSUFFICIENT_EVIDENCE with the reason `stopped_early`. One is an undecided rule that
    more cases could have settled. The other is a PASS of a rule that needs all of its cases (see `_needs_all`).
    """
    total, state = number_of(scores.whole, whole), fields["state"]
    skipped = total - number_of(scores, reached)
    if not skipped and state != State.INSUFFICIENT_EVIDENCE:
        return fields
    message = f"{fields['message']} {skipped:,} of its {count(total, 'case')} were not reached."
    if fields.get("total") is not None and not rule.kind:
        fields = fields | {"total": total}
    if fields.get("method") == "count@1":
        fields = fields | {"upper": fields["upper"] + skipped}
    is_open = state == State.INSUFFICIENT_EVIDENCE and fields["reason"] in _OWED_TO_SIZE
    if is_open or (state == State.PASS and _needs_all(scores, rule, whole)):
        return fields | {"state": State.INSUFFICIENT_EVIDENCE, "reason": STOPPED_EARLY, "message": message}
    return fields


def _needs_all(scores: Scores, rule: Rule, whole: Any) -> bool:
    """Return whether the rule may pass only after all its cases have run.

    That holds if it has `max_failures`, or if the skipped cases could send it to manual review, through a cluster above
    the declared size or too many cases that do not pair with the baseline's. `whole` indexes all of the rule's cases,
    including the skipped ones.
    """
    if rule.max_failures is not None:
        return True
    metric, groups = scores.spec.all_metrics()[rule.metric or ""], scores.whole.groups
    if (
        groups is not None
        and metric.weight == "case"
        and np.bincount(groups[whole]).max() > (metric.max_group_size or 0)
    ):
        return True
    if not rule.kind or ((within := selected(scores.whole, rule)) is None and not rule.is_of_classes):
        return False
    own = np.arange(scores.whole.cases)[whole][slice(None) if within is None else within[whole]]
    pairs = Pairs(scores.whole)
    return not pairs.allows_added and pairs.lacking(metric, own) > scores.spec.policy.max_unpaired * len(own)
