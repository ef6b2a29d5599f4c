"""Turns a model's reply into a `Completion` for a chat system or a judge, or into an error if it is incomplete.

A finish reason that is not known to mean a complete reply is an error. A reply that the token limit cut off is only
marked as `truncated`, and the caller decides whether to use it.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from sevenlink.calls.stage import CallError
from sevenlink.core.display import clip
from sevenlink.core.transcript import Message, tool_calls
from sevenlink.core.values import as_text, lookup
from sevenlink.readers.bodies import Tokens, meaning_of, read_body

Json = dict[str, Any]

_FENCE = re.compile(r"\A```(json)?|```\Z", re.IGNORECASE)


class Completion(NamedTuple):
    """A model's reply, in the same form for every provider."""

    text: str | None
    tool_calls: list[Json]
    truncated: bool
    refused: bool  # by the model, in words; a filter's refusal is an error
    tokens: Tokens
    reasoning: str | None = None  # what the provider sent in a field of its own
    messages: Sequence[Message] = ()  # with the calls that the provider ran itself

    def fault(self) -> CallError:
        """Return the error that explains why this reply is not complete text: it is cut off, refused or empty."""
        if self.truncated:
            kind, message = "truncated", "the reply was cut off by the token limit; raise `max_tokens`"
        elif self.refused:
            kind, message = "refused", f"the model refused{f': {self.text}' if self.text else ''}"
        else:
            kind, message = "empty_reply", "the reply has no text; if reasoning used up the limit, raise `max_tokens`"
        return CallError(kind, message, tokens=self.tokens)


def is_truncated(ending: Any, tokens: Tokens, accepted: Collection[str | None] = ()) -> bool:
    """Return whether the finish reason `ending` says that the token limit cut the reply off.

    Raise a CallError if the reply was filtered or interrupted, or if the reason is unknown and not in `accepted`. The
    error carries `tokens`, the reply's usage, and is retryable unless the reply was filtered.
    """
    meaning, shown = meaning_of(ending), clip(as_text(ending), 60)
    if meaning == "filtered":
        raise CallError("refused", f"the provider's content filter refused or cut the reply ({shown})", tokens=tokens)
    if meaning == "interrupted":
        raise CallError("interrupted", f"the provider interrupted the reply ({shown})", retryable=True, tokens=tokens)
    if meaning is None and ending not in accepted:
        message = (
            f"the reply's ending is {shown or 'empty'}, which is not known to be whole. "
            "If this server ends whole replies so, list it under `accept_endings`"
        )
        raise CallError("interrupted", message, retryable=True, tokens=tokens)
    return meaning == "truncated"


def block_text(blocks: list[Json], kind: str = "text") -> str | None:
    """Join the text of all content blocks of one kind, or return None if there is no such block.

    Mistral nests further blocks inside `thinking` blocks, so nested blocks are read too.
    """
    found = [block.get(kind, "") for block in blocks if block["type"] == kind]
    return "".join(each if isinstance(each, str) else block_text(each) or "" for each in found) if found else None


def read_completion(body: Json, form: str | None, accepted: Collection[str | None]) -> Completion:
    """Convert the JSON body of a model's reply into a `Completion`.

    `form` names the API whose format the body must have, or is None to accept any known format. Raise LookupError if it
    has another. Raise a CallError if the reply was filtered or interrupted, or has an unknown finish reason that
    `accepted` does not list. A reply that the token limit cut off is returned, marked as `truncated`. The result's
    `tool_calls` leave out those that the provider has run itself.
    """
    try:
        reply = read_body(body, form)
    except ValueError as error:
        raise LookupError(error) from None
    calls = [call for each in reply.messages for call in each.get("tool_calls", ())]
    said = body["output"] if reply.form == "openai_responses" else [lookup(body, "choices.0.message")]
    return Completion(
        text=reply.text,
        # The provider has run the calls that have a result, so they are no part of the output.
        tool_calls=[
            {"name": call["name"], "arguments": json_or_text(call["arguments"])}
            for call, paired in zip(calls, tool_calls(reply.messages))
            if not (paired.result or paired.hosted)
        ],
        truncated=is_truncated(reply.stated_ending, reply.tokens, accepted),
        refused=any(map(_is_refusal, said)),
        tokens=reply.tokens,
        reasoning="".join(each.get("reasoning", "") for each in reply.messages) or None,
        messages=reply.messages,
    )


def _is_refusal(said: Any) -> bool:
    holders = [said, *said["content"]] if isinstance(lookup(said, "content"), list) else [said]
    return any(isinstance(each, dict) and each.get("refusal") for each in holders)


def json_or_text(text: Any) -> Any:
    """Parse text that a model wrote as JSON, with or without a code fence. Other text is returned unchanged."""
    with suppress(ValueError, TypeError, AttributeError):
        return from_json(_FENCE.sub("", text.strip()), allow_inf_nan=False)
    return text
