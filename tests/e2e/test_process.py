"""What needs a process of its own: exits, signals, terminals, file descriptors and imports."""

import os
import pty
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
from support.projects import COMMAND, Project, cases
from support.services import until

RUN = ("run", "suite.yaml", "--direct")


def test_ending_the_process_releases_nothing(project):
    project.write("app.py", "import os\ndef answer(x):\n    os._exit(0)\n")
    assert project.process(*RUN).code == 5
    assert project.cli("runs", "--json").data[0]["status"] == "PARTIAL"


@pytest.mark.parametrize("wait", ["def answer(x):\n  time.sleep(", "async def answer(x):\n  await asyncio.sleep("])
def test_a_call_that_hangs_is_missing_and_the_run_ends(project, wait):
    project.write("app.py", f"import asyncio, time\n{wait}6000 * (x == 'pass 3'))\n  return x\n")
    result = project.suite(system={"callable": "app:answer", "timeout_s": 1}).process(*RUN, "--json")
    assert (result.code, result.data["metrics"][0]["missing"]) == (0, 1)
    assert result.data["factors"][0]["factor"] == "system_timeout"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, "CANCELLED"), (signal.SIGINT, "CANCELLED"), (signal.SIGKILL, "PARTIAL")]
)
def test_an_interrupted_run_gates_nothing_and_resumes(project, number, status):
    project.write(
        "app.py",
        """
        import itertools, os, time
        calls = itertools.count()
        def answer(x):
            if next(calls) >= 20 and "HANG" in os.environ:
                time.sleep(6000)
            return x
        """,
    )
    project.suite(system={"callable": "app:answer", "max_age": "1h", "inputs": {"env": []}})
    process = project.start(*RUN, env={"HANG": "1"})
    until(lambda: list(project.store.glob("cache/calls/*/*.parquet")), "the first calls to be stored")
    assert project.cli("runs", "--json").data[0]["status"] == "RUNNING"
    process.send_signal(number)
    process.communicate(timeout=60)
    assert process.returncode == (-9 if status == "PARTIAL" else 5)
    gate = project.cli("gate", "latest", "--json")
    assert (gate.code, gate.data["status"], gate.data["metrics"]) == (5, status, [])
    again = project.run()
    assert (again.exit_code, again.calls["system"].made, again.calls["system"].reused) == (0, 10, 20)


def test_what_the_system_prints_stays_out_of_the_json(project):
    project.write("app.py", "import os\nprint('a')\ndef answer(x):\n  print('b')\n  os.write(1, b'c')\n  return x\n")
    result = project.process(*RUN, "--json")
    assert result.data["status"] == "COMPLETE"
    assert result.err.count("c") >= 30


def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(project):
    project.write("app.py", "import time\ndef answer(x):\n  time.sleep(0.1)\n  return x\n")
    project.suite(concurrency={"system": 1})
    ours, theirs = pty.openpty()
    env, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        [COMMAND, *RUN, "--store", "other"], cwd=project.folder, env=env, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        plain = project.process(*RUN).err
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    assert "━" in shown.decode()
    assert "\x1b" not in plain
    for text in (plain, shown.decode()):
        assert "/30, 0 errors, 0 retries" in text
        assert "s left" in text


@pytest.mark.parametrize("command", [RUN, ("runs",), ("gate", "latest"), ("inspect", "latest"), ("plan", "suite.yaml")])
def test_direct_runs_and_readers_never_import_prefect(project, command):
    project.run()
    imported = project.process(*command, env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert " sevenlink.errors" in imported
    assert " prefect" not in imported


@pytest.mark.parametrize(("rows", "code"), [(cases(30), 0), (cases(10, 20), 1), (cases(27, 3), 3), ([], 2)])
def test_the_process_exits_with_the_code_of_its_answer(project, rows, code):
    result = project.suite(rows).process(*RUN, "--json")
    assert (result.code, result.data["exit_code"]) == (code, code)


def test_what_the_system_makes_for_itself_is_no_change(project, tmp_path):
    project.write(
        "app.py",
        """
        import os, shutil, tempfile
        os.makedirs("logs", exist_ok=True)
        def answer(x):
            with tempfile.TemporaryDirectory(dir=".") as scratch:
                shutil.copy2(__file__, scratch)
            with open("logs/calls.txt", "a") as log:
                log.write(x)
            return x
        """,
    )
    env = {"PYTHONPYCACHEPREFIX": str(tmp_path / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    runs = [project.process("run", "suite.yaml", "--direct", "--json", env=env).data for _ in range(2)]
    assert [(run["metrics"][0]["observed"], run["calls"]["system"]["made"]) for run in runs] == [(30, 30), (30, 0)]


def test_another_checkout_process_and_hash_seed_reuse_everything(project, tmp_path):
    project.write("prompt.txt", "be brief")
    project.write(
        "app.py",
        """
        import logging, pathlib, numpy
        logging.basicConfig(filename="system.log", level="INFO")
        def answer(x):
            logging.info(pathlib.Path("prompt.txt").read_text())
            return x
        """,
    )
    project.suite(system={"callable": "app:answer", "max_age": "1h", "inputs": {"env": []}})
    arguments = ("run", "suite.yaml", "--direct", "--json", "--store", tmp_path / "store")
    project.process(*arguments, env={"PYTHONHASHSEED": "1"})
    other = Project(tmp_path / "elsewhere" / "checkout")
    shutil.copytree(project.folder, other.folder, dirs_exist_ok=True)
    shutil.rmtree(project.folder)
    again = other.process(*arguments, env={"PYTHONHASHSEED": "2"}).data
    assert [link["link"] for link in again["links"] if not link["cached"]] == ["bundle"]
