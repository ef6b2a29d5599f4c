"""Implements `system.conversation`, which plays each case as a conversation with a scripted or simulated user."""

import math
import string
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from sevenlink.calls.pacing import Spacing
from sevenlink.calls.replay import SIMULATED_USER
from sevenlink.calls.retries import classify
from sevenlink.calls.stage import Answer, CallError, Details, Stage, timed_out
from sevenlink.calls.tap import clock, speaking
from sevenlink.core import limits
from sevenlink.core.display import clip, count
from sevenlink.core.model import Model, Price
from sevenlink.core.transcript import Transcript
from sevenlink.core.values import ABSENT, as_text, dumps, loads, lookup, total_if_known
from sevenlink.errors import ConfigError
from sevenlink.readers.parts import json_within
from sevenlink.records.record import Record
from sevenlink.systems.base import SystemContext, Turn
from sevenlink.systems.chat import ChatSystem
from sevenlink.systems.prompts import Prompt
from sevenlink.systems.results import details_of
from sevenlink.usercode.code import together

Usage = tuple[int | None, int | None, float | None]  # input tokens, output tokens and cost

_SIMULATED_TURNS = 10
_VERSION = 3  # raise it when the same replies give another transcript, so that stored ones are not reused

_ROLE = (
    "You play a user who is talking to an assistant. The first message describes you and what you want. "
    "Write only what that user says, one message at a time."
)
_GREETING = {"role": "user", "content": "Hello. How can I help you?"}


