"""Lets several threads share one context manager that changes the state of the whole process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")


def shared(manager: Callable[[], AbstractContextManager[T]]) -> Callable[[], AbstractContextManager[T]]:
    """Wrap a context manager so that overlapping `with` blocks, in any threads, share one use of it.

    The first block to start enters it, the last to end exits it, and all get the same value.
    """
    lock, stack = threading.RLock(), ExitStack()
    users: list[T] = []

    @contextmanager
    def use() -> Iterator[T]:
        with lock:
            value = users[0] if users else stack.enter_context(manager())
            users.append(value)
        try:
            yield value
        finally:
            with lock:
                users.pop()
                if not users:
                    stack.close()

    return use
