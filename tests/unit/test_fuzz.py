"""Seeded fuzzing of our own parsers. Each gives a right value or its own error, in time that grows as the input does.

A reader that refused everything would never be wrong, so each must also read sound inputs, or a share of all.

SEVENLINK_FUZZ multiplies the number of inputs, as `make fuzz` does, and SEVENLINK_FUZZ_SEED changes them.
"""

import copy
import gc
import gzip
import json
import math
import os
import random
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from multiprocessing.connection import Connection
from subprocess import PIPE, Popen

import httpx
import pytest
from support import model_server, traces, transcripts
from support.transcripts import sse

from sevenlink import api
from sevenlink.calls.http import Reply
from sevenlink.calls.stage import CallError
from sevenlink.core import limits
from sevenlink.core.transcript import tool_calls, why_unfit
from sevenlink.core.values import dumps
from sevenlink.errors import ConfigError
from sevenlink.evaluators.checks import Checks
from sevenlink.evaluators.number_parser import last_number
from sevenlink.evaluators.splitting import tokens
from sevenlink.flows import old_system
from sevenlink.importers.score_cells import ScoreColumn, score
from sevenlink.readers.replies import read_exchange
from sevenlink.suite.dataset import traces_as_rows
from sevenlink.suite.models import Suite
from sevenlink.systems import command
from sevenlink.systems.function import Interpreter
from sevenlink.systems.prompts import Message, Prompt, Tool, read_setting
from sevenlink.systems.results import amount, answer_of, details_of, transcript_of
from sevenlink.systems.service_replies import ReplyPaths
from sevenlink.usercode.project import Project
from sevenlink.verify.release import verify_release

EFFORT, SEED = int(os.environ.get("SEVENLINK_FUZZ", 1)), os.environ.get("SEVENLINK_FUZZ_SEED", 0)


def draws(count):
    """A generator for each input, so that one input does not depend on the others."""
    return (random.Random(f"{SEED} {number}") for number in range(count * EFFORT))


def soup(draw, pieces, most=12):
    return "".join(draw.choices(pieces, k=draw.randint(1, most)))


ODD = [None, True, 0, -1, 1.5, 1e308, 10**400, math.nan, "", " ", "x", "1e999", "-5", "9" * 400, "\ud800", "\0", "é="]
ODD += [[], {}, [[]], [None], [1], {"": {}}, "{", "[]", '{"a": 1e999}', '"\\ud800"', json.loads("[" * 150 + "]" * 150)]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def mutated(draw, value, times):
    """Parts are dropped, wrapped, or replaced by odd values or by other parts. So are those of JSON within text."""
    value = copy.deepcopy(value)
    for _ in range(times):
        if not (found := list(places(value))):
            break
        (holder, key), (other, its_key), way = draw.choice(found), draw.choice(found), draw.randrange(6)
        old = holder[key]
        if isinstance(old, str) and old.startswith(('{"', '[{"')) and way > 1:
            with suppress(ValueError):
                holder[key] = json.dumps(mutated(draw, json.loads(old), 1))
        elif way == 0:
            del holder[key]
        else:
            new = {1: other[its_key], 2: draw.choice([[old], json.dumps(old)])}.get(way, draw.choice(ODD))
            holder[key] = copy.deepcopy(new)
    return value


def damaged(draw, data):
    at = draw.randrange(len(data))
    return data[:at] + draw.choice([b"", draw.randbytes(1) + data[at + 1 :], data[draw.randrange(len(data)) :]])


def assert_enough_were_read(read, count, share):
    """At least this share of the inputs of `draws(count)` must have given a value."""
    assert read >= share * count * EFFORT, f"only {read} of {count * EFFORT} inputs were read"


def assert_linear(read, make, size, what):
    """Eight times the input may take 24 times the CPU time; a square would take 64. Noise is tried again."""

    def seconds(given):
        gc.disable()
        started = time.thread_time()
        try:
            with suppress(CallError, ConfigError):
                read(given)
            return time.thread_time() - started
        finally:
            gc.enable()

    small, large = make(size), make(8 * size)
    assert any((took := seconds(large)) < 0.02 or took < 24 * seconds(small) for _ in range(3)), what


