"""Checks that a run stopped where its plan allowed: its order of cases, its interim analyses and its rounds."""

from dataclasses import replace

from sevenlink import tasks
from sevenlink.analysis.cached_trials import cached_cases
from sevenlink.analysis.early_stopping import interim_analyses, is_settled
from sevenlink.analysis.facts import case_attributes
from sevenlink.core.display import count
from sevenlink.records.order import first_clusters, only_cases, position
from sevenlink.records.record import Record, replicates_in
from sevenlink.records.schemas import SCHEMAS
from sevenlink.records.spec import InterimAnalysis
from sevenlink.verify.contents import SPEC, SUMMARY, Contents, path_of

_PER_CASE = ("cases", "observe", "transcript", "measure", "orders", "labelled", "new_outputs")


def check_rounds(contents: Contents) -> None:
    """Check that a COMPLETE run's summary, spec and records agree on its `scope` and its number of rounds.

    With `scope: suite`, a run goes through all its cases repeatedly, and each pass is a round. The spec's
    `rounds.replicates` must match the suite, and its `rounds.cached_cases` must match the records.

    Whether the run stopped after the right round is not checked, because the interval is valid after any round.
    """
    spec, summary, records = contents.spec, contents.summary, contents.records
    contents.same(SUMMARY, "scope", summary.scope, spec.policy.scope, f"{SPEC} has")
    made = replicates_in(records) if spec.policy.scope == "suite" else None
    contents.same(SPEC, "rounds", spec.rounds and spec.rounds.made, made, "the records have")
    contents.same(SUMMARY, "rounds", summary.rounds, made, "the records have")
    if spec.rounds and contents.suite:
        contents.same(SPEC, "rounds.replicates", spec.rounds.replicates, contents.suite.replicates, "the suite has")
    if spec.rounds:
        contents.same(SPEC, "rounds.cached_cases", spec.rounds.cached_cases, cached_cases(records), "the records give")
    if made:
        contents.recomputed.append(count(made, "round"))


def check_interim_analyses(contents: Contents) -> None:
    """Check that a run that may stop early ended at a planned interim analysis, and stopped only on a settled result.

    If it stopped early, its cases must be the first ones in the seeded random order. If it could have stopped sooner, a
    note is added. Call this only for a COMPLETE run, and only after its decisions have been recomputed.
    """
    look, records, summary = contents.spec.look, contents.records, contents.summary
    is_early = look is not None and look.is_early
    wanted = {"cases": look.cases, "of": look.of} if look and is_early else None
    contents.same(SUMMARY, "stopped_early", summary.model_dump()["stopped_early"], wanted, f"{SPEC} gives")
    contents.require(is_early == ("all_cases" in records), SPEC, "it and the records disagree on stopping early")
    if look is None:
        return
    if contents.suite:
        contents.same(SPEC, "look.seed", look.seed, contents.suite.seed, "the suite has")
    whole = records.get("all_cases", records["cases"])
    _check_order(contents, whole, look)
    looks = interim_analyses(whole, look.seed)
    contents.require(look in looks, SPEC, "its look is none of those that the cases and the seed give")
    if is_early:
        _check_prefix(contents, only_cases(whole, first_clusters(whole, look.seed, look.clusters)))
    # This run only decides again on another run's scores. The interim analyses are checked with that run's bundle.
    if summary.kind != "run":
        return
    contents.require(contents.spec.policy.stop_early, SPEC, "it has a look, though its policy does not stop early")
    is_due = not is_early or is_settled(contents.spec.policy, (state for (state,) in records["decide"].rows("state")))
    contents.require(is_due, path_of("decide"), "the run stopped at a look that settles nothing")
    earlier = looks[: looks.index(look)]
    if settled := [each for each in earlier if _could_stop_at(contents, whole, each)]:
        contents.notes.append(
            f"On these scores, the look at {count(settled[0].cases, 'case')} settles the gate, yet the run went on, as "
            "it does when a spot check replaces outputs. Its intervals hold at whichever look it ends."
        )
    contents.recomputed.append(count(len(earlier) + 1, "look"))


def _check_order(contents: Contents, whole: Record, look: InterimAnalysis) -> None:
    """Check the random order of cases that a redacted copy states. `whole` has all the cases of the dataset.

    The order is derived from the cases' content, which a redacted copy lacks. So the copy states a position for each
    case. The positions must count up from 0, and each must belong to exactly one whole cluster of cases.

    For a full bundle, the caller recomputes the order. This function then only adds the order to the list of what was
    recomputed.
    """
    if not contents.is_redacted_copy:
        contents.recomputed.append("the order of the cases")
        return
    places, groups = position(look.seed).of(whole).to_pylist(), whole.rows("group_id")
    pairs = {(place, row if group is None else group) for row, (place, (group,)) in enumerate(zip(places, groups))}
    is_order = (
        {place for place, _ in pairs} == set(range(len({cluster for _, cluster in pairs}))) == set(range(len(pairs)))
    )
    contents.require(
        is_order, path_of("all_cases" if look.is_early else "cases"), "its places are no order of clusters"
    )
    contents.not_recomputed.append("the draw of the order, which needs the inputs (the stated order was used)")


def _check_prefix(contents: Contents, prefix: Record) -> None:
    cases, path = contents.records["cases"], path_of("cases")
    is_same = all(prefix.table(name).equals(cases.table(name)) for name in SCHEMAS["cases"].names)
    facts = [fact for fact in case_attributes(contents.spec) if contents.is_redacted_copy and "cases" in fact.records]
    facts = [fact for fact in facts if not fact.name.startswith("position")]
    is_same = is_same and all(fact.of(prefix).equals(fact.of(cases)) for fact in facts)
    contents.require(is_same, path, f"its cases are not the first of {path_of('all_cases')} in the seeded order")


def _could_stop_at(contents: Contents, whole: Record, look: InterimAnalysis) -> bool:
    """Return whether the scores up to the interim analysis `look` would have let the run stop there."""
    ids = first_clusters(whole, look.seed, look.clusters)
    records = {name: record for name, record in contents.records.items() if name not in ("sample", "infer", "compare")}
    records |= {name: only_cases(records[name], ids) for name in _PER_CASE if name in records} | {"all_cases": whole}
    for link in (tasks.infer, tasks.decide):
        settings = replace(link.settings_type.of(contents.spec), look=look)
        records |= link.recompute(contents.nodes[link.name].version, settings, link.inputs(settings, records))
    return is_settled(contents.spec.policy, (state for (state,) in records["decide"].rows("state")))
