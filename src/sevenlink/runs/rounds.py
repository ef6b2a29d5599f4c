"""Gives a job with `gate.scope: suite` its rounds. A round is one more replicate of every case."""

from contextlib import suppress
from dataclasses import replace

from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.records.spec import Rounds
from sevenlink.runs.baseline_scores import with_baseline_outputs
from sevenlink.runs.last_allowed import decided_with, finished_runs, is_signed_off
from sevenlink.vocabulary import CACHING


def with_rounds(job: Job) -> Job:
    """Return the job with the rounds that it starts with or, for stored scores, with those that it has."""
    if job.spec.policy.scope != "suite":
        return job
    if job.spec.early_analysis:
        advice = "Run the suite with `gate.scope: suite`."
        raise ConfigError("bad_scope", f"the run stopped early, and a claim on the suite needs all its cases. {advice}")
    declared = job.documents.get("suite")
    made = job.suite.replicates if job.suite else len(job.records["observe"]) // len(job.cases)
    if declared and made > 1 and "recorded" in declared["system"] and not declared["dataset"].get("replicate"):
        advice = "Leave `replicates` out, or name the trials' column under `dataset.replicate`."
        raise ConfigError("bad_scope", f"copies of one recorded output are not rounds. {advice}")
    is_called = job.suite is not None and job.suite.system.recorded is None
    most = max(made, job.spec.policy.max_rounds) if is_called else None
    replicates = declared.get("replicates", 1) if declared else made
    rounds = Rounds(made=made, replicates=replicates, most=most, follows_caching=is_called and _follows_caching(job))
    return replace(job, spec=job.spec.model_copy(update={"rounds": rounds}))


def _follows_caching(job: Job) -> bool:
    """Return whether the suite's last decided run showed caching that nobody signed off."""
    with suppress(EvidenceError, FileNotFoundError):
        for entry, record in finished_runs(job.store, job.name, job.variant):
            if settings := decided_with(record):
                is_doubted = any(each["reason"] == CACHING for each in settings.get("doubts", ()))
                has_cached_cases = bool((settings.get("rounds") or {}).get("cached_cases"))
                return (is_doubted or has_cached_cases) and not is_signed_off(job.store, entry, record)
    return False


def possible_rounds(job: Job) -> range:
    """Return each number of rounds after which the job may stop. It is empty for a job that calls in no rounds."""
    if job.suite is None or job.spec.rounds is None:
        return range(0)
    first = job.spec.rounds.replicates
    return range(first, (job.spec.rounds.most or first) + 1)


def after_rounds(job: Job, made: int) -> Job:
    """Return the job that calls every case `made` times. The suite in its bundle stays as it was declared."""
    assert job.spec.rounds
    spec = job.spec.model_copy(update={"rounds": job.spec.rounds.model_copy(update={"made": made})})
    job = replace(job, spec=spec, suite=job.declared().model_copy(update={"replicates": made}))
    return job if job.given.baseline_outputs is None else with_baseline_outputs(job, job, job.baseline_records)
