"""Files of traces as rows."""

import base64
import copy
import gzip
import json
import random
import re

import pytest
from support.traces import agent_trace, chat, request, said, span

from sevenlink.core.transcript import shows_every_call, tool_calls
from sevenlink.core.values import ABSENT, lookup
from sevenlink.errors import ConfigError
from sevenlink.readers.traces import trace_rows


def read(path, warnings=None, **options):
    warn = (warnings if warnings is not None else []).append
    return list(trace_rows(str(path), **{"since_s": None, "sample": None, "seed": 0, **options}, warn=warn))


@pytest.fixture
def rows(tmp_path):
    def of(spans, warnings=None, **options):
        (tmp_path / "t.json").write_text(json.dumps(request(spans)))
        return read(tmp_path / "t.json", warnings, **options)

    return of


def called(row):
    return [call.name for call in tool_calls(row["messages"])]


@pytest.mark.parametrize(
    ("file", "tokens", "tools", "asked", "answered"),
    [
        ("otlp_openinference_rag_earnings_agent", (629, 19), [], "what was meta's", "Meta Platforms Inc.'s"),
        ("otlp_tempo_genai_kagent", (4648, 129), ["helm_list_releases"], "list all helm", "There are two"),
        ("langfuse_openai-agents-2025-09-30", (140, 44), ["get_weather"], "What's the weather", "The weather in"),
        ("langfuse_langgraph-python-2025-08-22", (168, 66), ["Web-Search"], "Search the web", "The search for"),
    ],
)
def test_public_traces_give_their_tokens_and_tool_calls(public_data, file, tokens, tools, asked, answered):
    (row,) = read(public_data / "traces" / f"{file}.json")
    assert ((row["input_tokens"], row["output_tokens"]), called(row)) == (tokens, tools)
    assert (row["input"].startswith(asked), row["output"].startswith(answered)) == (True, True)
    assert all(call.result for call in tool_calls(row["messages"]))


def test_a_trace_is_one_case(rows):
    (row,) = rows(agent_trace(7, gen_ai__conversation__id="s1"))
    assert (row["input"], row["output"], row["group_id"]) == ("Where is order 7?", "It has shipped.", "s1")
    assert (row["input_tokens"], row["output_tokens"], row["latency_ms"], row["cost"]) == (20, 4, 100, None)
    assert [each["role"] for each in row["messages"]] == ["user", "assistant", "tool", "assistant"]


def in_base64(spans):
    ids = ("traceId", "spanId", "parentSpanId")
    return [each | {key: base64.b64encode(bytes.fromhex(each[key])).decode() for key in ids} for each in spans]


