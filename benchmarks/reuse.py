"""Builds small apps that get their behaviour in many ways, changes one case in 200 of each, and counts the misses.

    python benchmarks/reuse.py [--seed 0] [--only ways growth large]

It exits 1 if a change is missed with default settings, a self-contained app is called again though nothing changed, the
cache grows too fast, or a large project slows a rerun too much. docs/reference/caching.md gives the figures.
"""

import argparse
import importlib
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

import sevenlink

CASES = 200
Put = Callable[[str], object]


class Way(NamedTuple):
    """`get` is an expression for the setting, which lists the cases to get wrong. `put` changes it."""

    get: str
    put: Put
    at_import: str = ""
    is_evaluator: bool = False  # the evaluator gets the setting, and the system does not


def file(path: str, form: str = "{}") -> Put:
    def put(value: str) -> None:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(form.format(value))

    return put


def variable(name: str) -> Put:
    return lambda value: os.environ.update({name: value})


def appearing(path: str, form: str = "{}") -> Put:
    """The file is there only after the change."""
    return lambda value: value == "-" or file(path, form)(value)


def link(path: str) -> Put:
    def put(value: str) -> None:
        file(target := f"{path}-{len(value)}")(value)
        Path(path).unlink(missing_ok=True)
        Path(path).symlink_to(Path(target).name)

    return put


_connections: list[sqlite3.Connection] = []


def database(mode: str) -> Put:
    def put(value: str) -> None:
        _connections.append(connection := sqlite3.connect("kb.db", isolation_level=None))  # open, so the log stays
        connection.executescript(f"pragma journal_mode={mode}; create table if not exists t(v); delete from t")
        connection.execute("insert into t values (?)", [value])

    return put


def attached(value: str) -> None:
    with closing(sqlite3.connect("../other.db", isolation_level=None)) as connection:
        connection.executescript(f"drop table if exists t; create table t as select '{value}'")


def package(inner: str) -> Put:
    def put(value: str) -> None:
        for name, source in (("outer", f"from {inner} import V"), (inner, f"V = {value!r}")):
            file(f"../site-packages/{name}.py")(source)
            version = len(value) if name == inner else 1
            file(f"../site-packages/{name}.dist-info/METADATA")(f"Name: {name}\nVersion: {version}\n")
            sys.modules.pop(name, None)

    return put


def same_version(value: str) -> None:
    file("../site-packages/patched.py")(f"V = {value!r}")
    sys.modules.pop("patched", None)


def installed_app(value: str) -> None:
    """As `pip install .` leaves it, under the same version each time."""
    file("../site-packages/myapp/__init__.py")(f"V = {value!r}")
    file("../site-packages/myapp-1.dist-info/METADATA")("Name: myapp\nVersion: 1\n")
    file("../site-packages/myapp-1.dist-info/RECORD")(f"myapp/__init__.py,sha256={len(value)},1\n")
    sys.modules.pop("myapp", None)


def parquet(path: str) -> Put:
    return lambda value: pq.write_table(pa.table({"v": [value]}), path)


class Service(BaseHTTPRequestHandler):
    value = "-"

    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(Service.value.encode())

    def log_message(self, *_: Any) -> None:
        pass


SERVER = ThreadingHTTPServer(("127.0.0.1", 0), Service)
ASK = f"V = urllib.request.build_opener().open('http://127.0.0.1:{SERVER.server_port}').read().decode()"
ASK = f"import urllib.request\n{ASK}"
NATIVE = "import pyarrow.parquet as pq\nV = pq.ParquetFile({!r}).read()['v'][0].as_py()"
SAVED = "V = Path('state.txt').read_text()\nPath('state.txt').write_text(V)"
config: dict[str, str] = {}


def serve(value: str) -> None:
    Service.value = value


def clock(value: str) -> None:
    """The app sees the setting in what a function of `time` returns, as it would see a date pass."""
    vars(time)["today"] = lambda: value


SETTINGS = "from pydantic_settings import BaseSettings\nclass S(BaseSettings, env_prefix='APP_'):\n  wrong: str"
QUERY = "sqlite3.connect('kb.db').execute('select v from t').fetchone()[0]"
ATTACH = "sqlite3.connect('').execute(\"attach '../other.db' as o\").execute('select * from o.t').fetchone()[0]"
OPTIONAL = "def get():\n  try:\n    import extra\n    return extra.V\n  except ImportError:\n    return '-'"
IN_THREAD = "concurrent.futures.ThreadPoolExecutor().submit(Path('../.hidden/v').read_text).result()"
LIBC = "import ctypes\nlibc = ctypes.CDLL(None)\nlibc.getenv.restype = ctypes.c_char_p"

