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

from support import faulty_apps
from support.http import loopback_server
from support.projects import ROOT, Project, floor
from support.repositories import Repository

PATIENCE_S = 600  # no wait is a measurement, so each is long enough for a machine that is overloaded
LEFT_S = 90  # for what a run started to end after it
TURNS = ["a", "b", "c"]
SHAPES = {"plain": 60, "conversation": 40, "stream": 60, "stopping_early": 230}  # with their numbers of cases
SHAPES |= {"rounds": 20, "replay": 40, "command": 20, "python": 20, "git": 40, "git_command": 20}
OLD = 1000  # what a git baseline's system adds to a case's number, so that the service tells its calls apart
EXIT_CODES = {"good": 0, "bad": 1}  # by the system's version


def wait_for(probe, what, patience_s=PATIENCE_S):
    deadline, pause = time.monotonic() + patience_s, 0.005
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what() if callable(what) else what}"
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
    """Answers each case with the turns of its session and its number. The bad version gets many wrong."""

    def __init__(self, shape, version):
        self.shape, self.version, self.sessions, self.misbehave = shape, version, defaultdict(list), lambda *_: ()
        self.admitted, self.answered, self.room, self.changed = set(), set(), sys.maxsize, threading.Condition()

    def admit(self, room=sys.maxsize):
        """Calls beyond this many are held."""
        with self.changed:
            self.room = room
            self.changed.notify_all()

    def reply(self, request):
        asked, said = request.body["number"], TURNS
        call = (asked, request.body["seed"]) if self.shape == "rounds" else asked
        with self.changed:
            self.changed.wait_for(lambda: call in self.admitted or len(self.admitted) < self.room)
            self.admitted.add(call)
        number, is_bad = asked % OLD, self.version == "bad" and asked < OLD
        if self.shape == "conversation":
            (said := self.sessions[request.body["session"]]).append(request.body["message"])
        is_wrong = number % 5 < (2 if SHAPES[self.shape] > 20 else 4) if is_bad else number % 20 == 19
        text = f"{' '.join(said)} {'é' if is_wrong else number}"
        is_streamed = self.shape == "stream" or request.body.get("stream")
        answer = (200, _events(text), {"Content-Type": "text/event-stream"}) if is_streamed else (200, text)
        if (instead := self.misbehave(f"{call} {len(said)}", answer)) != ():
            return instead
        if len(said) == len(TURNS):
            self.answered.add(call)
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
        self.server.service = service = Service(shape, version)
        self.server.requests.clear()
        body = {name: f"{{{{ {name} }}}}" for name in ("version", "message", "session")}
        body |= {"seed": "{{ config.seed }}"} if shape == "rounds" else {}
        http = {"url": self.server.url, "body": body | {"number": "{{ input.number }}"}}
        http |= {"stream": {"text_path": "choices.0.delta.content"}} if shape == "stream" else {}
        system = self._code(project, shape) or {"http": http}
        system |= {"version": version, "timeout_s": PATIENCE_S}
        system |= {"conversation": {"turns": "turns"}} if shape == "conversation" else {}
        rows = [{"input": {"number": i, "turns": TURNS}, "expected": f"a b c {i}"} for i in range(SHAPES[shape])]
        gate = project.settings["gate"] | {"stop_early": shape == "stopping_early"}
        gate = floor(0.7) if SHAPES[shape] == 20 else gate
        gate = floor(0.85, scope="suite") if shape == "rounds" else gate
        project.suite(rows, system=system, gate=gate, concurrency={"system": 4})
        if shape.startswith("git"):
            self._commit(project, shape)
        return service

    def _code(self, project, shape, offset=0):
        """Write the app of a shape that has one, and return its system."""
        usual = {"inputs": {"env": []}}  # a rerun has other variables
        program = usual | {"max_age": "12h"}
        model = usual | {"callable": "app:answer", "replay": [f"127.0.0.1:{self.server.server_port}"]}
        command = program | {"command": [sys.executable, "-I", "-S", "app.py"]}
        python = program | {"callable": "app:answer", "python": sys.executable}
        system = {"replay": model, "git": model, "command": command, "git_command": command, "python": python}.get(
            shape
        )
        if system:
            source = faulty_apps.ASKS_A_MODEL if system is model else faulty_apps.PROGRAM
            source = source.replace('case["number"]', f'(case["number"] + {offset})')
            project.write("app.py", source.replace("PORT", str(self.server.server_port)))
        return system

    def _commit(self, project, shape):
        """The earlier commit has a good version, and a build that leaves a process running."""
        rule = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.12 if shape == "git" else 0.25}
        system = project.settings["system"] | {"build": "sleep 1200 & echo built > built"}
        project.suite(system=system, baseline="git:main", gate={"rules": [rule]})
        self._code(project, shape, OLD)
        (repository := Repository(project.folder)).commit({".gitignore": ".sevenlink\n__pycache__\n"})
        self._code(project, shape)
        repository.commit({}, "change")

    def _undisturbed(self, shape, version):
        service = self.set_up(project := Project(self.folder / f"{shape}-{version}"), shape, version)
        summary = project.run().model_dump(mode="json")
        assert (summary["exit_code"], bool(summary["stopped_early"])) == (
            EXIT_CODES[version],
            shape == "stopping_early",
        )
        outputs = _outputs(fsspec.filesystem("file"), summary)
        return SimpleNamespace(summary=summary, outputs=outputs, calls=len(service.answered), store=project.store)