FORMS = {
    "indented": lambda spans: json.dumps(request(spans), indent=2).encode(),
    "an array": lambda spans: json.dumps([request([each]) for each in spans]).encode(),
    "a line each, in reverse": lambda spans: "\r\n\r\n".join(
        json.dumps(request([each])) for each in spans[::-1]
    ).encode(),
    "every span twice": lambda spans: json.dumps(request(spans * 2)).encode(),
    "base64 ids": lambda spans: json.dumps(request(in_base64(spans))).encode(),
    "Tempo": lambda spans: json.dumps({"trace": request(spans)}).replace("resourceSpans", "batches").encode(),
    "UTF-16": lambda spans: json.dumps(request(spans)).encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_otlp_gives_the_same_rows(rows, tmp_path, form):
    spans = agent_trace(1) + agent_trace(2)
    (tmp_path / "other.json").write_bytes(FORMS[form](spans))
    assert read(tmp_path / "other.json") == rows(spans)


def test_phoenix_lists_spans_without_a_request(rows, tmp_path):
    spans = agent_trace(1)
    text = json.dumps({"data": spans, "next_cursor": None}).replace('{"intValue"', '{"stringValue": null, "intValue"')
    (tmp_path / "page.json").write_text(re.sub(r"(?<=[a-z])[A-Z]", lambda found: f"_{found[0].lower()}", text))
    assert [row | {"metadata": 0} for row in read(tmp_path / "page.json")] == [rows(spans)[0] | {"metadata": 0}]


def test_the_ai_sdks_own_attributes_are_read(rows):
    step = {"ai__operationId": "ai.streamText.doStream", "gen_ai__request__model": "small"}
    question, ids = {"role": "user", "content": "Refund 7"}, {"toolCallId": "a", "toolName": "refund"}
    failure = {"type": "tool-result", **ids, "output": {"type": "error-text", "value": "declined"}}
    prompt = [question, {"role": "tool", "content": [failure]}]
    (row,) = rows(
        [
            span(
                0, 1, ai__operationId="ai.streamText", ai__response__text="No.", ai__telemetry__metadata__sessionId="s"
            ),
            span(
                0, 2, 1, **step, ai__prompt__messages=[question], ai__response__toolCalls=[ids | {"input": '{"n":7}'}]
            ),
            span(0, 3, 2, ai__operationId="ai.toolCall", ai__toolCall__name="refund", ai__toolCall__id="a"),
            span(0, 4, 1, **step, ai__prompt__messages=prompt, ai__response__text="No."),
        ]
    )
    assert (row["input"], row["output"], row["group_id"]) == ("Refund 7", "No.", "s")
    assert [(call.name, call.arguments, call.failed) for call in tool_calls(row["messages"])] == [
        ("refund", {"n": 7}, True)
    ]


@pytest.mark.parametrize("kind", ["traceloop.span.kind", "langsmith.span.kind", "langfuse.observation.type"])
def test_the_tool_spans_of_other_producers_are_calls(rows, kind):
    ran = span(1, 5, 1, name="cancel", at=1e9, input__value={"args": [], "kwargs": {"n": 7}}, **{kind: "tool"})
    (row,) = rows([*agent_trace(1, at=1e9), ran])
    assert tool_calls(row["messages"])[-1][1:3] == ("cancel", {"n": 7})


def test_a_run_under_another_id_and_a_span_of_joined_results_are_no_further_calls(rows):
    spans = agent_trace(1, at=1e9)
    ran = {"gen_ai__tool__name": "look_up", "gen_ai__tool__call__id": "own", "tool_arguments": {"order": 1}}
    spans[2:3] = [span(1, 3, 1, at=1e9, **ran), span(1, 5, 1, at=1e9, gen_ai__tool__name="(merged tools)")]
    assert called(rows(spans)[0]) == ["look_up"]


ASKING = {"toolCallId": "a", "toolName": "look_up", "input": '{"n": 7}'}
USING = {"toolUse": {"toolUseId": "a", "name": "look_up", "input": {"n": 7}}}


@pytest.mark.parametrize(
    "reply",
    [
        json.dumps([ASKING]),
        {"role": "assistant", "tool_calls": json.dumps([ASKING])},
        {"output": {"message": {"role": "assistant", "content": [USING]}}},
    ],
)
def test_langfuse_keeps_replies_and_tools_in_the_producers_form(tmp_path, reply):
    steps = [
        {"type": "GENERATION", "input": "Who is 7?", "output": reply},
        {"type": "TOOL", "name": "running tool", "metadata": {"attributes": {"gen_ai.tool.name": "look_up"}}},
        {"type": "GENERATION", "output": {"role": "pilot"}},
    ]
    observations = [step | {"id": at, "startTime": f"2025-01-01T00:00:0{at}Z"} for at, step in enumerate(steps)]
    (tmp_path / "t.json").write_text(json.dumps({"id": "t", "observations": observations}))
    (row,) = read(tmp_path / "t.json")
    assert [call[1:3] for call in tool_calls(row["messages"])] == [("look_up", {"n": 7})]
    assert json.loads(row["output"]) == {"role": "pilot"}


def test_the_spans_of_a_trace_may_lie_in_several_files(rows, tmp_path):
    spans = agent_trace(1)
    (tmp_path / "a.part.json").write_text(json.dumps(request(spans[:2])))
    (tmp_path / "b.part.json.gz").write_bytes(gzip.compress(json.dumps(request(spans[2:])).encode()))
    assert read(tmp_path / "*.part.*") == rows(spans)


def test_a_model_call_that_two_spans_describe_counts_once(rows):
    question, answer = [said("user", "Hello")], said("assistant", "Hi")
    root = span(0, 1, gen_ai__operation__name="invoke_agent", gen_ai__usage__input_tokens=10)
    (row,) = rows([root, chat(0, 2, question, None), chat(0, 3, question, answer, parent=2)])
    assert (row["input_tokens"], len(row["messages"])) == (10, 2)


def test_a_call_without_usage_leaves_the_total_unknown(rows):
    spans, warnings = agent_trace(1), []
    spans[1]["attributes"] = [each for each in spans[1]["attributes"] if "usage" not in each["key"]]
    assert (rows(spans, warnings)[0]["input_tokens"], "lack the tokens" in warnings[0]) == (None, True)


def test_the_tool_calls_of_earlier_turns_are_not_this_traces(rows):
    call = said("assistant", {"type": "tool_call", "id": "old", "name": "look_up"})
    history = [said("user", "One"), call, said("assistant", "Done"), said("user", "Two")]
    (row,) = rows([span(0, 1), chat(0, 2, history, said("assistant", "Fine"))])
    assert (called(row), [each["content"] for each in row["input"]]) == ([], ["One", "Done", "Two"])


def test_a_tool_that_no_model_asked_for_is_in_the_transcript(rows):
    extra = span(1, 5, 1, at=1e9, gen_ai__tool__name="cancel", error="refused")
    (row,) = rows([*agent_trace(1, at=1e9), extra])
    assert [(call.name, call.failed) for call in tool_calls(row["messages"])] == [("look_up", False), ("cancel", True)]


@pytest.mark.parametrize(
    ("attributes", "fields"),
    [
        ({}, {}),
        ({"gen_ai.output.messages": '[{"parts": [{"type": "text", "content": "Let me'}, {}),
        ({"output.value": '{"id": "1", "choices": [{"message": {"content": "Let me'}, {}),
        ({"output.value": {"text": "Let me see", "toolCalls": [{"toolName": "cancel"}]}}, {}),
        ({"output.value": "__REDACTED__"}, {}),
        ({"gen_ai.completion.0.role": "ai", "gen_ai.completion.0.content": "Hm"}, {"droppedAttributesCount": 2}),
    ],
)
def test_a_reply_that_was_not_recorded_whole_leaves_no_transcript(rows, attributes, fields):
    history = [said("user", "One"), said("assistant", "Done"), said("user", "Hello")]
    partial = chat(0, 2, history, None, **attributes) | fields
    (row,) = rows([span(0, 1), partial, chat(0, 3, history, said("assistant", "Hi"))])
    assert (row["output"], row["messages"]) == ("Hi", None)


def test_the_next_prompt_makes_up_for_a_reply_that_was_not_recorded(rows):
    spans = agent_trace(0)
    spans[1]["attributes"] = [each for each in spans[1]["attributes"] if each["key"] != "gen_ai.output.messages"]
    assert called(rows([*spans[:2], spans[3]])[0]) == ["look_up"]


@pytest.mark.parametrize(
    ("spans", "cause"),
    [
        (agent_trace(0, error="out of memory"), "ended in an error, in support: out of memory"),
        ([span(0, 1), chat(0, 2, [], None, error="HTTP 429")], "HTTP 429"),
        ([span(0, 1), chat(0, 2, [], None)], "records no answer"),
        ([span(0, 1, openinference__span__kind="AGENT", output__value="__REDACTED__")], "records no answer"),
        ([chat(0, 1, [], said("assistant", "It h"), None, gen_ai__response__finish_reasons=("error",))], "an error"),
        (agent_trace(0)[1:3], "records no answer"),
        ([span(0, 1, http__route="/health")], "no span with the attributes of GenAI"),
        ([span(0, 1), chat(0, 2, [said("user", "Hi")], said("assistant", {"type": "odd_call"}))], "records no answer"),
    ],
)
def test_a_trace_with_no_whole_answer_has_its_cause_and_no_output(rows, spans, cause):
    (row,) = rows(spans, warnings := [])
    assert (cause in row["error"], "output" in row, "1 of 1 trace" in warnings[0]) == (True, False, True)


def test_a_trace_of_too_many_spans_is_missing_and_keeps_its_metadata(rows, monkeypatch):
    monkeypatch.setattr("sevenlink.core.limits.TRACE_SPANS", 4)
    long, short = rows([*agent_trace(0, at=1e9), *(span(0, n, 1, at=1e9) for n in (5, 6, 7)), *agent_trace(1)])
    assert (long["error"], long["metadata"]) == ("the trace is over the limit of 4 spans", short["metadata"])
    assert "error" not in short


def test_a_lone_model_call_without_its_parent_or_its_prompt_is_warned_of(rows):
    rows([chat(0, 2, [], said("assistant", "Let me see"))], warnings := [])
    assert ["record no input" in warnings[0], "lack some parent spans" in warnings[1]] == [True, True]


def test_attributes_of_the_response_are_no_metadata(rows):
    (row,) = rows(agent_trace(1, http__status_code=200, app__tier="gold", api_key="sk-1234567890abcdef"))
    assert row["metadata"] == {
        "app.tier": "gold",
        "gen_ai.request.model": "small",
        "name": "support",
        "service.name": "shop",
    }
    assert (row["response"]["http.status_code"], row["response"]["gen_ai.response.finish_reasons"]) == (200, "stop")


def test_since_and_sample_choose_by_time_and_by_seed(rows):
    spans = [each for n in range(40) for each in agent_trace(n, at=1e9 if n < 10 else None)]
    chosen = [{row["id"] for row in rows(spans, since_s=3600, sample=10, seed=seed)} for seed in (0, 0, 1)]
    assert (len(rows(spans, since_s=3600)), len(chosen[0]), chosen[0] == chosen[1] != chosen[2]) == (30, 10, True)


def test_a_period_without_traces_is_refused(rows):
    with pytest.raises(ConfigError, match="its newest began at 2001-"):
        rows(agent_trace(0, at=1e9), since_s=3600)


@pytest.mark.parametrize(
    ("text", "message"), [('{"id": 1}', "neither OTLP"), ('{"resourceSpans": [{"sc', "not valid JSON")]
)
def test_another_file_is_refused(tmp_path, text, message):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(ConfigError, match=message):
        read(tmp_path / "t.json")


@pytest.mark.slow
def test_damaged_traces_give_rows_or_a_refusal(tmp_path):
    draw, outcomes = random.Random(0), set()
    odd = [None, 7, "", "x", [], {}, [[]], {"type": "tool_call"}, [{"role": 3}], "[{", "1e999", True, {"role": "tool"}]

    def damaged(value):
        if isinstance(value, str) and value.startswith("["):
            return json.dumps(damaged(json.loads(value)))
        if not value or not isinstance(value, dict | list) or draw.random() < 0.03:
            return draw.choice(odd)
        key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = copy.copy(value)
        value[key] = damaged(value[key])
        return value

    for _ in range(300):
        (tmp_path / "t.json").write_text(json.dumps(request(damaged(agent_trace(0)))))
        try:
            outcomes |= {"error" in row for row in read(tmp_path / "t.json")}
        except ConfigError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


@pytest.mark.parametrize(
    ("value", "found"),
    [
        ({"m": {"a.b.c": 1}}, 1),
        ({"m": {"a": {"b.c": 2}}}, 2),
        ({"m": {"a": {}, "a.b": {"c": 3}}}, 3),
        ({"m": {}}, ABSENT),
    ],
)
def test_a_path_reaches_keys_that_hold_dots(value, found):
    assert lookup(value, "m.a.b.c") == found


def test_a_trace_that_is_too_deep_or_too_large_is_missing(rows, monkeypatch):
    monkeypatch.setattr("sevenlink.core.limits.TRACE_BYTES", 50_000)
    chain = [span(1, number, number - 1) for number in range(1, 203)]
    found = rows([*chain, *agent_trace(2, answer="x" * 50_000), *agent_trace(3)])
    errors = [row.get("error", "").split(" ", 7)[-1] for row in sorted(found, key=lambda row: row["id"])]
    assert errors == ["200 levels of spans", "0 MB of spans", ""]


def test_a_span_around_two_model_calls_gives_its_tool_call_once(rows):
    asked = said("assistant", {"type": "tool_call", "id": "a", "name": "refund"})
    inner = [chat(1, number, None, None, parent=2) for number in (3, 4)]
    (row,) = rows([span(1, 1), chat(1, 2, [said("user", "hi")], asked), *inner])
    assert called(row) == ["refund"]


REFUND = {"type": "tool_call", "id": "r", "name": "refund", "arguments": {}}


def agent(number, parent, prompt, reply):
    messages = {"gen_ai.input.messages": json.dumps(prompt), "gen_ai.output.messages": json.dumps(reply)}
    return span(1, number, parent, **{"gen_ai.operation.name": "invoke_agent"}, **messages)


def test_a_call_that_only_an_agents_span_reports_leaves_the_transcript_unknown(rows):
    remote = agent(9, 1, [said("user", "Pay")], [said("assistant", REFUND), said("assistant", "Paid")])
    assert [shows_every_call(rows([*agent_trace(1), *more])[0]["messages"]) for more in ([], [remote])] == [True, False]


def test_an_agents_answer_alone_shows_no_transcript(rows):
    (row,) = rows([agent(1, None, [said("user", "Pay")], [said("assistant", "Paid")])])
    assert (row["output"], row.get("messages")) == ("Paid", None)


def test_a_frameworks_own_user_message_does_not_end_the_turn(rows):
    prompt = [said("user", "Pay"), said("assistant", REFUND), said("user", "Now answer")]
    reply = [said("assistant", "Paid")]
    assert called(rows([agent(1, None, prompt[:1], reply), chat(1, 2, prompt, *reply)])[0]) == ["refund"]


def test_a_reply_stays_unfit_when_another_copy_of_it_has_more_calls(rows):
    def message(*names):
        calls = [{"id": name, "function": {"name": name, "arguments": "{}"}} for name in names]
        return {"role": "assistant", "tool_calls": calls}

    doubted = {"choices": [{"message": message("look_up")}, {"message": message("refund")}]}
    longer = [message("look_up", "ship")]
    copies = {"gen_ai__output__messages": json.dumps(doubted), "output__value": json.dumps(longer)}
    (row,) = rows([chat(0, 1, None, None, None, gen_ai__input__messages=[said("user", "Go")], **copies)])
    assert (called(row), shows_every_call(row["messages"])) == (["look_up", "ship"], False)
