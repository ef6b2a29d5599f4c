"""Decide again on a stored run's scores, or compare two stored runs, without calling the system or an evaluator."""

from typing import NamedTuple, cast

from sevenlink.analysis.compare import comparisons
from sevenlink.analysis.scores import Scores
from sevenlink.engine.job import About, Given, Job, Options, Provenance, about_checkout
from sevenlink.evidence.bundle import Bundle
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.records.spec import Spec
from sevenlink.runs.baseline_scores import paired_with_run, score_records
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.suite.file import load_policy
from sevenlink.summary import Comparison, Summary
from sevenlink.tasks.measure import gated_sources, nothing_measured
from sevenlink.vocabulary import State

_AFTER_DATA = "This policy came after the data."
_INHERITED = ("git", "repository", "seeds", "source", "baseline_source")


def from_run(store: Store, bundle: Bundle, policy: str | None, options: Options, kind: str) -> Job:
    """Build a job that decides again on the scores in a COMPLETE run's bundle.

    `policy` is the path of a file of new rules, or None to keep the run's own.
    """
    original, spec, predicate = bundle.summary(), bundle.spec(), bundle.statement()["predicate"]
    warnings: list[str] = []
    if policy:
        spec = load_policy(policy, spec, warnings.append)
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
        given=Given(**{name: bundle.record(name) for name in kept if bundle.has(name)}),
        earlier_outputs=bundle.record("earlier_outputs") if bundle.has("earlier_outputs") else None,
        documents={"suite": bundle.document("suite")} if bundle.has("suite") else {},
        provenance=cast("Provenance", {name: predicate[name] for name in _INHERITED if name in predicate}),
        about=about | about_checkout(predicate.get("git")),
        warnings=tuple(warnings),
        halt=nothing_measured(gated_sources(spec), nodes["measure"]),
    )


def _replacement_note(original: Summary, earlier: Policy, later: Policy) -> str:
    """Return a warning that gives the earlier policy's action, and each change that could let an unmet rule through."""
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
    """Pair two COMPLETE runs by preparing the job that `compare` would run, and estimate the changes."""
    job = paired_with_run(from_run(store, candidate, None, Options(), "compare"), baseline)
    spec = job.spec if with_slices else job.spec.model_copy(update={"slices": ()})
    records = score_records(candidate) | {"baseline": job.records["baseline"]}
    records |= {name: candidate.record(name) for name in ("all_cases", "diagnose") if candidate.has(name)}
    return Paired(spec, records | {"compare": Record.of("compare", comparisons(Scores(spec, records)))})
