"""Derives service states from containers. These are pure functions of the wall-clock time `now`."""

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from msgspec.structs import replace

from autoops.config.services import ServiceConfig
from autoops.host.containers.model import HealthcheckResult, parse_time_ns
from autoops.host.probes.model import decode_message
from autoops.host.services import TRANSITIONAL_PHASES, UP_PHASES, ServicePhase, ServiceState
from autoops.host.types.services import HealthStatus
from autoops.model import FrozenStruct
from autoops.redact import redact
from autoops.tools.services.containers import exits
from autoops.tools.services.containers.container import Container, ExitCause
from autoops.tools.services.containers.inventory import MAX_STOP_DURATION_S

_MIN_STOP_DURATION_S = 20.0
_PODMAN_RESTART_DELAY_S = 10.0
"""Podman shows a container as exited until its policy has restarted it."""
_RECONNECT_DURATION_S = 5.0
"""How long a container may need to use a dependency that has recovered."""
_HEALTH_LOG_LENGTH = 5


class Member(FrozenStruct, frozen=True):
    container: Container
    state: ServiceState
    blockers: tuple[str, ...] = ()
    """The ids of the dependencies, direct or not, that explain a failure of this member."""

    @property
    def is_ready(self) -> bool:
        """Whether the containers that depend on this one can run."""
        state = self.state
        is_up = state.phase in UP_PHASES and state.health is HealthStatus.PASSING
        return is_up and not (state.loop_restart_count or state.is_job_running)

    @property
    def is_starting(self) -> bool:
        """Whether the member is expected to become ready without a repair."""
        state = self.state
        is_in_transition = state.phase in TRANSITIONAL_PHASES or state.is_job_running
        return (is_in_transition or state.health is HealthStatus.UNCONFIRMED) and (
            not state.loop_restart_count
        )


def evaluate_members(
    members: Collection[Container],
    containers: Collection[Container],
    now: float,
    *,
    is_project: bool,
) -> list[Member]:
    """Return `members` in start order. `containers` also has those of other services."""
    members = [member for member in members if not _is_orphan(member, members)]
    jobs = {(c.compose.project, name) for c in containers for name in c.compose.job_dependencies}
    graph = {
        m.id: [d.id for d in list_dependencies(m, members)]
        for m in sorted(members, key=lambda m: m.name)
    }
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:  # containers from different versions of a Compose file
        order, graph = list(graph), {key: [] for key in graph}
    members_by_id, evaluated = {member.id: member for member in members}, dict[str, Member]()
    for container in (members_by_id[container_id] for container_id in order):
        is_job = (container.compose.project, container.compose.service) in jobs
        may_finish = is_job or (is_project and not _is_server(container))
        state = get_container_state(container, containers, now, may_finish=may_finish)
        if is_job:
            is_failed = state.phase is ServicePhase.CRASHED
            state = replace(
                state,
                is_job=is_failed,
                is_job_running=state.phase is ServicePhase.RUNNING,
                health=HealthStatus.PASSING,
            )
        blocker_ids = dict.fromkeys(
            key for direct in graph[container.id] for key in (*evaluated[direct].blockers, direct)
        )
        blockers = (key for key in blocker_ids if _is_blocker(evaluated[key], state))
        evaluated[container.id] = Member(container, state, tuple(blockers))
    return list(evaluated.values())


def combine_states(service: ServiceConfig, members: Sequence[Member]) -> ServiceState:
    """Return the state of the member that most needs a repair, with the run of the whole."""
    fault = min((member for member in members if not member.blockers), key=_get_rank)
    state = fault.state
    affected = [
        member
        for member in members
        if fault.container.id in member.blockers and not (member.is_ready or member.is_starting)
    ]
    if fault.is_starting and any(member.state.phase not in UP_PHASES for member in affected):
        state = replace(state, phase=ServicePhase.STARTING, health=HealthStatus.PASSING)
    elif service.compose_project and state.phase is ServicePhase.IDLE:  # so is every member
        state = replace(
            state,
            phase=ServicePhase.STOPPED,
            cause=f"{state.cause}, and no container of the project runs",
        )
    elif service.compose_project and _get_rank(fault) >= _RUNNING_RANK:
        state = replace(state, container="")
    latest = max((member.container for member in members), key=lambda c: c.record.started_at)
    started_at = latest.record.started_at
    return replace(
        state,
        run_id=f"{latest.id[:12]}:{started_at:.6f}",
        started_at=started_at,
        loaded_at=started_at,
        auto_restart_count=sum(member.container.record.restart_count for member in members),
        affected=tuple(member.container.name for member in affected),
        is_job_running=False,
        is_in_start_period=any(member.state.is_in_start_period for member in members),
    )


