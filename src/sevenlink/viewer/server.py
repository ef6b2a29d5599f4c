"""Listens on 127.0.0.1, and serves until it is stopped."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress

from sevenlink import api
from sevenlink.errors import ConfigError


def serve(store: str | None, port: int, *, read_only: bool, on_ready: Callable[[str, str], None]) -> None:
    """`on_ready` gets the address and the store's URL. From then on a request waits, and is not refused."""
    store_url = api.list_runs(store=store, limit=1).store_url
    with _listening(port) as listener, suppress(KeyboardInterrupt):
        on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}/", store_url)
        import uvicorn

        from sevenlink.viewer.routes import application

        config = uvicorn.Config(
            application(store, read_only=read_only),
            log_level="warning",
            ws="none",
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(config).run([listener])


def _listening(port: int) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ConfigError("usage", "--port is a number from 0 to 65535")
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise ConfigError(
            "port_unavailable", f"cannot listen on port {port}: {why}. --port 0 takes a free one"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
