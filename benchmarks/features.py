"""The CPU time of each feature through the command, the Python API and the viewer, at two sizes. Linux only.

python benchmarks/features.py [CASES [FOLDER]]     the small size is a fiftieth; a folder that is given is kept

The cases are model-written requests in three scripts, in clusters of four, with free-text answers.
"""

import csv
import json
import os
import random
import resource
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from viewer import COMMAND, viewing

APP = """
import os, zlib

def answer(case, config):
    number = int(case["text"].split()[0])
    is_wrong = zlib.crc32(case["text"].encode()) % 100 < config["wrong"] + BROKEN
    reply = f"{case['text'][-60:]}. That makes ${number + is_wrong:,}.00 in all."
    return {"intent": f"i{(number + is_wrong) % 20}", "reply": reply}

BROKEN = 0
"""
CALLING_APP = """
import httpx

client = httpx.Client(base_url=URL, trust_env=False)

def answer(case):
    body = {"model": "m", "messages": [{"role": "user", "content": case["text"]}]}
    return client.post("/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""
WORDS = {
    "en": "my card was charged twice for an order that never came and I want the money back today please",
    "ar": "تم خصم المبلغ مرتين من بطاقتي ولم يصل الطلب وأريد استرداد المال اليوم من فضلك",
    "ja": "カード に 二重 請求 され 注文 は 届かず 今日 返金 して ほしい です",
}
EVALUATORS: list[dict[str, Any]] = [
    {"type": "classification", "criterion": "intent", "field": "intent", "expected_field": "intent"},
    {"type": "numeric_match", "criterion": "sum", "field": "reply", "expected_field": "sum"},
    {"type": "token_f1", "criterion": "words", "field": "reply", "expected_field": "reply"},
    {"type": "contains", "criterion": "polite", "field": "reply", "value": "shut up", "negate": True},
    {"type": "regex", "criterion": "priced", "field": "reply", "pattern": r"\$\d"},
    {"type": "json_schema", "criterion": "formed", "schema": {"type": "object", "required": ["intent"]}},
]
ENV = {"SEVENLINK_DIRECT": "1", "OPENAI_API_KEY": "dummy"}
NO_WORSE = {"id": "no-worse", "metric": "sum", "kind": "non_inferiority", "margin": 0.1}
BEFORE = [
    "plan suite.yaml",
    "try suite.yaml --sample 5",
    "run suite.yaml --system-version 1",
    "run suite.yaml --system-version 1 --sign-key key.key",
    "baseline set main latest",
    "release suite.yaml --system-version 1 --out released",
    "verify released",
    "run suite.yaml --stop-early --fresh",
]
AFTER = [
    "run compared.yaml --baseline git:HEAD",
    "diagnose latest --criterion sum --intervention revert --suite compared.yaml",
    "run rounds.yaml --baseline git:HEAD",
    "sweep suite.yaml",
    "run compared.yaml --baseline main --junit out.xml --summary out.md",
    *("runs", "status", "history support", "gate latest", "inspect latest", "inspect latest --failures"),
    *("inspect latest --case c7", "diagnose latest", "report latest --out out.html", "verify latest"),
    *("export latest --out exported", "compare latest main", "rank latest main"),
    "import scores.csv --judged ok --group group --name judged",
    "labels export latest --criterion ok --sample 100 --out labels.csv",
    "labels import labels.csv --criterion ok --run latest --by benchmark",
    "judges validate latest --criterion ok",
]
CALLING = ["run chat.yaml", "run calling.yaml", "run calling.yaml --summary replayed.md", "run program.yaml"]
LAST = ["audit", "erase --case c7 --suite support --yes --by benchmark --reason asked", "prune --older-than 0s"]
PYTHON = ["run('suite.yaml', store='new')", "run('suite.yaml', store='new').markdown()"]
PAGES = ["", "suites/support", "runs/main", "runs/main/cases", "runs/main/cases?search=twice", "runs/main/cases/c7"]
PAGES += ["runs/main/report.html", "runs/latest/labels/ok", "runs/latest/validation/ok"]


class Model(BaseHTTPRequestHandler):
    """A model on loopback. Its reply quotes the request, and is a judge's verdict too."""

    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self) -> None:
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        message = {"role": "assistant", "content": json.dumps({"reason": asked[:80], "verdict": "pass"})}
        usage = {"prompt_tokens": 50, "completion_tokens": 20}
        reply = {"model": "m", "choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        body = json.dumps(reply).encode()
        self.send_response_only(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def write_callers(folder: Path, port: int) -> None:
    """Write suites for a chat system with a judge, an app whose model calls are replayed, and a program."""
    model = {"provider": "openai", "model": "m", "base_url": f"http://127.0.0.1:{port}/v1"}
    (folder / "calling.py").write_text(CALLING_APP.replace("URL", repr(model["base_url"])))
    judge = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "The reply is polite.", **model}
    contains = {"type": "contains", "criterion": "ok", "value": "pass"}
    for name, system, evaluator in (
        ("chat", {"chat": model | {"prompt": "{{ input.text }}"}}, judge),
        ("calling", {"callable": "calling:answer", "replay": [f"127.0.0.1:{port}"]}, contains),
        ("program", {"command": ["cat"]}, contains),
    ):
        suite = {"name": name, "dataset": "cases.jsonl", "system": system, "evaluators": [evaluator]}
        (folder / f"{name}.yaml").write_text(json.dumps(suite))


def write_project(folder: Path, size: int) -> None:
    draw = random.Random(0)
    with (folder / "cases.jsonl").open("w") as cases, (folder / "scores.csv").open("w") as scores:
        print("id,group,input,output,ok", file=scores)
        for n in range(size):
            language = draw.choice(list(WORDS))
            text = f"{n} " + " ".join(draw.choices(WORDS[language].split(), k=draw.randint(8, 40)))
            expected = {"intent": f"i{n % 20}", "sum": n, "reply": text[-50:]}
            about = {"group_id": f"g{n // 4}", "metadata": {"language": language}}
            print(json.dumps({"id": f"c{n}", "input": {"text": text}, "expected": expected, **about}), file=cases)
            print(f"c{n},g{n // 4},{text},{text[-60:]},{int(n % 10 > 0)}", file=scores)
    suite = {
        "name": "support",
        "dataset": "cases.jsonl",
        "system": {"callable": "app:answer", "config": {"wrong": 8}},
        "variants": {"careful": {"config": {"wrong": 4}}, "hasty": {"config": {"wrong": 16}}},
        "evaluators": EVALUATORS,
        "slices": ["metadata.language"],
    }
    gates = {
        "suite": {"rules": [{"id": "floor", "metric": "sum", "min": 0.6}]},
        "compared": {"rules": [NO_WORSE]},
        "rounds": {"rules": [NO_WORSE], "scope": "suite", "max_rounds": 3},
    }
    for name, gate in gates.items():
        (folder / f"{name}.yaml").write_text(json.dumps(suite | {"gate": gate}))
    (folder / "app.py").write_text(APP)
    (folder / ".gitignore").write_text("*\n!*.yaml\n!app.py\n!cases.jsonl\n!.gitignore\n")
    git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.com"]
    for command in ([*git, "init"], [*git, "add", "."], [*git, "commit", "-m", "First"]):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    cpu_s([*COMMAND, "keygen", "--out", "key"], folder)


def cpu_s(command: list[str], folder: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=folder, env=os.environ | ENV, capture_output=True)
    if done.returncode in (2, 5) or b"Traceback" in done.stderr:
        sys.exit(f"{shlex.join(command)} exited {done.returncode}:\n{(done.stdout + done.stderr).decode()[-1000:]}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def fill_in_labels(sheet: Path) -> None:
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": "pass"} for row in csv.DictReader(file)]
    with sheet.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def costs(folder: Path, size: int) -> Iterator[tuple[str, float]]:
    def commands(lines: list[str]) -> Iterator[tuple[str, float]]:
        for line in lines:
            if line.startswith("labels import"):
                fill_in_labels(folder / "labels.csv")
            yield line, cpu_s([*COMMAND, *line.split()], folder)

    folder.mkdir(parents=True)
    write_project(folder, size)
    for call in PYTHON:
        yield f"sevenlink.{call}", cpu_s([sys.executable, "-c", f"import sevenlink; sevenlink.{call}"], folder)
    yield from commands(BEFORE)
    (folder / "app.py").write_text(APP.replace("BROKEN = 0", "BROKEN = 3"))
    yield from commands(AFTER)
    with viewing(folder / ".sevenlink") as server:
        yield from ((f"GET /{page}", server.cost_s(page)) for page in PAGES)
    yield from commands(LAST)
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        Thread(target=model.serve_forever, daemon=True).start()
        write_callers(folder, model.server_port)
        yield from commands(CALLING)
        model.shutdown()


def main(size: int, folder: Path) -> None:
    print(f"| CPU seconds | {size // 50:,} cases | {size:,} cases |\n|---|---|---|")
    for (work, small), (_, large) in zip(costs(folder / "small", size // 50), costs(folder / "large", size)):
        print(f"| `{work}` | {small:.2f} | {large:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000, Path(sys.argv[2] if sys.argv[2:] else scratch))
