"""The program that server.py starts: a Prefect server on loopback that lives as long as its stdin is open.

It prints its port when it is ready. Arguments: a port and, for a throw-away server, the folder that it may delete.
"""

import asyncio
import gc
import os
import shutil
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any


def main(port: int, scratch: Path | None) -> None:
    ready, stopping = os.fdopen(os.dup(1), "w"), threading.Event()
    os.dup2(2, 1)

    def leave_with_parent() -> None:
        os.read(0, 1)  # returns when the parent closes the pipe, or dies
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
        else:
            stopping.set()
            time.sleep(5)
        os._exit(0)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    listener = socket.create_server(("127.0.0.1", port))
    port = listener.getsockname()[1]
    os.environ["PREFECT_SERVER_UI_API_URL"] = "/api"
    # Prefect's default lets any web page that the user opens create deployments, and so run commands.
    os.environ["PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS"] = f"http://127.0.0.1:{port}"

    gc.disable()  # collections during these imports free nothing and take a third of the time
    import uvicorn
    from prefect.server.api.server import create_app

    has_tables = scratch is not None and _try_creating_tables(scratch / "prefect.db")
    app = create_app(ephemeral=bool(scratch))
    if scratch:
        app = _one_request_at_a_time(app)
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()

    class Server(uvicorn.Server):
        async def main_loop(self) -> None:
            print(port, file=ready, flush=True)
            await super().main_loop()

        async def on_tick(self, counter: int) -> bool:
            return stopping.is_set() or await super().on_tick(counter)

    # The lifespan is migrations, block registration and services. One flow run needs none of them.
    config = uvicorn.Config(
        app, lifespan="off" if has_tables else "on", log_level="warning", timeout_graceful_shutdown=1
    )
    Server(config).run([listener])
    os._exit(0)


def _one_request_at_a_time(app: Any) -> Any:
    """Wrap the ASGI app so that it serves one HTTP request at a time.

    Runs in several threads share this server, which can answer 503 when they write to SQLite at once.
    """
    turn = asyncio.Lock()

    async def serve(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await app(scope, receive, send)
            return
        async with turn:
            await app(scope, receive, send)

    return serve


def _try_creating_tables(database: Path) -> bool:
    """Create Prefect's tables directly from its ORM models, and return whether that worked.

    Those models are not a public API. On failure the database's files are deleted, so that Prefect's own, slower
    migrations can make the tables.
    """
    try:
        _create_tables(database)
    except Exception:
        traceback.print_exc()
        for file in database.parent.glob(f"{database.name}*"):
            file.unlink()
        return False
    return True


def _create_tables(database: Path) -> None:
    """Create the tables of Prefect's current schema in a new SQLite database, without replaying its migrations."""
    from prefect.server.database.orm_models import Base
    from sqlalchemy import NullPool, create_engine
    from sqlalchemy.schema import CreateIndex, CreateTable

    with create_engine(f"sqlite:///{database}", poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        for table in Base.metadata.tables.values():
            connection.execute(CreateTable(table))
            for index in table.indexes:
                if index.unique:  # upserts need these; the others only speed up a large database
                    connection.execute(CreateIndex(index, if_not_exists=True))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]) if sys.argv[2:] else None)
