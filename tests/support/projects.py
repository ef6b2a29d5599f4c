"""A project folder with a suite, and the ways to run it."""

import json
import os
import textwrap
import zipfile
from pathlib import Path

import pytest

import sevenlink
from support import commands

ROOT = Path(__file__).parents[2]
COMMAND = commands.COMMAND


def cases(passes, fails=0, errors=0):
    """Cases for the default system, which echoes its input and raises on one that starts with `error`."""
    inputs = [f"{kind} {i}" for kind, n in (("pass", passes), ("fail", fails), ("error", errors)) for i in range(n)]
    return [
        {"id": f"c{i}", "input": x, "expected": "other" if x.startswith("fail") else x} for i, x in enumerate(inputs)
    ]


def floor(minimum=0.8, **more):
    return {"rules": [{"id": "floor", "metric": "ok", "min": minimum}], **more}


class Project:
    """A folder with a suite, and its store in `.sevenlink`."""

    def __init__(self, folder):
        self.folder, self.store, self.settings = folder, folder / ".sevenlink", {}
        self.write(
            "app.py",
            """
            def answer(x):
                if str(x).startswith("error"):
                    raise RuntimeError("the database is down")
                return x
            """,
        )
        self.suite(
            cases(30),
            name="demo",
            dataset="cases.jsonl",
            system={"callable": "app:answer"},
            evaluators=[{"type": "exact_match", "criterion": "ok"}],
            retry={"initial_wait_s": 0.001},
            gate=floor(),
        )

    def write(self, name, content):
        """Text is dedented; anything else is written as JSON, which is YAML too."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            textwrap.dedent(content) if isinstance(content, str) else json.dumps(content, indent=1), "utf-8"
        )
        return path

    def unpack(self, stored_format, name="project.zip"):
        """Fill the folder with what an earlier release stored, from tests/fixtures."""
        zipfile.ZipFile(ROOT / "tests" / "fixtures" / stored_format / name).extractall(self.folder)
        return self

    def suite(self, rows=None, **settings):
        """Replace the cases, and top-level keys of suite.yaml."""
        if rows is not None:
            self.write("cases.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        self.settings |= settings
        self.write("suite.yaml", self.settings)
        return self

    def run(self, **options):
        """Through the Python API, which is the quicker way."""
        return sevenlink.run(self.folder / "suite.yaml", **{"store": self.store, "direct": True, **options})

    def cli(self, *arguments, env=None):
        """A command, in this process. The result has `code`, `out`, `err` and, with --json, `data`.

        Variables that only a new process would read, such as those of `prefect_server` and `bucket`, get one.
        """
        if any(name.startswith(commands.READ_AT_START) for name in env or ()):
            return self.process(*arguments, env=env)
        return commands.in_this_process(self.folder, arguments, env or {})

    def process(self, *arguments, env=None):
        """Like `cli`, in a real process: for signals, exits, file descriptors, imports, Prefect and Dask."""
        return commands.in_new_process(self.folder, arguments, env or {})

    def start(self, *arguments, env=None):
        """A real process that is still running."""
        return commands.start(self.folder, arguments, env or {})

    def stored_text(self):
        """All that the store holds, with Parquet files decoded."""
        import pyarrow.parquet as pq

        files = [path for path in self.store.rglob("*") if path.is_file()]
        return "\n".join(
            f"{pq.read_table(path).to_pylist()} {pq.read_schema(path).metadata}"
            if path.suffix == ".parquet"
            else path.read_text("utf-8")
            for path in files
        )


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture
def public_data():
    if not os.environ.get("PUBLIC_DATA"):
        pytest.skip("set PUBLIC_DATA to the folder of the public data sets")
    return Path(os.environ["PUBLIC_DATA"])
