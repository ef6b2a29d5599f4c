"""Calls chat and embedding models through OpenAI's or Anthropic's API, a compatible server, or a user's function."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from sevenlink.calls.completions import Completion, Json, read_completion
from sevenlink.calls.replay import is_vendor_address
from sevenlink.calls.request_forms import FORMS, VERDICT, Request
from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.model import Function, Model, Price
from sevenlink.core.references import MARKED, expand_url, reveal, reveal_url
from sevenlink.core.secrets import public_url, remember, remember_header
from sevenlink.core.setting_digests import setting_digests
from sevenlink.core.values import dumps, loads
from sevenlink.errors import ConfigError
from sevenlink.readers.bodies import tokens_of
from sevenlink.usercode.calling import invoke
from sevenlink.usercode.project import Project

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

# These settings change what a call costs or how soon it is made, but not the reply.
NOT_ANSWERING = {"api_key_env", "requests_per_minute", "price"}

_DEFAULTS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "openai_responses": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "openai_compatible": ("", None),
    "python": ("", None),
}
_ABOUT_FORMAT = re.compile(r"response_format|json_schema|output_config|output format|structured output", re.IGNORECASE)


class Endpoint(Model):
    """The settings that say which model to call and how, which a `chat` system and a judge share."""

    provider: Literal["openai", "openai_compatible", "anthropic", "openai_responses", "python"]
    """The API. `openai` is Chat Completions, and `openai_compatible` is for servers such as vLLM, Ollama and
    llama.cpp."""
    callable: Function | None = None
    """For `provider: python`: `module:function`, which is called as `f(request)`. `model` is then optional."""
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

    @model_validator(mode="before")
    @classmethod
    def _model_of_function(cls, given: Any) -> Any:
        return {"model": "python", **given} if isinstance(given, dict) and given.get("provider") == "python" else given

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if (self.provider == "python") != (self.callable is not None):
            raise ValueError("`provider: python` and `callable` go together")
        if self.callable and (self.base_url or self.api_key_env or self.headers):
            raise ValueError("with `provider: python`, the function chooses its address, key and headers")
        if self.provider == "openai_compatible" and not self.base_url:
            raise ValueError("openai_compatible needs a `base_url`, such as http://127.0.0.1:8000/v1")
        ours = {"model", "input" if self.provider == "openai_responses" else "messages", "stream"}
        if taken := ours & {name for name, value in self.parameters.items() if value}:
            raise ValueError(f"`parameters` cannot set {min(taken)}")
        return self

    @property
    def address(self) -> str:
        """Return the base URL of the model's API.

        That is `base_url`, or else the value of a variable such as `OPENAI_BASE_URL`, or else the provider's default.
        The provider's SDK reads the same variable. A user who points it at a gateway may have set the gateway's API key
        too, and ignoring the variable would send that key to the vendor.
        """
        variable = f"{self.provider.partition('_')[0].upper()}_BASE_URL"
        if not (self.base_url or self.callable) and os.environ.get(variable, "").strip():
            return expand_url(f"${{{variable}}}").strip()
        return self.base_url or _DEFAULTS[self.provider][0]

    @property
    def is_at_vendor(self) -> bool:
        """Return whether the address is a model vendor's own API, where a model name identifies exactly one model."""
        return is_vendor_address(reveal_url(self.address))

    def api_key(self) -> str | None:
        """Return the API key from the environment and register it as a secret. Return None if no key is to be sent.

        The key is read from the variable that `api_key_env` names, or else from the provider's usual variable. Raise a
        ConfigError if that variable is not set. Without `api_key_env`, the result is None in three situations:

        - The provider has no usual variable.
        - The suite gives Azure's `api-key` header.
        - The variable is not set, and the suite gives an `authorization` or `x-api-key` header.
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
        # The value of `api_key_env` may be the key itself, so the message does not quote it.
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
        self._api = FORMS[endpoint.provider]
        base, mark, query = fill(reveal_url(endpoint.address)).partition("?")
        self._url = self._api.address(base.rstrip("/")) + mark + query
        self._headers = self._api.headers(endpoint.api_key())
        for name, template in endpoint.headers.items():
            self._headers[name.lower()] = value = fill(reveal(template)).strip()
            remember_header(name, value)
        check_request(self._url, self._headers)
        self._takes_schema = True

    def stage(self, call: Callable[..., Answer], parts: Json) -> Stage:
        """Return a `Stage` that makes `call` with this endpoint's time-out, rate limit and price.

        `parts` holds the settings that make up the stage's fingerprint. The endpoint's address is added to them.
        """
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

    def ask(self, messages: list[Json], seed: int, schema: Json | None = None, **more: Any) -> Completion:
        """Send one chat request without retries, and return the reply. Raise a CallError if it fails.

        `schema` is the JSON Schema for the reply, and `more` holds further fields of the `Request`. If the server
        rejects a judge's schema, the error is retryable and later requests leave the schema out. A system's schema is
        never left out, because that would change the system under test.
        """
        request = Request(messages, seed, self._endpoint.max_tokens, schema if self._takes_schema else None, **more)
        reply = self._http.send("POST", self._url, self._headers, _body(self._endpoint, self._model, request))
        may_drop_schema = request.schema and request.schema_name == VERDICT
        if may_drop_schema and reply.status in (400, 422) and _ABOUT_FORMAT.search(reply.text):
            self._takes_schema = False
            raise CallError(f"http_{reply.status}", reply.excerpt(), retryable=True)
        return self._read(reply)

    def _read(self, reply: "Reply") -> Completion:
        if not 200 <= reply.status < 300:
            raise reply.provider_error(public_url(self._url))
        body = reply.json()
        tokens = tokens_of(body.get("usage") if isinstance(body, dict) else None)
        if error := reply.error_within(body, public_url(self._url), tokens):
            raise error
        try:
            return read_completion(body, self._api.reply_form, self._endpoint.accept_endings)
        except (LookupError, TypeError, AttributeError):
            message = f"the reply is not in the form of `provider: {self._endpoint.provider}`: {reply.excerpt()}"
            is_empty = isinstance(body, dict) and "choices" in body and not body["choices"]
            raise CallError("bad_reply", message, retryable=is_empty, tokens=tokens) from None


class FunctionClient:
    """A client for `provider: python`, which hands each request to the user's function."""

    def __init__(self, endpoint: Endpoint, timeout_s: float, project: Project, fill: Callable[[str], str]) -> None:
        assert endpoint.callable
        self._endpoint, self._model, self._timeout_s = endpoint, fill(endpoint.model), timeout_s
        self._function, self._code, _ = project.load(endpoint.callable, ("request",))

    def stage(self, call: Callable[..., Answer], parts: Json) -> Stage:
        """Return a `Stage` that makes `call` with this endpoint's time-out, rate limit and price.

        `parts` holds the settings that make up the stage's fingerprint. The function's code is added to them.
        """
        limits: Json = {name: getattr(self._endpoint, name) for name in ("requests_per_minute", "price")}
        return Stage(
            call,
            parts | self._code.parts,
            timeout_s=self._timeout_s,
            paid=True,
            code=self._code,
            reports_usage=True,
            **limits,
        )

    def ask(self, messages: list[Json], seed: int, schema: Json | None = None, **more: Any) -> Completion:
        """Call the user's function with one chat request in OpenAI's format, and return its result as a `Completion`.

        The function must return text or a provider's whole reply. Otherwise a CallError is raised.
        """
        request = Request(messages, seed, self._endpoint.max_tokens, schema, **more)
        with self._code.calling():
            returned = invoke(self._function, (loads(_body(self._endpoint, self._model, request)),), self._timeout_s)
        if isinstance(returned, str):
            return Completion(returned, [], truncated=False, refused=False, tokens=(None, None))
        try:
            return read_completion(loads(dumps(returned)), None, self._endpoint.accept_endings)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            expected = "text, or a whole reply of OpenAI, Anthropic, Gemini or Bedrock"
            raise CallError("bad_reply", f"the provider's function must return {expected}, and {error}") from None


