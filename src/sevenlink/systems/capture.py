"""Implements `capture: otel`, which takes a call's transcript and usage from its OpenTelemetry spans.

This module wraps the SDK's tracers, and adds no processor to any provider. So it also sees providers other than the
global one, and the application's own exporters get exactly what they would get without it.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from typing import Any

from sevenlink.calls.stage import CallError
from sevenlink.core.transcript import Result
from sevenlink.errors import ConfigError
from sevenlink.readers.traces.spans import DROPPED, MODEL, SCOPE, TOOL, Span
from sevenlink.readers.traces.transcripts import transcript
from sevenlink.readers.traces.tree import COST, INPUT_TOKENS, OUTPUT_TOKENS, Tree


@dataclass(eq=False)
class _Call:
    spans: dict[int, Any] = field(default_factory=dict)  # the SDK's spans, by id
    strays: list[Any] = field(default_factory=list)  # spans begun during the call whose owner is unknown
    is_sampled: bool = True


_current: ContextVar[_Call | None] = ContextVar("sevenlink_capture", default=None)
_open_calls: list[_Call] = []
_lock = threading.Lock()


def capturing(function: Callable[..., Any]) -> Callable[..., Result]:
    """Wrap a function so that it returns a `Result` with the transcript and usage from its OpenTelemetry spans.

    Raise a ConfigError if OpenTelemetry is not installed.
    """
    try:
        _watch_tracers()
    except ImportError:
        raise ConfigError("missing_extra", "capture: otel needs the `otel` extra: install sevenlink[otel]") from None
    return lambda *arguments: _captured(partial(function, *arguments))


def _captured(call: Callable[[], Any]) -> Result:
    """Make the call and return its `Result`. Messages and usage that it does not report are taken from its spans.

    Raise a CallError if a sampler dropped some of its spans, if their messages cannot be read, or if a model's or
    tool's span that began during the call cannot be tied to one case.
    """
    with _collecting() as collected:
        returned = call()
    result = returned if isinstance(returned, Result) else Result(returned)
    if not collected.is_sampled:
        raise CallError("bad_transcript", "a sampler dropped spans of this call. Set OTEL_TRACES_SAMPLER=always_on")
    if any(_span(stray).kind in (MODEL, TOOL) for stray in collected.strays):
        advice = "Start threads with contextvars.copy_context().run, or set concurrency.system to 1"
        raise CallError("bad_transcript", f"a span came from a thread that belongs to no one case. {advice}")
    tree = Tree(map(_span, collected.spans.values()))
    try:
        if (messages := result.messages) is None:
            messages = transcript(tree) if any(tree.kinds.values()) else []
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise CallError("bad_transcript", f"the messages in the call's spans cannot be read: {error}") from None
    usage: dict[str, Any] = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "cost": COST}
    found: dict[str, Any] = {name: tree.total(keys) for name, keys in usage.items() if getattr(result, name) is None}
    return replace(result, messages=messages, **found)


@contextmanager
def _collecting() -> Iterator[_Call]:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    with _lock:
        call = _Call()
        _open_calls.append(call)
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
            # Not `set_tracer_provider`, which works once: the application may yet set its own, on its first call.
            trace._TRACER_PROVIDER = TracerProvider(shutdown_on_exit=False)
    token = _current.set(call)
    try:
        yield call
    finally:
        _current.reset(token)
        with _lock:
            _open_calls.remove(call)


@cache
def _watch_tracers() -> None:
    from opentelemetry.sdk.trace import Tracer

    start_span = Tracer.start_span

    @wraps(start_span)
    def watched(*arguments: Any, **options: Any) -> Any:
        span = start_span(*arguments, **options)
        if _open_calls:
            _assign_span(span)
        return span

    Tracer.start_span = watched  # type: ignore[method-assign]


def _assign_span(span: Any) -> None:
    """Add a new span to the running call of the system that the span belongs to.

    The owner is the call that holds the span's parent, or else the call in the current context, or else the only
    running call. If several calls could be the owner, the span is added to the `strays` of each.

    A span that a sampler dropped is never added. If its parent or the context identifies the owner, the owner's
    `is_sampled` becomes false.
    """
    parent = getattr(getattr(span, "parent", None), "span_id", None)
    with _lock:
        owner = next((call for call in _open_calls if parent in call.spans), None) or _current.get()
        owners = [owner] if owner else _open_calls
        for call in owners:
            if not span.is_recording():
                call.is_sampled &= owner is None
            elif len(owners) == 1:
                call.spans[span.get_span_context().span_id] = span
            else:
                call.strays.append(span)


def _span(span: Any) -> Span:
    """Convert a span of the OpenTelemetry SDK into the `Span` that the trace readers use."""

    def plain(attributes: Any) -> dict[str, Any]:
        return {key: list(value) if isinstance(value, tuple) else value for key, value in (attributes or {}).items()}

    error = None if span.status.is_ok else span.status.description or ""
    events = [(event.name, plain(event.attributes)) for event in span.events]
    own, parent = str(span.context.span_id), span.parent and str(span.parent.span_id)
    times = span.start_time, span.end_time or time.time_ns()
    scope = getattr(span.instrumentation_scope, "name", None)
    attributes = plain(span.attributes) | {DROPPED: span.dropped_attributes, SCOPE: scope}
    return Span("", own, parent, span.name, *times, error, attributes, events, plain(span.resource.attributes))
