"""Keeps the earlier versions of evaluators, so that `verify` can score an old bundle exactly as it was scored then.

To change how an evaluator scores, copy the code that will change into a class here, list that class in EARLIER, and
raise `version` in the original. The scoring of a copy must never change, so it stays apart from today's code even where
the two are alike.
"""

import json
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from typing import Any, ClassVar, Literal

from pydantic import Field, JsonValue

from sevenlink.calls.stage import Answer, Stage
from sevenlink.core.display import clip
from sevenlink.core.values import as_text, digest, loads
from sevenlink.errors import ConfigError
from sevenlink.evaluators import classification, number_parser, numeric, regex, schema, tools
from sevenlink.evaluators.base import PASSED, Evaluator, failed, is_blank, quoted, type_names
from sevenlink.evaluators.regex import Pattern
from sevenlink.evaluators.text import Contains
from sevenlink.records.metrics import Labelling
from sevenlink.usercode.project import Project

# Scripts without spaces between words (Thai, Lao, kana, Han) count each character as a token.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_TOKEN = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_SIGN_OR_POINT = re.compile(r"(?<!\w)-(?=\d)|(?<=\d)\.(?=\d)")  # -5 is not 5, nor 1.5 15
_ARABIC_MARKS = re.compile("[\u064b-\u0652\u0640]")  # optional vowel signs, and the elongation stroke

# A hyphen after a digit or letter ("3-5", "A-7") is not a sign.
_NUMBER = re.compile(
    r"(?P<sign>(?<![0-9A-Za-z)])[-\u2212][$€£]?)?"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)(?P<power>[eE][-+]?\d{1,3}(?!\d))?"
)
_DECIMAL_COMMA = re.compile(
    r"\s*-?(0,\d+|\d+,(\d{1,2}|\d{4,})|\d{4,},\d+|\d{1,3}(\.\d{3})+,\d+)\s*"
)  # no other reading
_SWAP, _ARABIC = str.maketrans(",.", ".,"), str.maketrans("\u066b\u066c", ".,")


def tokens(text: str) -> list[str]:
    """Split a text into lower-case words without punctuation or English articles, as version 1 did.

    A text that has only punctuation, or only articles, keeps them.
    """
    folded = _ARABIC_MARKS.sub("", unicodedata.normalize("NFKC", text).casefold())
    numeric = {found.start() for found in _SIGN_OR_POINT.finditer(folded)}
    kept = "".join(c for i, c in enumerate(folded) if unicodedata.category(c)[0] != "P" or i in numeric)
    words = _TOKEN.findall(kept) or folded.split()
    return [word for word in words if word not in ("a", "an", "the")] or words


def _plain(text: str, ignore_case: bool) -> str:
    text = unicodedata.normalize("NFC", text)
    return text.casefold() if ignore_case else text


def _words(value: Any) -> str:
    """Return the values in an object or a list, one per line, without the keys, quotes and escapes of its JSON."""
    if isinstance(value, dict | list):
        return "\n".join(map(_words, value.values() if isinstance(value, dict) else value))
    return as_text(value)


class ExactMatchVersion1(Evaluator):
    """Version 1 of `exact_match`, which passes if the output equals the expected value or one of a list of them."""

    type: Literal["exact_match"]
    ignore_case: bool = False
    normalize: bool = False
    """Also ignore letter case, punctuation, spacing and English articles."""

    def _form(self, value: Any) -> Any:
        """Return a value in the form in which it is compared. A number becomes text, so that 7 equals "7"."""
        if isinstance(value, list):
            return [self._form(item) for item in value]
        if isinstance(value, dict):
            return {key: self._form(item) for key, item in value.items()}
        text = as_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        if text in ("TRUE", "True", "FALSE", "False"):
            text = text.lower()
        return " ".join(tokens(text)) if self.normalize else _plain(text.strip(), self.ignore_case)

    def score(self, output: Any, expected: Any, /) -> Answer:
        if isinstance(output, str) and output == expected:
            return PASSED
        got, wanted = self._form(output), self._form(expected)
        if got == wanted or (isinstance(got, str) and isinstance(wanted, list) and got in wanted):
            return PASSED
        return failed(
            "EMPTY_OUTPUT" if is_blank(output) else "MISMATCH", f"expected {quoted(expected)}, got {quoted(output)}"
        )


