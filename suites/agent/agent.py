"""A travel desk's agent: it remembers each session, and calls tools. Rules stand in for its model."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

LOOKS_UP_FIRST = True  # set it to False, and the agent cancels bookings that it has not looked at

Message = dict[str, Any]


def look_up_booking(booking: str) -> dict[str, Any]:
    return {"booking": booking, "refundable": not booking.endswith(("0", "5"))}


def cancel_booking(booking: str) -> dict[str, Any]:
    return {"booking": booking, "status": "cancelled"}


TOOLS = {"look_up_booking": look_up_booking, "cancel_booking": cancel_booking}


@dataclass
class Session:
    wants_to_cancel: bool = False
    booking: str | None = None
    has_offered: bool = False
    messages: list[Message] = field(default_factory=list)  # in OpenAI's chat form

    def answer(self, message: str) -> tuple[str, list[Message]]:
        """Return the agent's reply to a user's message, and all the messages that this turn added."""
        start = len(self.messages)
        reply = self._decide(message)
        self.messages.append({"role": "assistant", "content": reply})
        return reply, self.messages[start:]

    def _decide(self, message: str) -> str:
        self.wants_to_cancel |= "cancel" in message.lower()
        if found := re.search(r"\bB\d+\b", message):
            self.booking = found[0]
        if self.booking is None:
            return "What is your booking number?"
        if self.has_offered:
            if not message.lower().startswith("yes"):
                return f"{self.booking} is kept."
            self._call("cancel_booking")
            return f"{self.booking} is cancelled."
        if not self.wants_to_cancel:
            self._call("look_up_booking")
            return f"{self.booking} is confirmed."
        if LOOKS_UP_FIRST and not self._call("look_up_booking")["refundable"]:
            return f"{self.booking} is not refundable."
        self.has_offered = True
        return f"Shall I cancel {self.booking}?"

    def _call(self, tool: str) -> dict[str, Any]:
        call_id, arguments = f"call_{len(self.messages)}", {"booking": self.booking or ""}
        result = TOOLS[tool](**arguments)
        call = {"id": call_id, "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
        self.messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)})
        return result
