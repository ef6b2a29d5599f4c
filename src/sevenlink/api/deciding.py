"""Decide on scores that exist already, in a stored run or in a file of results."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any, NamedTuple

from sevenlink import importers
from sevenlink.api.stored_runs import open_decision, open_run
from sevenlink.core.secrets import public_url
from sevenlink.core.values import storable
from sevenlink.engine.job import Given, Job, Options
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.keys import private_key, public_keys
from sevenlink.evidence.signing import Keys
from sevenlink.evidence.signoffs import signed_off
from sevenlink.evidence.trust import is_trusted, key_text, require_signed_name, trusting
from sevenlink.flows.launch import run_directly
from sevenlink.runs.attempt import noted
from sevenlink.runs.baselines import with_baseline
from sevenlink.runs.existing_scores import against_file, from_file, from_run, is_file, widened
from sevenlink.runs.prepare import finish_preparing
from sevenlink.store import choosing, register
from sevenlink.store.choosing import Question
from sevenlink.store.objects import Store, stamp
from sevenlink.store.validations import load_validation
from sevenlink.summary import Summary, with_warnings
from sevenlink.vocabulary import Status


def gate_in(
    store: Store, reference: str, policy: str | None, options: Options, signoff_keys: Sequence[str] = ()
) -> Summary:
    """Return the summary of a stored run's decision with its sign-offs applied, or make a new decision on its scores.

    A new decision is made if a policy or a baseline is given, or if a judge's validation or labels have changed. If an
    identical earlier decision was signed off, that one is returned instead. An incomplete run's summary is returned as
    it is. If the store was opened with keys to trust, the run must be signed by one of them.

    `policy` is the path of a policy file, the baseline is in `options`, and `signoff_keys` are the public keys whose
    sign-offs count. Raise ConfigError for a diagnosis and, unless a baseline is given, for a run that was made only to
    be a baseline.
    """
    summary, bundle = open_decision(store, reference)
    if summary.kind == register.BASELINE and not options.baseline:
        raise ConfigError("not_a_decision", f"{summary.run_id} was run as a baseline, and answers for no release")
    if bundle is None or summary.status != Status.COMPLETE:
        return summary
    notes: list[str] = []
    signing, keys = trusting(store, options.sign_key, options.trust), public_keys(signoff_keys)
    is_signable = is_trusted(signing, register.find(store, summary.run_id))
    revalidated = is_revalidated(signing if is_signable else store, summary, bundle, notes)
    standing = signed_off(store, summary, bundle, keys)
    if not (policy or options.baseline or revalidated):
        if options.sign_key and not store.trust and not _is_signed(bundle, options.sign_key):
            notes.append("Nothing was signed: this is a stored decision, and the given key did not sign its bundle.")
        return with_warnings(standing, *notes)
    warnings = []
    if revalidated:
        warnings.append(
            f"There is newer evidence on a judge, so the scores of run {summary.run_id} were decided on again."
        )
    if standing.signoffs:
        warnings.append(f"The sign-off of run {summary.run_id} answers that run's decision, and not this one.")
    open_decision(signing, summary.run_id)  # a key signs a new decision only on scores that a trusted key signed
    job = from_run(signing, bundle, policy, options, "compare" if options.baseline else "gate")
    job = finish_preparing(with_baseline(job, options.baseline) if options.baseline else job)
    return _same_decision_signed_off(job, warnings, keys) or _decide(job.adding(warnings=warnings))


def _decide(job: Job) -> Summary:
    """Run a job that only decides on existing scores, and return its summary.

    An unsigned decision is not stored if the store is read-only or accepts only signed runs. The summary then says so.
    An import is exempt: storing it is always attempted.
    """
    if job.options.sign_key or job.kind == "import" or not (job.store.trust or _is_read_only(job)):
        return run_directly(job)
    summary = run_directly(replace(job, store=job.store.discarding()))
    why = "it is not signed" if job.store.trust else "the store cannot be written"
    return with_warnings(summary.model_copy(update={"bundle": None}), f"This decision is not recorded, since {why}.")


def _is_read_only(job: Job) -> bool:
    try:
        if job.kind == "compare":
            job.store.create()
            job.store.write(f"cache/alive/{job.id}/{stamp()}", b"")
    except EvidenceError:
        return True
    return False


def _is_signed(bundle: Bundle, sign_key: str) -> bool:
    try:
        return bundle.signer([private_key(sign_key).public_key()]) is not None
    except EvidenceError:
        return False


def is_revalidated(store: Store, summary: Summary, bundle: Bundle, notes: list[str]) -> bool:
    """Return whether the evidence on a judge, such as its validation or people's labels, has changed since the run.

    The result is False for a run without a judge. Warnings from loading the validation are appended to `notes`.
    """
    if not any(criterion.judge for criterion in bundle.spec().criteria):
        return False
    from sevenlink.labels.run_records import differs_from

    validation = load_validation(store, summary.suite, bundle.spec().criteria, notes.append)
    job = from_run(store, bundle, None, Options(), "gate").adding(given=Given(validation=validation))
    return differs_from(bundle, job)


def _same_decision_signed_off(again: Job, warnings: list[str], keys: Keys) -> Summary | None:
    """Return the summary of an earlier identical decision that a person has signed off, or None if there is none.

    This lets a CI step pass when it is rerun after a sign-off. `again` is the job that is about to decide. An earlier
    decision is identical if it was on the same run, with the same spec, baseline, labels and validations.

    A decision that no trusted key signed is skipped, and a message is appended to `warnings`. `keys` are the public
    keys whose sign-offs count.
    """
    signed = set(again.store.names(signoffs.FOLDER))
    given = {name: record.sha256 for name, record in again.records.items()}
    for entry in register.entries(again.store, again.name, (again.kind,), again.variant) if signed else ():
        if entry.id not in signed or register.read(again.store, entry)["summary"]["parent"] != again.about["parent"]:
            continue
        if not is_trusted(again.store, entry):
            warnings.append(f"The sign-off of run {entry.id} is not used, since this key did not sign that run.")
            continue
        summary, bundle = open_decision(again.store, entry.id)
        if bundle and bundle.spec() == again.spec and summary.baseline == again.about["baseline"]:
            records = {name: record.sha256 for name, record in bundle.records().items()}
            if records.get("baseline") == given.get("baseline") and not is_revalidated(
                again.store, summary, bundle, []
            ):
                return signed_off(again.store, summary, bundle, keys)
    return None


class Decided(NamedTuple):
    """The summary of a decision, with the assumptions that were made in reading its files."""

    summary: Summary
    assumptions: Sequence[str]  # what was assumed in reading a file


def import_results(
    file: str,
    reading: dict[str, Any],
    *,
    store: str | None = None,
    policy: str | None = None,
    baseline: str | None = None,
    name: str | None = None,
    sign_key: str | None = None,
    trust: Sequence[str] = (),
) -> Decided:
    """Store another tool's file of results as a run, decide on it under `policy`, and return the decision.

    `reading` says how to read the file, as the fields of `importers.Options`. `name` is the suite to store the run
    under. `baseline` is a run or another file to compare with. `sign_key` signs the run, and `trust` lists other public
    keys whose stored work is accepted.
    """
    sign_key = key_text(sign_key)
    options = Options(baseline=baseline, sign_key=sign_key, trust=tuple(trust))
    # The name of a tool's log is inside it, so an attempt that is refused counts against the file's own name.
    with noted(store, {"suite": storable(name or PurePath(public_url(file)).stem), "system_version": None}):
        opened, how = trusting(Store(store), sign_key, trust), importers.Options(**reading)
        return _decided(from_file(opened, file, how, options, kind="import", name=name, policy=policy))


def compare(
    candidate: str,
    baseline: str,
    reading: dict[str, Any],
    *,
    store: str | None = None,
    policy: str | None = None,
    sign_key: str | None = None,
    trust: Sequence[str] = (),
    variant: str | None = None,
    suite: str | None = None,
) -> Decided:
    """Compare a candidate with a baseline, each a stored run or a file of results, and decide on the difference.

    `reading` says how to read files, as the fields of `importers.Options`. With a `variant`, the references `latest`
    and `last-allowed` are looked up among that variant's runs. `suite` is the suite within which the candidate is
    looked up. `policy` is a file that replaces the candidate's own policy. Raise ConfigError if `reading` sets anything
    and neither side is a file.
    """
    sign_key = key_text(sign_key)
    opened, how = trusting(Store(store), sign_key, trust), importers.Options(**reading)
    options = Options(baseline=baseline, sign_key=sign_key, variant=variant, trust=tuple(trust))
    if is_file(candidate):
        return _decided(from_file(opened, candidate, how, options, kind="compare", name=None, policy=policy))
    if not is_file(baseline) and how != importers.Options():
        raise ConfigError("usage", "--id, --score and the other flags for reading a file do not apply to two runs")
    require_signed_name(opened, candidate, suite)
    candidate = choosing.one_run(
        opened, candidate, suite, choosing.with_any_settings(Question.of(None, None, variant))
    ).id
    summary, bundle = open_run(opened, candidate)
    if summary.kind == "import":
        options = replace(options, baseline=widened(opened, baseline, summary.suite))
    if is_file(baseline) and bundle and summary.status == Status.COMPLETE and summary.kind != "diagnosis":
        return _decided(against_file(opened, bundle, baseline, how, options, policy=policy))
    return Decided(gate_in(opened, candidate, policy, options), ())


def _decided(job: Job) -> Decided:
    summary = _decide(job)
    return Decided(summary, job.spec.assumptions if summary.status == Status.COMPLETE else ())
