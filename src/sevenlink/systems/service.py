"""The `http` system, which sends a request for each case or turn, and the templates of its URL and body."""

import re
import uuid
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Literal
from urllib.parse import quote

from pydantic import JsonValue

from sevenlink.calls.stage import Answer, CallError, Stage
from sevenlink.core.concealing import reference_digests, revealed
from sevenlink.core.references import reveal, reveal_url
from sevenlink.core.secrets import public_url, remember_header, without_credentials
from sevenlink.core.setting_digests import setting_digests, user_digest
from sevenlink.core.values import ABSENT, as_text, dumps, first_key, loads, lookup, texts_within
from sevenlink.errors import ConfigError, nearest
from sevenlink.systems.base import PLACEHOLDER, Kind, SystemContext, Turn, as_messages, fill
from sevenlink.systems.results import answer_of
from sevenlink.systems.service_replies import ReplyPaths

_PER_CALL = ("input", "message", "messages", "session")

_SESSION = re.compile(r"\{\{\s*session\s*\}\}")
_TURN_BODY = {name: f"{{{{ {name} }}}}" for name in Turn._fields}


def _paths(template: Any) -> Iterator[str]:
    """Return the path inside each `{{ }}` placeholder of a JSON template."""
    return (path for text in texts_within(template) for path in PLACEHOLDER.findall(text))


def check_body(template: Any, config: dict[str, Any]) -> None:
    """Raise a ConfigError if a body template uses an unknown variable or config key, or never uses the case's input.

    A template uses the input if it reads `input`, `message` or `messages`.
    """
    known = [*_PER_CALL, "config", "version"]
    for path in _paths(template):
        if first_key(path) not in known:
            advice = f"It can use {', '.join(known)}; a field of the input is written input.NAME"
            raise ConfigError("bad_template", f"http.body uses {{{{ {path} }}}}, which is not defined. {advice}")
        if first_key(path) == "config" and lookup({"config": config}, path) is ABSENT:
            advice = nearest(path, [f"config.{name}" for name in config])
            raise ConfigError("bad_template", f"the system declares nothing for {{{{ {path} }}}}. {advice}")
    if not {"input", "message", "messages"} & set(map(first_key, _paths(template))):
        advice = 'Write "{{ input }}" or "{{ message }}", in quotes and with two braces'
        raise ConfigError("bad_template", f"http.body never uses the case, so all cases send one request. {advice}")


def filled(template: Any, variables: dict[str, Any]) -> Any:
    """Return a JSON body template with its `{{ }}` placeholders filled in. Raise a CallError if a value is absent.

    A string that is exactly one placeholder becomes that value, with its JSON type. Inserted values are never expanded
    again.
    """

    def value(path: str) -> Any:
        if (found := lookup(variables, path)) is ABSENT:
            raise CallError("bad_body", f"http.body cannot be filled in: this case has no {path}")
        return found

    if isinstance(template, dict):
        return {key: filled(each, variables) for key, each in template.items()}
    if isinstance(template, list):
        return [filled(each, variables) for each in template]
    if not isinstance(template, str):
        return template
    if (first := PLACEHOLDER.match(template)) and first.end() == len(template):
        return value(first[1])
    return PLACEHOLDER.sub(lambda found: as_text(value(found[1])), template)


def leading_url(template: str, config: dict[str, Any]) -> tuple[str, str]:
    """Split a URL template into the value of the placeholder at its start, and the rest of the template.

    For example, `{{ config.url }}/ask` gives the configured URL and "/ask". So the host can be set from outside the
    suite. The placeholder must be followed by `/`, `?` or nothing. Any other template gives ("", template).

    Raise a ConfigError if the value holds a credential. Raise one too if the value has a query or a fragment and the
    template goes on after the placeholder.
    """
    found = PLACEHOLDER.match(template)
    if not found or template[found.end() : found.end() + 1] not in ("", "/", "?"):
        return "", template
    url, rest = fill(found[0], config).strip(), template[found.end() :]
    if without_credentials("url", url) != url:
        raise ConfigError(
            "bad_url",
            f"{found[0]} holds a password or a key, and its value is stored with the run. "
            "Put the secret in the suite, as ${NAME} in a header or in the query.",
        )
    if rest and ("?" in url or "#" in url):
        raise ConfigError("bad_url", f"{found[0]} has a query or a fragment, so the suite's url cannot go on after it")
    return (url.removesuffix("/") if rest.startswith("/") else url), rest


