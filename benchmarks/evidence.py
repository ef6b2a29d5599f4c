"""What the redacted copy and signing cost a run, and how the audit's time grows with the history.

    python benchmarks/evidence.py [--cases 100000] [--runs 30]

Times are CPU time, with that of child processes. It exits 1 if signing adds over a tenth to an unchanged rerun, or if
an audit of ten times the runs takes over twelve times as long.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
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

    with patch.object(sys.modules[tasks.bundle.body.__module__], "redacted_documents", measured):
        run, whole = timed(lambda: sevenlink.run(suite, store=folder / "store", direct=True))
    sizes = {file.name: file.stat().st_size for file in Path(run.bundle or "", "data").iterdir()}
    twin = sum(size for name, size in sizes.items() if name.startswith("twin."))
    print(f"Twin of {cases:,} cases: {spent[0]:.2f} s of {whole:.2f} s ({spent[0] / whole:.1%}), ", end="")
    print(f"{twin / 1e3:,.0f} kB of the bundle's {sum(sizes.values()) / 1e3:,.0f} kB")


def signing_cost(folder: Path, cases: int, reruns: int = 7) -> float:
    """Return how much longer the command takes for an unchanged rerun with a key, as the ratio of the medians."""
    suite, key = suite_in(folder, cases), api.keygen(str(folder.with_name("signer")))["private_key"]
    times: dict[str, list[float]] = {"unsigned": [], "signed": []}
    for _ in range(1 + reruns):
        for name, spent in times.items():
            command = [str(Path(sys.executable).with_name("sevenlink")), "run", str(suite), "--direct", "--json"]
            command += ["--store", str(folder.with_name(name)), *(["--sign-key", key] if name == "signed" else [])]
            printed, seconds = timed(partial(subprocess.check_output, command, stderr=subprocess.DEVNULL))
            assert not spent or json.loads(printed)["calls"]["system"]["made"] == 0
            spent.append(seconds)
    unsigned, signed = (statistics.median(each[1:]) for each in times.values())
    print(f"Rerun of {cases:,} cases: {unsigned:.2f} s, and {signed:.2f} s signed ({signed / unsigned:.2f} times)")
    return signed / unsigned


def audit_growth(folder: Path, runs: int) -> float:
    suite, store, times = suite_in(folder, 20), str(folder / "store"), []
    for more in (runs, 9 * runs):
        for _ in range(more):
            sevenlink.run(suite, store=store, direct=True)
        audit, seconds = timed(lambda: api.audit(store=store, strict=True))
        print(f"Audit of {len(audit.rows)} runs: {seconds:.1f} s, exit {audit.exit_code}", flush=True)
        times.append(seconds)
    print(f"Ratio: {times[1] / times[0]:.1f}")
    shutil.rmtree(Path(store, "bundles"))
    table, seconds = timed(lambda: api.export_runs(str(folder / "runs.parquet"), store=store))
    print(f"Table of {table['runs']} runs, with their bundles deleted: {table['rows']:,} rows in {seconds:.2f} s")
    return times[1] / times[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=30)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        twin_cost(Path(folder, "twin"), arguments.cases)
        is_signing_slow = signing_cost(Path(folder, "signing"), arguments.cases) > 1.1
        is_audit_slow = arguments.runs and audit_growth(Path(folder, "audit"), arguments.runs) > 12
        return 1 if is_signing_slow or is_audit_slow else 0


if __name__ == "__main__":
    sys.exit(main())
