"""A function's values for short texts, such as labels, which repeat from case to case."""

from collections.abc import Callable
from typing import Any

_ENTRIES, _CHARACTERS = 4096, 512


class Remembered(dict[tuple[str | None, ...], Any]):
    """`remembered[a, b]` is `function(a, b)`. Unlike `lru_cache`, it holds on to no long text."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __missing__(self, arguments: tuple[str | None, ...]) -> Any:
        value = self._function(*arguments)
        if len(self) < _ENTRIES and sum(map(len, filter(None, arguments))) < _CHARACTERS:
            self[arguments] = value
        return value
