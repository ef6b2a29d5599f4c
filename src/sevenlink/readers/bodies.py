"""Reads a model's whole reply in the form of any provider: its messages, tool calls, finish reason and tokens."""

from typing import Any, Literal, NamedTuple

from sevenlink.core.display import clip
from sevenlink.core.transcript import Transcript, unfit
from sevenlink.core.values import ABSENT, as_text, lookup, total_if_known
from sevenlink.readers.messages import ABOUT, CALL_NOT_SHOWN, ends_in_a_call, read_messages
from sevenlink.readers.parts import Json, first, read_part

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

# A reply's counters of hosted calls, and the tool that each counts.
_COUNTERS = {
    "usage.server_tool_use.web_search_requests": "web_search",
    "usage.server_tool_use.web_fetch_requests": "web_fetch",
    "tool_usage.web_search.num_requests": "web_search",
    "tool_usage.image_gen.total_tokens": "image_generation",
}


def meaning_of(stated: Any) -> Ending | None:
    """Classify a provider's finish reason as complete, truncated, filtered or interrupted, or None if it is unknown.

    Any detail after a colon, which Gemini may add, is ignored.
    """
    return _MEANING.get(as_text(stated).partition(":")[0].strip().lower().replace("-", "_"))


def _count(usage: Any, *names: str) -> int | None:
    found = [usage.get(name) for name in names] if isinstance(usage, dict) else []
    counts = [int(each) for each in found if isinstance(each, int | float) and 0 <= each < 2**53]
    return sum(counts) if counts else None


def tokens_of(usage: Any) -> Tokens:
    """Return (input tokens, output tokens) from the `usage` object of any provider's reply, with None for no count.

    The input includes cached tokens, and the output includes reasoning tokens, even where the provider lists them
    separately, as Gemini and xAI do.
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
    """Sum the (input, output) token counts of replies. A total is None if a reply lacks it, or there is no reply."""
    return total_if_known([read for read, _ in counts]), total_if_known([written for _, written in counts])


class ModelReply(NamedTuple):
    """A model's reply, in the same form for every provider."""

    form: str
    messages: Transcript
    text: str | None  # the answer alone, without reasoning or arguments
    tokens: Tokens
    model: str | None
    id: str | None
    ending: Ending  # an unknown finish reason counts as interrupted
    stated_ending: Any


def form_of(body: Any) -> str | None:
    """Return the name of the provider's API whose form a reply has, such as "openai_chat", or None if none fits."""
    if not isinstance(body, dict):
        return None
    if isinstance(body.get("choices"), list) and isinstance(lookup(body, "choices.0.message"), dict):
        return "openai_chat"
    if isinstance(body.get("output"), list) and (body.get("object") == "response" or "status" in body):
        return "openai_responses"
    if isinstance(body.get("content"), list) and (body.get("type") == "message" or "stop_reason" in body):
        return "anthropic"
    if isinstance(lookup(body, "candidates.0"), dict):
        is_candidate = {"content", "finishReason", "finish_reason"} & body["candidates"][0].keys()
        return "gemini" if is_candidate else None
    if first(body, "promptFeedback", "prompt_feedback", "usageMetadata"):
        return "gemini"
    if "stopReason" in body and isinstance(lookup(body, "output.message"), dict):
        return "bedrock"
    if lookup(body, "data.0.embedding") is not ABSENT:
        return "openai_embeddings"
    return "gemini_embeddings" if {"embedding", "embeddings"} & body.keys() else None


