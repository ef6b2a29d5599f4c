"""The `rag` system, which retrieves passages, may rerank them, assembles a context, and generates the output.

Each of the user's functions is a stage with its own cache.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from sevenlink.calls.stage import NOT_RUN, Answer, CallError, Row, Stage, output
from sevenlink.core.documents import Passage, document_ids, passages
from sevenlink.core.model import Function
from sevenlink.core.values import dumps, loads
from sevenlink.systems.base import Answers, Kind, Resolve, Slots, SystemContext
from sevenlink.systems.results import answer_of, with_seen_calls
from sevenlink.usercode.calling import invoke


class RagSystem(Kind):
    """A system that retrieves passages and generates its output from them.

    Each function is `module:function`. It may be async, and may take `config` as a third argument.
    """

    has_stages: ClassVar[bool] = True

    retrieve: Function
    """`f(input, depth)` returns passages, each `{doc_id, text}`, best first. Those past `depth` are dropped."""
    rerank: Function | None = None
    """`f(input, passages)` returns the passages in a new order. It may drop some."""
    generate: Function
    """`f(input, passages)` gets the context and returns the output."""
    depth: int = Field(default=20, ge=1)
    """How many passages to retrieve."""
    top_k: int = Field(default=3, ge=1)
    """How many of them may go into the context."""
    max_context_chars: int | None = Field(default=None, ge=1)
    """The context ends before the first passage that would take its texts over this length. No passage is shortened, so
    a long first passage leaves the context empty."""

    @model_validator(mode="after")
    def _deep_enough(self) -> Self:
        if "top_k" in self.model_fields_set and self.top_k > self.depth:
            raise ValueError(f"top_k is {self.top_k}, but only {self.depth} passages are retrieved; raise `depth`")
        return self

    def stages(self, system: SystemContext) -> dict[str, Stage]:
        names = ("retrieve", "rerank", "generate") if self.rerank else ("retrieve", "generate")
        return {name: self._stage(name, system) for name in names}

    def _stage(self, name: str, system: SystemContext) -> Stage:
        reference, is_first, is_last = getattr(self, name), name == "retrieve", name == "generate"
        takes = ("input", "depth" if is_first else "passages", "config")
        function, code, arity = system.project.load(reference, takes, optional=1)

        def call(input_json: str, draw: str, given: str) -> Answer:
            config = [system.config_for(input_json, draw)] if arity == 3 else []
            value = invoke(function, (loads(input_json), loads(given), *config), system.timeout_s)
            if is_last:
                return with_seen_calls(answer_of(value))
            return Answer(_passages_json(value, self.depth if is_first else None))

        settings = {name: self.settings()[name]}
        parts = system.parts(settings | ({"depth": self.depth} if is_first else {}), configured=arity == 3)
        return Stage(call, parts | code.parts, timeout_s=system.timeout_s, paid=True, counted=is_last, code=code)

    def between_stages(self) -> dict[str, Any]:
        return {"top_k": self.top_k, "max_context_chars": self.max_context_chars}

    def assemble(self, ranked: list[Passage]) -> tuple[list[Passage], list[Passage]]:
        """Return the passages that form the context, and the passages within `top_k` that the size limit cuts off.

        The context is the first `top_k` of `ranked`, up to the first passage that would take it past
        `max_context_chars`.
        """
        top, size = ranked[: self.top_k], 0
        for fitting, passage in enumerate(top):
            size += len(passage["text"])
            if self.max_context_chars is not None and size > self.max_context_chars:
                return top[:fitting], top[fitting:]
        return top, []

    def call_stages(self, slots: Slots, resolve: Resolve) -> Answers:
        def after(rows: Iterable[Row], handed: Callable[[str], str]) -> Iterator[tuple[str, ...] | None]:
            for (given, draw, _), row in zip(slots(), rows):
                yield None if row.text is None else (given, draw, handed(row.text))

        done = {"retrieve": resolve("retrieve", ((given, draw, str(self.depth)) for given, draw, _ in slots()))}
        if self.rerank:
            done["rerank"] = resolve("rerank", after(done["retrieve"], str))
        ranked = done["rerank" if self.rerank else "retrieve"]
        done["generate"] = resolve("generate", after(ranked, lambda text: dumps(self.assemble(loads(text))[0])))
        return done

    def observations(self, slots: Slots, answers: Answers) -> Iterator[tuple[Row, str | None]]:
        for rows in zip(*answers.values()):
            between = None
            found, ordered = rows[0].text, rows[-2].text
            if found is not None and ordered is not None:
                order = loads(ordered)
                between = _between(order if ordered is found else loads(found), order, *self.assemble(order))
            yield _joined(dict(zip(answers, rows))), between


class GoldContext(RagSystem):
    """A `rag` system that skips retrieval, and runs its generator on the passages known to be right for each case.

    The passages arrive as JSON in the third value of each `Slot`, which otherwise holds a recorded output.
    """

    def call_stages(self, slots: Slots, resolve: Resolve) -> Answers:
        return {"generate": resolve("generate", slots())}

    def observations(self, slots: Slots, answers: Answers) -> Iterator[tuple[Row, str | None]]:
        for (_, _, recorded), row in zip(slots(), answers["generate"]):
            gold = loads(recorded)
            yield _joined({"generate": row}), _between(gold, gold, gold, [])


def _passages_json(value: Any, most: int | None) -> str:
    text = output(list(value) if isinstance(value, Iterator) else value)
    try:
        if not text.startswith("["):
            raise ValueError(f"it returned {type(value).__name__}")
        return dumps(passages(loads(text)[:most]))
    except ValueError as error:
        raise CallError("bad_passages", f"a list of passages was expected, but {error}") from None


def _between(retrieved: list[Passage], ranked: list[Passage], context: list[Passage], cut: list[Passage]) -> str:
    """Return the JSON that records what passed between a case's stages, for the `stages` column.

    It has the whole passages of the `context`, and only the document ids of those that were `retrieved`, `ranked`, and
    `cut` by the size limit.
    """
    ids = {"retrieved": document_ids(retrieved), "ranked": document_ids(ranked)}
    return dumps({**ids, "context": context, "cut": document_ids(cut)})


def _joined(rows: dict[str, Row]) -> Row:
    """Combine the rows of a case's stages into one row: the first error, or else the generator's output.

    An error's message starts with its stage's name, unless it says that the case was not run. An output gets the sum of
    the stages' latencies, their highest number of attempts, and the time and run id of the stage that was computed most
    recently. Its tokens, cost and transcript are the generator's alone.
    """
    for name, row in rows.items():
        if row.error is not None:
            return row if row.code == NOT_RUN else row._replace(error=f"{name}: {row.error}")
    newest = max(rows.values(), key=lambda row: row.made_at or 0)
    return rows["generate"]._replace(
        attempts=max(row.attempts for row in rows.values()),
        latency_ms=round(sum(row.latency_ms or 0 for row in rows.values()), 3),
        made_at=newest.made_at,
        run_id=newest.run_id,
    )
