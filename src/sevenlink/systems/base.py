"""Defines `Kind`, the base class of all kinds of system, with the context and the helpers that they share."""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

from sevenlink.calls import attachments
from sevenlink.calls.stage import Args, Row, Stage
from sevenlink.core.concealing import conceal, reference_digests, revealed
from sevenlink.core.model import Model
from sevenlink.core.values import ABSENT, as_text, dumps, loads, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.usercode.project import Project

PLACEHOLDER = re.compile(r"\{\{\s*(.*?)\s*\}\}")


class Turn(NamedTuple):
    """One turn of a conversation: the session's id, the user's new message, and all messages so far.

    In a conversation, a stage is called with four arguments: the three values of the case's `Slot`, then the `Turn`.
    """

    session: str
    message: Any
    messages: list[dict[str, Any]]  # what the user and the agent have said, which ends with `message`


Slot = tuple[str, str, str]
"""The arguments of the call for one case and replicate: the input as JSON, the draw, and the recorded output.

The draw is a text that tells apart the replicates of a case, and cases with identical inputs. The recorded output is
JSON, or empty if the dataset has none.
"""

Slots = Callable[[], Iterator[Slot]]
"""A function that yields all slots in order, afresh at each call, so that they are never all in memory."""

Answers = dict[str, Iterable[Row]]
"""Maps each stage's name, in the order of the stages, to its rows. There is one row per slot."""

Resolve = Callable[[str, Iterable[Args | None]], Iterable[Row]]
"""A function that returns a row for each job of the named stage, from the cache or by calling the stage.

A job of None gives a row that is marked as not run. The result can be iterated more than once.
"""


@dataclass(frozen=True)
class SystemContext:
    """The settings that any kind of system is built with, such as its version, config and seed."""

    project: Project
    version: str | None
    config: dict[str, Any]
    seed: int
    timeout_s: float
    declared: dict[str, str]  # the digests of what `depends_on` lists
    service_files: dict[str, str]  # their digests

    def parts(self, settings: dict[str, Any], *, configured: bool = True) -> dict[str, Any]:
        """Return the named values that make up a stage's fingerprint (its cache identity), apart from its code.

        They are `settings`, the version, the config with secrets hidden, the seed, and the digests of the declared
        dependencies. If `configured` is false, the stage never sees the config or the seed, so they are left out.
        """
        # Keys keep their order, which a prompt or a request can depend on.
        config = {f"config.{name}": dumps(value) for name, value in conceal(self.config, "config").items()}
        config |= reference_digests(self.config)
        named = {**settings, "version": self.version, **({**config, "seed": self.seed} if configured else {})}
        return {f"setting {name}": value for name, value in named.items()} | self.declared | self.service_files

    @cached_property
    def _config(self) -> str:
        return dumps(revealed(self.config))

    def config_for(self, input_json: str, draw: str) -> dict[str, Any]:
        """Return a copy of the config for one call, with its secrets filled in and `version` and `seed` added.

        The seed is derived from the run's seed, the case's input, and `draw`, a text that tells replicates apart.
        """
        seed = hashlib.blake2b(f"{self.seed} {draw} {input_json}".encode(), digest_size=4).digest()
        return {**loads(self._config), "version": self.version, "seed": int.from_bytes(seed) >> 1}


def as_messages(given: Any) -> list[dict[str, Any]]:
    """Return a case's input as chat messages.

    If the input is a list of messages, or has one under `messages`, that list is returned. Any other input becomes one
    user message.
    """
    messages = given.get("messages") if isinstance(given, dict) else given
    if isinstance(messages, list) and messages and all(isinstance(each, dict) and "role" in each for each in messages):
        return messages
    return [{"role": "user", "content": as_text(given)}]


def fill(template: str, config: dict[str, Any], escape: Callable[[str], str] = str) -> str:
    """Replace `{{ version }}` and `{{ config.NAME }}` in a template by their values, each passed through `escape`.

    Inserted values are never expanded again. Raise a ConfigError if a value is absent or null.
    """

    def value(found: re.Match[str]) -> str:
        given = lookup({"version": config["version"], "config": config}, found[1])
        if given is ABSENT or given is None:
            known = [f"config.{name}" for name in config if name != "version"] + (
                ["version"] if config["version"] else []
            )
            raise ConfigError("bad_template", f"the system declares nothing for {found[0]}. {nearest(found[1], known)}")
        return escape(as_text(given))

    return PLACEHOLDER.sub(value, template)


def _without_attachments(slot: Slot) -> Slot:
    """Return a call's arguments with the digests of attached files removed from the input.

    This is needed when a system that attaches files has a baseline that attaches none. Both run on the same cases, so
    the baseline's inputs hold the digests too.
    """
    return (dumps(attachments.taken_from(loads(slot[0]))[0]), *slot[1:]) if attachments.KEY in slot[0] else slot


class Kind(Model):
    """The settings and behaviour of one kind of system."""

    reports_usage: ClassVar[bool] = False  # its answers should carry their tokens
    has_stages: ClassVar[bool] = False  # hands documents between stages, which can be scored and intervened on
    converses: ClassVar[bool] = False  # its call takes a Turn
    attaches: ClassVar[bool] = False  # it sends the files whose digests an input lists

    @property
    def recorded_field(self) -> str | dict[str, str] | None:
        """Return where in a dataset's row this system finds its recorded outputs, or None if it uses none.

        The result is one path, or a dict of paths by name. The values there go into the `recorded` column of the cases.
        """
        return None

    def cannot_measure(self, source: str) -> str | None:
        """Return why this system can never report the measure `source`, such as "cost", or None if it may report it."""
        return None

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        """Return the system's stages by name. Each stage is a call with its own fingerprint and cache."""
        raise NotImplementedError

    def between_stages(self) -> dict[str, Any]:
        """Return the settings that are applied between the system's stages, such as a RAG system's `top_k`.

        Changing one makes the pipeline's observe step run again, but leaves each stage's cached calls valid.
        """
        return {}

    def call_stages(self, slots: Slots, resolve: Resolve) -> Answers:
        """Make the system's calls for all cases, one stage after another. Return the rows, keyed by the stage's name.

        `slots()` yields the arguments for each case and replicate. `resolve(name, arguments)` returns the rows of the
        named stage. It takes a row from the cache if it can, and otherwise makes the call.
        """
        return {"system": resolve("system", slots() if self.attaches else map(_without_attachments, slots()))}

    def observations(self, slots: Slots, answers: Answers) -> Iterator[tuple[Row, str | None]]:
        """Yield the final row of each case and replicate, made from the stages' `answers` without calling anything.

        Each row comes with JSON for the `stages` column, such as the documents that a RAG system retrieved, or with
        None if there is nothing to put there.
        """
        return zip(answers["system"], repeat(None))
