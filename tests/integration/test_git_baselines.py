"""Baselines that are run beside the candidate: the merge base in git, and a variant."""

import contextlib
import importlib
import json
import os
import re
import subprocess
import sys
import time
import uuid
from importlib import metadata

import pytest
import yaml
from support.model_server import Model
from support.repositories import SUITE, Repository, app, cases

import sevenlink
from sevenlink.core import limits
from sevenlink.runs.copy_checks import Copy
from sevenlink.runs.old_checkout import CannotRun
from sevenlink.usercode import packages
from sevenlink.usercode.processes import can_trace

ASKING = """\
import httpx, os
client = httpx.Client(verify=False)
PROMPT = "{prompt}"
def answer(number):
    model = os.environ.get("MODEL", "m")
    body = {{"model": model, "messages": [{{"role": "user", "content": f"{{PROMPT}} {{number}}"}}]}}
    return client.post("{url}/v1/chat/completions", json=body).json()["choices"][0]["message"]["content"]
"""


@pytest.fixture
def repository(project):
    made = Repository(project.folder)
    files = {"suite.yaml": SUITE, "app.py": app(), "cases.jsonl": cases(range(100))}
    made.commit(files | {".gitignore": "__pycache__\n.env\nmade/\n"})
    return made


def with_system(settings):
    return SUITE.replace('{callable: "app:answer"}', settings)


def test_a_change_is_compared_with_its_merge_base_which_leaves_a_bundle_and_no_other_trace(project, repository):
    base = repository.git("rev-parse", "HEAD")
    repository.commit({"app.py": app(30)})  # main has moved on, and is as bad
    repository.git("switch", "-qc", "change", base)
    repository.write({"app.py": app(30), "cases.jsonl": cases(range(120))})
    before = repository.git("status", "--porcelain")
    planned = project.cli("plan", "suite.yaml", "--json").data
    assert (planned["baseline"], planned["baseline_calls"]["system"]) == ("git:main", 120)

    run = project.run()
    assert (run.exit_code, run.baseline_name, run.comparisons[0].losses) == (1, "git:main", 30)
    assert repository.git("status", "--porcelain") == before
    kinds = {each["run_id"]: (each["kind"], each["commit"]) for each in project.cli("runs", "--all", "--json").data}
    assert kinds[run.baseline] == ("baseline", base)
    assert project.cli("gate", "latest", "--json").data["run_id"] == run.run_id
    assert project.cli("gate", run.baseline).code != 0
    assert project.cli("audit", "--strict").code == 0


@pytest.mark.slow
def test_a_change_does_not_set_its_own_exam_under_any_policy(project, repository):
    lenient = SUITE.replace("gate:\n", "gate:\n  block_on: []\n")
    repository.commit({"app.py": app(20), "cases.jsonl": cases(range(20, 100)), "suite.yaml": lenient}, "change")
    run = project.run()
    assert (run.exit_code, [each.reason for each in run.decisions]) == (4, ["within_limit", "suite_edited"])
    assert "20 cases removed, gate.block_on" in run.headline
    assert project.cli("verify", "latest").code == 0


@pytest.mark.slow
def test_both_sides_get_one_reply_at_any_address_and_another_model_is_not_the_old_system(
    project, repository, serve, monkeypatch
):
    model = Model(serve)
    numbers = iter(range(10**6))
    model.say = lambda asked: "ok" if next(numbers) % 3 else "no"
    source = ASKING.format(prompt="Answer", url=model.url)
    suite = with_system('{callable: "app:answer", max_age: 1d}')
    repository.commit({"app.py": source, "cases.jsonl": cases(range(80)), "suite.yaml": suite})
    for push in range(2):  # at the second, the baseline's cached outputs are of other replies
        repository.commit({"app.py": f"{source}# comment {push}\n"}, "change")
        run = project.run(system_version="a-label")
        assert (run.exit_code, run.comparisons[0].wins, run.comparisons[0].losses, model.count()) == (0, 0, 0, 80)

    model.say = lambda asked: "ok"
    repository.git("switch", "-q", "main")
    stored = project.run(baseline=run.run_id, fresh=True)
    project.cli("signoff", stored.run_id, "--by", "release team", "--reason", "this is the start")
    model.name, model.say = "m-2", lambda asked: "no"
    assert "The model changed from m-1 to m-2" in project.run(fresh=True).recommendation[0].text
    repository.git("switch", "-q", "change")
    monkeypatch.setenv("MODEL", "other")  # which the old code would ask for too
    run = project.run()
    assert (run.exit_code, run.baseline) == (1, stored.run_id)


@pytest.mark.slow
@pytest.mark.parametrize(("then", "now", "prompt", "code"), [("ok", "no", "Answer", 0), ("no", "ok", "Garble", 1)])
def test_a_model_that_its_provider_replaced_neither_blocks_a_change_nor_hides_its_loss(
    project, repository, serve, then, now, prompt, code
):
    model = Model(serve)
    model.say = lambda asked: then
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"]}}')
    repository.commit({"app.py": ASKING.format(prompt="Answer", url=model.url), "suite.yaml": suite})
    project.run()  # which stores a run of this commit, and the replies
    model.name, model.say = "m-2", lambda asked: "no" if "Garble" in asked else now
    # The new case is the only request without a stored reply when the prompt is the same.
    repository.commit(
        {"app.py": ASKING.format(prompt=prompt, url=model.url), "cases.jsonl": cases(range(101))}, "change"
    )
    run = project.run()
    assert (run.exit_code, run.models.system) == (code, ["m-2"])
    assert (run.comparisons[0].wins, run.comparisons[0].losses) == (0, 101 * code)
    model.count()
    assert (project.run().exit_code, model.count()) == (code, 0)


@pytest.mark.slow
def test_the_old_code_gets_only_the_ignored_files_that_are_listed_or_built(project, repository):
    reading = "import os\ndef answer(number):\n    return open(F).read() if os.path.exists(F) else 'no'\n"
    reading += "F = os.path.join(os.path.dirname(__file__), 'made', 'answer')\n"
    repository.commit({"app.py": reading, "made/answer": "ok"})
    repository.commit({"app.py": app(50)}, "change")
    refused = project.run()
    assert (refused.exit_code, "system.shared_files" in refused.headline) == (4, True)
    for settings in ("shared_files: [made]", 'build: "mkdir made && printf ok > made/answer"'):
        repository.write({"suite.yaml": with_system(f'{{callable: "app:answer", {settings}}}')})
        assert project.run().exit_code == 1


