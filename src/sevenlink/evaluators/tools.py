"""Defines the evaluators tool_calls, tool_order and forbidden_tools, which check the tool calls in a transcript."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core.display import clip
from sevenlink.core.model import Name
from sevenlink.core.transcript import OFFERED, ToolCall, at_fault, show_call, shows_every_call, tool_calls
from sevenlink.core.values import ABSENT, loads, storable
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators.base import PASSED, Evaluator, failed
from sevenlink.evaluators.expected_calls import (
    NAME_SEPARATOR,
    ExpectedCall,
    difference,
    expected_calls,
    first_choices,
    paired,
)
from sevenlink.readers.tool_names import ANY_TOOL, OTHER_NAMES, hosted_name
from sevenlink.usercode.project import Project


def _one_name(name: str) -> str:
    if NAME_SEPARATOR.search(name) or not name.strip():
        raise ValueError("name one tool here")
    return name.strip()


_ToolName = Annotated[Name, AfterValidator(_one_name)]


def _fault(kind: str, name: str, reason: str) -> Answer:
    """Return a failed answer whose reason code is `kind` and the tool's `name`, so that failures group by tool."""
    return failed(storable(f"{kind} {clip(name, 80)}"), reason)


def _call_at_fault(kind: str, call: ToolCall, what: str) -> Answer:
    return _fault(kind, call.name, at_fault(call.number, f"{clip(call.name, 80)} {what}"))


@lru_cache(maxsize=1024)
def _matches_tool(called: str, named: str) -> bool:
    """Return whether the name of a called tool matches a name in an evaluator's settings, where `*` is any text.

    Letter case and namespaces are ignored, so `refund` matches `mcp__billing__refund`.
    """
    called, named = called.strip().casefold(), named.casefold()
    pattern = named.replace("[", "[[]")
    return any(fnmatchcase(called, namespace + pattern) for namespace in ("", "*[./:]", "*__"))


def _is_call_of(call: ToolCall, named: str) -> bool:
    """Return whether a call is of the tool `named`, ignoring letter case and namespaces, and with `*` as a wildcard.

    A namespace is a prefix of the called name, such as `billing.`. A hosted tool, which the model's provider runs, also
    matches the names that other providers give to the same tool.
    """
    others = OTHER_NAMES.get(call.name, ()) if call.hosted else ()
    return _is_exactly(call, named) or any(_matches_tool(name, named) for name in (call.name, *others))


def _is_exactly(call: ToolCall, named: str) -> bool:
    """Return whether a call is of exactly the named tool, or of a provider's tool that also goes by that name."""
    return call.name == named or (call.hosted and hosted_name(named) == call.name)


def _words(name: str) -> str:
    """Return the words of a name in lower case, with a space around each, such as " issue refund " for issueRefund."""
    return f" {' '.join(re.findall('[a-z0-9]+', re.sub('(?<=[a-z])(?=[A-Z])', ' ', name).lower()))} "