class ContainsVersion1(Evaluator):
    """Version 1 of `contains`, which passes if the output contains the expected text, or all of a list of them."""

    type: Literal["contains"]
    value: str | list[str] | None = None
    """What to look for in every case, in place of its expected value."""
    ignore_case: bool = False
    negate: bool = False
    """Pass when none of it is there."""

    @property
    def needs_expected(self) -> bool:
        return self.value is None

    def check_expected(self, expected: Any) -> str | None:
        return "holds no text to look for" if isinstance(expected, list) and all(map(is_blank, expected)) else None

    def score(self, output: Any, expected: Any, /) -> Answer:
        wanted, text = expected if self.value is None else self.value, _plain(_words(output), self.ignore_case)
        for item in wanted if isinstance(wanted, list) else [wanted]:
            if (_plain(_words(item), self.ignore_case) in text) == self.negate:
                if self.negate:
                    return failed("FORBIDDEN_TEXT", f"contains {quoted(item)}")
                return failed("TEXT_ABSENT", f"does not contain {quoted(item)}")
        return PASSED


class RegexVersion1(Evaluator):
    """Version 1 of `regex`, which passes if the pattern is found somewhere in the output."""

    type: Literal["regex"]
    pattern: Pattern
    ignore_case: bool = False
    negate: bool = False
    """Pass when it is not found."""

    @property
    def needs_expected(self) -> bool:
        return False

    def score(self, output: Any, _expected: Any, /) -> Answer:
        found = re.search(self.pattern, as_text(output), re.IGNORECASE if self.ignore_case else 0)
        if found and self.negate:
            return failed("FORBIDDEN_TEXT", f"{quoted(found[0])} matches the pattern")
        return PASSED if found or self.negate else failed("PATTERN_ABSENT", f"nothing matches {quoted(self.pattern)}")


class TokenF1Version1(Evaluator):
    """Version 1 of `token_f1`, which scores the overlap of words with the expected text, from 0 to 1."""

    type: Literal["token_f1"]
    range: tuple[Literal[0], Literal[1]] = (0, 1)

    @property
    def bounds(self) -> tuple[float, float]:
        return (0, 1)

    def check_expected(self, expected: Any) -> str | None:
        return "is an empty list" if expected == [] else None

    def score(self, output: Any, expected: Any, /) -> Answer:
        got, best = Counter(tokens("" if output is None else as_text(output))), 0.0
        for item in expected if isinstance(expected, list) else [expected]:
            wanted = Counter(tokens(as_text(item)))
            best = max(best, 2 * (got & wanted).total() / max(got.total() + wanted.total(), 1))
        if best == 1:
            return Answer(None, 1.0)
        return Answer(
            f"expected {quoted(expected)}, got {quoted(output)}",
            best,
            None,
            "PARTIAL_OVERLAP" if best else "NO_OVERLAP",
        )


class ClassificationVersion1(classification.Classification):
    version: ClassVar[int] = 1

    def labelling(self) -> Labelling:
        return Labelling(expected_field=self.expected_field, ignore_case=self.ignore_case)


class ForbiddenToolsVersion1(tools.ForbiddenTools):
    version: ClassVar[int] = 1

    def surely_fails(self, messages: str, expected: str | None) -> bool:
        return False


class ToolCallsVersion1(tools.ToolCalls):
    version: ClassVar[int] = 1

    def surely_fails(self, messages: str, expected: str | None) -> bool:
        return False