class HttpSystem(Kind, ReplyPaths):
    """A service that gets an HTTP request for each case. Redirects are not followed."""

    converses: ClassVar[bool] = True

    url: str
    """The address. A placeholder is escaped, unless it stands for the whole URL or for all before a path, as in `{{
    config.url }}/ask`."""
    method: Literal["POST", "PUT", "PATCH", "GET"] = "POST"
    """GET sends the body as query parameters; the others send it as JSON."""
    headers: dict[str, str] = {}  # noqa: RUF012
    """Headers of each request. Write a secret as `${NAME}`."""
    body: JsonValue = None
    """A JSON template over `input`, `config`, `version`, `message`, `messages` and `session`. A text that is one
    placeholder, as in `{{ input.items }}`, becomes its value. The default is the input or, in a conversation, an object
    of the last three."""

    def cannot_measure(self, source: str) -> str | None:
        needed = {"tokens": ["input_tokens", "output_tokens"], "tool_calls": ["messages"]}.get(source, [source])
        absent = [
            name for name in needed if name not in ("latency_ms", "turns", "attempts") and not self.can_report(name)
        ]
        return f"an http system reports it only where http.{absent[0]}_path says" if absent else None

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        import httpx

        from sevenlink.calls.http import Http, check_request

        http = Http(context.timeout_s)
        given_url, url = leading_url(reveal_url(self.url), context.config_for("", ""))
        headers = {name: reveal(value) for name, value in self.headers.items()}
        for name, value in headers.items():
            remember_header(name, value)

        if self.stream and "accept" not in map(str.lower, headers):
            headers["Accept"] = "text/event-stream"
        template = revealed(self.body)
        uses_session = any(map(_SESSION.search, (url, *headers.values())))
        if template is not None:
            check_body(template, context.config_for("", ""))

        def request(config: dict[str, Any], session: str) -> tuple[str, dict[str, str]]:
            path, *values = (_SESSION.sub(session, each) if uses_session else each for each in (url, *headers.values()))
            sent = {name: fill(value, config).strip() for name, value in zip(headers, values)}
            return given_url + fill(path, config, partial(quote, safe="")), sent

        def call(input_json: str, draw: str, _recorded: str, turn: Turn | None = None) -> Answer:
            config, body, session = context.config_for(input_json, draw), input_json, ""
            if turn or template is not None or uses_session:
                given = loads(input_json)
                said = turn or Turn(uuid.uuid4().hex, given, as_messages(given))
                session = said.session
                variables = {"input": given, "config": config, "version": context.version, **said._asdict()}
                default = _TURN_BODY if turn else "{{ input }}"
                body = dumps(filled(default if template is None else template, variables))
            address, sent = request(config, session)
            if self.method == "GET":
                given = loads(body)
                query = {k: as_text(v) for k, v in (given if isinstance(given, dict) else {"input": given}).items()}
                reply = http.send("GET", httpx.URL(address).copy_merge_params(query), sent, None).check()
            else:
                reply = http.send(self.method, address, sent, body).check()
            return answer_of(self.read(reply, shown_url), is_turn=turn is not None)

        check_request(*request(context.config_for("", ""), "session"))
        shown_url = public_url(given_url + url)
        settings = {f"http.{name}": value for name, value in self.settings().items()}
        if template is not None:  # with its keys in order, as they are sent
            settings |= {"http.body": dumps(settings["http.body"])} | reference_digests({"http.body": self.body})
        if self.stream or self.messages_path:
            settings["the reading of replies"] = 2  # raise it when the same reply gives another output or transcript
        settings |= user_digest(given_url + url)
        parts = context.parts(settings | {"address": shown_url} | setting_digests(self.url, self.headers))
        return {"system": Stage(call, parts, timeout_s=http.backstop_s, paid=True, close=http.close)}
