"""A small help desk for a bicycle hire scheme: word overlap retrieves, and the best sentence is the answer.

It is weak on purpose, and in several ways, so that there is something to diagnose.
"""

import json
import re
from pathlib import Path

Passage = dict[str, str]

PASSAGES = [json.loads(line) for line in Path(__file__).with_name("passages.jsonl").read_text("utf-8").splitlines()]
COMMON = "a an and are at be by can do does for how i if in is it many much my of on or the to what when where you"


def words(text: str) -> set[str]:
    return {word.removesuffix("s") for word in re.findall(r"\w+", text.lower()) if word not in COMMON.split()}


def retrieve(question: str, depth: int) -> list[Passage]:
    """Return the passages that share the most words with the question, best first. This favours long passages."""
    matching = [passage for passage in PASSAGES if words(question) & words(passage["text"])]
    return sorted(matching, key=lambda passage: -len(words(question) & words(passage["text"])))[:depth]


def rerank(question: str, passages: list[Passage]) -> list[Passage]:
    """Sort passages by how densely they use the question's words.

    The suite does not use this function. Try it with: --intervention reranker --reranker app:rerank
    """

    def density(passage: Passage) -> float:
        return len(words(question) & words(passage["text"])) ** 2 / len(words(passage["text"]))

    return sorted(passages, key=density, reverse=True)


def generate(question: str, passages: list[Passage]) -> dict[str, object]:
    sentences = [(text, passage["doc_id"]) for passage in passages for text in re.split(r"(?<=\.) ", passage["text"])]
    if not sentences:
        return {"answer": "I do not know.", "citations": []}
    answer, source = max(sentences, key=lambda each: (len(words(question) & words(each[0])), -len(each[0])))
    return {"answer": answer, "citations": [source]}
