"""Builds small apps that get their behaviour in many ways, changes each, and counts the changes that reuse misses.

    python benchmarks/reuse.py [--trials 10] [--seed 0] [--only ways shares growth]

It exits 1 if a traced change is missed, an unchanged rerun makes a call, or the cache grows too fast.
docs/reference/caching.md gives the figures.
"""

import argparse
import importlib
import math
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, closing, contextmanager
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
    is_traced: bool = True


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
    with closing(sqlite3.connect("other.db", isolation_level=None)) as connection:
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
    os.environ["JOB"] = str(len(value))  # as in another CI job; with nothing else changed, no check is made


SETTINGS = "from pydantic_settings import BaseSettings\nclass S(BaseSettings, env_prefix='APP_'):\n  wrong: str"
QUERY = "sqlite3.connect('kb.db').execute('select v from t').fetchone()[0]"
ATTACH = "sqlite3.connect('').execute(\"attach 'other.db' as o\").execute('select * from o.t').fetchone()[0]"
OPTIONAL = "def get():\n  try:\n    import extra\n    return extra.V\n  except ImportError:\n    return '-'"
IN_THREAD = "concurrent.futures.ThreadPoolExecutor().submit(Path('../.hidden/v').read_text).result()"
LIBC = "libc = ctypes.CDLL(None)\nlibc.getenv.restype = ctypes.c_char_p"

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
    "native file read": Way(
        "V",
        lambda value: pq.write_table(pa.table({"v": [value]}), "v.parquet"),
        "import pyarrow.parquet as pq\nV = pq.ParquetFile('v.parquet').read()['v'][0].as_py()",
        is_traced=False,
    ),
    "native variable read": Way("libc.getenv(b'WRONG').decode()", variable("WRONG"), LIBC, is_traced=False),
    "child process": Way("V", file("v.txt"), "V = subprocess.getoutput('cat v.txt')", is_traced=False),
    "attached database": Way(ATTACH, attached, is_traced=False),
    "package edited in place": Way("patched.V", same_version, "import patched", is_traced=False),
}

APP = """
import concurrent.futures, ctypes, functools, glob, importlib, json, os, random, sqlite3, subprocess
from pathlib import Path
{at_import}
def answer(x):
    is_right = f",{{x}}," not in {get}
    {noise}
    return f"{{'yes' if is_right else 'no'}}{{tail}}"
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
        while _connections:
            _connections.pop().close()


def run(cases: int, seed: int = 0, spot_check: int = 20, **options: Any) -> sevenlink.Summary:
    settings = {
        "name": "reuse",
        "seed": seed,
        "dataset": [{"input": case, "expected": "yes"} for case in range(cases)],
        "system": {"callable": "app:answer", "spot_check": spot_check},
        "evaluators": [{"type": "contains", "criterion": "ok"}],
    }
    summary = sevenlink.run(sevenlink.Suite.model_validate(settings), store=".sevenlink", direct=True, **options)
    assert summary.status == "COMPLETE", summary.message
    return summary


def trial(way: Way, kind: str, cases: int, touched: int, chance: random.Random, *, rerun: bool = False) -> bool:
    """Whether a change that makes some cases wrong is observed. A traced way gets no help from the spot check."""
    seed, spot_check = chance.randrange(10**9), 0 if way.is_traced else 20
    with checkout():
        sys.modules["noise"] = Noise(seed)  # type: ignore[assignment]
        at_import = f"import noise\n{way.at_import}"
        Path("app.py").write_text(APP.format(at_import=at_import, get=way.get, noise=NOISE[kind]))
        way.put("-")
        run(cases, seed)
        if rerun and ((calls := run(cases, seed).calls["system"]).made or calls.checked):
            raise SystemExit(f"An unchanged rerun made calls: {way.get}: {calls}")
        way.put(f",{','.join(map(str, chance.sample(range(cases), touched)))},")
        return run(cases, seed, spot_check).calls["system"].made == cases


def ways(chance: random.Random, _trials: int) -> bool:
    print("| Way | Seen by | Deterministic | Noisy |\n|---|---|---|---|")
    is_sound = True
    for name, way in WAYS.items():
        found = [trial(way, kind, 30, 1 if way.is_traced else 30, chance, rerun=True) for kind in NOISE]
        cells = " | ".join("caught" if each else "MISSED" for each in found)
        print(f"| {name} | {'tracing' if way.is_traced else 'spot check'} | {cells} |", flush=True)
        is_sound &= all(found) or not way.is_traced
    return is_sound


def shares(chance: random.Random, trials: int) -> bool:
    print(f"| Cases touched, of {CASES} | Expected | Deterministic | Noisy |\n|---|---|---|---|")
    untraced = [way for way in WAYS.values() if not way.is_traced]
    for touched in (2, 10, 20, 50, 100):
        expected = 1 - math.comb(CASES - touched, 20) / math.comb(CASES, 20)
        caught = [
            sum(trial(untraced[each % len(untraced)], kind, CASES, touched, chance) for each in range(trials))
            for kind in NOISE
        ]
        print(f"| {touched} | {expected:.0%} | {' | '.join(f'{n} of {trials}' for n in caught)} |", flush=True)
    return True


def growth(_chance: random.Random, _trials: int) -> bool:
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
    studies = {"ways": ways, "shares": shares, "growth": growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10, help="changes per row and column of the shares")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    arguments = parser.parse_args()
    sys.dont_write_bytecode = True
    results = [studies[name](random.Random(arguments.seed), arguments.trials) for name in arguments.only]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
