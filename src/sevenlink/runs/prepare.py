"""Build the job that runs a suite: load its cases, code and baseline, and check that they fit together.

Every problem raises ConfigError here, before the system is called.
"""

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from sevenlink.analysis.cached_trials import LastRun, needing_new_draws
from sevenlink.core import content
from sevenlink.core.display import count
from sevenlink.core.git import HASH, git_state, is_scheduled_by_ci, repository_address, untracked_files
from sevenlink.core.secrets import spare_words
from sevenlink.engine.job import About, Given, Job, Options, Provenance, about_checkout
from sevenlink.engine.reuse import fingerprint
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence.trust import bundle_at, key_text, trusting
from sevenlink.records.record import Record, has_word
from sevenlink.records.spec import Doubt, Rounds
from sevenlink.runs.baseline_scores import with_baseline_outputs
from sevenlink.runs.baselines import with_baseline
from sevenlink.runs.doubts import ADD_COMPARISON, uses_baseline, with_doubts
from sevenlink.runs.last_allowed import decided_with, finished_runs, is_signed_off
from sevenlink.runs.refusals import (
    check_eligible,
    check_harms_are_not_rewarded,
    check_meaning,
    check_rules_can_fail,
    check_trials,
)
from sevenlink.runs.tracked_files import own_files
from sevenlink.runs.unread_config import check_evaluators_read_config
from sevenlink.store import register
from sevenlink.store.judge_history import checks_of
from sevenlink.store.nodes import Node, NodeFacts
from sevenlink.store.objects import Store
from sevenlink.store.validations import load_validation
from sevenlink.suite.cases import fields_that_matter, read_cases, with_attachments
from sevenlink.suite.dataset import fetch_dataset
from sevenlink.suite.models import Suite
from sevenlink.suite.trials import trials_in
from sevenlink.usercode.project import Project
from sevenlink.vocabulary import CACHED_TRIALS, CACHING

_CASES_VERSION = 3


def prepare(suite: Suite, store: Store, options: Options) -> Job:
    """Load the suite's cases, code and baseline, check that they fit together, and return the job."""
    content.ask(suite=suite.no_content)
    options = replace(options, sign_key=key_text(options.sign_key))
    if options.not_before is None and is_scheduled_by_ci():
        options = replace(options, not_before=time.time())
    store = trusting(store, options.sign_key, options.trust)
    project, git = Project(suite.root), git_state(suite.root)  # before the user's code is imported, and leaves files
    suite = with_inlined_evaluators(suite, project)
    if options.stop_early is not None:
        suite = suite.model_copy(update={"gate": suite.gate.model_copy(update={"stop_early": options.stop_early})})
    job = Job(
        store,
        suite.name,
        suite.spec(),
        options,
        suite=suite,
        documents={"suite": suite.settings()},
        about=About(system_version=suite.system.version, variant=options.variant, no_content=suite.no_content)
        | about_checkout(git),
        provenance={"git": git, "repository": git and repository_address(suite.root)},
        untracked=untracked_files(suite.root) if git else frozenset(),
        named_files=project.named,
        warnings=(*suite._warnings, *_hash_as_label(suite, git["commit"] if git else None)),
    )
    job = with_cases(job, suite, project)
    project.named.update(own_files(suite))
    if suite.dataset.replicate:
        job = with_recorded_trials(job)
        suite = job.declared()
    stages = suite.system.stages(project, suite.seed)
    scorers = {each.criterion: each.scorer(project) for each in suite.evaluators}
    spec = suite.spec({name: stage.scope for name, stage in scorers.items()}).doubting(job.spec.doubts)
    job = _with_what_is_known_of_judges(replace(job, stages=stages, scorers=scorers, spec=spec))
    suite.check_fit()
    check_meaning(suite, project, stages, job.cases)
    check_evaluators_read_config(suite, project, scorers)
    if suite.system.conversation:
        job = job.adding(warnings=suite.system.conversation.check_scripts(job.cases))
    check_eligible(suite, spec, job.cases)
    is_priced = suite.prices or suite.system.may_cost or any(stage.price for stage in scorers.values())
    if suite.budget.cost and not is_priced:
        advice = "`prices` for the models that your code calls, or a system that reports its cost"
        raise ConfigError("no_price", f"budget.cost needs a `price` on the chat system or on a judge, {advice}")
    if reference := options.baseline or suite.baseline:
        job = with_baseline(job, reference)
        if not uses_baseline(spec):
            warning = f"No rule compares with the baseline, so only a sure loss goes to a person. {ADD_COMPARISON}"
            job = job.adding(warnings=[warning])
    return finish_preparing(job)


