"""The files in which a function object lives. They hold what its captured values miss, such as a class's docstring."""

import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path

from sevenlink.usercode import packages
from sevenlink.usercode.places import is_own
from sevenlink.usercode.tracer import Tracer
from sevenlink.usercode.tracing import ALSO, BY_NAME, BY_PATH, Traces


def _process_start() -> float:
    """Where the system does not tell, the present moment."""
    if sys.platform != "linux" or not (stat := Path("/proc/self/stat")).exists():
        return time.time()
    since_boot = int(stat.read_text().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot + 0.01  # a tick, as it is rounded down


_STARTED = _process_start()


def source_traces(modules: Iterable[str], tracer: Tracer) -> Traces:
    """Of these modules of the user's, and of all of theirs that they import. The tracer is told of the packages."""
    loaded: dict[str, list[str]] = {}
    for name, module in sys.modules.copy().items():
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            loaded.setdefault(name.partition(".")[0], []).append(file)
    traces: Traces = {}
    todo = list(done := {name.partition(".")[0] for name in modules})
    while todo:
        for path in map(os.path.abspath, loaded.get(todo.pop(), ())):
            if is_own(path) and os.path.isfile(path):
                traces |= tracer.of_path(f"{ALSO}file", path, BY_PATH["file"](path))
                if os.path.getmtime(path) > _STARTED:  # what is in memory may be older than what the digest is of
                    traces[f"{ALSO}process ."] = [BY_NAME["process"]("")]
                todo += (more := packages.imported_by(path) - done - sys.stdlib_module_names)
                done |= more
    tracer.imported |= done
    return traces
