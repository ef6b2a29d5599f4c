"""Turn a model provider's error into a CallError, whether it comes as an HTTP status or in the body of a 200 reply."""

import re
from typing import TYPE_CHECKING, Any

from sevenlink.calls.completions import Tokens
from sevenlink.calls.stage import CallError
from sevenlink.core.values import dumps, lookup

if TYPE_CHECKING:
    from sevenlink.calls.http import Reply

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
