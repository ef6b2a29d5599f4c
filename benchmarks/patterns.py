"""Measures how often patterns find a planted word, how often they report one by chance, and what they cost.

PUBLIC_DATA=... python benchmarks/patterns.py [trials] [speed]
"""

import csv
import json
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import sevenlink
from sevenlink.analysis import patterns as search
from sevenlink.analysis.scores import Scores
from sevenlink.core.values import dumps
from sevenlink.records.record import Record
from sevenlink.records.spec import Criterion, Spec

DATA = Path(os.environ["PUBLIC_DATA"])

Cases = list[tuple[str, str]]


def banking() -> Cases:
    with (DATA / "banking77/train.csv").open(newline="", encoding="utf-8") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def arabic() -> Cases:
    """Return XQuAD's questions, each with its passage."""
    (path,) = (DATA / "xquad").glob("*ar*.json")
    passages = [each for article in json.loads(path.read_text("utf-8"))["data"] for each in article["paragraphs"]]
    return [(each["question"], f"p{n}") for n, passage in enumerate(passages) for each in passage["qas"]]


def tested(cases: Cases, failed: list[bool], *, is_clustered: bool = False) -> list[str]:
    """Return the tested patterns. A case's second part is its cluster, or else its expected value."""
    given = [
        (str(n), dumps(text), *((None, None, second) if is_clustered else (dumps(second), None, None)))
        for n, (text, second) in enumerate(cases)
    ]
    records = {
        "cases": Record.write("cases", given),
        "observe": Record.write("observe", [(str(n), 0, '"no"' if bad else '"ok"') for n, bad in enumerate(failed)]),
        "measure": Record.write(
            "measure", [(str(n), 0, "ok", "observed", 1.0 - bad, not bad) for n, bad in enumerate(failed)]
        ),
    }
    found = search.patterns(Scores(Spec(criteria=(Criterion(name="ok", type="exact_match"),)), records))
    return [each["description"].lower() for each in found if each["is_tested"]]


def planted(name: str, pool: Cases, size: int, trials: int = 40, *, is_clustered: bool = False) -> None:
    """Break 70% of the cases with a word that 4% to 15% have, and 3% of the others."""
    first = 0
    for seed in range(trials):
        chance = random.Random(seed)
        cases = chance.sample(pool, size)
        words = [set(re.findall(r"\w+(?:['’]\w+)*", text.lower())) for text, _ in cases]
        counts = Counter(word for each in words for word in each)
        word = chance.choice(sorted(each for each, times in counts.items() if 0.04 <= times / size <= 0.15))
        found = tested(
            cases, [chance.random() < (0.7 if word in each else 0.03) for each in words], is_clustered=is_clustered
        )
        first += bool(found) and word in re.findall(r"\w+(?:['’]\w+)*", found[0].partition('input has "')[2])
    print(f"{name}, {size} cases: the planted word came first in {first} of {trials}")


def by_chance(
    name: str, pool: Cases, size: int, trials: int = 200, *, is_clustered: bool = False, whole_clusters: bool = False
) -> None:
    reported = 0
    for seed in range(trials):
        chance = random.Random(seed)
        cases = chance.sample(pool, size)
        rates = {second: 0.9 * (chance.random() < 0.15) if whole_clusters else 0.1 for _, second in cases}
        failed = [chance.random() < rates[second] for _, second in cases]
        reported += bool(tested(cases, failed, is_clustered=is_clustered))
    print(f"{name}, {size} cases: a tested pattern in {reported} of {trials}")


def speed() -> None:
    """Time the patterns within a direct run of a function that does nothing, in which a tenth of the cases fail."""
    size, chance, pool, spent = 100_000, random.Random(0), banking(), []

    def timed(scores: Scores, patterns: Any = search.patterns) -> Any:
        started = time.process_time()
        found = patterns(scores)
        spent.append(time.process_time() - started)
        return found

    with tempfile.TemporaryDirectory() as name, mock.patch.object(search, "patterns", timed):
        folder = Path(name)
        texts = (f"{chance.choice(pool)[0]} {n}" for n in range(size))
        cases = ({"input": text, "expected": "other" if n % 10 == 0 else text} for n, text in enumerate(texts))
        (folder / "cases.jsonl").write_text("".join(json.dumps(each) + "\n" for each in cases))
        (folder / "app.py").write_text("def answer(text):\n    return text\n")
        suite = {"name": "speed", "dataset": "cases.jsonl", "system": {"callable": "app:answer"}}
        (folder / "suite.yaml").write_text(
            json.dumps(suite | {"evaluators": [{"type": "exact_match", "criterion": "ok"}]})
        )
        started = time.process_time()
        sevenlink.run(folder / "suite.yaml", store=folder / ".sevenlink", direct=True)
        rest = time.process_time() - started - sum(spent)
    print(f"{size:,} cases: patterns {sum(spent):.2f} s of CPU, all else {rest:.2f} s, ratio {sum(spent) / rest:.2f}")


def trials() -> None:
    queries, questions = banking(), arabic()
    for size in (300, 1000):
        planted("BANKING77", queries, size)
        by_chance("BANKING77 at random", queries, size)
    planted("XQuAD in Arabic, clustered by passage", questions, 1000, is_clustered=True)
    by_chance("XQuAD, whole passages at random", questions, 1000, is_clustered=True, whole_clusters=True)
    by_chance("BANKING77, whole intents at random", queries, 1000, is_clustered=True, whole_clusters=True)
    uneven = [(text, intent if "card" in intent else f"own {n}") for n, (text, intent) in enumerate(queries)]
    by_chance("BANKING77 at random, in clusters of unlike sizes", uneven, 1000, is_clustered=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("trials", "speed"):
        {"trials": trials, "speed": speed}[part]()
