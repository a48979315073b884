"""The steps of a drill up to the injection. Each step may run in a different process."""

import dataclasses
import shutil

from msgspec.structs import replace

from autoops import config as configuration
from autoops import guard
from autoops.codec import to_builtins
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host.polling import wait_until
from autoops.host.process_identity import ProcessIdentity
from autoops.model import ActionStatus, Incident, Status, Target, TargetKind, generate_id
from autoops.skills.drills import observation, reaper
from autoops.skills.infra_review import command_services
from autoops.skills.monitoring import check_runner
from autoops.state import drill_lease, latest_reports, pauses
from autoops.state.drill_lease import DrillLease, ServiceDrill
from autoops.tools.faults import sandbox
from autoops.tools.faults.actions import InjectFault, PrepareDrill, RunFollowUp
from autoops.tools.faults.base import DrillSkippedError, Fault, FaultSpec, UndoRecord
from autoops.tools.faults.registry import DRILLS, create_fault, find_fault
from autoops.tools.services.actions.restart_service import RestartCause, RestartService
from autoops.units import MINUTE, Duration, Size

STEADY_STATE_TIMEOUT_S = 90.0
"""Loading a canary restarts some checks, which is slow on a large host."""
RESPONSE_TIMEOUT_S = 30.0
_DISABLED_CHECK_TIMEOUT_S = 3.0
_MAX_CHECK_INTERVAL = Duration(5 * MINUTE)
_MIN_FREE_SPACE = Size(64_000_000)


class DrillInProgressError(AutoopsError):
    """The lease or the run lock is held by another drill."""


class DrillAbortedError(AutoopsError):
    """The drill cannot continue. The message becomes the reason in its result."""


def record_existing_incidents(ctx: Context) -> None:
    """Run the checks if no daemon loop does, so that existing problems do not abort the drill."""
    if not observation.get_running_daemon_heartbeat(ctx):
        now, reports = ctx.now(), latest_reports.read_all(ctx.store)
        recent_checks = {
            check for check, latest in reports.items() if now.seconds_since(latest.at) < MINUTE
        }
        check_runner.run_checks(
            ctx, set(check_runner.get_enabled_checks(ctx.config)) - recent_checks
        )


def plan_drill(
    ctx: Context,
    fault: str,
    scope: DrillScope,
    *,
    owner: ProcessIdentity | None,
    extra_lease_s: float = 0.0,
    service_name: str | None = None,
    is_monitored: bool = False,
) -> DrillLease:
    """Return an unsaved lease, or raise `DrillSkippedError` if the drill is unsafe or useless.

    `is_monitored` means that the caller repeats the checks, in place of a daemon loop.
    """
    drill_id = generate_id()
    drill_sandbox = sandbox.Sandbox(
        drill_id,
        ctx.home.drills_dir / f"{drill_lease.CANARY_PREFIX}{drill_id}",
        sandbox.MARKER,
        sandbox.find_free_port(),
    )
    if not (variant := find_fault(ctx, fault, scope, drill_sandbox, service_name)):
        raise DrillSkippedError(_describe_missing_variant(fault, service_name))
    if (
        variant.requires_daemon
        and not (ctx.read_only or is_monitored)
        and not observation.get_running_daemon_heartbeat(ctx)
    ):
        raise DrillSkippedError(
            f"this drill needs continuous monitoring; use `autoops drill {fault}`"
        )
    spec = variant.get_spec()
    expected_subjects = [(spec.expected.check, spec.expected.subject)] if spec.expected else []
    subjects = (*expected_subjects, *spec.affected_subjects)
    unresolved = ctx.store.incidents.list_unresolved()
    _check_preconditions(ctx, spec, subjects, unresolved)
    if drill := spec.service_drill:
        targets = _list_service_targets(ctx, drill)
    else:
        targets = (
            Target.for_path(drill_sandbox.directory),
            Target.for_service(drill_sandbox.service_name),
        )
    response_timeout_s = _compute_response_timeout_s(ctx, spec)
    return DrillLease(
        drill_id,
        fault,
        scope,
        ctx.now(),
        duration_s=STEADY_STATE_TIMEOUT_S + response_timeout_s + extra_lease_s,
        owner=owner,
        subjects=subjects,
        targets=(*targets, Target.create(TargetKind.BACKUP, drill_sandbox.service_name)),
        undo=to_builtins(UndoRecord(drill_sandbox, spec.files, drill.name if drill else None)),
        expected=spec.expected,
        response_timeout_s=response_timeout_s,
        already_critical=tuple(i.id for i in unresolved if i.finding.severity is Status.CRITICAL),
        service_drill=drill,
    )


