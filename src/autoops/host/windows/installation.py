"""Jobs as scheduled tasks."""

import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from autoops.errors import HostError
from autoops.host.polling import wait_until
from autoops.host.types.installation import DAEMON_JOB, DASHBOARD_JOB, SystemJob, SystemJobStatus
from autoops.host.windows import acls, lsass, task_files
from autoops.host.windows.scheduler import ScheduledTask, TaskScheduler
from autoops.host.windows.task_files import TASK_NAMES
from autoops.units import Duration

assert sys.platform == "win32"

_PROGRAM_FILES = Path(os.environ.get("PROGRAMFILES") or r"C:\Program Files")
SERVICE_PATH: tuple[str, ...] = ()
"""Empty, because a task gets the system PATH, which autoops cannot extend."""
DIRECTORY = _PROGRAM_FILES / "autoops-service"
_LOG_LOCATION = "the Application log in Event Viewer, source autoops"
_STOP_TIMEOUT_S = 30
_STARTUP_GRACE_PERIOD_S = 5
"""A task counts as running from its launch, so a failed start takes time to become visible."""


def get_unsupported_reason() -> str:
    if not acls.is_admin():
        return "administrator rights are required; run the command in an elevated PowerShell"
    try:
        TaskScheduler()
    except HostError as error:
        return f"{error}; start `autoops run` with another supervisor"
    return ""


def get_name_conflict_reason(names: Iterable[str]) -> str:
    """Return a reason if these jobs would replace a task that autoops did not create."""
    scheduler = TaskScheduler()
    for task_name in (TASK_NAMES[name] for name in names):
        if (task := scheduler.read_task(task_name)) and not task_files.is_managed_task(task.xml):
            return f"the task {task_name} was not created by autoops install; rename or delete it"
    return ""


def render_definitions(jobs: Sequence[SystemJob], python: Path) -> dict[str, str]:
    return {
        TASK_NAMES[job.name]: task_files.render_job(job, python, acls.get_own_sid()) for job in jobs
    }


def save_environment(variables: Mapping[str, str]) -> str:
    """Return advice for the operator: a scheduled task cannot have its own environment."""
    if not variables:
        return ""
    return (
        f"the tasks see {', '.join(sorted(variables))} only if they are system environment"
        " variables; set them there, and give restic its password with password_file"
    )


def remove_environment() -> None:
    pass


def register_jobs(jobs: Sequence[SystemJob], python: Path) -> None:
    """Register and start `jobs`. A cycle with an interval runs at once."""
    scheduler = TaskScheduler()
    for task_name, xml in render_definitions(jobs, python).items():
        scheduler.delete_task(task_name)  # also clears the result of its last run
        scheduler.register_task(task_name, xml)
    for job in jobs:
        if not job.timing or isinstance(job.timing.rule, Duration):
            scheduler.start_task(TASK_NAMES[job.name])
    if not all(job.timing for job in jobs):
        time.sleep(_STARTUP_GRACE_PERIOD_S)


def stop_jobs(names: Iterable[str]) -> None:
    scheduler = TaskScheduler()
    for name in _filter_managed_jobs(scheduler, names):
        _stop_job(scheduler, name)


def unregister_jobs(names: Iterable[str]) -> None:
    """Delete the tasks of jobs that are already stopped."""
    scheduler = TaskScheduler()
    for name in _filter_managed_jobs(scheduler, names):
        scheduler.delete_task(TASK_NAMES[name])


def get_job_status(name: str) -> SystemJobStatus:
    task_name = TASK_NAMES[name]
    if not (task := TaskScheduler().read_task(task_name)):
        return SystemJobStatus(name, task_name, f"the task {task_name} is not registered")
    problem = _get_task_problem(task, is_persistent=name in (DAEMON_JOB, DASHBOARD_JOB))
    processes = _find_job_processes(name) if task.running else []
    return SystemJobStatus(
        name,
        f"{task_name} (as {acls.get_account_name(task_files.get_account(task.xml))})",
        problem and f"the task {task_name} {problem}",
        processes[-1].pid if processes else 0,
        _LOG_LOCATION if task.failure_code else "",
    )


def get_exit_reason(name: str) -> str:
    """Return a reason if a long-running job has failed since it was registered."""
    task = TaskScheduler().read_task(TASK_NAMES[name])
    if not task or not task.failure_code:
        return ""
    return (
        f"the task {TASK_NAMES[name]} exited right after its start (code {task.failure_code:#x});"
        f" see {_LOG_LOCATION}"
    )


def install_launcher(python: Path) -> None:
    """Do nothing: Windows has no common command directory, and cannot delete a running launcher."""
    del python


def remove_launcher() -> None:
    pass


def _stop_job(scheduler: TaskScheduler, name: str) -> None:
    """Stop the task and kill its processes: the Task Scheduler may end only their launcher."""
    task_name, processes = TASK_NAMES[name], _find_job_processes(name)
    scheduler.stop_task(task_name)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()

    def is_running() -> bool:
        return bool(
            _find_job_processes(name) or ((task := scheduler.read_task(task_name)) and task.running)
        )

    if not wait_until(lambda: not is_running(), _STOP_TIMEOUT_S, 0.2):
        raise HostError(
            f"the task {task_name} did not stop in {_STOP_TIMEOUT_S} s; end it in taskschd.msc"
        )


def _get_task_problem(task: ScheduledTask, *, is_persistent: bool) -> str:
    if not task.enabled:
        return "is disabled"
    return task_files.find_problem(task.xml) or (
        "is not running" if is_persistent and not task.running else ""
    )


def _filter_managed_jobs(scheduler: TaskScheduler, names: Iterable[str]) -> list[str]:
    tasks = {name: scheduler.read_task(TASK_NAMES[name]) for name in names}
    return [name for name, task in tasks.items() if task and task_files.is_managed_task(task.xml)]


def _find_job_processes(name: str) -> list[psutil.Process]:
    """Return the job's processes, oldest first: the venv's launcher, then the interpreter."""
    arguments, create_times = ["-I", "-m", task_files.ENTRY_MODULE, name], {}
    for process in psutil.process_iter():
        with suppress(OSError, psutil.Error):
            if lsass.open_unless_lsass(process.pid).cmdline()[1:5] == arguments:
                create_times[process] = process.create_time()
    return sorted(create_times, key=create_times.__getitem__)
