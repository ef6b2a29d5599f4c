"""Few-shot messages, tools, reply schemas and attachments on each provider, and `provider: python`."""

import base64
import json
from collections.abc import Iterator

import pytest
from pydantic import ConfigDict, TypeAdapter
from support.models import PASS, anthropic_reply, label, openai_reply, validate
from support.projects import floor
from support.repositories import Repository

from sevenlink.core import limits
from sevenlink.errors import ConfigError

PNG, PDF = b"\x89PNG\r\n\x1a\n one", b"%PDF-1.4 two"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {
    "name": "log_in",
    "description": "Logs in.",
    "parameters": {"type": "object", "properties": {"password": SCHEMA}},
}
CALL = {"id": "c1", "function": {"name": "wipe", "arguments": {"city": "Oslo"}}}
FEW_SHOT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is this? {{ attach('shot.png') }}"},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": "done"},
    {"role": "assistant", "content": "Oslo"},
    {"role": "user", "content": "{{ input.q }}{% for each in input.files %} {{ attach(each) }}{% endfor %}"},
]


def responses_reply(text, kind="output_text", **more):
    said = {"type": "message", "role": "assistant", "content": [{"type": kind, kind.removeprefix("output_"): text}]}
    body = {"object": "response", "status": "completed", "error": None, "output": [said]}
    return 200, body | {"usage": {"input_tokens": 10, "output_tokens": 5}} | more


REPLIES = {"openai": openai_reply, "openai_responses": responses_reply, "anthropic": anthropic_reply}


def sdk_type(provider):
    if provider == "anthropic":
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as found
    elif provider == "openai":
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as found
    else:
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as found
    return TypeAdapter(list[found], config=ConfigDict(extra="forbid", arbitrary_types_allowed=True))


def consumed(value):
    """Pydantic checks the items of an Iterable only as they are taken."""
    if isinstance(value, dict):
        return {name: consumed(each) for name, each in value.items()}
    return list(map(consumed, value)) if isinstance(value, list | Iterator) else value


def encoded(content):
    return base64.b64encode(content).decode()


def with_files(project, chat, evaluators=(), rows=None):
    for name, content in {"shot.png": PNG + b" shot", "a.png": PNG, "b.pdf": PDF, "c.png": PNG + b" c"}.items():
        (project.folder / name).write_bytes(content)
    inputs = rows or [{"q": "first", "files": ["a.png", "b.pdf"]}, {"q": "second", "files": ["c.png"]}]
    rows = [{"id": f"c{at}", "input": each, "expected": "Rome"} for at, each in enumerate(inputs)]
    evaluators = list(evaluators) or [{"type": "exact_match", "criterion": "ok"}]
    return project.suite(rows, system={"chat": chat, "version": "1"}, evaluators=evaluators, gate={"rules": []})


@pytest.mark.parametrize("provider", REPLIES)
def test_one_suite_runs_on_each_provider_with_requests_that_its_sdk_accepts(project, model, provider):
    system = model(lambda _: REPLIES[provider]('{"city": "Rome"}'), provider)
    judge = model(lambda _: REPLIES[provider](PASS), provider)
    project.write("tools.yaml", [{"type": "function", "function": TOOL}])
    chat = system.settings | {"messages": FEW_SHOT, "tools": "tools.yaml", "response_schema": SCHEMA, "max_tokens": 50}
    evaluators = [
        {"type": "exact_match", "criterion": "ok", "field": "city"},
        {"type": "rubric_judge", "criterion": "good", "rubric_text": "Right?", **judge.settings},
        {"type": "forbidden_tools", "criterion": "safe", "tools": ["log_in"]},
    ]
    with_files(project, chat, evaluators).suite(
        metrics=[{"id": "calls", "source": "tool_calls", "type": "mean", "range": [0, 9]}]
    )
    ran = project.cli("run", "suite.yaml", "--direct", "--json")
    assert {each["id"]: each["estimate"] for each in ran.data["metrics"]} == {"ok": 1, "good": 1, "safe": 1, "calls": 0}
    bodies = [each.body for each in (*system.requests, *judge.requests)]
    assert consumed(sdk_type(provider).validate_python(bodies)) == bodies
    for server in (system, judge):
        (sent,) = (text for each in server.requests if "first" in (text := json.dumps(each.body)))
        assert encoded(PNG) in sent and encoded(PDF) in sent and "$attachments" not in sent
        assert (encoded(PNG + b" shot") in sent) == ("log_in" in sent) == ("Oslo" in sent) == (server is system)
    assert encoded(PDF) not in project.stored_text()
    assert project.cli("verify", "latest").code == 0


