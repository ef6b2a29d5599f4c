"""Phrases a run's results and chooses which to show first, so that the terminal, HTML, Markdown and JUnit agree."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from sevenlink.core.display import clip, count, first_few, show_estimate, show_number, to_the_minute
from sevenlink.core.values import timespan
from sevenlink.records.without_content import WITHHELD
from sevenlink.summary import (
    CaseChange,
    Change,
    Comparison,
    Decision,
    Estimate,
    Example,
    Factor,
    JudgeMeasure,
    MetricResult,
    Pattern,
    Summary,
)
from sevenlink.vocabulary import COUNTS, GIT_PREFIX, State, Status, better_or_worse

NO_VERDICT = "There are no metrics and no decisions, so this says nothing about the system under test, good or bad."
JUDGE_STATES = {
    "validated": "validated against labels",
    "ruled_out": "ruled out by the labels",
    "undecided": "not validated: too few labels to clear its bar",
    "lapsed": "no longer validated: it may have changed",
    "unlabelled": "not validated: it has not been set against labels",
}
# What a factor of a diagnosis rests on, by its `basis`.
BASES = {"intervention": "rests on an intervention", "observation": "rests only on what the run observed"}

_CODE = re.compile(r"`([^`]+)`|(?<!\S)(sevenlink [a-z]+ .*?)(?=, | and sevenlink |\. [A-Z]|\.?$)")
_LOOK_AT_CHANGE = re.compile(r".*Look at your change: .*(inspect \w+ --failures|the cases that got worse\.)", re.DOTALL)
_WORST_FIRST = (State.FAIL, State.MANUAL_REVIEW, State.INSUFFICIENT_EVIDENCE, State.PASS)


def code_apart(text: str) -> Iterator[tuple[str, bool]]:
    """Split a sentence into (piece, is_code) pairs. Code is a `sevenlink` command, or text that was in backticks."""
    return ((piece, i % 3 > 0) for i, piece in enumerate(_CODE.split(text)) if piece)


def verdict(summary: Summary) -> str:
    """Return the word that sums up a run: its action, which is ALLOW, WARN or BLOCK.

    A run without an action gives "DIAGNOSIS" if it is complete, and otherwise its status.
    """
    return summary.action or ("DIAGNOSIS" if summary.status == Status.COMPLETE else summary.status)


def reason(summary: Summary) -> str:
    if summary.status == Status.COMPLETE:
        return summary.headline or ""
    return summary.message or "The run has not finished."


def level(summary: Summary) -> str:
    return percentage(summary.confidence_level or 0)


def percentage(share: float) -> str:
    return f"{share * 100:g}%"


def figures(result: Estimate) -> str:
    if result.method == "count@1":
        certain = result.lower == result.upper
        return f"{result.lower:,.0f} failed" if certain else f"{result.lower:,.0f} to {result.upper:,.0f} failed"
    return show_estimate(result.estimate, result.lower, result.upper) if result.method else "no interval"


def counts(result: Estimate) -> list[str]:
    values = (getattr(result, name) for name in COUNTS)
    return ["-" if value is None else f"{value:,}" for value in values]


def slashed_counts(result: Estimate) -> str:
    """Return the numbers of total, eligible, observed and missing cases, as in "50/48/47/1", or "" if it has none."""
    return f"{result.total}/{result.eligible}/{result.observed}/{result.missing}" if result.total is not None else ""


def counts_in_words(result: Estimate) -> str:
    return "" if result.total is None else ", ".join(f"{value} {name}" for value, name in zip(counts(result), COUNTS))


def remark(result: MetricResult) -> str:
    """Return the text to show beside a metric's figures, or "" if there is none.

    The text is the result's note and, if cases are clustered, the number of clusters and the estimate with every case
    weighted equally.
    """
    clusters = f"There are {count(result.units or 0, 'cluster')}; per case it is {show_number(result.per_case)}."
    return " ".join(filter(None, [result.note, clusters * (result.per_case is not None)]))


def change_in_words(change: Comparison) -> str:
    """Return a sentence that says whether a metric got better, got worse or shows no real change.

    A change counts as real only if its interval excludes zero.
    """
    moved = better_or_worse(change.lower, change.upper, lower_is_better=change.lower_is_better)
    if moved is None:
        return f"{change.id} shows no real change on this evidence: the interval includes zero."
    return f"{change.id} is {moved}, and the change is real: the interval excludes zero."


def unpaired(change: Comparison) -> str:
    """Return a sentence that counts the cases which could not be paired with a case of the baseline."""
    return f"Cases with no pair: {change.added:,} added, {change.removed:,} removed, {change.changed:,} changed."


def case_lists(changes: Sequence[CaseChange]) -> list[tuple[str, list[CaseChange]]]:
    """Group case changes into lists, one for each criterion and kind of change, and return each list with its title.

    The kinds are cases that broke, cases that were fixed and cases that are flaky. `changes` must already be ordered so
    that those of one list are adjacent.
    """
    lists = groupby(changes, key=lambda each: (each.criterion, each.kind))
    return [("flaky on both sides" if kind == "flaky" else kind, list(cases)) for (_, kind), cases in lists]


def passes_of_rounds(change: CaseChange) -> tuple[str, str]:
    """Return how often a case passed, as text such as "3/5": first in this run, and then in the baseline."""
    return f"{change.passes}/{change.rounds}", f"{change.baseline_passes}/{change.baseline_rounds}"


def what_changed(summary: Summary, most: int = 5, quoted: Callable[[str], str] = str) -> str:
    """Return a phrase that lists the files and settings that changed since the baseline, or "" if none did.

    First come the changed files and settings that the system is known to have read. The others follow after the words
    "not seen to be read". About `most` names are given, each formatted by `quoted`. The rest are only counted.
    """

    def named(changes: Sequence[Change], room: int) -> str:
        names = [f"{each.kind} " * (each.kind != "file") + quoted(clip(each.name, 80)) for each in changes]
        return first_few(names, room)

    read, others = summary.changes[: summary.changes_read], summary.changes[summary.changes_read :]
    parts = [named(read, most)] if read else []
    parts += [f"not seen to be read: {named(others, max(most - len(read), 2))}"] if others else []
    return "; ".join(parts)


def pattern_in_words(summary: Summary, pattern: Pattern) -> tuple[str, str]:
    """Return a title that says what a pattern's cases have in common, and a phrase that counts those cases.

    A pattern without a description stands for the cases that fit no pattern, and its title says so.
    """
    among = f"{pattern.of:,} that {'got worse' if pattern.among == 'worse' else 'failed'} in {pattern.criterion}"
    if pattern.description is not None:
        others = f"{pattern.in_rest:,} of {count(pattern.rest, 'other')}"
        title = "a withheld pattern" if pattern.description == WITHHELD else pattern.description
        return title, f"{pattern.count:,} of {among}, and {others}{'; tested' * pattern.is_tested}"
    if any(each.criterion == pattern.criterion for each in summary.patterns):
        return "in no pattern", f"{pattern.count:,} of {among}"
    return "no pattern: the failures are spread evenly" if pattern.of > 2 else "too few for a pattern", f"the {among}"


def example_parts(example: Example) -> list[tuple[str, str]]:
    parts = {"input": example.input, "before": example.before}
    parts |= {"output" if example.before is None else "after": example.after}
    return [(label, text or "(empty)") for label, text in parts.items() if text not in (None, WITHHELD)]


def leading_patterns(summary: Summary, most: int) -> list[Pattern]:
    """Return up to `most` patterns of failed cases to show, starting with those of criteria that have an unmet rule.

    A criterion in which no pattern was found is represented by its entry in `summary.in_no_pattern`.
    """
    unmet = [each.metric or "" for each in summary.decisions if each.state != State.PASS]
    found = {each.criterion for each in summary.patterns}
    shown = [*summary.patterns, *(each for each in summary.in_no_pattern if each.criterion not in found)]
    return sorted(shown, key=lambda each: not any(f"{name}.".startswith(f"{each.criterion}.") for name in unmet))[:most]


def next_steps(summary: Summary) -> list[str]:
    """Return the texts of a run's recommended next steps.

    Several rules may give the general advice to look at what changed since the baseline. Only the first such text is
    kept. It is replaced by the command `diagnose --intervention revert` if all of these hold:

    - The baseline is a git commit.
    - Something other than a model changed.
    - The first of `leading_patterns` describes cases that got worse.
    """
    texts = [step.text for step in summary.recommendation]
    general = [text for text in texts if _LOOK_AT_CHANGE.fullmatch(text)]
    worse = [each for each in leading_patterns(summary, 1) if each.among == "worse"]
    is_against_commit = (summary.baseline_name or "").startswith(GIT_PREFIX)
    is_revertible = is_against_commit and any(change.kind != "model" for change in summary.changes)
    if not (general and worse and is_revertible):
        return [text for text in texts if text not in general[1:]]
    criteria = {each.criterion for each in (*summary.patterns, *summary.in_no_pattern)}
    which = f" --criterion {shlex.quote(worse[0].criterion)}" * (len(criteria) > 1)
    command = f"sevenlink diagnose {summary.run_id}{which} --intervention revert"
    revert = f"Put the changes back, and see which cases recover: {command}"
    return [revert if text == general[0] else text for text in texts if text not in general[1:]]


def slice_name(label: str) -> str:
    return label.removeprefix("metadata.")


def rule_name(decision: Decision) -> str:
    return decision.rule + (f" ({slice_name(decision.slice)})" if decision.slice else "")


def demand(decision: Decision) -> str:
    """Return what a rule requires, as in "accuracy ≥ 0.9". A rule that has no limits gives "a person's review"."""
    signs = "><" if decision.kind == "superiority" else "≥≤"
    limits = [f"{sign} {limit:g}" for sign, limit in zip(signs, (decision.min, decision.max)) if limit is not None]
    if not limits:
        return "a person's review"
    subject = {"threshold": "", "max_failures": "failures of "}.get(decision.kind, "change in ")
    return f"{subject}{decision.metric} {' and '.join(limits)}"


def is_let_through(summary: Summary, decision: Decision) -> bool:
    """Return whether a rule did not pass, but does not block the release either."""
    return decision.state != State.PASS and not summary.is_blocked_by(decision)


def worst_first(summary: Summary) -> list[Decision]:
    """Return a run's decisions, with those that did not pass first.

    The rules are in the order in which `summary.recommendation` gives advice on them. So the rule that the headline
    names comes first. The decisions of one rule are ordered FAIL, MANUAL_REVIEW, INSUFFICIENT_EVIDENCE.
    """
    places = {step.rule: at for at, step in enumerate(summary.recommendation)}

    def rank(each: Decision) -> tuple[bool, int, int]:
        return each.state == State.PASS, places.get(each.rule, len(places)), _WORST_FIRST.index(each.state)

    return sorted(summary.decisions, key=rank)


def by_rule(summary: Summary) -> dict[str, list[Decision]]:
    """Group the decisions by rule, with the worst rules and slices first.

    A rule that applies to each slice has a decision per slice, and any other rule has one.
    """
    rules = defaultdict(list)
    for decision in worst_first(summary):
        rules[decision.rule].append(decision)
    return rules


def leading_decisions(summary: Summary, most: int) -> list[Decision]:
    """Return up to `most` decisions to show at the top of a summary, with only the worst decision of each rule.

    A rule is skipped if its worst decision has no interval. If any of the other rules did not pass, only the decisions
    that did not pass are returned.
    """
    worst = [each[0] for each in by_rule(summary).values() if each[0].method]
    return ([each for each in worst if each.state != State.PASS] or worst)[:most]


def with_cases(text: str, case_ids: str) -> str:
    """Return "text: case_ids", or the text alone if `case_ids` is empty, as it is when content is withheld."""
    return f"{text}: {case_ids}" if case_ids else text


def tally(decisions: Sequence[Decision]) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in Counter(each.state for each in decisions).items())


def largest_factors(summary: Summary, kind: str) -> list[Factor]:
    return sorted((each for each in summary.factors if each.kind == kind), key=lambda each: -each.count)


def factor_titles(summary: Summary) -> dict[str, str]:
    apart = "Counted apart" if summary.kind == "diagnosis" else "Missing cases, which are no failures"
    shown = {"failure": "Failed cases", "transcript": "In the transcripts of failed cases"}
    return shown | {"missing": apart, "unstable": "Cases that differ between replicates"}


def judges(summary: Summary) -> dict[str, list[JudgeMeasure]]:
    """Group the judges' measures by criterion. The first measure of each judge is its agreement with the labels."""
    found = defaultdict(list)
    for row in summary.judges:
        found[row.criterion].append(row)
    return found


