"""The recordings of tests/producers, and what becomes of each under `forbidden_tools`."""

import gzip
import json
import os
from functools import cache
from pathlib import Path

from sevenlink import Result
from sevenlink.calls.stage import Details
from sevenlink.core.transcript import tool_calls
from sevenlink.readers.replies import join_exchanges, read_exchange
from sevenlink.readers.traces.cases import as_case
from sevenlink.readers.traces.formats import sdk_span
from sevenlink.systems.results import answer_of

KEPT = Path(__file__).parents[1] / "fixtures" / "producers.json.gz"
TRACERS = ("OpenInference", "OpenLLMetry", "Langfuse")
CALLED = {"function": ["issue_refund"], "hosted": ["web_search"], "mcp": ["issue_refund"], "none": []}


@cache
def recordings():
    """Return {source: {app: {kind of call: recording}}}. `make test-producers` names fresh ones."""
    return json.loads(gzip.decompress(Path(os.environ.get("SEVENLINK_RECORDINGS", KEPT)).read_bytes()))["recordings"]


def calls_in(messages):
    """Return the names of the calls that tool evaluators see, or None if the case is missing for them."""
    details = Details.unpacked(answer_of(Result("x", messages=messages)).details)
    return None if details.tool_calls is None else [call.name for call in tool_calls(json.loads(details.messages))]


def calls_in_spans(spans):
    return calls_in(as_case(spans, 0)[0].get("messages"))


def calls_seen(source, recording):
    if source == "messages":
        return calls_in(recording)
    if source == "model calls":
        return calls_in(join_exchanges(read_exchange(*each) for each in recording))
    return calls_in_spans(list(map(sdk_span, recording)))
