"""Defines the evaluators of retrieval: hit_rate, recall, mrr and ndcg, as in trec_eval, and citation_validity."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from pydantic import Field

from sevenlink.calls.stage import Answer, Args, CallError
from sevenlink.core.documents import document_id, document_ids, grades
from sevenlink.core.values import ABSENT, dumps, loads, lookup
from sevenlink.evaluators.base import PASSED, Evaluator, failed, is_blank, quoted
from sevenlink.evaluators.regex import Pattern

_NO_PROSE = re.compile(r"```.*?```|`[^`\n]*`|^[ \t]*(?:[-*+]|\d+\.) \[[ xX]\]", re.DOTALL | re.MULTILINE)
# Brackets in a row, such as [d1][d2, d3], with what makes them look like an index or like a link.
_BRACKETS = re.compile(r"(\w?)((?:[\[【][^\[\]【】\n]+[\]】])+)(\(?)", re.ASCII)
_LEAD = re.compile(r"\^|sources?:", re.IGNORECASE)


def _ids(value: Any, setting: str) -> list[str]:
    try:
        return document_ids(value)
    except ValueError as error:
        raise CallError("no_documents", f"{error}; `{setting}` must name the output's list of documents") from None


def _not_understood(labels: Any) -> str | None:
    """Return a message if a case's relevant documents are written in a way that would be misread, or else None.

    It reports an object written as text, a grade without a document, a key that `grades` does not read (such as
    `relevance`), and a document with two different grades. `labels` are those documents as the case gives them, which
    `grades` must have accepted.
    """
    if isinstance(labels, str) and labels.lstrip().startswith("{"):
        return 'is an object written as text; in a cell, write a list such as [{"doc_id": "d1", "grade": 2}],'
    if isinstance(labels, dict) and "doc_id" not in labels:
        return "has the key 'grade' but no doc_id" if "grade" in labels else None
    if isinstance(labels, str) and labels.lstrip().startswith("["):
        labels = json.loads(labels)
    graded: dict[str, float] = {}
    for label in labels if isinstance(labels, list) else [labels]:
        keys = label if isinstance(label, dict) else {}
        known = ("doc_id" if "doc_id" in keys else "id", "grade", "text", "title")
        if unknown := [key for key in keys if key not in known]:
            return f"has the key {quoted(unknown[0])}, which is none of a label's (doc_id, grade, text, title),"
        name = document_id(label)
        grade = float(keys.get("grade", 1))
        if graded.setdefault(name, grade) != grade:
            return "gives one document two different grades"
    return None


def _discounted(gains: Iterable[tuple[int, float]]) -> float:
    """Return the discounted cumulative gain of (rank, gain) pairs."""
    return sum(gain / math.log2(rank + 1) for rank, gain in gains)


class Retrieval(Evaluator):
    """Compares a ranked list of documents with `expected.relevant`. A repeated document counts at its first rank."""

    type: Literal["hit_rate", "recall", "mrr", "ndcg"]
    k: int | None = Field(default=None, ge=1)
    """Only the first k documents count. Without it, all that are listed."""
    of: Literal["retrieved", "ranked", "context"] = "ranked"
    """For a `rag` system, which list to evaluate. For others, `field` names the list in the output."""

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("stages",)

    def unaffected_by(self, intervention: str, least_top_k: int) -> str | None:
        if self.field:
            return None
        if intervention == "gold-context":
            why = "the gold context would take that list's place, and pass by construction"
        elif self.of == "retrieved" or (intervention == "top-k" and self.of == "ranked"):
            why = f"{intervention} acts only after that list is made"
        elif intervention == "top-k" and self.k and self.k <= least_top_k:
            why = f"{intervention} leaves its first {self.k} as they are"
        else:
            return None
        advice = "Change `retrieve` or `depth` and compare runs" if self.of == "retrieved" else "Try a reranker"
        return (
            f"{self.criterion} scores the list of documents `{self.of}`: {why}. "
            f"{advice}, or name a criterion of the answer."
        )

    @property
    def bounds(self) -> tuple[float, float] | None:
        return None if self.type == "hit_rate" else (0, 1)

    def expected(self, expected_json: str | None) -> str | None:
        """Return the case's relevant documents as JSON, or None if it has none.

        Without `expected_field`, they are taken from the key `relevant` if the expected value is an object. A value
        that cannot be read as documents is returned too, so that `check_expected` can explain it.
        """
        if (text := super().expected(expected_json)) is None:
            return None
        value = loads(text)
        if isinstance(value, dict) and not self.expected_field:
            value = value.get("relevant")
        try:
            return None if is_blank(value) or not grades(value) else dumps(value)
        except ValueError:
            return dumps(value)  # for check_expected to explain

    def check_expected(self, expected: Any) -> str | None:
        try:
            grades(expected)
        except ValueError:
            return 'is not a list of relevant documents, such as [{"doc_id": "d1", "grade": 2}] or ["d1", "d2"],'
        return _not_understood(expected)

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        if stages and not self.field and self.of in (lists := loads(stages)):
            output = dumps(document_ids(lists[self.of]))
        return super().reads(output, expected, None, None)

    def score(self, output: Any, expected: Any, /) -> Answer:
        relevant, listed = grades(expected), _ids(output, "field")
        ranks: dict[str, int] = {}
        for rank, name in enumerate(listed[: self.k], 1):
            if name in relevant:
                ranks.setdefault(name, rank)
        if not ranks:
            return self._miss(relevant, listed)
        first = min(ranks.values())
        match self.type:
            case "hit_rate":
                return PASSED
            case "recall":
                value, code = len(ranks) / len(relevant), "SOME_RELEVANT_ABSENT"
                reason = f"{len(ranks)} of {len(relevant)} relevant documents"
            case "mrr":
                value, code, reason = 1 / first, "NOT_FIRST", f"the first relevant document is at rank {first}"
            case "ndcg":
                ideal = _discounted(enumerate(sorted(relevant.values(), reverse=True)[: self.k], 1))
                value = min(_discounted((rank, relevant[name]) for name, rank in ranks.items()) / ideal, 1.0)
                code, reason = "NOT_IDEAL_ORDER", f"{len(ranks)} of {len(relevant)} relevant, the first at rank {first}"
        return Answer(None, 1.0) if value == 1 else Answer(reason, value, None, code)

    def _miss(self, relevant: dict[str, float], listed: list[str]) -> Answer:
        if rank := next((rank for rank, name in enumerate(listed, 1) if name in relevant), None):
            miss = failed("RELEVANT_BELOW_K", f"the first relevant document is at rank {rank}")
        else:
            miss = failed("NO_RELEVANT_LISTED", f"none of {quoted(list(relevant))} is listed")
        return miss._replace(passed=None) if self.bounds else miss


class CitationValidity(Evaluator):
    """Passes if every document that the output cites was in its context. Citations are a list, or markers like [d1]."""

    type: Literal["citation_validity"]
    context_field: str | None = None
    """The part of the output that lists the documents which it was given. A `rag` system needs none."""
    allow_uncited: bool = False
    """Pass an output that cites nothing."""
    pattern: Pattern | None = None
    """A regular expression that finds the citations in a text. Its first group, or else the match, holds the ids."""

    @property
    def parts_read(self) -> tuple[str, ...]:
        return ("stages",)

    @property
    def needs_expected(self) -> bool:
        return False

    def reads(self, output: str, expected: str | None, input_json: str | None, stages: str | None) -> Args | None:
        """Return two JSON arguments: the output (or its `field`), and {"context": documents}, or {} without a context.

        The documents come from the output's `context_field` or, without that setting, from a `rag` system's `stages`.
        Return None if the output lacks the evaluator's `field`.
        """
        whole = loads(output)
        if (cited := lookup(whole, self.field)) is ABSENT:
            return None
        if self.context_field:
            context = lookup(whole, self.context_field)
        else:
            context = lookup(loads(stages or "null"), "context")
            context = context if context is ABSENT else document_ids(context)
        return dumps(cited), dumps({} if context is ABSENT else {"context": context})

    def score(self, output: Any, given: Any, /) -> Answer:
        if "context" not in given:
            raise CallError("no_context", "`context_field` must name the output's list of the documents it was given")
        known = set(_ids(given["context"], "context_field"))
        if isinstance(output, dict) and not self.field:
            output = output.get("citations", output)
        cited = _cited(output, known, self.pattern)
        if unknown := [name for name in cited if name not in known]:
            return failed("UNKNOWN_CITATION", f"cites {quoted(unknown[0])}, which was not in the context")
        return PASSED if cited or self.allow_uncited else failed("NO_CITATION", "cites nothing")


def _cited(output: Any, known: set[str], pattern: str | None) -> list[str]:
    if not isinstance(output, str):
        return _ids(output, "field")
    if pattern:
        markers = (found[min(found.re.groups, 1)] or "" for found in re.finditer(pattern, output))
        return [name for marker in markers for name in _names(marker, known)]
    return [output.strip()] if output.strip() in known else list(_bracketed(output, known))


def _bracketed(text: str, known: set[str]) -> Iterator[str]:
    """Yield the document ids that a text cites in brackets, such as [d1] or [d2, d3], outside code and checkboxes.

    `known` holds the ids in the context. Brackets that may be an index, as in a[0], or a link, as in [text](url), count
    only if their content has the same mix of letters, digits and spaces as one of those ids.
    """
    forms = set(map(_form, known))
    for before, brackets, after in _BRACKETS.findall(_NO_PROSE.sub(" ", text)):
        for marker in re.split(r"[\[\]【】]", brackets):
            yield from (name for name in _names(marker, known) if not (before or after) or _form(name) in forms)


def _form(name: str) -> tuple[bool, ...]:
    """Return whether an id has letters, whether it has digits, and whether it has spaces."""
    return tuple(any(map(kind, name)) for kind in (str.isalpha, str.isdigit, str.isspace))


def _names(marker: str, known: set[str]) -> list[str]:
    if marker.strip() in known:
        return [marker.strip()]
    return [name for part in re.split("[,;]", _LEAD.sub("", marker)) if (name := part.strip(" '\""))]
