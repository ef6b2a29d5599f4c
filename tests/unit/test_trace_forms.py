"""Exports of Jaeger, the OpenTelemetry SDK and Langfuse, and traces that may not be whole."""

import json
import re

import pytest
from support.producers import calls_in, recordings
from support.traces import agent_trace, as_jaeger, chat, request, said, span

from sevenlink.readers.traces import trace_rows


def read(path):
    return list(trace_rows(str(path), since_s=None, sample=None, seed=0, warn=lambda _: None))


@pytest.fixture
def rows(tmp_path):
    def of(*documents, indent=None):
        (tmp_path / "t.json").write_text("\n".join(json.dumps(each, indent=indent) for each in documents))
        return read(tmp_path / "t.json")

    return of


def test_the_console_exporters_spans_are_read(rows):
    (row,) = rows(*recordings()["OpenInference"]["OpenAI SDK"]["function"], indent=4)
    assert (row["output"], calls_in(row["messages"]), row["input_tokens"]) == ("All done.", ["issue_refund"], 20)


def test_jaegers_download_gives_the_same_case_as_otlp(rows):
    spans = agent_trace(1, at=1e9)
    assert rows({"data": [as_jaeger(spans)]}) == rows(request(spans))


def observations(number):
    common = {"traceId": f"t{number}", "userId": "u", "environment": "production", "metadata": {"lang": "de"}}
    common["endTime"] = f"2026-01-01T00:0{number}:09Z"
    steps = [
        {"id": "root", "type": "AGENT", "input": "Go", "output": "Done"},
        {"id": "reply", "type": "GENERATION", "output": "Done", "usageDetails": {"input": 5, "output": 2, "total": 9}},
        {"id": "tool", "type": "TOOL", "name": "refund"},
    ]
    return [
        common | step | {"startTime": f"2026-01-01T00:0{number}:0{at}Z", "parentObservationId": "root" if at else None}
        for at, step in enumerate(steps)
    ]


def test_langfuses_rows_and_its_bucket_export_keep_their_metadata_and_thinking_tokens(rows):
    snake = [{re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in each.items()} for each in observations(1)]
    (row,) = rows(*snake)
    assert [row] == rows({"data": observations(1), "meta": {}})
    assert (calls_in(row["messages"]), row["output_tokens"]) == (["refund"], 4)
    assert {"user.id": "u", "environment": "production", "lang": "de"}.items() <= row["metadata"].items()


def test_a_trace_that_a_page_cuts_is_missing_until_the_next_page_is_there(rows):
    page = {"data": [*observations(1), *observations(2)[:2]], "meta": {"cursor": "next"}}
    assert [calls_in(row["messages"]) for row in rows(page)] == [["refund"], None]
    assert [calls_in(row["messages"]) for row in rows(page, {"data": observations(2)[2:]})] == [["refund"]] * 2


def numbered(page, of, *traces):
    return {"data": [each for n in traces for each in observations(n)], "meta": {"page": page, "total_pages": of}}


def linked(cursor, *traces):
    return {"data": [each for n in traces for each in observations(n)], "meta": {"cursor": cursor}}


@pytest.mark.parametrize(
    ("saved", "since_s", "is_absent"),
    [
        ({"a": numbered(1, 2, 2), "b": numbered(2, 2, 1), "copy": numbered(1, 2, 2)}, None, False),
        ({"a": numbered(1, 3, 3), "c": numbered(3, 3, 1)}, None, True),
        ({"b": numbered(2, 2, 1)}, None, True),
        ({"a": numbered(1, 2, 2), "b": numbered(2, 2, 1), "today": numbered(1, 2, 3)}, None, True),
        ({"a": [linked("x", 2)]}, None, True),
        ({"a": [linked("x", 2), linked(None)]}, None, False),
        ({"mon/a": linked(None, 1), "tue/a": linked("x", 2)}, None, True),
        ({"a": linked("x", 5, 1)}, 200, False),  # the rest is older than `since`
        ({"a": linked("x", 1, 5)}, 200, True),
        ({"a": linked("x", 5, 4)}, 200, True),
    ],
)
def test_an_absent_page_is_found(tmp_path, monkeypatch, saved, since_s, is_absent):
    monkeypatch.setattr("time.time", lambda: 1_767_225_960)  # at 00:06 on the traces' day
    for name, page in saved.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(json.dumps(page))
    found = []
    options = {"since_s": since_s, "sample": None, "seed": 0, "warn": print}
    assert list(trace_rows(str(tmp_path), on_absent_page=lambda: found.append(1), **options))
    assert bool(found) == is_absent


