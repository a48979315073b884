"""Discovers the disks, and reads their usage without blocking the check."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from autoops.base.background import BackgroundTask
from autoops.base.report_builder import ReportBuilder
from autoops.config import Config
from autoops.config.health import DiskConfig
from autoops.errors import HostError
from autoops.host import mounts
from autoops.host.mounts import FilesystemUsage, Mount
from autoops.tools.disks import usage
from autoops.units import Duration

PROBE_TIMEOUT_S = 5.0
_REMOTE_INTERVAL_S = 5.0
_INTERVAL_PER_CPU_S = 50


class FilesystemUsageSampler:
    """Measures in a thread, with at most one measurement running, however long it takes."""

    def __init__(
        self, measure: Callable[[], FilesystemUsage], timeout_s: float, interval_s: float
    ) -> None:
        self._measure, self._timeout_s, self._interval_s = measure, timeout_s, interval_s
        self._running_task: BackgroundTask[FilesystemUsage] | None = None
        self._completed_task: BackgroundTask[FilesystemUsage] | None = None
        self._is_stale = False

    def start(self) -> None:
        """Start a measurement if one is due."""
        completed_task = self._completed_task
        is_due = not completed_task or completed_task.age_s >= max(
            self._interval_s, completed_task.cpu_s * _INTERVAL_PER_CPU_S
        )
        if is_due and not self._running_task:
            self._running_task, self._is_stale = BackgroundTask(self._measure), False

    def read(self, *, blocking: bool) -> FilesystemUsage | None:
        """Return the latest measurement, or None if there is none yet.

        Raise `TimeoutError` if hung.
        """
        if task := self._running_task:
            if task.is_done(max_age_s=self._timeout_s if blocking else 0.1):
                self._running_task, self._completed_task = None, None if self._is_stale else task
            elif blocking or task.age_s >= self._timeout_s:
                raise TimeoutError(
                    f"the disk is unresponsive: no answer in {Duration(self._timeout_s)}"
                )
        return self._completed_task.get_result() if self._completed_task else None

    def invalidate_cache(self) -> None:
        self._completed_task, self._is_stale = None, True


class Volume:
    """A filesystem, named after its primary mount point, or a `[[disk]]` directory."""

    def __init__(
        self, config: Config, path: Path, mount: Mount | None, entry: DiskConfig | None
    ) -> None:
        self.path, self.subject, self.mount, self.entry = path, str(path), mount, entry
        self.byte_levels, self.inode_levels = usage.resolve_levels(config, entry)
        self.probe: FilesystemUsageSampler | None = None
        if entry and entry.is_directory:
            timeout_s = usage.WALK_TIMEOUT_S + PROBE_TIMEOUT_S
            self.probe = FilesystemUsageSampler(
                usage.DirectoryUsageReader(entry).read, timeout_s, 0
            )
        elif mount and mount.may_hang:
            self.probe = FilesystemUsageSampler(
                partial(mounts.get_usage, path), PROBE_TIMEOUT_S, _REMOTE_INTERVAL_S
            )

    def read_usage(self, builder: ReportBuilder) -> FilesystemUsage | None:
        if self.probe:
            return self.probe.read(blocking=not builder.wake)
        if not self.mount:
            raise HostError("the path does not exist; mount it, or correct it in [[disk]]")
        return mounts.get_usage(self.path)


def discover_volumes(
    config: Config, mount_table: Sequence[Mount], known_volumes: Sequence[Volume]
) -> list[Volume]:
    """Return a volume for each filesystem and directory. Reuse unchanged ones with their probes."""
    entries = usage.map_entries_by_device(config, mount_table)
    primary_mounts: dict[str, Mount] = {}
    for mount in sorted(
        mount_table, key=lambda mount: (not mount.is_filesystem_root, len(mount.path.parts))
    ):
        if mount.has_capacity or mount.device in entries:
            primary_mounts.setdefault(mount.device, mount)
    volume_specs: dict[Path, tuple[Mount | None, DiskConfig | None]] = {
        mount.path: (mount, entries.get(device)) for device, mount in primary_mounts.items()
    }
    for entry in config.disks:
        if entry.is_directory or not (
            mounts.find_mount(entry.path, mount_table).may_hang or os.path.exists(entry.path)
        ):
            volume_specs[entry.path] = None, entry
    reusable_volumes = {
        (volume.path, volume.mount, volume.entry): volume for volume in known_volumes
    }
    return [
        reusable_volumes.get((path, mount, entry)) or Volume(config, path, mount, entry)
        for path, (mount, entry) in volume_specs.items()
        if not (entry and entry.ignore)
    ]
