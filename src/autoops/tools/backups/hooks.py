"""Runs a job's `before_command` and `after_command`. The caller holds the lock of `lock_hooks`.

The record is on disk before `before_command` starts, and is marked before `after_command` starts.
`after_command` therefore starts exactly once, whichever process ends at whatever time.
"""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import msgspec

from autoops import codec
from autoops.base.action import ActionResult
from autoops.config.backups import BackupConfig
from autoops.config.secrets import collect_secrets
from autoops.context import Context
from autoops.errors import AutoopsError, HostError, format_error
from autoops.host import atomic_write, commands, paths, termination
from autoops.host.process_identity import ProcessIdentity, get_own_identity
from autoops.model import RULES_CALLER, Evidence, generate_id
from autoops.redact import redact
from autoops.state import backup_hooks
from autoops.tools.backups import hook_pauses, job_state, worker
from autoops.tools.plugins.runner import resolve_trusted_command
from autoops.units import Duration
lazy from autoops.tools.backups.backends.factory import create_backend

_BEFORE_ID_VARIABLE = "AUTOOPS_BEFORE_COMMAND_ID"
_MAX_OUTPUT_LINE_COUNT, _MAX_OUTPUT_LENGTH = 3, 500
_PROBE_TIMEOUT = Duration(20)
_KILL_TIMEOUT_S = 5.0


class _HookRecord(msgspec.Struct):
    job: BackupConfig
    """A copy, because the job may be edited or removed before `after_command` runs."""
    owner: ProcessIdentity
    before_id: str
    """Marks the processes of `before_command`. Empty once that command has ended."""
    outcome: str = "interrupted"
    version: str = ""
    detail: str = ""
    has_after_started: bool = False


@contextmanager
def lock_hooks(ctx: Context, job_name: str) -> Iterator[bool]:
    """Yield whether the lock was acquired. In the block, SIGTERM unwinds the stack like Ctrl-C."""
    with (
        ctx.locks.acquire(backup_hooks.get_lock_name(job_name)) as is_acquired,
        termination.handle_termination(),
    ):
        yield is_acquired


@contextmanager
def lock_run(ctx: Context, job: BackupConfig) -> Iterator[bool]:
    """Like `lock_hooks`, but also wait up to `job.timeout` for jobs that have conflicting hooks.

    Otherwise, one job's `after_command` would unmount the disk or start the service of another.
    """
    resources = {shlex.join(command) for command in job.hooks.values()}
    if (state := job_state.load(ctx, job)).is_mounted_by_hooks(job):
        resources.add(state.destination)
    lock_names = (f"backup-shared:{resource}" for resource in resources)
    with lock_hooks(ctx, job.name) as is_acquired:
        timeout_s = job.timeout if is_acquired else 0
        with ctx.locks.acquire(*lock_names, timeout_s=timeout_s) as is_exclusive:
            yield is_acquired and is_exclusive


def is_after_command_pending(ctx: Context, job_name: str) -> bool:
    return backup_hooks.get_record_path(ctx, job_name).exists()


def run_before_command(ctx: Context, job: BackupConfig) -> ActionResult:
    """Make `after_command` pending, and run `before_command`. Raise `HostError` if that fails.

    Neither command runs unless both are trusted.
    """
    for key, command in job.hooks.items():
        try:
            resolve_trusted_command(command, ctx.home.config_dir)
        except HostError as error:
            raise HostError(f"{key}: {error}") from error
    record = _HookRecord(job.drop_schedule(), get_own_identity(), generate_id())
    if not job.before_command:
        _save_record(ctx, record)
        return ActionResult("the job has no before_command")
    previous_access = _probe_destination(ctx, job)
    _save_record(ctx, record)
    with hook_pauses.pause_stopped_services(ctx, job):
        variables = {_BEFORE_ID_VARIABLE: record.before_id}
        failure = _run_hook(ctx, job, job.before_command, job.before_timeout_s, variables)
        record.before_id = ""
        _save_record(ctx, record)
    if failure:
        raise HostError(f"before_command failed: {failure}")
    state = job_state.load(ctx, job)
    if _is_remote(ctx, job):
        state.destination_needs_hooks = not previous_access
    elif previous_access != _probe_destination(ctx, job):
        state.destination_needs_hooks = True
    job_state.save(ctx, job, state)
    return ActionResult("exited with 0")


def record_outcome(ctx: Context, job_name: str, run_data: Evidence) -> None:
    """Store the result of the backup, a `BackupRun` as builtins, for `after_command`."""
    if is_after_command_pending(ctx, job_name):
        record = _load_record(ctx, job_name)
        record.outcome = run_data.get("outcome", "failed")
        record.version, record.detail = run_data.get("version", ""), run_data.get("detail", "")
        with suppress(OSError):
            _save_record(ctx, record)


