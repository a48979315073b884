"""Runs a job's task: in this process if interactive, otherwise in a child with a timeout."""

import os
import sys
from enum import StrEnum
from pathlib import Path

from autoops import codec
from autoops.base.action import ActionResult
from autoops.config import Config
from autoops.config.backups import BackupConfig
from autoops.context import Context, open_store
from autoops.errors import AutoopsError, HostError, format_error
from autoops.home import Home
from autoops.host import commands
from autoops.model import FrozenStruct
from autoops.state import backup_hooks
from autoops.units import MINUTE
lazy from autoops.tools.backups import operations


class BackupTask(StrEnum):
    CREATE_BACKUP = "back-up"
    CREATE_BACKUP_AND_ACCEPT = "back-up-accepting"
    REPLACE_CORRUPT = "replace-damaged"
    PRUNE = "prune"
    VERIFY_RESTORE = "try-restore"


class _WorkerRequest(FrozenStruct, frozen=True):
    """The child's input. It includes `job`, because the configuration file may have changed."""

    task: BackupTask
    job: BackupConfig
    home: tuple[Path, Path, Path]


def get_work_lock_name(job: BackupConfig) -> str:
    """Return the lock of the worker process, which may outlive the holder of the guard's lock."""
    return f"backup-work:{job.name}"


def is_job_running(ctx: Context, job: BackupConfig) -> bool:
    lock_names = (get_work_lock_name(job), backup_hooks.get_lock_name(job.name))
    return any(map(ctx.locks.is_locked, lock_names))


def get_worker_marker(ctx: Context, job: BackupConfig) -> tuple[str, str]:
    """Return the name and value of the environment variable that identifies the job's worker."""
    return "AUTOOPS_BACKUP_WORKER", str(ctx.home.private_dir / job.name)


def run_task(ctx: Context, job: BackupConfig, task: BackupTask) -> ActionResult:
    if ctx.caller.interactive:
        return _run_task_in_process(ctx, job, task)
    directories = (ctx.home.config_dir, ctx.home.data_dir, ctx.home.logs_dir)
    request = _WorkerRequest(task, job.drop_schedule(), directories)
    process_result = commands.run(
        commands.build_module_command(__name__),
        # restic would outlive a killed child, so the child is given the time to end it first.
        timeout_s=job.timeout + (MINUTE if job.restic else 0),
        stdin=codec.encode(request).encode(),
        env=dict([*os.environ.items(), get_worker_marker(ctx, job)]),
    )
    process_result.require_success()
    return codec.decode(process_result.stdout, ActionResult)


def _run_task_in_process(ctx: Context, job: BackupConfig, task: BackupTask) -> ActionResult:
    with ctx.locks.acquire(get_work_lock_name(job)) as is_acquired:
        if not is_acquired:
            raise HostError(f"backup {job.name} is already running")
        if task is BackupTask.PRUNE:
            return operations.prune_versions(ctx, job)
        if task is BackupTask.VERIFY_RESTORE:
            return operations.verify_restore(ctx, job)
        return operations.create_backup(
            ctx,
            job,
            is_corruption_reported=task is BackupTask.REPLACE_CORRUPT,
            accept_sources=task is BackupTask.CREATE_BACKUP_AND_ACCEPT,
        )


def main() -> None:
    request = codec.decode(sys.stdin.buffer.read(), _WorkerRequest)
    home = Home(*request.home)
    try:
        ctx = Context(home, Config(), open_store(home, write=True))
        sys.stdout.write(codec.encode(_run_task_in_process(ctx, request.job, request.task)))
    except (AutoopsError, OSError) as error:
        sys.exit(codec.escape_control_characters(format_error(error)))


if __name__ == "__main__":
    main()
