"""The parts of the fault campaign: commands that can stand still, a service that can misbehave, and one trial."""

import json
import os
import random
import re
import resource
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import fsspec
import psutil
import pyarrow.parquet as pq
import pytest

from support.http import loopback_server
from support.projects import ROOT, Project

PATIENCE_S = 600  # no wait is a measurement, so each is long enough for a machine that is overloaded
TURNS = ["a", "b", "c"]
SHAPES = {"plain": 60, "conversation": 40, "stream": 60, "stopping_early": 230}  # with their numbers of cases
EXIT_CODES = {"good": 0, "bad": 1}  # by the system's version


def wait_for(probe, what):
    deadline, pause = time.monotonic() + PATIENCE_S, 0.005
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause := min(pause * 1.2, 0.1))
    return found


class Command:
    """A real process, forked by e2e/faulty_command.py. Its `state` is None, "still", or its exit code."""

    def __init__(self, requests, **request):
        self._requests, self._state = requests, None
        self._outputs, theirs = zip(os.pipe(), os.pipe())
        self.pid = self._ask(request, theirs)
        for descriptor in theirs:
            os.close(descriptor)

    def _ask(self, request, descriptors=()):
        socket.send_fds(self._requests, [json.dumps(request).encode()], descriptors)
        return json.loads(self._requests.recv(100))

    @property
    def has_ended(self):
        return isinstance(self.state, int)

    @property
    def state(self):
        if not isinstance(self._state, int) and (news := self._ask(self.pid)) is not None:
            self._state = news
        return self._state

    def until_still(self):
        wait_for(lambda: self.state is not None, "the command to stand still")
        assert self.state == "still", self.result()
        return self

    def kill(self, number=signal.SIGKILL):
        if not self.has_ended:
            os.kill(self.pid, number)

    def result(self):
        self.kill(signal.SIGCONT)
        wait_for(lambda: self.has_ended, "the command to end")
        out, err = (_all_of(descriptor) for descriptor in self._outputs)
        assert "Traceback" not in err, err
        return SimpleNamespace(code=self.state, data=json.loads(out) if out and self.state >= 0 else None, err=err)


def _all_of(descriptor):
    with open(descriptor) as pipe:
        return pipe.read()


class Service:
    """Answers each case with the turns of its session and its number. The bad version gets two in five wrong."""

    def __init__(self, shape):
        self.shape, self.sessions, self.misbehave = shape, defaultdict(list), lambda *_: ()
        self.admitted, self.answered, self.room, self.changed = set(), set(), sys.maxsize, threading.Condition()

    def admit(self, room=sys.maxsize):
        """Cases beyond this many are held."""
        with self.changed:
            self.room = room
            self.changed.notify_all()

    def reply(self, request):
        number, said = request.body["number"], TURNS
        with self.changed:
            self.changed.wait_for(lambda: number in self.admitted or len(self.admitted) < self.room)
            self.admitted.add(number)
        if self.shape == "conversation":
            (said := self.sessions[request.body["session"]]).append(request.body["message"])
        is_wrong = number % 5 < 2 if request.body["version"] == "bad" else number % 20 == 19
        text = f"{' '.join(said)} {'é' if is_wrong else number}"
        answer = (200, _events(text), {"Content-Type": "text/event-stream"}) if self.shape == "stream" else (200, text)
        if (instead := self.misbehave(f"{number} {len(said)}", answer)) != ():
            return instead
        if len(said) == len(TURNS):
            self.answered.add(number)
        return answer


def _events(text):
    pieces = [json.dumps({"choices": [{"delta": {"content": letter}}]}, ensure_ascii=False) for letter in text]
    return "".join(f"data: {each}\n\n" for each in [*pieces, "[DONE]"]).encode()


