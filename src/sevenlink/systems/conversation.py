"""`system.conversation`: one case is one conversation, with a scripted or a simulated user."""

import math
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from sevenlink.calls.pool import classify
from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core import limits
from sevenlink.core.model import Model
from sevenlink.core.values import ABSENT, as_text, clip, count, dumps, loads, lookup
from sevenlink.errors import ConfigError
from sevenlink.readers.messages import json_within
from sevenlink.records.record import Record
from sevenlink.systems.base import SystemContext, Turn
from sevenlink.systems.dialogue import Dialogue, Usage
from sevenlink.systems.simulated_user import SimulatedUser

_SIMULATED_TURNS = 10
_VERSION = 3  # raise it when the same replies give another transcript, so that stored ones are not reused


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
        """After how many messages a simulated user is cut off."""
        return (self.max_turns or _SIMULATED_TURNS) if self.user else None

    def script(self, given: Any) -> list[Any]:
        """The scripted messages of one input."""
        found = self._listed(given)
        if not isinstance(found, list) or not found:
            lack = "is absent" if found is ABSENT else "is not a list of messages"
            raise CallError("bad_turns", f"the input's {self.turns!r} (conversation.turns) {lack}")
        messages = [_users_words(each) for each in found[: self.max_turns]]
        if len(messages) > limits.CONVERSATION_TURNS:
            raise CallError("bad_turns", f"the script is over the limit of {limits.CONVERSATION_TURNS} turns")
        return messages

    def check_scripts(self, cases: Record) -> list[str]:
        """Refuse a script that cannot be played, and give the warnings about the others."""
        cut = 0
        for case_id, given in cases.rows("case_id", "input") if self.turns is not None else ():
            try:
                cut += len(self.script(value := loads(given))) < len(self._listed(value))
            except CallError as error:
                raise ConfigError(error.kind, f"case {clip(case_id, 60)!r}: {error}") from None
        return [f"max_turns ({self.max_turns}) leaves out the later turns of {count(cut, 'script')}."] if cut else []

    def _listed(self, given: Any) -> Any:
        return json_within(lookup(given, (self.turns or "").strip(".")))

    def around(self, stage: Stage, context: SystemContext) -> Stage:
        """A stage whose call is a whole conversation, from one whose call is a turn."""
        deadlines: dict[int, float] = {}
        agent, user = _Speaker(stage, deadlines), self.user
        users_stage, opening = user.stage(context) if user else (None, [])
        simulator = _Speaker(users_stage, deadlines) if users_stage else None

        def simulated(job: tuple[str, ...], session: str, dialogue: Dialogue) -> Iterator[str]:
            assert simulator and user and self.simulated_turns
            for number in range(self.simulated_turns):
                try:
                    turn = Turn(session, None, [*opening, *user.view_of(dialogue.spoken)])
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
        return replace(
            stage, call=call, parts=stage.parts | parts, requests_per_minute=None, close=close, deadlines=deadlines
        )


def _users_words(turn: Any) -> Any:
    if not isinstance(turn, dict) or "role" not in turn:
        return turn
    if turn["role"] != "user" or "content" not in turn:
        raise CallError("bad_turns", f"a script holds the user's messages alone, not {as_text(turn['role'])[:40]}'s")
    return turn["content"]


class _Speaker:
    """One side of every conversation. Its time-out and its pace hold for each turn."""

    def __init__(self, stage: Stage, deadlines: dict[int, float]) -> None:
        self.stage, self._deadlines = stage, deadlines
        self._lock, self._next_start = threading.Lock(), 0.0

    def say(self, job: tuple[str, ...], turn: Turn, usage: list[Usage]) -> tuple[Answer, float]:
        """Its answer and the seconds that it took. What it was paid is added to `usage`."""
        me, timeout_s = threading.get_ident(), self.stage.timeout_s or math.inf
        self._deadlines[me] = math.inf
        self._wait_turn()
        started = time.monotonic()
        self._deadlines[me] = started + timeout_s
        try:
            answer = self.stage.call(*job, turn)
        except BaseException as raised:  # sys.exit() in a turn costs that case only
            error = classify(raised)
            if any(error.tokens):
                usage.append((*error.tokens, None))
            raise error from None
        usage.append((answer.input_tokens, answer.output_tokens, answer.cost))
        if (elapsed := time.monotonic() - started) >= timeout_s:
            raise CallError("timeout", f"no answer within {timeout_s:g} s")
        return answer, elapsed

    def _wait_turn(self) -> None:
        if rate := self.stage.requests_per_minute:
            with self._lock:
                start = max(time.monotonic(), self._next_start)
                self._next_start = start + 60 / rate
            time.sleep(max(start - time.monotonic(), 0))
