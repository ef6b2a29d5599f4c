"""Build jobs whose scores exist already, in a stored run or in a file, so that no system or evaluator is called.

Such a job has the results of the observe and measure links from the start, and runs only the later links.
"""

import os
from dataclasses import replace
from typing import NamedTuple, cast

from sevenlink import importers
from sevenlink.analysis.compare import comparisons
from sevenlink.analysis.scores import Scores
from sevenlink.core.display import clip, count
from sevenlink.core.values import storable
from sevenlink.engine.job import About, Given, Job, Options, Provenance, about_checkout
from sevenlink.engine.state import Halt
from sevenlink.errors import ConfigError, Untrusted
from sevenlink.evidence.baselines import LAST_ALLOWED
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.trust import open_bundle
from sevenlink.importers.criteria import settle
from sevenlink.importers.results import Results, refusal
from sevenlink.readers.tables import is_table
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.runs.baseline_scores import compared_with, paired_with_run, score_records
from sevenlink.runs.baselines import allowed_runs, find_baseline, guarded, named, with_anchor, with_untrusted_baseline
from sevenlink.runs.imported_records import imported_nodes
from sevenlink.runs.prepare import finish_preparing
from sevenlink.store import register
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_policy
from sevenlink.summary import Comparison, Summary
from sevenlink.tasks.measure import gated_sources, nothing_measured
from sevenlink.vocabulary import Action, State, Status

_AFTER_DATA = "This policy came after the data."
_INHERITED = ("git", "repository", "seeds", "source", "baseline_source")


def from_run(store: Store, bundle: Bundle, policy: str | None, options: Options, kind: str) -> Job:
    """Return a job of the given `kind` that decides again on the scores in a COMPLETE run's bundle.

    `policy` is the path of a file of new rules, or None to keep the run's own. New rules add a warning that they were
    chosen after the results were known, unless they only add to those that allowed the run. The job keeps the run's
    baseline, and is halted from the start if a criterion that a rule uses has no score at all.
    """
    original, spec, predicate = bundle.summary(), bundle.spec(), bundle.statement()["predicate"]
    warnings: list[str] = []
    if policy:
        spec = _under_policy(policy, spec, warnings)
        is_only_stricter = original.action == Action.ALLOW and spec.policy.only_adds_to(bundle.spec().policy)
        if original.policy_after_data or not is_only_stricter:
            warnings.append(_replacement_note(original, bundle.spec().policy, spec.policy))
    else:
        warnings += [note for note in original.warnings if note.startswith(_AFTER_DATA)]
    nodes = {about["link"]: Node.restored(about, bundle.record) for about in predicate["nodes"][:2]}
    about = About(
        system_version=original.system_version,
        system_fingerprint=original.system_fingerprint,
        baseline=original.baseline,
        baseline_name=original.baseline_name,
        anchor=original.anchor,
        oldest_reused=original.oldest_reused,
        no_content=original.no_content,
        variant=original.variant,
        overrides=original.overrides,
        version_is_commit=original.version_is_commit,
        version_is_label=original.version_is_label,
        parent=original.run_id,
        policy_after_data=bool(policy) or original.policy_after_data,
    )
    kept = ("cases", "all_cases", "baseline", "anchor", "baseline_outputs", "new_outputs")
    return Job(
        store,
        original.suite,
        spec,
        options,
        kind,
        nodes=nodes,
        given=Given(**bundle.records(*kept)),
        earlier_outputs=bundle.record("earlier_outputs") if bundle.has("earlier_outputs") else None,
        documents={"suite": bundle.document("suite")} if bundle.has("suite") else {},
        provenance=cast("Provenance", {name: predicate[name] for name in _INHERITED if name in predicate}),
        about=about | about_checkout(predicate.get("git")),
        warnings=tuple(warnings),
        halt=nothing_measured(gated_sources(spec), nodes["measure"]),
    )


def _under_policy(path: str, spec: Spec, warnings: list[str]) -> Spec:
    """Return `spec` under the policy file at `path`, and add to `warnings`. Raise ConfigError if it has no rules.

    A file may do without rules if it has `block_on: []`, or if it declares metrics or slices and has no key `rules`.
    """
    new = load_policy(path, spec, warnings.append)
    declares = (new.metrics, new.slices) != (spec.metrics, spec.slices) and "rules" not in new.policy.model_fields_set
    if not (new.policy.rules or new.policy.block_on == () or declares):
        advice = "Add one or, for a report alone, write `block_on: []`."
        raise ConfigError("cannot_fail", f"{path} has no rules, so it would allow anything. {advice}")
    return new


