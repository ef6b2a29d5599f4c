"""Parse the command line, run the command and print its answer.

To add a command, write it in the module for its job in commands/, and list it in `BY_JOB` there.
"""

import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import LazyLoader, find_spec, module_from_spec
from typing import NoReturn, TextIO

from sevenlink import __version__
from sevenlink.cli.command import PRINTED, Commands, Outcome, Parser
from sevenlink.cli.commands import BY_JOB
from sevenlink.cli.flags import add_suite_flags, resolve_references
from sevenlink.cli.result_files import claim_files, fail_files
from sevenlink.core import content
from sevenlink.core.display import CI_COMMAND, printable
from sevenlink.core.secrets import redact
from sevenlink.errors import SevenlinkError, error_result
from sevenlink.vocabulary import EXIT_NO_EVIDENCE

_EXITS = (
    "exit codes: 0 allowed; 1 a rule fails; 2 wrong call or suite; 3 not enough evidence; "
    "4 needs a person; 5 no sound evidence"
)
# Neither setting changes a result, and a user's own value wins.
_LIBRARY_SETTINGS = {
    # By default, the idle threads of NumPy and of SciPy each spin for a tenth of a second before they sleep.
    "OPENBLAS_THREAD_TIMEOUT": "20",
    # Arrow's own allocator keeps what it frees, so Python cannot use that memory again.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}


def parser(only: str = "") -> Parser:
    """Build the argument parser. If `only` names a command, register just that one, which starts sooner."""
    top = Parser(prog="sevenlink", description="A release gate for AI systems.", epilog=_EXITS)
    top.add_argument("--version", action="version", version=f"sevenlink {__version__}")
    commands = Commands(top)
    named = {job: (module, [only]) for job, (module, names) in BY_JOB.items() if only and only in names}
    for job, (module, names) in (named or BY_JOB).items():
        for name in names:
            getattr(import_module(f"sevenlink.cli.commands.{module}"), f"register_{name}")(commands)
        commands.list_under(job)
    add_suite_flags(top)
    return top


def run_command(argv: Sequence[str]) -> int:
    """Run one command in this process, print its answer, and return its exit code.

    Unlike `main`, this does not redirect stdout, set signal handlers or exit.
    """
    outcome = _outcome(list(argv), lambda: sys.stdout)
    _print(outcome, argv, sys.stdout)
    return outcome.exit_code


def main() -> NoReturn:
    """Run the command in `sys.argv` as the `sevenlink` program, and exit the process with its exit code.

    Unlike `run_command`, this sends all output but the answer to stderr, treats SIGTERM as Ctrl-C, intercepts
    `os._exit`, and forces the exit if other threads still run five seconds after the answer.
    """
    gc.set_threshold(500_000)  # rows hold no cycles, and the default spends a fifth of a large run looking for them
    for name in _LIBRARY_SETTINGS.keys() - os.environ.keys():
        os.putenv(name, _LIBRARY_SETTINGS[name])  # native code reads this, and `os.environ` stays as the user set it
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    argv, out = sys.argv[1:], sys.stdout
    answered = threading.Event()
    leave = _claim_exit(lambda outcome: _print(outcome, argv, out), answered.is_set, argv)

    def before_handler() -> TextIO:
        nonlocal out
        out = _claim_stdout()
        if module := {"run": "running", "try": "running", "sweep": "rankings"}.get(argv[0]):
            import_module(f"sevenlink.api.{module}")
            import_module("sevenlink.suite.models").Suite.model_rebuild()
            import_module("fsspec.core")
            _defer_unused_parts_of_numpy()
            gc.freeze()  # the collector then skips our own modules, which makes the exit quicker
        return out

    outcome = _outcome(argv, before_handler)
    answered.set()
    try:
        _print(outcome, argv, out)
    except OSError:  # the reader has gone, as with `| head`; the exit code still stands
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())
    # A call that hangs in a thread of the user's own must not keep the process alive.
    watchdog = threading.Timer(5, leave, [outcome.exit_code])
    watchdog.daemon = True
    watchdog.start()
    sys.exit(outcome.exit_code)