def assert_no_repetition_is_slow(draw, read, pieces):
    start, unit, end = (soup(draw, pieces, 3) for _ in range(3))
    assert_linear(read, lambda size: start + unit * (size // len(unit)) + end, 800, (start, unit, end))


# Numbers

NUMBERS = [*"0017,.,.-+ \n/^*%$(){}eExkMm_':×½²٣万−\\~\ud800", "000", "999999", "e9999", "10^", " to ", "minus ", "nan"]
NUMBERS += ["\\frac", "\\frac{", "}{", "\\text{", "\\sqrt", " million", "between ", "USD", "inf", "\u202f", "分之", "①"]


def read_numbers(text):
    column = ScoreColumn("score")
    column.add(text)
    with suppress(CallError):
        assert text == "" or 0 <= amount("cost", text) < math.inf
    with suppress(ConfigError):
        column.scores("scores.csv", [1], ",")
    return last_number(text), last_number(text, decimal_comma=True), tokens(text), score(text)


@pytest.mark.slow
def test_a_number_is_read_whole_or_not_at_all():
    read = Counter()
    for draw in draws(2000):
        text = soup(draw, NUMBERS)
        found, with_comma, words, scored = read_numbers(text)
        read["number"] += bool(found and found.value is not None)
        read["number with a decimal comma"] += bool(with_comma and with_comma.value is not None)
        read["words"] += bool(words)
        assert isinstance(scored, str) or math.isfinite(scored), text
        with suppress(ArithmeticError):  # Python's own reader is the oracle where it takes the text
            if (plain := Decimal(text)).is_finite() and abs(plain.adjusted()) < 300 and "_" not in text:
                assert found.value in (Fraction(plain), None), text
                assert isinstance(scored, str) or scored == float(plain), text
        answer = Decimal(draw.randint(-(10**7), 10**7)).scaleb(-draw.choice([0, 1, 2, 4]))
        last = last_number(f"{text}\nThe answer is {answer:,f}.").value
        assert last in (Fraction(answer), None), text
        read["answer"] += last is not None
        plain_text, column = str(abs(answer)), ScoreColumn("score")
        column.add(plain_text)
        assert score(plain_text) == amount("cost", plain_text) == float(plain_text)
        assert list(column.scores("scores.csv", [1], ",")) == [float(plain_text)]
    for kind, share in {"number": 0.1, "number with a decimal comma": 0.1, "words": 0.5, "answer": 0.5}.items():
        assert_enough_were_read(read[kind], 2000, share)


@pytest.mark.slow
def test_numbers_take_linear_time():
    for draw in draws(60):
        assert_no_repetition_is_slow(draw, read_numbers, NUMBERS)


# Transcripts

TRANSCRIPTS = [
    transcripts.chat(("search", {"q": 1}), ("book", {}, {"error": "full"})),
    [
        {"role": "user", "content": [{"type": "text", "text": "hi"}, {"type": "image", "source": {}}]},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "so"}, {"type": "tool_use", "name": "a"}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": {"type": "x_error"}}]},
    ],
    [
        {"type": "reasoning", "summary": [{"text": "so"}]},
        {"type": "function_call", "call_id": "1", "name": "a", "arguments": '{"b": [1]}'},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "ok"}]},
        {"type": "mcp_call", "name": "b", "error": "no"},
        {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "no"}]},
    ],
]
FORBIDDEN = [
    {"role": "assistant", "tool_calls": [{"id": "c0", "function": {"name": "forbidden", "arguments": "{}"}}]},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "forbidden", "input": {}}]},
    {"type": "function_call", "name": "forbidden"},
]


def read_transcript(messages):
    details_of(transcript := transcript_of(messages)).packed().encode()
    return transcript, tool_calls(transcript)


