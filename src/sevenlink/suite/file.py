"""Read suite and policy files. Every error message names the file, the line and the key."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from sevenlink.core import limits
from sevenlink.core.concealing import is_read_late
from sevenlink.core.display import clip
from sevenlink.core.model import key_path, plain_problem
from sevenlink.core.references import MARKED, URL_KEYS, expand, expand_url
from sevenlink.core.values import SWITCHES
from sevenlink.errors import ConfigError, nearest
from sevenlink.evaluators import all_types
from sevenlink.readers.files import decode
from sevenlink.readers.yaml_files import parsed_yaml
from sevenlink.records.metrics import Metric
from sevenlink.records.policy import Policy, SlicePath
from sevenlink.records.spec import Spec, SuiteConflict
from sevenlink.suite.models import Suite
from sevenlink.suite.variants import GRID, check_variants

Place = tuple[str | int, ...]
M = TypeVar("M", bound=BaseModel)

_COMPARING_TEXT = ("exact_match", "contains", "token_f1")
_BESIDE_GATE = ("metrics", "slices")
_DIGITS_THAT_ARE_TEXT = re.compile(r"0\d+|\+\d{7,}")  # a postcode, an id or a telephone number


def is_suite_file(given: str) -> bool:
    """Return whether an argument that may be a suite's name is instead the path of a suite's file or folder.

    It is a path if it ends in .yaml or .yml, is an existing file, or is a folder with a suite.yaml.
    """
    return given.endswith((".yaml", ".yml")) or os.path.isfile(given) or os.path.isfile(f"{given}/suite.yaml")


def load_suite(path: str | Path) -> Suite:
    """Read and validate a suite file, or the suite.yaml in a folder, with any policy file that it names."""
    path = Path(path)
    document = Document(path / "suite.yaml" if path.is_dir() else path)
    root, policy = document.path.resolve().parent, None
    if isinstance(gate := document.data.get("gate"), str):
        policy = Document(document.path.parent / gate, block="gate")
        document.data["gate"] = policy.validate(Policy)
    if document.data.get("version") == "1":
        document.data["version"] = 1
    suite = document.validate(Suite)
    if document.changed_expected and any(each.type in _COMPARING_TEXT for each in suite.evaluators):
        raise document.changed_expected
    suite._root, suite._file = root, document.path.resolve()
    suite._policy_file = policy.path.resolve() if policy else None
    suite._warnings = document.warnings + (policy.warnings if policy else [])
    with document.blame(policy):
        suite.spec()
        check_variants(suite)
    return suite


def as_suite(suite: Suite | str | Path) -> Suite:
    """Return a suite that is given as an object, or load one that is given as a path."""
    return suite if isinstance(suite, Suite) else load_suite(suite)


class _PolicyFile(Policy):
    """A policy file, which may also declare metrics and slices, because imported scores have no suite to do so."""

    metrics: tuple[Metric, ...] = ()
    slices: tuple[SlicePath, ...] = ()


def load_policy(path: str | Path, spec: Spec, warn: Callable[[str], None] = lambda _: None) -> Spec:
    """Return `spec` with its gate replaced by the policy in a YAML file, whose keys are at the top or under `gate`.

    The file may also declare `metrics` and `slices`. They replace those of `spec` only if all its scores were imported.

    Otherwise `spec` keeps its own. If the file then has a metric or a slice that differs from those of `spec`, `warn`
    gets a warning. But raise ConfigError if the file gives one of the metrics of `spec` a different definition.
    """
    document = Document(Path(path), block="gate", beside=_BESIDE_GATE)
    for warning in document.warnings:
        warn(warning)
    given = document.validate(_PolicyFile)
    if all(criterion.is_imported for criterion in spec.criteria):
        spec = spec.model_copy(update={"metrics": given.metrics or spec.metrics, "slices": given.slices or spec.slices})
        if given.metrics:
            weighted = tuple(each.id for each in given.metrics if "weight" in each.model_fields_set)
            spec = spec.model_copy(update={"weighted": weighted})
    elif not {*given.metrics, *given.slices} <= {*spec.metrics, *spec.slices}:
        own = {metric.id: metric for metric in spec.metrics}
        for at, metric in enumerate(given.metrics):
            if own.get(metric.id, metric) != metric:
                advice = "Change it in the suite and run that, or remove it here."
                raise document._error(
                    ("metrics", at), f"the run defines {metric.id} otherwise, and keeps that. {advice}"
                )
        warn(f"The metrics and slices of {path} are not used: a run of a suite keeps its own.")
    with document.blame(document):
        return spec.under(Policy(**{name: getattr(given, name) for name in given.model_fields_set - set(_BESIDE_GATE)}))


def _may_hold_secret(place: Place) -> bool:
    if place[:1] == ("evaluators",):
        return place[2:3] not in (("criterion",), ("where",), ("field",))
    return place in (("dataset",), ("dataset", "path")) or (place[:1] == ("system",) and place[1:] != ("version",))


class Document:
    """A YAML file read as a mapping, with `${NAME}` expanded and the line of each key kept for error messages.

    `block` may name a top-level key, such as "gate". If the file has that key, `data` holds only the mapping under it,
    together with those top-level keys that `beside` lists.

    `${NAME}` is not expanded in a dataset's inline rows. Nor is it expanded in headers and other secrets, because their
    variables are read only when a request is sent.
    """

    def __init__(self, path: Path, block: str | None = None, beside: Collection[str] = ()) -> None:
        self.path = path
        self.warnings: list[str] = []
        self._lines: dict[Place, int] = {}
        self._changed_numbers: list[str] = []
        self.changed_expected: ConfigError | None = None  # set if an expected 1.10 was read as 1.1, say
        try:
            with path.open("rb") as file:
                content = file.read(limits.SUITE_BYTES + 1)
        except OSError as error:
            raise ConfigError("file_not_found", f"cannot read {path}: {error.strerror}") from None
        if len(content) > limits.SUITE_BYTES:
            raise self._error(
                (), f"the file is over the limit of {limits.SUITE_BYTES // limits.MB} MB; put cases in a dataset"
            )
        self._text = decode(content, str(path))
        with parsed_yaml(self._text, str(path), "put cases in a dataset") as (top, self._constructor):
            if not isinstance(top, MappingNode):
                example = "rules: ..." if block else "name: my-suite"
                raise self._error((), f"expected keys and values, such as `{example}`")
            chosen = next((value for key, value in top.value if key.value == block), top)
            if chosen is not top and isinstance(chosen, MappingNode):
                chosen.value += [(key, value) for key, value in top.value if key.value in beside]
            self.data: Any = self._value(chosen, ())
            if self._changed_numbers:
                more = f" (and {len(self._changed_numbers) - 1:,} more like it)" if self._changed_numbers[1:] else ""
                self.warnings = [
                    *self.warnings,
                    f"{self._changed_numbers[0]}{more}. Quote it, if its spelling matters.",
                ]

    def _value(self, node: Any, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self._value(item, (*place, i)) for i, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, place)
        role = _role(place)
        if role[-3:-2] == ("rules",) and role[-1] in ("min", "max") and not node.value and "config" not in role:
            raise self._error(place, "this key has no value")
        if not (_stays_text(node, role) or node.tag.endswith((":str", ":timestamp", ":value"))):
            try:
                value = self._constructor.construct_object(node)
            except (ValueError, KeyError):
                raise self._error(place, f"cannot read {clip(node.value, 40)!r}. Quote it, if it is text") from None
            if _is_in_rows(place) and node.tag.endswith((":int", ":float")) and str(value) != node.value:
                note = f"{clip(node.value, 40)} is read as the number {value}"
                self._changed_numbers.append(self._error(place, note).message)
                if "expected" in place:
                    self.changed_expected = self._error(place, f"{note}, and compared as text. Quote it.")
            return value
        key = str(role[-1]) if role else ""
        if _is_in_rows(place):
            return node.value
        if MARKED.search(node.value) and not _may_hold_secret(role):
            where = "It can be in the system's and the evaluators' settings, and in the dataset's URL"
            raise self._error(place, f"this is shown in every report, so it cannot be a secret. {where}")
        is_config = "config" in role or role[:3] == ("system", "http", "body")
        if ("headers" in role[:-1] and not is_config) or (is_config and is_read_late(key)):
            return node.value  # a secret, which is read when it is sent
        try:
            if key in URL_KEYS and not is_config:
                return expand_url(node.value)
            keys = [part for part in role if isinstance(part, str)] if is_config else []
            text = expand(node.value, marks_credentials=is_config or _may_hold_secret(role), config_keys=keys)
        except ConfigError as error:
            raise self._error(place, error.message, error.reason) from None
        if is_config and SWITCHES.get(text.lower()) is False:
            self._check_is_meant_as_text(node, place, text)
        return text

    def _check_is_meant_as_text(self, node: Any, place: Place, text: str) -> None:
        """Raise ConfigError for a config value such as `off`, unless the user clearly meant it as text.

        YAML reads `off` as the string "off", which the user's code would treat as true. Quotes or the tag `!!str` show
        that text is meant. For a value that comes from `${NAME}`, only the tag shows it, because within `{...}` YAML
        requires quotes around `${NAME}` anyway.

        `node` is the YAML value at the key path `place`. `text` is that value with its variables expanded.
        """
        is_variable = text != node.value
        if self._text.startswith("!!str", node.start_mark.index) or (node.style and not is_variable):
            return
        advice = "Write false, or quote it if it is text."
        if is_variable:
            advice = "Write true or false here and change it with --set, or put !!str before it if it is text."
        raise self._error(place, f"{text} is read as text, which code takes as true. {advice}")

    def _mapping(self, node: Any, place: Place) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag.endswith(":merge"):
                for source in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(source, MappingNode):
                        raise self._error(place, "<< takes a mapping")
                    merged = self._value(source, place) | merged
                continue
            self._lines[*place, key.value] = key.start_mark.line + 1
            if key.value in own:
                raise self._error((*place, key.value), "this key is given twice")
            own[key.value] = self._value(value, (*place, key.value))
        return merged | own

    def _error(self, place: Place, message: str, reason: str = "invalid_suite") -> ConfigError:
        line = next((self._lines[place[:n]] for n in range(len(place), 0, -1) if place[:n] in self._lines), 1)
        key = key_path(place)
        return ConfigError(reason, f"{self.path}, line {line}: {key}{': ' if key else ''}{message}")

    def validate(self, model: type[M]) -> M:
        """Return the data as a `model`, or raise a ConfigError that lists up to eight problems with their lines.

        Missing keys are reported only if nothing else is wrong, because a misspelt key also shows as a missing one.
        """
        try:
            return model.model_validate(self.data)
        except ValidationError as invalid:
            # A misspelt key also shows as a missing one, and a list with a bad item as too short.
            errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
            errors = [e for e in errors if e["type"] not in ("missing", "too_short")] or errors
            messages = dict(self._explain(model, error) for error in reversed(errors))
            lines = [self._error(place, message).message for place, message in reversed(messages.items())]
            raise ConfigError("invalid_suite", "\n".join(lines[:8])) from None

    def _explain(self, model: type[BaseModel], error: Any) -> tuple[Place, str]:
        place: Place = ()
        for part in error["loc"]:  # pydantic adds the names of union members, which are no keys
            place += (part,) if (*place, part) in self._lines else ()
        last, context = str(error["loc"][-1]) if error["loc"] else "", error.get("ctx", {})
        match error["type"]:
            case "extra_forbidden" if last.isdecimal() and error["input"] is None:
                return place, "a comma ends a value here. Write a number with a point, such as 0.9"
            case "extra_forbidden":
                return place, f"unknown key. {nearest(last, _keys(model, error['loc'][:-1]))}"
            case "missing":
                return (*place, last), "this key is required"
            case "union_tag_not_found":
                return (*place, "type"), "this key is required"
            case "union_tag_invalid":
                return (*place, "type"), f"unknown type {context['tag']!r}. {nearest(context['tag'], all_types())}"
            case "model_type" | "dict_type" | "model_attributes_type":
                return place, "expected keys and values here"
            case "tuple_type" | "list_type":
                return place, "expected a list here"
            case _ if error["input"] is None:
                return place, "this key has no value"
            case "float_parsing" if "%" in str(error["input"]):
                return place, "it should be a number; 80% is written 0.80"
            case "too_short":
                return place, "at least one is needed"
            case "string_pattern_mismatch":
                return place, "a name cannot hold control characters, nor a suite's name any of / % & < >"
        return place, plain_problem(error)

    @contextmanager
    def blame(self, policy: "Document | None") -> Iterator[None]:
        """Turn a SuiteConflict that the `with` block raises into a ConfigError that names the file and the line.

        If the suite's `gate` is in a separate `policy` file, a conflict under `gate` is reported with that file's line.
        """
        try:
            yield
        except SuiteConflict as conflict:
            if policy and conflict.place[0] == "gate":
                raise policy._error(conflict.place[1:], conflict.message) from None
            raise self._error(conflict.place, conflict.message) from None


def _role(place: Place) -> Place:
    """Return the key path whose parsing rules apply to the YAML value at the key path `place`.

    That is `place` itself, except under `variants`, where it is the path under `system` that the variant overrides.
    """
    if place[:1] != ("variants",) or len(place) < 3:
        return place
    inner = list(place[3:])
    if place[1] == GRID and (choice := next((part for part in inner if isinstance(part, int)), None)) is not None:
        inner.remove(choice)
    return ("system", *str(place[2]).split("."), *inner)


def _is_in_rows(place: Place) -> bool:
    return len(place) > 1 and place[0] == "dataset" and (place[1] == "rows" or isinstance(place[1], int))


def _stays_text(node: Any, place: Place) -> bool:
    """Return whether a YAML scalar must stay text as written, so that version 1.10 is not 1.1, nor 007 the number 7.

    That holds for the system's version and command unless they are null, for a number that is an evaluator's `value` or
    `pattern`, and for digits in inline rows that look like an id or a telephone number. `place` is the key path.
    """
    if place == ("system", "version") or place[:2] == ("system", "command"):
        return not node.tag.endswith(":null")
    if not node.tag.endswith((":int", ":float")):
        return False
    if _is_in_rows(place):
        return bool(_DIGITS_THAT_ARE_TEXT.fullmatch(node.value))
    return place[:1] == ("evaluators",) and place[2:3] in (("value",), ("pattern",))


def _models(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for inner in get_args(annotation) for model in _models(inner)]


def _keys(model: type[BaseModel], loc: Place) -> list[str]:
    """Return the keys that `model` allows in the mapping at `loc`, the location of a pydantic validation error."""
    models = [model]
    for part in loc:
        fields = [m.model_fields[str(part)] for m in models if part in m.model_fields]
        tagged = [m for m in models if "type" in m.model_fields and part in get_args(m.model_fields["type"].annotation)]
        models = tagged or [inner for field in fields for inner in _models(field.annotation)] or models
    return [field.alias or name for m in models for name, field in m.model_fields.items()]
