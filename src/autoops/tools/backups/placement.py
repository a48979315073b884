"""Detects a backup destination that is on the same filesystem as a source."""

from pathlib import Path

from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.host.mounts import find_mount, list_mounts


def find_shared_sources(ctx: Context, job: BackupConfig) -> list[Path]:
    """Return the sources that are on the filesystem of the destination. No mount is accessed."""
    destination = job.get_local_directory(ctx.home.config_dir)
    if not destination or destination.is_relative_to(ctx.home.drills_dir):
        return []
    mount_table = list_mounts()
    device = find_mount(destination, mount_table).device
    return [source for source in job.sources if find_mount(source, mount_table).device == device]
