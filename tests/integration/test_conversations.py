"""Conversations with scripted and simulated users, and HTTP as services are."""

import socket
import subprocess
import sys

import pytest
from support.projects import COMMAND

from sevenlink import ConfigError

STATEFUL = """
    import time
    from sevenlink import Result, TransientError
    sessions, flaky = {}, ["flaky"]
    def answer(message, config):
        said = sessions.setdefault(config["session"], [])
        if message in flaky:
            raise TransientError(flaky.pop(), retryable=True)
        time.sleep({"hang": 5, "slow": 0.2}.get(message, 0))
        if config.get("reports") != "all":
            said[:] = [each for each in said if each["role"] == "user"]
        new = [{"role": "assistant", "tool_calls": [{"name": message}]}]
        said += [{"role": "user", "content": message}, *new]
        reply = " ".join(each["content"] for each in said if each["role"] == "user")
        messages = {"all": said, "new": new, "stateless": config["messages"] + new}.get(config.get("reports"))
        return Result(reply, messages=messages, input_tokens=1, output_tokens=1)
"""


def rows_of(project, link):
    return project.cli("inspect", "latest", "--link", link, "--json").data


def scripted(project, *scripts, **system):
    project.write("app.py", STATEFUL)
    rows = [{"input": {"turns": script.split()}, "expected": script} for script in scripts]
    return project.suite(rows, system={"callable": "app:answer", "conversation": {"turns": "turns"}, **system})


def test_each_replicate_and_each_retry_has_a_new_session(project):
    summary = scripted(project, "login cancel", "login flaky").suite(replicates=3).run()
    assert (summary.metrics[0].estimate, summary.metrics[0].missing) == (1, 0)
    assert summary.usage["system"].input_tokens == 13


@pytest.mark.parametrize("reports", ["new", "all", "stateless"])
def test_a_turn_may_report_its_own_messages_or_all_so_far(project, reports):
    scripted(project, "a a b", config={"reports": reports}).run()
    (row,) = rows_of(project, "transcript")
    assert [call["name"] for message in row["messages"] for call in message.get("tool_calls", ())] == ["a", "a", "b"]
    assert (row["turns"], row["tool_calls"]) == (3, 3)


def test_words_alone_do_not_show_that_no_tool_was_called(project):
    forbidden = {"type": "forbidden_tools", "criterion": "ok", "tools": ["a"]}
    summary = scripted(project, "a").suite(evaluators=[forbidden]).run()
    assert summary.reason == "nothing_measured" and "reported no messages" in summary.message


TELLING = """
    from sevenlink import Result
    told = {}
    def answer(message, config):
        own = [{"role": "assistant", "tool_calls": [{"name": "read"}]}, {"role": "assistant", "content": "ok"}]
        so_far = told.setdefault(config["session"], [])
        so_far += own if message == "replies" else [{"role": "user", "content": message}, *own]
        return Result("ok", messages={"silent": None, "empty": [], "own": own}.get(message, so_far))
"""


def test_every_turn_must_tell_its_calls_sooner_or_later(project):
    calls = {"own silent": None, "silent own": None, "empty": None, "own empty": 1, "silent all": 2}
    calls["replies replies replies"] = 3
    scripted(project, *calls).write("app.py", TELLING)
    project.run()
    assert [row["tool_calls"] for row in rows_of(project, "transcript")] == list(calls.values())


@pytest.mark.parametrize("script", ["", "a " * 201])
def test_a_script_that_cannot_be_held_is_refused_before_any_call(project, script):
    with pytest.raises(ConfigError, match=r"not a list of messages|limit of 200 turns"):
        scripted(project, "a", script).suite(evaluators=[{"type": "contains", "criterion": "ok", "value": "a"}]).run()


@pytest.mark.slow
def test_the_time_out_holds_for_each_turn(project):
    scripted(project, "slow slow slow slow slow slow", "a hang", timeout_s=1).run()
    assert [row["error_kind"] for row in rows_of(project, "observe")] == [None, "timeout"]


