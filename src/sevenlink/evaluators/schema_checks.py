"""Builds the validator for the `json_schema` evaluator, and refuses a schema that is unusable or has a mistake.

It is apart from `schema.py` so that the slow import of jsonschema happens only when a suite uses it.
"""

import re
from collections.abc import Iterator
from datetime import date
from difflib import get_close_matches
from functools import partial
from typing import Any

import jsonschema
from jsonschema import FormatChecker
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from sevenlink.core.values import lookup

_DIALECTS: dict[str, Any] = {
    "draft-03": jsonschema.Draft3Validator,
    "draft-04": jsonschema.Draft4Validator,
    "draft-06": jsonschema.Draft6Validator,
    "draft-07": jsonschema.Draft7Validator,
    "draft/2019-09": jsonschema.Draft201909Validator,
    "draft/2020-12": jsonschema.Draft202012Validator,
    "": jsonschema.Draft202012Validator,
}
_ASSERTING = {keyword for dialect in _DIALECTS.values() for keyword in dialect.VALIDATORS}
# Annotations, and keywords that are read together with another.
_AUXILIARY = {
    *("title", "description", "default", "examples", "example", "deprecated", "readOnly", "writeOnly", "enumNames"),
    *("contentEncoding", "contentMediaType", "contentSchema", "propertyOrdering", "definitions", "id"),
    *("then", "else", "minContains", "maxContains", "exclusiveMinimum", "exclusiveMaximum", "required"),
}
IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends")  # they describe the same value
_OF_TEXT = {"pattern", "minLength", "maxLength"}

_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"[A-Za-z\d]([A-Za-z\d-]{0,61}[A-Za-z\d])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*+"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]++"
_REFERENCE = r"([\w.~:/?#\[\]@!$&'()*+,;=-]|%[\dA-Fa-f]{2})*+"
_PATTERNS = {
    "date-time": rf"(?P<day>\d{{4}}-\d\d-\d\d)[Tt]{_TIME}",
    "time": _TIME,
    "duration": r"P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?)",
    "email": rf'({_ATOM}(\.{_ATOM})*+|"[^"]*+")@({_HOST}|\[[\w:.]++\])',
    "hostname": _HOST,
    "uri": rf"[A-Za-z][A-Za-z\d+.-]*+:{_REFERENCE}",
    "uri-reference": _REFERENCE,
}
# With these, OpenAPI and pydantic say how a value is stored or shown.
ANNOTATIONS = {"int32", "int64", "float", "double", "byte", "binary", "password", "path"}


def validator_of(schema: Any) -> Any:
    """Return a validator for a JSON Schema, in the draft that its `$schema` names or else in draft 2020-12.

    Raise ValueError if the schema is invalid, has a keyword that would be ignored by mistake, or has a `$ref` that is
    circular or cannot be resolved within the schema.
    """
    named = schema.get("$schema") if isinstance(schema, dict) else None
    found = re.fullmatch(r"https?://json-schema\.org/(?:(.+)/)?schema#?", str(named))
    draft = "" if named is None else (found[1] or "") if found else "unknown"
    dialect = _DIALECTS.get(draft)
    if dialect is None:
        raise ValueError(f"its $schema, {named!r}, is no draft of JSON Schema")
    try:
        dialect.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(f"{error.json_path}: {error.message}") from None
    for part in subschemas(schema, dialect):
        _check_keywords(part, dialect)
    keys = schema if isinstance(schema, dict) else {}
    if _ASSERTING.isdisjoint(keys) and (unknown := [key for key in keys if not _is_auxiliary(key)]):
        raise ValueError(f"{unknown[0]!r} is no keyword, and nothing else in it checks the output")
    validator = dialect(schema, registry=Registry())  # an empty registry, so that no $ref is fetched
    try:
        validator.is_valid({})
    except RecursionError:
        raise ValueError("its $ref leads round in a circle") from None
    return validator


def formats_in(schema: Any) -> set[str]:
    """Return the values of every `format` keyword in a schema and its subschemas. The schema must be valid."""
    parts = subschemas(schema, type(validator_of(schema)))
    return {part["format"] for part in parts if isinstance(part.get("format"), str)}


