"""Write a command's result to the report files that flags such as --junit and --summary name."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sevenlink.cli.command import Arguments, Outcome, Parser
from sevenlink.cli.flags import add_trust
from sevenlink.core.limits import MB
from sevenlink.errors import ConfigError, EvidenceError
from sevenlink.usercode.places import result_files

if TYPE_CHECKING:
    from sevenlink.summary import Summary

# This matches the start of each kind of report that Sevenlink writes. No other file is overwritten, because someone who
# takes --summary for a switch may type `--summary cases.csv`.
_OUR_REPORT = re.compile(
    rb"## [^\0-\x7f]+ (Sevenlink has no result \(|[A-Z_]+( \(signed off\))?: [`<])"
    rb'|<\?xml [^>]*>\s*<testsuites [^>]*name="sevenlink"'
    rb"|<!doctype html>\s*<html[^>]*><head>(<(meta|link)[^>]*>)*<title>[^<]* Sevenlink</title>"
)
_START_BYTES = 16 * 1024
_STDOUT = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_STEP_SUMMARY_BYTES = 1 * MB  # GitHub shows nothing of a step's summary that is larger


class Destination:
    """A local file that the user named with a flag such as --junit, and to which a report is written.

    Writing replaces an earlier report, but refuses to overwrite any other content. A file that other programs write to
    as well, such as GitHub's step summary, is appended to. URLs, standard output and paths inside an evidence bundle
    are refused too.
    """

    def __init__(self, flag: str, given: str) -> None:
        self.flag, self.given = flag, given
        # The path is made absolute now, because the system under test may change the working directory.
        self.path = Path(os.path.expanduser(given)).absolute()
        step_summary = os.environ.get("GITHUB_STEP_SUMMARY", "")
        self.is_step_summary = bool(step_summary) and os.path.realpath(step_summary) == os.path.realpath(self.path)
        # Other programs write to these files too, so they are appended to and never replaced.
        self.is_shared = self.is_step_summary or given.startswith(("/dev/std", "/dev/fd/"))

    def write(self, content: bytes) -> None:
        if self.given in ("", "-") or "://" in self.given:
            raise self._refusal("it must be the path of a local file")
        if self.given in _STDOUT:
            raise self._refusal("standard output is kept for the command's own answer")
        try:
            if any((folder / "bagit.txt").exists() for folder in Path(os.path.realpath(self.path)).parents):
                raise self._refusal("it is inside a bundle, which any new or changed file would damage")
            if not self.is_shared and self._holds_other_content():
                raise self._refusal("it exists and is no report of Sevenlink's, so it was left as it is")
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab" if self.is_shared else "wb") as file:
                file.write(
                    _fitted_to_step_summary(file.tell(), content) if self.is_step_summary and content else content
                )
        except OSError as error:
            raise self._refusal(f"it cannot be written: {error.strerror}") from None

    def _holds_other_content(self) -> bool:
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            start = file.read(_START_BYTES)
        return bool(start.strip()) and not _OUR_REPORT.match(start)

    def _refusal(self, why: str) -> ConfigError:
        return ConfigError("output_unwritable", f"{self.flag} {self.given!r}: {why}. Name another file.")


def _fitted_to_step_summary(size: int, markdown: bytes) -> bytes:
    """Return the bytes to append to a GitHub step summary that already holds `size` bytes.

    The result is all of the Markdown if it fits GitHub's limit, or else its heading and a note on the cut, or else b"".
    """
    gap, heading = b"\n\n" * bool(size), markdown.partition(b"\n")[0]
    choices = (gap + markdown, gap + heading + b"\n\nThis step's summary has no room for more.\n")
    return next((each for each in choices if size + len(each) <= _STEP_SUMMARY_BYTES), b"")


def add_outputs(command: argparse.ArgumentParser) -> None:
    add_files(command)
    add_no_content(command)
    command.add_argument(
        "--sign-key", metavar="FILE", help="sign the bundle with this key (default: SEVENLINK_SIGN_KEY)"
    )
    add_trust(command)


def add_no_content(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--no-content",
        dest="prints_no_content",
        action="store_true",
        help="keep the content of cases out of all that is printed or published (default: SEVENLINK_NO_CONTENT)",
    )


def add_files(command: argparse.ArgumentParser, **leniency: Any) -> None:
    for flag, purpose in (
        ("--junit", "write JUnit XML, with a test per rule"),
        ("--summary", "write Markdown, for a pull request or a CI job's page"),
    ):
        command.add_argument(
            flag,
            metavar="FILE",
            dest="report_files",
            action="append",
            type=partial(Destination, flag),
            help=purpose,
            **leniency,
        )


def _files(arguments: Arguments) -> list[Destination]:
    return [file for file in getattr(arguments, "report_files", None) or [] if file]


def claim_files(arguments: Arguments) -> None:
    """Write an "unfinished" error to the --junit and --summary files, before the command runs.

    This checks early that the files can be written. If the process is killed later, the files say that the command did
    not finish. Nothing is added to a file that other programs write to as well, such as GitHub's step summary. Raise
    ConfigError if two flags name the same file.
    """
    files = _files(arguments)
    if len({file.path for file in files}) < len(files):
        raise ConfigError("usage", "--junit and --summary each need a file of their own")
    for file in files:
        result_files.add(os.path.realpath(file.path))
        file.write(
            b"" if file.is_shared else _error(file, "unfinished", "The command has not finished, or was killed.")
        )


def fail_files(arguments: Arguments | None, argv: list[str], reason: str, message: str) -> None:
    """Write a command's error to its --junit and --summary files, so that no earlier result is left in them.

    If `arguments` is None, as when parsing failed, the flags are looked for in `argv`. A file that cannot be written is
    skipped.
    """
    if arguments is None:
        lenient, arguments = Parser(add_help=False, allow_abbrev=False), Arguments()
        add_files(lenient, nargs="?")  # one flag may lack its file, and the other have one
        with suppress(ConfigError):
            lenient.parse_known_args(argv, arguments)
    for file in _files(arguments):
        with suppress(ConfigError):  # the error that is being reported matters more, and may be this very one
            file.write(_error(file, reason, message))


def _error(file: Destination, reason: str, message: str) -> bytes:
    from sevenlink.report.text.junit import error_junit
    from sevenlink.report.text.markdown import error_markdown

    return (error_junit if file.flag == "--junit" else error_markdown)(reason, message).encode()


def outcome(summary: "Summary", arguments: Arguments, assumptions: Sequence[str] = ()) -> Outcome:
    """Write a run's summary to the --junit and --summary files, and return it as the command's answer.

    `assumptions` say what was assumed in reading a file of results. They are printed under the first line. If content
    is withheld, the summary is stripped of it and the assumptions are left out.
    """
    from sevenlink.report.text.screen import wrap
    from sevenlink.report.text.summary import summary_lines

    summary = summary.as_printed()
    assumptions = () if summary.no_content else assumptions
    write_files(arguments, partial(_report, summary), f" The run is in the store: sevenlink gate {summary.run_id}")
    lines = [] if arguments.json else summary_lines(summary)
    # What was assumed of a file comes first, since every figure rests on it.
    lines[1:1] = [line for text in assumptions for line in wrap(text, "Assumed: ")]
    return Outcome(summary.model_dump(mode="json"), lines, summary.exit_code)


def _report(summary: "Summary", flag: str) -> str:
    from sevenlink.report.text.junit import junit

    return junit(summary) if flag == "--junit" else summary.markdown()


def write_files(arguments: Arguments, text_for: Callable[[str], str], advice: str = "") -> None:
    """Write each --junit and --summary file with the text that `text_for` returns for its flag.

    If a file cannot be written, raise EvidenceError with `advice` appended to the message.
    """
    for file in _files(arguments):
        try:
            file.write(text_for(file.flag).encode())
        except ConfigError as error:  # exit 2 would say that nothing ran
            raise EvidenceError(error.reason, f"{error}{advice}") from None
