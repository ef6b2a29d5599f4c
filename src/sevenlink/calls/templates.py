"""Compiles prompts as sandboxed Jinja templates, so that the model gets the text as it was written."""

import json
from collections.abc import Callable, Collection, Mapping
from inspect import isroutine
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sevenlink.calls.stage import CallError
from sevenlink.core.values import as_text
from sevenlink.errors import ConfigError


class _Method(StrictUndefined):
    """Stands for a missing field whose name is also that of a Python method, such as `items`.

    So in a template, `input.items` is undefined, while `input.items()` still calls the method.
    """

    method: Any


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        found = super().getitem(obj, argument)
        if not isroutine(found):
            return found
        absent = _Method(obj=obj, name=argument)
        absent.method = found
        return absent

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super().call(context, obj.method if isinstance(obj, _Method) else obj, *args, **kwargs)


def _shown(value: Any) -> Any:
    """Return a value as a prompt shows it: an object or a list as JSON, and null as empty text."""
    if value is None:
        return ""
    return as_text(value) if isinstance(value, dict | list) else value


def _to_json(value: Any, indent: int | None = None) -> str:
    """Write JSON for a prompt. Jinja's own filter is for HTML: it sorts keys, and escapes accents and apostrophes."""
    return json.dumps(value, ensure_ascii=False, indent=indent)


def compile_template(
    key: str, source: str, variables: Collection[str]
) -> tuple[Callable[[Mapping[str, Any]], str], set[str]]:
    """Compile the Jinja text `source`. Return a function that renders it, and the set of variables that it reads.

    Raise a ConfigError if the template is invalid or reads a name that is not in `variables`. The function raises a
    CallError if rendering fails. Both errors name `key`, the template's key in the suite.
    """
    environment = _Environment(undefined=StrictUndefined, finalize=_shown, keep_trailing_newline=True)
    environment.filters["tojson"] = _to_json
    try:
        template = environment.from_string(source)
    except TemplateSyntaxError as error:
        raise ConfigError("bad_template", f"{key}, line {error.lineno}: {error.message}") from None
    except (RecursionError, SyntaxError):  # Python refuses the code that Jinja makes of it
        raise ConfigError("bad_template", f"{key} is nested too deeply, or is no valid template") from None
    used = meta.find_undeclared_variables(environment.parse(source))
    unknown = used - set(variables)
    if unknown:
        advice = f"It can use {', '.join(variables)}; a field of the input is written input.NAME"
        raise ConfigError("bad_template", f"{key} uses {min(unknown)!r}, which is not defined. {advice}")

    def render(values: Mapping[str, Any]) -> str:
        try:
            return template.render(values)
        except Exception as error:  # a template's expressions can raise anything
            raise CallError("bad_prompt", f"{key} cannot be filled in for this case: {error}") from None

    return render, used


def fixed_arguments(source: str, function: str) -> list[str]:
    """Return the literal arguments that a template passes to a function, such as "a.png" in `attach("a.png")`."""
    calls = _Environment().parse(source).find_all(nodes.Call)
    arguments = (each for call in calls if getattr(call.node, "name", None) == function for each in call.args)
    return [str(each.value) for each in arguments if isinstance(each, nodes.Const)]
