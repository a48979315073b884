"""Tests the watchdog of the daemon's task. The watchdog makes no Windows call."""

import faulthandler
import os
import subprocess
import sys
from types import SimpleNamespace

from autoops.host.windows import watchdog
from tests.support.instance import build_checks_config
from tests.support.platforms import requires_windows

IMPORT_SCRIPT = """
import pathlib, re, sys, time
from autoops.host.windows.watchdog import WATCHDOG
"""
ENABLE_SCRIPT = (
    "print(WATCHDOG.enable(pathlib.Path(sys.argv[1]), float(sys.argv[2])), flush=True)\n"
)
HANG_SCRIPT = """
def hang_holding_gil():
    WATCHDOG.reset_timer()
    re.match("(a+)+b", "a" * 100)
hang_holding_gil()
"""
HANGING_TASK_SCRIPT = """
import functools, pathlib, sys, time
from autoops.daemon.loop import DaemonLoop
from autoops.host import local_notify
from autoops.host.windows import task
directory = pathlib.Path(sys.argv.pop(1))
task.paths.get_volatile_root = lambda: directory
task.WATCHDOG.enable = functools.partial(task.WATCHDOG.enable, timeout_s=1)
local_notify.write_system_log = lambda _, text: print(text, file=sys.__stdout__, flush=True)
DaemonLoop._run_ticks = lambda _: time.sleep(120)
task.main()
"""


def run_python(source, *arguments):
    command = [sys.executable, "-c", source, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def test_watchdog_kills_hung_process_and_reports_traceback_once(tmp_path):
    traceback_path = tmp_path / "stacks"

    assert (
        run_python(IMPORT_SCRIPT + ENABLE_SCRIPT + HANG_SCRIPT, traceback_path, 0.2).returncode == 1
    )

    assert (
        "hang_holding_gil" in run_python(IMPORT_SCRIPT + ENABLE_SCRIPT, traceback_path, 60).stdout
    )
    assert run_python(IMPORT_SCRIPT + ENABLE_SCRIPT, traceback_path, 60).stdout.strip() == ""


def test_watchdog_without_traceback_file_kills_hung_process(tmp_path):
    result = run_python(
        IMPORT_SCRIPT + ENABLE_SCRIPT + HANG_SCRIPT, tmp_path / "absent" / "stacks", 0.2
    )

    assert (result.returncode, result.stderr) == (1, "")


def test_watchdog_ignores_slow_startup(tmp_path):
    assert (
        run_python(
            IMPORT_SCRIPT + ENABLE_SCRIPT + "time.sleep(0.3)", tmp_path / "stacks", 0.01
        ).returncode
        == 0
    )


def test_reset_timer_renews_only_when_enabled(tmp_path, monkeypatch):
    task_watchdog, renewals, now = watchdog.Watchdog(), [], 1000
    monkeypatch.setattr(watchdog, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(faulthandler, "dump_traceback_later", lambda *_, **__: renewals.append(now))
    task_watchdog.reset_timer()
    assert renewals == []

    task_watchdog.enable(tmp_path / "stacks")
    for _ in range(30):
        task_watchdog.reset_timer()
        now += 1

    os.close(task_watchdog._descriptor)
    assert renewals == [1000, 1010, 1020]


@requires_windows
def test_daemon_task_exits_on_hang_and_logs_it_on_restart(instance, tmp_path):
    instance.write_config(build_checks_config())
    arguments = (tmp_path / "volatile", "run", *instance.home.cli_arguments, "run")

    runs = [run_python(HANGING_TASK_SCRIPT, *arguments) for _ in range(2)]

    assert [run.returncode for run in runs] == [1, 1]
    assert "the last run hung" in runs[1].stdout
    assert "loop.py" in runs[1].stdout