def client_for(
    endpoint: Endpoint, timeout_s: float, project: Project, fill: Callable[[str], str] = str
) -> Client | FunctionClient:
    """Return a `FunctionClient` if the endpoint names a Python function, and otherwise an HTTP `Client`.

    `fill` replaces placeholders such as `{{ version }}` in the model's name, the address and the headers.
    """
    if endpoint.callable:
        return FunctionClient(endpoint, timeout_s, project, fill)
    return Client(endpoint, timeout_s, fill)


def _body(endpoint: Endpoint, model: str, request: Request) -> str:
    """Return a request as JSON in the provider's format, with the endpoint's `parameters` merged in.

    Fields that are None are left out. Raise a CallError if a message is malformed.
    """
    try:
        body: Json = {"model": model, "temperature": endpoint.temperature} | FORMS[endpoint.provider].body(request)
    except (LookupError, TypeError, AttributeError) as error:  # a case's input can be the messages
        raise CallError("bad_prompt", f"a message is not in the form of OpenAI's chat API: {error!r}") from None
    for name, value in endpoint.parameters.items():
        ours = body.get(name)
        body[name] = ours | value if isinstance(ours, dict) and isinstance(value, dict) else value
    return dumps({name: value for name, value in body.items() if value is not None})


class EmbeddingClient(Client):
    """A client for one embedding model, which posts to /embeddings in place of /chat/completions."""

    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        super().__init__(endpoint, timeout_s)
        base, _, query = self._url.partition("/chat/completions")
        self._url = f"{base.removesuffix('/embeddings')}/embeddings{query}"

    def embed(self, texts: list[str]) -> tuple[list[Any], int | None]:
        """Send one request without retries. Return a vector for each text, and the number of input tokens.

        The number is None if the reply does not give it. Raise a CallError if the request fails.
        """
        body = {"model": self._model, "input": texts} | self._endpoint.parameters
        reply = self._http.send("POST", self._url, self._headers, dumps(body))
        if not 200 <= reply.status < 300:
            raise reply.provider_error(public_url(self._url))
        found = reply.json()
        try:
            vectors = [each["embedding"] for each in sorted(found["data"], key=lambda each: each.get("index", 0))]
            tokens = (found.get("usage") or {}).get("prompt_tokens")
        except (LookupError, TypeError, AttributeError):
            raise CallError("bad_reply", f"the reply is no list of embeddings: {reply.excerpt()}") from None
        return vectors, tokens if type(tokens) is int else None
