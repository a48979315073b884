"""The `services` check: tests that each service runs, passes its probe and is within limits."""

from collections import deque
from collections.abc import Callable
from functools import partial

from autoops.base.check import Check
from autoops.base.thresholds import ThresholdTracker
from autoops.context import Context
from autoops.host.containers import may_have_engine
from autoops.host.daemons import ProcessExitWatcher
from autoops.host.services import UP_PHASES, ServiceManager, ServiceWatcher
from autoops.model import ChangeRecord, CheckReport
from autoops.state import latest_reports, outages
from autoops.tools.services import output_log
from autoops.tools.services.backends.command import CommandBackend
from autoops.tools.services.backends.factory import create_backend
from autoops.tools.services.dependencies import DependencyCorrelator
from autoops.tools.services.evaluation import CHECK_NAME, ENGINE_KEY
from autoops.tools.services.tracker import ServiceTracker
from autoops.tools.services.unconfigured import UnconfiguredServiceMonitor
from autoops.units import format_count
lazy from autoops.tools.services.backends.container import ContainerBackend
lazy from autoops.tools.services.containers.monitor import ContainerMonitor

_MIN_INTERVAL_S = 0.02
_LOG_ROTATION_INTERVAL_S = 0.5
_MAX_POLL_DELAY_S = 2.0
"""How long events of other services may delay a routine poll."""


