"""Waits for a state that the operating system sends no event for."""

import time
from collections.abc import Callable


def wait_until[T](condition: Callable[[], T], timeout_s: float, interval_s: float = 0.02) -> T:
    """Return the first true result of `condition`, or its last result after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(interval_s)
    return value
