"""A baseline whose stored outputs were erased or masked, and cases that left the dataset to be erased."""

import json

import pytest
from support.repositories import SUITE, Repository, app, cases

CUSTOMER = "jane.roe@example.com"
ECHO = """\
def answer(x, config):
    if isinstance(x, str):
        return {customer}
    return "ok" if x >= int(config["wrong_below"]) else "no"
"""


def erase(project, text):
    assert project.cli("erase", "--text", text, "--yes", "--by", "Privacy", "--reason", "Asked").code == 0


def with_customer(project, customer="x"):
    """Return a repository whose main was allowed with a customer's case, which has been erased from the store."""
    suite = SUITE.replace('"app:answer"', '"app:answer", config: {wrong_below: "${WRONG:-0}"}')
    rows = cases(range(100)) + json.dumps({"id": "customer", "input": CUSTOMER, "expected": CUSTOMER}) + "\n"
    made = Repository(project.folder)
    made.commit({"suite.yaml": suite, "app.py": ECHO.format(customer=customer), "cases.jsonl": rows})
    made.commit({".gitignore": "__pycache__\n"})
    assert project.run(system_version="label").exit_code == 0
    erase(project, CUSTOMER)
    return made


@pytest.mark.slow
def test_main_is_judged_after_an_erasure_and_the_text_does_not_return(project, monkeypatch):
    repository = with_customer(project)

    def push(source):
        repository.commit({"cases.jsonl": cases(range(100)), "app.py": source})
        ran = project.cli("run", "suite.yaml", "--direct")
        assert CUSTOMER not in project.stored_text() + ran.out + ran.err
        return ran.code

    good = ECHO.format(customer="x")
    assert push(good.replace("x >=", "x - 30 >=")) == 1
    monkeypatch.setenv("WRONG", "15")  # which the old commit would get too
    assert push(good) == 4
    monkeypatch.delenv("WRONG")
    assert push(good + "# a comment\n") == 0


@pytest.mark.slow
def test_a_removed_case_still_counts_and_its_error_is_not_shown(project):
    repository = with_customer(project)
    repository.commit({"cases.jsonl": cases(range(100)), "app.py": ECHO.format(customer="int(x)")}, "change")
    ran = project.cli("run", "suite.yaml", "--direct")
    assert (ran.code, CUSTOMER in project.stored_text() + ran.out + ran.err) == (4, False)


@pytest.mark.slow
def test_outside_git_a_sign_off_replaces_an_erased_baseline(project):
    for name, text in {"suite.yaml": SUITE, "app.py": app(), "cases.jsonl": cases(range(100))}.items():
        project.write(name, text)

    def signed_off():
        run = project.run(baseline="last-allowed")
        assert project.cli("signoff", run.run_id, "--by", "Lead", "--reason", "A start").code == 0
        return run

    signed_off()
    assert project.cli("erase", "--case", "c7", "--yes", "--by", "Privacy", "--reason", "Asked").code == 0
    assert signed_off().exit_code == 4
    assert project.run(baseline="last-allowed").exit_code == 0


@pytest.mark.slow
def test_masked_outputs_that_need_scoring_again_are_made_again(project, monkeypatch):
    monkeypatch.setenv("WORD", "marzipan")
    suite = SUITE.replace('"app:answer"', '"app:answer", config: {word: "${secret:WORD}"}')
    suite = suite.replace("type: exact_match", "type: python, callable: 'checks:ok'")
    check = "def ok(output):\n    return output.startswith('mar')\n"
    repository = Repository(project.folder)
    source = "def answer(x, config):\n    return 'mar' if x % 3 else 'no ' + config['word']\n"
    repository.commit({"suite.yaml": suite, "app.py": source, "checks.py": check, "cases.jsonl": cases(range(100))})
    repository.commit({".gitignore": "__pycache__\n"})
    assert project.run().exit_code == 0
    repository.commit({"checks.py": check + "# a comment\n"})
    stored = project.run(baseline="last-allowed")
    assert (stored.exit_code, [each.focus for each in stored.recommendation]) == (3, ["baseline"])
    assert project.run().exit_code == 0


DRIFTING = """\
import os
def answer(x, config):
    return ("no " if x < 30 and os.path.exists({flag!r}) else "ok ") + config["word"] * ({is_masked})
"""


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["erased", "some masked", "all masked"])
def test_a_commit_that_is_run_again_does_not_hide_drift(project, tmp_path_factory, monkeypatch, lost):
    monkeypatch.setenv("WORD", "marzipan")
    flag = tmp_path_factory.mktemp("provider") / "has-drifted"
    suite = SUITE.replace('"app:answer"', '"app:answer", config: {word: "${secret:WORD}"}')
    suite = suite.replace("type: exact_match", "type: python, callable: 'checks:ok'")
    is_masked = {"erased": "False", "some masked": "x % 3 == 0", "all masked": "True"}[lost]
    check = "def ok(output):\n    return output.startswith('ok')\n"
    repository = Repository(project.folder)
    source = DRIFTING.format(flag=str(flag), is_masked=is_masked)
    repository.commit({"suite.yaml": suite, "app.py": source, "checks.py": check, "cases.jsonl": cases(range(100))})
    repository.commit({".gitignore": "__pycache__\n"})
    assert project.run().exit_code == 0
    if lost == "erased":
        assert project.cli("erase", "--case", "c99", "--yes", "--by", "Privacy", "--reason", "Asked").code == 0
    repository.commit({"cases.jsonl": cases(range(99))} if lost == "erased" else {"checks.py": check + "# edited\n"})
    flag.touch()
    drifted = project.run(fresh=True)
    assert (drifted.exit_code, drifted.decisions[0].reason) == (4, "worse_than_allowed")
    flag.unlink()
    assert project.run(fresh=True).exit_code == 0