WAYS = {
    "variable, in a call": Way("os.environ['WRONG']", variable("WRONG")),
    "variable, at import": Way("V", variable("WRONG"), "V = os.getenv('WRONG')"),
    "variable that appears": Way("os.getenv('NEW', '-')", lambda value: value == "-" or variable("NEW")(value)),
    "copy of the environment": Way("dict(os.environ)['WRONG']", variable("WRONG")),
    "settings class, at import": Way("s.wrong", variable("APP_WRONG"), f"{SETTINGS}\ns = S()"),
    "settings class, in a call": Way("S().wrong", variable("APP_WRONG"), SETTINGS),
    ".env above the suite": Way("dotenv.dotenv_values('../.env')['W']", file("../.env", "W={}"), "import dotenv"),
    "module": Way("helper.V", file("helper.py", "V = {!r}"), "import helper"),
    "module, by a built name": Way("importlib.import_module('hel' + 'per').V", file("helper.py", "V = {!r}")),
    "optional module": Way("get()", appearing("extra.py", "V = {!r}"), OPTIONAL),
    "indirect package": Way("outer.V", package("inner"), "import outer"),
    "file, in a call": Way("open('v.txt').read()", file("v.txt")),
    "file, at import": Way("V", file("v.json", '"{}"'), "V = json.load(open('v.json'))"),
    "file, read once": Way("get()", file("v.txt"), "get = functools.cache(Path('v.txt').read_text)"),
    "hidden file, in a thread": Way(IN_THREAD, file("../.hidden/v")),
    "file that appears": Way("open('../o').read() if os.path.exists('../o') else '-'", appearing("../o")),
    "link in the project": Way("Path('current').resolve().read_text()", link("current")),
    "link outside it": Way("Path('../models/current').resolve().read_text()", link("../models/current")),
    "glob": Way("''.join(open(p).read() for p in glob.glob('*.prompt'))", appearing("new.prompt")),
    "deep glob": Way("''.join(p.read_text() for p in Path().rglob('*.prompt'))", appearing("a/b/new.prompt")),
    "SQLite": Way(QUERY, database("delete")),
    "SQLite's write-ahead log": Way(QUERY, database("wal")),
    "state that the app also writes": Way("V", file("state.txt"), SAVED),
    "native read in the project": Way("V", parquet("v.parquet"), NATIVE.format("v.parquet")),
    "native read outside it": Way("V", parquet("../v.parquet"), NATIVE.format("../v.parquet")),
    "native variable read": Way("libc.getenv(b'WRONG').decode()", variable("WRONG"), LIBC),
    "variable that a template names": Way("'{WRONG}'.format(**os.environ)", variable("WRONG")),
    "child process": Way("V", file("../v.txt"), "V = subprocess.getoutput('cat ../v.txt')"),
    "edited program": Way("V", file("cli.sh", "echo {}"), "V = subprocess.getoutput('sh cli.sh')"),
    "attached database": Way(ATTACH, attached),
    "package edited in place": Way("patched.V", same_version, "import patched"),
    "installed app": Way("myapp.V", installed_app, "import myapp"),
    "service": Way("V", serve, ASK),
    "an evaluator's service": Way("V", serve, ASK, is_evaluator=True),
    "clock": Way("time.today()", clock, "import time"),
    "variable named like a credential": Way("os.environ['API_TOKEN']", lambda v: variable("API_TOKEN")(f"abc{v}xyz")),
    "setting named like a credential": Way("config['api_token']", lambda v: config.update(api_token=f"abc{v}xyz")),
}

APP = """
import concurrent.futures, functools, glob, importlib, json, os, random, sqlite3, subprocess
from pathlib import Path
{at_import}
def answer(x, config):
    is_right = f",{{x}}," not in {get}
    {noise}
    return f"{{'yes' if is_right else 'no'}}{{tail}}"
def ok(input, output):
    return answer(input, None).startswith("yes")
"""
NOISE = {
    "deterministic": "tail = ''",
    "noisy": "tail = f' {(chance := noise.of(x)).random()}'; is_right = is_right and chance.random() > 0.05",
}


class Noise:
    """Each case has a seeded stream, which goes on from run to run. Apps import this as the module `noise`."""

    def __init__(self, seed: float) -> None:
        self.streams = [random.Random(f"{seed} {case}") for case in range(CASES)]

    def of(self, case: int) -> random.Random:
        return self.streams[case]


@contextmanager
def checkout() -> Iterator[None]:
    with tempfile.TemporaryDirectory() as top, patch.dict(os.environ):
        for name in ("app", "site-packages"):
            Path(top, name).mkdir()
        with chdir(Path(top, "app")), patch.object(sys, "path", [*sys.path, f"{top}/site-packages"]):
            importlib.invalidate_caches()
            yield
        config.clear()
        while _connections:
            _connections.pop().close()


def run(cases: int, *, is_evaluator: bool = False, **options: Any) -> sevenlink.Summary:
    evaluator = {"type": "python", "callable": "app:ok"} if is_evaluator else {"type": "contains"}
    settings = {
        "name": "reuse",
        "dataset": [{"input": case, "expected": "yes"} for case in range(cases)],
        "system": {"callable": "plain:answer" if is_evaluator else "app:answer", "config": config},
        "evaluators": [evaluator | {"criterion": "ok"}],
    }
    summary = sevenlink.run(sevenlink.Suite.model_validate(settings), store=".sevenlink", direct=True, **options)
    assert summary.status == "COMPLETE", summary.message
    return summary