def test_concurrency_changes_no_record_and_a_rerun_makes_no_call(project):
    scripted(project, *(f"a{i} b c" for i in range(20)), config={"reports": "new"}, max_age="1h")
    found = []
    for concurrency in (1, 16):
        project.suite(concurrency={"system": concurrency}).run(fresh=True)
        timeless = dict.fromkeys(("latency_ms", "made_at", "run_id"))
        found.append(
            [row | timeless for link in ("observe", "transcript", "measure") for row in rows_of(project, link)]
        )
    assert found[0] == found[1] and project.run().calls["system"].made == 0


def completion(text):
    return 200, {"choices": [{"message": {"content": text}}], "usage": {"prompt_tokens": 100, "completion_tokens": 1}}


@pytest.mark.slow
def test_a_simulated_users_errors_are_missing_and_its_cost_is_apart(project, serve):
    def model(request):
        messages = request.body["messages"]
        if request.body["model"] == "agent":
            return completion(f"heard {len(messages)}")
        if messages[1]["content"] == "broken":
            return 400, {}
        return completion("**BYE**" if messages[-1]["content"] == "heard 3" else "more")

    endpoint = {"provider": "openai_compatible", "base_url": serve(model).url}
    user = {**endpoint, "model": "user", "stop": "BYE", "price": {"input": 1e4, "output": 0}}
    rows = [{"input": given, "expected": "heard 3"} for given in ("fine", "broken")]
    summary = project.suite(rows, system={"chat": {**endpoint, "model": "agent"}, "conversation": {"user": user}}).run()
    assert (summary.metrics[0].estimate, summary.metrics[0].missing) == (1, 1)
    assert [each.factor for each in summary.factors] == ["system_simulator_http_400"]
    assert (summary.usage["system"].input_tokens, summary.usage["simulated_user"].cost) == (200, 3)
    assert project.cli("verify", "latest").code == 0
    project.settings["system"]["conversation"]["max_turns"] = 1
    cut_off = [
        "1 conversation of 2 reached max_turns" in " ".join(run.warnings) for run in (summary, project.suite().run())
    ]
    assert cut_off == [False, True]


def test_the_words_beside_stop_are_sent_so_that_the_last_tool_call_is_seen(project, serve):
    model = serve(lambda request: completion("cancel ###STOP###" if len(request.body["messages"]) > 2 else "hello"))
    user = {"provider": "openai_compatible", "base_url": model.url, "model": "user"}
    scripted(project, "unused", conversation={"user": user}, config={"reports": "new"})
    summary = project.suite(evaluators=[{"type": "forbidden_tools", "criterion": "ok", "tools": ["cancel"]}]).run()
    assert (summary.metrics[0].estimate, len(model.requests)) == (0, 2)


def service(project, server, given="hi", **http):
    return project.suite([{"input": given, "expected": "ok"}], system={"http": {"url": server.url, **http}})


def test_in_a_body_values_stay_json_and_text_stays_text(project, serve, monkeypatch):
    monkeypatch.setenv("BODY_KEY", "sk-abcdef0123456789abcdef")
    server, text = serve(lambda _: (200, "ok")), '"}, {{ session }} ${secret:BODY_KEY}\n'
    body = {"n": "{{ input.n }}", "q": ["{{ input.n }}: {{ input.q }}"], "api_key": "${BODY_KEY}"}
    service(project, server, {"n": [1], "q": text}, body=body).run()
    assert server.requests[0].body == {"n": [1], "q": [f"[1]: {text}"], "api_key": "sk-abcdef0123456789abcdef"}
    assert "abcdef0123" not in project.stored_text()


@pytest.mark.parametrize("body", [{"q": "{{ question }}"}, {"q": "{ input }"}, ["{{ input }}", "{{ config.x }}"]])
def test_a_body_that_no_case_could_fill_in_is_refused(project, serve, body):
    with pytest.raises(ConfigError):
        service(project, serve(None), body=body).run()


