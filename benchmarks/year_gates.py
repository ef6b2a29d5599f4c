"""The CI jobs of each tool in year.py, as its own docs advise them."""

import json
import os
import runpy
import subprocess
import sys
from hashlib import sha256
from pathlib import Path
from typing import Any
from unittest import mock

from bench import HERE, RELEASED, Bench, Command
from year_events import DESKS, FLOOR, MARGIN, Checkout, Model, Service

SMALL = 100  # a suite with fewer cases takes its tool's advice for small suites
MAX_AGE = "14d"  # as long as promptfoo keeps a reply
FLOOR_RULE = {"id": "floor", "metric": "ok", "min": FLOOR}
COMPARISON = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": MARGIN}
MATCH = {"type": "exact_match", "criterion": "ok", "field": "label"}
FORKING, CLOCK = HERE / "work" / "forking.py", HERE / "work" / "clock"


class Gate:
    """A repository, and a process in it that runs one tool's commands on the year's clock."""

    def __init__(self, bench: Bench, folder: Path, model: Model, *, cold: bool) -> None:
        self.bench, self.folder, self.model, self.size = bench, folder, model, model.year.size
        self.repository, self.now, self.cpu_s, self._commands = folder / "router", 0.0, 0.0, 0
        self.repository.mkdir(parents=True)
        (folder / "logs").mkdir()
        self.env = bench.env | {"HOME": str(folder), "SEVENLINK_STORE": str(folder / "store")}
        self.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_API_KEY": "dummy", "OPENBLAS_NUM_THREADS": "1"}
        self.env |= {"https_proxy": model.url, "HTTPS_PROXY": model.url}
        self.env["PYTHONPATH"] = os.pathsep.join([str(CLOCK), str(HERE.parent / "src")])
        command = [*self.server(), *(["--cold"] if cold else [])]
        with open(folder / "logs" / "server.err", "w") as log:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self.process = subprocess.Popen(command, cwd=self.repository, env=self.env, text=True, **pipes)

    def command(self, *arguments: str) -> tuple[int, str]:
        """Return the exit code and the output. As in CI, one variable is new in each job."""
        assert self.process.stdin and self.process.stdout
        self._commands += 1
        log = self.folder / "logs" / f"{int(self.now)}-{self._commands}"
        job = {"arguments": arguments, "env": {"GITHUB_RUN_ID": str(self.now)}, "log": str(log), "ahead_s": self.now}
        print(json.dumps(job), file=self.process.stdin, flush=True)
        status, cpu_s = json.loads(self.process.stdout.readline())
        self.cpu_s += cpu_s
        return status, log.with_suffix(".out").read_text()

    def server(self) -> Command:
        return [sys.executable, FORKING, "sevenlink"]

    def documents(self, checkout: Checkout) -> dict[str, Any]:
        """Return the tool's own files in the repository."""
        raise NotImplementedError

    def on_pull_request(self, checkout: Checkout, main: Checkout) -> int:
        raise NotImplementedError

    def on_main(self) -> int | None:
        """Return the exit code of the job after a merge, or None if the tool's recipe has no such job."""
        return None


class Sevenlink(Gate):
    baseline = "git:origin/main"

    def system(self) -> dict[str, Any]:
        inputs = {"files": ["prompts/"], "env": ["OPENAI_*"]}
        return {"replay": ["127.0.0.1"], "max_age": MAX_AGE, "inputs": inputs}

    def small_suite(self) -> dict[str, Any]:
        return {"scope": "suite"}

    def documents(self, checkout: Checkout) -> dict[str, Any]:
        suite = {
            "name": "router",
            "dataset": "cases.jsonl",
            "system": {"callable": "app:route", **self.system()},
            "evaluators": [MATCH | {"expected_field": "label"}],
            "gate": {"rules": [FLOOR_RULE, COMPARISON], **(self.small_suite() if self.size < SMALL else {})},
        }
        return {"suite.yaml": suite}

    def on_pull_request(self, checkout: Checkout, main: Checkout) -> int:
        return self.command("run", "suite.yaml", "--direct", "--baseline", self.baseline)[0]

    def on_main(self) -> int:
        """A person signs off a blocked run of main, or one drift would block main for the rest of the year."""
        baseline = ["--baseline", self.baseline] if self.now else []
        status = self.command("run", "suite.yaml", "--direct", *baseline)[0]
        if status:
            assert not self.command("signoff", "latest", "--by", "the team", "--reason", "Merged")[0]
        return status


class SevenlinkWithoutMaxAge(Sevenlink):
    def system(self) -> dict[str, Any]:
        return {key: value for key, value in super().system().items() if key != "max_age"}


class Released(Sevenlink):
    baseline = "main"

    def server(self) -> Command:
        return ["env", f"PYTHONPATH={CLOCK}{os.pathsep}{self.bench.scratch / RELEASED / 'src'}", *super().server()]

    def system(self) -> dict[str, Any]:
        return {"max_age": MAX_AGE}

    def small_suite(self) -> dict[str, Any]:
        return {"warn_on": ["INSUFFICIENT_EVIDENCE"]}

    def on_main(self) -> int:
        status = super().on_main()
        assert not self.command("baseline", "set", "main", "latest", "--reason", "Merged")[0]
        return status


