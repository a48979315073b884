"""Adds failed units and reloads, unconfigured commands and containers to the services report."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from autoops.context import Context
from autoops.host.services import ServicePhase
from autoops.model import CheckReport, Finding, Status
from autoops.tools.services.backends.command import find_unconfigured_commands
from autoops.tools.services.evaluation import CHECK_NAME, PENDING, ServiceEvaluation
from autoops.tools.services.failed_units import FailedUnitMonitor
from autoops.tools.services.tracker import ServiceTracker
from autoops.units import format_count
lazy from autoops.tools.services.containers.monitor import ContainerMonitor

_RENAME_GRACE_S = 5.0
"""After an edit, the daemon needs this long to transfer a process to its service's new name."""


class UnconfiguredServiceMonitor:
    def __init__(self, ctx: Context, trackers: Mapping[str, ServiceTracker]) -> None:
        self._ctx, self._trackers = ctx, trackers
        self._unit_monitor = FailedUnitMonitor(ctx)
        self._command_backends = find_unconfigured_commands(ctx)
        self._grace_end_s = 0.0

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._grace_end_s = self._ctx.now().uptime_s + _RENAME_GRACE_S
        self._unit_monitor.subscribe(wake)

    def get_interval_s(self) -> float:
        return self._unit_monitor.get_interval_s()

    def extend_report(
        self, report: CheckReport, containers: ContainerMonitor | None
    ) -> CheckReport:
        """Add the findings to `report`, except for subjects that already have one there."""
        evaluations = self._evaluate_commands()
        evaluations |= self._unit_monitor.get_evaluations(
            self._get_configured_units(), report.findings
        )
        if containers:
            evaluations = containers.add_evaluations(evaluations, report)
            report = replace(report, summary=report.summary + containers.get_summary_suffix())
        for finding in report.findings:
            evaluations.pop(finding.subject, None)
        findings = [evaluation.finding for evaluation in evaluations.values() if evaluation.finding]
        pending_subjects = [
            subject for subject, evaluation in evaluations.items() if evaluation.is_pending
        ]
        subjects = {finding.subject for finding in findings}
        return replace(
            report,
            summary=report.summary
            + f"; {format_count(len(findings), 'other problem')}" * bool(findings),
            findings=(*report.findings, *findings),
            pending=tuple(
                name
                for name in dict.fromkeys((*report.pending, *pending_subjects))
                if name not in subjects
            ),
        )

    def close(self) -> None:
        self._unit_monitor.close()

    def _evaluate_commands(self) -> dict[str, ServiceEvaluation]:
        is_pending = self._ctx.now().uptime_s < self._grace_end_s
        evaluations = {}
        for backend in self._command_backends:
            if (state := backend.get_state()).phase is not ServicePhase.RUNNING:
                continue
            backend.rotate_output()
            name = backend.service.name
            finding = Finding(
                CHECK_NAME,
                name,
                "unlisted_command",
                Status.WARNING,
                f"{name} is no longer configured with a command, but still runs as pid {state.pid}",
                {"pid": state.pid},
                f"Run `autoops tool manage-services stop {name}`, or configure it again.",
            )
            evaluations[name] = PENDING if is_pending else ServiceEvaluation(finding)
        return evaluations

    def _get_configured_units(self) -> dict[str, str]:
        """Map each unit to its configured service. `state.names` is empty until it is queried."""
        return {
            unit: name
            for name, tracker in self._trackers.items()
            if tracker.service.is_system_service
            for unit in (
                *(tracker.state.names or (name, f"{name}.service")),
                *tracker.state.members,
            )
        }
