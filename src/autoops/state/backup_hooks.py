"""The record of each backup job whose `after_command` is pending.

A record is a private file, because the commands in it may contain secrets, and because it must
survive a corrupt store. The process that runs the hooks holds the job's hook lock.
"""

import os
from pathlib import Path

from autoops.context import Context


def get_records_directory(ctx: Context) -> Path:
    return ctx.home.private_dir / "backup-hooks"


def get_record_path(ctx: Context, job_name: str) -> Path:
    return get_records_directory(ctx) / f"{job_name}.json"


def get_lock_name(job_name: str) -> str:
    return f"backup-hooks:{job_name}"


def list_pending_jobs(ctx: Context) -> list[str]:
    try:
        file_names = os.listdir(get_records_directory(ctx))
    except OSError:
        return []
    return [name.removesuffix(".json") for name in file_names if name.endswith(".json")]


def list_abandoned_jobs(ctx: Context) -> list[str]:
    """Return the jobs whose process ended before it had run `after_command`."""
    return [name for name in list_pending_jobs(ctx) if not ctx.locks.is_locked(get_lock_name(name))]
