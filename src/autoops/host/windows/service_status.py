"""Interprets the status codes of the Service Control Manager. It makes no Windows call."""

from collections.abc import Collection, Iterable
from enum import IntEnum

from autoops.host.types.services import ServicePhase
from autoops.host.windows.event_records import EventRecord
from autoops.model import FrozenStruct

SCM_PROVIDER = "Service Control Manager"
"""The SCM's event provider name, which is the same in every language."""
SCM_LATENCY_S = 3.0
"""The time that the SCM may take to log a failure, or to act after its recovery delay."""
MAX_RECOVERY_DELAY_S = 60.0
"""autoops does not wait for a later SCM restart, which then finds the service running."""

_PROTECTED_NAMES_BY_REASON = {
    "it provides login access": "termservice sshd winrm sessionenv umrdpservice profsvc",
    "it provides the network connection": (
        "dhcp dnscache nsi netprofm nlasvc wlansvc wcmsvc lanmanworkstation netlogon"
    ),
    "it is a security or update service": (
        "windefend wdnissvc mdcoresvc sense wscsvc securityhealthservice mpssvc bfe"
        " wuauserv usosvc waasmedicsvc trustedinstaller cryptsvc"
    ),
    "the operating system depends on it": (
        "rpcss rpceptmapper dcomlaunch eventlog eventsystem lsm samss keyiso ntds kdc plugplay"
        " power gpsvc winmgmt brokerinfrastructure systemeventsbroker coremessagingregistrar"
    ),
    "it starts autoops itself": "schedule",
}
_SERVICE_SPECIFIC_ERROR, _PROCESS_ABORTED, _NEVER_STARTED = 1066, 1067, 1077
_FAILED_WITH_ACTION_EVENT_ID, _FAILED_WITHOUT_ACTION_EVENT_ID = "7031", "7034"


class ScmState(IntEnum):
    STOPPED = 1
    START_PENDING = 2
    STOP_PENDING = 3
    RUNNING = 4
    CONTINUE_PENDING = 5
    PAUSE_PENDING = 6
    PAUSED = 7


class FailureAction(IntEnum):
    """SC_ACTION_TYPE: what the SCM does when a service fails."""

    NONE = 0
    RESTART = 1
    REBOOT = 2
    RUN_COMMAND = 3


class ScmStatus(FrozenStruct, frozen=True):
    state: ScmState
    pid: int = 0
    exit_code: int = 0
    service_exit_code: int = 0
    is_disabled: bool = False
    has_start_trigger: bool = False
    """Windows starts the service on demand."""


_PHASES = {
    ScmState.RUNNING: (ServicePhase.RUNNING, ""),
    ScmState.START_PENDING: (ServicePhase.STARTING, ""),
    ScmState.CONTINUE_PENDING: (ServicePhase.STARTING, ""),
    ScmState.STOP_PENDING: (ServicePhase.STOPPING, ""),
    ScmState.PAUSE_PENDING: (ServicePhase.STOPPING, ""),
    ScmState.PAUSED: (ServicePhase.STOPPED, "is paused"),
}


def get_phase(status: ScmStatus) -> tuple[ServicePhase, str]:
    """Return the phase and its cause.

    The SCM does not record whether a stop was requested, so the exit code decides.
    """
    if status.state in _PHASES:
        return _PHASES[status.state]
    if status.is_disabled:
        return ServicePhase.MASKED, "is disabled"
    if status.exit_code == _PROCESS_ABORTED:
        return ServicePhase.CRASHED, "ended unexpectedly"
    if status.exit_code == _SERVICE_SPECIFIC_ERROR:
        return ServicePhase.CRASHED, f"stopped with its own error {status.service_exit_code}"
    if status.exit_code not in (0, _NEVER_STARTED):
        return ServicePhase.CRASHED, f"stopped with Windows error {status.exit_code}"
    if status.has_start_trigger:
        return ServicePhase.IDLE, ""
    return ServicePhase.STOPPED, "is not running" if status.exit_code else "was stopped"


def is_restart_pending(
    display_name: str, records_newest_first: Iterable[EventRecord], now: float
) -> bool:
    """Return whether the SCM is about to restart a service, which only the Event Log shows.

    The values of event 7031 are the service, the failure count, the delay in ms and the action.
    """
    for record in records_newest_first:
        if record.provider != SCM_PROVIDER or record.values[:1] != (display_name,):
            continue
        if record.id == _FAILED_WITHOUT_ACTION_EVENT_ID:
            return False
        if record.id == _FAILED_WITH_ACTION_EVENT_ID:
            match record.values[2:4]:
                case (delay_ms, action) if delay_ms.isdecimal() and action.isdecimal():
                    delay_s = int(delay_ms) / 1000
                    is_restart_within_limit = (
                        int(action) == FailureAction.RESTART and delay_s <= MAX_RECOVERY_DELAY_S
                    )
                    return (
                        is_restart_within_limit
                        and -SCM_LATENCY_S < now - record.time < delay_s + SCM_LATENCY_S
                    )
            return False
    return False


def is_service_event(names: Collection[str], record: EventRecord) -> bool:
    """Return whether a service with these `names` logged `record`, or is its subject.

    The service is not always the first value: timeouts have it second, a failed recovery third.
    """
    record_names = record.values if record.provider == SCM_PROVIDER else (record.provider,)
    return not {name.casefold() for name in names}.isdisjoint(map(str.casefold, record_names))


def get_builtin_protection_reason(names: Iterable[str]) -> str:
    """Return why a built-in Windows service is protected, or "" for any other service."""
    folded_names = {name.casefold() for name in names}
    for reason, protected_names in _PROTECTED_NAMES_BY_REASON.items():
        if folded_names & set(protected_names.split()):
            return reason
    return ""
