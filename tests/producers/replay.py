"""Agents on three frameworks, with no glue: their model calls are replayed and their tool calls are seen.

`make test-producers` runs this file, since `make test` does not install the frameworks.
"""

import pytest
from support.model_server import Model, check_agent_is_replayed

TOOLS = '''
def lookup() -> str:
    """Look an order up."""
    return "done"
def delete() -> str:
    """Delete an order."""
    return "done"
'''
LANGGRAPH = """
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
agent = create_agent(ChatOpenAI(model="m", base_url=URL + "/v1", api_key="none"), [lookup, delete])
"""
PYDANTIC_AI = """
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
def agent():
    model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=URL + "/v1", api_key="none"))
    return Agent(model, tools=[lookup, delete])
"""
AGENTS_SDK = """
import agents, openai
agents.set_tracing_disabled(True)
def agent():
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=URL + "/v1", api_key="none"))
    return agents.Agent("clerk", model=model, tools=[*map(agents.function_tool, (lookup, delete))])
"""
APPS = {
    "langgraph": (LANGGRAPH, "def", 'agent.invoke({"messages": [text]})["messages"][-1].content'),
    "langgraph-async": (LANGGRAPH, "async def", '(await agent.ainvoke({"messages": [text]}))["messages"][-1].content'),
    "pydantic-ai": (PYDANTIC_AI, "def", "agent().run_sync(text).output"),
    "pydantic-ai-async": (PYDANTIC_AI, "async def", "(await agent().run(text)).output"),
    "agents-sdk": (AGENTS_SDK, "def", "agents.Runner.run_sync(agent(), text).final_output"),
    "agents-sdk-async": (AGENTS_SDK, "async def", "(await agents.Runner.run(agent(), text)).final_output"),
}


@pytest.mark.parametrize("name", APPS)
def test_an_agent_is_replayed_and_its_tool_calls_are_seen(project, serve, monkeypatch, name):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    start, keyword, answer = APPS[name]
    check_agent_is_replayed(project, Model(serve), f"{TOOLS}{start}{keyword} answer(text):\n    return {answer}\n")