def _with_what_is_known_of_judges(job: Job) -> Job:
    """Return the job with two facts added to each evaluator that asks a model (a judge).

    Its calls count against quotas, and its cached verdicts are reused only if they were made after the judge was last
    seen to change. For a Python evaluator, only calling it shows whether it asks a model, so that is taken from the
    suite's previous run.
    """
    nodes = register.previous(job.store, job.name, job.variant).get("nodes", ()) if job.coded else ()
    then: NodeFacts = next((node["facts"] for node in nodes if node["link"] == "measure"), NodeFacts())
    scorers = dict(job.scorers)
    for criterion in job.spec.criteria:
        name, stage = criterion.name, scorers[criterion.name]
        whole = fingerprint(stage, then.get("read", {}).get(name, {}))
        if criterion.judge or (name in then.get("judges", ()) and whole == then["fingerprints"][name]):
            changed = checks_of(job.store, criterion.model_copy(update={"fingerprint": whole})).changed
            scorers[name] = replace(stage, paid=True, not_before=changed)
    return replace(job, scorers=scorers)


def _hash_as_label(suite: Suite, commit: str | None) -> list[str]:
    """Return a warning if the system's version looks like a commit hash, but is not the commit that is checked out.

    This applies only to code in the checkout, since a remote service rightly has a commit of its own.
    """
    version, is_local = suite.system.version or "", suite.system.runs_own_code
    if (
        commit
        and is_local
        and HASH.fullmatch(version)
        and not (version.isdigit() or commit.startswith(version.lower()))
    ):
        return [f"The version {version} is only a label: the code that ran is that of the commit {commit:.12}."]
    return []


def with_inlined_evaluators(suite: Suite, project: Project) -> Suite:
    """Return the suite with the files that its evaluators name, such as rubrics, read into their settings.

    If the system holds conversations, or its recorded outputs have messages, the evaluators are also set up to score a
    conversation.
    """
    evaluators = suite.evaluators
    recorded = suite.system.kind.recorded_field
    is_recorded = isinstance(recorded, dict) and "messages" in recorded
    if suite.system.conversation or is_recorded:
        evaluators = tuple(each.in_conversation(is_recorded=is_recorded) for each in evaluators)
    return suite.model_copy(update={"evaluators": tuple(each.inlined(project) for each in evaluators)})


def finish_preparing(job: Job) -> Job:
    """Do the last steps that every kind of job needs before it runs, and return the job.

    They raise ConfigError for rules that do not fit the cases or cannot fail. They add the plan of rounds, any reasons
    for a person's review (doubts), the judges' stored validations and the text of the signing key.
    """
    job = with_rounds(job)
    if job.suite and job.suite.system.recorded is None and needing_new_draws(job.spec):
        job = replace(job, last_run=_last_run(job))
    warnings = check_trials(job)
    has_parts = job.spec.is_limited or job.spec.classifications
    if job.spec.slices or (has_parts and job.kind != "diagnosis"):  # a diagnosis has only the failed cases
        from sevenlink.analysis.selection import caseless_slices
        from sevenlink.analysis.selection_checks import check_selections

        job = job.with_spec(caseless_slices=caseless_slices(job.spec, {"cases": job.all_cases}))
        as_written = {each.criterion for each in job.suite.evaluators if each.as_written} if job.suite else None
        warnings += check_selections(job.spec, {"cases": job.all_cases}, as_written)
    has_new_rules = "parent" not in job.about or job.about.get("policy_after_data")
    if has_new_rules and job.kind != "diagnosis":
        check_harms_are_not_rewarded(job)
        check_rules_can_fail(job.spec, job.all_cases)
    job = with_doubts(job)
    known = [each for each in job.spec.criteria if each.name not in job.coded]  # the decide link loads the others'
    validation = load_validation(job.store, job.name, known, warnings.append)
    if validation is not None:
        job = job.adding(given=Given(validation=validation))
    job = job.with_options(sign_key=key_text(job.options.sign_key))
    return job.adding(warnings=warnings)


