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
import time
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial

import httpx
import pytest
from support import traces, transcripts

from sevenlink.calls.http import Reply
from sevenlink.calls.stage import CallError
from sevenlink.core.transcript import tool_calls
from sevenlink.errors import ConfigError
from sevenlink.evaluators.numeric import last_number
from sevenlink.evaluators.text import tokens
from sevenlink.importers.criteria import ScoreColumn, score
from sevenlink.suite.models import Suite
from sevenlink.suite.traces import traces_as_rows
from sevenlink.systems.results import amount, answer_of, details_of, transcript_of
from sevenlink.systems.service_replies import ReplyPaths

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
]


@pytest.fixture
def read_traces(tmp_path):
    suite = Suite.model_validate(SUITE)

    def read(data, name="t.json"):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
        with traces_as_rows(suite, str(tmp_path / name), lambda _: None) as file:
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
