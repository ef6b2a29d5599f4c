"""promptfoo's assertions: which scores each one decides, whether a model graded it, and whether its grader broke.

Types and messages are those of src/assertions and src/matchers in promptfoo 0.121.20.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_MODEL_GRADED = re.compile(
    r"rubric|relevance|context-|factuality|model-graded|g-eval|goal-success|select-best|classifier|moderation|\bpi$"
    r"|promptfoo:redteam"
)
# promptfoo marks only some of its graders' errors. The others are failures that differ in their reason alone.
_CODE_BROKE = re.compile(
    r"(Python|Ruby) code execution failed|Custom function threw error|Webhook error|Scoring function error"
    r"|Invalid regex pattern|METEOR assertion requires"
)
_MODEL_BROKE = re.compile(
    r"(Moderation )?API (call |response )?error|Could not (perform remote grading|extract JSON)|Error parsing output"
    r"|Search rubric evaluation failed|Invalid select-best verdict|No (output|embedding)$"
    r"|\S+ produced malformed response"
)
# These graders pass on a provider's error in the provider's words, so it is their verdicts that can be known.
_VERDICTS = {
    "similar": re.compile(r"(Similarity|Distance) -?\d"),
    "classifier": re.compile(r"Classification .* has score|Maximum classification score", re.DOTALL),
}
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")


class Check(NamedTuple):
    metrics: frozenset[str] | None  # the named scores that it counts towards; None if that cannot be told
    grader: str | None  # what is known of the model, if one graded it
    error: str | None


def checks(
    result: dict[str, Any], test: dict[str, Any], metrics: frozenset[str] | None = frozenset()
) -> Iterator[Check]:
    """Of a grading result and all that it is made of. The members of a set count towards the set's metric too."""
    assertion, metadata = result.get("assertion") or {}, result.get("metadata") or {}
    members, kind = result.get("componentResults") or [], assertion.get("type") or ""
    own = {assertion.get("metric"), (metadata.get("assertionSet") or {}).get("metric")}
    names = {_rendered(name, test.get("vars") or {}) for name in own if name}
    if assertion and not members:
        names |= (result.get("namedScores") or {}).keys()
    metrics = None if metrics is None or any("{{" in name or "{%" in name for name in names) else metrics | names

    # Code that reports tokens has called a model. A set reports those of its members.
    has_asked = kind and not members and "similar" not in kind and (result.get("tokensUsed") or {}).get("total")
    model = assertion.get("provider") or (test.get("options") or {}).get("provider")
    is_judged = bool(has_asked or _MODEL_GRADED.search(kind))
    grader = json.dumps([kind, assertion.get("value"), model], sort_keys=True) if is_judged else None
    is_broken = metadata.get("graderError") or _is_broken(result, kind, is_judged)
    yield Check(metrics, grader, f"the grader failed: {result.get('reason')}" if is_broken else None)
    for member in filter(None, members):
        yield from checks(member, test, metrics)


def declared_checks(assertions: Any, test: dict[str, Any]) -> Iterator[Check]:
    """For the earliest files, whose results do not say how they were graded."""
    for assertion in assertions if isinstance(assertions, list) else []:
        if isinstance(assertion, dict):
            yield from checks({"assertion": assertion}, test, None)
            yield from declared_checks(assertion.get("assert"), test)


def _rendered(template: str, variables: dict[str, Any]) -> str:
    """A metric's name with its plain variables filled in. Filters and tags stay as they are."""
    return _VARIABLE.sub(lambda found: str(variables.get(found[1], found[0])), template)


def _is_broken(result: dict[str, Any], kind: str, is_judged: bool) -> bool:
    reason = str(result.get("reason") or "")
    if result.get("pass") or result.get("score"):
        return False
    if verdict := _VERDICTS.get(kind.removeprefix("not-").partition(":")[0]):
        return bool(reason) and not verdict.match(reason)
    if result.get("componentResults"):  # whose reason is that of a member
        return reason.startswith("Scoring function error")
    return bool(_CODE_BROKE.match(reason) or (is_judged and _MODEL_BROKE.match(reason)))
