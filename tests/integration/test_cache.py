"""What is reused, and what is observed or measured again."""

import json
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest
from support.projects import cases, floor

PYTHON = [{"type": "python", "criterion": "ok", "callable": "checks:ok"}]


def made(summary):
    return summary.calls["system"].made, summary.calls["evaluators"].made


def ran(summary):
    return [link.link for link in summary.links if not link.cached]


def planned(project):
    return {link["link"]: link["why"] for link in project.cli("plan", "suite.yaml", "--json").data["links"]}


def test_an_unchanged_rerun_only_bundles(project):
    first, second = project.run(), project.run()
    assert (made(first), made(second), ran(second)) == ((30, 30), (0, 0), ["bundle"])
    assert first.bundle != second.bundle
    assert (first.oldest_reused, second.oldest_reused >= first.started_at) == (None, True)
    assert set(second.table("observe")["run_id"].to_pylist()) == {first.run_id}


def test_a_changed_threshold_reruns_decide_and_what_follows(project):
    project.run()
    project.suite(gate=floor(0.7))
    why = planned(project)
    assert (why["infer"], why["decide"]) == ([], ["policy rules floor min changed"])
    assert ran(project.run()) == ["decide", "recommend", "bundle"]


@pytest.mark.slow
def test_an_edited_case_costs_one_call_and_a_new_name_or_order_none(project):
    rows = cases(30)
    project.suite(rows).run()
    rows[4] |= {"input": "new", "expected": "new"}
    assert project.suite(rows).cli("plan", "suite.yaml", "--json").data["calls"]["system"] == {
        "made": 1,
        "reused": 29,
        "checked": 0,
    }
    assert made(project.run()) == (1, 1)
    assert made(project.suite([row | {"id": f"x{row['id']}"} for row in rows[::-1]]).run()) == (0, 0)
    rows[5]["expected"] = "changed"
    assert made(project.suite(rows).run()) == (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "app"),
    [
        ("prompt.txt", "def answer(x):\n  return open(HERE / 'prompt.txt').read()"),
        ("prompt.txt", "TEXT = (HERE / 'prompt.txt').read_text()\ndef answer(x):\n  return TEXT"),
        ("helper.py", "import helper\ndef answer(x):\n  return helper.TEXT"),
        ("helper.py", "import importlib\ndef answer(x):\n  return importlib.import_module('hel' + 'per').TEXT"),
        ("pkg/inner.py", "async def answer(x):\n  from pkg import inner\n  return inner.TEXT"),
    ],
)
def test_an_edit_to_what_the_system_reads_is_observed_again(project, name, app):
    project.write("app.py", f"from pathlib import Path\nHERE = Path(__file__).parent\n{app}\n")
    project.write(name, "TEXT = 'one'")
    assert [made(project.run())[0] for _ in range(2)] == [30, 0]
    project.write(name, "TEXT = 'two'")
    assert any(name in reason for reason in planned(project)["observe"])
    assert all("two" in output for output in project.run().table("observe")["output"].to_pylist())
    project.write(name, "TEXT = 'one'")
    assert made(project.run())[0] == 0


def test_a_file_that_appears_is_a_change(project):
    project.write(
        "app.py",
        """
        from pathlib import Path
        def answer(x):
            return len(list((Path(__file__).parent / "notes").glob("*.txt")))
        """,
    )
    project.write("notes/a.txt", "a")
    project.run()
    project.write("notes/b.txt", "b")
    assert set(project.run().table("observe")["output"].to_pylist()) == {"2"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("expression", "change"),
    [
        ("(HERE / ('b' if (HERE / 'b').exists() else 'a')).read_text()", "echo two > b"),
        ("Environment(loader=FileSystemLoader([HERE / 'own', HERE])).get_template('a').render()", "mv new own"),
        ("(HERE / 'current').resolve().read_text()", "ln -sf new/a current"),
        ("sqlite3.connect(HERE / 'db').execute('select * from t').fetchone()", "mv new/db db"),
    ],
)
def test_a_change_in_which_file_gets_read_is_observed_again(project, expression, change):
    head = "import pathlib, sqlite3\nfrom jinja2 import *\nHERE = pathlib.Path(__file__).parent\n"
    project.write("app.py", f"{head}def answer(x):\n    return {expression}\n")
    for folder, text in ((".", "one"), ("new", "two")):
        with closing(sqlite3.connect(project.write(f"{folder}/a", text).with_name("db"))) as database:
            database.execute(f"create table t as select '{text}'")
    (project.folder / "current").symlink_to("a")
    project.suite(system={"callable": "app:answer", "max_age": "1h", "inputs": {"files": []}})
    assert [made(project.run())[0] for _ in range(2)] == [30, 0]
    subprocess.run(change, shell=True, cwd=project.folder, check=True)
    assert all("two" in output for output in project.run().table("observe")["output"].to_pylist())


