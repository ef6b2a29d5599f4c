"""promptfoo's JSON and JSONL, schema versions 2 and 3. Each result is a case, and those of one test form a group."""

import hashlib
import json
import re
from collections import Counter
from pathlib import PurePath
from typing import Any

from sevenlink.importers.numbers import score
from sevenlink.importers.results import Case, Results, Source, Trial, refusal

_ERROR = 2  # ResultFailureReason.ERROR
_MODEL_GRADED = re.compile(
    r"rubric|relevance|context-|factuality|model-graded|g-eval|goal-success|select-best|classifier|moderation|\bpi$"
)


def read(source: Source) -> Results | None:
    inner = source.document.get("results")
    summary = inner if isinstance(inner, dict) else source.document
    if {"promptIdx", "testIdx", "success"} <= source.first_keys:  # JSONL holds the results of version 3 alone
        summary = {"version": 3, "results": [row for _, row in source.table([]).rows]}
    if not isinstance(rows := summary.get("results"), list) or "version" not in summary:
        return None
    if summary["version"] not in (2, 3):
        raise refusal(source.name, f"promptfoo's schema version {summary['version']} is not known; 2 and 3 are.")
    results = Results("promptfoo", PurePath(source.name).stem, ranges={"score": (0.0, 1.0)})
    declared = summary.get("prompts") or summary.get("table", {}).get("head", {}).get("prompts", [])
    rows.sort(key=lambda row: (row.get("testIdx", 0), row.get("promptIdx", 0)))
    prompts = list(dict.fromkeys(prompt.get("label") for prompt in [*declared, *(row["prompt"] for row in rows)]))
    providers = {_provider(row) for row in rows}
    ids, tests = Counter[str](), Counter[str]()
    for row in rows:
        test = row.get("testCase") or {}
        variables = test.get("vars") or row.get("vars") or {}
        content = json.dumps([variables, test.get("description"), test.get("assert") or []], sort_keys=True)
        group = hashlib.sha256(content.encode()).hexdigest()[:12]
        prompt, provider = f"prompt-{prompts.index(row['prompt'].get('label')) + 1}", _provider(row)
        # An id names a prompt or provider only where the file has several, so that runs that differ in one compare.
        id_ = "/".join([group, *([prompt] if len(prompts) > 1 else []), *([provider] if len(providers) > 1 else [])])
        ids[id_] += 1
        tests[group] += 1
        metadata = {**(test.get("metadata") or {}), "prompt": prompt, "provider": provider}
        id_ += f"/repeat-{ids[id_]}" if ids[id_] > 1 else ""
        results.cases.append(Case(id_, variables, None, metadata, group, [_trial(row, results)]))
    if len(tests) < len(rows):
        results.assumptions.append("Results of one test (its prompts, providers and repeats) are pooled, as a group.")
    else:
        for case in results.cases:
            case.group_id = None
    if unchecked := sum((row.get("gradingResult") or {}).get("reason") == "No assertions" for row in rows):
        results.warnings.append(f"{source.name}: {unchecked} results have no assertions; promptfoo passes them.")
    return results


def _provider(row: dict[str, Any]) -> str:
    return str(row["provider"].get("label") or row["provider"]["id"])


def _trial(row: dict[str, Any], results: Results) -> Trial:
    grading = row.get("gradingResult")  # `error` also holds the reason of an ordinary failure, so it tells nothing
    if row.get("failureReason") == _ERROR or (not grading and not row["success"]):
        return Trial(error=str(row.get("error") or "promptfoo did not grade it"))
    values = {**(row.get("namedScores") or {}), "success": row["success"], "score": row.get("score")}
    scores = {name: score(value) for name, value in values.items()}
    for check in [grading, *(grading.get("componentResults") or [])] if grading else []:
        assertion = check.get("assertion") or {}
        touched = scores.keys() & {"success", "score", assertion.get("metric")}
        if _MODEL_GRADED.search(assertion.get("type", "")):
            model = assertion.get("provider") or ((row.get("testCase") or {}).get("options") or {}).get("provider")
            grader = json.dumps([assertion["type"], assertion.get("value"), model], sort_keys=True)
            for name in touched:
                results.judges.setdefault(name, set()).add(grader)
        if (check.get("metadata") or {}).get("graderError"):
            scores |= dict.fromkeys(touched, f"the grader failed: {check.get('reason')}")
    reasons = {"success": grading["reason"]} if grading and grading.get("reason") else None
    return Trial(scores, (row.get("response") or {}).get("output"), None, row.get("latencyMs"), reasons)