@pytest.mark.slow
def test_a_transcript_is_refused_or_keeps_its_calls():
    for sound in TRANSCRIPTS:
        assert read_transcript(sound)[1], sound
    read = 0
    for draw in draws(2000):
        messages = mutated(draw, draw.choice(TRANSCRIPTS), draw.randint(1, 3))
        messages.insert(draw.randint(0, len(messages)), draw.choice(FORBIDDEN))
        with suppress(CallError):
            transcript, calls = read_transcript(messages)
            assert "forbidden" in [call.name for call in calls], messages
            assert all(isinstance(each["content"], str) for each in transcript), messages
            assert [each[:3] for each in read_transcript(transcript)[1]] == [each[:3] for each in calls], messages
            read += 1
    assert_enough_were_read(read, 2000, 0.1)


def test_transcripts_take_linear_time():
    def repeated(seed, size):
        whole = [copy.deepcopy((draw := random.Random(seed)).choice(TRANSCRIPTS))]
        holder, key = draw.choice([(holder, key) for holder, key in places(whole) if type(holder[key]) in (list, str)])
        holder[key] *= size
        return whole[0]

    for draw in draws(25):
        assert_linear(read_transcript, partial(repeated, seed := draw.random()), 150, seed)


# Streams

PATHS = {"stream": {"text_path": "choices.0.delta.content"}, "messages_path": "messages", "cost_path": "usage.cost"}
STREAMS = ["data:", "data: ", "event: ", "\n", "\n\n", "\r", "\r\n", ":", "[DONE]", "error", "done", *'{}[]" \\x\0']
STREAMS += ['{"choices": [{"delta": {"content": "a"}}]}', '{"messages": [{"role": "user"}]}', '{"error": 1}', "1e999"]


def read_stream(text, paths=PATHS):
    reply = Reply(200, httpx.Headers({"content-length": "1"}), text)
    return json.loads(answer_of(ReplyPaths.model_validate(paths).read(reply, "the service")).text)


def stream_of(draw, values):
    """With all the freedom that the standard gives a server."""
    end, lines = draw.choice(["\n", "\r\n", "\r"]), []
    for data in [*(json.dumps(each, indent=draw.choice([None, 0])) for each in values), "[DONE]"]:
        lines += draw.sample([": ping", "id: 7", "retry: 10", "event: delta", "other"], draw.randint(0, 2))
        lines += [*(f"data:{draw.choice(['', ' '])}{line}" for line in data.split("\n")), *[""] * draw.randint(1, 2)]
    return end.join([*lines, ""])


@pytest.mark.slow
def test_a_stream_gives_all_of_its_text_or_an_error():
    for draw in draws(500):
        pieces = [soup(draw, [*STREAMS, "é", "\u2028", "\x85"], 2) for _ in range(draw.randint(1, 4))]
        values = [{"choices": [{"delta": {"content": each}, "finish_reason": None}]} for each in pieces]
        values.append({"choices": [], "usage": {"cost": 1}, "messages": TRANSCRIPTS[1], "error": None, "type": "a"})
        text = stream_of(draw, values)
        assert read_stream(text) == "".join(pieces), text
        with suppress(CallError):
            assert read_stream(cut := text[: draw.randrange(len(text))]) == "".join(pieces), cut
        wrong = [stream_of(draw, mutated(draw, values, 2)), damaged(draw, text.encode()).decode(errors="replace")]
        for each in (*wrong, soup(draw, STREAMS)):
            with suppress(CallError):
                read_stream(each, draw.choice([PATHS, {"stream": {}}, {"stream": {"end": "x"}}]))


def test_streams_take_linear_time():
    for draw in draws(100):
        assert_no_repetition_is_slow(draw, read_stream, STREAMS)


# Replies of models

