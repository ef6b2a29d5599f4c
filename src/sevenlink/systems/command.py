"""The `command` system, which starts a program in any language once for each case."""

import os
import select
import selectors
import shutil
import time
import uuid
from contextlib import closing, suppress
from subprocess import PIPE, TimeoutExpired

from sevenlink.calls.completions import json_or_text
from sevenlink.calls.stage import Answer, CallError, Stage, output, output_too_large, timed_out
from sevenlink.core import limits
from sevenlink.core.secrets import redact
from sevenlink.core.values import as_text, digest, loads, storable
from sevenlink.errors import ConfigError
from sevenlink.systems.base import Kind, SystemContext, fill
from sevenlink.usercode import files
from sevenlink.usercode.code import Program
from sevenlink.usercode.footprint import PROCESS
from sevenlink.usercode.places import own_output_files
from sevenlink.usercode.processes import (
    Process,
    Processes,
    Trace,
    can_trace,
    how_it_ended,
)
from sevenlink.usercode.project import Project, check_has_own_packages

_CHUNK = 65_536
_QUOTED = 800  # characters, from the end of standard error


class CommandSystem(Kind):
    """A system that reads the input from its standard input, and writes the output to its standard output."""

    command: tuple[str, ...]
    parse_json: bool = False

    def cannot_measure(self, source: str) -> str | None:
        return None if source in ("latency_ms", "attempts") else "a `command` reports only its output"

    def stages(self, context: SystemContext) -> dict[str, Stage]:
        project, processes = context.project, Processes()

        def command_for(input_json: str, draw: str) -> list[str]:
            config = context.config_for(input_json, draw)
            return [_in_own_checkout(project, fill(each, config)) for each in self.command]

        name, *arguments = command_for("", "")
        executable = _find(project, name)
        code = _program(project, executable, arguments)

        def call(input_json: str, draw: str, _recorded: str) -> Answer:
            command, given = [executable, *command_for(input_json, draw)[1:]], storable(as_text(loads(input_json)))
            with closing(Trace()) as trace:
                launcher, passed = (trace.launcher, [trace.descriptor]) if can_trace() else ([], [])
                pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
                with processes.start([*launcher, *command], cwd=project.root, pass_fds=passed, **pipes) as process:
                    try:
                        text = _output_of(process, given.encode(), context.timeout_s)
                    finally:
                        processes.end(process)
                        code.take(trace)
            return Answer(output(json_or_text(text) if self.parse_json else text))

        parts = context.parts(self.settings()) | code.parts
        return {"system": Stage(call, parts, timeout_s=context.timeout_s, paid=True, code=code, close=processes.close)}


def _in_own_checkout(project: Project, argument: str) -> str:
    """Return a command's argument, with its path redirected to the temporary checkout if an earlier commit is run.

    An earlier commit is the old code of a `git:` baseline. In an argument such as `--flag=PATH`, only the part after
    the last `=` is taken as a path.
    """
    flag, equals, path = argument.rpartition("=")
    return flag + equals + project.earlier.in_copy(path) if project.earlier else argument


def _find(project: Project, name: str) -> str:
    found = shutil.which(str(project.root / name) if "/" in name else name)
    if found is None:
        advice = "No shell is used: give each argument as an item of the list, and write ./NAME for a file of your own"
        place = f"in {project.root}" if "/" in name else "on PATH"
        raise ConfigError("file_not_found", f"system.command: there is no program {name!r} {place} to run. {advice}")
    return _in_own_checkout(project, os.path.abspath(found))


def _program(project: Project, executable: str, arguments: list[str]) -> Program:
    """Return the `Program` that records which files the command depends on, for the stage's fingerprint.

    At first, the record holds the files that the command line names. If this machine cannot trace which files a process
    opens, the fingerprint covers every file of the project.

    When the code of an earlier commit is run, raise a ConfigError if this machine cannot trace processes. Raise one too
    if that commit would run with packages that it did not ask for.
    """
    code = Program(project, executable, PROCESS, "is a program")
    named = [os.path.normpath(project.root / each.rpartition("=")[2]) for each in arguments]
    for path in filter(os.path.isfile, [executable, *named] if project.labels([executable]) else named):
        code.watcher.note("file", path)
    if project.earlier:
        check_has_own_packages(project.earlier)
    if project.earlier and not can_trace():
        raise ConfigError("untraced", "this machine does not show which files and services a `command` uses")
    code.take_fingerprint()
    if not can_trace():
        code.parts["project"] = _digest_of_files(project)
    return code


def _digest_of_files(project: Project) -> str:
    try:
        found = files.manifest(project.folder, [str(project.folder)], set()).files
    except files.TooLarge:
        return uuid.uuid4().hex  # a random digest, so that no cached output is reused
    own = project.labels({*project.named, *own_output_files()})
    return digest({name: each for name, each in found.items() if name not in own})


def _output_of(process: Process, given: bytes, timeout_s: float) -> str:
    """Send `given` to the program, wait for it to end, and return its standard output without final line breaks.

    Raise a CallError if it times out, exits with an error, or writes too much or anything but UTF-8.
    """
    deadline = time.monotonic() + timeout_s
    written, complaints = _exchange(process, given, deadline)
    with suppress(TimeoutExpired):
        process.wait(max(deadline - time.monotonic(), 0))
    if process.returncode is None or time.monotonic() > deadline:
        raise timed_out(timeout_s)
    if process.returncode:
        assert process.stderr
        os.set_blocking(process.stderr.fileno(), False)
        complaints += process.stderr.read(_CHUNK) or b""
        quote = redact(complaints.decode(errors="replace")).strip()[-_QUOTED:]
        raise CallError("exit", f"the program {how_it_ended(process.returncode)}{': ' if quote else ''}{quote}")
    try:
        return written.decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError as error:
        raise CallError("bad_output", f"the program's output is not UTF-8, at byte {error.start:,}") from None


def _exchange(process: Process, given: bytes, deadline: float) -> tuple[bytearray, bytearray]:
    """Write the input to the program and read from it, until its output ends or the deadline passes.

    Return its standard output and the end of its standard error. `Popen.communicate` is not used, because it would hold
    all that a program writes, however much that is.
    """
    assert process.stdin and process.stdout and process.stderr
    unsent, written, complaints = memoryview(given), bytearray(), bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdin, selectors.EVENT_WRITE)
        selector.register(process.stdout, selectors.EVENT_READ, written)
        selector.register(process.stderr, selectors.EVENT_READ, complaints)
        while process.stdout in selector.get_map() and (left_s := deadline - time.monotonic()) > 0:
            for pipe, _ in selector.select(left_s):
                if pipe.data is None:
                    try:
                        unsent = unsent[os.write(pipe.fd, unsent[: select.PIPE_BUF]) :]
                    except BrokenPipeError:  # it has read all that it wants
                        unsent = unsent[:0]
                    if not unsent:
                        selector.unregister(process.stdin)
                        process.stdin.close()
                elif chunk := os.read(pipe.fd, _CHUNK):
                    pipe.data.extend(chunk)
                else:
                    selector.unregister(pipe.fileobj)
            del complaints[:-_CHUNK]
            if len(written) > limits.OUTPUT_BYTES:
                raise output_too_large()
    return written, complaints
