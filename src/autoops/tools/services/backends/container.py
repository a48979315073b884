"""A service that is a Docker or Podman container, or all containers of a Compose project."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from msgspec.structs import replace

from autoops.config.addresses import get_port
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import HostError, find_close_match
from autoops.host import process_tree
from autoops.host.containers import local
from autoops.host.services import UP_PHASES, ServicePhase, ServiceState
from autoops.host.types.services import HealthStatus
from autoops.tools.services.backends.base import LOG_TAIL_LINE_COUNT, ServiceBackend
from autoops.tools.services.containers.container import Container
from autoops.tools.services.containers.inventory import ContainerInventory
from autoops.tools.services.containers.output import read_last_lines, read_merged_lines
from autoops.tools.services.containers.removed_members import find_removed_member
from autoops.tools.services.containers.states import Member, combine_states, evaluate_members

_MAX_FAILURE_AGE_S = 0.1
"""An older cached failure is inspected again, since a repair may be ahead of its events."""
_RECREATION_DURATION_S = 10.0
"""With `restart_stopped`, how long a stop may be part of a `compose up` or a `docker restart`."""
_DEPENDENCY_POLL_INTERVAL_S = 0.25
_CONTAINERS_PER_INTERVAL = 10
"""With more containers than this, their processes are tested for a freeze less often."""


class ContainerBackend(ServiceBackend):
    def __init__(
        self, ctx: Context, service: ServiceConfig, inventory: ContainerInventory | None = None
    ) -> None:
        """The caller keeps `inventory` current. Without one, each `get_state` asks the engine."""
        super().__init__(ctx, service)
        self._is_cached = inventory is not None
        self._inventory = inventory or ContainerInventory(ctx, service)
        self._local_runs: dict[str, tuple[float, bool]] = {}

    def get_state(self) -> ServiceState:
        members = self._read_members()
        removed_name = self.service.compose_project and find_removed_member(
            self.ctx, self.service, members
        )
        if not members:
            return self._get_missing_state()
        state = combine_states(self.service, members)
        if removed_name and _is_healthy(state):
            cause = "was removed, but the Compose file still defines its service"
            return replace(
                state, phase=ServicePhase.STOPPED, container=removed_name, cause=cause, pid=None
            )
        is_recent_stop = self.ctx.now().wall - state.stopped_at < _RECREATION_DURATION_S
        may_restart = self.service.restart_stopped and not self.ctx.caller.interactive
        if state.phase is ServicePhase.STOPPED and is_recent_stop and may_restart:
            return replace(state, phase=ServicePhase.STOPPING)
        return state

    def list_pids(self, state: ServiceState) -> list[int]:
        """Return the processes of `state.container` or, if that is empty, of every container."""
        is_whole = not state.container or state.health is HealthStatus.UNCONFIRMED
        return [
            pid
            for container in self._list_local_containers()
            if is_whole or container.name == state.container
            for pid in local.list_container_pids(container.details.state.pid)
        ]

    def list_main_pids(self, state: ServiceState) -> list[int]:  # noqa: ARG002
        """Return one main process: a frozen one, if the project has one."""
        containers = self._list_local_containers()
        frozen = list(filter(_is_frozen, containers)) if len(containers) > 1 else []
        return [container.details.state.pid for container in (frozen or containers)[:1]]

    def owns_process(self, pid: int) -> bool:
        if not local.may_be_container_process(pid):
            return False
        self._read_members()
        return bool(self.find_container_name(pid))

    def find_container_name(self, pid: int) -> str:
        members = self._inventory.list_members(self.service)
        return next((m.name for m in members if local.is_container_process(pid, m.id)), "")

    def read_log_tail(self, state: ServiceState) -> Sequence[str]:
        if state.container:
            return read_last_lines(self._inventory, state.container, LOG_TAIL_LINE_COUNT)
        members = self._inventory.list_members(self.service)
        with suppress(HostError):
            return read_merged_lines(self._inventory, members, LOG_TAIL_LINE_COUNT)
        return []

    def read_searchable_log(self, max_line_count: int) -> Sequence[str]:
        self._read_members()
        if not (members := self._inventory.list_members(self.service)):
            raise HostError(f"{self.service.name} {self._get_missing_state().cause}")
        return read_merged_lines(self._inventory, members, max_line_count)

    def start(self, timeout_s: float) -> None:  # noqa: ARG002
        self._start_in_order(lambda member: member.state.phase not in UP_PHASES)

    def restart(self, timeout_s: float, *, is_hung: bool = False) -> None:  # noqa: ARG002
        """Restart every container, except a job that has completed."""
        self._start_in_order(lambda member: member.state.phase is not ServicePhase.IDLE)

    def repair(self, timeout_s: float, *, is_hung: bool, container: str) -> None:  # noqa: ARG002
        members = self._read_members()
        if any(self._needs_repair(member) and not member.blockers for member in members):
            self._start_in_order(self._needs_repair, skip_blocked=True)
            return
        # A probe or a limit has failed, although the engine considers every container healthy.
        running = [
            m.container
            for m in members
            if m.state.phase is ServicePhase.RUNNING and not m.state.is_job_running
        ]
        if container:
            suspects = [member for member in running if member.name == container]
        else:
            port = str(get_port(urlsplit(self.service.probe or "")))
            suspects = [member for member in running if port in member.published_ports] or running
        ids = {suspect.id for suspect in suspects}
        self._start_in_order(
            lambda m: m.container.id in ids and m.state.phase is ServicePhase.RUNNING
        )

    def stop(self) -> None:
        for member in reversed(self._read_members()):
            if not member.container.has_exited:
                self._control_container(member.container, "stop")

    def get_liveness_interval_s(self) -> float:
        factor = 1 + len(self._inventory.containers) // _CONTAINERS_PER_INTERVAL
        return self.service.probe_interval * (1 if self.service.drill else factor)

    def reset_crash_loop(self) -> None:
        for container in self._inventory.list_members(self.service):
            self._inventory.reset_crash_loop(container.id)

    def _read_members(self) -> list[Member]:
        if not self._is_cached:
            self._inventory.reload()
            return self._evaluate_members()
        members, now_s = self._evaluate_members(), self.ctx.now().uptime_s
        outdated_ids = [
            member.container.id
            for member in members
            if now_s - member.container.inspected_at_s > _MAX_FAILURE_AGE_S
            and (
                member.state.phase in (ServicePhase.CRASHED, ServicePhase.STOPPING)
                or member.state.health is HealthStatus.FAILING
                or (member.container.has_exited and not member.container.record.exit_cause)
            )
        ]
        for container_id in outdated_ids:
            self._inventory.refresh_container(container_id)
        return self._evaluate_members() if outdated_ids else members

    def _evaluate_members(self) -> list[Member]:
        return evaluate_members(
            self._inventory.list_members(self.service),
            self._inventory.containers.values(),
            self.ctx.now().wall,
            is_project=bool(self.service.compose_project),
        )

    def _get_missing_state(self) -> ServiceState:
        name = self.service.container or self.service.compose_project or ""
        kind = "container" if self.service.container else "container of the Compose project"
        cause = f'does not exist: {self._inventory.engine.address} has no {kind} "{name}"'
        if match := find_close_match(name, self._inventory.known_names - {name}):
            cause += f' (did you mean "{match}"?)'
        return ServiceState(ServicePhase.MISSING, cause=cause, loop_restart_count=0)

    def _list_local_containers(self) -> list[Container]:
        """Return the running containers whose pids are valid on this host."""
        running = [c for c in self._inventory.list_members(self.service) if c.status == "running"]
        self._local_runs = {
            c.id: cached
            if (cached := self._local_runs.get(c.id)) and cached[0] == c.record.started_at
            else (c.record.started_at, local.is_container_process(c.details.state.pid, c.id))
            for c in running
        }
        return [container for container in running if self._local_runs[container.id][1]]

    def _needs_repair(self, member: Member) -> bool:
        state = member.state
        if state.phase is ServicePhase.STOPPED:
            return self.service.restart_stopped and not state.is_paused
        is_crashed = state.phase is ServicePhase.CRASHED and not state.is_job
        return is_crashed or state.health is HealthStatus.FAILING

    def _start_in_order(
        self, is_selected: Callable[[Member], bool], *, skip_blocked: bool = False
    ) -> None:
        """Start or restart each selected container, after its dependencies have become ready."""
        deadline_s = time.monotonic() + self.service.start_timeout
        for selected in filter(is_selected, self._read_members()):
            member = self._wait_for_dependencies(selected.container.id, deadline_s)
            if member and is_selected(member) and not (skip_blocked and member.blockers):
                operations = {"paused": "unpause", "running": "restart", "restarting": "restart"}
                operation = operations.get(member.container.status, "start")
                self._control_container(member.container, operation)

    def _wait_for_dependencies(self, container_id: str, deadline_s: float) -> Member | None:
        """Return the member's current state, once no dependency is starting or at the deadline."""
        outdated_ids = [container_id]
        while True:
            for outdated_id in outdated_ids:
                self._inventory.refresh_container(outdated_id)
            members = {member.container.id: member for member in self._evaluate_members()}
            member = members.get(container_id)
            starting_ids = [
                key for key in (member.blockers if member else ()) if members[key].is_starting
            ]
            if not starting_ids or time.monotonic() >= deadline_s:
                return member
            outdated_ids = [container_id, *starting_ids]
            time.sleep(_DEPENDENCY_POLL_INTERVAL_S)

    def _control_container(self, container: Container, operation: str) -> None:
        """Apply `operation`. A longer `stop_grace_period` overrides `stop_timeout`."""
        stop_timeout_s = max(
            round(self.service.stop_timeout), container.details.config.stop_timeout or 0
        )
        self._inventory.engine.control_container(
            container.id,
            operation,
            stop_timeout_s + self.service.start_timeout,
            stop_timeout_s if operation in ("stop", "restart") else None,
        )
        self._inventory.refresh_container(container.id)


def _is_healthy(state: ServiceState) -> bool:
    is_failing = state.health is HealthStatus.FAILING or state.loop_restart_count
    return state.phase is ServicePhase.RUNNING and not is_failing


def _is_frozen(container: Container) -> bool:
    return process_tree.count_switches_if_frozen([container.details.state.pid]) is not None
