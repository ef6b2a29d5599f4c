"""The rule for reuse: nothing changed, nothing unseen could matter, and the results are young enough."""

import os
import shutil
import socket
import sys
import threading
import time
from pathlib import Path

import pytest
from support.projects import cases

import sevenlink
from sevenlink.calls.replay import is_vendor_address
from sevenlink.core import limits
from sevenlink.engine import reuse

APP = {"callable": "app:answer"}
TRUSTING = APP | {"max_age": "1h"}
NARROW = TRUSTING | {"inputs": {"files": [], "env": []}}
PYTHON = {"type": "python", "criterion": "ok", "callable": "checks:ok"}
NATIVE = "pyarrow.OSFile(str(HERE / 'word')).read().decode()"
HEAD = "import glob, os, pathlib\nHERE = pathlib.Path(__file__).parent\n"


@pytest.fixture
def app(project):
    return lambda value, head="": project.write("app.py", f"{HEAD}{head}\ndef answer(x):\n  return {value}")


def made(project, party="system"):
    return project.run().calls[party].made


def why(project):
    return " ".join(project.run().called_again)


def test_any_variable_is_a_change_unless_inputs_narrows_them(project, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", "north-by-northwest")
    project.run()
    monkeypatch.setenv("SERVICE_API_KEY", "south-by-southeast")
    assert "SERVICE_API_KEY. `system.inputs.env`" in why(project)
    monkeypatch.setenv("PREFECT_SOMETHING", "1")
    assert made(project) == 0
    project.suite(system=APP | {"inputs": {"env": ["APP_*"]}}).run()
    monkeypatch.setenv("GITHUB_RUN_ID", "7")
    assert made(project) == 0
    monkeypatch.setenv("APP_MODEL", "large")
    assert made(project) == 30
    assert "northwest" not in project.stored_text()


def test_a_variable_that_is_left_out_counts_where_the_code_names_it(project, app, monkeypatch):
    app("os.environ.get('SEVENLINK_WORD', x)")
    project.run()
    monkeypatch.setenv("SEVENLINK_WORD", "wrong")
    assert project.run().exit_code == 1


def test_any_file_is_a_change_but_leaves_the_fingerprint_alone(project):
    first = project.run()
    project.write("README.md", "new")
    plan = project.cli("plan", "suite.yaml", "--json").data["links"][0]["why"]
    again = project.run()
    assert plan == ["README.md changed. `system.inputs.files` narrows the files that count"]
    assert (again.calls["system"].made, again.calls["evaluators"].made) == (30, 0)
    assert again.system_fingerprint == first.system_fingerprint


def test_inputs_narrows_the_files_but_what_python_read_still_counts(project, app):
    app("(HERE / 'prompt.txt').read_text()")
    project.write("prompt.txt", "one"), project.write("index/a.bin", "")
    project.suite(system=APP | {"inputs": {"files": ["index"]}}).run()
    calls = []
    for name in ("README.md", "index/b.bin", "prompt.txt"):
        project.write(name, "two")
        calls.append(made(project))
    assert calls == [0, 30, 30]
    with pytest.raises(sevenlink.ConfigError, match="nothing matches 'indx'"):
        project.suite(system=APP | {"inputs": {"files": ["indx"]}}).run()


def test_the_suites_own_files_its_reports_and_logs_are_no_change(project, app):
    app("[open(HERE / 'calls.log', 'a').write(x), x][1]")
    project.write("checks.py", f"{HEAD}def ok(output): return output not in (HERE / 'banned.txt').read_text()")
    project.write("banned.txt", ""), project.write("policy.yaml", {"rules": []})
    project.suite(evaluators=[PYTHON], gate="policy.yaml")
    assert project.cli("run", "suite.yaml", "--direct", "--junit", "out.xml").code == 0
    project.cli("report", "latest", "--out", "page.html")
    project.write("policy.yaml", {"rules": [{"id": "floor", "metric": "ok", "min": 0.5}]})
    assert [link.link for link in project.run().links if not link.cached] == ["decide", "recommend", "bundle"]
    project.write("banned.txt", "pass 1")
    calls = project.run().calls
    assert (calls["system"].made, calls["evaluators"].made) == (0, 30)
    app("x  # a comment")
    calls = project.run().calls
    assert (calls["system"].made, calls["evaluators"].made) == (30, 0)


def test_a_file_that_an_evaluator_reads_still_counts_for_native_code(project, app):
    app(f"x + {NATIVE}", "import pyarrow")
    project.write("checks.py", f"{HEAD}def ok(output): return (HERE / 'word').read_text() and '!' not in output")
    project.write("word", ".")
    assert project.suite(system=TRUSTING, evaluators=[PYTHON]).run().exit_code == 0
    project.write("word", "!")
    assert project.run().exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "call", "phrase"),
    [
        ("import socket", "socket.create_connection(('127.0.0.1', {port})).close()", "network connection"),
        (
            "import socket\nfrom concurrent.futures import ThreadPoolExecutor",
            "ThreadPoolExecutor().submit(socket.create_connection, ('127.0.0.1', {port})).result().close()",
            "network connection",
        ),
        ("", "os.system('true')", "starts a process"),
        ("from datetime import date", "0", "imports datetime"),
        ("", "__import__('ti' + 'me')", "imports time"),
        ("import email.utils", "email.utils.localtime()", "uses `localtime`"),
        ("", "os.path.getmtime(__file__)", "uses `getmtime`"),
        ("import numpy", "0", "compiled package numpy"),
        ("import jinja2", "0", "compiled package markupsafe"),
    ],
)
def test_code_that_is_not_self_contained_is_called_again_unless_max_age_is_given(project, app, head, call, phrase):
    with socket.create_server(("127.0.0.1", 0)) as server:
        app(f"[{call.format(port=server.getsockname()[1])}, x][1]", head)
        project.suite(cases(3)).run()
        assert phrase in " ".join(project.cli("plan", "suite.yaml", "--json").data["links"][0]["why"])
        again = project.run()
        assert (again.calls["system"].made, again.calls["evaluators"].made, again.warnings) == (3, 0, [])
        assert phrase in again.called_again[0] and "`system.max_age` would allow reuse" in again.called_again[0]
        project.suite(system=TRUSTING).run()
        assert made(project) == 0


