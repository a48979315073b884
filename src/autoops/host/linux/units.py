"""Reads the properties of a systemd unit, and converts them to a `ServiceState`."""

import os
import signal
import sys
import time
from collections import deque
from itertools import product
from typing import Any, NamedTuple

from msgspec.structs import replace

from autoops.host.linux.bus import SERVICE_INTERFACE, UNIT_INTERFACE, SystemdBus
from autoops.host.types.services import ServicePhase, ServiceState

assert sys.platform == "linux"

type UnitProperties = dict[str, Any]

PROCESS_EXIT_MATCH = "MESSAGE_ID=98e322203f7a4ed290d09fe03c09fe15"  # from sd-messages.h
SIGTERM_EXIT_CODE = 128 + signal.SIGTERM
RESULT_DESCRIPTIONS = {
    "timeout": "timed out",
    "watchdog": "missed its systemd watchdog",
    "oom-kill": "was killed for lack of memory",
}
"""The values of a unit's `Result` that explain a failure better than the exit code does."""

_STATE_CHANGE_PROPERTY = (UNIT_INTERFACE, "StateChangeTimestampMonotonic")
_CHANGE_MARKERS = (_STATE_CHANGE_PROPERTY, (UNIT_INTERFACE, "Job"), (UNIT_INTERFACE, "LoadState"))
_SNAPSHOT_LIFETIME_S = 0.05
_BASE_PROPERTIES = (
    *product([UNIT_INTERFACE], ("Id", "Names", "LoadState", "ActiveState", "SubState", "Job")),
    *product([UNIT_INTERFACE], ("InactiveExitTimestamp", "ActiveExitTimestamp", "TriggeredBy")),
    *product([SERVICE_INTERFACE], ("Type", "MainPID", "NRestarts", "ControlGroup", "ExecReload")),
)
_DOWN_PROPERTIES = (
    (UNIT_INTERFACE, "ActiveEnterTimestamp"),
    *product([SERVICE_INTERFACE], ("Result", "Restart", "RemainAfterExit", "RuntimeMaxUSec")),
    *product([SERVICE_INTERFACE], ("ExecMainCode", "ExecMainStatus", "ExecMainExitTimestamp")),
)
_EXITED_PROPERTIES = tuple(
    (UNIT_INTERFACE, name)
    for name in ("ConsistsOf", "Wants", "Requires", "ActiveEnterTimestamp", "StateChangeTimestamp")
)
_PHASES_BY_SEVERITY = (
    ServicePhase.IDLE,
    ServicePhase.RUNNING,
    ServicePhase.STARTING,
    ServicePhase.STOPPING,
    ServicePhase.RECOVERING,
    ServicePhase.MISSING,
    ServicePhase.MASKED,
    ServicePhase.STOPPED,
    ServicePhase.CRASHED,
)
_SECOND_US = 1_000_000
_INFINITY_US = 2**64 - 1
_EXTERNAL_SIGNALS = (-signal.SIGKILL, -signal.SIGTERM)


class _StateSnapshot(NamedTuple):
    path: str
    expires_at: float
    markers: list[Any]
    """The values of `_CHANGE_MARKERS`."""
    state: ServiceState


_crash_snapshots: deque[_StateSnapshot] = deque(maxlen=8)


def read_state(bus: SystemdBus, path: str) -> ServiceState:
    """Return the current state of the unit.

    The guard reads a crashed unit right after the check has read it. If `_CHANGE_MARKERS` show no
    change since then, the other twenty properties are not read again.
    """
    for snapshot in list(_crash_snapshots):
        is_recent = snapshot.path == path and time.monotonic() < snapshot.expires_at
        if is_recent and bus.read_properties(path, _CHANGE_MARKERS) == snapshot.markers:
            return snapshot.state
    return _read_all_properties(bus, path)


def _read_all_properties(bus: SystemdBus, path: str) -> ServiceState:
    """Return a consistent state. Properties are read one by one, so retry if the unit changed."""
    for _ in range(5):
        changed_us, *values, last_changed_us = bus.read_properties(
            path, (_STATE_CHANGE_PROPERTY, *_BASE_PROPERTIES, _STATE_CHANGE_PROPERTY)
        )
        unit = {name: value for (_, name), value in zip(_BASE_PROPERTIES, values, strict=True)}
        extra_properties = (
            _DOWN_PROPERTIES if _is_down(unit) else _EXITED_PROPERTIES if _has_exited(unit) else ()
        )
        if changed_us == last_changed_us and extra_properties:
            *values, last_changed_us = bus.read_properties(
                path, (*extra_properties, _STATE_CHANGE_PROPERTY)
            )
            unit |= {name: value for (_, name), value in zip(extra_properties, values, strict=True)}
            unit["Triggered"] = any(_is_active(bus, name) for name in unit["TriggeredBy"])
        if changed_us == last_changed_us:
            if member_state := _read_worst_member(bus, unit):
                return member_state
            if (state := build_service_state(unit)).phase is ServicePhase.CRASHED:
                markers = [changed_us, unit["Job"], unit["LoadState"]]
                expires_at = time.monotonic() + _SNAPSHOT_LIFETIME_S
                _crash_snapshots.append(_StateSnapshot(path, expires_at, markers, state))
            return state
    return ServiceState(ServicePhase.STARTING, (unit["Id"], *unit["Names"]))


