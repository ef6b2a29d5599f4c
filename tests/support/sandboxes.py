"""Commands in this process hand their sandbox processes on to the next, since starting one takes a second.

They are real processes, whose limits are set anew for each bundle. One `audit` reuses them in the same way.
"""

import os

import pytest

from sevenlink.verify import sandbox

MOST_IDLE = 4


def _environment():
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def _end(process):
    process.kill()
    process.communicate()


@pytest.fixture(scope="session", autouse=True)
def reused_sandboxes():
    """A process is reused only under the environment in which it started."""
    idle = []

    class ReusedWorker(sandbox._Worker):
        is_busy = False

        def ask(self, request):
            if self._process is None and not self._retired:
                self.environment = _environment()
                for entry in [entry for entry in idle if entry[0] == self.environment]:
                    try:
                        idle.remove(entry)
                    except ValueError:  # another thread took it
                        continue
                    self._process = entry[1]
                    break
            self.is_busy = True
            answer = super().ask(request)
            self.is_busy = False
            return answer

        def retire(self):
            if self._process and not self.is_busy:
                idle.append((self.environment, self._process))
                self._process = None
            super().retire()
            while len(idle) > MOST_IDLE:
                _end(idle.pop(0)[1])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sandbox, "_Worker", ReusedWorker)
        yield
    for _, process in idle:
        _end(process)