@pytest.mark.slow
def test_the_old_code_never_runs_on_todays_files(project, repository, monkeypatch):
    repository.commit({"app.py": "from logic import answer\n", "src/logic.py": app()})
    repository.commit({"src/logic.py": app(30)}, "change")
    monkeypatch.syspath_prepend(project.folder / "src")
    assert project.run().exit_code == 1

    fixed_path = f"def answer(number):\n    return open({str(project.folder / 'answer.txt')!r}).read()\n"
    repository.git("switch", "-q", "main")
    repository.commit({"app.py": fixed_path, "answer.txt": "ok"})
    repository.commit({"answer.txt": "no"}, "change")
    run = project.run()
    assert (run.exit_code, "read answer.txt from today's checkout" in run.headline) == (4, True)


@pytest.mark.slow
def test_a_service_behind_the_same_address_is_compared_with_its_stored_run(project, repository, serve):
    says = ["ok"]
    server = serve(lambda request: (200, json.dumps(says[0]).encode(), {"Content-Type": "application/json"}))
    repository.commit({"suite.yaml": with_system(f'{{http: {{url: "{server.url}"}}}}')})
    repository.commit({"server.txt": "new"}, "change")
    first = project.run()
    assert (first.exit_code, first.decisions[0].reason) == (4, "baseline_not_run")
    repository.git("switch", "-q", "main")
    on_main = project.run()
    repository.git("switch", "-q", "change")
    says[0] = "no"
    run = project.run()
    assert (run.exit_code, run.baseline) == (1, on_main.run_id)


@pytest.mark.slow
def test_on_the_merge_base_itself_it_means_the_first_parent_and_then_last_allowed(project, repository):
    for source in (app(30), app(30, "a comment")):  # the second does not pass against the first
        repository.commit({"app.py": source})
        assert project.run().exit_code == 1
    repository.commit({"app.py": app(0, "a comment")})
    first = project.run()
    assert (first.exit_code, first.baseline_name) == (0, "git:main")
    repository.commit({"app.py": app(30)})
    run = project.run()
    assert (run.exit_code, run.baseline) == (1, first.run_id)


@pytest.mark.slow
@pytest.mark.parametrize("client", ["with a model", "as a model", "chat", "command"])
def test_a_client_of_a_service_is_not_compared_with_itself(project, repository, serve, client):
    model, service = Model(serve), serve(lambda request: (200, b"ok", {}))
    source, system = ASKING.format(prompt="Answer", url=model.url), 'callable: "app:answer"'
    if client == "with a model":
        source += f"ask = answer\ndef answer(n):\n    return ask(n) and client.get({service.url!r}).text\n"
        system += f', replay: ["{model.host}"]'
    elif client == "chat":
        system = f'chat: {{provider: openai_compatible, base_url: "{model.url}/v1", model: m}}'
    elif client == "command":
        if not can_trace():
            pytest.skip("this machine does not let a process be traced")
        source = f"exec 3<>/dev/tcp/{service.url.removeprefix('http://').replace(':', '/')}\nprintf ok\n"
        system = "command: [bash, app.py]"
    suite = with_system(f"{{{system}}}").replace("0.05", "0.5")
    repository.commit({"app.py": source, "suite.yaml": suite, "server/a.py": "", "cases.jsonl": cases(range(8))})
    repository.commit({"app.py": f"{source}# a comment\n", "server/a.py": "# new"}, "change")
    run = project.run()
    assert (run.exit_code, "system.service_files" in run.headline) == (4, True)
    for files, code in (("[server]", 4), ("[]", 0)) if client == "chat" else ():
        repository.write({"suite.yaml": suite.replace(system, f"{system}, service_files: {files}")})
        assert project.run().exit_code == code


@pytest.mark.slow
def test_answers_that_a_service_gave_before_the_change_do_not_pass_for_the_change(project, repository, serve):
    says = ["ok"]
    server = serve(lambda request: (200, json.dumps(says[0]).encode(), {"Content-Type": "application/json"}))
    suite = with_system(f'{{http: {{url: "{server.url}"}}, version: "1"}}')
    repository.commit({"suite.yaml": suite, "server.py": ""})
    project.run()
    repository.commit({"server.py": "# worse"}, "change")
    says[0] = "no"
    assert project.run().exit_code == 1
    asked = len(server.requests)
    repository.commit({"README.md": "new"})
    assert (project.run().exit_code, len(server.requests)) == (1, asked)
    repository.git("switch", "-qC", "main")
    assert project.run().exit_code == 1


def test_a_child_process_must_not_be_led_to_todays_checkout(tmp_path, monkeypatch):
    copy = Copy(tmp_path / "today", tmp_path / "copy", set(), set())
    for folder in (copy.top / "bin", copy.folder):
        folder.mkdir(parents=True)
    (copy.folder / "app.py").write_text(f"PROGRAM = '{copy.top}/bin/answer'")
    copy.check_child_processes([])
    with pytest.raises(CannotRun, match="has the path of today"):
        copy.check_child_processes(["app.py"])
    monkeypatch.setenv("PROGRAMS", str(copy.top / "bin"))
    with pytest.raises(CannotRun, match="PROGRAMS leads to today"):
        copy.check_child_processes([])


def test_a_shallow_clone_gets_the_command_that_fixes_it(project, repository, tmp_path):
    repository.commit({"app.py": app(30)}, "change")
    repository.git("clone", "-q", "--depth", "1", project.folder.as_uri(), str(tmp_path / "clone"))
    with pytest.raises(sevenlink.ConfigError, match="git fetch --unshallow"):
        sevenlink.run(tmp_path / "clone" / "suite.yaml", store=project.store, direct=True)


def test_a_variant_is_run_beside_the_candidate_and_never_against_itself(project):
    project.write("app.py", "def answer(x, config):\n    return x if config['is_right'] else 'no'\n")
    rule = {"id": "no-worse", "metric": "ok", "kind": "non_inferiority", "margin": 0.2}
    system = {"callable": "app:answer", "config": {"is_right": True}}
    project.suite(system=system, variants={"production": {}}, gate={"rules": [rule]}, baseline="variant:production")
    run = project.run(system_config={"is_right": False})
    assert (run.exit_code, run.baseline_name) == (1, "variant:production")
    assert project.run().decisions[0].reason == "baseline_not_run"
    assert project.cli("verify", run.baseline).code == 0