def _replacement_note(original: Summary, earlier: Policy, later: Policy) -> str:
    """Return the text of a warning that a run's scores are being decided on again under a new policy.

    The text gives the run's earlier decision, and lists the unmet rules that the new policy drops or changes. If any
    rule was unmet, it also lists the policy's other settings that change.
    """
    before, after = ({rule.id: rule for rule in policy.rules} for policy in (earlier, later))
    unmet = dict.fromkeys((each.rule, each.state) for each in original.decisions if each.state != State.PASS)
    settings = [name for name, value in later if name != "rules" and value != getattr(earlier, name)]
    changes = {
        "Unmet rules that it drops": [f"{rule} ({state})" for rule, state in unmet if rule not in after],
        "Unmet rules that it changes": [
            f"{rule} ({state})" for rule, state in unmet if rule in after and after[rule] != before.get(rule)
        ],
        "Settings that it changes": settings if unmet else [],
    }
    said = "".join(f" {what}: {', '.join(names)}." for what, names in changes.items() if names)
    outcome = f"Run {original.run_id} gave {original.action} under the earlier one, and stays on record."
    return f"{_AFTER_DATA} {outcome}{said}"


class Paired(NamedTuple):
    """The spec and the records that result from comparing two stored runs."""

    spec: Spec
    records: Records  # the candidate's, with a `baseline` and a `compare` record for the other run

    @property
    def comparisons(self) -> list[Comparison]:
        """Return the change in each metric, without the ids of the cases that changed."""
        rows = self.records["compare"].table().drop_columns(["improved", "regressed"]).to_pylist()
        return [Comparison(**row, improved=[], regressed=[]) for row in rows]


def compare_runs(store: Store, candidate: Bundle, baseline: Bundle, *, with_slices: bool = True) -> Paired:
    """Compare two finished runs case by case, and return the spec and the candidate's records with the comparison.

    Nothing is stored or decided. Without `with_slices`, only the changes over all cases are estimated.
    """
    job = paired_with_run(from_run(store, candidate, None, Options(), "compare"), baseline)
    spec = job.spec if with_slices else job.spec.model_copy(update={"slices": ()})
    records = score_records(candidate) | {"baseline": job.records["baseline"]}
    records |= candidate.records("all_cases", "diagnose")
    return Paired(spec, records | {"compare": Record.of("compare", comparisons(Scores(spec, records)))})


def is_file(reference: str) -> bool:
    """Return whether a command's argument names a file of results rather than a run.

    That is so for a URL, a name with the ending of a table or `.eval`, and an existing file whose path has a dot.
    """
    is_on_disk = "." in reference and os.path.isfile(reference)  # in a format that the reader will refuse by name
    return is_on_disk or is_table(reference) or reference.lower().endswith(".eval") or "://" in reference


def widened(store: Store, reference: str, suite: str) -> str:
    """Look up a reference such as `latest` among the runs of all suites, if `suite` itself has no such run.

    Return the id of the run that is found. Return `reference` unchanged if `suite` has the run, or if `reference` is a
    file or does not start with `latest`.

    This helps with imported results. The suite's name may come from the file's name, so `monday.csv` and `tuesday.csv`
    can become two suites although they are results of one evaluation.
    """
    if reference.startswith("latest") and not is_file(reference):
        try:
            register.find(store, reference, suite)
        except ConfigError:
            return register.find(store, reference).id
    return reference


def from_file(
    store: Store,
    url: str,
    reading: importers.Options,
    options: Options,
    *,
    kind: str,
    name: str | None,
    policy: str | None,
) -> Job:
    """Return a job that decides on the scores in the file of results at `url`, which is read as `reading` says.

    `kind` is the job's kind, such as `import` or `compare`. `name` is the suite's name, by default taken from the file,
    and `policy` is the path of a file of rules. A baseline in `options` is another file or a stored run. The job is
    halted from the start if the file's evaluation did not finish, or if a criterion that a rule uses has no score at
    all.
    """
    ours = importers.load(url, reading)
    is_named, name, reference = bool(name), storable(name or ours.name), options.baseline
    file = importers.load(reference, reading) if reference and is_file(reference) else None
    if policy and reference and file and os.path.realpath(reference) == os.path.realpath(url):
        raise refusal(ours.source, "it is its own baseline, so no comparison could fail. Name the earlier results.")
    stored, untrusted = None, None
    if reference and not file:
        reference = reference if is_named else widened(store, reference, name)
        try:
            entry = find_baseline(store, reference, name, options.variant, is_new_run=kind == "import")
            stored = open_bundle(store, entry) if entry else None
        except Untrusted as error:
            untrusted = error
    settle([ours, file] if file else [ours], reading, stored.spec().criteria if stored else ())

    spec = Spec(criteria=tuple(ours.criteria), assumptions=tuple(ours.assumptions))
    warnings: list[str] = []
    if policy and ours.criteria:
        spec = _under_policy(policy, spec, warnings)
        if ours.reducers and not spec.metrics:
            cause = f"its epochs were reduced with {', '.join(ours.reducers)}, and the rules would take their mean"
            raise refusal(ours.source, f"{cause}. Say what to gate with `metrics` in {policy}.")
    job = Job(store, name, spec, options, kind, provenance={"source": _provenance(ours)})
    nodes = imported_nodes(ours, job.id)
    warnings += map(storable, ours.warnings)
    job = replace(job, given=Given(**nodes.pop("cases").records), nodes=nodes, warnings=tuple(warnings))
    if ours.status != "COMPLETE":
        return replace(job, halt=Halt(Status(ours.status), "source_incomplete", f"{ours.source}: {ours.reason}."))
    _check_sources(spec, ours)
    job = replace(job, halt=nothing_measured(gated_sources(spec), nodes["measure"]))
    if file:
        return finish_preparing(_compared_with_file(job, file))
    if stored:
        return finish_preparing(_compared_with_run(job, stored))
    if untrusted:
        return finish_preparing(with_untrusted_baseline(job, untrusted))
    if kind == "compare":
        raise ConfigError("run_not_found", f"no run of {name} has been allowed yet. Name a run, or a file.")
    return finish_preparing(job)


