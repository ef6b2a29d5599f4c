"""Whether the traces of a stage's segments still hold. A segment has its own, and those of the ones before it."""

from pathlib import Path
from typing import NamedTuple

from sevenlink.store.segments import Segment, Segments
from sevenlink.usercode import tracing
from sevenlink.usercode.case_files import Mentions
from sevenlink.usercode.tracing import PER_CASE, Traces


class Standing(NamedTuple):
    changed: frozenset[str] = frozenset()  # traces
    is_complete: bool = False  # False where an earlier release traced less, or a segment before it is gone
    remote: tuple[str, ...] = ()

    def edited_case_files(self) -> Mentions | None:
        """If all that changed are files of single cases, these."""
        if all(name.startswith(PER_CASE) for name in self.changed):
            return Mentions(tracing.split(name)[1] for name in self.changed)
        return None


class SegmentTraces:
    def __init__(self, segments: Segments, root: Path) -> None:
        self._segments, self._root = segments, root
        self._digests: dict[str, str] = {}
        self._standings: dict[str | None, Standing] = {None: Standing()}
        self._untaken: dict[str | None, tuple[Traces, str | None]] = {}

    def standing(self, segment: Segment) -> Standing:
        unknown: list[tuple[str, str | None]] = []
        each: Segment | None = segment
        while each and each.name not in self._standings:
            unknown.append((each.name, after := each.after))
            self._untaken[each.name] = (each.traces, after)
            each = None if after is None or after in self._standings else self._segments.read(after)
        for name, after in reversed(unknown):
            traces, before = self._untaken[name][0], self._standings.get(after, Standing())
            changed = tracing.changed(traces, self._root, self._digests)
            self._standings[name] = Standing(
                before.changed.union(changed) if changed else before.changed,
                before.is_complete or tracing.COMPLETE in traces,
                before.remote or tuple(tracing.remote(traces)),
            )
        return self._standings[segment.name]

    def take(self, segment: Segment) -> Traces:
        """Those that hold, less what was taken before."""
        changed, taken = self.standing(segment).changed, Traces()
        name: str | None = segment.name
        while name in self._untaken:
            traces, name = self._untaken.pop(name)
            taken |= {each: trace for each, trace in traces.items() if each not in changed}
        return taken
