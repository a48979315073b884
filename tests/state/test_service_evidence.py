from autoops.model import Finding, Status
from autoops.state.service_evidence import ServiceEvidence


def test_from_finding_ignores_evidence_and_fingerprint_of_other_checks():
    finding = Finding(
        "health", "oom", "oom_kill", Status.WARNING, "", {"run": 1}, fingerprint="edit:worker"
    )
    assert ServiceEvidence.from_finding(finding) == ServiceEvidence()
