"""Streams of every known form, whole replies, and the transcript that several model calls make up."""

import json
import random
from contextlib import suppress

import httpx
import pytest
from support.producers import calls_in
from support.transcripts import damaged, sse

from sevenlink.calls.http import Reply
from sevenlink.calls.stage import CallError, Details
from sevenlink.core.transcript import shows_every_call, tool_calls, why_unfit
from sevenlink.readers.messages import read_messages
from sevenlink.readers.replies import join_exchanges, read_exchange, read_reply
from sevenlink.report.text.cases import transcript_lines
from sevenlink.systems.results import answer_of
from sevenlink.systems.service_replies import ReplyPaths


def chunk(ending=None, **delta):
    return {"id": "r", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}


def block(index, **delta):
    return {"type": "content_block_delta", "index": index, "delta": delta}


def candidate(*parts, **more):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **more}]}


def adk(*parts, **more):
    return {"author": "agent", "content": {"role": "model", "parts": list(parts)}, **more}


ITEM = {"type": "function_call", "id": "fc", "call_id": "c", "name": "refund", "arguments": '{"n": 1}'}
GEMINI_CALL = {"functionCall": {"name": "refund", "args": {"n": 1}}}
GEMINI_USAGE = {"usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 1, "thoughtsTokenCount": 2}}
USAGE = {"input_tokens": 7, "output_tokens": 3}
# Each thinks "Hm", calls refund(n=1), answers "Paris" and uses 7 and 3 tokens. WHY stands for its finish reason.
STREAMS = {
    "openai_chat": [
        chunk(reasoning_content="Hm"),
        chunk(content="Par"),
        chunk(content="is", tool_calls=[{"index": 0, "id": "c", "function": {"name": "refund", "arguments": '{"n"'}}]),
        chunk(tool_calls=[{"index": 0, "function": {"arguments": ": 1}"}}]),
        chunk("WHY") | {"usage": {"prompt_tokens": 7, "completion_tokens": 3}},
    ],
    "openai_responses": [
        {"type": "response.reasoning_summary_text.delta", "delta": "Hm"},
        {"type": "response.output_item.added", "output_index": 0, "item": ITEM | {"arguments": ""}},
        {"type": "response.function_call_arguments.delta", "delta": '{"n": 1}'},
        {"type": "response.output_item.done", "output_index": 0, "item": ITEM},
        {"type": "response.output_text.delta", "delta": "Paris"},
        {"type": "response.completed", "response": {"usage": USAGE, "incomplete_details": {"reason": "WHY"}}},
    ],
    "anthropic": [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 7, "output_tokens": 1}}},
        block(0, thinking="Hm"),
        {"type": "content_block_start", "index": 1, "content_block": {"type": "mcp_tool_use", "name": "refund"}},
        block(1, partial_json='{"n"'),
        block(1, partial_json=": 1}"),
        block(2, text="Paris"),
        {"type": "message_delta", "delta": {"stop_reason": "WHY"}, "usage": {"output_tokens": 3}},
    ],
    "gemini": [
        candidate({"text": "Hm", "thought": True}),
        candidate(GEMINI_CALL, {"text": "Par"}),
        candidate({"text": "is"}, finishReason="WHY") | GEMINI_USAGE,
    ],
    "adk": [
        adk({"text": "Hm", "thought": True}, GEMINI_CALL),
        adk({"functionResponse": {"name": "refund", "response": {}}}),
        adk({"text": "Par"}, partial=True, **GEMINI_USAGE),
        adk({"text": "is"}, partial=True),
        adk({"text": "Paris"}, finishReason="WHY", **GEMINI_USAGE),
    ],
    "ai_sdk": [
        {"type": "reasoning-delta", "id": "r", "delta": "Hm"},
        {"type": "tool-input-start", "toolCallId": "c", "toolName": "refund"},
        {"type": "tool-input-available", "toolCallId": "c", "toolName": "refund", "input": {"n": 1}},
        {"type": "tool-output-available", "toolCallId": "c", "output": "ok"},
        {"type": "text-delta", "id": "t", "delta": "Paris"},
        {"type": "finish", "finishReason": "WHY", "messageMetadata": {"usage": {"inputTokens": 7, "outputTokens": 3}}},
    ],
}