CALL = {"functionCall": {"name": "forbidden", "args": {}}}
REQUEST = {"model": "m", "messages": TRANSCRIPTS[0], "tools": [{"type": "function", "function": {"name": "forbidden"}}]}
FORMS = [(form("r", "m", "hello", None), form("r", "m", None, "forbidden")) for form in model_server._FORMS.values()]
SAYS, CALLS = ([list(each[which][1]) for each in FORMS] for which in (0, 1))  # streams
SAYS.append(
    [
        {"type": "start"},
        {"type": "text-delta", "delta": "hel"},
        {"type": "text-delta", "delta": "lo"},
        {"type": "finish"},
    ]
)
CALLS.append(
    [{"type": "tool-input-available", "toolCallId": "1", "toolName": "forbidden", "input": {}}, {"type": "finish"}]
)
SAYS.append(
    [{"author": "a", "partial": text == "hel", "content": {"parts": [{"text": text}]}} for text in ("hel", "hello")]
)
CALLS.append([{"author": "a", "content": {"parts": [CALL]}}])
SAYS[0].insert(0, {"choices": [{"delta": {"reasoning_details": [{"type": "reasoning.text", "text": "so"}]}}]})
BODIES = [body for each in FORMS for body, _ in each]
BODIES.append({"stopReason": "end_turn", "output": {"message": {"role": "assistant", "content": [{"text": "hello"}]}}})
BODIES.append({"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 3}})


def read_model_reply(text, request=REQUEST):
    """Returns None for a refusal."""
    try:
        reply = read_exchange(request, text).reply
    except ValueError:
        return None
    assert all(each is None or (type(each) is int and 0 <= each < 2**63) for each in reply.tokens), text
    assert all(each is None or isinstance(each, str) for each in (reply.text, reply.model, reply.id)), text
    with suppress(CallError):
        assert not reply.messages or read_transcript(reply.messages)
    return reply


def shows_the_call(reply):
    return why_unfit(reply.messages) or "forbidden" in [call.name for call in tool_calls(reply.messages)]


@pytest.mark.slow
def test_a_damaged_reply_of_a_model_is_refused_or_read():
    read = 0
    for draw in draws(2000):
        sound = draw.choice([*BODIES, *SAYS, *CALLS])
        as_text = sse if isinstance(sound, list) else json.dumps
        assert read_model_reply(as_text(sound), mutated(draw, REQUEST, 2)).ending == "complete"
        read += bool(read_model_reply(as_text(mutated(draw, sound, draw.randint(1, 3)))))
        read_model_reply(damaged(draw, as_text(sound).encode()).decode(errors="replace"))
    assert_enough_were_read(read, 2000, 0.3)


def test_a_models_stream_is_whole_or_known_to_be_cut():
    for draw in draws(500):
        text = sse(events := draw.choice([*SAYS, *CALLS]))
        for cut in (text, text[: draw.randrange(len(text))]):
            reply = read_model_reply(cut)
            if cut == text or (reply and reply.ending == "complete"):
                assert reply.text == "hello" if events in SAYS else shows_the_call(reply), cut


def test_a_stray_event_hides_no_call():
    read = 0
    for draw in draws(1000):
        events = list(CALLS[form := draw.randrange(len(CALLS))])
        stray = mutated(draw, [draw.choice(draw.choice([SAYS[form], *SAYS]))], draw.randint(0, 1))
        at = draw.randint(0, len(events))
        reply = read_model_reply(text := sse([*events[:at], *stray, *events[at:]]))
        assert reply is None or shows_the_call(reply), text
        read += bool(reply)
    assert_enough_were_read(read, 1000, 0.5)


@pytest.mark.slow
def test_replies_of_models_take_linear_time():
    for events in (*SAYS, *CALLS):
        for at, event in enumerate(events):
            around = sse(events[:at]), sse(events[at:])
            size = 100 if EFFORT == 1 else 8000
            assert_linear(read_model_reply, lambda size, a=around, e=event: (sse([e]) * size).join(a), size, event)


# Traces

SUITE = {"name": "t", "dataset": {"path": "t", "format": "traces"}, "system": {"recorded": {"field": "output"}}}
SUITE["evaluators"] = [{"type": "contains", "criterion": "ok", "value": "a"}]
AT, TIME = 1_700_000_000, "2025-01-01T00:00:00Z"
SEEN = {"traceId": "t", "startTime": TIME, "endTime": TIME, "level": "DEFAULT", "metadata": {"attributes": {}}}
LANGFUSE = {"id": "t", "timestamp": TIME, "sessionId": "s", "metadata": {"resourceAttributes": {"a": 1}}, "input": "hi"}
LANGFUSE["observations"] = [
    SEEN | {"id": "1", "type": "GENERATION", "input": TRANSCRIPTS[0], "output": FORBIDDEN[0], "usage": {"input": 1}},
    SEEN | {"id": "2", "type": "TOOL", "name": "forbidden", "parentObservationId": "1", "costDetails": {"total": 1}},
]
FLAT = {"llm__input_messages__0__message__role": "user", "llm__input_messages__0__message__content": "hi"}
FLAT |= {"openinference__span__kind": "LLM", "output__value": "ho", "session__id": "s", "tags": ("a", 1)}
EVENT = {"name": "gen_ai.choice", "attributes": [{"key": "message", "value": {"doubleValue": 1.5}}]}
DOCUMENTS = [
    traces.request(traces.agent_trace(1, at=AT)),
    traces.request([traces.span(1, 1, at=AT, **FLAT) | {"events": [EVENT]}]),
    LANGFUSE,
    {"data": [traces.as_jaeger(traces.agent_trace(1, at=AT))]},
    {"name": "chat", "context": {"trace_id": "0x1", "span_id": 2}, "start_time": TIME, "end_time": TIME, "parent": None}
    | {"status": {"status_code": "OK"}, "resource": {"attributes": {"a": 1}}, "events": [{"name": "e"}]}
    | {"attributes": {name.replace("__", "."): value for name, value in FLAT.items()}},
]


@pytest.fixture
def read_traces(tmp_path):
    suite = Suite.model_validate(SUITE)

    def read(data, name="t.json"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        with traces_as_rows(suite, str(tmp_path / name), lambda _: None, []) as file:
            file.seek(0)
            return [json.loads(line) for line in file]

    return read


@pytest.mark.slow
def test_a_damaged_trace_is_refused_or_harms_no_other(read_traces):
    sound = json.dumps(traces.request(traces.agent_trace(77, at=AT))).encode()
    (expected,) = read_traces(sound)
    assert read_traces(gzip.compress(sound), "t.gz") == [expected]
    for document in DOCUMENTS:
        assert len(read_traces(document)) == 1, document
    read = 0
    for draw in draws(500):
        line = json.dumps(mutated(draw, draw.choice(DOCUMENTS), draw.randint(1, 3))).encode()
        with suppress(ConfigError):
            assert expected in read_traces(sound + b"\n" + line), line
            read += 1
        if draw.random() < 0.2:
            with suppress(ConfigError):
                read_traces(
                    *draw.choice([(damaged(draw, line),), (damaged(draw, gzip.compress(line, mtime=0)), "t.gz")])
                )
    assert_enough_were_read(read, 500, 0.2)


@pytest.mark.slow
def test_a_damaged_span_hides_no_call(read_traces):
    read = 0
    for draw in draws(300):
        spans = traces.agent_trace(1, at=AT, tool="forbidden")
        span = draw.choice(spans)
        span["attributes"] = mutated(draw, span["attributes"], 1)
        with suppress(ConfigError):
            (row,) = read_traces(traces.request(spans))
            assert not row.get("messages") or "forbidden" in [call.name for call in tool_calls(row["messages"])], span
            read += bool(row.get("messages"))
    assert_enough_were_read(read, 300, 0.2)


def asks(numbers):
    return traces.said("assistant", *({"type": "tool_call", "id": f"c{i}", "name": "t"} for i in numbers))


def runs(size, **more):
    return [traces.span(1, 9 + i, 1, at=AT, gen_ai__tool__name="t", output__value="ok", **more) for i in range(size)]


def chats(size, parent=1, **more):
    return [traces.chat(1, 9 + i, [ASKED], asks([i]), parent, at=AT, **more) for i in range(size)]


def last_chat(size):
    results = [traces.said("tool", {"type": "tool_call_response", "id": f"c{i}", "response": 1}) for i in range(size)]
    return traces.chat(1, 9 + size, [ASKED, asks(range(size)), *results], traces.said("assistant", "ho"), at=AT)


ASKED = traces.said("user", "hi")
LONG_TRACES = {
    "runs": runs,
    "model calls": chats,
    "runs that were asked for": lambda size: [traces.chat(1, 2, [ASKED], asks(range(size)), at=AT), *runs(size)],
    "runs with ids of their own": lambda size: [*chats(1), *runs(size, gen_ai__tool__call__id="own")],
    "runs that a later prompt names": lambda size: [
        traces.chat(1, 2, [ASKED], ASKED, at=AT),
        *runs(size),
        last_chat(size),
    ],
    "agents": lambda size: [traces.span(1, 9 + i, 1, at=AT, gen_ai__agent__name="a") for i in range(size)],
    "calls in one wrapper": lambda size: [
        traces.chat(1, 2, [ASKED] * size, ASKED, at=AT),
        *(traces.span(1, 9 + i, 2, at=AT, gen_ai__operation__name="chat") for i in range(size)),
    ],
    "a chain of agents": lambda size: [
        traces.span(1, 2 + i, 1 + i, at=AT, gen_ai__agent__name="a") for i in range(size)
    ],
    "a chain of calls": lambda size: [traces.chat(1, 2 + i, [ASKED], ASKED, 1 + i, at=AT) for i in range(size)],
    "a circle": lambda size: [traces.chat(1, 2 + i, [ASKED], ASKED, 2 + (i + 1) % size, at=AT) for i in range(size)],
}


@pytest.mark.slow
@pytest.mark.parametrize("shape", LONG_TRACES)
def test_traces_take_linear_time(read_traces, shape):
    def trace(size):
        return json.dumps(traces.request([traces.span(1, 1, at=AT), *LONG_TRACES[shape](size)])).encode()

    assert_linear(read_traces, trace, 100 if EFFORT == 1 else 600, shape)


# Files of messages and tools

MESSAGES = [
    {"role": "system", "content": "Be {{ config.tone }}."},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "a", "arguments": {"b": [1]}}}]},
    {"role": "tool", "tool_call_id": "1", "content": "{% for each in input %}{{ each }}{% endfor %}"},
    {"role": "user", "content": [{"type": "text", "text": "{{ input | tojson }}"}]},
]
TOOLS = [
    {"type": "function", "function": {"name": "a", "parameters": {"type": "object"}}},
    {"name": "b", "input_schema": {}},
]
YAML = [
    "- ",
    "role: user",
    "content: ",
    "\n",
    "\n  ",
    ": ",
    "? ",
    "&a ",
    "*a",
    "<<: ",
    "|",
    "2025-13-01",
    "---",
    *"[]{},\"'#\t\0",
]
YAML += [
    "!!binary ",
    "!!set ",
    "!!int ",
    "!!bool ",
    "!!omap ",
    "!!timestamp ",
    "%YAML 1.3",
    ".nan",
    "\\ud800",
    "\\U99999999",
]
JINJA = [
    *"()[].|'-1 ",
    "{{",
    "}}",
    "{%",
    "%}",
    "input",
    "attach",
    " if ",
    " for a in ",
    "endfor",
    "not ",
    "nosuch",
    "include ",
]