def _outcome(argv: list[str], before_handler: Callable[[], TextIO]) -> Outcome:
    """Parse `argv`, run the command, and return its Outcome. Any exception becomes an Outcome that holds the error.

    An error is also printed on stderr and written to the --junit and --summary files. `before_handler` is called once
    the arguments are parsed, and returns the stream that the answer goes to. For --help and --version, which print
    their own answer, the result is PRINTED.
    """
    arguments = None
    try:
        arguments = parser(*argv[:1]).parse_args(argv or ["--help"])
        content.ask(flag=getattr(arguments, "prints_no_content", False), suite=False)
        arguments.answer = partial(_print, argv=argv, out=before_handler())
        claim_files(arguments)
        resolve_references(arguments)
        outcome: Outcome = arguments.handler(arguments)
    except BaseException as error:
        if isinstance(error, SystemExit) and arguments is None:  # --help and --version have printed their answer
            return PRINTED
        outcome = _failure(error)
        fail_files(arguments, argv, **outcome.data["error"])
    content.ask(flag=False, suite=False)
    return outcome


def _print(outcome: Outcome, argv: Sequence[str], out: TextIO) -> None:
    if "--json" in argv and outcome is not PRINTED:
        text = json.dumps(outcome.data, indent=2, default=str)
        print(CI_COMMAND.sub(r"#\\u0023", text), file=out, flush=True)
    elif outcome.lines:
        from sevenlink.report.text.screen import show

        show(outcome.lines, out)


def _claim_exit(
    answer: Callable[[Outcome], None], has_answered: Callable[[], bool], argv: list[str]
) -> Callable[[int], NoReturn]:
    """Replace `os._exit` with a function that always exits with the code for "no evidence". Return the original.

    Without this, an `os._exit(0)` in the system under test would look like a gate that passed. If `has_answered()` is
    false, the replacement first reports that the run did not complete. It passes that error to `answer`, and writes it
    to the --junit and --summary files. In a forked child process, `os._exit` works as usual.
    """
    leave, ours, once = os._exit, os.getpid(), threading.Lock()

    def guarded(status: int) -> NoReturn:
        if os.getpid() != ours:  # a forked child, as multiprocessing makes
            leave(status)
        once.acquire()  # never released: of several threads that exit, one answers
        try:
            if not has_answered():
                message = f"os._exit({status}) was called, so the run did not complete"
                outcome = _failure(SevenlinkError("process_exited", message))
                fail_files(None, argv, **outcome.data["error"])
                answer(outcome)
        finally:
            leave(EXIT_NO_EVIDENCE)

    os._exit = guarded
    return leave


def _defer_unused_parts_of_numpy() -> None:
    """Have NumPy's Fortran and test tools load on first use. SciPy would load them for nothing, in about 45 ms."""
    for name in ("f2py", "testing"):
        spec = None if f"numpy.{name}" in sys.modules else find_spec(f"numpy.{name}")
        if spec and spec.loader:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(sys.modules["numpy"], name, module)


def _claim_stdout() -> TextIO:
    """Return a stream to the real stdout for the command's answer, and send all other output to stderr.

    That includes what native code and child processes print.
    """
    ours = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return ours


def _failure(error: BaseException) -> Outcome:
    if isinstance(error, SevenlinkError):
        reason, message = error.reason, error.message
    elif isinstance(error, KeyboardInterrupt):
        reason, message = "cancelled", "cancelled"
    else:
        reason, message = "crashed", f"Sevenlink broke: {type(error).__name__}: {error}. SEVENLINK_DEBUG=1 shows where."
    message = content.printable_message(reason, message)
    if os.environ.get("SEVENLINK_DEBUG") and not content.is_withheld():
        import traceback

        lines = redact("".join(traceback.format_exception(error))).splitlines()
        print("\n".join(f"debug: {printable(line)}" for line in lines), file=sys.stderr)
    message = redact(message)
    print("\n".join(f"error: {printable(line)}" for line in message.splitlines()), file=sys.stderr)
    result = error_result(error, reason, message)
    return Outcome(result, [], result["exit_code"])
