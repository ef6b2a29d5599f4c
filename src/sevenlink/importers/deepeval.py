"""Imports DeepEval's test runs: `.deepeval/.latest_test_run.json`, a results file, or the result of `evaluate`.

The fields are those of deepeval/test_run/api.py and deepeval/tracing/api.py in DeepEval 4.3.7.
"""

import json
import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from sevenlink.importers.results import Case, Results, Score, Source, Trial, content_id, refusal, tell_apart
from sevenlink.importers.score_cells import score
from sevenlink.readers.parts import camel_keys

_LISTS = ("testCases", "conversationalTestCases", "testResults")
_BY_POSITION = re.compile(r"(conversational_)?test_case_\d+")
# Any other metric is taken for a judge: a file need not name the model, and users' own metrics seldom do.
_COMPUTED = {"Exact Match", "Pattern Match", "Json Correctness", "Tool Permission", "Agent Loop Detection"}


def read(source: Source) -> Results | None:
    """Read a DeepEval test run, or return None if the file is not one. Raise ConfigError if it only links to a run.

    Each metric gives a score under its name, and its verdict under `NAME.success`. The test's own verdict is `success`.
    """
    if source.document.keys() == {"testRunLink"}:
        advice = "Set DEEPEVAL_RESULTS_FOLDER, and import the file that DeepEval writes there."
        raise refusal(source.name, f"it holds only a link to DeepEval's results. {advice}")
    # Files have the key `metricsData`, where DeepEval's Python objects have `metrics_data`.
    run = camel_keys(source.document.get("testRunData") or source.document)
    tests = [camel_keys(test) for key in _LISTS if isinstance(run.get(key), list) for test in run[key]]
    if "testRunData" not in source.document and not any(_metrics(test) or "order" in test for test in tests):
        return None
    results = Results("DeepEval", run.get("datasetAlias") or PurePath(source.name).stem.lstrip("."))
    results.is_dated = bool(run.get("runDuration"))
    directions: dict[str, set[bool]] = {}  # by metric, whether each of its verdicts says that lower is better
    results.cases = [_case(test, results, directions) for test in tests]
    for name, found in directions.items():
        if len(found) > 1:  # the verdicts do not follow the threshold, so the user must describe the score
            results.ranges.pop(name, None)
        elif True in found:
            results.lower_is_better.add(name)
    tell_apart(results.cases)
    if any(any(_traced(test)) for test in tests):
        results.warnings.append(f"{source.name}: the metrics of a trace and its spans count only towards `success`.")
    return results


def _metrics(test: dict[str, Any]) -> list[dict[str, Any]]:
    found = [*(test.get("metricsData") or test.get("metricsMetadata") or []), *(test.get("classifications") or [])]
    if test.get("expectationsData"):
        found.append({"name": "Expectations", **test["expectationsData"]})
    metrics = list(map(camel_keys, found))
    for metric in metrics:
        if "threshold" in metric and metric.get("score") is None:  # a NaN, which DeepEval fails
            metric["error"] = metric.get("error") or "it gave no score"
    return metrics


def _traced(test: dict[str, Any]) -> Iterator[dict[str, Any]]:
    trace = camel_keys(test.get("trace"))
    for part in [trace, *(span for key in trace if key.endswith("Spans") for span in trace[key] or [])]:
        yield from _metrics(camel_keys(part))


def _case(test: dict[str, Any], results: Results, directions: dict[str, set[bool]]) -> Case:
    turns = [{"role": turn.get("role"), "content": turn.get("content")} for turn in test.get("turns") or []]
    opening = next((turn["content"] for turn in turns if turn["role"] == "user"), None)
    given, name = test.get("input") or test.get("scenario") or opening, test.get("name")
    if given is not None and (not name or _BY_POSITION.fullmatch(name)):
        name = content_id(given)
    trial = _trial(test, results, directions)
    trial.output = turns or test.get("actualOutput")
    expected = test.get("expectedOutput") or test.get("expectedOutcome")
    metadata = test.get("metadata") or test.get("additionalMetadata") or {}
    return Case(name or "case", given, expected, metadata, trials=[trial])


def _trial(test: dict[str, Any], results: Results, directions: dict[str, set[bool]]) -> Trial:
    scores: dict[str, Score] = {"success": score(test.get("success"))}
    reasons: dict[str, str] = {}
    names: list[str] = []
    for metric in _metrics(test):
        name = metric.get("name") or metric["metric"]
        names.append(name)
        if names.count(name) > 1:  # one metric with two thresholds or models, or a classifier's second label
            name += f"-{names.count(name)}"
        parts = {name: metric.get("score"), f"{name}.success": metric.get("success")}
        if "label" not in metric and "expectedLabel" not in metric:
            results.ranges[name] = (0.0, 1.0)
        for part, value in parts.items():
            if metric.get("error"):
                scores[part] = _failure(metric)
            elif value is not None or (part == name and "score" in metric):
                scores[part] = score(value)
            reasons[part] = metric.get("reason") or ""
            _note_judge(part, metric, results)
        if (is_lower := _is_lower_better(metric)) is not None:
            directions.setdefault(name, set()).add(is_lower)
    deciding = [metric for metric in [*_metrics(test), *_traced(test)] if not metric.get("flaky")]
    if not deciding:
        scores["success"] = "DeepEval ran no metric on it"
    for metric in deciding:
        _note_judge("success", metric, results)
        if metric.get("error"):  # which DeepEval counts as a failure
            scores["success"] = _failure(metric)
        elif metric.get("success") is False:
            reasons.setdefault("success", metric.get("reason") or "")
    seconds = test.get("completionTime")
    return Trial(scores, latency_ms=seconds and seconds * 1000, reasons=reasons)


def _failure(metric: dict[str, Any]) -> str:
    return f"the metric {metric.get('name')} failed: {metric['error']}"


def _note_judge(name: str, metric: dict[str, Any], results: Results) -> None:
    if metric.get("name") not in _COMPUTED:
        grader = [metric.get(key) for key in ("name", "evaluationModel", "threshold", "strictMode")]
        results.judges.setdefault(name, set()).add(json.dumps(grader))


def _is_lower_better(metric: dict[str, Any]) -> bool | None:
    """Infer from a metric's score, threshold and verdict whether lower is better, or return None if they do not show.

    The name does not tell, because Bias, Toxicity, Hallucination and Misuse changed direction between releases.
    """
    value, threshold, verdict = metric.get("score"), metric.get("threshold"), metric.get("success")
    if value is None or threshold is None or verdict is None or metric.get("error"):
        return None
    if value == threshold:
        return True if threshold == 0 and metric.get("strictMode") else None
    return bool(verdict == (value < threshold))
