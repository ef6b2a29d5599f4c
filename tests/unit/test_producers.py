"""What real SDKs, frameworks and tracers recorded against a loopback server. tests/producers makes the recordings."""

import json
import os
import random
from pathlib import Path

import pytest
from support.producers import CALLED, TRACERS, calls_in_spans, calls_seen, recordings

from sevenlink.readers.traces.cases import as_case
from sevenlink.readers.traces.formats import sdk_span
from sevenlink.readers.traces.spans import parsed

SOURCES = ("messages", "model calls", *TRACERS)
APPS = ("OpenAI SDK", "Anthropic SDK", "Google SDK", "LangGraph", "pydantic-ai", "OpenAI Agents SDK")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("app", APPS)
def test_the_calls_are_right_or_the_case_is_missing(source, app):
    for kind, called in CALLED.items():
        assert calls_seen(source, recordings()[source][app][kind]) in (called, None), kind


@pytest.mark.parametrize("tracer", TRACERS)
def test_every_trace_has_its_answer(tracer):
    for app in APPS:
        for kind, spans in recordings()[tracer][app].items():
            output = as_case(list(map(sdk_span, spans)), 0)[0].get("output")
            has_parts_as_text = (tracer, app, kind) == ("OpenLLMetry", "Google SDK", "mcp")
            assert output.endswith("All done.") if has_parts_as_text else output == "All done.", (app, kind)


@pytest.mark.parametrize("tracer", TRACERS)
def test_an_export_that_does_not_name_its_tracer_gives_no_false_pass(tracer):
    for app in APPS:
        for kind, spans in recordings()[tracer][app].items():
            unnamed = [span | {"instrumentation_scope": None} for span in spans]
            assert calls_seen(tracer, unnamed) in (CALLED[kind], None), (app, kind)


@pytest.mark.parametrize("app", ["OpenAI SDK", "OpenAI Agents SDK", "pydantic-ai"])
def test_an_app_can_vouch_that_it_has_no_untraced_tools(app):
    vouched = {"resource": {"attributes": {"sevenlink.untraced_tools": "none"}}}
    traces = {
        kind: [span | vouched for span in recordings()["OpenLLMetry"][app][kind]] for kind in ("function", "none")
    }
    assert {kind: calls_seen("OpenLLMetry", traces[kind]) for kind in traces} == {kind: CALLED[kind] for kind in traces}


def cell(source, app):
    missing = [kind for kind in CALLED if calls_seen(source, recordings()[source][app][kind]) is None]
    return "all missing" if len(missing) == len(CALLED) else f"{', '.join(missing)} missing" if missing else "right"


def test_the_docs_have_the_table():
    rows = [f"| {app} | {' | '.join(cell(source, app) for source in SOURCES)} |" for app in APPS]
    table = "\n".join(rows).replace("mcp", "MCP")
    assert table in (Path(__file__).parents[2] / "docs/reference/transcripts.md").read_text(), table


def without_one(value):
    """Yield the value without each one of its items in turn. An item is an element of a list, at any depth."""
    if isinstance(value, list):
        for at, each in enumerate(value):
            yield value[:at] + value[at + 1 :]
            yield from ([*value[:at], less, *value[at + 1 :]] for less in without_one(each))
    elif isinstance(value, dict):
        yield from (value | {key: less} for key, each in value.items() for less in without_one(each))


def deletions(spans):
    """Yield a description and the spans, for each way to delete one span, attribute or item."""
    for at, span in enumerate(spans):
        others = spans[:at] + spans[at + 1 :]
        yield f"the span {span.name}", others
        for key, value in span.attributes.items():
            rest = {name: each for name, each in span.attributes.items() if name != key}
            if not key.startswith("otel."):  # the reader's own notes
                yield f"{key} of {span.name}", [*others, span._replace(attributes=rest)]
            for less in without_one(parsed(value)):
                changed = rest | {key: json.dumps(less) if isinstance(value, str) else less}
                yield f"an item in {key} of {span.name}", [*others, span._replace(attributes=changed)]


def has_a_sign(spans):
    """Return whether the text of a trace still holds the call's id or its arguments, or a finish reason for it."""
    text = json.dumps([span.attributes for span in spans]).replace("\\", "").replace(" ", "")
    signs = ("call_1", "fc_1", "toolu_1", "ws_1", "mcp_1", '"order":7', '"refunds"', '"tool_call"]', '"tool_use"')
    return any(sign in text for sign in signs)


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_forbidden_call_never_passes_while_a_sign_of_it_remains(tracer):
    draw, passed, tried = random.Random(0), [], 0
    most = None if "SEVENLINK_RECORDINGS" in os.environ else 40  # `make test-producers` tries every deletion
    for app in APPS:
        for kind in ("function", "hosted", "mcp"):
            ways = list(deletions(list(map(sdk_span, recordings()[tracer][app][kind]))))
            for what, spans in draw.sample(ways, min(most or len(ways), len(ways))):
                if spans and has_a_sign(spans):
                    tried += 1
                    seen = calls_in_spans(spans)
                    if seen is not None and CALLED[kind][0] not in seen:
                        passed.append(f"{app}, {kind}: without {what}")
    assert (passed, tried > 100) == ([], True)