class ToolEvaluator(Evaluator):
    """The base class of evaluators whose `score` takes the transcript's tool calls in place of the output."""

    needs_tool_calls: ClassVar[bool] = True

    @model_validator(mode="after")
    def _no_field(self) -> Self:
        if self.field:
            raise ValueError(f"{self.type} reads the transcript, so it takes no `field`")
        return self

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("transcript",)

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        return "null", expected or "null", "null", "null"

    def stage(self, project: Project) -> Stage:
        return Stage(lambda *job: self.score(tool_calls(loads(job[4])), loads(job[1])), self.parts())

    @property
    def tools_named(self) -> tuple[str, ...]:
        """Return the tool names in the evaluator's settings, which `doubt` and `slip` check for misspellings."""
        return ()

    def doubt(self, jobs: Iterator[Args]) -> str | None:
        """Return a warning if a tool in the settings is never called and its name looks like a mistake, or else None.

        A name looks like a mistake if the agent was not offered that tool or, when the offered tools are unknown, if a
        tool with a similar name was called. Raise ConfigError if a named tool was not offered and no named tool was
        called.
        """
        uncalled, called, offered = _look_for_tools(self.tools_named, jobs)
        if offered is None:
            is_similar = any(_similar(name, called, self.tools_named) for name in uncalled)
            what = "names a tool that is never called, though one with a similar name is"
            return f"{self.criterion} {what}." if is_similar else None
        absent = [name for name in uncalled if not any(_is_call_of(tool, name) for tool in offered)]
        if absent and len(uncalled) == len(self.tools_named):  # otherwise the run has failures to show
            names = sorted(tool.name for tool in offered)
            advice = f"{nearest(absent[0], names)} If it is meant so, give {self.criterion} `as_written: true`."
            raise ConfigError(
                "unknown_tool", f"{self.criterion} names {absent[0]!r}, which is no tool of the agent's. {advice}"
            )
        return f"{self.criterion} names a tool that the agent was never offered." if absent else None

    def slip(self, jobs: Iterator[Args]) -> str | None:
        """Return a warning if a tool in the settings was neither called nor offered, but a similar one was called.

        The warning suggests that name. Otherwise return None.
        """
        uncalled, called, offered = _look_for_tools(self.tools_named, jobs)
        for name in uncalled:
            similar = _similar(name, called, self.tools_named)
            if similar and not any(_is_call_of(tool, name) for tool in offered or ()):
                return f"{self.criterion} names the tool {name!r}, which is never called. Is it {similar!r}?"
        return None


class _ToolsFound(NamedTuple):
    """What the transcripts show about tools: which named ones were never called, and which were called or offered.

    A tool is "named" if the evaluator's settings list it, and "offered" if the agent could have called it.
    """

    uncalled: list[str]  # the names that no call matches
    called: set[ToolCall]
    offered: set[ToolCall] | None  # None unless every transcript lists all the tools that were offered


def _look_for_tools(named: tuple[str, ...], jobs: Iterator[Args]) -> _ToolsFound:
    """Return which of the `named` tools are never called in the jobs' transcripts, and the tools called and offered.

    Reading stops as soon as every named tool has been seen in a call. The tools called and offered are then only those
    seen so far.
    """
    uncalled, called, offered = sorted(named), set[tuple[str, bool]](), set[str]()
    while uncalled and (job := next(jobs, None)):
        transcript = loads(job[4])
        tools = {(call["name"], "hosted" in call) for each in transcript for call in each.get("tool_calls", ())}
        for tool in tools - called:
            uncalled = [name for name in uncalled if not _is_call_of(_bare_call(*tool), name)]
        called |= tools
        offered.update(transcript[0].get(OFFERED) or [ANY_TOOL])
    is_known = bool(offered) and ANY_TOOL not in offered
    offers = {_bare_call(name, name in OTHER_NAMES) for name in offered} if is_known else None
    return _ToolsFound(uncalled, {_bare_call(*tool) for tool in called}, offers)


def _bare_call(name: str, is_hosted: bool) -> ToolCall:
    """Return a dummy `ToolCall` without arguments, so that a tool's name can be matched in the same way as a call."""
    return ToolCall(0, name, None, None, is_hosted)


def _similar(name: str, called: set[ToolCall], named: tuple[str, ...]) -> str | None:
    """Return the name of a called tool that the user may have meant by `name`, or None.

    `named` holds all tool names in the evaluator's settings, and `name` is one of them. `called` holds the tools that
    the agent called. A tool that is in `named` is never suggested. These matches are tried in order:

    - The tool's name is a part of `name`, as refund is of billing.refund.
    - The tool's name contains `name`, as issue_refund contains refund.
    - The two are spelt almost the same.
    """
    by_lower = {each.lower(): each for each in sorted(call.name for call in called) if each not in named}
    parts = [word for word in re.split(r"[^\w*-]|__", name.lower()) if word in by_lower]
    holders = [lower for lower, each in by_lower.items() if "*" not in name and _words(name) in _words(each)]
    like = parts or holders or get_close_matches(name.lower(), by_lower, 1, 0.85)
    return by_lower[like[0]] if like else None


