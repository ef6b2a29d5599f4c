"""Systems that run in another process: `command`, and a `callable` with `python`."""

import json
import sys
import time
import venv

import psutil
import pytest
from support import commands
from support.repositories import SUITE, Repository, cases

from sevenlink.errors import ConfigError
from sevenlink.usercode.processes import can_trace

PROGRAM = """\
    read -r given
    case "$given" in
      fail) echo "no key $SERVICE_API_KEY" >&2; exit 3;;
      hang) sleep 60 & echo $! > child.pid; wait;;
      flood) yes;;
      bytes) printf '\\377';;
      *) printf '%s\\n' "$given $1";;
    esac
"""
APP = """\
    import os, subprocess, time

    class Model:
        __fields__ = {}
        def json(self):
            return '{"a": 1}'

    def answer(given, config):
        print("noise")
        if given == "crash":
            os.abort()
        if given == "hang":
            child = subprocess.Popen(["sleep", "60"])
            with open("child.pid", "w") as file:
                print(child.pid, os.getpid(), file=file)
            time.sleep(60)
        if given == "raise":
            raise KeyError("x")
        return {"model": Model(), "set": {1}}.get(given, f"{given} {config['tone']}")
"""
COMMAND = {"command": ["sh", "app.sh", "{{ config.tone }}"], "config": {"tone": "$(kind)"}}
PYTHON = {"callable": "app:answer", "python": "env", "config": {"tone": "kind"}}


@pytest.fixture
def programs(project):
    project.write("app.sh", PROGRAM)
    project.write("app.py", APP)
    venv.create(project.folder / "env", symlinks=True)
    return project.suite(gate={"rules": []}, concurrency={"system": 2})


def results(project, system, inputs, **options):
    project.suite([{"id": f"c{at}", "input": each, "expected": "-"} for at, each in enumerate(inputs)], system=system)
    return project.cli("try", "suite.yaml", "--json", "--sample", 20, **options).data["cases"]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()


def children(project):
    file = project.folder / "child.pid"
    return list(map(int, file.read_text().split())) if file.exists() else []


def test_a_command_gets_the_input_and_each_fault_costs_one_case(programs):
    inputs = ["é; ls", {"a": [1]}, "fail", "hang", "flood", "bytes"]
    found = results(programs, COMMAND | {"timeout_s": 2}, inputs, env={"SERVICE_API_KEY": "k3y-93hf83hf93"})
    assert [each["error_kind"] or each["output"] for each in found] == [
        *("é; ls $(kind)", '{"a":[1]} $(kind)', "exit", "timeout", "output_too_large", "bad_output")
    ]
    assert found[2]["error"] == "the program ended with status 3: no key [redacted]"
    assert children(programs) and eventually(lambda: all(map(has_ended, children(programs))))


def test_a_command_may_read_much_or_nothing_and_answer_in_json(programs):
    large = {"text": "x" * 1_000_000}
    assert results(programs, {"command": ["cat"], "parse_json": True}, [large])[0]["output"] == large
    assert results(programs, {"command": ["echo", "7"]}, [large])[0]["output"] == "7"


def test_another_interpreter_answers_and_each_fault_costs_one_case(programs):
    inputs = ["a", "crash", "hang", "raise", "model", "set", "é"]
    found = results(programs, PYTHON | {"timeout_s": 2}, inputs)
    assert [each["error_kind"] or each["output"] for each in found] == [
        *("a kind", "exit", "timeout", "exception", {"a": 1}, "bad_output", "é kind")
    ]
    assert (found[1]["error"], found[3]["error"]) == (
        "its process was ended by a signal: Aborted",
        "KeyError: 'x' (app.py, line 18)",
    )
    assert children(programs) and eventually(lambda: all(map(has_ended, children(programs))))


def test_processes_live_long_and_their_start_is_outside_the_time_out(programs):
    programs.write("app.py", "import os, time\ntime.sleep(1.2)\nasync def answer(given):\n    return os.getpid()")
    found = results(programs, {"callable": "app:answer", "python": "env/bin/python", "timeout_s": 1}, range(10))
    processes = {each["output"] for each in found}
    assert None not in processes and len(processes) <= 2 and all(map(has_ended, processes))


