"""Builds a job's sources, without transient files and autoops's own credentials."""

import os
from pathlib import Path

from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.host.mounts import list_mounts
from autoops.state.backup_hooks import get_records_directory
from autoops.tools.backups.sources import BackupSources
from autoops.tools.backups.work_directory import get_work_root
lazy from autoops.base.claude_client import get_credentials_path


def build_sources(ctx: Context, job: BackupConfig, work_directory: Path | None) -> BackupSources:
    """Return the sources of `job`, with a snapshot of autoops's store in `work_directory`.

    Without `work_directory`, use the result only to measure the sources.
    """
    own_paths = _list_credentials(ctx)
    if job.name == BUILTIN_JOB_NAME:
        own_paths += _list_transient_paths(ctx)
    excluded_paths = {
        get_work_root(ctx),
        os.path.realpath(get_records_directory(ctx)),
        *map(os.path.realpath, own_paths),
        *(mount.path for mount in list_mounts() if mount.is_pseudo_filesystem),
    }
    if destination := job.get_local_directory(ctx.home.config_dir):
        excluded_paths.add(destination := Path(os.path.realpath(destination)))
    sources = BackupSources(job.sources, job.exclude_patterns, frozenset(map(str, excluded_paths)))
    store_path = Path(os.path.realpath(ctx.store.path))
    if work_directory and any(root in store_path.parents for root in sources.roots.values()):
        sources.snapshot_paths[str(store_path)] = copy_path = work_directory / "store"
        ctx.store.write_snapshot(copy_path)
        copy_path.chmod(0o600)
    if destination in sources.roots.values():
        raise ConfigError(f"{destination} is both source and destination; change one")
    return sources


def _list_transient_paths(ctx: Context) -> list[Path]:
    return [
        ctx.locks.file,
        ctx.home.fragments_dir,
        ctx.home.private_dir / "quarantine",
        ctx.home.state_dir / "reserve",
        *ctx.home.state_dir.glob("*.corrupt-*"),
    ]


def _list_credentials(ctx: Context) -> list[Path]:
    """Return the paths that no job saves, so that no deleted or replaced key stays in a backup."""
    return [
        get_credentials_path(ctx.home),
        ctx.home.private_dir / "claude",
        ctx.home.web_token_file,
    ]
