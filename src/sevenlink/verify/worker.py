"""The worker process that parses bundles and recomputes their results, under limits on memory and CPU time.

For each bundle it reads a request as one line of JSON, and prints the result as one line of JSON.
"""

import json
import os
import signal
import sys
import traceback

from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.core.values import storable
from sevenlink.errors import EvidenceError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.keys import public_keys
from sevenlink.evidence.redacted_copy import has_redacted_copy
from sevenlink.evidence.signing import Keys, standing
from sevenlink.evidence.verification import RUN_OUTCOME, Verification
from sevenlink.verify.contents import SUITE, Contents
from sevenlink.verify.recompute import check_contents
from sevenlink.verify.redacted_copy import check_redacted_copy_alone, check_redacted_copy_inside


class _Overrun(BaseException):
    """Raised when a step exceeds its CPU time.

    It is no `Exception`, so that an evaluator cannot catch it by mistake.
    """


class _Allowance:
    """Interrupts a step that uses more CPU time than it was given, even while it matches a regular expression."""

    def __init__(self) -> None:
        self.overrun_message = ""
        if sys.platform != "win32":
            signal.signal(signal.SIGVTALRM, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        raise _Overrun(self.overrun_message)

    def __call__(self, seconds: float, overrun_message: str) -> None:
        self.overrun_message = overrun_message or self.overrun_message
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)


def _set_limits() -> list[str]:
    """Limit this process's CPU time and memory.

    Return a note for each limit that the operating system does not support. The CPU time counts from this call, so each
    bundle gets the whole of it.
    """
    if sys.platform == "win32":
        return ["The limits on memory and CPU time were off during this check: Windows has none."]
    import resource

    signal.setitimer(signal.ITIMER_PROF, limits.VERIFY_CPU_S)  # its signal ends the process, whatever that is doing
    _, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if hard == resource.RLIM_INFINITY or hard > limits.VERIFY_MEMORY_BYTES:
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (limits.VERIFY_MEMORY_BYTES, hard))
        except (ValueError, OSError):  # as on macOS
            return ["The limit on memory was off during this check: the operating system refused it."]
    return []


def _examine(bundle: Bundle, keys: Keys, allow: _Allowance) -> Verification:
    """Verify one bundle.

    The signature is checked first, so that an untrusted bundle is never parsed if keys are given.
    """
    key_id = bundle.signer(keys)
    contents = Contents(bundle, allow)
    if contents.is_redacted_copy:
        check_redacted_copy_alone(contents)
    else:
        check_contents(contents)
        if has_redacted_copy(bundle):
            check_redacted_copy_inside(contents)
    git = bundle.statement()["predicate"].get("git") or {}
    return Verification(
        **contents.summary.model_dump(mode="json", include=RUN_OUTCOME),
        commit=git.get("commit"),
        dirty=git.get("dirty"),
        signature=standing(key_id, keys),
        key_id=key_id,
        recomputed=contents.recomputed,
        not_recomputed=contents.not_recomputed,
        notes=contents.notes,
        withheld=contents.withheld,
        slice_values=contents.slice_values,
    )


def _explain(bundle: Bundle, error: BaseException) -> EvidenceError:
    if isinstance(error, EvidenceError):
        return error
    if isinstance(error, _Overrun):
        return bundle.damaged(SUITE, str(error), "over_limit")
    if isinstance(error, MemoryError):
        most = limits.VERIFY_MEMORY_BYTES // limits.MB
        return bundle.damaged("", f"checking it needs more memory than the limit of {most:,} MB", "over_limit")
    if os.environ.get("SEVENLINK_DEBUG"):
        traceback.print_exception(error)
    return bundle.damaged("", f"its contents cannot be recomputed: {type(error).__name__}: {clip(str(error), 200)}")


def main() -> None:
    allow = _Allowance()
    for line in sys.stdin:
        request = json.loads(line)
        bundle = Bundle(request["folder"])
        limits_off = _set_limits()
        try:
            outcome = _examine(bundle, public_keys(request["keys"]), allow)
        except (Exception, _Overrun) as error:  # whatever a bundle holds, the answer is a finding
            allow(0, "")
            finding = _explain(bundle, error)
            outcome = Verification().failed(EvidenceError(finding.reason, storable(finding.message)))
        outcome = outcome.but(notes=[*outcome.notes, *limits_off])
        print(json.dumps(outcome.model_dump()), flush=True)


if __name__ == "__main__":
    main()