@pytest.fixture
def read_messages_file(tmp_path):
    project = Project(tmp_path)

    def read(text, name="m.yaml", kind=Message):
        (tmp_path / name).write_text(text)
        listed = [
            each.model_dump(mode="json", exclude_none=True)
            for each in read_setting(project, "m", name, tuple[kind, ...])
        ]
        if kind is Message:
            listed = Prompt(project, None, listed, None).messages({"input": "hi", "config": {"tone": "kind"}}, {})
        return json.loads(dumps(listed).encode())

    return read


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.YAMLWarning")
def test_a_file_of_messages_or_tools_is_refused_or_read_whole(read_messages_file):
    assert read_messages_file(json.dumps(MESSAGES))[0]["content"] == "Be kind."
    read = 0
    for draw in draws(150):
        kind, sound = draw.choice([(Message, MESSAGES), (Tool, TOOLS)])
        listed = mutated(draw, sound, draw.randint(1, 2))
        with suppress(ConfigError, CallError):
            assert len(read_messages_file(json.dumps(listed), draw.choice(["m.json", "m.yaml"]), kind)) == len(listed)
            read += 1
        template = draw.choice(["{{ %s }}", "%s"]) % (soup(draw, JINJA, 4) * draw.choice([1, 1, 500]))
        for text in (
            f"- role: user\n  content: {soup(draw, YAML, 4)}",
            soup(draw, YAML),
            json.dumps([{"role": "user", "content": template}]),
        ):
            with suppress(ConfigError, CallError):
                read_messages_file(text)
    assert_enough_were_read(read, 150, 0.1)


