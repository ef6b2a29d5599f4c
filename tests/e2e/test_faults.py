"""The fault campaign. By default it injects each kind of fault once; `make faults` injects 200.

SEVENLINK_FAULTS is their number and SEVENLINK_FAULT_SEED their seed. After each, the same things must hold: the exit
code is one that the evidence supports, no bundle looks complete and is not, no process is left, and a rerun reaches
the metrics of an undisturbed run, repeating no more than the last 5 s of calls.
"""

import json
import os
import random
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from support.projects import COMMAND, cases
from support.services import Relay, until

from sevenlink.vocabulary import LINKS

CASES = 200


class Trial:
    """One suite against one service, which is good or bad enough that an undisturbed run exits 0 or 1."""

    def __init__(self, request, project, serve, seed):
        self.request, self.project, self.random = request, project, random.Random(seed)
        self.answers, self.misbehave, self.pause_s = [], None, 0
        self.claimed = set()  # the bundles of runs that exited 0 or 1
        self.env = {"FAULT_TRIAL": uuid.uuid4().hex}
        fails = self.random.choice([6, 80])
        system = {"http": {"url": serve(self.reply).url}, "version": "1", "timeout_s": 30}
        project.suite(cases(CASES - fails, fails), system=system)
        self.undisturbed = project.run(store=project.folder / "undisturbed").model_dump(mode="json")
        assert self.undisturbed["exit_code"] == (fails == 80)
        self.answers.clear()

    def reply(self, request):
        if self.misbehave and random.Random(request.body).random() < self.share:
            return self.misbehave()
        time.sleep(self.pause_s)
        self.answers.append((request.body, time.monotonic()))
        return 200, request.body

    def take_time(self):
        """Make the calls last 8 s, which is longer than a rerun may repeat."""
        self.pause_s = 8 * 8 / CASES

    def wait_for_a_random_call(self):
        count = self.random.randrange(1, CASES)
        until(lambda: len(self.answers) >= count, "the calls")

    def start(self, *, direct=True, fault=None):
        command = [sys.executable, Path(__file__).with_name("faulty_command.py"), *fault] if fault else [COMMAND]
        command += ["run", "suite.yaml", "--json", *["--direct"] * direct]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.project.folder, env=os.environ | self.env, **pipes)

    def finish(self, process, codes):
        """Wait for a disturbed run, which must end in one of these codes."""
        out, err = process.communicate(timeout=240)
        assert process.returncode in codes, out + err
        assert "Traceback" not in err, err
        if process.returncode in (0, 1):
            assert process.returncode == self.undisturbed["exit_code"]
            self.claimed.add(json.loads(out)["bundle"])

    def recover(self, repeats_s=5):
        def leftovers():
            processes = psutil.process_iter(["environ", "status"])
            marked = (
                each for each in processes if (each.info["environ"] or {}).get("FAULT_TRIAL") == self.env["FAULT_TRIAL"]
            )
            return [each for each in marked if each.info["status"] != psutil.STATUS_ZOMBIE]

        until(lambda: not leftovers(), "every process to end", timeout=20)
        first, self.misbehave, self.pause_s, self.answers = dict(self.answers), None, 0, []
        env = {name: value for name, value in self.env.items() if name != "FAULT_TRIAL"}
        again = self.project.cli("run", "suite.yaml", "--direct", "--json", env=env).data
        assert (again["metrics"], again["exit_code"]) == (self.undisturbed["metrics"], self.undisturbed["exit_code"])
        repeated = [first[body] for body, _ in self.answers if body in first]
        assert not repeated or max(first.values()) - min(repeated) <= repeats_s
        audited = self.project.cli("audit", "--json", env=env).data["bundles"]
        assert {again["bundle"], *self.claimed} <= {row["bundle"] for row in audited if row["result"] == "verified"}
        assert {row["result"] for row in audited} <= {"verified", "incomplete", "unfinished"}, audited


def kill(trial, link):
    if link == "observe":
        trial.take_time()
    direct = trial.random.random() < 0.8
    trial.finish(trial.start(direct=direct, fault=["kill", link, str(trial.random.random())]), [-9])
    trial.recover()