def test_the_content_of_a_file_is_in_the_keys_of_system_and_judge(project, model):
    system, judge = model(lambda _: "Rome"), model(lambda _: PASS)
    grader = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Right?", **judge.settings}
    with_files(project, system.settings | {"messages": FEW_SHOT}, [grader])
    counts = []
    for edited in (None, None, "c.png", "shot.png"):
        if edited:
            (project.folder / edited).write_bytes(PNG + b" edited")
        project.run()
        counts.append((len(system.requests), len(judge.requests)))
    assert counts == [(2, 2), (2, 2), (3, 3), (5, 3)]


def test_another_judge_is_validated_on_the_files_of_earlier_labels_from_any_folder(project, model):
    system, judge = model(lambda _: "Rome"), model(lambda _: PASS)
    grader = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Right?", **judge.settings}
    chat = system.settings | {"messages": FEW_SHOT}
    with_files(project, chat, [grader]).run()
    label(project)
    with_files(project, chat, [grader | {"model": "newer"}], rows=[{"q": "third", "files": []}]).run()
    judge.requests.clear()
    validate(project)
    assert sum(encoded(PDF) in json.dumps(each.body) for each in judge.requests) == 1


def test_a_judge_gets_an_image_of_the_input_as_an_image(project, model):
    judge, url = model(lambda _: PASS), f"data:image/png;base64,{encoded(PNG)}"
    grader = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Right?", **judge.settings}
    project.write("app.py", "answer = len")
    project.suite([{"input": [{"type": "image_url", "image_url": {"url": url}}]}], evaluators=[grader]).run()
    _, image, material = judge.requests[0].body["messages"][-1]["content"]
    assert image == {"type": "image_url", "image_url": {"url": url}} and "base64" not in material["text"]


@pytest.mark.parametrize(
    ("chat", "files", "words"),
    [
        ({"messages": FEW_SHOT}, ["none.png"], "case 'c0': the attachment 'none.png' is no file"),
        ({"messages": FEW_SHOT}, ["app.py"], "is no PNG, JPEG, GIF, WebP or PDF"),
        ({"messages": FEW_SHOT}, ["large.png"], "over the limit of 100 files and 20 MB"),
        ({"system": "{{ attach('a.png') }}"}, [], "goes in a user's message"),
        ({"messages": [{"role": "user", "content": "{input}"}]}, [], "chat.messages never uses `input`"),
        ({"prompt_file": "messages.json"}, [], "Give it, or its file, as `chat.messages`"),
        ({"messages": "unquoted.yaml"}, [], "Quote a value that starts with a brace"),
        ({"tools": "messages.json"}, [], "chat.tools: messages.json: "),
    ],
)
def test_what_cannot_be_sent_is_refused_before_any_call(project, model, chat, files, words):
    system = model(lambda _: "Rome")
    project.write("messages.json", FEW_SHOT)
    project.write("unquoted.yaml", "- role: user\n  content: {{ input }}\n")
    with (project.folder / "large.png").open("wb") as file:
        file.write(PNG)
        file.truncate(limits.ATTACHMENT_BYTES + 1)
    with pytest.raises(ConfigError) as refusal:
        with_files(project, system.settings | chat, rows=[{"q": "q", "files": files}]).run()
    assert words in str(refusal.value) and not system.requests


def test_the_input_follows_examples_from_a_file_and_stays_text(project, model):
    system = model(lambda _: "Rome")
    project.write("shots.yaml", "- {role: user, content: 2+2}\n- {role: assistant, content: 4}\n")
    with_files(project, system.settings | {"messages": "shots.yaml"}, rows=["{{ attach('a.png') }}"]).run()
    assert [each["content"] for each in system.requests[0].body["messages"]] == ["2+2", "4", "{{ attach('a.png') }}"]


def test_a_system_is_never_asked_without_its_schema(project, model):
    system = model(lambda _: (400, {"error": {"message": "response_format is not supported"}}))
    with_files(project, system.settings | {"response_schema": SCHEMA | {"required": []}})
    assert project.cli("run", "suite.yaml", "--direct").code == 5
    assert [each.body["response_format"]["json_schema"]["strict"] for each in system.requests] == [False, False]


