"""Parses users' YAML within the stated limits, and explains common mistakes in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from sevenlink.core import limits
from sevenlink.errors import ConfigError


@contextmanager
def parsed_yaml(text: str, name: str, advice: str = "make it smaller") -> Iterator[tuple[Any, Any]]:
    """Yield the top node of a YAML text, or None if it is empty, and the constructor that turns nodes into values.

    Raise ConfigError if the text is over a limit or is not YAML, which the `with` block may be the first to find.
    `name` is the file's name for messages, and `advice` says what to do about too many values.
    """
    limit = f"the limit of {limits.YAML_NODES:,} values"
    too_many = ConfigError("invalid_suite", f"{name}: with any aliases expanded it is over {limit}; {advice}")
    if sum(map(text.count, ",[\n")) > limits.YAML_NODES:  # parsing that many would take long
        raise too_many
    yaml = YAML(typ="safe", pure=True)
    try:
        with _as_yaml_error():
            top = yaml.compose(text)
        if top is not None and not _is_small_enough(top, name):
            raise too_many
        yield top, yaml.constructor
    except YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        line = mark.line + 1 if mark else text.count("\n", 0, getattr(error, "position", 0)) + 1
        hint = _hint(str(problem), text.split("\n")[max(line - 2, 0) : line])
        where = f"{name}, line {line}" if mark or hasattr(error, "position") else name
        message = f"{where}: not YAML: {str(problem).splitlines()[0]}. {hint}"
        raise ConfigError("bad_yaml", message.strip()) from None
    except RecursionError:
        raise ConfigError("invalid_suite", f"{name}: nested over the limit of {limits.NESTING_DEPTH} levels") from None


def read_yaml(text: str, name: str) -> Any:
    """Return the value of a YAML text. Raise ConfigError if it cannot be read, or is over a limit."""
    with parsed_yaml(text, name) as (top, constructor), _as_yaml_error():
        return top and constructor.construct_document(top)


@contextmanager
def _as_yaml_error() -> Iterator[None]:
    """Turn the parser's other exceptions, as for `!!int` without a number or too large an escape, into YAMLError."""
    try:
        yield
    except (YAMLError, RecursionError):
        raise
    except Exception as error:
        raise YAMLError(f"a value cannot be read: {error}") from None


def _is_small_enough(top: Any, name: str) -> bool:
    """Return whether a node is within the limit on values, with its aliases expanded.

    Raise RecursionError if it is nested too deeply, and ConfigError if a list or a mapping is used as a key.
    """
    waiting, count = [(top, 0)], 0
    while waiting and count <= limits.YAML_NODES:
        node, depth = waiting.pop()
        if depth > limits.NESTING_DEPTH:
            raise RecursionError
        count += 1 + len(node.value) // 1000  # an alias may repeat a long text
        if isinstance(node, SequenceNode):
            waiting += [(item, depth + 1) for item in node.value]
        for key, value in node.value if isinstance(node, MappingNode) else ():
            if not isinstance(key, ScalarNode):
                where = f"{name}, line {key.start_mark.line + 1}"
                advice = 'Quote a value that starts with a brace, as in "{{ input }}"'
                raise ConfigError("invalid_suite", f"{where}: a key must be text. {advice}")
            waiting.append((value, depth + 1))
        if len(waiting) > limits.YAML_NODES:
            return False
    return count <= limits.YAML_NODES


def _hint(problem: str, lines: list[str]) -> str:
    """Return advice for a common YAML mistake, going by the parser's message and nearby lines, or "" if none fits."""
    near = "\n".join(lines)
    hints = {
        "Indent with spaces, not tabs.": "\\t" in problem,
        'Between braces or brackets, quote "${NAME}".': "'{'" in problem,
        "Delete the ``` lines of the Markdown code fence.": "```" in near,
        "Replace the no-break space here with a plain one.": "\xa0" in near,
        "Write a Windows path with / or in single quotes.": "escape" in problem,
        "Check the indentation, and quote a value that holds a colon and a space.": "mapping values" in problem,
    }
    return next((hint for hint, applies in hints.items() if applies), "")