def full_disk(trial):
    """The store is on a small tmpfs where we may mount one. Half of the time, temporary files are there too."""
    disk = trial.project.folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode == 0:
        trial.request.addfinalizer(lambda: subprocess.run(["umount", disk], check=True))
    trial.env |= {"DISK": str(disk), "SEVENLINK_STORE": str(disk / "store")}
    trial.env |= trial.random.choice([{}, {"TMPDIR": str(disk)}])
    link = trial.random.choice(["observe", "observe", *LINKS])
    if link == "observe":
        trial.take_time()
    process = trial.start(fault=["fill_disk", link, str(trial.random.random())])
    process.wait(240)
    (disk / "filler").unlink(missing_ok=True)
    trial.finish(process, [5, 0, 1] if link == "bundle" else [5])
    trial.recover()


def s3_outage(trial):
    bucket = trial.request.getfixturevalue("bucket")
    trial.env |= bucket.env
    trial.take_time()
    process = trial.start()
    trial.wait_for_a_random_call()
    bucket.relay.down = True
    with suppress(subprocess.TimeoutExpired):
        process.wait(trial.random.choice([1, 4, 4, 30]))
    bucket.relay.down = False
    trial.finish(process, [0, 1, 5])
    trial.recover()


def damaged_cache(trial):
    trial.finish(trial.start(), [0, 1])
    objects = sorted(path for path in (trial.project.store / "cache").rglob("*.*") if path.is_file())
    for path in trial.random.sample(objects, trial.random.choice([1, 3, len(objects)])):
        data, other = path.read_bytes(), trial.random.choice(objects).read_bytes()
        at = trial.random.randrange(len(data) or 1)
        path.write_bytes(trial.random.choice([data[:at], data[:at] + b"\xff\0" + data[at + 2 :], other]))
    trial.recover(repeats_s=float("inf"))  # calls whose only record was destroyed must be made again


def prefect_goes_away(trial):
    """Either the embedded server is killed, or a configured one drops off the network."""
    server = trial.random.random() < 0.5 and trial.request.getfixturevalue("prefect_server")
    trial.take_time()
    with Relay(server and server.port) as relay:
        trial.env |= server.env | {"PREFECT_API_URL": f"{relay.url}/api"} if server else {}
        process = trial.start(direct=False)
        trial.wait_for_a_random_call()
        relay.down = True
        for child in psutil.Process(process.pid).children():
            child.kill()
        trial.finish(process, [0, 1, 5])
    trial.recover()


def eight_at_once(trial):
    for process in [trial.start() for _ in range(8)]:
        trial.finish(process, [0, 1])
    trial.recover(repeats_s=0)


def bad_system(trial, how):
    over = threading.Event()
    trial.request.addfinalizer(over.set)
    flood = b"[" + b"0," * 9_000_000
    trial.misbehave = {"hangs": lambda: over.wait(60) and None, "floods": lambda: (200, flood), "drops": lambda: None}[
        how
    ]
    trial.share = trial.random.choice([0.03, 0.3, 1] if how == "drops" else [0.03, 0.1])
    if how == "hangs":
        trial.project.suite(system=trial.project.settings["system"] | {"timeout_s": 0.5})
    trial.finish(trial.start(), [5] if trial.share == 1 else [0, 1, 3])
    trial.project.suite(system=trial.project.settings["system"] | {"timeout_s": 30})
    trial.recover()


FAULTS = {
    **{f"kill_in_{link}": partial(kill, link=link) for link in LINKS},
    **{each.__name__: each for each in (full_disk, s3_outage, damaged_cache, prefect_goes_away, eight_at_once)},
    **{f"system_{how}": partial(bad_system, how=how) for how in ("hangs", "floods", "drops")},
}
NUMBERS = range(int(os.environ.get("SEVENLINK_FAULTS", len(FAULTS))))


@pytest.mark.parametrize(("number", "fault"), [(number, list(FAULTS)[number % len(FAULTS)]) for number in NUMBERS])
def test_a_run_survives_an_injected_fault_without_a_wrong_result(request, project, serve, number, fault):
    FAULTS[fault](Trial(request, project, serve, f"{os.environ.get('SEVENLINK_FAULT_SEED', 0)} {number}"))
