"""Reads and controls the services of the Service Control Manager (SCM)."""

import sys
import time
from collections.abc import Collection
from contextlib import suppress
from ctypes.wintypes import INT
from dataclasses import dataclass

import psutil

from autoops.errors import HostError
from autoops.host.types.services import ServicePhase, ServiceState
from autoops.host.windows import (
    api,
    clock,
    event_records,
    packages,
    process_tree,
    scm,
    service_jobs,
)
from autoops.host.windows.event_channels import EventLogChannel
from autoops.host.windows.service_events import ServiceWatcher as ServiceWatcher
from autoops.host.windows.service_status import (
    MAX_RECOVERY_DELAY_S,
    SCM_LATENCY_S,
    FailureAction,
    ScmState,
    get_builtin_protection_reason,
    get_phase,
    is_restart_pending,
)

assert sys.platform == "win32"


_MAX_BOOT_DURATION_S = 300  # a delayed start comes two minutes after the others
_SM_SHUTTINGDOWN = 0x2000


@dataclass
class _RunHistory:
    """The latest run of a service. The SCM discards this data when the run ends."""

    run_id: str = ""
    started_at: float = 0.0
    crash_uptime_s: float | None = None
    """The uptime at which that run was first found to have crashed."""
    is_recovery_pending: bool = False
    auto_restart_count: int = 0


_histories: dict[str, _RunHistory] = {}


class ServiceManager:
    """A client for the SCM. It keeps no service handle open between calls."""

    def get_state(self, name: str) -> ServiceState:
        # Read this first, or a whole restart could complete between the two reads.
        restart_phase = service_jobs.get_restart_phase(name)
        with scm.open_service(name) as service:
            if service:
                return _build_state(service, restart_phase)
        if key_name := scm.resolve_display_name(name):
            return ServiceState(
                ServicePhase.MISSING, cause=f'is a display name: write "{key_name}"'
            )
        return ServiceState(ServicePhase.MISSING, cause="is not a known Windows service")

    def list_pids(self, state: ServiceState) -> list[int]:
        return [process.pid for process in process_tree.list_descendants(state.pid)]

    def owns_process(self, name: str, pid: int) -> bool:
        return pid in self.list_pids(self.get_state(name))

    def describe_last_exit(self, state: ServiceState) -> str:
        """Return "": the SCM discards the exit code at the next start."""
        del state
        return ""

    def start(self, name: str, timeout_s: float) -> None:
        """Start the service. Like `stop` and `restart`, wait at most `timeout_s` for it."""
        _record_start_attempt(name)
        scm.start_service(name)
        service_jobs.wait_for_state(name, (ScmState.RUNNING, ScmState.STOPPED), timeout_s)

    def stop(self, name: str, timeout_s: float) -> None:
        """Stop the running dependents of the service, and then the service."""
        service_jobs.stop_service(name, timeout_s)

    def restart(self, name: str, timeout_s: float, *, kill_after_s: float | None = None) -> None:
        """Restart the service and its running dependents."""
        with scm.require_service(name) as service:
            is_down = service.query_status().state is ScmState.STOPPED
        if is_down:
            self.start(name, timeout_s)
            return
        deadline = time.monotonic() + timeout_s + (kill_after_s or 0)
        _record_start_attempt(name)
        service_jobs.restart_service(name, deadline - time.monotonic(), kill_after_s)
        service_jobs.wait_for_state(
            name, (ScmState.RUNNING, ScmState.STOPPED), deadline - time.monotonic()
        )

    def is_enabled(self, name: str) -> bool:
        with scm.require_service(name) as service:
            return service.starts_at_boot

    def enable(self, name: str) -> None:
        with scm.require_service(name, scm.CONFIGURE_ACCESS, "enable") as service:
            service.set_start_at_boot(True)

    def disable(self, name: str) -> None:
        """Set the start type to manual. The type "disabled" would forbid a manual start too."""
        with scm.require_service(name, scm.CONFIGURE_ACCESS, "disable") as service:
            service.set_start_at_boot(False)

    def is_booting(self) -> bool:
        return clock.get_uptime_s() < _MAX_BOOT_DURATION_S

    def is_upgrading(self, name: str) -> bool:
        """Return whether Windows Installer is at work. It does not expose on which product."""
        del name
        return packages.is_package_manager_running()

    def close(self) -> None:
        pass


def is_shutting_down() -> bool:
    return bool(api.bind_function("user32", "GetSystemMetrics", INT, INT)(_SM_SHUTTINGDOWN))


def get_protection_reason(names: Collection[str]) -> str:
    """Return why the service with these `names` must never be stopped or restarted, or ""."""
    if reason := get_builtin_protection_reason(names):
        return reason
    for name in names:
        with suppress(HostError, psutil.Error), scm.require_service(name) as service:
            pid, own_process = service.query_status().pid, psutil.Process()
            if pid and pid in (process.pid for process in (own_process, *own_process.parents())):
                return "autoops runs inside it"
    return ""


def is_same_service(first_name: str, second_name: str) -> bool:
    return first_name.casefold() == second_name.casefold()


def _build_state(service: scm.ScmService, restart_phase: ServicePhase | None) -> ServiceState:
    status, run_id = service.query_status(), ""
    phase, cause = get_phase(status)
    history = _histories.setdefault(service.name.casefold(), _RunHistory())
    if started_at := _get_start_time(status.pid):
        run_id = f"{status.pid}:{started_at:.6f}"
        if run_id != history.run_id:
            history.auto_restart_count += history.is_recovery_pending
            history.run_id, history.started_at, history.crash_uptime_s = run_id, started_at, None
    if restart_phase is ServicePhase.STOPPING or (
        restart_phase and status.state is ScmState.STOPPED
    ):
        phase, cause = restart_phase, ""
    elif phase is ServicePhase.CRASHED and _will_recover(service, history):
        phase = ServicePhase.RECOVERING
    history.is_recovery_pending = phase is ServicePhase.RECOVERING
    return ServiceState(
        phase,
        (service.name,),
        # A shared process must not be measured or killed on behalf of one service.
        pid=status.pid if run_id and not service.is_process_shared(status.pid) else None,
        run_id=run_id,
        started_at=started_at or history.started_at,
        loaded_at=started_at or history.started_at,
        cause=cause,
        auto_restart_count=history.auto_restart_count,
    )


def _will_recover(service: scm.ScmService, history: _RunHistory) -> bool:
    if FailureAction.RESTART not in (service.get_failure_actions() or ()):
        return False
    if history.run_id:
        history.crash_uptime_s = history.crash_uptime_s or clock.get_uptime_s()
        if clock.get_uptime_s() - history.crash_uptime_s < SCM_LATENCY_S:
            return True  # the SCM may not have logged its decision yet
    now = time.time()
    with suppress(HostError):
        events = event_records.read_latest_records(
            EventLogChannel("System"), now - MAX_RECOVERY_DELAY_S - SCM_LATENCY_S
        )
        return is_restart_pending(service.display_name, (record for _, record in events), now)
    return False


def _record_start_attempt(name: str) -> None:
    """Record when the configuration is read, since a failed start leaves no process start time."""
    _histories.setdefault(name.casefold(), _RunHistory()).started_at = time.time()


def _get_start_time(pid: int) -> float:
    with suppress(psutil.Error):
        if pid:
            return psutil.Process(pid).create_time()
    return 0.0
