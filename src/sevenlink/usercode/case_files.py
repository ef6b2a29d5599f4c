"""Files that belong to single cases, so that an edit to one costs only those cases' calls.

A call may use what an earlier call read and kept. So a file is a case's own only if every call that read it names it in
its arguments, and an edit spares only calls that read such a file themselves and do not name the edited one.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextvars import ContextVar

current_call: ContextVar[tuple[bytes, Sequence[str]] | None] = ContextVar("sevenlink_call", default=None)
"""The case key and the arguments of the call that is being made."""

_WORD = re.compile(r"[^\W_]+")


class Mentions:
    """Tells whether a call's arguments have all the words of one of these files' names, less the extension."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_word: dict[str, list[list[str]]] = defaultdict(list)
        for path in paths:
            if words := _WORD.findall(os.path.splitext(os.path.basename(path))[0].lower()):
                self._by_word[words[-1]].append(words)

    def any_in(self, args: Sequence[str]) -> bool:
        words = set(_WORD.findall(" ".join(args).lower()))
        return any(words.issuperset(name) for word in words & self._by_word.keys() for name in self._by_word[word])
