"""A loopback server that answers as OpenAI, Anthropic and Gemini do, with the kind of call that the prompt names."""

import itertools
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER, TOOL, ARGUMENTS = "All done.", "issue_refund", {"order": 7}
NUMBERS = itertools.count()  # OpenLLMetry ignores a reply whose id it has seen


def responses(kind, number):
    call = {"name": TOOL, "arguments": json.dumps(ARGUMENTS), "status": "completed"}
    search = {"id": "ws_1", "status": "completed", "action": {"type": "search", "query": "refunds"}}
    text = {"type": "output_text", "text": ANSWER, "annotations": []}
    said = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed", "content": [text]}
    output = {
        "function": [{"type": "function_call", "id": "fc_1", "call_id": "call_1", **call}],
        "hosted": [{"type": "web_search_call", **search}, said],
        "mcp": [{"type": "mcp_call", "id": "mcp_1", "server_label": "billing", "output": "ok", **call}, said],
        "none": [said],
    }[kind]
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    about = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": "gpt-5", "status": "completed"}
    return about | {"output": output, "usage": usage, "tool_choice": "auto", "parallel_tool_calls": True}


def anthropic(kind, number):
    said = {"type": "text", "text": ANSWER}
    content = {
        "function": [{"type": "tool_use", "id": "toolu_1", "name": TOOL, "input": ARGUMENTS}],
        "hosted": [
            {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "refunds"}},
            {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []},
            said,
        ],
        "mcp": [
            {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": TOOL, "server_name": "billing", "input": ARGUMENTS},
            {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "is_error": False, "content": "ok"},
            said,
        ],
        "none": [said],
    }[kind]
    about = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-x"}
    ending = "tool_use" if kind == "function" else "end_turn"
    return about | {"content": content, "stop_reason": ending, "usage": {"input_tokens": 10, "output_tokens": 5}}


def gemini(kind, number):
    said = {"text": ANSWER}
    parts = {
        "function": [{"functionCall": {"name": TOOL, "args": ARGUMENTS}}],
        "mcp": [
            {"toolCall": {"id": "t1", "toolName": TOOL, "args": ARGUMENTS}},
            {"toolResponse": {"id": "t1", "response": {"result": "ok"}}},
            said,
        ],
    }.get(kind, [said])
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    candidate |= {"groundingMetadata": {"webSearchQueries": ["refunds"]}} if kind == "hosted" else {}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "gemini-3", "responseId": f"r{number}"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode(errors="replace")
        forms = {"/responses": responses, "/messages": anthropic, ":generateContent": gemini}
        form, reply = next((each for path, each in forms.items() if path in self.path), None), {}
        if form:  # anything else is a tracer's export
            has_result = re.search("function_call_output|tool_result|functionResponse", body)
            reply = form("none" if has_result else re.search(r"Scenario (\w+)", body)[1], next(NUMBERS))
            reply |= {"tools": json.loads(body).get("tools", [])} if form is responses else {}  # as the API echoes them
            self.server.exchanges.append([json.loads(body), reply])
        sent = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(sent)))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


def start():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.exchanges = []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