def list_dependencies(container: Container, containers: Collection[Container]) -> list[Container]:
    if not container.compose.dependencies:
        return []
    return [other for other in containers if container.compose.depends_on(other.compose)]


def get_container_state(
    container: Container, containers: Collection[Container], now: float, *, may_finish: bool
) -> ServiceState:
    """With `may_finish`, an exit with code 0 is the normal end of the container's work."""
    state = ServiceState(ServicePhase.STOPPING, container=container.name, loop_restart_count=0)
    match container.status:
        case "running":
            return _get_running_state(container, containers, now, state)
        case "restarting":
            return _get_recovering_state(container, now, state)
        case "exited" | "stopped":
            return _get_exited_state(container, now, state, may_finish=may_finish)
        case "paused":
            return replace(state, phase=ServicePhase.STOPPED, cause="is paused", is_paused=True)
        case "removing" | "stopping":
            return state
        case "dead":
            return replace(state, phase=ServicePhase.MISSING, cause="was only partly removed")
    start_error = _describe_start_error(container)
    if not start_error and any(
        dependency.status == "running"
        and dependency.health.status == "healthy"
        and now - _get_ready_time(dependency) < _RECONNECT_DURATION_S
        for dependency in list_dependencies(container, containers)
    ):  # `compose up` has yet to notice that the dependency is healthy
        return replace(state, phase=ServicePhase.STARTING, is_in_start_period=True)
    return replace(state, phase=ServicePhase.STOPPED, cause=start_error or "has not been started")


def _get_running_state(
    container: Container, containers: Collection[Container], now: float, state: ServiceState
) -> ServiceState:
    health = _get_health(container, now)
    stop_duration_s = max(_MIN_STOP_DURATION_S, container.details.config.stop_timeout or 0)
    if health is HealthStatus.FAILING:  # `docker stop --time` may allow a long shutdown
        stop_duration_s = max(stop_duration_s, MAX_STOP_DURATION_S)
    if now - container.stop_requested_at < stop_duration_s:
        return state
    state = replace(state, phase=ServicePhase.RUNNING, pid=container.details.state.pid or None)
    if count := container.get_loop_restart_count(now):
        exit_code = container.record.exit_code
        cause = "exited" if exit_code is None else f"exited with code {exit_code}"
        return replace(state, loop_restart_count=count, cause=cause)
    if health is not HealthStatus.FAILING:
        is_starting = container.health.status == "starting" and now < container.start_period_ends_at
        return replace(state, health=health, is_in_start_period=is_starting)
    recovery_s = container.healthcheck.interval_ns / 1e9 + _RECONNECT_DURATION_S
    if any(
        _get_health(dependency, now) is HealthStatus.UNCONFIRMED
        or now - _get_ready_time(dependency) < recovery_s
        for dependency in list_dependencies(container, containers)
        if dependency.status == "running"
    ):
        return replace(state, health=HealthStatus.UNCONFIRMED)
    cause = "is unhealthy: its healthcheck fails"
    if (log := container.health.log) and (output := log[-1].output.strip()):
        cause += f": {decode_message(redact(output).encode(errors='replace'))}"
    return replace(state, health=health, cause=cause)


def _get_health(container: Container, now: float) -> HealthStatus:
    health = container.health
    if health.status not in ("starting", "unhealthy"):
        return HealthStatus.PASSING
    settings = container.healthcheck
    if health.status == "unhealthy":
        # Docker also sets that status on a pause, and retains it until the next healthcheck.
        is_failing = health.failing_streak >= settings.retries
        return HealthStatus.FAILING if is_failing else HealthStatus.UNCONFIRMED
    attempts_ns = (settings.retries + 1) * (settings.interval_ns + settings.timeout_ns)
    # Podman runs no healthcheck without systemd, so the status may never change.
    is_overdue = now - container.record.started_at > (settings.start_period_ns + attempts_ns) / 1e9
    return HealthStatus.PASSING if is_overdue and not health.log else HealthStatus.UNCONFIRMED


