"""The usage and thresholds of a disk: a filesystem, or a `[[disk]]` directory with a limit."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from autoops.config import Config
from autoops.config.base import ThresholdLevels
from autoops.config.health import DiskConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import mounts
lazy from autoops.host import processes
lazy from autoops.tools.disks.directory_sizes import measure_tree

WALK_TIMEOUT_S = 20.0


def measure_usage(ctx: Context, path: Path) -> mounts.FilesystemUsage:
    """Measure the `[[disk]]` directory at `path`, or else the filesystem that contains `path`."""
    entry = _find_directory_entry(ctx.config, path)
    return DirectoryUsageReader(entry).read() if entry else mounts.get_usage(path)


def get_levels(config: Config, path: Path) -> tuple[ThresholdLevels, ThresholdLevels]:
    """Return the byte and inode thresholds of the disk that `measure_usage` measures."""
    entry = _find_directory_entry(config, path)
    if not entry and config.disks:
        mount_table = mounts.list_mounts()
        entry = map_entries_by_device(config, mount_table).get(
            mounts.find_mount(path, mount_table).device
        )
    return resolve_levels(config, entry)


def resolve_levels(
    config: Config, entry: DiskConfig | None
) -> tuple[ThresholdLevels, ThresholdLevels]:
    def apply_overrides(defaults: ThresholdLevels) -> ThresholdLevels:
        if entry is None:
            return defaults
        warning, critical = entry.warning, entry.critical
        if critical is None:
            critical = defaults.critical if warning is None else max(warning, defaults.critical)
        if warning is None:
            warning = min(defaults.warning, critical)
        return replace(defaults, warning=warning, critical=critical)

    return apply_overrides(config.thresholds.disk), apply_overrides(config.thresholds.inodes)


def map_entries_by_device(
    config: Config, mount_table: Sequence[mounts.Mount]
) -> dict[str, DiskConfig]:
    """Return the `[[disk]]` entry of each filesystem, preferring one that names a mount point."""
    entries: dict[str, DiskConfig] = {}
    for entry in config.disks:
        if entry.is_directory:
            continue
        mount = mounts.find_mount(entry.path, mount_table)
        if mount.path == entry.path:
            entries[mount.device] = entry
        elif mount.may_hang or _is_present(entry):
            entries.setdefault(mount.device, entry)
    return entries


class DirectoryUsageReader:
    """Measures a directory like a filesystem: a deleted file counts until it is closed."""

    def __init__(self, entry: DiskConfig) -> None:
        self._entry = entry
        self._last_empty_scan_mtime_ns: int | None = None

    def read(self) -> mounts.FilesystemUsage:
        tree = measure_tree(self._entry.path, timeout_s=WALK_TIMEOUT_S)
        deleted_sizes = self._list_deleted_file_sizes(
            Path(tree.total.path), tree.directory_mtime_ns
        )
        usage = mounts.FilesystemUsage(
            *_compute_used_and_free(tree.total.bytes + sum(deleted_sizes), self._entry.size),
            *_compute_used_and_free(tree.total.files + len(deleted_sizes), self._entry.files),
        )
        if tree.incomplete_reason and max(usage.percent, usage.inode_percent) < 100:
            raise HostError(tree.incomplete_reason)
        return usage

    def _list_deleted_file_sizes(self, directory: Path, mtime_ns: int) -> list[int]:
        """Return the sizes of the deleted files below `directory` that are still open.

        Deleting a file changes its directory's mtime, so skip the process scan if the last scan
        found none and `mtime_ns` is unchanged.
        """
        if mtime_ns == self._last_empty_scan_mtime_ns:
            return []
        # A second change within the filesystem's timestamp resolution leaves the same mtime.
        is_mtime_stable = abs(time.time_ns() - mtime_ns) > 2e9
        files = processes.list_open_files(
            mounts.find_mount(directory, mounts.list_mounts()), deleted_only=True
        )
        sizes = {
            file.inode: file.size_bytes
            for file in files
            if Path(file.path).is_relative_to(directory)
        }
        self._last_empty_scan_mtime_ns = mtime_ns if is_mtime_stable and not sizes else None
        return list(sizes.values())


def _compute_used_and_free(used: int, limit: int | None) -> tuple[int, int]:
    return (used, max(0, limit - used)) if limit else (0, 0)


def _find_directory_entry(config: Config, path: Path) -> DiskConfig | None:
    return next((disk for disk in config.disks if disk.is_directory and disk.path == path), None)


def _is_present(entry: DiskConfig) -> bool:
    """Return whether the entry's disk is present.

    An unmounted disk leaves an empty directory or none. An `ignore` entry for it must not apply to
    the parent filesystem.
    """
    if entry.ignore:
        with suppress(OSError), os.scandir(entry.path) as names:
            return any(names)
    return os.path.exists(entry.path)