def _outputs(files, summary):
    with files.open(f"{summary['bundle']}/data/observe.parquet") as file:
        rows = pq.read_table(file).to_pylist()
    return {(row["case_id"], row["replicate"]): row["output"] for row in rows if row["error_kind"] is None}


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
        self.temporary, self._started = project.folder.with_name("temporary"), time.time()
        self.temporary.mkdir(exist_ok=True)
        request.addfinalizer(self.end_processes)

    def in_turn(self, *ways):
        """For kinds that have few draws. `make test` takes the first way."""
        return ways[self.number % len(ways)]

    def start(self, *arguments, still_at=None, env=None):
        """Most commands store their calls 50 times as often as usual, so that more faults fall within a write."""
        command = Command(
            self.campaign.requests,
            folder=str(self.project.folder),
            arguments=[*map(str, arguments), "--json"],
            env={"TMPDIR": str(self.temporary)} | self.env | (env or {}) | {"FAULT_TRIAL": self.mark},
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

    def processes(self, word=""):
        """The programs that its commands started, and that have this word in their command line."""
        found = []
        for each in psutil.process_iter():
            with suppress(psutil.Error):
                is_ours = each.create_time() > self._started - 60 and each.environ().get("FAULT_TRIAL") == self.mark
                found += [each] if is_ours and word in " ".join(each.cmdline()) else []
        return found

    def check_nothing_is_left(self):
        """No process, no copy of a checkout and no other folder. The app's own forks are the app's to end."""

        def left():
            folders = [*self.temporary.glob("sevenlink-*"), *self.project.store.glob("sevenlink-*")]
            return folders + self.processes()

        wait_for(lambda: not left(), lambda: f"the end of {left()}", LEFT_S)
        self.end_processes()

    def end_processes(self):
        notes = list(self.temporary.glob("fork-*"))
        for pid in [
            *(each.pid for each in self.processes()),
            *(int(each.name.removeprefix("fork-")) for each in notes),
        ]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for each in notes:
            each.unlink()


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
        first, second = sorted(self.trial.random.choices(range(1, self.undisturbed.calls), k=2))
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
        if codes == [-signal.SIGKILL]:
            wait_for(lambda: command.has_ended, "the command to end")
            self.trial.check_nothing_is_left()  # while the service still holds the answers that a process waits for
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
        trial.check_nothing_is_left()
        trial.campaign.server.service = service = Service(self.service.shape, self.service.version)
        if self.service.shape == "replay":  # its code must run again, so only stored replies can save a call
            trial.project.write("app.py", (trial.project.folder / "app.py").read_text() + "# A comment.\n")
        again = trial.cli("run", "suite.yaml", "--direct").data
        for name in ("exit_code", "metrics", "stopped_early", "rounds", "decisions"):
            assert again.get(name) == self.undisturbed.summary.get(name), again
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
            terminalreporter.line(f"{kind:36}{', '.join(f'{count:4} {name}' for name, count in outcomes.items())}")