def answered(text, **stream):
    reply = Reply(200, httpx.Headers({"transfer-encoding": "chunked"}), text)
    return answer_of(ReplyPaths(stream=stream).read(reply, "here"))


@pytest.mark.parametrize("form", STREAMS)
def test_a_known_stream_gives_its_answer_alone_with_its_calls_and_usage(form):
    text = sse(STREAMS[form]).replace("WHY", "stop")
    answer, reply = answered(text), read_reply(text)
    details = Details.unpacked(answer.details)
    assert (answer.text, answer.input_tokens, answer.output_tokens, details.tool_calls) == ('"Paris"', 7, 3, 1)
    assert [call[1:3] for call in tool_calls(json.loads(details.messages))] == [("refund", {"n": 1})]
    assert (reply.form, reply.ending) == (form, "complete")


@pytest.mark.parametrize("form", STREAMS)
@pytest.mark.parametrize(
    ("stated", "ending", "kind"),
    [
        ("max_tokens", "truncated", "truncated"),
        ("SAFETY", "filtered", "refused"),
        ("odd", "interrupted", "interrupted"),
    ],
)
def test_a_stream_that_says_it_is_not_whole_is_an_error(form, stated, ending, kind):
    text = sse(STREAMS[form]).replace("WHY", stated)
    with pytest.raises(CallError) as raised:
        answered(text)
    assert (raised.value.kind, read_reply(text).ending) == (kind, ending)


@pytest.mark.parametrize("form", STREAMS)
def test_a_stream_without_its_last_event_is_an_error(form):
    with pytest.raises(CallError, match="broke off"):
        answered(sse(STREAMS[form][:-1]))
    assert read_reply(sse(STREAMS[form][:-1])).ending == "interrupted"


@pytest.mark.parametrize("form", STREAMS)
def test_an_unknown_event_that_may_be_a_call_leaves_the_calls_unknown(form):
    answer = answered(sse([{"type": "tool_started", "name": "delete"}, *STREAMS[form]]).replace("WHY", "stop"))
    assert (answer.text, Details.unpacked(answer.details).tool_calls) == ('"Paris"', None)


def test_where_picks_the_events_of_another_form():
    text = 'data: {"kind": "thought", "t": "Hm"}\n\nevent: token\ndata: {"kind": "say", "t": "ok \\ud83d"}\n\n'
    text += 'event: token\ndata: {"kind": "say", "t": "\\ude00"}\n\n'
    for where in ({"kind": "say"}, {"kind": ["say", "other"]}, {"event": "token"}):
        assert answered(text, text_path="t", where=where).text == '"ok \U0001f600"'


def test_damaged_streams_give_an_answer_or_a_stated_error():
    draw, read = random.Random(0), 0
    for events in [*STREAMS.values()] * 150:
        text = sse([damaged(each, draw) for each in events]).replace("WHY", "stop")
        with suppress(ValueError):
            read_reply(text)
        with suppress(CallError):
            read += answered(text).text is not None
    assert 200 < read < 850


@pytest.mark.parametrize(
    "reply",
    [
        {"choices": [{"message": {"content": "Hi"}, "finish_reason": "tool_calls"}]},
        {"choices": [{"message": {"content": "Hi"}}, {"message": {"tool_calls": [ITEM]}}]},
        {"type": "message", "content": [], "usage": {"server_tool_use": {"web_search_requests": 1}}},
        {"object": "response", "output": [], "tool_usage": {"web_search": {"num_requests": 2}}},
    ],
)
def test_a_reply_that_tells_of_a_call_that_it_does_not_show_is_unfit(reply):
    assert why_unfit(read_exchange({"messages": []}, reply).reply.messages)


@pytest.mark.parametrize(
    "item",
    [
        {"type": "code_interpreter_call", "id": "1", "code": "1"},
        {"role": "assistant", "content": [{"type": "server_tool_use", "id": "1", "name": "bash_code_execution"}]},
        {"role": "model", "parts": [{"executableCode": {"code": "1"}}]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "code_interpreter_call"}}]},
    ],
)
def test_a_hosted_tool_has_one_name(item):
    own = {"role": "assistant", "tool_calls": [{"name": "code_execution"}]}
    calls = tool_calls(read_messages(read_messages([item, own])))
    assert [(call.name, call.hosted) for call in calls] == [("code_interpreter", True), ("code_execution", False)]


