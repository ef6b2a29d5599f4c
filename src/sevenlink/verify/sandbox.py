"""Verifies bundles safely: it hashes and copies their files, and parses them only in worker processes.

The workers have limits on memory and CPU time.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import LifoQueue
from typing import Self

from sevenlink.core import limits
from sevenlink.core.display import clip
from sevenlink.errors import EvidenceError
from sevenlink.evidence.bundle import Bundle
from sevenlink.evidence.keys import public_keys, public_pem
from sevenlink.evidence.verification import Verification

_PROCESSES = min(os.cpu_count() or 1, 4)
# -P keeps the working directory, which may be the user's project or the bundle itself, off the import path.
_COMMAND = (sys.executable, "-P", "-m", "sevenlink.verify.worker")
# Thread pools and Arrow's own allocator reserve memory that they never use, and that would count against the limit.
_FRUGAL = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


class _Worker:
    """A worker process that checks bundles. It starts when first needed, and starts again if a bundle made it end."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = False

    def ask(self, request: dict[str, object]) -> Verification | int:
        """Send a request to the process. Return its answer, or its exit status if it ended without one."""
        if self._retired:
            return 0
        if self._process is None:
            errors = None if os.environ.get("SEVENLINK_DEBUG") else subprocess.DEVNULL
            self._process = subprocess.Popen(
                _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, env=os.environ | _FRUGAL
            )
        process = self._process
        assert process.stdin and process.stdout
        with suppress(OSError):
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
        if answer := process.stdout.readline():
            return Verification.model_validate(json.loads(answer))
        self._process = None
        process.communicate()
        return process.returncode

    def retire(self) -> None:
        self._retired = True
        if process := self._process:
            process.kill()
            process.wait()


class Sandbox:
    """A pool of worker processes that verify bundles.

    Any number of threads may call `examine`. If `keys` (paths or PEM text) are given, one of them must have signed each
    bundle.
    """

    def __init__(self, keys: Sequence[str] | None = None) -> None:
        self.keys = public_keys(keys)
        self._workers, self._idle = [_Worker() for _ in range(_PROCESSES)], LifoQueue[_Worker]()
        for worker in self._workers:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._workers:
            worker.retire()

    def examine(self, bundle: Bundle) -> Verification:
        url = bundle.folder.url()
        try:
            bundle.check()
            found = self._contents(bundle)
            others = [
                f"{clip(name, 60)!r} is no part of the bundle, and was not checked."
                for name in bundle.other_tag_files()
            ]
            return found.but(bundle=url, bundle_sha256=bundle.sha256, notes=[*found.notes, *others])
        except EvidenceError as error:
            return Verification(bundle=url).failed(error)

    def _contents(self, bundle: Bundle) -> Verification:
        worker = self._idle.get()
        try:
            with tempfile.TemporaryDirectory(prefix="sevenlink-") as folder:
                Path(folder, "data").mkdir()
                for name, file in bundle.bag().items():
                    with Path(folder, name).open("wb") as copy:
                        shutil.copyfileobj(file.open(), copy)
                answer = worker.ask({"folder": folder, "keys": [public_pem(key) for key in self.keys]})
        except OSError as error:  # the auditor's machine is at fault, not the bundle
            raise bundle.damaged("", f"it could not be checked here: {error}", "crashed") from None
        finally:
            self._idle.put(worker)
        if isinstance(answer, Verification):
            place = Path(folder).as_posix()
            return answer.but(message=answer.message and answer.message.replace(place, bundle.folder.url(), 1))
        if sys.platform != "win32" and answer == -signal.SIGPROF:
            raise bundle.damaged("", f"checking it takes more than {limits.VERIFY_CPU_S} s of CPU time", "over_limit")
        raise bundle.damaged("", f"the check ended with status {answer}; SEVENLINK_DEBUG=1 shows why", "crashed")
