"""Release a run on a person's word."""

from sevenlink.api.gating import is_revalidated
from sevenlink.api.stored_runs import open_decision, with_notes
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evidence import signoffs
from sevenlink.evidence.keys import signing_key
from sevenlink.evidence.signoffs import signed_off
from sevenlink.store.objects import Store
from sevenlink.summary import Summary
from sevenlink.verify.sandbox import Sandbox
from sevenlink.vocabulary import Status


def signoff(reference: str, by: str, reason: str, *, store: str | None = None, sign_key: str | None = None) -> Summary:
    """Record a person's answer to a run's decision, if its evidence verifies."""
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
