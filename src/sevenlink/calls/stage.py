"""The contract between the engine and anything that it calls once per case."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from sevenlink.core import limits
from sevenlink.core.model import Inputs, Price
from sevenlink.core.values import digest, dumps, loads
from sevenlink.readers.files import too_deep

if TYPE_CHECKING:
    from sevenlink.usercode.code import Code


Args = tuple[str, ...]
"""All that one call reads, as text. The case key is its digest."""

NOT_RUN = "not_run"
# Luck has no part in an error that arises before the call, so asking for that case alone hides nothing either.
_NO_CRASH = re.compile(r"timeout|connection|quota_spent|http_(40[1-478]|429|5..)|bad_(prompt|body|turns)")
_USAGE = ("input_tokens", "output_tokens", "cost")
_WITHHELD = "the reason is withheld, because it could quote a secret"


class Answer(NamedTuple):
    """What a call gave."""

    text: str | None = None  # a system's output as JSON, or the reason for a score
    score: float | None = None
    passed: bool | None = None
    code: str | None = None  # the kind of failure, by which the diagnosis groups
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None  # where the system reports it itself
    details: str | None = None  # a packed `Details`: the transcript


class Row(NamedTuple):
    """An answer as it is cached or, with `error` set and its kind in `code`, a call that gave none."""

    text: str | None = None
    score: float | None = None
    passed: bool | None = None
    code: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    details: str | None = None
    error: str | None = None
    attempts: int = 0
    latency_ms: float | None = None
    made_at: int | None = None  # milliseconds since 1970
    run_id: str | None = None

    def characters(self) -> int:
        """Of the texts that can be long."""
        return len(self.text or "") + len(self.details or "")

    def after(self, earlier: "Row") -> "Row":
        """This attempt's row, with what earlier attempts were paid added to its usage."""
        if not (earlier.input_tokens or earlier.output_tokens or earlier.cost):
            return self
        paid = {name: amount for name in _USAGE if (amount := getattr(earlier, name)) is not None}
        return self._replace(**{name: amount + (getattr(self, name) or 0) for name, amount in paid.items()})


class CallError(Exception):
    """A call gave no answer, so its case is missing unless a retry does."""

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        tokens: tuple[int | None, int | None] = (None, None),
        cost: float | None = None,
        details: str | None = None,
        is_outage: bool = False,
    ) -> None:
        super().__init__(message)
        self.kind, self.retryable, self.retry_after, self.tokens = kind, retryable, retry_after, tokens
        self.cost, self.details = cost, details  # of the turns of a conversation before the error
        # Only after an outage may a rerun keep the other cases' answers. Anything else counts as a crash.
        self.is_outage = is_outage or retryable or _NO_CRASH.fullmatch(kind) is not None


@dataclass(frozen=True)
class Terms:
    """What the suite says about reusing a stage's answers. engine/reuse.py has the rule."""

    criterion: str | None  # of an evaluator; None for the system
    max_age: str | None
    inputs: Inputs
    has_version: bool
    secrets: str  # a short digest of the settings that are stored masked
    never: str | None = None  # why its answers are never reused

    @property
    def owner(self) -> str:
        return "The system" if self.criterion is None else f"The evaluator of {self.criterion}"

    def key(self, name: str) -> str:
        """A key of the suite, as a message names it."""
        return f"`system.{name}`" if self.criterion is None else f"Its `{name}`"


@dataclass(frozen=True)
class Stage:
    """One thing that is called per case and cached per call: a system, one stage of it, or an evaluator."""

    call: Callable[..., Answer]  # takes the Args, spread
    parts: dict[str, Any]  # all else that the answer depends on, by a name that `plan` can show
    timeout_s: float | None = None  # None for our own quick code, which needs no threads
    paid: bool = False  # counts against quotas, and stops early in an outage
    counted: bool = True  # False for all but the last stage of a system, so that a case counts once against quotas
    code: "Code | None" = None  # users' code, which is watched during the calls
    terms: Terms | None = None  # None where an answer depends on `parts` alone, as a judge's does
    requests_per_minute: float | None = None
    price: Price | None = None
    close: Callable[[], None] | None = None  # frees connections after a batch of calls
    reads_secret: bool = False  # its settings hold one that was marked, which its reasons could quote
    # For a call of several turns, each with its own time-out: per calling thread, when its turn overruns.
    deadlines: dict[int, float] | None = None
    prompt: Callable[[str, str], list[dict[str, Any]]] | None = None  # the messages for an input and a draw, for `try`

    @cached_property
    def scope(self) -> str:
        """The part of the fingerprint that is known before any call."""
        return digest(self.parts)


def without_quotes(row: Row) -> Row:
    """The score of what holds a secret. Its reason could quote a part of the secret, which no mask would find."""
    if row.error is not None:
        return row._replace(error=_WITHHELD)
    is_kind = re.fullmatch("[A-Z_]+", row.code or "")
    return row._replace(text=row.text and _WITHHELD, code=row.code if is_kind else None)


def output(value: Any) -> str:
    """A system's output as JSON. Its secrets are masked only when it is written, so that it is scored as it came."""
    try:
        text = dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError("bad_output", f"the output is not a JSON value: {error}") from None
    if len(text) > limits.OUTPUT_BYTES or (
        len(text) * 4 > limits.OUTPUT_BYTES and len(text.encode()) > limits.OUTPUT_BYTES
    ):
        raise CallError("output_too_large", f"the output is over the limit of {limits.OUTPUT_BYTES // limits.MB} MB")
    if too_deep(value, text):
        raise CallError("output_too_deep", f"the output nests more than {limits.NESTING_DEPTH} levels deep")
    return text


# What a system's call reports besides its output and its usage. It goes through the case cache as one text.


class Details(NamedTuple):
    messages: str | None = None  # the transcript, as JSON
    tool_calls: int | None = None
    turns: int | None = None
    # What a simulated user used, which is no part of the system's usage.
    user_input_tokens: int | None = None
    user_output_tokens: int | None = None
    user_cost: float | None = None
    latency_ms: float | None = None  # where the time of the call is not that of the system

    @property
    def transcript_row(self) -> tuple[str | float | None, ...]:
        """The columns of the transcript record, after the case and the replicate."""
        return self[:-1]

    @property
    def user_usage(self) -> tuple[int | None, int | None, float | None]:
        return self.user_input_tokens, self.user_output_tokens, self.user_cost

    def packed(self) -> str | None:
        """A line of the numbers and a line of the messages, so that the numbers are read without the messages."""
        return None if self == NO_DETAILS else f"{dumps(self[1:])}\n{self.messages or ''}"

    @classmethod
    def unpacked(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        numbers, _, messages = text.partition("\n")
        return cls(messages or None, *loads(numbers))


NO_DETAILS = Details()
