"""Runs each app under each tracer against the loopback server, and saves what they record.

Usage: python record.py FILE.json.gz, in an environment with requirements.txt. Each tracer gets a process of its own.
"""

import gzip
import json
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module, metadata
from pathlib import Path

import model_server
from apps import APPS

KINDS = ("function", "hosted", "mcp", "none")
OPENINFERENCE = {
    "OpenAI SDK": "openinference.instrumentation.openai:OpenAIInstrumentor",
    "Anthropic SDK": "openinference.instrumentation.anthropic:AnthropicInstrumentor",
    "Google SDK": "openinference.instrumentation.google_genai:GoogleGenAIInstrumentor",
    "LangGraph": "openinference.instrumentation.langchain:LangChainInstrumentor",
    "OpenAI Agents SDK": "openinference.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
}
OPENLLMETRY = {
    "OpenAI SDK": "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    "Anthropic SDK": "opentelemetry.instrumentation.anthropic:AnthropicInstrumentor",
    "Google SDK": "opentelemetry.instrumentation.google_generativeai:GoogleGenerativeAiInstrumentor",
    "LangGraph": "opentelemetry.instrumentation.langchain:LangchainInstrumentor",
    "pydantic-ai": "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    "OpenAI Agents SDK": "opentelemetry.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
}
# Langfuse has integrations of its own for the other three apps.
LANGFUSE = {app: OPENINFERENCE[app] for app in ("Google SDK", "OpenAI Agents SDK")}
LANGFUSE["Anthropic SDK"] = OPENLLMETRY["Anthropic SDK"]
TRACERS = {"OpenInference": OPENINFERENCE, "OpenLLMetry": OPENLLMETRY, "Langfuse": LANGFUSE}
QUIET = {"DO_NOT_TRACK": "1", "LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
QUIET |= {"TRACELOOP_TELEMETRY": "false", "PYDANTIC_AI_NO_BANNER": "1"}


def record(tracer):
    """Return {source: {app: {kind: recording}}} for one tracer."""
    os.environ.update(QUIET)
    import agents
    import pydantic_ai
    from opentelemetry import trace
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    server, exporter, provider = model_server.start(), InMemorySpanExporter(), TracerProvider(resource=Resource({}))
    url = f"http://127.0.0.1:{server.server_port}"
    trace.set_tracer_provider(provider)
    if tracer == "OpenInference":
        from openinference.instrumentation.pydantic_ai import OpenInferenceSpanProcessor

        provider.add_span_processor(OpenInferenceSpanProcessor())
    elif tracer == "Langfuse":
        from langfuse import Langfuse

        os.environ.update(LANGFUSE_BASE_URL=url, LANGFUSE_PUBLIC_KEY="unused", LANGFUSE_SECRET_KEY="unused")
        Langfuse(tracer_provider=provider)
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    found = {}
    instrumentor, in_use = None, None
    for name, app in APPS.items():
        wanted, callbacks = TRACERS[tracer].get(name), []
        if instrumentor and wanted != in_use:
            instrumentor.uninstrument()
            instrumentor = None
        agents.set_trace_processors([])  # the default one exports to OpenAI
        if wanted and wanted != in_use:
            module, _, attribute = wanted.partition(":")
            instrumentor = getattr(import_module(module), attribute)()
            instrumentor.instrument(tracer_provider=provider)
        elif not wanted and name == "LangGraph":
            callbacks = [import_module("langfuse.langchain").CallbackHandler()]
        elif not wanted and name == "OpenAI SDK":
            import_module("langfuse.openai")
        in_use = wanted
        pydantic_ai.Agent.instrument_all(instrumentor is None)
        for kind in KINDS:
            exporter.clear()
            server.exchanges.clear()
            with provider.get_tracer("app").start_as_current_span("request"):
                messages = app(kind, url, callbacks)
            spans = [
                json.loads(span.to_json()) | {"instrumentation_scope": {"name": span.instrumentation_scope.name}}
                for span in exporter.get_finished_spans()
            ]
            sources = {tracer: spans}
            if tracer == "Langfuse":  # one process is enough for what no tracer records
                sources |= {"messages": messages, "model calls": list(server.exchanges)}
            for source, recording in sources.items():
                found.setdefault(source, {}).setdefault(name, {})[kind] = recording
    provider.shutdown()
    return found


def main(file):
    with ProcessPoolExecutor(3, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        recordings = {source: each for found in pool.map(record, TRACERS) for source, each in found.items()}
    lines = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    versions = {name: metadata.version(name) for name in (line.partition("[")[0] for line in lines if line[0] != "#")}
    text = json.dumps({"versions": versions, "recordings": recordings})
    Path(file).write_bytes(gzip.compress(text.encode(), mtime=0))


if __name__ == "__main__":
    main(sys.argv[1])
