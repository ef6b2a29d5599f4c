"""Detects how a system that was blocked later came to pass, for example by a loosened policy or by mere reruns.

The findings come from comparing a suite's runs, each described by an `Attempt`.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import repeat, takewhile
from typing import Literal

from pydantic import BaseModel, ConfigDict

from sevenlink.analysis.facts import CONTENT
from sevenlink.core.display import count
from sevenlink.evidence.attempts import POLICY_LIMITS, RULE_LIMITS, Attempt, RuleOutcome
from sevenlink.records.record import Record
from sevenlink.store.register import BASELINE, PRIMARY
from sevenlink.vocabulary import Action, State

Kind = Literal[
    "run_deleted", "rerun_until_pass", "policy_loosened", "baseline_moved", "cases_removed", "untrusted_input"
]


# Returns a run's record by name, or None if it is gone. `all_cases` is the whole dataset, even after an early stop.
RecordOf = Callable[[Attempt, str], Record | None]


class Finding(BaseModel):
    """A suspicious event in a suite's history, such as a deleted run or a loosened policy, for an auditor to see."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Kind
    run_id: str
    message: str


def findings_of(
    run: Attempt, earlier: Iterable[Attempt], suspects: Iterable[Attempt], record_of: RecordOf
) -> list[Finding]:
    """Return findings that say why `run` gave ALLOW or WARN to a system that earlier runs blocked.

    Two lists of earlier runs are searched. Both are newest first.

    - `suspects` is searched for blocks of the same system. It may hold all earlier runs, or only that system's runs.
    - `earlier` holds all earlier runs. It is searched for blocks of other systems that gave the same outputs as `run`.

    Each search stops at the first run that it finds with ALLOW or WARN. `record_of(run, name)` loads a run's record.

    There is at most one finding of each kind. A pass by mere rerunning is reported only if there is no other finding. A
    run that was made only to be a baseline gets no findings.
    """
    if run.action not in (Action.ALLOW, Action.WARN):  # WARN lets a release through too
        return []
    if run.kind == BASELINE:
        return []
    suspects = (each for each in suspects if each.kind != BASELINE)
    decided = (each for each in suspects if each.action and _is_earlier_attempt(each, run))
    found: dict[Kind, Finding] = {}
    # Every block since the last release counts: a change may be made in one run, and only the next one pass.
    for blocked in takewhile(lambda each: each.action == Action.BLOCK, decided):
        for finding in _changes_since(blocked, run, (lambda *_: None) if "cases_removed" in found else record_of):
            found.setdefault(finding.kind, finding)
    outputs = cache(lambda: _outputs(run, record_of))
    for blocked in _blocks_of_other_systems(run, earlier):
        new = [each for each in _changes_since(blocked, run, record_of, is_alike=True) if each.kind not in found]
        if new and _are_alike(_outputs(blocked, record_of), outputs()):
            found |= {each.kind: each for each in new}
    return [each for each in found.values() if each.kind != "rerun_until_pass" or len(found) == 1]


def _blocking(run: Attempt) -> list[RuleOutcome]:
    return [rule for rule in run.rules if any(state in run.block_on for state, _ in rule.unmet)]


def _blocks_of_other_systems(run: Attempt, earlier: Iterable[Attempt]) -> Iterator[Attempt]:
    """Yield the recent runs of the same variant that tested another system than `run`, and gave BLOCK.

    The search of `earlier` (newest first) ends at the first run that gave ALLOW or WARN. A run is yielded only if a
    rule on an evaluator's scores blocked it: the caller goes on to compare outputs, which say nothing about latency or
    cost.
    """
    decided = (each for each in earlier if each.action and each.kind in PRIMARY and each.variant == run.variant)
    for each in takewhile(lambda each: each.action == Action.BLOCK, decided if run.kind in PRIMARY else ()):
        if not _is_earlier_attempt(each, run) and any(rule.evaluator for rule in _blocking(each)):
            yield each