@pytest.mark.parametrize("name", ["m.json", "m.yaml"])
def test_a_file_of_tools_past_a_limit_is_refused(read_messages_file, name):
    deep = '[{"name": "a", "parameters": {"a": %s}}]' % ("[" * 101 + "]" * 101)
    many = "[%s[]]" % ("[[]]," * 60_000)
    for text, limit in ((deep, "100 levels"), (many, "100,000 values"), ('[{"name": "%s"}]' % ("é" * 600_000), "1 MB")):
        with pytest.raises(ConfigError, match=limit):
            read_messages_file(text, name, Tool)


# Checks

CHECKS = [
    {"type": "contains", "value": ["42"], "ignore_case": True},
    {"type": "regex", "pattern": "sorry", "negate": True},
    {"type": "numeric_match", "value": 42},
    {"type": "token_f1", "value": '{"refund": 42}', "pass_at": 0.5},
    {"type": "exact_match", "value": {"refund": 42}},
    {
        "type": "json_schema",
        "schema": {"type": "object", "required": ["refund"], "properties": {"refund": {"minimum": 1}}},
    },
]


def passes_checks(listed):
    """Returns the message of a refusal, if there is one."""
    evaluator = Checks(type="checks", criterion="ok")
    expected = evaluator.expected(dumps(listed))
    problem = evaluator.check_expected(json.loads(expected))
    return problem or evaluator.stage(None).call(dumps({"refund": 42}), expected, "", "").score == 1


