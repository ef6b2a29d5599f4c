"""Says what a model's finish reason means, and reads its counts of tokens."""

from typing import Any, Literal

from sevenlink.core.values import as_text

Ending = Literal["complete", "truncated", "filtered", "interrupted"]
Tokens = tuple[int | None, int | None]

# Gateways pass on the words of the provider behind them, so one list serves all forms.
# tests/unit/test_provider_replies.py has the source of each.
_ENDINGS: dict[Ending, str] = {
    "complete": "stop tool_calls tool_call function_call end_turn stop_sequence tool_use eos eos_token "
    "complete completed",
    "truncated": "length max_tokens max_output_tokens model_length model_context_window_exceeded repetition",
    "filtered": "content_filter content_filtered refusal safety recitation blocklist prohibited_content spii "
    "sensitive guardrail_intervened image_safety image_prohibited_content image_recitation model_armor",
    "interrupted": "error abort aborted insufficient_system_resource pause_turn compaction network_error failed "
    "incomplete cancelled server_timeout schema_enforcement_failed malformed_function_call malformed_response "
    "unexpected_tool_call too_many_tool_calls missing_thought_signature continuation",
}
_MEANING = {word: meaning for meaning, words in _ENDINGS.items() for word in words.split()}


def meaning_of(stated: Any) -> Ending | None:
    """Return what a finish reason means, or None if it is unknown. Gemini may add a detail after a colon."""
    return _MEANING.get(as_text(stated).partition(":")[0].strip().lower().replace("-", "_"))


def _count(usage: Any, *names: str) -> int | None:
    found = [usage.get(name) for name in names] if isinstance(usage, dict) else []
    counts = [int(each) for each in found if isinstance(each, int | float) and 0 <= each < 2**53]
    return sum(counts) if counts else None


def tokens_of(usage: Any) -> Tokens:
    """Return the input and output tokens of any provider's usage, with cached input and reasoning included.

    OpenAI counts reasoning within the output. Gemini and xAI count it separately, and bill it as output.
    """
    read = _count(
        usage,
        *("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
        *("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "promptTokens"),
        *("promptTokenCount", "toolUsePromptTokenCount", "prompt_token_count", "tool_use_prompt_token_count"),
    )
    written = _count(
        usage,
        *("output_tokens", "outputTokens", "completionTokens"),
        *("candidatesTokenCount", "thoughtsTokenCount", "candidates_token_count", "thoughts_token_count"),
    )
    if _count(usage, "prompt_tokens", "completion_tokens") is not None:  # gateways may give both spellings
        read, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    total = _count(usage, "total_tokens", "totalTokens", "totalTokenCount", "total_token_count")
    if read is not None and total is not None and total - read > (written or 0):
        return read, total - read
    reasoning = _count(usage.get("completion_tokens_details"), "reasoning_tokens") if written is not None else None
    return read, (written or 0) + reasoning if reasoning and reasoning > (written or 0) else written


def total_tokens(counts: list[Tokens]) -> Tokens:
    """Sum the tokens of several replies. A total is None if any reply lacks its count."""
    sides: list[Any] = list(zip(*counts)) or [(None,), (None,)]
    read, written = (None if None in side else sum(side) for side in sides)
    return read, written
