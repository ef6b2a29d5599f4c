"""Find the stored run that the baselines `last-allowed` and `latest` mean.

This also finds the anchor: the first run in a chain of allowed runs, each of which was the baseline of the next.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sevenlink.core.git import committed_at, descends, is_shallow, resolved, shallow_error
from sevenlink.core.values import digest
from sevenlink.errors import ConfigError
from sevenlink.evidence import signoffs
from sevenlink.evidence.baselines import LAST_ALLOWED
from sevenlink.evidence.trust import is_trusted
from sevenlink.store import register
from sevenlink.store.objects import Store, stamped
from sevenlink.store.register import Entry, with_commit
from sevenlink.summary import Summary
from sevenlink.vocabulary import BASELINE_NOT_RUN, GIT_PREFIX, NO_BASELINE, SUITE_EDITED, VARIANT_PREFIX, State, Status

RunRecord = dict[str, Any]  # a run's record in the register
Run = tuple[Entry, RunRecord]

_LOOK_BACK_S = 3600  # how long before a commit's time the runs of later commits are still looked for
_RECENT_RUNS = 100
_COMPARISONS = ("non_inferiority", "superiority", "equivalence")


class Line(NamedTuple):
    """The git history that leads up to `commit`, as seen from the checkout that contains `folder`."""

    folder: Path
    commit: str

    def holds(self, summary: dict[str, Any]) -> bool:
        """Return whether a stored run was made at this commit or at one of its ancestors, with no uncommitted edits.

        Raise ConfigError if the checkout lacks the history that is needed to tell.
        """
        commit = summary.get("commit")
        if not commit or summary.get("dirty"):
            return False
        if commit == self.commit or descends(self.folder, self.commit, commit):
            return True
        if resolved(self.folder, self.commit) is None:
            advice = "Give this command in a checkout that has it, or name the baseline's run."
            raise ConfigError("commit_not_found", f"last-allowed needs the history of {self.commit:.12}. {advice}")
        if resolved(self.folder, commit) is None and is_shallow(self.folder):
            raise shallow_error("it cannot tell which of the allowed runs were of earlier commits")
        return False


def finished_runs(store: Store, suite: str, variant: str | None, since: float = 0) -> Iterator[Run]:
    """Yield the suite's finished runs that began after the time `since`, with their records, newest first.

    If the store was opened with trusted keys, only the runs that one of those keys signed are yielded.
    """
    for entry in register.entries(store, suite, variant=variant):
        if entry.finished and stamped(entry.stamp) > since and is_trusted(store, entry):
            record = register.read(store, entry)
            yield entry, record | {"summary": with_commit(store, entry, record["summary"])}


def is_signed_off(store: Store, entry: Entry, record: RunRecord) -> bool:
    return bool(store.names(f"{signoffs.FOLDER}/{entry.id}") and signoffs.of_record(store, record))


def is_good(store: Store, entry: Entry, record: RunRecord) -> bool:
    """Return whether a stored run may serve as a baseline: all its rules passed, or a person signed it off.

    A run that has no rules, or that stopped early on a part of its cases, does not qualify.
    """
    summary = record["summary"]
    if not summary["decisions"] or summary.get("stopped_early"):
        return False
    return all(each["state"] == State.PASS for each in summary["decisions"]) or is_signed_off(store, entry, record)


def is_bad(summary: Summary) -> bool:
    """Return whether a rule failed in the run, a comparison blocked it, or it passes only with its suite's edits."""
    is_unmet = any(each.state == State.FAIL or each.reason == SUITE_EDITED for each in summary.decisions)
    return is_unmet or is_blocked_by_comparison(summary)


def is_blocked_by_comparison(summary: Summary) -> bool:
    """Return whether a rule that compares with a baseline blocked the run.

    A rule that had no baseline does not count, because such a run is how a suite gets its first baseline.
    """
    compared = (
        each
        for each in summary.decisions
        if each.kind in _COMPARISONS and each.reason not in (NO_BASELINE, BASELINE_NOT_RUN)
    )
    return any(map(summary.is_blocked_by, compared))