@pytest.mark.parametrize(
    ("system", "words"),
    [
        ({"command": ["sh app.sh"]}, "there is no program 'sh app.sh' on PATH to run. No shell is used"),
        (PYTHON | {"python": "venv"}, "there is no interpreter 'venv'"),
        (PYTHON | {"callable": "needs:answer"}, "ModuleNotFoundError: No module named 'sevenlink' (needs.py, line 1)"),
        (PYTHON | {"callable": "app:Model.json.x"}, "has no attribute 'x'"),
        (PYTHON | {"callable": "os:getpid"}, "getpid() cannot be called as getpid(input)"),
        (PYTHON | {"capture": "otel"}, "the spans of another cannot be seen"),
    ],
)
def test_what_cannot_run_is_refused_before_any_call(programs, system, words):
    programs.write("needs.py", "import sevenlink")
    with pytest.raises(ConfigError) as refusal:
        programs.suite(system=system).run()
    assert words in str(refusal.value)


@pytest.mark.parametrize("system", [{"command": ["sh", "main.sh"]}, {"callable": "main:answer", "python": "env"}])
def test_outputs_are_reused_only_with_max_age_and_until_a_file_changes(programs, system):
    programs.write("main.sh", "cat words.txt")
    programs.write("main.py", "def answer(given):\n    return open('words.txt').read()")
    programs.suite([{"input": "q", "expected": "one"}])
    found = []
    for words, max_age in (("one", None), ("one", None), ("one", "1h"), ("one", "1h"), ("two", "1h")):
        programs.write("words.txt", words)
        data = programs.suite(system=system | {"max_age": max_age}).cli("run", "suite.yaml", "--direct", "--json").data
        found.append((data["calls"]["system"]["made"], data["metrics"][0]["estimate"]))
    assert found == [(1, 1), (1, 1), (1, 1), (0, 1), (1, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("system", [COMMAND, PYTHON])
def test_a_killed_run_leaves_no_process(programs, system):
    run = programs.suite([{"input": "hang", "expected": "-"}], system=system).start("run", "suite.yaml", "--direct")
    try:
        assert eventually(lambda: children(programs))
        started = [each.pid for each in psutil.Process(run.pid).children(recursive=True)]
    finally:
        run.kill()
        run.communicate()
    assert set(children(programs)) < set(started) and eventually(lambda: all(map(has_ended, started)))


def gate(repository):
    ran = commands.in_this_process(repository.folder, ["run", "suite.yaml", "--direct", "--json"], {})
    return ran.data["decisions"][0]["state"], json.dumps(ran.data)


@pytest.mark.slow
def test_an_earlier_commits_function_has_its_own_code_and_packages(tmp_path):
    repository = Repository(tmp_path / "repository")
    venv.create(repository.folder / "env", symlinks=True)
    packages = repository.folder / f"env/lib/python3.{sys.version_info.minor}/site-packages"
    (packages / "editable.pth").write_text(f"{repository.folder}/src\n")
    (packages / "tool-2.0.dist-info").mkdir()
    files = {".gitignore": "env\n.sevenlink\n", "cases.jsonl": cases(range(20)), "src/words.py": "WORD = 'ok'"}
    files["suite.yaml"] = SUITE.replace('"app:answer"', '"app:answer", python: env')
    files["app.py"] = "def answer(number):\n    import words\n    return words.WORD"
    repository.commit(files | {"requirements.txt": "tool==1.0"})
    repository.commit({"src/words.py": "WORD = 'no'"}, "change")
    assert gate(repository)[0] == "FAIL"
    repository.commit({"requirements.txt": "tool==2.0"}, "upgrade")
    state, text = gate(repository)
    assert state == "MANUAL_REVIEW" and "it uses tool, of which 2.0 is installed" in text


@pytest.mark.slow
def test_an_earlier_commits_program_follows_links_to_its_own_files(tmp_path):
    repository = Repository(tmp_path / "repository")
    files = {".gitignore": "modules\n.sevenlink\n", "cases.jsonl": cases(range(20)), "lib/word": "ok"}
    system = "command: [sh, main.sh], shared_files: [modules]"
    files |= {"suite.yaml": SUITE.replace('callable: "app:answer"', system), "main.sh": "cat modules/lib/word"}
    repository.commit(files)
    (repository.folder / "modules").mkdir()
    (repository.folder / "modules/lib").symlink_to("../lib")
    repository.commit({"lib/word": "no"}, "change")
    state, text = gate(repository)
    assert state == "FAIL" and "same code" not in text
    repository.commit({"package-lock.json": "{}"}, "upgrade")
    state, text = gate(repository)
    assert state == "MANUAL_REVIEW" and "package-lock.json changed, and its packages are today's" in text


traced = pytest.mark.skipif(not can_trace(), reason="this machine does not let a process be traced")
FETCH = "exec 3<>/dev/tcp/127.0.0.1/{port}; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -n 1 <&3"
THROUGH_BASH = "import subprocess\ndef answer(_):\n    return subprocess.check_output(['bash', 'main.sh'], text=True)"
BOTH_KINDS = ["command: [bash, main.sh]", f'callable: "app:answer", python: "{sys.executable}"']


def repository_with(tmp_path, system, files):
    repository = Repository(tmp_path / "repository")
    suite = SUITE.replace('callable: "app:answer"', system).replace("0.05", "0.5")
    files |= {".gitignore": "*.ignored\n.sevenlink\n", "cases.jsonl": cases(range(8)), "app.py": THROUGH_BASH}
    repository.commit(files | {"suite.yaml": suite})
    return repository


@traced
@pytest.mark.slow
@pytest.mark.parametrize("system", BOTH_KINDS)
def test_a_program_that_calls_a_local_service_is_not_compared_with_itself(tmp_path, serve, system):
    server = serve(lambda request: (200, b"ok", {}))
    repository = repository_with(tmp_path, system, {"main.sh": FETCH.format(port=server.url.rpartition(":")[2])})
    repository.commit({"server.js": "new"}, "change")
    state, text = gate(repository)
    assert state == "MANUAL_REVIEW" and "may be built from today's server.js" in text


@traced
@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "reading"), [(BOTH_KINDS[0], "cat data/*.ignored"), (BOTH_KINDS[1], "cat data/word.ignored")]
)
def test_a_program_that_lacks_an_ignored_file_is_no_baseline(tmp_path, system, reading):
    files = {"main.sh": f"{reading} || echo no", "data/.gitkeep": "", "data/word.ignored": "ok"}
    repository = repository_with(tmp_path, system, files)
    repository.commit({"main.sh": "echo no"}, "change")
    state, text = gate(repository)
    assert state == "MANUAL_REVIEW" and "it looked for data/word.ignored" in text


