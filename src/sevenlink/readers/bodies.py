"""Reads a model's whole reply, in the form of any provider, and checks its tool calls against the rest of the reply."""

from typing import Any, NamedTuple

from sevenlink.core.transcript import Transcript, unfit
from sevenlink.core.values import ABSENT, as_text, clip, lookup
from sevenlink.readers.endings import Ending, Tokens, meaning_of, tokens_of
from sevenlink.readers.messages import ABOUT, ends_in_a_call, read_messages
from sevenlink.readers.parts import Json, first, read_part

# A reply's counters of hosted calls, and the tool that each counts.
_COUNTERS = {
    "usage.server_tool_use.web_search_requests": "web_search",
    "usage.server_tool_use.web_fetch_requests": "web_fetch",
    "tool_usage.web_search.num_requests": "web_search",
    "tool_usage.image_gen.total_tokens": "image_generation",
}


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
    """Return the name of the form that a whole reply has, or None if it is no model's reply."""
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
    """Read a whole reply. Raise ValueError if it is in no known form, or not in the given one."""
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
        messages.insert(0, unfit("a finish reason tells of a tool call that is not shown"))
    elif counted - names:
        messages.insert(0, unfit(f"the usage tells of a call of {min(counted - names)} that is not shown"))
    tokens = tokens_of(first(body, "usage", "usageMetadata", "usage_metadata"))
    if form.endswith("embeddings") and tokens[0] is not None:
        tokens = tokens[0], 0
    stating = first(body, "model", "modelVersion", "model_version"), first(body, "id", "responseId", "response_id")
    model, reply_id = (as_text(each) if each else None for each in stating)
    ending = "interrupted" if body.get("error") else meaning_of(stated) or "interrupted"
    return ModelReply(form, messages, text, tokens, model, reply_id, ending, stated)


def answer_text(items: list[Any]) -> str | None:
    """Join the text that the model's messages hold, or return None if they hold none."""
    texts = []
    for item in items:
        if isinstance(item, dict) and item.get("role") in ("assistant", "model"):
            content = item.get("refusal") or first(item, "content", "parts")
            parts = content if isinstance(content, list) else [] if content is None else [content]
            texts += [piece.value for part in parts for piece in read_part(part) if piece.kind == "text"]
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
    kinds = [{piece.kind for part in each.get("parts") or () for piece in read_part(part)} for each in history]
    asked = max(
        (at for at, each in enumerate(history) if each.get("role") != "model" and "result" not in kinds[at]), default=-1
    )
    said = {"role": "model", "parts": (candidate.get("content") or {}).get("parts") or [], ABOUT: candidate}
    other_parts = (part for each in others for part in (each.get("content") or {}).get("parts") or ())
    has_other_calls = any(piece.kind == "call" for part in other_parts for piece in read_part(part))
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
