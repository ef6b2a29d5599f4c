"""`capture: otel`, with real frameworks. Each run is a process, since a tracer provider is set once in each."""

import json

import pytest

PYDANTIC_AI = """
    import asyncio, os
    from pydantic_ai import Agent
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel
    from pydantic_ai.usage import RequestUsage

    async def script(messages, info):
        await asyncio.sleep(0.02)
        order, step = int(messages[0].parts[-1].content), len(messages) // 2
        tools = ["cancel"] if os.environ["BROKEN"] else ["look_up", "cancel"]
        part = ToolCallPart(tools[step], {"order": order}) if step < len(tools) else TextPart("Cancelled.")
        return ModelResponse([part], usage=RequestUsage(input_tokens=order + 1, output_tokens=2))

    Agent.instrument_all()
    agent = Agent(FunctionModel(script))

    @agent.tool_plain
    def look_up(order: int) -> str:
        return "open"

    @agent.tool_plain
    async def cancel(order: int) -> str:
        return "cancelled"

    async def answer(order):
        return (await agent.run(order)).output
"""

SMOLAGENTS = """
    import json, re, time
    from types import SimpleNamespace as Thing
    from openinference.instrumentation.smolagents import SmolagentsInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    provider = TracerProvider()
    exporter = ConsoleSpanExporter(out=open("spans.log", "w"), formatter=lambda span: span.name + "\\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    SmolagentsInstrumentor().instrument(tracer_provider=provider)

    def create(messages, **_):
        time.sleep(0.02)
        order = int(re.search(r"New task:\\s*(\\d+)", str(messages[1]["content"][0]["text"]))[1])
        step = str(messages[2:]).count("Observation")
        name = ["look_up", "cancel", "final_answer"][step]
        arguments = {"order": order} if step < 2 else {"answer": "Cancelled."}
        call = {"id": f"call{step}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        message = Thing(role="assistant", content=None, tool_calls=[call])
        return Thing(choices=[Thing(message=message)], usage=Thing(prompt_tokens=order + 1, completion_tokens=2))

    class Scripted(OpenAIModel):
        def create_client(self):
            return Thing(chat=Thing(completions=Thing(create=create)))

    @tool
    def look_up(order: int) -> str:
        '''Look an order up.

        Args:
            order: its number
        '''
        return "open"

    @tool
    def cancel(order: int) -> str:
        '''Cancel an order.

        Args:
            order: its number
        '''
        return "cancelled"

    def answer(order):
        return str(ToolCallingAgent([look_up, cancel], Scripted("scripted"), verbosity_level=-1).run(order))
"""


def gated(project, app, match="exact", **env):
    def calls(order):
        return [{"name": name, "arguments": {"order": order}} for name in ("look_up", "cancel")]

    project.write("app.py", app)
    project.suite(
        [{"input": str(order), "expected": calls(order)} for order in range(24)],
        system={"callable": "app:answer", "capture": "otel"},
        evaluators=[{"type": "tool_calls", "criterion": "ok", "match": match}],
        metrics=[{"id": "read", "type": "mean", "source": "input_tokens", "range": [0, 100]}],
        concurrency={"system": 8},
    )
    return project.process("run", "suite.yaml", "--direct", "--json", env={"HF_HUB_OFFLINE": "1", **env})


@pytest.mark.parametrize(("broken", "code", "tokens"), [("", 0, 3 * 12.5), ("yes", 1, 2 * 12.5)])
def test_a_pydantic_ai_agent_is_gated_on_its_tool_calls(project, broken, code, tokens):
    result = gated(project, PYDANTIC_AI, BROKEN=broken)
    assert (result.code, result.data["metrics"][1]["estimate"]) == (code, tokens), result.data["factors"]


def test_a_smolagents_agent_is_gated_and_its_own_exporter_gets_every_span(project):
    result = gated(project, SMOLAGENTS, match="in_order")
    assert (result.code, result.data["metrics"][1]["estimate"]) == (0, 3 * 12.5), result.data["factors"]
    shown = project.cli("inspect", "latest", "--link", "transcript", "--json").data
    assert {row["tool_calls"] for row in shown} == {3}
    assert (project.folder / "spans.log").read_text().count(".generate") == 3 * 24


def test_a_tool_span_that_belongs_to_no_one_case_leaves_the_cases_missing(project):
    app = """
        import threading
        from opentelemetry import trace

        together = threading.Barrier(8)

        def cancel():
            trace.get_tracer("app").start_span("cancel", attributes={"gen_ai.tool.name": "cancel"}).end()

        def answer(order):
            together.wait()
            (thread := threading.Thread(target=cancel)).start()
            thread.join()
            together.wait()
    """
    result = gated(project, app)
    assert (result.code, "belongs to no one case" in json.dumps(result.data)) == (5, True)
