"""Find the reasons, known before a run, why a person should review its rules instead of letting them pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sevenlink.core.display import count
from sevenlink.engine.job import Job
from sevenlink.errors import EvidenceError
from sevenlink.evidence.signoffs import with_signoffs
from sevenlink.records.spec import NO_COMPARISON, NO_DIRECTION, UNKNOWN_DIRECTION, Doubt, Spec
from sevenlink.runs.directions import unstated_directions
from sevenlink.store import register
from sevenlink.vocabulary import CASES_VANISHED, Action

_BLOCKED_RUNS = 20  # how many of the latest blocked runs are looked at for vanished cases
ADD_COMPARISON = "Add one with `kind: non_inferiority` and a `margin`."


def uses_baseline(spec: Spec) -> bool:
    return any(rule.kind for rule in spec.policy.rules) or any(each.is_pairwise for each in spec.criteria)


def with_doubts(job: Job) -> Job:
    """Return the job with any reasons (doubts) why a person should review its rules instead of letting them pass.

    There are three: many cases have vanished since a blocked run; the run has a baseline but no rule compares with it,
    which matters if a metric turns out worse; or nothing says that a rise in a compared score is good. The first two
    are looked for only in a new run or import that has rules.
    """
    kept = (each for each in job.spec.doubts if each.reason not in (NO_DIRECTION, UNKNOWN_DIRECTION))
    job = job.with_spec(doubts=(*kept, *unstated_directions(job)))  # a stored run may have had other rules
    if job.kind not in register.PRIMARY or not job.spec.policy.rules:
        return job
    spec, doubts = job.spec, list(_vanished_cases(job))
    if (spec.baseline or job.live_baseline) and not uses_baseline(spec):
        problem = "The metric is surely worse than in the baseline, and no rule says how much it may lose."
        doubts.append(Doubt(reason=NO_COMPARISON, message=f"{problem} {ADD_COMPARISON}"))
    return replace(job, spec=spec.doubting(doubts))


def _vanished_cases(job: Job) -> Iterator[Doubt]:
    """Yield a warning sign (a Doubt) if the dataset has lost many cases since a recent run that was blocked.

    "Many" is a greater share than the gate's `max_unpaired`. This catches someone who deletes the failing cases to get
    a pass. A blocked run of another commit may belong to a branch that added cases, so it is ignored if this run has at
    least as many cases as the last released run had.
    """
    have, (blocked, released) = len(job.all_cases), _since_release(job)
    is_as_released = released is not None and have >= _size(released)
    for summary in blocked:
        had, is_other_commit = _size(summary), summary.get("commit") != job.about.get("commit")
        if had - have > job.spec.policy.max_unpaired * had and not (is_other_commit and is_as_released):
            yield Doubt(
                reason=CASES_VANISHED,
                message=f"The blocked run {summary['run_id']} had {count(had, 'case')}, and this one has {have:,}. "
                "Restore them. If they were removed on purpose, sign this run off, or raise the gate's `max_unpaired`.",
            )
            return


def _size(summary: dict[str, Any]) -> int:
    return max((metric["total"] or 0 for metric in summary["metrics"]), default=0)


def _since_release(job: Job) -> tuple[list[dict[str, Any]], dict[str, Any] | None]:
    """Return the summaries of the blocked runs since the suite's last release, and the summary of that release.

    A release is a run that was not blocked, or that a person signed off. If none is found, the second value is None.
    Runs without decisions are ignored.

    At most `_BLOCKED_RUNS` blocked runs are read. A run that was blocked because cases had vanished does not count
    towards that limit. Otherwise, enough retries would hide the older run that still had those cases.
    """
    summaries: list[dict[str, Any]] = []
    counted = 0
    for entry in register.entries(job.store, job.name, variant=job.variant):
        try:
            summary = register.read(job.store, entry)["summary"]
        except (EvidenceError, FileNotFoundError):
            continue
        if not summary.get("decisions"):
            continue
        summaries.append(summary)
        counted += all(each["reason"] != CASES_VANISHED for each in summary["decisions"])
        if summary["action"] != Action.BLOCK or counted == _BLOCKED_RUNS:
            break
    for at, summary in enumerate(with_signoffs(job.store, summaries)):
        if summary["action"] != Action.BLOCK or summary["signoffs"]:
            return summaries[:at], summary
    return summaries, None