def judge_in_words(agreement: JudgeMeasure) -> str:
    shown = show_estimate(agreement.estimate, agreement.lower, agreement.upper)
    found = f" Agreement is {shown} on {count(agreement.labels, 'label')}." if agreement.labels else ""
    return f"The judge of {agreement.criterion} is {JUDGE_STATES[agreement.state]}.{found}{chosen_labels(agreement)}"


def both_orders(measures: list[JudgeMeasure]) -> str:
    """Return a sentence on how consistent a pairwise judge is when the outputs are swapped, or "" for other judges."""
    shown = {each.measure: show_estimate(each.estimate, each.lower, each.upper) for each in measures}
    if "consistency" not in shown:
        return ""
    consistency, bias = shown["consistency"], shown["position_bias"]
    return f"Its consistency between the two orders is {consistency}, and its position bias {bias}."


def chosen_labels(measure: JudgeMeasure) -> str:
    """Return a sentence that counts a judge's labels that are not from a random sample, or "" if there are none."""
    chosen = measure.labels - measure.drawn
    return f" Labels that are not from a drawn sample, and may not stand for the rest: {chosen:,}." if chosen else ""


def moment(timestamp: str) -> str:
    return f"{to_the_minute(timestamp)} UTC"


def baseline(summary: Summary) -> str:
    if summary.baseline_name:
        return f"{summary.baseline_name} (run {summary.baseline})"
    return summary.baseline or "the baseline"


