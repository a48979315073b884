"""The systemd units that the `jobs` check reports, so that no other check reports them again."""

from collections.abc import Sequence
from contextlib import suppress

from autoops.config.scheduled_jobs import CHECK_NAME, JobConfig
from autoops.context import Context
from autoops.host.types.failed_units import UnitStatus
from autoops.model import FrozenStruct
from autoops.state import latest_reports
lazy from autoops.host import job_spool

STATE_PREFIX = "jobs:job:"


class _StoredFailure(FrozenStruct, frozen=True):
    """The part of `JobState` that this module needs."""

    failed_unit: str = ""


def list_job_units(ctx: Context) -> set[str]:
    """Return the timers and services of the configured jobs."""
    return _list_units(ctx, _list_monitored_jobs(ctx))


def is_reported_as_job(ctx: Context, status: UnitStatus) -> bool:
    """Return whether the `jobs` check reports the failure of a unit.

    That is not so for a service that fails before or after a successful `autoops job run`.
    """
    jobs = _list_monitored_jobs(ctx)
    # A service is ordered after its timer.
    timers = (name for name in status.dependencies if name.endswith(".timer"))
    units = _list_units(ctx, [job for job in jobs if job.unit])
    return not units.isdisjoint((status.name, *timers)) or any(
        _has_failed_in_unit(ctx, job, status.name) for job in jobs if not job.unit
    )


def _list_monitored_jobs(ctx: Context) -> tuple[JobConfig, ...]:
    return () if CHECK_NAME in ctx.config.checks.disabled else ctx.config.jobs


def _list_units(ctx: Context, jobs: Sequence[JobConfig]) -> set[str]:
    if not jobs:
        return set()
    units = {job.unit_name for job in jobs if job.unit}
    units |= {f"{unit.rpartition('.')[0]}.service" for unit in units}
    latest, names = latest_reports.read(ctx.store, CHECK_NAME), {job.name for job in jobs}
    rows = latest.report.details.get("jobs", ()) if latest else ()
    return units | {row["unit"] for row in rows if row["name"] in names and row["unit"]}


def _has_failed_in_unit(ctx: Context, job: JobConfig, unit: str) -> bool:
    # The spool comes first: the check removes a file only after it has saved the state.
    with suppress(OSError):
        for entry in job_spool.read_entries(job_spool.list_roots(ctx.home), job.name):
            run = entry.record.run if entry.record else None
            if run and run.unit == unit and (run.failure or entry.is_abandoned):
                return True
    stored = ctx.store.key_value.get(STATE_PREFIX + job.name, _StoredFailure)
    return stored is not None and stored.failed_unit == unit
