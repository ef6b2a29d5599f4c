"""Copy an earlier commit to a temporary folder, and run its system there in a separate process (`old_worker.py`)."""

import io
import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sevenlink.core import limits, secrets
from sevenlink.core.display import clip
from sevenlink.core.git import earlier_name
from sevenlink.engine.job import GitBaseline, Job, Options
from sevenlink.engine.state import Halt, RunState
from sevenlink.errors import ConfigError
from sevenlink.records.policy import Policy
from sevenlink.records.record import Record, Records
from sevenlink.runs.changed_files import text_of
from sevenlink.runs.copy_checks import Copy
from sevenlink.runs.old_checkout import CannotRun, OldCheckout
from sevenlink.runs.tracked_files import declared_name
from sevenlink.store.nodes import Node
from sevenlink.suite.file import load_suite
from sevenlink.suite.models import Budget, Suite
from sevenlink.systems import System
from sevenlink.usercode import packages
from sevenlink.usercode.places import is_own, own_output_files

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

_TICK_S, _GRACE_TICKS = 0.1, 50


@dataclass(frozen=True)
class Setup:
    """The first message to the process that runs an earlier commit: where the copy is, and how to set itself up."""

    copy: Copy
    file: Path | None  # the suite file in the copy
    stand_in: Suite  # today's suite, placed in the copy
    store: str
    run_id: str
    started: float
    options: Options
    import_path: list[str]
    environment: dict[str, str]
    working_folder: Path


class OldSuite(NamedTuple):
    """The system, settings and cases of the suite at an earlier commit. `cases` is None if they cannot be read."""

    system: System
    settings: dict[str, Any]
    cases: Record | None


class Observation(NamedTuple):
    """The outcome of calling a system outside the run's own links, such as the baseline's system.

    `node` holds the outputs, and is None if there are none. `calls` and `usage` count the calls, tokens and cost.
    `halt` says why the calls stopped early, if they did.
    """

    node: Node | None
    cases: Record
    calls: dict[str, Any]
    usage: dict[str, dict[str, float]]
    halt: Halt | None

    @classmethod
    def of(cls, node: Node | None, cases: Record, state: RunState) -> Self:
        return cls(node, cases, state.calls, {party: dict(each) for party, each in state.usage.items()}, state.halt)


class Examined(NamedTuple):
    """The result of testing today's system against the rules of an earlier commit's suite."""

    unmet: list[str]  # a sentence on each rule that it does not meet
    needs_another_round: bool
    cost: Observation


