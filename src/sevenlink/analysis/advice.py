"""Advises what to do about each rule that did not pass."""

import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sevenlink.analysis.compare import Pairs, differences
from sevenlink.analysis.decide import Decider
from sevenlink.analysis.feasibility import rounds_to_pass
from sevenlink.analysis.infer import Fields, series_for
from sevenlink.analysis.judge_advice import JudgeAdvice, labelling
from sevenlink.analysis.judge_methods import Method
from sevenlink.analysis.metric_kinds import kind_of
from sevenlink.analysis.scores import Scores
from sevenlink.analysis.selection import cases_of
from sevenlink.core.display import count
from sevenlink.records.metrics import DERIVED_KINDS, Metric
from sevenlink.records.policy import Rule
from sevenlink.stats.means import observed_units
from sevenlink.usercode.calling import own_exception
from sevenlink.vocabulary import (
    BASELINE_NOT_RUN,
    CACHING,
    DRIFT,
    MISSING_CASES,
    STOPPED_EARLY,
    SUITE_EDITED,
    State,
    always_blocks,
    is_mostly_missing,
    is_surely_worse,
    state_of_value,
)

_RATE_OF_ONE_ADVICE = (
    "No suite size can show a rate of exactly 1, as {name} asks. "
    "For cases that must never fail, write `max_failures: 0` in place of `min`."
)
_SIGN_OFF = "sevenlink signoff RUN --by NAME --reason TEXT"
_SAME_CODE = "Look at the cases, the rules, and any model or data that it reaches. To ask again, give --fresh."
_NOISE = (
    "The code is the baseline's, so the difference may be a model's noise. To reuse its replies, list its host in "
    "`system.replay` and give a `system.max_age`. "
)
_CRASHED_CODE = {"system_exception": "your code", "system_exit": "your code", "evaluator_exception": "your evaluator"}


class Unmet(NamedTuple):
    """A rule that did not pass, with its most serious decision and the next step to advise."""

    decision: Fields
    concern: tuple[bool, ...]  # a sort key that puts the most serious decision first
    step: Fields


def name_of(decision: Fields) -> str:
    return str(decision["rule"]) + (f" ({decision['slice']})" if decision["slice"] else "")


def is_imported(scores: Scores) -> bool:
    return any(criterion.is_imported for criterion in scores.spec.criteria)


