"""Stops or restarts a service with its dependents, for which the SCM has no single call.

A restart runs in a separate process, so that it completes even if autoops exits. A named event for
each service shows that the restart is in progress. The events are set when all services have
stopped, and are destroyed when that process exits.
"""

import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import psutil
import pywintypes
import win32event
import win32security

from autoops.errors import HostError, format_error
from autoops.host import commands
from autoops.host.polling import wait_until
from autoops.host.types.services import ServicePhase
from autoops.host.windows import acls, process_tree, scm
from autoops.host.windows.service_status import (
    FailureAction,
    ScmState,
    get_builtin_protection_reason,
)
from autoops.units import MINUTE, Duration

assert sys.platform == "win32"

_STOP_TIMEOUT_S = 10 * MINUTE
_KILL_TIMEOUT_S = 30.0
_SYNCHRONIZE_AND_READ_CONTROL = 0x12_0000
_STOPPED_STATES = (ScmState.STOPPED,)


def restart_service(name: str, timeout_s: float, kill_after_s: float | None) -> None:
    """Restart the service, and wait at most `timeout_s` for the start to be requested."""
    names = _get_stop_order(name, scm.START_ACCESS | scm.STOP_ACCESS, "restart")
    restart_events = list(filter(None, map(_create_restart_event, names)))
    handles = [int(restart_event) for restart_event in restart_events]
    arguments = ("" if kill_after_s is None else str(float(kill_after_s)), *names)
    startup_info = subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles})
    options: dict[str, Any] = {
        "env": commands.build_base_environment(),
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
        "stderr": subprocess.PIPE,
        "startupinfo": startup_info,
    }
    argv, flags = commands.build_module_command(__name__, *arguments), subprocess.CREATE_NO_WINDOW
    try:
        child = subprocess.Popen(
            argv, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options
        )
    except PermissionError:  # our own job forbids breakaway
        child = subprocess.Popen(argv, creationflags=flags, **options)
    restart_events.clear()
    with suppress(subprocess.TimeoutExpired):
        _, stderr = child.communicate(timeout=timeout_s)
        if child.returncode:
            raise HostError(
                commands.CommandResult(child.returncode, "", stderr.decode()).error_summary
            )


def stop_service(name: str, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    for service_name in _get_stop_order(name, scm.STOP_ACCESS, "stop"):
        _request_stop(service_name)
        if not wait_for_state(service_name, _STOPPED_STATES, deadline - time.monotonic()):
            return


def get_restart_phase(name: str) -> ServicePhase | None:
    """Return STOPPING or STARTING during a restart, and otherwise None.

    Any user can create an event with this name, so the owner of the event must be trusted.
    """
    with suppress(pywintypes.error):
        restart_event = win32event.OpenEvent(
            _SYNCHRONIZE_AND_READ_CONTROL, False, _get_event_name(name)
        )
        descriptor = win32security.GetSecurityInfo(
            restart_event, win32security.SE_KERNEL_OBJECT, win32security.OWNER_SECURITY_INFORMATION
        )
        if acls.is_trusted(acls.FileSecurity(descriptor).owner):
            is_set = win32event.WaitForSingleObject(restart_event, 0) == win32event.WAIT_OBJECT_0
            return ServicePhase.STARTING if is_set else ServicePhase.STOPPING
    return None


def wait_for_state(name: str, expected_states: Sequence[ScmState], timeout_s: float) -> bool:
    """Return whether the service reaches one of `expected_states` within `timeout_s`."""
    with scm.require_service(name) as service:
        return wait_until(lambda: service.query_status().state in expected_states, timeout_s)


def _get_stop_order(name: str, access: int, operation: str) -> list[str]:
    """Return the dependents and then `name`. Raise `HostError` if one must not be stopped."""
    with scm.require_service(name, access, operation) as service:
        dependents = service.list_dependents()
    for dependent in dependents:
        if reason := get_builtin_protection_reason([dependent]):
            raise HostError(
                f"cannot {operation} {name}: {dependent} depends on it, and is protected,"
                f" since {reason}"
            )
        with scm.require_service(dependent, access, operation):
            pass
    return [*dependents, name]


def _get_event_name(name: str) -> str:
    return f"Global\\autoops-restarting-{name.casefold()}"


def _create_restart_event(name: str) -> Any:
    """Return None if the event name is taken. Any user can do that, so it is not an error."""
    attributes = pywintypes.SECURITY_ATTRIBUTES()
    attributes.bInheritHandle = True
    read_ace = f"(A;;{_SYNCHRONIZE_AND_READ_CONTROL:#x};;;AU)"
    attributes.SECURITY_DESCRIPTOR = acls.parse_sddl(acls.build_private_sddl(read_ace))
    with suppress(pywintypes.error):
        return win32event.CreateEvent(attributes, True, False, _get_event_name(name))
    return None


def _run_restart(kill_after_s: float | None, names: Sequence[str]) -> None:
    """Stop `names` in order, and then request the start of each, even after an error."""
    failures: list[HostError] = []
    try:
        for name in names:
            _stop_and_wait(name, kill_after_s if name == names[-1] else None)
    except HostError as error:
        failures.append(error)
    for name in names:
        with suppress(pywintypes.error):
            restart_event = win32event.OpenEvent(
                win32event.EVENT_MODIFY_STATE, False, _get_event_name(name)
            )
            win32event.SetEvent(restart_event)
    for name in reversed(names):  # the SCM makes a dependent wait for its dependencies
        try:
            scm.start_service(name)
        except HostError as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _stop_and_wait(name: str, kill_after_s: float | None) -> None:
    if kill_after_s is None:
        _request_stop(name)
        if not wait_for_state(name, _STOPPED_STATES, _STOP_TIMEOUT_S):
            raise HostError(f"{name} did not stop in {Duration(_STOP_TIMEOUT_S)}")
        return
    # Read the pid first: the SCM may not report it for a service that is stopping.
    with scm.require_service(name) as service:
        pid = service.query_status().pid
        processes = process_tree.list_descendants(pid)
        refusal_reason = _get_kill_refusal_reason(service, pid)
    # The request blocks for 30 s if the service does not respond.
    threading.Thread(target=_try_request_stop, args=(name,), daemon=True).start()
    if not wait_for_state(name, _STOPPED_STATES, kill_after_s):
        if refusal_reason:
            raise HostError(f"{name} did not stop, and was not killed: {refusal_reason}")
        _kill_processes(name, processes)
        wait_for_state(name, _STOPPED_STATES, _KILL_TIMEOUT_S)


def _request_stop(name: str) -> None:
    with scm.require_service(name, scm.STOP_ACCESS, "stop") as service:
        if service.query_status().state not in (ScmState.STOPPED, ScmState.STOP_PENDING):
            service.stop()


def _try_request_stop(name: str) -> None:
    with suppress(HostError):
        _request_stop(name)


def _get_kill_refusal_reason(service: scm.ScmService, pid: int) -> str:
    if service.is_process_shared(pid):
        return "its process also hosts other services"
    if FailureAction.REBOOT in (service.get_failure_actions() or ()):
        return "its recovery action would reboot the machine"
    return ""


def _kill_processes(name: str, processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
        except psutil.AccessDenied:
            raise HostError(f"no permission to kill process {process.pid} of {name}") from None


if __name__ == "__main__":
    try:
        _run_restart(float(sys.argv[1]) if sys.argv[1] else None, sys.argv[2:])
    except HostError as _error:
        sys.exit(format_error(_error))
