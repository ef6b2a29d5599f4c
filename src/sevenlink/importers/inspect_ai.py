"""Imports Inspect AI logs, both `.eval` and `.json`. Each epoch becomes a replicate."""

import copy
import io
import json
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from sevenlink.importers.results import Case, Results, Source, Trial, refusal
from sevenlink.importers.score_cells import score
from sevenlink.readers import files
from sevenlink.readers.tables import as_id

_ZSTANDARD = 93
_GRADES = {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0}  # as in inspect_ai.scorer.value_to_float
_NOT_MEASURED = ("grader_failed", "scoring_failed")


def read(source: Source) -> Results | None:
    """Read an Inspect AI log, or return None if the file is not one."""
    if source.name.lower().endswith(".eval"):
        archive = files.open_archive(source.file, source.name)
        names = dict.fromkeys(archive.namelist())  # a sample that was written again supersedes the earlier one
        header = "header.json" if "header.json" in names else "_journal/start.json"
        members = (name for name in names if name.startswith("samples/") and name.endswith(".json"))
        samples = (_member(archive, name, source.name) for name in members)
        return _results(_member(archive, header, source.name), samples, source.name)
    if isinstance(source.document.get("eval"), dict):
        return _results(source.document, source.document.get("samples") or [], source.name)
    return None


def _member(archive: zipfile.ZipFile, name: str, source: str) -> Any:
    member = archive.getinfo(name)
    if member.compress_type == _ZSTANDARD:  # which zipfile cannot unpack before Python 3.14
        import pyarrow as pa

        packed = copy.copy(member)
        packed.compress_type, packed.file_size = zipfile.ZIP_STORED, member.compress_size
        del packed.CRC  # it is that of the unpacked bytes
        data = pa.CompressedInputStream(io.BytesIO(archive.read(packed)), "zstd").read(member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise zipfile.BadZipFile(f"Bad CRC-32 for file {name!r}")
    else:
        data = archive.open(member).read(member.file_size)
    return files.parse_json(data.decode(), f"{source} ({name})")


def _results(log: dict[str, Any], samples: Iterable[dict[str, Any]], source: str) -> Results:
    spec = log["eval"]
    results = Results("Inspect AI", spec["task"], is_dated="created" in spec)
    cases = {id_: Case(_case_id(id_)) for id_ in spec["dataset"].get("sample_ids") or []}
    settings = {each["name"]: json.dumps(each.get("options"), sort_keys=True) for each in spec.get("scorers") or []}
    trials: dict[Any, dict[int, Trial]] = {}
    for sample in samples:
        prompt = sample["input"]
        if isinstance(prompt, list):  # messages also carry ids, which differ from run to run
            prompt = [{"role": message["role"], "content": message["content"]} for message in prompt]
        cases[sample["id"]] = Case(_case_id(sample["id"]), prompt, sample["target"], sample.get("metadata") or {})
        trials.setdefault(sample["id"], {})[sample["epoch"]] = _trial(sample, results, settings)
    epochs = max([spec["config"].get("epochs") or 1, *map(max, trials.values())])
    planned = ((log.get("results") or {}).get("total_samples") or 0) // epochs  # older logs list no ids
    if not spec["dataset"].get("sample_ids") and len(cases) < planned <= 1000 * len(cases):
        cases |= {f"absent-{n + 1}": Case(f"absent-{n + 1}") for n in range(planned - len(cases))}
    if trials and epochs * len(cases) > 1000 * sum(map(len, trials.values())) + 1_000_000:
        raise refusal(source, f"it holds almost none of the samples of its {epochs} epochs. Import a fuller log.")
    for id_, case in cases.items():
        found = trials.get(id_, {})
        case.trials = [
            found.get(n + 1) or Trial(error="the log lacks this sample") for n in range(epochs if trials else 1)
        ]
    results.cases = list(cases.values())

    reducers = spec["config"].get("epochs_reducer") or ["mean"]
    if reducers != ["mean"] and epochs > 1:
        results.reducers = reducers
        results.assumptions.append(f"Inspect reduced epochs with {', '.join(reducers)}; here they are averaged.")
    match log.get("status", "started"):
        case "cancelled":
            results.status, results.reason = "CANCELLED", "the evaluation was cancelled in Inspect"
        case "error":
            cause = (log.get("error") or {}).get("message")
            results.status, results.reason = "RUN_ERROR", f"Inspect stopped with an error: {cause}"
        case "started":
            results.status, results.reason = "PARTIAL", "Inspect did not finish this log"
        case other if other != "success":
            raise refusal(source, f"its status is {other!r:.40}, which does not say whether Inspect finished.")
    return results


def _case_id(sample_id: Any) -> str:
    return sample_id if isinstance(sample_id, str) else as_id(sample_id) or ""


def _trial(sample: dict[str, Any], results: Results, settings: dict[str, str]) -> Trial:
    if sample.get("error") or sample.get("invalidation"):
        return Trial(error=sample["error"]["message"] if sample.get("error") else "invalidated in Inspect")
    output, seconds = sample.get("output") or {}, sample.get("total_time")
    text = output.get("completion") or next((choice["message"]["content"] for choice in output.get("choices", [])), "")
    reasons: dict[str, str] = {}
    trial = Trial(output=text, latency_ms=seconds and seconds * 1000, reasons=reasons)
    asked = set(_models_that_scorers_call(sample.get("events") or []))
    for scorer, given in (sample.get("scores") or {}).items():
        value, reason = given["value"], given.get("reason")
        models = {model for caller, model in asked if caller == scorer}
        parts = {f"{scorer}.{key}": part for key, part in value.items()} if isinstance(value, dict) else {scorer: value}
        for name, part in parts.items():
            if reason in _NOT_MEASURED or part is None:
                trial.scores[name] = f"Inspect could not score it ({reason or 'no value'})"
            else:
                trial.scores[name] = score(_GRADES.get(str(part), part))
            if given.get("explanation"):
                reasons[name] = given["explanation"]
            if part == "P" or scorer == "f1":
                results.ranges[name] = (0.0, 1.0)
            if models or scorer.startswith("model_graded") or "grading" in (given.get("metadata") or {}):
                results.judges.setdefault(name, set()).update(models, [results.name, settings.get(scorer, "")])
    return trial


def _models_that_scorers_call(events: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    scorer_of: dict[str | None, str | None] = {}  # by span
    for event in events:
        if event["event"] == "span_begin":
            inherited = scorer_of.get(event.get("parent_id"))
            scorer_of[event["id"]] = inherited or (event["name"] if event.get("type") == "scorer" else None)
        elif event["event"] == "step" and event.get("type") == "scorer":  # older logs have steps, and no spans
            scorer_of[None] = event["name"] if event["action"] == "begin" else None
        elif event["event"] == "model" and (scorer := scorer_of.get(event.get("span_id"))):
            yield scorer, event["model"]
