"""Call chat models through the OpenAI chat API, a compatible server, or the Anthropic Messages API."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, JsonValue, model_validator

from sevenlink.calls import completions, provider_errors
from sevenlink.calls.completions import Completion, Json
from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.model import Model, Price
from sevenlink.core.secrets import (
    MARKED,
    SECRET_NAME,
    expand_url,
    public_url,
    remember,
    reveal,
    reveal_url,
    setting_digests,
)
from sevenlink.core.values import dumps
from sevenlink.errors import ConfigError

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

# These settings change what a call costs or how soon it is made, but not the reply.
NOT_ANSWERING = {"api_key_env", "requests_per_minute", "price"}

_DEFAULTS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai_compatible": ("", None),
}
_VENDOR_ADDRESS = re.compile(
    r"(?i)https://((\w\w\.)?api\.openai\.com|api\.(anthropic\.com|mistral\.ai|deepseek\.com|x\.ai|cohere\.(ai|com))"
    r"|generativelanguage\.googleapis\.com)(:443)?(/|\?|$)"
)
_ANTHROPIC_MAX_TOKENS = 4096  # the Messages API has no default
_ABOUT_FORMAT = re.compile(r"response_format|json_schema|output_config|output format|structured output", re.IGNORECASE)


def is_vendor_address(url: str) -> bool:
    return _VENDOR_ADDRESS.match(url) is not None


class Endpoint(Model):
    """The settings that a chat system and a judge share."""

    provider: Literal["openai", "openai_compatible", "anthropic"]
    """The API. `openai_compatible` is for servers such as vLLM, Ollama and llama.cpp."""
    model: str = Field(min_length=1)
    """The model's name. Prefer a dated version, since the cache cannot see a model change behind its name."""
    base_url: str | None = None
    """The API's address, by default that in OPENAI_BASE_URL or ANTHROPIC_BASE_URL, or else the vendor's. It is
    required for `openai_compatible`, where it usually ends in /v1."""
    api_key_env: str | None = None
    """The name of the variable that holds the key, by default OPENAI_API_KEY or ANTHROPIC_API_KEY. Without it,
    `openai_compatible` sends no key."""
    headers: dict[str, str] = {}  # noqa: RUF012
    """Further headers. Write a secret as `${NAME}`."""
    max_tokens: int | None = Field(default=None, ge=1)
    """The most tokens in a reply, sent under the name that the provider takes."""
    temperature: float | None = Field(default=None, ge=0)
    """Sent only if it is given."""
    parameters: dict[str, JsonValue] = {}  # noqa: RUF012
    """Further fields of the request. One that is null is left out, even if Sevenlink would have sent it."""
    requests_per_minute: float | None = Field(default=None, gt=0)
    """The rate limit for this system or judge, retries included."""
    price: Price | None = None
    """Without it, calls have no cost in metrics and budgets."""
    accept_endings: tuple[str | None, ...] = ()
    """Further values of `finish_reason` or `stop_reason` with which this server ends a whole reply."""

    @model_validator(mode="after")
    def _callable(self) -> Self:
        if self.provider == "openai_compatible" and not self.base_url:
            raise ValueError("openai_compatible needs a `base_url`, such as http://127.0.0.1:8000/v1")
        if taken := {"model", "messages", "stream"} & {name for name, value in self.parameters.items() if value}:
            raise ValueError(f"`parameters` cannot set {min(taken)}")
        return self

    @property
    def address(self) -> str:
        """Return `base_url`, or else the address in the variable that the provider's SDK reads, or else the vendor's.

        The key in the variable beside it may be a gateway's, and must not go to the vendor.
        """
        variable = f"{self.provider.upper()}_BASE_URL"
        if not self.base_url and os.environ.get(variable, "").strip():
            return expand_url(f"${{{variable}}}").strip()
        return self.base_url or _DEFAULTS[self.provider][0]

    @property
    def is_at_vendor(self) -> bool:
        """Return whether the address is a model vendor's own API, where a model name identifies exactly one model."""
        return is_vendor_address(reveal_url(self.address))

    def api_key(self) -> str | None:
        """Return the API key from the environment, or None if no key is to be sent.

        An authorisation header in the suite can replace the provider's usual environment variable.
        """
        own = set() if self.api_key_env else {name.lower() for name in self.headers}
        name = self.api_key_env or _DEFAULTS[self.provider][1]
        if "api-key" in own or name is None:
            return None  # that header is Azure's, which must not be sent a key for OpenAI
        if key := os.environ.get(name, "").strip():
            return remember(key)
        if own & {"authorization", "x-api-key"}:
            return None
        if re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            raise ConfigError("api_key_not_set", f"the environment variable {name} (api_key_env) is not set; set it")
        # What was given may be the key itself, so it is not repeated.
        raise ConfigError(
            "api_key_not_set", "api_key_env names no variable that is set. Give the name alone, such as OPENAI_API_KEY"
        )


