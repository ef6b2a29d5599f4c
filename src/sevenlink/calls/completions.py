"""Turns a model's reply into a completion for a chat system or a judge, or into an error that says whether to retry.

A reply is scored only if its finish reason is known to mean that it is complete.
"""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json

from sevenlink.calls.stage import CallError
from sevenlink.core.transcript import Message, tool_calls
from sevenlink.core.values import as_text, clip, dumps, lookup
from sevenlink.readers.bodies import Tokens, meaning_of, read_body

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

Json = dict[str, Any]

_FENCE = re.compile(r"\A```(json)?|```\Z", re.IGNORECASE)

# Providers can answer 400 or 429 when the money has run out, which no wait will fix.
QUOTA_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit|credit balance is too low"
    r"|specified (\w+ )?API usage limit"
)
_FILTERED = re.compile(r'"code"\s*:\s*"(content_filter|content_policy_violation)"|"flagged_input"')
_RETRY_DELAY = re.compile(r'"retryDelay"\s*:\s*"(\d+(?:\.\d+)?)s"')  # Gemini
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
    "overloaded_error": 529,
}
_ADVICE = {
    "seed": "If this server takes no seed, set `parameters: {seed: null}`.",
    "temperature": "If this model takes no temperature, leave `temperature` out.",
    "max_tokens": "Check `max_tokens`; `provider: openai` sends it as max_completion_tokens.",
    "max_completion_tokens": "Check `max_tokens`; `provider: openai_compatible` sends it under that name.",
}


class Completion(NamedTuple):
    """A model's reply, in the same form for every provider."""

    text: str | None
    tool_calls: list[Json]
    truncated: bool
    refused: bool  # by the model, in words; a filter's refusal is an error
    tokens: Tokens
    reasoning: str | None = None  # what the provider sent in a field of its own
    messages: Sequence[Message] = ()  # with the calls that the provider ran itself

    def fault(self) -> CallError:
        """Return the error that explains why this reply is not complete text: it is cut off, refused or empty."""
        if self.truncated:
            kind, message = "truncated", "the reply was cut off by the token limit; raise `max_tokens`"
        elif self.refused:
            kind, message = "refused", f"the model refused{f': {self.text}' if self.text else ''}"
        else:
            kind, message = "empty_reply", "the reply has no text; if reasoning used up the limit, raise `max_tokens`"
        return CallError(kind, message, tokens=self.tokens)


def is_truncated(ending: Any, tokens: Tokens, accepted: Collection[str | None] = ()) -> bool:
    """Return whether the finish reason `ending` says that the token limit cut the reply off.

    A CallError is raised if the reply was filtered or interrupted, or if the reason is unknown and not in `accepted`.
    """
    meaning, shown = meaning_of(ending), clip(as_text(ending), 60)
    if meaning == "filtered":
        raise CallError("refused", f"the provider's content filter refused or cut the reply ({shown})", tokens=tokens)
    if meaning == "interrupted":
        raise CallError("interrupted", f"the provider interrupted the reply ({shown})", retryable=True, tokens=tokens)
    if meaning is None and ending not in accepted:
        message = (
            f"the reply's ending is {shown or 'empty'}, which is not known to be whole. "
            "If this server ends whole replies so, list it under `accept_endings`"
        )
        raise CallError("interrupted", message, retryable=True, tokens=tokens)
    return meaning == "truncated"


def block_text(blocks: list[Json], kind: str = "text") -> str | None:
    """Join the text of all content blocks of one kind, or return None if there is no such block.

    Mistral nests further blocks inside `thinking` blocks, so nested blocks are read too.
    """
    found = [block.get(kind, "") for block in blocks if block["type"] == kind]
    return "".join(each if isinstance(each, str) else block_text(each) or "" for each in found) if found else None


def read_completion(body: Json, form: str | None, accepted: Collection[str | None]) -> Completion:
    """Convert the JSON body of a model's reply into a `Completion`.

    `form` names the provider's API whose form the body must have, or is None to accept any known form. Raise
    LookupError if it has another. `accepted` lists further finish reasons that mean a complete reply.
    """
    try:
        reply = read_body(body, form)
    except ValueError as error:
        raise LookupError(error) from None
    calls = [call for each in reply.messages for call in each.get("tool_calls", ())]
    said = body["output"] if reply.form == "openai_responses" else [lookup(body, "choices.0.message")]
    return Completion(
        text=reply.text,
        # The provider has run the calls that have a result, so they are no part of the output.
        tool_calls=[
            {"name": call["name"], "arguments": json_or_text(call["arguments"])}
            for call, paired in zip(calls, tool_calls(reply.messages))
            if not (paired.result or paired.hosted)
        ],
        truncated=is_truncated(reply.stated_ending, reply.tokens, accepted),
        refused=any(map(_is_refusal, said)),
        tokens=reply.tokens,
        reasoning="".join(each.get("reasoning", "") for each in reply.messages) or None,
        messages=reply.messages,
    )


def _is_refusal(said: Any) -> bool:
    holders = [said, *said["content"]] if isinstance(lookup(said, "content"), list) else [said]
    return any(isinstance(each, dict) and each.get("refusal") for each in holders)


def json_or_text(text: Any) -> Any:
    """Parse text that a model wrote as JSON, with or without a code fence. Other text is returned unchanged."""
    with suppress(ValueError, TypeError, AttributeError):
        return from_json(_FENCE.sub("", text.strip()), allow_inf_nan=False)
    return text


def status_error(reply: "Reply", address: str) -> CallError:
    """Return the CallError for a provider's reply whose status is not 2xx, with advice where the cause is known."""
    error = reply.error()
    if reply.status == 402 and error.retry_after is not None:  # OpenRouter, while earlier requests hold the credit
        error.retryable = True
    elif reply.status == 402 or (reply.status in (400, 429) and QUOTA_SPENT.search(reply.text)):
        return CallError("quota_spent", f"the provider's quota or credit is spent: {reply.excerpt()}")
    elif reply.status in (400, 403) and _FILTERED.search(reply.text):
        return CallError("refused", f"the provider's content filter refused the request: {reply.excerpt()}")
    elif reply.status == 404:
        return CallError(error.kind, f"{error} Check `model`, and that `base_url` leads to the API: {address}")
    elif reply.status in (400, 422):
        advice = [text for name, text in _ADVICE.items() if re.search(rf"\b{name}\b", reply.text)]
        return CallError(error.kind, " ".join([str(error), *advice[:1]]))
    if error.retry_after is None and (delay := _RETRY_DELAY.search(reply.text)):
        error.retry_after = float(delay[1])
    return error


def error_within(reply: "Reply", body: Any, address: str, tokens: Tokens) -> CallError | None:
    """Return the error stated in the body of a 200 reply, or None if there is none.

    A gateway reports errors this way once it has begun to answer. If the error names an HTTP status, it is treated like
    a reply with that status.
    """
    found = (lookup(body, path) for path in ("error", "choices.0.error", "0.error"))
    stated = next((each for each in found if each and isinstance(each, dict | str)), None)
    if stated is None:
        return None
    inner = reply._replace(text=dumps(stated))
    names = [str(stated.get(key)) for key in ("code", "status", "type")] if isinstance(stated, dict) else []
    statuses = (int(name) if re.fullmatch(r"[45]\d\d", name) else _STATUS_OF_TYPE.get(name) for name in names)
    status = 400 if "content_filter" in names else next(filter(None, statuses), None)
    if status:
        error = status_error(inner._replace(status=status), address)
    else:
        error = CallError("interrupted", f"the provider's reply holds an error: {inner.excerpt()}", retryable=True)
    error.tokens = tokens
    return error