class ToolCalls(ToolEvaluator):
    """The expected value lists calls: names, or objects with `name` and `arguments`, `args` or `kwargs`."""

    version: ClassVar[int] = 2

    type: Literal["tool_calls"]
    match: Literal["includes", "in_order", "exact", "only"] = "includes"
    """`includes`: every expected call is made. `in_order`: and in that order, perhaps with others between.
    `exact`: just those, in that order. `only`: no call beyond them, though some may be left out."""
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    """With `subset`, a call's objects may have further keys. A call that is expected by name alone may have any."""

    def check_expected(self, expected: Any) -> str | None:
        try:
            expected_calls(expected)
        except ValueError as error:
            return str(error)
        return None

    def _difference(self, wanted: ExpectedCall, call: ToolCall) -> str | None:
        if self.arguments == "ignore" or wanted.arguments is ABSENT:
            return None
        return difference(wanted.arguments, call.arguments, allows_more=self.arguments == "subset")

    def _meets(self, wanted: ExpectedCall, call: ToolCall) -> bool:
        return _is_exactly(call, wanted.name) and self._difference(wanted, call) is None

    def score(self, calls: list[ToolCall], expected: Any, /) -> Answer:
        wanted = expected_calls(expected)
        pairs = paired(wanted, calls, self._meets)
        spare = [call for at, call in enumerate(calls) if at not in pairs]
        met = set(pairs.values())
        unmet = [each for at, each in enumerate(wanted) if at not in met]
        if unmet and self.match != "only":
            return self._wrong_arguments(unmet[0], spare) or _not_called(unmet[0], calls)
        if spare and self.match in ("exact", "only"):
            return self._not_expected(spare[0], unmet)
        return self._order(wanted, calls) if self.match in ("in_order", "exact") else PASSED

    def stage(self, project: Project) -> Stage:
        def score(*job: str) -> Answer:
            transcript, expected = loads(job[4]), loads(job[1])
            answer = self.score(calls := tool_calls(transcript), expected)
            # An incomplete transcript may hide the call that seems missing, so report an unexpected call if it has one.
            return answer if answer.passed or shows_every_call(transcript) else self._surplus(calls, expected) or answer

        return Stage(score, self.parts())

    def surely_fails(self, messages: str, expected: str | None) -> bool:
        return expected is not None and self._surplus(tool_calls(loads(messages)), loads(expected)) is not None

    def _surplus(self, calls: list[ToolCall], expected: Any) -> Answer | None:
        """Return a failure for the first call that matches no expected call, or None if there is none.

        Such a call fails the case even if the transcript is incomplete. The result is always None unless `match` is
        "exact" or "only". A call whose arguments are empty or not an object is matched by name alone, as they may have
        been recorded only in part. Each expected call can match only one call, so a repeated call is a surplus too.
        """
        if self.match not in ("exact", "only"):
            return None

        def may_meet(each: ExpectedCall, call: ToolCall) -> bool:
            has_arguments = isinstance(call.arguments, dict) and call.arguments
            return self._meets(each, call) if has_arguments else _is_exactly(call, each.name)

        wanted = expected_calls(expected)
        pairs = paired(wanted, calls, may_meet)
        unmet = [each for at, each in enumerate(wanted) if at not in pairs.values()]
        return next((self._not_expected(call, unmet) for at, call in enumerate(calls) if at not in pairs), None)

    def _not_expected(self, call: ToolCall, unmet: list[ExpectedCall]) -> Answer:
        """Return a failure for a call that matches no expected call.

        It is WRONG_ARGUMENTS if `unmet`, the expected calls that nothing matched, has one of that tool, and else
        EXTRA_CALL.
        """
        near = (self._wrong_arguments(each, [call]) for each in unmet)
        return next(filter(None, near), None) or _call_at_fault("EXTRA_CALL", call, "is not expected")

    def _wrong_arguments(self, wanted: ExpectedCall, spare: list[ToolCall]) -> Answer | None:
        """Return a WRONG_ARGUMENTS failure for the last call of the wanted tool in `spare`, or None if it has none.

        `spare` holds the calls that matched no expected call. The last is reported because it is the agent's final try.
        """
        if call := next((call for call in reversed(spare) if _is_exactly(call, wanted.name)), None):
            return _call_at_fault("WRONG_ARGUMENTS", call, f"has other arguments: {self._difference(wanted, call)}")
        return None

    def _order(self, wanted: list[ExpectedCall], calls: list[ToolCall]) -> Answer:
        """Return PASSED if the wanted calls occur in order, perhaps with others between, or else a WRONG_ORDER failure.

        Each wanted call must already be known to be among `calls`.
        """
        remaining = iter(calls)
        for at, each in enumerate(wanted):
            if not any(self._meets(each, call) for call in remaining):
                early = next(call for call in calls if self._meets(each, call))
                return _call_at_fault("WRONG_ORDER", early, f"is expected after {clip(wanted[at - 1].name, 80)}")
        return PASSED