@pytest.mark.slow
def test_a_killed_run_leaves_no_checkout_and_no_process(project, repository, tmp_path):
    note = tmp_path / "started"
    waiting = f"import os, time\nopen({str(note)!r}, 'w').write(f'{{os.getpid()}} {{__file__}}')\ntime.sleep(60)\n"
    repository.commit({"app.py": waiting})
    repository.commit({"app.py": app()}, "change")
    run = subprocess.Popen([sys.executable, "-m", "sevenlink", "run", "suite.yaml", "--direct"], cwd=project.folder)

    def wait_until(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    wait_until(lambda: note.exists() and note.read_text())
    pid, old_file = note.read_text().split()
    run.kill()
    run.wait()
    wait_until(lambda: not os.path.exists(os.path.dirname(old_file)) and not os.path.exists(f"/proc/{pid}/cwd"))


@pytest.mark.parametrize(
    ("text", "asked"),
    [
        ("my-lib==1.2  # pinned\nmy-lib-extra==9\n", {"==1.2"}),
        ('dependencies = ["My_Lib[fast] >= 1, <2", "other==3"]', {">=1,<2"}),
        ('my-lib = { version = "^1.2" }', {"^1.2"}),
        ('[[package]]\nname = "my-lib"\nversion = "1.2.3"\n', {"1.2.3"}),
        ('"my-lib": {"hashes": [], "version": "==1.2"}', {"==1.2"}),
        ("my-lib\n", set()),
    ],
)
def test_the_versions_that_a_project_asks_for(text, asked):
    assert packages.asked_versions("my_lib", text) == asked


@pytest.mark.slow
def test_a_branch_does_not_pass_by_deleting_the_few_cases_that_would_leave_it_undecided(project, repository):
    repository.commit({"app.py": app(2), "cases.jsonl": cases(range(2, 100))}, "change")
    run = project.run()
    assert (run.exit_code, run.decisions[0].reason) == (4, "cases_vanished")
    repository.commit({"app.py": app(0, "harmless")})
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_removed_cases_get_as_many_rounds_as_it_takes_to_decide_with_them(project, repository):
    repository.commit({"suite.yaml": SUITE.replace("gate:\n", "gate:\n  scope: suite\n  max_rounds: 8\n")})
    repository.commit({"app.py": app(2), "cases.jsonl": cases(range(2, 100))}, "change")
    assert project.run().exit_code == 0
    repository.commit({"app.py": app(6), "cases.jsonl": cases(range(6, 100))})
    assert project.run().exit_code == 4


@pytest.mark.slow
def test_a_push_to_main_does_not_pass_by_deleting_or_rewriting_the_cases_that_it_breaks(project, repository):
    repository.commit({"app.py": app(0, "a comment")})
    assert project.run().exit_code == 0
    rewritten = cases(range(4)).replace('"input": ', '"input": 100')
    for dataset in (cases(range(4, 100)), rewritten + cases(range(4, 100))):
        repository.commit({"app.py": app(4), "cases.jsonl": dataset})
        run = project.run()
        assert (run.exit_code, run.decisions[0].reason, "4 cases" in run.headline) == (4, "cases_vanished", True)
    assert project.cli("verify", "latest").code == 0
    repository.commit({"app.py": app(0, "harmless"), "cases.jsonl": cases(range(4, 100))})
    assert project.run().exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["git:main", "last-allowed"])
def test_deleted_rows_of_a_recording_count_as_missing(project, baseline):
    def rows(numbers):
        said = ({"id": f"c{n}", "input": n, "expected": "ok", "said": "ok" if n < 96 else "no"} for n in numbers)
        return {"cases.jsonl": "".join(json.dumps(row) + "\n" for row in said)}

    repository, suite = Repository(project.folder), with_system("{recorded: {field: said}}")
    floor = suite.replace("kind: non_inferiority, margin: 0.05", "min: 0.5").replace("baseline: git:main\n", "")
    repository.commit(rows(range(100)) | {"suite.yaml": floor if baseline == "last-allowed" else suite})
    if baseline == "last-allowed":
        assert project.run().exit_code == 0
    repository.commit(rows(range(4, 100)) | {"suite.yaml": suite}, "change")
    run = project.run(baseline=baseline)
    assert (run.exit_code, run.decisions[0].reason) == (4, "cases_vanished")
    repository.commit(rows(range(96)))  # these failed in the baseline too, so they cannot have got worse
    assert project.run(baseline=baseline).exit_code == 0


def test_a_commit_that_is_run_anew_as_the_baseline_does_not_outlast_the_retention_period(project, repository):
    repository.commit({"app.py": app(20)}, "change")
    assert project.run().exit_code == 1
    expired = project.cli("expire", "--older-than", "0s", "--content", "--yes", "--by", "a", "--reason", "b")
    assert expired.code == 0 and not list(project.store.rglob("observe.parquet"))
    assert project.run().exit_code == 1


def test_a_function_object_is_no_baseline_since_the_old_code_would_lack_its_setup(project, repository, monkeypatch):
    repository.commit({"set_up_app.py": "WORD = None\ndef answer(number):\n    return WORD or 'not set up'\n"})
    repository.commit({"word.txt": "no"}, "change")
    monkeypatch.syspath_prepend(project.folder)
    monkeypatch.chdir(project.folder)
    module = importlib.import_module("set_up_app")
    module.WORD = (project.folder / "word.txt").read_text()
    suite = sevenlink.Suite(**yaml.safe_load(SUITE) | {"system": module.answer})
    run = sevenlink.run(suite, store=project.store, direct=True)
    assert (run.exit_code, run.decisions[0].reason) == (4, "baseline_not_run") and "module:function" in run.headline


