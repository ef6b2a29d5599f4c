"""Defines `Stage`, which is a system or an evaluator as the engine calls it, and the answers and errors of a call."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from json.encoder import encode_basestring
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from pydantic import BaseModel
from pydantic_core import to_json

from sevenlink.core import limits
from sevenlink.core.concealing import has_marks, holds_revealed_secret, with_marks_revealed, without_marked_values
from sevenlink.core.model import Inputs, Price
from sevenlink.core.values import digest, dumps, json_encoder, loads
from sevenlink.readers.files import too_deep

if TYPE_CHECKING:
    from sevenlink.usercode.code import Code

Args = tuple[str, ...]
"""All the inputs of one call, as strings. Their digest is the call's key in the per-case cache."""

M = TypeVar("M", bound=BaseModel)

NOT_RUN = "not_run"
USAGE = ("input_tokens", "output_tokens", "cost")

# These kinds of error do not count as crashes: outages, and errors that arise before the request is sent. Neither
# depends on a lucky answer, so calling only the failed cases again hides nothing.
_NO_CRASH = re.compile(r"timeout|connection|quota_spent|http_(40[1-478]|429|5..)|bad_(prompt|body|turns|attachment)")
_WITHHELD = "the reason is withheld, because it could quote a secret"


class Answer(NamedTuple):
    """The result of one successful call: a system's output or an evaluator's score, with its token usage."""

    text: str | None = None  # a system's output as JSON, or the reason for a score
    score: float | None = None
    passed: bool | None = None
    code: str | None = None  # the kind of failure, by which the diagnosis groups
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None  # where the system reports it itself
    details: str | None = None  # a packed `Details`: the transcript


class Row(NamedTuple):
    """The stored record of one call: the fields of its `Answer`, and its attempts, latency, time and run.

    A failed call has its message in `error`, and its kind of error in `code`.
    """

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
    model_calls: str | None = None  # a packed `ModelCalls`

    def characters(self) -> int:
        """Return the number of characters in `text` and `details` together, the two fields that can be long."""
        return len(self.text or "") + len(self.details or "")

    def delayed(self, seconds: float) -> "Row":
        """Return this row with `seconds`, the time that earlier failed attempts took, added to its latency.

        A row without a latency is returned unchanged.
        """
        if self.latency_ms is None:
            return self
        lost_ms, details = round(seconds * 1000, 3), Details.unpacked(self.details)
        if details.latency_ms is not None:
            details = details._replace(latency_ms=details.latency_ms + lost_ms)
        return self._replace(latency_ms=self.latency_ms + lost_ms, details=details.packed())

    def after(self, earlier: "Row") -> "Row":
        """Return this row with the tokens and cost of `earlier`, the row of the previous attempts, added to its own."""
        if not (earlier.input_tokens or earlier.output_tokens or earlier.cost):
            return self
        paid = {name: amount for name in USAGE if (amount := getattr(earlier, name)) is not None}
        return self._replace(**{name: amount + (getattr(self, name) or 0) for name, amount in paid.items()})


class CallError(Exception):
    """Raised when a call fails to give an answer. Its case counts as not measured unless a retry succeeds."""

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


def timed_out(timeout_s: float, advice: str = "", *, retryable: bool = False) -> CallError:
    """Return the error for a call that gave no answer within its time-out."""
    return CallError("timeout", f"no answer within {timeout_s:g} s{advice}", retryable=retryable)


def output_too_large() -> CallError:
    """Return the error for a system's output that is over the limit on its size."""
    return CallError("output_too_large", f"the output is over the limit of {limits.OUTPUT_BYTES // limits.MB} MB")


def is_larger_than(text: str, limit: int) -> bool:
    """Return whether a text takes more than `limit` bytes in UTF-8. It is encoded only if its length leaves doubt."""
    return len(text) > limit or (len(text) * 4 > limit and len(text.encode()) > limit)


@dataclass(frozen=True)
class Terms:
    """The suite's settings for reusing a stage's cached answers. engine/reuse.py applies them."""

    criterion: str | None  # of an evaluator; None for the system
    max_age: str | None
    inputs: Inputs
    has_version: bool
    secrets: str  # a short digest of the settings that are stored masked
    never: str | None = None  # why its answers are never reused
    replay: bool | tuple[str, ...] = True  # whether models' replies are replayed, or those of which further hosts

    @property
    def owner(self) -> str:
        return "The system" if self.criterion is None else f"The evaluator of {self.criterion}"

    def key(self, name: str) -> str:
        """Return the words that an error or a warning uses for the setting `name`.

        For "max_age", the result is "`system.max_age`" for the system, and "Its `max_age`" for an evaluator.
        """
        return f"`system.{name}`" if self.criterion is None else f"Its `{name}`"


