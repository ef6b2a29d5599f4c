"""The `recorded` system, which calls nothing and reads its outputs, transcripts and usage from the dataset."""

from functools import cached_property

from sevenlink.calls.stage import USAGE, Answer, CallError, Stage, is_larger_than, output_too_large
from sevenlink.core import limits
from sevenlink.core.transcript import Result
from sevenlink.core.values import as_text, dumps, loads
from sevenlink.systems.base import Kind, SystemContext
from sevenlink.systems.results import answer_of

USUAL_COLUMNS = {name: name for name in ("output", "messages", "latency_ms", *USAGE, "error")}


class RecordedSystem(Kind):
    """A system whose outputs are already in the dataset. Each setting names a column, or a path within a row.

    If no setting is given, the output is read from the column `output`. Every other value is then read from the column
    with the setting's name, such as `messages` or `cost`.
    """

    field: str | None = None
    """The output. Where it is null or absent, the case is missing. The default is the last reply in `messages`."""
    messages: str | None = None
    """The transcript, in the form of OpenAI (chat or responses) or of Anthropic."""
    latency_ms: str | None = None
    """The latency, in milliseconds."""
    input_tokens: str | None = None
    """The number of input tokens."""
    output_tokens: str | None = None
    """The number of output tokens."""
    cost: str | None = None
    """The cost."""
    error: str | None = None
    """Where a row has a value here, its case is missing, with that as the cause."""

    @cached_property
    def recorded_field(self) -> str | dict[str, str]:
        paths = {
            "output" if name == "field" else name: path for name, path in self.model_dump(exclude_none=True).items()
        }
        return paths["output"] if list(paths) == ["output"] else paths or USUAL_COLUMNS

    def cannot_measure(self, source: str) -> str | None:
        if source == "attempts":
            return "a recorded output is not called for"
        needed = {"tokens": USAGE[:2], "tool_calls": ["messages"], "turns": ["messages"]}.get(source, [source])
        absent = [name for name in needed if isinstance(self.recorded_field, str) or name not in self.recorded_field]
        if not absent:
            return None
        return f"recorded outputs have no {absent[0].removesuffix('_ms')} unless recorded.{absent[0]} names its column"

    def replay(self, recorded: str) -> Answer:
        """Return the answer that the dataset records for one case and replicate.

        `recorded` is the JSON of the values in the dataset's row, or "" if the row has none. Raise a CallError if the
        row has no output, records an error, or holds invalid or oversized values.
        """
        if isinstance(self.recorded_field, str):
            if not recorded:
                raise CallError("not_recorded", f"the row has no value for {self.field!r}")
            if is_larger_than(recorded, limits.OUTPUT_BYTES):  # its depth was checked when the dataset was read
                raise output_too_large()
            return Answer(recorded)
        found = loads(recorded or "{}")
        error = found.get("error")
        if error and as_text(error).strip().lower() != "false":
            raise CallError("recorded_error", as_text(error))
        messages = None if self.field and "output" not in found else found.get("messages")
        result = Result(found.get("output"), messages=messages, **{name: found.get(name) for name in USAGE})
        is_small = 4 * len(recorded) <= limits.TRANSCRIPT_BYTES  # a character takes at most four bytes
        answer = answer_of(result, found.get("latency_ms"), is_checked=is_small)
        if answer.text == "null":
            what = f"no value for {self.field!r}" if self.field else "no output, and no reply among its messages"
            raise CallError("not_recorded", f"the row has {what}")
        return answer

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        parts = context.parts({"recorded": self.recorded_field})
        return {"system": Stage(lambda _input, _draw, recorded: self.replay(recorded), parts)}


def per_replicate(recorded: str | None, replicates: int, *, has_trials: bool) -> list[str]:
    """Return a list with a case's recorded output as JSON for each replicate, and "" where there is none.

    If `has_trials` is true, `recorded` is a list with a value or null for each. Otherwise all get the same value.
    """
    if not has_trials:
        return [recorded or ""] * replicates
    return ["" if trial is None else dumps(trial) for trial in loads(recorded or "[]")]
