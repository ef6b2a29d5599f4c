"""Give a run's decision, decide again on scores that exist already, and sign a decision off."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sevenlink import importers
from sevenlink.api.stored_runs import open_decision, open_run, with_notes
from sevenlink.engine.job import Job, Options
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.keys import private_key, signing_key
from sevenlink.evidence.signoffs import signed_off
from sevenlink.flows.launch import run_directly
from sevenlink.records.record import Record
from sevenlink.runs.baselines import with_baseline
from sevenlink.runs.from_file import against_file, from_file, is_file, widened
from sevenlink.runs.from_run import from_run
from sevenlink.runs.prepare import finish_preparing
from sevenlink.store import choosing, register
from sevenlink.store.labels import load_validation
from sevenlink.store.objects import Store, slug
from sevenlink.summary import Summary
from sevenlink.vocabulary import Status


def gate(
    reference: str,
    *,
    store: str | None = None,
    policy: str | None = None,
    baseline: str | None = None,
    sign_key: str | None = None,
) -> Summary:
    """Return a run's recorded decision, or decide again on its scores.

    It decides again if a policy or a baseline is given, or if a judge has a newer validation.
    """
    return gate_in(Store(store), reference, policy, Options(baseline=baseline, sign_key=sign_key))


def gate_in(store: Store, reference: str, policy: str | None, options: Options) -> Summary:
    """Do the work of `gate` in a store that is already open."""
    summary, bundle = open_decision(store, reference)
    if bundle is None or summary.status != Status.COMPLETE:
        return summary
    notes: list[str] = []
    revalidated = is_revalidated(store, summary, bundle, notes)
    standing = signed_off(store, summary, bundle)
    if not (policy or options.baseline or revalidated):
        if options.sign_key and not _is_signed(bundle, options.sign_key):
            notes.append("Nothing was signed: this is a stored decision, and the given key did not sign its bundle.")
        return with_notes(standing, *notes)
    warnings = []
    if revalidated:
        warnings.append(
            f"There is newer evidence on a judge, so the scores of run {summary.run_id} were decided on again."
        )
    if standing.signoffs:
        warnings.append(f"The sign-off of run {summary.run_id} answers that run's decision, and not this one.")
    job = from_run(store, bundle, policy, options, "compare" if options.baseline else "gate")
    job = finish_preparing(with_baseline(job, options.baseline) if options.baseline else job)
    return _same_decision_signed_off(job, warnings) or run_directly(job.adding(warnings=warnings))


def _is_signed(bundle: Bundle, sign_key: str) -> bool:
    try:
        return bundle.signer([private_key(sign_key).public_key()]) is not None
    except EvidenceError:
        return False


def is_revalidated(store: Store, summary: Summary, bundle: Bundle, notes: list[str]) -> bool:
    """Return whether the validation or the human labels of a judge have changed since the run was decided."""
    validation = load_validation(store, summary.suite, bundle.spec().criteria, notes.append)
    if validation is None or not bundle.has("validation"):
        return validation is not None
    if not validation.table().equals(bundle.record("validation").table()):
        return True
    sample = _sample(from_run(store, bundle, None, Options(), "gate"))
    if sample is None or not bundle.has("sample"):
        return sample is not None or bundle.has("sample")
    return not sample.table().equals(bundle.record("sample").table())


def _sample(job: Job) -> Record | None:
    """Return the current human labels of a sample of a stored run's outputs, if there are any."""
    from sevenlink.labels.run_records import judge_records

    return judge_records(job, job.records).get("sample")


def _same_decision_signed_off(again: Job, warnings: list[str]) -> Summary | None:
    """Return an earlier, signed-off decision that is identical to the one that this job would make, if there is one.

    A CI step that is run again after a sign-off therefore passes.
    """
    signed = set(again.store.names(signoffs.FOLDER))
    given = {name: record.sha256 for name, record in again.records.items()}
    for entry in register.entries(again.store, again.name, (again.kind,), again.variant) if signed else ():
        if entry.id not in signed or register.read(again.store, entry)["summary"]["parent"] != again.about["parent"]:
            continue
        summary, bundle = open_decision(again.store, entry.id)
        if "validation" in given and (sample := _sample(again)) is not None:
            given["sample"] = sample.sha256
        if bundle and bundle.spec() == again.spec and summary.baseline == again.about["baseline"]:
            records = {name: record.sha256 for name, record in bundle.records().items()}
            if all(records.get(name) == given.get(name) for name in ("baseline", "validation", "sample")):
                if not again.options.sign_key or _is_signed(bundle, again.options.sign_key):
                    return signed_off(again.store, summary, bundle)
                warnings.append(f"The sign-off of run {entry.id} is not used, since this key did not sign that run.")
    return None