def acquire_lease(ctx: Context, lease: DrillLease) -> None:
    """Store `lease` with its undo record. After this, the drill must be ended by `end_drill`."""
    reaper.end_abandoned_drill(ctx)
    with ctx.locks.acquire(
        observation.DRILL_LOCK, timeout_s=observation.LOCK_TIMEOUT_S
    ) as is_acquired:
        if (active_lease := drill_lease.get_lease(ctx)) or not is_acquired:
            name = (
                f"drill {active_lease.id} ({active_lease.fault})"
                if active_lease
                else "another drill"
            )
            raise DrillInProgressError(
                f"{name} has not ended; wait for it, or run `autoops drill --halt`"
            )
        drill_lease.save_lease(ctx, lease)


def prepare_sandbox(ctx: Context, lease: DrillLease) -> None:
    """Create the sandbox, and wait until the checks have seen the canary healthy."""
    try:
        _execute_action(ctx, PrepareDrill(lease))
    except DrillAbortedError as error:
        if lease.service_drill:  # its only preparation is to arm the timer
            raise DrillSkippedError(str(error)) from error
        raise
    fault = create_fault(ctx, lease)
    fragment = fault.sandbox.fragment_name
    has_canary = (ctx.home.fragments_dir / fragment).exists()

    def is_steady() -> bool:
        if reason := get_abort_reason(ctx, lease):
            raise DrillAbortedError(reason)
        if not (heartbeat := observation.get_running_daemon_heartbeat(ctx)):
            _run_checks_once(ctx, lease)
        elif not heartbeat.ready or (has_canary and fragment not in heartbeat.fragments):
            return False
        if incidents := observation.list_drill_incidents(ctx, lease):
            raise DrillAbortedError(
                f"an incident opened before the injection: {incidents[0].finding.summary}"
            )
        return not observation.has_pending_subject(ctx, lease) and fault.is_steady()

    if not wait_until(is_steady, STEADY_STATE_TIMEOUT_S):
        raise DrillAbortedError("the canary did not become healthy; see `autoops status`")


def inject_fault(ctx: Context, lease: DrillLease) -> DrillLease:
    """Inject the fault. Without a daemon loop, wait until the next check run would detect it."""
    _execute_action(ctx, InjectFault(lease))
    if not observation.get_running_daemon_heartbeat(ctx):
        fault = create_fault(ctx, lease)
        wait_until(fault.sandbox.is_idle, STEADY_STATE_TIMEOUT_S)
        if fault.min_duration_s:
            _run_checks_once(ctx, lease)
            ctx.clock.sleep(fault.min_duration_s)
    return drill_lease.get_lease(ctx) or lease


def run_follow_up(ctx: Context, lease: DrillLease) -> str:
    """Run the fault's follow-up step, if it has one. Return its failure, or an empty string."""
    if type(create_fault(ctx, lease)).run_follow_up is Fault.run_follow_up:
        return ""
    return str(_execute_action(ctx, RunFollowUp(lease))["shortfall"])


def get_abort_reason(ctx: Context, lease: DrillLease) -> str:
    """Return why the drill must be aborted now, or an empty string."""
    active_lease = drill_lease.get_lease(ctx)
    if not active_lease or active_lease.id != lease.id or active_lease.halt_reason:
        return (active_lease and active_lease.halt_reason) or "another process ended the drill"
    if active_lease.is_abandoned(ctx.now()):
        return "the drill's lease expired"
    for incident in ctx.store.incidents.list_unresolved():
        is_new = not incident.drill and incident.id not in lease.already_critical
        if is_new and incident.finding.severity is Status.CRITICAL:
            return f"a real critical incident opened: {incident.finding.summary}"
    return ""


