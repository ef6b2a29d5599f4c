"""What a system's call reports besides its output and its usage. It goes through the case cache as one text."""

from typing import NamedTuple, Self

from sevenlink.core.values import dumps, loads


class Details(NamedTuple):
    messages: str | None = None  # the transcript, as JSON
    tool_calls: int | None = None
    turns: int | None = None
    # What a simulated user used, which is no part of the system's usage.
    user_input_tokens: int | None = None
    user_output_tokens: int | None = None
    user_cost: float | None = None
    latency_ms: float | None = None  # where the time of the call is not that of the system

    @property
    def transcript_row(self) -> tuple[str | float | None, ...]:
        """The columns of the transcript record, after the case and the replicate."""
        return self[:-1]

    @property
    def user_usage(self) -> tuple[int | None, int | None, float | None]:
        return self.user_input_tokens, self.user_output_tokens, self.user_cost

    def packed(self) -> str | None:
        """A line of the numbers and a line of the messages, so that the numbers are read without the messages."""
        return None if self == NO_DETAILS else f"{dumps(self[1:])}\n{self.messages or ''}"

    @classmethod
    def unpacked(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        numbers, _, messages = text.partition("\n")
        return cls(messages or None, *loads(numbers))


NO_DETAILS = Details()
