"""Parse a model's reply in the OpenAI or the Anthropic format.

A reply is scored only if its finish reason is known to mean that it is complete.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from sevenlink.calls.stage import CallError
from sevenlink.core.values import as_text, clip

Json = dict[str, Any]
Tokens = tuple[int | None, int | None]

# Gateways pass on the words of the provider behind them, so one list serves both protocols.
# tests/unit/test_provider_replies.py has the source of each.
_ENDINGS = {
    "whole": "stop tool_calls function_call end_turn stop_sequence tool_use eos eos_token complete",
    "truncated": "length max_tokens model_length model_context_window_exceeded repetition",
    "filtered": "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii "
    "sensitive guardrail_intervened",
    "interrupted": "error abort aborted insufficient_system_resource pause_turn compaction network_error "
    "malformed_function_call",
}
_MEANING = {word: meaning for meaning, words in _ENDINGS.items() for word in words.split()}
_FENCE = re.compile(r"\A```(json)?|```\Z", re.IGNORECASE)


class Completion(NamedTuple):
    """A model's reply, in the same form for every provider."""

    text: str | None
    tool_calls: list[Json]
    truncated: bool
    refused: bool  # by the model, in words; a filter's refusal is an error
    tokens: Tokens
    reasoning: str | None = None  # what the provider sent in a field of its own

    def fault(self) -> CallError:
        """Return the error that explains why this reply is not complete text: it is cut off, refused or empty."""
        if self.truncated:
            kind, message = "truncated", "the reply was cut off by the token limit; raise `max_tokens`"
        elif self.refused:
            kind, message = "refused", f"the model refused{f': {self.text}' if self.text else ''}"
        else:
            kind, message = "empty_reply", "the reply has no text; if reasoning used up the limit, raise `max_tokens`"
        return CallError(kind, message, tokens=self.tokens)


def _word(ending: Any) -> str:
    """Return a finish reason in lower case, without the detail that Gemini adds after a colon."""
    return as_text(ending).partition(":")[0].strip().lower()


def is_truncated(ending: Any, tokens: Tokens, accepted: Collection[str | None] = ()) -> bool:
    """Return whether the finish reason `ending` says that the token limit cut the reply off.

    A CallError is raised if the reply was filtered or interrupted, or if the reason is unknown and not in `accepted`.
    """
    meaning, shown = _MEANING.get(_word(ending)), clip(as_text(ending), 60)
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


def _count(usage: Any, *names: str) -> int | None:
    found = [usage.get(name) for name in names] if isinstance(usage, dict) else []
    counts = [int(each) for each in found if isinstance(each, int | float) and 0 <= each < 2**53]
    return sum(counts) if counts else None


def openai_tokens(usage: Any) -> Tokens:
    """Return the input and output token counts of an OpenAI-style `usage` object, with reasoning counted as output.

    OpenAI includes reasoning in `completion_tokens`. Gemini and xAI count it separately, and bill it as output.
    """
    read, written, total = (_count(usage, f"{name}_tokens") for name in ("prompt", "completion", "total"))
    if read is not None and total is not None and total - read > (written or 0):
        return read, total - read
    reasoning = _count(usage.get("completion_tokens_details"), "reasoning_tokens") if written is not None else None
    return read, (written or 0) + reasoning if reasoning and reasoning > (written or 0) else written


def anthropic_tokens(usage: Any) -> Tokens:
    read = _count(usage, "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
    return read, _count(usage, "output_tokens")


def block_text(blocks: list[Json], kind: str = "text") -> str | None:
    """Join the text of all content blocks of one kind, or return None if there is no such block.

    Mistral nests further blocks inside `thinking` blocks, so nested blocks are read too.
    """
    found = [block.get(kind, "") for block in blocks if block["type"] == kind]
    return "".join(each if isinstance(each, str) else block_text(each) or "" for each in found) if found else None


def _tool_call(call: Json) -> Json:
    if call.get("type") == "custom":  # its input is free text
        return {"name": call["custom"]["name"], "arguments": call["custom"]["input"]}
    return {"name": call["function"]["name"], "arguments": json_or_text(call["function"].get("arguments", {}))}


def openai_completion(reply: Json, accepted: Collection[str | None] = ()) -> Completion:
    choice, tokens = reply["choices"][0], openai_tokens(reply.get("usage"))
    ending = choice.get("finish_reason", "stop")  # some servers never state one; null says that it is not finished
    truncated = is_truncated(ending, tokens, accepted)
    native = choice.get("native_finish_reason")
    if _word(native) in _MEANING:  # OpenRouter may report any of these reasons as `stop`
        truncated |= is_truncated(native, tokens)
    message = choice["message"]
    text, refusal = message.get("content"), message.get("refusal")
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    if not isinstance(text, str | None):
        refusal, reasoning = refusal or block_text(text, "refusal"), reasoning or block_text(text, "thinking")
        text = block_text(text)
    calls = message.get("tool_calls") or [{"function": each} for each in [message.get("function_call")] if each]
    return Completion(
        text=as_text(refusal) if refusal else text,
        tool_calls=[_tool_call(call) for call in calls],
        truncated=truncated,
        refused=bool(refusal),
        tokens=tokens,
        reasoning=as_text(reasoning) if reasoning else None,
    )


def anthropic_completion(reply: Json, accepted: Collection[str | None] = ()) -> Completion:
    blocks, tokens = reply["content"] or [], anthropic_tokens(reply.get("usage"))
    return Completion(
        text=block_text(blocks),
        tool_calls=[
            {"name": block["name"], "arguments": block["input"]} for block in blocks if block["type"] == "tool_use"
        ],
        truncated=is_truncated(reply.get("stop_reason", "end_turn"), tokens, accepted),
        refused=False,
        tokens=tokens,
        reasoning=block_text(blocks, "thinking") or None,
    )


def json_or_text(text: Any) -> Any:
    """Parse text that a model wrote as JSON, with or without a code fence. Other text is returned unchanged."""
    with suppress(ValueError, TypeError, AttributeError):
        return from_json(_FENCE.sub("", text.strip()), allow_inf_nan=False)
    return text