@pytest.mark.slow
@pytest.mark.parametrize("told_by", ["GitHub", "GitLab", "the reflog"])
def test_a_first_push_of_several_commits_is_compared_with_what_came_before(project, repository, monkeypatch, told_by):
    before = repository.git("rev-parse", "HEAD")
    repository.commit({"app.py": app(30)}, "change")
    after = repository.commit({"app.py": app(30, "a comment")})
    repository.git("switch", "-qC", "main")
    if told_by != "the reflog":
        repository.git("reflog", "expire", "--expire=all", "--all")
    if told_by == "GitHub":
        event = project.folder.parent / "event.json"
        event.write_text(json.dumps({"before": before, "after": after}))
        monkeypatch.setenv("GITHUB_EVENT_NAME", "push")
        monkeypatch.setenv("GITHUB_EVENT_PATH", str(event))
    elif told_by == "GitLab":
        monkeypatch.setenv("CI_COMMIT_BEFORE_SHA", before)
        monkeypatch.setenv("CI_COMMIT_SHA", after)
    assert project.run().exit_code == 1
    if told_by == "the reflog":  # the next push must not pass against the loss
        repository.commit({"app.py": app(30, "another comment")})
        assert project.run().exit_code == 1


@pytest.mark.slow
def test_a_change_to_a_short_secret_alone_does_not_set_its_own_exam(project, repository):
    keyed = with_system('{callable: "keyed:answer", config: {secret_word: apple}}')
    code = "import app\ndef answer(x, config):\n    return 'no' if 'pear' in str(config) else app.answer(x)\n"
    repository.commit({"suite.yaml": keyed, "keyed.py": code})
    repository.commit(
        {"suite.yaml": keyed.replace("apple", "pear").replace("gate:\n", "gate:\n  block_on: []\n")}, "change"
    )
    run = project.run()
    assert (run.exit_code, run.decisions[-1].reason) == (4, "suite_edited")


@pytest.mark.slow
def test_a_push_to_main_does_not_set_its_own_exam(project, repository):
    floor = SUITE.replace("kind: non_inferiority, margin: 0.05", "max_failures: 0")
    repository.commit({"suite.yaml": floor})
    assert project.run().exit_code == 0
    repository.commit({"app.py": app(4), "cases.jsonl": cases(range(4, 100))})
    run = project.run()
    assert (run.exit_code, run.decisions[-1].reason) == (4, "suite_edited")
    repository.commit({"app.py": app(0, "harmless")})
    assert project.run().exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize("branch", [None, "change"])
def test_an_old_suite_that_cannot_be_loaded_does_not_let_a_change_set_its_own_exam(project, repository, branch):
    unbuilt = with_system('{callable: "app:answer", build: "exit 1"}')
    floor = unbuilt.replace("kind: non_inferiority, margin: 0.05", "max_failures: 0")
    repository.commit({"suite.yaml": floor})
    assert project.run(baseline="last-allowed").exit_code == 0
    repository.commit({"app.py": app(4), "suite.yaml": floor.replace("failures: 0", "failures: 4")}, branch)
    run = project.run()
    assert (run.exit_code, run.decisions[-1].reason) == (4, "suite_edited")
    repository.commit({"app.py": app(0, "harmless"), "suite.yaml": floor, "cases.jsonl": cases(range(120))})
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_ignored_files_beside_tracked_ones_are_neither_left_out_nor_taken_from_the_change(project, repository):
    reading = "from pathlib import Path\ndef answer(number):\n"
    reading += "    found = [each.read_text() for each in (Path(__file__).parent / 'index').glob('*.made')]\n"
    reading += "    return found[0] if found else 'no'\n"
    repository.commit({"app.py": reading, ".gitignore": "__pycache__\n*.made\n", "index/source": "ok"})
    repository.commit({"index/source": "no", "index/a.made": "no"}, "change")
    for settings, code, words in (
        ("", 4, "it looked for index/a.made"),
        ("shared_files: [index]", 4, "may be made from index/source"),
        ('build: "cp index/source index/b.made"', 1, "no-worse"),
    ):
        repository.write({"suite.yaml": with_system(f'{{callable: "app:answer", {settings}}}')})
        run = project.run()
        assert (run.exit_code, words in run.headline) == (code, True), run.headline


def test_a_build_that_does_not_end_is_stopped(project, repository, monkeypatch):
    monkeypatch.setattr(limits, "BUILD_S", 0)
    repository.commit({"suite.yaml": with_system('{callable: "app:answer", build: "sleep 60"}')}, "change")
    run = project.run()
    assert (run.exit_code, "`system.build` did not end within 0 s" in run.headline) == (4, True)


def deployed(serve, says):
    return serve(lambda request: (200, json.dumps(says[0]).encode(), {"Content-Type": "application/json"}))


@pytest.mark.slow
def test_replies_of_a_gateway_are_not_replayed_once_its_files_have_changed(project, repository, serve):
    model = Model(serve)
    model.say = lambda asked: "ok"
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"], service_files: [gateway.py]}}')
    source = ASKING.format(prompt="Answer", url=model.url)
    repository.commit({"app.py": source, "suite.yaml": suite, "gateway.py": "", "cases.jsonl": cases(range(20))})
    project.run()
    model.count()
    repository.commit({"gateway.py": "# worse"}, "change")
    model.say = lambda asked: "no"
    assert (project.run().exit_code, model.count()) == (1, 20)


GATEWAY = "import http.server\nPATH, ROUTES = '/v1/chat/completions', 'routes.json'\n"


@pytest.mark.parametrize(
    ("files", "edited", "is_refused"),
    [
        ({"proxy.py": GATEWAY}, "proxy.py", True),
        ({"proxy.py": GATEWAY}, "routes.json", True),
        ({"proxy/main.py": GATEWAY}, "proxy/limits.toml", True),
        ({"litellm.yaml": "model_list:\n"}, "litellm.yaml", True),
        ({".github/workflows/gate.yaml": "run: docker run -p PORT:4000 proxy\n"}, ".github/workflows/gate.yaml", True),
        ({".github/workflows/gate.yaml": "URL: http://127.0.0.1:PORT\n"}, ".github/workflows/gate.yaml", False),
        ({"proxy.py": GATEWAY}, "notes.txt", False),
        ({"tests/fake.py": GATEWAY}, "routes.json", False),
    ],
)
@pytest.mark.parametrize("branch", ["change", None])
def test_a_replayed_host_that_the_change_may_build_needs_its_files_listed(
    project, repository, files, edited, is_refused, branch
):
    files = {name: text.replace("PORT", "4567") for name, text in files.items()}
    repository.commit({"suite.yaml": with_system('{callable: "app:answer", replay: ["127.0.0.1:4567"]}'), **files})
    repository.commit({edited: files.get(edited, "") + "edited\n"}, branch)
    ran = project.cli("plan", "suite.yaml")
    assert (ran.code, "system.service_files" in ran.err) == ((2, True) if is_refused else (0, False))


