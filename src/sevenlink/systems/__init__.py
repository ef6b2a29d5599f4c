"""The system under test. A new kind is one file here, and one field below."""

from typing import Any, Literal, Self, get_args

from pydantic import Field, JsonValue, model_validator

from sevenlink.calls.marked import staged
from sevenlink.calls.stage import Stage
from sevenlink.core.model import Age, DependsOn, Function, Model
from sevenlink.core.values import seconds
from sevenlink.systems.base import Kind, SystemContext
from sevenlink.systems.chat import ChatSystem
from sevenlink.systems.conversation import Conversation
from sevenlink.systems.function import FunctionSystem
from sevenlink.systems.rag import RagSystem
from sevenlink.systems.recorded import RecordedSystem
from sevenlink.systems.service import HttpSystem
from sevenlink.usercode.code import Project


class System(Model):
    """Give exactly one of `callable`, `http`, `recorded`, `chat` and `rag`."""

    callable: Function | None = None
    """`module:function`, called as `f(input)` or `f(input, config)`. It returns a JSON value, a dataclass or a pydantic
    model. It may be async; a sync one is called from several threads."""
    http: HttpSystem | None = None
    """A service behind HTTP."""
    recorded: RecordedSystem | None = None
    """Outputs that are in the dataset already. Nothing is called."""
    chat: ChatSystem | None = None
    """A model and a prompt."""
    rag: RagSystem | None = None
    """A retriever and a generator, with their stages recorded."""

    conversation: Conversation | None = None
    """Makes each case a conversation with a `callable`, `http` or `chat` system."""
    capture: Literal["otel"] | None = None
    """Take a callable's transcript and usage from the OpenTelemetry spans that it emits during its call."""
    version: str | None = None
    """Change it when a remote system changes. An `http` system without one is observed afresh in every run."""
    config: dict[str, JsonValue] = {}  # noqa: RUF012
    """Values for the system, which `--set` can change. A function also gets `version`, and a `seed` for the case and
    replicate. `url`, `headers` and `model` take `{{ version }}` and `{{ config.NAME }}`."""
    depends_on: DependsOn = Field(default_factory=DependsOn)
    """Files and variables that the system depends on, and that tracing cannot see."""
    timeout_s: float = Field(default=60, gt=0)
    """Seconds for each attempt."""
    max_age: Age | None = None
    """Older outputs are not reused: `30m`, `12h`, `7d` or `never`. The default is 12h for remote systems and for code
    that uses the network or starts a process, and never for others."""
    spot_check: int = Field(default=20, ge=0, le=10_000)
    """How many reused cases your code is asked again when variables or files around it have changed. 0 for none."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(getattr(self, name) is not None for name in KINDS) != 1:
            raise ValueError(f"give exactly one of {', '.join(KINDS)}")
        if self.capture and self.callable is None:
            raise ValueError("`capture` goes with a `callable`: the spans of another process cannot be seen")
        if self.conversation and not self.kind.converses:
            raise ValueError("a `conversation` goes with a `callable`, `http` or `chat` system")
        if self.conversation and self.chat and (self.chat.prompt or self.chat.prompt_file):
            raise ValueError("in a `conversation`, the user's messages take the place of chat.prompt; use chat.system")
        per_turn = ("session", "messages", "input") if self.conversation and self.callable else ()
        if taken := {"version", "seed", *per_turn} & set(self.config):
            raise ValueError(f"config.{min(taken)} is filled in for each call; give yours another name")
        return self

    @property
    def kind_name(self) -> str:
        return next(name for name in KINDS if getattr(self, name) is not None)

    @property
    def lacks_version(self) -> bool:
        return self.kind.needs_version and self.version is None

    @property
    def kind(self) -> Kind:
        kind = getattr(self, self.kind_name)
        return kind if isinstance(kind, Kind) else FunctionSystem(callable=kind, capture=self.capture)

    @property
    def may_cost(self) -> bool:
        """Whether its calls can count against `budget.cost`."""
        user = self.conversation and self.conversation.user
        return bool(user and user.price) or (self.recorded is None and not self.kind.cannot_measure("cost"))

    @property
    def max_age_s(self) -> float:
        if self.lacks_version:
            return 0
        return seconds(self.max_age or ("12h" if self.kind.remote else "never"))

    def stages(self, project: Project, seed: int) -> dict[str, Stage]:
        context = self.context(project, seed)
        own = staged(self.kind, lambda kind: kind.stages(context), keys_count=False)
        if self.conversation is None:
            return own
        return staged(self.conversation, lambda each: {"system": each.around(own["system"], context)}, keys_count=False)

    def context(self, project: Project, seed: int) -> SystemContext:
        context = SystemContext(
            project, self.version, self.config, seed, self.timeout_s, project.declared(self.depends_on)
        )
        context.config_for("", "")  # reads the config's secrets, so that one that is not set is refused now
        return context


KINDS: dict[str, type[Kind]] = {"callable": FunctionSystem} | {
    name: option
    for name, field in System.model_fields.items()
    for option in get_args(field.annotation)
    if isinstance(option, type) and issubclass(option, Kind)
}


def declared_kind(system: dict[str, Any]) -> type[Kind]:
    """The kind of a system as a bundle stores it. For an imported run, which has none, the plain `Kind`."""
    return next((kind for name, kind in KINDS.items() if name in system), Kind)
