"""The files of recorded work that speed.py times. Each function writes one into a folder, with its suite."""

import json
import os
import random
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path
from typing import Any

import traces
import transcripts

RUN = ["run", "suite.yaml", "--direct"]
GSM8K_SYSTEMS = ("6b_finetuning", "6b_verification", "175b_finetuning", "175b_verification")


def _write(folder: Path, rows: Iterable[dict[str, Any]], suite: dict[str, Any]) -> list[str]:
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    defaults = {"name": "speed", "dataset": "rows.jsonl", "system": {"recorded": {"field": "output"}}}
    (folder / "suite.yaml").write_text(json.dumps(defaults | suite))
    return RUN


def _answers(folder: Path, size: int, answers: list[tuple[str, str, str]], evaluator: dict[str, str]) -> list[str]:
    """The answers are used in turn. Each gets a word of its own, so that no score can be reused."""
    draw = random.Random(0)
    rows = (
        {
            "id": f"c{n}",
            "input": f"{n}: {question}",
            "expected": expected,
            "output": f"{_word(draw)} {output}",
        }
        for n, (question, expected, output) in zip(range(size), cycle(answers))
    )
    return _write(folder, rows, {"evaluators": [evaluator | {"criterion": "ok"}]})


def _word(draw: random.Random) -> str:
    return "".join(draw.choices("bcdfghjklmnpqrstvwxz", k=6))


def spans(folder: Path, size: int) -> list[str]:
    suite = traces.SUITE | {"dataset": {"path": "rows.jsonl", "format": "traces"}}
    return _write(folder, map(traces.trace, range(size)), suite)


def gsm8k(folder: Path, size: int) -> list[str]:
    lines = Path(os.environ["PUBLIC_DATA"], "gsm8k", "example_model_solutions.jsonl").read_text().splitlines()
    answers = [
        (problem["question"], problem["ground_truth"], problem[system]["solution"])
        for problem in map(json.loads, lines)
        for system in GSM8K_SYSTEMS
    ]
    return _answers(folder, size, answers, {"type": "numeric_match", "pattern": "A: *(.*)"})


def xquad(folder: Path, size: int) -> list[str]:
    """Each output is the right answer with the 20 characters that follow it in the passage."""
    articles = json.loads(Path(os.environ["PUBLIC_DATA"], "xquad", "xquad.en.json").read_text())["data"]
    answers = [
        (asked["question"], answer["text"], passage["context"][answer["answer_start"] :][: len(answer["text"]) + 20])
        for article in articles
        for passage in article["paragraphs"]
        for asked in passage["qas"]
        for answer in asked["answers"]
    ]
    return _answers(folder, size, answers, {"type": "token_f1"})


def scores(folder: Path, size: int) -> list[str]:
    rows = (
        {"id": f"c{n}", "input": f"Where is order {n}?", "output": f"Order {n} has shipped.", "correct": n % 10 > 0}
        for n in range(size)
    )
    _write(folder, rows, {})
    return ["import", "rows.jsonl", "--score", "correct"]


def messages(folder: Path, size: int) -> list[str]:
    rows = ({"input": n, "expected": ["read"], "messages": transcripts.transcript(n)} for n in range(size))
    return _write(folder, rows, transcripts.suite("recorded"))