def trial(way: Way, kind: str, chance: random.Random) -> tuple[bool, str]:
    """Whether a change that makes one case wrong is seen, and why an unchanged rerun made calls, if it did."""
    with checkout():
        sys.modules["noise"] = Noise(chance.randrange(10**9))  # type: ignore[assignment]
        at_import = f"import noise\n{way.at_import}"
        Path("app.py").write_text(APP.format(at_import=at_import, get=way.get, noise=NOISE[kind]))
        Path("plain.py").write_text("def answer(x): return x")
        way.put("-")
        unchanged = [run(CASES, is_evaluator=way.is_evaluator) for _ in range(2)][1]
        way.put(f",{(broken := chance.randrange(CASES))},")
        changed = run(CASES, is_evaluator=way.is_evaluator)
        is_called = changed.calls["evaluators" if way.is_evaluator else "system"].made == CASES
        return is_called and changed.table("measure")["score"][broken].as_py() == 0, " ".join(unchanged.called_again)


def ways(chance: random.Random) -> bool:
    print("| Way | Unchanged rerun | Deterministic | Noisy |\n|---|---|---|---|")
    threading.Thread(target=SERVER.serve_forever, daemon=True).start()
    is_sound = True
    for name, way in WAYS.items():
        found = [trial(way, kind, chance) for kind in NOISE]
        why = found[0][1].partition("called: ")[2].partition(",")[0]
        cells = " | ".join("caught" if is_caught else "MISSED" for is_caught, _ in found)
        print(f"| {name} | {f'called: {why}' if why else 'reused'} | {cells} |", flush=True)
        is_sound &= all(is_caught for is_caught, _ in found) and "changed" not in why
    return is_sound


def large(chance: random.Random) -> bool:
    """Whole commands, in turn in an empty project and in one of 20,000 files and 2 GB."""
    seconds: dict[str, list[float]] = {"empty": [], "large": []}
    with tempfile.TemporaryDirectory() as top:
        for name in seconds:
            file(f"{top}/{name}/app.py")("def answer(x): return x")
            file(f"{top}/{name}/cases.jsonl")("\n".join(f'{{"input": {x}, "expected": {x}}}' for x in range(CASES)))
            evaluators = "evaluators: [{type: exact_match, criterion: ok}]"
            file(f"{top}/{name}/suite.yaml")(f"name: s\ndataset: cases.jsonl\nsystem: app:answer\n{evaluators}")
        for number in range(20_000):
            file(f"{top}/large/data/{number % 200}/{number}.txt")(f"{chance.random():.8f}" * 10_000)
        command = [sys.executable, "-m", "sevenlink", "run", "suite.yaml", "--direct", "--json"]
        for turn in range(8):
            for name, times in seconds.items():
                environment, started = os.environ | {"XDG_CACHE_HOME": f"{top}/cache"}, time.perf_counter()
                printed = subprocess.check_output(command, cwd=f"{top}/{name}", env=environment)
                times.append(time.perf_counter() - started)
                assert json.loads(printed)["calls"]["system"]["made"] == (0 if turn else CASES)
    ratio = min(seconds["large"][1:]) / min(seconds["empty"][1:])
    print(f"An unchanged rerun among 20,000 files and 2 GB, over one in an empty project: {ratio:.2f} (at most 1.5)")
    return ratio <= 1.5


def growth(_chance: random.Random) -> bool:
    seconds, sizes = [], []
    with checkout():
        Path("app.py").write_text("import os\ndef answer(x): return 'yes ' + os.urandom(8).hex()")
        for _ in range(60):
            started = time.process_time()
            run(2000, fresh=True)
            seconds.append(time.process_time() - started)
    for cases in (500, 5000):
        with checkout(), patch("sevenlink.engine.batch._FLUSH_ROWS", 100):  # as many segments as slow calls make
            Path("app.py").write_text("def answer(x): return open(f'd/{x}.txt').read()")
            for case in range(cases):
                file(f"d/{case}.txt")(f"yes {case}")
            run(cases)
            sizes.append(sum(each.stat().st_size for each in Path(".sevenlink").rglob("*") if each.is_file()))
    slower, larger = min(seconds[-3:]) / min(seconds[1:4]), sizes[1] / sizes[0]
    print(f"CPU of runs 58 to 60 over runs 2 to 4, the least of each: {slower:.2f} (at most 1.3)")
    print(f"Bytes stored for ten times the cases, with a file each: {larger:.1f} times (at most 12)")
    return slower <= 1.3 and larger <= 12


def main() -> int:
    studies = {"ways": ways, "growth": growth, "large": large}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    arguments = parser.parse_args()
    sys.dont_write_bytecode = True
    results = [studies[name](random.Random(arguments.seed)) for name in arguments.only]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
