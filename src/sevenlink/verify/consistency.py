"""Checks that the files of a bundle agree with each other."""

from typing import Any

from sevenlink.core.values import digest
from sevenlink.engine.outcome import result_fields
from sevenlink.evidence import redacted_copy
from sevenlink.evidence.bundle import RUN_FIELDS
from sevenlink.evidence.signing import subject_list
from sevenlink.records.policy import Policy
from sevenlink.records.spec import Spec, SuiteConflict, reported_slices
from sevenlink.store.bag import DECLARATION, STATEMENT
from sevenlink.store.nodes import node_key
from sevenlink.summary import Summary
from sevenlink.verify.contents import POLICY, REPORT, SPEC, SUITE, SUMMARY, TREND, Contents, StoredSuite, path_of
from sevenlink.vocabulary import EXIT_NO_EVIDENCE, Status

_KINDS = ("run", "import", "gate", "compare", "diagnosis", "baseline")
_GIVEN = (
    "cases",
    "all_cases",
    "baseline",
    "anchor",
    "baseline_outputs",
    "earlier_outputs",
    "validation",
    "sample",
    "labelled",
    "baseline_labelled",
    "lapsed",
    "orders",
    "new_outputs",
)  # records that no link makes
_GIVEN_TO_DIAGNOSIS = ("cases", "observe", "measure", "intervention", "reverts")
_WRITTEN_LAST = (POLICY, SPEC, SUMMARY, TREND, REPORT)  # after the bundle link's key is taken
_NOT_FINGERPRINTED = ("criterion", "if_no_expected", "lower_is_better", "price", "where")
_READS = {  # the pure links declare their own
    "observe": ("cases",),
    "measure": ("cases", "observe"),
    "control_measure": ("control_observe",),
    "treatment_measure": ("treatment_observe",),
}
_BUNDLE_VERSION = 1


def check_tags(contents: Contents) -> None:
    """Check that a bundle's in-toto statement lists exactly the files under `data/`, with the manifest's digests.

    The statement and the summary must also agree on the run's kind and status. This version of Sevenlink must know that
    kind, and `bagit.txt` must declare BagIt 1.0. Like every check here, this raises EvidenceError if it fails.
    """
    bundle, summary, predicate = contents.bundle, contents.summary, contents.predicate
    payload = {name: value for name, value in sorted(bundle.digests.items()) if name.startswith("data/")}
    stated, listed = (
        sorted(subject, key=lambda each: str(each.get("name"))) for subject in (contents.subject, subject_list(payload))
    )
    for found, wanted in zip(stated, listed):
        contents.require(found == wanted, wanted["name"], f"it is not the file that {STATEMENT} describes")
    contents.same(STATEMENT, "the number of subjects", len(stated), len(listed), "the manifest lists")
    contents.require(bundle.file("bagit.txt").read() == DECLARATION, "bagit.txt", "it does not declare BagIt 1.0")
    if summary.kind not in _KINDS:
        raise contents.unknown(SUMMARY, f"runs of the kind {summary.kind[:40]!r}")
    for name in ("kind", "status"):  # which checks apply depends on these
        contents.same(SUMMARY, name, str(getattr(summary, name)), predicate.run.get(name), f"{STATEMENT} has")


def check_settings(contents: Contents) -> None:
    """Check that a bundle's suite, spec, policy and summary agree on the run's settings.

    The policy may differ from the suite's only if the run says that its policy was set after the data was seen. The
    suite may be absent only if the scores were imported. A COMPLETE run's spec, summary and records must also agree on
    whether it has a baseline.
    """
    spec, summary, suite = contents.spec, contents.summary, contents.suite
    if suite is None:
        imported = summary.kind not in ("run", "diagnosis") and all(c.is_imported for c in spec.criteria)
        contents.require(imported, SUITE, "the file is absent, though the scores were not imported")
    else:
        _check_suite(contents, suite)
    policy = checked_policy(contents)
    try:
        contents.same(SPEC, "", _plain(spec), _plain(spec.under(policy)), "its policy gives")
    except SuiteConflict as error:
        raise contents.wrong(SPEC, error.message) from None
    contents.same(SUMMARY, "confidence_level", summary.confidence_level, spec.confidence_level, f"{SPEC} has")
    contents.same(SUMMARY, "block_on", summary.block_on, sorted(policy.blocking), f"{POLICY} gives")
    if summary.status == Status.COMPLETE:
        having = {spec.baseline is not None, summary.baseline is not None, "baseline" in contents.records}
        contents.require(len(having) == 1, SPEC, "it, the summary and the records disagree on having a baseline")


def checked_policy(contents: Contents) -> Policy:
    """Return the policy in the bundle's policy.json, after checking that its spec holds the same policy."""
    policy = contents.bundle.parsed(POLICY, Policy)
    contents.same(POLICY, "", _plain(policy), _plain(contents.spec.policy), f"{SPEC} has")
    return policy