GROUNDED = {"groundingMetadata": {"webSearchQueries": ["refunds"]}}
SAID = {"role": "assistant", "content": "Hi"}


@pytest.mark.parametrize(
    ("item", "calls"),
    [
        (SAID | {"annotations": [{"type": "url_citation"}]}, ["web_search"]),
        (SAID | {"response_metadata": GROUNDED}, ["web_search"]),
        (adk({"text": "Hi"}, **GROUNDED), ["web_search"]),
        (SAID | {"content": [{"type": "text", "citations": [{"type": "web_search_result_location"}]}]}, None),
        (SAID | {"content": [{"type": "text", "text": "Hi", "citations": [{"type": "char_location"}]}]}, []),
        (SAID | {"content": json.dumps([ITEM])}, None),
        (SAID | {"content": '[{"type": "fruit", "name": "apple"}]'}, []),
        (SAID | {"recipient": "functions.refund"}, None),
        (SAID | {"content": [{"type": "data-weather"}, {"type": "text", "text": "Hi"}]}, []),
        (SAID | {"content": [{"type": "data-tool-run"}, {"type": "text", "text": "Hi"}]}, None),
    ],
)
def test_a_recorded_message_that_tells_of_a_call_counts_it_or_is_unfit(item, calls):
    assert calls_in([item]) == calls


@pytest.mark.parametrize("repeat", [[], [adk(GEMINI_CALL)]])
def test_a_call_in_a_partial_event_of_adk_counts_once(repeat):
    events = [adk(GEMINI_CALL, partial=True), *repeat, adk({"text": "Paris"}, finishReason="STOP")]
    assert [call.name for call in tool_calls(read_reply(sse(events)).messages)] == ["refund"]


def test_the_terminal_shows_whole_why_a_transcript_is_unfit():
    lines = transcript_lines(read_messages([SAID | {"finish_reason": "tool_calls"}]), {})
    assert next(lines).endswith("a finish reason tells of a tool call that is not shown")


def test_an_approved_call_counts_once_and_the_users_calls_do_not_count():
    asked = {"type": "mcp_approval_request", "id": "a", "name": "refund", "arguments": "{}"}
    made = asked | {"type": "mcp_call", "id": "m", "approval_request_id": "a", "output": "ok"}
    users = [{"role": "user", "tool_calls": [{"id": "u", "name": "restart"}]}, {"role": "tool", "tool_call_id": "u"}]
    transcript = read_messages([*users, asked, {"type": "mcp_approval_response", "approve": True}, made])
    assert ([call.name for call in tool_calls(transcript)], shows_every_call(transcript)) == (["refund"], True)


def test_joined_calls_keep_a_sub_agents_call_and_leave_out_an_example():
    def exchange(messages, **said):
        return read_exchange({"messages": messages}, {"choices": [{"message": said}]})

    def calling(name):
        return {"role": "assistant", "tool_calls": [{"id": name, "function": {"name": name, "arguments": "{}"}}]}

    asked = [calling("example"), {"role": "user", "content": "Go"}]
    later = [*asked, calling("delegate"), {"role": "tool", "tool_call_id": "delegate", "content": "ok"}]
    inner = exchange([{"role": "user", "content": "Refund"}], **calling("refund"))
    transcript = join_exchanges([exchange(asked, **calling("delegate")), inner, exchange(later, content="Done")])
    assert [(call.name, bool(call.result)) for call in tool_calls(transcript)] == [
        ("delegate", True),
        ("refund", False),
    ]


@pytest.mark.parametrize("ids", [("old", "new"), (None, None), ("same", "same")])
def test_a_call_that_repeats_one_of_an_earlier_turn_gets_its_own_result(ids):
    def calling(call_id):
        return {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": "stock", "arguments": "{}"}}]}

    def result(call_id, text):
        return {"role": "tool", "tool_call_id": call_id, "content": text}

    asked = [calling(ids[0]), result(ids[0], "5 left"), {"role": "user", "content": "And now?"}]
    later = [*asked, calling(ids[1]), result(ids[1], "none left")]
    pairs = [(asked, calling(ids[1])), (later, {"content": "None"})]
    transcript = join_exchanges(read_exchange({"messages": a}, {"choices": [{"message": b}]}) for a, b in pairs)
    assert [call.result["content"] for call in tool_calls(transcript)] == ["none left"]
