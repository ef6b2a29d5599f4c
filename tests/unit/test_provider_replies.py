"""Each provider's endings and errors, where they are documented, and what becomes of them here."""

import json

import httpx
import pytest
from support.models import anthropic_reply, openai_reply

from sevenlink.calls.http import Http, Reply
from sevenlink.calls.providers import Client, Endpoint
from sevenlink.calls.stage import CallError
from sevenlink.readers.bodies import tokens_of
from sevenlink.systems.chat import split_reasoning

SOURCES = {
    "OpenAI": "openai/openai-python, types/chat/chat_completion.py; platform.openai.com/docs/guides/error-codes",
    "Anthropic": "anthropics/anthropic-sdk-python, types/beta/beta_stop_reason.py and types/shared/error_type.py",
    "Azure": "learn.microsoft.com/azure/ai-services/openai/concepts/content-filter",
    "Gemini": "ai.google.dev/gemini-api/docs/troubleshooting; the endings and `seed` are as its users report them",
    "OpenRouter": "openrouter.ai/docs/api_reference/errors; openrouter.ai/announcements/standardized-finish-reasons",
    "Ollama": "ollama/ollama, openai/openai.go",
    "vLLM": "vllm-project/vllm, FINISH_REASON_STRINGS in vllm/v1/engine/__init__.py",
    "DeepSeek": "api-docs.deepseek.com/api/create-chat-completion",
    "Mistral": "mistralai/client-python, the finish reasons of ChatCompletionChoice",
    "gateways": "BerriAI/litellm, _FINISH_REASON_MAP in litellm_core_utils/core_helpers.py",
}
SCORED, TRUNCATED, REFUSED, INTERRUPTED, SPENT = "scored", "truncated", "refused", "retry interrupted", "quota_spent"

ENDINGS = {
    "OpenAI": {
        SCORED: ["stop", "tool_calls", "function_call"],
        TRUNCATED: ["length"],
        REFUSED: ["content_filter"],
        INTERRUPTED: [None],
    },
    "Anthropic": {
        SCORED: ["end_turn", "stop_sequence", "tool_use"],
        TRUNCATED: ["max_tokens", "model_context_window_exceeded"],
        REFUSED: ["refusal"],
        INTERRUPTED: ["pause_turn", "compaction"],
    },
    "Azure": {SCORED: ["stop"], TRUNCATED: ["length"], REFUSED: ["content_filter"]},
    "Gemini": {SCORED: ["stop"], TRUNCATED: ["length"], REFUSED: ["content_filter: PROHIBITED_CONTENT"]},
    "OpenRouter": {
        SCORED: ["stop", "tool_calls"],
        TRUNCATED: ["length"],
        REFUSED: ["content_filter"],
        INTERRUPTED: ["error"],
    },
    "Ollama": {SCORED: ["stop", "tool_calls"], TRUNCATED: ["length"], INTERRUPTED: [None]},
    "vLLM": {SCORED: ["stop"], TRUNCATED: ["length", "repetition"], INTERRUPTED: ["abort", "error"]},
    "DeepSeek": {
        SCORED: ["stop"],
        REFUSED: ["content_filter"],
        INTERRUPTED: ["insufficient_system_resource", "aborted"],
    },
    "Mistral": {SCORED: ["stop", "tool_calls"], TRUNCATED: ["length", "model_length"], INTERRUPTED: ["error"]},
    "gateways": {
        SCORED: ["eos", "eos_token", "COMPLETE", "STOP"],
        TRUNCATED: ["MAX_TOKENS"],
        REFUSED: [
            *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"),
            *("sensitive", "guardrail_intervened", "content_filtered"),
        ],
        INTERRUPTED: ["network_error", "MALFORMED_FUNCTION_CALL", "OTHER", "FINISH_REASON_UNSPECIFIED"],
    },
}

RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "34s"}
ERRORS = [  # the source, the status, the reply's `error`, its headers, and our outcome
    ("OpenAI", 400, {"type": "invalid_request_error", "code": "context_length_exceeded"}, {}, "http_400"),
    ("OpenAI", 401, {"code": "invalid_api_key"}, {}, "http_401"),
    ("OpenAI", 403, {"code": "unsupported_country_region_territory"}, {}, "http_403"),
    ("OpenAI", 404, {"code": "model_not_found"}, {}, "http_404"),
    ("OpenAI", 429, {"code": "rate_limit_exceeded"}, {"retry-after-ms": "250"}, "retry http_429 after 0.25"),
    ("OpenAI", 429, {"code": "insufficient_quota"}, {}, SPENT),
    ("OpenAI", 500, {"type": "server_error"}, {}, "retry http_500"),
    ("OpenAI", 503, {"message": "overloaded"}, {}, "retry http_503"),
    ("Anthropic", 400, {"type": "invalid_request_error"}, {}, "http_400"),
    ("Anthropic", 400, {"message": "Your credit balance is too low"}, {}, SPENT),
    ("Anthropic", 401, {"type": "authentication_error"}, {}, "http_401"),
    ("Anthropic", 402, {"type": "billing_error"}, {}, SPENT),
    ("Anthropic", 403, {"type": "permission_error"}, {}, "http_403"),
    ("Anthropic", 404, {"type": "not_found_error"}, {}, "http_404"),
    ("Anthropic", 409, {"type": "conflict_error"}, {}, "http_409"),
    ("Anthropic", 413, {"type": "request_too_large"}, {}, "http_413"),
    ("Anthropic", 429, {"type": "rate_limit_error"}, {"retry-after": "3"}, "retry http_429 after 3"),
    ("Anthropic", 429, {"details": {"error_code": "enforced_spend_limit_reached"}}, {}, SPENT),
    ("Anthropic", 500, {"type": "api_error"}, {}, "retry http_500"),
    ("Anthropic", 504, {"type": "timeout_error"}, {}, "retry http_504"),
    ("Anthropic", 529, {"type": "overloaded_error"}, {}, "retry http_529"),
    ("Anthropic", 200, {"type": "overloaded_error"}, {}, "retry http_529"),
    ("Azure", 400, {"code": "content_filter"}, {}, REFUSED),
    ("Azure", 404, {"code": "DeploymentNotFound"}, {}, "http_404"),
    ("Azure", 429, {"code": "429"}, {"retry-after-ms": "1500", "retry-after": "2"}, "retry http_429 after 1.5"),
    ("Gemini", 400, {"status": "INVALID_ARGUMENT"}, {}, "http_400"),
    ("Gemini", 400, {"status": "FAILED_PRECONDITION"}, {}, "http_400"),
    ("Gemini", 403, {"status": "PERMISSION_DENIED"}, {}, "http_403"),
    ("Gemini", 404, {"status": "NOT_FOUND"}, {}, "http_404"),
    ("Gemini", 429, {"status": "RESOURCE_EXHAUSTED", "details": [RETRY_INFO]}, {}, "retry http_429 after 34"),
    ("Gemini", 500, {"status": "INTERNAL"}, {}, "retry http_500"),
    ("Gemini", 503, {"status": "UNAVAILABLE"}, {}, "retry http_503"),
    ("Gemini", 504, {"status": "DEADLINE_EXCEEDED"}, {}, "retry http_504"),
    ("OpenRouter", 400, {"code": 400}, {}, "http_400"),
    ("OpenRouter", 401, {"code": 401}, {}, "http_401"),
    ("OpenRouter", 402, {"code": 402}, {}, SPENT),
    ("OpenRouter", 402, {"code": 402}, {"retry-after": "2"}, "retry http_402 after 2"),
    ("OpenRouter", 403, {"code": 403}, {}, "http_403"),
    ("OpenRouter", 403, {"code": 403, "metadata": {"flagged_input": "text"}}, {}, REFUSED),
    ("OpenRouter", 408, {"code": 408}, {}, "retry http_408"),
    ("OpenRouter", 429, {"code": 429}, {}, "retry http_429"),
    ("OpenRouter", 502, {"code": 502}, {}, "retry http_502"),
    ("OpenRouter", 503, {"code": 503}, {}, "retry http_503"),
    ("OpenRouter", 200, {"code": 429}, {}, "retry http_429"),
    ("OpenRouter", 200, {"code": 502}, {}, "retry http_502"),
    ("OpenRouter", 200, {"code": 400}, {}, "http_400"),
    ("OpenRouter", 200, {"code": "server_error"}, {}, INTERRUPTED),
    ("Ollama", 400, {"type": "invalid_request_error"}, {}, "http_400"),
    ("Ollama", 404, {"type": "not_found_error"}, {}, "http_404"),
    ("Ollama", 500, {"type": "api_error"}, {}, "retry http_500"),
]


@pytest.fixture
def ask(monkeypatch):
    """What a client makes of one reply. Nothing is sent."""

    def ask(body, status=200, headers=None, provider="openai", **settings):
        text = body if isinstance(body, str) else json.dumps(body)
        monkeypatch.setattr(Http, "send", lambda *_: Reply(status, httpx.Headers(headers), text))
        own_key = {"base_url": "http://127.0.0.1", "headers": {"api-key": "unused-key-of-the-test"}}
        try:
            return Client(Endpoint(provider=provider, model="m", **own_key, **settings), 1).ask([], 0)
        except CallError as error:
            return error

    return ask


