"""`recorded`: outputs that are already in the dataset."""

from typing import ClassVar

from sevenlink.calls.stage import Answer, CallError, Stage, output
from sevenlink.core.values import loads
from sevenlink.systems.base import Kind, SystemContext


class RecordedSystem(Kind):
    replays: ClassVar[bool] = True

    field: str
    """The path of the output in each row of the dataset. Where it is null or absent, the case is missing."""

    @property
    def recorded_field(self) -> str | None:
        return self.field

    def cannot_measure(self, source: str) -> str | None:
        return "recorded outputs have no latency" if source == "latency_ms" else super().cannot_measure(source)

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        def call(_input: str, _draw: str, recorded: str) -> Answer:
            if not recorded:
                raise CallError("not_recorded", f"the row has no value for {self.field!r}")
            return Answer(output(loads(recorded)))

        return {"system": Stage(call, context.parts({"recorded": self.field}))}