def gate_chosen(
    reference: str | None,
    *,
    store: str | None = None,
    suite: str | None = None,
    system_version: str | None = None,
    variant: str | None = None,
    **options: Any,
) -> Summary:
    """Call `gate` with `options` on the given run, or on the newest run of `system_version`."""
    opened = Store(store)
    if system_version is not None and reference in (None, "latest"):
        newest, *others = choosing.newest_of_version(opened, system_version, suite, variant)
        notes = [
            f"This is the answer of {newest['suite']} alone. The suite {other['suite']} gave "
            f"{other['action'] or other['status']} for this version; --suite chooses one."
            for other in others
        ]
        return with_notes(gate(newest["run_id"], store=store, **options), *notes)
    if system_version is not None or reference is None:
        raise ConfigError("usage", "give either RUN or --system-version. See: sevenlink gate --help")
    entry = choosing.within_suite(opened, reference, suite, variant)
    if variant is not None and entry.variant != slug(variant):
        raise ConfigError("run_not_found", f"{reference} is no run of the variant {variant!r}")
    if reference in ("latest", "latest~0"):
        choosing.require_no_refusal(opened, suite, entry, variant=variant)
    return gate(entry.id, store=store, **options)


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
) -> Decided:
    """Make a run from a file of results, and decide on it. `reading` holds the fields of `importers.Options`."""
    options = Options(baseline=baseline, sign_key=sign_key)
    return _decided(
        from_file(Store(store), file, importers.Options(**reading), options, kind="import", name=name, policy=policy)
    )


def compare(
    candidate: str,
    baseline: str,
    reading: dict[str, Any],
    *,
    store: str | None = None,
    policy: str | None = None,
    sign_key: str | None = None,
    variant: str | None = None,
) -> Decided:
    """Compare a candidate with a baseline, each a run or a file of results, and decide on the difference.

    With a `variant`, last-allowed means the last allowed run of that variant.
    """
    opened, how = Store(store), importers.Options(**reading)
    options = Options(baseline=baseline, sign_key=sign_key, variant=variant)
    if is_file(candidate):
        return _decided(from_file(opened, candidate, how, options, kind="compare", name=None, policy=policy))
    if not is_file(baseline) and how != importers.Options():
        raise ConfigError("usage", "--id, --score and the other flags for reading a file do not apply to two runs")
    summary, bundle = open_run(opened, candidate)
    if summary.kind == "import":
        options = replace(options, baseline=widened(opened, baseline, summary.suite))
    if is_file(baseline) and bundle and summary.status == Status.COMPLETE and summary.kind != "diagnosis":
        return _decided(against_file(opened, bundle, baseline, how, options, policy=policy))
    return Decided(gate_in(opened, candidate, policy, options), ())


def _decided(job: Job) -> Decided:
    summary = run_directly(job)
    return Decided(summary, job.spec.assumptions if summary.status == Status.COMPLETE else ())


def signoff(reference: str, by: str, reason: str, *, store: str | None = None, sign_key: str | None = None) -> Summary:
    """Record a person's answer to a run's decision, if its evidence verifies."""
    from sevenlink.verify.sandbox import Sandbox

    opened = Store(store)
    answer, key = signoffs.answer(by, reason), signing_key(sign_key)
    summary, bundle = open_decision(opened, reference)
    if bundle is None or summary.status != Status.COMPLETE:
        message = f"run {summary.run_id} is {summary.status}: it has no decision to sign off. Run the suite again."
        raise RunIncomplete("run_incomplete", message)
    if is_revalidated(opened, summary, bundle, []):
        advice = f"Run `sevenlink gate {summary.run_id}`, and sign off the run that it names."
        raise ConfigError("decision_superseded", f"the evidence on a judge is newer than that run. {advice}")
    with Sandbox() as sandbox:
        found = sandbox.examine(bundle)
    if found.reason:
        raise EvidenceError(
            found.reason, f"nothing was signed off, since the evidence does not verify. {found.message}"
        )
    signed_off(opened, summary, bundle)  # an earlier one that is damaged would void this one too
    signoffs.append(opened, summary, bundle.sha256, answer, key)
    released = signed_off(opened, summary, bundle)
    if found.key_id and not key:
        advice = "`verify` and `audit` will not count it when given a key. Sign off again with --sign-key."
        return with_notes(released, f"The bundle is signed and this sign-off is not, so {advice}")
    return released