class Campaign:
    """What the trials of one process share: the warm interpreter, the service's address, and the undisturbed runs."""

    def __init__(self, folder, requests, server):
        self.folder, self.requests, self.server = folder, requests, server
        self.undisturbed = cache(self._undisturbed)

    def set_up(self, project, shape, version):
        self.server.service = service = Service(shape)
        self.server.requests.clear()
        body = {name: f"{{{{ {name} }}}}" for name in ("version", "message", "session")}
        http = {"url": self.server.url, "body": body | {"number": "{{ input.number }}"}}
        http |= {"stream": {"text_path": "choices.0.delta.content"}} if shape == "stream" else {}
        system = {"http": http, "version": version, "timeout_s": PATIENCE_S}
        system |= {"conversation": {"turns": "turns"}} if shape == "conversation" else {}
        rows = [{"input": {"number": i, "turns": TURNS}, "expected": f"a b c {i}"} for i in range(SHAPES[shape])]
        gate = project.settings["gate"] | {"stop_early": shape == "stopping_early"}
        project.suite(rows, system=system, gate=gate, concurrency={"system": 4})
        return service

    def _undisturbed(self, shape, version):
        self.set_up(project := Project(self.folder / f"{shape}-{version}"), shape, version)
        summary = project.run().model_dump(mode="json")
        assert (summary["exit_code"], bool(summary["stopped_early"])) == (
            EXIT_CODES[version],
            shape == "stopping_early",
        )
        outputs = _outputs(fsspec.filesystem("file"), summary)
        return SimpleNamespace(summary=summary, outputs=outputs, store=project.store)


def _outputs(files, summary):
    with files.open(f"{summary['bundle']}/data/observe.parquet") as file:
        rows = pq.read_table(file).to_pylist()
    return {row["case_id"]: row["output"] for row in rows if row["error_kind"] is None}


@pytest.fixture(scope="session")
def campaign(tmp_path_factory):
    ours, theirs = socket.socketpair()
    forker = subprocess.Popen([sys.executable, "-P", ROOT / "tests" / "e2e" / "faulty_command.py"], stdin=theirs)
    theirs.close()
    with forker, ours, loopback_server(lambda request: server.service.reply(request)) as server:
        yield Campaign(tmp_path_factory.mktemp("undisturbed"), ours, server)


class Trial:
    """Commands on one project, of which nothing may be left running."""

    def __init__(self, request, campaign, project, seed, number):
        self.number = number  # among those of its kind
        self.request, self.campaign, self.project, self.random = request, campaign, project, random.Random(seed)
        self.store, self.files, self.env, self.mark = project.store, fsspec.filesystem("file"), {}, uuid.uuid4().hex

    def in_turn(self, *ways):
        """For kinds that have few draws. `make test` takes the first way."""
        return ways[self.number % len(ways)]

    def start(self, *arguments, still_at=None, env=None):
        """Most commands store their calls 50 times as often as usual, so that more faults fall within a write."""
        command = Command(
            self.campaign.requests,
            folder=str(self.project.folder),
            arguments=[*map(str, arguments), "--json"],
            env=self.env | (env or {}) | {"FAULT_TRIAL": self.mark},
            flush_share=self.random.choice([1, *[0.02] * 9]),
            still_at=still_at,
        )
        self.request.addfinalizer(command.kill)
        return command.until_still() if still_at else command

    def cli(self, *arguments):
        """An undisturbed command."""
        arguments = (*arguments, "--store", self.store)
        return self.start(*arguments).result() if self.env else self.project.cli(*arguments, "--json")

    def use_small_disk(self):
        """The store is on a small tmpfs, where we may mount one."""
        self.store.mkdir(exist_ok=True)
        held = self.store.rename(self.store.with_name("held"))
        self.store.mkdir()
        mount = ["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", self.store]
        if subprocess.run(mount, capture_output=True).returncode == 0:
            self.request.addfinalizer(lambda: subprocess.run(["umount", "--lazy", self.store], check=True))
        shutil.copytree(held, self.store, dirs_exist_ok=True)
        shutil.rmtree(held)

    def fill_disk(self, command):
        """Until the command ends. Without a disk of our own, none of its files may grow, as on a full disk."""
        if not os.path.ismount(self.store):
            resource.prlimit(command.pid, resource.RLIMIT_FSIZE, (0, 0))
            return
        with suppress(OSError), open(self.store / "filler", "ab", buffering=0) as filler:
            while True:
                filler.write(bytes(1 << 20))

    def result(self, command, codes):
        result = command.result()
        assert result.code in codes, result
        (self.project.store / "filler").unlink(missing_ok=True)
        return result

    def audit(self):
        """The result for each bundle."""
        return {row["bundle"]: row["result"] for row in self.cli("audit").data["bundles"]}

    def has_left_a_process(self):
        processes = (each.info for each in psutil.process_iter(["environ", "status"]))
        marked = (each for each in processes if (each["environ"] or {}).get("FAULT_TRIAL") == self.mark)
        return any(each["status"] != psutil.STATUS_ZOMBIE for each in marked)


