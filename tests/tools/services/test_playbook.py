"""The plans that the playbook derives from the stored evidence of a finding."""

import pytest
from msgspec.structs import replace

from autoops.base.evidence_format import omit_summarized_evidence
from autoops.base.playbook import NoAction
from autoops.host.services import ServicePhase, ServiceState
from autoops.incidents import lifecycle
from autoops.model import Finding, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.registry import get_plans
from autoops.tools.services.actions.restore_config import RestoreConfig
from autoops.tools.services.config_versions import ConfigEdit
from autoops.tools.services.outage_rules import evaluate_crash
from tests.tools.services.support import list_plans

CONFIG_EDIT = ConfigEdit("good", "edited", ("/etc/web.conf",), "+typo")


@pytest.fixture
def ctx(instance):
    return instance.open_context('[[service]]\nname = "web"\nconfig = ["web.conf"]')


@pytest.fixture
def crash_finding(ctx):
    state = ServiceState(ServicePhase.CRASHED, cause="exited with code 1")
    return evaluate_crash(ctx.config.find_service("web"), state).finding


def list_rollbacks(ctx, finding):
    return [p.action for p in list_plans(ctx, finding) if isinstance(p.action, RestoreConfig)]


def test_rollback_uses_version_ids_from_evidence(ctx, crash_finding):
    finding = replace(CONFIG_EDIT.mark_as_cause(crash_finding), fingerprint="opaque")
    assert list_rollbacks(ctx, finding) == [RestoreConfig("web", "good", "edited")]
    assert "edited" not in str(omit_summarized_evidence(finding.summary, finding.evidence))


def test_finding_stored_by_release_0_1_0_gets_same_rollback(ctx, crash_finding):
    evidence = {"service": "web", "state": "crashed", "run": "1", "changed": ["/etc/web.conf"]}
    finding = replace(crash_finding, evidence=evidence, fingerprint="edit:good:edited")
    assert list_rollbacks(ctx, finding) == [RestoreConfig("web", "good", "edited")]


def test_later_finding_without_edit_cancels_rollback(ctx, crash_finding):
    incident = lifecycle.open_incident(CONFIG_EDIT.mark_as_cause(crash_finding), ctx.now())
    incident = lifecycle.apply_event(incident, lifecycle.FindingObserved(crash_finding), ctx.now())
    assert [plan.action.name for plan in list_plans(ctx, incident.finding)] == ["restart-service"]


@pytest.mark.parametrize(
    ("toml", "expected_reason"),
    [
        ("", "it is no longer configured"),
        ('[[service]]\nname = "web"\nrepair = "never"', 'it has repair = "never"'),
    ],
)
def test_interrupted_rollback_without_plan_names_reason(instance, toml, expected_reason):
    finding = Finding("services", "web", "rollback_interrupted", Status.WARNING, "web runs")
    plans = get_plans(instance.open_context(toml), CONFIG_EDIT.mark_as_cause(finding))
    assert plans == [NoAction(expected_reason)]


def test_evidence_of_other_check_is_not_converted():
    finding = Finding("files", "/etc", "files_changed", Status.WARNING, "", {"changed": 1})
    assert ServiceEvidence.from_finding(finding) == ServiceEvidence()
