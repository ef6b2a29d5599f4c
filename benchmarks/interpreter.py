"""Times 10,000 instant cases in process and through `system.python`. It exits 1 if the target is missed.

python benchmarks/interpreter.py
"""

import sys
import tempfile
import venv
from functools import partial
from pathlib import Path

from bench import BIN, Bench, Command

RUN: Command = [BIN / "sevenlink", "run", "suite.yaml", "--direct"]


def main() -> int:
    print("| Work | System | Seconds | Memory, MB | Stored, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        bench, empty = Bench(Path(scratch), BIN, 3), Path(scratch, "empty")
        venv.create(empty, symlinks=True)
        systems = {"in process": {}, "`system.python`": {"python": str(empty)}}
        folders = {name: bench.project(10_000, {"callable": "app:answer", **more}) for name, more in systems.items()}
        here, there = bench.in_turn(
            "10,000 cases", {name: partial(bench.once, RUN, at) for name, at in folders.items()}
        )
    print(f"\nThe ratio is {there.seconds / here.seconds:.2f}, and the target at most 3.")
    return 0 if there.seconds <= 3 * here.seconds else 1


if __name__ == "__main__":
    sys.exit(main())
