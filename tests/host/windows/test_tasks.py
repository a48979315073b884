"""Tests the scheduled tasks' XML: its settings, its triggers, and Microsoft's schema."""

import calendar
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree

import pytest
from cronsim import CronSim
from hypothesis import assume, given
from hypothesis import strategies as st

from autoops.config.schedule import CycleTiming
from autoops.errors import ConfigError, HostError
from autoops.host.types.installation import SystemJob
from autoops.host.windows import task_files, task_triggers
from autoops.host.windows.scheduler import ScheduledTask
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_windows

PYTHON = PureWindowsPath(r"C:\Program Files\autoops-service\venv\Scripts\python.exe")
INSTALLER_SID = "S-1-5-21-1-2-3-1001"
TIMINGS = (
    *("5m", "7m", "1h", "1d", "7d", "0 3 * * *", "*/15 9-17 * * 1-5", "5,35 */6 1,15,L * *"),
    *("0 4 * 1,7 0", "30 2 * * 2#2,5L", "0 0 13 * 5"),
)


def build_cycle_job(timing, *options):
    arguments = ("--home", "C:\\Äpfel & <Birnen>\\", "cycle", "infra", *options)
    return SystemJob("infra", arguments, CycleTiming.parse(timing), 3600)


def render_xml(job):
    return task_files.render_job(job, PYTHON, INSTALLER_SID)


def get_setting(xml, name):
    return ElementTree.fromstring(xml).findtext(f"{{*}}Settings/{{*}}{name}")


def test_daemon_task_starts_at_boot_and_restarts_without_time_limit():
    xml = render_xml(SystemJob("run", ("run", "--last-good")))

    triggers = ElementTree.fromstring(xml).find("{*}Triggers")
    assert triggers.find("{*}BootTrigger") is not None
    assert triggers.findtext("{*}TimeTrigger/{*}Repetition/{*}Interval") == "PT60S"
    assert get_setting(xml, "ExecutionTimeLimit") == "PT0S"
    assert get_setting(xml, "MultipleInstancesPolicy") == "IgnoreNew"
    assert task_files.get_command(xml)[0].endswith(r"\Scripts\pythonw.exe")
    assert task_files.is_managed_task(xml)


def test_cycle_task_has_required_settings_and_time_limit():
    xml = render_xml(build_cycle_job("1h"))

    assert get_setting(xml, "DisallowStartIfOnBatteries") == "false"
    assert get_setting(xml, "StopIfGoingOnBatteries") == "false"
    assert get_setting(xml, "StartWhenAvailable") == "true"
    assert get_setting(xml, "ExecutionTimeLimit") == "PT3600S"
    assert task_files.get_command(xml)[1].endswith(r'--home "C:\Äpfel & <Birnen>\\" cycle infra')
    assert task_files.find_problem(xml) == ""


@pytest.mark.parametrize(
    ("element", "expected_problem"),
    [
        ("DisallowStartIfOnBatteries", "battery"),
        ("StopIfGoingOnBatteries", "battery"),
        ("StartWhenAvailable", "missed run"),
        ("ExecutionTimeLimit", "72 hours"),
        ("CalendarTrigger", "no trigger"),
    ],
)
def test_find_problem_detects_setting_reset_to_default(element, expected_problem):
    root = ElementTree.fromstring(render_xml(build_cycle_job("1d")))
    parent = root.find(f".//{{*}}{element}/..")
    parent.remove(parent.find(f"{{*}}{element}"))

    assert expected_problem in task_files.find_problem(
        ElementTree.tostring(root, encoding="unicode")
    )


@pytest.mark.parametrize("xml", ["", "<Task/>"])
def test_empty_task_xml_is_invalid_and_unmanaged(xml):
    assert task_files.find_problem(xml)
    assert not task_files.is_managed_task(xml)


def test_render_job_selects_account():
    jobs = (
        build_cycle_job("1h"),
        build_cycle_job("1h", "--lead", "claude"),
        SystemJob("web", ("web",)),
    )

    assert [task_files.get_account(render_xml(job)) for job in jobs] == [
        *("S-1-5-18", INSTALLER_SID, "S-1-5-19")
    ]


@pytest.mark.parametrize("home", [r"C:\%TEMP%", r"C:\$(Arg0)"])
def test_render_job_rejects_expandable_path(home):
    with pytest.raises(HostError, match="would alter"):
        render_xml(SystemJob("run", ("--home", home, "run")))


