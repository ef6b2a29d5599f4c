"""Imports the samples that lm-evaluation-harness writes with `--log_samples`.

The harness writes a row for each document and filter. All rows of one document become one case.
"""

import re
from pathlib import PurePath

from sevenlink.importers.results import Case, Results, Source, Trial, refusal
from sevenlink.importers.score_cells import score
from sevenlink.readers.tables import as_id

_NAMED_LIKE_A_JUDGE = re.compile(r"(?i)judge|gpt|(?<![a-z])llm(?![a-z])")  # the file says no more than the name
_NOT_METRICS = {
    "doc_id",
    "doc",
    "target",
    "arguments",
    "resps",
    "filtered_resps",
    "doc_hash",
    "prompt_hash",
    "target_hash",
}


def read(source: Source) -> Results | None:
    """Read a samples file of lm-evaluation-harness, or return None if the file is not from that tool.

    Raise ConfigError if it holds only the totals, or mixes several tasks.
    """
    if {"results", "configs", "versions"} <= source.document.keys():
        raise refusal(source.name, "it holds only lm-eval's totals. Import a samples_*.jsonl file, from --log_samples.")
    if not {"doc_id", "filtered_resps"} <= source.first_keys:
        return None
    table = source.table([])
    cases: dict[str, Case] = {}
    for number, row in table.rows:
        id_ = as_id(row["doc_id"]) or ""
        if id_ not in cases:
            cases[id_] = Case(id_, row.get("doc"), row.get("target"), trials=[Trial(output=row.get("resps"))])
        if row.get("doc") != cases[id_].input:
            raise refusal(f"{source.name}, row {number}", f"doc_id {id_} is two documents. Import one task a file.")
        scores, filter_ = cases[id_].trials[0].scores, row.get("filter", "none")
        for metric in row.get("metrics") or [key for key in row if key not in _NOT_METRICS]:  # older files list none
            name = metric if filter_ == "none" else f"{metric}.{filter_}"
            if name in scores:
                raise refusal(
                    f"{source.name}, row {number}", f"doc_id {id_} has {name!r} twice. Import one task a file."
                )
            scores[name] = score(row.get(metric))
    task = re.sub(r"^samples_|_\d{4}-\d\d-\d\dT.*", "", PurePath(source.name).stem)
    names = {name for case in cases.values() for name in case.trials[0].scores}
    judges = {name: {task} for name in names if _NAMED_LIKE_A_JUDGE.search(name)}
    return Results("lm-evaluation-harness", task, list(cases.values()), judges=judges, warnings=table.warnings)
