"""Runs of scheduled jobs, and the state of the timers and tasks that start them."""

from autoops.model import FrozenStruct


class JobRun(FrozenStruct, frozen=True):
    id: str
    started_at: float
    ended_at: float | None = None
    """None while the run is in progress."""
    duration_s: float | None = None
    """Excludes sleep. None if it is unknown."""
    exit_code: int | None = None
    """A negative value is a signal, as in `subprocess`."""
    failure: str = ""
    """A predicate for the job's name: `exited with code 3`. Empty unless the run has failed."""
    last_lines: tuple[str, ...] = ()
    unit: str = ""
    """The systemd service that ran the job."""


class TimerStatus(FrozenStruct, frozen=True):
    """A systemd timer with its service, or a Windows task."""

    name: str
    service: str = ""
    problem: str = ""
    """Why the timer starts no run, as a predicate for `name`."""
    advice: str = ""
    is_in_transition: bool = False
    """A boot, a restart or a package upgrade may be the cause of `problem`."""
    starts_at_boot: bool = True
    calendars: tuple[str, ...] = ()
    """The values of `OnCalendar`."""
    interval_s: float = 0.0
    next_run_at: float = 0.0
    """Set only for a Windows task, whose triggers are not interpreted."""
    max_delay_s: float = 0.0
    """How long after a due time the timer may start the run."""
    is_persistent: bool = False
    """A run that was due while the machine was off starts after the boot."""
    last_triggered_at: float = 0.0
    run: JobRun | None = None
    """The current or last run. systemd discards it at a reboot."""


class ScheduledEntry(FrozenStruct, frozen=True):
    """A timer, a task, a crontab line, or a script in a directory such as `/etc/cron.daily`."""

    name: str
    unit: str = ""
    service: str = ""
    """The service that `unit` starts."""
    task: str = ""
    path: str = ""
    """The crontab or the script."""
    schedule: str = ""
    user: str = ""
    line_prefix: str = ""
    """The crontab line up to its command. Empty for a script."""
    command: str = ""
    """The command of a crontab line, or the text of a script. It may contain secrets."""
