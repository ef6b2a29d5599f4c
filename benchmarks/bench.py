"""What the benchmarks measure with: projects that every tool can run, and the cost of a whole command."""

import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

HERE, BIN = Path(__file__).resolve().parent, Path(sys.executable).parent
RELEASED = "3e98ccc"
OLOPROOF = "oloproof==0.1.0a20"
PROMPTFOO = "promptfoo@0.126.0"  # needs Node.js 22.22 or later
QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PROMPTFOO_DISABLE_TELEMETRY": "1",
    "PROMPTFOO_DISABLE_UPDATE": "1",
    "PROMPTFOO_DISABLE_REMOTE_GENERATION": "true",
    "PROMPTFOO_DISABLE_SHARING": "1",
}
_STORES = (".sevenlink", ".oloproof", "store")

Command = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    memory_mb: float
    stored_mb: float
    cpu_s: float


def install_peers(folder: Path, *packages: str) -> Path:
    """Install Oloproof, promptfoo and these packages in an environment of their own, and return its `bin` folder."""
    programs = folder.resolve() / "bin"
    if not programs.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([programs / "python", "-m", "pip", "install", "--quiet", OLOPROOF, *packages], check=True)
    if not (folder / "node_modules").exists():
        npm = ["npm", "install", "--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
        subprocess.run([*npm, "--prefix", folder, PROMPTFOO], check=True)
    return programs


def _for_promptfoo(url: str | None, questions: list[str]) -> dict[str, Any]:
    request = {"method": "POST", "headers": {"Content-Type": "application/json"}, "body": {"question": "{{ prompt }}"}}
    return {
        "prompts": ["{{ question }}"],
        "providers": [{"id": "http", "config": {"url": url, **request, "transformResponse": "json.label"}}],
        "defaultTest": {"assert": [{"type": "equals", "value": "refund"}]},
        "tests": [{"vars": {"question": question}} for question in questions],
    }


class Bench:
    def __init__(self, scratch: Path, peers: Path, repeats: int) -> None:
        self.scratch, self.peers, self.repeats = scratch, peers, repeats
        theirs = ("PREFECT_", "SEVENLINK_", "PYTHONDONTWRITEBYTECODE")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        self.env |= QUIET | {"HOME": str(scratch), "PROMPTFOO_CONFIG_DIR": "store"}
        self.env |= {"PROMPTFOO_PASS_RATE_THRESHOLD": "80"}
        archive = subprocess.run(["git", "archive", RELEASED], cwd=HERE.parent, capture_output=True, check=True).stdout
        (scratch / RELEASED).mkdir()
        subprocess.run(["tar", "-x", "-C", scratch / RELEASED], input=archive, check=True)
        self.targets: list[tuple[str, float, str, float]] = []

    def project(self, cases: int, system: dict[str, Any], concurrency: int = 8) -> Path:
        """One folder that every tool can run. Nine cases in ten pass, and no two are alike."""
        folder = Path(shutil.copytree(HERE / "work", tempfile.mkdtemp(dir=self.scratch), dirs_exist_ok=True))
        questions = [f"Can I get a refund for order {i}?" if i % 10 else f"Where is order {i}?" for i in range(cases)]
        with open(folder / "cases.jsonl", "w") as file:
            for i, question in enumerate(questions):
                given = {"question": question} | (
                    {"script": ["Hello.", "I need help.", question]} if "conversation" in system else {}
                )
                print(json.dumps({"id": f"c{i}", "input": given, "expected": {"label": "refund"}}), file=file)
        rules = [{"id": "floor", "metric": "ok", "min": 0.8}]
        match = {"type": "exact_match", "criterion": "ok", "field": "label"}
        shared = {"version": 1, "dataset": "cases.jsonl", "concurrency": {"system": concurrency}}
        system = {"version": "1", **system}
        documents = {
            "suite.yaml": {
                **shared,
                "name": "speed",
                "system": system,
                "evaluators": [match | {"expected_field": "label"}],
                "gate": {"rules": rules},
            },
            "oloproof.yaml": {
                **shared,
                "project": "speed",
                "system": {"name": "speed", **system},
                "evaluators": [match],
            },
            "release.yaml": {"version": 1, "rules": rules},
            "early.yaml": {"version": 1, "rules": rules, "early_stopping": True},
            "promptfoo.json": _for_promptfoo(system.get("http", {}).get("url"), questions if "http" in system else []),
        }
        for name, document in documents.items():
            (folder / name).write_text(json.dumps(document))
        return folder

    def once(self, command: Command, folder: Path, *, cold: bool = True, **env: str) -> Cost:
        stores = [folder / name for name in _STORES]
        for store in stores if cold else ():
            shutil.rmtree(store, ignore_errors=True)
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, env=self.env | env, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
            if process.returncode:
                log.seek(0)
                sys.exit(f"{command} exited {process.returncode}:\n{log.read()[-2000:].decode(errors='replace')}")
        stored = sum(path.stat().st_size for store in stores for path in store.rglob("*") if path.is_file())
        return Cost(seconds, usage.ru_maxrss / 1024, stored / 2**20, usage.ru_utime + usage.ru_stime)

    def in_turn(self, work: str, tools: dict[str, Callable[[], Cost]]) -> list[Cost]:
        """Per tool, the median of the repeats. They take turns, so that a slow spell of the machine hits them all."""
        rounds = [[once() for once in tools.values()]]
        if min(rounds[0]).seconds < 12:  # the first time may have compiled bytecode, so it does not count
            rounds = [[once() for once in tools.values()] for _ in range(self.repeats)]
        costs = [Cost(*map(statistics.median, zip(*each))) for each in zip(*rounds)]
        for tool, cost in zip(tools, costs):
            figures = f"{cost.seconds:.2f} | {cost.cpu_s:.2f} | {cost.memory_mb:.0f} | {cost.stored_mb:.1f}"
            print(f"| {work} | {tool} | {figures} |", flush=True)
        return costs

    def measure(self, work: str, tool: str, command: Command, folder: Path, *, cold: bool = True) -> Cost:
        return self.in_turn(work, {tool: lambda: self.once(command, folder, cold=cold)})[0]

    def ours(
        self, work: str, mode: str, command: Command, folder: Path, *, cold: bool = True, bare: bool = False, **env: str
    ) -> Cost:
        """Sevenlink in turn with its released commit, which has a copy of the folder, and perhaps the bare script."""
        copy, released = folder.with_name(f"{folder.name}-released"), str(self.scratch / RELEASED / "src")
        if not copy.exists():
            shutil.copytree(folder, copy, ignore=shutil.ignore_patterns(*_STORES))
        tools = {
            f"Sevenlink, {mode}": lambda: self.once(command, folder, cold=cold, **env),
            f"{RELEASED}, {mode}": lambda: self.once(command, copy, cold=cold, PYTHONPATH=released, **env),
        }
        if bare:
            tools["the bare script"] = lambda: self.once([sys.executable, "bare.py"], folder, cold=False)
        now, before, *floors = self.in_turn(work, tools)
        for floor in floors:
            self.expect(f"{work}: our time over the bare script's", now.seconds / floor.seconds, "<=", 2)
        self.expect(f"{work}, {mode}: our time over that of {RELEASED}", now.seconds / before.seconds, "<=", 1.1)
        return now

    def expect(self, what: str, value: float, sign: str, target: float) -> None:
        self.targets.append((what, value, sign, target))

    @contextmanager
    def background(self, command: Command, **env: str) -> Iterator[subprocess.Popen[bytes]]:
        with subprocess.Popen(
            command, env=self.env | env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    @contextmanager
    def prefect_server(self) -> Iterator[str]:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        url = f"http://127.0.0.1:{port}/api"
        command: Command = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui"]
        with self.background(command, PREFECT_HOME=str(self.scratch / "server")) as server:
            while server.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/health")
                    break
                time.sleep(0.5)
            yield url

    @contextmanager
    def service(self, delay_s: float) -> Iterator[str]:
        with self.background([sys.executable, HERE / "work" / "service.py", str(delay_s)]) as service:
            assert service.stdout
            yield f"http://127.0.0.1:{int(service.stdout.readline())}"
