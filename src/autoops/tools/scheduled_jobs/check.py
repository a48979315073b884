"""`[[job]]`: reports scheduled jobs that are missed, failed, stuck, or far shorter or smaller."""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from autoops.base.check import Check
from autoops.base.report_builder import ReportBuilder
from autoops.config.scheduled_jobs import CHECK_NAME, JobConfig
from autoops.context import Context
from autoops.errors import AutoopsError, HostError
from autoops.host import job_spool
from autoops.model import CheckReport, Evidence, Finding, Instant
from autoops.state.job_units import STATE_PREFIX
from autoops.tools.scheduled_jobs import findings
from autoops.tools.scheduled_jobs.downtime import Downtime
from autoops.tools.scheduled_jobs.job_state import JobState
from autoops.tools.scheduled_jobs.observation import JobObservation, add_journal_lines, observe_job
from autoops.units import MINUTE, Timestamp
lazy from autoops.host import services

_DOWNTIME_KEY = "jobs:downtime"
_POLL_INTERVAL_S = 10.0
_MAX_CPU_SHARE = 0.001
"""Many jobs, or a glob with many matches, lengthen the interval up to a minute."""
_DAEMON_QUIET_S, _ONE_SHOT_QUIET_S = 5.0, 2.0
_TRANSIENT_KINDS = ("timer_inactive", "output_missing")
"""A deploy or a file's replacement causes these briefly, so the daemon waits for a second run."""
_MAX_TRANSITION_S = 10 * MINUTE


class JobsCheck(Check):
    name = CHECK_NAME
    config_fields = ("jobs",)
    timeout_s = 60.0

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._wake: Callable[[], None] | None = None
        self._downtime = self._saved_downtime = ctx.store.key_value.get(_DOWNTIME_KEY, Downtime)
        self._spool_roots = job_spool.list_roots(ctx.home)
        self._transient_since: dict[str, Instant] = {}
        self._cpu_s = 0.0
        if not ctx.read_only:
            names = [job.name for job in ctx.config.jobs]
            for name in set(ctx.store.key_value.get_keys(STATE_PREFIX)).difference(names):
                ctx.store.key_value.delete(STATE_PREFIX + name)
            for root in self._spool_roots[1:]:
                with suppress(OSError):  # `doctor` and `job run` report the missing directory
                    job_spool.prepare_shared_root(root, names)

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._wake = wake

    def get_interval_s(self) -> float:
        limits_s = (min(job.grace_s, job.max_duration or MINUTE) for job in self.ctx.config.jobs)
        idle_interval_s = min(max(_POLL_INTERVAL_S, self._cpu_s / _MAX_CPU_SHARE), MINUTE)
        return max(1.0, min([idle_interval_s, *(limit_s / 2 for limit_s in limits_s)]))

    def run_check(self) -> CheckReport:
        started_cpu_s = time.thread_time()
        builder, observations = self._observe_jobs()
        if not self._wake and any(o.is_output_changing and not o.is_running for o in observations):
            self.ctx.clock.sleep(_ONE_SHOT_QUIET_S)  # there is no later check run
            builder, observations = self._observe_jobs()
        rows = []
        for observation in observations:
            finding = self._evaluate_job(observation, builder)
            self._save_job(observation)
            rows.append(_build_row(observation, finding))
        builder.details["jobs"] = rows
        job_count = len(self.ctx.config.jobs)
        healthy_count = job_count - len(builder.findings) - len(builder.pending)
        builder.summary_parts.append(f"{healthy_count} of {job_count} OK")
        for state in ("running", "waiting"):
            if count := sum(row["state"] == state for row in rows):
                label = "not yet run" if state == "waiting" else state
                builder.summary_parts.append(f"{count} {label}")
        self._save_downtime(max_age_s=MINUTE)
        # The first run also imports modules.
        self._cpu_s = min(time.thread_time() - started_cpu_s, 2 * self._cpu_s + 0.001)
        return builder.build()

    def close(self) -> None:
        self._save_downtime(max_age_s=0)

    def _observe_jobs(self) -> tuple[ReportBuilder, list[JobObservation]]:
        downtime = self._downtime = _advance_downtime(self.ctx, self._downtime)
        builder, observations = ReportBuilder(self.name, downtime.observed_at, self._wake), []
        quiet_s = _DAEMON_QUIET_S if self._wake else _ONE_SHOT_QUIET_S
        for job in self.ctx.config.jobs:
            try:
                observations.append(
                    observe_job(self.ctx, job, downtime, self._spool_roots, quiet_s)
                )
            except (HostError, OSError) as error:
                builder.add_unknown(job.name, error)
        return builder, observations

    def _evaluate_job(self, observation: JobObservation, builder: ReportBuilder) -> Finding | None:
        name, finding = observation.job.name, findings.find_problem(observation)
        observation.state.was_missed = finding is not None and finding.kind == "job_missed"
        if finding and finding.kind in _TRANSIENT_KINDS:
            if self._is_deferred(observation, builder.now):
                builder.pending.append(name)
                return None
        else:
            self._transient_since.pop(name, None)
        if finding:
            builder.findings.append(finding := self._add_live_output(finding, observation))
        elif (observation.is_running or observation.is_output_changing) and (
            previous_finding := self._get_open_finding(name)
        ):
            # A problem lasts until a run has succeeded.
            builder.findings.append(finding := previous_finding)
        return finding

    def _is_deferred(self, observation: JobObservation, now: Instant) -> bool:
        name, timer = observation.job.name, observation.timer
        age_s = now.seconds_since(self._transient_since.setdefault(name, now))
        if self._get_open_finding(name):
            return False
        if timer and (
            (timer.is_in_transition and age_s < _MAX_TRANSITION_S) or services.is_shutting_down()
        ):
            return True
        return self._wake is not None and age_s < min(_DAEMON_QUIET_S, observation.job.grace_s)

    def _get_open_finding(self, name: str) -> Finding | None:
        """Return the finding of the job's incident, if only a complete run can disprove it."""
        return next(
            (
                incident.finding
                for incident in self.ctx.store.incidents.list_unresolved(self.name)
                if incident.finding.subject == name
                and incident.finding.kind.startswith("output_")
                and not incident.healthy_since
            ),
            None,
        )

    def _add_live_output(self, finding: Finding, observation: JobObservation) -> Finding:
        run = findings.get_oldest_run(observation)
        if finding.kind != "job_stuck" or not run or not run.unit or run.last_lines:
            return finding
        last_lines = list(add_journal_lines(self.ctx, run).last_lines)
        return replace(finding, evidence=finding.evidence | {"last_lines": last_lines})

    def _save_job(self, observation: JobObservation) -> None:
        if self.ctx.read_only:
            return
        store, key = self.ctx.store, STATE_PREFIX + observation.job.name

        def write_state() -> bool:
            # `accept` may have changed the state since it was read.
            stored = store.key_value.get(key, JobState)
            if stored and stored.accept_count > observation.state.accept_count:
                return False
            store.key_value.put(key, observation.state)
            return True

        if store.key_value.get(key, JobState) == observation.state or store.run_in_transaction(
            write_state
        ):
            for path in observation.consumed_paths:
                job_spool.remove_entry(path)

    def _save_downtime(self, max_age_s: float) -> None:
        current, saved = self._downtime, self._saved_downtime
        if current and (
            not saved
            or saved.periods != current.periods
            or current.observed_at.seconds_since(saved.observed_at) > max_age_s
        ):
            self.ctx.store.key_value.put(_DOWNTIME_KEY, current)
            self._saved_downtime = current