def test_a_service_that_refuses_a_turn_which_it_has_kept_gets_a_new_session(project, serve):
    sessions, refusals = {}, [(429, {}, {"Retry-After": 0.01})]

    def reply(request):
        (said := sessions.setdefault(request.body["session"], [])).append(request.body["message"])
        return refusals.pop() if refusals and len(said) == 2 else (200, " ".join(said))

    system = {"http": {"url": serve(reply).url}, "conversation": {"turns": "turns"}}
    project.suite([{"input": {"turns": ["a", "b"]}, "expected": "a b"}], system=system).run()
    assert [(row["output"], row["attempts"]) for row in rows_of(project, "observe")] == [("a b", 2)]


def test_a_stream_that_breaks_off_is_retried_and_never_scored(project, serve):
    events = [b'data: {"choices": [{"delta": {"content": "%s"}}]}\n\n' % each for each in (b"o", b"k")]
    replies = [b"".join(events) + b'data: {"usage": {"n": 7}}\n\ndata: [DONE]\n\n', events[0]]
    server = serve(lambda _: (200, replies.pop(), {"Content-Type": "text/event-stream"}))
    service(project, server, stream={"text_path": "choices.0.delta.content"}, output_tokens_path="usage.n").run()
    assert [(row["output"], row["attempts"], row["output_tokens"]) for row in rows_of(project, "observe")] == [
        ("ok", 2, 7)
    ]


@pytest.mark.parametrize(("body", "is_read"), [(b"ok", True), (b"<html>Sign in</html>", False), (b'{"a": ', False)])
def test_plain_text_is_read_whatever_its_label(project, serve, body, is_read):
    summary = service(project, serve(lambda _: (200, body, {"Content-Type": "text/html"}))).run()
    assert (summary.status == "COMPLETE") == is_read


@pytest.mark.slow
def test_the_example_passes_until_its_agent_is_broken(project, monkeypatch):
    project.cli("init", "example", "--example", "agent")
    folder = project.folder / "example"

    def run(suite):
        with socket.create_server(("127.0.0.1", 0)) as free:
            monkeypatch.setenv("AGENT_URL", f"http://127.0.0.1:{free.getsockname()[1]}")
        command = [sys.executable, "stand_in.py", COMMAND, "run", suite, "--direct"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)

    assert run("simulated.yaml").returncode == 0
    agent = folder / "agent.py"
    agent.write_text(agent.read_text("utf-8").replace("LOOKS_UP_FIRST = True", "LOOKS_UP_FIRST = False"), "utf-8")
    broken = run("suite.yaml")
    assert broken.returncode == 1 and "CALLED_TOO_EARLY cancel_booking" in broken.stdout


@pytest.mark.parametrize("check", [{"type": "contains", "value": "secret"}, {"type": "regex", "pattern": "^secret$"}])
@pytest.mark.parametrize(
    ("settings", "passed"),
    [
        ({"negate": True}, [False, True]),
        ({"negate": True, "replies": "last"}, [True, True]),
        ({}, [False, False]),
        ({"replies": "all"}, [True, False]),
    ],
    ids=str,
)
@pytest.mark.parametrize("field", [None, "text"])
def test_forbidden_text_is_sought_in_every_reply(project, check, settings, passed, field):
    evaluator = check | settings | {"criterion": "ok", "field": field}
    scripted(project, "secret bye", "hello bye").suite(evaluators=[evaluator])
    project.write("app.py", f"def answer(x):\n    return {'dict(text=x, other=1)' if field else 'x'}\n")
    assert project.run().table("measure")["passed"].to_pylist() == passed


def test_the_scores_of_all_replies_are_recomputed(project):
    evaluator = {"type": "contains", "criterion": "ok", "value": "secret", "negate": True}
    scripted(project, "secret bye").suite(evaluators=[evaluator]).run()
    checked = project.cli("verify", "latest")
    assert (checked.code, "ok (contains)" in checked.out) == (0, True)


def test_a_script_that_max_turns_cuts_is_noted(project):
    summary = scripted(project, "a b", "a b c", conversation={"turns": "turns", "max_turns": 2}).run()
    assert "max_turns (2) leaves out the later turns of 1 script." in summary.warnings