def test_a_trace_that_tempo_calls_partial_may_lack_a_call(rows):
    whole = {"trace": request(agent_trace(1))}
    assert [calls_in(rows(each)[0]["messages"]) for each in (whole, whole | {"status": "PARTIAL"})] == [
        ["look_up"],
        None,
    ]


def test_langfuses_tokens_may_be_text_or_have_a_point(rows):
    root, reply, _ = observations(1)
    (row,) = rows(root, reply | {"usageDetails": {"input": "5", "input_cached": 3.0, "output": 2, "total": "12"}})
    assert (row["input_tokens"], row["output_tokens"]) == (8, 4)


@pytest.mark.parametrize(("fields", "calls"), [({}, None), ({"kind": 2}, ["look_up"]), ({"flags": 768}, ["look_up"])])
def test_a_missing_parent_leaves_the_calls_unknown_unless_it_is_another_services(rows, fields, calls):
    root, *others = agent_trace(1)
    (row,) = rows(request([root | {"parentSpanId": "f" * 16} | fields, *others]))
    assert (row["output"], calls_in(row["messages"])) == ("It has shipped.", calls)


@pytest.mark.parametrize(
    ("name", "attributes", "calls"),
    [
        ("refund", {"mlflow__spanType": '"TOOL"'}, None),
        ("tools/call refund", {}, None),
        ("request", {"mcp__method__name": "tools/call"}, None),
        ("tools/call look_up", {"mcp__method__name": "tools/call"}, ["look_up"]),
        ("tools/list", {"mcp__method__name": "tools/list"}, ["look_up"]),
    ],
)
def test_a_tools_span_in_an_unknown_form_must_be_of_a_shown_call(rows, name, attributes, calls):
    (row,) = rows(request([*agent_trace(1), span(1, 9, 1, name=name, **attributes)]))
    assert calls_in(row["messages"]) == calls


def test_a_reply_whose_call_was_not_recorded_still_gives_the_output(rows):
    reply = said("assistant", "Found it.") | {"finish_reason": "tool_call"}
    (row,) = rows(
        request([chat(1, 1, [said("user", "Go")], reply, None, gen_ai__response__finish_reasons="tool_call")])
    )
    assert (row["output"], calls_in(row["messages"])) == ("Found it.", None)


@pytest.mark.parametrize(
    ("file", "calls", "tokens"),
    [
        ("langfuse_agno-2025-06-11", ["duckduckgo_search"], (826, 245)),
        ("langfuse_koog-2025-08-26", ["HelloTool", "ByeTool"], (215, 125)),
        ("langfuse_langgraph-js-2025-10-30", ["get_weather"], (321, 123)),
        ("langfuse_vertex-ai-2025-08-01", [], (5, 2018)),
        ("jaeger_helm", ["helm_list_releases"], (3776, 130)),
        ("anyagent_openai", ["get_current_time", "write_file"], (1020, 76)),
    ],
)
def test_public_traces_of_other_producers(public_data, file, calls, tokens):
    (row,) = read(public_data / "reported" / f"{file}.json")
    assert (calls_in(row["messages"]), (row["input_tokens"], row["output_tokens"])) == (calls, tokens)
