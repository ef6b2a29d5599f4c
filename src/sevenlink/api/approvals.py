"""Record what people decide about a run: a sign-off or a baseline name."""

from collections.abc import Mapping, Sequence
from typing import Any

from sevenlink.api.deciding import is_revalidated
from sevenlink.api.stored_runs import open_decision
from sevenlink.errors import ConfigError, EvidenceError, RunIncomplete
from sevenlink.evidence import baselines, signoffs
from sevenlink.evidence.keys import public_keys, signing_key
from sevenlink.evidence.signoffs import signed_off
from sevenlink.evidence.trust import open_bundle
from sevenlink.store import choosing, register
from sevenlink.store.choosing import Question
from sevenlink.store.objects import Store
from sevenlink.summary import Summary, with_warnings
from sevenlink.vocabulary import Status


def signoff(
    reference: str,
    by: str,
    reason: str,
    *,
    store: str | None = None,
    sign_key: str | None = None,
    suite: str | None = None,
    variant: str | None = None,
    system_config: Mapping[str, Any] | None = None,
) -> Summary:
    """Record that a person allows the release of a run despite its decision, and return the updated summary.

    Raise an error, and record nothing, if the run is incomplete, its evidence does not verify, or a judge's validation
    or labels have changed since. `suite`, `variant` and `system_config` narrow what a `reference` of `latest` means.
    """
    from sevenlink.verify.sandbox import Sandbox

    opened = Store(store)
    answer, key = signoffs.answer(by, reason), signing_key(sign_key)
    entry = choosing.one_run(opened, reference, suite, Question.of(None, system_config, variant))
    summary, bundle = open_decision(opened, entry.id)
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
    signed_off(opened, summary, bundle)  # raises if an earlier sign-off is damaged, which would void this one
    signoffs.append(opened, summary, bundle.sha256, answer, key)
    released = signed_off(opened, summary, bundle)
    if found.key_id and not key:
        advice = "`verify` and `audit` will not count it when given a key. Sign off again with --sign-key."
        return with_warnings(released, f"The bundle is signed and this sign-off is not, so {advice}")
    return released


def set_baseline(
    name: str,
    reference: str,
    *,
    store: str | None = None,
    suite: str | None = None,
    by: str | None = None,
    reason: str | None = None,
    sign_key: str | None = None,
    variant: str | None = None,
    system_config: Mapping[str, Any] | None = None,
) -> str:
    """Point a baseline name, such as `main`, at a stored run within its suite, and return the run's id.

    The move is appended to the baseline log, with `by` and `reason`. `suite`, `variant` and `system_config` narrow what
    a `reference` of `latest` means. Raise an error for a reserved name like `latest`, and for a run that cannot be a
    baseline, such as one that is incomplete, stopped early or has a damaged bundle.
    """
    if register.LATEST.fullmatch(name) or name == baselines.LAST_ALLOWED:
        raise ConfigError("bad_name", f"{name!r} already has a meaning; choose a name such as main")
    opened, key = Store(store), signing_key(sign_key)
    given = signoffs.answer(by, reason, "usage")
    question = Question.of(None, system_config, variant, needs_rules=False)
    entry = baselines.usable(opened, choosing.one_run(opened, reference, suite, question))
    bundle = open_bundle(opened, entry)
    bundle.check()
    baselines.append(opened, name, bundle, given, key)
    return entry.id


def baseline_log(
    name: str | None = None,
    *,
    store: str | None = None,
    suite: str | None = None,
    public_key: Sequence[str] | None = None,
) -> list[dict[str, Any]]:
    """Return the log of which runs the baseline names were given to, newest first.

    `name` and `suite` limit it to one baseline name or suite. An entry's `problem` is None, or else says that the entry
    was altered or that no key in `public_key` signed it.
    """
    opened, trusted, rows = Store(store), public_keys(public_key), []
    for logged in reversed(baselines.log(opened, name, suite)):
        try:
            proof = baselines.signature(opened, logged, trusted) | {"problem": None}
        except EvidenceError as error:
            standing = "unsigned" if error.reason == "unsigned" else "invalid"
            proof = {"signature": standing, "key_id": None, "problem": error.message}
        rows.append({field: value for field, value in logged._asdict().items() if field != "move"} | proof)
    return rows
