"""Reads whether and why one systemd unit has failed."""

import re
import sys
import time
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from autoops.host.error_lines import select_error_line
from autoops.host.linux.bus import (
    SERVICE_INTERFACE,
    SYSTEMD_BUS_NAME,
    UNIT_INTERFACE,
    BusReplyError,
    SystemdBus,
)
from autoops.host.linux.journal_query import query_journal
from autoops.host.linux.units import (
    PROCESS_EXIT_MATCH,
    RESULT_DESCRIPTIONS,
    SIGTERM_EXIT_CODE,
    UnitProperties,
    decode_exit,
    describe_exit,
    is_job,
)
from autoops.host.types.failed_units import MIN_CRASH_COUNT, UnitCondition, UnitStatus
from autoops.units import HOUR, MINUTE

assert sys.platform == "linux"

_UNIT_PROPERTIES = (
    *("ActiveState", "SubState", "LoadState", "Transient", "TriggeredBy"),
    *("StateChangeTimestamp", "InactiveExitTimestamp", "ActiveExitTimestamp"),
    *("Requires", "BindsTo", "After"),
)
_SERVICE_PROPERTIES = (
    *("Result", "ReloadResult", "Type", "RemainAfterExit", "NRestarts", "RestartUSec"),
    *("ExecMainCode", "ExecMainStatus", "ExecStartPre", "ExecStart", "ExecStartPost", "ExecReload"),
    *("ExecMainStartTimestamp", "ExecMainExitTimestamp"),
)
_TYPES_WITH_RESULT = ("socket", "mount", "automount", "swap", "timer", "path")
_RESULTS_OF_TRIGGERED_SERVICE = ("service-start-limit-hit", "unit-start-limit-hit")
_PODMAN_HEALTH_CHECK = re.compile(r"[0-9a-f]{64}")
"""Podman names this unit after the container id. It often fails while the container starts."""
# From systemd's sd-messages.h.
_UNIT_FAILURE_RESULT = "MESSAGE_ID=d9b373ed55a64feb8242e02dbe79a49c"

_MAX_CRASH_UPTIME_S = 5 * MINUTE
"""A service that runs for longer than this between two failures is not in a crash loop."""
_MIN_STABLE_UPTIME_S = 10.0
_MAX_JOB_DURATION_S = HOUR
"""A timer may also start a daemon, which has succeeded once it has run for this long."""
_MAX_LINE_COUNT, _MAX_LINE_LENGTH = 10, 500


def read_unit_status(
    bus: SystemdBus, name: str, path: str, previous: UnitStatus | None
) -> UnitStatus | None:
    """Return None if the unit is healthy, or if its failure is routine."""
    unit = _read_properties(bus, name, path)
    if _is_anonymous_transient(name, unit) or unit["LoadState"] in ("not-found", "masked"):
        return None
    if _is_connection_instance(bus, name) or unit["Result"] in _RESULTS_OF_TRIGGERED_SERVICE:
        return None
    status = UnitStatus(
        name,
        UnitCondition.FAILED,
        changed_at=unit["StateChangeTimestamp"] / 1e6,
        is_job=is_job(unit, include_remain_after_exit=False),
        result=unit["Result"],
        restart_count=unit.get("NRestarts", 0),
        dependencies=(*unit["Requires"], *unit["BindsTo"], *unit["After"]),
    )
    if unit["ActiveState"] == "failed":
        if _was_stopped_on_request(unit):
            return None
        was_failed = previous and previous.condition is UnitCondition.FAILED
        if previous and was_failed and previous.changed_at == status.changed_at:
            return _add_last_lines(previous, unit) if _is_recent(previous) else previous
        return _add_last_lines(_add_cause(status, get_exit_code(unit)), unit)
    if status.restart_count >= MIN_CRASH_COUNT and (
        crash_loop_status := _detect_crash_loop(status, unit)
    ):
        return crash_loop_status
    if unit["ActiveState"] == "active" and unit.get("ReloadResult", "success") != "success":
        status = replace(status, condition=UnitCondition.RELOAD_FAILED, result=unit["ReloadResult"])
        status = _add_cause(status, _find_command_exit_code(unit["ExecReload"]))
        reloaded_us = max((command[3] for command in unit["ExecReload"]), default=0)
        return _add_last_lines(status, unit, reloaded_us)
    is_running_job = (
        status.is_job
        and unit["SubState"] == "running"
        and time.time() - status.changed_at < _MAX_JOB_DURATION_S
    )
    if is_running_job or unit["ActiveState"] not in ("active", "inactive"):
        return UnitStatus(name, UnitCondition.IN_TRANSITION)
    return None


def _read_properties(bus: SystemdBus, name: str, path: str) -> UnitProperties:
    keys = [(UNIT_INTERFACE, key) for key in _UNIT_PROPERTIES]
    if (unit_type := name.rpartition(".")[2]) == "service":
        keys += [(SERVICE_INTERFACE, key) for key in _SERVICE_PROPERTIES]
    elif unit_type in _TYPES_WITH_RESULT:
        keys.append((f"{SYSTEMD_BUS_NAME}.{unit_type.title()}", "Result"))
    return {"Result": ""} | dict(
        zip((key for _, key in keys), bus.read_properties(path, keys), strict=True)
    )


def _is_anonymous_transient(name: str, unit: UnitProperties) -> bool:
    """Return whether the unit is transient, and has a generated name and no trigger."""
    is_unnamed = name.startswith("run-") and not unit["TriggeredBy"]
    return bool(unit["Transient"] and (is_unnamed or _PODMAN_HEALTH_CHECK.match(name)))


