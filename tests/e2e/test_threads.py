"""Runs through Prefect in two threads of one program."""

import subprocess
import sys

from support.projects import Project, cases

HOST = """
import logging, os, sys, threading, types
from concurrent.futures import ThreadPoolExecutor
import sevenlink

meeting = sys.modules["meeting"] = types.ModuleType("meeting")
meeting.wait, meeting.first_ended = threading.Barrier(2, timeout=45).wait, threading.Event()
before = dict(os.environ), logging.root.handlers[:], logging.raiseExceptions
with ThreadPoolExecutor() as pool:
    runs = [pool.submit(sevenlink.run, name, store=f"{name}/.sevenlink", direct=False) for name in ("one", "two")]
    runs[0].add_done_callback(lambda _: meeting.first_ended.set())
for summary in (run.result() for run in runs):
    print(summary.status, summary.metrics[0].estimate, [note for note in summary.warnings if "Prefect" in note])
print(before == (dict(os.environ), logging.root.handlers, logging.raiseExceptions))
"""


def test_two_prefect_runs_overlap_and_the_last_restores_the_process(tmp_path):
    for name, then in (("one", "pass"), ("two", "meeting.first_ended.wait(120)")):
        project = Project(tmp_path / name).suite(cases(1), system={"callable": "app:answer", "timeout_s": 240})
        project.write("app.py", f"import meeting\ndef answer(x):\n meeting.wait()\n {then}\n return x")
    done = subprocess.run([sys.executable, "-c", HOST], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.stdout.splitlines(), done.stderr) == (["COMPLETE 1.0 []", "COMPLETE 1.0 []", "True"], "")
