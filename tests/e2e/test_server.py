"""The embedded Prefect server: quiet, repeatable, and gone afterwards."""

import os
import subprocess
import sys
import textwrap

import psutil
import pytest
from support.services import clean_env, free_ports, until

from sevenlink.flows.server import may_be_configured

PRELUDE = "from sevenlink.flows.server import prefect_api\n"


def python(code, folder, **env):
    (folder / "tmp").mkdir(exist_ok=True)
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=clean_env(PREFECT_HOME=str(folder / "home"), TMPDIR=str(folder / "tmp"), **env),
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_it_works_twice_also_in_an_event_loop_and_behind_a_proxy_and_leaves_all_as_it_was(tmp_path):
    code = """
        import asyncio, logging, os, psutil
        del os.environ["DO_NOT_TRACK"]
        before = dict(os.environ)

        def once():
            with prefect_api() as connect:
                connect()
                from prefect import flow, task
                print(flow(lambda: task(lambda: 7)(), name="probe")())

        async def in_a_loop():
            once()

        once()
        asyncio.run(in_a_loop())
        from prefect.settings import get_current_settings
        print(get_current_settings().api.url, os.environ == before, logging.root.handlers, psutil.Process().children())
    """
    process = python(code, tmp_path, http_proxy=f"http://127.0.0.1:{free_ports(1)[0]}", no_proxy="", NO_PROXY="")
    assert process.communicate(timeout=180) == ("7\n7\nNone True [] []\n", "")
    assert not list((tmp_path / "tmp").iterdir())


def test_python_exits_quietly_when_the_server_has_died_with_events_still_queued(tmp_path):
    code = """
        import psutil, sevenlink

        def answer(x):
            for server in psutil.Process().children():
                server.kill()
            return x

        evaluators = [{"type": "exact_match", "criterion": "ok"}]
        suite = sevenlink.Suite(name="s", dataset=[{"input": 1, "expected": 1}], system=answer, evaluators=evaluators)
        summary = sevenlink.run(suite)
        print(summary.status, summary.warnings[-1][:24])
    """
    assert python(code, tmp_path).communicate(timeout=90) == ("COMPLETE Prefect could not record\n", "")


def test_the_calls_begin_before_prefect_is_imported_and_the_bundle_still_names_its_flow_run(tmp_path):
    code = """
        import pathlib, re, sys, sevenlink

        def answer(x):
            return "prefect" in sys.modules

        evaluators = [{"type": "exact_match", "criterion": "ok"}]
        cases = [{"input": 1, "expected": False}]
        summary = sevenlink.run(sevenlink.Suite(name="s", dataset=cases, system=answer, evaluators=evaluators))
        stored = b"".join(file.read_bytes() for file in pathlib.Path(summary.bundle).rglob("*.json"))
        print(summary.metrics[0].estimate, bool(re.search(rb'"flow_run_id": ?"', stored)), "Prefect" in str(summary))
    """
    assert python(code, tmp_path).communicate(timeout=90) == ("1.0 True False\n", "")


@pytest.mark.parametrize(
    ("file", "text", "may_start"),
    [
        (".env", "MODEL=small", True),
        (".env", "PREFECT_API_URL=x", False),
        ("pyproject.toml", "[tool.prefect]", False),
        ("prefect.toml", "", False),
        ("profiles.toml", "", False),
    ],
)
def test_the_calls_wait_for_a_prefect_that_may_be_configured(tmp_path, monkeypatch, file, text, may_start):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "prefect", raising=False)
    monkeypatch.setattr(os, "environ", {"PREFECT_HOME": str(tmp_path)})
    (tmp_path / file).write_text(text)
    assert may_be_configured() is not may_start


def test_it_goes_when_its_parent_is_killed(tmp_path):
    with python("import time\nwith prefect_api(): time.sleep(300)", tmp_path) as parent:
        (server,) = until(psutil.Process(parent.pid).children, "the server")
        until(lambda: [c.laddr.ip for c in server.net_connections()] == ["127.0.0.1"], "a loopback socket")
        parent.kill()
    until(lambda: not list((tmp_path / "tmp").iterdir()), "its folder to go", timeout=20)
    until(lambda: not server.is_running() or server.status() == psutil.STATUS_ZOMBIE, "it to exit", timeout=20)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("prefect.toml", '[api]\nurl = "{url}"'),
        ("home/profiles.toml", 'active = "team"\n[profiles.team]\nPREFECT_API_URL = "{url}"'),
    ],
)
def test_a_configured_api_that_is_down_is_a_configuration_error(tmp_path, file, text):
    url = f"http://127.0.0.1:{free_ports(1)[0]}/api"
    (tmp_path / "home").mkdir()
    (tmp_path / file).write_text(text.format(url=url))
    _, errors = python("with prefect_api() as connect: connect()", tmp_path).communicate(timeout=60)
    assert f"ConfigError: The Prefect API at {url} cannot be used" in errors
    assert not list((tmp_path / "tmp").iterdir())
