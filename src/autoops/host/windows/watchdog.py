"""Terminates the daemon when its loop hangs, so that its task restarts it.

The Task Scheduler has no watchdog. faulthandler's thread does not need the GIL, so it also works
while a call that holds the GIL is stuck, as pywin32's calls to the SCM can be.
"""

import faulthandler
import math
import os
import time
from contextlib import suppress
from pathlib import Path

_TIMEOUT_S = 120.0


class Watchdog:
    def __init__(self) -> None:
        self._descriptor, self._timeout_s, self._renew_at = -1, 0.0, math.inf

    def enable(self, traceback_path: Path, timeout_s: float = _TIMEOUT_S) -> str:
        """Start the timeout at the next `reset_timer`.

        Return the traceback that the previous run left in `traceback_path`, if that run hung.
        """
        self._timeout_s, self._renew_at = timeout_s, 0.0
        try:
            self._descriptor = os.open(
                traceback_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
            )
            previous_traceback = traceback_path.read_text(encoding="ascii", errors="replace")
            os.ftruncate(self._descriptor, 0)
        except OSError:  # the watchdog must also work on a full disk
            self._descriptor, previous_traceback = os.open(os.devnull, os.O_WRONLY), ""
        return previous_traceback

    def reset_timer(self) -> None:
        """Restart the timeout, if enabled. That starts a thread, so most calls are skipped."""
        if (now := time.monotonic()) >= self._renew_at:
            with suppress(RuntimeError, MemoryError):  # no thread can start; the next call retries
                faulthandler.dump_traceback_later(self._timeout_s, exit=True, file=self._descriptor)
                self._renew_at = now + self._timeout_s / 12


WATCHDOG = Watchdog()
"""The only instance, since faulthandler has one timer for each process."""
