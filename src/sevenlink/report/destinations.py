"""Writes reports to the files that a user names."""

import os
import re
from pathlib import Path

from sevenlink.core.limits import MB
from sevenlink.errors import ConfigError

# How each kind of report starts. No other file is replaced, since `--summary cases.csv` is what someone types who takes
# --summary for a switch.
_OUR_REPORT = re.compile(
    rb"## [^\0-\x7f]+ (Sevenlink has no result \(|[A-Z_]+( \(signed off\))?: [`<])"
    rb'|<\?xml [^>]*>\s*<testsuites [^>]*name="sevenlink"'
    rb"|<!doctype html>\s*<html[^>]*><head>(<(meta|link)[^>]*>)*<title>[^<]* Sevenlink</title>"
)
_START_BYTES = 16 * 1024
_STDOUT = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_STEP_SUMMARY_BYTES = 1 * MB  # GitHub shows nothing of a step's summary that is larger


class Destination:
    """A file that the user named with a flag, to which a report is written."""

    def __init__(self, flag: str, given: str) -> None:
        self.flag, self.given = flag, given
        # The path is made absolute now, because the system under test may change the working directory.
        self.path = Path(os.path.expanduser(given)).absolute()
        step_summary = os.environ.get("GITHUB_STEP_SUMMARY")
        self.is_step_summary = bool(step_summary) and os.path.realpath(step_summary or "") == os.path.realpath(
            self.path
        )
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
                file.write(_after(file.tell(), content) if self.is_step_summary and content else content)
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


def _after(size: int, markdown: bytes) -> bytes:
    """Return the bytes to append to a GitHub step summary that already holds `size` bytes.

    The result is all of the Markdown if it fits GitHub's limit, or else only its heading, or else nothing.
    """
    gap, heading = b"\n\n" * bool(size), markdown.partition(b"\n")[0]
    choices = (gap + markdown, gap + heading + b"\n\nThis step's summary has no room for more.\n")
    return next((each for each in choices if size + len(each) <= _STEP_SUMMARY_BYTES), b"")