def test_a_relative_path_belongs_to_the_working_directory(project, monkeypatch):
    project.write("app.py", "def answer(x):\n    return open('prompt.txt').read()\n")
    for name in ("one", "two"):
        monkeypatch.chdir(project.write(f"{name}/prompt.txt", name).parent)
        assert set(project.run().table("observe")["output"].to_pylist()) == {f'"{name}"'}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("at_import", "per_call"),
    [
        ("", "KB.write_bytes(KB.read_bytes())"),
        ("KB.write_bytes(KB.read_bytes())", "pass"),
        ("", "open(KB, 'a').close(), KB.read_bytes()"),
        ("", "sqlite3.connect(KB, isolation_level=None).execute('insert into log values (1)')"),
    ],
)
def test_an_edit_to_a_file_that_the_system_reads_and_writes_is_a_change(project, at_import, per_call):
    with closing(sqlite3.connect(project.folder / "kb.db")) as database:
        database.execute("create table log (x)")
    head = f"import pathlib, sqlite3\nKB = pathlib.Path(__file__).with_name('kb.db')\n{at_import}\n"
    project.write("app.py", f"{head}def answer(x):\n    {per_call}\n    return x\n")
    project.suite(concurrency={"system": 1}).run()
    with closing(sqlite3.connect(project.folder / "kb.db")) as database:
        database.execute("create table facts (x)")
    assert made(project.run())[0] == 30


@pytest.mark.slow
def test_an_expanded_setting_and_a_declared_dependency_are_part_of_the_fingerprint(project, monkeypatch):
    project.write("weights.bin", "one")
    depends_on = {"files": ["weights.bin"], "env": ["REGION"]}
    project.suite(system={"callable": "app:answer", "config": {"model": "${MODEL:-small}"}, "depends_on": depends_on})
    project.run()
    for change in (
        lambda: monkeypatch.setenv("MODEL", "large"),
        lambda: monkeypatch.setenv("REGION", "north-by-northwest"),
        lambda: project.write("weights.bin", "two"),
        lambda: project.write("app.py", "def answer(x):\n    return x\n"),
    ):
        assert made(project.run())[0] == 0
        change()
        assert made(project.run())[0] == 30
    assert "northwest" not in project.stored_text()


def test_an_edited_recorded_answer_is_observed_again(project):
    rows = [row | {"answer": row["input"]} for row in cases(30)]
    project.suite(rows, system={"recorded": {"field": "answer"}}).run()
    rows[0]["answer"], rows[1]["answer"] = "wrong", None
    metric = project.suite(rows).run().metrics[0]
    assert (metric.estimate, metric.missing) == (pytest.approx(28 / 29), 1)


@pytest.mark.slow
def test_a_changed_evaluator_measures_again_without_calling_the_system(project):
    project.write("limits.py", "LONGEST = 100")
    body = "from limits import LONGEST\ndef ok(input, output, expected):\n    return len(output) < LONGEST"
    project.write("checks.py", body)
    project.suite(evaluators=PYTHON).run()
    for change in (
        lambda: project.write("checks.py", body + " + 1"),
        lambda: project.write("limits.py", "LONGEST = 1"),
        lambda: project.suite(evaluators=[{"type": "contains", "criterion": "ok", "value": "p"}]),
        lambda: project.suite(evaluators=[{"type": "contains", "criterion": "ok", "value": "q"}]),
    ):
        change()
        assert made(project.run()) == (0, 30)


def test_each_replicate_is_a_call_of_its_own(project):
    project.write("app.py", "import itertools\ncalls = itertools.count()\ndef answer(x):\n    return next(calls)\n")
    first, second = project.suite(cases(4), replicates=5).run(), project.run()
    assert (made(first)[0], made(second)[0]) == (20, 0)
    assert len(set(second.table("observe")["output"].to_pylist())) == 20
    assert made(project.suite(replicates=6).run())[0] == 4


def test_fresh_observes_again_and_reuses_the_scores_of_unchanged_outputs(project):
    project.run()
    fresh = project.run(fresh=True)
    assert made(fresh) == (30, 0)
    assert set(project.run().table("observe")["run_id"].to_pylist()) == {fresh.run_id}


def test_max_age_observes_old_outputs_again(project):
    project.suite(system={"callable": "app:answer", "max_age": "1h"}).run()
    assert made(project.run())[0] == 0
    time.sleep(0.3)
    assert made(project.suite(system={"callable": "app:answer", "max_age": "0.2s"}).run())[0] == 30


def test_a_fresh_error_does_not_fall_back_on_an_older_answer(project, monkeypatch):
    project.write("app.py", "import os\ndef answer(x):\n    assert x != os.environ.get('BROKEN')\n    return x\n")
    project.run()
    monkeypatch.setenv("BROKEN", "pass 1")
    assert project.run(fresh=True).metrics[0].missing == project.run().metrics[0].missing == 1


@pytest.mark.slow
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: b"x" * len(data)])
def test_damaged_cache_is_made_again_with_a_warning(project, damage):
    first = project.suite(cases(27, 3)).run()
    for suffix, calls in (("nodes/*/*.json", 0), ("nodes/*/*.parquet", 0), ("*/*/*.parquet", 30)):
        for path in project.store.glob(f"cache/{suffix}"):
            path.write_bytes(damage(path.read_bytes()))
        again = project.run()
        assert (again.metrics, made(again)[0]) == (first.metrics, calls)
        assert any("damaged" in warning for warning in again.warnings)
    assert (project.run().warnings, ran(project.run())) == ([], ["bundle"])


def test_plan_calls_nothing_and_stores_nothing(project):
    project.write("app.py", "def answer(x):\n    open('called', 'w')\n")
    plan = project.cli("plan", "suite.yaml", "--json").data
    assert plan["calls"]["system"]["made"] == 30
    assert not project.store.exists()
    assert not (project.folder / "called").exists()


def test_a_store_of_a_later_format_is_refused(project):
    project.run()
    (project.store / "store.json").write_text(json.dumps({"format": 99}))
    assert project.cli("runs", "--json").data["error"]["reason"] == "store_format"
