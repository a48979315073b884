"""Checks that each backup job has a recent, intact backup."""

from collections.abc import Callable

from autoops.base.check import Check
from autoops.codec import to_builtins
from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.errors import format_error
from autoops.model import CheckReport, Cycle, Evidence, Finding, FrozenStruct, Instant, Status
from autoops.state import cycle_runs
from autoops.tools.backups import job_state, schedule
from autoops.tools.backups.checksums import MARKER_FILE, format_missing_marker_error
from autoops.tools.backups.corruption_detector import CorruptionDetector
from autoops.tools.backups.job_state import JobState
from autoops.tools.backups.records import BackupOutcome
from autoops.tools.backups.setup_findings import (
    CHECK_NAME,
    check_after_command,
    check_placement,
    check_timer,
)
from autoops.tools.backups.worker import is_job_running
from autoops.units import MINUTE, Duration, format_count

_CHECK_DISK_ADVICE = "Check the destination's disk, and whether another program writes to it."
_CATCH_UP_S = 3 * MINUTE
"""How long the daemon has to start a run that was missed during sleep or downtime."""
_INCOMPLETE_KINDS = {
    BackupOutcome.UNVERIFIED: "backup_unverified",
    BackupOutcome.PARTIAL: "backup_partial",
}
_MIN_INTERVAL_S = 5.0


class BackupEvidence(FrozenStruct, frozen=True):
    """The part of a finding's evidence that the playbook reads. Each field is a stored key."""

    replaced: bool = False
    """A new version has already replaced the corrupt one."""


class _JobProblem(FrozenStruct, frozen=True):
    kind: str
    severity: Status
    summary: str
    advice: str = ""
    evidence: BackupEvidence = BackupEvidence()


