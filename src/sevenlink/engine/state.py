"""The state that changes during a run: its warnings, its spending, and whether it must stop."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sevenlink.calls.pacing import Pace
from sevenlink.vocabulary import Status


class Halt(Exception):
    """An exception that ends the run early, with a status and a reason, and without metrics or decisions."""

    def __init__(self, status: Status, reason: str, message: str) -> None:
        super().__init__(status, reason, message)
        self.status, self.reason, self.message = status, reason, message

    def __str__(self) -> str:
        return self.message


class Progress(NamedTuple):
    """How far one stage's calls have got, as reported to progress listeners."""

    stage: str
    done: int
    total: int
    errors: int
    retries: int


class RunState:
    """A run's warnings, call counts, spending and request to stop. It is thread-safe, and no result depends on it.

    A dry run (`is_dry`) stores nothing and ignores requests to stop.
    """

    def __init__(self, warnings: Iterable[str] = (), *, is_dry: bool = False) -> None:
        self.is_dry = is_dry
        self.halt: Halt | None = None
        self.calls: dict[str, Counter[str]] = {"system": Counter(), "evaluators": Counter()}
        self.paid_calls = 0  # the calls that count against quotas
        self.usage: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))
        # Why cached answers were not reused: by link, and then by the name of the system or evaluator.
        self.stale: dict[str, dict[str, str]] = defaultdict(dict)
        self.called_again: dict[str, str] = {}  # the same reasons, for a system or evaluator that was then called
        self.others_files: set[str] = set()  # changed files that another part of the suite's code had used
        self.oldest_reused: float | None = None  # when the oldest reused observation was made
        self.paces: dict[tuple[str, int], Pace] = {}  # by host and port
        self.listeners: list[Callable[[Progress], None]] = []
        self._warnings = dict.fromkeys(warnings)
        self._lock = threading.Lock()

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings)

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def start_over(self, warnings: Iterable[str]) -> None:
        """Reset the warnings to `warnings`, and the call counts and cache savings to zero, before the links run again.

        Spending, the counts of model calls and the savings from replayed model replies are kept.
        """
        self._warnings, self.oldest_reused = dict.fromkeys(warnings), None
        for party in self.calls.keys() - {"model"}:
            self.calls[party]["made"] = self.calls[party]["reused"] = 0
        with self._lock:
            for amounts in self.usage.values():
                amounts["saved_tokens"], amounts["saved_cost"] = amounts["replayed_tokens"], amounts["replayed_cost"]

    def stop(self, status: Status, reason: str, message: str) -> None:
        """Ask the run to end. This is safe in a signal handler. If it is called twice, the first reason is kept."""
        if not self.is_dry:
            self.halt = self.halt or Halt(status, reason, message)

    def check(self) -> None:
        if self.halt:
            raise self.halt

    def add_usage(self, party: str, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self.usage[party][name] += amount

    def count_model_calls(self, *, made: int = 0, replayed: int = 0) -> None:
        with self._lock:
            self.calls.setdefault("model", Counter()).update(made=made, replayed=replayed)

    def add_replayed(self, party: str, tokens: int, cost: float) -> None:
        """Count the tokens and cost that `party`, such as the system, saved by reusing stored model replies."""
        self.add_usage(party, saved_tokens=tokens, replayed_tokens=tokens, saved_cost=cost, replayed_cost=cost)

    def left_of(self, budget: Iterable[tuple[str, float | None]]) -> dict[str, float]:
        """Return how much remains of each limit (tokens, cost) that a budget declares."""
        spent = self.spent()
        return {name: limit - spent[name] for name, limit in budget if limit is not None}

    def spent(self) -> dict[str, float]:
        """Return the total tokens and cost spent so far, under the same keys that a budget uses."""
        with self._lock:
            parties = self.usage.values()
            return {
                "tokens": sum(each["input_tokens"] + each["output_tokens"] for each in parties),
                "cost": sum(each["cost"] for each in parties),
            }

    def report(self, progress: Progress) -> None:
        for listener in self.listeners:
            listener(progress)
