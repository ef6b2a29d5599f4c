"""Secrets stay out of the store, are scored as they came, and count unless they are credentials."""

import json

import pytest
from support.projects import cases, floor

from sevenlink.core import secrets

KEY = "sk-live-abcdef1234567890"
PLAIN = "correct-horse-battery"
NO_LEAK = {"type": "regex", "criterion": "ok", "pattern": "sk-[a-z0-9-]{10}", "negate": True}


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    monkeypatch.setenv("WORD", PLAIN)
    monkeypatch.setenv("GITHUB_TOKEN", PLAIN)
    for known in ("_known", "_in_outputs"):
        monkeypatch.setattr(secrets, known, [])


def configured(project, config, returns="x"):
    project.write("app.py", f"def answer(x, config):\n    return {returns}\n")
    return project.suite(cases(3), system={"callable": "app:answer", "config": config})


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {"github_token": "${WORD}"},
        {"openai_key": PLAIN},
        {"secrets": {"llm": {"first": "${WORD}"}}},
        {"api_keys": ["${WORD}"]},
        {"database_url": "postgresql://u:${WORD}@db.invalid/x"},
        {"anything": "${KEY}"},
        {"anything": "${GITHUB_TOKEN}"},
        {"greeting": "Say ${secret:WORD}."},
    ],
)
def test_a_secret_in_the_config_reaches_the_system_and_no_store(project, config):
    configured(project, config, "str(config)")
    arrived = {"type": "regex", "criterion": "ok", "pattern": "horse.b|live.a"}
    result = project.suite(evaluators=[arrived]).cli("run", "suite.yaml", "--direct", "--json")
    assert result.data["metrics"][0]["estimate"] == 1
    everything = result.out + result.err + project.stored_text()
    assert PLAIN not in everything
    assert KEY not in everything


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [
        {"password_reset_prompt": "${WORD}"},
        {"secret_word": "${WORD}"},
        {"secrets": {"region": "${WORD}"}},
        {"greeting": "${secret:WORD}"},
        {"database_url": "postgresql://${WORD}:pass1234@db.invalid/x"},
        {"database_url": "postgresql://u:${WORD}@db.invalid/x"},
        {"github_token": "${WORD}"},
        {"api_keys": ["${WORD}"]},
    ],
)
def test_no_secret_in_the_config_changes_for_free(project, monkeypatch, config):
    configured(project, config).run()
    monkeypatch.setenv("WORD", "another-horse-battery")
    assert project.run().calls["system"].made == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "http",
    [
        {"url": "/?password_policy=${WORD}"},
        {"url": "/?passage=${WORD}"},
        {"url": "/hooks/${secret:WORD}"},
        {"headers": {"X-Author": "${WORD}"}},
        {"url": "/?key=${WORD}"},
        {"headers": {"Authorization": "Bearer ${secret:WORD}"}},
    ],
)
def test_no_secret_in_a_request_changes_for_free(project, serve, monkeypatch, http):
    server = serve(lambda request: (200, request.body))
    project.suite(cases(3), system={"http": http | {"url": server.url + http.get("url", "")}, "version": "1"}).run()
    assert PLAIN in f"{server.requests[0].path} {server.requests[0].headers}"
    assert PLAIN not in project.stored_text()
    monkeypatch.setenv("WORD", "another-horse-battery")
    assert project.run().calls["system"].made == 3


@pytest.mark.parametrize("name", ["X-Auth", "X-Team"])
def test_a_typed_header_is_not_stored_and_counts(project, serve, name):
    server = serve(lambda request: (200, request.body))
    for value in (PLAIN, "another-horse-battery"):
        run = project.suite(
            cases(3), system={"http": {"url": server.url, "headers": {name: value}}, "version": "1"}
        ).run()
    assert run.calls["system"].made == 3
    assert "horse" not in project.stored_text()


@pytest.fixture
def leaking(project):
    configured(project, {"api_key": "${KEY}"}, "config['api_key'] if x == 'pass 0' else x")
    return project.suite(evaluators=[NO_LEAK], gate={"rules": [{"id": "never", "metric": "ok", "max_failures": 0}]})


def test_a_leaked_key_fails_its_rule_and_no_part_of_it_is_stored(leaking):
    run = leaking.run()
    assert run.exit_code == 1
    assert run.table("observe")["masked"].to_pylist() == [True, None, None]
    assert "sk-live" not in leaking.stored_text()


@pytest.mark.slow
def test_verify_lists_masked_outputs_as_not_recomputed(leaking):
    leaking.run()
    verified = leaking.cli("verify", "latest", "--json")
    assert verified.code == 0
    assert "1 output in which a secret is masked (c0)" in json.dumps(verified.data["not_recomputed"])


def test_a_masked_output_is_observed_again_only_to_be_scored_again(leaking, monkeypatch):
    leaking.run()
    assert leaking.run().calls["system"].made == 0
    changed = leaking.suite(evaluators=[NO_LEAK | {"pattern": "sk-live"}]).run()
    assert (changed.calls["system"].made, changed.exit_code) == (1, 1)


def test_an_evaluator_can_look_for_a_marked_secret(project, monkeypatch):
    configured(project, {}, "'the word is correct-' + 'horse-battery'")
    project.suite(evaluators=[{"type": "regex", "criterion": "ok", "pattern": "${secret:WORD}"}])
    assert project.run().metrics[0].estimate == 1
    assert project.cli("verify", "latest").code == 0
    assert PLAIN not in project.stored_text()
    monkeypatch.setenv("WORD", "another-horse-battery")
    assert project.run().metrics[0].estimate == 0


