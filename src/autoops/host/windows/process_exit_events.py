"""Detects process exits through process handles."""

import sys
import threading
from collections.abc import Callable
from typing import Any

import win32event

from autoops.host.process_identity import ProcessIdentity
from autoops.host.windows import api

assert sys.platform == "win32"


class ProcessExitWatcher:
    """Waits in one thread for each process, since one wait accepts only 64 handles."""

    def __init__(self) -> None:
        self._close_event = win32event.CreateEvent(None, True, False, None)

    def watch(self, process: ProcessIdentity, on_exit: Callable[[], object]) -> bool:
        """Call `on_exit` when `process` exits.

        Return False if the caller must poll: the process has exited, or cannot be opened.
        """
        try:
            handle = api.open_process(process.pid, win32event.SYNCHRONIZE)
        except OSError:
            return False
        if not process.is_alive():  # tested after the open, because the pid may have been reused
            api.close_handle(handle)
            return False
        threading.Thread(target=self._wait_for_exit, args=(handle, on_exit), daemon=True).start()
        return True

    def close(self) -> None:
        win32event.SetEvent(self._close_event)

    def _wait_for_exit(self, handle: int, on_exit: Callable[[], object]) -> None:
        handles: list[Any] = [self._close_event, handle]
        with api.closing_handle(handle):
            has_exited = win32event.WaitForMultipleObjects(handles, False, win32event.INFINITE)
        if has_exited:
            on_exit()
