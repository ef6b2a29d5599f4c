"""The trials that a job really has, and the metrics that need them."""

from dataclasses import replace

from sevenlink.core.values import count
from sevenlink.engine.job import Job
from sevenlink.errors import ConfigError
from sevenlink.suite.trials import trials_in


def with_recorded_trials(job: Job) -> Job:
    """The suite's `replicates` become the trials that the dataset has."""
    suite, trials = job.declared(), trials_in(job.cases)
    if suite.replicates not in (1, trials):
        problem = f"the dataset has {count(trials, 'trial')} of a case, and `replicates` is {suite.replicates}"
        raise ConfigError("bad_trials", f"{problem}. With dataset.replicate, leave `replicates` out.")
    suite = suite.model_copy(update={"replicates": trials})
    return replace(job, suite=suite).adding(documents={"suite": suite.settings()})


def check_trials(job: Job) -> list[str]:
    """Refuses a `k` above the trials, and returns the warnings."""
    if not (metrics := [metric for metric in job.spec.metrics if metric.form.takes_k]):
        return []
    advice = "Set `replicates`"
    if job.suite is None:
        columns = trials = len(job.records["observe"]) // max(len(job.records["cases"]), 1)
        advice = "Name the column of the trials when you import them"
    else:
        columns = trials = job.suite.replicates
        if job.suite.system.recorded is not None:
            trials = trials if job.suite.dataset.replicate else 1
            advice = "Copies of one recorded output are one trial; name the trials' column under `dataset.replicate`"
    for metric in metrics:
        if (k := metric.k or columns) > trials:
            problem = (
                f"{metric.id} needs {k} trials of each case, and there {'is' if trials == 1 else 'are'} only {trials}"
            )
            raise ConfigError("too_few_trials", f"{problem}. {advice}, or lower `k`.")
    if trials > 1:
        return []
    names = ", ".join(metric.id for metric in metrics)
    return [f"Each case has {count(trials, 'trial')}, so {names} is the plain pass rate, not reliability. {advice}."]