@dataclass(frozen=True)
class Stage:
    """A function that is called for each case and whose answers are cached, with the settings for calling it.

    It stands for a system, one step of a system (such as retrieval), or an evaluator.
    """

    call: Callable[..., Answer]  # takes the Args, spread
    parts: dict[str, Any]  # all else that the answer depends on, by a name that `plan` can show
    timeout_s: float | None = None  # None for our own quick code, which needs no threads
    paid: bool = False  # counts against quotas, and stops early in an outage
    counted: bool = True  # False for all but the last stage of a system, so that a case counts once against quotas
    code: "Code | None" = None  # users' code, which is watched during the calls
    reports_usage: bool = False  # its code hands over the model's reply, so usage is known without the seam
    terms: Terms | None = None  # None where an answer depends on `parts` alone, as a judge's does
    not_before: float = 0  # of a judge, when it was found to have changed: its earlier answers are not reused
    requests_per_minute: float | None = None
    price: Price | None = None
    ready: Callable[[], None] | None = None  # prepares the calling thread before each attempt, outside its time
    close: Callable[[], None] | None = None  # frees connections after a batch of calls
    reads_secret: bool = False  # its settings hold a `${secret:NAME}`, which its reasons could quote
    # For a call of several turns, each with its own time-out: per calling thread, when its turn overruns.
    deadlines: dict[int, float] | None = None
    prompt: Callable[[str, str], list[dict[str, Any]]] | None = None  # the messages for an input and a draw, for `try`
    service: str | None = None  # a digest of the system's `service_files`

    @property
    def server_version(self) -> Any:
        """Return the stage's `version` setting, paired with the digest of the `service_files` if there are any.

        A stored reply from a gateway or a self-hosted model is reused only while this value stays the same.
        """
        version = self.parts.get("setting version")
        return [version, self.service] if self.service else version

    @cached_property
    def scope(self) -> str:
        """Return a digest of the stage's settings and code (`parts`), which is known before any call is made."""
        return digest(self.parts)


def without_quotes(row: Row) -> Row:
    """Return a score's row with its reason or error message replaced by a note that it is withheld.

    This is for a call that involved a secret. The reason could quote a part of the secret, which masking would not
    find. A score's `code` is dropped too, unless it is a constant in capitals.
    """
    if row.error is not None:
        return row._replace(error=_WITHHELD)
    is_kind = re.fullmatch("[A-Z_]+", row.code or "")
    return row._replace(text=row.text and _WITHHELD, code=row.code if is_kind else None)


_LONG = 10_000  # characters


def _encode_text(text: str) -> str:
    """Return a string as JSON. Long ASCII text goes to pydantic, which writes the same, four times as fast."""
    return to_json(str.__str__(text)).decode() if len(text) > _LONG and text.isascii() else encode_basestring(text)


_LONG_ENCODER = json_encoder(_encode_text)  # writes the same JSON as the plain one, but is slower on short texts


def _has_long_text(value: Any) -> bool:
    """Return whether a value is or holds a long text. For speed, only the last item of a list is looked at."""
    kind = type(value)
    for part in value.values() if kind is dict else value[-1:] if kind is list else (value,):
        kind = type(part)
        if len(part) > _LONG if kind is str else (kind is dict or kind is list) and _has_long_text(part):
            return True
    return False


def output(value: Any) -> str:
    """Serialise a system's output as JSON, and raise a CallError if it is not JSON, too large or too deep.

    Secrets are masked only later, when the output is stored, so that evaluators score the original.
    """
    try:
        text = dumps(value, _LONG_ENCODER) if _has_long_text(value) else dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise CallError("bad_output", f"the output is not a JSON value: {error}") from None
    if len(text) <= limits.NESTING_DEPTH:  # too short to be over either limit
        return text
    if is_larger_than(text, limits.OUTPUT_BYTES):
        raise output_too_large()
    if too_deep(value, text):
        raise CallError("output_too_deep", f"the output nests more than {limits.NESTING_DEPTH} levels deep")
    return text


class Details(NamedTuple):
    """The transcript of a system's call and the figures that go with it, such as its counts of tool calls and turns.

    The per-case cache stores all of this as one string.
    """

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
        """Return this call's values for the table of transcripts: all columns after the case id and the replicate."""
        return self[:-1]

    @property
    def user_usage(self) -> tuple[int | None, int | None, float | None]:
        return self.user_input_tokens, self.user_output_tokens, self.user_cost

    def packed(self) -> str | None:
        """Serialise the details as one string, or return None if they are empty.

        The first line has the numbers and the second the messages, so the numbers can be read without parsing the
        messages.
        """
        return None if self == NO_DETAILS else f"{dumps(self[1:])}\n{self.messages or ''}"

    @classmethod
    def unpacked(cls, text: str | None) -> Self:
        if text is None:
            return cls()
        numbers, _, messages = text.partition("\n")
        return cls(messages or None, *loads(numbers))


NO_DETAILS = Details()


def staged(settings: M, build: Callable[[M], dict[str, Stage]], *, keys_count: bool) -> dict[str, Stage]:
    """Build stages by calling `build` with a copy of the settings in which the secrets are filled in.

    A stage's fingerprint holds a short digest of each secret, never its value. A credential, such as an API key, is
    left out altogether, so that cached answers stay valid when the credential changes.

    With `keys_count`, credentials get a digest too. That is for an evaluator that searches outputs for a credential,
    whose scores depend on the credential's value.
    """
    if not has_marks(settings):
        return build(settings)
    stages = {}
    for name, stage in build(with_marks_revealed(settings)).items():
        parts = without_marked_values(stage.parts, settings, keys_count=keys_count)
        stages[name] = replace(stage, parts=parts, reads_secret=holds_revealed_secret(settings))
    return stages


def files_of(stages: Iterable[Stage], opened: Iterable[Mapping[str, str]] = ()) -> list[str]:
    """Return the paths, relative to the suite's folder, of the files that these stages' fingerprints list.

    `opened` has further fingerprint entries (`Footprint.opened`), for the files that the stages first read during their
    calls. Those files are included.
    """
    parts = [part for each in (*(stage.parts for stage in stages), *opened) for part in each]
    return [part.partition("file ")[2] for part in parts if part.startswith(("file ", "declared file "))]
