"""A service that the system's service manager runs."""

from collections.abc import Sequence

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host.services import ServiceManager, ServicePhase, ServiceState
from autoops.tools.services.backends.base import LOG_TAIL_LINE_COUNT, ServiceBackend
lazy from autoops.host import systemlog


class SystemBackend(ServiceBackend):
    def __init__(self, ctx: Context, service: ServiceConfig, manager: ServiceManager) -> None:
        super().__init__(ctx, service)
        self._manager, self._name = manager, service.name

    def get_state(self) -> ServiceState:
        return self._manager.get_state(self._name)

    def list_pids(self, state: ServiceState) -> list[int]:
        return self._manager.list_pids(state)

    def owns_process(self, pid: int) -> bool:
        return self._manager.owns_process(self._name, pid)

    def read_log_tail(self, state: ServiceState) -> Sequence[str]:
        # systemd counts the delay before a restart as a start, which is later than the failed run.
        has_restart_delay = state.phase is ServicePhase.RECOVERING or (
            state.phase is ServicePhase.CRASHED and state.auto_restart_count > 0
        )
        since = 0.0 if has_restart_delay else state.started_at
        return (
            systemlog.read_recent_lines(state.names[0], LOG_TAIL_LINE_COUNT, since)
            if state.names
            else []
        )

    def start(self, timeout_s: float) -> None:
        self._manager.start(self._name, timeout_s)

    def restart(self, timeout_s: float, *, is_hung: bool = False) -> None:
        # A service that is not hung gets its manager's full stop timeout, to save its data.
        kill_after_s = self.service.stop_timeout if is_hung else None
        self._manager.restart(self._name, timeout_s, kill_after_s=kill_after_s)

    def stop(self) -> None:
        self._manager.stop(self._name, self.service.start_timeout + self.service.stop_timeout)

    def describe_last_exit(self, state: ServiceState) -> str:
        return state.cause or self._manager.describe_last_exit(state)

    def is_booting(self) -> bool:
        return self._manager.is_booting()

    def is_upgrading(self) -> bool:
        return self._manager.is_upgrading(self._name)