class SimulatedUser(ChatSystem):
    """A chat model that plays the user in a conversation with the system under test.

    `system` and `prompt` tell the model whom to play. If there is no `prompt` and `system` does not use the case's
    input, that input is sent as the prompt.
    """

    stop: str = Field(default="###STOP###", pattern=r"\S")
    """A message that holds this text is the last. Any words beside it are still sent. The model is told of it."""

    @model_validator(mode="after")
    def _only_talks(self) -> Self:
        if self.messages or self.tools or self.response_schema:
            raise ValueError("a simulated user takes no `messages`, `tools` or `response_schema`")
        return self

    def stage(self, context: SystemContext) -> tuple[Stage, list[dict[str, Any]]]:
        """Return a stage that writes the simulated user's next message, and a list of messages to start its history.

        If there is no `prompt` and the `system` template does not use the case's input, that input becomes the prompt.
        With a prompt, the list is empty. Without one, the list holds a greeting from the agent for the model to answer.

        An instruction to end with the `stop` text is added to the system message, unless a template contains that text.
        """
        system = (context.project.read(self.system_file) if self.system_file else self.system) or _ROLE
        prompt = context.project.read(self.prompt_file) if self.prompt_file else self.prompt
        templates = Prompt(context.project, system, [], prompt)
        if templates.uses("attach"):
            raise ConfigError("bad_template", "a simulated user's prompt cannot use `attach`")
        if not prompt and not templates.uses("input"):
            prompt = "{{ input }}"
        if self.stop not in f"{system} {prompt}":
            system += f"\nWhen the conversation is over, write only {{% raw %}}{self.stop}{{% endraw %}}"
        chat = self.model_copy(update={"system": system, "prompt": prompt, "system_file": None, "prompt_file": None})
        return chat.stages(context)["system"], [] if prompt else [_GREETING]

    def view_of(self, spoken: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the conversation as the simulating model sees it, with the user and assistant roles swapped.

        The model sees no tool calls, and reads "(no reply)" where the agent said nothing.
        """
        seen: list[dict[str, Any]] = []
        for message, following in zip(spoken, [*spoken[1:], None]):
            is_own = message["role"] == "user"
            seen.append({"role": "assistant" if is_own else "user", "content": message["content"]})
            if is_own and (following is None or following["role"] == "user"):
                seen.append({"role": "user", "content": "(no reply)"})
        return seen

    def message(self, answer: Answer, *, is_first: bool) -> tuple[str, bool]:
        """Return the text to send to the agent, which may be empty, and whether the conversation ends after it.

        `answer` is the simulating model's reply. Words beside the `stop` text are still sent, because a last "Yes." may
        make the agent call a tool. Raise a CallError if the reply is empty, or if the first one already says to stop.
        """
        text = as_text(loads(answer.text or '""')).strip()
        if not text:
            raise CallError("empty_reply", "its message is empty")
        if self.stop in text and is_first:
            raise CallError("no_turn", f"it wrote {self.stop} before the agent was asked anything")
        if self.stop not in text:
            return text, False
        words = text.replace(self.stop, "").strip()
        return words if words.strip(string.punctuation + string.whitespace) else "", True


class Dialogue:
    """The state of one running conversation: its transcript, and the tokens and cost of each side."""

    def __init__(self, simulator_price: Price | None) -> None:
        self.spoken: list[dict[str, Any]] = []  # what the user and the agent said to each other
        self.transcript: Transcript = []
        self.agent_usage: list[Usage] = []
        self.user_usage: list[Usage] = []
        self.agent_s = 0.0
        self._price, self._output = simulator_price, "null"
        self._reported: Transcript = []  # the messages that the agent gave last
        self._unreported: Transcript = []  # user messages whose turn the agent has not reported

    def user_says(self, message: Any) -> None:
        self.spoken.append({"role": "user", "content": message})
        self.transcript.append({"role": "user", "content": as_text(message)})

    def agent_says(self, answer: Answer) -> None:
        """Add the agent's answer for one turn to the transcript, with any new messages that the agent reported.

        The agent's reply is also added to `spoken`, the history that both sides see in later turns. If the output is
        text, the reply is that text. If the output is something else, such as an object, the reply is the last
        assistant text that the agent reported in this turn. Without such a text, the reply is the output as JSON.

        Raise a CallError if the transcript grows past its limit.
        """
        self._output = answer.text or "null"
        said = "" if self._output == "null" else as_text(loads(self._output))
        new: Transcript = []
        if (messages := Details.unpacked(answer.details).messages) is None:
            self._unreported.append(self.transcript[-1])
        elif reported := loads(messages):
            start = self._start_of_turn(reported)
            self._unreported = [each for each in self._unreported if each not in reported[: max(start - 1, 0)]]
            self.transcript[-1:-1] = self._unseen(reported[:start])
            new, self._reported = reported[start:], reported
        replies = [each["content"] for each in new if each["role"] == "assistant" and each["content"]]
        if not new or (said and not replies and new[-1]["role"] != "assistant"):
            new.append({"role": "assistant", "content": said})
        self.transcript += new
        is_text = self._output.startswith('"')
        reply = replies[-1] if replies and not is_text else said
        if reply:
            self.spoken.append({"role": "assistant", "content": reply})
        self._details()  # refuses a transcript that has outgrown its limit

    def _unseen(self, earlier: Transcript) -> Transcript:
        """Return the tool calls and tool results in `earlier` that the transcript still lacks.

        `earlier` is the part of the agent's own list of messages that comes before its answer to this turn. The first
        time that the agent reports messages, any system messages that the transcript lacks are returned too.
        """
        roles = ("tool",) if self._reported else ("tool", "system")
        candidates = [each for each in earlier if each["role"] in roles or "tool_calls" in each]
        seen = set(map(dumps, self.transcript)) if candidates else set()
        return [each for each in candidates if dumps(each) not in seen]

    def _start_of_turn(self, reported: Transcript) -> int:
        """Return the index in `reported` at which the agent's answer to the user's latest message begins.

        `reported` is the agent's own list of messages. It may cover only this turn, or the whole conversation. If the
        start cannot be found, return 0. All messages then count as new, so no tool call is lost.
        """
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
            tool_calls=details.tool_calls if self._reported and not self._unreported else None,
            user_input_tokens=read,
            user_output_tokens=written,
            user_cost=self._price.of(read, written) if self._price else None,
            latency_ms=round(self.agent_s * 1000, 3),
        )

    def answer(self) -> Answer:
        """Return the answer for the whole conversation: the agent's last output, its total usage and the transcript."""
        return Answer(self._output, None, None, None, *_total(self.agent_usage), self._details().packed())

    def broken_by(self, error: CallError) -> CallError:
        """Return the error that ended the conversation, with the transcript, tokens and cost so far attached.

        The transcript is left out if it is the cause of the error.
        """
        read, written, error.cost = _total(self.agent_usage)
        error.tokens = read, written
        if error.kind in ("transcript_too_large", "bad_transcript"):
            self.transcript = []
        error.details = self._details()._replace(latency_ms=None).packed()
        return error


def _total(usage: Sequence[Usage]) -> Usage:
    """Sum the input tokens, output tokens and cost over turns. A total is None if any turn lacks that amount."""
    read, written, cost = (total_if_known([turn[at] for turn in usage]) for at in range(3))
    return read, written, cost


class Conversation(Model):
    turns: str | None = None
    """The path in the input of a list of the user's messages; `.` where the input is that list."""
    user: SimulatedUser | None = None
    """A model that plays the user."""
    max_turns: int | None = Field(default=None, ge=1, le=limits.CONVERSATION_TURNS)
    """The conversation ends after this many of the user's messages. The default is 10, or the whole of a script."""

    @model_validator(mode="after")
    def _one_user(self) -> Self:
        if (self.turns is None) == (self.user is None):
            raise ValueError("give exactly one of turns, user")
        return self

    @property
    def simulated_turns(self) -> int | None:
        """Return the most messages that a simulated user may send, or None if the user is scripted."""
        return (self.max_turns or _SIMULATED_TURNS) if self.user else None

    def script(self, given: Any) -> list[Any]:
        """Return the user's scripted messages from a case's input, up to `max_turns`.

        Raise a CallError if the input has no list of user messages at the path `turns`, or too long a list.
        """
        found = self._listed(given)
        if not isinstance(found, list) or not found:
            lack = "is absent" if found is ABSENT else "is not a list of messages"
            raise CallError("bad_turns", f"the input's {self.turns!r} (conversation.turns) {lack}")
        messages = [_users_words(each) for each in found[: self.max_turns]]
        if len(messages) > limits.CONVERSATION_TURNS:
            raise CallError("bad_turns", f"the script is over the limit of {limits.CONVERSATION_TURNS} turns")
        return messages

    def check_scripts(self, cases: Record) -> list[str]:
        """Raise a ConfigError if any case lacks a valid script of user messages.

        Return a list with one warning if `max_turns` shortens some scripts, and otherwise an empty list.
        """
        cut = 0
        for case_id, given in cases.rows("case_id", "input") if self.turns is not None else ():
            try:
                value = loads(given)
                cut += len(self.script(value)) < len(self._listed(value))
            except CallError as error:
                raise ConfigError(error.kind, f"case {clip(case_id, 60)!r}: {error}") from None
        return [f"max_turns ({self.max_turns}) leaves out the later turns of {count(cut, 'script')}."] if cut else []

    def _listed(self, given: Any) -> Any:
        return json_within(lookup(given, (self.turns or "").strip(".")))

    def around(self, stage: Stage, context: SystemContext) -> Stage:
        """Wrap a stage that answers one turn into a stage that plays a whole conversation.

        The new stage's time-out and rate limit apply to each turn, not to the conversation. Its fingerprint also covers
        the conversation's settings and the simulated user.
        """
        deadlines: dict[int, float] = {}
        agent, user = _Speaker(stage, deadlines), self.user
        users_stage, opening = user.stage(context) if user else (None, [])
        simulator = _Speaker(users_stage, deadlines) if users_stage else None

        def simulated(job: tuple[str, ...], session: str, dialogue: Dialogue) -> Iterator[str]:
            assert simulator and user and self.simulated_turns
            for number in range(self.simulated_turns):
                try:
                    turn = Turn(session, None, [*opening, *user.view_of(dialogue.spoken)])
                    with speaking(SIMULATED_USER):
                        answer, _ = simulator.say(job, turn, dialogue.user_usage)
                    message, is_last = user.message(answer, is_first=number == 0)
                except CallError as error:
                    error.kind, error.args = f"simulator_{error.kind}", (f"the simulated user: {error}",)
                    raise
                if message:
                    yield message
                if is_last:
                    return

        def call(*job: str) -> Answer:
            session, dialogue = uuid.uuid4().hex, Dialogue(user.price if user else None)
            try:
                for message in simulated(job, session, dialogue) if user else self.script(loads(job[0])):
                    dialogue.user_says(message)
                    turn = Turn(session, *loads(dumps([message, dialogue.spoken])))  # copies, which it may change
                    answer, elapsed = agent.say(job, turn, dialogue.agent_usage)
                    dialogue.agent_s += elapsed
                    dialogue.agent_says(answer)
                return dialogue.answer()
            except CallError as error:
                raise dialogue.broken_by(error) from None
            finally:
                deadlines[threading.get_ident()] = math.inf

        def close() -> None:
            for speaker in filter(None, (agent, simulator)):
                if speaker.stage.close:
                    speaker.stage.close()

        parts = {f"setting conversation.{name}": value for name, value in self.settings(exclude={"user"}).items()}
        parts["the joining of turns"] = _VERSION
        if simulator and user:
            parts |= {f"the simulated user's {name}": value for name, value in simulator.stage.parts.items()}
            parts["the simulated user's price"] = user.price and user.price.settings()  # its cost is cached too
        code = together(stage.code, users_stage.code if users_stage else None)
        return replace(
            stage,
            call=call,
            code=code,
            parts=stage.parts | parts,
            requests_per_minute=None,
            close=close,
            deadlines=deadlines,
        )


def _users_words(turn: Any) -> Any:
    if not isinstance(turn, dict) or "role" not in turn:
        return turn
    if turn["role"] != "user" or "content" not in turn:
        raise CallError("bad_turns", f"a script holds the user's messages alone, not {as_text(turn['role'])[:40]}'s")
    return turn["content"]


class _Speaker:
    """Makes the calls of one side, the agent or the simulated user, with a time-out and a rate limit for each turn."""

    def __init__(self, stage: Stage, deadlines: dict[int, float]) -> None:
        self.stage, self._deadlines = stage, deadlines
        self._spacing = Spacing(stage.requests_per_minute)

    def say(self, job: tuple[str, ...], turn: Turn, usage: list[Usage]) -> tuple[Answer, float]:
        """Make one turn's call, and return the answer and the seconds taken. Raise a CallError if it fails.

        `job` has the case's arguments. The turn's tokens and cost are appended to `usage`, as are the tokens of a
        failed call.
        """
        me, timeout_s = threading.get_ident(), self.stage.timeout_s or math.inf
        self._deadlines[me] = math.inf
        self._spacing.wait_turn()
        started = clock()
        self._deadlines[me] = time.monotonic() + timeout_s
        try:
            answer = self.stage.call(*job, turn)
        except BaseException as raised:  # sys.exit() in a turn costs that case only
            error = classify(raised)
            if any(error.tokens):
                usage.append((*error.tokens, None))
            raise error from None
        usage.append((answer.input_tokens, answer.output_tokens, answer.cost))
        if (elapsed := clock() - started) >= timeout_s:
            raise timed_out(timeout_s)
        return answer, elapsed
