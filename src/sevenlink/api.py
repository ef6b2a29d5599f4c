"""What the command line and Python callers both do."""

import os
from pathlib import Path

from sevenlink.engine.run import Options, Run
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evidence import signoffs
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.evidence.signing import private_key, signing_key
from sevenlink.evidence.signoffs import signed_off
from sevenlink.flows import chain
from sevenlink.runs.prepare import attach_baseline, finish_preparing, rerun
from sevenlink.store import register
from sevenlink.store.objects import Store
from sevenlink.store.validations import load_validation
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary
from sevenlink.verify.sandbox import Sandbox
from sevenlink.vocabulary import Status


def run(
    suite: Suite | str | Path,
    *,
    store: str | Path | None = None,
    direct: bool | None = None,
    fresh: bool = False,
    baseline: str | None = None,
    sign_key: str | Path | None = None,
) -> Summary:
    """Take a suite, or the path of a suite file, through the seven links.

    A wrong suite raises ConfigError before anything runs. Whatever happens after that is in the summary's status.
    `direct` runs without Prefect; its default is SEVENLINK_DIRECT.
    """
    return execute(suite, store, Options(fresh, baseline, None if sign_key is None else str(sign_key)), direct)


def is_direct(direct: bool | None) -> bool:
    return os.environ.get("SEVENLINK_DIRECT", "").lower() not in ("", "0", "false") if direct is None else direct


def execute(suite: Suite | str | Path, store: str | Path | None, options: Options, direct: bool | None) -> Summary:
    if is_direct(direct):
        return chain.evaluate(chain.ready(suite, store, options))
    from sevenlink.flows.launch import launch

    return launch(suite, store, options)


def open_run(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    """A run's summary, with its sign-offs and the action that they give, and its bundle, unless it never finished."""
    summary, bundle = _recorded(store, reference)
    try:
        return (signed_off(store, summary, bundle) if bundle else summary), bundle
    except EvidenceError as error:  # the run can still be looked at
        return _noting(summary, f"No sign-off counts. {error}"), bundle


def _recorded(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    entry = register.find(store, reference)
    if not entry.finished:
        return Summary.model_validate(register.read(store, entry)["summary"]), None
    bundle = open_bundle(store, entry)
    return bundle.summary(), bundle


def _deciding(store: Store, reference: str) -> tuple[Summary, Bundle | None]:
    """A run as it was decided, from a bundle whose files are all as they were written."""
    summary, bundle = _recorded(store, reference)
    if summary.kind == "diagnosis":
        message = f"{summary.run_id} is a diagnosis, which decides nothing; its run is {summary.parent}"
        raise ConfigError("not_a_decision", message)
    if bundle:
        bundle.check()
    return summary, bundle


def gate(store: Store, reference: str, policy: str | None, options: Options) -> Summary:
    """A run's decision as recorded; or a new one on its scores, given a policy, a baseline or a newer validation."""
    summary, bundle = _deciding(store, reference)
    if bundle is None or summary.status != Status.COMPLETE:
        return summary
    notes: list[str] = []
    revalidated = _is_revalidated(store, summary, bundle, notes)
    standing = signed_off(store, summary, bundle)
    if not (policy or options.baseline or revalidated):
        if options.sign_key and not _is_signed(bundle, options.sign_key):
            notes.append("Nothing was signed: this is a stored decision, and the given key did not sign its bundle.")
        return _noting(standing, *notes)
    kind = "compare" if options.baseline else "gate"
    again = rerun(store, bundle, policy, options, kind)
    if revalidated:
        again.warn(f"There is newer evidence on a judge, so the scores of run {summary.run_id} were decided on again.")
    if standing.signoffs:
        again.warn(f"The sign-off of run {summary.run_id} answers that run's decision, and not this one.")
    if options.baseline:
        attach_baseline(again, options.baseline)
    finish_preparing(again)
    return _answered(again) or chain.evaluate(again)


def _noting(summary: Summary, *notes: str) -> Summary:
    return summary.model_copy(update={"warnings": list(dict.fromkeys([*summary.warnings, *notes]))})


def _is_signed(bundle: Bundle, sign_key: str) -> bool:
    try:
        return bundle.signer([private_key(sign_key).public_key()]) is not None
    except EvidenceError:
        return False


def _is_revalidated(store: Store, summary: Summary, bundle: Bundle, notes: list[str]) -> bool:
    validation = load_validation(store, summary.suite, bundle.spec().criteria, notes.append)
    if validation is None or not bundle.has("validation"):
        return validation is not None
    return not validation.table().equals(bundle.record("validation").table())


def _answered(again: Run) -> Summary | None:
    """This very decision, if it was made before and signed off: a CI step that is run again then lets it through."""
    signed, given = (
        set(again.store.names(signoffs.FOLDER)),
        {name: record.sha256 for name, record in again.records.items()},
    )
    for entry in register.entries(again.store, again.name, (again.kind,)) if signed else ():
        if entry.id not in signed or register.read(again.store, entry)["summary"]["parent"] != again.about["parent"]:
            continue
        summary, bundle = _deciding(again.store, entry.id)
        if bundle and bundle.spec() == again.spec and summary.baseline == again.about["baseline"]:
            records = {name: record.sha256 for name, record in bundle.records().items()}
            if all(records.get(name) == given.get(name) for name in ("baseline", "validation")):
                if not again.options.sign_key or _is_signed(bundle, again.options.sign_key):
                    return signed_off(again.store, summary, bundle)
                again.warn(f"The sign-off of run {entry.id} is not used, since this key did not sign that run.")
    return None


def signoff(store: Store, reference: str, by: str, reason: str, sign_key: str | None) -> Summary:
    """Record a person's answer to a run's decision, if its evidence verifies."""
    answer, key = signoffs.answer(by, reason), signing_key(sign_key)
    summary, bundle = _deciding(store, reference)
    if bundle is None or summary.status != Status.COMPLETE:
        message = f"run {summary.run_id} is {summary.status}: it has no decision to sign off. Run the suite again."
        raise RunIncomplete("run_incomplete", message)
    if _is_revalidated(store, summary, bundle, []):
        advice = f"Run `sevenlink gate {summary.run_id}`, and sign off the run that it names."
        raise ConfigError("decision_superseded", f"the evidence on a judge is newer than that run. {advice}")
    with Sandbox() as sandbox:
        found = sandbox.examine(bundle)
    if found.reason:
        raise EvidenceError(
            found.reason, f"nothing was signed off, since the evidence does not verify. {found.message}"
        )
    signed_off(store, summary, bundle)  # an earlier one that is damaged would void this one too
    signoffs.append(store, summary, bundle.sha256, answer, key)
    released = signed_off(store, summary, bundle)
    if found.key_id and not key:
        advice = "`verify` and `audit` will not count it when given a key. Sign off again with --sign-key."
        return _noting(released, f"The bundle is signed and this sign-off is not, so {advice}")
    return released
