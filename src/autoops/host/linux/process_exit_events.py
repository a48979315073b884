"""Detects process exits through pidfds."""

import os
import select
import sys
import threading
from collections.abc import Callable

from autoops.host.linux import abi, descriptors
from autoops.host.process_identity import ProcessIdentity

assert sys.platform == "linux"


class ProcessExitWatcher:
    """Runs the exit callbacks in its own thread."""

    def __init__(self) -> None:
        self._poller = select.epoll()
        self._close_event = os.eventfd(0)
        self._poller.register(self._close_event, select.EPOLLIN)
        self._callbacks: dict[int, Callable[[], object]] = {}
        self._thread = threading.Thread(target=self._listen, name="exits", daemon=True)
        self._thread.start()

    def watch(self, process: ProcessIdentity, on_exit: Callable[[], object]) -> bool:
        """Call `on_exit` when `process` exits.

        Return False if the caller must poll: the process has exited, or no pidfd is available.
        """
        try:
            descriptor = abi.open_pidfd(process.pid)
        except OSError:
            return False
        # Test `is_alive` after the open, because the pid may have been reused.
        if descriptors.is_reserved(descriptor) or not process.is_alive():
            os.close(descriptor)
            return False
        self._callbacks[descriptor] = on_exit
        self._poller.register(descriptor, select.EPOLLIN)
        return True

    def close(self) -> None:
        os.eventfd_write(self._close_event, 1)
        self._thread.join()
        self._poller.close()
        for descriptor in (self._close_event, *self._callbacks):
            os.close(descriptor)

    def _listen(self) -> None:
        while self._close_event not in (ready_descriptors := dict(self._poller.poll())):
            for descriptor in ready_descriptors:
                on_exit = self._callbacks.pop(descriptor)
                self._poller.unregister(descriptor)  # a forked child may hold a copy of it
                os.close(descriptor)
                on_exit()
