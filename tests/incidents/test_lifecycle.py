from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from autoops.incidents import lifecycle
from autoops.incidents.lifecycle import (
    ApprovalRequested,
    CheckInconclusive,
    CheckPassed,
    Escalated,
    FindingObserved,
    RepairApplied,
    RepairSuperseded,
)
from autoops.model import ActionEffect, Finding, IncidentState, PlanSummary, Status
from tests.support.clock import FakeClock

CRASH_FINDING = Finding(
    "services", "web", "crashed", Status.WARNING, "web crashed", stable_duration_s=5
)
CRITICAL_FINDING = replace(CRASH_FINDING, severity=Status.CRITICAL)
UNKNOWN_FINDING = Finding.create_unknown("services", "web", "no permission")
RESTART_PLAN = PlanSummary("a-1", "restart web", ActionEffect.DISRUPTIVE, "it is set to ask")


def apply_steps(*steps):
    """Apply each event to a new incident. An integer advances the clock by that many seconds."""
    clock = FakeClock()
    incident = lifecycle.open_incident(CRASH_FINDING, clock.now())
    for step in steps:
        if isinstance(step, int):
            clock.sleep(step)
        else:
            incident = lifecycle.apply_event(incident, step, clock.now())
    return incident


def test_repair_resolves_only_after_stable_duration():
    assert apply_steps(RepairApplied("restarted"), 60).state is IncidentState.VERIFYING
    assert (
        apply_steps(RepairApplied("restarted"), CheckPassed(), 4, CheckPassed()).state
        is IncidentState.VERIFYING
    )
    assert apply_steps(RepairApplied("restarted"), CheckPassed(), 5, CheckPassed()).ended_by_repair


def test_finding_during_verification_reopens_incident():
    assert (
        apply_steps(
            RepairApplied("restarted"), CheckPassed(), 4, FindingObserved(CRASH_FINDING)
        ).state
        is IncidentState.OPEN
    )


def test_recovery_after_escalation_is_not_attributed_to_repair():
    incident = apply_steps(
        RepairApplied("restarted"),
        FindingObserved(CRASH_FINDING),
        Escalated("budget exhausted"),
        1,
        CheckPassed(),
        5,
        CheckPassed(),
    )
    assert (incident.state, incident.ended_by_repair) == (IncidentState.RESOLVED, False)


def test_flapping_escalated_incident_retains_state_and_reason():
    incident = apply_steps(
        Escalated("budget exhausted"), CheckPassed(), 1, FindingObserved(CRASH_FINDING)
    )
    assert (incident.state, incident.note) == (IncidentState.ESCALATED, "budget exhausted")


def test_higher_severity_reopens_escalated_incident():
    assert (
        apply_steps(Escalated("budget exhausted"), FindingObserved(CRITICAL_FINDING)).state
        is IncidentState.OPEN
    )


def test_unknown_finding_restarts_verification():
    incident = apply_steps(CheckPassed(), 4, FindingObserved(UNKNOWN_FINDING), 4, CheckPassed())
    assert (incident.state, incident.finding.kind) == (IncidentState.VERIFYING, "crashed")


def test_overdue_verification_becomes_unknown_and_still_requires_stability():
    overdue_steps = (
        RepairApplied("restarted"),
        310,
        CheckInconclusive(),
        1,
        CheckPassed(),
        60,
        CheckInconclusive(),
    )
    incident = apply_steps(*overdue_steps)
    assert (incident.state, incident.finding.severity) == (IncidentState.OPEN, Status.UNKNOWN)
    assert (
        apply_steps(*overdue_steps, Escalated("no repair"), 600, CheckInconclusive()).state
        is IncidentState.ESCALATED
    )
    assert (
        apply_steps(*overdue_steps, CheckPassed(), 4, CheckPassed()).state
        is IncidentState.VERIFYING
    )
    assert (
        apply_steps(*overdue_steps, CheckPassed(), 5, CheckPassed()).state is IncidentState.RESOLVED
    )


def test_slow_start_or_check_gap_does_not_time_out_verification():
    slow_start_event = FindingObserved(replace(CRASH_FINDING, startup_timeout_s=900))
    incident = apply_steps(
        slow_start_event,
        RepairApplied("restarted"),
        400,
        CheckInconclusive(),
        400,
        CheckInconclusive(),
    )
    assert incident.state is IncidentState.VERIFYING
    assert (
        apply_steps(
            RepairApplied("restarted"), 9000, CheckInconclusive(), 1, CheckInconclusive()
        ).state
        is IncidentState.VERIFYING
    )


EVENTS = [
    FindingObserved(CRASH_FINDING),
    FindingObserved(CRITICAL_FINDING),
    FindingObserved(UNKNOWN_FINDING),
    CheckPassed(),
    CheckInconclusive(),
    RepairApplied("done"),
]
EVENTS += [
    ApprovalRequested(RESTART_PLAN),
    Escalated("budget exhausted"),
    RepairSuperseded(),
    1,
    5,
    400,
]


@given(st.lists(st.sampled_from(EVENTS), max_size=120))
def test_resolution_requires_sustained_health_and_is_terminal(steps):
    clock = FakeClock()
    incident, healthy_since = lifecycle.open_incident(CRASH_FINDING, clock.now()), None
    for step in steps:
        if isinstance(step, int):
            clock.sleep(step)
            continue
        previous_incident, incident = incident, lifecycle.apply_event(incident, step, clock.now())
        if isinstance(step, CheckPassed):
            healthy_since = healthy_since or clock.now()
        elif not isinstance(step, ApprovalRequested | Escalated | RepairSuperseded):
            healthy_since = None
        if previous_incident.state is IncidentState.RESOLVED:
            assert incident == previous_incident
        elif incident.state is IncidentState.RESOLVED:
            assert isinstance(step, CheckPassed)
            assert clock.now().seconds_since(healthy_since) >= 5
        assert incident.timeline[-1].state is incident.state
        assert len(incident.timeline) <= lifecycle.MAX_TIMELINE_EVENTS
        assert incident.state is not IncidentState.AWAITING_APPROVAL or incident.pending_plan


@given(
    st.lists(st.sampled_from(EVENTS), max_size=30),
    st.sampled_from([CheckInconclusive(), FindingObserved(UNKNOWN_FINDING)]),
)
def test_repeated_inconclusive_checks_always_end_verification(steps, inconclusive_event):
    assert apply_steps(*steps, *[60, inconclusive_event] * 7).state is not IncidentState.VERIFYING
