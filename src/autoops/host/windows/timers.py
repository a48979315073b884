"""Reads a task of the Task Scheduler, which records neither its output nor the end of a run."""

import re
import sys
import time
from datetime import datetime
from functools import lru_cache

from autoops import codec
from autoops.errors import HostError
from autoops.host import commands
from autoops.host.types.timers import JobRun, TimerStatus
from autoops.host.windows import com
from autoops.units import DAY, HOUR, MINUTE
lazy from autoops.host.windows.scheduler import TaskScheduler

_CACHE_LIFETIME_S = MINUTE  # each query starts a process
_MIN_VALID_YEAR = 2000  # "never" is a date in 1899 or 1999
_RANDOM_DELAY = re.compile(r"<RandomDelay>P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)S)?<")


def read_timer(unit: str, task: str) -> TimerStatus:
    if unit:
        raise HostError(f'unit "{unit}" needs systemd; on Windows, set task')
    return _query_in_child_process(task, int(time.monotonic() // _CACHE_LIFETIME_S))


def read_last_lines(run: JobRun) -> list[str]:
    del run
    return []


def get_next_calendar_time(calendars: tuple[str, ...], after: int) -> float | None:
    del calendars, after
    return None


def list_local_timers() -> list[str]:
    return []


@lru_cache(maxsize=256)
def _query_in_child_process(task: str, _cache_period: int) -> TimerStatus:
    result = commands.run(commands.build_module_command(__name__, task), timeout_s=20)
    return codec.decode(result.require_success().stdout, TimerStatus)


def query_task(scheduler: TaskScheduler, name: str) -> TimerStatus:
    task, com_task = scheduler.read_task(name), scheduler.find_task(name)
    if not task or not com_task:
        return TimerStatus(name, problem="does not exist", advice="Check its path in taskschd.msc.")
    run = None
    if started_at := _to_timestamp(com_task("LastRunTime")):
        code = task.failure_code
        run = JobRun(
            str(started_at),
            started_at,
            ended_at=None if task.running else started_at,
            exit_code=None if task.running else code,
            failure=f"ended with the result 0x{code:X}" if code else "",
        )
    delays_s = (
        sum(int(n or 0) * unit_s for n, unit_s in zip(parts, (DAY, HOUR, MINUTE, 1), strict=True))
        for parts in _RANDOM_DELAY.findall(task.xml)
    )
    return TimerStatus(
        name,
        problem="" if task.enabled else "is disabled",
        advice="" if task.enabled else f'Run `schtasks /Change /Enable /TN "{name}"`.',
        next_run_at=_to_timestamp(com_task("NextRunTime")),
        max_delay_s=max(delays_s, default=0) + _CACHE_LIFETIME_S,
        is_persistent="<StartWhenAvailable>true<" in task.xml,
        run=run,
    )


def _to_timestamp(value: datetime) -> float:
    """Convert a COM date, which is in local time although pywin32 labels it as UTC."""
    return value.replace(tzinfo=None).timestamp() if value.year >= _MIN_VALID_YEAR else 0.0


if __name__ == "__main__":
    com.write_query_result("the Task Scheduler", lambda: query_task(TaskScheduler(), sys.argv[1]))
