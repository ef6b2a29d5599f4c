"""One conversation as it goes on: its transcript, and what each side has used."""

from collections.abc import Sequence
from typing import Any

from sevenlink.calls.details import Details
from sevenlink.calls.stage import Answer, CallError
from sevenlink.core.model import Price
from sevenlink.core.transcript import Transcript
from sevenlink.core.values import as_text, dumps, loads
from sevenlink.systems.results import details_of

Usage = tuple[int | None, int | None, float | None]  # input tokens, output tokens and cost


class Dialogue:
    def __init__(self, simulator_price: Price | None) -> None:
        self.spoken: list[dict[str, Any]] = []  # what the user and the agent said to each other
        self.transcript: Transcript = []
        self.agent_usage: list[Usage] = []
        self.user_usage: list[Usage] = []
        self.agent_s = 0.0
        self._price, self._output = simulator_price, "null"
        self._reported: Transcript = []  # the messages that the agent gave last
        self._untold: Transcript = []  # the user's messages of the turns for which it has given none

    def user_says(self, message: Any) -> None:
        self.spoken.append({"role": "user", "content": message})
        self.transcript.append({"role": "user", "content": as_text(message)})

    def agent_says(self, answer: Answer) -> None:
        self._output = answer.text or "null"
        said = "" if self._output == "null" else as_text(loads(self._output))
        new: Transcript = []
        if (messages := Details.unpacked(answer.details).messages) is None:
            self._untold.append(self.transcript[-1])
        elif reported := loads(messages):
            start = self._start_of_turn(reported)
            self._untold = [each for each in self._untold if each not in reported[: max(start - 1, 0)]]
            self.transcript[-1:-1] = self._unseen(reported[:start])
            new, self._reported = reported[start:], reported
        replies = [each["content"] for each in new if each["role"] == "assistant" and each["content"]]
        if not new or (said and not replies and new[-1]["role"] != "assistant"):
            new.append({"role": "assistant", "content": said})
        self.transcript += new
        is_text = self._output.startswith('"')
        if reply := replies[-1] if replies and not is_text else said:
            self.spoken.append({"role": "assistant", "content": reply})
        self._details()  # refuses a transcript that has outgrown its limit

    def _unseen(self, earlier: Transcript) -> Transcript:
        """Of what is reported before the user's message: the first system prompt, and calls that are news."""
        roles = ("tool",) if self._reported else ("tool", "system")
        candidates = [each for each in earlier if each["role"] in roles or "tool_calls" in each]
        seen = set(map(dumps, self.transcript)) if candidates else set()
        return [each for each in candidates if dumps(each) not in seen]

    def _start_of_turn(self, reported: Transcript) -> int:
        """An agent may report this turn's messages, or all so far. In doubt they are all new, so no call is lost."""
        for at in reversed(range(len(reported))):
            if reported[at] == self.transcript[-1]:
                earlier = sum(each == reported[at] for each in self.transcript[:-1])
                if sum(each == reported[at] for each in reported[:at]) <= earlier:
                    return at + 1
        known = len(self._reported)  # for an agent that rewords the user's messages, or leaves them out
        if known >= len(reported) or reported[:known] != self._reported:
            return 0
        if reported[known]["role"] == "user":
            return known + 1
        has_answered = known and reported[known - 1]["role"] == "assistant" and "tool_calls" not in reported[known - 1]
        return known if has_answered else 0

    def _details(self) -> Details:
        details = details_of(self.transcript)
        read, written, _ = _total(self.user_usage)
        return details._replace(
            tool_calls=details.tool_calls if self._reported and not self._untold else None,
            user_input_tokens=read,
            user_output_tokens=written,
            user_cost=self._price.of(read, written) if self._price else None,
            latency_ms=round(self.agent_s * 1000, 3),
        )

    def answer(self) -> Answer:
        """The output is the agent's last."""
        return Answer(self._output, None, None, None, *_total(self.agent_usage), self._details().packed())

    def broken_by(self, error: CallError) -> CallError:
        """The error, with the turns before it and what they cost."""
        read, written, error.cost = _total(self.agent_usage)
        error.tokens = read, written
        if error.kind in ("transcript_too_large", "bad_transcript"):
            self.transcript = []
        error.details = self._details()._replace(latency_ms=None).packed()
        return error


def _total(usage: Sequence[Usage]) -> Usage:
    """A sum that lacks one of its turns is not known."""
    totals: list[Any] = [None if None in amounts else sum(amounts) for amounts in zip(*usage)] or [None] * 3
    return totals[0], totals[1], totals[2]