def _describe_missing_variant(fault: str, service_name: str | None) -> str:
    if service_name:
        return "this fault cannot be injected into a configured service"
    if DRILLS[fault].service_loader:
        return f"in scope host, this fault needs a service: `autoops drill {fault} --service NAME`"
    return "this fault is not safe in scope host; use scope canary"


def _list_service_targets(ctx: Context, drill: ServiceDrill) -> tuple[Target, ...]:
    service = ctx.config.find_service(drill.name)
    config_paths = service.config if service and drill.config_file else ()
    return (
        *map(Target.for_service, (drill.name, *drill.dependents)),
        *map(Target.for_path, config_paths),
    )


def _find_exhausted_budget(ctx: Context, drill: ServiceDrill) -> str | None:
    restarts = (RestartService(name, RestartCause.DOWN) for name in (drill.name, *drill.dependents))
    return next((r.service for r in restarts if not guard.has_budget(ctx, r)), None)


def _check_preconditions(
    ctx: Context, spec: FaultSpec, subjects: tuple[tuple[str, str], ...], unresolved: list[Incident]
) -> None:
    if reason := pauses.get_pause_reason(ctx, *(name for subject in subjects for name in subject)):
        raise DrillSkippedError(f"autoops is {reason}")
    if (drill := spec.service_drill) and (name := _find_exhausted_budget(ctx, drill)):
        raise DrillSkippedError(f"{name} has used up max_restarts, so it would not be restarted")
    drills = ctx.config.drills
    is_unattended = drill and not ctx.caller.interactive
    if is_unattended and drills.window and not drills.is_window_open(ctx.now().wall):
        raise DrillSkippedError("an unattended drill of a service runs only within drills.window")
    if ctx.config.checks.interval > _MAX_CHECK_INTERVAL:
        raise DrillSkippedError(f"checks.interval is over {_MAX_CHECK_INTERVAL}, too long to wait")
    if ctx.store.degraded_reason:
        raise DrillSkippedError(
            f"the undo record cannot be stored on disk: {ctx.store.degraded_reason}"
        )
    for finding in (incident.finding for incident in unresolved):
        subject = (finding.check, finding.subject)
        if subject in subjects or (
            subject in spec.blocking_subjects and finding.severity is Status.CRITICAL
        ):
            raise DrillSkippedError(f"the drill would add to an open incident: {finding.summary}")
    if (
        not ctx.read_only
        and (free_bytes := shutil.disk_usage(ctx.home.data_dir).free) < _MIN_FREE_SPACE
    ):
        raise DrillSkippedError(
            f"{ctx.home.data_dir} has {Size(free_bytes)} free, under {_MIN_FREE_SPACE}"
        )


def _compute_response_timeout_s(ctx: Context, spec: FaultSpec) -> float:
    if not spec.expected:
        return spec.min_duration_s + 2 * ctx.config.checks.interval
    if spec.expected.check in ctx.config.checks.disabled:
        return _DISABLED_CHECK_TIMEOUT_S
    return RESPONSE_TIMEOUT_S + spec.min_duration_s + 3 * ctx.config.checks.interval


def _run_checks_once(ctx: Context, lease: DrillLease) -> None:
    """Run the drill's checks in place of the daemon loop, so that the next run has a baseline."""
    ctx = dataclasses.replace(ctx, config=configuration.load(ctx.home)[0])
    if canary := ctx.config.find_service(UndoRecord.from_lease(lease).sandbox.service_name):
        canary_config = replace(ctx.config, services=(canary,))
        command_services.start_commands(dataclasses.replace(ctx, config=canary_config))
    checks = {check for check, _ in lease.subjects}.intersection(
        check_runner.get_enabled_checks(ctx.config)
    )
    check_runner.run_checks(ctx, checks)


def _execute_action(
    ctx: Context, action: PrepareDrill | InjectFault | RunFollowUp
) -> dict[str, object]:
    with ctx.locks.acquire(observation.DRILL_LOCK, timeout_s=observation.LOCK_TIMEOUT_S):
        entry = guard.execute_action(ctx, action, "to test detection and repair")
    if entry.result is ActionStatus.WITHHELD:
        raise DrillSkippedError("watch-only mode allows no unattended drill in scope host")
    if entry.result is not ActionStatus.DONE:
        raise DrillAbortedError(f"could not {entry.description}: {entry.detail}")
    return entry.data
