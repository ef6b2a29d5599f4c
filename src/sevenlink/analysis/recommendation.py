"""Chooses the release action, and writes the headline that explains it. The next steps come from `advice.py`."""

from sevenlink.analysis.advice import Adviser, is_imported, name_of
from sevenlink.analysis.infer import Fields
from sevenlink.analysis.judge_advice import assumptions
from sevenlink.analysis.scores import Scores
from sevenlink.core.display import count
from sevenlink.records.policy import Policy
from sevenlink.vocabulary import (
    DOUBT,
    MISSING_CASES,
    SUITE_EDITED,
    WORSE_THAN_BASELINE,
    Action,
    State,
    always_blocks,
    exit_code,
    is_mostly_missing,
)

_VERBS = {State.FAIL: "fails", State.MANUAL_REVIEW: "needs a person", State.INSUFFICIENT_EVIDENCE: "is undecided"}
_NAMED = 5  # other unmet rules in a headline


def action_of(policy: Policy, decisions: list[Fields], version: int = 2) -> tuple[Action, set[State]]:
    """Return the action (ALLOW, WARN or BLOCK) for these decisions, and the states of the decisions that block.

    From `version` 2 of the recommend link, some decisions block whatever the policy says; see `always_blocks`.
    """
    states = {State(decision["state"]) for decision in decisions}
    blocking = states & policy.blocking
    if version > 1:
        blocking |= {State(decision["state"]) for decision in decisions if always_blocks(decision)}
    return Action.BLOCK if blocking else Action.WARN if states & set(policy.warn_on) else Action.ALLOW, blocking


def _why_it_blocks(decision: Fields) -> str:
    """Return a sentence that explains why a decision blocks although the policy lets its state through."""
    if is_mostly_missing(decision):
        return "Over half of its cases are missing, which blocks under any policy."
    if decision["harm"] == WORSE_THAN_BASELINE:
        return "It is surely worse than the baseline, which is never only a warning."
    if decision["harm"] == DOUBT:
        return "A doubt about what a rule means is never only a warning."
    if decision["harm"] == SUITE_EDITED:
        return "That blocks under any policy, since a change cannot loosen its own gate."
    if decision["harm"] == MISSING_CASES:
        return "Its missing cases could decide it, which is never only a warning."
    return "Not all of its cases were run, which blocks under any policy."


def recommendation(scores: Scores) -> list[Fields]:
    """Return the rows of the recommend record: a headline on the gate's action, then the next steps, worst first.

    Every row also holds the action and the exit code. In a suggested command, RUN is a placeholder for the run's id.
    """
    policy, decisions = scores.spec.policy, scores.records["decide"].dicts()
    action, blocking = action_of(policy, decisions, scores.version)
    adviser, steps = Adviser(scores), list[Fields]()
    unmet = sorted(adviser.unmet(decisions), key=lambda each: (each.concern, each.step["focus"] == "cases"))
    for each in unmet:
        if all(step["text"] != each.step["text"] for step in steps):
            steps.append(each.step)
    if unmet:
        first = unmet[0].decision
        worse = f", and {first['metric']} is worse than in the baseline" * adviser.has_regressed(first)
        lenient = "" if blocking else ", which the policy lets through"
        headline = f"Rule {name_of(first)} {_VERBS[first['state']]}{lenient}{worse}. {first['message']}"
        if blocking and first["state"] not in policy.blocking:
            headline += f" {_why_it_blocks(first)}"
        headline += _others([each.decision for each in unmet[1:]])
    elif decisions:
        headline = "Every rule passes." if len(policy.rules) > 1 else "The rule passes."
    else:
        headline = "Nothing was gated: there are no rules."
        how = "give a file of rules with --policy" if is_imported(scores) else "add rules under `gate`"
        steps.append({"focus": "none", "text": f"To gate on these metrics, {how}."})
    if interim := scores.spec.early_analysis:
        headline += f" The run stopped early, after {interim.cases:,} of {interim.of:,} cases."
    if rounds := scores.spec.rounds:
        these = f"the suite's own {count(scores.cases, 'case')}, in {count(rounds.made, 'round')}"
        headline += f" This is a claim about {these}, and not about traffic."
    headline += assumptions(decisions)
    if not policy.require_validated_judges and adviser.decider.judges:
        headline += " Judges may gate without validation (require_validated_judges: false)."
    rows = [{"focus": steps[0]["focus"] if steps else "none", "text": headline}, *steps]
    return [{"action": action, "exit_code": exit_code(blocking), **row} for row in rows]


def _others(decisions: list[Fields]) -> str:
    named = [f"{each['rule']} {_VERBS[each['state']]}" for each in decisions[:_NAMED]]
    more = [f"and {len(decisions) - _NAMED:,} more"] if len(decisions) > _NAMED else []
    return f" Also unmet: {', '.join([*named, *more])}." if decisions else ""
