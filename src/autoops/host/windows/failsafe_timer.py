"""A scheduled task that runs at boot and every minute, the Task Scheduler's shortest interval."""

import sys
from collections.abc import Sequence
from pathlib import Path

from autoops.host.windows import paths, task_files, task_triggers
from autoops.host.windows.scheduler import TaskScheduler

assert sys.platform == "win32"

_RUN_TIMEOUT_S = 600


def get_unavailable_reason() -> str:
    """Return why no timer can be armed, or "" if one can."""
    return "" if paths.is_admin() else "only an administrator can create a scheduled task"


def list_paths(name: str) -> list[Path]:
    """Return no path: the Task Scheduler stores the task."""
    del name
    return []


def arm(name: str, command: Sequence[str], description: str) -> None:
    """Run `command` as SYSTEM every minute, also after a reboot, until `disarm`."""
    triggers = task_triggers.build_keep_alive_triggers()
    xml = task_files.build_task_xml(
        description, task_files.SYSTEM, triggers, command, _RUN_TIMEOUT_S
    )
    TaskScheduler().register_task(name, xml)


def disarm(name: str) -> None:
    """Remove the timer, if it exists. A run of its command that is in progress continues."""
    TaskScheduler().delete_task(name)