def _outputs(run: Attempt, record_of: RecordOf) -> dict[int, set[int]]:
    """Return {hash of an input and a replicate number: hashes of the outputs for it}, for comparing two runs.

    An output's hash also covers the stages' outputs, the kind of error and the transcript. `record_of(run, name)` loads
    a run's record. The result is empty if the run has no outputs, or its records are gone.
    """
    cases, observed, told = (record_of(run, name) for name in ("cases", "observe", "transcript"))
    if not cases or not observed or all(text in (None, "null") for (text,) in observed.rows("output")):
        return {}
    inputs = {case_id: hash(case_id if text == "null" else text) for case_id, text in cases.rows("case_id", "input")}
    rows = observed.rows("case_id", "replicate", "output", "stages", "error_kind")
    found: dict[int, set[int]] = defaultdict(set)
    for (case_id, replicate, *answer), messages in zip(rows, told.rows("messages") if told else repeat(None)):
        found[hash((inputs[case_id], replicate))].add(hash((*answer, messages)))
    return found


def _are_alike(one: dict[int, set[int]], other: dict[int, set[int]]) -> bool:
    shared = one.keys() & other.keys()
    return bool(shared) and all(one[key] == other[key] for key in shared)


def _changes_since(blocked: Attempt, run: Attempt, record_of: RecordOf, *, is_alike: bool = False) -> list[Finding]:
    """Return a finding for each change between the `blocked` run and `run` that could have lifted the block.

    Three changes are looked for: a loosened policy, another baseline and removed cases. If none is found, a finding may
    say that the system passed merely by being run again (see `_rerun`).

    `is_alike` says that the two runs tested different systems that gave the same outputs. No rerun is reported then.
    `record_of(run, name)` loads a run's record.
    """
    rules = _blocking(blocked)
    changes: dict[Kind, str | None] = {
        "policy_loosened": "; ".join(_loosenings(blocked, run, rules)),
        "baseline_moved": _baseline_move(blocked, run, rules),
        "cases_removed": _removed_cases(blocked, run, rules, record_of),
    }
    if not any(changes.values()) and not is_alike:
        changes["rerun_until_pass"] = _rerun(blocked, run, rules)
    system = "a system with the same outputs on the cases that they share" if is_alike else "the same system"
    start = f"Run {run.run_id} gave {run.action} after run {blocked.run_id} gave BLOCK for {system}"
    return [
        Finding(kind=kind, run_id=run.run_id, message=f"{start}: {what}.") for kind, what in changes.items() if what
    ]


def _is_earlier_attempt(one: Attempt, run: Attempt) -> bool:
    """Return whether the earlier run `one` tested the same system as `run`.

    Two systems are the same if their fingerprints are equal, or if only their seeds differ. If either run has no
    fingerprint, an equal system version or equal settings are enough.

    There are two exceptions:

    - A derived run, such as a `gate` with a stricter policy, has a parent: the run whose scores it uses. A derived run
      matches only that parent and the parent's other derived runs.
    - If `one` is of another variant than `run`, it matches only if it gave BLOCK.
    """
    if one.variant != run.variant and one.action != Action.BLOCK:  # a block is not lifted in another variant's history
        return False
    if one.kind not in PRIMARY and one.parent != run.parent and one.run_id != run.parent:
        return False
    if run.kind not in PRIMARY and run.parent:
        return run.parent in (one.run_id, one.parent)
    if one.system_fingerprint and run.system_fingerprint:
        is_reseeded = one.seed != run.seed and one.unseeded == run.unseeded
        return is_reseeded or one.system_fingerprint == run.system_fingerprint
    is_same_version = run.system_version is not None and run.system_version == one.system_version
    return is_same_version or one.unseeded == run.unseeded


def _is_on_scores(rule: RuleOutcome) -> bool:
    """Return whether a rule failed, or was undecided because its interval was too wide.

    The result is False for a rule that was unmet only for other reasons, such as errors, a missing baseline, an
    unvalidated judge or a required review.
    """
    return any(state == State.FAIL or reason == "interval_too_wide" for state, reason in rule.unmet)


def _looser(before: dict[str, float], after: dict[str, float], signs: dict[str, int]) -> list[str]:
    return [
        f"{name} went from {_shown(before[name])} to {_shown(after.get(name))}"
        for name, sign in signs.items()
        if name in before and (name not in after or sign * after[name] > sign * before[name])
    ]


def _shown(value: float | None) -> str:
    return "nothing" if value is None else str(value).lower() if isinstance(value, bool) else f"{value:g}"


def _successors(rule: RuleOutcome, run: Attempt) -> list[RuleOutcome]:
    """Return the rules of `run` that correspond to `rule`, which is a rule of an earlier run.

    Two rules correspond if they differ at most in their ids, limits and evaluators. A rule with the id of `rule` comes
    first.
    """
    return sorted((each for each in run.rules if each.subject == rule.subject), key=lambda each: each.id != rule.id)


