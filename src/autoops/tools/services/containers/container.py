"""One container as it was last inspected, with what autoops has recorded about its runs."""

from enum import StrEnum

from msgspec.structs import replace

from autoops.host.containers.model import (
    ContainerDetails,
    ContainerHealth,
    HealthcheckSettings,
    parse_time_ns,
)
from autoops.model import FrozenStruct
from autoops.tools.services.containers.compose import ComposeLabels
from autoops.units import DAY, MINUTE

MIN_LOOP_RESTART_COUNT = 3
_STABLE_DURATION_S = MINUTE
"""A run of this length always ends a crash loop."""
_CLEAN_RUN_DURATION_S = 10.0
"""A run of this length that exits with code 0 is periodic work, which the policy repeats."""
_MIN_STABLE_DURATION_S = 5.0
_STABLE_PERIOD_COUNT = 3
"""A run that lasts this many periods of the loop also ends it."""
_DEFAULT_HEALTHCHECK_NS = 30 * 10**9
_DEFAULT_HEALTHCHECK_RETRIES = 3
_EXITED_STATUSES = ("exited", "stopped")


class ExitCause(StrEnum):
    REQUESTED = "requested"
    """A client of the engine stopped the container."""
    UNREQUESTED = "unrequested"
    """Its process ended by itself, or was killed."""
    ENGINE_SHUTDOWN = "engine_shutdown"
    UNKNOWN = "unknown"


class RunRecord(FrozenStruct, frozen=True):
    """The stored facts about a container's latest run, which the engine does not retain."""

    started_at: float = 0.0
    restart_count: int = 0
    stable_restart_count: int = 0
    """`restart_count` during the last run that was not part of a crash loop."""
    restart_period_s: float = MINUTE
    exit_cause: ExitCause | None = None
    """None while the container runs, and until the cause of its exit is decided."""
    exit_code: int | None = None
    """That of the last exit that was observed. The engine resets it at each start."""
    is_old_exit: bool = False
    """The run had ended over a day before autoops first saw the container."""

    def advance(
        self, details: ContainerDetails, now: float, event_exit_code: int | None = None
    ) -> RunRecord:
        """Return the record for the run in `details`. `event_exit_code` is from the last `die`."""
        state = details.state
        started_at = parse_time_ns(state.started_at) / 1e9
        finished_at = parse_time_ns(state.finished_at) / 1e9
        is_running = state.status in ("running", "paused")
        last_exit_code = self.exit_code if event_exit_code is None else event_exit_code
        exit_code = last_exit_code if is_running else state.exit_code
        # Docker has already counted a restart that is due.
        count = details.restart_count - (state.status == "restarting")
        period_s = self.restart_period_s
        if count > self.restart_count and self.started_at:
            period_s = (started_at - self.started_at) / (count - self.restart_count)

        stable_count = self.stable_restart_count if count >= self.restart_count else 0
        min_duration_s = _CLEAN_RUN_DURATION_S if exit_code == 0 else _STABLE_DURATION_S
        is_periodic = is_running and exit_code == 0 and period_s >= min_duration_s
        if is_periodic or (now if is_running else finished_at) - started_at >= min_duration_s:
            stable_count = count
        elif self.started_at < started_at and finished_at - self.started_at >= min_duration_s:
            stable_count = max(stable_count, self.restart_count)
        exit_cause = self.exit_cause if started_at == self.started_at else None
        stable_count = min(stable_count, count)
        is_old_exit = self.is_old_exit and started_at == self.started_at
        if not self.started_at:
            is_old_exit = state.status in _EXITED_STATUSES and now - finished_at > DAY
        return RunRecord(
            started_at, count, stable_count, period_s, exit_cause, exit_code, is_old_exit
        )


class Container(FrozenStruct, frozen=True):
    details: ContainerDetails
    compose: ComposeLabels
    owner: str | None
    """The name of the configured service that the container belongs to."""
    record: RunRecord
    inspected_at_s: float
    stop_requested_at: float = 0.0
    """When a client last sent the stop signal to this run."""
    is_podman: bool = False

    @property
    def id(self) -> str:
        return self.details.id

    @property
    def name(self) -> str:
        return self.details.name

    @property
    def status(self) -> str:
        return self.details.state.status

    @property
    def has_exited(self) -> bool:
        return self.status in _EXITED_STATUSES

    @property
    def finished_at(self) -> float:
        return parse_time_ns(self.details.state.finished_at) / 1e9

    @property
    def health(self) -> ContainerHealth:
        return self.details.state.health or ContainerHealth()

    @property
    def healthcheck(self) -> HealthcheckSettings:
        """The settings, with the engine's defaults filled in."""
        settings = self.details.config.healthcheck or HealthcheckSettings()
        return replace(
            settings,
            interval_ns=settings.interval_ns or _DEFAULT_HEALTHCHECK_NS,
            timeout_ns=settings.timeout_ns or _DEFAULT_HEALTHCHECK_NS,
            retries=settings.retries or _DEFAULT_HEALTHCHECK_RETRIES,
        )

    @property
    def start_period_ends_at(self) -> float:
        """When the first healthcheck after `start_period` has ended at the latest."""
        settings = self.healthcheck
        duration_ns = settings.start_period_ns + settings.interval_ns + settings.timeout_ns
        return self.record.started_at + duration_ns / 1e9

    @property
    def published_ports(self) -> set[str]:
        bindings = (self.details.host_config.port_bindings or {}).values()
        return {binding.host_port for group in bindings for binding in group or ()}

    @property
    def unstable_restart_count(self) -> int:
        """The restarts since the last stable run, including one that is due."""
        return self.details.restart_count - self.record.stable_restart_count

    @property
    def is_restart_due(self) -> bool:
        """Whether the restart policy covers the container's exit."""
        policy = self.details.host_config.restart_policy
        if policy.name == "on-failure":
            has_retries = not 0 < policy.maximum_retry_count <= self.details.restart_count
            return has_retries and self.details.state.exit_code != 0
        return policy.name in ("always", "unless-stopped")

    def get_loop_restart_count(self, now: float) -> int:
        """Return the number of restarts in the current crash loop, or 0 if there is none."""
        period_s = _STABLE_PERIOD_COUNT * self.record.restart_period_s
        stable_duration_s = min(_STABLE_DURATION_S, max(_MIN_STABLE_DURATION_S, period_s))
        is_stable = self.status == "running" and now - self.record.started_at >= stable_duration_s
        count = self.unstable_restart_count
        return 0 if is_stable or count < MIN_LOOP_RESTART_COUNT else count
