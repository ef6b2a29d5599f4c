"""Runs Sevenlink, its released commit and its peers on the same work in one go, and prints the costs as Markdown.

    python benchmarks/speed.py [--only small large http conversations decision demo scale files overlap] [--repeats 3]

Every figure is of a whole command. It exits 1 if a target is missed. docs/reference/performance.md has the method.
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import httpx
import recorded
from bench import BIN, HERE, Bench, Command, install_peers

PEERS = ("pydantic-evals==2.82.0", "inspect-ai==0.3.298")
BARE_HTTP_S = 4000 * 0.2 / 128

RUN: Command = [BIN / "sevenlink", "run", "suite.yaml"]
DIRECT: Command = [*RUN, "--direct"]
INSTANT = {"callable": "app:answer"}
FILES = (
    ("traces", 20_000, recorded.spans, 3.5),
    ("GSM8K answers through `numeric_match`", 40_000, recorded.gsm8k, 3),
    ("rows through `import`", 200_000, recorded.scores, 2.5),
    ("XQuAD answers through `token_f1`", 40_000, recorded.xquad, 2.5),
    ("transcripts", 10_000, recorded.messages, 2.5),
)


def promptfoo(bench: Bench, service: str, concurrency: int) -> Command:
    """With telemetry off it still reports that it is off. So its proxy is our service, which lets nothing through."""
    program = bench.peers.parent / "node_modules" / ".bin" / "promptfoo"
    flags = ["-c", "promptfoo.json", "-j", str(concurrency), "--no-table", "--no-progress-bar"]
    return ["env", f"https_proxy={service}", f"HTTPS_PROXY={service}", program, "eval", *flags]


def through_prefect(bench: Bench, work: str, folder: Path) -> float:
    """The seconds on a running server."""
    bench.ours(work, "embedded server", RUN, folder)
    with bench.prefect_server() as url:
        served = bench.ours(work, "running server", RUN, folder, PREFECT_API_URL=url)
    bench.expect(f"{work}: MB of memory on a running server", served.memory_mb, "<=", 500)
    return served.seconds


def small(bench: Bench) -> None:
    work, folder, python = "1,000 cases", bench.project(1000, INSTANT), bench.peers / "python"
    peers = [
        bench.measure(work, "Oloproof", [bench.peers / "oloproof", "run"], folder),
        bench.measure(work, "pydantic-evals", [python, "with_pydantic_evals.py"], folder),
        bench.measure(work, "Inspect AI", [python, "with_inspect.py"], folder),
    ]
    through_prefect(bench, work, folder)
    ours = bench.ours(work, "`--direct`", DIRECT, folder)
    bench.expect("1,000 cases: the fastest peer's time over ours", min(peers).seconds / ours.seconds, ">=", 1)
    importing: Command = [sys.executable, "-c", "import pyarrow.parquet"]
    floor = bench.measure("start-up", "`import pyarrow.parquet`", importing, folder, cold=False)
    for word in ("--help", "runs"):
        cost = bench.ours("start-up", f"`{word}`", [BIN / "sevenlink", word], folder, cold=False)
        bench.expect(f"`{word}` over that import", cost.seconds / floor.seconds, "<=", 2)


def large(bench: Bench) -> None:
    work, again, folder = "100,000 cases", "the same again", bench.project(100_000, INSTANT)
    oloproof = bench.measure(work, "Oloproof", [bench.peers / "oloproof", "run"], folder)
    oloproof_again = bench.measure(again, "Oloproof", [bench.peers / "oloproof", "run"], folder, cold=False)
    evals = bench.measure(work, "pydantic-evals", [bench.peers / "python", "with_pydantic_evals.py"], folder)
    served_s = through_prefect(bench, work, folder)
    ours = bench.ours(work, "`--direct`", DIRECT, folder, bare=True)
    ours_again = bench.ours(again, "`--direct`", DIRECT, folder, cold=False)
    bench.expect("100,000 cases: Oloproof's time over ours", oloproof.seconds / ours.seconds, ">=", 15)
    bench.expect("100,000 cases: pydantic-evals' time over ours", evals.seconds / ours.seconds, ">=", 3)
    bench.expect("100,000 cases: Oloproof's over ours on a running server", oloproof.seconds / served_s, ">=", 10)
    bench.expect("100,000 cases: MB stored", ours.stored_mb, "<=", 40)
    bench.expect("the same again: Oloproof's time over ours", oloproof_again.seconds / ours_again.seconds, ">=", 25)


def http(bench: Bench) -> None:
    with bench.service(0.2) as url:
        work, folder = "4,000 calls of 200 ms, 128 at once", bench.project(4000, {"http": {"url": url}}, 128)
        bench.measure(work, "Oloproof", [bench.peers / "oloproof", "run"], folder)
        bench.measure(work, "promptfoo", promptfoo(bench, url, 128), folder)
        ours = bench.ours(work, "`--direct`", DIRECT, folder)
    bench.expect(f"HTTP: our time over the bare {BARE_HTTP_S} s", ours.seconds / BARE_HTTP_S, "<=", 1.4)


def conversations(bench: Bench) -> None:
    work = "1,000 conversations of 3 turns"
    folder = bench.project(1000, {"callable": "app:reply", "conversation": {"turns": "script"}})
    peer = bench.measure(work, "Inspect AI", [bench.peers / "python", "with_inspect.py"], folder)
    ours = bench.measure(work, "Sevenlink, `--direct`", DIRECT, folder)
    bench.expect("conversations: Inspect AI's time over ours", peer.seconds / ours.seconds, ">=", 1)


def decision(bench: Bench) -> None:
    """What it takes to learn, twice, that a service which is right nine times in ten clears a floor of 0.8."""
    oloproof, python = bench.peers / "oloproof", bench.peers / "python"
    tools: dict[str, Command] = {
        "Sevenlink, `--stop-early`": [*DIRECT, "--stop-early"],
        "Sevenlink": DIRECT,
        "Oloproof, `early_stopping`": [oloproof, "run", "--policy", "early.yaml"],
        "Oloproof": [oloproof, "run"],
        "pydantic-evals": [python, "with_pydantic_evals.py"],
        "Inspect AI": [python, "with_inspect.py"],
    }
    print("\n| To decide on 1,000 cases | Calls | KB sent | KB stored | Calls of a rerun | KB that it adds |")
    print("|---|---|---|---|---|---|")
    with bench.service(0) as url:
        folder = bench.project(1000, {"http": {"url": url}})
        for tool, command in (tools | {"promptfoo": promptfoo(bench, url, 8)}).items():
            first = bench.once(command, folder, SERVICE=url).stored_mb * 1024
            calls, sent = httpx.get(url).json()
            added = bench.once(command, folder, cold=False, SERVICE=url).stored_mb * 1024 - first
            print(f"| {tool} | {calls} | {sent / 1024:.0f} | {first:.0f} | {httpx.get(url).json()[0]} | {added:.0f} |")
    print()


def demo(bench: Bench) -> None:
    folder = Path(shutil.copytree(HERE.parent / "suites" / "support", bench.scratch / "demo"))
    flow: Command = [sys.executable, HERE / "work" / "empty_flow.py"]
    bench.once(flow, folder)  # its first use also builds its database
    empty = bench.measure("seven empty tasks", "Prefect's temporary server", flow, folder)
    ours = bench.ours("the demo", "embedded server", RUN, folder)
    bench.expect("the demo's time over the empty flow's", ours.seconds / empty.seconds, "<=", 0.75)


def scale(bench: Bench) -> None:
    tenth = bench.measure(
        "100,000 cases, to scale from", "Sevenlink, `--direct`", DIRECT, bench.project(100_000, INSTANT)
    )
    million = bench.ours("1,000,000 cases", "`--direct`", DIRECT, bench.project(1_000_000, INSTANT))
    folder = bench.project(20_000, {"callable": "app:answer_at_length"})
    long = bench.ours("20,000 outputs of 100 KB", "`--direct`", DIRECT, folder)
    bench.expect("a million cases: time over that of 100,000", million.seconds / tenth.seconds, "<=", 12)
    bench.expect("a million cases: MB of memory", million.memory_mb, "<=", 2000)
    bench.expect("20,000 outputs of 100 KB: MB of memory", long.memory_mb, "<=", 1000)


def files(bench: Bench) -> None:
    """Recorded work, in CPU time over that of a bare script which parses the same file and writes it as Parquet."""
    for work, size, write, target in FILES:
        if write in (recorded.gsm8k, recorded.xquad) and "PUBLIC_DATA" not in os.environ:
            print(f"| {size:,} {work} | skipped without PUBLIC_DATA | | | | |")
            continue
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        command: Command = [BIN / "sevenlink", *write(folder, size)]
        bare: Command = [sys.executable, HERE / "work" / "bare_copy.py", "rows.jsonl"]
        tools = {"Sevenlink": command, "the bare script": bare}
        ours, floor = bench.in_turn(f"{size:,} {work}", {n: partial(bench.once, c, folder) for n, c in tools.items()})
        bench.expect(f"{size:,} {work}: our CPU time over the bare script's", ours.cpu_s / floor.cpu_s, "<=", target)


def overlap(bench: Bench) -> None:
    """What Prefect adds to a run whose calls take ten seconds."""
    with bench.service(0.2) as url:
        folder = bench.project(400, {"http": {"url": url}})
        tools = {"Sevenlink, embedded server": RUN, "Sevenlink, `--direct`": DIRECT}
        work = "400 calls of 200 ms, 8 at once"
        embedded, direct = bench.in_turn(work, {n: partial(bench.once, c, folder) for n, c in tools.items()})
    bench.expect("seconds that Prefect adds to ten seconds of calls", embedded.seconds - direct.seconds, "<=", 1)


def main() -> int:
    parts = {part.__name__: part for part in (small, large, http, conversations, demo, scale, files, overlap, decision)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".tools" / "peers", help="their environment")
    arguments = parser.parse_args()
    peers = install_peers(arguments.peers, *PEERS)
    print("| Work | Tool | Seconds | CPU seconds | Memory, MB | Stored, MB |\n|---|---|---|---|---|---|")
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
