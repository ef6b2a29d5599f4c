"""What every kind of system is given, and what it must provide."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

from sevenlink.calls.stage import Args, Row, Stage
from sevenlink.core.concealing import conceal, reference_digests, revealed
from sevenlink.core.model import Model
from sevenlink.core.values import ABSENT, as_text, dumps, loads, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.usercode.code import Project

PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")


class Turn(NamedTuple):
    """In a conversation, a stage's call takes this after the fields of the Slot."""

    session: str
    message: Any
    messages: list[dict[str, Any]]  # what the user and the agent have said, which ends with `message`


Slot = tuple[str, str, str]
"""One case and replicate: its input as JSON; its draw, which is the replicate and which of several identical inputs
this is; and what was recorded for it, as JSON, or else nothing."""

Slots = Callable[[], Iterator[Slot]]
"""Gives all slots in order, anew each time, so that they are never held in memory."""

Answers = dict[str, Iterable[Row]]
"""By stage, in the order of the stages, a row per slot."""

Resolve = Callable[[str, Iterable[Args | None]], Iterable[Row]]
"""Gives a row per job of the named stage, from the cache or by calling; for a job of None, a row that was not run.

The result can be iterated more than once.
"""


@dataclass(frozen=True)
class SystemContext:
    """What the system is being asked to be."""

    project: Project
    version: str | None
    config: dict[str, Any]
    seed: int
    timeout_s: float
    declared: dict[str, str]  # from depends_on

    def parts(self, settings: dict[str, Any], *, configured: bool = True) -> dict[str, Any]:
        """A stage's fingerprint, before its code. One that is not `configured` never sees the config or the seed."""
        # Keys keep their order, which a prompt or a request can depend on.
        config = {f"config.{name}": dumps(value) for name, value in conceal(self.config, "config").items()}
        config |= reference_digests(self.config)
        named = {**settings, "version": self.version, **({**config, "seed": self.seed} if configured else {})}
        return {f"setting {name}": value for name, value in named.items()} | self.declared

    @cached_property
    def _config(self) -> str:
        return dumps(revealed(self.config))

    def config_for(self, input_json: str, draw: str) -> dict[str, Any]:
        """A copy of the config for one call, with the version and this slot's seed."""
        seed = hashlib.blake2b(f"{self.seed} {draw} {input_json}".encode(), digest_size=4).digest()
        return {**loads(self._config), "version": self.version, "seed": int.from_bytes(seed) >> 1}


def as_messages(given: Any) -> list[dict[str, Any]]:
    """An input is the user's message, unless it is or holds a list of messages."""
    messages = given.get("messages") if isinstance(given, dict) else given
    if isinstance(messages, list) and messages and all(isinstance(each, dict) and "role" in each for each in messages):
        return messages
    return [{"role": "user", "content": as_text(given)}]


def fill(template: str, config: dict[str, Any], escape: Callable[[str], str] = str) -> str:
    """Put in `{{ version }}` and `{{ config.NAME }}`. What they hold is never read as a template."""

    def value(found: re.Match[str]) -> str:
        given = lookup({"version": config["version"], "config": config}, found[1])
        if given is ABSENT or given is None:
            known = [f"config.{name}" for name in config if name != "version"] + (
                ["version"] if config["version"] else []
            )
            raise ConfigError("bad_template", f"the system declares nothing for {found[0]}. {nearest(found[1], known)}")
        return escape(as_text(given))

    return PLACEHOLDER.sub(value, template)


class Kind(Model):
    """The settings and behaviour of one kind of system."""

    reports_usage: ClassVar[bool] = False  # its answers should carry their tokens
    has_stages: ClassVar[bool] = False  # hands documents between stages, which can be scored and intervened on
    converses: ClassVar[bool] = False  # its call takes a Turn

    @property
    def recorded_field(self) -> str | dict[str, str] | None:
        """The path in a row of the dataset, or several by name, that goes into the cases record as `recorded`."""
        return None

    def cannot_measure(self, source: str) -> str | None:
        """Why no case could have a value for a source of usage, such as latency_ms, cost or tool_calls."""
        return None

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        raise NotImplementedError

    def between_stages(self) -> dict[str, Any]:
        """Settings that act between the stages. They are part of the node's key, though of no stage's fingerprint."""
        return {}

    def call_stages(self, slots: Slots, resolve: Resolve) -> Answers:
        """Make all of the system's calls, stage by stage."""
        return {"system": resolve("system", slots())}

    def observations(self, slots: Slots, answers: Answers) -> Iterator[tuple[Row, str | None]]:
        """Per slot, its row and, for a system with several stages, what passed between them as JSON. Calls nothing."""
        return zip(answers["system"], repeat(None))
