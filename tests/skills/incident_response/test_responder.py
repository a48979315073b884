"""Scenarios from report to alert, with a fake clock and a playbook of `MarkerAction` plans."""

import threading

import pytest
from msgspec.structs import replace as replace_fields

from autoops.admin import overrides
from autoops.base.playbook import Plan
from autoops.errors import AutoopsError
from autoops.host import packages
from autoops.incidents import alert_delivery
from autoops.model import ChangeRecord, CheckReport, Finding, IncidentState, Status
from autoops.reporting.overview import build_overview
from autoops.skills.incident_response import responder
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.tools import registry
from autoops.units import HOUR, Duration
from tests.support.incident_simulator import CRASH_FINDING, IncidentSimulator
from tests.support.marker_action import MarkerAction, count_markers


@pytest.fixture
def simulator(instance, clock, receiver, monkeypatch):
    simulator = IncidentSimulator(
        instance.open_context(f'[notify]\nurls = ["{receiver.url}"]', clock=clock)
    )
    monkeypatch.setattr(registry, "get_plans", lambda *_: simulator.plans)
    return simulator


@pytest.fixture
def target(tmp_path):
    return tmp_path / "web"


def test_repair_sends_one_alert_with_evidence_action_and_verification(simulator, target):
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(
        changes=(ChangeRecord(simulator.ctx.now().wall, "file", str(target), "web.conf changed"),)
    )
    assert simulator.submit_report(CRASH_FINDING, delay_s=5).state is IncidentState.VERIFYING
    assert simulator.alerts == []
    assert simulator.submit_report(delay_s=1).state is IncidentState.RESOLVED
    [alert] = simulator.alerts
    assert "repaired: web is up again after 1 s (was: web crashed)" in alert.title
    for part in ("code: 7", "mark web: marked", "Recovery confirmed:", "web.conf changed"):
        assert part in alert.body


def test_report_predating_repair_does_not_reopen_incident(simulator, clock, target):
    simulator.plans, started_at = [Plan(MarkerAction(target))], clock.now()
    simulator.submit_report(CRASH_FINDING, delay_s=1)
    stale_report = CheckReport("services", "", (CRASH_FINDING,))
    [incident] = IncidentDetector(simulator.ctx.store, "services").update_incidents(
        simulator.ctx, stale_report, started_at
    )
    assert incident.state is IncidentState.VERIFYING


def test_exhausted_budget_escalates_and_resets_on_recovery(simulator, target):
    simulator.plans = [Plan(MarkerAction(target))]
    states = [simulator.submit_report(CRASH_FINDING, delay_s=30).state for _ in range(6)]
    assert (states[-1], count_markers(target)) == (IncidentState.ESCALATED, 3)
    assert "gave up after 3 attempts" in simulator.alerts[0].body
    assert simulator.submit_report(delay_s=1).state is IncidentState.RESOLVED
    assert simulator.submit_report(CRASH_FINDING, delay_s=121).state is IncidentState.VERIFYING
    assert (count_markers(target), len(simulator.alerts)) == (4, 2)


def test_refused_plan_falls_back_to_next_plan(simulator, target, tmp_path):
    simulator.plans = [Plan(MarkerAction(tmp_path / "other", "refuse")), Plan(MarkerAction(target))]
    assert simulator.submit_report(CRASH_FINDING).state is IncidentState.VERIFYING
    assert (count_markers(tmp_path / "other"), count_markers(target)) == (0, 1)


def test_reminder_interval_doubles(simulator):
    sent_at = []
    for hour in range(30):
        simulator.submit_report(CRASH_FINDING, delay_s=HOUR if hour else 0)
        sent_at += [hour] * (len(simulator.alerts) - len(sent_at))
    assert sent_at == [0, 4, 12, 28]


def test_failed_check_resolves_no_incident_and_opens_one_after_delay(simulator):
    simulator.submit_report(CRASH_FINDING)
    unknown_findings = CheckReport.from_failure("services", "no bus").findings
    assert simulator.submit_report(*unknown_findings, delay_s=1).state is IncidentState.ESCALATED
    assert simulator.submit_report(*unknown_findings, delay_s=61).finding.kind == "unknown"
    assert len(simulator.ctx.store.incidents.list_unresolved()) == 2


def test_pending_plan_requires_operator_and_is_revalidated(simulator, target):
    simulator.plans = [Plan(MarkerAction(target), "it is set to ask")]
    incident = simulator.submit_report(CRASH_FINDING)
    assert f"autoops approve {incident.id}" in simulator.alerts[0].body
    with pytest.raises(AutoopsError, match="the operator must approve"):
        responder.execute_plan(simulator.ctx, incident.id, incident.pending_plan.id)
    simulator.plans = [Plan(MarkerAction(target, "refuse"), "it is set to ask")]
    assert responder.approve_plan(simulator.operator_ctx, incident.id).result == "refused"
    simulator.plans = [Plan(MarkerAction(target), "it is set to ask")]
    assert responder.approve_plan(simulator.operator_ctx, incident.id).result == "done"
    with pytest.raises(AutoopsError, match="is not awaiting approval"):
        responder.approve_plan(simulator.operator_ctx, incident.id)
    assert count_markers(target) == 1


