"""A cache of the engine's containers. In the daemon, events keep it current."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host.containers import local, stop_flags
from autoops.host.containers.client import ContainerEngine, EngineResponseError
from autoops.host.containers.connection import EngineDormantError, open_engine
from autoops.host.containers.model import (
    PROJECT_LABEL,
    ContainerDetails,
    ContainerEvent,
    ContainerSummary,
    parse_time_ns,
)
from autoops.host.containers.selection import ContainerSelector
from autoops.tools.services.containers import exits
from autoops.tools.services.containers.compose import ComposeLabels
from autoops.tools.services.containers.container import Container, ExitCause, RunRecord
from autoops.units import MINUTE

MAX_STOP_DURATION_S = 10 * MINUTE
_KEY_PREFIX = "services:container:"
_EXIT_EVENT_DELAY_S = 3.0
"""How long after an exit its events may arrive. Podman's `stop` can follow its `die`."""
_MAX_EVENT_COUNT = 8
_OLD_EXIT_STATUS = re.compile(r"Exited.* (days|weeks|months|years) ago")


class ContainerInventory:
    """Methods that query the engine raise `HostError`. Any thread may call them."""

    def __init__(self, ctx: Context, scope: ServiceConfig | None = None) -> None:
        """With `scope`, read only the containers of that service."""
        self.containers: dict[str, Container] = {}
        """By id. The dictionary is replaced, never modified."""
        self.known_names: set[str] = set()
        """The names of the containers and projects in the last listing."""
        self.on_change: Callable[[Container], None] = lambda _: None
        self._ctx, self._scope = ctx, scope
        self._selector = ContainerSelector(ctx.config)
        self._engine: ContainerEngine | None = None
        self._events: dict[str, deque[ContainerEvent]] = {}
        self._lock = threading.RLock()

    @property
    def has_listed_containers(self) -> bool:
        return bool(self._selector.service_count)

    @property
    def engine(self) -> ContainerEngine:
        return self._engine or self.connect()

    def connect(self) -> ContainerEngine:
        """Find the engine and test that it answers, unless that would start it needlessly."""
        config = self._ctx.config.containers
        engine = open_engine(config)
        is_configured = self.has_listed_containers or config.socket
        if not is_configured and local.is_podman_idle(engine.address):
            raise EngineDormantError("Podman runs no container")
        engine.ping()
        self._engine = engine
        return engine

    def list_members(self, service: ServiceConfig) -> list[Container]:
        return [member for member in self.containers.values() if member.owner == service.name]

    def reload(self) -> None:
        """Read the recent events and every container, as is necessary without an event stream."""
        since_ns = time.time_ns() - int(MAX_STOP_DURATION_S * 1e9)
        for event in self.engine.list_events(since_ns):
            self.record_event(event)
        self.synchronize(lambda _: True)

    def synchronize(self, is_outdated: Callable[[Container], bool]) -> None:
        """List the containers, and inspect those that are new, have changed or `is_outdated`."""
        summaries = {summary.id: summary for summary in self._list_summaries()}
        recorded_ids = set(self._ctx.store.key_value.get_keys(_KEY_PREFIX))
        self.known_names = {
            name for s in summaries.values() for name in (s.name, s.project) if name
        }
        for container_id in self.containers.keys() - summaries.keys():
            self.refresh_container(container_id)
        for summary in summaries.values():
            if cached := self.containers.get(summary.id):
                has_changed = (cached.status, cached.name) != (summary.state, summary.name)
                should_inspect = has_changed or is_outdated(cached)
            else:
                is_old = _OLD_EXIT_STATUS.match(summary.status) and summary.id not in recorded_ids
                should_inspect = self._is_relevant(summary) and not (
                    is_old and not self._selector.find_owner(summary)
                )
            try:
                if should_inspect:
                    self.refresh_container(summary.id)
            except EngineResponseError:  # a damaged container that is not listed hides no other
                if self._selector.find_owner(summary):
                    raise
        if not self._scope:
            for container_id in recorded_ids - summaries.keys() - self.containers.keys():
                self._ctx.store.key_value.delete(_KEY_PREFIX + container_id)
            for container_id in self._events.keys() - summaries.keys():
                self._events.pop(container_id, None)

    def record_event(self, event: ContainerEvent) -> None:
        """Retain `event` if it may explain an exit."""
        if event.action in ("kill", "stop", "die", "died", "cleanup"):
            with self._lock:
                events = self._events.setdefault(event.actor.id, deque(maxlen=_MAX_EVENT_COUNT))
                if event not in events:
                    events.append(event)

    def refresh_container(self, container_id: str) -> None:
        with self._lock:
            previous = self.containers.get(container_id)
            details = self.engine.inspect_container(container_id)
            current = self._build_container(details, previous) if details else None
            others = {key: value for key, value in self.containers.items() if key != container_id}
            self.containers = others | {container_id: current} if current else others
        if (
            previous
            and current
            and replace(current, inspected_at_s=previous.inspected_at_s) == previous
        ):
            return
        for container in filter(None, (previous, current)):
            self.on_change(container)

    def reset_crash_loop(self, container_id: str) -> None:
        with self._lock:
            if container := self.containers.get(container_id):
                record = container.record
                record = replace(record, stable_restart_count=record.restart_count)
                self._ctx.store.key_value.put(_KEY_PREFIX + container_id, record)
                self.containers = self.containers | {
                    container_id: replace(container, record=record)
                }

    def _list_summaries(self) -> list[ContainerSummary]:
        filters = {}
        if self._scope and self._scope.container:
            filters = {"name": [self._scope.container]}
        elif self._scope and self._scope.compose_project:
            filters = {"label": [f"{PROJECT_LABEL}={self._scope.compose_project}"]}
        summaries = self.engine.list_containers(**filters)
        return self.engine.list_containers() if filters and not summaries else summaries

    def _is_relevant(self, summary: ContainerSummary) -> bool:
        owner = self._selector.find_owner(summary)
        if self._scope:
            return owner == self._scope.name
        return bool(owner) or not self._selector.is_ignored(summary)

    def _build_container(
        self, details: ContainerDetails, previous: Container | None
    ) -> Container | None:
        summary = ContainerSummary(details.id, (details.name,), labels=details.config.labels)
        is_temporary = details.host_config.auto_remove and not self._selector.is_listed_by_name(
            summary
        )
        if is_temporary or not self._is_relevant(summary):
            return None
        key_value, key, now = self._ctx.store.key_value, _KEY_PREFIX + details.id, self._ctx.now()
        saved = previous.record if previous else key_value.get(key, RunRecord) or RunRecord()
        stop_times = (
            e.time_ns for e in self._list_run_events(details) if exits.is_stop_request(e, details)
        )
        container = Container(
            replace(details, config=replace(details.config, labels=None)),
            ComposeLabels.from_summary(summary),
            self._selector.find_owner(summary),
            saved.advance(
                details, now.wall, exits.find_last_exit_code(self._events.get(details.id, ()))
            ),
            now.uptime_s,
            max(stop_times, default=0) / 1e9,
            self.engine.is_podman,
        )
        if not (container.owner or details.restart_count or saved.restart_count):
            return container
        if container.has_exited:
            record = replace(container.record, exit_cause=self._find_exit_cause(container, saved))
            container = replace(container, record=record)
        if container.record != saved:
            key_value.put(key, container.record)
        return container

    def _list_run_events(self, details: ContainerDetails) -> list[ContainerEvent]:
        started_ns = parse_time_ns(details.state.started_at)
        return [event for event in self._events.get(details.id, ()) if event.time_ns >= started_ns]

    def _find_exit_cause(self, container: Container, saved: RunRecord) -> ExitCause | None:
        """Return None while further events may arrive."""
        details, cause = container.details, container.record.exit_cause
        if cause and not (cause is ExitCause.UNREQUESTED and container.stop_requested_at):
            return cause
        is_recent = abs(self._ctx.now().wall - container.finished_at) < _EXIT_EVENT_DELAY_S
        if container.is_podman or not exits.has_exit_event(self._list_run_events(details)):
            since_ns = int((container.finished_at - MAX_STOP_DURATION_S) * 1e9)
            for event in self.engine.list_events(since_ns, container=[details.id]):
                self.record_event(event)
        events = self._list_run_events(details)
        if container.is_podman:
            was_stopped = stop_flags.read_podman_flag(self.engine, details)
            cause = exits.classify_podman_exit(details, events, was_stopped=was_stopped)
            return None if is_recent and cause is not ExitCause.REQUESTED else cause
        was_signalled = stop_flags.read_docker_flag(details)
        cause = exits.classify_exit(details, events, was_signalled=was_signalled)
        if exits.has_exit_event(events) or cause is ExitCause.REQUESTED:
            return cause
        if is_recent:
            return None
        was_running = saved.started_at == container.record.started_at and not saved.exit_cause
        if was_running and was_signalled is False and self._has_engine_restarted(container):
            return ExitCause.ENGINE_SHUTDOWN
        return cause

    def _has_engine_restarted(self, container: Container) -> bool:
        """Return whether a restart of the engine explains that the exit has no event."""
        now = self._ctx.now()
        booted_at = now.wall - now.uptime_s
        return container.record.started_at < booted_at or not self.engine.has_discarded_events()