class OldSystem:
    """Runs the system and the suite of an earlier commit, by sending requests to a separate process until closed."""

    def __init__(self, job: Job, baseline: GitBaseline, run_id: str, state: RunState) -> None:
        self._job, self._baseline, self._run_id, self._state = job, baseline, run_id, state
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def start(self) -> None:
        """Create the temporary folder and start the process that will run the earlier commit. Do not wait for it."""
        from multiprocessing.connection import Connection  # which most runs never need

        self.checkout = OldCheckout(self._baseline.top, self._baseline.commit)
        self._cleanup.callback(self.checkout.close)
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-P", "-m", "sevenlink.flows.old_worker", str(theirs.fileno())]
            # What the old code prints must not mix with --json.
            self._process = self.checkout.processes.start(command, pass_fds=[theirs.fileno()], stdout=2)
        self._cleanup.callback(self.checkout.processes.end, self._process)
        self._connection = self._cleanup.enter_context(Connection(ours.detach()))

    def export(self) -> None:
        self.checkout.export()

    def load(self) -> OldSuite:
        """Set up a temporary copy of the earlier commit, have the separate process load its suite, and return that.

        The copy gets the untracked `.env*` files, an untracked dataset unless the system is `recorded`, and the files
        that today's or the earlier suite lists as shared. The earlier suite's build command, or else today's, is run in
        it. If only today's suite has a build command, that command takes the place of the earlier suite's shared files.
        Raise CannotRun if the copy cannot be made or built, or its suite cannot be read.
        """
        checkout, suite = self.checkout, self._job.declared()
        self.export()
        files = checkout.files
        self.file = suite_file_in(suite, checkout)
        dataset = [suite.dataset.path] if suite.dataset.path and not suite.system.recorded else []
        checkout.share(suite.root, [*suite.system.shared_files, *dataset])
        build = suite.system.build
        with suppress(ConfigError):  # the process reports a suite that cannot be read
            if self.file:
                earlier = load_suite(self.file)
                if earlier.system.build or not build:
                    earlier_root = checkout.top / earlier.root.relative_to(checkout.folder)
                    checkout.share(earlier_root, earlier.system.shared_files)
                build = earlier.system.build or build
        root = self.file.parent if self.file else checkout.counterpart(suite.root)
        working_folder = checkout.counterpart(Path.cwd())
        for folder in (root, working_folder):
            folder.mkdir(parents=True, exist_ok=True)
        modules = packages.own_modules(checkout.top, checkout.folder, files)
        sources = [str(checkout.folder / each) for each in packages.source_folders(modules, files)]
        built = frozenset[Path]()
        if build:
            before = checkout.paths()
            self._build(build, root, _environment(self._job, checkout, sources))
            built = frozenset(each.parent for each in checkout.paths() - before)
        reports = frozenset(own_output_files())
        self._send(
            Setup(
                Copy(checkout.top, checkout.folder, checkout.changed_files, modules, built, reports),
                self.file,
                _stand_in(suite, root),
                self._job.store.location,
                self._run_id,
                self._job.started,
                replace(self._job.options, progress=None, dask=None),
                list(dict.fromkeys([*sources, *(_moved(checkout, each) for each in sys.path)])),
                _environment(self._job, checkout, sources),
                working_folder,
            )
        )
        found: OldSuite = self._ask("suite")
        return found

    def _build(self, command: str, root: Path, environment: dict[str, str]) -> None:
        log, deadline = self.checkout.scratch / "build.log", time.monotonic() + limits.BUILD_S
        with log.open("wb") as output:
            process = self.checkout.processes.start(
                command, shell=True, cwd=root, env=environment, stdout=output, stderr=output
            )
        try:
            while process.poll() is None:
                self._state.check()
                if time.monotonic() > deadline:
                    raise CannotRun(f"`system.build` did not end within {limits.BUILD_S:,} s")
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_S)
        finally:
            self.checkout.processes.end(process)
        if process.returncode:
            last_lines = secrets.redact_error(log.read_text(errors="replace")).strip().splitlines()[-3:]
            raise CannotRun(f"`system.build` ended with status {process.returncode}", clip(" ".join(last_lines), 400))

    def observe(self, cases: Record, replicates: int, budget: Budget, *, again: bool, aside: str | None) -> Observation:
        observed: Observation = self._ask("observe", cases, replicates, budget, self._state.is_dry, again, aside)
        return observed

    def observe_as(
        self, system: System, salt: object, cases: Record, among: Record, replicates: int, budget: Budget
    ) -> Observation:
        """Call the copied code on `cases` with the settings in `system`, and return its outputs.

        `among` is the whole dataset, from which each case gets its seed. `salt` is added to the cache keys, so that a
        new salt reuses no earlier output.
        """
        observed: Observation = self._ask("observe_as", system, salt, cases, among, replicates, budget)
        return observed

    def examine(self, candidate: Records, baseline: Records | None, budget: Budget, aside: str | None) -> Examined:
        """Score both sides' outputs with the earlier suite's evaluators, and return that suite's verdict on them.

        The result lists the rules that the `candidate`, today's system, does not meet, and says whether another round
        of calls is needed and what the scoring cost. `baseline` is None if there are no outputs to compare with.
        `aside` is as in a Job.
        """
        result: Examined = self._ask("examine", candidate, baseline, budget, aside)
        return result

    def _send(self, value: object) -> None:
        with suppress(ConnectionError):  # reading the answer shows that the process has ended
            send(self._connection, value)

    def _ask(self, request: str, *arguments: object) -> Any:
        self._send((request, arguments))
        ticks_since_halt = 0
        while not self._connection.poll(_TICK_S) and self._process.poll() is None:
            if self._state.halt:  # the process gets a moment to store the answers that were paid for
                self._process.terminate()
                ticks_since_halt += 1
            if ticks_since_halt > _GRACE_TICKS:
                break
        self._state.check()
        with suppress(EOFError, ConnectionError):
            if self._connection.poll():
                answer = receive(self._connection)
                if isinstance(answer, Exception):
                    raise answer
                return answer
        raise CannotRun(f"its process ended with status {self._process.wait()}")


