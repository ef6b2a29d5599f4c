"""Version 1 of `classification`, for which the texts 1 and 1.0 were different classes."""

from typing import ClassVar

from sevenlink.evaluators import classification
from sevenlink.records.classes import Labelling


class Classification(classification.Classification):
    version: ClassVar[int] = 1

    def labelling(self) -> Labelling:
        return Labelling(expected_field=self.expected_field, ignore_case=self.ignore_case)
