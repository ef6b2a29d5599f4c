"""A small agent on each SDK and framework. Each returns the messages that its users would hand to Sevenlink."""

import json

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}


def issue_refund(order: int) -> str:
    """Refund an order."""
    return "ok"


def _openai_tools(kind, url):
    mcp = {"type": "mcp", "server_label": "billing", "server_url": f"{url}/mcp", "require_approval": "never"}
    return {"hosted": [{"type": "web_search"}], "mcp": [mcp]}.get(kind, [])


def openai_sdk(kind, url, callbacks):
    import openai

    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
    tools = [{"type": "function", "name": "issue_refund", "parameters": SCHEMA}, *_openai_tools(kind, url)]
    items = [{"role": "user", "content": f"Scenario {kind}"}]
    while True:
        output = client.responses.create(model="gpt-5", input=list(items), tools=tools).output
        items += [each.model_dump(exclude_none=True) for each in output]
        if output[-1].type != "function_call":
            return items
        items.append({"type": "function_call_output", "call_id": output[-1].call_id, "output": "ok"})


def anthropic_sdk(kind, url, callbacks):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="unused")
    options = {"model": "claude-x", "max_tokens": 99, "tools": [{"name": "issue_refund", "input_schema": SCHEMA}]}
    if kind == "hosted":
        options["tools"].append({"type": "web_search_20250305", "name": "web_search"})
    elif kind == "mcp":
        options["tools"].append({"type": "mcp_toolset", "mcp_server_name": "billing"})
        options["mcp_servers"] = [{"type": "url", "name": "billing", "url": f"{url}/mcp"}]
    messages = [{"role": "user", "content": f"Scenario {kind}"}]
    while True:
        reply = (client.beta if kind == "mcp" else client).messages.create(messages=list(messages), **options)
        messages.append(
            {"role": "assistant", "content": [each.model_dump(exclude_none=True) for each in reply.content]}
        )
        if reply.stop_reason != "tool_use":
            return messages
        result = {"type": "tool_result", "tool_use_id": reply.content[-1].id, "content": "ok"}
        messages.append({"role": "user", "content": [result]})


def google_sdk(kind, url, callbacks):
    from google import genai
    from google.genai import types

    client = genai.Client(api_key="unused", http_options={"base_url": url})
    mcp = {"name": "billing", "streamable_http_transport": {"url": f"{url}/mcp"}}
    tools = {"hosted": types.Tool(google_search={}), "mcp": types.Tool(mcp_servers=[mcp])}
    config = types.GenerateContentConfig(tools=[tools.get(kind, issue_refund)])
    reply = client.models.generate_content(model="gemini-3", contents=f"Scenario {kind}", config=config)
    return reply.model_dump(mode="json")


def langgraph(kind, url, callbacks):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="gpt-5", base_url=f"{url}/v1", api_key="unused", use_responses_api=True)
    agent = create_agent(model, [issue_refund, *_openai_tools(kind, url)])
    state = agent.invoke({"messages": [{"role": "user", "content": f"Scenario {kind}"}]}, {"callbacks": callbacks})
    return [each.model_dump(mode="json") for each in state["messages"]]


def pydantic_ai(kind, url, callbacks):
    from pydantic_ai import Agent, MCPServerTool, WebSearchTool
    from pydantic_ai.capabilities import NativeTool
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    model = OpenAIResponsesModel("gpt-5", provider=OpenAIProvider(base_url=f"{url}/v1", api_key="unused"))
    hosted = {"hosted": [WebSearchTool()], "mcp": [MCPServerTool(id="billing", url=f"{url}/mcp")]}.get(kind, [])
    agent = Agent(model, tools=[issue_refund], capabilities=[NativeTool(each) for each in hosted])
    return json.loads(agent.run_sync(f"Scenario {kind}").all_messages_json())


def agents_sdk(kind, url, callbacks):
    import agents
    import openai

    model = agents.OpenAIResponsesModel("gpt-5", openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused"))
    hosted = [
        agents.HostedMCPTool(each) if kind == "mcp" else agents.WebSearchTool() for each in _openai_tools(kind, url)
    ]
    agent = agents.Agent(name="support", model=model, tools=[agents.function_tool(issue_refund), *hosted])
    return agents.Runner.run_sync(agent, f"Scenario {kind}").to_input_list()


# The OpenAI SDK comes last, because Langfuse's wrapper for it cannot be taken off.
APPS = {
    "Anthropic SDK": anthropic_sdk,
    "Google SDK": google_sdk,
    "LangGraph": langgraph,
    "OpenAI Agents SDK": agents_sdk,
    "pydantic-ai": pydantic_ai,
    "OpenAI SDK": openai_sdk,
}