def against_file(
    store: Store, bundle: Bundle, url: str, reading: importers.Options, options: Options, *, policy: str | None
) -> Job:
    """Build a job that decides again on a COMPLETE run's scores, with a file as its baseline.

    The file at `url` is read as `reading` says. `policy` is the path of a file of new rules, or None to keep the run's
    own.
    """
    file = importers.load(url, reading)
    settle([file], reading, bundle.spec().criteria)
    return finish_preparing(_compared_with_file(from_run(store, bundle, policy, options, "compare"), file))


def _check_sources(spec: Spec, results: Results) -> None:
    """Raise ConfigError if a metric in the spec needs values that the imported file does not have.

    Apart from scores, a file can supply only latency, and only if it is an evaluation tool's log.
    """
    for metric in spec.metrics:
        if not spec.criterion(metric.source) and not (metric.source == "latency_ms" and _is_timed(results)):
            advice = f"If it is a column, add --score {metric.source} and its --range."
            raise refusal(results.source, f"the metric {metric.id} needs {metric.source}, which is no score. {advice}")


def _is_timed(results: Results) -> bool:
    trials = (trial for case in results.cases for trial in case.trials)
    return results.is_dated or any(trial.latency_ms is not None for trial in trials)


def _provenance(results: Results) -> dict[str, str]:
    return {"name": results.source, "sha256": results.sha256, "tool": results.tool}


def _compared_with_file(job: Job, file: Results) -> Job:
    if file.status != "COMPLETE":
        raise ConfigError("baseline_incomplete", f"{file.source} cannot be a baseline: {file.reason}")
    # Two runs of a deterministic harness may write the same file, but not with the same date or timings in it.
    if job.provenance.get("source", {}).get("sha256") == file.sha256 and _is_timed(file):
        raise refusal(file.source, "it is a copy of the candidate, so no comparison could fail. Name earlier results.")
    records = {name: node.records[name] for name, node in imported_nodes(file, job.id).items()}
    assumptions = tuple(dict.fromkeys([*job.spec.assumptions, *file.assumptions]))
    job = job.with_spec(assumptions=assumptions)
    job = job.adding(provenance={"baseline_source": _provenance(file)}, warnings=map(storable, file.warnings))
    job = _noting_unpaired(job, file.source, records["cases"])
    return compared_with(job, file.source, tuple(file.criteria), records, is_from_file=True)


def _compared_with_run(job: Job, bundle: Bundle) -> Job:
    paired = paired_with_run(_noting_unpaired(job, bundle.summary().run_id, bundle.record("cases")), bundle)
    reference = str(job.options.baseline)
    job = guarded(named(paired, reference), bundle, reference)
    return with_anchor(job, allowed_runs(job)) if reference == LAST_ALLOWED else job


def _noting_unpaired(job: Job, name: str, baseline_cases: Record) -> Job:
    """Return the job with a warning about the cases that only the candidate or only the baseline has.

    The candidate is the job itself, and `name` is what messages call the baseline. Raise ConfigError if the two have no
    case id in common, or if only the baseline groups its cases.
    """
    warnings = []
    ours = dict.fromkeys(case_id for (case_id,) in job.all_cases.rows("case_id"))
    theirs = [case_id for (case_id,) in baseline_cases.rows("case_id")]
    if ours.keys().isdisjoint(theirs):
        example = f"the candidate has {clip(next(iter(ours)), 40)!r}, and {name} has {clip(theirs[0], 40)!r}"
        raise ConfigError("no_pairs", f"no case id is on both sides ({example}). Name the ids' column with --id.")
    for side, alone in (("the candidate", ours.keys() - theirs), (name, set(theirs) - ours.keys())):
        if alone:
            listed = clip(", ".join(sorted(alone)[:20]), 60)
            warnings.append(f"The comparison leaves out {count(len(alone), 'case')} that only {side} has: {listed}")
    groups = [group for case_id, group in baseline_cases.rows("case_id", "group_id") if group and case_id in ours]
    if len(set(groups)) < len(groups) and not _is_grouped(job.all_cases):
        advice = "Give the candidate the same column of groups, or its cases would count as independent."
        raise ConfigError("groups_differ", f"only {name} groups its cases. {advice}")
    return job.adding(warnings=warnings)


def _is_grouped(cases: Record) -> bool:
    return bool(cases.table("group_id")["group_id"].null_count < len(cases))
