"""The result of the check for one service."""

from collections.abc import Sequence
from enum import IntEnum

from msgspec.structs import replace

from autoops.config.services import ServiceConfig
from autoops.host.services import ServiceState
from autoops.model import Finding, FrozenStruct, Status
from autoops.state.service_evidence import ServiceEvidence

CHECK_NAME = "services"
ENGINE_KEY = "services:engine"
"""The store key of the id of the boot in which the container engine had running containers."""
OUTAGE_KINDS = ("crashed", "stopped", "hung", "missing", "probe_error", "unavailable")
"""The kinds of finding that mean that clients are not served."""


class FailureSymptom(IntEnum):
    """How a service fails, from the most likely cause of other failures to the least likely."""

    NOT_RUNNING = 0
    BACKEND_FAILS = 1
    """A non-HTTP probe fails, such as that of a database."""
    HTTP_FAILS = 2
    GATEWAY_FAILS = 3


class ServiceEvaluation(FrozenStruct, frozen=True):
    finding: Finding | None = None
    is_pending: bool = False

    @property
    def kind(self) -> str:
        return self.finding.kind if self.finding else ""

    @property
    def is_outage(self) -> bool:
        return self.finding is not None and self.finding.is_outage

    @property
    def evidence(self) -> ServiceEvidence:
        return ServiceEvidence.from_finding(self.finding) if self.finding else ServiceEvidence()


HEALTHY, PENDING = ServiceEvaluation(), ServiceEvaluation(is_pending=True)


def create_failure(
    service: ServiceConfig,
    state: ServiceState,
    kind: str,
    description: str,
    evidence: ServiceEvidence | None = None,
    *,
    advice: str = "",
    severity: Status = Status.CRITICAL,
    fingerprint: str = "",
    is_expected: bool = False,
) -> ServiceEvaluation:
    """Return a failed evaluation whose summary is the service's name and then `description`."""
    base_evidence = ServiceEvidence(
        service=service.name,
        state=state.phase.value,
        run=state.run_id,
        container=state.container if service.is_containerized else None,
        # These overwrite the ids that an earlier finding left in the incident.
        good_version="",
        edited_version="",
    )
    label = service.name
    if state.container not in ("", service.name):
        label += f" (container {state.container})"
    finding = Finding(
        CHECK_NAME,
        service.name,
        kind,
        Status.WARNING if is_expected else severity,
        f"{label} {description}",
        advice=advice,
        fingerprint=fingerprint or state.container,
        stable_duration_s=service.stable_for,
        startup_timeout_s=service.start_timeout,
        is_outage=kind in OUTAGE_KINDS,
        is_expected=is_expected,
    )
    finding = base_evidence.add_to_finding(finding)
    return ServiceEvaluation(evidence.add_to_finding(finding) if evidence else finding)


def add_affected_containers(finding: Finding, names: Sequence[str]) -> Finding:
    """Add the containers that fail because of `finding`. The summary names only the first."""
    if not names:
        return finding
    summary = f"{finding.summary}; {names[0]}, which needs it, fails too"
    return ServiceEvidence(affected=list(names)).add_to_finding(replace(finding, summary=summary))


def create_unknown_evaluation(service: ServiceConfig, reason: str) -> ServiceEvaluation:
    return ServiceEvaluation(Finding.create_unknown(CHECK_NAME, service.name, reason))
