"""Measure the seam for model calls: `python benchmarks/model_calls.py [overhead] [size] [limit]`.

It uses the model on loopback that the tests use, in a process other than the run's.
"""

import importlib
import json
import random
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

# The tests' helpers have no type annotations, so they are imported by name.
http, models, projects = (importlib.import_module(f"support.{name}") for name in ("http", "model_server", "projects"))
app, edit = models.app, models.edit

# Each case times the same request through the seam and past it, in turns, on one connection.
TIMED = """
import inspect, time, httpx2

class Plain(httpx2.HTTPTransport):
    handle_request = inspect.unwrap(httpx2.HTTPTransport.handle_request)

wrapped, plain = httpx2.Client(trust_env=False), httpx2.Client(transport=Plain())
plain._transport._pool = wrapped._transport._pool

def answer(text):
    body = {"model": "m", "messages": [{"role": "user", "content": text + " word" * 400}], "stream": STREAM}
    times = []
    for client in (wrapped, plain):
        started = time.thread_time()
        client.post(URL + "/v1/chat/completions", json=body)
        times.append(round(1000 * (time.thread_time() - started), 4))
    return times
"""
POSTING = """
import httpx2
client = httpx2.Client(trust_env=False)

def answer(text):  # A comment.
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    reply = client.post(URL + "/v1/chat/completions", json=body)
    return "ok" if len(reply.json()["choices"][0]["message"]["content"]) == 20_000 else "cut"
"""


@contextmanager
def fresh(**settings: Any) -> Iterator[tuple[Any, Any]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = models.Model(lambda reply: stack.enter_context(http.loopback_server(reply)), **settings)
        yield projects.Project(folder), model


def run(project: Any) -> tuple[dict[str, Any], float]:
    started, process = time.monotonic(), project.start("run", "suite.yaml", "--direct", "--json")
    return json.loads(process.communicate()[0]), time.monotonic() - started


def overhead() -> None:
    for is_stream, length in ((False, 2000), (False, 20_000), (True, 2000)):
        with fresh() as (project, model):
            model.say = lambda asked, length=length: "x" * length
            app(project, model, TIMED, start=f"STREAM = {is_stream}", size=300, concurrency={"system": 1})
            summary, _ = run(project)
            record = min(Path(summary["bundle"]).rglob("observe.parquet"), key=lambda path: len(str(path)))
            wrapped, plain = zip(*map(json.loads, pq.read_table(record)["output"].to_pylist()))
            added, bare = statistics.median(wrapped) - statistics.median(plain), statistics.median(plain)
            print(f"a reply of {length:,} bytes{', streamed' * is_stream}: {added:.2f} ms of CPU added to {bare:.2f}")


def size() -> None:
    with fresh() as (project, model):
        model.say = lambda asked: random.randbytes(10_000).hex()
        app(project, model, POSTING, start="", size=10_000)
        for name in ("live", "replayed"):
            summary, seconds = run(project)
            stored = sum(path.stat().st_size for path in project.store.glob("cache/replies/*/*/*"))
            memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
            print(f"{name}: {summary['calls']['model']}, {seconds:.0f} s, replies {stored / 2**20:.0f} MB", end="")
            print(f", peak memory so far {memory:.0f} MB")
            edit(project, "A comment.", "A comment. Another.")


def limit() -> None:
    def measure(kind: str, headers: dict[str, int]) -> str:
        with fresh(limit=10, limit_headers=headers, delay_s=0.05) as (project, model):
            chat = {"callable": None, "chat": {"provider": "openai_compatible", "base_url": model.url, "model": "m"}}
            system = chat if kind == "chat" else {}
            app(project, model, "def answer(text):\n    return ask(text)", size=200, system=system, retry={})
            summary, seconds = run(project)
            lost = summary["metrics"][0]["missing"]
            times = f"{seconds:.1f} s, of which {model.times[-1] - model.times[0]:.1f} s of requests"
            return f"{kind}, {headers or 'no Retry-After'}: {lost} lost, {model.refused} refused, {times}"

    with ThreadPoolExecutor() as pool:
        print(*pool.map(measure, ["chat", "callable"] * 2, [{}, {}, *[{"Retry-After": 1}] * 2]), sep="\n")


if __name__ == "__main__":
    for each in sys.argv[1:] or ("overhead", "size", "limit"):
        {"overhead": overhead, "size": size, "limit": limit}[each]()