def _moved(checkout: OldCheckout, entry: str) -> str:
    """Return an entry of the import path, redirected to the copy if it is a user's folder in the checkout."""
    place = os.path.abspath(entry)
    return str(checkout.counterpart(place)) if is_own(place) else entry


def _environment(job: Job, checkout: OldCheckout, sources: list[str]) -> dict[str, str]:
    """Return the environment variables for the earlier commit's process, with paths redirected to the copy.

    PYTHONPATH gets the copy's source folders (`sources`), and those of packages installed as editable, so that child
    processes import the copy's code too.
    """
    environment = checkout.environment(job.environment)
    listed = [_moved(checkout, each) for each in job.environment.get("PYTHONPATH", "").split(os.pathsep) if each]
    editable = [_moved(checkout, each) for each in sys.path if os.path.isdir(each) and _is_in_pth_file(each, checkout)]
    if folders := list(dict.fromkeys([*sources, *listed, *editable])):
        environment["PYTHONPATH"] = os.pathsep.join(folders)
    return environment


def _is_in_pth_file(entry: str, checkout: OldCheckout) -> bool:
    if not Path(entry).resolve().is_relative_to(checkout.top):
        return False
    files = (file for folder in sys.path if folder.endswith("-packages") for file in Path(folder).glob("*.pth"))
    return any(entry in map(os.path.normpath, file.read_text(errors="replace").splitlines()) for file in files)


def suite_file_in(suite: Suite, checkout: OldCheckout) -> Path | None:
    """Return the path of the suite's file in the copy of an earlier commit, or None if it has none.

    If there is no file at the same path, it is the one that git takes to be renamed, or else a YAML file that declares
    a suite of the same name.
    """
    if suite.file is None or not suite.file.is_relative_to(checkout.top):
        return None
    same = checkout.folder / earlier_name(checkout.top, checkout.commit, str(suite.file.relative_to(checkout.top)))
    if same.is_file():
        return same
    paths = (checkout.folder / name for name in checkout.files if name.endswith((".yaml", ".yml")))
    return next((path for path in paths if declared_name(text_of(path)) == suite.name), None)


def _stand_in(suite: Suite, root: Path) -> Suite:
    """Return today's suite with its folder set to `root` in the copy, for use if the earlier commit has no suite file.

    Evaluators, rules, variants and inline cases are left out, so that it can be sent to a process. Raise CannotRun if
    the system is a Python function object, since the state that the calling program gave it cannot be made again there.
    """
    system = suite.system
    settings = (value for part in (system.rag, system.conversation) if part for _, value in part)
    if any(map(callable, (system.callable, *settings))):
        raise CannotRun("it is a function object, whose state cannot be made again. Give it as `module:function`")
    dataset = suite.dataset.model_copy(update={"rows": None, "callable": None})
    scoring = {"evaluators": (), "metrics": (), "gate": Policy()}
    placed = suite.model_copy(update={**scoring, "dataset": dataset, "variants": {}})
    placed._root, placed._file, placed._policy_file, placed._declared_system = root, None, None, None
    return placed


# Both ends of the connection are this release of Sevenlink, started by one user.


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return (_record, (value.read(), value.unmasked)) if isinstance(value, Record) else NotImplemented


def _record(content: bytes, unmasked: Record | None) -> Record:
    record = Record(io.BytesIO(content))
    record.unmasked = unmasked
    return record


def send(connection: "Connection", value: object) -> None:
    """Send a value to the other process, with the secrets that this one knows, since the other must mask them too."""
    message = io.BytesIO()
    _Pickler(message).dump((secrets.known(), value))
    connection.send_bytes(message.getbuffer())


def receive(connection: "Connection") -> Any:
    """Return the next value from the other process, and register the secrets that came with it for masking.

    Raise EOFError if that process ended before it had sent the whole value.
    """
    try:
        message = connection.recv_bytes()
    except OSError:
        raise EOFError from None
    known, value = pickle.loads(message)
    secrets.learn(known)
    return value
