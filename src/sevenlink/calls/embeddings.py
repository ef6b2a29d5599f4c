"""Get embeddings from the API of OpenAI, or from a compatible server."""

from typing import Any

from sevenlink.calls import provider_errors
from sevenlink.calls.providers import Client, Endpoint
from sevenlink.calls.stage import CallError
from sevenlink.core.secrets import public_url
from sevenlink.core.values import dumps


class EmbeddingClient(Client):
    """A client for one embedding model, whose address lies beside that of chat."""

    def __init__(self, endpoint: Endpoint, timeout_s: float) -> None:
        super().__init__(endpoint, timeout_s)
        base, _, query = self._url.partition("/chat/completions")
        self._url = f"{base.removesuffix('/embeddings')}/embeddings{query}"

    def embed(self, texts: list[str]) -> tuple[list[Any], int | None]:
        """Send one request without retries. Return a vector for each text, and the number of tokens that were read."""
        body = {"model": self._model, "input": texts} | self._endpoint.parameters
        reply = self._http.send("POST", self._url, self._headers, dumps(body))
        if not 200 <= reply.status < 300:
            raise provider_errors.status_error(reply, public_url(self._url))
        found = reply.json()
        try:
            vectors = [each["embedding"] for each in sorted(found["data"], key=lambda each: each.get("index", 0))]
            tokens = (found.get("usage") or {}).get("prompt_tokens")
        except (LookupError, TypeError, AttributeError):
            raise CallError("bad_reply", f"the reply is no list of embeddings: {reply.excerpt()}") from None
        return vectors, tokens if type(tokens) is int else None
