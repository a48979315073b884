"""The backup routine: create a version, test that it restores, and prune old versions."""

from contextlib import nullcontext
from dataclasses import dataclass, field

from msgspec.structs import replace

from autoops import guard
from autoops.base.action import Action
from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.model import ActionStatus, AuditEntry
from autoops.tools.backups import job_state
from autoops.tools.backups.actions.create_backup import CreateBackup
from autoops.tools.backups.actions.prune_backups import PruneBackups
from autoops.tools.backups.actions.verify_restore import VerifyRestore
from autoops.tools.backups.jobs import get_job, list_jobs
from autoops.tools.backups.schedule import is_job_due
from autoops.units import DAY
lazy from autoops.skills.daily_ops import hook_recovery
lazy from autoops.tools.backups import hooks
lazy from autoops.tools.backups.actions.run_hooks import RunBeforeCommand

RESTORE_TEST_INTERVAL_S = 7 * DAY


def run_backups(
    ctx: Context,
    job_name: str | None = None,
    *,
    force_restore_test: bool = False,
    interactive: bool = False,
    accept_sources: bool = False,
) -> list[AuditEntry]:
    """Run the job `job_name`, or all jobs and the built-in one. A failed job stops no other.

    Without `job_name`, an unattended caller skips a job whose own schedule is not due.

    A restore test follows weekly, and with `force_restore_test`. The first test follows the first
    backup, unless `interactive` says that an operator is waiting: then it is left to the schedule,
    for up to a week. With `accept_sources`, the version is not suspect, whatever the sources have
    lost.
    """
    entries = []
    for job in [get_job(ctx, job_name)] if job_name else _list_non_drill_jobs(ctx):
        if job_name or ctx.caller.interactive or is_job_due(ctx, job):
            needs_test = force_restore_test or _is_restore_test_due(ctx, job, interactive)
            routine = _BackupRoutine(ctx, job, accept_sources, needs_test)
            routine.run_steps()
            entries += routine.entries
    return entries


@dataclass
class _BackupRoutine:
    """One run of one job. The hooks enclose only the backup, unless they mount the destination."""

    ctx: Context
    job: BackupConfig
    accept_sources: bool
    needs_restore_test: bool
    entries: list[AuditEntry] = field(default_factory=list)

    def run_steps(self) -> None:
        action = CreateBackup(self.job.name, accept_sources=self.accept_sources)
        if not self.job.hooks:
            self._prune_versions()  # versions that an earlier run left may fill the destination
            self._test_and_prune(self._execute_action(action))
            return
        lock = nullcontext(True) if self.ctx.read_only else hooks.lock_run(self.ctx, self.job)
        with lock as is_acquired:
            if is_acquired:
                self._run_with_hooks(replace(action, caller_runs_hooks=True))
            else:
                self._execute_action(action)  # the guard defers it

    def _run_with_hooks(self, action: CreateBackup) -> None:
        if not self.ctx.read_only:
            self._run_after_command()  # of a run that was killed
        if is_pruned := not self._needs_hooks():
            self._prune_versions()
        try:
            before_entry = self._execute_action(RunBeforeCommand(self.job.name))
            if before_entry.result not in (ActionStatus.DONE, ActionStatus.DRY_RUN):
                return
            if not self.job.before_command:
                self.entries.remove(before_entry)
            if not is_pruned:
                self._prune_versions()
            backup_entry = self._execute_action(action)
            if is_enclosed := self._needs_hooks():
                self._test_and_prune(backup_entry)
        finally:
            self._run_after_command()
        if not is_enclosed and not self._needs_hooks():
            self._test_and_prune(backup_entry)

    def _needs_hooks(self) -> bool:
        return job_state.load(self.ctx, self.job).destination_needs_hooks

    def _run_after_command(self) -> None:
        entry = hook_recovery.run_after_command(self.ctx, self.job.name, "the backup has ended")
        if self.job.after_command and entry.result is not ActionStatus.UNNEEDED:
            self.entries.append(entry)

    def _test_and_prune(self, backup_entry: AuditEntry) -> None:
        if backup_entry.result is ActionStatus.DONE and self.needs_restore_test:
            self._execute_action(VerifyRestore(self.job.name))
        if backup_entry.result in (ActionStatus.DONE, ActionStatus.FAILED):
            self._prune_versions()
        elif backup_entry.result is ActionStatus.DRY_RUN and "files" in backup_entry.data:
            self._prune_versions(assumes_new_version=True)

    def _prune_versions(self, *, assumes_new_version: bool = False) -> None:
        action = PruneBackups(self.job.name, assumes_new_version)
        if action.list_excess_version_ids(self.ctx):
            rules = (f"{key} = {count}" for key, count in self.job.retention_counts.items())
            self._execute_action(action, f"the job has {', '.join(rules)}")

    def _execute_action(self, action: Action, reason: str = "") -> AuditEntry:
        reason = reason or ("requested" if self.ctx.caller.interactive else "scheduled")
        self.entries.append(entry := guard.execute_action(self.ctx, action, reason))
        return entry


def _list_non_drill_jobs(ctx: Context) -> list[BackupConfig]:
    """Omit a drill's canary job, which may be removed before it would run."""
    return [
        job
        for job in list_jobs(ctx)
        if not (job.destination and job.destination.is_relative_to(ctx.home.drills_dir))
    ]


def _is_restore_test_due(ctx: Context, job: BackupConfig, interactive: bool) -> bool:
    state = job_state.load(ctx, job)
    last_test = state.restore_test
    is_due_now = bool(last_test.failure) if last_test else not interactive
    elapsed_s = ctx.now().seconds_since(last_test.tested_at if last_test else state.registered_at)
    return is_due_now or elapsed_s >= RESTORE_TEST_INTERVAL_S