class Client:
    """A client for one chat model. Creating it checks the API key and the address.

    `fill` substitutes the system's version and config into the model name, the address and the headers.
    """

    def __init__(self, endpoint: Endpoint, timeout_s: float, fill: Callable[[str], str] = str) -> None:
        from sevenlink.calls.http import Http, check_request

        if endpoint.parameters.get("n") not in (None, 1):
            raise ConfigError("invalid_suite", "`parameters` cannot set n, as one reply is read. Use `replicates`")
        self._endpoint, self._model, self._http = endpoint, fill(endpoint.model), Http(timeout_s)
        self._api = _Anthropic if endpoint.provider == "anthropic" else _OpenAI
        base, mark, query = fill(reveal_url(endpoint.address)).partition("?")
        self._url = self._api.address(base.rstrip("/")) + mark + query
        self._headers = self._api.headers(endpoint.api_key())
        for name, template in endpoint.headers.items():
            self._headers[name.lower()] = value = fill(reveal(template)).strip()
            if SECRET_NAME.search(name):
                remember(value.rpartition(" ")[2])
        check_request(self._url, self._headers)
        self._takes_schema = True

    def stage(self, call: Callable[..., Answer], parts: Json) -> Stage:
        """Wrap `call` in a Stage with this endpoint's limits and price. Its address is added to `parts`."""
        is_hidden = not self._endpoint.base_url and MARKED.match(self._endpoint.address)
        return Stage(
            call,
            parts
            | {"address": self._endpoint.address if is_hidden else public_url(self._url)}
            | setting_digests(self._endpoint.address, self._endpoint.headers),
            timeout_s=self._http.backstop_s,
            paid=True,
            requests_per_minute=self._endpoint.requests_per_minute,
            price=self._endpoint.price,
            close=self._http.close,
        )

    def ask(self, messages: list[Json], seed: int, schema: Json | None = None) -> Completion:
        """Send one chat request without retries, and return the reply.

        With a `schema`, the request asks for structured output, unless the server has already rejected that feature.
        """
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
        if not 200 <= reply.status < 300:
            raise provider_errors.status_error(reply, public_url(self._url))
        body = reply.json()
        tokens = self._api.tokens(body.get("usage") if isinstance(body, dict) else None)
        if error := provider_errors.error_within(reply, body, public_url(self._url), tokens):
            raise error
        try:
            return self._api.completion(body, self._endpoint.accept_endings)
        except (LookupError, TypeError, AttributeError):
            message = f"the reply is not in the form of `provider: {self._endpoint.provider}`: {reply.excerpt()}"
            is_empty = isinstance(body, dict) and "choices" in body and not body["choices"]
            raise CallError("bad_reply", message, retryable=is_empty, tokens=tokens) from None


class _OpenAI:
    completion = staticmethod(completions.openai_completion)
    tokens = staticmethod(completions.openai_tokens)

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


class _Anthropic:
    completion = staticmethod(completions.anthropic_completion)
    tokens = staticmethod(completions.anthropic_tokens)

    @staticmethod
    def address(base: str) -> str:
        return base.removesuffix("/v1/messages").removesuffix("/v1") + "/v1/messages"

    @staticmethod
    def headers(key: str | None) -> dict[str, str]:
        return ({"x-api-key": key} if key else {}) | {"anthropic-version": "2023-06-01"}

    @staticmethod
    def body(endpoint: Endpoint, messages: list[Json], seed: int, schema: Json | None) -> Json:
        """Build the request body. Anthropic's API takes no seed, and takes system messages in a separate field."""
        roles = ("system", "developer")
        contents = [message.get("content") or "" for message in messages if message["role"] in roles]
        instructions = [each if isinstance(each, str) else completions.block_text(each) or "" for each in contents]
        return {
            "system": "\n\n".join(instructions) or None,
            "messages": [message for message in messages if message["role"] not in roles],
            "max_tokens": endpoint.max_tokens or _ANTHROPIC_MAX_TOKENS,
            "output_config": schema and {"format": {"type": "json_schema", "schema": schema}},
        }
