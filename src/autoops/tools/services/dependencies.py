"""Attributes a service's failure to the outage that caused it, so that they are one incident."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from autoops.host.services import ServicePhase
from autoops.model import Finding, Instant
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services.evaluation import HEALTHY, PENDING, FailureSymptom, ServiceEvaluation
from autoops.tools.services.outage_rules import OUTAGE_GRACE_S
from autoops.tools.services.tracker import ServiceTracker
lazy from autoops.state import proofs, proven_repairs

_CORRELATION_WINDOW_S = 12.0
"""Two outages that start this close together are assumed to have one cause."""


class DependencyCorrelator:
    """A *blocker* is an unhealthy service that explains the failure of another service.

    The blocked service stays pending, so that services are restarted in dependency order.
    """

    def __init__(
        self, trackers: Mapping[str, ServiceTracker], discovered: Iterable[tuple[str, str]] = ()
    ) -> None:
        """`discovered` has further `(dependent, dependency)` pairs. One in a cycle is ignored."""
        self._trackers = trackers
        self._evaluations: dict[str, ServiceEvaluation] = {}
        self.transitive_dependencies: dict[str, list[str]] = {}
        """The dependencies of each service, deepest first. The keys are in start order."""
        graph = {name: tracker.service.depends_on for name, tracker in trackers.items()}
        for dependent, dependency in discovered:
            extended_graph = graph | {dependent: (*graph[dependent], dependency)}
            with suppress(CycleError):
                TopologicalSorter(extended_graph).prepare()
                graph = extended_graph
        for name in TopologicalSorter(graph).static_order():
            names = (
                dependency
                for direct in graph[name]
                for dependency in (*self.transitive_dependencies[direct], direct)
            )
            self.transitive_dependencies[name] = list(dict.fromkeys(names))

    def list_dependents(self, name: str) -> list[ServiceTracker]:
        return [
            self._trackers[dependent]
            for dependent, dependency_names in self.transitive_dependencies.items()
            if name in dependency_names
        ]

    def attribute_failures(self) -> dict[str, ServiceEvaluation]:
        """Return the evaluation of each service, with each failure attributed to its cause."""
        self._evaluations = {name: tracker.evaluation for name, tracker in self._trackers.items()}
        down_trackers = [
            tracker
            for tracker in self._trackers.values()
            if tracker.outage or tracker.evaluation.kind == "crashed"
        ]
        for name, dependency_names in self.transitive_dependencies.items():
            tracker = self._trackers[name]
            dependencies = [self._trackers[other] for other in dependency_names]
            if outage := next((other.outage for other in dependencies if other.outage), None):
                tracker.record_dependency_outage(outage)
            blockers = [other for other in dependencies if _is_blocker(other, tracker)]
            if blockers := blockers or self._infer_blockers(tracker, down_trackers):
                self._handle_blocked(tracker, blockers)
            else:
                self._handle_unblocked(tracker, dependencies)
            if stopped := next((d for d in dependencies if d.is_manually_stopped), None):
                self._mention_stopped_dependency(name, stopped.name)
        return self._evaluations

    def _infer_blockers(
        self, tracker: ServiceTracker, down_trackers: list[ServiceTracker]
    ) -> list[ServiceTracker]:
        """Return the likely blockers that `depends_on` does not declare, most likely first.

        Such a service went down at the same time as `tracker`, with a more basic symptom.
        """
        if tracker.symptom is FailureSymptom.NOT_RUNNING or _fails_unverified_probe(tracker):
            return []
        causes = [
            other
            for other in down_trackers
            if other.symptom < tracker.symptom
            and tracker.name not in self.transitive_dependencies[other.name]
            and (
                other.name == tracker.history.failed_dependency
                or _is_correlated(other, tracker, allow_uncertainty=True)
            )
        ]
        return sorted(causes, key=lambda other: other.symptom)

    def _handle_blocked(self, tracker: ServiceTracker, blockers: list[ServiceTracker]) -> None:
        """Make a failed `tracker` pending, and add it to the first finding among `blockers`."""
        if tracker.outage:
            tracker.save_history(is_blocked=True)
        if not tracker.evaluation.is_outage:
            return
        self._evaluations[tracker.name] = PENDING
        for blocker in blockers:
            if finding := self._evaluations[blocker.name].finding:
                self._add_affected(finding, blocker.name, tracker)
                return
        # The blockers are recovering. The incident of the root cause stays open until they are up.
        root_cause = (
            tracker.history.failed_dependency
            or blockers[0].history.failed_dependency
            or blockers[0].name
        )
        tracker.save_history(failed_dependency=root_cause)
        if self._evaluations.get(root_cause) == HEALTHY and all(
            blocker.evaluation.is_pending for blocker in blockers
        ):
            self._evaluations[root_cause] = PENDING

    def _add_affected(self, finding: Finding, cause: str, tracker: ServiceTracker) -> None:
        """Add `tracker` to `finding`, which is about `cause`. The summary names only the first."""
        tracker.save_history(failed_dependency=cause)
        if not (affected := ServiceEvidence.from_finding(finding).affected):
            is_declared = cause in self.transitive_dependencies[tracker.name]
            relation = ", which needs it," if is_declared else ""
            summary = f"{finding.summary}; {tracker.name}{relation} fails too"
            finding = replace(finding, summary=summary)
        evidence = ServiceEvidence(affected=[*affected, tracker.name])
        self._evaluations[cause] = ServiceEvaluation(evidence.add_to_finding(finding))

    def _handle_unblocked(
        self, tracker: ServiceTracker, dependencies: list[ServiceTracker]
    ) -> None:
        """Handle a service without blockers. An outage that just ended may still be the cause."""
        if tracker.history.is_blocked:
            tracker.unblock()
            self._evaluations[tracker.name] = tracker.evaluation
        elif tracker.evaluation.evidence.restart_count is not None and any(
            other.history.run_id and _is_shortly_after_start(tracker.history.started_at, other)
            for other in dependencies
        ):
            tracker.reset_crash_loop()
            self._evaluations[tracker.name] = PENDING
        elif self._is_waiting_for_unprobed_start(tracker):
            self._evaluations[tracker.name] = PENDING

        if tracker.evaluation == HEALTHY:
            tracker.save_history(failed_dependency="")
        elif tracker.evaluation.is_outage and not tracker.history.failed_dependency:
            # A repair takes milliseconds, so the cause may be up again before `tracker` fails.
            names = (other.name for other in dependencies if _has_just_restarted(other, tracker))
            tracker.save_history(failed_dependency=next(names, ""))
        if tracker.history.failed_dependency in self.transitive_dependencies[tracker.name]:
            self._reassign_crash(tracker, tracker.history.failed_dependency)

    def _is_waiting_for_unprobed_start(self, tracker: ServiceTracker) -> bool:
        """Return whether `tracker` failed just after the restart of a service without a probe.

        Such a service counts as up from its start, but may not accept requests yet.
        """
        outage = tracker.outage
        if (
            not outage
            or not tracker.evaluation.is_outage
            or tracker.symptom is FailureSymptom.NOT_RUNNING
            or tracker.backend.ctx.now().seconds_since(outage.confirmed_at) >= OUTAGE_GRACE_S
        ):
            return False
        return any(
            other.state.phase is ServicePhase.RUNNING
            and not (other.service.has_probe or other.state.is_job)
            and _is_shortly_after_start(outage.confirmed_at, other)
            and _get_start_lag_s(other, tracker) > tracker.service.stable_for
            for other in self._trackers.values()
        )

    def _reassign_crash(self, tracker: ServiceTracker, cause: str) -> None:
        """Move the crash of `tracker` to the incident of `cause`, which has already recovered.

        A crash keeps its own incident if it needs an operator, is a loop, or follows an edit.
        """
        finding, evidence = tracker.evaluation.finding, tracker.evaluation.evidence
        if (
            not finding
            or finding.kind != "crashed"
            or not proven_repairs.is_automatic(
                tracker.backend.ctx, tracker.service, proofs.KILL_SERVICE
            )
            or evidence.restart_count is not None
            or evidence.edited_version
        ):
            return
        if not self._evaluations[cause].finding:
            summary = f"{finding.summary} (it went down with {cause})"
            finding = replace(finding, subject=cause, summary=summary, fingerprint=tracker.name)
            self._evaluations |= {cause: ServiceEvaluation(finding), tracker.name: PENDING}
        elif self._evaluations[cause].evidence.service not in (None, cause):
            self._evaluations[tracker.name] = PENDING  # another dependent is restarted first

    def _mention_stopped_dependency(self, name: str, dependency: str) -> None:
        """Name the manually stopped `dependency`, which has no incident that `name` could join."""
        if (finding := self._evaluations[name].finding) and finding.is_outage:
            summary = f"{finding.summary}; {dependency}, which it needs, was stopped on request"
            advice = f"autoops tool manage-services start {dependency}"
            finding = replace(finding, summary=summary, advice=advice)
            self._evaluations[name] = ServiceEvaluation(finding)


def _is_blocker(dependency: ServiceTracker, tracker: ServiceTracker) -> bool:
    """Return whether `dependency` is unhealthy, and the repair of `tracker` must wait for it.

    A proxy that is killed or frozen long after its backend has failed is restarted at once. So is
    a service whose dependency only fails a probe that has never succeeded.
    """
    if not (dependency.evaluation.is_pending or dependency.evaluation.is_outage):
        return False
    has_own_cause = (
        tracker.state.was_killed
        or tracker.evaluation.evidence.frozen
        or _fails_unverified_probe(dependency)
    )
    return (
        not has_own_cause
        or bool(tracker.history.failed_dependency)
        or _is_correlated(dependency, tracker)
    )


def _is_correlated(
    cause: ServiceTracker, tracker: ServiceTracker, *, allow_uncertainty: bool = False
) -> bool:
    """Return whether both outages began within the correlation window.

    With `allow_uncertainty`, `tracker` may have failed at any time since its last passed probe.
    """
    if not cause.outage or not tracker.outage:
        return False
    uncertainty_s = tracker.outage.uncertainty_s if allow_uncertainty else 0.0
    delay_s = tracker.outage.confirmed_at.seconds_since(cause.outage.confirmed_at)
    return -_CORRELATION_WINDOW_S <= delay_s <= _CORRELATION_WINDOW_S + uncertainty_s


def _has_just_restarted(dependency: ServiceTracker, tracker: ServiceTracker) -> bool:
    """Return whether `dependency` started after `tracker`, and less than `stable_for` ago."""
    age_s = tracker.backend.ctx.now().seconds_since(dependency.history.started_at)
    return (
        bool(dependency.history.run_id)
        and _get_start_lag_s(dependency, tracker) > 0
        and age_s < dependency.service.stable_for
    )


def _is_shortly_after_start(instant: Instant, tracker: ServiceTracker) -> bool:
    return 0 <= instant.seconds_since(tracker.history.started_at) <= _CORRELATION_WINDOW_S


def _get_start_lag_s(later: ServiceTracker, earlier: ServiceTracker) -> float:
    return later.history.started_at.seconds_since(earlier.history.started_at)


def _fails_unverified_probe(tracker: ServiceTracker) -> bool:
    return tracker.evaluation.evidence.probe_is_proven is False
