"""Reports failed systemd units, whether or not they are configured. None is restarted."""

import math
from collections.abc import Callable, Mapping, Sequence
lazy from shlex import quote

from autoops.context import Context
from autoops.errors import HostError, format_error
from autoops.host import services
from autoops.host.failed_units import UnitScanner
from autoops.host.types.failed_units import UnitCondition, UnitStatus
from autoops.model import Cycle, Finding, Status
from autoops.state.job_units import is_reported_as_job
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services.evaluation import CHECK_NAME, PENDING, ServiceEvaluation
from autoops.units import MINUTE
lazy from autoops.host import packages

SYSTEMD_SUBJECT = "systemd units"
"""The subject of the finding when systemd cannot be queried."""
GRACE_PERIOD_S = 5.0
"""A deploy may leave a service in the failed state for this long."""
MAX_UPGRADE_DURATION_S = 5 * MINUTE
_STABLE_DURATION_S = 5.0
_FINDING_KINDS = ("unit_failed", "job_failed", "reload_failed")
_CYCLE_UNITS = {f"autoops-{cycle}.service" for cycle in Cycle}  # the `self` check reports these


class FailedUnitMonitor:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._scanner = UnitScanner(
            lambda name: name in _CYCLE_UNITS or ctx.config.units.is_ignored(name)
        )
        self._is_subscribed = False
        self._findings = {
            incident.finding.subject: incident.finding
            for incident in ctx.store.incidents.list_unresolved(CHECK_NAME)
            if incident.finding.kind in _FINDING_KINDS
        }
        self._grace_remaining_s = math.inf

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._is_subscribed = True
        self._scanner.subscribe(wake)

    def get_interval_s(self) -> float:
        """Return the time until the next grace period ends."""
        return self._grace_remaining_s

    def get_evaluations(
        self, configured_units: Mapping[str, str], configured_findings: Sequence[Finding]
    ) -> dict[str, ServiceEvaluation]:
        """Return an evaluation for each subject that is not healthy.

        `configured_units` maps each unit of a configured service to the name of that service.
        """
        critical_names = {f.subject for f in configured_findings if f.severity is Status.CRITICAL}
        critical_units = {unit for unit, name in configured_units.items() if name in critical_names}
        try:
            evaluations = self._evaluate_units(configured_units, critical_units)
            if not self._is_subscribed and self._grace_remaining_s <= GRACE_PERIOD_S:
                self._ctx.clock.sleep(self._grace_remaining_s)  # a cycle has no later check run
                evaluations = self._evaluate_units(
                    configured_units, critical_units, has_waited=True
                )
        except HostError as error:
            evaluations = dict.fromkeys(self._findings, PENDING)
            if not services.is_shutting_down():
                evaluations[SYSTEMD_SUBJECT] = ServiceEvaluation(
                    Finding.create_unknown(CHECK_NAME, SYSTEMD_SUBJECT, format_error(error))
                )
        else:
            self._findings = {name: e.finding for name, e in evaluations.items() if e.finding}
        return evaluations

    def close(self) -> None:
        self._scanner.close()

    def _evaluate_units(
        self,
        configured_units: Mapping[str, str],
        critical_units: set[str],
        *,
        has_waited: bool = False,
    ) -> dict[str, ServiceEvaluation]:
        self._grace_remaining_s = math.inf
        evaluations = {}
        for status in self._scanner.scan():
            if is_reported_as_job(self._ctx, status):
                continue
            subject = configured_units.get(status.name, status.name)
            previous_finding = self._findings.get(subject)
            if status.condition is UnitCondition.IN_TRANSITION:
                # A failure lasts until the next attempt has succeeded.
                if (
                    previous_finding
                    and ServiceEvidence.from_finding(previous_finding).unit == status.name
                ):
                    evaluations[subject] = ServiceEvaluation(previous_finding)
            elif (
                status.name in configured_units
                and status.condition is not UnitCondition.RELOAD_FAILED
            ):
                continue
            elif not previous_finding and self._is_deferred(status, critical_units, has_waited):
                evaluations[subject] = PENDING
            else:
                evaluations[subject] = ServiceEvaluation(_build_finding(subject, status))
        return evaluations

    def _is_deferred(self, status: UnitStatus, critical_units: set[str], has_waited: bool) -> bool:
        """Return whether routine work or a configured service's outage may explain a failure."""
        if critical_units.intersection(status.dependencies) or services.is_shutting_down():
            return True
        if status.is_job and status.condition is UnitCondition.FAILED:
            return False
        if status.condition is UnitCondition.CRASH_LOOP:
            # Crashes before the end of the last package operation do not count.
            changed_at = packages.get_database_mtime_ns() / 1e9
            upgrade_age_s = self._ctx.now().wall - changed_at
            is_upgrading = (
                upgrade_age_s < MAX_UPGRADE_DURATION_S and packages.is_package_manager_running()
            )
            return upgrade_age_s >= 0 and (is_upgrading or status.changed_at < changed_at)
        age_s = abs(self._ctx.now().wall - status.changed_at)
        if age_s < MAX_UPGRADE_DURATION_S and packages.is_package_manager_running():
            return True
        if (
            age_s >= GRACE_PERIOD_S
            or has_waited
            or self._ctx.read_only
            or status.result == "oom-kill"
        ):
            return False
        self._grace_remaining_s = min(self._grace_remaining_s, GRACE_PERIOD_S - age_s)
        return True


def _build_finding(subject: str, status: UnitStatus) -> Finding:
    name, quoted_name = status.name, quote(status.name)
    evidence = {
        "unit": name,
        "result": status.result,
        "exit_code": status.exit_code,
        "last_lines": list(status.last_lines),
    }
    next_step = f"`systemctl restart {quoted_name}`"
    if status.condition is UnitCondition.RELOAD_FAILED:
        kind, stable_duration_s = "reload_failed", 0.0
        summary = f"{subject} is running, but its last reload failed: the command {status.cause}"
        next_step = f"`systemctl reload {quoted_name}`"
    elif status.condition is UnitCondition.CRASH_LOOP:
        kind, stable_duration_s = "unit_failed", MINUTE
        summary = f"{name} is in a crash loop: it {status.cause}"
        evidence["restart_count"] = status.restart_count
    elif status.is_job:
        kind, stable_duration_s = "job_failed", 0.0
        summary = f"the job {name} failed: it {status.cause}"
    else:
        kind, stable_duration_s = "unit_failed", _STABLE_DURATION_S
        summary = f"{name} has failed: it {status.cause}"
    if status.condition is UnitCondition.FAILED:
        next_step += f", or `systemctl reset-failed {quoted_name}` to dismiss it"
    if status.last_error:
        summary += f": {status.last_error}"
    advice = f"Fix the cause shown by `journalctl -eu {quoted_name}`, then run {next_step}."
    return Finding(
        CHECK_NAME,
        subject,
        kind,
        Status.WARNING,
        summary,
        evidence,
        advice,
        stable_duration_s=stable_duration_s,
    )