def test_pending_plan_expires_after_approval_timeout(simulator, clock, target):
    simulator.plans = [Plan(MarkerAction(target), "it is set to ask")]
    incident = simulator.submit_report(CRASH_FINDING)
    clock.sleep(5 * HOUR)
    with pytest.raises(AutoopsError, match="expired"):
        responder.approve_plan(simulator.operator_ctx, incident.id)
    assert simulator.submit_report(CRASH_FINDING).state is IncidentState.ESCALATED
    assert count_markers(target) == 0


def test_changed_pending_plan_needs_a_second_approval(simulator, target):
    simulator.plans = [Plan(MarkerAction(target.with_name("old")), "it is set to ask")]
    incident = simulator.submit_report(CRASH_FINDING)
    simulator.plans = [Plan(MarkerAction(target), "it is set to ask")]
    with pytest.raises(AutoopsError, match="has changed, and is now to mark web"):
        responder.approve_plan(simulator.operator_ctx, incident.id)
    assert count_markers(target) == 0
    responder.approve_plan(simulator.operator_ctx, incident.id)
    assert count_markers(target) == 1


def test_pause_suppresses_incidents_until_expiry(simulator):
    overrides.pause(simulator.operator_ctx, "services", Duration(1800))
    assert simulator.submit_report(CRASH_FINDING, delay_s=1799) is None
    assert simulator.submit_report(CRASH_FINDING, delay_s=2).state is IncidentState.ESCALATED
    with pytest.raises(AutoopsError, match="unknown subject"):
        overrides.pause(simulator.operator_ctx, "ngnix", Duration(60))


def test_execute_plan_with_paused_check_is_deferred(simulator, target):
    incident = simulator.submit_report(CRASH_FINDING)
    simulator.plans = [Plan(MarkerAction(target))]
    overrides.pause(simulator.operator_ctx, "services", Duration(1800))
    [plan_summary] = responder.list_plans(simulator.ctx, incident)
    assert responder.execute_plan(simulator.ctx, incident.id, plan_summary.id).result == "deferred"
    assert count_markers(target) == 0


def test_action_exception_escalates_and_alerts(simulator, target):
    simulator.plans = [Plan(MarkerAction(target, "break"))]
    assert simulator.submit_report(CRASH_FINDING).state is IncidentState.ESCALATED
    assert "no repair could be tried" in simulator.alerts[0].body


def test_repair_past_max_deferral_escalates_and_retries_slowly(simulator, target):
    simulator.plans = [Plan(MarkerAction(target, "defer"))]
    assert simulator.submit_report(CRASH_FINDING).state is IncidentState.OPEN
    incident = simulator.submit_report(CRASH_FINDING, delay_s=responder.MAX_DEFERRAL_S + 1)
    assert incident.state is IncidentState.ESCALATED
    assert responder.respond_to_incident(simulator.ctx, incident.id).retry_in_s >= 60


def test_unverifiable_repair_escalates_and_alerts(simulator, target):
    unknown_finding = Finding.create_unknown("services", "web", "no permission")
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(CRASH_FINDING)
    simulator.plans = []
    assert simulator.submit_report(unknown_finding, delay_s=60).state is IncidentState.VERIFYING
    assert simulator.submit_report(unknown_finding, delay_s=300).state is IncidentState.ESCALATED
    assert "no permission" in simulator.alerts[0].title


def test_subject_still_pending_after_repair_escalates_and_alerts(simulator, target):
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(CRASH_FINDING)
    simulator.plans = []
    states = [simulator.submit_report(pending=("web",), delay_s=60).state for _ in range(9)]
    assert states == [IncidentState.VERIFYING] * 6 + [IncidentState.ESCALATED] * 3
    [alert] = simulator.alerts
    assert "web has not been confirmed healthy in 7 min" in alert.title
    assert "mark web: marked" in alert.body
    assert simulator.submit_report(delay_s=1).state is IncidentState.RESOLVED


def test_hung_package_database_does_not_block_verification(simulator, target, monkeypatch):
    release_event = threading.Event()
    monkeypatch.setattr(packages, "list_recent_changes", lambda _: release_event.wait() and [])
    monkeypatch.setattr("autoops.skills.incident_response.recent_changes._PACKAGE_TIMEOUT_S", 0.01)
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(CRASH_FINDING)
    assert simulator.submit_report(delay_s=1).state is IncidentState.RESOLVED
    release_event.set()


def test_alert_omits_secrets_and_diffs(simulator):
    evidence = {"diff": "-listen 80\n+listen 81", "last_error": "login password=hunter2 failed"}
    simulator.submit_report(
        Finding("services", "web", "crashed", Status.CRITICAL, "bad\udcff", evidence)
    )
    [alert] = simulator.alerts
    assert "hunter2" not in alert.body
    assert "listen" not in alert.body
    assert alert.body.encode()


