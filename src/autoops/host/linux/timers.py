"""Reads a systemd timer and the last run of its service."""

import re
import sys
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

from autoops.errors import HostError
from autoops.host import commands
from autoops.host.linux.bus import (
    SERVICE_INTERFACE,
    SYSTEMD_BUS_NAME,
    UNIT_INTERFACE,
    SystemdBus,
    acquire_bus,
)
from autoops.host.linux.paths import has_systemd
from autoops.host.linux.units import RESULT_DESCRIPTIONS, UnitProperties, describe_exit
from autoops.host.types.timers import JobRun, TimerStatus
lazy from autoops.host import packages
lazy from autoops.host.linux.journal_query import query_journal
lazy from autoops.host.linux.unit_failures import get_exit_code

assert sys.platform == "linux"

_TIMER_KEYS = {
    UNIT_INTERFACE: (
        *("LoadState", "ActiveState", "SubState", "UnitFileState", "Job"),
        *("ConditionResult", "ConditionTimestamp"),
    ),
    f"{SYSTEMD_BUS_NAME}.Timer": (
        *("Unit", "TimersCalendar", "TimersMonotonic", "LastTriggerUSec"),
        *("Persistent", "RandomizedDelayUSec", "AccuracyUSec"),
    ),
}
_SERVICE_KEYS = {
    UNIT_INTERFACE: (
        *("LoadState", "ActiveState", "SubState", "TriggeredBy", "InactiveExitTimestamp"),
        *("InactiveExitTimestampMonotonic", "StateChangeTimestampMonotonic"),
        "StateChangeTimestamp",
    ),
    SERVICE_INTERFACE: ("Result", "ExecMainCode", "ExecMainStatus"),
}
_COMMAND_KEYS = {SERVICE_INTERFACE: ("ExecStartPre", "ExecStart", "ExecStartPost")}
_LOAD_PROBLEMS = {"not-found": "does not exist", "masked": "is masked"}
_UTC_TIME = re.compile(r"(?m)(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (?:UTC|GMT|\+00)$")
_MAX_ENTRY_COUNT = 50


def read_timer(unit: str, task: str) -> TimerStatus:
    """Return the status of `unit`, which is a timer or a service."""
    if task:
        raise HostError(f'task "{task}" needs Windows; on Linux, set unit')
    if not has_systemd():
        raise HostError(f"cannot read {unit}, because systemd is not running")
    with acquire_bus() as bus:
        if unit.endswith(".service"):
            service = _read_properties(bus, unit, _SERVICE_KEYS)
            timer_names = [name for name in service["TriggeredBy"] if name.endswith(".timer")]
            # A stopped or masked timer is not in TriggeredBy.
            default_name = f"{unit.removesuffix('.service')}.timer"
            if not timer_names and _exists(bus, default_name):
                timer_names = [default_name]
            if len(timer_names) != 1:
                problem, advice = _get_load_problem(unit, service)
                return TimerStatus(unit, unit, problem, advice, run=_get_run(bus, unit, service))
            [unit] = timer_names
        return _read_timer_unit(bus, unit)


def read_last_lines(run: JobRun) -> list[str]:
    """Return the end of the output of `run`, without systemd's own messages if there is any."""
    since = f"--since=@{run.started_at:.6f}"
    entries = query_journal(since, f"--unit={run.unit}", limit=_MAX_ENTRY_COUNT)
    own_entries = [entry for entry in entries if entry.fields.get("_PID") != "1"]
    return [line for entry in own_entries or entries for line in entry.message.splitlines()]


@lru_cache(maxsize=1024)
def get_next_calendar_time(calendars: tuple[str, ...], after: int) -> float | None:
    """Return the first time after `after` that matches one of the `OnCalendar` values."""
    command = ["systemd-analyze", "calendar", f"--base-time=@{after}", "--", *calendars]
    output = commands.run(command, timeout_s=10).require_success("systemd-analyze failed").stdout
    times = (datetime.fromisoformat(text).replace(tzinfo=UTC) for text in _UTC_TIME.findall(output))
    return min((time.timestamp() for time in times), default=None)


def list_local_timers() -> list[str]:
    """Return the enabled timers that the administrator wrote, and no package installed."""
    directory = Path("/etc/systemd/system")
    return sorted(
        link.name
        for link in directory.glob("timers.target.wants/*.timer")
        if link.resolve().parent == directory and not link.name.startswith("autoops-")
    )


def _read_properties(
    bus: SystemdBus, name: str, keys: Mapping[str, tuple[str, ...]]
) -> UnitProperties:
    properties = [(interface, key) for interface in keys for key in keys[interface]]
    values = bus.read_properties(bus.call("LoadUnit", "s", name), properties)
    return {key: value for (_, key), value in zip(properties, values, strict=True)}


