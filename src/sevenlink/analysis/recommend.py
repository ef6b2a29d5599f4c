"""The action, and what to do next: look at the change, look at the infrastructure, add cases, or ask a person."""

import shlex
from typing import Any

import numpy as np

from sevenlink.analysis.compare import differences
from sevenlink.analysis.decide import Decider
from sevenlink.analysis.infer import Fields, series_for
from sevenlink.analysis.judges_advice import JudgeAdvice, assumptions, labelling
from sevenlink.analysis.judges_methods import Method
from sevenlink.analysis.metrics import kind_of
from sevenlink.analysis.scores import Floats, Scores
from sevenlink.analysis.selection import cases_of
from sevenlink.core.values import count
from sevenlink.records.spec import CLASS_KINDS, Metric, Policy, Rule
from sevenlink.vocabulary import STOPPED_EARLY, Action, State, exit_code, is_unmeasured

_WORST_FIRST = (State.FAIL, State.MANUAL_REVIEW, State.INSUFFICIENT_EVIDENCE)


def action_of(policy: Policy, decisions: list[Fields], version: int = 2) -> tuple[Action, set[State]]:
    """The action, and the states that block."""
    states = {State(decision["state"]) for decision in decisions}
    blocking = states & policy.blocking
    if version > 1 and any(map(_always_blocks, decisions)):
        blocking.add(State.INSUFFICIENT_EVIDENCE)
    return Action.BLOCK if blocking else Action.WARN if states & set(policy.warn_on) else Action.ALLOW, blocking


def _always_blocks(decision: Fields) -> bool:
    return _is_unmeasured(decision) or decision["reason"] == STOPPED_EARLY


def _is_unmeasured(decision: Fields) -> bool:
    return is_unmeasured(decision["state"], decision.get("missing"), decision.get("eligible"))


def recommendation(scores: Scores) -> list[Fields]:
    """The first row is the reason for the action; the others are next steps. In a command, RUN stands for the run."""
    policy, decisions = scores.spec.policy, scores.records["decide"].dicts()
    action, blocking = action_of(policy, decisions, scores.version)
    unmet = sorted(
        (decision for decision in decisions if decision["state"] != State.PASS),
        key=lambda decision: (
            not (decision["state"] in policy.blocking or _always_blocks(decision)),
            _WORST_FIRST.index(decision["state"]),
        ),
    )
    adviser, steps = _Adviser(scores), list[Fields]()
    for rule_id in dict.fromkeys(decision["rule"] for decision in unmet):
        worst, *others = [decision for decision in unmet if decision["rule"] == rule_id]
        focus, text = adviser.advise(next(rule for rule in policy.rules if rule.id == rule_id), worst)
        also = f"{rule_id} is unmet for {count(len(others) + 1, 'slice')}. " if others else ""
        if all(step["text"] != text for step in steps):
            steps.append({"focus": focus, "rule": rule_id, "text": also + text})
    if unmet:
        first = unmet[0]
        verb = {State.FAIL: "fails", State.MANUAL_REVIEW: "needs a person"}.get(first["state"], "is undecided")
        headline = (
            f"Rule {_name(first)} {verb}{'' if blocking else ', which the policy lets through'}. {first['message']}"
        )
        if blocking and first["state"] not in policy.blocking:
            why = "Over half of its cases are missing" if _is_unmeasured(first) else "Not all of its cases were run"
            headline += f" {why}, which blocks under any policy."
    elif decisions:
        headline = "Every rule passes." if len(policy.rules) > 1 else "The rule passes."
    else:
        headline = "Nothing was gated: there are no rules."
        how = "give a file of rules with --policy" if _is_imported(scores) else "add rules under `gate`"
        steps.append({"focus": "none", "text": f"To gate on these metrics, {how}."})
    if look := scores.spec.early_look:
        headline += f" The run stopped early, after {look.cases:,} of {look.of:,} cases."
    headline += assumptions(decisions)
    if not policy.require_validated_judges and adviser.decider.judges:
        headline += " Judges may gate without validation (require_validated_judges: false)."
    rows = [{"focus": steps[0]["focus"] if steps else "none", "text": headline}, *steps]
    return [{"action": action, "exit_code": exit_code(blocking), **row} for row in rows]


def _is_imported(scores: Scores) -> bool:
    return any(criterion.is_imported for criterion in scores.spec.criteria)


def _name(decision: Fields) -> str:
    return str(decision["rule"]) + (f" ({decision['slice']})" if decision["slice"] else "")


