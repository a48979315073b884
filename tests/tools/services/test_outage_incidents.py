"""The incident of an outage, from sequences of reports by the `services` check."""

import pytest
from msgspec.structs import replace

from autoops.incidents import lifecycle, repository
from autoops.model import CheckReport, Finding, IncidentState, Status
from autoops.skills.incident_response.responder import (
    escalate_incident,
    finish_response,
    respond_to_incident,
)
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.tools.alerts.outbox import list_receivers

PROBE_ERROR_FINDING = Finding(
    "services", "web", "probe_error", Status.CRITICAL, "web fails", is_outage=True
)
FULL_DISK_FINDING = Finding(
    "health", "/srv", "disk_full", Status.CRITICAL, "it is full", {"percent": 100}
)


@pytest.fixture
def ctx(instance, clock, receiver):
    notify_toml = f'[notify]\nurls = ["{receiver.url}"]\n'
    return instance.open_context(notify_toml + '[[service]]\nname = "web"\n', clock=clock)


def record_report(ctx, *findings, check="services", **fields):
    """Return the check's unresolved incidents after a report with these findings."""
    return IncidentDetector(ctx.store, check).update_incidents(
        ctx, CheckReport(check, "", findings, **fields), ctx.now()
    )


def list_alert_titles(ctx):
    return [
        alert.title for alert in ctx.store.outbox.list_pending(list_receivers(ctx.config)[0].key)
    ]


@pytest.mark.parametrize(("outage_s", "alert_count"), [(10, 0), (30, 1)])
def test_flapping_service_is_alerted_again_only_for_long_outage(ctx, clock, outage_s, alert_count):
    for _ in range(2):
        (incident,) = record_report(ctx, PROBE_ERROR_FINDING)
        respond_to_incident(ctx, incident.id)
        clock.sleep(5)
        record_report(ctx)
        clock.sleep(60)
    previous_count = len(list_alert_titles(ctx))
    record_report(ctx, pending=("web",))  # the first failed probe is not yet a finding
    error_finding = replace(PROBE_ERROR_FINDING, evidence={"down_since": clock.wall})
    clock.sleep(outage_s)
    (incident,) = record_report(ctx, error_finding)
    finish_response(ctx, incident.id)
    assert incident.is_flapping
    assert len(list_alert_titles(ctx)) - previous_count == alert_count


@pytest.mark.parametrize("was_killed", [True, False])
@pytest.mark.parametrize("is_killed", [True, False])
def test_crash_after_alert_is_flapping_only_with_same_cause(ctx, clock, was_killed, is_killed):
    crash_finding = replace(PROBE_ERROR_FINDING, kind="crashed")
    (incident,) = record_report(ctx, replace(crash_finding, evidence={"killed": was_killed}))
    escalate_incident(ctx, incident.id, "it cannot start")
    record_report(ctx)
    clock.sleep(60)
    (incident,) = record_report(ctx, replace(crash_finding, evidence={"killed": is_killed}))
    assert incident.is_flapping == (was_killed == is_killed)


@pytest.mark.parametrize("is_expected", [True, False])
@pytest.mark.parametrize(("kind", "is_repair_expected"), [("crashed", True), ("hung", False)])
def test_slow_start_is_repair_only_after_kill(ctx, clock, kind, is_repair_expected, is_expected):
    (incident,) = record_report(
        ctx, replace(PROBE_ERROR_FINDING, kind=kind, evidence={"killed": kind == "crashed"})
    )
    repository.record_event(ctx, incident.id, lifecycle.RepairApplied("restarted"))
    clock.sleep(30)
    starting_finding = replace(PROBE_ERROR_FINDING, kind="unavailable", evidence={"starting": True})
    (incident,) = record_report(ctx, replace(starting_finding, is_expected=is_expected))
    assert not incident.finding.is_expected
    clock.sleep(60)
    assert not record_report(ctx)
    assert repository.get_incident(ctx, incident.id).ended_by_repair == is_repair_expected


@pytest.mark.parametrize(
    ("services", "is_recovery"),
    [([], False), *(([{"name": "web", "state": s}], s == "running") for s in ("held", "running"))],
)
def test_removed_or_manually_stopped_service_sends_no_recovery_alert(ctx, services, is_recovery):
    (incident,) = record_report(ctx, PROBE_ERROR_FINDING)
    record_report(ctx, details={"services": services})
    assert repository.get_incident(ctx, incident.id).state is IncidentState.RESOLVED
    assert any("up again" in title for title in list_alert_titles(ctx)) == is_recovery


def test_full_disk_incident_absorbs_only_outage_named_in_alert(ctx, clock):
    (disk_incident,) = record_report(ctx, FULL_DISK_FINDING, check="health")
    first_finding = replace(PROBE_ERROR_FINDING, evidence={"down_since": float(clock.now().wall)})
    clock.sleep(30)
    assert not record_report(ctx, first_finding)
    finish_response(ctx, disk_incident.id)  # its cleanup is still under way
    assert "DOWN since then: web" in list_alert_titles(ctx)[-1]
    clock.sleep(3600)
    assert not record_report(ctx, first_finding)
    assert record_report(
        ctx, replace(PROBE_ERROR_FINDING, evidence={"down_since": float(clock.now().wall)})
    )