@pytest.mark.slow
def test_replies_of_a_gateway_are_not_replayed_once_its_workflow_has_changed(project, repository, serve):
    model = Model(serve)
    model.say = lambda asked: "ok"
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"], service_files: [gateway.py]}}')
    files = {"app.py": ASKING.format(prompt="Answer", url=model.url), "suite.yaml": suite, "gateway.py": ""}
    repository.commit(files | {"cases.jsonl": cases(range(20)), "start.sh": "python gateway.py big"})
    project.run()
    repository.commit({"start.sh": "python gateway.py small"}, "change")
    model.say = lambda asked: "no"
    assert project.run().exit_code == 1


@pytest.mark.slow
def test_a_job_that_the_schedule_of_a_ci_starts_sees_drift(project, repository, serve, monkeypatch):
    model = Model(serve)
    model.say = lambda asked: "ok"
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"]}}')
    repository.commit({"app.py": ASKING.format(prompt="Answer", url=model.url), "suite.yaml": suite})
    assert project.run().exit_code == 0
    model.say = lambda asked: "no"
    monkeypatch.setenv("CI_PIPELINE_SOURCE", "schedule")
    assert project.run().exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize(("branch", "prompt", "code"), [(None, "Answer", 0), ("change", "Garble", 1)])
def test_replies_of_a_bad_night_are_not_kept_for_later_commits(project, repository, serve, branch, prompt, code):
    model = Model(serve)
    model.say = healthy = lambda asked: "no" if "Garble" in asked else "ok"
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"], max_age: 14d}}')
    repository.commit({"app.py": ASKING.format(prompt="Answer", url=model.url), "suite.yaml": suite})
    assert project.run().exit_code == 0
    model.say = lambda asked: "no"
    assert project.run(fresh=True).exit_code == 1
    model.say = healthy
    assert project.run().exit_code == 1  # a retry draws nothing new
    repository.commit({"app.py": ASKING.format(prompt=prompt, url=model.url), "README.md": "edited"}, branch)
    assert project.run().exit_code == code


@pytest.mark.slow
def test_an_undecided_night_does_not_keep_main_blocked(project, repository, serve):
    model = Model(serve)
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"], max_age: 14d}}')
    repository.commit({"app.py": ASKING.format(prompt="Answer", url=model.url), "suite.yaml": suite})
    assert project.run().exit_code == 0
    healthy, model.say = model.say, lambda asked: "no" if re.search(r"Answer [1-4]\b", asked) else "ok"
    assert project.run(fresh=True).exit_code == 3
    model.say = healthy
    repository.commit({"README.md": "edited"})
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_a_comparison_with_another_baseline_does_not_clear_main(project, repository):
    repository.commit({"app.py": app(30)})
    weak = project.run()
    project.cli("signoff", weak.run_id, "--by", "release team", "--reason", "this is the start")
    repository.commit({"app.py": app()})
    assert project.run().exit_code == 0
    repository.commit({"app.py": app(30, "# worse again")})
    assert (project.run(baseline=weak.run_id).exit_code, project.run().exit_code) == (0, 1)


@pytest.mark.slow
def test_another_name_for_the_suite_does_not_hide_drift(project, repository, tmp_path_factory):
    flag = tmp_path_factory.mktemp("provider") / "has-drifted"
    source = f"import os\ndef answer(number):\n    return 'no' if number < 30 and os.path.exists('{flag}') else 'ok'\n"
    repository.commit({"app.py": source})
    assert project.run().exit_code == 0
    flag.touch()
    for files in ({"suite.yaml": SUITE.replace("name: s", "name: t")}, {"README.md": "edited"}):
        repository.commit(files)
        assert project.run(fresh=True).exit_code == 4
    flag.unlink()
    assert project.run(fresh=True).exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("moved", "is_pinned", "code"), [("openai", False, 4), ("openai", True, 0), ("pytest", False, 0)]
)
def test_a_package_may_have_moved_with_one_that_requires_it(project, repository, moved, is_pinned, code):
    pin = f"anyio=={metadata.version('anyio')}\n" * is_pinned
    repository.commit({"app.py": "import anyio\n" + app(), "requirements.txt": f"{pin}{moved}==0.1\n"})
    repository.commit({"requirements.txt": f"{pin}{moved}=={metadata.version(moved)}\n"}, "change")
    assert project.run().exit_code == code


@pytest.mark.slow
def test_a_workflow_that_is_edited_on_main_does_not_set_its_own_exam(project, repository, monkeypatch):
    source = "import os\ndef answer(number):\n    return 'no' if number < int(os.getenv('WRONG', 0)) else 'ok'\n"
    repository.commit({"app.py": source, ".github/workflows/gate.yaml": "WRONG: 0"})
    assert project.run().exit_code == 0
    monkeypatch.setenv("WRONG", "30")
    repository.commit({".github/workflows/gate.yaml": "WRONG: 30", "suite.yaml": SUITE.replace("0.05", "0.6")})
    assert project.run().exit_code == 4


@pytest.mark.slow
def test_a_variable_that_the_change_sets_does_not_pass_for_the_old_systems(project, repository, monkeypatch):
    def workflow(word, more=""):
        monkeypatch.setenv("WORD", word)
        monkeypatch.setenv("JOB", str(time.time()))
        return {".github/workflows/evaluate.yaml": f"env:\n  WORD: {word}\n{more}"}

    source = "import os\ndef answer(number):\n    return os.environ['JOB'] and os.environ['WORD']\n"
    repository.commit({"app.py": source} | workflow("ok"))
    repository.commit(workflow("no"), "worse")
    run = project.run()
    assert (run.exit_code, "today's value of WORD" in run.headline) == (4, True)
    repository.git("switch", "-q", "main")
    workflow("ok")
    on_main = project.run()
    repository.commit(workflow("no"), "worse")
    run = project.run()
    assert (run.exit_code, run.baseline) == (1, on_main.run_id)
    repository.commit(workflow("ok", "# a comment"), "harmless")
    run = project.run()
    assert (run.exit_code, run.baseline == on_main.run_id) == (0, False)


