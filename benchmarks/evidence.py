"""What the twin costs a run, and how the audit's time grows with the history.

    python benchmarks/evidence.py [--cases 100000] [--runs 30]

Times are CPU time, with that of child processes. It exits 1 if ten times the runs take over twelve times as long.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import sevenlink
from sevenlink import api, tasks
from sevenlink.evidence.redacted_copy import redacted_documents


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    before = sum(os.times()[:4])
    return work(), sum(os.times()[:4]) - before


def suite_in(folder: Path, cases: int) -> Path:
    folder.mkdir()
    rows = (
        {"id": f"case-{i}", "input": f"text {i}", "expected": f"text {i - (i % 20 == 0)}", "metadata": {"part": i % 3}}
        for i in range(cases)
    )
    (folder / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "echo.py").write_text("def answer(text):\n    return text\n")
    suite = {
        "name": "echo",
        "dataset": "cases.jsonl",
        "system": {"callable": "echo:answer"},
        "evaluators": [{"type": "exact_match", "criterion": "ok"}],
        "slices": ["metadata.part"],
        "gate": {"rules": [{"id": "floor", "metric": "ok", "min": 0.5}]},
    }
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return folder / "suite.yaml"


def twin_cost(folder: Path, cases: int) -> None:
    suite, spent = suite_in(folder, cases), []

    def measured(*arguments: Any) -> Any:
        files, seconds = timed(lambda: redacted_documents(*arguments))
        spent.append(seconds)
        return files

    with patch.object(sys.modules[tasks.bundle.body.__module__], "twin_documents", measured):
        run, whole = timed(lambda: sevenlink.run(suite, store=folder / "store", direct=True))
    sizes = {file.name: file.stat().st_size for file in Path(run.bundle or "", "data").iterdir()}
    twin = sum(size for name, size in sizes.items() if name.startswith("twin."))
    print(f"Twin of {cases:,} cases: {spent[0]:.2f} s of {whole:.2f} s ({spent[0] / whole:.1%}), ", end="")
    print(f"{twin / 1e3:,.0f} kB of the bundle's {sum(sizes.values()) / 1e3:,.0f} kB")


def audit_growth(folder: Path, runs: int) -> float:
    suite, store, times = suite_in(folder, 20), str(folder / "store"), []
    for more in (runs, 9 * runs):
        for _ in range(more):
            sevenlink.run(suite, store=store, direct=True)
        audit, seconds = timed(lambda: api.audit(store=store, strict=True))
        print(f"Audit of {len(audit.rows)} runs: {seconds:.1f} s, exit {audit.exit_code}", flush=True)
        times.append(seconds)
    print(f"Ratio: {times[1] / times[0]:.1f}")
    return times[1] / times[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        twin_cost(Path(folder, "twin"), arguments.cases)
        return 1 if arguments.runs and audit_growth(Path(folder, "audit"), arguments.runs) > 12 else 0


if __name__ == "__main__":
    sys.exit(main())
