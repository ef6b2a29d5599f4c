"""`http`: a service that takes the input as its body."""

from functools import partial
from typing import Any, ClassVar, Literal
from urllib.parse import quote

from sevenlink.calls.stage import Answer, CallError, Stage, output
from sevenlink.core.secrets import SECRET_NAME, public_url, remember, reveal, reveal_url, setting_digests, user_digest
from sevenlink.core.values import ABSENT, as_text, loads, lookup
from sevenlink.systems.base import Kind, SystemContext, fill
from sevenlink.systems.urls import leading_url


class HttpSystem(Kind):
    remote: ClassVar[bool] = True
    needs_version: ClassVar[bool] = True

    url: str
    """A placeholder is escaped, unless it stands for the whole URL or for all before a path: "{{ config.url }}/ask"."""
    method: Literal["POST", "PUT", "PATCH", "GET"] = "POST"
    """GET sends the input as query parameters; the others send it as the JSON body."""
    headers: dict[str, str] = {}  # noqa: RUF012
    output_path: str | None = None
    """Where the output is in the JSON reply. Without it, the whole reply is the output."""

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        import httpx

        from sevenlink.calls.http import Http, check_request

        http = Http(context.timeout_s)
        given_url, url = leading_url(reveal_url(self.url), context.config_for("", ""))
        headers = {name: reveal(value) for name, value in self.headers.items()}
        for name, value in headers.items():
            if SECRET_NAME.search(name):
                remember(value.rpartition(" ")[2])

        def request(input_json: str, draw: str) -> tuple[str, dict[str, str]]:
            config = context.config_for(input_json, draw)
            filled = {name: fill(value, config).strip() for name, value in headers.items()}
            return given_url + fill(url, config, partial(quote, safe="")), filled

        def call(input_json: str, draw: str, _recorded: str) -> Answer:
            address, sent = request(input_json, draw)
            if self.method == "GET":
                given = loads(input_json)
                query = {k: as_text(v) for k, v in (given if isinstance(given, dict) else {"input": given}).items()}
                reply = http.send("GET", httpx.URL(address).copy_merge_params(query), sent, None).check()
            else:
                reply = http.send(self.method, address, sent, input_json).check()
            is_text = not self.output_path and reply.headers.get("content-type", "").startswith("text/plain")
            value: Any = reply.text if is_text else lookup(reply.json(), self.output_path)
            if value is ABSENT:
                raise CallError("bad_reply", f"the reply has no {self.output_path!r} (output_path): {reply.excerpt()}")
            return Answer(output(value))

        check_request(*request("", ""))
        settings = {f"http.{name}": value for name, value in self.settings().items()}
        settings |= user_digest(given_url + url)
        parts = context.parts(
            settings | {"address": public_url(given_url + url)} | setting_digests(self.url, self.headers)
        )
        return {"system": Stage(call, parts, timeout_s=http.backstop_s, paid=True, close=http.close)}
