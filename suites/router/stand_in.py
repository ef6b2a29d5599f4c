"""A scripted stand-in for a model server. Of the intents that the prompt lists, it picks one by keywords.

python stand_in.py COMMAND...   serves on 127.0.0.1:8768 while the command runs
"""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEYWORDS = {
    "refund": "refund|money back|reimburs|charged twice|overcharg|reembolso|devuelv|erstatt|geld zurück",
    "cancel": "cancel|unsubscribe|close my account|stop (my|the) (plan|subscription)|darme de baja|kündig|stornier",
    "login": "password|log ?in|sign ?in|locked|two-factor|2fa|contraseña|iniciar sesión|passwort|anmeld",
    "billing": "invoice|receipt|card|payment|vat|bill|factura|tarjeta|rechnung|zahlung",
    "shipping": "deliver|ship|parcel|package|track|arriv|courier|paquete|envío|entrega|paket|liefer",
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, message = (each["content"] for each in request["messages"])
        fitting = (name for name, words in KEYWORDS.items() if name in prompt and re.search(words, message.lower()))
        choice = {"message": {"role": "assistant", "content": next(fitting, "other")}, "finish_reason": "stop"}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"model": request["model"], "choices": [choice]}).encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", 8768), Handler).serve_forever, daemon=True).start()
    sys.exit(subprocess.call(sys.argv[1:]))
