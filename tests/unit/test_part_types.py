"""Every type of item, block and part in the installed SDKs must be classified. These tests name any that is new."""

from typing import Annotated, get_args, get_origin, get_type_hints

import pytest

from sevenlink.readers.bodies import meaning_of
from sevenlink.readers.parts import MEANING_OF_KEY, MEANING_OF_TYPE
from sevenlink.readers.tool_names import hosted_name

pytestmark = pytest.mark.slow  # importing the SDKs takes seconds

# A message is read by its role. A reference may stand for a call, so it makes a transcript unfit.
READ_OTHERWISE = {"message", "item_reference"}


def members(union):
    inner = get_args(union)[:1] if get_origin(union) is Annotated else get_args(union)
    return [member for each in inner for member in members(each)] if inner else [union]


def values_of(field, *unions):
    classes = [member for union in unions for member in members(union)]
    hints = [
        each.model_fields[field].annotation if hasattr(each, "model_fields") else get_type_hints(each)[field]
        for each in classes
    ]
    return {value for hint in hints for value in members(hint) if isinstance(value, str)}


def test_openais_items_and_parts():
    from openai.types import chat, responses

    unions = (responses.ResponseOutputItem, responses.ResponseInputItemParam, responses.ResponseInputContentParam)
    content = responses.ResponseOutputMessage.model_fields["content"].annotation
    types = values_of("type", *unions, content, chat.ChatCompletionContentPartParam)
    assert {"mcp_call", "output_text"} <= types
    assert types - READ_OTHERWISE - MEANING_OF_TYPE.keys() == set()
    assert {MEANING_OF_TYPE[each] for each in types if each.endswith("_call")} == {"call", "hosted call"}
    assert all(hosted_name(each) for each in types if MEANING_OF_TYPE.get(each) == "hosted call")


def test_anthropics_blocks_hosted_tools_and_endings():
    from anthropic import types
    from anthropic.types import beta

    blocks = values_of(
        "type", types.ContentBlock, types.ContentBlockParam, beta.BetaContentBlock, beta.BetaContentBlockParam
    )
    assert "mcp_tool_use" in blocks
    assert blocks - MEANING_OF_TYPE.keys() == set()
    assert [each for each in values_of("name", beta.BetaServerToolUseBlock) if not hosted_name(each)] == []
    assert [each for each in members(beta.BetaStopReason) if not meaning_of(each)] == []


def test_googles_parts_and_hosted_tools():
    from google.genai import types

    assert types.Part.model_fields.keys() - MEANING_OF_KEY.keys() == set()
    assert {each for each in types.Tool.model_fields if not hosted_name(each)} == {
        "function_declarations",
        "mcp_servers",
    }
