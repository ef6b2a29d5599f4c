"""A run leaves the calling program alone, and runs in two threads overlap."""

import builtins
import importlib
import os
import shutil
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.projects import Project, cases

import sevenlink

# Each reads between two meetings, and so while the other run is in its call.
READS = {
    "in the call": "def answer(x): return [meeting.wait(), read(x), meeting.wait()][1]",
    "async": "async def answer(x): return [await meet(), read(x), await meet()][1]",
    "in its own thread": "def answer(x): return [meeting.wait(), in_thread(read, x), meeting.wait()][1]",
}
APP = """
import asyncio, dataclasses, importlib, pathlib, pickle
from concurrent.futures import ThreadPoolExecutor
import meeting, pydantic

@dataclasses.dataclass
class Word:
    text: "str"

class Reply(pydantic.BaseModel):
    word: "Later"

class Later(pydantic.BaseModel):
    text: str

async def meet():
    await asyncio.to_thread(meeting.wait)

def in_thread(function, x):
    return ThreadPoolExecutor().submit(function, x).result()

def read(x):
    import parts.lazy
    assert importlib.import_module("parts.lazy") is parts.lazy
    word = pickle.loads(pickle.dumps(Word(parts.lazy.WORD)))
    text = pathlib.Path(__file__).with_name(word.text + ".txt").read_text()
    return Reply(word={"text": text}).word.text

"""


@pytest.fixture
def meeting(monkeypatch):
    """A module through which the suites' code reaches the test."""
    module = types.ModuleType("meeting")
    module.wait = threading.Barrier(2, timeout=20).wait
    monkeypatch.setitem(sys.modules, "meeting", module)
    return module


@pytest.fixture
def host_import(monkeypatch):
    names = []

    def load(folder, name):
        names.append(name)
        monkeypatch.syspath_prepend(folder)
        return importlib.import_module(name)

    yield load
    for name in names:
        sys.modules.pop(name, None)


def saying(folder, word, answer=READS["in the call"]):
    project = Project(folder / word).suite([{"input": "x", "expected": word}])
    project.write("app.py", APP + answer)
    project.write("parts/lazy.py", "from .word import WORD")
    project.write("parts/word.py", f"WORD = {word!r}")
    project.write(f"{word}.txt", word)
    return project


def together(*calls):
    with ThreadPoolExecutor() as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def outputs(summary):
    return [row["output"] or row["error"] for row in summary.table("observe").to_pylist()]


def process_state():
    return builtins.__import__, os.stat, sys.path[:], sys.meta_path[:]


@pytest.mark.slow
@pytest.mark.parametrize("where", READS)
def test_two_suites_with_an_app_each_overlap_and_get_the_fingerprints_that_they_get_alone(tmp_path, meeting, where):
    projects = [saying(tmp_path, word, READS[where]) for word in ("one", "two")]
    both = together(*(project.run for project in projects))
    assert [outputs(summary) for summary in both] == [['"one"'], ['"two"']]
    meeting.wait = lambda: None
    alone = [project.run(store=tmp_path / "other") for project in projects]
    assert all(summary.system_fingerprint for summary in alone)
    assert [summary.system_fingerprint for summary in both] == [summary.system_fingerprint for summary in alone]


def test_a_read_that_cannot_be_attributed_counts_for_both_runs(tmp_path, meeting):
    projects = [saying(tmp_path, word) for word in ("one", "two")]
    for project in projects:
        project.write(
            "app.py",
            """
            import concurrent.futures, meeting, pathlib
            def answer(x):
                meeting.wait()
                file = pathlib.Path(__file__).with_name("data.txt")
                text = concurrent.futures.ThreadPoolExecutor().submit(file.read_text).result()
                meeting.wait()
                return text
            """,
        ).with_name("data.txt").write_text("old")
    together(*(project.run for project in projects))
    meeting.wait = lambda: None
    for project in projects:
        project.write("data.txt", "new")
        assert outputs(project.run()) == ['"new"']