class Adviser:
    """Finds the most serious decision of each unmet rule, and the next step for it."""

    def __init__(self, scores: Scores) -> None:
        self.scores, self.decider = scores, Decider(scores)
        self.factors = scores.records["diagnose"].table("kind", "criterion", "factor", "count").to_pylist()
        self._changes: dict[str, Fields] = {}

    def unmet(self, decisions: list[Fields]) -> Iterator[Unmet]:
        for rule in self.scores.spec.policy.rules:
            if own := [each for each in decisions if each["rule"] == rule.id and each["state"] != State.PASS]:
                worst = min(own, key=self._concern)
                focus, text = self._for_rule(rule).advise(rule, worst)
                also = f"{rule.id} is unmet for {count(len(own), 'slice')}. " if len(own) > 1 else ""
                yield Unmet(worst, self._concern(worst), {"focus": focus, "rule": rule.id, "text": also + text})
        for each in decisions:
            if each["reason"] == SUITE_EDITED:
                text = (
                    f"Make the edits to the suite in a change of their own, or have a person review them: {_SIGN_OFF}"
                )
                yield Unmet(each, self._concern(each), {"focus": "person", "rule": each["rule"], "text": text})

    def _for_rule(self, rule: Rule) -> "Adviser":
        """Return an `Adviser` that reads the same scores as the rule was decided on.

        Normally that is `self`. Under `scope: suite`, some rules are decided without the extra rounds (see
        `Decider.for_rule`). Such a rule gets a new adviser, which also ignores the extra rounds.
        """
        decider = self.decider.for_rule(rule, self.decider.metrics[rule.metric]) if rule.metric else self.decider
        return self if decider is self.decider else Adviser(decider.scores)

    def _concern(self, decision: Fields) -> tuple[bool, ...]:
        """Return a sort key that puts the most serious decision first.

        Decisions that block the release come before all others. Within each of those two sets, the order is:

        - a FAIL;
        - a regression (see `has_regressed`) whose estimate is on the wrong side of the rule's limit;
        - a MANUAL_REVIEW;
        - a rule with over half of its cases missing;
        - a rule that is undecided only because of missing cases;
        - any other estimate on the wrong side of the limit;
        - any other regression.
        """
        state, has_regressed = decision["state"], self.has_regressed(decision)
        is_astray = (
            decision["reason"] == "interval_too_wide" and state_of_value(decision["estimate"], decision) == State.FAIL
        )
        signs = (
            state in self.scores.spec.policy.blocking or always_blocks(decision),
            state == State.FAIL,
            has_regressed and is_astray,
            state == State.MANUAL_REVIEW,
            is_mostly_missing(decision),
            decision["reason"] == MISSING_CASES,
            is_astray,
            has_regressed,
        )
        return tuple(not sign for sign in signs)

    def has_regressed(self, decision: Fields) -> bool:
        """Return whether a rule is undecided and its metric is surely worse than in the baseline.

        "Surely" means that the interval of the change lies wholly on the worse side of zero.

        The decision on a comparison rule already holds that interval. For a threshold or `max_failures` rule, the
        interval is computed here, over the whole suite. Those two kinds of rule give False if:

        - the decision is about a slice;
        - the judge is pairwise;
        - the decision's interval was adjusted for the judge's errors; or
        - the baseline was scored by a different evaluator.
        """
        if decision["state"] != State.INSUFFICIENT_EVIDENCE or "baseline" not in self.scores.records:
            return False
        metric, change = self.decider.metrics[decision["metric"]], decision
        if decision["kind"] in ("threshold", "max_failures"):
            if decision["slice"] or decision["as_judged"] is not None or self.decider.judging.is_pairwise(metric):
                return False
            if metric.id not in self._changes:
                whole = np.arange(self.scores.cases)
                self._changes[metric.id] = self.decider.pairs.compare(metric, whole, self.scores.spec.alpha)
            change = self._changes[metric.id]
            if change["evaluator_changed"]:
                return False
        # A rule's own limit says which way is worse, since the rule may reverse the metric's direction.
        is_one_sided = (decision["min"] is None) != (decision["max"] is None) and decision["kind"] != "max_failures"
        rise_is_worse = decision["min"] is None if is_one_sided else self.scores.spec.lower_is_better(metric)
        return is_surely_worse(change, lower_is_better=rise_is_worse)

    def _largest_group(self, kind: str, rule: Rule, metric: Metric) -> str:
        """Return a phrase such as " (largest group: TIMEOUT, 12)" with the commonest reason code of a metric's cases.

        `kind` is "failure" for its failed cases, or "missing" for those that could not be measured. The result is "" if
        there is no such group. It is also "" for a rule that covers only some cases, because the groups are counted
        over the whole suite.
        """
        rows = [row for row in self.factors if row["kind"] == kind and row["criterion"] == metric.source]
        rows = [row for row in rows if row["factor"] != "OTHER"]  # OTHER only collects the many small groups
        return f" (largest group: {rows[0]['factor']}, {rows[0]['count']:,})" if rows and not rule.is_on_a_part else ""

    def advise(self, rule: Rule, decision: Fields) -> tuple[str, str]:
        """Return the next step for a decision that did not pass: its focus (such as "cases") and its text."""
        name, reason = name_of(decision), decision["reason"]
        if reason == "review_required":
            return (
                "person",
                f"Have a person review {name}, then record it: {_SIGN_OFF}",
            )
        metric = self.decider.metrics[rule.metric or ""]
        if reason == "no_baseline":
            return (
                "baseline",
                "In git, run with --baseline git:main. Or name a run: sevenlink baseline set main RUN, then run with "
                "--baseline main.",
            )
        if reason == STOPPED_EARLY and not is_mostly_missing(decision):
            return "cases", f"To settle {name}, run the other cases with --no-stop-early. That reuses the calls made."
        if reason == "baseline_not_judged":
            return "baseline", "Run the suite with --baseline, so that the judge sees both outputs."
        if reason == "pairs_not_labelled":
            return "labels", f"Decide {name} on people's preferences in this run: {labelling(metric.source)}"
        if reason == "judge_not_validated":
            return "labels", self._validate(metric.source)
        if reason == "judge_changed":
            validate = f"sevenlink judges validate latest --criterion {shlex.quote(metric.source)}"
            return (
                "labels",
                f"Run the suite again, then measure the judge of {metric.source} on the same labels: {validate}",
            )
        if reason == "judge_errors_differ":
            return "labels", f"Measure the judge on this run's own outputs: {labelling(metric.source)} --this-run-only"
        if reason == CACHING:
            return "infrastructure", (
                "Turn off caching in the app and in any gateway for this suite, and run again with --fresh. "
                "Or use `scope: traffic`."
            )
        if decision["state"] == State.MANUAL_REVIEW:
            return "baseline" if reason == BASELINE_NOT_RUN else "person", f"{name}: {decision['message']}"
        if advice := self._advice_from_baseline(rule, metric, decision):
            return advice
        if decision["state"] == State.FAIL:
            largest = self._largest_group("failure", rule, metric)
            see = (
                "The comparison lists the cases that got worse."
                if rule.kind
                else "See: sevenlink inspect RUN --failures"
            )
            return (
                "change",
                f"Look at your change: {name} fails on the evidence{largest}. {see}",
            )
        cases = cases_of(self.scores, rule)[decision["slice"]]
        if self.decider.judging.gaps(rule, metric, cases):
            see = f"See: sevenlink labels status RUN --criterion {shlex.quote(metric.source)}"
            return "labels", f"Finish the sample, and settle what people disagree on: {name} lacks those labels. {see}"
        focus, text = self._undecided(rule, metric, decision)
        text = text if focus == "infrastructure" else self._note_on_noise(rule, metric, cases) + text
        crash = _crash_advice(self.scores, metric, cases) if decision["missing"] else None
        if crash:
            return "change", crash if focus == "infrastructure" or decision["harm"] else f"{text} {crash}"
        return focus, text

    def _advice_from_baseline(self, rule: Rule, metric: Metric, decision: Fields) -> tuple[str, str] | None:
        """Return the focus and text of the next step in four situations that involve the baseline, and else None.

        - The rule fails against the anchor, the first run in the chain of baselines. Small losses have added up.
        - The rule fails, although the system's code and settings are the same as the baseline's.
        - A comparison is undecided, because some edited cases do not pass and have no baseline score.
        - A comparison is undecided, and the baseline's masked outputs could not be scored again.
        """
        baseline, name = self.scores.spec.baseline, name_of(decision)
        if baseline is None:
            return None
        if decision["reason"] == DRIFT:
            return "change", (
                f"Look at the changes since the anchor, whose small losses add up to fail {name}: sevenlink history. "
                f"To accept the new level: {_SIGN_OFF}"
            )
        if decision["state"] == State.FAIL and baseline.is_same_code:
            cause = f"The model changed {baseline.changed_model}." if baseline.changed_model else _SAME_CODE
            return "infrastructure", (
                f"{name} fails, but the system's code and settings are the same as the baseline's. {cause} "
                "See: sevenlink inspect RUN --failures"
            )
        edited = len(self.decider.pairs.edited_and_failing(metric.source)) if rule.kind else 0
        if edited and decision["reason"] == MISSING_CASES:
            return "change", (
                f"Look at your change: {count(edited, 'edited case')} did not pass, and the baseline has no score to "
                f"set beside that, so {name} is undecided. A `git:` baseline runs the old system on such cases."
            )
        if rule.kind and baseline.is_masked and decision["missing"] and decision["state"] != State.FAIL:
            return "baseline", (
                f"Run the baseline's system again, as `git:` does for a change: {name} is undecided, and the "
                f"baseline's outputs cannot be scored again where a secret was masked. Or start anew: {_SIGN_OFF}"
            )
        return None

    def _validate(self, criterion: str) -> str:
        which, state = f"--criterion {shlex.quote(criterion)}", self.decider.judges[criterion][0]["state"]
        validate = f"sevenlink judges validate RUN {which}"
        if state == "ruled_out":
            return (
                f"Change the rubric or the model of {criterion} and run again, "
                f"then validate it on the same labels: {validate}"
            )
        if state == "unlabelled" and self.scores.labelled(criterion):
            return f"Measure the judge of {criterion} on the labels that people have given: {validate}"
        reuse = " If an earlier judge left labels, the last command is enough." if state == "unlabelled" else ""
        return f"Validate the judge of {criterion}.{reuse} Run {labelling(criterion)}"

    def _undecided(self, rule: Rule, metric: Metric, decision: Fields) -> tuple[str, str]:
        name, missing, value = name_of(decision), decision["missing"], decision["estimate"]
        least, most = decision["min"], decision["max"]
        again = "score those and import again" if is_imported(self.scores) else "a rerun retries only those"
        fix = (
            f"Look at your infrastructure: {count(missing, 'case')} could not be "
            f"measured{self._largest_group('missing', rule, metric)}. "
            f"Fixing them would settle {name}, if they do as the others did; "
            f"{again}. See: sevenlink inspect RUN --missing"
        )
        if is_mostly_missing(decision):
            return "infrastructure", (
                f"Look at your infrastructure: {count(missing, 'case')} of {decision['eligible']:,} could not be "
                f"measured{self._largest_group('missing', rule, metric)}, so {name} says little about your change. "
                f"Fix the errors; {again}. See: sevenlink inspect RUN --missing"
            )
        is_on_wrong_side = state_of_value(value, decision) == State.FAIL
        if is_on_wrong_side and self.has_regressed(decision):
            return "change", (
                f"Look at your change: {metric.id} is worse than in the baseline, and the estimate for {name} is "
                "beyond its limit. If that holds, more cases would not pass it. "
                "The comparison lists the cases that got worse."
            )
        if MISSING_CASES in (decision["reason"], decision["harm"]) or (missing and not decision["observed"]):
            return "infrastructure", fix
        if value is None and metric.type == "precision":
            return "change", f"Look at your change: the class of {name} is never predicted."
        if value is None:
            return "cases", f"Add cases: {name} has none to decide on."
        cases = cases_of(self.scores, rule)[decision["slice"]]
        if self.scores.spec.rounds:
            return self._more_rounds(rule, metric, cases, decision) or ("infrastructure", fix)
        if is_on_wrong_side:
            return "change", (
                f"Look at your change: the estimate for {name} is on the wrong side of its limit, "
                "though not surely so. "
                "If it holds, no suite size would pass. See: sevenlink inspect RUN --failures"
            )
        if decision["method"] in Method.__members__.values():
            return JudgeAdvice(self.decider.judging, metric, cases, decision, name).advise(Method(decision["method"]))
        if metric.type in DERIVED_KINDS and metric.type != "recall":
            which = "of that class" if metric.form.per_class else "of the smallest classes first"
            return "cases", f"Add cases, {which}: the estimate for {name} meets its limit, but not surely."
        if rule.kind and not kind_of(metric).sizes_comparisons:
            return (
                "cases",
                f"Add cases: a difference of {metric.type}s needs many, and {name} has {decision['eligible']:,}.",
            )
        size, have, unit = self._units_needed(rule, metric, cases, least, most), decision["units"], decision["unit"]
        if size is None and least == 1 and self.scores.series(metric.source).binary:
            return "change", _RATE_OF_ONE_ADVICE.format(name=name)
        if size is None:
            return (
                "change",
                (
                    f"No practical suite size would settle {name}: the estimate is too close to its limit. "
                    "Improve the system, or reconsider the limit."
                ),
            )
        if missing and size <= have:
            return "infrastructure", fix
        first = f", and fix the {count(missing, 'missing case')} first" if missing else ""
        return (
            "cases",
            (
                f"Add cases: if the estimate holds, {count(max(size, have + 1), unit)} would pass {name} "
                f"with 80% power. There are {have:,}{first}.{self._offer_of_rounds(rule, metric, cases, decision)}"
            ),
        )

    def _note_on_noise(self, rule: Rule, metric: Metric, cases: Any) -> str:
        """Return sentences that suggest replaying a model's replies, if noise may explain a comparison, or else "".

        Noise is suspected if some cases got worse, although neither the code nor the model changed since the baseline.
        A run with `scope: suite` never gets this advice.
        """
        baseline = self.scores.spec.baseline
        if not (rule.kind and baseline and baseline.is_same_code) or baseline.changed_model or self.scores.spec.rounds:
            return ""
        return _NOISE if self.decider.pairs.compare(metric, cases, self.scores.spec.alpha).get("losses") else ""

    def _rounds_to_pass(self, rule: Rule, metric: Metric, cases: Any, decision: Fields) -> int | None:
        sides = self.decider.sides(rule, metric, cases)
        return rounds_to_pass(metric, *sides, decision, self.scores.spec.whole_alpha)

    def _offer_of_rounds(self, rule: Rule, metric: Metric, cases: Any, decision: Fields) -> str:
        """Return a sentence that suggests `scope: suite`, and says how many calls the rule would then need to pass.

        With that setting, a run calls the suite's cases again and again, in rounds. Its decision is then about those
        cases only, and not about future traffic. The result is "" if:

        - the policy already has `scope: suite`;
        - this kind of metric cannot use rounds;
        - the scores come from a judge that must be validated; or
        - no practical number of rounds would make the rule pass.
        """
        policy = self.scores.spec.policy
        is_judged = metric.source in self.decider.judges and policy.require_validated_judges
        if policy.scope == "suite" or not metric.form.in_rounds or is_judged:
            return ""
        needed = self._rounds_to_pass(rule, metric, cases, decision)
        if needed is None:
            return ""
        calls = count(needed * self.scores.whole.cases, "call") + " on each side" * bool(rule.kind)
        longer = f" and `max_rounds: {2 * needed}`" if needed > policy.max_rounds else ""
        return (
            f" Or decide on these cases alone, and not on traffic: with `scope: suite`{longer} under `gate`, "
            f"that takes about {calls} ({count(needed, 'round')})."
        )

    def _more_rounds(self, rule: Rule, metric: Metric, cases: Any, decision: Fields) -> tuple[str, str] | None:
        """Return the focus and text of the next step for a rule that is still undecided under `scope: suite`.

        The advice is one of these:

        - Run more rounds.
        - Compare with a baseline that has more rounds.
        - Look at the change, because no number of rounds would make the rule pass.
        - Use `max_failures` in place of a minimum that demands a perfect score.

        The result is None if the run had enough rounds but some cases are missing. More rounds would not help then.
        """
        spec, name = self.scores.spec, name_of(decision)
        assert spec.rounds
        have, needed = (
            self.decider.sides(rule, metric, cases)[0].rounds or 0,
            self._rounds_to_pass(rule, metric, cases, decision),
        )
        takes = (
            f" If the estimate holds, about {count(max(needed, have + 1), 'round')} would pass it." if needed else ""
        )
        if needed and needed <= have and decision["missing"]:
            return None
        is_short = have < spec.policy.max_rounds and have == (spec.baseline and spec.baseline.rounds)
        if rule in spec.comparison_rules and (is_short or have < spec.rounds.made):
            return "baseline", (
                f"The baseline has only {count(have, 'round')} for {name}.{takes} Compare with --baseline git:REF, "
                f"which runs the same rounds, or make this run last-allowed: {_SIGN_OFF}"
            )
        if needed is None and decision["min"] == decision["ceiling"] and not rule.kind:
            return "change", _RATE_OF_ONE_ADVICE.format(name=name)
        if needed is None:
            return "change", (
                f"Look at your change: the estimate for {name} is at or beyond its limit, though not surely so. "
                "If it holds, no number of rounds would pass. See: sevenlink inspect RUN --failures"
            )
        how = "Raise `max_rounds`" if have >= spec.policy.max_rounds else "Run or record more trials of each case"
        return "cases", f"{how}: {name} is undecided after {count(have, 'round')}.{takes}"

    def _units_needed(
        self, rule: Rule, metric: Metric, cases: Any, least: float | None, most: float | None
    ) -> int | None:
        """Estimate how many cases or clusters the rule needs to pass with 80% power, if none is missing.

        The result is None if no practical number is enough. `least` and `most` are the rule's limits. Scores are
        assumed to be like those observed.
        """
        alpha, series = self.scores.spec.alpha, series_for(metric, self.scores.series(metric.source).take(cases))
        values, (floor, ceiling) = series.values.mean(axis=1), (series.bounds[0] or 0.0, series.bounds[1] or 0.0)
        if rule.kind and (sides := self.decider.pairs.sides(metric, cases)):
            series, values, (floor, ceiling) = sides[0], differences(*sides[:2]), (floor - ceiling, ceiling - floor)
        values = observed_units(values, series.groups)
        is_rate = series.binary and series.groups is None and series.values.shape[1] == 1 and not rule.kind
        sizes = [
            kind_of(metric).units_needed(values, (floor, ceiling), limit, sign, alpha, is_rate=is_rate)
            for sign, limit in ((1, least), (-1, most))
            if limit is not None
        ]
        return None if None in sizes else max(size or 0 for size in sizes)