def _loosenings(blocked: Attempt, run: Attempt, rules: list[RuleOutcome]) -> Iterator[str]:
    for rule in rules:
        signs = RULE_LIMITS | ({"margin": -1} if rule.kind == "superiority" else {})
        if not (later := _successors(rule, run)):
            is_kept = any(each.id == rule.id for each in run.rules)
            yield f"the rule {rule.id} {'is about another metric or other cases' if is_kept else 'was dropped'}"
        elif all(looser := [_looser(rule.limits, each.limits, signs) for each in later]):
            yield f"in the rule {rule.id}, {' and '.join(looser[0])}"
        elif later[0].evaluator != rule.evaluator and _is_on_scores(rule):
            yield f"the evaluator of the rule {rule.id} changed"
    unmet = {state for rule in rules for state, _ in rule.unmet}
    yield from (f"{state} no longer blocks" for state in blocked.block_on if state in unmet - set(run.block_on))
    yield from _looser(blocked.limits, run.limits, POLICY_LIMITS)
    if blocked.other_settings != run.other_settings:
        yield "other settings of the policy changed"


def _baseline_move(blocked: Attempt, run: Attempt, rules: list[RuleOutcome]) -> str | None:
    if blocked.baseline and run.baseline not in (None, blocked.baseline) and any(rule.kind for rule in rules):
        return f"the baseline went from {blocked.baseline} to {run.baseline}"
    return None


def _removed_cases(blocked: Attempt, run: Attempt, rules: list[RuleOutcome], record_of: RecordOf) -> str | None:
    before, after = record_of(blocked, "all_cases"), record_of(run, "all_cases")
    if before and after and before.sha256 != after.sha256:
        old, new = _case_keys(before), _case_keys(after)
        if gone := (Counter(old) - Counter(new)).total():
            return f"it lacks {count(gone, 'case')} of that run, or has them with another input or expected value"
        if changed := _clusters(before, old, set(old)) - _clusters(after, new, set(old)):
            return f"it groups the cases of {count(len(changed), 'cluster')} of that run otherwise"
    for rule in () if run.stopped_early else rules:
        if (later := _successors(rule, run)) and later[0].eligible < rule.eligible and run.baseline == blocked.baseline:
            return f"the rule {rule.id} was decided on {count(later[0].eligible, 'case')} instead of {rule.eligible:,}"
    return None


def _case_keys(cases: Record) -> list[str]:
    """Return a key for each case, made from its content, since ids may be mere row numbers.

    If no case has an input, as may be so for imported scores, the ids are returned instead.
    """
    has_inputs = any(text != "null" for (text,) in cases.rows("input"))
    return list((CONTENT.of(cases) if has_inputs else cases.table("case_id")[0]).to_pylist())


def _clusters(cases: Record, names: list[str], among: set[str]) -> set[frozenset[str]]:
    """Return the clusters of the cases whose keys are in `among`, each cluster as a set of case keys.

    `names` has the key of each row of `cases`. A case without a group is a cluster of its own. The grouping matters
    because it changes the interval, and the order of cases for early stopping.
    """
    members: dict[str | int, set[str]] = defaultdict(set)
    for row, (name, (group,)) in enumerate(zip(names, cases.rows("group_id"))):
        if name in among:
            members[row if group is None else group].add(name)
    return set(map(frozenset, members.values()))


def _rerun(blocked: Attempt, run: Attempt, rules: list[RuleOutcome]) -> str | None:
    """Return a phrase that says that a blocked system passed merely by being run again, or None if it did not.

    `rules` are the rules that blocked the run `blocked`. The result is None in each of these situations:

    - The two runs share outputs, as when errors are retried or cases are added.
    - The rules were only undecided, and `run` settled them with more cases or replicates.
    - The block was not due to the scores, but to errors for example.
    """
    if not set(blocked.makers).isdisjoint(run.makers):
        return None
    for rule in filter(_is_on_scores, rules):
        has_more = _successors(rule, run)[0].eligible > rule.eligible or run.replicates > blocked.replicates
        if not has_more or any(state == State.FAIL for state, _ in rule.unmet):
            again = "observed again" if run.seed == blocked.seed else "observed again with another seed"
            return f"it was {again}, and this time the rule {rule.id} did not block"
    return None
