"""Chat models behind the OpenAI chat API, servers that are compatible with it, and the Anthropic Messages API."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from pydantic import Field, JsonValue, model_validator
from pydantic_core import from_json

from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.model import Model, Price
from sevenlink.core.secrets import SECRET_NAME, public_url, remember, reveal, reveal_url, setting_digests
from sevenlink.core.values import dumps
from sevenlink.errors import ConfigError

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

Json = dict[str, Any]
Tokens = tuple[int | None, int | None]

# These change what a call costs or how soon it is made, but no reply.
NOT_ANSWERING = {"api_key_env", "requests_per_minute", "price"}

_DEFAULTS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai_compatible": ("", None),
}
_ANTHROPIC_MAX_TOKENS = 4096  # the Messages API has no default
# Both providers can answer 429 when the money has run out, which no wait will fix.
_QUOTA_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit|credit balance is too low"
    r"|specified (\w+ )?API usage limit"
)
_ABOUT_FORMAT = re.compile(r"response_format|json_schema|output_config|output format|structured output", re.IGNORECASE)


class Endpoint(Model):
    """The settings that a chat system and a judge share."""

    provider: Literal["openai", "openai_compatible", "anthropic"]
    model: str = Field(min_length=1)
    base_url: str | None = None
    """Required for `openai_compatible`, where it usually ends in /v1."""
    api_key_env: str | None = None
    """The name of the variable that holds the key. Without it, `openai_compatible` sends no key."""
    headers: dict[str, str] = {}  # noqa: RUF012
    max_tokens: int | None = Field(default=None, ge=1)
    """The most tokens in a reply, sent under the name that the provider takes."""
    temperature: float | None = Field(default=None, ge=0)
    parameters: dict[str, JsonValue] = {}  # noqa: RUF012
    """Further fields of the request. One that is null is left out, even if Sevenlink would have sent it."""
    requests_per_minute: float | None = Field(default=None, gt=0)
    price: Price | None = None

    @model_validator(mode="after")
    def _callable(self) -> Self:
        if self.provider == "openai_compatible" and not self.base_url:
            raise ValueError("openai_compatible needs a `base_url`, such as http://127.0.0.1:8000/v1")
        if taken := {"model", "messages", "stream"} & {name for name, value in self.parameters.items() if value}:
            raise ValueError(f"`parameters` cannot set {min(taken)}")
        return self

    def api_key(self) -> str | None:
        if (name := self.api_key_env or _DEFAULTS[self.provider][1]) is None:
            return None
        if key := os.environ.get(name, "").strip():
            return remember(key)
        if re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            raise ConfigError("api_key_not_set", f"the environment variable {name} (api_key_env) is not set; set it")
        # What was given may be the key itself, so it is not repeated.
        raise ConfigError(
            "api_key_not_set", "api_key_env names no variable that is set. Give the name alone, such as OPENAI_API_KEY"
        )


class Completion(NamedTuple):
    text: str | None
    tool_calls: list[Json]
    truncated: bool
    refused: bool
    tokens: Tokens

    def fault(self) -> CallError:
        """Why this is not a whole reply in words."""
        if self.truncated:
            kind, message = "truncated", "the reply was cut off by the token limit; raise `max_tokens`"
        elif self.refused:
            kind, message = "refused", f"the model refused{f': {self.text}' if self.text else ''}"
        else:
            kind, message = "empty_reply", "the reply has no text; if reasoning used up the limit, raise `max_tokens`"
        return CallError(kind, message, tokens=self.tokens)


class Client:
    """Checks the key and the address when it is made. `fill` puts a system's version and config into its settings."""

    def __init__(self, endpoint: Endpoint, timeout_s: float, fill: Callable[[str], str] = str) -> None:
        from sevenlink.calls.http import Http, check_request

        self._endpoint, self._model, self._http = endpoint, fill(endpoint.model), Http(timeout_s)
        self._api = _Anthropic if endpoint.provider == "anthropic" else _OpenAI
        base, mark, query = fill(reveal_url(endpoint.base_url or _DEFAULTS[endpoint.provider][0])).partition("?")
        self._url = self._api.address(base.rstrip("/")) + mark + query
        self._headers = self._api.headers(endpoint.api_key())
        for name, template in endpoint.headers.items():
            self._headers[name.lower()] = value = fill(reveal(template)).strip()
            if SECRET_NAME.search(name):
                remember(value.rpartition(" ")[2])
        check_request(self._url, self._headers)
        self._takes_schema = True

    def stage(self, call: Callable[..., Answer], parts: Json) -> Stage:
        return Stage(
            call,
            parts
            | {"address": public_url(self._url)}
            | setting_digests(self._endpoint.base_url or "", self._endpoint.headers),
            timeout_s=self._http.backstop_s,
            paid=True,
            requests_per_minute=self._endpoint.requests_per_minute,
            price=self._endpoint.price,
            close=self._http.close,
        )

    def ask(self, messages: list[Json], seed: int, schema: Json | None = None) -> Completion:
        """One attempt. With a `schema`, it asks for structured output, until the server says that it has none."""
        endpoint, schema = self._endpoint, schema if self._takes_schema else None
        body = {"model": self._model, "temperature": endpoint.temperature}
        body |= self._api.body(endpoint, messages, seed, schema)
        for name, value in endpoint.parameters.items():
            ours = body.get(name)
            body[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value  # type: ignore[assignment]
        sent = dumps({name: value for name, value in body.items() if value is not None})
        reply = self._http.send("POST", self._url, self._headers, sent)
        if schema and reply.status in (400, 422) and _ABOUT_FORMAT.search(reply.text):
            self._takes_schema = False
            raise CallError(f"http_{reply.status}", reply.excerpt(), retryable=True)
        return self._read(reply)

    def _read(self, reply: "Reply") -> Completion:
        if reply.status == 402 or (reply.status in (400, 429) and _QUOTA_SPENT.search(reply.text)):
            raise CallError("quota_spent", f"the provider's quota or credit is spent: {reply.excerpt()}")
        if reply.status == 404:
            advice = f"Check `model`, and that `base_url` leads to the API: {public_url(self._url)}"
            raise CallError("http_404", f"HTTP 404: {reply.excerpt()} {advice}")
        try:
            return self._api.completion(reply.check().json())
        except (LookupError, TypeError, AttributeError):
            message = f"the reply is not in the form of `provider: {self._endpoint.provider}`: {reply.excerpt()}"
            raise CallError("bad_reply", message) from None


def _tokens(usage: Json, *names: str) -> int | None:
    counts = [usage[name] for name in names if type(usage.get(name)) is int]
    return sum(counts) if counts else None


def _text(blocks: list[Json]) -> str | None:
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    return "".join(texts) if texts else None


class _OpenAI:
    @staticmethod
    def address(base: str) -> str:
        return base.removesuffix("/chat/completions") + "/chat/completions"

    @staticmethod
    def headers(key: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    @staticmethod
    def body(endpoint: Endpoint, messages: list[Json], seed: int, schema: Json | None) -> Json:
        # OpenAI's reasoning models refuse max_tokens, and some compatible servers ignore max_completion_tokens.
        limit = "max_completion_tokens" if endpoint.provider == "openai" else "max_tokens"
        form = schema and {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}
        return {"messages": messages, limit: endpoint.max_tokens, "seed": seed, "response_format": form}

    @staticmethod
    def completion(reply: Json) -> Completion:
        choice, usage = reply["choices"][0], reply.get("usage") or {}
        message, ending = choice["message"], choice.get("finish_reason")
        content = message.get("refusal") or message.get("content")
        return Completion(
            text=content if content is None or isinstance(content, str) else _text(content),
            tool_calls=[
                {"name": call["function"]["name"], "arguments": json_or_text(call["function"]["arguments"])}
                for call in message.get("tool_calls") or ()
            ],
            truncated=ending == "length",
            refused=bool(message.get("refusal")) or ending == "content_filter",
            tokens=(_tokens(usage, "prompt_tokens"), _tokens(usage, "completion_tokens")),
        )


class _Anthropic:
    @staticmethod
    def address(base: str) -> str:
        return base.removesuffix("/v1/messages").removesuffix("/v1") + "/v1/messages"

    @staticmethod
    def headers(key: str | None) -> dict[str, str]:
        return {"x-api-key": key or "", "anthropic-version": "2023-06-01"}

    @staticmethod
    def body(endpoint: Endpoint, messages: list[Json], seed: int, schema: Json | None) -> Json:
        """This API takes no seed, and takes instructions apart from the conversation."""
        roles = ("system", "developer")
        contents = [message.get("content") or "" for message in messages if message["role"] in roles]
        instructions = [content if isinstance(content, str) else _text(content) or "" for content in contents]
        return {
            "system": "\n\n".join(instructions) or None,
            "messages": [message for message in messages if message["role"] not in roles],
            "max_tokens": endpoint.max_tokens or _ANTHROPIC_MAX_TOKENS,
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
        }

    @staticmethod
    def completion(reply: Json) -> Completion:
        blocks, ending, usage = reply["content"] or [], reply.get("stop_reason"), reply.get("usage") or {}
        read = _tokens(usage, "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        return Completion(
            text=_text(blocks),
            tool_calls=[
                {"name": block["name"], "arguments": block["input"]} for block in blocks if block["type"] == "tool_use"
            ],
            truncated=ending in ("max_tokens", "model_context_window_exceeded"),
            refused=ending == "refusal",
            tokens=(read, _tokens(usage, "output_tokens")),
        )


def json_or_text(text: Any) -> Any:
    """What a model wrote as JSON, perhaps in a code fence. What is not JSON stays as it is."""
    with suppress(ValueError, TypeError, AttributeError):
        return from_json(re.sub(r"\A```(json)?|```\Z", "", text.strip()), allow_inf_nan=False)
    return text
