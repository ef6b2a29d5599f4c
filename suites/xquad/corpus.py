"""Reads XQuAD's nested JSON as passages and as cases. A passage has the same id in every language."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def paragraphs(language: str) -> Iterator[tuple[str, dict[str, str], list[dict[str, Any]]]]:
    """Yield each paragraph of XQuAD as the title of its article, the passage, and the questions about it."""
    path = Path(os.environ["PUBLIC_DATA"], "xquad", f"xquad.{language}.json")
    for article in json.loads(path.read_bytes())["data"]:
        for number, paragraph in enumerate(article["paragraphs"]):
            passage = {"doc_id": f"{article['title']}-{number}", "text": paragraph["context"]}
            yield article["title"], passage, paragraph["qas"]


def cases(language: str) -> Iterator[dict[str, Any]]:
    for article, passage, questions in paragraphs(language):
        for question in questions:
            yield {
                "id": question["id"],
                "input": {"question": question["question"], "language": language},
                "expected": {
                    "answer": question["answers"][0]["text"],
                    "relevant": [{"doc_id": passage["doc_id"], "grade": 1}],
                    "gold_context": [passage],
                },
                "group_id": article,
            }


def english() -> Iterator[dict[str, Any]]:
    return cases("en")


def arabic() -> Iterator[dict[str, Any]]:
    return cases("ar")
