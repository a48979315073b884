"""Runs a drill: prepare, inject, wait for the response, score, revert, and record the result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host.polling import wait_until
from autoops.host.process_identity import ProcessIdentity, get_own_identity
from autoops.incidents import alert_delivery, alert_messages
from autoops.model import Instant, Status
from autoops.reporting import scorecard
from autoops.skills.drills import alert_path, observation, scoring, selection, setup, teardown
from autoops.state import proofs
from autoops.state.drill_lease import DrillLease
from autoops.state.drill_results import DrillOutcome, DrillResult
from autoops.tools.alerts import outbox
from autoops.tools.faults.base import DrillFailedError, DrillSkippedError
from autoops.tools.faults.registry import ALERT_PATH, create_fault
from autoops.units import Duration
lazy from autoops.skills.drills import service_drill, service_scoring
lazy from autoops.tools.faults.services.availability import DowntimeMeter

RANDOM_ATTACK = "random-attack"
_RUN_LOCK = "drill-run"
_LAST_DRILL_KEY = "drill:last"


def run_drills(
    ctx: Context, faults: Sequence[str], scope: DrillScope, service_name: str | None = None
) -> list[DrillResult]:
    """Run a drill for each of `faults`, and return the results in order.

    A daemon loop must be running. After a drill that is aborted or leaves residue, no further fault
    is injected.
    """
    results: list[DrillResult] = []
    halted_at = teardown.get_last_halt_time(ctx)
    with ctx.locks.acquire(_RUN_LOCK) as is_acquired:
        if not is_acquired:
            raise setup.DrillInProgressError(
                "a drill is in progress; wait for it, or run `autoops drill --halt`"
            )
        _wait_for_daemon(ctx)
        for index, fault in enumerate(faults):
            if reason := _get_stop_reason(ctx, results, halted_at):
                result = DrillResult(
                    ctx.now().wall,
                    fault,
                    scope,
                    DrillOutcome.ABORTED,
                    reason=reason,
                    service=service_name,
                )
            else:
                ctx.listener.on_progress(f"Drilling {fault}", index, len(faults))
                result = _run_drill(ctx, fault, scope, service_name)
            results.append(result)
    send_summary(ctx, [result for result in results if result.fault != ALERT_PATH])
    return results


def send_summary(ctx: Context, results: Sequence[DrillResult]) -> None:
    """Send the only alert that receivers get about a run, unless every drill was skipped."""
    if all(result.outcome is DrillOutcome.SKIPPED for result in results):
        return
    failed_results = [result for result in results if result.is_failure]
    counts = Counter(result.outcome for result in results)
    heading = ", ".join(f"{result_count} {outcome}" for outcome, result_count in counts.items())
    lines = [scorecard.format_headline(result) for result in failed_results]
    lines += [f"{result.title}: {result.outcome}" for result in results if not result.is_failure]
    alert = alert_messages.build_drill_summary(
        ctx, heading, lines, has_failure=bool(failed_results)
    )
    outbox.enqueue_alert(ctx, alert)
    outbox.notify_locally(ctx, alert)
    alert_delivery.flush_outbox(ctx)


def run_alert_drill(ctx: Context) -> DrillResult:
    """Run `alert_path`, which needs no daemon loop. It has no summary, which would be queued."""
    result = alert_path.run_drill(ctx)
    _update_scorecard(ctx)
    return result


def check_cooldown(ctx: Context) -> DrillResult | None:
    """Return a skipped result if the last drill was less than `drills.cooldown` ago."""
    now, settings = ctx.now(), ctx.config.drills
    last_at = ctx.store.key_value.get(_LAST_DRILL_KEY, Instant)
    if not last_at or (remaining_s := settings.cooldown - now.seconds_since(last_at)) <= 0:
        return None
    reason = f"cooling down for another {Duration(remaining_s)}"
    return DrillResult(now.wall, RANDOM_ATTACK, settings.scope, DrillOutcome.SKIPPED, reason=reason)


def run_scheduled_drill(ctx: Context) -> list[DrillResult]:
    """Run one random drill, unless another is running or has just run. Needs a daemon loop."""
    if skipped_result := check_cooldown(ctx):
        return [skipped_result]
    scope = ctx.config.drills.scope
    try:
        _wait_for_daemon(ctx)
        if choice := selection.choose_service_drill(ctx):
            return run_drills(ctx, [choice[0]], DrillScope.HOST, choice[1])
        return run_drills(ctx, [selection.choose_fault(ctx, scope)], scope)
    except (DrillSkippedError, setup.DrillInProgressError) as error:
        return [
            DrillResult(
                ctx.now().wall, RANDOM_ATTACK, scope, DrillOutcome.SKIPPED, reason=str(error)
            )
        ]


def start_drill(
    ctx: Context,
    fault: str,
    scope: DrillScope,
    *,
    owner: ProcessIdentity | None,
    extra_lease_s: float = 0.0,
    service_name: str | None = None,
) -> DrillLease | DrillResult:
    """Inject `fault` and return its lease, or the result if the drill is skipped or aborted."""
    try:
        lease = setup.plan_drill(
            ctx, fault, scope, owner=owner, extra_lease_s=extra_lease_s, service_name=service_name
        )
    except DrillSkippedError as error:
        return _record_skip(ctx, fault, scope, service_name, error)
    return _inject_fault(ctx, lease)


def wait_for_response(ctx: Context, lease: DrillLease) -> None:
    """Wait until the score is final, the drill must be aborted, or the daemon loop stops."""
    wait_until(
        lambda: (
            setup.get_abort_reason(ctx, lease)
            or not observation.get_running_daemon_heartbeat(ctx)
            or scoring.score_drill(ctx, lease).is_final
        ),
        lease.duration_s,
        interval_s=0.05,
    )


def finish_drill(ctx: Context, lease: DrillLease) -> DrillResult:
    """Score the response so far, then revert the fault and record the result."""
    if reason := setup.get_abort_reason(ctx, lease):
        return _end_drill(ctx, teardown.build_result(ctx, lease, DrillOutcome.ABORTED, reason))
    if lease.service_drill:
        return _end_drill(ctx, service_drill.score_without_meter(ctx, lease))
    result = scoring.score_drill(ctx, lease).result
    try:
        if result.outcome is DrillOutcome.PASSED and (
            failure := create_fault(ctx, lease).verify_response() or setup.run_follow_up(ctx, lease)
        ):
            result = replace(
                result, outcome=DrillOutcome.UNREPAIRED, reason=failure, recover_s=None
            )
    except (AutoopsError, OSError) as error:
        result = teardown.build_result(ctx, lease, DrillOutcome.ABORTED, format_error(error))
    return _end_drill(ctx, result)


def halt_drill(ctx: Context) -> list[DrillResult]:
    """Halt the running drill and return its result, or an empty list if there is none."""
    result = teardown.halt_drill(ctx)
    _update_scorecard(ctx)
    return [result] if result else []


def _wait_for_daemon(ctx: Context) -> None:
    """Wait for the first run of every check. Existing problems would otherwise abort the drill."""
    if not wait_until(
        lambda: (heartbeat := observation.get_running_daemon_heartbeat(ctx)) and heartbeat.ready,
        setup.STEADY_STATE_TIMEOUT_S,
    ):
        raise AutoopsError("not every check has completed its first run; see `autoops status`")


def _record_skip(
    ctx: Context, fault: str, scope: DrillScope, service_name: str | None, error: DrillSkippedError
) -> DrillResult:
    """Record a drill that injected no fault, because it was unsafe or certain to fail."""
    outcome = DrillOutcome.MISSED if isinstance(error, DrillFailedError) else DrillOutcome.SKIPPED
    result = DrillResult(
        ctx.now().wall, fault, scope, outcome, reason=str(error), service=service_name
    )
    ctx.store.records.add(result)
    if service := ctx.config.find_service(service_name or ""):
        proofs.record_proof(ctx, result, proofs.compute_settings_digest(service))
    ctx.log(f"drill ({result.title}, scope {scope}): {outcome}; {error}")
    _update_scorecard(ctx)
    return result


def _inject_fault(ctx: Context, lease: DrillLease) -> DrillLease | DrillResult:
    setup.acquire_lease(ctx, lease)
    with _abort_on_exception(ctx, lease):
        try:
            ctx.store.key_value.put(_LAST_DRILL_KEY, ctx.now())
            setup.prepare_sandbox(ctx, lease)
            return setup.inject_fault(ctx, lease)
        except (AutoopsError, OSError) as error:
            outcome = (
                DrillOutcome.SKIPPED
                if isinstance(error, DrillSkippedError)
                else DrillOutcome.ABORTED
            )
            return _end_drill(ctx, teardown.build_result(ctx, lease, outcome, format_error(error)))


def _run_drill(
    ctx: Context, fault: str, scope: DrillScope, service_name: str | None
) -> DrillResult:
    if fault == ALERT_PATH:
        return run_alert_drill(ctx)
    try:
        lease = setup.plan_drill(
            ctx, fault, scope, owner=get_own_identity(), service_name=service_name
        )
    except DrillSkippedError as error:
        return _record_skip(ctx, fault, scope, service_name, error)
    return (_run_service_drill if lease.service_drill else _run_other_drill)(ctx, lease)


def _run_service_drill(ctx: Context, planned_lease: DrillLease) -> DrillResult:
    with DowntimeMeter(ctx, service_scoring.list_services(ctx, planned_lease)) as meter:
        if isinstance(lease := _inject_fault(ctx, planned_lease), DrillResult):
            return lease
        with _abort_on_exception(ctx, lease):
            result = service_drill.wait_for_result(ctx, lease, meter)
            return _end_drill(ctx, result, partial(service_drill.add_downtime, ctx, lease, meter))


def _run_other_drill(ctx: Context, planned_lease: DrillLease) -> DrillResult:
    if isinstance(lease := _inject_fault(ctx, planned_lease), DrillResult):
        return lease
    with _abort_on_exception(ctx, lease):
        wait_for_response(ctx, lease)
        if not observation.get_running_daemon_heartbeat(ctx):
            return _end_drill(
                ctx,
                teardown.build_result(ctx, lease, DrillOutcome.ABORTED, "the daemon was stopped"),
            )
        return finish_drill(ctx, lease)


def _get_stop_reason(ctx: Context, results: list[DrillResult], halted_at: Instant | None) -> str:
    if teardown.get_last_halt_time(ctx) != halted_at:
        return "not started: the run was halted"
    for result in results:
        if result.outcome is DrillOutcome.ABORTED or not result.clean:
            description = "was aborted" if result.clean else "left something behind"
            return f"not started: {result.fault} {description}"
    return ""


def _end_drill(
    ctx: Context, result: DrillResult, complete_result: teardown.ResultCompleter | None = None
) -> DrillResult:
    result = teardown.end_drill(ctx, result, complete_result)
    ctx.store.key_value.put(_LAST_DRILL_KEY, ctx.now())
    _update_scorecard(ctx)
    return result


def _update_scorecard(ctx: Context) -> None:
    try:
        scorecard.write_scorecard(ctx)
    except OSError as error:
        ctx.log(f"cannot write the scorecard: {format_error(error)}", Status.WARNING)


@contextmanager
def _abort_on_exception(ctx: Context, lease: DrillLease) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        reason = (
            format_error(error) if isinstance(error, Exception) else "the drill was interrupted"
        )
        with suppress(AutoopsError, OSError):  # `end_abandoned_drill` will retry
            _end_drill(ctx, teardown.build_result(ctx, lease, DrillOutcome.ABORTED, reason))
        raise
