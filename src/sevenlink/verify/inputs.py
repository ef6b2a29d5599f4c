"""Follows the inputs of a release's runs: the runs that they took scores, outputs or a baseline from."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress

from sevenlink.errors import EvidenceError
from sevenlink.evidence.attempts import Attempt
from sevenlink.evidence.findings import Finding
from sevenlink.evidence.recorded import bundle_at
from sevenlink.store.objects import Store
from sevenlink.verify.stored_run import Checked


def with_inputs(release: list[Checked], every: list[Checked]) -> list[Checked]:
    """Return a release's runs with those that are their parents and baselines, in the order of `every`."""
    by_id = {each.row.run_id: each for each in every}
    wanted = {each.row.run_id for each in release}
    todo = [each.history.run for each in release if each.history]
    while todo:
        run = todo.pop()
        for name in {run.parent, run.baseline}.difference(wanted, [None]).intersection(by_id):
            wanted.add(name)
            history = by_id[name].history
            todo += [history.run] if history and name == run.parent else []
    return [each for each in every if each.row.run_id in wanted]


def untrusted_inputs(
    store: Store, release: list[Checked], every: list[Checked], paths: Mapping[str | None, str], key_ids: Set[str]
) -> Iterator[Finding]:
    """Yield a finding for each signed run that rests on something which none of the audit's keys signed."""
    signed = {each.row.run_id for each in every if each.row.signature == "valid"}
    for each in release:
        if each.history and each.row.signature == "valid" and each.row.run_id in paths:
            with suppress(EvidenceError):  # it was removed meanwhile
                bundle = bundle_at(store, paths[each.row.run_id])
                signers = bundle.statement()["predicate"].get("inputs_signed_by")
                run = each.history.run
                doubt = (
                    _unchecked(run, signed, bundle.has("validation")) if signers is None else _others(signers, key_ids)
                )
                if doubt:
                    message = f"Run {run.run_id} of {run.suite} is signed, but {doubt}."
                    yield Finding(kind="untrusted_input", run_id=run.run_id, message=message)


def _others(signers: list[str], key_ids: Set[str]) -> str | None:
    others = ", ".join(sorted(name[:16] for name in signers if name not in key_ids))
    return f"it took inputs that were signed by a key which this audit was not given: {others}" if others else None


def _unchecked(run: Attempt, signed: Set[str | None], has_validation: bool) -> str | None:
    """Say what a bundle of format 1 or 2 took on trust. Runs then did not check who had written their inputs."""
    makers = ", ".join(name for name in run.makers if name not in signed)
    if makers:
        return f"it reused outputs of runs that no given key signed: {makers}"
    return "nothing shows who signed its judges' validation and labels" if has_validation else None
