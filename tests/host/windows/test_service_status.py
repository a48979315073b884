"""Interpretation of the status codes and events of the Service Control Manager."""

import pytest

from autoops.host.types.services import ServicePhase
from autoops.host.windows.event_records import EventRecord
from autoops.host.windows.service_status import (
    SCM_PROVIDER,
    ScmState,
    ScmStatus,
    get_builtin_protection_reason,
    get_phase,
    is_restart_pending,
    is_service_event,
)


@pytest.mark.parametrize(
    ("status", "phase"),
    [
        (ScmStatus(ScmState.START_PENDING), ServicePhase.STARTING),
        (ScmStatus(ScmState.STOP_PENDING), ServicePhase.STOPPING),
        (ScmStatus(ScmState.PAUSED), ServicePhase.STOPPED),
        (ScmStatus(ScmState.RUNNING, is_disabled=True), ServicePhase.RUNNING),
        (ScmStatus(ScmState.STOPPED), ServicePhase.STOPPED),
        (ScmStatus(ScmState.STOPPED, exit_code=1077), ServicePhase.STOPPED),
        (ScmStatus(ScmState.STOPPED, exit_code=1067), ServicePhase.CRASHED),
        (ScmStatus(ScmState.STOPPED, exit_code=1066, service_exit_code=3), ServicePhase.CRASHED),
        (ScmStatus(ScmState.STOPPED, exit_code=1067, is_disabled=True), ServicePhase.MASKED),
        (ScmStatus(ScmState.STOPPED, has_start_trigger=True), ServicePhase.IDLE),
        (ScmStatus(ScmState.STOPPED, exit_code=1077, has_start_trigger=True), ServicePhase.IDLE),
        (ScmStatus(ScmState.STOPPED, exit_code=1067, has_start_trigger=True), ServicePhase.CRASHED),
    ],
)
def test_get_phase_reports_crash_only_for_error_exit(status, phase):
    assert get_phase(status)[0] is phase


def build_failure_record(time, delay_ms="10000", action="1", name="Druckwarteschlange"):
    return EventRecord(
        SCM_PROVIDER, "7031", time, True, (name, "1", delay_ms, action, "Neustart des Diensts")
    )


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([build_failure_record(995)], True),
        ([build_failure_record(999, name="Other"), build_failure_record(995)], True),
        ([build_failure_record(980)], False),
        ([build_failure_record(2000)], False),
        ([build_failure_record(995, action="3")], False),
        ([build_failure_record(995, delay_ms="86400000")], False),
        ([build_failure_record(995, delay_ms="")], False),
        (
            [
                EventRecord(SCM_PROVIDER, "7034", 999, True, ("Druckwarteschlange", "3")),
                build_failure_record(995),
            ],
            False,
        ),
        ([], False),
    ],
)
def test_restart_is_pending_only_within_recovery_delay(events, expected):
    assert is_restart_pending("Druckwarteschlange", events, 1000) is expected


@pytest.mark.parametrize(
    ("provider", "event_id", "values", "expected"),
    [
        (SCM_PROVIDER, "7034", ("Druckwarteschlange", "1"), True),
        (SCM_PROVIDER, "7009", ("30000", "Druckwarteschlange"), True),
        (SCM_PROVIDER, "7011", ("30000", "Spooler"), True),
        (SCM_PROVIDER, "7032", ("1", "Neustart des Diensts", "Druckwarteschlange", "%%1056"), True),
        (SCM_PROVIDER, "7034", ("Fax", "1"), False),
        ("SPOOLER", "1", (), True),
        ("Other", "1", ("Spooler",), False),
    ],
)
def test_is_service_event_matches_name_at_any_index(provider, event_id, values, expected):
    record = EventRecord(provider, event_id, 0, True, values)

    assert is_service_event(("Spooler", "Druckwarteschlange"), record) is expected


@pytest.mark.parametrize("name", ["wuauserv", "WinDefend", "EVENTLOG", "rpcss", "Schedule"])
def test_builtin_service_protection_is_case_insensitive(name):
    assert get_builtin_protection_reason([name])
    assert not get_builtin_protection_reason([f"{name}-helper", "Spooler"])
