"""What a callable returns when it has more to report than its output."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Result:
    """An output with its transcript and usage. Without an output, it is the last reply in `messages`."""

    output: Any = None
    _: KW_ONLY
    messages: Sequence[Any] | Mapping[str, Any] | None = None
    """In the form of OpenAI (chat or responses) or of Anthropic, as dicts or as their SDKs' objects."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