def with_cases(job: Job, suite: Suite, project: Project) -> Job:
    """Return the job with the suite's cases, which are read from its dataset or, if that is unchanged, the cache.

    Raise ConfigError if there are more cases than `quota.cases_per_run` allows. Cases that were read anew are not
    cached yet, but kept in the job's `unsaved`. Any warnings and doubts about the dataset are added to the job.
    """
    warnings, doubts = list[str](), list[Doubt]()
    source = Record(fetch_dataset(suite, project, warnings.append, doubts))
    job = replace(job, spec=job.spec.doubting(doubts))
    config = {
        "dataset": suite.dataset.settings(exclude={"path"}),
        "format": Path(suite.dataset.path or "").name,
        "checks": [each.settings() for each in suite.evaluators if each.needs_expected],
        "matters": fields_that_matter(suite),
        "recorded": suite.system.kind.recorded_field,
    }
    node = Node("cases", _CASES_VERSION, config, {"dataset": source})
    if not node.load(job.store, bool, warnings.append):
        node.records["cases"], node.facts["warnings"] = read_cases(suite, source.open())
        node.made_by = job.id
        job = replace(job, unsaved=node)
    limit = suite.quota.cases_per_run
    if limit is not None and len(node.records["cases"]) > limit:
        cases = len(node.records["cases"])
        raise ConfigError("quota_cases_per_run", f"the suite has {cases:,} cases, and quota.cases_per_run is {limit:,}")
    spare_words(partial(has_word, node.records["cases"]))
    provenance: Provenance = {"source": {"name": config["format"], "sha256": source.sha256}}
    given = Given(cases=with_attachments(suite, project, node.records["cases"]))
    return job.adding(given=given, provenance=provenance, warnings=[*warnings, *node.facts["warnings"]])


def with_recorded_trials(job: Job) -> Job:
    """Return the job with the suite's `replicates` set to the number of trials per case in the dataset.

    Raise ConfigError if the suite declares another number than that or 1.
    """
    suite, trials = job.declared(), trials_in(job.cases)
    if suite.replicates not in (1, trials):
        problem = f"the dataset has {count(trials, 'trial')} of a case, and `replicates` is {suite.replicates}"
        raise ConfigError("bad_trials", f"{problem}. With dataset.replicate, leave `replicates` out.")
    suite = suite.model_copy(update={"replicates": trials})
    return replace(job, suite=suite).adding(documents={"suite": suite.settings()})


def with_rounds(job: Job) -> Job:
    """Return the job with its plan of rounds added to its spec, or unchanged unless its gate has `scope: suite`.

    In one round, the system is called once on every case. A new run starts with as many rounds as the suite has
    `replicates`, and may add more. A job that decides on stored scores has as many rounds as those scores have. Raise
    ConfigError if that stored run stopped early, or if the rounds would be copies of one recorded output.
    """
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
    # The ids and headers of a service's replies show a cache in every run or in none.
    follows_caching = is_called and not job.declared().system.http and CACHING in _last_doubts(job)[1]
    rounds = Rounds(made=made, replicates=replicates, most=most, follows_caching=follows_caching)
    return job.with_spec(rounds=rounds)


def _last_doubts(job: Job) -> tuple[register.Entry | None, set[str]]:
    """Return the suite's latest decided run and the reasons of its doubts, or nothing if a person settled those.

    The reasons include CACHING if a cache answered some of that run's rounds.
    """
    with suppress(EvidenceError, FileNotFoundError):
        for entry, record in finished_runs(job.store, job.name, job.variant):
            if settings := decided_with(record):
                reasons = {each["reason"] for each in settings.get("doubts", ())}
                reasons |= {CACHING} if (settings.get("rounds") or {}).get("cached_cases") else set()
                return (None, set()) if reasons and is_signed_off(job.store, entry, record) else (entry, reasons)
    return None, set()


def _last_run(job: Job) -> LastRun:
    (entry, reasons), observed = _last_doubts(job), None
    with suppress(EvidenceError, FileNotFoundError):
        observed = bundle_at(job.store, entry.bundle).record("observe") if entry else None
    return LastRun(CACHED_TRIALS in reasons, observed)


def possible_rounds(job: Job) -> range:
    """Return the range of the numbers of times that the job may call each case before it stops.

    The range is empty for a job that makes no calls, or whose gate does not have `scope: suite`.
    """
    if job.suite is None or job.spec.rounds is None:
        return range(0)
    first = job.spec.rounds.replicates
    return range(first, (job.spec.rounds.most or first) + 1)


def after_rounds(job: Job, made: int) -> Job:
    """Return a copy of the job that calls the system `made` times on every case.

    The suite that is written to the bundle keeps its declared `replicates`.
    """
    assert job.spec.rounds
    spec = job.spec.model_copy(update={"rounds": job.spec.rounds.model_copy(update={"made": made})})
    job = replace(job, spec=spec, suite=job.declared().model_copy(update={"replicates": made}))
    return job if job.given.baseline_outputs is None else with_baseline_outputs(job, job, job.baseline_records)