class _Adviser:
    def __init__(self, scores: Scores) -> None:
        self.scores, self.decider = scores, Decider(scores)
        self.factors = scores.records["diagnose"].table("kind", "criterion", "factor", "count").to_pylist()

    def _largest(self, kind: str, rule: Rule, metric: Metric) -> str:
        """Factors are counted over the whole suite, so a slice's advice names none."""
        rows = [row for row in self.factors if row["kind"] == kind and row["criterion"] == metric.source]
        return f" (largest group: {rows[0]['factor']}, {rows[0]['count']:,})" if rows and not rule.is_on_a_part else ""

    def advise(self, rule: Rule, decision: Fields) -> tuple[str, str]:
        name, reason = _name(decision), decision["reason"]
        if reason == "review_required":
            return (
                "person",
                f"Have a person review {name}, then record it: sevenlink signoff RUN --by NAME --reason TEXT",
            )
        metric = self.decider.metrics[rule.metric or ""]
        if reason == "no_baseline":
            return (
                "baseline",
                "Name a baseline to compare with: sevenlink baseline set main RUN, then run with --baseline main.",
            )
        if reason == STOPPED_EARLY and not _is_unmeasured(decision):
            return "cases", f"To settle {name}, run the other cases with --no-stop-early. That reuses the calls made."
        if reason == "baseline_not_judged":
            return "baseline", "Run the suite with --baseline, so that the judge sees both outputs."
        if reason == "pairs_not_labelled":
            return "labels", f"Decide {name} on people's preferences in this run: {labelling(metric.source)}"
        if reason == "judge_not_validated":
            return "labels", self._validate(metric.source)
        if reason == "judge_errors_differ":
            return "labels", f"Measure the judge on this run's own outputs: {labelling(metric.source)} --this-run-only"
        if decision["state"] == State.MANUAL_REVIEW:
            return "person", f"{name}: {decision['message']}"
        if decision["state"] == State.FAIL:
            see = (
                "The comparison lists the cases that got worse."
                if rule.kind
                else "See: sevenlink inspect RUN --failures"
            )
            return (
                "change",
                f"Look at your change: {name} fails on the evidence{self._largest('failure', rule, metric)}. {see}",
            )
        return self._undecided(rule, metric, decision)

    def _validate(self, criterion: str) -> str:
        which, state = f"--criterion {shlex.quote(criterion)}", self.decider.judges[criterion][0]["state"]
        validate = f"sevenlink judges validate RUN {which}"
        if state == "ruled_out":
            return (
                f"Change the rubric or the model of {criterion} and run again, "
                f"then validate it on the same labels: {validate}"
            )
        reuse = " If an earlier judge left labels, the last command is enough." if state == "unlabelled" else ""
        return f"Validate the judge of {criterion}.{reuse} Run {labelling(criterion)}"

    def _undecided(self, rule: Rule, metric: Metric, decision: Fields) -> tuple[str, str]:
        name, missing, value = _name(decision), decision["missing"], decision["estimate"]
        least, most = decision["min"], decision["max"]
        again = "score those and import again" if _is_imported(self.scores) else "a rerun retries only those"
        fix = (
            f"Look at your infrastructure: {count(missing, 'case')} could not be "
            f"measured{self._largest('missing', rule, metric)}. "
            f"Fixing them would settle {name}, if they do as the others did; "
            f"{again}. See: sevenlink inspect RUN --missing"
        )
        if _is_unmeasured(decision):
            return "infrastructure", (
                f"Look at your infrastructure: {count(missing, 'case')} of {decision['eligible']:,} could not be "
                f"measured{self._largest('missing', rule, metric)}, so {name} says little about your change. "
                f"Fix the errors; {again}. See: sevenlink inspect RUN --missing"
            )
        if decision["reason"] == "missing_cases" or (missing and not decision["observed"]):
            return "infrastructure", fix
        if value is None and metric.type == "precision":
            return "change", f"Look at your change: the class of {name} is never predicted."
        if value is None:
            return "cases", f"Add cases: {name} has none to decide on."
        cases = cases_of(self.scores, rule)[decision["slice"]]
        if (least is not None and value < least) or (most is not None and value > most):
            return "change", (
                f"Look at your change: the estimate for {name} is on the wrong side of its limit, "
                "though not surely so. "
                "If it holds, no suite size would pass. See: sevenlink inspect RUN --failures"
            )
        if decision["method"] in Method.__members__.values():
            return JudgeAdvice(self.decider.judging, metric, cases, decision, name).advise(Method(decision["method"]))
        if metric.type in CLASS_KINDS and metric.type != "recall":
            which = "of that class" if metric.form.per_class else "of the smallest classes first"
            return "cases", f"Add cases, {which}: the estimate for {name} meets its limit, but not surely."
        if rule.kind and not kind_of(metric).sizes_comparisons:
            return (
                "cases",
                f"Add cases: a difference of {metric.type}s needs many, and {name} has {decision['eligible']:,}.",
            )
        size, have, unit = self._size(rule, metric, cases, least, most), decision["units"], decision["unit"]
        if size is None and least == 1 and self.scores.series(metric.source).binary:
            return "change", (
                f"No suite size can show a rate of exactly 1, as {name} asks. "
                "For cases that must never fail, write `max_failures: 0` in place of `min`."
            )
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
                f"with 80% power. There are {have:,}{first}."
            ),
        )

    def _size(self, rule: Rule, metric: Metric, cases: Any, least: float | None, most: float | None) -> int | None:
        """The number of units for 80% power, with none missing."""
        alpha, series = self.scores.spec.alpha, series_for(metric, self.scores.series(metric.source).take(cases))
        values, (floor, ceiling) = series.values.mean(axis=1), (series.bounds[0] or 0.0, series.bounds[1] or 0.0)
        if rule.kind and (sides := self.decider.pairs.sides(metric, cases)):
            series, values, (floor, ceiling) = sides[0], differences(*sides[:2]), (floor - ceiling, ceiling - floor)
        values = _per_unit(values, series.groups)
        is_rate = series.binary and series.groups is None and series.values.shape[1] == 1 and not rule.kind
        sizes = [
            kind_of(metric).units_needed(values, (floor, ceiling), limit, sign, alpha, is_rate=is_rate)
            for sign, limit in ((1, least), (-1, most))
            if limit is not None
        ]
        return None if None in sizes else max(size or 0 for size in sizes)


def _per_unit(values: Floats, groups: Any) -> Floats:
    seen = ~np.isnan(values)
    if groups is None:
        return values[seen]
    codes = np.unique(groups[seen], return_inverse=True)[1]
    return np.asarray(np.bincount(codes, values[seen]) / np.bincount(codes))
