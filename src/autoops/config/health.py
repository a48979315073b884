"""`[thresholds]` and `[[disk]]`."""

from pathlib import Path

from autoops.config.base import ConfigTable, ThresholdLevels
from autoops.units import MINUTE, Duration, Percent, Size


class CpuLevels(ThresholdLevels, frozen=True):
    hold: Duration = Duration(5 * MINUTE)


class MemoryLevels(ThresholdLevels, frozen=True):
    hold: Duration = Duration(MINUTE)


class SwapLevels(ThresholdLevels, frozen=True):
    critical: Percent = Percent(95)
    hold: Duration = Duration(5 * MINUTE)


class LoadLevels(ThresholdLevels, frozen=True):
    """The load average as a percentage of the core count: 200 is two tasks for each core."""

    warning: Percent = Percent(200)
    critical: Percent = Percent(400)
    hold: Duration = Duration(5 * MINUTE)


class ThresholdsConfig(ConfigTable, frozen=True):
    cpu: CpuLevels = CpuLevels()
    """The usage of all cores together."""
    memory: MemoryLevels = MemoryLevels()
    """Unreclaimable memory, as a percentage of the machine's memory or the container's limit."""
    swap: SwapLevels = SwapLevels()
    load: LoadLevels = LoadLevels()
    disk: ThresholdLevels = ThresholdLevels()
    """The used space of each filesystem, as df computes it."""
    inodes: ThresholdLevels = ThresholdLevels()
    """The used inodes of each filesystem that has an inode limit."""

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            levels: ThresholdLevels = getattr(self, name)
            # It is valid to set only `critical`, even below the default `warning`.
            if levels.warning > levels.critical and levels.warning != type(levels)().warning:
                raise ValueError(
                    f"{name}: {_format_level_order_error(levels.warning, levels.critical)}"
                )
            if name != "load" and levels.critical > 101:  # 101 disables a threshold
                raise ValueError(f"{name}: critical must be at most 100%, or 101 to disable it")


class DiskConfig(ConfigTable, frozen=True):
    """Thresholds for one filesystem or, with `size` or `files`, for one directory."""

    path: Path
    """A mount point, or any path inside the filesystem."""
    warning: Percent | None = None
    """Applies to both bytes and inodes. The default comes from `[thresholds]`."""
    critical: Percent | None = None
    """Applies to both bytes and inodes. The default comes from `[thresholds]`."""
    ignore: bool = False
    """Do not check this filesystem."""
    size: Size | None = None
    """Treat the directory as a filesystem of this many bytes."""
    files: int | None = None
    """Treat the directory as a filesystem of this many inodes."""

    def __post_init__(self) -> None:
        if self.size is not None and self.size <= 0:
            raise ValueError('size must be more than 0, such as "500MB"')
        if self.files is not None and self.files <= 0:
            raise ValueError("files must be at least 1")
        if self.warning is not None and self.critical is not None and self.warning > self.critical:
            raise ValueError(_format_level_order_error(self.warning, self.critical))

    @property
    def is_directory(self) -> bool:
        return self.size is not None or self.files is not None


def _format_level_order_error(warning: Percent, critical: Percent) -> str:
    return (
        f"warning ({warning}) is above critical ({critical});"
        " both are percentages in use, so lower warning or raise critical"
    )