class Run:
    """A run that is to be disturbed. Half of the time, the cache holds another version's answers and verdict."""

    def __init__(self, trial, shape="plain"):
        self.trial, self.claimed, self.safe = trial, set(), set()  # bundles that exited 0 or 1; calls that were stored
        version, other = trial.random.sample(list(EXIT_CODES), 2)
        self.undisturbed = trial.campaign.undisturbed(shape, version)
        if trial.random.random() < 0.5:
            shutil.copytree(trial.campaign.undisturbed(shape, other).store / "cache", trial.project.store / "cache")
        self.service = trial.campaign.set_up(trial.project, shape, version)
        trial.request.addfinalizer(self.service.admit)

    def start(self, *, direct=True, **options):
        return self.trial.start("run", "suite.yaml", "--store", self.trial.store, *["--direct"] * direct, **options)

    def stand_still(self, link, look=0, **options):
        """The run, at a random moment of this link."""
        if link == "observe":
            return self.amid_calls(lambda: self.start(**options))
        change = self.trial.random.randrange(90 if link == "bundle" else 7)
        command = self.start(still_at=[link, look, change], **options)
        self.safe = set(self.service.answered)
        return command

    def amid_calls(self, start):
        """The service holds its answers twice. The first time it waits until all so far have reached the store."""
        first, second = sorted(self.trial.random.choices(range(1, len(self.undisturbed.outputs)), k=2))
        self.service.admit(first)
        command = start()
        wait_for(lambda: self._stored() >= first or command.has_ended, "the answers to be stored")
        assert not command.has_ended, command.result()
        self.safe = set(self.service.answered)
        self.service.admit(second)
        wait_for(lambda: len(self.service.answered) >= second, "further calls")
        return command

    def _stored(self):
        counts = (path.rpartition(".")[2] for path in self.trial.files.find(f"{self.trial.store}/usage"))
        return sum(int(count) for count in counts if count.isdecimal())

    def finish(self, command, codes):
        """It must end in one of these codes. It decides as an undisturbed run does, and on the same outputs."""
        self.service.admit()
        result = self.trial.result(command, codes)
        if result.code in (0, 1):
            assert result.code == self.undisturbed.summary["exit_code"]
            self.claimed.add(result.data["bundle"])
        if result.code in (0, 1, 3):
            outputs = _outputs(self.trial.files, result.data)
            assert all(outputs.get(case, output) == output for case, output in self.undisturbed.outputs.items())
            self.safe |= {int(output.strip('"').split()[-1]) for output in outputs.values() if output[-2].isdecimal()}

    def recover(self):
        """A rerun finds what an undisturbed run does, and repeats no call that was stored."""
        trial = self.trial
        trial.campaign.server.service = service = Service(self.service.shape)
        again = trial.cli("run", "suite.yaml", "--direct").data
        for name in ("exit_code", "metrics", "stopped_early"):
            assert again.get(name) == self.undisturbed.summary[name], again
        assert _outputs(trial.files, again) == self.undisturbed.outputs
        assert not service.admitted & self.safe
        audited = trial.audit()
        assert {audited[bundle] for bundle in (again["bundle"], *self.claimed)} == {"verified"}, audited
        assert set(audited.values()) <= {"verified", "incomplete", "unfinished"}, audited


def pytest_terminal_summary(terminalreporter):
    if "SEVENLINK_FAULTS" in os.environ:
        counts = defaultdict(Counter)
        for outcome in ("passed", "failed", "error", "skipped"):
            for report in terminalreporter.stats.get(outcome, ()):
                if named := re.search(r"test_faults.py::.*\[(\w+)-\d+\]", report.nodeid):
                    counts[named[1]][outcome] += 1
        terminalreporter.section("faults by kind")
        for kind, outcomes in [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]:
            terminalreporter.line(f"{kind:28}{', '.join(f'{count:4} {name}' for name, count in outcomes.items())}")
