"""Simulate a year of pull requests, gate them with Sevenlink and with other tools, and print a table in Markdown.

    python benchmarks/year.py [--tools sevenlink default released oloproof promptfoo] [--cases 50 400] [--first 200]

Each pull request's result is written to a file in `--results` as it comes, and the table is made of all files there. So
one tool can be run again alone, and `--tools` without a name only prints. It exits 1 if a target is missed.
docs/reference/performance.md has the method.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from bench import HERE, RELEASED, Bench, install_peers
from year_events import HOUR, MARGIN, Checkout, Model, Year
from year_gates import Gate, Oloproof, Promptfoo, Released, Sevenlink, SevenlinkWithoutMaxAge, write

TOOLS: dict[str, tuple[str, type[Gate]]] = {
    "sevenlink": ("Sevenlink", Sevenlink),
    "default": ("Sevenlink without `max_age`", SevenlinkWithoutMaxAge),
    "released": (f"Sevenlink at {RELEASED}", Released),
    "oloproof": ("Oloproof", Oloproof),
    "promptfoo": ("promptfoo", Promptfoo),
}


def play(gate: Gate, model: Model, first: int) -> Iterator[dict[str, Any]]:
    """Yield what became of each pull request. A blocked job is retried once, and the retry counts."""

    def git(*arguments: str) -> None:
        date = f"{int(time.time() + gate.now)} +0000"
        command = ["git", "-c", "user.name=year", "-c", "user.email=year@example.com", *arguments]
        env = gate.env | {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        subprocess.run(command, cwd=gate.repository, env=env, check=True, stdout=subprocess.DEVNULL)

    def commit(checkout: Checkout, branch: str) -> None:
        git("checkout", "--quiet", "--force", "-B", branch, *(["origin/main"] if gate.now else []))
        documents = {name: json.dumps(document) for name, document in gate.documents(checkout).items()}
        write(gate.repository, checkout.files(gate.size) | documents | {".gitignore": "__pycache__\n.oloproof\n"})
        git("add", "--all")
        git("commit", "--message", branch)

    def merge(checkout: Checkout) -> int | None:
        commit(checkout, "main")
        git("update-ref", "refs/remotes/origin/main", "HEAD")
        return gate.on_main()

    git("init", "--initial-branch", "main")
    main, counted = model.year.start, 0
    merge(main)
    for each in model.year.pull_requests[:first]:
        gate.now, model.number, model.outage = each.opened, each.number, each.outage
        commit(each.checkout, f"change-{each.number}")
        exits = [gate.on_pull_request(each.checkout, main)]
        gate.now, model.outage = each.opened + HOUR / 2, 0
        if exits[0]:
            exits.append(gate.on_pull_request(each.checkout, main))
        before_merge, on_main = model.requests, None
        if not each.loss:
            gate.now, main = each.opened + HOUR, each.checkout
            on_main = merge(main)
        facts = {name: getattr(each, name) for name in ("number", "opened", "kind", "loss", "outage")}
        requests = {"requests": model.requests - counted, "requests_on_main": model.requests - before_merge}
        yield facts | requests | {"exits": exits, "exit_on_main": on_main, "cpu_s": round(gate.cpu_s, 1)}
        counted = model.requests


def report(results: Path, first: int) -> bool:
    """Print the table, and return whether the targets hold. Tools are compared on the pull requests that all have."""
    print("| Cases | Pull requests | Tool | Harmful allowed | Of 10 points or more | Harmless blocked | Requests |")
    print("|---|---|---|---|---|---|---|")
    misses = []
    for size in sorted({int(path.stem.rpartition("-")[2]) for path in results.glob("*.jsonl")}):
        paths = {tool: results / f"{tool}-{size}.jsonl" for tool in TOOLS}
        lines = {tool: path.read_text().splitlines() for tool, path in paths.items() if path.exists()}
        common, requests = min(first, *map(len, lines.values())), {}
        for tool in lines:
            rows = [json.loads(line) for line in lines[tool][:common]]
            harmful = [not row["exits"][-1] for row in rows if row["loss"]]
            large = [not row["exits"][-1] for row in rows if row["loss"] >= 2 * MARGIN]
            harmless = [bool(row["exits"][-1]) for row in rows if not row["loss"]]
            requests[tool] = sum(row["requests"] for row in rows)
            wrong = " | ".join(f"{sum(each)} of {len(each)}" for each in (harmful, large, harmless))
            print(f"| {size} | {common} | {TOOLS[tool][0]} | {wrong} | {requests[tool]:,} |")
            if tool == "sevenlink" and any(large):
                misses.append(f"At {size} cases, a loss of twice the margin was allowed.")
            if tool == "sevenlink" and sum(harmless) > 0.03 * len(harmless):
                misses.append(f"At {size} cases, over 3% of the harmless changes were blocked.")
        others = [count for tool, count in requests.items() if tool not in ("sevenlink", "default")]
        if size == 400 and others and requests.get("sevenlink", 0) > min(others) / 2:
            misses.append(
                f"At 400 cases, the requests are {requests['sevenlink'] / min(others):.2f} of the cheapest's."
            )
    print("", *misses, sep="\n")
    return not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", nargs="*", choices=list(TOOLS), default=list(TOOLS))
    parser.add_argument("--cases", nargs="+", type=int, default=[50, 400])
    parser.add_argument("--first", type=int, default=200, help="how many of the year's pull requests to take")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cold", action="store_true", help="let each command of a Python tool do its own imports")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the repositories, stores and logs")
    parser.add_argument("--results", type=Path, default=HERE.parent / ".tools" / "year")
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".tools" / "peers", help="their environment")
    arguments = parser.parse_args()
    results, peers = arguments.results / f"seed-{arguments.seed}", arguments.peers.resolve() / "bin"
    if {"oloproof", "promptfoo"} & set(arguments.tools):
        install_peers(arguments.peers, f"openai=={version('openai')}")
    results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), peers, repeats=1)
        for tool, size in ((tool, size) for tool in arguments.tools for size in arguments.cases):
            model, name = Model(Year(arguments.seed, size)), f"{tool}-{size}"
            gate = TOOLS[tool][1](bench, (arguments.keep or bench.scratch).resolve() / name, model, cold=arguments.cold)
            with gate.process, open(results / f"{name}.jsonl", "w") as file:
                for row in play(gate, model, arguments.first):
                    print(json.dumps(row), file=file, flush=True)
    return 0 if report(results, arguments.first) else 1


if __name__ == "__main__":
    sys.exit(main())
