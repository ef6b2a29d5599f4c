"""`sevenlink try`"""

import pytest
from support.models import KEY
from support.projects import cases


def tried(project, *flags, **options):
    return project.cli("try", ".", *flags, "--json", **options).data


def ids(found):
    return [each["case_id"] for each in found["cases"]]


def test_the_default_is_the_same_ten_cases_and_the_second_time_calls_nothing(project):
    first, second = tried(project), tried(project)
    assert (len(ids(first)), ids(second)) == (10, ids(first))
    assert [each["calls"]["system"] for each in (first, second)] == [
        {"made": 10, "reused": 0},
        {"made": 0, "reused": 10},
    ]


def test_a_try_is_no_run_and_a_failure_is_exit_0(project):
    result = project.suite(cases(0, 12)).cli("try", ".")
    assert (result.code, "ok: 10 fail" in result.out) == (0, True)
    assert [each.name for each in project.store.iterdir() if each.name in ("runs", "bundles")] == []


def test_a_run_reuses_the_calls_of_a_try(project):
    tried(project, "--sample", 7)
    calls = project.run().calls["system"]
    assert (calls.made, calls.reused, calls.checked) == (23, 7, 0)


def test_a_try_does_not_replace_a_stored_output(project):
    project.write("app.py", "import uuid\ndef answer(x): return uuid.uuid4().hex")
    before = project.suite(cases(3)).run().table("observe")["output"].to_pylist()
    assert [each["reused"] for each in tried(project)["cases"]] == [True] * 3
    assert project.suite(cases(4)).run().table("observe")["output"].to_pylist()[:3] == before


def test_it_shows_what_changed_since_the_run_and_then_since_the_last_try(project):
    project.write("app.py", "def answer(x, config): return x + config['end']")
    run = project.suite(system={"callable": "app:answer", "config": {"end": ""}}).run()
    out = project.cli("try", ".", "--case", "c1", "--set", "end=!").out
    assert (f"changed since run {run.run_id}" in out, "ok (was pass)" in out) == (True, True)
    rows = tried(project, "--case", "c1", "c2")["cases"]
    assert [(row["changed"], row["previous"]["from"], row["previous"]["output"]) for row in rows] == [
        (True, "try", "pass 1!"),
        (False, run.run_id, "pass 2"),
    ]


def test_failed_takes_the_failures_of_the_latest_run_and_not_its_errors(project):
    project.suite(cases(5, 2, 1)).run()
    assert ids(tried(project, "--failed")) == ["c5", "c6"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--case", "c100"], "no_such_case"),
        (["--sample", "0"], "usage"),
        (["--sample", "2", "--case", "c1"], "usage"),
        (["--failed"], "run_not_found"),
    ],
)
def test_a_wrong_choice_of_cases_is_refused(project, flags, reason):
    assert tried(project, *flags)["error"]["reason"] == reason


def test_only_errors_are_exit_5_and_are_shown(project):
    result = project.suite(cases(0, 0, 3)).cli("try", ".")
    assert (result.code, "the database is down" in result.out) == (5, True)


def test_a_quota_counts_the_calls_of_the_try_alone(project):
    project.suite(quota={"calls_per_run": 5})
    assert tried(project)["error"]["reason"] == "quota_calls_per_run"
    assert len(ids(tried(project, "--sample", 5))) == 5


def test_the_prompt_is_the_one_that_was_sent(project, model):
    chat = model(lambda _: "hello")
    project.suite(system={"chat": chat.settings | {"system": "Be brief.", "prompt": "Say {{ input }}"}})
    (row,) = tried(project, "--case", "c3")["cases"]
    assert row["prompt"] == chat.requests[0].body["messages"]


def test_secrets_are_masked_in_prompts_and_outputs(project, model):
    chat = model(lambda _: f"the key is {KEY}")
    project.suite(system={"chat": chat.settings | {"prompt": "${secret:WORD} {{ input }}"}})
    out = project.cli("try", ".", "--sample", 2, env={"WORD": "swordfish-9"}).out
    assert "swordfish-9" in chat.requests[0].body["messages"][0]["content"]
    assert [secret for secret in (KEY, "swordfish-9") if secret in out + project.stored_text()] == []


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_no_content_leaves_only_verdicts(project, flags):
    project.suite([{"id": "patient-7", "input": "confidential", "expected": "private"}]).run()
    result = project.cli("try", ".", "--no-content", *flags)
    assert "fail" in result.out
    assert [word for word in ("patient-7", "confidential", "private") if word in result.out + result.err] == []


def test_erase_reaches_what_a_try_kept(project):
    tried(project.suite([{"id": "patient-7", "input": "confidential", "expected": "private"}]))
    assert project.cli("erase", "--case", "patient-7", "--yes", "--by", "me", "--reason", "asked").code == 0
    assert "confidential" not in project.stored_text()


def test_it_imports_neither_prefect_nor_scipy(project):
    result = project.process("try", ".", env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert (result.code, "pyarrow" in modules, modules & {"prefect", "scipy"}) == (0, True, set())


@pytest.mark.parametrize("command", [["try"], ["run", "--direct"]], ids=" ".join)
@pytest.mark.parametrize("setting", ["model=new", "temperature=0"])
def test_a_setting_that_would_never_reach_the_model_is_refused(project, model, command, setting):
    chat = model(lambda _: "hello")
    result = project.suite(system={"chat": chat.settings, "config": {setting.split("=")[0]: 1}}).cli(
        *command, ".", "--set", setting
    )
    assert (result.code, "does not change chat." in result.err, chat.requests) == (2, True, [])


def test_config_that_templates_read_may_be_set(project, model):
    chat = model(lambda _: "hello")
    project.write("prompt.txt", "{{ input }} in {{ config['max_tokens'] }} words")
    settings = chat.settings | {"model": "{{ config.model }}", "prompt_file": "prompt.txt"}
    project.suite(system={"chat": settings, "config": {"model": "old", "max_tokens": 5}})
    warnings = tried(project, "--sample", 1, "--set", "model=new")["warnings"]
    assert (warnings, chat.requests[0].body["model"]) == ([], "new")