def decided_with(record: RunRecord) -> dict[str, Any]:
    """Return the settings with which a run was decided, or `{}` if it did not get that far."""
    return next((node["config"] for node in record.get("nodes", ()) if node["link"] == "decide"), {})


def _is_short_of_rounds(store: Store, entry: Entry, record: RunRecord) -> bool:
    """Return whether a stored run may have too few calls per case to be the baseline of a later run.

    That is so if the run was compared with a commit or a variant, and made fewer rounds of calls than it was allowed. A
    round is one call of every case. The result is False for a run that a person signed off.
    """
    rounds = decided_with(record).get("rounds")
    is_short = rounds and rounds["made"] < (rounds.get("most") or 0)
    is_live = (record["summary"].get("baseline_name") or "").startswith((GIT_PREFIX, VARIANT_PREFIX))
    return bool(is_short and is_live) and not is_signed_off(store, entry, record)


def is_unsigned_change(store: Store, entry: Entry, record: RunRecord) -> bool:
    """Return whether a stored run only compared a branch with its merge base, and no person signed it off.

    Such a run says nothing of the merge base, which may have been blocked, or have been improved on since.
    """
    return bool(record.get("checkout", {}).get("is_of_change")) and not is_signed_off(store, entry, record)


def is_aside(store: Store, entry: Entry, record: RunRecord) -> bool:
    """Return whether a stored run says nothing of how its commit compares with the earlier ones of its branch.

    That is so for a branch's own run (`is_unsigned_change`), and for a comparison with a variant or a named run, unless
    a person signed it off.
    """
    summary = record["summary"]
    is_in_chain = (summary.get("baseline_name") or "").startswith((GIT_PREFIX, LAST_ALLOWED))
    if summary["baseline"] and not is_in_chain and "removed" not in record:  # removal drops the baseline's name
        return not is_signed_off(store, entry, record)
    return is_unsigned_change(store, entry, record)


def latest_failure(store: Store, suite: str, variant: str | None, line: Line) -> Summary | None:
    """Return the latest run in the git history `line` if a comparison failed in it or still blocks it, or else None."""
    with suppress(ConfigError):  # a shallow clone may hold the merge base, and no earlier run's commit
        for entry, record in islice(finished_runs(store, suite, variant), _RECENT_RUNS):
            summary = record["summary"]
            compared = [each["state"] for each in summary["decisions"] if each["kind"] in _COMPARISONS]
            if compared and not record.get("checkout", {}).get("is_of_change") and line.holds(summary):
                latest = Summary.model_validate(summary)
                is_blocked = is_blocked_by_comparison(latest) and not is_signed_off(store, entry, record)
                return latest if is_blocked or State.FAIL in compared else None
    return None


def good_runs(store: Store, suite: str, variant: str | None, line: Line | None) -> Iterator[Run]:
    """Yield the stored runs that qualify as the baseline `last-allowed`, the best first and then from newest to oldest.

    A run qualifies if all its rules passed or a person signed it off, unless it stopped early or has too few calls per
    case to be a baseline. With a `line`, only runs of that commit and its ancestors, with no uncommitted edits, are
    yielded. The best is then one of the latest commit, since the job of an earlier commit may be run again. A branch's
    own run (`is_unsigned_change`) comes after the others.
    """
    runs = _allowed_runs(store, suite, variant, line)
    if line and (best := next(runs, None)):
        seen = [best]
        since = committed_at(line.folder, _commit(best)) - _LOOK_BACK_S
        while _commit(best) != line.commit and stamped(seen[-1][0].stamp) > since and (run := next(runs, None)):
            seen.append(run)
            is_later = _commit(run) != _commit(best) and descends(line.folder, _commit(run), _commit(best))
            best = run if is_later and not is_unsigned_change(store, *run) else best
        yield best
        yield from (each for each in seen if each is not best)
    yield from runs


def chain_of(store: Store, suite: str, variant: str | None, line: Line | None) -> Iterator[Run]:
    """Yield the allowed runs that a `git:` baseline may mean, the best first."""
    return (run for run in good_runs(store, suite, variant, line) if not is_aside(store, *run))


def _commit(run: Run) -> str:
    return str(run[1]["summary"]["commit"])


