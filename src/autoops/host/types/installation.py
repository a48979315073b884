"""The platform-independent types that describe an installation."""

from collections.abc import Iterable
from pathlib import Path

import msgspec

from autoops.config.schedule import CycleTiming
from autoops.home import Home
from autoops.model import FrozenStruct

DAEMON_JOB, DASHBOARD_JOB = "run", "web"
"""The names of the two long-running jobs. Every other job is named after its cycle."""
BACKUPS_JOB = "backups"
"""Runs the backups that have their own schedule, if no daemon does."""
SHARED_FILES = ("autoops.db", "autoops.db-wal", "autoops.db-shm", "web-token")
"""The files in the state directory that the `autoops` group may read."""


class SystemJob(FrozenStruct, frozen=True):
    """One autoops command that the system runs."""

    name: str
    arguments: tuple[str, ...]
    timing: CycleTiming | None = None
    """None for a long-running job, which is restarted whenever it exits."""
    timeout_s: float = msgspec.field(default=0.0, name="deadline_s")
    """The time limit of a scheduled run, so that a hung run cannot block the next."""
    port: int = 0
    """If set, the job counts as started only once it listens on this port."""
    exposed: bool = False
    """Other machines must be able to reach `port`."""


class SystemJobStatus(FrozenStruct, frozen=True):
    """The status of a job, as the operating system reports it."""

    name: str
    label: str
    """The name of the unit or task."""
    problem: str = ""
    """Empty if the job is running or scheduled, and is enabled at boot."""
    pid: int = 0
    failure: str = ""
    """The location of the log of a scheduled job's last run, if that run failed."""


class InstallManifest(FrozenStruct, frozen=True):
    """What `install` created. It is written first, so that a failed install can be removed."""

    data_dir: Path
    python: Path
    jobs: dict[str, str]
    """Each job's timing, as text."""
    created_group: bool = msgspec.field(name="made_group")


def list_private_paths(home: Home) -> list[Path]:
    """Return the paths that the group must not read once the state directory is shared."""
    paths = (home.config_file, home.logs_dir, home.reports_dir, home.backups_dir)
    return [path for path in (*home.state_dir.iterdir(), *paths) if path.name not in SHARED_FILES]


def format_job_names(names: Iterable[str]) -> str:
    labels = {DAEMON_JOB: "the daemon", DASHBOARD_JOB: "the dashboard"}
    return ", ".join(labels.get(name, f"the {name} job") for name in names)


def format_timings(jobs: tuple[SystemJob, ...]) -> dict[str, str]:
    return {job.name: str(job.timing or "always") for job in jobs}