class BackupsCheck(Check):
    """Reads the job state and the times of stored files, and a file only if its times changed."""

    name = CHECK_NAME
    config_fields = ("backups", "schedule", "profile")

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._max_schedule_gap_s = ctx.config.get_timing(Cycle.DAILY_OPS).get_max_interval_s(
            ctx.now().wall
        )
        self._corruption_detector = CorruptionDetector()
        self._overdue_since: dict[str, Instant] = {}
        self._is_continuous = False

    def subscribe(self, wake: Callable[[], None]) -> None:  # noqa: ARG002
        self._is_continuous = True

    def get_interval_s(self) -> float:
        return max(_MIN_INTERVAL_S, super().get_interval_s())

    def run_check(self) -> CheckReport:
        findings: list[Finding] = []
        limitations: list[str] = []
        pending, jobs = [], []
        states = [job_state.register_job(self.ctx, job) for job in self.ctx.config.backups]
        self._corruption_detector.start_run(states)
        for job, state in zip(self.ctx.config.backups, states, strict=True):
            evidence = _build_evidence(job, state)
            next_run_at = schedule.get_next_run_time(self.ctx, job, state)
            timing = job.schedule or self.ctx.config.get_timing(Cycle.DAILY_OPS)
            jobs.append(
                evidence
                | {"schedule": str(timing), "next_run_at": next_run_at and str(next_run_at)}
            )
            findings += filter(
                None, [check_placement(self.ctx, job, state), check_after_command(job, state)]
            )
            if state.restore_test and state.restore_test.limitation:
                limitations.append(f"restore test of {job.name}: {state.restore_test.limitation}")
            try:
                problem = self._evaluate_job(job, state)
            except OSError as error:
                findings.append(Finding.create_unknown(self.name, job.name, format_error(error)))
                continue
            if self._is_catching_up(job, problem) or (problem and self._is_changing(job, state)):
                pending.append(job.name)
            elif problem:
                findings.append(
                    Finding(
                        self.name,
                        job.name,
                        problem.kind,
                        problem.severity,
                        problem.summary,
                        evidence | to_builtins(problem.evidence),
                        problem.advice,
                    )
                )
        if not self._is_continuous:  # the daemon runs the schedules itself
            findings += filter(None, [check_timer(self.ctx)])
        unsaved_count = sum(not job["saved_at"] for job in jobs)
        summary = format_count(len(jobs), "job") + (
            f", {unsaved_count} without a backup yet" if unsaved_count else ""
        )
        if scheduled_names := {job.name for job in self.ctx.config.backups if job.schedule}:
            next_time, name = min(
                (job["next_run_at"], job["name"]) for job in jobs if job["name"] in scheduled_names
            )
            summary += f"; {name} is next due at {next_time}"
        summary = "; ".join([summary, *limitations])
        return CheckReport(self.name, summary, tuple(findings), tuple(pending), {"jobs": jobs})

    def _is_catching_up(self, job: BackupConfig, problem: _JobProblem | None) -> bool:
        """Return whether `job` is overdue, but its scheduler has not yet had time to run it."""
        if not (job.schedule and problem and problem.kind == "backup_overdue"):
            self._overdue_since.pop(job.name, None)
            return False
        now = self.ctx.now()
        if self._is_continuous:
            return now.seconds_since(self._overdue_since.setdefault(job.name, now)) < _CATCH_UP_S
        last_cycle = cycle_runs.get_last_run(self.ctx.store, Cycle.MONITORING)
        return not self.ctx.read_only and last_cycle is not None and last_cycle.is_overdue(now)

    def _is_changing(self, job: BackupConfig, state: JobState) -> bool:
        if is_job_running(self.ctx, job):
            # Beyond this age, the running backup is assumed to hang.
            return self._get_age_s(state) < 2 * self._get_max_age_s(job, state) + job.timeout
        new_state = job_state.load(self.ctx, job)
        return (new_state.versions, new_state.last_run) != (state.versions, state.last_run)

    def _get_max_age_s(self, job: BackupConfig, state: JobState) -> float:
        if job.schedule:
            return schedule.get_max_age_s(
                job.schedule, self.ctx.now().wall - self._get_age_s(state)
            )
        return self._max_schedule_gap_s + max(self._max_schedule_gap_s / 4, 2 * MINUTE)

    def _get_age_s(self, state: JobState) -> float:
        return self.ctx.now().seconds_since(state.saved_at or state.registered_at)

    def _evaluate_job(self, job: BackupConfig, state: JobState) -> _JobProblem | None:
        """Return the most severe problem of `job`, if it has one."""
        name, last_run, directory = job.name, state.last_run, job.destination
        retry_advice = f'Fix the cause, then run "autoops backup {name}".'
        if last_run and last_run.outcome is BackupOutcome.FAILED:
            summary = f"backup {name} failed: {last_run.detail}"
            return _JobProblem("backup_failed", Status.CRITICAL, summary, retry_advice)
        is_available = (
            not (directory and state.is_initialized) or (directory / MARKER_FILE).exists()
        )
        if (
            directory
            and is_available
            and (found := self._corruption_detector.find_corrupt_version(directory, state))
        ):
            version, corruption = found
            severity = Status.CRITICAL if version.id == state.current_id else Status.WARNING
            summary = f"backup {name}: {corruption}"
            return _JobProblem("backup_corrupt", severity, summary, _CHECK_DISK_ADVICE)
        if (age_s := self._get_age_s(state)) > self._get_max_age_s(job, state):
            event = "the last backup was" if state.saved_at else "no backup since it was configured"
            summary = f"backup {name} is overdue: {event} {Duration(age_s)} ago"
            return _JobProblem("backup_overdue", Status.CRITICAL, summary, retry_advice)
        if directory and not is_available and not state.is_mounted_by_hooks(job):
            summary = f"backup {name}: {format_missing_marker_error(directory)}"
            return _JobProblem("backup_failed", Status.WARNING, summary)
        return _evaluate_last_backup(name, state, retry_advice)


def _evaluate_last_backup(name: str, state: JobState, retry_advice: str) -> _JobProblem | None:
    """Return the problem of a job that has a recent backup, if there is one."""
    if state.suspicion:
        advice = (
            "Earlier versions are retained, and restore uses the last good one."
            f' If the change is intended, run "autoops backup {name} --accept-size".'
        )
        return _JobProblem(
            state.suspicion_kind, Status.WARNING, f"backup {name}: {state.suspicion}", advice
        )
    if (run := state.last_run) and (kind := _INCOMPLETE_KINDS.get(run.outcome)):
        return _JobProblem(kind, Status.WARNING, f"backup {name} is {run.detail}", retry_advice)
    if state.restore_test and state.restore_test.failure:
        summary = f"backup {name}: {state.restore_test.failure}"
        return _JobProblem("backup_failed", Status.CRITICAL, summary, retry_advice)
    if state.corruption:
        summary = f"backup {name}: {state.corruption}; a new backup was created"
        return _JobProblem(
            "backup_corrupt",
            Status.WARNING,
            summary,
            _CHECK_DISK_ADVICE,
            BackupEvidence(replaced=True),
        )
    return None


def _build_evidence(job: BackupConfig, state: JobState) -> Evidence:
    return {
        "name": job.name,
        "place": state.destination,
        "saved_at": str(state.saved_at.wall) if state.saved_at else None,
        "version": state.current_id,
        "versions": len(state.versions),
    }