def stray_key(schema: Any) -> str | None:
    """Return a key that is no keyword and yet holds a schema, as when `properties` is left out above it, or else None.

    A key that a `$ref` leads into does not count, because it has an effect. The schema must be valid.
    """
    dialect = type(validator_of(schema))
    parts, is_valid = list(subschemas(schema, dialect)), dialect(dialect.META_SCHEMA).is_valid
    used = set(map(id, parts))
    for key, value in (item for part in parts for item in part.items()):
        if key in _ASSERTING or _is_auxiliary(key):
            continue
        held = [value, *value.values()] if isinstance(value, dict) else [{"type": value}]  # as in `name: string`
        checks = (isinstance(each, dict) and _ASSERTING & each.keys() and is_valid(each) for each in held)
        if used.isdisjoint(map(id, held)) and any(checks):
            return key
    return None


def _is_auxiliary(key: str) -> bool:
    return key in _AUXILIARY or key.startswith(("$", "x-"))


def subschemas(schema: Any, dialect: Any, targets: dict[int, list[Any]] | None = None) -> Iterator[dict[str, Any]]:
    """Yield the schema and each subschema. Raise ValueError for a reference that leads nowhere.

    If `targets` is given, the schemas that each part refers to are added to it, under the part's `id`.
    """
    specification = specification_with(dialect.ID_OF(dialect.META_SCHEMA))
    root = specification.create_resource(schema)
    todo, seen = [(root, Registry().resolver_with_root(root))], set[int]()
    while todo:
        resource, resolver = todo.pop()
        part = resource.contents
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        for reference in (part.get("$ref"), part.get("$dynamicRef")):
            if isinstance(reference, str) and not re.match(r"https?://json-schema\.org/draft", reference):
                try:
                    target = resolver.lookup(reference)
                except Unresolvable:
                    advice = "No other file or address is read, so put that schema under $defs"
                    raise ValueError(f"the $ref {reference!r} leads to nothing in it. {advice}") from None
                todo.append((specification.create_resource(target.contents), target.resolver))
                if targets is not None:
                    targets.setdefault(id(part), []).append(target.contents)
        yield part
        todo += [(inner, resolver.in_subresource(inner)) for inner in resource.subresources()]


def _check_keywords(part: dict[str, Any], dialect: Any) -> None:
    """Raise ValueError if a key of the subschema `part` looks like a misspelt keyword, or belongs to another draft.

    JSON Schema ignores unknown keywords, so the check that was meant would never be made.
    """
    for key in part:
        if key in dialect.VALIDATORS or _is_auxiliary(key):
            continue
        if key in _ASSERTING:
            raise ValueError(f"{key!r} is ignored in this draft of JSON Schema; name the right one in $schema")
        if like := get_close_matches(key, _ASSERTING, 1, 0.75):
            raise ValueError(f"{key!r} is no keyword, so it would be ignored. Did you mean {like[0]!r}?")


def asks_for_text(schema: Any, root: Any = None, depth: int = 0) -> bool:
    """Return whether a schema, or a branch or `$ref` of it, explicitly allows a string, as by `type` or `pattern`.

    A schema such as {required: [a]}, which merely does not forbid a string, does not count. `root` and `depth` serve
    the recursion. A string in `enum` or `const` counts too. Of references, only those such as `#/$defs/NAME` are
    followed.
    """
    if not isinstance(schema, dict) or depth > 8:
        return False
    root = schema if root is None else root
    if kinds := schema.get("type"):
        return "string" in (kinds if isinstance(kinds, list) else [kinds])
    if any(isinstance(each, str) for each in (*schema.get("enum", ()), schema.get("const"))):
        return True
    if _OF_TEXT & schema.keys():
        return not {"properties", "required", "items"} & schema.keys()
    branches = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
    if found := re.fullmatch(r"#/([^/]+)/([^/]+)", str(schema.get("$ref"))):
        branches.append(lookup(root.get(found[1]), found[2]))
    return any(asks_for_text(each, root, depth + 1) for each in branches)


def _has_form(pattern: re.Pattern[str], value: Any) -> bool:
    """Return whether a string matches the pattern of a JSON Schema format. A value that is no string always passes.

    Raise ValueError if the string holds a date that does not exist.
    """
    if not isinstance(value, str):
        return True
    found = pattern.fullmatch(value)
    if found and "day" in pattern.groupindex:
        date.fromisoformat(found["day"])
    return found is not None


# The formats that are checked are a fixed list. jsonschema's own list depends on which packages are installed, so
# `verify` could reach another verdict on another machine.
CHECKER = FormatChecker(["date", "ipv4", "ipv6", "regex", "uuid"])
for _name, _pattern in _PATTERNS.items():
    CHECKER.checks(_name, ValueError)(partial(_has_form, re.compile(_pattern, re.ASCII)))