def _was_stopped_on_request(unit: UnitProperties) -> bool:
    """Detect a stop that systemd records as a failure: Java and shells exit with 143 on SIGTERM.

    After `systemctl stop`, unlike after `kill`, the unit deactivates before its process exits.
    """
    return bool(
        unit["Result"] == "exit-code"
        and unit.get("ExecMainStatus") == SIGTERM_EXIT_CODE
        and unit["ExecMainStartTimestamp"]
        < unit["ActiveExitTimestamp"]
        < unit["ExecMainExitTimestamp"]
    )


def _is_connection_instance(bus: SystemdBus, name: str) -> bool:
    """Return whether a socket with `Accept=yes` started the unit for one connection."""
    template, separator, _ = name.partition("@")
    if not separator:
        return False
    try:
        path = bus.call("LoadUnit", "s", f"{template}.socket")
        return bool(bus.read_properties(path, [(f"{SYSTEMD_BUS_NAME}.Socket", "Accept")])[0])
    except BusReplyError:
        return False


def _is_recent(status: UnitStatus) -> bool:
    """Return whether the journal may not have received all of the unit's output yet."""
    return time.time() - status.changed_at < _MIN_STABLE_UPTIME_S


def _detect_crash_loop(status: UnitStatus, unit: UnitProperties) -> UnitStatus | None:
    """Return the status if the journal shows a crash loop.

    `NRestarts` is not sufficient: it also counts clean exits, and has no timestamps.
    """
    uptime_s = time.time() - status.changed_at if unit["ActiveState"] == "active" else 0.0
    if uptime_s > _MAX_CRASH_UPTIME_S:
        return None
    status = replace(status, condition=UnitCondition.CRASH_LOOP)
    matches = ("--boot", "_PID=1", f"UNIT={status.name}")
    failures = query_journal(*matches, _UNIT_FAILURE_RESULT, limit=MIN_CRASH_COUNT)
    if not failures:  # without access to the journal, only a failure in progress is visible
        is_failing = "auto-restart" in unit["SubState"] and unit["Result"] != "success"
        return _add_cause(status, get_exit_code(unit)) if is_failing else None
    if len(failures) < MIN_CRASH_COUNT:
        return None
    restart_delay_s = unit["RestartUSec"] / 1e6
    period_s = max(
        current.timestamp - previous.timestamp for previous, current in pairwise(failures)
    )
    stable_s = max(2 * period_s, restart_delay_s + _MIN_STABLE_UPTIME_S)
    if (
        period_s > restart_delay_s + _MAX_CRASH_UPTIME_S
        or time.time() - failures[-1].timestamp > stable_s
    ):
        return None
    result = failures[-1].fields.get("UNIT_RESULT", "")
    status = replace(status, result=result, changed_at=failures[0].timestamp)
    status = _add_cause(status, _find_logged_exit_code(matches))
    return _add_last_lines(status, unit, failures[-2].timestamp * 1e6)


def _find_logged_exit_code(matches: Sequence[str]) -> int | None:
    for entry in query_journal(*matches, PROCESS_EXIT_MATCH, limit=1):
        if (exit_status := entry.fields.get("EXIT_STATUS", "")).isdecimal():
            return int(exit_status) * (1 if entry.fields.get("EXIT_CODE") == "exited" else -1)
    return None


def get_exit_code(unit: UnitProperties) -> int | None:
    """Return the exit code of the first failed start command, or else of the main process."""
    if "ExecStart" not in unit:
        return None
    commands = [*unit["ExecStartPre"], *unit["ExecStart"], *unit["ExecStartPost"]]
    main_exit_code = decode_exit(unit["ExecMainCode"], unit["ExecMainStatus"])
    return _find_command_exit_code(commands) or main_exit_code or None


def _find_command_exit_code(commands: Sequence[tuple[Any, ...]]) -> int | None:
    """Return the first failure in `commands`, which are `Exec*` entries.

    An entry is: path, argv, ignore_errors, times, pid, code, status.
    """
    codes = (decode_exit(*command[-2:]) for command in commands if not command[2])
    return next(filter(None, codes), None)


def _add_cause(status: UnitStatus, exit_code: int | None) -> UnitStatus:
    cause = RESULT_DESCRIPTIONS.get(status.result) or (
        describe_exit(exit_code) if exit_code else f'ended with the result "{status.result}"'
    )
    return replace(status, exit_code=exit_code, cause=cause)


def _add_last_lines(status: UnitStatus, unit: UnitProperties, since_us: float = 0) -> UnitStatus:
    """Add the unit's output since `since_us` or its last start, or else systemd's messages."""
    since = f"--since=@{max((since_us or unit['InactiveExitTimestamp']) / 1e6 - 0.5, 0):.6f}"
    entries = query_journal("--boot", since, f"--unit={status.name}", limit=5 * _MAX_LINE_COUNT)
    own_entries = [entry for entry in entries if entry.fields.get("_PID") != "1"]
    lines = [line for entry in own_entries or entries for line in entry.message.splitlines()]
    last_lines = tuple(line[:_MAX_LINE_LENGTH] for line in lines[-_MAX_LINE_COUNT:])
    last_error = select_error_line(lines)[:_MAX_LINE_LENGTH] if own_entries else ""
    return replace(status, last_lines=last_lines, last_error=last_error)
