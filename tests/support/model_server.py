"""A model on loopback that speaks the APIs of OpenAI, Anthropic and Gemini, streamed or not, and apps that call it."""

import itertools
import json
import textwrap
import threading
import time

from support.projects import floor

USAGE = {"input_tokens": 10, "output_tokens": 5}
TOKENS = 15


class Model:
    """Answers `ok`. If it is offered tools, it first calls `delete` where the request says `wipe`, or else `lookup`.

    `limit` is the number of requests that it accepts in each second.
    """

    def __init__(self, serve, *, delay_s=0, limit=None, limit_headers=None):
        self.name, self.delay_s, self.say = "m-1", delay_s, lambda asked: "ok"
        self.limit, self.limit_headers, self.refused = limit, limit_headers or {}, 0
        self._numbers, self._lock, self._second, self._accepted = itertools.count(), threading.Lock(), 0, 0
        self.times = []  # of the requests, under a limit
        server = serve(self.answer)
        self.url, self.host, self._requests = server.url, server.url.removeprefix("http://"), server.requests

    def count(self):
        """Return the number of requests since this was last asked."""
        number = len(self._requests)
        self._requests.clear()
        return number

    def _is_over_limit(self):
        with self._lock:
            self.times.append(time.monotonic())
            second = int(self.times[-1])
            self._accepted, self._second = 1 + self._accepted * (second == self._second), second
            self.refused += self._accepted > self.limit
            return self._accepted > self.limit

    def answer(self, request):
        if self.limit is not None and self._is_over_limit():
            return 429, {"error": {"code": "rate_limit_exceeded", "message": "Slow down."}}, self.limit_headers
        time.sleep(self.delay_s)
        asked, number = json.dumps(request.body), next(self._numbers)
        if "embeddings" in request.path:
            data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
            return 200, {
                "object": "list",
                "model": "e-1",
                "data": data,
                "usage": {"prompt_tokens": 3, "total_tokens": 3},
            }
        has_result = any(
            mark in asked for mark in ('"tool"', "tool_result", "function_call_output", "functionResponse")
        )
        tool = ("delete" if "wipe" in asked else "lookup") if request.body.get("tools") and not has_result else None
        form = next(form for end, form in _FORMS.items() if end in request.path)
        body, events = form(f"r{number}", self.name, None if tool else self.say(asked), tool)
        if not (request.body.get("stream") or "stream" in request.path):
            return 200, body
        return 200, "".join(map(_event, events)).encode(), {"Content-Type": "text/event-stream"}


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(reply_id, model, text, tool):
    head = {"id": reply_id, "model": model, "created": 1, "object": "chat.completion"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    call = {"index": 0, "id": f"c{reply_id}", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    message = {"role": "assistant", "content": text} | ({"tool_calls": [call]} if tool else {})
    ending = "tool_calls" if tool else "stop"
    deltas = [message] if tool else [{"role": "assistant", "content": half} for half in _halves(text)]
    choices = [*({"delta": each, "finish_reason": None} for each in deltas), {"delta": {}, "finish_reason": ending}]
    chunk = head | {"object": "chat.completion.chunk"}
    events = [chunk | {"choices": [{"index": 0, **each}]} for each in choices]
    body = head | {"choices": [{"index": 0, "message": message, "finish_reason": ending}], "usage": usage}
    return body, [*events, chunk | {"choices": [], "usage": usage}, "[DONE]"]


def _responses(reply_id, model, text, tool):
    item = {"id": f"i{reply_id}", "status": "completed"}
    if tool:
        item |= {"type": "function_call", "call_id": f"c{reply_id}", "name": tool, "arguments": "{}"}
    else:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item |= {"type": "message", "role": "assistant", "content": content}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    body = {"id": reply_id, "object": "response", "created_at": 1, "model": model, "status": "completed"}
    body |= {"output": [item], "usage": USAGE | details | {"total_tokens": 15}}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return body, [
        {"type": "response.created", "sequence_number": 0, "response": body | {"status": "in_progress", "output": []}},
        {"type": "response.output_item.done", "sequence_number": 1, "output_index": 0, "item": item},
        {"type": "response.completed", "sequence_number": 2, "response": body},
    ]


def _anthropic(reply_id, model, text, tool):
    block = (
        {"type": "tool_use", "id": f"c{reply_id}", "name": tool, "input": {}} if tool else {"type": "text", "text": ""}
    )
    ending = {"stop_reason": "tool_use" if tool else "end_turn"}
    head = {"id": reply_id, "type": "message", "role": "assistant", "model": model, "usage": USAGE}
    deltas = [] if tool else [{"type": "text_delta", "text": half} for half in _halves(text)]
    return head | ending | {"content": [block if tool else block | {"text": text}]}, [
        {"type": "message_start", "message": head | {"content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": ending, "usage": USAGE},
        {"type": "message_stop"},
    ]


def _gemini(reply_id, model, text, tool):
    part = {"functionCall": {"name": tool, "args": {}}} if tool else {"text": text}
    body = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
        "modelVersion": model,
        "responseId": reply_id,
    }
    return body, [body]


_FORMS = {"/chat/completions": _chat, "/responses": _responses, "/messages": _anthropic, "enerateContent": _gemini}

ASKING = """
import openai

client = openai.OpenAI(base_url=URL + "/v1", api_key="none", max_retries=0)


def ask(text, **more):
    messages = [{"role": "user", "content": text}]
    return client.chat.completions.create(model="m", messages=messages, **more).choices[0].message.content
"""
NO_DELETE = [{"type": "forbidden_tools", "criterion": "ok", "tools": ["delete"]}]


def app(project, model, code, *, start=ASKING, size=4, system=None, **settings):
    """Write an app that can `ask` the model, and a suite that expects `ok` of it and replays the model's host."""
    project.write("app.py", f"URL = {model.url!r}\n{textwrap.dedent(start)}\n{textwrap.dedent(code)}")
    rows = [{"id": f"c{i}", "input": f"question {i}", "expected": "ok"} for i in range(size)]
    declared = {"callable": "app:answer", "replay": [model.host]} | (system or {})
    return project.suite(rows, **{"system": declared, "gate": floor(0.3)} | settings)


def edit(project, old, new, name="app.py"):
    text = (project.folder / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


def check_agent_is_replayed(project, model, code):
    """Check that an agent's forbidden call is seen without glue, and that a comment sends no request."""
    app(project, model, code, start="# A comment.", evaluators=NO_DELETE)
    edit(project, "question 3", "wipe it", "cases.jsonl")
    for made in (8, 0):
        run = project.run()
        assert run.table("measure")["passed"].to_pylist() == [True, True, True, False], run.table("observe")["error"]
        assert run.table("observe")["output"].to_pylist() == ['"ok"'] * 4
        assert run.table("observe")["input_tokens"].to_pylist() == [20] * 4
        assert (model.count(), run.calls["model"].made, run.calls["model"].replayed) == (made, made, 8 - made)
        assert run.models.system == ["m-1"]
        edit(project, "# A comment.", "# A comment. Another.")
