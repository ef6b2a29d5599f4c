"""Imports OpenAI Evals: the JSONL record of `oaieval`, and the output items of a run of the Evals API.

The fields are those of evals/record.py in evals 3.0.1, and of `OutputItemListResponse` in OpenAI's Python client.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath
from statistics import fmean
from typing import Any

from sevenlink.importers.results import Case, Results, Score, Source, Trial, refusal
from sevenlink.importers.score_cells import score

TOOL = "OpenAI Evals"

_NO_CHOICE = "__invalid__"  # the grader's reply named no choice; oaieval gives it the lowest score
_COMPUTED_GRADERS = {"string_check", "text_similarity", "python"}


def read(source: Source) -> Results | None:
    """Read the results of OpenAI Evals, or return None if the file is not from that tool."""
    listed = source.document.get("data")
    if isinstance(listed, list) and listed and isinstance(listed[0], dict) and "datasource_item_id" in listed[0]:
        results = _output_items(listed, source)
        if source.document.get("has_more"):
            results.status, results.reason = "PARTIAL", "it is one page of the output items (has_more is true)"
        return results
    if {"datasource_item_id", "results"} <= source.first_keys:
        results = _output_items((row for _, row in source.table([]).rows), source)
        results.is_dated = "created_at" in source.first_keys
        return results
    if source.first_keys == {"spec"}:
        return _record(source)
    return None


def _record(source: Source) -> Results:
    table, is_finished = source.table([]), False
    spec = next(table.rows)[1]["spec"]
    samples: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))  # events, by sample and type
    for number, row in table.rows:
        if "spec" in row:
            raise refusal(f"{source.name}, row {number}", "a second run starts here. Import one run a file.")
        if "final_report" in row:
            is_finished = True
        elif row.get("sample_id") is not None:
            samples[str(row["sample_id"])][row["type"]].append(row["data"])
    results = Results(TOOL, spec.get("base_eval") or spec["eval_name"], warnings=table.warnings)
    results.is_dated = "created_at" in spec
    results.ranges["f1_score"] = (0.0, 1.0)
    choices = {str(data["choice"]) for events in samples.values() for data in events["metrics"] if "choice" in data}
    results.cases = [_sample(id_, events, sorted(choices - {_NO_CHOICE}), results) for id_, events in samples.items()]

    evaluation = (spec.get("run_config") or {}).get("eval_spec") or {}
    kind = evaluation.get("cls") or ""
    # The record does not say what a call was for, so a second one in any but a basic eval may be a grader's.
    may_ask_twice = "elsuite.basic." not in kind and any(len(events["sampling"]) > 1 for events in samples.values())
    if choices or "modelgraded" in kind or may_ask_twice:
        settings = {key: value for key, value in (evaluation.get("args") or {}).items() if key != "samples_jsonl"}
        grader = json.dumps([kind, settings, (spec.get("completion_fns") or [None])[-1]], sort_keys=True)
        results.judges = {name: {grader} for case in results.cases for name in case.trials[0].scores}
    if not is_finished:
        results.status, results.reason = "PARTIAL", "oaieval did not finish: the record has no final report"
    return results


def _sample(id_: str, events: dict[str, list[Any]], choices: list[str], results: Results) -> Case:
    given: dict[str, list[Score]] = defaultdict(list)
    for data in events["match"]:
        given["correct"].append(score(data.get("correct")))
    for data in events["metrics"]:
        values = {name: value for name, value in data.items() if name != "choice"}
        if "choice" in data and data.get("score") is None:  # the eval gives its choices no scores
            values |= {f"choice.{choice}": str(data["choice"]) == choice for choice in choices}
            values.pop("score", None)
        for name, value in values.items():
            given[name].append("the grader named no choice" if data.get("choice") == _NO_CHOICE else score(value))
    scores = {name: _mean(values) for name, values in given.items()}
    if len(events["match"]) > 1:
        results.ranges["correct"] = (0.0, 1.0)
    call, match = (events["sampling"] or [{}])[0], (events["match"] or [{}])[0]
    sampled = call.get("sampled", match.get("sampled"))
    trial = Trial(scores, sampled[0] if isinstance(sampled, list) and len(sampled) == 1 else sampled)
    if events["error"]:
        trial = Trial(error=": ".join(str(events["error"][0].get(key)) for key in ("type", "message")))
    return Case(id_, call.get("prompt"), match.get("expected"), trials=[trial])


def _mean(values: list[Score]) -> Score:
    causes = [value for value in values if isinstance(value, str)]
    return causes[0] if causes else fmean(map(float, values))


def _output_items(items: Iterable[dict[str, Any]], source: Source) -> Results:
    results = Results(TOOL, PurePath(source.name).stem)
    results.cases = [
        Case(str(item["datasource_item_id"]), item.get("datasource_item"), trials=[_graded(item, results)])
        for item in items
    ]
    return results


def _graded(item: dict[str, Any], results: Results) -> Trial:
    sample = item.get("sample") or {}
    if error := sample.get("error"):
        return Trial(error=str(error.get("message")))
    verdict: dict[str, Score] = {"pass": 1.0, "fail": 0.0}
    scores = {"success": verdict.get(item["status"], f"its status is {item['status']!r:.40}")}
    for result in item["results"]:
        name, call = result["name"], result.get("sample") or {}
        own = {name: score(result.get("score")), f"{name}.passed": score(result.get("passed"))}
        if call.get("error") or result.get("error"):
            own = dict.fromkeys([*own, "success"], f"the grader failed: {call.get('error') or result['error']}")
        scores |= own
        if call or result.get("type") not in _COMPUTED_GRADERS:
            for judged in (*own, "success"):
                results.judges.setdefault(judged, set()).add(json.dumps([name, call.get("model")]))
    if not item["results"]:
        scores["success"] = "no grader ran on it"
    return Trial(scores, next((message.get("content") for message in reversed(sample.get("output") or [])), None))