def test_pydantic_and_sevenlink_leave_code_self_contained(project, app):
    app("sevenlink.Result(M(x=x).x)", "import pydantic, sevenlink\nclass M(pydantic.BaseModel):\n  x: str")
    assert [made(project), made(project)] == [30, 0]


def test_nothing_is_reused_for_ever_by_default(project, monkeypatch):
    project.write("checks.py", "def ok(output): return True")
    project.suite(evaluators=[PYTHON]).run()
    monkeypatch.setattr(reuse, "DEFAULT_AGE", "0.01s")
    time.sleep(0.02)
    again = project.run()
    assert (again.calls["system"].made, again.calls["evaluators"].made) == (30, 30)
    assert all("older than" in line for line in again.called_again)


def test_an_evaluator_takes_the_same_two_keys(project):
    project.write("checks.py", "import time\ndef ok(output): return True")
    project.suite(evaluators=[PYTHON]).run()
    assert (made(project), made(project, "evaluators")) == (0, 30)
    project.suite(evaluators=[PYTHON | {"max_age": "1h", "inputs": {"files": []}}]).run()
    project.write("README.md", "new")
    assert made(project, "evaluators") == 0


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ("os.path.exists(HERE / '../flag')", lambda folder: (folder / "flag").unlink()),
        ("os.path.exists(HERE / '../other')", lambda folder: (folder / "other").touch()),
        ("os.path.getsize(HERE / '../flag')", lambda folder: (folder / "flag").write_text("longer")),
        ("glob.glob(f'{HERE}/../*.prompt')", lambda folder: (folder / "a.prompt").touch()),
    ],
)
def test_what_python_looked_at_outside_the_project_counts(project, app, value, change):
    app(value), project.write("../flag", "")
    assert [made(project), made(project)] == [30, 0]
    change(project.folder.parent)
    assert made(project) == 30


