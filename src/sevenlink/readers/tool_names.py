"""Finds the tools that a request offers, and names the hosted ones.

A hosted tool, which is one that the provider runs, gets the same name whichever provider runs it.
"""

import re
from typing import Any

from pydantic.alias_generators import to_snake

ANY_TOOL = "*"
"""In a list of offered tools, this stands for tools that the request does not name, such as those of an MCP server."""

# The name in a transcript, and what providers call the same tool.
OTHER_NAMES = {
    "web_search": (
        *("web_search_preview", "google_search", "google_search_retrieval", "google_search_web", "google_search_image"),
        *("enterprise_web_search", "parallel_ai_search", "exa_ai_search"),
    ),
    "web_fetch": ("url_context",),
    "file_search": ("retrieval",),
    "code_interpreter": ("code_execution", "bash_code_execution", "text_editor_code_execution"),
    "tool_search": ("tool_search_tool_regex", "tool_search_tool_bm25"),
    "computer": ("computer_use", "computer_use_preview"),
    "shell": ("local_shell",),
    "program": ("programmatic_tool_calling",),
    **dict.fromkeys(("image_generation", "apply_patch", "clock", "video_read", "video_metadata"), ()),
    **dict.fromkeys(("advisor", "google_maps"), ()),
}
_NAMES = {other: name for name, others in OTHER_NAMES.items() for other in (name, *others)}
_SUFFIX = re.compile(r"(_call|_\d{8}|_\d{4}_\d\d_\d\d)$")
_LEADS_TO_MORE = re.compile("transfer_to_|tool_search$|search_tools$")  # a handoff, or a search for further tools


def hosted_name(stated: str) -> str | None:
    """Return Sevenlink's standard name for a tool that a provider runs, or None if it is no such tool.

    For example, "google_search", "web_search_20250305" and "web_search_call" all give "web_search".
    """
    return _NAMES.get(_SUFFIX.sub("", stated.lower()))


def offered_tools(request: Any) -> dict[str, bool] | None:
    """Return the tools that a request offers to the model, mapping each name to whether the provider runs the tool.

    The name ANY_TOOL stands for tools that the request offers without naming them, such as those of an MCP server, or
    those that a handoff or a search for tools may bring. Return None if the request says nothing of tools.
    """
    if not isinstance(request, dict):
        return None
    holders = [each for each in (request, request.get("config"), request.get("toolConfig")) if isinstance(each, dict)]
    lists = [holder[key] for holder in holders for key in ("tools", "functions") if isinstance(holder.get(key), list)]
    found = dict(pair for listed in lists for tool in listed for pair in _offered(tool))
    if request.get("web_search_options") is not None:
        found["web_search"] = True
    if request.get("mcp_servers") or isinstance(request.get("prompt"), dict) or request.get("cachedContent"):
        found[ANY_TOOL] = True  # a stored prompt may bring tools too
    if any(map(_LEADS_TO_MORE.match, found)):
        found.setdefault(ANY_TOOL, False)
    return found if found or lists else None


def _offered(tool: Any) -> list[tuple[str, bool]]:
    if not isinstance(tool, dict):
        return [(ANY_TOOL, False)]
    kind = str(tool.get("type") or "")
    inner = tool.get("function") or tool.get("custom") or tool.get("toolSpec") or tool
    if name := hosted_name(kind):
        return [(name, True)]
    if kind == "namespace" or kind.endswith("toolset") or "toolset_" in kind or kind == "mcp":
        return [(ANY_TOOL, kind.startswith("mcp"))]
    if isinstance(inner, dict) and isinstance(inner.get("name"), str):
        hosted = hosted_name(inner["name"]) if tool.keys() == {"name"} else None  # OpenLLMetry drops the type
        return [(hosted, True) if hosted else (inner["name"], False)]
    if kind or "name" in tool:
        return [(ANY_TOOL, True)]
    found = []
    for key, value in tool.items():  # Gemini's form has a key for each kind of tool
        if to_snake(key) == "function_declarations" and isinstance(value, list):
            found += [pair for each in value for pair in _offered(each)]
        elif value is not None:
            found.append((hosted_name(to_snake(key)) or ANY_TOOL, True))
    return found