def list_members(bus: SystemdBus, path: str) -> list[str]:
    """Return the services that a unit only groups, as Debian's `postgresql` groups its clusters."""
    service_type, member_names = bus.read_properties(
        path, [(SERVICE_INTERFACE, "Type"), (UNIT_INTERFACE, "ConsistsOf")]
    )
    return (
        sorted(name for name in member_names if name.endswith(".service"))
        if service_type == "oneshot"
        else []
    )


def _read_worst_member(bus: SystemdBus, unit: UnitProperties) -> ServiceState | None:
    """Return the state of the least healthy member of a group, or None for any other unit.

    A member that the group does not start is ignored while it is stopped.
    """
    if not _has_exited(unit) or unit["Type"] != "oneshot":
        return None
    names = sorted(name for name in unit["ConsistsOf"] if name.endswith(".service"))
    states = [
        state
        for name in names
        if (state := read_state(bus, bus.call("LoadUnit", "s", name))).phase
        is not ServicePhase.STOPPED
        or name in (*unit["Wants"], *unit["Requires"])
    ]
    if not states:
        return None
    worst_state = max(states, key=lambda state: _PHASES_BY_SEVERITY.index(state.phase))
    cause = worst_state.cause and f"includes {worst_state.names[0]}, which {worst_state.cause}"
    return replace(
        worst_state, names=(*worst_state.names, *unit["Names"]), cause=cause, members=tuple(names)
    )


def build_service_state(unit: UnitProperties) -> ServiceState:
    phase, cause = _get_phase(unit)
    is_job_unit = is_job(unit, include_remain_after_exit=True)
    is_crashed = phase is ServicePhase.CRASHED and _is_down(unit)
    started_us = unit["InactiveExitTimestamp"]
    # Each ExecReload entry ends: started, (monotonic), ended, (monotonic), pid, code, status.
    reloads_us = [
        command[3] for command in unit["ExecReload"] if command[-2:] == (os.CLD_EXITED, 0)
    ]
    reloaded_us = (
        min(reloads_us) if reloads_us and len(reloads_us) == len(unit["ExecReload"]) else 0
    )
    return ServiceState(
        phase,
        names=tuple(dict.fromkeys((unit["Id"], *unit["Names"]))),
        pid=unit["MainPID"] or None,
        run_id=str(started_us or ""),
        started_at=started_us / _SECOND_US,
        loaded_at=max(started_us, reloaded_us) / _SECOND_US,
        cause=cause,
        was_killed=is_crashed and _get_exit_code(unit) in _EXTERNAL_SIGNALS,
        auto_restart_count=unit["NRestarts"],
        group=unit["ControlGroup"],
        stopped_at=unit["ActiveExitTimestamp"] / _SECOND_US,
        has_succeeded=_is_down(unit) and unit["Result"] == "success" and _get_exit_code(unit) == 0,
        is_job=is_job_unit,
        is_job_running=is_job_unit and not (_is_down(unit) or _has_exited(unit)),
    )


def is_job(unit: UnitProperties, *, include_remain_after_exit: bool) -> bool:
    """Return whether the unit has a timer or is a oneshot service.

    A oneshot service with `RemainAfterExit` counts only with `include_remain_after_exit`. Like a
    job, it repeats its effects at a restart. Unlike a job, it is expected to stay active.
    """
    has_timer = any(name.endswith(".timer") for name in unit["TriggeredBy"])
    is_oneshot = unit.get("Type") == "oneshot"
    return has_timer or (is_oneshot and (include_remain_after_exit or not unit["RemainAfterExit"]))


def decode_exit(si_code: int, si_status: int) -> int:
    """Return the exit code for a result of waitid(2), or the negated signal number."""
    return si_status if si_code == os.CLD_EXITED else -si_status


def describe_exit(exit_code: int) -> str:
    """Return a predicate for `exit_code`. A negative code is a signal, as in `subprocess`."""
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-exit_code, f'signal {-exit_code}')}"


def _is_down(unit: UnitProperties) -> bool:
    return unit["ActiveState"] in ("inactive", "failed") or _is_restart_pending(unit)


def _is_restart_pending(unit: UnitProperties) -> bool:
    return "auto-restart" in unit["SubState"]


