"""Short ways to write transcripts."""

import json


def chat(*calls, reply="done"):
    """In OpenAI's chat form. A call is a name, or a name with arguments and perhaps a result."""
    messages = [{"role": "system", "content": "You are a travel desk. " * 10}, {"role": "user", "content": "help"}]
    for number, call in enumerate(calls):
        name, arguments, result = (*call, "ok")[:3] if isinstance(call, tuple) else (call, {}, "ok")
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [{"id": f"c{number}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": result},
        ]
    return [*messages, {"role": "assistant", "content": reply}]


def sse(events):
    return "".join(f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in events)


def damaged(value, draw):
    """Return a copy of a JSON value that lacks some keys, and has odd values in some places."""
    if draw.random() < 0.05:
        odd = [None, 1, True, "", "x", "\ud800", '{"a":1e999}', [], {}, [[]], [1], {"type": []}, "tool_result"]
        return draw.choice(odd)
    if isinstance(value, dict):
        return {key: damaged(each, draw) for key, each in value.items() if draw.random() > 0.03}
    return [damaged(each, draw) for each in value] if isinstance(value, list) else value
