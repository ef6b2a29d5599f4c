"""Checks the history of audited runs: finds runs that were deleted, and systems that passed after being blocked."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from sevenlink.evidence.attempts import Attempt, Predecessor
from sevenlink.evidence.chain import History, newest_first
from sevenlink.evidence.findings import Finding, RecordOf, findings_of
from sevenlink.evidence.verification import Verification
from sevenlink.store.objects import slug
from sevenlink.vocabulary import Action


class Holdings(NamedTuple):
    """Says which runs the store still has a bundle or a record of removal for, regardless of the audit's filters."""

    is_accounted_for: Callable[[str, Predecessor], bool]  # by a suite's slug: whether a run has a bundle or a tombstone
    oldest: Mapping[str, str]  # by a suite's slug, when its oldest surviving bundle started


class Gap(NamedTuple):
    """A run that a later bundle lists among its predecessors, but whose own bundle is gone or was replaced."""

    finding: Finding
    earlier: Predecessor
    is_failure: bool  # False where a bucket may have expired the run along with all older ones


def gaps(histories: list[History], ignored: list[Verification], holdings: Holdings) -> list[Gap]:
    """Return a `Gap` for each run that a later bundle lists as a predecessor, but that was replaced or deleted.

    A run that has a tombstone was removed on purpose, and is no gap. `ignored` has the unsigned runs of `sevenlink
    compare`. They are not in `histories`, but they count as present.

    A replaced run always fails the audit. A deleted run fails it only if an older run of its suite still exists,
    because otherwise the bucket may simply have expired the run.
    """
    digests = {each.run.run_id: each.run.bundle_sha256 for each in histories}
    digests |= {str(row.run_id): row.bundle_sha256 for row in ignored}  # so that none can replace a signed run
    found: dict[str, Gap | None] = {}
    for later in sorted(histories, key=lambda each: each.run.started_at):
        suite = slug(later.run.suite)
        for earlier in (earlier for earlier in later.preceding if not found.get(earlier.run_id)):
            if (digest := digests.get(earlier.run_id)) and earlier.bundle_sha256 not in (None, digest):
                what, is_failure = "has been replaced by another bundle", True
            elif earlier.run_id in digests or earlier.run_id in found or holdings.is_accounted_for(suite, earlier):
                found[earlier.run_id] = None
                continue
            elif holdings.oldest.get(suite, earlier.started_at) < earlier.started_at:
                what, is_failure = "is gone without a tombstone, though an older run survives", True
            else:
                what = "is gone without a tombstone. No older run survives, so the bucket may have expired it"
                is_failure = False
            message = f"Run {earlier.run_id} of {later.run.suite}, which run {later.run.run_id} names, {what}."
            found[earlier.run_id] = Gap(
                Finding(kind="run_deleted", run_id=earlier.run_id, message=message), earlier, is_failure
            )
    return [gap for gap in found.values() if gap]


def unblockings(histories: list[History], record_of: RecordOf) -> list[Finding]:
    """Return the findings on runs that passed after a block, such as by a second try or under a changed gate.

    The findings are computed again from the history. Findings that the bundles state are kept too, since the blocked
    run may have been removed since. `record_of(run, name)` returns a record of a run's bundle, or None.
    """
    suites: dict[str, list[Attempt]] = defaultdict(list)
    for each in histories:
        suites[each.run.suite].append(each.run)
    found = {(each.kind, each.run_id): each for history in histories for each in history.findings}
    for runs in suites.values():
        found |= {(each.kind, each.run_id): each for each in _findings_in_suite(newest_first(runs), record_of)}
    return list(found.values())


def _findings_in_suite(runs: list[Attempt], record_of: RecordOf) -> Iterator[Finding]:
    """Yield the findings on one suite's runs, which are given newest first.

    Only systems that were once blocked are searched for, so that a long history does not take quadratic time.
    """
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
