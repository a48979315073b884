"""Evaluates the containers that no service lists. They are reported, and never changed."""

from autoops.codec import escape_control_characters
from autoops.context import Context
from autoops.host.services import ServicePhase, ServiceState
from autoops.host.types.services import HealthStatus
from autoops.model import CheckReport, Finding, Status
from autoops.redact import redact
from autoops.tools.services.containers.container import MIN_LOOP_RESTART_COUNT, Container
from autoops.tools.services.containers.inventory import ContainerInventory
from autoops.tools.services.containers.output import read_last_lines
from autoops.tools.services.containers.states import get_container_state, list_dependencies
from autoops.tools.services.evaluation import (
    CHECK_NAME,
    PENDING,
    ServiceEvaluation,
    add_affected_containers,
)
from autoops.units import format_count
lazy from autoops.host.error_lines import select_error_line

FINDING_KIND = "container_failed"
_STABLE_DURATION_S = 5.0
_LINE_COUNT = 10
_MAX_LINE_LENGTH = 300


class UnlistedContainerEvaluator:
    def __init__(self, ctx: Context, inventory: ContainerInventory) -> None:
        self._ctx, self._inventory = ctx, inventory
        self._findings: dict[str, Finding] = {}
        """The latest finding for each container id. Its evidence is read once for each failure."""

    def evaluate_containers(self, report: CheckReport) -> dict[str, ServiceEvaluation]:
        """Return an evaluation for each subject that is not healthy."""
        containers, now = self._inventory.containers.values(), self._ctx.now().wall
        evaluations, findings = {}, {}
        for container in filter(_is_suspect, containers):
            state = get_container_state(container, containers, now, may_finish=True)
            if finding := self._get_finding(container, state):
                findings[container.id] = finding
            elif state.health is HealthStatus.UNCONFIRMED or state.phase in (
                ServicePhase.RECOVERING,
                ServicePhase.STOPPING,
            ):
                evaluations[self._get_subject(container)] = PENDING
        self._findings = findings
        failed_services = {finding.subject for finding in report.findings if finding.is_outage}
        failed = [c for c in containers if c.id in findings or c.owner in failed_services]
        causes = {c.id: _find_root_cause(c, failed) for c in failed if c.id in findings}
        for container_id, finding in findings.items():
            if causes[container_id].id != container_id:
                evaluations[finding.subject] = PENDING
                continue
            affected = [
                findings[key].subject
                for key, cause in causes.items()
                if cause.id == container_id != key
            ]
            evaluations[finding.subject] = ServiceEvaluation(
                add_affected_containers(finding, affected)
            )
        return evaluations

    def _get_subject(self, container: Container) -> str:
        is_taken = self._ctx.config.find_service(container.name)
        return f"container {container.name}" if is_taken else container.name

    def _get_finding(self, container: Container, state: ServiceState) -> Finding | None:
        restarts = format_count(container.unstable_restart_count, "restart")
        if state.loop_restart_count:
            fingerprint, description = (
                "loop",
                f"is in a crash loop: it {state.cause}, after {restarts}",
            )
        elif state.health is HealthStatus.FAILING:
            fingerprint, description = "unhealthy", state.cause
        elif state.phase is ServicePhase.CRASHED and not state.was_killed:
            fingerprint, description = (
                "loop",
                f"{state.cause}, and its restart policy gave up after {restarts}",
            )
        else:
            return None
        previous = self._findings.get(container.id)
        if (
            previous
            and previous.fingerprint == fingerprint
            and (
                state.phase is ServicePhase.RUNNING
                or (
                    previous.evidence["state"] == state.phase
                    and previous.evidence["restart_count"] == container.details.restart_count
                )
            )
        ):
            return previous
        lines = [
            escape_control_characters(redact(line)[:_MAX_LINE_LENGTH])
            for line in read_last_lines(self._inventory, container.id, _LINE_COUNT)
        ]
        summary = f"the container {container.name} {description}"
        if fingerprint == "loop" and (last_error := select_error_line(lines, or_last_line=True)):
            summary += f": {last_error}"
        program = "podman" if container.is_podman else "docker"
        return Finding(
            CHECK_NAME,
            self._get_subject(container),
            FINDING_KIND,
            Status.WARNING,
            summary,
            {
                "container": container.name,
                "image": container.details.config.image,
                "state": state.phase.value,
                "restart_count": container.details.restart_count,
                "last_lines": lines,
            },
            f"Fix the cause shown by `{program} logs {container.name}`, or remove the container."
            " To let autoops restart it, add a [[service]] for it.",
            fingerprint,
            _STABLE_DURATION_S,
        )


def _is_suspect(container: Container) -> bool:
    if container.owner:
        return False
    health = container.details.state.health
    if health and container.status == "running" and health.status in ("starting", "unhealthy"):
        return True
    return container.unstable_restart_count >= MIN_LOOP_RESTART_COUNT


def _find_root_cause(container: Container, failed: list[Container]) -> Container:
    """Follow `depends_on` through the `failed` containers. In a cycle, each is its own cause."""
    path = [container]
    while dependencies := list_dependencies(path[-1], failed):
        if dependencies[0] in path:
            return container
        path.append(dependencies[0])
    return path[-1]