def _allowed_runs(store: Store, suite: str, variant: str | None, line: Line | None) -> Iterator[Run]:
    """Yield the runs that `good_runs` chooses from: those with rules, then branches' own, then those without rules.

    A run without rules qualifies only if it is older than the suite's first run with rules, or else removing the rules
    would get a blocked change accepted.
    """
    ungated, of_changes = [], []
    for entry, record in finished_runs(store, suite, variant):
        summary = record["summary"]
        if not summary["action"]:
            continue
        if not summary["decisions"]:
            ungated.append((entry, record))
            continue
        ungated.clear()
        if not is_good(store, entry, record) or _is_short_of_rounds(store, entry, record):
            continue
        if line and is_unsigned_change(store, entry, record):
            of_changes.append((entry, record))
        elif line is None or line.holds(summary):
            yield entry, record
    yield from (each for each in (*of_changes, *ungated) if line is None or line.holds(each[1]["summary"]))


def anchor_holder(store: Store, runs: Iterator[Run], evaluators: object) -> Entry | None:
    """Return the newest stored run that has the anchor's scores, or None.

    Allowed runs form a chain, in which each run is the baseline of the next. The anchor is the first run of the chain.
    Later runs in the chain keep a copy of the anchor's scores.

    `runs` are the allowed runs, newest first. The search returns the first that has such a copy, had no baseline, or
    was signed off. It does not go back past a run whose content was removed, or whose `evaluators_of` value differs
    from `evaluators`. If no run matches, the oldest run that the search accepted is returned.
    """
    holder = None
    for entry, record in runs:
        if "removed" in record or evaluators_of(record["nodes"]) != evaluators:
            break
        holder = entry
        if record["summary"].get("anchor") or not record["summary"]["baseline"] or is_signed_off(store, entry, record):
            break
    return holder


def evaluators_of(nodes: list[dict[str, Any]]) -> object:
    """Return a value that is equal for runs with the same evaluators, from the descriptions of a run's nodes."""
    return digest([node["config"].get("evaluators") for node in nodes if node["link"] == "measure"])


def latest_unless_bad(store: Store, suite: str, variant: str | None) -> Entry | None:
    """Return the suite's newest run that is not bad (see `is_bad`), or None if there is none.

    A bad run that a person signed off is accepted, and so is a run that did not complete. A run without rules may have
    the same failure as a bad run, since nothing checked it. So if it is older than a skipped bad run, it is accepted
    only if it was the baseline of a skipped run.
    """
    baselines_of_bad: set[str | None] = set()
    for entry in register.entries(store, suite, variant=variant):
        record = register.read(store, entry)
        if record["summary"]["status"] != Status.COMPLETE:
            return entry
        summary = Summary.model_validate(record["summary"])
        if is_bad(summary) and not is_signed_off(store, entry, record):
            baselines_of_bad.add(summary.baseline)
        elif summary.decisions or not baselines_of_bad or entry.id in baselines_of_bad:
            return entry
    return None


def needed_runs(store: Store, suite: str, variant: str | None) -> dict[str, str]:
    """Return the runs that must not be deleted because `last-allowed` may need them, as a map from id to reason.

    Which run `last-allowed` means depends on the commit that is checked out. So up to three allowed runs are kept:
    - The newest.
    - The newest that has a commit and no uncommitted edits.
    - The newest that has a commit, no uncommitted edits and no `git:` baseline.

    For each of these, the run that has its anchor's scores is kept too (see `anchor_holder`).
    """
    runs, needed = list(good_runs(store, suite, variant, None)), dict[str, str]()
    clean = [each for each in runs if each[1]["summary"].get("commit") and not each[1]["summary"].get("dirty")]
    merged = [each for each in clean if not (each[1]["summary"].get("baseline_name") or "").startswith(GIT_PREFIX)]
    for line in filter(None, (runs, clean, merged)):
        entry, record = line[0]
        holder = None if "removed" in record else anchor_holder(store, iter(line), evaluators_of(record["nodes"]))
        if holder:
            needed.setdefault(holder.id, "it has the scores of the anchor against drift")
        needed[entry.id] = "it is the baseline last-allowed"
    return needed