def run_after_command(ctx: Context, job_name: str) -> ActionResult:
    """Run the pending `after_command`, and store a failure for the check to report.

    The caller defers termination signals, so that Ctrl-C cannot cut the command short.
    """
    try:
        record = _load_record(ctx, job_name)
    except (ValueError, msgspec.DecodeError) as error:
        (path := backup_hooks.get_record_path(ctx, job_name)).unlink()
        raise HostError(f"{path} is corrupt ({error}); run after_command manually") from error
    job = record.job
    if record.has_after_started:
        failure = "autoops was killed while it ran, so its result is unknown"
    else:
        if record.owner != get_own_identity():
            _kill_running_step(ctx, record)
        record.has_after_started = True
        with suppress(OSError):  # a full disk must not leave an application stopped
            _save_record(ctx, record)
        variables = {
            "AUTOOPS_BACKUP_OUTCOME": record.outcome,
            "AUTOOPS_BACKUP_VERSION": record.version,
            "AUTOOPS_BACKUP_DETAIL": codec.escape_control_characters(redact(record.detail)),
        }
        failure = _run_hook(ctx, job, job.after_command, job.after_timeout_s, variables)
    backup_hooks.get_record_path(ctx, job_name).unlink()
    hook_pauses.resume_services(ctx, job_name)
    state = job_state.load(ctx, job)
    state.after_command_failure = failure
    if record.version and not _is_remote(ctx, job):  # it was available during the backup
        state.destination_needs_hooks = not _probe_destination(ctx, job)
    job_state.save(ctx, job, state)
    success = "exited with 0" if job.after_command else "the job has no after_command"
    return ActionResult(failure or success, failed=bool(failure))


def interrupt_own_run(ctx: Context, job_name: str) -> bool:
    """End the job's backup if this process or a descendant runs it. Return whether one does."""
    try:
        record = _load_record(ctx, job_name)
    except FileNotFoundError:
        return False
    if record.owner != get_own_identity():
        return termination.terminate_descendant(record.owner)
    _kill_running_step(ctx, record)
    return True


def _kill_running_step(ctx: Context, record: _HookRecord) -> None:
    """Kill `before_command` or the worker, neither of which may overlap `after_command`."""
    if record.before_id:
        termination.kill_marked_processes(_BEFORE_ID_VARIABLE, record.before_id)
    termination.kill_marked_processes(*worker.get_worker_marker(ctx, record.job))
    with ctx.locks.acquire(worker.get_work_lock_name(record.job), timeout_s=_KILL_TIMEOUT_S):
        pass


def _run_hook(
    ctx: Context,
    job: BackupConfig,
    command: Sequence[str],
    timeout_s: float,
    variables: Mapping[str, str],
) -> str:
    """Run `command`, if any. Return why it failed, with its last output, or "" on success."""
    if not command:
        return ""
    job_variables = {
        "AUTOOPS_BACKUP_NAME": job.name,
        "AUTOOPS_BACKUP_DESTINATION": job_state.format_destination(job),
    }
    try:
        result = commands.run(
            resolve_trusted_command(command, ctx.home.config_dir),
            timeout_s=timeout_s,
            env={**job_variables, **variables},
            directory=ctx.home.config_dir,
            may_daemonize=True,
        )
    except commands.CommandTimeoutError as error:
        reason, output = str(error), error.output
    except (HostError, OSError) as error:
        reason, output = format_error(error), ""
    else:
        if not result.exit_code:
            return ""
        reason = f"{command[0]} exited with {result.exit_code}"
        output = result.stderr.strip() or result.stdout
    # Redact before the final cut, since a cut secret is not recognized.
    lines = redact(output[-65536:], collect_secrets(ctx.config)).strip().splitlines()
    tail = " | ".join(lines[-_MAX_OUTPUT_LINE_COUNT:])[-_MAX_OUTPUT_LENGTH:]
    return f"{reason}: {tail}" if tail else reason


def _probe_destination(ctx: Context, job: BackupConfig) -> tuple[int, ...]:
    """Return a value that changes if the destination is mounted over; empty if it is unusable."""
    # restic commands have a timeout only if the caller is non-interactive.
    backend = create_backend(
        replace(ctx, caller=RULES_CALLER), msgspec.structs.replace(job, timeout=_PROBE_TIMEOUT)
    )
    with suppress(AutoopsError, OSError):
        backend.check_available(job_state.load(ctx, job))
        if not (directory := job.get_local_directory(ctx.home.config_dir)):
            return (len(backend.list_versions()),)
        if os.access(directory, os.W_OK):
            return (file_stat := directory.stat()).st_dev, file_stat.st_ino
    return ()


def _is_remote(ctx: Context, job: BackupConfig) -> bool:
    return not job.get_local_directory(ctx.home.config_dir)


def _load_record(ctx: Context, job_name: str) -> _HookRecord:
    return codec.decode(backup_hooks.get_record_path(ctx, job_name).read_bytes(), _HookRecord)


def _save_record(ctx: Context, record: _HookRecord) -> None:
    paths.create_private_directory(backup_hooks.get_records_directory(ctx))
    atomic_write.write(backup_hooks.get_record_path(ctx, record.job.name), codec.encode(record))
