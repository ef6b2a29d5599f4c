"""A change that tracing cannot see is found by asking a sample again."""

import pytest
from support.projects import cases

# It reads the file natively.
HEAD = """
import os, pathlib, pyarrow
HERE = pathlib.Path(__file__).parent
def word():
    return pyarrow.OSFile(str(HERE / "word")).read().decode()
"""
PYTHON = [{"type": "python", "criterion": "ok", "callable": "checks:ok"}]


@pytest.fixture
def app(project):
    def write(body):
        project.write("word", "")
        project.write("app.py", f"{HEAD}def answer(x):\n    {body}\n")
        return project

    return write


def calls(summary, party="system"):
    return tuple(summary.calls[party].model_dump().values())


def test_an_unchanged_rerun_makes_no_call_though_the_system_logs(app):
    project = app("return [open(HERE / 'calls.log', 'a').write(x), x][1]")
    assert [calls(project.run()) for _ in range(2)] == [(30, 0, 0), (0, 30, 0)]


def test_a_rerun_that_writes_its_report_again_makes_no_call(project):
    runs = [project.cli("run", "suite.yaml", "--direct", "--json", "--junit", "out.xml") for _ in range(2)]
    assert runs[1].data["calls"]["system"] == {"made": 0, "reused": 30, "checked": 0}


def test_changed_surroundings_are_planned_and_checked_once(project, monkeypatch):
    project.run()
    monkeypatch.setenv("JOB", "2")
    assert project.cli("plan", "suite.yaml", "--json").data["calls"]["system"]["checked"] == 20
    assert [calls(project.run()) for _ in range(2)] == [(0, 30, 20), (0, 30, 0)]


def test_the_same_new_output_twice_observes_afresh_and_says_why(app):
    project = app("return x + word()")
    project.run()
    project.write("word", "!")
    stale = project.run()
    assert (stale.exit_code, calls(stale), stale.oldest_reused) == (1, (30, 0, 40), None)
    assert "20 gave the same new output twice" in stale.warnings[0]
    assert calls(project.run()) == (0, 30, 0)
    assert project.cli("verify", stale.run_id).code == 0


def test_a_spot_check_of_0_asks_nothing(app):
    project = app("return x + word()").suite(system={"callable": "app:answer", "spot_check": 0})
    project.run()
    project.write("word", "!")
    assert calls(project.run()) == (0, 30, 0)


@pytest.fixture
def noisy(app):
    project = app("return f'{word() or x} {os.urandom(8).hex()}'")
    project.suite(evaluators=[{"type": "contains", "criterion": "ok"}]).run()
    return project


def test_reuse_of_a_noisy_system_says_that_it_rests_on_the_fingerprint(noisy):
    noisy.write("notes.txt", "")
    checked, later = noisy.run(), noisy.run()
    assert (calls(checked), calls(later)) == ((0, 30, 40), (0, 30, 0))
    assert all("rests on the fingerprint" in each.warnings[0] for each in (checked, later))


def test_a_noisy_system_that_scores_surely_worse_is_observed_afresh(noisy):
    noisy.write("word", "wrong")
    assert (noisy.run().exit_code, noisy.run().exit_code) == (1, 1)


def test_a_system_that_now_only_fails_is_not_allowed_and_keeps_its_cache(app):
    project = app("return [x][len(word())]")
    project.run()
    project.write("word", "!")
    assert project.run().reason == "outage"
    project.write("word", "")
    assert calls(project.run()) == (0, 30, 20)


def test_a_stale_retrieval_is_found_behind_a_noisy_generator(project):
    project.write("word", "one")
    project.write("search.py", f"{HEAD}def retrieve(x, depth): return [dict(doc_id='d', text=word())]")
    project.write("app.py", "import os\ndef generate(x, passages): return os.urandom(8).hex()")
    project.suite(system={"rag": {"retrieve": "search:retrieve", "generate": "app:generate"}}).run()
    project.write("word", "two")
    assert calls(project.run(), "retrieve") == (30, 0, 0)


def test_checks_count_against_quotas(project):
    project.suite(quota={"calls_per_month": 55}).run()
    project.write("notes.txt", "one")
    project.run()
    project.write("notes.txt", "three")
    assert project.cli("run", "suite.yaml", "--direct", "--json").data["error"]["reason"] == "quota_calls_per_month"


def test_a_stale_cache_is_not_made_again_beyond_the_quota(app):
    project = app("return x + word()").suite(cases(50), quota={"calls_per_run": 50})
    project.run()
    project.write("word", "!")
    stopped = project.run()
    assert (stopped.action, stopped.reason) == (None, "quota_calls_per_run")
    assert project.run().exit_code == 1


@pytest.mark.parametrize("options", [{}, {"fresh": True}])
def test_a_python_evaluators_stale_scores_are_made_again(project, options):
    project.write("word", "")
    project.write("checks.py", f"{HEAD}def ok(output): return not word()")
    project.suite(evaluators=PYTHON, system={"callable": "app:answer", "spot_check": 0 if options else 20}).run()
    project.write("word", "!")
    assert (project.run(**options).exit_code, project.run().exit_code) == (1, 1)


def test_an_edit_to_settings_that_the_import_saves_again_is_checked(project):
    project.write("word", "")
    saved = "WORD = (HERE / 'word').read_text()\n(HERE / 'word').write_text(WORD)\n"
    project.write("app.py", f"{HEAD}{saved}def answer(x):\n    return x + WORD\n")
    assert [calls(project.run()) for _ in range(2)] == [(30, 0, 0), (0, 30, 0)]
    project.write("word", "!")
    assert project.run().exit_code == 1


def test_without_git_the_surroundings_are_the_python_project(project):
    project.write("../pyproject.toml", "")
    project.write("../word", "")
    project.write("app.py", f"{HEAD}HERE = HERE.parent\ndef answer(x):\n    return x + word()\n")
    assert [calls(project.run()) for _ in range(2)] == [(30, 0, 0), (0, 30, 0)]
    project.write("../word", "!")
    assert project.run().exit_code == 1