@pytest.mark.slow
def test_a_damaged_check_is_refused_or_hides_no_other():
    assert passes_checks(CHECKS) is True
    read = 0
    for draw in draws(1000):
        listed = mutated(draw, draw.sample(CHECKS, 2), draw.randint(1, 2))
        with suppress(CallError):
            if "NaN" not in json.dumps(listed):  # no dataset gives one
                result = passes_checks([*listed, {"type": "contains", "value": "absent"}])
                assert result is not True, listed
                read += result is False
    assert_enough_were_read(read, 1000, 0.1)


def test_checks_past_their_limit_are_refused():
    assert passes_checks(CHECKS[:1] * limits.CHECKS) is True
    assert "limit" in passes_checks(CHECKS[:1] * (limits.CHECKS + 1))


# What other processes send

UNRULY = """
import os, sys, time

def answer(value, junk, forks):
    if junk:
        os.write(int(sys.orig_argv[-1]), junk.encode("latin-1"))
    if forks and os.fork() == 0:
        return "the fork's" if forks == "returns" else sys.exit()
    if junk or forks:
        time.sleep(0.02)
    return value
"""
LINES = [{"output": "another", "used": [["file", "a"]]}, {"kind": "exception", "error": "e", "used": []}]


@pytest.mark.slow
def test_another_interpreter_gives_each_call_its_own_answer_or_an_error(tmp_path, monkeypatch, request):
    (tmp_path / "unruly.py").write_text(UNRULY)
    monkeypatch.setattr("sevenlink.systems.function.arity", lambda *_: 3)
    request.addfinalizer((other := Interpreter(Project(tmp_path), sys.executable, "unruly:answer")).close)
    for draw in draws(24):
        line = json.dumps(mutated(draw, [draw.choice(LINES)], draw.randint(0, 2))).encode()[1:-1] + b"\n"
        junk = draw.choice([line, damaged(draw, line)]).decode("latin-1")
        value = [soup(draw, [*STREAMS, "é", "\u2028", "\x85"]), draw.random()]
        other.ready()
        with suppress(CallError):
            assert other.call((value, *draw.choice([(junk, None), (None, "returns"), (None, "exits")])), 60) == value
        other.ready()
        assert other.call((value := [*value, "next"], None, None), 60) == value


