"""The interface for querying and controlling a service, whichever manager runs it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from autoops.codec import escape_control_characters
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host.services import ServiceState
from autoops.redact import redact
lazy from autoops.host.error_lines import select_error_line

LOG_TAIL_LINE_COUNT = 40
_MAX_ERROR_LENGTH = 300


class ServiceBackend(ABC):
    """Methods raise `HostError` on failure. Only actions may call those that change the host."""

    def __init__(self, ctx: Context, service: ServiceConfig) -> None:
        self.ctx, self.service = ctx, service

    @abstractmethod
    def get_state(self) -> ServiceState: ...

    @abstractmethod
    def list_pids(self, state: ServiceState) -> list[int]: ...

    @abstractmethod
    def owns_process(self, pid: int) -> bool: ...

    @abstractmethod
    def read_log_tail(self, state: ServiceState) -> Sequence[str]:
        """Return the last log lines of the latest run, oldest first."""

    def read_searchable_log(self, max_line_count: int) -> Sequence[str]:  # noqa: ARG002
        """Return the lines that `read-log` searches, oldest first."""
        return self.read_log_tail(self.get_state())

    @abstractmethod
    def start(self, timeout_s: float) -> None:
        """Start the service. Like `restart`, wait at most `timeout_s` for a slow start."""

    @abstractmethod
    def restart(self, timeout_s: float, *, is_hung: bool = False) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def repair(self, timeout_s: float, *, is_hung: bool, container: str) -> None:  # noqa: ARG002
        """Restart the parts of the service that have failed. `container` is the suspected one."""
        self.restart(timeout_s, is_hung=is_hung)

    def find_container_name(self, pid: int) -> str:  # noqa: ARG002
        """Return the container of the service in which `pid` runs, or ""."""
        return ""

    def get_liveness_interval_s(self) -> float:
        return self.service.probe_interval

    def reset_crash_loop(self) -> None:  # noqa: B027
        """Discard the restarts that `ServiceState.loop_restart_count` counts."""

    def list_main_pids(self, state: ServiceState) -> list[int]:
        """Return the main pid, or all pids if the service manager names no main process."""
        return [state.pid] if state.pid else self.list_pids(state)

    def describe_last_exit(self, state: ServiceState) -> str:
        """Return how the last finished run ended, or "" if that is not known."""
        return state.cause

    def is_booting(self) -> bool:
        return False

    def is_upgrading(self) -> bool:
        return False

    def find_last_error(self, state: ServiceState, *, or_last_line: bool = True) -> str:
        """Return the last log line that names an error or, with `or_last_line`, else the last."""
        line = select_error_line(self.read_log_tail(state), or_last_line=or_last_line)
        return escape_control_characters(redact(line)[:_MAX_ERROR_LENGTH])
