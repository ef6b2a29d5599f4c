"""A small program that makes a temporary folder, and cleans up when the process that started it ends in any way.

It prints the folder's path. Each line of its input is the id of a process group to end then, or the negated id of one
that has ended already. It imports nothing of Sevenlink, so that it starts at once.
"""

import os
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a CI system may signal every process of its job
        signal.signal(number, signal.SIG_IGN)
    folder, groups = os.path.realpath(tempfile.mkdtemp(prefix="sevenlink-baseline-")), set[int]()
    try:
        print(folder, flush=True)
        for line in sys.stdin:
            groups ^= {abs(int(line))}
    finally:
        for group in groups:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
        _remove(folder)


def _remove(folder: str) -> None:
    """Remove a folder that a dying process may still be writing to, and in which a build may have locked folders."""
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        for parent, _folders, _files in os.walk(folder):
            with suppress(OSError):
                os.chmod(parent, 0o700)
        time.sleep(0.1)


if __name__ == "__main__":
    main()
