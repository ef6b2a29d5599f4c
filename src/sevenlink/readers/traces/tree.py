"""Arranges a trace's spans as a tree, to find its distinct model calls and tool runs, and their tokens and cost."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import tee

from sevenlink.core import limits
from sevenlink.core.transcript import Transcript
from sevenlink.readers.traces import content
from sevenlink.readers.traces.spans import AGENT, CUT, EMBEDDING, MODEL, REMOTE_PARENT, TOOL, Span

INPUT_TOKENS = (
    *("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "gen_ai.aggregated_usage.input_tokens"),
    "llm.token_count.prompt",
)
OUTPUT_TOKENS = (
    *("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "gen_ai.aggregated_usage.output_tokens"),
    "llm.token_count.completion",
)
TOTAL_TOKENS = ("gen_ai.usage.total_tokens", "llm.token_count.total", "llm.usage.total_tokens")
COST = ("llm.cost.total", "gen_ai.usage.cost", "operation.cost")
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "traceloop.entity.name", "ai.toolCall.name")
CALL_ID = ("gen_ai.tool.call.id", "tool.id", "tool_call.id", "ai.toolCall.id")
_NO_TOOL = "(merged tools)"  # ADK's span for the joined results of parallel calls


class Tree:
    """The spans of one trace, sorted by start and linked to their parents.

    `tops` lists the spans whose parent is not in the trace. `kinds`, `ancestors` and `wrappers` are keyed by a span's
    id.
    """

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans = sorted(spans, key=lambda span: (span.start_ns, -span.end_ns, span.id))
        self._by_id = {span.id: span for span in self.spans}
        self.kinds = {span.id: span.kind for span in self.spans}
        self.tops = [span for span in self.spans if span.parent not in self._by_id]
        self.ancestors = {span.id: self._ancestors(span) for span in self.spans}
        self.wrappers = {span.id: self._wrappers(span) for span in self.spans}
        self._prompts: dict[str, Iterator[Transcript | None]] = {}
        self._replies: dict[str, Transcript | None] = {}

    def prompts(self, span: Span) -> Iterator[Transcript | None]:
        """Return an iterator over each recorded version of a span's prompt (None for an empty one), with caching."""
        self._prompts[span.id], copies = tee(self._prompts.get(span.id) or content.prompts(span))
        return copies

    def prompt(self, span: Span) -> Transcript | None:
        """Return the messages that the span's model or agent was given, or None if they were not recorded."""
        return next(filter(None, self.prompts(span)), None)

    def reply(self, span: Span) -> Transcript | None:
        """Return the reply of the span's model or agent as messages, or None if unknown. The result is cached."""
        if span.id not in self._replies:
            self._replies[span.id] = content.reply(span)
        return self._replies[span.id]

    def recorded(self, call: Span, read: Callable[[Span], Transcript | None]) -> Transcript | None:
        """Apply `read` to a call's span and then to the spans that wrap it. Return the first messages, or None."""
        return read(call) or next(filter(None, map(read, self.wrappers[call.id])), None)

    def why_incomplete(self) -> str | None:
        """Return why some of the trace's spans may not have been exported, or None if the trace looks whole."""
        if any(span.attributes.get(CUT) for span in self.spans):
            return "the export goes on in a next page"
        has_orphan = any(span.parent and not span.attributes.get(REMOTE_PARENT) for span in self.tops)
        return "the parent of a span is missing" if has_orphan else None

    def _ancestors(self, span: Span) -> list[Span]:
        """Return a span's ancestors, nearest first. The depth limit also ends the walk if parents form a cycle."""
        found: list[Span] = []
        while span.parent in self._by_id and len(found) < len(self.spans) and len(found) <= limits.TRACE_DEPTH:
            span = self._by_id[span.parent]
            found.append(span)
        return found

    @property
    def is_too_deep(self) -> bool:
        return len(self.spans) > limits.TRACE_DEPTH and max(map(len, self.ancestors.values())) > limits.TRACE_DEPTH

    def _wrappers(self, span: Span) -> list[Span]:
        """Return the ancestor spans that describe the same call as `span`, nearest first.

        A call has several spans when, for example, a framework and its client library both trace it. The result holds
        the ancestors of the same kind as `span`. Ancestors of no known kind are passed over, and the search stops at an
        ancestor of a different kind.
        """
        found, kind = [], self.kinds[span.id]
        for outer in self.ancestors[span.id]:
            if self.kinds[outer.id] == kind:
                found.append(outer)
            elif self.kinds[outer.id] is not None:
                break
        return found

    def of_kind(self, *kinds: str) -> list[Span]:
        return [span for span in self.spans if self.kinds[span.id] in kinds]

    @cached_property
    def calls(self) -> list[Span]:
        """The innermost span of each call to a model, including embedding models, in order of start.

        Spans that overlap in time and name the same response id count as one call.
        """
        found = self.of_kind(MODEL, EMBEDDING)
        outer = {wrapper.id for span in found for wrapper in self.wrappers[span.id]}
        # Two instrumentations may also trace one call side by side, and then name the same response.
        distinct: dict[object, Span] = {}
        for span in [span for span in found if span.id not in outer]:
            response = span.first("gen_ai.response.id")
            same = distinct.setdefault(("response", str(response)) if response else span.id, span)
            if same is not span and same.end_ns <= span.start_ns:
                distinct[span.id] = span
        return sorted(distinct.values(), key=lambda span: span.start_ns)

    @cached_property
    def model_calls(self) -> list[Span]:
        return [span for span in self.calls if self.kinds[span.id] == MODEL]

    @cached_property
    def tool_runs(self) -> list[Span]:
        """The outermost span of each execution of a tool."""
        found = [span for span in self.of_kind(TOOL) if tool_name(span) != _NO_TOOL]
        return [span for span in found if all(tool_name(outer) != tool_name(span) for outer in self.wrappers[span.id])]

    @cached_property
    def agents(self) -> list[Span]:
        """The agent and chain spans that enclose every model call and tool run, outermost first.

        If the trace has neither calls nor runs, these are the agent spans nearest to the root.
        """
        work = [*self.model_calls, *self.tool_runs]
        held = Counter([outer.id for span in work for outer in self.ancestors[span.id]])
        whole = sorted([span for span in self.of_kind(AGENT) if held[span.id] == len(work)], key=self._depth)
        return whole if work else [span for span in whole if self._depth(span) == self._depth(whole[0])]

    def _depth(self, span: Span) -> int:
        return len(self.ancestors[span.id])

    def total(self, keys: tuple[str, ...]) -> float | None:
        """Return the trace's total of tokens or cost. `keys` names the attributes that may state the amount.

        The total is the sum over the model calls. A call's amount is read from its own span, or else from a span that
        wraps it. A failed call or an embedding call may lack an amount.

        If any other call lacks an amount, or no call has one, return the total that the agent's span states. If that is
        absent too, return None, because an unknown amount is not zero.
        """
        amounts: dict[str, float] = {}  # by the span that states it
        own = {call.id: amount for call in self.calls if (amount := _amount(call, keys)) is not None}
        stated_within = {wrapper.id for call_id in own for wrapper in self.wrappers[call_id]}
        for call in self.calls:
            if call.id in own:
                amounts[call.id] = own[call.id] or 0
                continue
            stating = next((span for span in self.wrappers[call.id] if _amount(span, keys) is not None), None)
            if stating and stating.id not in stated_within:
                amounts[stating.id] = _amount(stating, keys) or 0
            elif call.error is None and self.kinds[call.id] == MODEL:
                return self._agents_total(keys)
        return sum(amounts.values()) if amounts else self._agents_total(keys)

    def _agents_total(self, keys: tuple[str, ...]) -> float | None:
        return next((amount for span in self.agents if (amount := _amount(span, keys)) is not None), None)

    @property
    def latency_ms(self) -> float | None:
        start, end = self.spans[0].start_ns, max(span.end_ns for span in self.spans)
        return round((end - start) / 1e6, 3) if 0 < start <= end else None


def tool_name(span: Span) -> str:
    return str(span.first(*TOOL_NAME) or span.name.removeprefix("execute_tool "))


def _amount(span: Span, keys: tuple[str, ...]) -> float | None:
    """Return the tokens or cost that a span states under the first of `keys` that it has, or None if that is unusable.

    Output tokens are raised to the total minus the input if that is more, to include Gemini's reasoning tokens.
    """
    if (value := span.first(*keys)) is None:
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if not 0 <= amount < 2**53:
        return None
    if keys is OUTPUT_TOKENS and (total := _amount(span, TOTAL_TOKENS)) is not None:
        read = _amount(span, INPUT_TOKENS)  # Gemini's thinking is billed as output, but is only in the total
        return amount if read is None else max(amount, total - read)
    return amount
