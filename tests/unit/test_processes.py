"""What a killed run had started ends with it."""

import os
import select
import signal
import subprocess
import sys

import pytest

KILLED = """
import os, signal, subprocess, sys, time
from sevenlink.usercode.processes import Processes

class Interrupted(subprocess.Popen):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        os.kill(os.getpid(), signal.SIGKILL)

processes = Processes()
print(processes.make_folder("sevenlink-test-"), flush=True)
if sys.argv[1] == "as it starts one":
    subprocess.Popen = Interrupted
processes.start(["sleep", "60"])
if os.fork() == 0:
    os.closerange(1, 3)
    time.sleep(60)
os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.parametrize("moment", ["as it starts one", "after a fork"])
def test_a_killed_process_leaves_no_child_and_no_folder(moment):
    if moment == "as it starts one" and sys.platform != "linux":
        pytest.skip("only Linux tells which processes hold a pipe")
    command = [sys.executable, "-c", KILLED, moment]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, start_new_session=True) as killed:
        folder = killed.stdout.readline().strip()
        has_ended = select.select([killed.stderr], [], [], 30)[0]  # the child and its keeper both hold that pipe
        if moment == "after a fork":
            os.killpg(killed.pid, signal.SIGKILL)
        assert has_ended
        assert (killed.stderr.read(), killed.wait(), os.path.exists(folder)) == (b"", -signal.SIGKILL, False)
