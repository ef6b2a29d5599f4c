"""HTTP servers on loopback that answer as a test tells them to."""

import json
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


@contextmanager
def loopback_server(reply):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            request = SimpleNamespace(path=self.path, headers=self.headers, body=json.loads(raw or "null"))
            server.requests.append(request)
            if (answer := reply(request)) is None:
                self.close_connection = True
                return
            status, body, headers = (*answer, {})[:3]
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, *_):
            pass

    server = Server(("127.0.0.1", 0), Handler)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture
def serve():
    """serve(reply) starts a server with `url` and `requests`.

    `reply(request)` gets `path`, `headers` and `body` (parsed), and returns a status and a body (JSON, or bytes) and
    perhaps headers; or None to drop the connection.
    """
    with ExitStack() as servers:
        yield lambda reply: servers.enter_context(loopback_server(reply))