def test_a_cache_file_that_the_system_wrote_is_a_change(project, app):
    app("x + word()", "K = HERE / 'kept'\ndef word():\n  if not K.exists(): K.write_text('')\n  return K.read_text()")
    project.suite(concurrency={"system": 1}).run()
    project.write("kept", "!")
    assert project.run().exit_code == 1


def test_a_default_file_that_the_system_made_once_is_a_change(project, app):
    head = "import contextlib\nwith contextlib.suppress(FileExistsError): open(HERE / 'word', 'x').close()"
    app("x + (HERE / 'word').read_text()", head)
    project.run(), project.write("word", "!")
    assert project.run().exit_code == 1


def test_a_command_reuses_what_the_python_api_made(project):
    project.run()
    assert project.process("run", "suite.yaml", "--direct", "--json").data["called_again"] == []


def test_a_package_counts_by_its_content_and_so_does_one_that_is_only_required(project, app, monkeypatch):
    project.write("../site-packages/outer_library.py", "")
    project.write("../site-packages/outer_library.dist-info/METADATA", "Version: 1\nRequires-Dist: inner-library>=1\n")
    project.write("../site-packages/inner_library.dist-info/METADATA", "Version: 1\n")
    monkeypatch.syspath_prepend(project.folder.parent / "site-packages")
    app("x", "import outer_library")
    calls = [made(project), made(project)]
    for name, text in (("inner_library.dist-info/METADATA", "Version: 2\n"), ("outer_library.py", "X = 1")):
        project.write(f"../site-packages/{name}", text)
        calls.append(made(project))
    del sys.modules["outer_library"]
    assert calls == [30, 0, 30, 30]


def test_a_second_checkout_with_other_variables_makes_no_call(project, app, tmp_path, monkeypatch):
    app(f"x + {NATIVE}", "import pyarrow"), project.write("word", "")
    project.suite(system=TRUSTING | {"inputs": {"files": ["word"], "env": ["APP_MODEL"]}}).run()
    other = shutil.copytree(project.folder, tmp_path / "other", ignore=shutil.ignore_patterns(".sevenlink"))
    for name in ("CI", "GITHUB_SHA", "HOME", "RUNNER_TEMP"):
        monkeypatch.setenv(name, str(other))
    assert sevenlink.run(other / "suite.yaml", store=project.store, direct=True).calls["system"].made == 0


def test_a_project_past_the_limit_is_not_hashed(project, monkeypatch):
    monkeypatch.setattr(limits, "PROJECT_FILES", 2)
    project.run()
    assert "over 2 files. `system.inputs.files` would allow reuse" in why(project)


