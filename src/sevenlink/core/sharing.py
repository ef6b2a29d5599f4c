"""A change to the whole process that several threads need at once."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

T = TypeVar("T")


def shared(manager: Callable[[], AbstractContextManager[T]]) -> Callable[[], AbstractContextManager[T]]:
    """The first user enters `manager`, the last one leaves it, and all get the same value."""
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