def observe_job_once(ctx: Context, job: JobConfig) -> JobObservation:
    downtime = _advance_downtime(ctx, ctx.store.key_value.get(_DOWNTIME_KEY, Downtime))
    return observe_job(ctx, job, downtime, job_spool.list_roots(ctx.home), quiet_s=0)


def accept_job(ctx: Context, subject: str) -> str | None:
    """Accept the current problem of the job `subject`. Return None if it has none."""
    job = next((j for j in ctx.config.jobs if j.name.casefold() == subject.casefold()), None)
    if not job:
        return None
    observation = observe_job_once(ctx, job)
    if not (finding := findings.find_problem(observation)):
        return None
    if finding.kind in ("timer_inactive", "job_stuck"):
        raise AutoopsError(f'cannot accept "{job.name}": {finding.summary}. {finding.advice}')
    observation.state.accept(observation.now)
    ctx.store.key_value.put(STATE_PREFIX + job.name, observation.state)
    return f"accepted that {finding.summary}"


def _advance_downtime(ctx: Context, downtime: Downtime | None) -> Downtime:
    now, suspended_s = ctx.now(), ctx.clock.get_suspended_s()
    return downtime.advance(now, suspended_s) if downtime else Downtime(now, suspended_s)


def _build_row(observation: JobObservation, finding: Finding | None) -> Evidence:
    """Return the job's entry in the report's details. The views and the metrics read it."""
    state, run, due = observation.state, observation.state.last_run, observation.due
    last_run_at = max(state.last_run_at, state.written_at)
    # The output of a job that has no recorded runs is the only sign of a success.
    last_success_at = state.last_success_at if run else state.written_at
    if finding:
        label = finding.kind.removeprefix("job_")
    else:
        label = "running" if observation.is_running else "ok" if last_run_at else "waiting"
    any_run = run or findings.get_oldest_run(observation)
    return {
        "name": observation.job.name,
        "state": label,
        "schedule": state.schedule,
        "unit": observation.timer.service if observation.timer else any_run.unit if any_run else "",
        "last_run": _format_timestamp(last_run_at),
        "last_success": _format_timestamp(last_success_at),
        "due": _format_timestamp(due.at if due else 0),
        "duration_s": run.duration_s if run else None,
        "exit_code": run.exit_code if run else None,
        "output_bytes": state.output.size_bytes if state.output else None,
    }


def _format_timestamp(timestamp: float) -> str | None:
    return str(Timestamp(timestamp)) if timestamp > 0 else None
