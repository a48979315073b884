"""Ends a drill, from any process and at any stage.

Repairs are stopped first: the lease is halted, so that the guard refuses them, and the canary is
removed from the configuration. Only then is the canary deleted, because the checks would otherwise
report its removal as a new fault.
"""

from collections.abc import Callable

from msgspec.structs import replace

from autoops import guard
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host import atomic_write
from autoops.host.polling import wait_until
from autoops.incidents import repository
from autoops.model import ActionStatus, Incident, IncidentState, Instant, Status
from autoops.skills.drills import observation
from autoops.skills.infra_review import command_services
from autoops.state import drill_lease, latest_reports, proofs
from autoops.state.drill_lease import DrillLease
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.store.purge import purge_subject
from autoops.tools.faults.actions import RevertFault
from autoops.tools.faults.base import UndoRecord
from autoops.units import MINUTE

_HALT_KEY = "drill:halt"
_UNLOAD_TIMEOUT_S = 30.0
_RESOLVE_TIMEOUT_S = 10.0
_RETRY_INTERVAL_S = MINUTE

type ResultCompleter = Callable[[DrillResult], DrillResult]
"""Adds to a result what is known only after the revert."""


def build_result(
    ctx: Context, lease: DrillLease, outcome: DrillOutcome, reason: str = ""
) -> DrillResult:
    service = lease.service_drill.name if lease.service_drill else None
    return DrillResult(
        ctx.now().wall,
        lease.fault,
        lease.scope,
        outcome,
        reason=reason,
        id=lease.id,
        service=service,
    )


def end_drill(
    ctx: Context, result: DrillResult, complete_result: ResultCompleter | None = None
) -> DrillResult:
    """End the drill and record `result`. If another process has ended it, return that result."""
    with ctx.locks.acquire(observation.DRILL_LOCK, timeout_s=observation.LOCK_TIMEOUT_S):
        lease = drill_lease.get_lease(ctx)
        if not lease or lease.id != result.id:
            return next(iter(ctx.store.records.list_latest(DrillResult, 1, id=result.id)), result)
        lease = _halt_and_remove_fragment(ctx, lease, result.reason or "the drill is over")
        wait_until(lambda: _is_fragment_unloaded(ctx, lease), _UNLOAD_TIMEOUT_S)
        return _clean_up_drill(ctx, lease, result, complete_result)


def abort_abandoned_drill(ctx: Context, lease: DrillLease) -> None:
    if lease.halt_reason:
        reason = lease.halt_reason
    elif ctx.now().boot_id != lease.acquired_at.boot_id:
        reason = "the machine was restarted"
    elif lease.owner and not lease.owner.is_alive():
        reason = "the process that ran the drill exited"
    else:
        reason = "the drill's lease expired"
    end_drill(ctx, build_result(ctx, lease, DrillOutcome.ABORTED, reason))


def halt_drill(ctx: Context) -> DrillResult | None:
    """End the drill in progress, if any, and stop the run that it belongs to."""
    ctx.store.key_value.put(_HALT_KEY, ctx.now())
    lease = drill_lease.get_lease(ctx)
    reason = f"halted by {ctx.caller.name}"
    return end_drill(ctx, build_result(ctx, lease, DrillOutcome.ABORTED, reason)) if lease else None


def get_last_halt_time(ctx: Context) -> Instant | None:
    return ctx.store.key_value.get(_HALT_KEY, Instant)


def _halt_and_remove_fragment(ctx: Context, lease: DrillLease, reason: str) -> DrillLease:
    if not lease.halt_reason:
        lease = replace(lease, halt_reason=reason)
        drill_lease.save_lease(ctx, lease)
    fragment_path = ctx.home.fragments_dir / UndoRecord.from_lease(lease).sandbox.fragment_name
    try:
        fragment_path.unlink(missing_ok=True)
        for partial_file in ctx.home.fragments_dir.glob(f".*{atomic_write.PARTIAL_SUFFIX}"):
            partial_file.unlink(missing_ok=True)
    except OSError as error:
        ctx.log(f"cannot remove the canary's configuration: {format_error(error)}", Status.WARNING)
    return lease


