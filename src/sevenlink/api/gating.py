"""Give a stored run's decision, or decide again on its scores."""

from sevenlink.api.stored_runs import open_decision, with_notes
from sevenlink.engine.job import Job, Options
from sevenlink.errors import EvidenceError
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.keys import private_key
from sevenlink.evidence.signoffs import signed_off
from sevenlink.flows.launch import run_directly
from sevenlink.records.record import Record
from sevenlink.runs.baseline import with_baseline
from sevenlink.runs.from_run import from_run
from sevenlink.runs.prepare import finish_preparing
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.store.validations import load_validation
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
    """A run's decision as recorded; or a new one on its scores, given a policy, a baseline or a newer validation."""
    return gate_in(Store(store), reference, policy, Options(baseline=baseline, sign_key=sign_key))


def gate_in(store: Store, reference: str, policy: str | None, options: Options) -> Summary:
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
    return _answered(job, warnings) or run_directly(job.adding(warnings=warnings))


def _is_signed(bundle: Bundle, sign_key: str) -> bool:
    try:
        return bundle.signer([private_key(sign_key).public_key()]) is not None
    except EvidenceError:
        return False


def is_revalidated(store: Store, summary: Summary, bundle: Bundle, notes: list[str]) -> bool:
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
    """People's labels of a sample of a stored run's outputs, as they are now."""
    from sevenlink.labels.run_records import judge_records

    return judge_records(job, job.records).get("sample")


def _answered(again: Job, warnings: list[str]) -> Summary | None:
    """This very decision, if it was made before and signed off: a CI step that is run again then lets it through."""
    signed, given = (
        set(again.store.names(signoffs.FOLDER)),
        {name: record.sha256 for name, record in again.records.items()},
    )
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
