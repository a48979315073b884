"""Aligns the wake-ups of threads, because waking an idle core costs more than an idle check run."""

import time


def align_timeout(timeout_s: float) -> float:
    """Shorten a `timeout_s` of whole seconds, so that all timeouts of that length end together."""
    if timeout_s < 1 or timeout_s % 1:
        return max(0.0, timeout_s)
    return timeout_s - time.monotonic() % timeout_s
