"""Puts pull requests, project layouts and nightly runs through the gate, and checks each exit code.

    python benchmarks/baselines.py [--only pull_requests layouts decline steady] [--nights 300]

It exits 1 if an outcome is wrong. docs/reference/baselines.md gives the figures.
"""

import argparse
import importlib
import random
import subprocess
import sys
import sysconfig
import tempfile
import venv
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sevenlink

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

# The tests' helpers have no type annotations, so they are imported by name.
http, repositories = (importlib.import_module(f"support.{name}") for name in ("http", "repositories"))
app, cases, write = repositories.app, repositories.cases, repositories.write

Outcomes = Iterator[tuple[str, object, object]]  # what was tried, what came of it, and what should have

SUITE = """\
name: s
dataset: cases.jsonl
system: SYSTEM
evaluators: [{type: exact_match, criterion: ok}]
gate:
  rules:
    - {id: no-worse, metric: ok, kind: non_inferiority, margin: 0.05}
"""
ASKING = """\
import httpx
client = httpx.Client()
def answer(number):
    prompt = "Answer" if number >= {broken} else "Garble"
    body = {{"model": "m", "messages": [{{"role": "user", "content": f"{{prompt}} {{number}}"}}]}}
    return client.post("http://{host}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""
PROJECT = '[project]\nname = "{name}"\nversion = "{version}"\n'


@contextmanager
def serving(answer: Callable[[Any], Any]) -> Iterator[str]:
    with http.loopback_server(lambda request: (200, answer(request.body))) as server:
        yield f"127.0.0.1:{server.server_port}"


class Team:
    """A repository, and a virtual environment of its own that also sees this one's packages."""

    def __init__(self, folder: Path, system: str, files: dict[str, str]) -> None:
        self.folder, self.python = folder / "repository", str(folder / "venv/bin/python")
        venv.create(folder / "venv", symlinks=True)
        site = next((folder / "venv/lib").glob("python*/site-packages"))
        (site / "outer.pth").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
        self.suite = SUITE.replace("SYSTEM", system)
        usual = {"cases.jsonl": cases(range(100)), ".gitignore": "__pycache__\n*.egg-info\nbuild\ndist\n"}
        write(self.folder, usual | {"suite.yaml": self.suite} | files)
        self.shell("git init -qb main")
        self._commit()
        self._commit()

    def shell(self, command: str) -> None:
        subprocess.run(command, shell=True, cwd=self.folder, check=True, capture_output=True)

    def install(self, what: str) -> None:
        self.shell(f"{self.python} -m pip install --no-index --no-deps --no-build-isolation --force-reinstall {what}")

    def _commit(self) -> None:
        self.shell("git add -A && git -c user.name=a -c user.email=a@example.test commit -qm change --allow-empty")

    def propose(self, files: dict[str, str]) -> None:
        self.shell("git switch -qC change main")
        write(self.folder, files)
        self._commit()

    def run(self) -> int:
        command = [self.python, "-m", "sevenlink", "run", "suite.yaml", "--direct", "--baseline", "git:main"]
        done = subprocess.run(command, cwd=self.folder, capture_output=True)
        return done.returncode

    def harmless_and_bad(self, file: str, after_checkout: Callable[[], object] = lambda: None) -> list[int]:
        codes = []
        for source in (app(0, "a comment"), app(30)):
            self.propose({file: source})
            after_checkout()
            codes.append(self.run())
        return codes


