"""Peak memory and CPU time of a run over many recorded transcripts of 20 KB, and of a callable that returns them.

python benchmarks/transcripts.py [TRANSCRIPTS] [recorded|callable]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SYSTEMS = {"recorded": {"recorded": {"messages": "messages"}}, "callable": {"callable": "transcripts:answer"}}


def transcript(number: int) -> list[dict[str, Any]]:
    draw, messages = random.Random(number), list[dict[str, Any]]()
    for turn in range(10):
        name = "delete" if (number % 10, turn) == (0, 5) else "read"
        call = {"id": f"c{turn}", "function": {"name": name, "arguments": json.dumps({"page": turn})}}
        messages += [
            {"role": "user", "content": draw.randbytes(100).hex()},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{turn}", "content": draw.randbytes(700).hex()},
            {"role": "assistant", "content": draw.randbytes(100).hex()},
        ]
    return messages


def answer(number: int) -> Any:
    from sevenlink import Result

    return Result(messages=transcript(number))


def suite(kind: str) -> dict[str, Any]:
    return {
        "name": "transcripts",
        "dataset": "rows.jsonl",
        "system": SYSTEMS[kind],
        "evaluators": [
            {"type": "tool_calls", "criterion": "reads"},
            {"type": "forbidden_tools", "criterion": "safe", "tools": ["delete"]},
        ],
        "gate": {"rules": [{"id": "floor", "metric": "safe", "min": 0.5}]},
    }


def main(size: int, kind: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "transcripts.py").write_bytes(Path(__file__).read_bytes())
        with (folder / "rows.jsonl").open("w") as file:
            for number in range(size):
                recorded = {"messages": transcript(number)} if kind == "recorded" else {}
                print(json.dumps({"input": number, "expected": ["read"], **recorded}), file=file)
        (folder / "suite.yaml").write_text(json.dumps(suite(kind)))
        run = subprocess.Popen(
            [sys.executable, "-m", "sevenlink", "run", "suite.yaml", "--direct"], cwd=folder, stdout=sys.stderr
        )
        _, status, usage = os.wait4(run.pid, 0)
        megabytes, each = (
            usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10),
            len(json.dumps(transcript(0))),
        )
        print(f"{size:,} {kind} transcripts of {each:,} bytes: exit {os.waitstatus_to_exitcode(status)}, ", end="")
        print(f"{megabytes:.0f} MB at the peak, {usage.ru_utime + usage.ru_stime:.1f} s of CPU")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000, sys.argv[2] if sys.argv[2:] else "recorded")
