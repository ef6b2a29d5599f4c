"""All that is checked and loaded before a run starts. A refusal here is a ConfigError: nothing ran."""

import os
from pathlib import Path

from sevenlink.engine.measuring import require_observations
from sevenlink.engine.run import Options, Run
from sevenlink.errors import ConfigError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.recorded import open_bundle
from sevenlink.records.record import Record
from sevenlink.records.spec import USAGE_SOURCES, Baseline, Criterion, Policy, Spec
from sevenlink.store import register
from sevenlink.store.nodes import Node
from sevenlink.store.objects import Store
from sevenlink.store.validations import load_validation
from sevenlink.suite.cases import fetch_dataset, read_cases
from sevenlink.suite.file import load_policy
from sevenlink.suite.models import Suite
from sevenlink.summary import Summary
from sevenlink.usercode.code import Project
from sevenlink.vocabulary import Action, State, Status

_CASES_VERSION = 1
_AFTER_DATA = "This policy came after the data."


def prepare(suite: Suite, store: Store, options: Options, kind: str = "run") -> Run:
    project = Project(suite.root)
    suite = suite.model_copy(update={"evaluators": tuple(each.inlined(project) for each in suite.evaluators)})
    run = Run(store, suite.name, suite.spec(), options, kind)
    run.suite, run.documents["suite"] = suite, suite.settings()
    run.warnings += suite._warnings
    _load_cases(run, suite)
    run.stages = suite.system.kind.stages(suite.system.context(project, suite.seed))
    run.scorers = {each.criterion: each.stage(project) for each in suite.evaluators}
    run.spec = suite.spec({name: stage.scope for name, stage in run.scorers.items()})
    run.about["system_version"] = suite.system.version
    for each in suite.evaluators:
        if each.type == "groundedness_judge" and not (suite.system.rag or each.context_field):
            raise ConfigError("no_context", f"{each.criterion} needs a rag system, or else a `context_field`")
    if suite.budget.cost and not any(stage.price for stage in (*run.stages.values(), *run.scorers.values())):
        raise ConfigError("no_price", "budget.cost needs a `price` on the chat system or on a judge")
    if reference := options.baseline or suite.baseline:
        attach_baseline(run, reference)
        if not any(rule.kind for rule in run.spec.policy.rules):
            run.warn(
                "No rule compares with the baseline, so a change for the worse does not block. "
                "Add one with `kind: non_inferiority` and a `margin`."
            )
    finish_preparing(run)
    return run


def rerun(store: Store, bundle: Bundle, policy: str | None, options: Options, kind: str) -> Run:
    """A run that decides again on a COMPLETE run's scores, calling nothing. `policy` is a file of new rules."""
    original = bundle.summary()
    run = Run(store, original.suite, bundle.spec(), options, kind)
    if policy:
        run.spec = load_policy(policy, run.spec, run.warn)
    run.given = {name: bundle.record(name) for name in ("cases", "baseline") if bundle.has(name)}
    predicate = bundle.statement()["predicate"]
    for about in predicate["nodes"][:2]:
        node = Node(about["link"], about["version"], about["config"], {})
        node.key, node.inputs, node.facts, node.made_by = (
            about["key"],
            about["inputs"],
            about["facts"],
            about["made_by"],
        )
        node.records, node.cached = {name: bundle.record(name) for name in about["outputs"]}, True
        run.nodes[node.link] = node
    run.documents = {"suite": bundle.document("suite")} if bundle.has("suite") else {}
    inherited = ("git", "seeds", "source", "baseline_source")
    run.provenance = {name: predicate[name] for name in inherited if name in predicate}
    run.about = original.model_dump(include={"system_version", "system_fingerprint", "baseline", "oldest_reused"})
    run.about["parent"] = original.run_id
    run.about["policy_after_data"] = bool(policy) or original.policy_after_data
    if policy:
        run.warn(_replacement_note(original, bundle.spec().policy, run.spec.policy))
    else:
        run.warnings += [note for note in original.warnings if note.startswith(_AFTER_DATA)]
    require_observations(run, run.nodes["measure"])
    return run


def _replacement_note(original: Summary, earlier: Policy, later: Policy) -> str:
    """What the earlier policy gave, and each way in which the later one could let its unmet rules through."""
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


def finish_preparing(run: Run) -> None:
    """What every kind of run needs once its spec and cases are known."""
    if run.spec.slices:
        from sevenlink.analysis.scores import check_slices

        check_slices(run.spec, run.given)
    if (validation := load_validation(run.store, run.name, run.spec.criteria, run.warn)) is not None:
        run.given["validation"] = validation
    if run.options.sign_key is not None or os.environ.get("SEVENLINK_SIGN_KEY"):
        from sevenlink.evidence.signing import signing_key

        run.options.sign_key = signing_key(run.options.sign_key)


def _load_cases(run: Run, suite: Suite) -> None:
    source = Record(fetch_dataset(suite))
    checks = [each.settings() for each in suite.evaluators if each.needs_expected]
    recorded = suite.system.recorded and suite.system.recorded.field
    config = {
        "dataset": suite.dataset.settings(exclude={"path"}),
        "format": Path(suite.dataset.path or "").name,
        "checks": checks,
        "recorded": recorded,
    }
    node = Node("cases", _CASES_VERSION, config, {"dataset": source})
    if not node.load(run.store, bool, run.warn):
        node.records["cases"], node.facts["warnings"] = read_cases(suite, source.open())
        node.made_by, run.unsaved = run.id, node
    run.given["cases"] = node.records["cases"]
    run.warnings += node.facts["warnings"]
    run.provenance["source"] = {"name": config["format"], "sha256": source.sha256}
    if (limit := suite.quota.cases_per_run) is not None and (cases := len(run.given["cases"])) > limit:
        raise ConfigError("quota_cases_per_run", f"the suite has {cases:,} cases, and quota.cases_per_run is {limit:,}")


def attach_baseline(run: Run, reference: str) -> None:
    if (entry := register.find_baseline(run.store, reference, run.name)) is None:
        return
    bundle = open_bundle(run.store, entry)
    summary = bundle.summary()
    if summary.suite != run.name and run.kind == "run":
        run.warn(f"The baseline {entry.id} is a run of another suite, {summary.suite}.")
    records = {name: bundle.record(name) for name in ("cases", "observe", "measure")}
    if (
        reference.startswith("latest")
        and run.kind == "run"
        and summary.status == Status.COMPLETE
        and summary.action == Action.BLOCK
    ):
        run.blocked_observations = records["observe"].sha256
    compare_with(run, bundle.spec().criteria, records)
    run.about["baseline"] = entry.id
    run.provenance.pop("baseline_source", None)


def compare_with(run: Run, criteria: tuple[Criterion, ...], records: dict[str, Record]) -> None:
    """Give the run a baseline, from that one's criteria and its cases, observe and measure records."""
    from sevenlink.analysis.compare import baseline_record
    from sevenlink.analysis.scores import Scores

    sources = {metric.source for metric in run.spec.all_metrics().values()} & {
        *USAGE_SOURCES,
        *(c.name for c in criteria),
    }
    run.given["baseline"] = baseline_record(Scores(Spec(criteria=criteria), records), sources)
    run.spec = run.spec.model_copy(update={"baseline": Baseline(criteria=criteria)})
