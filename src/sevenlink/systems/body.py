"""An `http` system's `body`: a JSON template in which values stay JSON and text stays text."""

from collections.abc import Iterator
from typing import Any

from sevenlink.calls.stage import CallError
from sevenlink.core.values import ABSENT, as_text, lookup
from sevenlink.errors import ConfigError, nearest
from sevenlink.systems.base import PLACEHOLDER

_PER_CALL = ("input", "message", "messages", "session")


def _paths(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield from PLACEHOLDER.findall(template)
    elif isinstance(template, dict | list):
        for each in template.values() if isinstance(template, dict) else template:
            yield from _paths(each)


def _root(path: str) -> str:
    return path.replace("[", ".").partition(".")[0]


def check_body(template: Any, config: dict[str, Any]) -> None:
    """Refuse what no case could fill in, before the first case."""
    known = [*_PER_CALL, "config", "version"]
    for path in _paths(template):
        if _root(path) not in known:
            advice = f"It can use {', '.join(known)}; a field of the input is written input.NAME"
            raise ConfigError("bad_template", f"http.body uses {{{{ {path} }}}}, which is not defined. {advice}")
        if _root(path) == "config" and lookup({"config": config}, path) is ABSENT:
            advice = nearest(path, [f"config.{name}" for name in config])
            raise ConfigError("bad_template", f"the system declares nothing for {{{{ {path} }}}}. {advice}")
    if not {"input", "message", "messages"} & set(map(_root, _paths(template))):
        advice = 'Write "{{ input }}" or "{{ message }}", in quotes and with two braces'
        raise ConfigError("bad_template", f"http.body never uses the case, so all cases send one request. {advice}")


def filled(template: Any, variables: dict[str, Any]) -> Any:
    """A text that is one placeholder becomes its value. What is put in is never read as a template."""

    def value(path: str) -> Any:
        if (found := lookup(variables, path)) is ABSENT:
            raise CallError("bad_body", f"http.body cannot be filled in: this case has no {path}")
        return found

    if isinstance(template, dict):
        return {key: filled(each, variables) for key, each in template.items()}
    if isinstance(template, list):
        return [filled(each, variables) for each in template]
    if not isinstance(template, str):
        return template
    if (first := PLACEHOLDER.match(template)) and first.end() == len(template):
        return value(first[1])
    return PLACEHOLDER.sub(lambda found: as_text(value(found[1])), template)
