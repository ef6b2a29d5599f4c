"""The throw-away server, under a Prefect whose table models have changed."""

import subprocess
import sys

import httpx
from support.services import clean_env

PROGRAM = """
import pathlib, sys
from sevenlink.flows import server_process

def moved(database):
    database.write_text("half made")
    raise ImportError("cannot import name 'Base'")

server_process._create_tables = moved
server_process.main(0, pathlib.Path(sys.argv[1]))
"""


def test_it_starts_with_prefects_own_migrations(tmp_path):
    (home := tmp_path / "home").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", PROGRAM, home], env=clean_env(PREFECT_HOME=str(home)), **pipes
    ) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}/api/flows/"
        assert httpx.post(url, json={"name": "probe"}, trust_env=False, timeout=60).status_code == 201
