"""The text of alerts about repairs and recoveries."""

from typing import ClassVar

import pytest

from autoops.base import evidence_format
from autoops.base.action import ActionResult
from autoops.base.playbook import Plan
from autoops.host import packages
from autoops.model import ChangeRecord, CheckReport, IncidentState
from autoops.skills.monitoring.detection import IncidentDetector
from autoops.tools import registry
from tests.support.incident_simulator import CRASH_FINDING, IncidentSimulator
from tests.support.marker_action import MarkerAction


class ObservedMarkerAction(MarkerAction, frozen=True):
    """An action during which the check runs and reports the service as healthy."""

    name: ClassVar[str] = "watched-mark"

    def apply(self, ctx):
        IncidentDetector(ctx.store, "services").update_incidents(
            ctx, CheckReport("services", ""), ctx.now()
        )
        return ActionResult("marked")


@pytest.fixture
def simulator(instance, clock, receiver, monkeypatch):
    incident_simulator = IncidentSimulator(
        instance.open_context(f'[notify]\nurls = ["{receiver.url}"]', clock=clock)
    )
    monkeypatch.setattr(registry, "get_plans", lambda *_: incident_simulator.plans)
    monkeypatch.setattr(packages, "list_recent_changes", lambda _: [])  # ignore this machine's
    return incident_simulator


def record_change(simulator, summary):
    simulator.submit_report(
        changes=(ChangeRecord(simulator.ctx.now().wall, "package", "web", summary),)
    )


def test_recovery_observed_during_repair_is_reported_as_repaired(simulator, tmp_path):
    simulator.plans = [Plan(ObservedMarkerAction(tmp_path / "web"))]
    record_change(simulator, "libssl was upgraded")
    assert simulator.submit_report(CRASH_FINDING, delay_s=1).state is IncidentState.VERIFYING
    simulator.submit_report(delay_s=1)
    [alert] = simulator.alerts
    assert "repaired: web is up again" in alert.title
    assert "mark web: marked" in alert.body
    assert "libssl was upgraded" in alert.body


def test_alert_collapses_attempts_and_recovery_alert_omits_evidence(simulator, tmp_path):
    simulator.plans = [Plan(MarkerAction(tmp_path / "web", "fail"))]
    for _ in range(5):
        simulator.submit_report(CRASH_FINDING, delay_s=60)
    simulator.submit_report(delay_s=1)
    failure_alert, recovery_alert = simulator.alerts
    assert "mark web (3 times): failed; it did not work" in failure_alert.body
    assert "code: 7" in failure_alert.body
    assert "web crashed" in recovery_alert.body
    assert "code: 7" not in recovery_alert.body


def test_evidence_omits_values_already_in_summary():
    summary = "/data is 89% full (4.4 MB free); db (pid 182) holds 33 MB in the file /data/x"
    deleted_file = {"path": "/data/x", "bytes": 33_000_000, "pid": 182, "name": "db"}
    evidence = {
        "percent": 89.1,
        "run": "1798908705865618",
        "free_bytes": 4_400_000,
        "total_bytes": 40_000_000,
        "code": 82,
        "deleted_open": [deleted_file],
        "folders": [{"path": "/data/logs", "bytes": 2_000_000, "files": 3}],
    }
    assert evidence_format.format_evidence(
        evidence_format.omit_summarized_evidence(summary, evidence)
    ) == [
        "total: 40 MB",
        "code: 82",
        "folders:",
        "  /data/logs, 2 MB, files: 3",
    ]