def test_alert_backlog_is_delivered_once_as_digest(simulator, receiver):
    receiver.is_available = False
    simulator.submit_report(CRASH_FINDING)
    simulator.submit_report(delay_s=1)
    alert_delivery.flush_outbox(simulator.ctx)
    alert_ids = [alert.id for alert in simulator.alerts]
    assert alert_delivery.list_due_receivers(simulator.ctx) == []
    receiver.is_available = True
    for _ in range(2):
        alert_delivery.flush_outbox(simulator.ctx)
    [message] = receiver.messages
    assert len(alert_ids) == 2
    assert all(alert_id in message["message"] for alert_id in alert_ids)


def test_pending_alerts_are_sent_to_changed_url(simulator, instance, receiver):
    simulator.submit_report(CRASH_FINDING)
    alert_delivery.flush_outbox(
        instance.open_context(f'[notify]\nurls = ["{receiver.url}/corrected"]')
    )
    assert len(receiver.messages) == 1


OUTAGE_FINDING = Finding("services", "web", "hung", Status.CRITICAL, "web hangs", is_outage=True)


def get_service_status(simulator):
    """Return the check's status, which the metrics and the dashboard show too."""
    return build_overview(simulator.ctx).checks["services"].findings[0].severity


def test_outage_is_alerted_while_repair_is_unverified(simulator, target):
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(OUTAGE_FINDING)
    assert simulator.submit_report(pending=("web",), delay_s=20).state is IncidentState.VERIFYING
    assert (simulator.alerts, get_service_status(simulator)) == ([], Status.CRITICAL)
    for _ in range(3):
        simulator.submit_report(pending=("web",), delay_s=6)
    assert [alert.severity for alert in simulator.alerts] == [Status.CRITICAL]


def test_recovery_after_external_restart_is_not_attributed_to_repair(simulator, target):
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(OUTAGE_FINDING)
    restart = ChangeRecord(simulator.ctx.now().wall, "restart", "web", "web was restarted")
    incident = simulator.submit_report(changes=(restart,), delay_s=5)
    assert (incident.state, incident.ended_by_repair) == (IncidentState.RESOLVED, False)


def test_recovery_after_expected_slow_start_is_attributed_to_repair(simulator, target):
    simulator.plans = [Plan(MarkerAction(target))]
    simulator.submit_report(OUTAGE_FINDING)
    starting_finding = replace_fields(
        OUTAGE_FINDING, kind="unavailable", severity=Status.WARNING, is_expected=True
    )
    simulator.submit_report(starting_finding, delay_s=60)
    assert simulator.submit_report(delay_s=60).ended_by_repair


@pytest.mark.parametrize("period_s", [3, 15, 50])
def test_flapping_subject_is_one_incident_with_four_messages(simulator, period_s):
    queue_finding = Finding("services", "queue", "too_long", Status.CRITICAL, "the queue is long")
    for _ in range(20):
        simulator.submit_report(queue_finding, delay_s=period_s)
        simulator.submit_report(delay_s=period_s)
    (incident,) = simulator.ctx.store.incidents.list_latest(10)
    assert (incident.is_flapping, get_service_status(simulator)) == (True, Status.WARNING)
    assert simulator.submit_report(delay_s=120).state is IncidentState.RESOLVED
    severities = [alert.severity for alert in simulator.alerts]
    assert severities == [Status.CRITICAL, Status.OK, Status.CRITICAL, Status.OK]


def test_long_outage_of_flapping_service_is_alerted(simulator):
    for findings in ([OUTAGE_FINDING], [], [OUTAGE_FINDING], [], [OUTAGE_FINDING]):
        simulator.submit_report(*findings, delay_s=5)
    alert_count = len(simulator.alerts)
    for _ in range(3):
        simulator.submit_report(OUTAGE_FINDING, delay_s=26)
    assert len(simulator.alerts) == alert_count + 1


@pytest.mark.parametrize(("killed", "incident_count"), [(False, 1), (True, 3)])
def test_repeated_exits_are_one_incident_and_kills_are_not(
    simulator, target, killed, incident_count
):
    simulator.plans = [Plan(MarkerAction(target))]
    for _ in range(3):
        simulator.submit_report(
            replace_fields(CRASH_FINDING, evidence={"killed": killed}), delay_s=8
        )
        simulator.submit_report(delay_s=1)
    assert (len(simulator.ctx.store.incidents.list_latest(10)), count_markers(target)) == (
        incident_count,
        3,
    )


def test_pending_flapping_service_is_not_counted_as_relapse(simulator):
    for findings in ([OUTAGE_FINDING], [], [OUTAGE_FINDING], []):
        simulator.submit_report(*findings, delay_s=5)
    alert_count = len(simulator.alerts)
    for _ in range(4):
        simulator.submit_report(pending=("web",), delay_s=29)
    assert len(simulator.alerts) == alert_count
    assert simulator.submit_report(delay_s=5).state is IncidentState.RESOLVED
