"""Pauses the services that a backup's hooks stop, so that they are not restarted or alerted."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from autoops.config.backups import BackupConfig
from autoops.context import Context, open_store
from autoops.errors import AutoopsError
from autoops.model import CheckReport
from autoops.state import pauses
from autoops.state.pauses import PauseScope
from autoops.state.service_evidence import ServiceEvidence
from autoops.units import Duration
lazy from autoops.tools.services.check import ServicesCheck

_STARTUP_GRACE = Duration(10)
"""How long a pause outlasts `after_command`, so that the check can see the service start."""


@contextmanager
def pause_stopped_services(ctx: Context, job: BackupConfig) -> Iterator[None]:
    """Expect a clean stop of any service in the block, and then pause those that are stopped.

    Every other failure is handled as usual, since the hook is not its cause.
    """
    if not ctx.config.services:
        yield
        return
    names = {service.name for service in ctx.config.services} - _list_failed_services(ctx)
    duration = Duration(job.timeout + job.before_timeout_s + job.after_timeout_s)
    save_pauses = partial(pauses.replace_owned_pauses, ctx, _get_owner(job.name))
    save_pauses(PauseScope.STOPPED, names, duration)
    save_pauses(PauseScope.STARTING, names, duration)
    try:
        yield
    finally:
        with suppress(AutoopsError, OSError):
            report = _check_services(ctx)
            names -= _list_failed_services(ctx)  # only the daemon knows a command's exit code
            stopped_names = names.intersection(_list_stopped_services(report))
            save_pauses(PauseScope.ALL, stopped_names, duration)
            save_pauses(PauseScope.STOPPED, (), duration)
            save_pauses(PauseScope.STARTING, names & {*stopped_names, *report.pending}, duration)


def resume_services(ctx: Context, job_name: str) -> None:
    """End the pauses of the job after a grace period. A service may use its `start_timeout`."""
    owner = _get_owner(job_name)
    for scope in PauseScope:
        names = {pause.subject for pause in pauses.list_active(ctx, scope) if pause.caller == owner}
        timeouts = [
            service.start_timeout
            for service in ctx.config.services
            if scope is PauseScope.STARTING and service.name in names
        ]
        pauses.replace_owned_pauses(ctx, owner, scope, names, max([_STARTUP_GRACE, *timeouts]))


def _get_owner(job_name: str) -> str:
    return f"backup {job_name}"


def _list_failed_services(ctx: Context) -> set[str]:
    """Return the services with an outage incident, unless they have been repaired."""
    return {
        incident.finding.subject
        for incident in ctx.store.incidents.list_unresolved()
        if incident.finding.is_outage and not incident.healthy_since
    }


def _check_services(ctx: Context) -> CheckReport:
    with (
        closing(open_store(ctx.home, write=False)) as store,
        closing(ServicesCheck(replace(ctx, store=store))) as check,
    ):
        return check.run_check()


def _list_stopped_services(report: CheckReport) -> Iterator[str]:
    """Yield the services that are stopping, cleanly stopped or frozen, and their dependents."""
    for finding in filter(PauseScope.STOPPED.includes, report.findings):
        yield from (finding.subject, *ServiceEvidence.from_finding(finding).affected)
    for service in report.details["services"]:
        if service["state"] in ("stopping", "stopped"):  # pending, if a deployment may be the cause
            yield service["name"]