def _plain(model: Spec | Policy) -> dict[str, Any]:
    return model.model_dump(mode="json")


def _check_suite(contents: Contents, suite: StoredSuite) -> None:
    spec, summary, source = contents.spec, contents.summary, f"{SUITE} gives"
    contents.same(SUMMARY, "suite", summary.suite, suite.name, source)
    contents.same(SUMMARY, "system_version", summary.system_version, suite.system.get("version"), source)
    contents.same(STATEMENT, "seeds.suite", contents.predicate.seeds.get("suite"), suite.seed, source)
    fingerprints = {criterion.name: criterion.fingerprint for criterion in spec.criteria}
    criteria = tuple(each.describe(fingerprints.get(each.criterion, "")) for each in suite.evaluators)
    if summary.kind == "diagnosis":  # it has one of the criteria, and no rules
        contents.require(len(spec.criteria) == 1 and spec.criteria[0] in criteria, SPEC, f"{source} another criterion")
        return
    contents.require(suite.gate == spec.policy or summary.policy_after_data, SPEC, f"its policy is not that of {SUITE}")
    if summary.policy_after_data:
        contents.require(summary.kind != "run" and summary.parent, SUMMARY, "a later policy needs an earlier run")
    slices = reported_slices(suite.slices, suite.gate)
    if summary.policy_after_data:  # a later rule may have named more
        slices += spec.slices[len(slices) :]
    declared = spec.model_copy(update={"criteria": criteria, "metrics": suite.metrics, "slices": slices})
    declared = declared.with_judges(
        contents.nodes["measure"].facts.get("judges", ()) if "measure" in contents.nodes else ()
    )
    contents.same(SPEC, "", _plain(spec), _plain(declared), source)


def check_evaluators(contents: Contents, suite: StoredSuite) -> None:
    """Check that the measure node used the suite's evaluators, and that the criteria carry their fingerprints.

    The measure node is the description of the measure link in the bundle's statement. This also raises if an evaluator
    that can be run again has a version that this release lacks.
    """
    node = contents.nodes["measure"]
    configs = node.config["evaluators"]
    names = [each.criterion for each in suite.evaluators]
    contents.same(STATEMENT, "measure's criteria", [each["criterion"] for each in configs], names, f"{SUITE} has")
    for config, evaluator, criterion in zip(configs, suite.evaluators, contents.spec.criteria):
        place, declared = f"measure's {criterion.name}", evaluator.model_dump(mode="json")
        declared["where"] = declared["where"] or None  # a node states it only if there is one
        shared = [name for name in _NOT_FINGERPRINTED if name in declared]
        contents.same(
            STATEMENT,
            place,
            {name: config.get(name) for name in shared} | {"type": config.get("setting type")},
            {name: declared[name] for name in (*shared, "type")},
            f"{SUITE} has",
        )
        if evaluator.is_recomputable:
            if (version := config.get("evaluator version")) != evaluator.version:
                raise contents.unknown_evaluator(evaluator, version)
            contents.same(STATEMENT, place, _fingerprinted(config), contents.stage(evaluator).parts, f"{SUITE} gives")
        fingerprint = digest(_fingerprinted(config) | node.facts["read"][criterion.name])
        contents.same(SPEC, f"{criterion.name}'s fingerprint", criterion.fingerprint, fingerprint, "its node gives")


def _fingerprinted(config: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name not in _NOT_FINGERPRINTED}


def check_nodes(contents: Contents) -> None:
    """Check the nodes of a bundle's statement, each of which describes one link of the run, against the records.

    Each node's cache key must follow from its config and inputs, and the digests that it states must be those of the
    records. Each record must be either an input of the run or the output of exactly one node. The summary must have the
    same fingerprint of the system as the `observe` node.
    """
    digests = {name: record.sha256 for name, record in contents.records.items()}
    diagnosis = contents.summary.kind == "diagnosis"
    contents.require(len(contents.nodes) == len(contents.predicate.nodes), STATEMENT, "it states a node twice")
    unclaimed = set(digests) - set(_GIVEN_TO_DIAGNOSIS if diagnosis else _GIVEN)
    for link, node in contents.nodes.items():
        for name, value in node.outputs.items():
            contents.require(digests.get(name) == value, path_of(name), f"it is not the record that {link} made")
            contents.require(name in unclaimed, STATEMENT, f"{link} cannot have made the {name} record")
            unclaimed.remove(name)
        for name in _READS.get(link, ()):
            same = node.inputs.get(name) == digests[name]
            contents.require(same, path_of(name), f"it is not the record that {link} read")
        key = node_key(link, node.version, node.config, node.inputs)
        contents.same(STATEMENT, f"{link}'s key", node.key, key, "its config and inputs give")
    if unclaimed:
        raise contents.wrong(path_of(min(unclaimed)), f"no node in {STATEMENT} made this record")
    if observed := contents.nodes.get("observe"):
        fingerprint = observed.facts.get("fingerprint")
        contents.same(SUMMARY, "system_fingerprint", contents.summary.system_fingerprint, fingerprint, "observe has")


