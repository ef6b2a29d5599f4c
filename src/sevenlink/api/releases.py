"""Decide on a release from one run or from all its suites, after running them if asked, and write its evidence."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from sevenlink.api.deciding import gate_in
from sevenlink.api.stored_runs import open_decision
from sevenlink.core import limits
from sevenlink.core.values import timestamp
from sevenlink.engine.job import Options
from sevenlink.engine.provenance import requester
from sevenlink.errors import ConfigError, EvidenceError, SevenlinkError
from sevenlink.evidence.redacted_copy import Withheld
from sevenlink.evidence.releases import write_release
from sevenlink.evidence.trust import key_text, require_signed_name, requiring, trusting
from sevenlink.store import choosing, register
from sevenlink.store.choosing import Answer, Question
from sevenlink.store.objects import Folder, Store, empty_folder, slug
from sevenlink.suite.file import is_suite_file, load_suite
from sevenlink.summary import Release, SuiteVerdict, Summary, with_warnings, worst

Outcomes = dict[str, Summary | SevenlinkError]  # by suite


class Gated(NamedTuple):
    """One suite's verdict, with the summary of the run that gave it, or with the error if there is no such run."""

    verdict: SuiteVerdict
    outcome: Summary | EvidenceError


@dataclass(frozen=True)
class Gate:
    """Returns the decision on each stored run that it is asked about, using the same keys and options for all.

    Ordinarily that is the stored decision. A new decision is made from the run's scores if `policy` or
    `options.baseline` is set, or if a judge's validation or labels have changed.
    """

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
    """Return the decision on the run `reference`, on `latest`, or on the runs of `system_version`.

    Ordinarily this is the stored decision. A new decision is made from the run's scores if `policy` or `baseline` is
    given, or if a judge's validation or labels have changed. With `public_keys`, one of those keys must have signed the
    run. `signoff_keys` are the keys whose sign-offs count.

    For `latest` or a version, each suite contributes one run, and `suites`, `system_config` and `variant` narrow which
    runs count. The summary with the worst decision is returned. If the worst outcome is a suite without a usable run,
    EvidenceError is raised.

    `policy` and `baseline` apply to one suite only, so ConfigError is raised if several suites contribute. The
    exception is `latest` without `suites`, for which only the newest run is used.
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
    return with_warnings(outcome, note) if others else outcome


class Released(NamedTuple):
    """The verdict on a release, with the summary of each suite's run."""

    release: Release
    summaries: dict[str, Summary]


def release(
    suites: Sequence[str],
    system_version: str,
    *,
    store: str | None = None,
    system_config: dict[str, Any] | None = None,
    evaluate: Literal["run", "trigger"] | None = None,
    out: str | None = None,
    direct: bool | None = None,
    ref: str | None = None,
    timeout: str = "1h",
    sign_key: str | None = None,
    trust: Sequence[str] = (),
    public_keys: Sequence[str] = (),
    signoff_keys: Sequence[str] = (),
    report: Callable[[str], None] = lambda _: None,
) -> Released:
    """Return one verdict on a version of a system, which is the worst verdict among `suites`.

    `suites` are names or files, and one without a usable run of that version counts as "no evidence". If `evaluate` is
    "run", they are first run here, which needs their files. If it is "trigger", they are first run on workers, at the
    git `ref` and within `timeout`.

    With `out`, the bundles and a report are written to that new folder. With a signing key or `public_keys`, only
    signed runs and sign-offs count. `report` is called with messages about progress.
    """
    files, target = _files_by_name(suites), empty_folder(out) if out else None
    sign_key = key_text(sign_key)
    options = Options(sign_key=sign_key, trust=tuple(trust))
    opened = trusting(requiring(Store(store), public_keys), sign_key, trust)
    _check_keys(signoff_keys)
    if ref is not None and evaluate != "trigger":
        raise ConfigError("usage", "--ref tells workers what to check out, so it needs --trigger")
    outcomes: Outcomes = {}
    if evaluate == "run":
        outcomes = _run(files, store, system_version, system_config, options, direct, report)
    elif evaluate == "trigger":
        from sevenlink.api.deployments import trigger_all

        outcomes = trigger_all(list(files), system_version, system_config, ref, timeout, report)
    question = Question.of(system_version, system_config)
    gate, answers = Gate(opened, options, signoff_keys), choosing.answers(opened, question, list(files))
    gated = {
        name: _failure(opened, name, outcomes, question) or gate.of_answer(answer)
        for name, answer in zip(files, answers)
    }
    summaries = {name: each.outcome for name, each in gated.items() if isinstance(each.outcome, Summary)}
    commits = sorted({each.commit[:12] for each in summaries.values() if each.commit})
    decided = Release.of(
        [each.verdict for each in gated.values()],
        system_version=system_version,
        overrides=question.overrides,
        decided_at=timestamp(time.time()),
        requested_by=requester(),
        warnings=[f"The suites ran at different commits: {', '.join(commits)}."] if len(commits) > 1 else [],
        out=target and target.url(),
    )
    if target:
        _write(target, opened, decided, summaries, sign_key)
    return Released(decided, {name: each.as_printed() for name, each in summaries.items()})


