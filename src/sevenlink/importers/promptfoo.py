"""Imports promptfoo's JSON and JSONL, schema versions 2 and 3.

Each result is a case. If any test has several results, for its prompts, providers or repeats, the results of each test
form a group.
"""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

from sevenlink.importers.results import Case, Results, Source, Trial, refusal
from sevenlink.importers.score_cells import score

# The assertion types and messages below are those of src/assertions and src/matchers in promptfoo 0.121.20.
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
# These graders report a provider's error in the provider's own words, so any reason but these verdicts is an error.
_VERDICTS = {
    "similar": re.compile(r"(Similarity|Distance) -?\d"),
    "classifier": re.compile(r"Classification .* has score|Maximum classification score", re.DOTALL),
}
_VARIABLE = re.compile(r"\{\{\s*(\w+)\s*\}\}")

_ASSERT, _ERROR = 1, 2  # ResultFailureReason


class Check(NamedTuple):
    """Describes one of promptfoo's assertions: which scores it affects, whether a model graded it, and any error."""

    metrics: frozenset[str] | None  # the named scores that it counts towards; None if that cannot be told
    grader: str | None  # what is known of the model, if one graded it
    error: str | None


def checks(
    result: dict[str, Any], test: dict[str, Any], metrics: frozenset[str] | None = frozenset()
) -> Iterator[Check]:
    """Yield a `Check` for one of promptfoo's grading results, and for each result nested in it.

    `test` is the test that was graded. `metrics` names the scores of the enclosing assertion sets, which their members
    count towards too, or is None if those are unknown.
    """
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
    """Yield a `Check` for each assertion that promptfoo's config declares.

    Files from the earliest versions of promptfoo need this, because their results do not say how they were graded.
    """
    for assertion in assertions if isinstance(assertions, list) else []:
        if isinstance(assertion, dict):
            yield from checks({"assertion": assertion}, test, None)
            yield from declared_checks(assertion.get("assert"), test)


def _rendered(template: str, variables: dict[str, Any]) -> str:
    """Fill in the plain `{{variables}}` in a metric's name. Template filters and tags stay as they are."""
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


def read(source: Source) -> Results | None:
    """Read promptfoo's results, or return None if the file is not from promptfoo."""
    inner = source.document.get("results")
    summary = inner if isinstance(inner, dict) else source.document
    if {"promptIdx", "testIdx", "success"} <= source.first_keys:  # JSONL holds the results of version 3 alone
        summary = {"version": 3, "results": [row for _, row in source.table([]).rows]}
    rows = summary.get("results")
    if not isinstance(rows, list) or "version" not in summary:
        return None
    if rows and not (isinstance(rows[0], dict) and {"prompt", "success"} <= rows[0].keys()):
        return None
    if summary["version"] not in (2, 3):
        raise refusal(source.name, f"promptfoo's schema version {summary['version']!r} is not known; 2 and 3 are.")
    results = Results("promptfoo", PurePath(source.name).stem, ranges={"score": (0.0, 1.0)})
    results.is_dated = "timestamp" in summary
    declared = summary.get("prompts") or summary.get("table", {}).get("head", {}).get("prompts", [])
    rows.sort(key=lambda row: (row.get("testIdx", 0), row.get("promptIdx", 0)))
    columns = _Columns([each if isinstance(each, dict) else {} for each in declared], rows)
    config = source.document.get("config") or {}
    tests_declared = [config.get("defaultTest"), *(config["tests"] if isinstance(config.get("tests"), list) else [])]
    unrecorded = {
        check
        for test in tests_declared
        if isinstance(test, dict)
        for check in declared_checks(test.get("assert"), test)
    }
    ids, tests, cases = Counter[str](), Counter[str](), list[Case]()
    for row in rows:
        test = row.get("testCase") or {}
        variables = test.get("vars") or row.get("vars") or {}
        content = json.dumps([variables, test.get("description"), test.get("assert") or []], sort_keys=True)
        group = hashlib.sha256(content.encode()).hexdigest()[:12]
        prompt, provider = columns.prompt(row), columns.provider(row)
        # An id names a prompt or provider only where the file has several, so that runs that differ in one compare.
        several = [(prompt, len(columns.prompts)), (provider, len(columns.providers))]
        id_ = "/".join([group, *(name for name, number in several if number > 1)])
        ids[id_] += 1
        tests[group] += 1
        metadata = {**(test.get("metadata") or {}), "prompt": prompt, "provider": provider}
        id_ += f"/repeat-{ids[id_]}" if ids[id_] > 1 else ""
        trial = _trial(row, {**test, "vars": variables}, unrecorded, results)
        cases.append(Case(id_, variables, None, metadata, group, [trial]))
    results.cases = cases
    if len(tests) < len(rows):
        results.assumptions.append("Results of one test (its prompts, providers and repeats) are pooled, as a group.")
    else:
        for case in results.cases:
            case.group_id = None
    if any(label is None for label, _ in columns.prompts):
        results.warnings.append(f"{source.name}: its results do not name their prompts, so all are taken as one.")
        for case in cases:
            del case.metadata["prompt"]  # a rule for each prompt would see only their mean
    return results