def outcome(found):
    if not isinstance(found, CallError):
        return TRUNCATED if found.truncated else SCORED
    wait = "" if found.retry_after is None else f" after {found.retry_after:g}"
    return f"retry {found.kind}{wait}" if found.retryable else found.kind


@pytest.mark.parametrize(
    ("source", "ending", "wanted"),
    [(source, each, wanted) for source in SOURCES for wanted, endings in ENDINGS[source].items() for each in endings],
)
def test_endings_with_and_without_text(ask, source, ending, wanted):
    for text in ("part", None):
        if source == "Anthropic":
            found = ask(anthropic_reply(text)[1] | {"stop_reason": ending}, provider="anthropic")
        else:
            found = ask(openai_reply(text, ending)[1])
        assert (outcome(found), found.tokens) == (wanted, (10, 5)), SOURCES[source]


@pytest.mark.parametrize(("source", "status", "error", "headers", "wanted"), ERRORS)
def test_errors(ask, source, status, error, headers, wanted):
    body = [{"error": error}] if source == "Gemini" else {"error": error}
    found = ask(body, status, headers, "anthropic" if source == "Anthropic" else "openai")
    assert outcome(found) == wanted, SOURCES[source]


def with_choice(**more):
    body = openai_reply("part")[1]
    return body | {"choices": [body["choices"][0] | more]}


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (with_choice(error={"code": 502}), "retry http_502"),
        (with_choice(error=None), SCORED),
        (with_choice(native_finish_reason="MALFORMED_FUNCTION_CALL"), INTERRUPTED),
        (with_choice(native_finish_reason="max_tokens"), TRUNCATED),
        (with_choice(native_finish_reason="completed"), SCORED),
        (with_choice(finish_reason=""), INTERRUPTED),
        ({"choices": [{"message": {"content": "no ending is stated"}}]}, SCORED),
        ({"choices": []}, "retry bad_reply"),
        ('{"choices": [{"mess', "retry bad_reply"),
        ("\n\n", "retry bad_reply"),
        ("<html>", "bad_reply"),
    ],
)
def test_other_replies_of_200(ask, body, wanted):
    assert outcome(ask(body)) == wanted


def test_an_unknown_ending_can_be_declared_whole(ask):
    assert "accept_endings" in str(ask(with_choice(finish_reason="done")))
    assert outcome(ask(with_choice(finish_reason="done"), accept_endings=["done"])) == SCORED


def test_a_rejected_seed_names_the_setting(ask):
    assert "{seed: null}" in str(ask([{"error": {"message": 'Unknown name "seed": Cannot find field.'}}], 400))


@pytest.mark.parametrize(
    "message",
    [
        {"tool_calls": [{"type": "custom", "custom": {"name": "sql", "input": "select 1"}}]},
        {"function_call": {"name": "sql", "arguments": '"select 1"'}},
    ],
)
def test_every_form_of_tool_call_is_read(ask, message):
    (call,) = ask(openai_reply(None, "tool_calls", **message)[1]).tool_calls
    assert (call["name"], call["arguments"]) == ("sql", "select 1")


@pytest.mark.parametrize(
    ("usage", "written"),
    [
        ({"completion_tokens": 10, "total_tokens": 1010}, 910),
        ({"completion_tokens": 10, "completion_tokens_details": {"reasoning_tokens": 900}}, 910),
        ({"completion_tokens": 910, "total_tokens": 1010, "completion_tokens_details": {"reasoning_tokens": 900}}, 910),
        ({"completion_tokens": 10, "total_tokens": 0, "completion_tokens_details": None}, 10),
        ({}, None),
    ],
)
def test_reasoning_tokens_are_counted_once(usage, written):
    assert tokens_of({"prompt_tokens": 100, **usage}) == (100, written)


@pytest.mark.parametrize(
    ("text", "asked", "answer", "reasoning"),
    [
        ("\n<think>Oslo?</think>\nBergen", "", "Bergen", "Oslo?"),
        ("Oslo?</think>Bergen", "", "Bergen", "Oslo?"),
        ("<THINKING>a</THINKING><thought>b</thought>c", "", "c", "a\n\nb"),
        ("[THINK]a[/THINK]b", "", "b", "a"),
        ("Well. <think>Oslo?</think>Bergen", "", "Well. Bergen", "Oslo?"),
        ("<think>Oslo, or", "", None, "Oslo, or"),
        ("Write `<think>a</think>`.", "", "Write `<think>a</think>`.", None),
        ("It ends in </think>.", "What ends <think>?", "It ends in </think>.", None),
        ("<think>a</think>Use <think>b</think>", "<think>", "Use <think>b</think>", "a"),
    ],
)
def test_reasoning_is_told_from_the_answer(text, asked, answer, reasoning):
    assert split_reasoning(text, asked) == (answer, reasoning)