def _is_fragment_unloaded(ctx: Context, lease: DrillLease) -> bool:
    """A daemon loop that is not ready may still be loading the fragment, or closing its checks."""
    heartbeat = observation.get_running_daemon_heartbeat(ctx)
    return not heartbeat or (
        heartbeat.ready
        and UndoRecord.from_lease(lease).sandbox.fragment_name not in heartbeat.fragments
    )


def _clean_up_drill(
    ctx: Context, lease: DrillLease, result: DrillResult, complete_result: ResultCompleter | None
) -> DrillResult:
    residue = _revert_fault(ctx, lease)
    result = complete_result(result) if complete_result else result

    def list_unresolved() -> list[Incident]:
        return [
            i
            for i in observation.list_drill_incidents(ctx, lease)
            if i.state is not IncidentState.RESOLVED
        ]

    for incident in list_unresolved():
        if lease.scope == DrillScope.CANARY or lease.is_canary_subject(incident.finding.subject):
            repository.close_incident(ctx, incident.id, "the drill is over")
    if observation.get_running_daemon_heartbeat(ctx):
        # Only a check run may resolve the incident of a real subject.
        wait_until(lambda: not list_unresolved(), _RESOLVE_TIMEOUT_S)
    if lease.service_drill:
        # A drill's incident alerts nobody. If the service is still down, a real one must open.
        for incident in list_unresolved():
            repository.close_incident(ctx, incident.id, "the drill is over")
    purge_subject(ctx.store, UndoRecord.from_lease(lease).sandbox.service_name)
    for check, latest in latest_reports.read_all(ctx.store).items():
        # Otherwise `status` would show the canary until the next check run.
        if observation.refers_to_canary(latest.report, lease):
            latest_reports.delete(ctx.store, check)
    if residue:
        reason = "; ".join(filter(None, (result.reason, f"left behind: {residue}")))
        result = replace(result, clean=False, reason=reason)
    result = replace(result, at=ctx.now().wall)
    ctx.store.run_in_transaction(lambda: _record_result(ctx, lease, result), durable=True)
    ctx.log(
        f"drill {lease.id} ({result.title}, scope {lease.scope}): {result.outcome}"
        + (f"; {result.reason}" if result.reason else ""),
        Status.WARNING if result.is_failure else Status.OK,
    )
    return result


def _revert_fault(ctx: Context, lease: DrillLease) -> str:
    """Revert the fault, and return a description of what could not be removed."""
    sandbox, residue = UndoRecord.from_lease(lease).sandbox, []
    if (
        heartbeat := observation.get_running_daemon_heartbeat(ctx)
    ) and sandbox.fragment_name in heartbeat.fragments:
        residue.append("`autoops run` still monitors the canary; see `autoops status`")
    try:
        command_services.remove_command(ctx, sandbox.service_name)
    except (AutoopsError, OSError) as error:
        residue.append(format_error(error))
    entry = guard.execute_action(ctx, RevertFault(lease), lease.halt_reason)
    if entry.result is not ActionStatus.DONE:
        residue.append(entry.detail)
    if (fragment := ctx.home.fragments_dir / sandbox.fragment_name).exists():
        residue.append(str(fragment))
    return "; ".join(residue)


def _record_result(ctx: Context, lease: DrillLease, result: DrillResult) -> None:
    if not lease.is_recorded:
        ctx.store.records.add(result)
        if lease.service_drill:
            proofs.record_proof(ctx, result, lease.service_drill.settings_digest)
    if result.clean:
        drill_lease.release_lease(ctx)
    else:
        # The revert will be retried. Until then, no real finding may be attributed to the drill.
        subjects = lease.subjects if lease.scope == DrillScope.CANARY else ()
        retry_lease = replace(
            lease,
            owner=None,
            acquired_at=ctx.now(),
            duration_s=_RETRY_INTERVAL_S,
            subjects=subjects,
            is_recorded=True,
        )
        drill_lease.save_lease(ctx, retry_lease)