def read_body(body: Any, form: str | None = None) -> ModelReply:
    """Convert the parsed JSON body of a model's reply to a `ModelReply`.

    `form` names the provider's API, and is detected if it is None. Raise ValueError if the body does not fit it. If the
    finish reason or the usage reports a tool call that the messages lack, a marker is added that makes them unfit for
    tool evaluators. Of several choices or candidates only the first is read, and a tool call in another adds that
    marker too. A body with an error or an unknown finish reason gets the ending "interrupted".
    """
    form = form or form_of(body)
    if form is None:
        raise ValueError(f"it is no reply of a model: {clip(as_text(body), 60)}")
    try:
        items, stated = _ITEMS_AND_ENDING[form](body)
        messages, text = read_messages(items), answer_text(items)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not in the form {form}: {error!r}") from None
    names = {call["name"] for each in messages for call in each.get("tool_calls", ())}
    counted = {name for path, name in _COUNTERS.items() if lookup(body, path) not in (ABSENT, None, 0)}
    if ends_in_a_call(stated) and not names:
        messages.insert(0, unfit(CALL_NOT_SHOWN))
    elif counted - names:
        messages.insert(0, unfit(f"the usage tells of a call of {min(counted - names)} that is not shown"))
    tokens = tokens_of(first(body, "usage", "usageMetadata", "usage_metadata"))
    if form.endswith("embeddings") and tokens[0] is not None:
        tokens = tokens[0], 0
    model = as_text(named) if (named := first(body, "model", "modelVersion", "model_version")) else None
    ending = "interrupted" if body.get("error") else meaning_of(stated) or "interrupted"
    return ModelReply(form, messages, text, tokens, model, reply_id_of(body), ending, stated)


def reply_id_of(body: Any) -> str | None:
    """Return the id that a provider gave to the reply with this parsed body, or None if the body states none."""
    stated = first(body, "id", "responseId", "response_id")
    return as_text(stated) if stated else None


def answer_text(items: list[Any]) -> str | None:
    """Return the text of the assistant's messages among `items`, joined, without reasoning. None means no text.

    `items` are messages in a provider's own form. A refusal in words counts as text.
    """
    texts = []
    for item in items:
        if isinstance(item, dict) and item.get("role") in ("assistant", "model"):
            content = item.get("refusal") or first(item, "content", "parts")
            parts = content if isinstance(content, list) else [] if content is None else [content]
            texts += [value for part in parts for kind, value in read_part(part) if kind == "text"]
    return "".join(texts) if texts else None


def _openai_chat(body: Json) -> tuple[list[Any], Any]:
    choice, *others = body["choices"]
    stated = choice.get("finish_reason", "stop")  # some servers never state one; null says that it is not finished
    native = choice.get("native_finish_reason")
    if meaning_of(native) not in (None, "complete") and meaning_of(stated) in (None, "complete"):
        stated = native  # OpenRouter may report any reason as `stop`
    said = choice["message"] | {"role": "assistant"}
    has_other_calls = any(first(each.get("message") or {}, "tool_calls", "function_call") for each in others)
    doubts = [unfit("another choice of the reply calls a tool")] if has_other_calls else []
    return [*doubts, said], stated


def _openai_responses(body: Json) -> tuple[list[Any], Any]:
    reason = (body.get("incomplete_details") or {}).get("reason")
    return body["output"], reason or body.get("status", "completed")


def _anthropic(body: Json) -> tuple[list[Any], Any]:
    return [{"role": "assistant", "content": body["content"] or []}], body.get("stop_reason", "end_turn")


def _bedrock(body: Json) -> tuple[list[Any], Any]:
    return [body["output"]["message"]], body["stopReason"]


def _gemini(body: Json) -> tuple[list[Any], Any]:
    if not body.get("candidates"):
        return [], "safety" if first(body, "promptFeedback", "prompt_feedback") else None
    candidate, *others = body["candidates"]
    # With automatic function calling, the SDK's response holds the calls that it made on the way.
    history = first(body, "automatic_function_calling_history", "automaticFunctionCallingHistory") or []
    kinds = [{kind for part in each.get("parts") or () for kind, _ in read_part(part)} for each in history]
    asked = max(
        (at for at, each in enumerate(history) if each.get("role") != "model" and "result" not in kinds[at]), default=-1
    )
    said = {"role": "model", "parts": (candidate.get("content") or {}).get("parts") or [], ABOUT: candidate}
    other_parts = (part for each in others for part in (each.get("content") or {}).get("parts") or ())
    has_other_calls = any(kind == "call" for part in other_parts for kind, _ in read_part(part))
    doubts = [unfit("another candidate of the reply calls a tool")] if has_other_calls else []
    items = [*doubts, *history[asked + 1 :], said]
    return items, first(candidate, "finishReason", "finish_reason")


def _embeddings(body: Json) -> tuple[list[Any], Any]:
    return [], "complete"


_ITEMS_AND_ENDING = {
    "openai_chat": _openai_chat,
    "openai_responses": _openai_responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
    "openai_embeddings": _embeddings,
    "gemini_embeddings": _embeddings,
}
