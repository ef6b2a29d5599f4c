"""A model that plays the user of a conversation."""

import string
from typing import Any

from pydantic import Field

from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.values import as_text, loads
from sevenlink.systems.base import SystemContext
from sevenlink.systems.chat import ChatSystem, variables_in

_ROLE = (
    "You play a user who is talking to an assistant. The first message describes you and what you want. "
    "Write only what that user says, one message at a time."
)
_GREETING = {"role": "user", "content": "Hello. How can I help you?"}


class SimulatedUser(ChatSystem):
    """Its brief is `prompt`, or a `system` message that uses the input, or else the input itself."""

    stop: str = Field(default="###STOP###", pattern=r"\S")
    """A message that holds this text is the last. Any words beside it are still sent. The model is told of it."""

    def stage(self, context: SystemContext) -> tuple[Stage, list[dict[str, Any]]]:
        """A stage whose call gives the user's next message, and what it is told before the agent's first reply."""
        system = (context.project.read(self.system_file) if self.system_file else self.system) or _ROLE
        prompt = context.project.read(self.prompt_file) if self.prompt_file else self.prompt
        if not prompt and "input" not in variables_in("system", system):
            prompt = "{{ input }}"
        if self.stop not in f"{system} {prompt}":
            system += f"\nWhen the conversation is over, write only {{% raw %}}{self.stop}{{% endraw %}}"
        chat = self.model_copy(update={"system": system, "prompt": prompt, "system_file": None, "prompt_file": None})
        return chat.stages(context)["system"], [] if prompt else [_GREETING]

    def view_of(self, spoken: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """To the model, the agent is the user. It sees no tool call, and an agent's silence is spelt out."""
        seen: list[dict[str, Any]] = []
        for message, following in zip(spoken, [*spoken[1:], None]):
            is_own = message["role"] == "user"
            seen.append({"role": "assistant" if is_own else "user", "content": message["content"]})
            if is_own and (following is None or following["role"] == "user"):
                seen.append({"role": "user", "content": "(no reply)"})
        return seen

    def message(self, answer: Answer, *, is_first: bool) -> tuple[str, bool]:
        """What the agent is told, if anything, and whether that is the end. "Yes." beside `stop` may set off a tool."""
        if not (text := as_text(loads(answer.text or '""')).strip()):
            raise CallError("empty_reply", "its message is empty")
        if self.stop in text and is_first:
            raise CallError("no_turn", f"it wrote {self.stop} before the agent was asked anything")
        if self.stop not in text:
            return text, False
        words = text.replace(self.stop, "").strip()
        return words if words.strip(string.punctuation + string.whitespace) else "", True