@pytest.mark.slow
def test_a_variable_that_todays_code_sets_does_not_reach_the_old_code(project, repository, monkeypatch):
    monkeypatch.setenv("WORD", "")  # so that it is removed after the test
    monkeypatch.delenv("WORD")
    source = "import os\nWORD = os.environ.setdefault('WORD', '{}')\ndef answer(number):\n    return WORD\n"
    repository.commit({"app.py": source.format("ok")})
    repository.commit({"app.py": source.format("no")}, "change")
    assert project.run().exit_code == 1


@pytest.mark.slow
def test_a_broken_main_does_not_pass_because_a_job_edited_a_file(project, repository, monkeypatch):
    repository.commit({"app.py": app(30), "README.md": ""})
    repository.write({"README.md": "a badge"})
    assert project.run().exit_code == 1
    monkeypatch.setenv("CI", "true")
    repository.commit({})  # the next push, whose parent has only a run with edits
    repository.write({"app.py": app(30, "a build number")})
    assert project.run().exit_code == 1


@pytest.mark.slow
def test_a_shared_file_that_was_made_from_the_change_does_not_hide_it(project, repository):
    source = "import os\ndef answer(number):\n    return open(os.path.dirname(__file__) + '/made/index').read()\n"
    suite = with_system('{callable: "app:answer", shared_files: [made]}')
    repository.commit({"app.py": source, "suite.yaml": suite, "docs/source": "ok", "made/index": "ok"})
    on_main = project.run()
    repository.commit({"docs/source": "no", "made/index": "no"}, "change")
    run = project.run()
    assert (run.exit_code, run.baseline) == (1, on_main.run_id)
    repository.commit({"docs/other": "new", "made/index": "ok"}, "harmless")
    run = project.run()
    assert (run.exit_code, run.baseline == on_main.run_id) == (0, False)


INDEXED = "import os, chunks\ndef answer(number):\n    return open(os.path.dirname(__file__) + '/made/index').read()\n"
SHARING = with_system('{callable: "app:answer", shared_files: [made]}')


@pytest.mark.slow
def test_a_shared_file_may_be_built_with_the_apps_own_module_and_a_build_settles_that(project, repository):
    repository.commit({"app.py": INDEXED, "suite.yaml": SHARING, "chunks.py": "print(end='ok')"})
    repository.commit({"chunks.py": "print(end='no')", "made/index": "no"}, "change")
    run = project.run()
    assert (run.exit_code, "may be made from chunks.py" in run.headline) == (4, True)
    build = f"mkdir made && {sys.executable} chunks.py > made/index"
    repository.commit({"suite.yaml": with_system(f'{{callable: "app:answer", build: "{build}"}}')})
    run = project.run()
    assert (run.exit_code, run.comparisons[0].losses) == (1, 100)


@pytest.mark.slow
def test_a_file_that_a_ci_step_left_is_no_part_of_the_change(project, repository, monkeypatch):
    repository.commit({"app.py": INDEXED, "suite.yaml": SHARING, "chunks.py": ""})
    repository.commit({"README.md": "new"}, "change")
    repository.write({"coverage.xml": "", "made/index": "ok"})
    assert "may be made from coverage.xml" in project.run().headline
    monkeypatch.setenv("CI", "true")
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_a_stored_run_with_uncommitted_changes_is_explained(project, repository, serve):
    repository.commit({"suite.yaml": with_system(f'{{http: {{url: "{deployed(serve, ["ok"]).url}"}}}}')})
    repository.write({"app.py": "# a build number"})
    project.run()
    repository.commit({}, "change")
    run = project.run()
    assert (run.exit_code, "had uncommitted changes in app.py" in run.headline) == (4, True)


@pytest.mark.slow
def test_a_module_that_a_client_imports_may_be_its_services_too(project, repository, serve):
    source = (
        f"import httpx, common\ndef answer(number):\n    return httpx.get({deployed(serve, ['ok']).url!r}).json()\n"
    )
    suite = SUITE.replace("0.05", "0.5")
    repository.commit({"app.py": source, "suite.yaml": suite, "common.py": "", "cases.jsonl": cases(range(12))})
    repository.commit({"common.py": "# a comment"}, "harmless")
    assert project.run().exit_code == 0
    for name, text in (("common.py", "WORSE = 1"), ("app.py", f"{source}WORSE = 1"), ("docs/page.md", "worse")):
        repository.git("switch", "-q", "main")
        repository.commit({name: text}, "change")
        run = project.run()
        assert (run.exit_code, f"may be built from today's {name}" in run.headline) == (4, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "files", "code"),
    [
        ("", {"evals/other.yaml": "system: {callable: 'app:answer'}\nevaluators: []", "notes.md": "words.txt"}, 0),
        ("", {"gateway.py": "open('texts/words.txt')"}, 4),
        ("", {"gateway.py": "glob('texts/*')"}, 4),
        ("", {"Procfile": "web: serve app:api"}, 4),
        ("import http.server\n", {}, 4),
    ],
)
def test_a_prompt_may_be_a_gateways_too_if_anything_else_can_load_it(project, repository, serve, more, files, code):
    source = ASKING.format(prompt="Answer", url=Model(serve).url)
    source += f"{more}open(os.path.dirname(__file__) + '/texts/words.txt').read()\n"
    suite = SUITE.replace("0.05", "0.5")
    repository.commit({"app.py": source, "suite.yaml": suite, "texts/words.txt": "", "cases.jsonl": cases(range(12))})
    repository.commit(files)
    repository.commit({"texts/words.txt": "NOTE: other words"}, "change")
    assert project.run().exit_code == code


@pytest.mark.slow
def test_a_service_that_is_asked_during_the_import_may_have_changed(project, repository, serve):
    model = Model(serve)
    source = ASKING.format(prompt="Answer", url=model.url) + f"client.get({deployed(serve, ['ok']).url!r})\n"
    suite = with_system(f'{{callable: "app:answer", replay: ["{model.host}"]}}')
    repository.commit({"app.py": source, "suite.yaml": suite, "server.py": "", "cases.jsonl": cases(range(8))})
    repository.commit({"server.py": "WORSE = 1"}, "change")
    assert "may be built from today's server.py" in project.run().headline


