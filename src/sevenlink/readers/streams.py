"""Assembles a model's streamed reply from its server-sent events.

It knows the streams of OpenAI (chat and Responses), Anthropic, Gemini, Google's ADK and Vercel's AI SDK. The events are
joined into the body that the reply would have had without streaming, which `bodies.py` then reads. An agent's stream
may hold several replies in a row.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from sevenlink.core.display import clip
from sevenlink.core.transcript import unfit
from sevenlink.core.values import as_text
from sevenlink.readers.bodies import ModelReply, Tokens, read_body, tokens_of, total_tokens
from sevenlink.readers.parts import MAY_CALL, Json, first

_ANTHROPIC_EVENTS = {"message_start", "message_delta", "message_stop", "ping"}
_ANTHROPIC_EVENTS |= {"content_block_start", "content_block_delta", "content_block_stop"}
_AI_SDK_EVENTS = re.compile(
    r"(text|reasoning)-(start|delta|end)|(start|finish)-step|tool-input-(start|delta|available|error)"
    r"|tool-output-(available|error|denied)|tool-approval-(request|response)|source-(url|document)|message-metadata"
)
_SHARED_EVENTS = ("start", "finish", "abort", "file", "error")  # the AI SDK's too, but other streams use these names


def join_text(pieces: list[str]) -> str:
    """Join the pieces of a streamed text, repairing any emoji that the server cut into its two UTF-16 halves."""
    text = "".join(pieces)
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def _form_of(event: Json) -> str | None:
    kind = event.get("type")
    if isinstance(kind, str):
        if kind.startswith("response."):
            return "openai_responses"
        if kind in _ANTHROPIC_EVENTS and kind != "ping":
            return "anthropic"
        if _AI_SDK_EVENTS.fullmatch(kind):
            return "ai_sdk"
    choices = event.get("choices")
    if isinstance(choices, list) and all(isinstance(each, dict) and "text" not in each for each in choices):
        return "openai_chat"
    if "author" in event and {"content", "invocationId", "invocation_id"} & event.keys():
        return "adk" if isinstance(event.get("content") or {}, dict) else None
    return "gemini" if {"candidates", "usageMetadata", "promptFeedback"} & event.keys() else None


def read_stream(values: list[Any]) -> ModelReply | None:
    """Assemble the parsed data of a stream's events into one reply, or return None if no provider's form fits them.

    The first event in a known form decides which provider's form is read. Events in any other form are skipped. If a
    skipped event may report a tool call, the messages are marked as unfit for tool evaluators. Raise ValueError if an
    event in the chosen form is malformed.

    Several replies in a row are joined, and their tokens are summed. The result has the finish reason of the first
    incomplete reply, or else that of the last reply.
    """
    events = [each for each in values if isinstance(each, dict)]
    forms = [_form_of(each) for each in events]
    form = next(filter(None, forms), None)
    if form is None:
        return None
    shared = _SHARED_EVENTS if form == "ai_sdk" else ()
    own, others = list[Json](), list[Json]()
    for event, its_form in zip(events, forms):
        (own if its_form == form or event.get("type") in shared else others).append(event)
    try:
        steps = [read_body(body, body.get("form", form)) for body in _BODIES[form](own)]
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"its events are not in the form {form}: {error!r}") from None
    if not steps:
        return None
    doubts = [unfit(f"an event is not known: {clip(as_text(each), 60)}") for each in others if _may_call(each)]
    if form == "openai_chat" and steps[-1].stated_ending is None and values[-1] == "[DONE]":
        steps[-1] = steps[-1]._replace(ending="complete")  # some servers never state a finish reason
    decisive = next((step for step in steps if step.ending != "complete"), steps[-1])
    texts = [step.text for step in steps if step.text is not None]
    return decisive._replace(
        form=form,
        messages=doubts[:1] + [message for step in steps for message in step.messages],
        text="".join(texts) if texts else None,
        tokens=_tokens(form, own, steps),
    )


def _may_call(event: Json) -> bool:
    """Return whether a stream's event that was not read may report a tool call.

    It may if its keys or its type mention a tool, call or function. In an event that has the form of another provider,
    the values are searched too.
    """
    searched = [event] if _form_of(event) else [*event, event.get("type"), event.get("event")]
    return any(MAY_CALL.search(as_text(each)) for each in searched)


def _tokens(form: str, events: list[Json], steps: list[ModelReply]) -> Tokens:
    if form == "adk":  # a partial event's usage is repeated by the event that sums it up
        stated = (first(each, "usageMetadata", "usage_metadata") for each in events if not each.get("partial"))
        return total_tokens([tokens_of(usage) for usage in stated if usage])
    return total_tokens([step.tokens for step in steps])


def _openai_chat(events: list[Json]) -> Iterator[Json]:
    """Join the events of an OpenAI chat stream, and yield the body of each reply in it.

    A new reply begins when the model sends more after a finish reason.
    """
    start, has_ended = 0, False
    for at, event in enumerate(events):
        for choice in event["choices"]:
            if not choice.get("index"):
                delta = choice.get("delta") or {}
                if has_ended and (delta.get("content") or delta.get("tool_calls")):
                    yield _chat_body(events[start:at])
                    start, has_ended = at, False
                has_ended = has_ended or bool(choice.get("finish_reason"))
    yield _chat_body(events[start:])


def _chat_body(events: list[Json]) -> Json:
    body: Json = {}
    choices = defaultdict[int, list[Json]](list, {0: []})
    for event in events:
        body |= {key: event[key] for key in ("id", "model", "usage") if event.get(key)}
        for choice in event["choices"]:
            choices[choice.get("index") or 0].append(choice)
    return body | {"choices": [_chat_choice(pieces) for pieces in choices.values()]}


def _chat_choice(pieces: list[Json]) -> Json:
    choice: Json = {"finish_reason": None}
    said: Json = {}
    texts = defaultdict[str, list[str]](list)
    calls, by_index = list[Json](), dict[Any, Json]()
    for piece in pieces:
        choice |= {key: piece[key] for key in ("finish_reason", "native_finish_reason") if piece.get(key)}
        delta = piece.get("delta") or piece.get("message") or {}
        for key, value in delta.items():
            if isinstance(value, str) and key != "role":
                texts[key].append(value)
            elif value and key not in ("tool_calls", "function_call"):
                if isinstance(value, list):
                    said.setdefault(key, []).extend(value)
                else:
                    said[key] = value
        older = [{"function": delta["function_call"]}] if delta.get("function_call") else []
        for fragment in delta.get("tool_calls") or older:
            inner, call = fragment.get("function") or fragment.get("custom") or {}, by_index.get(fragment.get("index"))
            name, call_id = inner.get("name") or "", fragment.get("id")
            # Some servers give all calls one index, and some repeat the name with each fragment.
            has_new_id = call and call_id not in (None, "", call["id"])
            if call and name and name != call["name"] and not (has_new_id or call["arguments"]):
                said |= {"tool_call_fragment": name}  # the rest of a name, or another call: the reply is unfit
            if call is None or (name and (has_new_id or name != call["name"])):
                call = by_index[fragment.get("index")] = {"id": call_id, "name": name, "arguments": []}
                calls.append(call)
            if arguments := first(inner, "arguments", "input"):
                call["arguments"].append(as_text(arguments))
    whole = [call | {"arguments": join_text(call["arguments"])} for call in calls]
    return choice | {"message": {key: join_text(each) for key, each in texts.items()} | said | {"tool_calls": whole}}


def _openai_responses(events: list[Json]) -> Iterator[Json]:
    items, texts, has_call, is_open = dict[Any, Json](), list[str](), False, False
    for event in events:
        kind, is_open = event["type"].removeprefix("response."), True
        if kind in ("output_item.added", "output_item.done"):
            items[first(event, "output_index") or event["item"].get("id")] = event["item"]
        elif kind in ("output_text.delta", "refusal.delta"):
            texts.append(event["delta"])
        elif kind in ("completed", "incomplete", "failed"):
            yield _response({"status": kind} | (event.get("response") or {}), list(items.values()), texts, has_call)
            items, texts, has_call, is_open = {}, [], False, False
        has_call = has_call or "_call" in kind
    if is_open:
        yield _response({"status": None}, list(items.values()), texts, has_call)


def _response(final: Json, items: list[Json], texts: list[str], has_call: bool) -> Json:
    """Return `final`, the last response of an OpenAI Responses stream, with any output that only earlier events held.

    `items` and `texts` are the output items and text pieces of those events. `final` can lack them when a service
    passes on only some events. If `has_call` says that an event mentioned a tool call and the output shows none, a
    marker is added that makes the reply unfit for tool evaluators.
    """
    output = list(final.get("output") or ())
    known = {(each.get("id"), each.get("type")) for each in output}
    output = [each for each in items if (each.get("id"), each.get("type")) not in known] + output
    if texts and not any(each.get("role") and each.get("content") for each in output):
        output.append({"role": "assistant", "content": join_text(texts)})
    if has_call and not any(as_text(each.get("type")).endswith(("_call", "_request")) for each in output):
        output.insert(0, unfit("an event tells of a tool call that is not shown"))
    return final | {"output": output}


def _anthropic(events: list[Json]) -> Iterator[Json]:
    starts = [at for at, event in enumerate(events) if event["type"] == "message_start" and at]
    for start, end in zip([0, *starts], [*starts, len(events)]):
        body: Json = {"usage": {}, "stop_reason": None}
        blocks, deltas = dict[Any, Json](), defaultdict[tuple[Any, str], list[str]](list)
        for event in events[start:end]:
            kind, index, delta = event["type"], event.get("index"), event.get("delta") or {}
            if kind == "message_start":
                body |= {key: value for key, value in (event.get("message") or {}).items() if value}
            elif kind == "content_block_start":
                blocks[index] = dict(event["content_block"])
            elif kind == "content_block_delta":
                for key in delta.keys() & {"text", "thinking", "partial_json"}:
                    blocks.setdefault(index, {"type": key})
                    deltas[index, key].append(delta[key])
            elif kind == "message_delta":
                counts = {key: value for key, value in (event.get("usage") or {}).items() if value is not None}
                body |= {
                    "stop_reason": delta.get("stop_reason") or body["stop_reason"],
                    "usage": body["usage"] | counts,
                }
            elif kind == "message_stop":
                body["stop_reason"] = body["stop_reason"] or "end_turn"
        for (index, key), pieces in deltas.items():
            if key != "partial_json":
                blocks[index][key] = blocks[index].get(key, "") + join_text(pieces)
            elif any(pieces):
                blocks[index]["input"] = join_text(pieces)
        yield body | {"content": [*body.get("content", ()), *blocks.values()]}


def _joined_parts(parts: list[Json]) -> list[Json]:
    """Merge consecutive text parts of a Gemini reply, keeping thoughts apart from the answer. Other parts are kept."""
    joined: list[Json] = []
    for (is_text, thought), group in groupby(parts, lambda part: (bool(part.get("text")), bool(part.get("thought")))):
        run = list(group)
        joined += [{"text": join_text([part["text"] for part in run]), "thought": thought}] if is_text else run
    return joined


def _gemini(events: list[Json]) -> Iterator[Json]:
    body: Json = {}
    candidates, parts = defaultdict[int, Json](dict), defaultdict[int, list[Json]](list)

    def whole() -> Json:
        listed = [candidates[at] | {"content": {"parts": _joined_parts(parts[at])}} for at in sorted(candidates)]
        return body | {"candidates": listed}

    for event in events:
        for candidate in event.get("candidates") or ():
            index, new = candidate.get("index") or 0, (candidate.get("content") or {}).get("parts") or []
            is_another = event.get("responseId") != body.get("responseId") or not event.get("responseId")
            if new and is_another and not index and first(candidates[0], "finishReason", "finish_reason"):
                yield whole()
                body = {}
                candidates.clear()
                parts.clear()
            candidates[index] |= {key: value for key, value in candidate.items() if value}
            parts[index] += new
        body |= event
    yield whole()


def _adk_parts(event: Json) -> list[Json]:
    return (event.get("content") or {}).get("parts") or []


def _name_of_call(part: Json) -> str | None:
    return (first(part, "functionCall", "function_call") or {}).get("name")


def _adk(events: list[Json]) -> Iterator[Json]:
    """Yield a reply in Gemini's form for each complete event of an agent in a stream of Google's ADK.

    ADK sends partial events, and then a complete event that repeats them. So partial events are used only in three
    ways:

    - A tool call that no complete event has is added to the next reply.
    - If the event that ends a turn is empty, the partial events before it become its content.
    - Partial events that are left at the end of the stream form a last reply, which has no finish reason.

    The user's events are skipped.
    """
    partial: list[Json] = []
    whole = (part for each in events if not each.get("partial") for part in _adk_parts(each))
    repeated = {None, *map(_name_of_call, whole)}
    for event in events:
        parts = _adk_parts(event)
        if event.get("partial"):
            partial += parts
        elif event["author"] != "user":
            failure = first(event, "errorCode", "error_code") or (event.get("interrupted") and "abort")
            ending = failure or first(event, "finishReason", "finish_reason") or "stop"
            if not parts and first(event, "turnComplete", "turn_complete", "finishReason", "finish_reason"):
                parts = _joined_parts(partial)
            elif parts:
                parts = [part for part in partial if _name_of_call(part) not in repeated] + parts
            partial = [] if parts else partial
            candidate = event | {"content": {"parts": parts}, "finishReason": ending}
            yield {"form": "gemini", "modelVersion": event.get("modelVersion"), "candidates": [candidate]}
    if partial:
        yield {"form": "gemini", "candidates": [{"content": {"parts": _joined_parts(partial)}}]}


def _ai_sdk(events: list[Json]) -> Iterator[Json]:
    parts, calls = list[Json](), dict[Any, Json]()
    body: Json = {"form": "anthropic", "stop_reason": None}
    for kind, group in groupby(events, lambda event: event["type"]):
        if kind in ("text-delta", "reasoning-delta"):
            text = join_text([first(event, "delta", "textDelta", "text") or "" for event in group])
            parts.append({"type": kind.removesuffix("-delta"), "text": text})
            continue
        for event in group:
            if kind.startswith("tool-input"):
                if event["toolCallId"] not in calls:
                    parts.append(calls.setdefault(event["toolCallId"], {}))
                calls[event["toolCallId"]] |= event | {"type": "tool-call"}
            elif kind.startswith("tool-output") and not event.get("preliminary"):
                failed = kind != "tool-output-available"
                parts.append(event | {"type": "tool-result", "is_error": failed, "result": event.get("errorText")})
            elif kind == "tool-approval-request" and event["toolCallId"] not in calls:
                parts.append(event)  # of no known type, since its call is not shown
            elif kind in ("abort", "error"):
                body["stop_reason"] = kind
            elif kind == "finish":
                body["stop_reason"] = body["stop_reason"] or event.get("finishReason") or "stop"
            about = event.get("messageMetadata")
            holders = (event, about) if isinstance(about, dict) else (event,)
            for holder in holders if kind != "finish-step" else ():
                body["usage"] = first(holder, "totalUsage", "usage") or body.get("usage")
    yield body | {"content": parts}


_BODIES: dict[str, Callable[[list[Json]], Iterator[Json]]] = {
    "openai_chat": _openai_chat,
    "openai_responses": _openai_responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "adk": _adk,
    "ai_sdk": _ai_sdk,
}