def _get_ready_time(container: Container) -> float:
    """Return when a running container started or, if later, began to pass its healthcheck."""
    log = container.health.log or ()
    if 0 < len(log) < _HEALTH_LOG_LENGTH:  # no result was discarded, so the first is a change
        log = (HealthcheckResult(exit_code=1), *log)
    recoveries = (
        parse_time_ns(result.end) / 1e9
        for previous, result in pairwise(log)
        if previous.exit_code and not result.exit_code
    )
    return max([container.record.started_at, *recoveries])


def _get_recovering_state(container: Container, now: float, state: ServiceState) -> ServiceState:
    return replace(
        state,
        phase=ServicePhase.RECOVERING,
        cause=exits.describe_exit(container.details),
        loop_restart_count=container.get_loop_restart_count(now),
    )


def _get_exited_state(
    container: Container, now: float, state: ServiceState, *, may_finish: bool
) -> ServiceState:
    details, exit_cause = container.details, container.record.exit_cause
    state = replace(state, stopped_at=container.finished_at)
    description, has_succeeded = exits.describe_exit(details), details.state.exit_code == 0
    if start_error := _describe_start_error(container):
        return replace(state, phase=ServicePhase.CRASHED, cause=start_error)
    if exit_cause is ExitCause.REQUESTED:
        return replace(state, phase=ServicePhase.STOPPED, cause="was stopped on request")
    if (
        container.is_podman
        and container.is_restart_due
        and now - container.finished_at < _PODMAN_RESTART_DELAY_S
    ):
        return _get_recovering_state(container, now, state)
    if exit_cause is None:
        return state
    if exit_cause is ExitCause.ENGINE_SHUTDOWN:
        return replace(
            state, phase=ServicePhase.CRASHED, cause="went down with the engine", was_killed=True
        )
    if has_succeeded:
        phase = ServicePhase.IDLE if may_finish else ServicePhase.STOPPED
        return replace(state, phase=phase, cause=description, has_succeeded=True)
    if exit_cause is ExitCause.UNKNOWN:
        cause = f"{description}, and the engine has no record of whether it was stopped on request"
        return replace(state, phase=ServicePhase.STOPPED, cause=cause)
    return replace(
        state, phase=ServicePhase.CRASHED, cause=description, was_killed=exits.was_killed(details)
    )


def _describe_start_error(container: Container) -> str:
    """Podman also stores the errors of other operations, so its message proves nothing."""
    error = container.details.state.error
    if not error or container.is_podman:
        return ""
    return f"could not be started: {decode_message(redact(error).encode(errors='replace'))}"


def _is_orphan(container: Container, members: Collection[Container]) -> bool:
    """Return whether `container` exited long ago, and a later `compose up` did not start it."""
    return (
        container.record.is_old_exit
        and not any(member.compose.depends_on(container.compose) for member in members)
        and any(
            parse_time_ns(member.details.created) / 1e9 > container.finished_at
            for member in members
        )
    )


def _is_server(container: Container) -> bool:
    """Return whether the container is evidently meant to run continuously."""
    has_passed = any(result.exit_code == 0 for result in container.health.log or ())
    return bool(container.is_restart_due or container.published_ports or has_passed)


def _is_blocker(dependency: Member, state: ServiceState) -> bool:
    """A killed container does not wait for a dependency that no repair or start will bring back."""
    if dependency.is_ready:
        return False
    is_crashed = dependency.state.phase is ServicePhase.CRASHED and not dependency.state.is_job
    return not state.was_killed or is_crashed or dependency.is_starting


_RUNNING_RANK = 7


def _get_rank(member: Member) -> int:
    """Rank the failures that a restart can fix first, so that no other failure hides them."""
    state = member.state
    conditions = (
        state.phase is ServicePhase.CRASHED and not state.is_job,
        state.health is HealthStatus.FAILING,
        state.loop_restart_count,
        state.phase is ServicePhase.CRASHED,
        state.phase in TRANSITIONAL_PHASES,
        state.phase not in UP_PHASES,
        member.is_starting,
        state.phase is ServicePhase.RUNNING,
        True,
    )
    return next(rank for rank, is_met in enumerate(conditions) if is_met)
