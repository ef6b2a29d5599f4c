"""Makes a stage's calls, with bounded concurrency, time-outs and rate limits. `retries.py` says when to retry."""

import math
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from contextvars import Context, copy_context

from sevenlink.calls.pacing import Spacing
from sevenlink.calls.retries import ATTEMPTS, ATTEMPTS_AT_A_LIMIT, LOOP_ADVICE, Retry, classify
from sevenlink.calls.seam import tapped
from sevenlink.calls.stage import Args, CallError, Row, Stage, timed_out
from sevenlink.calls.tap import CaseCalls, Tap, current
from sevenlink.calls.watchdog import Overrun, Watchdog
from sevenlink.core.display import clip
from sevenlink.core.limits import MB
from sevenlink.core.secrets import redact_error
from sevenlink.core.values import storable

PROBE = 32  # after this many errors and no answer at all, the stage is taken to be down


_TICK_S = 0.05
_LEASE_S = 1.5  # workers wait when results were not collected for this long, as when the store hangs
_BACKLOG_BYTES = 4 * MB
_ABANDONED = 1000
_UNPAID = Row()


class Pool:
    """Makes one stage's calls in worker threads, or in the current thread if the stage has no time-out.

    A job is the number of one call to make. The generator `ticks` makes the calls, and yields lists of (job, row) as
    they finish. Closing the generator discards the calls that are still running.

    The pool is given three functions:

    - `args(job)` returns the arguments of a job's call.
    - `may_call()` says whether a worker may start another job.
    - `spend(row)` charges one attempt to the budget.

    With `probing`, only the first `PROBE` jobs (or `concurrency` jobs, if that is more) start until one succeeds. If
    they all fail, the pool stops and sets `outage`.

    Python cannot stop a thread. So a thread that overruns its time-out is replaced, and its late answer is ignored.
    """

    def __init__(
        self,
        stage: Stage,
        jobs: Sequence[int],
        args: Callable[[int], Args],
        *,
        run_id: str,
        concurrency: int,
        retry: Retry,
        probing: bool,
        may_call: Callable[[], bool],
        spend: Callable[[Row], None],
        tap: Tap,
    ) -> None:
        self._stage, self._jobs, self._args, self._run_id, self._retry = stage, jobs, args, run_id, retry
        self._may_call, self._spend, self._tap, self._pause = may_call, spend, tap, tap.pause
        self._concurrency = min(concurrency, len(jobs))
        # Only the first jobs are handed out until one succeeds, so the calls made in an outage do not depend on timing.
        self._probe = max(PROBE, concurrency) if probing else len(jobs)
        self._next = enumerate(jobs)
        self._done: deque[tuple[int, Row]] = deque()
        # The worker and the time-out both try to pop an attempt's entry, and only the one that gets it reports a row.
        self._in_flight: dict[tuple[int, int], tuple[float, threading.Thread, CaseCalls]] = {}
        self._workers: set[threading.Thread] = set()
        self._abandoned: list[threading.Thread] = []
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._backlog, self._lease, self._spacing = 0, 0.0, Spacing(stage.requests_per_minute)
        self._answered = not probing
        self._context, self._blocks_loop = _callers_context(), stage.code is not None and _is_in_event_loop()
        self.retries, self.outage = 0, False
        self.crashed: set[int] = set()  # the jobs whose error was no outage

    def ticks(self) -> Generator[list[tuple[int, Row]]]:
        with ExitStack() as stack:
            if self._stage.code:
                stack.enter_context(self._stage.code.active())
            if self._stage.close:
                stack.callback(self._stage.close)
            stack.callback(self._stopped.set)
            if self._stage.timeout_s is None:
                stack.enter_context((watchdog := Watchdog()).running())
                yield from self._inline(watchdog)
            else:
                stack.enter_context(tapped(self._tap))
                yield from self._supervise()

    def _inline(self, watchdog: Watchdog) -> Iterator[list[tuple[int, Row]]]:
        call, batch, size = self._stage.call, [], 0
        tail = (None, 1, None, time.time_ns() // 10**6, self._run_id, None)
        for job in self._jobs:
            try:
                try:
                    watchdog.call = args = self._args(job)
                    row = Row._make(call(*args) + tail)
                finally:
                    watchdog.call = None
            except Overrun as overrun:
                row = self._failure(CallError("timeout", str(overrun)), 1)
            except Exception as error:
                row = self._failure(classify(error), 1)
            batch.append((job, row))
            size += row.characters()
            if len(batch) == 2000 or size > _BACKLOG_BYTES or watchdog.has_ticked:
                yield batch
                batch, size, watchdog.has_ticked = [], 0, False
        yield batch

    def _supervise(self) -> Iterator[list[tuple[int, Row]]]:
        finished = 0
        self._lease = time.monotonic() + _LEASE_S
        for _ in range(self._concurrency):
            self._start_worker()
        while True:
            self._wake.wait(_TICK_S)
            self._wake.clear()
            self._expire()
            idle, self._backlog, self._lease = not self._workers, 0, time.monotonic() + _LEASE_S
            batch = [self._done.popleft() for _ in range(len(self._done))]
            finished += len(batch)
            self.outage = not self._answered and finished >= min(self._probe, len(self._jobs))
            yield batch
            if idle or self.outage:
                return

    def _start_worker(self) -> None:
        run = self._context.copy().run
        worker = threading.Thread(target=run, args=[self._work_watched], name="sevenlink-call", daemon=True)
        self._workers.add(worker)
        worker.start()

    def _expire(self) -> None:
        now = time.monotonic()
        for attempt, (deadline, worker, case) in self._in_flight.copy().items():
            if self._stage.deadlines is not None:
                deadline = self._stage.deadlines.get(worker.ident or 0, math.inf)
            if now > deadline + case.held_s and self._in_flight.pop(attempt, None) is not None:
                self._done.append((attempt[0], case.abandoned(self._failure(self._timeout(), attempt[1]))))
                self._abandoned = [*filter(threading.Thread.is_alive, self._abandoned), worker]
                if len(self._abandoned) > _ABANDONED:
                    raise RuntimeError(f"{_ABANDONED} calls that timed out are still hanging")
                self._start_worker()
                self._workers.discard(worker)

    def _work_watched(self) -> None:
        with self._stage.code.calling() if self._stage.code else nullcontext():
            self._work()

    def _work(self) -> None:
        me = threading.current_thread()
        try:
            for turn, job in self._next:
                while (
                    (turn >= self._probe and not self._answered)
                    or self._backlog > _BACKLOG_BYTES
                    or time.monotonic() > self._lease
                ):
                    self._wake.set()
                    if self._stopped.wait(0.01) or not self._may_call():
                        return
                if self._stopped.is_set() or not self._may_call() or (row := self._call(job, me)) is None:
                    return
                if row.error is None:
                    self._answered = True
                    self._backlog += row.characters()
                self._done.append((job, row))
        finally:
            self._workers.discard(me)
            self._wake.set()

    def _call(self, job: int, me: threading.Thread) -> Row | None:
        """Make one job's call, with retries, and return its row with the answer or the last error.

        A call that fails with a retryable error gets up to `ATTEMPTS` attempts. Attempts that end in HTTP 429 have a
        limit of their own, `ATTEMPTS_AT_A_LIMIT`. If an error is not an outage (see `classify`), the job is added to
        `crashed`.

        The row has the tokens and cost of all attempts. Its latency includes failed attempts and the waits after them,
        but not the time lost to a rate limit.

        Return None if the pool was stopped, or if this call has already been reported as timed out. `me` is the worker
        thread that runs this method.
        """
        args, timeout_s, attempt = self._args(job), self._stage.timeout_s or 0.0, 0
        paid = _UNPAID  # the tokens of the attempts so far
        lost_s = 0.0  # the time spent in failed attempts and the waits after them
        case, limited = None, 0  # `limited` counts the attempts that ended in HTTP 429
        while True:
            attempt += 1
            if (self._pause.until or self._stage.requests_per_minute or self._tap.paces) and not self._wait_turn():
                return None
            if self._stage.ready:
                self._stage.ready()
            case = CaseCalls(self._tap, args, case)
            current.set(case)
            started, error = time.monotonic(), None
            self._in_flight[job, attempt] = (started + timeout_s, me, case)
            try:
                answer = self._stage.call(*args)
            except BaseException as raised:  # sys.exit() in a case costs that case only
                error = classify(raised)
                error.retryable |= error.is_outage and case.held_s > 0  # a rate limit's wait may have caused it
            elapsed = time.monotonic() - started + case.skipped_s - case.held_s
            if not self._in_flight.pop((job, attempt), None):
                return None
            if elapsed >= timeout_s and self._stage.deadlines is None:
                error = self._timeout()
            if error is None:
                made_at = time.time_ns() // 10**6
                row = Row._make((*answer, None, attempt, int(elapsed * 1e6) / 1000, made_at, self._run_id, None))
            else:
                row = self._failure(error, attempt)
            closed = case.close(row)
            if closed is None:
                attempt -= 1
                continue
            row = closed
            if row.input_tokens or row.output_tokens or row.cost or row.details or row.model_calls:
                self._spend(row)
            paid = row = row if attempt == 1 else row.after(paid)
            if error and not error.is_outage:
                self.crashed.add(job)
            if error is None or not error.retryable:
                return row.delayed(lost_s) if lost_s else row
            if error.retry_after is not None:  # pauses every caller, not just this one
                self._pause.extend(min(error.retry_after, self._retry.max_wait_s))
            limited += error.kind == "http_429" and case.left_429_to_pool
            if attempt - limited == ATTEMPTS or limited == ATTEMPTS_AT_A_LIMIT:
                return row
            self.retries += 1
            if self._stopped.wait(self._retry.wait_s(attempt)):
                return None
            # The run's own pace causes a rate limit, so that wait is no part of the system's latency.
            if error.kind != "http_429" and not case.held_s:
                asked_s = min(error.retry_after or 0, self._retry.max_wait_s)
                lost_s += max(time.monotonic() - started, elapsed + asked_s)

    def _wait_turn(self) -> bool:
        return self._spacing.wait_turn(
            self._stopped.wait, lambda: max(self._pause.left_s, self._tap.admission_wait_s())
        )

    def _timeout(self) -> CallError:
        advice = f". The caller's event loop waits during a run. {LOOP_ADVICE}" if self._blocks_loop else ""
        return timed_out(self._stage.timeout_s or 0, advice)

    def _failure(self, error: CallError, attempts: int) -> Row:
        message = storable(clip(redact_error(str(error)), 1000))
        answer = (None, None, None, error.kind, *error.tokens, error.cost, error.details)
        return Row(*answer, message, attempts, None, time.time_ns() // 10**6, self._run_id)


def _callers_context() -> Context:
    """Copy the context variables of the code that started the run, for use in worker threads.

    Prefect's variables are left out, because they would make users' Prefect tasks part of Sevenlink's flow.
    """
    context = Context()
    for variable, value in copy_context().items():
        if not type(value).__module__.startswith("prefect."):
            context.run(variable.set, value)
    return context


def _is_in_event_loop() -> bool:
    with suppress(KeyError, RuntimeError):
        return bool(sys.modules["asyncio"].get_running_loop())
    return False