def test_a_module_of_the_host_stays_in_place_and_is_not_served_stale(tmp_path, meeting, host_import):
    project = saying(tmp_path, "one")
    app, seen = host_import(project.folder, "app"), []
    meeting.wait = lambda: seen.append(sys.modules["app"])
    assert outputs(project.run()) == ['"one"']
    assert seen == [app, app]
    project.write("app.py", "def answer(x): return 'edited'")
    assert outputs(project.run()) == ['"edited"']
    assert sys.modules["app"] is app


def test_the_host_gets_and_keeps_its_own_module_when_it_imports_during_a_run(tmp_path, meeting, host_import):
    project, host = saying(tmp_path, "one"), Project(tmp_path / "host")
    sys.path.append(str(host.folder))

    def importing():
        meeting.wait()
        try:
            return importlib.import_module("app")
        finally:
            meeting.wait()

    project.write(
        "app.py", "import meeting\ndef answer(x):\n meeting.wait(); meeting.wait()\n import app\n return app.X\nX = 1"
    )
    try:
        summary, app = together(project.run, importing)
        assert (outputs(summary), app.__file__) == (["1"], str(host.folder / "app.py"))
        assert sys.modules["app"] is app
    finally:
        sys.path.remove(str(host.folder))
        sys.modules.pop("app", None)


def test_a_run_leaves_no_module_or_hook_behind(project):
    project.run()
    before = process_state()
    project.run(fresh=True)
    assert process_state() == before
    assert not [name for name in sys.modules if name.partition("__")[0] == "app"]


def test_a_file_that_the_code_loads_and_names_itself_is_not_served_stale(project):
    project.suite(cases(1)).write(
        "app.py",
        """
        import importlib.util, pathlib, sys
        if "plugin" not in sys.modules:
            spec = importlib.util.spec_from_file_location("plugin", pathlib.Path(__file__).with_name("a-plugin.py"))
            sys.modules["plugin"] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules["plugin"])
        from plugin import answer
        """,
    )
    for value in (1, 2):
        project.write("a-plugin.py", f"def answer(x): return {value}")
        assert outputs(project.run()) == [str(value)]


@pytest.mark.parametrize("sibling", ["from words import WORD", "from .words import WORD"])
def test_a_function_in_another_folder_is_fingerprinted_with_its_siblings_wherever_it_lies(tmp_path, sibling):
    project = Project(tmp_path / "here/suite").suite(cases(1), system={"callable": "../common/app.py:answer"})
    project.write("../common/app.py", f"{sibling}\ndef answer(x): return WORD")
    project.write("../common/words.py", "WORD = 1")
    project.write("words.py", "WORD = 0")
    if "." in sibling:
        project.write("../common/__init__.py", "")
    first = project.run()
    moved = shutil.copytree(tmp_path / "here", tmp_path / "far/away")
    (moved / ".git").mkdir()
    assert (
        sevenlink.run(moved / "suite", store=tmp_path / "other", direct=True).system_fingerprint
        == first.system_fingerprint
    )
    project.write("../common/words.py", "WORD = 2")
    assert (outputs(first), outputs(project.run())) == (["1"], ["2"])


def test_a_missing_file_in_another_folder_is_not_replaced_by_one_of_the_same_name(project):
    with pytest.raises(sevenlink.ConfigError, match=r"there is no file \.\./common/app\.py"):
        project.suite(system={"callable": "../common/app.py:answer"}).run()


def test_an_installed_package_that_the_code_loads_first_is_loaded_only_once(project):
    app = """
        import bagit

        def answer(text):
            import bagit as again
            return text if again is bagit else "a second copy"
    """
    project.write("app.py", app)
    project.suite([{"input": str(i), "expected": str(i)} for i in range(20)], system={"callable": "app:answer"})
    assert project.process("run", "suite.yaml", "--direct", "--json").data["metrics"][0]["estimate"] == 1