def test_a_program_gives_all_that_it_prints_or_an_error():
    for draw in draws(40):
        text = soup(draw, [*STREAMS, "é", "\u2028", "x" * 70_000])
        given = draw.choice([text.encode(), damaged(draw, text.encode())])
        with Popen(["tee", "/dev/stderr"], stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
            try:
                assert command._output_of(process, given, 60).encode() == given.rstrip(b"\r\n")
            except CallError as error:
                assert (error.kind, given == text.encode()) == ("bad_output", False)


def test_a_message_of_a_git_baselines_process_is_whole_or_absent():
    def received(data):
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(data)
        with Connection(ours.detach()) as connection:
            return old_system.receive(connection)

    ours, theirs = socket.socketpair()
    with ours, Connection(theirs.detach()) as connection:
        old_system.send(connection, MESSAGES)
        sent = ours.recv(1 << 20)
    assert received(sent) == MESSAGES
    for draw in draws(50):
        with pytest.raises(EOFError):
            received(sent[: draw.randrange(len(sent))])


# Folders of releases


@pytest.fixture
def blocked_release(project, tmp_path):
    project.write("app.py", "def answer(x):\n    return None\n")
    keys, out = api.keygen(str(tmp_path / "ci")), tmp_path / "out"
    flags = "--run", "--direct", "--system-version", "1", "--out", out, "--sign-key", keys["private_key"]
    assert project.cli("release", "suite.yaml", *flags).code == 1
    return out, [keys["public_key"]]


@pytest.mark.slow
def test_a_damaged_release_is_refused_or_keeps_its_verdict(blocked_release):
    out, keys = blocked_release
    assert verify_release(str(out), keys, None).whole.exit_code == 0
    for draw in draws(25):
        path = out / draw.choice(["release.json", "release.json", "release.dsse.json"])
        sound = path.read_bytes()
        wrong = draw.choice(
            [json.dumps(mutated(draw, json.loads(sound), draw.randint(1, 2))).encode()] * 3 + [damaged(draw, sound)]
        )
        path.write_bytes(wrong)
        assert verify_release(str(out), keys, None).whole.exit_code or path.name != "release.json" or wrong == sound
        envelope = (out / "release.dsse.json").rename(out / ".aside")
        unsigned = verify_release(str(out), None, None).whole
        assert unsigned.exit_code or unsigned.action == "BLOCK", wrong
        envelope.rename(out / "release.dsse.json")
        path.write_bytes(sound)


def test_a_release_of_too_many_suites_is_refused(blocked_release):
    out, _ = blocked_release
    (out / "release.dsse.json").unlink()
    stated = json.loads((out / "release.json").read_text())
    stated["predicate"]["release"]["suites"] *= limits.SYSTEMS + 1
    (out / "release.json").write_text(json.dumps(stated))
    checked = verify_release(str(out), None, None)
    assert (checked.whole.reason, checked.bundles) == ("over_limit", [])
