"""Version 2 of contains, regex, numeric_match and json_schema. Each has today's settings, and its own scoring."""

import re
import unicodedata
from typing import Any, ClassVar

from sevenlink.evaluators import numeric, regex, schema, text
from sevenlink.evaluators.base import Evaluator


class Contains(text.Contains):
    version: ClassVar[int] = 2

    def parts(self) -> dict[str, Any]:
        return Evaluator.parts(self)

    def _holds(self, output: str, wanted: str) -> bool:
        output, wanted = (unicodedata.normalize("NFC", each) for each in (output, wanted))
        return wanted.casefold() in output.casefold() if self.ignore_case else wanted in output


class Regex(regex.Regex):
    version: ClassVar[int] = 2

    def parts(self) -> dict[str, Any]:
        return Evaluator.parts(self)

    def _search(self, output: str) -> re.Match[str] | None:
        return re.search(self.pattern, output, re.IGNORECASE if self.ignore_case else 0)


class NumericMatch(numeric.NumericMatch):
    version: ClassVar[int] = 2

    def _answered(self, output: Any) -> numeric.Number | None:
        return self._number(output)


class JsonSchema(schema.JsonSchema):
    version: ClassVar[int] = 2
    checks_formats: ClassVar[bool] = False
