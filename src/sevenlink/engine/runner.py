"""The Runner loads a link's node from the cache by its key, or else computes the node and stores it."""

from collections.abc import Callable, Iterable
from typing import Any, cast

from sevenlink.engine.caller import Executor
from sevenlink.engine.job import Job
from sevenlink.engine.link import CallNotes, Link, Out, P, records_in
from sevenlink.engine.state import RunState
from sevenlink.records.record import Record, Records, needs_masking
from sevenlink.store.nodes import Node
from sevenlink.summary import Summary


class Runner:
    """Runs links through the node cache, as `runner(link)(settings, ..., records)`. `nodes` holds the results."""

    def __init__(self, job: Job, *, is_dry: bool = False) -> None:
        self._store, self._run_id = job.store, job.id
        self.nodes = dict(job.nodes)
        self.state = RunState(job.warnings, is_dry=is_dry)
        self.state.halt = job.halt
        if job.options.progress:
            self.state.listeners.append(job.options.progress)

    def __call__(self, link: Link[P, Out]) -> Callable[P, Out]:
        def step(*arguments: Any, **records: Record | None) -> Out:
            return self.run(link, arguments, link.inputs(arguments[0], records))

        return cast("Callable[P, Out]", step)

    def run(self, link: Link[..., Out], arguments: tuple[Any, ...], inputs: Records) -> Out:
        if not link.is_cached:
            return link.body(*arguments, **inputs)
        self.state.check()
        gathered = link.gather()
        inputs = {**inputs, **gathered}
        node = Node(link.name, link.version, arguments[0].key(), _stored(link, inputs))
        node.gathered = gathered

        def is_current(marker: dict[str, Any]) -> bool:
            return link.is_current is None or link.is_current(*arguments, marker)

        if node.load(self._store, is_current, self.state.warn) and not _holds_a_secret(node):
            output: Out = _output(link, node)
        else:
            output = link.body(*arguments, **inputs)
            is_whole = self.fill(link, node, output)
            if is_whole and not self.state.is_dry:
                node.save(self._store)
        self.nodes[link.name] = node
        if link.afterwards:
            link.afterwards(*arguments, node, **inputs)
            self.state.check()
        return output

    def start_over(self, warnings: Iterable[str]) -> None:
        """Forget the nodes so far: the links are about to run again, on more cases."""
        self.nodes.clear()
        self.state.start_over(warnings)

    def output_of(self, link: Link[..., Out]) -> Out:
        """Return the output of a link whose node was supplied with the job, without running the link."""
        return cast("Out", _output(link, self.nodes[link.name]))

    def fill(self, link: Link[..., Out], node: Node, output: Out) -> bool:
        """Put a link's new output into its node. Returns whether the output is whole, and so may be cached."""
        node.facts, node.footprints, is_whole = getattr(output, "notes", CallNotes({}, {}))
        if any(record.unmasked is not None for record in records_in(output).values()):
            node.facts["is_masked"] = True
        node.records, node.made_by = _stored(link, records_in(output)), self._run_id
        node.cached = False
        return is_whole


Graph = Callable[[Runner, Job, Executor], Summary]
"""A function that connects links and runs each of them with the given Runner."""


def _stored(link: Link[..., Any], records: Records) -> dict[str, Record]:
    return {link.stored_as.get(name, name): record for name, record in records.items()}


def _holds_a_secret(node: Node) -> bool:
    """Return whether a cached node's records hold a value that has since become known as a secret.

    Such a node is computed again, which masks the value and needs no new call.
    """
    return any(needs_masking(name, record) for name, record in node.records.items())


def _output(link: Link[..., Any], node: Node) -> Any:
    values = {**node.records, "notes": CallNotes(node.facts, node.footprints)}
    return link.output_type._make(values.get(link.stored_as.get(name, name)) for name in link.output_type._fields)
