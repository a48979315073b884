"""Selects the backend that a backup job is configured to use."""

from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.tools.backups.backends.base import BackupBackend
lazy from autoops.tools.backups.backends.archive import ArchiveBackend
lazy from autoops.tools.backups.backends.restic import ResticBackend


def create_backend(ctx: Context, job: BackupConfig) -> BackupBackend:
    return ResticBackend(ctx, job) if job.restic else ArchiveBackend(ctx, job)
