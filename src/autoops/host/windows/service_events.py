"""Receives service state changes from the Service Control Manager."""

import ctypes
import sys
import threading
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from ctypes.wintypes import DWORD, HANDLE, LPVOID

import win32api
import win32event

from autoops.errors import HostError
from autoops.host.windows import api, scm

assert sys.platform == "win32"

_NOTIFY_VERSION = 2  # SERVICE_NOTIFY_STATUS_CHANGE
_ALL_STATES, _DELETE_PENDING = 0x7F, 0x200
_RETRY_INTERVAL_MS = 5000

_Callback = ctypes.WINFUNCTYPE(None, LPVOID)
_notify_status_change = api.bind_function(
    "advapi32", "NotifyServiceStatusChangeW", DWORD, HANDLE, DWORD, LPVOID
)


class _NotifyRequest(ctypes.Structure):
    """SERVICE_NOTIFY_2W."""

    _fields_ = (
        ("version", DWORD),
        ("callback", _Callback),
        ("context", LPVOID),
        ("result", DWORD),
        ("service_type", DWORD),
        ("state", DWORD),
        ("rest_of_status", DWORD * 7),
        ("triggered", DWORD),
        ("names", LPVOID),
    )


class _Subscription:
    """A notification request. Windows writes to it and runs its callback until it is closed."""

    def __init__(self, name: str) -> None:
        self.is_signaled = False
        self._request = _NotifyRequest(_NOTIFY_VERSION, _Callback(self._handle_notification))
        self._exit_stack = ExitStack()
        self._handle = self._exit_stack.enter_context(scm.require_service(name)).handle

    def renew(self) -> bool:
        """Request the next notification.

        Return False if the service is being deleted, which our open handle would block.
        """
        self.is_signaled, request = False, self._request
        if request.result or request.triggered & _DELETE_PENDING:
            return False
        # Exclude the last known state, so that only a change since then is reported at once.
        states = _ALL_STATES & ~(1 << request.state >> 1)
        return not _notify_status_change(
            int(self._handle), states | _DELETE_PENDING, ctypes.byref(request)
        )

    def close(self) -> None:
        self._exit_stack.close()
        win32api.SleepEx(0, True)  # a call that is already queued still needs the request

    def _handle_notification(self, _: int) -> None:
        self.is_signaled = True  # only set a flag: a callback must not call the SCM


class ServiceWatcher:
    """Calls `on_change` from its own thread with a changed service's name, or None for all."""

    def __init__(self, names: Collection[str], on_change: Callable[[str | None], None]) -> None:
        self.is_subscribed = False
        """While this is False, changes are not reported and the caller must poll."""
        self._names, self._on_change = set(names), on_change
        self._close_event = win32event.CreateEvent(None, True, False, None)
        self._subscriptions: dict[str, _Subscription] = {}
        threading.Thread(target=self._listen, name="scm", daemon=True).start()

    def close(self) -> None:
        win32event.SetEvent(self._close_event)

    def _listen(self) -> None:
        while True:
            self._renew_subscriptions()
            is_complete = self._names == self._subscriptions.keys()
            if is_complete != self.is_subscribed:
                self.is_subscribed = is_complete
                self._on_change(None)
            timeout_ms = win32event.INFINITE if is_complete else _RETRY_INTERVAL_MS
            if any(subscription.is_signaled for subscription in self._subscriptions.values()):
                timeout_ms = 0  # any call to the SCM may have delivered a notification
            wait_result = win32event.WaitForSingleObjectEx(self._close_event, timeout_ms, True)
            if wait_result == win32event.WAIT_OBJECT_0:
                break
        for subscription in self._subscriptions.values():
            subscription.close()

    def _renew_subscriptions(self) -> None:
        for name in self._names:
            if name not in self._subscriptions:
                with suppress(HostError):
                    self._subscriptions[name] = _Subscription(name)
                    self._renew_or_remove(name)
            elif self._subscriptions[name].is_signaled:
                self._renew_or_remove(name)
                self._on_change(name)

    def _renew_or_remove(self, name: str) -> None:
        if not self._subscriptions[name].renew():
            self._subscriptions.pop(name).close()
