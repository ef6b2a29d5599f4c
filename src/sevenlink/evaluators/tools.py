"""Defines the evaluators tool_calls, tool_order and forbidden_tools, which check the tool calls in a transcript."""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_core import from_json

from sevenlink.calls.stage import Answer, Args, Stage
from sevenlink.core import limits
from sevenlink.core.model import Name
from sevenlink.core.transcript import OFFERED, ToolCall, at_fault, show_call, shows_every_call, tool_calls
from sevenlink.core.values import ABSENT, as_text, clip, loads, storable
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators.base import PASSED, Evaluator, failed
from sevenlink.readers.parts import ANY_TOOL, OTHER_NAMES, hosted_name, read_arguments
from sevenlink.usercode.project import Project

NAME_SEPARATOR = re.compile("[,;|]")

_ARGUMENT_KEYS = ("arguments", "args", "kwargs")
_OTHER_KEYS = ("name", "id", "type")
_NAMES = re.compile(r"[\w.:/ ,;|-]+")


class ExpectedCall(NamedTuple):
    """A tool call that a case expects the agent to make."""

    name: str
    arguments: Any = ABSENT  # ABSENT accepts any arguments


class AnyOf(tuple[Any, ...]):
    """A tuple of the values that an expected argument may have. If it includes ABSENT, the argument is optional."""


def expected_calls(given: Any) -> list[ExpectedCall]:
    """Parse a case's expected value, which is one tool call, a list of them or a table cell's text, into a list.

    Raise ValueError if it is malformed or lists too many calls. The message completes the sentence "the expected value
    ...".
    """
    if isinstance(given, str):
        given = _from_cell(given)
    listed = given if isinstance(given, list) else [given]
    if len(listed) > limits.EXPECTED_CALLS:
        raise ValueError(f"lists more than {limits.EXPECTED_CALLS} calls, which is the limit,")
    return [_expected_call(each) for each in listed]


def _from_cell(text: str) -> Any:
    """Parse a table cell that holds either tool names separated by commas, semicolons or bars, or JSON.

    Raise ValueError if it is neither.
    """
    if _NAMES.fullmatch(text.strip()):
        return [name for name in NAME_SEPARATOR.split(text) if name.strip()]
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        raise ValueError('is neither names of tools nor JSON, such as ["a", "b"],') from None


def _expected_call(given: Any) -> ExpectedCall:
    """Parse one expected call. Raise ValueError if it is malformed.

    It may be a tool's name, an object with a `name` and perhaps arguments (also nested under `function`, as OpenAI
    writes it), or {tool: {argument: [allowed values]}}.
    """
    if isinstance(given, str) and given.strip():
        return ExpectedCall(given.strip())
    if isinstance(given, dict) and isinstance(given.get("function"), dict):
        given = given["function"]
    if isinstance(given, dict) and len(given) == 1 and not given.keys() & {*_ARGUMENT_KEYS, *_OTHER_KEYS}:
        [(name, arguments)] = given.items()
        if _lists_choices(arguments):
            return ExpectedCall(name, _choices(arguments))
    name = given.get("name") if isinstance(given, dict) else None
    if not isinstance(name, str) or not name:
        raise ValueError("is not a list of names, or of objects with a `name`,")
    if key := next((key for key in _ARGUMENT_KEYS if given.get(key) is not None), None):
        return ExpectedCall(name, read_arguments(given[key]))
    if unread := [key for key, value in given.items() if value is not None and key not in _OTHER_KEYS]:
        raise ValueError(f"has a call with {unread[0]!r}, where `arguments`, `args` or `kwargs` is read,")
    return ExpectedCall(name)


def _lists_choices(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, list) for each in value.values())


def _choices(value: Any) -> Any:
    """Convert expected arguments from the form of the Berkeley Function Calling Leaderboard, at any depth.

    In that form, each key of an object lists the values that it may have. Each such list becomes an `AnyOf`, and an
    empty string in it makes the key optional. Other values are kept.
    """
    if _lists_choices(value):
        return {
            key: AnyOf([*map(_choices, allowed), *([ABSENT] if "" in allowed else [])])
            for key, allowed in value.items()
        }
    return list(map(_choices, value)) if isinstance(value, list) else value


