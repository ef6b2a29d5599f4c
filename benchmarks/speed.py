"""Runs Sevenlink and its peers on the same work in one go, and prints times, memory and ratios as Markdown.

    python benchmarks/speed.py [--only small large http demo scale] [--repeats 3]

Every figure is of a whole command. It exits 1 if a target is missed. docs/reference/performance.md has the method.
"""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import httpx

HERE, BIN = Path(__file__).resolve().parent, Path(sys.executable).parent
PEERS = ("oloproof==0.1.0a20", "pydantic-evals==2.82.0", "inspect-ai==0.3.298")
BARE_HTTP_S = 4000 * 0.2 / 128

Command = Sequence[str | Path]


class Cost(NamedTuple):
    seconds: float
    memory_mb: float
    stored_mb: float


class Bench:
    def __init__(self, scratch: Path, peers: Path, repeats: int) -> None:
        self.scratch, self.peers, self.repeats = scratch, peers, repeats
        theirs = ("PREFECT_", "SEVENLINK_", "PYTHONDONTWRITEBYTECODE")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        self.env |= {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false", "HOME": str(scratch)}
        self.targets: list[tuple[str, float, str, float]] = []

    def project(self, cases: int, system: dict[str, Any], concurrency: int = 8) -> Path:
        """One folder that every tool can run. Nine cases in ten pass, and no two are alike."""
        folder = Path(shutil.copytree(HERE / "work", tempfile.mkdtemp(dir=self.scratch), dirs_exist_ok=True))
        with open(folder / "cases.jsonl", "w") as file:
            for i in range(cases):
                question = f"Can I get a refund for order {i}?" if i % 10 else f"Where is order {i}?"
                print(
                    json.dumps({"id": f"c{i}", "input": {"question": question}, "expected": {"label": "refund"}}),
                    file=file,
                )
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
        }
        for name, document in documents.items():
            (folder / name).write_text(json.dumps(document))
        return folder

    def once(self, command: Command, folder: Path, *, cold: bool = True, **env: str) -> Cost:
        stores = [folder / name for name in (".sevenlink", ".oloproof", "store")]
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
        return Cost(seconds, usage.ru_maxrss / 1024, stored / 2**20)

    def measure(self, work: str, tool: str, command: Command, folder: Path, *, cold: bool = True, **env: str) -> Cost:
        """The median of the repeats. A command that takes over 20 s runs once."""
        costs = [self.once(command, folder, cold=cold, **env)]
        if costs[0].seconds < 20:  # the first time may have compiled bytecode, so it does not count
            costs = [self.once(command, folder, cold=cold, **env) for _ in range(self.repeats)]
        cost = Cost(*map(statistics.median, zip(*costs)))
        print(f"| {work} | {tool} | {cost.seconds:.2f} | {cost.memory_mb:.0f} | {cost.stored_mb:.1f} |", flush=True)
        return cost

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

    def through_prefect(self, work: str, folder: Path) -> Cost:
        self.measure(work, "Sevenlink, embedded server", RUN, folder)
        with self.prefect_server() as url:
            return self.measure(work, "Sevenlink, running server", RUN, folder, PREFECT_API_URL=url)


RUN: Command = [BIN / "sevenlink", "run", "suite.yaml"]
DIRECT: Command = [*RUN, "--direct"]
OURS, INSTANT = "Sevenlink, `--direct`", {"callable": "app:answer"}


def small(bench: Bench) -> None:
    work, folder, python = "1,000 cases", bench.project(1000, INSTANT), bench.peers / "python"
    peers = [
        bench.measure(work, "Oloproof", [bench.peers / "oloproof", "run"], folder),
        bench.measure(work, "pydantic-evals", [python, "with_pydantic_evals.py"], folder),
        bench.measure(work, "Inspect AI", [python, "with_inspect.py"], folder),
    ]
    bench.through_prefect(work, folder)
    ours = bench.measure(work, OURS, DIRECT, folder)
    bench.expect("1,000 cases: the fastest peer's time over ours", min(peers).seconds / ours.seconds, ">=", 1)
    floor = bench.measure(
        "start-up", "`import pyarrow.parquet`", [sys.executable, "-c", "import pyarrow.parquet"], folder, cold=False
    )
    for word in ("--help", "runs"):
        cost = bench.measure("start-up", f"`sevenlink {word}`", [BIN / "sevenlink", word], folder, cold=False)
        bench.expect(f"`{word}` over that import", cost.seconds / floor.seconds, "<=", 2)


