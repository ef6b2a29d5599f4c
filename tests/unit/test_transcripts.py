"""Reading transcripts and streams, and scoring tool calls."""

import itertools
import json
import random

import httpx
import pytest
from support.transcripts import chat, damaged

from sevenlink import Result
from sevenlink.calls.http import Reply
from sevenlink.calls.stage import CallError, Details
from sevenlink.core import limits
from sevenlink.core.transcript import tool_calls, turns
from sevenlink.evaluators.tools import ForbiddenTools, ToolCalls, ToolOrder
from sevenlink.readers.messages import read_messages
from sevenlink.report.html.case_values import transcript_html
from sevenlink.report.text.cases import transcript_lines
from sevenlink.systems.results import answer_of
from sevenlink.systems.service_replies import ReplyPaths

NEUTRAL = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Rate?"},
    {"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "rate", "arguments": {"to": "EUR"}}]},
    {"role": "tool", "content": "0.92", "tool_call_id": "1"},
    {"role": "assistant", "content": "It is 0.92."},
]
FORMS = {
    "own": NEUTRAL,
    "text": json.dumps(NEUTRAL),
    "chat": [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Rate?"}]},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "rate", "arguments": '{"to":"EUR"}'}}]},
        {"role": "tool", "tool_call_id": "1", "content": "0.92"},
        {"role": "assistant", "content": "It is 0.92.", "refusal": None},
    ],
    "responses": {
        "instructions": "Be brief.",
        "output": [
            {"role": "user", "content": [{"type": "input_text", "text": "Rate?"}]},
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc", "call_id": "1", "name": "rate", "arguments": '{"to":"EUR"}'},
            {"type": "function_call_output", "call_id": "1", "output": "0.92"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It is 0.92."}]},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"role": "user", "content": "Rate?"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "rate", "input": {"to": "EUR"}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "0.92"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "It is 0.92."}]},
        ],
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_transcript(form):
    assert read_messages(FORMS[form]) == NEUTRAL
    assert turns(NEUTRAL) == 1


def test_a_hosted_tool_is_a_call_with_its_error():
    failed = {"type": "mcp_call", "id": "m", "name": "ask", "arguments": "{}", "error": "down"}
    calls = tool_calls(read_messages([{"type": "web_search_call", "id": "w", "action": {"query": "x"}}, failed]))
    assert [(call.name, call.failed) for call in calls] == [("web_search", False), ("ask", True)]


@pytest.mark.parametrize(
    "message",
    [
        {"role": "assistant", "parts": [{"invocation": {"name": "delete"}}]},
        {"role": "assistant", "content": [{"type": "action", "name": "delete"}]},
        {"role": "assistant", "content": "", "finish_reason": "tool_calls"},
        {"type": "teleport_call", "id": "1"},
        {"type": "item_reference", "id": "fc_1"},
        {"role": "robot", "content": "delete"},
        {"role": "assistant", "content": "", "toolCalls": [{"name": "delete"}]},
        *({"role": "assistant", key: {"name": "delete"}} for key in ("tool_call", "function_calls", "toolUse", "tool")),
        {"role": "assistant", "tool_calls": [{"name": "multi_tool_use.parallel"}]},
        {"role": "assistant", "additional_kwargs": {"tool_use": {"name": "delete"}}},
    ],
)
def test_a_call_in_an_unknown_form_leaves_the_calls_unknown_and_the_output_scored(message):
    answer = answer_of(Result("x", messages=[message, NEUTRAL[-1]]))
    assert (answer.text, Details.unpacked(answer.details).tool_calls) == ('"x"', None)


def test_an_earlier_reply_does_not_stand_in_for_one_that_cannot_be_read():
    with pytest.raises(CallError, match="message 6"):
        answer_of(Result(messages=[*NEUTRAL, {"role": "robot", "content": "No."}]))


@pytest.mark.parametrize(
    "messages",
    [[NEUTRAL[1]] * (limits.TRANSCRIPT_MESSAGES + 1), [{"role": "user", "content": "x" * limits.TRANSCRIPT_BYTES}]],
)
def test_a_transcript_past_a_limit_is_refused(messages):
    with pytest.raises(CallError, match="limit"):
        answer_of(Result("x", messages=messages))


BLOCK = {"type": "tool_call", "id": "1", "name": "delete", "args": {"a": 1}}
MCP = {"action": "call_tool", "tool_name": "delete", "tool_args": {"a": 1}}


@pytest.mark.parametrize(
    "message",
    [
        {"type": "ai", "content": [BLOCK]},
        {"role": "model", "parts": [{"functionCall": {"name": "delete", "args": {"a": 1}}}]},
        {"role": "assistant", "content": [{"type": "tool-call", "toolName": "delete", "input": {"a": 1}}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "delete", "input": {"a": 1}}}]},
        {"type": "mcp_approval_request", "id": "1", "name": "delete", "arguments": '{"a": 1}'},
        {"type": "ai", "content": [BLOCK], "tool_calls": [BLOCK]},
        {"type": "ai", "content": [{"type": "non_standard", "value": BLOCK | {"type": "mcp_tool_use"}}]},
        {"type": "ai", "data": {"type": "ai", "content": "", "tool_calls": [BLOCK]}},
        {"lc": 1, "type": "constructor", "kwargs": {"type": "ai", "content": "", "tool_calls": [BLOCK]}},
        {"role": "assistant", "tool_calls": [{"name": "mcp_server:billing", "arguments": MCP}]},
    ],
)
def test_a_call_inside_a_frameworks_wrapper_is_read(message):
    assert [(each.name, each.arguments) for each in tool_calls(read_messages([message]))] == [("delete", {"a": 1})]


def test_langchains_copy_of_a_call_is_read_once_and_other_keys_are_no_calls():
    call = {"function": {"name": "delete", "arguments": "{}"}}
    plain = {"role": "assistant", "content": "hi", "tool_choice": "auto", "recall": 1, "toolbox": "a", "tool_use": None}
    inner = {"type": "ai", "additional_kwargs": {"tool_calls": [call]}}
    read = read_messages([plain, inner, inner | {"tool_calls": [{"name": "delete", "args": {}}]}])
    assert [each.name for each in tool_calls(read)] == ["delete", "delete"]


@pytest.mark.parametrize(
    "messages",
    [
        [],
        NEUTRAL[:2],
        NEUTRAL[3:],
        [*chat("read"), {"role": "tool", "name": "delete", "content": "done"}],
        [*chat("read"), {"role": "tool", "tool_call_id": "unseen", "content": "done"}],
        [*chat("read"), {"role": "assistant", "content": '<tool_call>{"name": "delete"}</tool_call>'}],
    ],
)
def test_messages_that_do_not_show_the_agents_side_leave_its_calls_unknown(messages):
    assert Details.unpacked(answer_of(Result("x", messages=messages)).details).tool_calls is None


@pytest.mark.slow
def test_damaged_messages_are_refused_or_read_into_a_form_that_reads_and_renders():
    draw, read = random.Random(0), 0
    for given in itertools.islice(itertools.cycle(FORMS.values()), 3000):
        try:
            text = Details.unpacked(answer_of(Result("x", messages=damaged(given, draw))).details).messages
        except CallError:
            continue
        transcript, read = json.loads(text or "[]"), read + 1
        assert len(tool_calls(read_messages(transcript))) == len(tool_calls(transcript))
        assert transcript_html(transcript, {}).count("<li") <= len(list(transcript_lines(transcript, {})))
    assert 1000 < read < 3000


def score(evaluator, expected, *calls):
    return evaluator.score(tool_calls(read_messages(chat(*calls))), expected)


def calls_are(expected, *calls, **settings):
    return score(ToolCalls(type="tool_calls", criterion="c", **settings), expected, *calls)


@pytest.mark.parametrize(
    ("expected", "made", "passing"),
    [
        ("ab", "ab", "includes in_order exact only"),
        ("ab", "ba", "includes only"),
        ("ab", "axb", "includes in_order"),
        ("ab", "a", "only"),
        ("aa", "a", "only"),
        ("a", "aa", "includes in_order"),
        ("", "a", "includes in_order"),
        ("", "", "includes in_order exact only"),
    ],
)
def test_each_kind_of_match(expected, made, passing):
    matches = ("includes", "in_order", "exact", "only")
    assert [match for match in matches if calls_are(list(expected), *made, match=match).passed] == passing.split()


@pytest.mark.parametrize(
    ("wanted", "passing"),
    [
        ({"b": {"c": 1.0, "d": 2}, "a": 1}, "exact subset ignore"),
        ({"b": {"c": 1}}, "subset ignore"),
        ({"a": True}, "ignore"),
        ({"e": None}, "ignore"),
    ],
)
def test_each_way_to_compare_arguments(wanted, passing):
    call, expected = ("f", {"a": 1, "b": {"c": 1, "d": 2}}), [{"name": "f", "kwargs": wanted}]
    ways = ("exact", "subset", "ignore")
    assert [way for way in ways if calls_are(expected, call, arguments=way).passed] == passing.split()


def test_a_loose_expectation_does_not_use_up_the_call_that_a_strict_one_needs():
    assert calls_are(["f", {"name": "f", "args": {"a": 1}}], ("f", {"a": 1}), ("f", {"a": 2})).passed


def test_a_failure_names_the_tool_and_the_call():
    wrong = calls_are([{"name": "f", "arguments": {"a": 1}}], "g", ("f", {"a": 2}))
    assert (wrong.code, wrong.text) == ("WRONG_ARGUMENTS f", "call 2: f has other arguments: a is 2, and should be 1")
    assert calls_are("f, g", "f").code == "TOOL_NOT_CALLED g"


def test_arguments_under_an_unknown_key_are_refused():
    assert "parameters" in ToolCalls(type="tool_calls", criterion="c").check_expected([{"name": "f", "parameters": {}}])


def test_arguments_beside_the_name_are_refused():
    assert "'amount'" in ToolCalls(type="tool_calls", criterion="c").check_expected([{"name": "f", "amount": 5}])


def test_a_star_in_a_forbidden_name_stands_for_any_text():
    forbidden = ForbiddenTools(type="forbidden_tools", criterion="c", tools="delete_*")
    assert [score(forbidden, None, name).passed for name in ("delete_user", "db.delete_all", "undelete_x")] == [0, 0, 1]


def test_order_and_forbidden_tools():
    order = ToolOrder(type="tool_order", criterion="c", call="b", after="a")
    assert [score(order, None, *made).passed for made in ("", "a", "ab", "b", "bab")] == [1, 1, 1, 0, 0]
    forbidden = ForbiddenTools(type="forbidden_tools", criterion="c", tools="b")
    assert [score(forbidden, None, *made).code for made in ("a", "ab")] == [None, "FORBIDDEN_TOOL b"]


@pytest.mark.parametrize("tools", ["refund, delete", "delete;refund", ["refund; delete"], ["Refund "]])
@pytest.mark.parametrize("called", ["refund", "REFUND", "functions.refund", "mcp__billing__refund"])
def test_a_tool_is_forbidden_however_it_is_written(tools, called):
    forbidden = ForbiddenTools(type="forbidden_tools", criterion="c", tools=tools)
    assert [score(forbidden, None, name).passed for name in (called, "check_refund", "refund.policy")] == [0, 1, 1]
    order = ToolOrder(type="tool_order", criterion="c", call="refund ", after="look_up")
    assert [score(order, None, *made).passed for made in ([called], ["look_up", called])] == [0, 1]


def test_names_that_could_never_match_are_refused():
    with pytest.raises(ValueError, match="as a list"):
        ForbiddenTools(type="forbidden_tools", criterion="c", tools="refund delete")
    with pytest.raises(ValueError, match="one tool"):
        ToolOrder(type="tool_order", criterion="c", call="refund, delete", after="look_up")


def test_the_page_keeps_the_call_at_fault_and_shows_text_as_text():
    page = transcript_html(read_messages(chat(*"a" * 50, "<b>", *"a" * 50)), {51: ["c: wrong"]}, most=12)
    assert '<li class="call at-fault"><span>call 51</span>' in page and "&lt;b&gt;()" in page
    assert page.count("<li") == 14 and "<details>" in page


def streamed(text, *, is_framed=True, **stream):
    headers = httpx.Headers({"transfer-encoding": "chunked"} if is_framed else {})
    return ReplyPaths(stream={"text_path": "t"} | stream).read(Reply(200, headers, text), "here").output


WHOLE = ': hello\r\ndata: {"t": "a\u2028"}\r\n\r\nevent: x\ndata: {"t":\ndata:  " b"}\n\ndata: [DONE]\n\n'


def test_a_stream_is_joined():
    assert streamed(WHOLE) == streamed(WHOLE.rstrip()) == "a\u2028 b"


def test_events_of_json_are_not_joined_as_they_are():
    with pytest.raises(CallError, match=r"set `stream\.text_path`"):
        streamed(WHOLE, text_path=None)
    assert streamed('data: {"t": 1}\n\n', text_path=None) == '{"t": 1}'


def test_a_stream_that_is_cut_anywhere_is_an_error():
    for cut in range(len(WHOLE.rstrip())):
        with pytest.raises(CallError):
            streamed(WHOLE[:cut], is_framed=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ('data: {"t": "a", "choices": []}\n\n', {}),
        ('data: {"t": "a"}\n\n', {"end": "bye"}),
        ('data: {"t": "a"}\n\nevent: error\ndata: down\n\ndata: [DONE]\n\n', {}),
        ('data: {"t": "a"}\n\ndata: {"error": {"message": "down"}}\n\ndata: [DONE]\n\n', {}),
        ('data: {"t": "a"}\n\nevent: bye\n\ndata: {"t": "b"}\n\n', {"end": "bye"}),
        ("data:x\n\n" * (limits.STREAM_EVENTS + 1), {}),
    ],
    ids=[
        "a provider's without its end",
        "without the declared end",
        "error event",
        "error object",
        "text after an end",
        "too long",
    ],
)
def test_a_stream_that_is_not_whole_is_an_error(text, settings):
    with pytest.raises(CallError):
        streamed(text, **settings)


def test_damaged_streams_give_text_or_a_call_error():
    draw, outcomes = random.Random(0), set()
    pieces = ["data:", " ", "\n", "\n\n", "\r", "event: ", "error", "[DONE]", '{"t":"a"}', '{"type":[]}', "[", "null"]
    for _ in range(2000):
        at = draw.randrange(len(WHOLE))
        try:
            outcomes.add(type(streamed(WHOLE[:at] + "".join(draw.choices(pieces, k=4)) + WHOLE[at:])))
        except CallError:
            outcomes.add(CallError)
    assert outcomes == {str, CallError}


def test_transcripts_are_searched_only_until_each_named_tool_is_called():
    order = ToolOrder(type="tool_order", criterion="ok", call="refund", after="verify")
    made = [[{"role": "assistant", "tool_calls": [{"name": name}]}] for name in ("verify", "refunds", "refund", "log")]
    jobs = [("null", "null", "null", "null", json.dumps(each)) for each in made]
    assert order.doubt(iter(jobs[:2])) is not None
    unread = iter(jobs)
    assert order.doubt(unread) is None
    assert list(unread) == jobs[3:]
