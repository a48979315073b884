"""`[[job]]`: work that cron, a systemd timer or the Task Scheduler runs."""

import re
from pathlib import Path

from autoops.config.base import ConfigTable
from autoops.config.schedule import CycleTiming
from autoops.units import MINUTE, Duration

CHECK_NAME = "jobs"
_DEFAULT_GRACE_S = 30 * MINUTE
_MAX_NAME_LENGTH = 100


class JobConfig(ConfigTable, frozen=True):
    name: str
    """The subject of its incidents, and the NAME of `autoops job run`."""
    schedule: CycleTiming | None = None
    """Without it, the schedule of `unit` or `task` applies."""
    grace: Duration | None = None
    """How late a run may start, and how much longer than usual it may take."""
    max_duration: Duration | None = None
    """Replaces the limit that is derived from `grace` and earlier runs."""
    output_file: Path | None = None
    """A path or a glob. The newest match is the output of the last run."""
    unit: str = ""
    """A systemd timer or service. A name without a suffix is a timer."""
    task: str = ""
    """The path of a task in the Windows Task Scheduler."""
    user: str = ""
    """The account, apart from root, that may record runs. By default, the first one to do so."""

    def __post_init__(self) -> None:
        name = self.name
        if not name.strip() or name == CHECK_NAME or not name.isprintable():
            raise ValueError(f'name {name!r} is not valid; write one like "dump"')
        if len(name) > _MAX_NAME_LENGTH:
            raise ValueError(f"name has {len(name)} characters; the limit is {_MAX_NAME_LENGTH}")
        if self.unit and self.task:
            raise ValueError("unit and task are both set; keep one")
        if not (self.schedule or self.unit or self.task):
            raise ValueError('schedule is missing; write it like "0 3 * * *" or "6h", or set unit')
        if self.unit and not re.fullmatch(r"[\w:.@\\-]{1,240}", self.unit, re.ASCII):
            raise ValueError(f'unit "{self.unit}" is not a unit name; write it like "dump.timer"')
        for key, duration in (("grace", self.grace), ("max_duration", self.max_duration)):
            if duration is not None and duration < 1:
                raise ValueError(f'{key} is {duration}; it must be at least "1s"')

    @property
    def grace_s(self) -> float:
        return self.grace or _DEFAULT_GRACE_S

    @property
    def unit_name(self) -> str:
        """`unit` with its suffix, or "" if it is not set."""
        is_complete = not self.unit or self.unit.endswith((".timer", ".service"))
        return self.unit if is_complete else f"{self.unit}.timer"