def pull_requests(folder: Path, _nights: int) -> Outcomes:
    """There are 400 cases, and the model is wrong at random 4% of the time."""
    draws, requests = random.Random(0), list[str]()

    def model(body: Any) -> Any:
        requests.append(prompt := body["messages"][0]["content"])
        text = "no" if "Garble" in prompt or draws.random() < 0.04 else "ok"
        return {"model": "m", "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]}

    with serving(model) as host:
        good, bad = (ASKING.format(broken=broken, host=host) for broken in (0, 60))
        for name, replay, expected_requests in (("replayed", f', replay: ["{host}"]', 0), ("unlisted", "", 400)):
            files = {"app.py": good, "cases.jsonl": cases(range(400))}
            team = Team(folder / name, f'{{callable: "app:answer"{replay}}}', files)
            changes = {
                "adds cases": ({"cases.jsonl": cases(range(480))}, 0),
                "renames a criterion": ({"suite.yaml": team.suite.replace(": ok", ": right")}, 0),
                "edits an evaluator": ({"suite.yaml": team.suite.replace("exact_match", "contains")}, 0),
                "adds cases and breaks a prompt": ({"cases.jsonl": cases(range(480)), "app.py": bad}, 1),
                "breaks a prompt and deletes its cases": ({"cases.jsonl": cases(range(60, 400)), "app.py": bad}, 4),
                "edits a comment": ({"app.py": f"{good}# a comment\n"}, 0),
            }
            for what, (edited, code) in changes.items():
                team.propose(edited)
                requests.clear()
                yield f"{name} model, {what}", team.run(), code
            yield f"{name} model, requests for that comment", len(requests), expected_requests


def layouts(folder: Path, _nights: int) -> Outcomes:
    team = Team(folder / "plain", '{callable: "app:answer"}', {"app.py": app(0)})
    yield "in the suite's folder", team.harmless_and_bad("app.py"), [0, 1]

    package = {"src/bot/__init__.py": app(0), "pyproject.toml": PROJECT.format(name="bot", version=1)}
    for name, what in (("editable", "-e ."), ("installed", ".")):
        team = Team(folder / name, '{callable: "bot:answer"}', package)
        yield f"pip install {what}", team.harmless_and_bad("src/bot/__init__.py", lambda: team.install(what)), [0, 1]  # noqa: B023

    build = "mkdir -p dist && cp source.txt dist/made.py"
    files = {"app.py": "from dist.made import answer\n", "source.txt": app(0)}
    team = Team(folder / "built", f'{{callable: "app:answer", build: "{build}"}}', files)
    yield "built into an ignored folder", team.harmless_and_bad("source.txt", lambda: team.shell(build)), [0, 1]

    deployed: dict[str, Any] = {}
    with serving(lambda number: deployed["answer"](number)) as host:
        team = Team(folder / "http", f'{{http: {{url: "http://{host}"}}}}', {"service.py": app(0)})

        def deploy() -> None:
            exec((team.folder / "service.py").read_text(), deployed)

        deploy()
        team.run()  # the push to main
        yield "behind http", team.harmless_and_bad("service.py", deploy), [0, 1]

    files = {"app.py": "from library import answer\n", "requirements.txt": "library==1\n"}
    team, codes = Team(folder / "raised", '{callable: "app:answer"}', files), []
    for version, broken in ((1, 0), (2, 0), (3, 30)):
        source = folder / f"library-{version}"
        write(source, {"library.py": app(broken), "pyproject.toml": PROJECT.format(name="library", version=version)})
        team.install(str(source))
        if version > 1:
            team.propose({"requirements.txt": f"library=={version}\n"})
        codes.append(team.run())
    yield "a package's version is raised", codes[1:], [0, 1]


def _nightly(folder: Path, is_wrong: str, nights: int) -> Iterator[sevenlink.Summary]:
    """Yield each night's run of 200 cases against last-allowed."""
    source = "import random\ndef answer(number, config):\n    night = config['night']\n"
    source += f"    return 'no' if {is_wrong} else 'ok'\n"
    suite = SUITE.replace("SYSTEM", '{callable: "app:answer", config: {night: 0}}')
    first = suite.replace("kind: non_inferiority, margin: 0.05", "min: 0.7")
    write(folder, {"app.py": source, "cases.jsonl": cases(range(200)), "suite.yaml": suite, "first.yaml": first})
    sevenlink.run(folder / "first.yaml", store=folder / ".sevenlink", direct=True)
    for night in range(1, nights + 1):
        options: dict[str, Any] = {"baseline": "last-allowed", "system_config": {"night": night}}
        yield sevenlink.run(folder / "suite.yaml", store=folder / ".sevenlink", direct=True, **options)


def decline(folder: Path, _nights: int) -> Outcomes:
    night, run = next(each for each in enumerate(_nightly(folder, "number < 6 + night", 60), 1) if each[1].exit_code)
    rate = run.metrics[0].estimate or 0
    yield f"half a point a night from 0.97 blocks on night {night}, at {rate}", (run.exit_code, rate > 0.82), (1, True)


def steady(folder: Path, nights: int) -> Outcomes:
    runs = _nightly(folder, "random.Random(f'{night} {number}').random() < 0.03", nights)
    states = Counter(str(run.decisions[0].state) for run in runs)
    yield f"nights with noise and no loss, {dict(states)}; FAIL", states["FAIL"], 0


def main() -> int:
    parts = {each.__name__: each for each in (pull_requests, layouts, decline, steady)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--nights", type=int, default=300)
    arguments, wrong = parser.parse_args(), 0
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as folder:
            for what, found, expected in parts[name](Path(folder), arguments.nights):
                print(f"{what}: {found}" + f"  WRONG, expected {expected}" * (found != expected), flush=True)
                wrong += found != expected
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
