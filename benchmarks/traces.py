"""The CPU time and peak memory of a run on traces in many files, at two sizes, on Linux.

python benchmarks/traces.py [TRACES]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

PER_FILE = 500
SUITE = {
    "name": "traces",
    "dataset": {"path": "*.jsonl", "format": "traces"},
    "system": {"recorded": {}},
    "evaluators": [{"type": "forbidden_tools", "criterion": "safe", "tools": ["cancel"]}],
}


def trace(number: int) -> dict[str, Any]:
    """An agent that calls one tool and then answers."""
    question = {"role": "user", "parts": [{"type": "text", "content": f"Where is order {number}? " * 8}]}
    call = {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "a", "name": "look_up", "arguments": {"n": number}}],
    }
    answer = {"role": "assistant", "parts": [{"type": "text", "content": f"Order {number} has shipped. " * 8}]}

    def chat(prompt: list[Any], reply: Any) -> dict[str, str]:
        content = {"input.messages": json.dumps(prompt), "output.messages": json.dumps([reply])}
        return {"operation.name": "chat", "usage.input_tokens": "90", "usage.output_tokens": "20", **content}

    tool = {"operation.name": "execute_tool", "tool.name": "look_up", "tool.call.result": "shipped"}
    steps = [{"operation.name": "invoke_agent"}, chat([question], call), tool, chat([question, call], answer)]
    spans = [
        {
            "traceId": f"{number + 1:032x}",
            "spanId": f"{at:016x}",
            "parentSpanId": f"{min(at - 1, 1):016x}",
            "startTimeUnixNano": str(10**18 + at),
            "endTimeUnixNano": str(10**18 + 10**9),
            "attributes": [{"key": f"gen_ai.{key}", "value": {"stringValue": value}} for key, value in step.items()],
        }
        for at, step in enumerate(steps, 1)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def measure(traces: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        for first in range(0, traces, PER_FILE):
            lines = (json.dumps(trace(number)) for number in range(first, first + PER_FILE))
            Path(folder, f"{first}.jsonl").write_text("\n".join(lines))
        Path(folder, "suite.yaml").write_text(json.dumps(SUITE))
        command = [sys.executable, "-m", "sevenlink", "run", "suite.yaml", "--direct", "--store", "store"]
        _, status, usage = os.wait4(subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"the run on {traces:,} traces did not complete")
    seconds = usage.ru_utime + usage.ru_stime
    print(f"{traces:,} traces: {seconds:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB at most in memory", flush=True)
    return seconds


if __name__ == "__main__":
    most = int(sys.argv[1]) if sys.argv[1:] else 100_000
    tenth = measure(most // 10)
    print(f"Ten times the traces take {measure(most) / tenth:.1f} times as long.")
