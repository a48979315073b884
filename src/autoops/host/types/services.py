"""The state of a service, independent of its service manager."""

from enum import StrEnum

from autoops.model import FrozenStruct


class ServicePhase(StrEnum):
    RUNNING = "running"
    IDLE = "idle"
    """Not running, which is normal: a finished job, or a service that waits for its trigger."""
    STARTING = "starting"
    STOPPING = "stopping"
    RECOVERING = "recovering"
    """The service crashed, and its service manager is about to restart it."""
    STOPPED = "stopped"
    """Stopped on request, or never started."""
    CRASHED = "crashed"
    MASKED = "masked"
    """The service manager is configured never to start it. Windows calls that disabled."""
    MISSING = "missing"


UP_PHASES = (ServicePhase.RUNNING, ServicePhase.IDLE)
TRANSITIONAL_PHASES = (ServicePhase.STARTING, ServicePhase.STOPPING, ServicePhase.RECOVERING)


class HealthStatus(StrEnum):
    """The result of a running container's own healthcheck."""

    PASSING = "passing"
    """It passes, or there is none."""
    UNCONFIRMED = "unconfirmed"
    FAILING = "failing"


class ServiceState(FrozenStruct, frozen=True):
    phase: ServicePhase
    names: tuple[str, ...] = ()
    """The canonical name, followed by the aliases."""
    pid: int | None = None
    run_id: str = ""
    """Identifies the latest start. Empty if there was none, or if none is recorded."""
    started_at: float = 0.0
    """Wall-clock time, to compare with file times."""
    loaded_at: float = 0.0
    """When the service last read its configuration: at its start, or at a successful reload."""
    cause: str = ""
    """Why the service is not running, as a predicate: `was killed by SIGKILL`, `is masked`."""
    was_killed: bool = False
    """An external signal ended the service, so its output and configuration are not the cause."""
    auto_restart_count: int = 0
    """How often the service manager has restarted the service automatically."""
    group: str = ""
    """The cgroup of the service's processes, if there is one."""
    stopped_at: float = 0.0
    """The wall-clock time at which the service last stopped; 0 if that is not known."""
    is_job: bool = False
    """The service runs to completion, once or on a timer, so a rerun may repeat its effects."""
    is_job_running: bool = False
    """One of the job's commands is executing. `pid` may still be None."""
    has_succeeded: bool = False
    """The service is not running, and its main process exited with code 0."""
    members: tuple[str, ...] = ()
    """The members, if the unit is a group. The other fields describe the least healthy member."""
    container: str = ""
    """The container that the other fields describe. Empty for a healthy Compose project."""
    affected: tuple[str, ...] = ()
    """The containers of the project that fail because they depend on `container`."""
    health: HealthStatus = HealthStatus.PASSING
    is_in_start_period: bool = False
    """A container's healthcheck has not passed yet, and its settings allow more time."""
    is_paused: bool = False
    loop_restart_count: int | None = None
    """Set if the backend detects crash loops itself: the restarts in the current one, or 0."""


class ProcessUsage(FrozenStruct, frozen=True):
    pid: int
    name: str
    memory_bytes: int
    """Without page cache."""
    cpu_s: float
    """Includes the CPU time of the children that the process has waited for."""
