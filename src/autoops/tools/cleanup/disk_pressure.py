"""Computes how much must be freed on a disk, and finds the cleanup rules that apply to it."""

import os
import time
from pathlib import Path

from autoops.base.thresholds import HYSTERESIS_RATIO
from autoops.config.base import ThresholdLevels
from autoops.config.cleanup import CleanupConfig
from autoops.context import Context
from autoops.host import mounts, truncation
from autoops.host.mounts import FilesystemUsage
from autoops.model import FrozenStruct
from autoops.tools.disks.usage import get_levels, measure_usage
from autoops.units import Percent

_TARGET_RATIO = HYSTERESIS_RATIO - 0.02
"""The target usage, as a fraction of the warning threshold. It leaves space for a few writes."""
_DEFERRED_FREE_TYPES = ("btrfs", "xfs", "zfs")
_DEFERRED_FREE_TIMEOUT_S = 5.0


class DiskPressure(FrozenStruct, frozen=True):
    usage: FilesystemUsage
    excess_bytes: float
    """The bytes to free; 0 if the health check would already report the disk as OK."""
    excess_inodes: float

    @staticmethod
    def measure(ctx: Context, disk: Path) -> DiskPressure:
        usage = measure_usage(ctx, disk)
        byte_levels, inode_levels = get_levels(ctx.config, disk)
        return DiskPressure(
            usage,
            _compute_excess(usage.used_bytes, usage.total_bytes, byte_levels),
            _compute_excess(usage.used_inodes, usage.total_inodes, inode_levels),
        )

    def __bool__(self) -> bool:
        return bool(self.excess_bytes or self.excess_inodes)

    def __str__(self) -> str:
        inode_text = f"{Percent(self.usage.inode_percent)} of its inodes"
        return (
            inode_text
            if self.excess_inodes and not self.excess_bytes
            else str(Percent(self.usage.percent))
        )


def measure_after_freeing(
    ctx: Context, disk: Path, pressure_before: DiskPressure, freed_bytes: int
) -> DiskPressure:
    """Return the pressure once the filesystem has accounted for `freed_bytes`.

    Some filesystems free blocks in the background, so that an immediate reading would cause more
    deletions than are needed. The wait is bounded, since a snapshot may retain the blocks.
    """
    mount = mounts.find_mount(disk, mounts.list_mounts())
    if mount.type not in _DEFERRED_FREE_TYPES or _is_directory_disk(ctx, disk):
        return DiskPressure.measure(ctx, disk)
    truncation.release_freed_blocks(mount.path)
    deadline = time.monotonic() + _DEFERRED_FREE_TIMEOUT_S
    while True:
        pressure_after = DiskPressure.measure(ctx, disk)
        is_accounted = (
            pressure_before.usage.used_bytes - pressure_after.usage.used_bytes >= 0.9 * freed_bytes
        )
        if is_accounted or time.monotonic() > deadline:
            return pressure_after
        time.sleep(0.05)


def is_on_disk(ctx: Context, disk: Path, real_path: Path) -> bool:
    """Return whether `real_path`, which is on the filesystem of `disk`, counts towards `disk`."""
    return not _is_directory_disk(ctx, disk) or real_path.is_relative_to(os.path.realpath(disk))


def find_disk_rules(ctx: Context, disk: Path) -> list[tuple[CleanupConfig, str]]:
    """Return each rule that applies to `disk`, with its subdirectory on `disk`, or "" for all."""
    mount_table = mounts.list_mounts()
    mount, matches = mounts.find_mount(disk, mount_table), []
    for rule in ctx.config.cleanups:
        if (rule_mount := mounts.find_mount(rule.path, mount_table)).device != mount.device:
            continue
        root, real_path = Path(os.path.realpath(rule.path)), Path(os.path.realpath(disk))
        if is_on_disk(ctx, disk, root):
            matches.append((rule, ""))
        elif rule_mount == mount and real_path.is_relative_to(root):
            matches.append((rule, real_path.relative_to(root).as_posix()))
    return matches


def _is_directory_disk(ctx: Context, disk: Path) -> bool:
    return any(entry.is_directory and entry.path == disk for entry in ctx.config.disks)


def _compute_excess(used_amount: int, capacity: int, levels: ThresholdLevels) -> float:
    threshold = capacity * min(levels.warning, levels.critical) / 100
    return (
        used_amount - threshold * _TARGET_RATIO
        if capacity and used_amount >= threshold * HYSTERESIS_RATIO
        else 0
    )