def check_summary(contents: Contents) -> None:
    """Check that the summary agrees with the records and the statement, and claims nothing beyond them.

    The run id in bag-info.txt, the key of the `bundle` link and the trend's last point are checked against it too.
    """
    summary, predicate, stated = contents.summary, contents.predicate, f"{STATEMENT} has"
    shown = summary.model_dump(mode="json")
    held = {"action": None, "exit_code": EXIT_NO_EVIDENCE, "headline": summary.message}
    held["recommendation"] = shown["recommendation"]
    if summary.status == Status.COMPLETE:
        held = result_fields(contents.records, summary.run_id, contents.nodes["recommend"].version)
    else:
        contents.require(summary.status != Status.RUNNING, SUMMARY, "a run that is RUNNING has no bundle")
    head = {name: shown[name] for name in ("run_id", "suite", "status", "started_at")}
    wanted = Summary.model_validate(head | held).model_dump(mode="json")
    lists = ("metrics", "comparisons", "case_changes", "decisions", "judges", "factors", "patterns", "in_no_pattern")
    for name in dict.fromkeys((*lists, "assumptions", *held)):
        contents.same(SUMMARY, name, shown[name], wanted[name], "the records give")
    written = contents.bundle.document("summary")
    for name in RUN_FIELDS:
        contents.same(SUMMARY, name, written.get(name), predicate.run.get(name), stated)
    system = {"version": summary.system_version, "fingerprint": summary.system_fingerprint}
    contents.same(SUMMARY, "system", system, predicate.system, stated)
    if "commit" in written:  # format 1 has it in the statement alone
        git = contents.bundle.statement()["predicate"].get("git") or {"commit": None, "dirty": None}
        contents.same(SUMMARY, "git", {"commit": summary.commit, "dirty": summary.dirty}, git, stated)
    for name in ("signoffs", "bundle"):
        contents.require(not written.get(name), SUMMARY, f"it has {name}, which can only come after it was written")
    links = [node.model_dump(include={"link", "key", "cached"}) for node in predicate.nodes]
    links += [last | {"link": "bundle", "cached": False} for last in shown["links"][-1:]]
    contents.same(SUMMARY, "links", shown["links"], links, stated)
    identifier = f"External-Identifier: {summary.run_id}".encode()
    named = identifier in contents.bundle.file("bag-info.txt").read().splitlines()
    contents.require(named, "bag-info.txt", "it names another run")
    if summary.status == Status.COMPLETE:
        _check_bundle_key(contents)
    if summary.kind in ("run", "import"):
        _check_trend(contents, shown)


def _check_bundle_key(contents: Contents) -> None:
    """Compute the key of the last link, `bundle`, from the bundle's files, and raise if the summary has another key.

    That key covers every record and the exact text of the suite, so it detects changes that the other checks miss.
    """
    known = {*_WRITTEN_LAST, *map(path_of, contents.records)}
    known.update(name for name in contents.bundle.digests if name.startswith(redacted_copy.PREFIX))
    documents = {n: v for n, v in contents.bundle.digests.items() if n.startswith("data/") and n not in known}
    inputs = {name: record.sha256 for name, record in contents.records.items()}
    key = node_key("bundle", _BUNDLE_VERSION, {"run_id": contents.summary.run_id, "documents": documents}, inputs)
    if [link.key for link in contents.summary.links[-1:]] != [key]:
        if suspects := [*sorted(set(documents) - {SUITE}), *contents.other_wording]:
            what = f"it seems to have changed after the run: the last key in {SUMMARY} no longer fits the files"
            raise contents.wrong(suspects[0], what)
        raise contents.wrong(SUMMARY, f"its last key no longer fits the files, so it, {SUITE} or a record has changed")


def _check_trend(contents: Contents, shown: dict[str, Any]) -> None:
    point = contents.bundle.document("trend")[-1]
    whole = [metric for metric in shown["metrics"] if metric["slice"] is None]
    contents.same(TREND, "the last point's metrics", len(point["metrics"]), len(whole), f"{SUMMARY} has")
    metrics = [{name: ours.get(name) for name in theirs} for theirs, ours in zip(point["metrics"], whole)]
    wanted = {name: shown.get(name, value) for name, value in point.items()} | {"metrics": metrics}
    contents.same(TREND, "the last point", point, wanted, f"{SUMMARY} has")
