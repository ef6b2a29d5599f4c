"""What tracing sees beyond the project's own files, and what it leaves free."""

import importlib
import shutil
import socket
import sys
import time

import pytest
from support.projects import cases

import sevenlink
from sevenlink.engine import batch, freshness

UNCHECKED = {"callable": "app:answer", "spot_check": 0}
SETTINGS = "from pydantic_settings import BaseSettings\nclass S(BaseSettings, env_prefix='APP_'):\n  model: str\n"


@pytest.fixture
def app(project, monkeypatch):
    """Writes the system, which gets no help from the spot check."""
    monkeypatch.chdir(project.suite(system=UNCHECKED).folder)
    return lambda value, head="": project.write("app.py", f"import glob, os\n{head}\ndef answer(x):\n  return {value}")


def made(project):
    return project.run().calls["system"].made


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "head"),
    [
        ("os.environ['APP_MODEL']", ""),
        ("V", "V = os.getenv('APP_MODEL')"),
        ("dict(os.environ)['APP_MODEL']", ""),
        ("S().model", SETTINGS),
    ],
)
def test_only_a_variable_that_the_code_reads_is_a_change(project, app, monkeypatch, value, head):
    app(f"len({value})", head)
    monkeypatch.setenv("APP_MODEL", "north-by-northwest")
    project.run()
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    assert made(project) == 0
    monkeypatch.setenv("APP_MODEL", "south")
    assert made(project) == 30
    assert "northwest" not in project.stored_text()


def test_a_key_rotates_for_free_in_the_environment_and_in_a_dotenv_file(project, app, monkeypatch):
    app("x if os.environ['SERVICE_API_KEY'] and open('.env').read() else None")
    calls = []
    for key in ("abcd1234efgh5678", "zyxw9876vuts5432"):
        monkeypatch.setenv("SERVICE_API_KEY", key)
        project.write(".env", f"MODEL=good\nOTHER_API_KEY='{key}'\n")
        calls.append(made(project))
    assert calls == [30, 0]


def test_outputs_under_an_earlier_dotenv_file_do_not_serve_a_new_process(project, app):
    app("os.environ['WORD']", "import dotenv; dotenv.load_dotenv('.env')")
    project.write(".env", "WORD=one")
    with pytest.MonkeyPatch.context() as process:
        process.setenv("WORD", "")
        process.delenv("WORD")
        assert [made(project), made(project)] == [30, 0]
        project.write(".env", "WORD=two")
        project.run()
        process.delenv("WORD")
        assert set(project.run().table("observe")["output"].to_pylist()) == {'"two"'}


def test_a_package_that_is_only_required_counts(project, app, monkeypatch):
    project.write("../site-packages/outer_library.py", "")
    project.write("../site-packages/outer_library.dist-info/METADATA", "Version: 1\nRequires-Dist: inner-library>=1\n")
    monkeypatch.syspath_prepend(project.folder.parent / "site-packages")
    app("x", "import outer_library")
    calls = []
    for version in (1, 1, 2):
        project.write("../site-packages/inner_library.dist-info/METADATA", f"Version: {version}\n")
        calls.append(made(project))
    del sys.modules["outer_library"]
    assert calls == [30, 0, 30]


def test_a_glob_counts_only_what_it_matches(project, app):
    app("glob.glob('*.prompt')")
    calls = [made(project)]
    for name in ("report.html", "a.prompt"):
        project.write(name, "")
        calls.append(made(project))
    assert calls == [30, 0, 30]


def test_an_edit_to_one_cases_file_costs_one_call(project, app, monkeypatch):
    monkeypatch.setattr(batch, "_FLUSH_ROWS", 10)
    app("open(f'd/{x}.txt').read()")
    rows = cases(300)
    for row in rows:
        project.write(f"d/{row['input']}.txt", row["input"])
    project.suite(rows).run()
    project.write("d/pass 7.txt", "other")
    summary = project.run()
    assert (summary.calls["system"].made, summary.metrics[0].estimate) == (1, pytest.approx(299 / 300))
    assert made(project) == 0


def test_a_file_that_one_call_reads_for_all_counts_for_all(project, app):
    app("load()", "import functools; load = functools.cache(lambda: open('pass.txt').read())")
    project.write("pass.txt", "one")
    project.run()
    project.write("pass.txt", "two")
    assert made(project) == 30


def test_a_function_object_is_covered_by_its_file(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    outputs = []
    for word in ("one", "three"):
        project.write("signature.py", f"class Prompt:\n  {word!r}\ndef answer(x): return Prompt.__doc__")
        system = importlib.import_module("signature").answer
        suite = sevenlink.Suite(**project.settings | {"dataset": cases(1), "system": UNCHECKED | {"callable": system}})
        outputs += sevenlink.run(suite, store=project.store, direct=True).table("observe")["output"].to_pylist()
        del sys.modules["signature"]
    assert outputs == ['"one"', '"three"']


@pytest.mark.slow
@pytest.mark.parametrize("reach", ["socket.create_connection(('127.0.0.1', {port})).close()", "os.system('true')"])
def test_outputs_of_code_that_reaches_out_age_unless_max_age_says_otherwise(project, app, monkeypatch, reach):
    with socket.create_server(("127.0.0.1", 0)) as server:
        app(f"[{reach.format(port=server.getsockname()[1])}, x][1]", "import socket")
        project.suite(cases(3))
        runs = [project.run(), project.run(), project.suite(cases(4)).run()]
        told = [(run.calls["system"].made, "may be stale" in " ".join(run.warnings)) for run in runs]
        assert told == [(3, False), (0, True), (1, True)]
        project.suite(cases(3))
        assert "counts as a remote system" in project.cli("plan", "suite.yaml", "--json").data["warnings"][0]
        monkeypatch.setattr(freshness, "REMOTE_AGE", "0.01s")
        time.sleep(0.02)
        assert made(project) == 3
        assert made(project.suite(system=UNCHECKED | {"max_age": "never"})) == 0


def test_a_second_checkout_with_other_variables_makes_only_the_spot_check(project, tmp_path, monkeypatch):
    project.write("app.py", f"import tempfile\n{SETTINGS}def answer(x):\n  return S(model=x).model")
    project.run()
    other = shutil.copytree(project.folder, tmp_path / "other", ignore=shutil.ignore_patterns(".sevenlink"))
    for name in ("CI", "GITHUB_SHA", "HOME", "RUNNER_TEMP"):
        monkeypatch.setenv(name, str(other))
    calls = sevenlink.run(other / "suite.yaml", store=project.store, direct=True).calls["system"]
    assert (calls.made, calls.checked) == (0, 20)
