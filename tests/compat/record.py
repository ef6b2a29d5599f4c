"""Writes down what a release offers. In `tests`, with that release's Python: `python -m compat.record VERSION`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from compat import facts, tour


def without_implied(found):
    """That a field has a type says that it exists."""
    return found - {fact.rpartition(" is ")[0] for fact in found}


def main(version):
    target = Path(__file__).with_name("released") / version
    target.mkdir()  # what a release offered is never written again
    with tempfile.TemporaryDirectory() as folder:

        def run(*arguments):
            command = [Path(sys.executable).with_name("sevenlink"), *arguments]
            done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE)
            return SimpleNamespace(code=done.returncode, data=json.loads(done.stdout))

        for name, found in {
            "python_names": facts.python_names(),
            "commands": facts.commands(),
            "suite_keys": facts.suite_keys(),
            "flow_entry_points": facts.flow_entry_points(),
            "outputs": without_implied(set(tour.outputs(Path(folder), run))),
            "record_columns": tour.record_columns(Path(folder)),
        }.items():
            (target / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(set(found))), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