class _Columns:
    """Gives a distinct name to each prompt and provider in promptfoo's results, even to two that share a label.

    Prompts are named prompt-1, prompt-2 and so on. A repeated provider's name gets a number, as in "gpt (2)".
    """

    def __init__(self, declared: list[dict[str, Any]], rows: list[dict[str, Any]]) -> None:
        self._texts = [prompt.get("raw") for prompt in declared] if rows and "promptIdx" in rows[0] else []
        heads = [(_label(prompt), self._text(at)) for at, prompt in enumerate(declared) if _label(prompt)]
        self.prompts = {key: at for at, key in enumerate(dict.fromkeys([*heads, *map(self._prompt_key, rows)]), 1)}
        self._namesakes: dict[Any, set[int]] = defaultdict(set)  # the columns of each prompt and provider's name
        for row in rows:
            self._namesakes[self._prompt_key(row), _provider(row)].add(row.get("promptIdx", 0))
        self.providers = set(map(self.provider, rows))

    def _text(self, column: int) -> str | None:
        return self._texts[column] if column < len(self._texts) else None

    def _prompt_key(self, row: dict[str, Any]) -> tuple[str | None, str | None]:
        return _label(row["prompt"]), self._text(row.get("promptIdx", 0))

    def prompt(self, row: dict[str, Any]) -> str:
        return f"prompt-{self.prompts[self._prompt_key(row)]}"

    def provider(self, row: dict[str, Any]) -> str:
        name = _provider(row)
        earlier = sorted(self._namesakes[self._prompt_key(row), name]).index(row.get("promptIdx", 0))
        return f"{name} ({earlier + 1})" if earlier else name


def _label(prompt: Any) -> str | None:
    """Return a prompt's `label`, or its `display` in early files of schema 2, or None if it has neither.

    The prompt's `raw` text cannot serve as a name, because it has the test's variables filled in.
    """
    return (prompt.get("label") or prompt.get("display")) if isinstance(prompt, dict) else None


def _provider(row: dict[str, Any]) -> str:
    provider = row.get("provider") or "unnamed"  # as in early rows of schema 2
    return str((provider.get("label") or provider["id"]) if isinstance(provider, dict) else provider)


def _is_an_error(row: dict[str, Any]) -> bool:
    """Return whether a result is an error and not a graded failure.

    The `error` field cannot tell, because it also holds the reason of an ordinary failure.
    """
    response = row.get("response") or {}
    if row.get("failureReason") == _ERROR or (response.get("error") and not row["success"]):
        return True
    if row.get("gradingResult") or row["success"] or row.get("failureReason") == _ASSERT:
        return False
    return "gradingResult" in row or "promptIdx" in row or response.get("output") is None  # early rows record none


def _trial(row: dict[str, Any], test: dict[str, Any], unrecorded: set[Check], results: Results) -> Trial:
    if _is_an_error(row):
        return Trial(error=str(row.get("error") or "promptfoo did not grade it"))
    overall = {"success": score(row["success"]), "score": score(row.get("score"))}
    named = row.get("namedScores") or {}
    score_names = {name: f"named.{name}" if name in overall else name for name in named}
    scores = {score_names[name]: score(value) for name, value in named.items()} | overall
    grading = row.get("gradingResult") or {}
    if grading.get("reason") == "No assertions":  # promptfoo passes such a result
        scores |= dict.fromkeys(overall, "the test has no assertions")
    found = list(checks(grading, test) if grading else unrecorded)
    # A derived metric, or that of a set in an older file, may depend on any assertion.
    unclaimed = named.keys() - {name for check in found for name in check.metrics or ()}
    for check in found:
        decided = named.keys() if check.metrics is None else (named.keys() & check.metrics) | unclaimed
        for name in [*overall, *map(score_names.__getitem__, decided)]:
            if check.grader:
                results.judges.setdefault(name, set()).add(check.grader)
            if check.error:
                scores[name] = check.error
    reason = grading.get("reason") or row.get("error")
    reasons = {"success": reason} if reason else None
    return Trial(scores, (row.get("response") or {}).get("output"), None, row.get("latencyMs"), reasons)
