"""Defines the `similarity` evaluator, which scores the cosine of the embeddings of the output and the expected text."""

import math
import operator
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

from pydantic import JsonValue, model_validator

from sevenlink.calls.providers import NOT_ANSWERING, EmbeddingClient, Endpoint
from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.model import Function, Price
from sevenlink.core.values import as_text, loads
from sevenlink.evaluators.base import Comparing, each_of, is_blank, quoted, values_as_text, without_settings
from sevenlink.evaluators.function import RunsCode
from sevenlink.usercode.calling import invoke
from sevenlink.usercode.project import Project

Embed = Callable[[list[str]], tuple[Any, int | None]]
"""A function from texts to their vectors, and to the number of tokens that it read."""

_OF_AN_ADDRESS = {"provider", "model", "base_url", "headers", "parameters", *NOT_ANSWERING}
_OF_A_FUNCTION = {"callable", "depends_on", "inputs", "max_age", "declared_version"}


def best_cosine(vectors: Any, texts: int) -> float:
    """Return the highest cosine similarity between the first vector and any of the others.

    Raise CallError unless there are `texts` vectors, all of one length, finite and not zero.
    """
    try:
        rows = [[*map(float, row)] for row in vectors]
    except (ValueError, TypeError):
        rows = []
    if len(rows) != texts or len(set(map(len, rows))) != 1:
        raise CallError("bad_embedding", f"{texts} texts need {texts} lists of numbers, all of one length")
    lengths = [math.hypot(*row) for row in rows]
    if not all(0 < length < math.inf for length in lengths):
        raise CallError("bad_embedding", "an embedding is all zeros, or holds something that is no finite number")
    products = (math.fsum(map(operator.mul, rows[0], row)) / lengths[0] for row in rows[1:])
    return max(-1.0, min(1.0, max(map(operator.truediv, products, lengths[1:]))))


class Similarity(RunsCode, Comparing):
    """Scores the cosine of the embeddings of the output and of the expected text, from -1 to 1.

    With a list of texts, the highest counts. An empty output scores -1. Give a `model` at an address, or a `callable`.
    """

    version: ClassVar[int] = 1

    type: Literal["similarity"]
    callable: Function | None = None
    """`module:function`, which takes a list of texts and returns a vector for each."""
    provider: Literal["openai", "openai_compatible"] | None = None
    """The API. The default is `openai_compatible` with a `base_url`, and `openai` without."""
    model: str | None = None
    """The embedding model's name."""
    base_url: str | None = None
    """The API's address, as for a judge."""
    api_key_env: str | None = None
    """The name of the variable that holds the key, as for a judge."""
    headers: dict[str, str] = {}  # noqa: RUF012
    """Further headers. Write a secret as `${NAME}`."""
    parameters: dict[str, JsonValue] = {}  # noqa: RUF012
    """Further fields of the request, such as `dimensions`."""
    requests_per_minute: float | None = None
    """The rate limit, retries included."""
    price: Price | None = None
    """Without it, calls have no cost in budgets."""
    lower_is_better: Literal[False] = False
    """Higher is always better here."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if bool(self.callable) == bool(self.model):
            raise ValueError("give either model or callable")
        misplaced = self.model_fields_set & (_OF_AN_ADDRESS if self.callable else _OF_A_FUNCTION)
        if misplaced:
            key = type(self).model_fields[min(misplaced)].alias or min(misplaced)
            raise ValueError(f"`{key}` does not go with `{'callable' if self.callable else 'model'}`")
        if "input" in self.parameters:
            raise ValueError("`parameters` cannot set input")
        if self.model:
            self._endpoint()
        return self

    def _endpoint(self) -> Endpoint:
        settings = {name: getattr(self, name) for name in _OF_AN_ADDRESS}
        provider = self.provider or ("openai_compatible" if self.base_url else "openai")
        return Endpoint.model_validate(settings | {"provider": provider})

    @property
    def bounds(self) -> tuple[float, float]:
        return -1, 1

    @property
    def origin(self) -> str:
        return "embeddings"

    def parts(self) -> dict[str, Any]:
        return without_settings(super().parts(), NOT_ANSWERING)

    def stage(self, project: Project) -> Stage:
        if self.callable is None:
            client = EmbeddingClient(self._endpoint(), self.timeout_s)
            return client.stage(_scorer(client.embed), self.parts())
        function, code, _ = project.load(self.callable, ("texts",))
        call = _scorer(lambda texts: (invoke(function, (texts,), self.timeout_s), None))
        return self.code_stage(project, call, code, self.parts())


def _scorer(embed: Embed) -> Callable[..., Answer]:
    def call(output: str, expected: str, *_: str) -> Answer:
        text, references = values_as_text(loads(output)), loads(expected)
        if is_blank(text):
            return Answer("the output is empty", -1.0, None, "EMPTY_OUTPUT")
        texts = [text, *map(as_text, each_of(references))]
        vectors, tokens = embed(texts)
        reason = f"expected {quoted(references)}, got {quoted(text)}"
        usage = (None, None) if tokens is None else (tokens, 0)
        return Answer(reason, best_cosine(vectors, len(texts)), None, None, *usage)

    return call
