"""Defines `System`, the settings of the system under test.

To add a kind of system, write its class in this package and add a field for it to `System`.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal, Self, get_args

from pydantic import Field, JsonValue, model_validator

from sevenlink.calls.replay import Hosts, is_known_model, listed_hosts, parse_address, parse_host
from sevenlink.calls.stage import Stage, Terms, staged
from sevenlink.core.concealing import secrets_digest
from sevenlink.core.model import Age, DependsOn, Function, Inputs, Model
from sevenlink.core.references import reveal_url
from sevenlink.core.values import digest
from sevenlink.systems.base import Kind, SystemContext
from sevenlink.systems.chat import ChatSystem
from sevenlink.systems.command import CommandSystem
from sevenlink.systems.conversation import Conversation
from sevenlink.systems.function import FunctionSystem
from sevenlink.systems.rag import RagSystem
from sevenlink.systems.recorded import RecordedSystem
from sevenlink.systems.service import HttpSystem
from sevenlink.usercode.footprint import BACKEND, SERVICE
from sevenlink.usercode.project import Project

# Sevenlink adds these keys to `config`, the second kind only in a conversation.
FILLED_PER_CALL, FILLED_PER_TURN = ("version", "seed"), ("session", "messages", "input")


class System(Model):
    """The system under test. Give exactly one of `callable`, `command`, `http`, `recorded`, `chat` and `rag`."""

    callable: Function | None = None
    """`module:function`, called as `f(input)` or `f(input, config)`. It returns a JSON value, a dataclass or a pydantic
    model. It may be async; a sync one is called from several threads."""
    command: tuple[str, ...] | None = Field(default=None, min_length=1)
    """A program and its arguments, run without a shell for each case. It reads the input from standard input, and its
    standard output is the output. Arguments take `{{ version }}` and `{{ config.NAME }}`."""
    http: HttpSystem | None = None
    """A service behind HTTP."""
    recorded: RecordedSystem | None = None
    """Outputs that are in the dataset already. Nothing is called."""
    chat: ChatSystem | None = None
    """A model and a prompt."""
    rag: RagSystem | None = None
    """A retriever and a generator, with their stages recorded."""

    python: str | None = None
    """The interpreter or virtual environment in which the `callable` runs. It needs Python 3.8, and not Sevenlink."""
    parse_json: bool = False
    """Read a `command`'s output that is JSON as a value, so that evaluators can name its fields."""
    conversation: Conversation | None = None
    """Makes each case a conversation with a `callable`, `http` or `chat` system."""
    capture: Literal["otel"] | None = None
    """Take a callable's transcript and usage from the OpenTelemetry spans that it emits during its call."""
    version: str | None = None
    """Change it when the system changes unseen. Without one, an `http` system and a function object are called in every
    run."""
    config: dict[str, JsonValue] = {}  # noqa: RUF012
    """Values for the system, which `--set` can change. A function also gets `version`, and a `seed` for the case and
    replicate. `url`, `headers` and `model` take `{{ version }}` and `{{ config.NAME }}`."""
    as_written: bool = False
    """Take the keys of `config` as they stand, even if the code has a name that is nearly the same."""
    depends_on: DependsOn = Field(default_factory=DependsOn)
    """Further files and variables that belong to the system's fingerprint."""
    timeout_s: float = Field(default=60, gt=0)
    """Seconds for each attempt."""
    max_age: Age | None = None
    """Older outputs are not reused: `30m`, `12h`, `7d` or `never`. The default is 12h. Giving it says that the world
    outside holds still for that long, which allows reuse of a self-hosted model, and of code that is not
    self-contained."""
    replay: bool | tuple[str, ...] = True
    """Whether a model request that equals a stored one gets the stored reply. By default those to vendors' own
    addresses do. A list adds hosts, as `HOST` or `HOST:PORT`, where a model's name means one model."""
    inputs: Inputs = Field(default_factory=Inputs)
    """The files and variables that must be unchanged for the outputs of your code to be reused. The default is all."""
    shared_files: tuple[str, ...] = ()
    """For a `git:` baseline: the ignored files, folders or glob patterns that the old code gets a copy of, besides
    `.env*`."""
    build: str | None = None
    """For a `git:` baseline: a shell command that makes the old code's other ignored files. It runs in the suite's
    folder of a temporary checkout."""
    service_files: tuple[str, ...] | None = None
    """The files, folders or glob patterns from which a service that the system calls is built, or `[]` if there is
    none. They belong to the fingerprint. By default, a `git:` baseline suspects every changed file."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, name) is not None for name in KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(KINDS)}")
        if self.python and not isinstance(self.callable, str):
            raise ValueError("`python` goes with a `callable` that is written as module:function")
        if self.parse_json and not self.command:
            raise ValueError("`parse_json` goes with a `command` here, or else under `chat`")
        if self.capture and (self.callable is None or self.python):
            raise ValueError("`capture` goes with a `callable` in this process: the spans of another cannot be seen")
        if self.inputs != Inputs() and not self.runs_own_code:
            raise ValueError("`inputs` goes with a system that runs your code: no other kind reads the project's files")
        if not isinstance(self.replay, bool):
            if self.http or self.recorded or self.command or self.python:
                raise ValueError("`replay` goes with a `callable`, `rag` or `chat` system whose model calls are seen")
            for host in self.replay:
                parse_host(host)
        if self.conversation and not self.kind.converses:
            raise ValueError("a `conversation` goes with a `callable`, `http` or `chat` system")
        if self.conversation and self.chat and (self.chat.prompt or self.chat.prompt_file):
            raise ValueError("in a `conversation`, the user's messages take the place of chat.prompt; use chat.system")
        per_turn = FILLED_PER_TURN if self.conversation and self.callable else ()
        if taken := {*FILLED_PER_CALL, *per_turn} & set(self.config):
            raise ValueError(f"config.{min(taken)} is filled in for each call; give yours another name")
        return self

    @property
    def kind_name(self) -> str:
        return next(name for name in KINDS if getattr(self, name) is not None)

    @property
    def kind(self) -> Kind:
        kind = getattr(self, self.kind_name)
        if self.command:
            return CommandSystem(command=self.command, parse_json=self.parse_json)
        return (
            kind if isinstance(kind, Kind) else FunctionSystem(callable=kind, capture=self.capture, python=self.python)
        )

    @property
    def runs_own_code(self) -> bool:
        """Return whether the system runs the user's code, as opposed to being only settings and an address.

        It does if it is a `callable`, `command` or `rag` system, or if its chat model or simulated user is a
        `callable`.
        """
        models = (self.chat, self.conversation and self.conversation.user)
        return bool(self.callable or self.command or self.rag or any(each and each.callable for each in models))

    @property
    def replayed_hosts(self) -> Hosts:
        return listed_hosts(self.replay)

    @property
    def may_cost(self) -> bool:
        """Return whether the system or its simulated user can report a cost that counts against `budget.cost`."""
        user = self.conversation and self.conversation.user
        return bool(user and user.price) or (self.recorded is None and not self.kind.cannot_measure("cost"))

    def stages(self, project: Project, seed: int) -> dict[str, Stage]:
        """Return the system's stages by name, ready to call, each with the settings for reusing its cached outputs.

        A stage is one cached call for each case. Most systems have only the stage `system`, and a `rag` system has one
        for each of its functions. With `conversation`, one call of the stage plays a whole conversation. `seed` is the
        run's seed.
        """
        context = self.context(project, seed)
        stages = staged(self.kind, lambda kind: kind.stages(context), keys_count=False)
        if self.conversation:
            turn = stages["system"]
            stages = staged(self.conversation, lambda each: {"system": each.around(turn, context)}, keys_count=False)
        return self.with_terms(stages, context)

    def with_terms(self, stages: dict[str, Stage], context: SystemContext) -> dict[str, Stage]:
        """Return copies of the stages with two fields set that control the reuse of outputs and model replies.

        `terms` is set to the result of `System.terms`. `service` is set to a digest of the `service_files`, if any.
        """
        service = digest(context.service_files) if context.service_files else None
        return {name: replace(stage, terms=self.terms(), service=service) for name, stage in stages.items()}

    def calls_a_service(self, unseen: Collection[str]) -> bool:
        """Return whether the system calls anything but a vendor's model or a host that is listed in its `replay`.

        `unseen` comes from the footprint of its calls. An `http` system always counts as calling a service.
        """
        if self.chat and not self.chat.callable:
            return not is_known_model(parse_address(reveal_url(self.chat.address)), self.replayed_hosts)
        return bool(self.http) or SERVICE in unseen or BACKEND in unseen

    def terms(self) -> Terms | None:
        """Return the settings that say when this system's cached outputs may be reused. A `recorded` system has None.

        Outputs are never reused in two situations, because the server could change without notice:

        - The system is an `http` system and has no `version`.
        - The chat model or the simulated user is at an address other than a vendor's own, and the system has neither a
          `version` nor a `max_age`.
        """
        if self.recorded:
            return None
        models = [each for each in (self.chat, self.conversation and self.conversation.user) if each]
        hosted_elsewhere = [each for each in models if not (each.is_at_vendor or each.callable)]
        never = None
        if self.http and self.version is None:
            never = "a service can change unseen. `system.version` would allow reuse"
        elif hosted_elsewhere and self.version is None and self.max_age is None:
            never = (
                "the model behind its address can change unseen. `system.version` or `system.max_age` would allow reuse"
            )
        # Behind a gateway, another key can lead to another model.
        declared = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        secrets = secrets_digest(declared, *(each.api_key() for each in hosted_elsewhere))
        return Terms(
            None, self.max_age, self.inputs, self.version is not None, secrets, never, not self.http and self.replay
        )

    def context(self, project: Project, seed: int) -> SystemContext:
        """Return the `SystemContext` from which the stages are built, with the digests of the declared dependencies.

        Raise a ConfigError if a file pattern matches nothing, or if a secret in `config` is not set.
        """
        project.matching("system.service_files", self.service_files or ())
        declared = project.declared(self.depends_on)
        service = project.declared(DependsOn(files=self.service_files or ()))
        context = SystemContext(project, self.version, self.config, seed, self.timeout_s, declared, service)
        project.matching("system.inputs.files", self.inputs.files or ())  # refuses a pattern that matches nothing
        context.config_for("", "")  # reads the config's secrets, so that one that is not set is refused now
        return context


KINDS: dict[str, type[Kind]] = {"callable": FunctionSystem, "command": CommandSystem}
KINDS |= {
    name: option
    for name, field in System.model_fields.items()
    for option in get_args(field.annotation)
    if isinstance(option, type) and issubclass(option, Kind)
}


def declared_kind(system: dict[str, Any]) -> type[Kind]:
    """Return the `Kind` subclass, such as `ChatSystem`, for a system's settings as an evidence bundle stores them.

    If they name no kind, as for imported results, return the base class `Kind`.
    """
    return next((kind for name, kind in KINDS.items() if name in system), Kind)
