"""With this folder in PYTHONPATH, Python's clock is CLOCK_AHEAD_S seconds ahead, in child processes too."""

import os
import time

real_time_ns, ahead_s = time.time_ns, float(os.environ.get("CLOCK_AHEAD_S", 0))
time.time_ns = lambda: real_time_ns() + int(ahead_s * 10**9)
time.time = lambda: time.time_ns() / 10**9
