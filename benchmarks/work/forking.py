"""Run a Python tool's commands, each in a fork that has the imports of the earlier ones: `forking.py TOOL [--cold]`.

A line of JSON on stdin gives a command's arguments, variables, log file, and how many seconds its clock is ahead. The
answer is its exit code and CPU time. With `--cold`, nothing is imported ahead.
"""

import atexit
import gc
import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.metadata import entry_points

import sitecustomize

leave, status = os._exit, 70
(program,) = entry_points(group="console_scripts", name=sys.argv[1])
sys.path.pop(0)


def finish(pipe):
    """Name the installed modules that the command imported, and exit without taking the interpreter apart."""
    homes = (sys.prefix, sys.base_prefix, os.path.dirname(sys.modules[program.module.split(".")[0]].__file__))
    names = [name for name, module in list(sys.modules.items()) if str(vars(module).get("__file__")).startswith(homes)]
    with open(pipe, "w") as file:
        file.write(" ".join(names))
    sys.stdout.flush()
    leave(status)


def run(job, pipe):
    global status
    atexit.register(finish, pipe)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for stream, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(job["log"] + suffix, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream)
    os.environ.update(job["env"], CLOCK_AHEAD_S=str(job["ahead_s"]))
    sys.argv, sitecustomize.ahead_s = [program.name, *job["arguments"]], job["ahead_s"]
    try:
        program.load()()
    except SystemExit as end:
        status = end.code or 0
    sys.exit(status)


for line in sys.stdin:
    reading, writing = os.pipe()
    if not os.fork():
        run(json.loads(line), writing)
    os.close(writing)
    with open(reading) as imported:
        names = imported.read().split()
    _, ended, usage = os.wait4(-1, 0)
    for name in [] if "--cold" in sys.argv else names:
        with suppress(ImportError):
            import_module(name)
    gc.freeze()
    print(json.dumps([os.waitstatus_to_exitcode(ended), usage.ru_utime + usage.ru_stime]), flush=True)
