"""BM25 over XQuAD's 240 passages, and a reader that answers with one sentence of its context."""

import re
from functools import cache

from corpus import paragraphs
from rank_bm25 import BM25Okapi

Question = dict[str, str]
Passage = dict[str, str]

ARABIC_MARKS = "[\u064b-\u0652\u0640]"  # optional vowel signs, and the elongation stroke
ARABIC_ARTICLE = r"\b[\u0648\u0628\u0641\u0643]?\u0627\u0644(?=\w\w)"  # al-, perhaps after a one-letter particle


@cache
def words(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(ARABIC_ARTICLE, "", re.sub(ARABIC_MARKS, "", text.lower())))


@cache
def index(language: str) -> tuple[list[Passage], BM25Okapi]:
    passages = [passage for _, passage, _ in paragraphs(language)]
    return passages, BM25Okapi([words(passage["text"]) for passage in passages])


def retrieve(asked: Question, depth: int) -> list[Passage]:
    passages, bm25 = index(asked["language"])
    order = (-bm25.get_scores(words(asked["question"]))).argsort(kind="stable")
    return [passages[i] for i in order[:depth]]


def best_sentence(asked: Question, passage: Passage) -> tuple[int, str]:
    """Return the passage's sentence that shares most with the question, after a score of how much it shares.

    Long words tend to be rare, so they count for more.
    """
    wanted, sentences = set(words(asked["question"])), re.split("(?<=[.!?\u061f])\\s+", passage["text"])
    scored = [(sum(map(len, wanted.intersection(words(sentence)))), sentence) for sentence in sentences]
    return max(scored, key=lambda each: each[0])


def rerank(asked: Question, passages: list[Passage]) -> list[Passage]:
    """Sort passages by how well their best sentence matches the question.

    The suites do not use this function. Try it with: --intervention reranker --reranker app:rerank
    """
    return sorted(passages, key=lambda passage: -best_sentence(asked, passage)[0])


def generate(asked: Question, passages: list[Passage]) -> dict[str, object]:
    if not passages:
        return {"answer": "", "citations": []}
    source = max(passages, key=lambda passage: best_sentence(asked, passage)[0])
    return {"answer": best_sentence(asked, source)[1], "citations": [source["doc_id"]]}