def _crash_advice(scores: Scores, metric: Metric, cases: Any) -> str | None:
    """Return advice on the commonest exception of users' code among these cases, or None if there was none.

    If there is a baseline, the advice says whether it had errors on the same cases. It leaves out the exception's
    message, which could quote a case.
    """
    criterion = scores.spec.criterion(metric.source)
    table = scores.measured(criterion or scores.spec.criteria[0], "code", "reason")
    replicates, chosen = len(table) // scores.cases, set(np.arange(scores.cases)[cases].tolist())
    crashes: dict[str, set[int]] = defaultdict(set)
    for slot, (code, reason) in enumerate(zip(table["code"].to_pylist(), table["reason"].to_pylist())):
        is_crash = code in _CRASHED_CODE and slot // replicates in chosen and (criterion or code.startswith("system"))
        exception = own_exception(reason or "") if is_crash else None
        if exception:
            crashes[f"{_CRASHED_CODE[code]} raised {exception}"].add(slot // replicates)
    if not crashes:
        return None
    commonest = min(crashes, key=lambda what: (-len(crashes[what]), what))
    crashed = np.array(sorted(crashes[commonest]))
    others = f", and there {'is' if len(crashes) == 2 else 'are'} {count(len(crashes) - 1, 'other exception')}"
    found = f"{commonest} on {count(len(crashed), 'case')}{others * (len(crashes) > 1)}"
    return f"Look at your change: {found}. {_in_baseline(scores, metric, crashed)}See: sevenlink inspect RUN --missing"


def _in_baseline(scores: Scores, metric: Metric, crashed: Any) -> str:
    sides = Pairs(scores).sides(metric, crashed) if "baseline" in scores.records else None
    if sides is None:
        return ""
    if not len(sides[2]):
        return "The baseline does not have those cases. "
    also = int((~sides[1].complete).sum())
    return f"The baseline had an error on {also:,} of them too. " if also else "The baseline did not have this error. "
