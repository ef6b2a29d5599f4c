"""Give the decision on a release: that of one run, or the worst among its suites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from sevenlink.api.deciding import gate_in
from sevenlink.api.stored_runs import with_notes
from sevenlink.engine.job import Options
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.evidence.trust import key_text, require_signed_name, requiring
from sevenlink.store import choosing
from sevenlink.store.choosing import Answer, Question
from sevenlink.store.objects import Store, slug
from sevenlink.summary import Summary
from sevenlink.verdicts import SuiteVerdict, worst


class Gated(NamedTuple):
    """One suite's verdict, with the summary that it comes from or else the error that stands in its place."""

    verdict: SuiteVerdict
    outcome: Summary | EvidenceError


@dataclass(frozen=True)
class Gate:
    """Gives stored runs' decisions under one set of keys and options."""

    store: Store
    options: Options
    signoff_keys: Sequence[str] = ()
    policy: str | None = None

    def of_run(self, run_id: str) -> Summary:
        return gate_in(self.store, run_id, self.policy, self.options, self.signoff_keys)

    def of_answer(self, answer: Answer) -> Gated:
        try:
            summary = self.of_run(answer.run().id)
        except EvidenceError as error:
            return without_evidence(answer.suite, error)
        return Gated(SuiteVerdict.of(summary), summary)


def without_evidence(suite: str, error: EvidenceError) -> Gated:
    return Gated(SuiteVerdict(suite=suite, reason=error.reason, headline=error.message), error)


def gate(
    reference: str | None = None,
    *,
    store: str | None = None,
    suites: Sequence[str] = (),
    system_version: str | None = None,
    system_config: Mapping[str, Any] | None = None,
    variant: str | None = None,
    policy: str | None = None,
    baseline: str | None = None,
    sign_key: str | None = None,
    trust: Sequence[str] = (),
    public_keys: Sequence[str] = (),
    signoff_keys: Sequence[str] = (),
) -> Summary:
    """Return the recorded decision on a run, on `latest` or on a version, or decide again on a run's scores.

    It decides again if a policy or a baseline is given, or if a judge has a newer validation. Where several suites
    answer, the summary is that of the worst.
    """
    is_release = reference is None or choosing.is_latest(reference)
    if (reference is None and system_version is None) or (not is_release and system_version is not None):
        raise ConfigError("usage", "give either RUN or --system-version. See: sevenlink gate --help")
    opened, options = (
        requiring(Store(store), public_keys),
        Options(sign_key=sign_key and key_text(sign_key), trust=tuple(trust)),
    )
    gating = Gate(opened, replace(options, baseline=baseline), signoff_keys, policy)
    if reference is not None and not is_release:
        if len(suites) > 1 or system_config:
            raise ConfigError("usage", "--set and several --suite go with `latest` or --system-version, not with a run")
        return gating.of_run(_named_run(opened, reference, next(iter(suites), None), variant))
    if system_version is None:
        choosing.require_runs(opened, suites, variant)
    question = Question.of(system_version, system_config, variant, needs_rules=not policy)
    found = choosing.answers(opened, question, suites)
    if (policy or baseline) and len(found) > 1:
        if system_version is not None or suites:
            raise ConfigError("usage", "a policy is for one suite, and several answer. Name one with --suite.")
        found = found[:1]
    return _worst([gating.of_answer(each) for each in found])


def _named_run(store: Store, reference: str, suite: str | None, variant: str | None) -> str:
    require_signed_name(store, reference, suite)
    entry = choosing.within_suite(store, reference, suite, variant)
    if variant is not None and entry.variant != slug(variant):
        raise ConfigError("run_not_found", f"{reference} is no run of the variant {variant!r}")
    return entry.id


def _worst(gated: list[Gated]) -> Summary:
    verdict = worst([each.verdict for each in gated])
    outcome = next(each.outcome for each in gated if each.verdict is verdict)
    others = [each.verdict for each in gated if each.verdict is not verdict]
    listed = ", ".join(f"{each.suite} gave {each.action or 'no evidence'}" for each in others)
    note = f"Among a release's suites the worst stands, and --suite picks. Of the others, {listed}."
    if isinstance(outcome, EvidenceError):
        raise EvidenceError(outcome.reason, f"{outcome.message} {note}") if others else outcome
    return with_notes(outcome, note) if others else outcome