def _check_keys(sources: Sequence[str]) -> None:
    if sources:
        from sevenlink.evidence.keys import public_keys

        public_keys(sources)


def _files_by_name(suites: Sequence[str]) -> dict[str, str | None]:
    """Return {suite name: path of its file}, where the path is None for a suite that was given only by name.

    Raise ConfigError if there are no suites or too many, or if two files have the same suite name.
    """
    if not 0 < len(suites) <= limits.SYSTEMS:
        raise ConfigError("usage", f"a release has from 1 to {limits.SYSTEMS} suites")
    files: dict[str, str | None] = {}
    for given in dict.fromkeys(suites):
        is_file = is_suite_file(given)
        name = load_suite(given).name if is_file else given
        if is_file and files.get(name):
            raise ConfigError("duplicate_suite", f"{given} and {files[name]} are both named {name!r}")
        files[name] = given if is_file else files.get(name)
    return files


def _run(
    files: Mapping[str, str | None],
    store: str | None,
    version: str,
    config: dict[str, Any] | None,
    options: Options,
    direct: bool | None,
    report: Callable[[str], None],
) -> Outcomes:
    """Run the suites one after another, and return each one's summary or error. An error does not stop the others.

    `files` maps suite names to their files, and ConfigError is raised at once if one has none. `version` and `config`
    override each suite's system. A cancelled run stops them all, by raising KeyboardInterrupt.
    """
    from sevenlink.api.running import is_direct
    from sevenlink.flows.dry_run import checked_job
    from sevenlink.flows.launch import launcher
    from sevenlink.runs.attempt import attempt_noted

    if names := [name for name, file in files.items() if file is None]:
        raise ConfigError("usage", f"--run needs each suite's file, and there is no file {names[0]}")
    outcomes: Outcomes = {}
    with launcher("evaluate", direct=is_direct(direct)) as run:
        for name, file in files.items():
            report(f"Running {name}.")
            try:
                with attempt_noted(str(file), store, version, None, config):
                    outcome = outcomes[name] = run(checked_job(str(file), store, options, version, config))
                if outcome.reason == "cancelled":
                    raise KeyboardInterrupt
            except SevenlinkError as error:
                outcomes[name] = error
    return outcomes


def _failure(store: Store, name: str, outcomes: Outcomes, question: Question) -> Gated | None:
    """Return a verdict of "no evidence" if the suite was just run or triggered and left no usable run, or else None.

    `outcomes` holds what was just run or triggered, by suite name, and `question` says which runs count for the
    release. The new run may never have started, may have used another store, or may not match the release. Without this
    check, an earlier run of the suite would decide in its place.
    """
    outcome = outcomes.get(name)
    if isinstance(outcome, SevenlinkError):
        return without_evidence(name, EvidenceError(outcome.reason, outcome.message))
    if outcome is None:
        return None
    if not any(entry.id == outcome.run_id for entry in register.entries(store, name)):
        message = f"run {outcome.run_id} is not in {store.url()}. Give the deployment's store as --store."
        return without_evidence(name, EvidenceError("run_not_found", message))
    if why := question.objection(outcome.model_dump()):
        message = f"run {outcome.run_id} gave {outcome.action or outcome.status}, and does not count: it {why}."
        return without_evidence(name, EvidenceError("version_not_run", message))
    return None


def _write(target: Folder, store: Store, decided: Release, summaries: dict[str, Summary], sign_key: str | None) -> None:
    from sevenlink.report.release import release_page

    opened = {name: open_decision(store, each.run_id)[1] for name, each in summaries.items()}
    bundles = {name: bundle for name, bundle in opened.items() if bundle}
    printed = {name: each.as_printed() for name, each in summaries.items()}
    bare = {name for name, bundle in bundles.items() if printed[name].no_content or isinstance(bundle, Withheld)}
    page = release_page(decided, printed, set(bundles) - bare)
    write_release(target, store, decided, bundles, page, sign_key, bare)