def test_a_large_projects_digests_are_kept_and_an_edit_of_the_same_size_and_time_shows(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    file = project.write("weights.bin", "a" * 40_000_000)
    time.sleep(0.05)
    assert [made(project), made(project), len(list((tmp_path / "cache/sevenlink").iterdir()))] == [30, 0, 1]
    before = file.stat()
    file.write_text("b" * 40_000_000)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert made(project) == 30


@pytest.mark.parametrize(
    ("error", "calls"),
    [
        ("ValueError('broken JSON')", 30),
        ("ConnectionResetError()", 1),
        ("TimeoutError()", 1),
        ("sevenlink.TransientError('later')", 1),
        ("type('StatusError', (Exception,), {'status_code': 503})()", 1),
        ("type('StatusError', (Exception,), {'status_code': 400})()", 30),
    ],
)
def test_only_an_outage_is_cured_case_by_case(project, app, monkeypatch, error, calls):
    app("fail() if x == os.environ.get('BROKEN') else x", f"import sevenlink\ndef fail(): raise {error}")
    monkeypatch.setenv("BROKEN", "pass 1")
    project.suite(system=NARROW)
    assert [made(project), made(project)] == [30, 1]
    monkeypatch.delenv("BROKEN")
    cured = project.run()
    assert (cured.calls["system"].made, cured.metrics[0].missing, bool(cured.called_again)) == (calls, 0, calls > 1)
    assert made(project) == 0


def test_a_lucky_try_does_not_wash_out_a_crash(project, app, monkeypatch):
    app("1 / 0 if x == os.environ.get('BROKEN') else x")
    monkeypatch.setenv("BROKEN", "pass 1")
    project.suite(system=NARROW).run()
    monkeypatch.delenv("BROKEN")
    assert project.cli("try", "suite.yaml", "--case", "c1").code == 0
    assert made(project) == 29


def test_calls_after_a_crash_stay_within_the_quota(project, app, monkeypatch):
    app("1 / 0 if x == os.environ.get('BROKEN') else x")
    monkeypatch.setenv("BROKEN", "pass 1")
    project.suite(system=NARROW, quota={"calls_per_month": 40}).run()
    monkeypatch.delenv("BROKEN")
    assert project.run().reason == "quota_calls_per_month"


def test_calls_after_a_crash_share_the_runs_quota_with_those_of_earlier_stages(project, monkeypatch):
    project.write("checks.py", "import os\ndef ok(output): return output != os.environ.get('BROKEN') or 1 / 0")
    judge = PYTHON | {"judge": True, "max_age": "1h", "inputs": NARROW["inputs"]}
    monkeypatch.setenv("BROKEN", "pass 1")
    project.suite(system=NARROW, evaluators=[judge, judge | {"criterion": "too", "version": "2"}]).run()
    monkeypatch.delenv("BROKEN")
    stopped = project.suite(quota={"calls_per_run": 45}).run()
    assert stopped.reason == "quota_calls_per_run"
    assert "60 calls" in stopped.message


def test_a_self_hosted_model_needs_a_version_or_max_age(project, model, monkeypatch):
    server = model(lambda request: "hello")
    project.suite(cases(3), system={"chat": server.settings}).run()
    assert "`system.version` or `system.max_age`" in why(project)
    for key in ({"version": "1"}, {"max_age": "1h"}):
        project.suite(system={"chat": server.settings, **key}).run()
        assert made(project) == 0
    monkeypatch.setenv("TEST_KEY", "a-key-that-leads-to-another-model")
    assert made(project) == 3


@pytest.mark.parametrize(
    ("url", "is_vendor"),
    [
        ("https://api.openai.com/v1", True),
        ("https://api.anthropic.com", True),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", True),
        ("https://team.openai.azure.com/openai/v1", False),
        ("https://api.openai.com.example.test/v1", False),
        ("https://api.openai.com@example.test/v1", False),
        ("http://127.0.0.1:8000/v1", False),
    ],
)
def test_only_a_vendors_own_address_counts_as_one(url, is_vendor):
    assert is_vendor_address(url) == is_vendor


def test_nothing_patches_the_environment_or_threads(project, app):
    app("[f.__module__ for f in (type(os.environ).__getitem__, threading.Thread.start)]", "import threading")
    assert set(project.run().table("observe")["output"].to_pylist()) == {f'["os","{threading.__name__}"]'}


def test_a_bundle_names_the_files_that_the_system_read(project, app):
    app("(HERE / 'prompt.txt').read_text()"), project.write("prompt.txt", ""), project.write("unread.txt", "")
    for _ in range(2):
        statement = Path(project.run().bundle, "statement.json").read_text()
        assert ["file prompt.txt" in statement, "unread.txt" in statement] == [True, False]
