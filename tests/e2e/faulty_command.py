"""A warm interpreter that forks real `sevenlink` commands, each of which can stand still at a chosen moment.

Its stdin is a socket. A request is either a command to start, with two descriptors for its output, or a pid to poll.
"""

import itertools
import json
import os
import pkgutil
import signal
import socket
import sys
import tempfile
from importlib import import_module

from sevenlink import cli
from sevenlink.engine import batch
from sevenlink.engine.link import Runner

OURS = ("analysis", "api", "calls", "cli", "evidence", "labels", "report", "retention", "stats", "systems", "tasks")
LIBRARIES = ("httpcore", "h11", "fsspec.implementations.local", "pyarrow.compute", "pyarrow.parquet")


def warm_up():
    """Prefect is left out, since it reads its settings when it is imported."""
    for package in (import_module(f"sevenlink.{name}") for name in OURS):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    for name in LIBRARIES:
        import_module(name)
    assert "prefect" not in sys.modules


def next_command():
    """Returns only in a forked child."""
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            message, outputs, *_ = socket.recv_fds(requests, 1 << 16, 2)
            if not message:
                sys.exit()
            if isinstance(request := json.loads(message), int):
                pid, status = os.waitpid(request, os.WNOHANG | os.WUNTRACED)
                answer = ("still" if os.WIFSTOPPED(status) else os.waitstatus_to_exitcode(status)) if pid else None
            elif not (answer := os.fork()):
                for number, descriptor in enumerate([os.open(os.devnull, os.O_RDONLY), *outputs]):
                    os.dup2(descriptor, number)
                    os.close(descriptor)
                return request
            for descriptor in outputs:
                os.close(descriptor)
            requests.send(json.dumps(answer).encode())


def stand_still(link, look, change):
    """Before this change to the project's files in a look's link, or in the command. At the latest as that ends."""
    folder, is_within = os.getcwd(), False
    looks, changes, once = itertools.count(), itertools.count(), itertools.count()

    def stop():
        if next(once) == 0:
            os.kill(os.getpid(), signal.SIGSTOP)

    def on_event(event, arguments):
        is_change = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & os.O_WRONLY)
        if is_within and is_change and str(arguments[0]).startswith(folder) and next(changes) == change:
            stop()

    def watched(function, is_chosen):
        def call(*arguments):
            nonlocal is_within
            if not is_chosen(*arguments):
                return function(*arguments)
            is_within = True
            try:
                return function(*arguments)
            finally:
                stop()

        return call

    sys.addaudithook(on_event)
    Runner.run = watched(Runner.run, lambda _runner, given, *_: given.name == link and next(looks) == look)
    cli._outcome = watched(cli._outcome, lambda *_: link is None)


warm_up()
command = next_command()
os.chdir(command["folder"])
os.environ.update(command["env"])
sys.argv[1:], tempfile.tempdir = command["arguments"], None
batch._FLUSH_S *= command["flush_share"]
if command["still_at"]:
    stand_still(*command["still_at"])
cli.main()