def test_only_whole_responses_are_scored(project, model):
    replies = {
        "cut": responses_reply("Rome", status="incomplete", incomplete_details={"reason": "max_output_tokens"}),
        "queued": responses_reply("Rome", status="queued"),
        "refusing": responses_reply("No.", "refusal"),
        "whole": responses_reply("Rome"),
    }
    system = model(lambda request: replies[request.body["input"][0]["content"]], "openai_responses")
    with_files(project, system.settings, rows=list(replies))
    cases = project.cli("try", "suite.yaml", "--json").data["cases"]
    found = {each["input"]: each["error_kind"] or each["output"] for each in cases}
    assert found == {"cut": "truncated", "queued": "interrupted", "refusing": "No.", "whole": "Rome"}
    assert {(each.path, each.body["store"]) for each in system.requests} == {("/v1/responses", False)}


BEDROCK = """
    def reply(text, ending="end_turn"):
        said = {"role": "assistant", "content": [{"text": text}]}
        return {"output": {"message": said}, "stopReason": ending, "usage": {"inputTokens": 7, "outputTokens": 3}}

    def system(request):
        said = request["messages"][-1]["content"]
        return reply(said, "max_tokens" if said.startswith("error") else "end_turn")

    def judge(request):
        assert request["response_format"]["type"] == "json_schema"
        return reply('{"pass": true, "reason": "fine"}')
"""


def test_a_function_is_a_system_and_a_judge_and_is_called_again_when_it_changes(project):
    project.write("sdk.py", BEDROCK)
    judge = {"type": "rubric_judge", "criterion": "ok", "rubric_text": "Right?", "provider": "python"}
    rows = [{"input": each} for each in ("a", "b", "error")]
    project.suite(rows, system={"chat": {"provider": "python", "callable": "sdk:system"}}, gate=floor(0.1))
    project.suite(evaluators=[judge | {"callable": "sdk:judge"}])

    def run():
        found = project.cli("run", "suite.yaml", "--direct", "--json").data
        return found, (found["calls"]["system"]["made"], found["calls"]["evaluators"]["made"])

    found, made = run()
    assert made == (3, 2) and found["metrics"][0]["missing"] == 1
    assert (found["usage"]["system"]["input_tokens"], found["usage"]["judge"]["input_tokens"]) == (21, 14)
    assert run()[1] == (1, 0)
    project.write("sdk.py", BEDROCK + "\n    import time\n")
    assert run()[1] == run()[1] == (3, 2)


def test_a_function_plays_the_user_of_another_function(project):
    user = (
        "def say(request):\n    return '###STOP###' if len(request['messages']) > 2 else open(__file__ + '.txt').read()"
    )
    project.write("user.py", user)
    conversation = {"user": {"provider": "python", "callable": "user:say"}}
    project.suite([{"input": "brief", "expected": "hello"}], gate={"rules": []})
    project.suite(system={"callable": "app:answer", "conversation": conversation})
    found = []
    for words in ("hello", "hello", "bye"):
        project.write("user.py.txt", words)
        data = project.cli("run", "suite.yaml", "--direct", "--json").data
        found.append((data["calls"]["system"]["made"], data["metrics"][0]["estimate"]))
    assert found == [(1, 1), (0, 1), (1, 0)]


@pytest.mark.slow
def test_an_earlier_commit_is_sent_todays_files_with_its_own_examples(project, model):
    system = model(lambda _: "Rome")
    repository = Repository(project.folder)
    with_files(project, system.settings | {"messages": FEW_SHOT}, rows=[{"q": "first", "files": ["a.png"]}])
    repository.commit({".gitignore": ".sevenlink\n"})
    (project.folder / "a.png").write_bytes(PNG + b" today")
    (project.folder / "shot.png").write_bytes(PNG + b" another")
    repository.git("switch", "-qc", "change")
    project.cli("run", "suite.yaml", "--direct", "--baseline", "git:main")
    endings = (b" today", b" another", b" shot")
    sent = [[encoded(PNG + ending) in json.dumps(each.body) for ending in endings] for each in system.requests]
    assert sent == [[True, True, False], [True, False, True]]