class Oloproof(Gate):
    """The floor of the workflow that `oloproof init --ci github` writes, then `compare` with main's run."""

    latest = baseline = ""
    compared = (-1, -1, 0)  # the pull request, the model's count of requests, and the exit code

    def server(self) -> Command:
        return [self.bench.peers / "python", FORKING, "oloproof"]

    def documents(self, checkout: Checkout) -> dict[str, Any]:
        paths = ["app.py", *(f"prompts/{desk}.txt" for desk in DESKS)]
        system = {"name": "router", "version": "1", "callable": "app:route", "code_paths": paths}
        project = {"project": "router", "dataset": "cases.jsonl", "system": system, "evaluators": [MATCH]}
        files: dict[str, dict[str, Any]] = {
            "oloproof.yaml": project,
            "release.yaml": {"rules": [FLOOR_RULE]},
            "compare.yaml": {"rules": [COMPARISON]},
        }
        return {name: {"version": 1, **document} for name, document in files.items()}

    def _run(self) -> tuple[int, str]:
        status, output = self.command("run", "--json")
        events = {event["type"]: event for event in map(json.loads, output.splitlines())}
        reasons = events.get("run_decided", {}).get("verdict", {}).get("reasons", ["missing_evidence"])
        is_advice = status == 3 and self.size < SMALL and "missing_evidence" not in reasons
        return 0 if is_advice else status, events.get("run_started", {}).get("run_id", "")

    def on_pull_request(self, checkout: Checkout, main: Checkout) -> int:
        status, self.latest = self._run()
        if status:
            return status
        if self.compared[:2] == (self.model.number, self.model.requests):  # a retry of the same outputs is slow
            return self.compared[2]
        baseline = self.baseline
        if checkout.cases(self.size) != main.cases(self.size):  # main's code on the new cases, mostly from the cache
            write(self.repository, main.files(self.size) | {"cases.jsonl": checkout.files(self.size)["cases.jsonl"]})
            baseline = self._run()[1]
            write(self.repository, checkout.files(self.size))
        status, output = self.command("compare", self.latest, baseline, "--policy", "compare.yaml", "--json")
        is_advice = status == 3 and self.size < SMALL and "missing_evidence" not in output
        self.compared = (self.model.number, self.model.requests, 0 if is_advice else status)
        return self.compared[2]

    def on_main(self) -> None:
        """The merged pull request's run is main's, so it costs nothing."""
        self.baseline = self.latest or self._run()[1]


class Promptfoo(Gate):
    """It has no comparison, so its threshold lies halfway between main's rate and a loss of twice the margin."""

    url = ""

    def server(self) -> Command:
        settings = [f"NODE_PATH={self.bench.peers.parent / 'node_modules'}", "PROMPTFOO_PASS_RATE_THRESHOLD=85"]
        settings += [f"PROMPTFOO_CONFIG_DIR={self.folder / 'store'}"]
        return ["env", *settings, "node", HERE / "work" / "with_promptfoo.cjs"]

    def documents(self, checkout: Checkout) -> dict[str, Any]:
        """Its Python provider's cache never serves a later run, so the app is behind HTTP, where the cache works.

        A request holds a digest of the code and of its case's prompt, so an edit repeats only the calls it touches.
        """
        files, self.url = checkout.files(self.size), self.url or Service(self._reply).url
        versions = {desk: sha256((files["app.py"] + files[f"prompts/{desk}.txt"]).encode()) for desk in DESKS}
        tests = [
            {
                "vars": case["input"] | {"version": versions[case["input"]["desk"]].hexdigest()[:16]},
                "assert": [{"type": "equals", "value": case["expected"]["label"]}],
            }
            for case in checkout.cases(self.size)
        ]
        body = {"text": "{{ prompt }}", "desk": "{{ desk }}", "version": "{{ version }}"}
        request = {"method": "POST", "headers": {"Content-Type": "application/json"}, "body": body}
        config = {"url": self.url, **request, "transformResponse": "json.label", "validateStatus": "status === 200"}
        return {
            "promptfoo.json": {
                "prompts": ["{{ text }}"],
                "providers": [{"id": "http", "config": config}],
                "tests": tests,
            }
        }

    def _reply(self, ticket: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        try:
            return 200, self._route(ticket)
        except Exception as error:
            return 500, {"error": str(error)}

    def on_pull_request(self, checkout: Checkout, main: Checkout) -> int:
        if checkout.readme != main.readme:  # its guide filters by path
            return 0
        try:
            with mock.patch.dict(os.environ, {name: self.env[name] for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY")}):
                self._route = runpy.run_path(str(self.repository / "app.py"))["route"]
        except ImportError:  # the step that starts the app fails the job
            return 1
        return self.command()[0]


def write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        path = folder / name
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
