"""Forward what users' code logs to the log of the Prefect flow run, with secrets masked."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context

from prefect import get_run_logger

from sevenlink.core import content
from sevenlink.core.display import clip
from sevenlink.core.secrets import redact_error
from sevenlink.core.values import storable
from sevenlink.usercode.places import is_own_code

_MOST_LINES, _LONGEST_LINE = 1000, 4000


class _Forwarder(logging.Handler):
    """A log handler that sends the lines of the user's own modules, not of libraries, to the Prefect flow run's log.

    Secrets are masked, long lines are cut, and forwarding stops after `_MOST_LINES` lines.
    """

    def __init__(self) -> None:
        super().__init__()
        self._logger, self._context, self._sent = get_run_logger(), copy_context(), 0

    def emit(self, record: logging.LogRecord) -> None:
        if not is_own_code(record.pathname) or self._sent > _MOST_LINES:
            return
        self._sent += 1
        with suppress(Exception):  # a log line must not fail a case
            line = clip(storable(redact_error(f"{record.name}: {self.format(record)}")), _LONGEST_LINE)
            if self._sent > _MOST_LINES:
                line = f"The app has logged {_MOST_LINES:,} lines. Its later ones are not sent to Prefect."
            self._context.copy().run(self._logger.log, record.levelno, "%s", line)


def _mask(record: logging.LogRecord) -> bool:
    """Mask the secrets in a log record from the user's own code, in place. As a log filter, it always returns True."""
    if is_own_code(record.pathname):
        with suppress(Exception):  # the handler reports a line that cannot be formatted
            record.msg, record.args = redact_error(logging.Formatter().format(record)), None
            record.exc_info = record.exc_text = record.stack_info = None
    return True


@contextmanager
def app_log() -> Iterator[None]:
    """Forward what users' code logs, from INFO up, to the flow run's log while the `with` block lasts.

    Nothing is forwarded if the content of cases is withheld, since a line can quote a case. The root logger's other
    handlers keep their former level, so they print no more than before, and secrets are masked in what they print.
    """
    if content.is_withheld():
        yield
        return
    root, forwarder = logging.getLogger(), _Forwarder()
    level, levels = root.level, {handler: handler.level for handler in root.handlers}
    for handler in levels:
        handler.setLevel(max(handler.level, level))
        handler.addFilter(_mask)
    root.setLevel(min(level, logging.INFO))
    root.addHandler(forwarder)
    try:
        yield
    finally:
        root.removeHandler(forwarder)
        root.setLevel(level)
        for handler, before in levels.items():
            handler.setLevel(before)
            handler.removeFilter(_mask)
