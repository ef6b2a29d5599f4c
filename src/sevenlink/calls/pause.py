"""What a `Retry-After` asks of every caller of one stage."""

import time


class Pause:
    def __init__(self) -> None:
        self.until = 0.0  # by the monotonic clock; 0 if there has been none

    def extend(self, seconds: float) -> None:
        if seconds > 0:
            self.until = max(self.until, time.monotonic() + seconds)

    @property
    def left_s(self) -> float:
        return max(self.until - time.monotonic(), 0) if self.until else 0
