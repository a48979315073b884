"""Wrappers for the Service Control Manager (SCM) API. Failures are raised as `HostError`."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPVOID
from functools import cache, cached_property
from typing import Any

import pywintypes
import win32service

from autoops.errors import HostError
from autoops.host.windows import api
from autoops.host.windows.service_status import FailureAction, ScmState, ScmStatus

assert sys.platform == "win32"

_scm: Any = win32service
_connection_lock = threading.Lock()

START_ACCESS: int = _scm.SERVICE_START
STOP_ACCESS: int = _scm.SERVICE_STOP
CONFIGURE_ACCESS: int = _scm.SERVICE_CHANGE_CONFIG
_READ_ACCESS = (
    _scm.SERVICE_QUERY_STATUS | _scm.SERVICE_QUERY_CONFIG | _scm.SERVICE_ENUMERATE_DEPENDENTS
)

_ACCESS_DENIED = 5
_NO_SUCH_SERVICE = (123, 1060)  # ERROR_INVALID_NAME and ERROR_SERVICE_DOES_NOT_EXIST
_ALREADY_RUNNING, _NOT_ACTIVE = 1056, 1062
_TRIGGER_INFO, _TRIGGER_ACTION_START = 8, 1

_query_config = api.bind_function(
    "advapi32", "QueryServiceConfig2W", BOOL, HANDLE, DWORD, LPVOID, DWORD, LPVOID
)


class _Trigger(ctypes.Structure):
    _fields_ = (
        *(("type", DWORD), ("action", DWORD), ("subtype", LPVOID)),
        *(("item_count", DWORD), ("items", LPVOID)),
    )


class _TriggerInfo(ctypes.Structure):
    _fields_ = (("count", DWORD), ("triggers", ctypes.POINTER(_Trigger)), ("reserved", LPVOID))


class ScmService:
    def __init__(self, manager: object, handle: Any, name: str) -> None:
        self.handle, self._manager, self._requested_name = handle, manager, name

    @cached_property
    def name(self) -> str:
        """The key name, in the letter case that the SCM has stored."""
        with suppress(pywintypes.error):
            name = str(_scm.GetServiceKeyName(self._manager, self.display_name))
            if name.casefold() == self._requested_name.casefold():
                return name
        return self._requested_name

    @property
    def display_name(self) -> str:
        return str(self._config[8])

    @property
    def command_line(self) -> str:
        return str(self._config[3])

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(self._config[6] or ())

    @property
    def starts_at_boot(self) -> bool:
        return bool(self._config[1] <= _scm.SERVICE_AUTO_START)

    def query_status(self) -> ScmStatus:
        fields = _scm.QueryServiceStatusEx(self.handle)
        is_down = fields["CurrentState"] == ScmState.STOPPED
        return ScmStatus(
            ScmState(fields["CurrentState"]),
            0 if is_down else fields["ProcessId"],
            fields["Win32ExitCode"] & 0xFFFF_FFFF,
            fields["ServiceSpecificExitCode"],
            self._config[1] == _scm.SERVICE_DISABLED,
            is_down and self.has_start_trigger(),
        )

    def accepts_stop(self) -> bool:
        controls = _scm.QueryServiceStatusEx(self.handle)["ControlsAccepted"]
        return bool(controls & _scm.SERVICE_ACCEPT_STOP)

    def is_process_shared(self, pid: int) -> bool:
        """Return whether the process `pid` also hosts other services, or is a system process."""
        if not self._config[0] & _scm.SERVICE_WIN32_SHARE_PROCESS:
            return False
        is_system = _scm.QueryServiceStatusEx(self.handle)["ServiceFlags"]
        return bool(is_system) or list(list_running_services().values()).count(pid) > 1

    def has_start_trigger(self) -> bool:
        """Query the trigger configuration through ctypes, since pywin32 does not expose it."""
        required_size = DWORD()
        _query_config(int(self.handle), _TRIGGER_INFO, None, 0, ctypes.byref(required_size))
        buffer = ctypes.create_string_buffer(max(required_size.value, ctypes.sizeof(_TriggerInfo)))
        size_pointer = ctypes.byref(required_size)
        if not _query_config(int(self.handle), _TRIGGER_INFO, buffer, len(buffer), size_pointer):
            return False
        trigger_info = _TriggerInfo.from_buffer(buffer)
        return any(
            trigger_info.triggers[i].action == _TRIGGER_ACTION_START
            for i in range(trigger_info.count)
        )

    def get_failure_actions(self) -> set[int] | None:
        """Return the configured `FailureAction` values, or None if they cannot be read."""
        with suppress(pywintypes.error):
            policy = _scm.QueryServiceConfig2(self.handle, _scm.SERVICE_CONFIG_FAILURE_ACTIONS)
            actions = {action_type for action_type, _ in policy["Actions"] or ()}
            return actions - {FailureAction.NONE}
        return None

    def list_dependents(self) -> list[str]:
        """Return the running services that depend on this one, even indirectly, in stop order."""
        return [row[0] for row in _scm.EnumDependentServices(self.handle, _scm.SERVICE_ACTIVE)]

    def stop(self) -> None:
        """Request a stop without waiting. A service that has already stopped is not an error."""
        with _suppress_errors(_NOT_ACTIVE):
            _scm.ControlService(self.handle, _scm.SERVICE_CONTROL_STOP)

    def set_start_at_boot(self, is_enabled: bool) -> None:
        """Set the start type to automatic if `is_enabled`, and otherwise to manual."""
        start_type = _scm.SERVICE_AUTO_START if is_enabled else _scm.SERVICE_DEMAND_START
        no_change = _scm.SERVICE_NO_CHANGE
        _scm.ChangeServiceConfig(
            self.handle, no_change, start_type, no_change, None, None, False, None, None, None, None
        )

    @cached_property
    def _config(self) -> tuple[Any, ...]:
        """The fields of QUERY_SERVICE_CONFIG."""
        return tuple(_scm.QueryServiceConfig(self.handle))


@contextmanager
def open_service(
    name: str, access: int = 0, operation: str = "read"
) -> Iterator[ScmService | None]:
    """Yield None if the service does not exist. The handle is closed, as it blocks deletion."""
    with _open_manager(f"{operation} the service {name}") as manager:
        handle = None
        with _suppress_errors(*_NO_SUCH_SERVICE):
            handle = _scm.OpenService(manager, name, _READ_ACCESS | access)
        try:
            yield ScmService(manager, handle, name) if handle else None
        finally:
            if handle:
                handle.Close()


@contextmanager
def require_service(name: str, access: int = 0, operation: str = "read") -> Iterator[ScmService]:
    with open_service(name, access, operation) as service:
        if not service:
            raise HostError(f"cannot {operation} {name}: there is no such service")
        yield service


def start_service(name: str) -> None:
    """Request a start, or a resume if the service is paused, without waiting.

    The right to resume is requested separately: some services grant only the right to start.
    """
    with (
        require_service(name, START_ACCESS, "start") as service,
        _suppress_errors(_ALREADY_RUNNING),
    ):
        if service.query_status().state is not ScmState.PAUSED:
            _scm.StartService(service.handle, None)
            return
        with require_service(name, _scm.SERVICE_PAUSE_CONTINUE, "resume") as paused_service:
            _scm.ControlService(paused_service.handle, _scm.SERVICE_CONTROL_CONTINUE)


def resolve_display_name(display_name: str) -> str:
    """Return the key name of the service with `display_name`, or "" if there is none."""
    with _open_manager("look up a service") as manager, suppress(pywintypes.error):
        return str(_scm.GetServiceKeyName(manager, display_name))
    return ""


def list_running_services() -> dict[str, int]:
    """Return the pid of each active service, by name."""
    with _open_manager("list the services", _scm.SC_MANAGER_ENUMERATE_SERVICE) as manager:
        rows = _scm.EnumServicesStatusEx(manager, _scm.SERVICE_WIN32, _scm.SERVICE_ACTIVE)
    return {row["ServiceName"]: row["ProcessId"] for row in rows}


@cache
def _get_connection(access: int) -> object:
    """Return a cached handle.

    The SCM runs as long as Windows, and any thread may use the handle.
    """
    return _scm.OpenSCManager(None, None, _scm.SC_MANAGER_CONNECT | access)


@contextmanager
def _open_manager(operation: str, access: int = 0) -> Iterator[object]:
    try:
        with _connection_lock:
            manager = _get_connection(access)
        yield manager
    except pywintypes.error as error:
        hint = "; run autoops as administrator" if error.winerror == _ACCESS_DENIED else ""
        reason = f"{error.strerror.rstrip('.')} (error {error.winerror})"
        raise HostError(f"cannot {operation}: {reason}{hint}") from None


@contextmanager
def _suppress_errors(*error_codes: int) -> Iterator[None]:
    try:
        yield
    except pywintypes.error as error:
        if error.winerror not in error_codes:
            raise
