"""Keeps a canary fault active and unrepaired, so that its incident can be investigated."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from autoops import config as configuration
from autoops.config.drills import DrillScope
from autoops.context import Context
from autoops.host.polling import wait_until
from autoops.host.process_identity import get_own_identity
from autoops.model import Finding, Incident
from autoops.skills.drills import observation, setup, teardown
from autoops.skills.incident_response import responder
from autoops.skills.monitoring import check_runner
from autoops.state.drill_lease import DrillLease
from autoops.state.drill_results import DrillOutcome
from autoops.tools.faults.base import DrillSkippedError, UndoRecord

_FAULTS_WITH_FAILING_START = ("crash_loop", "break_config")
"""These show their cause only after a restart has failed."""


def acquire_lease(ctx: Context, fault: str, duration_s: float) -> DrillLease:
    """Return a lease that lasts `duration_s` beyond the detection. End it with `revert_fault`."""
    setup.record_existing_incidents(ctx)
    lease = setup.plan_drill(
        ctx,
        fault,
        DrillScope.CANARY,
        owner=get_own_identity(),
        extra_lease_s=duration_s,
        is_monitored=True,
    )
    # The repair is not tested, so the scorecard must get no result.
    lease = replace(lease, is_recorded=True)
    setup.acquire_lease(ctx, lease)
    return lease


def open_incident(ctx: Context, lease: DrillLease) -> tuple[Incident, int | None]:
    """Inject the fault and detect it. Return its incident, and the pid of the canary process."""
    expected = lease.expected
    assert expected
    if expected.check in ctx.config.checks.disabled:
        raise DrillSkippedError(f'"{expected.check}" is in checks.disabled')
    setup.prepare_sandbox(ctx, lease)
    processes = UndoRecord.from_lease(lease).sandbox.list_processes()
    setup.inject_fault(ctx, lease)
    ctx = dataclasses.replace(ctx, config=configuration.load(ctx.home)[0])
    incident = _wait_for_incident(ctx, lease, lambda finding: finding.kind == expected.kind)
    if lease.fault in _FAULTS_WITH_FAILING_START:
        for restart_plan in responder.list_plans(ctx, incident)[:1]:
            responder.execute_plan(ctx, incident.id, restart_plan.id)
        incident = _wait_for_incident(ctx, lease, lambda f: bool(f.evidence.get("last_error")))
    return incident, processes[0].process.pid if processes else None


def revert_fault(ctx: Context, lease: DrillLease) -> str:
    """End the drill. Return "" or, if it left residue, a description of that."""
    result = teardown.end_drill(
        ctx, teardown.build_result(ctx, lease, DrillOutcome.SKIPPED, "the repair was not tested")
    )
    return "" if result.clean else result.reason


def _wait_for_incident(
    ctx: Context, lease: DrillLease, predicate: Callable[[Finding], bool]
) -> Incident:
    """Repeat the drill's check until the finding of one of its incidents satisfies `predicate`."""
    assert lease.expected
    check = lease.expected.check

    def find_incident() -> Incident | None:
        if reason := setup.get_abort_reason(ctx, lease):
            raise setup.DrillAbortedError(reason)
        check_runner.run_checks(ctx, [check])
        incidents = observation.list_drill_incidents(ctx, lease)
        return next((incident for incident in incidents if predicate(incident.finding)), None)

    if not (incident := wait_until(find_incident, lease.response_timeout_s, interval_s=0.2)):
        raise DrillSkippedError(f"the {check} check did not detect the fault")
    return incident