@traced
@pytest.mark.slow
def test_a_harmless_change_to_a_program_passes_beside_a_service_and_ignored_files(tmp_path, serve, monkeypatch):
    server = serve(lambda request: (200, b"ok", {}))
    client = FETCH.format(port=server.url.rpartition(":")[2])
    files = {"main.sh": ". ./client.sh", "client.sh": client, "tools/notes.ignored": ""}
    repository = repository_with(tmp_path, BOTH_KINDS[0], files)
    repository.commit({"app.py": ""})  # or else it could be a service that runs main.sh
    monkeypatch.setenv("TOOLS", str(repository.folder / "tools"))
    repository.commit({"client.sh": f"{client} # a comment", "README.md": "new"}, "change")
    assert gate(repository)[0] == "PASS"


@pytest.mark.parametrize("is_traced", [pytest.param(True, marks=traced), False])
def test_a_command_is_another_system_when_a_file_that_it_does_not_name_changes(programs, monkeypatch, is_traced):
    monkeypatch.setattr("sevenlink.systems.command.can_trace", lambda: is_traced)
    programs.write("main.sh", "cat node_modules/tool/word" if is_traced else "cat word")
    system = {"command": ["sh", "main.sh"], "max_age": "1h", "inputs": {"files": ["main.sh"]}}
    runs = []
    for word in ("one", "one", "two"):
        programs.write("node_modules/tool/word" if is_traced else "word", word)
        runs.append(programs.suite([{"input": "q", "expected": "one"}], system=system).run())
    assert [each.metrics[0].estimate for each in runs] == [1, 1, 0]
    assert runs[0].system_fingerprint == runs[1].system_fingerprint != runs[2].system_fingerprint