def _exists(bus: SystemdBus, name: str) -> bool:
    unit = _read_properties(bus, name, {UNIT_INTERFACE: ("LoadState",)})
    return bool(unit["LoadState"] != "not-found")


def _read_timer_unit(bus: SystemdBus, name: str) -> TimerStatus:
    timer = _read_properties(bus, name, _TIMER_KEYS)
    service_name = timer["Unit"] or f"{name.removesuffix('.timer')}.service"
    if not service_name.endswith(".service"):
        raise HostError(f"{name} starts {service_name}; set unit to the service that does the work")
    service = _read_properties(bus, service_name, _SERVICE_KEYS)
    delays_s = [(base, delay_us / 1e6) for base, delay_us, _ in timer["TimersMonotonic"]]
    interval_s = min((s for base, s in delays_s if base.startswith("OnUnit")), default=0.0)
    boot_delay_s = min((s for base, s in delays_s if not base.startswith("OnUnit")), default=0.0)
    calendars = tuple(calendar for _, calendar, _ in timer["TimersCalendar"])
    problem, advice = _get_timer_problem(name, timer, service_name, service, interval_s)
    return TimerStatus(
        name,
        service_name,
        problem,
        advice,
        is_in_transition=bool(
            problem and (timer["Job"][0] or packages.is_package_manager_running())
        ),
        starts_at_boot=timer["UnitFileState"] != "disabled",
        calendars=calendars,
        interval_s=interval_s,
        max_delay_s=(timer["RandomizedDelayUSec"] + timer["AccuracyUSec"]) / 1e6
        + max(0.0, boot_delay_s - interval_s),
        is_persistent=timer["Persistent"] and bool(calendars),
        last_triggered_at=timer["LastTriggerUSec"] / 1e6,
        run=_get_run(bus, service_name, service),
    )


def _get_load_problem(name: str, unit: UnitProperties) -> tuple[str, str]:
    if (state := unit["LoadState"]) == "loaded":
        return "", ""
    verb = "unmask" if state == "masked" else "status"
    return _LOAD_PROBLEMS.get(
        state, f"cannot be loaded ({state})"
    ), f"Run `systemctl {verb} {name}`."


def _get_timer_problem(
    name: str, timer: UnitProperties, service_name: str, service: UnitProperties, interval_s: float
) -> tuple[str, str]:
    """Return why the timer starts no run, and the advice. Both are empty if it works."""
    if timer["LoadState"] != "loaded":
        return _get_load_problem(name, timer)
    if service["LoadState"] != "loaded":
        problem, advice = _get_load_problem(service_name, service)
        return f"starts {service_name}, which {problem}", advice
    if timer["ActiveState"] != "active":
        if timer["ConditionTimestamp"] and not timer["ConditionResult"]:
            return "has an unmet condition", f"Run `systemctl status {name}`."
        problem = "is disabled" if timer["UnitFileState"] == "disabled" else "is stopped"
        return problem, f"Run `systemctl enable --now {name}`."
    if service["SubState"] == "exited":
        return f"cannot start {service_name} again", f"Remove RemainAfterExit from {service_name}."
    if timer["SubState"] == "elapsed" and interval_s:
        return "has no next run", f"Add OnBootSec to {name}, or start {service_name} once."
    return "", ""


def _get_run(bus: SystemdBus, name: str, service: UnitProperties) -> JobRun | None:
    started_us = service["InactiveExitTimestamp"]
    if not started_us or service["Result"] == "exec-condition":
        return None
    run_id, started_at = str(started_us), started_us / 1e6
    has_ended = service["SubState"] == "exited" or "auto-restart" in service["SubState"]
    if service["ActiveState"] not in ("inactive", "failed") and not has_ended:
        return JobRun(run_id, started_at, unit=name)
    exit_code, failure = 0, ""
    if (result := service["Result"]) != "success":
        failed_code = get_exit_code(service | _read_properties(bus, name, _COMMAND_KEYS))
        exit_code = failed_code or 1
        failure = RESULT_DESCRIPTIONS.get(result) or (
            describe_exit(failed_code) if failed_code else f'ended with the result "{result}"'
        )
    duration_us = (
        service["StateChangeTimestampMonotonic"] - service["InactiveExitTimestampMonotonic"]
    )
    ended_at = service["StateChangeTimestamp"] / 1e6
    return JobRun(run_id, started_at, ended_at, duration_us / 1e6, exit_code, failure, unit=name)
