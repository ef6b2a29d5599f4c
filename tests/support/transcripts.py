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
