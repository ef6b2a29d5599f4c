"""Serves the agent, and a scripted stand-in for the model that plays its user, so that the example needs no key.

    python stand_in.py              serves until it is stopped
    python stand_in.py COMMAND...   serves while the command runs

It listens on the port of AGENT_URL, or else on 8767.
"""

import json
import os
import re
import subprocess
import sys
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from agent import Session

SESSIONS: dict[str, Session] = defaultdict(Session)


def agent_turn(request: dict[str, Any]) -> dict[str, Any]:
    reply, messages = SESSIONS[request["session"]].answer(request["text"])
    usage = {"input": len(request["text"].split()), "output": len(reply.split())}
    return {"reply": reply, "messages": messages, "usage": usage}


def user_turn(request: dict[str, Any]) -> dict[str, Any]:
    """Play the user: answer a request to OpenAI's chat API with the user's next scripted message."""
    said = [message["content"] for message in request["messages"] if message["role"] != "system"]
    goal, heard = said[0], said[-1]
    if len(said) == 1:
        text = "I would like to cancel a trip." if "cancel" in goal else "Is my trip still on?"
    elif "booking number" in heard:
        text = "It is " + re.findall(r"B\d+", goal)[0]
    elif heard.startswith("Shall I"):
        text = "No, keep it." if "change your mind" in goal else "Yes, please."
    else:
        text = "###STOP###"
    usage = {"prompt_tokens": len(" ".join(said).split()), "completion_tokens": len(text.split())}
    return {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}], "usage": usage}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = agent_turn(request) if self.path == "/agent" else user_turn(request)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    server = Server(("127.0.0.1", urlsplit(os.environ.get("AGENT_URL", "")).port or 8767), Handler)
    if command := sys.argv[1:]:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        sys.exit(subprocess.call(command))
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
