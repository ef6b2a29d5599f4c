"""`python faulty_command.py FAULT LINK SHARE ARGUMENTS...` is `sevenlink ARGUMENTS...` with a fault inside one link.

The fault comes after SHARE of the link's usual time, and at the latest as the link ends.
"""

import os
import resource
import signal
import sys
import threading
from contextlib import suppress

from sevenlink import cli
from sevenlink.engine.runner import Runner

USUAL_S = {
    "observe": 8,
    "measure": 0.02,
    "infer": 0.3,
    "diagnose": 0.01,
    "decide": 0.02,
    "recommend": 0.02,
    "bundle": 0.06,
}


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fill_disk():
    """Fill the file system that the campaign mounted. Without one, refuse to let any file grow, as a full disk does."""
    if not os.path.ismount(os.environ["DISK"]):
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        return
    with suppress(OSError), open(os.path.join(os.environ["DISK"], "filler"), "ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))


fault, name, share, *sys.argv[1:] = sys.argv[1:]
inject, run_link = globals()[fault], Runner.run


def run_faultily(runner, link, *arguments):
    if link.name != name:
        return run_link(runner, link, *arguments)
    timer = threading.Timer(float(share) * USUAL_S[name], inject)
    timer.start()
    try:
        return run_link(runner, link, *arguments)
    finally:
        timer.cancel()
        inject()


Runner.run = run_faultily
cli.main()
