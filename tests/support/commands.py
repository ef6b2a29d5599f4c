"""Running a `sevenlink` command: in this process, or in a real one."""

import io
import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from sevenlink import cli
from sevenlink.core import secrets

COMMAND = str(Path(sys.executable).with_name("sevenlink"))

# Python and these libraries read their variables once, so a process that is already running would ignore them.
READ_AT_START = ("PYTHON", "PREFECT_", "AWS_", "FSSPEC_", "DASK_", "TMPDIR")


def start(folder, arguments, env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([COMMAND, *map(str, arguments)], cwd=folder, env=os.environ | env, **pipes)


def in_new_process(folder, arguments, env):
    process = start(folder, arguments, env)
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    return _result(arguments, process.returncode, out, err)


def in_this_process(folder, arguments, env):
    """Like a new process, the command knows no secret at first, and leaves no variable or working directory behind."""
    out, err = io.StringIO(), io.StringIO()
    with (
        chdir(folder),
        patch.dict(os.environ, env),
        patch.object(secrets, "_known", []),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        code = cli.run_command([str(argument) for argument in arguments])
    return _result(arguments, code, out.getvalue(), err.getvalue())


def _result(arguments, code, out, err):
    assert "Traceback" not in err, err
    return SimpleNamespace(code=code, out=out, err=err, data=json.loads(out) if "--json" in arguments else None)