class NumericMatchVersion1(Evaluator):
    """Version 1 of `numeric_match`, which passes if the output and the expected value have the same last number."""

    type: Literal["numeric_match"]
    pattern: Pattern | None = None
    """Look only in what this captures (its last match), on both sides. An expected value may also be a bare number."""
    tolerance: float = Field(default=0, ge=0)
    """The largest absolute difference that passes."""
    decimal_comma: bool = False
    """Read 1.200,5 as twelve hundred and a half."""

    def _number(self, value: Any, *, bare: bool = False) -> Decimal | None:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return Decimal(str(value))
        text = as_text(value)
        if self.pattern:
            if matches := list(re.finditer(self.pattern, text)):
                text = next((group for group in matches[-1].groups() if group is not None), matches[-1][0])
            elif not (bare and (_NUMBER.fullmatch(text.strip()) or _DECIMAL_COMMA.fullmatch(text))):
                return None
        comma = self.decimal_comma or _DECIMAL_COMMA.fullmatch(text)
        if not (numbers := _NUMBER.findall(text.translate(_SWAP if comma else _ARABIC))):
            return None
        sign, digits, power = numbers[-1]
        return Decimal(("-" if sign else "") + digits.replace(",", "") + power)

    def check_expected(self, expected: Any) -> str | None:
        if self._number(expected, bare=True) is None:
            return "holds no number" + (" that the pattern captures" if self.pattern else "")
        return None

    def score(self, output: Any, expected: Any, /) -> Answer:
        got, wanted = self._number(output), self._number(expected, bare=True)
        if got is None or wanted is None:
            return failed("NO_NUMBER", "no number found in the output")
        if got == wanted or (got.adjusted() < 10_000 and abs(got - wanted) <= Decimal(str(self.tolerance))):
            return PASSED
        return failed("WRONG_NUMBER", f"expected {wanted:.30}, got {got:.30}")


class JsonSchemaVersion1(Evaluator):
    """Version 1 of `json_schema`, which passes if the output, or the JSON text in it, fits the schema."""

    type: Literal["json_schema"]
    json_schema: dict[str, JsonValue] | None = Field(default=None, alias="schema")
    schema_file: str | None = None

    @property
    def needs_expected(self) -> bool:
        return False

    def stage(self, project: Project) -> Stage:
        import jsonschema
        from referencing import Registry

        schema: Any = self.json_schema
        try:
            dialect = jsonschema.validators.validator_for(schema)
            dialect.check_schema(schema)
        except (jsonschema.SchemaError, TypeError) as error:
            raise ConfigError(
                "bad_schema", f"{self.criterion}: not a JSON Schema: {str(error).splitlines()[0]}"
            ) from None
        validator = dialect(schema, registry=Registry())  # an empty registry, so that no $ref is fetched

        def call(output_json: str, *_: str) -> Answer:
            output = loads(output_json)
            if isinstance(output, str) and schema.get("type") != "string":
                try:
                    output = json.loads(output)
                except ValueError:
                    return PASSED if validator.is_valid(output) else failed("NOT_JSON", "the output is not JSON")
            if error := jsonschema.exceptions.best_match(validator.iter_errors(output)):
                return failed("SCHEMA_VIOLATION", f"{error.json_path}: {clip(error.message, 200)}")
            return PASSED

        return Stage(call, self.parts() | {"setting schema": digest(schema)})


# Version 2 of each evaluator below has today's settings, and its own scoring.


class ContainsVersion2(Contains):
    version: ClassVar[int] = 2

    def parts(self) -> dict[str, Any]:
        return Evaluator.parts(self)

    def _holds(self, output: str, wanted: str) -> bool:
        output, wanted = (unicodedata.normalize("NFC", each) for each in (output, wanted))
        return wanted.casefold() in output.casefold() if self.ignore_case else wanted in output


class RegexVersion2(regex.Regex):
    version: ClassVar[int] = 2

    def parts(self) -> dict[str, Any]:
        return Evaluator.parts(self)

    def _search(self, output: str) -> re.Match[str] | None:
        return re.search(self.pattern, output, re.IGNORECASE if self.ignore_case else 0)


class NumericMatchVersion2(numeric.NumericMatch):
    version: ClassVar[int] = 2

    def _answered(self, output: Any) -> number_parser.Number | None:
        return self._number(output)


class JsonSchemaVersion2(schema.JsonSchema):
    version: ClassVar[int] = 2
    checks_formats: ClassVar[bool] = False


EARLIER: list[type[Evaluator]] = [
    ClassificationVersion1,
    ExactMatchVersion1,
    ContainsVersion1,
    RegexVersion1,
    TokenF1Version1,
    NumericMatchVersion1,
    JsonSchemaVersion1,
    ForbiddenToolsVersion1,
    ToolCallsVersion1,
    ContainsVersion2,
    RegexVersion2,
    NumericMatchVersion2,
    JsonSchemaVersion2,
]


def as_of(type_name: object, version: object) -> type[Evaluator] | None:
    """Return the class that implements an earlier version of an evaluator type, or None if there is no such class."""
    return next((each for each in EARLIER if each.version == version and type_name in type_names(each)), None)