@pytest.mark.parametrize("timing", ["30s", "0 0 LW * *", "0 0 */2 * 1", "0 0 * * 1#5"])
def test_render_job_rejects_unsupported_timing(timing):
    with pytest.raises(ConfigError, match="omit --cycles"):
        render_xml(build_cycle_job(timing))


@pytest.mark.parametrize(
    ("result", "expected_code"), [(0, 0), (0x41303, 0), (1, 1), (-0x7FF8_FFFE, 0x8007_0002)]
)
def test_failure_code_ignores_informational_result(result, expected_code):
    assert (
        ScheduledTask("", enabled=True, running=False, result=result).failure_code == expected_code
    )


@requires_windows
def test_task_command_without_streams_propagates_exit_code(instance):
    job = SystemJob("monitoring", (*instance.home.cli_arguments, "cycle", "monitoring"))
    program, arguments = task_files.get_command(
        task_files.render_job(job, Path(sys.executable), "")
    )

    def run_as_task():
        return subprocess.call(f'"{program}" {arguments}', timeout=240)

    instance.write_config(build_checks_config())
    assert run_as_task() == 0
    assert (instance.home.state_dir / "autoops.db").exists()
    instance.write_config("not toml")
    assert run_as_task() == 1


def is_scheduled_on(trigger, day):
    """Return whether `trigger` fires on `day`, according to Microsoft's documentation."""
    schedule = trigger[-1]
    last_day = calendar.monthrange(day.year, day.month)[1]
    expected_values = {
        "Months": {day.strftime("%B")},
        "DaysOfWeek": {day.strftime("%A")},
        "DaysOfMonth": {str(day.day), "Last" * (day.day == last_day)},
        "Weeks": {str((day.day + 6) // 7), "Last" * (day.day + 7 > last_day)},
    }
    parts = [part for part in schedule if part.tag in expected_values]
    return all(
        expected_values[part.tag] & {item.text or item.tag for item in part} for part in parts
    )


def list_trigger_times(trigger):
    start = datetime.fromisoformat(trigger.findtext("StartBoundary"))
    interval_s, duration_s = (
        int(trigger.findtext(f"Repetition/{name}", "PT1S")[2:-1])
        for name in ("Interval", "Duration")
    )
    return [
        timedelta(0, start.hour * 3600 + start.minute * 60 + offset_s)
        for offset_s in range(0, duration_s, interval_s)
    ]


@given(
    st.tuples(
        st.sampled_from(["0", "5,35", "*/20", "1,2,50", "10-12"]),
        st.sampled_from(["3", "*/6", "9-11", "0,1,23"]),
        st.sampled_from(["*", "*", "1,15", "L", "*/10", "31"]),
        st.sampled_from(["*", "*", "1", "*/2"]),
        st.sampled_from(["*", "*", "1-5", "7", "2#2", "5L,1"]),
    ).map(" ".join)
)
def test_triggers_match_cron_run_times(expression):
    try:
        triggers = task_triggers.build_schedule_triggers(CycleTiming.parse(expression))
    except ConfigError:
        assume(False)
    days = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(number) for number in range(62)]
    cron_times = CronSim(expression, days[0] - timedelta(seconds=1))

    trigger_times = {
        day + time
        for trigger in triggers
        for day in days
        if is_scheduled_on(trigger, day)
        for time in list_trigger_times(trigger)
    }

    assert trigger_times == set(
        takewhile(lambda cron_time: cron_time < days[-1] + timedelta(1), cron_times)
    )


def test_task_xml_validates_against_schema(tmp_path):
    default_schema = Path(__file__).parents[4] / "shared/samples/microsoft-win32-docs/task.xsd"
    schema = Path(os.environ.get("AUTOOPS_TEST_TASK_SCHEMA", default_schema))
    if not schema.exists() or not (xmllint := shutil.which("xmllint")):
        pytest.skip("needs xmllint, and Microsoft's task.xsd in AUTOOPS_TEST_TASK_SCHEMA")
    jobs = [
        *map(build_cycle_job, TIMINGS),
        build_cycle_job("1h", "--lead", "claude"),
        SystemJob("run", ()),
        SystemJob("web", ()),
    ]
    for number, xml in enumerate(map(render_xml, jobs)):
        (tmp_path / f"{number}.xml").write_text(xml, encoding="utf-8")

    result = subprocess.run(
        [xmllint, "--noout", "--schema", schema, *tmp_path.glob("*.xml")], capture_output=True
    )

    assert result.returncode == 0, result.stderr.decode()