def difference(expected: Any, actual: Any, *, allows_more: bool, path: str = "") -> str | None:
    """Describe the first difference between an expected and an actual JSON value, or return None if they match.

    The number 1 equals 1.0 but not true, the order of keys is ignored, and an `AnyOf` matches any of its values. With
    `allows_more`, objects in `actual` may have extra keys. `path` is the position so far, for the message.
    """
    if isinstance(expected, AnyOf) and expected:
        differences = [difference(each, actual, allows_more=allows_more, path=path) for each in expected]
        return differences[0] if all(differences) else None
    if isinstance(expected, dict) and isinstance(actual, dict):
        keys = expected if allows_more else expected | actual
        pairs = [(f"{path}.{key}", expected.get(key, ABSENT), actual.get(key, ABSENT)) for key in keys]
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        pairs = [(f"{path}.{index}", *pair) for index, pair in enumerate(zip(expected, actual))]
    elif expected == actual and isinstance(expected, bool) == isinstance(actual, bool):
        return None
    else:
        return f"{clip(path[1:], 80) or 'the argument'} is {_shown(actual)}, and should be {_shown(expected)}"
    found = (difference(one, other, allows_more=allows_more, path=inner) for inner, one, other in pairs)
    return next(filter(None, found), None)


def _shown(value: Any) -> str:
    if value is ABSENT:
        return "absent"
    return repr(clip(value, 60)) if isinstance(value, str) else clip(as_text(_first_choices(value)), 60)


def _first_choices(value: Any) -> Any:
    """Return expected arguments with each `AnyOf` replaced by its first value, so that a message can show them."""
    if isinstance(value, AnyOf) and value:
        return _first_choices(value[0])
    if isinstance(value, dict):
        return {key: _first_choices(each) for key, each in value.items()}
    return list(map(_first_choices, value)) if isinstance(value, list) else value


def paired(
    expected: Sequence[ExpectedCall], calls: Sequence[ToolCall], meets: Callable[[ExpectedCall, ToolCall], bool]
) -> dict[int, int]:
    """Match as many actual calls to expected calls as possible, one to one, where `meets` says which pairs fit.

    The result maps the index of an actual call to the index of its expected call. Taking the first call that fits could
    use up the only call that fits a stricter expectation, so earlier pairs are reassigned where possible (Kuhn's
    augmenting paths).
    """
    fitting = [[at for at, call in enumerate(calls) if meets(each, call)][: len(expected)] for each in expected]
    pairs: dict[int, int] = {}

    def place(wanted: int, tried: set[int]) -> bool:
        for at in sorted(fitting[wanted], key=pairs.__contains__):
            if at not in tried:
                tried.add(at)
                if at not in pairs or place(pairs[at], tried):
                    pairs[at] = wanted
                    return True
        return False

    for wanted in range(len(expected)):
        place(wanted, set())
    return pairs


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

    A hosted tool, which the model's provider runs, also matches the names that other providers give to the same tool.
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
    """The evaluator's tool names that were never called, the tools that were called, and those that the agent had."""

    uncalled: list[str]  # the names that no call matches
    called: set[ToolCall]
    offered: set[ToolCall] | None  # None unless every transcript lists all the tools that were offered


def _look_for_tools(named: tuple[str, ...], jobs: Iterator[Args]) -> _ToolsFound:
    """Return which of the `named` tools are never called in the jobs' transcripts, and the tools called and offered.

    Reading stops as soon as every named tool has been seen in a call.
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
    """Return a call without arguments, which stands for a tool wherever names are matched."""
    return ToolCall(0, name, None, None, is_hosted)


def _similar(name: str, called: set[ToolCall], named: tuple[str, ...]) -> str | None:
    """Return the name of a called tool that the user may have meant by `name`, or None.

    That is a name that is part of `name`, that contains it (as issue_refund contains refund), or that is spelt almost
    the same. The names in `named` are never suggested.
    """
    by_lower = {each.lower(): each for each in sorted(call.name for call in called) if each not in named}
    parts = [word for word in re.split(r"[ ./:]|__", name.lower()) if word in by_lower]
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
        been recorded only in part.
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
    shown = wanted.name if wanted.arguments is ABSENT else show_call(wanted.name, _first_choices(wanted.arguments))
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
