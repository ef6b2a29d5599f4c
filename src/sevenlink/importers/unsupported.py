"""Files that look like tables of scores and are not. Each is refused by name, with the way round."""

import re
from itertools import islice

from sevenlink.importers.results import Source, refusal
from sevenlink.importers.spooled import SpooledRows

FORMATS = (
    "Sevenlink reads the results of Inspect AI, promptfoo, lm-eval, DeepEval, Ragas and OpenAI Evals, "
    "and tables with a row for each case."
)

_TREC = re.compile(r"\S+\s+(Q?0|\d+)\s+\S+\s+-?\d+(\s+-?[\d.e+-]+\s+\S+)?")  # a line of qrels, or of a run
_PROMPTFOO_COLUMN = re.compile(r"\[.+\] .+", re.DOTALL)  # [provider] prompt
_PROMPTFOO_CELL = re.compile(r"\[(PASS|FAIL|ERROR)\].*|(PASS|FAIL|ERROR)", re.DOTALL)


def refuse_other_formats(rows: SpooledRows, source: Source) -> None:
    """Whoever names a column of scores has said that the file is a table."""
    if source.options.scores:
        return
    if any(map(_PROMPTFOO_COLUMN.fullmatch, rows.columns)) and any(
        _PROMPTFOO_CELL.fullmatch(str(value)) for row in islice(rows, 20) for value in row.values()
    ):
        advice = "It does not say which scores a model gave. Write JSON, with `promptfoo eval --output results.json`."
        raise refusal(source.name, f"promptfoo's CSV is not supported. {advice}")
    if _TREC.fullmatch(" ".join(rows.columns)):
        advice = "They are no per-case scores: put the judgments in a suite's dataset, for its retrieval evaluators."
        raise refusal(source.name, f"TREC's qrels and run files are not supported. {advice}")