def large(bench: Bench) -> None:
    work, again, folder = "100,000 cases", "the same again", bench.project(100_000, INSTANT)
    oloproof = bench.measure(work, "Oloproof", [bench.peers / "oloproof", "run"], folder)
    oloproof_again = bench.measure(again, "Oloproof", [bench.peers / "oloproof", "run"], folder, cold=False)
    evals = bench.measure(work, "pydantic-evals", [bench.peers / "python", "with_pydantic_evals.py"], folder)
    served = bench.through_prefect(work, folder)
    ours = bench.measure(work, OURS, DIRECT, folder)
    ours_again = bench.measure(again, OURS, DIRECT, folder, cold=False)
    bench.expect("100,000 cases: Oloproof's time over ours", oloproof.seconds / ours.seconds, ">=", 15)
    bench.expect("100,000 cases: pydantic-evals' time over ours", evals.seconds / ours.seconds, ">=", 3)
    bench.expect("100,000 cases: Oloproof's over ours on a running server", oloproof.seconds / served.seconds, ">=", 10)
    bench.expect("100,000 cases: MB of memory", max(ours.memory_mb, served.memory_mb), "<=", 500)
    bench.expect("100,000 cases: MB stored", ours.stored_mb, "<=", 40)
    bench.expect("the same again: Oloproof's time over ours", oloproof_again.seconds / ours_again.seconds, ">=", 25)


def http(bench: Bench) -> None:
    with bench.background([sys.executable, HERE / "work" / "service.py"]) as service:
        assert service.stdout
        folder = bench.project(4000, {"http": {"url": f"http://127.0.0.1:{int(service.stdout.readline())}"}}, 128)
        work = "4,000 calls of 200 ms, 128 at once"
        bench.measure(work, "Oloproof", [bench.peers / "oloproof", "run"], folder)
        ours = bench.measure(work, OURS, DIRECT, folder)
    bench.expect(f"HTTP: our time over the bare {BARE_HTTP_S} s", ours.seconds / BARE_HTTP_S, "<=", 1.4)


def demo(bench: Bench) -> None:
    folder = Path(shutil.copytree(HERE.parent / "suites" / "support", bench.scratch / "demo"))
    flow: Command = [sys.executable, HERE / "work" / "empty_flow.py"]
    bench.once(flow, folder)  # its first use also builds its database
    empty = bench.measure("seven empty tasks", "Prefect's temporary server", flow, folder)
    ours = bench.measure("the demo", "Sevenlink, embedded server", RUN, folder)
    bench.expect("the demo's time over the empty flow's", ours.seconds / empty.seconds, "<=", 0.75)


def scale(bench: Bench) -> None:
    tenth = bench.measure("100,000 cases, to scale from", OURS, DIRECT, bench.project(100_000, INSTANT))
    million = bench.measure("1,000,000 cases", OURS, DIRECT, bench.project(1_000_000, INSTANT))
    long = bench.measure(
        "20,000 outputs of 100 KB", OURS, DIRECT, bench.project(20_000, {"callable": "app:answer_at_length"})
    )
    bench.expect("a million cases: time over that of 100,000", million.seconds / tenth.seconds, "<=", 12)
    bench.expect("a million cases: MB of memory", million.memory_mb, "<=", 2000)
    bench.expect("20,000 outputs of 100 KB: MB of memory", long.memory_mb, "<=", 1000)


def main() -> int:
    parts = {part.__name__: part for part in (small, large, http, demo, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".tools" / "peers", help="their environment")
    arguments = parser.parse_args()
    peers = arguments.peers.resolve() / "bin"
    if not peers.exists():
        subprocess.run([sys.executable, "-m", "venv", arguments.peers], check=True)
    subprocess.run([peers / "python", "-m", "pip", "install", "--quiet", *PEERS], check=True)
    print("| Work | Tool | Seconds | Memory, MB | Stored, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), peers, arguments.repeats)
        for name in arguments.only:
            parts[name](bench)
    print("\n| Figure | Measured | Target | Holds |\n|---|---|---|---|")
    held = [value >= target if sign == ">=" else value <= target for _, value, sign, target in bench.targets]
    for (what, value, sign, target), holds in zip(bench.targets, held):
        print(f"| {what} | {value:.{2 if value < 20 else 0}f} | {sign} {target:g} | {'yes' if holds else 'NO'} |")
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
