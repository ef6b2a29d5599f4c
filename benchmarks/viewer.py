"""CPU time and peak memory of `sevenlink view` on a large run, and on a store of many runs. Linux only.

python benchmarks/viewer.py [FOLDER]     a folder that is given is kept, and its stores are made only once
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import httpx

import sevenlink

CASES, RUNS, REPEATS = 100_000, 300, 3
COMMAND = [sys.executable, "-m", "sevenlink"]
LATER = ["?outcome=failed", "?slice=metadata.lang%3Dfr&page=400", "?change=worse", "?search=CAFE+777", "?search=refund"]


def run(folder: Path, cases: int, every: int, baseline: str | None = None) -> str:
    """One case in `every` fails."""
    with (folder / "cases.jsonl").open("w") as file:
        for i in range(cases):
            asked = {"input": {"question": f"Can I get a refund for order {i} from the café?"}, "expected": "refund"}
            more = {"output": "refund" if i % every else "other", "metadata": {"lang": ("en", "fr", "ar")[i % 3]}}
            print(json.dumps({"id": f"c{i}", **asked, **more}), file=file)
    suite = {
        "name": "viewed",
        "dataset": "cases.jsonl",
        "system": {"recorded": {"field": "output"}},
        "evaluators": [{"type": "exact_match", "criterion": "ok"}],
        "slices": ["metadata.lang"],
        "gate": {"rules": [{"id": "floor", "metric": "ok", "min": 0.8}]},
    }
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return sevenlink.run(folder / "suite.yaml", store=folder / f"store-{cases}", direct=True, baseline=baseline).run_id


class Server:
    def __init__(self, pid: int, url: str) -> None:
        self.files, self.url = Path(f"/proc/{pid}"), url

    def cpu_s(self) -> float:
        return sum(map(int, (self.files / "stat").read_text().split()[13:15])) / os.sysconf("SC_CLK_TCK")

    def peak_mb(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", (self.files / "status").read_text())[0]) / 1024

    def cost_s(self, path: str) -> float:
        before = self.cpu_s()
        httpx.get(self.url + path, timeout=120, trust_env=False).raise_for_status()
        return self.cpu_s() - before

    def until_idle_s(self) -> float:
        before = last = self.cpu_s()
        while True:
            time.sleep(1)
            if last == (last := self.cpu_s()):
                return last - before


@contextmanager
def viewing(store: Path) -> Iterator[Server]:
    with subprocess.Popen([*COMMAND, "view", "--store", store, "--port", "0"], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            server = Server(process.pid, process.stdout.readline().decode().strip())
            server.cost_s("static/viewer.js")  # it has started
            yield server
        finally:
            process.terminate()


def large_run(store: Path) -> dict[str, float]:
    inspect = subprocess.Popen([*COMMAND, "inspect", "latest", "--failures", "--store", store], stdout=subprocess.PIPE)
    usage = os.wait4(inspect.pid, 0)[2]
    found = {"inspect --failures, s": usage.ru_utime + usage.ru_stime}
    with viewing(store) as server:
        found["the server's start, s"] = server.cpu_s()
        found["the first page of cases, s"] = server.cost_s("runs/latest/cases")
        found["preparing the search after that page, s"] = server.until_idle_s()
        for view in (*LATER, "/c77770"):
            found[f"cases{view}, s"] = server.cost_s(f"runs/latest/cases{view}")
        found["the overview, s"] = server.cost_s("runs/latest")
        return found | {"the server's peak, MB": server.peak_mb()}


def many_runs(store: Path) -> dict[str, float]:
    with viewing(store) as server:
        return {f"/{path} of {RUNS} runs, s": server.cost_s(path) for path in ("", "suites/viewed")}


def main(folder: Path) -> None:
    large, many = folder / f"store-{CASES}", folder / "store-20"
    if not large.exists():
        run(folder, CASES, 10, run(folder, CASES, 15))
        for _ in range(RUNS):
            run(folder, 20, 10)
        (many / "bundles").rename(folder / "bundles-taken-away")  # so a page that reads one fails
    repeats = [large_run(large) | many_runs(many) for _ in range(REPEATS)]
    for name in repeats[0]:
        print(f"{median(each[name] for each in repeats):8.2f}  {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
