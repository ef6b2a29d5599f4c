"""Model-written traces in OTLP JSON."""

import json
import time


def typed(value):
    if isinstance(value, tuple):
        return {"arrayValue": {"values": list(map(typed, value))}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    return {"stringValue": value if isinstance(value, str) else json.dumps(value)}


def span(trace, number, parent=None, *, name="span", at=None, error=None, **attributes):
    """A double underscore in an attribute's name stands for a dot."""
    start = int((at or time.time() - 60) * 1e9) + number * 10**6
    return {
        "traceId": f"{trace + 1:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + (10**5 if parent else 10**8)),
        "status": {"code": 2, "message": error} if error else {},
        "attributes": [{"key": key.replace("__", "."), "value": typed(value)} for key, value in attributes.items()],
    }


def said(role, *parts):
    return {
        "role": role,
        "parts": [{"type": "text", "content": each} if isinstance(each, str) else each for each in parts],
    }


def chat(trace, number, prompt, reply, parent=1, **more):
    content = {"gen_ai__input__messages": prompt, "gen_ai__output__messages": [reply]} if reply else {}
    usage = {"gen_ai__usage__input_tokens": 10, "gen_ai__usage__output_tokens": 2, "gen_ai__request__model": "small"}
    return span(trace, number, parent, gen_ai__operation__name="chat", **(content | usage | more))


def agent_trace(trace, *, answer="It has shipped.", tool="look_up", at=None, model="small", **root):
    """An agent that calls one tool and then answers, in the GenAI conventions."""
    at, question = at or time.time() - 60, said("user", f"Where is order {trace}?")
    call = said("assistant", {"type": "tool_call", "id": "a", "name": tool, "arguments": {"order": trace}})
    result = said("tool", {"type": "tool_call_response", "id": "a", "response": "shipped"})
    ran = {"gen_ai__operation__name": "execute_tool", "gen_ai__tool__name": tool, "gen_ai__tool__call__id": "a"}
    last = {"gen_ai__response__finish_reasons": "stop"}
    return [
        span(trace, 1, name="support", at=at, gen_ai__operation__name="invoke_agent", **root),
        chat(trace, 2, [question], call, at=at, gen_ai__request__model=model),
        span(trace, 3, 1, at=at, **ran),
        chat(trace, 4, [question, call, result], said("assistant", answer), at=at, **last),
    ]


def request(spans):
    resource = {"attributes": [{"key": "service.name", "value": typed("shop")}]}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


def untyped(value):
    return int(value["intValue"]) if "intValue" in value else value["stringValue"]


def as_jaeger(spans):
    converted = [
        {
            "spanID": each["spanId"],
            "operationName": each["name"],
            "references": [{"refType": "CHILD_OF", "spanID": each["parentSpanId"]}] if each["parentSpanId"] else [],
            "startTime": int(each["startTimeUnixNano"]) // 1000,
            "duration": (int(each["endTimeUnixNano"]) - int(each["startTimeUnixNano"])) // 1000,
            "tags": [{"key": pair["key"], "value": untyped(pair["value"])} for pair in each["attributes"]],
            "processID": "p1",
        }
        for each in spans
    ]
    return {"traceID": spans[0]["traceId"], "spans": converted, "processes": {"p1": {"serviceName": "shop"}}}