def _has_exited(unit: UnitProperties) -> bool:
    """Return whether the unit is `active (exited)`, in which systemd tracks no process."""
    return bool(unit["SubState"] == "exited")


def _is_active(bus: SystemdBus, name: str) -> bool:
    path = bus.call("LoadUnit", "s", name)
    return bus.read_properties(path, [(UNIT_INTERFACE, "ActiveState")]) == ["active"]


def _get_phase(unit: UnitProperties) -> tuple[ServicePhase, str]:
    state = unit["ActiveState"]
    if _is_restart_pending(unit):
        return ServicePhase.RECOVERING, _describe_failure(unit)
    if state == "activating":
        return (ServicePhase.RUNNING if unit["Type"] == "oneshot" else ServicePhase.STARTING), ""
    if state == "deactivating":
        return ServicePhase.STOPPING, ""
    if _has_exited(unit) and unit["Type"] == "forking":  # as in a unit made from an init script
        has_run = unit["StateChangeTimestamp"] > unit["ActiveEnterTimestamp"]
        phase = ServicePhase.CRASHED if has_run else ServicePhase.STOPPED
        return phase, "is active, but has no process"
    if not _is_down(unit):
        return ServicePhase.RUNNING, ""
    if unit["Job"][0]:
        return ServicePhase.STARTING, ""
    if unit["LoadState"] == "masked":
        return ServicePhase.MASKED, "is masked"
    if unit["LoadState"] == "not-found":
        return ServicePhase.MISSING, "is not a known systemd service"
    if unit["LoadState"] != "loaded":
        return ServicePhase.MISSING, "has a unit file that systemd cannot load"
    return _get_down_phase(unit)


def _get_down_phase(unit: UnitProperties) -> tuple[ServicePhase, str]:
    if unit["ActiveState"] == "failed":
        if _has_stop_failed(unit):
            return (
                ServicePhase.STOPPED,
                f"was stopped, and {_describe_failure(unit)} while stopping",
            )
        return ServicePhase.CRASHED, _describe_failure(unit)
    if unit["Triggered"] or (unit["Type"] == "oneshot" and not unit["RemainAfterExit"]):
        return ServicePhase.IDLE, ""
    # Except after a stop request, systemd marks a bad exit `failed` or restarts the unit.
    restarts_on_success = unit["Restart"] in ("always", "on-success")
    if unit["Result"] == "success" and not restarts_on_success and _has_exited_unrequested(unit):
        return ServicePhase.CRASHED, _describe_failure(unit)
    cause = "was stopped" if unit["InactiveExitTimestamp"] else "is not running"
    return ServicePhase.STOPPED, cause


def _has_exited_unrequested(unit: UnitProperties) -> bool:
    """Return whether the main process exited without a stop request.

    systemd records both `systemctl stop` and an external SIGTERM as a success. A stop job takes the
    unit out of `active` before the process exits; otherwise the process exits first.
    """
    deactivation_delay_us = unit["ActiveExitTimestamp"] - unit["ExecMainExitTimestamp"]
    has_main_exited = unit["ExecMainExitTimestamp"] > 0 and not unit["RemainAfterExit"]
    return bool(has_main_exited and 0 <= deactivation_delay_us < _SECOND_US)


def _has_stop_failed(unit: UnitProperties) -> bool:
    """Return whether a requested stop ended in `failed`: by timeout, or as the JVM exits."""
    was_active = unit["InactiveExitTimestamp"] <= unit["ActiveEnterTimestamp"]
    if not was_active or unit["ExecMainExitTimestamp"] <= unit["ActiveExitTimestamp"]:
        return False
    if unit["Result"] == "timeout":
        return bool(unit["RuntimeMaxUSec"] == _INFINITY_US)
    if unit["Type"].startswith("notify"):  # it may leave `active` by itself, with STOPPING=1
        return _get_exit_code(unit) == SIGTERM_EXIT_CODE
    return unit["Result"] in ("exit-code", "signal", "core-dump")


def _get_exit_code(unit: UnitProperties) -> int | None:
    """Return the exit code of the main process, or None if the latest start did not run one."""
    # systemd counts its wait before an automatic restart as a start.
    is_stale = unit["ExecMainExitTimestamp"] < unit["InactiveExitTimestamp"]
    if not unit["ExecMainCode"] or (
        is_stale and not unit["NRestarts"] and not _is_restart_pending(unit)
    ):
        return None
    return decode_exit(unit["ExecMainCode"], unit["ExecMainStatus"])


def _describe_failure(unit: UnitProperties) -> str:
    if unit["Result"] == "start-limit-hit":
        return "failed too often, and reached its systemd start limit"
    if description := RESULT_DESCRIPTIONS.get(unit["Result"]):
        return description
    exit_code = _get_exit_code(unit)
    return "failed to start" if exit_code is None else describe_exit(exit_code)