def exit_code(summary: Summary) -> str:
    """Return a phrase such as "exit code 1" for how the run ended. If a sign-off changed the code, add the new one."""
    own = summary.signoffs[0]["exit_code_before"] if summary.signoffs else summary.exit_code
    return f"exit code {own}" + f" (since the sign-off, gate exits {summary.exit_code})" * (own != summary.exit_code)


def signoffs(summary: Summary) -> list[str]:
    return [f"Signed off by {signoff(each)}" for each in summary.signoffs]


def signoff(given: dict[str, Any]) -> str:
    checked = given["signature"] == "valid"
    key = f"key {given['key_id']:.16}{'' if checked else ', not checked'}" if given["key_id"] else "unsigned"
    return f"{given['by']} ({moment(given['at'])}, {key}): {given['reason']}"


def reuse_in_words(summary: Summary) -> str | None:
    if not summary.oldest_reused:
        return None
    age = datetime.fromisoformat(summary.started_at) - datetime.fromisoformat(summary.oldest_reused)
    return f"the oldest reused output is {timespan(age.total_seconds())} old"


def calls(summary: Summary) -> str:
    return f"Calls: {calls_by_party(summary)}."


def calls_by_party(summary: Summary) -> str:
    """Describe how many calls to the system, evaluators and models were made, and how many were reused.

    The phrase also gives the number of retried outputs and the age of the oldest reused output.
    """
    parties = [
        f"{party} {each.made:,} made, "
        + (f"{each.replayed:,} replayed" if party == "model" else f"{each.reused:,} reused")
        + (f", {each.checked:,} checked" if each.checked else "")
        for party, each in summary.calls.items()
        if each.made or each.reused or each.replayed
    ]
    retried = f"the system was retried for {count(summary.retried, 'output')}" if summary.retried else None
    return "; ".join(filter(None, [*(parties or ["none"]), retried, reuse_in_words(summary)]))


def tokens(summary: Summary) -> str:
    parties = []
    for party, usage in summary.usage.items():
        spent, saved = ((f" (cost {amount:.4g})" if amount else "") for amount in (usage.cost, usage.saved_cost))
        parties.append(
            f"{party} {usage.input_tokens:,} in, {usage.output_tokens:,} out{spent}, "
            f"{usage.saved_tokens:,} saved by the cache{saved}"
        )
    return "; ".join(parties)


def removal(tombstone: dict[str, Any]) -> str:
    """Return a sentence that says who removed a run's evidence, when and why."""
    why = f"The reason given: {tombstone['reason']}" if tombstone["reason"] else "No reason was given."
    who = tombstone["by"] or "someone who gave no name"
    return f"Removed with {tombstone['command']} by {who}, {moment(tombstone['at'])}. {why}"
