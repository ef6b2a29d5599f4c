"""Checks the story between a suite's bundles: that none is gone, and how each block came to an end."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sevenlink.evidence.attempts import Attempt, Predecessor
from sevenlink.evidence.chain import History, newest_first
from sevenlink.evidence.findings import Finding, RecordOf, findings_of
from sevenlink.store.objects import slug
from sevenlink.vocabulary import Action


class Holdings(NamedTuple):
    """What the store has, whichever runs are being audited."""

    is_accounted_for: Callable[[str, Predecessor], bool]  # by a suite's slug: whether a run has a bundle or a tombstone
    oldest: Mapping[str, str]  # by a suite's slug, when its oldest surviving bundle started


class Gap(NamedTuple):
    finding: Finding
    earlier: Predecessor
    is_failure: bool  # False where a bucket may have expired the run along with all older ones


def gaps(histories: list[History], holdings: Holdings) -> list[Gap]:
    """The runs that are named as predecessors, and are gone without a tombstone or are no longer the same."""
    digests = {each.run.run_id: each.run.bundle_sha256 for each in histories}
    found: dict[str, Gap | None] = {}
    for later in sorted(histories, key=lambda each: each.run.started_at):
        suite = slug(later.run.suite)
        for earlier in (earlier for earlier in later.preceding if not found.get(earlier.run_id)):
            if (digest := digests.get(earlier.run_id)) and earlier.bundle_sha256 not in (None, digest):
                what, is_failure = "has been replaced by another bundle", True
            elif earlier.run_id in digests or earlier.run_id in found or holdings.is_accounted_for(suite, earlier):
                found[earlier.run_id] = None
                continue
            elif is_failure := holdings.oldest.get(suite, earlier.started_at) < earlier.started_at:
                what = "is gone without a tombstone, though an older run survives"
            else:
                what = "is gone without a tombstone. No older run survives, so the bucket may have expired it"
            message = f"Run {earlier.run_id} of {later.run.suite}, which run {later.run.run_id} names, {what}."
            found[earlier.run_id] = Gap(
                Finding(kind="run_deleted", run_id=earlier.run_id, message=message), earlier, is_failure
            )
    return [gap for gap in found.values() if gap]


def unblockings(histories: list[History], record_of: RecordOf) -> list[Finding]:
    """Those that the runs show now, and those that a run stated of a block whose evidence has gone since."""
    suites: dict[str, list[Attempt]] = defaultdict(list)
    for each in histories:
        suites[each.run.suite].append(each.run)
    found = {(each.kind, each.run_id): each for history in histories for each in history.findings}
    for runs in suites.values():
        found |= {(each.kind, each.run_id): each for each in _in_suite(newest_first(runs), record_of)}
    return list(found.values())


def _in_suite(runs: list[Attempt], record_of: RecordOf) -> Iterator[Finding]:
    """Only a system that was once blocked is looked for, so that a long history takes no quadratic time."""
    blocked = {key for run in runs if run.action == Action.BLOCK for key in _systems(run)}
    suspects = [run for run in runs if not blocked.isdisjoint(_systems(run))]
    places = {run.run_id: at for at, run in enumerate(suspects)}
    for at, run in enumerate(runs):
        same = _after(suspects, places.get(run.run_id, len(suspects)))
        yield from findings_of(run, _after(runs, at), same, record_of)


def _after(runs: list[Attempt], place: int) -> Iterator[Attempt]:
    return (runs[at] for at in range(place + 1, len(runs)))


def _systems(run: Attempt) -> set[str]:
    return {key for key in (run.system_fingerprint, run.unseeded, run.system_version) if key}