WORKFLOW = ".github/workflows/evaluate.yaml"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "old", "new", "value", "code"),
    [
        (WORKFLOW, "SDK_MODEL: big", "SDK_MODEL: tiny", "tiny", 4),
        (WORKFLOW, "SDK_MODEL: ${{ vars.A }}", "SDK_MODEL: ${{ vars.B }}", "tiny", 4),
        (WORKFLOW, "- name: SDK_MODEL\n  value: big", "- name: SDK_MODEL\n  value: tiny", "tiny", 4),
        ("run.sh", "export SDK_MODEL=big", "", None, 4),
        (WORKFLOW, "SDK_MODEL: big", "SDK_MODEL: big\nOPENAI_API_KEY: ${{ secrets.KEY }}\n# tiny", "big", 0),
        ("unused.txt", "SDK_MODEL: hello", "", None, 0),
    ],
)
def test_a_variable_counts_although_the_system_never_names_it(
    project, repository, monkeypatch, file, old, new, value, code
):
    repository.commit({file: old})
    repository.commit({file: new}, "change")
    if value:
        monkeypatch.setenv("SDK_MODEL", value)
    run = project.run()
    assert (run.exit_code, "today's value of SDK_MODEL" in run.headline) == (code, code == 4)


@pytest.mark.slow
def test_outputs_from_before_a_workflow_set_an_unlisted_variable_are_not_reused(project, repository, monkeypatch):
    source = "import os\ndef answer(number):\n    return os.environ.get('WORD', 'ok')\n"
    suite = with_system('{callable: "app:answer", inputs: {files: [app.py], env: [OTHER]}}')
    repository.commit({"app.py": source, "suite.yaml": suite})
    project.run()
    monkeypatch.setenv("WORD", "wrong")
    repository.commit({WORKFLOW: "WORD: wrong"}, "change")
    assert project.run().exit_code == 1


@pytest.mark.slow
def test_a_workflow_may_start_a_service_of_the_repository_in_another_way(project, repository, serve):
    model = Model(serve)
    suite = with_system('{callable: "app:answer", service_files: [gateway.py]}')
    files = {"app.py": ASKING.format(prompt="Answer", url=model.url), "suite.yaml": suite, "gateway.py": ""}
    repository.commit(files | {WORKFLOW: "run: gateway.py big", "cases.jsonl": cases(range(20))})
    project.run()
    model.say = lambda asked: "no"
    repository.commit({WORKFLOW: "run: gateway.py tiny"}, "change")
    assert project.run().exit_code == 1


@pytest.mark.slow
def test_a_service_that_passes_on_a_models_reply_can_be_compared(project, repository, serve):
    def answer(request):
        reply = {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": "chat.completion", "model": "m"}
        reply["choices"] = [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}]
        return 200, json.dumps(reply).encode(), {"Content-Type": "application/json"}

    http = f'url: "{serve(answer).url}", output_path: choices.0.message.content'
    repository.commit({"suite.yaml": with_system(f"{{http: {{{http}}}}}")})
    project.run()
    repository.commit({"README.md": "new"}, "change")
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_main_passes_when_only_cases_that_fail_anyway_are_reworded(project, repository):
    repository.commit({"app.py": "def answer(number):\n    return 'ok' if number >= 6 else 'no'\n"})
    project.cli("signoff", project.run().run_id, "--by", "release team", "--reason", "this is the start")
    rows = list(map(json.loads, cases(range(100)).splitlines()))
    rows[:6] = [row | {"input": -1 - row["input"]} for row in rows[:6]]
    repository.commit({"cases.jsonl": "\n".join(map(json.dumps, rows))})
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_another_name_for_the_suite_hides_neither_a_loss_nor_an_edit(project, repository):
    renamed = SUITE.replace("name: s", "name: other")
    repository.git("switch", "-qc", "change")
    repository.git("mv", "suite.yaml", "other.yaml")
    repository.commit({"other.yaml": renamed.replace("0.05", "0.6"), "app.py": app(30)})
    assert project.cli("run", "other.yaml", "--direct").code == 4
    repository.git("switch", "-q", "main")
    for files in ({"app.py": app(30)}, {"suite.yaml": renamed}):
        repository.commit(files)
        assert project.run().exit_code == 1


@pytest.mark.slow
@pytest.mark.parametrize("written", ["${WORD:-}", "${WORD}"])
def test_a_setting_that_changed_outside_git_is_not_the_old_systems(project, repository, monkeypatch, written):
    suite = with_system(f'{{callable: "app:answer", config: {{word: "{written}"}}}}')
    source = "def answer(number, config):\n    return 'ok' if config['word'] == 'right' else 'no'\n"
    repository.commit({"app.py": source, "suite.yaml": suite})
    monkeypatch.setenv("WORD", "right")
    on_main = project.run()
    monkeypatch.setenv("WORD", "wrong")
    repository.commit({"README.md": "new"}, "change")
    run = project.run()
    assert (run.exit_code, run.baseline) == (1, on_main.run_id)


@pytest.mark.slow
def test_an_edited_case_does_not_hide_that_main_got_worse_by_itself(project, repository, monkeypatch):
    source = "import os\ndef answer(number):\n    return 'no' if number < 30 and os.getenv('DRIFT') else 'ok'\n"
    repository.commit({"app.py": app(30)})
    project.cli("signoff", project.run().run_id, "--by", "release team", "--reason", "this is the start")
    repository.commit({"app.py": source})
    assert project.run().exit_code == 0
    monkeypatch.setenv("DRIFT", "1")
    repository.commit({"cases.jsonl": cases(range(1, 100))})
    assert project.run().exit_code == 4


@pytest.mark.slow
def test_last_allowed_is_of_the_latest_commit_of_main_and_not_of_the_latest_job(project, repository):
    worse = repository.commit({"app.py": app(30)})
    project.cli("signoff", project.run().run_id, "--by", "release team", "--reason", "this is the start")
    repository.commit({"app.py": app()})
    better = project.run()
    repository.git("switch", "-q", "--detach", worse)
    assert project.run().exit_code == 0
    repository.git("switch", "-q", "main")
    repository.commit({"app.py": app(30, "again")})
    blocked = project.run()
    repository.commit({"app.py": app(30, "a comment")}, "change")
    assert project.run().exit_code == 0
    repository.git("switch", "-qC", "main")
    merged = project.run()
    assert [(run.exit_code, run.baseline) for run in (blocked, merged)] == [(1, better.run_id)] * 2