class ServicesCheck(Check):
    name = CHECK_NAME
    config_fields = ("services", "checks", "units", "jobs", "containers")
    timeout_s = 60.0

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._manager = ServiceManager()
        self._thresholds = ThresholdTracker(ctx, self.name)
        last_report = latest_reports.read(ctx.store, self.name)
        is_engine_expected = (
            any(service.is_containerized for service in ctx.config.services)
            or ctx.config.containers.socket
            or ctx.store.key_value.get(ENGINE_KEY, str)
        )
        self._containers = containers = ContainerMonitor(ctx) if is_engine_expected else None
        self._trackers = {
            service.name: ServiceTracker(
                ContainerBackend(ctx, service, containers.inventory)
                if containers and service.is_containerized
                else create_backend(self._manager, ctx, service),
                self._thresholds,
                partial(self._on_task_done, service.name),
                last_report.at if last_report else None,
            )
            for service in ctx.config.services
        }
        if not ctx.read_only:
            outages.close_unconfigured(ctx.store, self._trackers, ctx.now())
        self._dependencies = DependencyCorrelator(self._trackers)
        self._unconfigured = UnconfiguredServiceMonitor(ctx, self._trackers)

        # Other threads only append to these two queues.
        self._change_queue: deque[str | None] = deque()
        self._completion_queue: deque[str] = deque()
        self._wake: Callable[[], None] | None = None
        self._unit_events: ServiceWatcher | None = None
        self._exit_events: ProcessExitWatcher | None = None
        self._watched_run_ids: dict[str, str] = {}
        self._stale_names: set[str] = set(self._trackers)
        self._changes: list[ChangeRecord] = []
        self._last_rotation_s = 0.0
        self._output_sizes: list[int] = []
        self._was_connected = self._has_new_output = False

    def subscribe(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._unconfigured.subscribe(wake)
        services = self.ctx.config.services
        if unit_names := [service.name for service in services if service.is_system_service]:
            self._unit_events = ServiceWatcher(unit_names, self._on_change)
        if any(service.command for service in services):
            self._exit_events = ProcessExitWatcher()

    def run_check(self) -> CheckReport:
        self._update_containers()
        if self._wake:
            self._update_due_trackers()
        else:
            self._update_all_trackers()
        if any(service.max_memory or service.max_cpu for service in self.ctx.config.services):
            self._thresholds.save(self.ctx.now())
        else:
            self._thresholds.delete()
        return self._unconfigured.extend_report(self._build_report(), self._containers)

    def get_interval_s(self) -> float:
        if self._stale_names or self._completion_queue:
            return _MIN_INTERVAL_S
        due_s = min((tracker.due_s for tracker in self._trackers.values()), default=float("inf"))
        default_interval_s = super().get_interval_s()
        default_interval_s = min(default_interval_s, self._unconfigured.get_interval_s())
        if self._containers and self._containers.is_suspect:
            default_interval_s = min(default_interval_s, self.ctx.config.checks.interval)
        return min(default_interval_s, max(due_s - self.ctx.now().uptime_s, _MIN_INTERVAL_S))

    def invalidate_cache(self, subject: str) -> None:
        self._change_queue.append(subject)
        self._change_queue.extend(
            n for n, t in self._trackers.items() if t.history.failed_dependency == subject
        )

    def close(self) -> None:
        event_sources = (self._unit_events, self._exit_events, self._containers)
        for source in (*event_sources, self._manager, self._unconfigured):
            if source:
                source.close()

    def is_idle(self) -> bool:
        """All run, and none writes output that may soon need capping."""
        return not self._has_new_output and all(
            tracker.state.phase in UP_PHASES
            and not (tracker.evaluation.finding or tracker.evaluation.is_pending)
            for tracker in self._trackers.values()
        )

    def _on_change(self, name: str | None) -> None:
        self._change_queue.append(name)
        if self._wake:
            self._wake()

    def _on_task_done(self, name: str, should_wake: bool) -> None:
        if self._wake:
            self._completion_queue.append(name)
            evaluation = self._trackers[name].evaluation
            if should_wake or evaluation.is_pending or evaluation.finding:
                self._wake()

    def _update_containers(self) -> None:
        """Load the container support once there is an engine, and read the engine's state."""
        if not self._containers and may_have_engine(self.ctx.config.containers):
            self._containers = ContainerMonitor(self.ctx)
        if not self._containers:
            return
        self._containers.update(self._on_change if self._wake else None)
        if (dependencies := self._containers.take_new_dependencies()) is not None:
            self._dependencies = DependencyCorrelator(self._trackers, dependencies)

    def _update_all_trackers(self) -> None:
        """For a one-shot run: update every tracker, and wait for the concurrent tasks."""
        self._change_queue.clear()
        for tracker in self._trackers.values():
            tracker.schedule_probe_now()
            self._update_tracker(tracker, has_changed=True)
        for tracker in self._trackers.values():
            if tracker.wait_for_tasks():
                self._update_tracker(
                    tracker, has_changed=not tracker.evaluation.finding, may_start_task=False
                )
        self._rotate_output_logs()

    def _update_due_trackers(self) -> None:
        """Update changed services first. They delay routine polls by up to `_MAX_POLL_DELAY_S`."""
        changed_trackers = [self._trackers[name] for name in self._drain_change_queue()]
        for tracker in changed_trackers:
            self._update_tracker(tracker, has_changed=True)
        is_urgent = any(tracker.evaluation.finding for tracker in changed_trackers)
        while self._completion_queue and not (is_urgent or self._change_queue):
            self._update_tracker(
                self._trackers[self._completion_queue.popleft()], has_changed=False
            )
        now_s = self.ctx.now().uptime_s
        for name, tracker in self._trackers.items():
            is_stale = name in self._stale_names
            if is_urgent or self._change_queue:
                is_due = now_s >= tracker.due_s + _MAX_POLL_DELAY_S
            else:
                is_due = is_stale or now_s >= tracker.due_s
            if is_due:
                self._update_tracker(tracker, has_changed=is_stale)
        if now_s - self._last_rotation_s >= (
            _MAX_POLL_DELAY_S if is_urgent else _LOG_ROTATION_INTERVAL_S
        ):
            self._rotate_output_logs()

    def _has_unit_events(self) -> bool:
        return bool(self._unit_events and self._unit_events.is_subscribed)

    def _drain_change_queue(self) -> set[str]:
        """Return the changed services and their dependencies, which may be the cause."""
        names = {self._change_queue.popleft() for _ in range(len(self._change_queue))}
        is_connected = self._has_unit_events()
        if None in names or is_connected != self._was_connected:
            self._stale_names.update(
                n for n, t in self._trackers.items() if t.service.is_system_service
            )
        self._was_connected = is_connected
        tracked_names = {name for name in names if name and name in self._trackers}
        tracked_names.update(
            name for name, tracker in self._trackers.items() if _has_new_run(tracker)
        )
        return tracked_names.union(
            *(self._dependencies.transitive_dependencies.get(name, ()) for name in tracked_names)
        )

    def _update_tracker(
        self, tracker: ServiceTracker, *, has_changed: bool, may_start_task: bool = True
    ) -> None:
        name, backend = tracker.name, tracker.backend
        self._stale_names.discard(name)
        if tracker.service.is_containerized and self._containers and self._containers.error:
            tracker.suspend()
            return
        has_change_events = not tracker.service.is_system_service or self._has_unit_events()
        was_down = bool(tracker.outage)
        tracker.update(
            has_changed=has_changed,
            has_change_events=has_change_events,
            may_start_task=may_start_task,
        )
        if self._wake and was_down and not tracker.outage:
            for dependent in self._dependencies.list_dependents(name):
                dependent.schedule_probe_now()
        if isinstance(backend, CommandBackend) and not self._watch_process_exit(tracker, backend):
            tracker.update(has_changed=True, has_change_events=False, may_start_task=False)
        self._changes += tracker.changes
        tracker.changes.clear()

    def _watch_process_exit(self, tracker: ServiceTracker, backend: CommandBackend) -> bool:
        """Subscribe to the exit of a running command. Return False if that is not possible."""
        name = tracker.name
        is_watched = self._watched_run_ids.get(name) == tracker.state.run_id
        if is_watched or not self._exit_events or tracker.state.phase not in UP_PHASES:
            return True
        daemon = (run := backend.load_run()) and run.daemon
        if (
            not daemon
            or daemon.leader.pid != tracker.state.pid
            or not self._exit_events.watch(daemon.leader, partial(self._on_change, name))
        ):
            return False
        self._watched_run_ids[name] = tracker.state.run_id
        return True

    def _rotate_output_logs(self) -> None:
        self._last_rotation_s = self.ctx.now().uptime_s
        backends = (tracker.backend for tracker in self._trackers.values())
        commands = [backend for backend in backends if isinstance(backend, CommandBackend)]
        sizes = [output_log.get_size(backend.output_path) for backend in commands]
        self._has_new_output, self._output_sizes = sizes != self._output_sizes, sizes
        if any(size > output_log.MAX_BYTES for size in sizes):
            for backend in commands:
                backend.rotate_output()

    def _build_report(self) -> CheckReport:
        evaluations = self._dependencies.attribute_failures()
        findings = tuple(
            evaluation.finding for evaluation in evaluations.values() if evaluation.finding
        )
        pending_names = tuple(
            name for name, evaluation in evaluations.items() if evaluation.is_pending
        )
        changes, self._changes = tuple(self._changes), []
        details = [tracker.details for tracker in self._trackers.values()]
        manual_stop_count = sum(service["state"] == "held" for service in details)
        healthy_count = len(evaluations) - len(findings) - len(pending_names) - manual_stop_count
        summary_parts = []
        if healthy_count or findings:  # an OK report must not say "0 of 1 service healthy"
            summary_parts.append(
                f"{healthy_count} of {format_count(len(evaluations), 'service')} healthy"
            )
        if pending_names:
            summary_parts.append(f"{len(pending_names)} in transition")
        if manual_stop_count:
            summary_parts.append(f"{manual_stop_count} stopped on request")
        affected_names = {
            name for evaluation in evaluations.values() for name in evaluation.evidence.affected
        }
        return CheckReport(
            self.name,
            ", ".join(summary_parts) or "no service is configured",
            findings,
            pending_names,
            {"services": details},
            changes=changes,
            is_provisional=any(
                self._trackers[name].is_suspect for name in set(pending_names) - affected_names
            ),
        )


def _has_new_run(tracker: ServiceTracker) -> bool:
    """Return whether a command that was down has been started. No event reports a start."""
    if tracker.state.phase in UP_PHASES or not isinstance(tracker.backend, CommandBackend):
        return False
    run = tracker.backend.load_run()
    return run is not None and run.id != tracker.state.run_id