def _not_called(wanted: ExpectedCall, calls: list[ToolCall]) -> Answer:
    shown = wanted.name if wanted.arguments is ABSENT else show_call(wanted.name, first_choices(wanted.arguments))
    how = "is expected once more" if any(call.name == wanted.name for call in calls) else "was not called"
    return _fault("TOOL_NOT_CALLED", wanted.name, f"{clip(shown, 160)} {how}")


class ToolOrder(ToolEvaluator):
    """The tool `call` is never called before the tool `after` has been. It passes if `call` is not called at all."""

    expected_optional: ClassVar[bool] = True

    type: Literal["tool_order"]
    call: _ToolName
    """The tool that must wait, in any letter case and under any namespace."""
    after: _ToolName
    """The tool that must be called first."""

    @model_validator(mode="after")
    def _two_tools(self) -> Self:
        if self.call == self.after:
            raise ValueError("`call` and `after` name the same tool")
        return self

    def score(self, calls: list[ToolCall], expected: Any, /) -> Answer:
        first = next((call for call in calls if _is_exactly(call, self.after) or _is_call_of(call, self.call)), None)
        if first is None or _is_exactly(first, self.after):
            return PASSED
        return _call_at_fault("CALLED_TOO_EARLY", first, f"is called before any {self.after}")

    @property
    def tools_named(self) -> tuple[str, ...]:
        return self.call, self.after


def _listed(value: Any) -> Any:
    """Return the `tools` setting as a list of names, splitting each text at commas, semicolons and bars.

    Raise ValueError if the setting is one text in which a name holds a space. Other types are left for pydantic to
    refuse.
    """
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not all(isinstance(each, str) for each in given):
        return given
    names = [name for each in given for name in NAME_SEPARATOR.split(each) if name.strip()]
    if isinstance(value, str) and any(" " in name.strip() for name in names):
        raise ValueError("write the tools as a list, such as [refund, delete_account]")
    return names


class ForbiddenTools(ToolEvaluator):
    """None of `tools` is called, whether or not the call succeeds."""

    version: ClassVar[int] = 2
    expected_optional: ClassVar[bool] = True

    type: Literal["forbidden_tools"]
    tools: Annotated[
        tuple[_ToolName, ...], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=str | list[str])
    ]
    """The names of the tools. `refund` also forbids `Refund`, `billing.refund` and `mcp__billing__refund`.
    `*` stands for any text."""

    def score(self, calls: list[ToolCall], expected: Any, /) -> Answer:
        first = next((call for call in calls if any(_is_call_of(call, each) for each in self.tools)), None)
        return PASSED if first is None else _call_at_fault("FORBIDDEN_TOOL", first, "is forbidden")

    def surely_fails(self, messages: str, expected: str | None) -> bool:
        return not self.score(tool_calls(loads(messages)), None).passed

    @property
    def tools_named(self) -> tuple[str, ...]:
        return self.tools