@pytest.mark.slow
def test_a_suite_that_is_declared_in_python_does_not_set_its_own_exam(project, repository):
    def run():
        suite = sevenlink.Suite(**yaml.safe_load(SUITE))
        return sevenlink.run(suite, store=project.store, direct=True).exit_code

    program = "import sevenlink\nsevenlink.Suite(margin={})"
    repository.commit({"gate.py": program.format(0.05)})
    relabelled = cases(range(100)).replace('"ok"', '"no"', 30)
    for files, code in (
        ({"gate.py": program.format(0.5)}, 0),
        ({"app.py": app(0, "a comment"), "cases.jsonl": cases(range(110))}, 0),
        ({"app.py": app(0, "a comment"), "gate.py": program.format(0.5)}, 4),
        ({"app.py": app(30), "cases.jsonl": relabelled}, 4),
    ):
        repository.git("switch", "-q", "main")
        repository.commit(files, "change")
        with contextlib.chdir(project.folder):
            assert run() == code, files.keys()


def test_a_variant_whose_difference_has_no_effect_is_no_baseline(project):
    system = '{callable: "app:answer", version: new, config: {url: preview}}'
    variants = "variants: {labelled: {version: old}, unread: {config: {url: production}}}\n"
    project.write("app.py", app() + "import sys\nABOUT = {'version': sys.version}['version']\n")
    project.write("cases.jsonl", cases(range(100)))
    project.write("suite.yaml", with_system(system) + variants)
    assert "is the same system" in project.run(baseline="variant:labelled").headline
    with pytest.raises(sevenlink.ConfigError, match="url"):
        project.run(baseline="variant:unread")
    project.write("app.py", "def answer(number, config):\n    return 'ok' if config['version'] == 'old' else 'no'\n")
    assert project.run(baseline="variant:labelled").exit_code == 1


@pytest.mark.slow
def test_a_harmless_branch_does_not_clear_a_main_that_was_never_allowed(project, repository):
    for source, branch, code in ((app(30), None, 1), (app(30, "a comment"), "change", 0)):
        repository.commit({"app.py": source}, branch)
        assert project.run().exit_code == code
    repository.git("switch", "-qC", "main")
    repository.commit({"app.py": app(30, "another comment")})
    assert project.run().exit_code == 1


@pytest.mark.slow
def test_an_edited_job_needs_a_stored_run_to_show_what_the_old_system_had(project, repository, monkeypatch):
    monkeypatch.setenv("CI", "true")
    repository.commit({WORKFLOW: "- run: pip install sdk==1\n- run: sevenlink run"})
    repository.commit({WORKFLOW: "- run: pip install sdk==2\n- run: sevenlink run"}, "change")
    run = project.run()
    assert (run.exit_code, "evaluate.yaml has set up" in run.headline) == (4, True)
    for branch in ("main", "change"):
        repository.git("switch", "-q", branch)
        assert project.run().exit_code == 0


@pytest.mark.slow
def test_a_push_that_could_not_be_compared_is_no_baseline_for_the_next(project, repository, monkeypatch):
    monkeypatch.setenv("SDK_MODEL", "tiny")
    repository.commit({WORKFLOW: "SDK_MODEL: tiny", "app.py": app(30)})
    assert project.run().exit_code == 4
    repository.commit({"app.py": app(30, "a comment")})
    run = project.run()
    assert (run.exit_code, "sign this run off" in run.headline) == (4, True)
    project.cli("signoff", run.run_id, "--by", "release team", "--reason", "this is the start")
    repository.commit({"app.py": app(30, "another comment")})
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_the_push_that_adds_the_suite_is_where_a_service_starts(project, repository, serve):
    repository.git("rm", "-q", "suite.yaml")
    repository.commit({})
    repository.commit({"suite.yaml": with_system(f'{{http: {{url: "{deployed(serve, ["ok"]).url}"}}}}')})
    assert project.run().exit_code == 4
    repository.commit({"server.py": "HARMLESS = 1"})
    assert project.run().exit_code == 0


@pytest.mark.slow
def test_a_service_is_repaired_on_a_branch_although_main_was_blocked_and_then_skipped(project, repository, serve):
    says = ["ok"]
    repository.commit({"suite.yaml": with_system(f'{{http: {{url: "{deployed(serve, says).url}"}}}}')})
    project.run()
    says[0] = "no"
    repository.commit({"server.py": "# worse"})
    blocked = project.run()
    repository.commit({"README.md": "skipped"})
    says[0] = "ok"
    repository.commit({"server.py": "# repaired"}, "change")
    run = project.run()
    assert (blocked.exit_code, run.exit_code, run.baseline) == (1, 0, blocked.run_id)
    repository.git("switch", "-q", "main")
    repository.commit({"server.py": "# skipped too"})
    repository.commit({}, "change")
    assert project.run().decisions[0].reason == "baseline_not_run"


@pytest.mark.slow
@pytest.mark.skipif(not can_trace(), reason="this machine does not let a process be traced")
def test_the_noise_of_a_command_that_has_not_changed_is_no_loss(project, repository):
    suite = with_system("{command: [bash, main.sh]}").replace("0.05", "0.2")
    noisy = "(( RANDOM % 2 )) && printf ok || printf no"
    repository.commit({"suite.yaml": suite, "main.sh": noisy, "cases.jsonl": cases(range(25))})
    repository.commit({"README.md": "new"}, "change")
    run = project.run()
    assert (run.exit_code, run.comparisons[0].wins, run.comparisons[0].losses) == (0, 0, 0)
    assert project.cli("verify", run.baseline).code == project.cli("audit", "--strict").code == 0


def test_noise_between_two_runs_of_the_same_code_gets_the_setting_that_removes_it(project, repository, serve):
    model = Model(serve)
    model.say = lambda asked: "ok"
    source, floor = ASKING.format(prompt="Answer", url=model.url), SUITE.replace("kind: non_inferiority, margin", "min")
    repository.commit({"app.py": source, "cases.jsonl": cases(range(30)), "suite.yaml": floor})
    first = project.run(baseline="last-allowed")
    repository.commit({"suite.yaml": SUITE.replace("0.05", "0.1")})
    words = iter(["no", *["ok"] * 29])
    model.say = lambda asked: next(words)
    run = project.run(baseline=first.run_id)
    assert (run.exit_code, "`system.replay`" in run.recommendation[0].text) == (3, True), run.recommendation
