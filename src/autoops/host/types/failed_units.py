"""The status of a systemd unit that has failed or may have failed."""

from enum import StrEnum

from autoops.model import FrozenStruct

MIN_CRASH_COUNT = 3
"""Failures in quick succession that make a crash loop."""


class UnitCondition(StrEnum):
    FAILED = "failed"
    CRASH_LOOP = "crash_loop"
    RELOAD_FAILED = "reload_failed"
    IN_TRANSITION = "in_transition"
    """The unit is starting, stopping, reloading or running as a job, so it has no result yet."""


class UnitStatus(FrozenStruct, frozen=True):
    name: str
    condition: UnitCondition
    changed_at: float = 0.0
    """The wall-clock time of the last state change; in a crash loop, of the third-last crash."""
    is_job: bool = False
    result: str = ""
    """systemd's `Result` or `ReloadResult`, such as `exit-code`."""
    exit_code: int | None = None
    """A negative value is a signal, as in `subprocess`."""
    cause: str = ""
    """A predicate for the unit's name: `exited with code 3`."""
    restart_count: int = 0
    dependencies: tuple[str, ...] = ()
    last_lines: tuple[str, ...] = ()
    last_error: str = ""
    """The line of the unit's own output that best explains the failure."""