@pytest.mark.parametrize("given", ["${KEY}", "${secret:KEY}", "typed"])
def test_a_credential_that_an_evaluator_looks_for_counts(project, monkeypatch, given):
    project.write("checks.py", "def clean(output, config):\n    return config['api_key'] not in output\n")
    configured(project, {}, "'correct-' + 'horse-battery' if x == 'pass 1' else x")
    monkeypatch.delenv("GITHUB_TOKEN")

    def with_key(key):
        monkeypatch.setenv("KEY", key)
        monkeypatch.setattr(secrets, "_in_outputs", [])  # as in a new process
        config = {"api_key": key if given == "typed" else given}
        evaluator = {"type": "python", "criterion": "ok", "callable": "checks:clean", "config": config}
        return project.suite(evaluators=[evaluator]).run()

    runs = [with_key(key) for key in (KEY, KEY + "-rotated", PLAIN, KEY + "-again", "horse", "mouse")]
    assert [round(run.metrics[0].estimate * 3) for run in runs] == [3, 3, 2, 3, 2, 3]
    assert [run.calls["evaluators"].made for run in runs[:3]] == [3, 3, 3]
    assert runs[2].table("observe")["output"][1].as_py() == '"[redacted]"'


def test_a_marked_secret_reaches_a_chat_prompt_and_no_store(project, serve):
    reply = {"choices": [{"message": {"content": "hello"}, "finish_reason": "stop"}]}
    server = serve(lambda request: (200, reply))
    chat = {
        "provider": "openai_compatible",
        "base_url": server.url,
        "model": "m",
        "prompt": "${secret:WORD} {{ input }}",
    }
    assert project.suite(cases(2), system={"chat": chat}).run().status == "COMPLETE"
    assert PLAIN in json.dumps(server.requests[0].body)
    assert PLAIN not in project.stored_text()


def test_a_secret_is_refused_where_every_report_would_show_it(project):
    result = project.suite(name="${secret:WORD}").cli("run", "suite.yaml", "--direct")
    assert (result.code, "cannot be a secret" in result.err) == (2, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "settings", "env"),
    [(["--no-content"], {}, {}), ([], {"no_content": True}, {}), ([], {}, {"SEVENLINK_NO_CONTENT": "1"})],
)
@pytest.mark.parametrize("returns", ["x", "int(x)"])
def test_no_content_keeps_cases_out_of_all_that_is_printed(project, flags, settings, env, returns):
    configured(project, {}, returns)
    project.write("checks.py", "def ok(output):\n    return False, output\n")
    rows = [{"id": f"{i}@mail.invalid", "input": f"a{i}@mail.invalid"} for i in range(20)]
    project.suite(
        rows, evaluators=[{"type": "python", "criterion": "ok", "callable": "checks:ok"}], gate=floor(), **settings
    )
    files = ["--junit", "out.xml", "--summary", "out.md"]
    results = [
        project.cli("run", "suite.yaml", "--direct", "--json", *files, *flags, env=env),
        project.cli("gate", "latest", *flags, env=env),
    ]
    printed = [each.out + each.err for each in results] + [(project.folder / name).read_text() for name in files[1::2]]
    assert {each.code for each in results} == {1 if returns == "x" else 5}
    assert "invalid" not in "".join(printed).replace("invalid literal", "")
    assert "mail.invalid" in project.stored_text()


CONFIGS = {
    "config.json": '{"llm": [{"model": "m", "apiKey": "%s"}]}',
    "config.yaml": "loop: &a [*a]\nhome: !env HOME\nopenai:\n  key: >-\n    %s\n",
    "config.yml": "api_keys: {search: %s}  # ours",
    "config.toml": '[db]\nurl = "postgresql://u:%s@db.invalid/x"',
    "config.ini": "[db]\npassword = %s",
}


@pytest.mark.parametrize(
    "key",
    [
        "(HERE / 'api_key.txt').read_text()",
        "(HERE / '.env').read_text()",
        *(f"(HERE / {name!r}).read_text()" for name in CONFIGS),
        "os.environ['DATABASE_URL']",
        "subprocess.check_output(['printenv', 'GITHUB_TOKEN'], text=True)",
    ],
)
def test_a_credential_that_the_code_comes_by_is_masked_in_its_errors(project, monkeypatch, key):
    monkeypatch.setenv("DATABASE_URL", f"postgresql://u:{PLAIN}@db.invalid/x")
    project.write("api_key.txt", f"{PLAIN}\n")
    for name, text in CONFIGS.items():
        project.write(name, text % PLAIN)
    project.write(".env", f"MODE=quick\nAPI_KEY='{PLAIN}'\n")
    head = "import os, pathlib, subprocess\nHERE = pathlib.Path(__file__).parent\n"
    project.write("app.py", f"{head}def answer(x):\n    raise ValueError({key})\n")
    summary = project.suite(cases(1)).run()
    assert secrets.MASK in summary.message and PLAIN not in summary.model_dump_json()
    assert PLAIN not in str(summary.table("observe").to_pylist())


@pytest.mark.parametrize(
    "check",
    [
        {"type": "contains", "value": "${GITHUB_TOKEN}", "negate": True},
        {"type": "python", "callable": "checks:clean"},
    ],
    ids=lambda check: check["type"],
)
def test_a_credential_that_only_an_evaluator_knows_is_found_and_not_stored(project, check):
    project.write("checks.py", "import os\ndef clean(output):\n    return os.environ['GITHUB_TOKEN'] not in output\n")
    configured(project, {}, "'correct-' + 'horse-battery'").suite(evaluators=[check | {"criterion": "ok"}])
    assert project.run().metrics[0].estimate == 0
    assert PLAIN not in project.stored_text()
