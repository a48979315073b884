"""Detects a service that is reported as running, although its processes are frozen or gone."""

from msgspec.structs import replace

from autoops.host import process_tree
from autoops.host.services import ServiceState
from autoops.model import Instant
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services.backends.base import ServiceBackend
from autoops.tools.services.evaluation import HEALTHY, PENDING, create_failure
from autoops.tools.services.history import ProcessFreeze, ServiceHistory

MIN_FREEZE_DURATION_S = 3.0
"""A CPU limiter or a snapshot tool also suspends a process, but resumes it sooner."""


class LivenessMonitor:
    """Reads the state of the main process of one run, once per `probe_interval`."""

    task = None

    def __init__(self, backend: ServiceBackend) -> None:
        self.due_s = 0.0
        self.evaluation = HEALTHY
        self._backend = backend

    def update(self, state: ServiceState, history: ServiceHistory, now: Instant) -> ServiceHistory:
        if now.uptime_s < self.due_s and self.evaluation == HEALTHY:
            return history
        service = self._backend.service
        pids = self._backend.list_main_pids(state)
        # Aligned to the interval, so that one wake-up serves every service.
        interval_s = self._backend.get_liveness_interval_s()
        self.due_s = (now.uptime_s // interval_s + 1) * interval_s
        self.evaluation = HEALTHY
        if not pids:
            if history.had_processes and state.is_job:  # a oneshot unit that starts a daemon
                advice = f"Run `systemctl restart {service.name}`."
                description = "is active, but all of its processes have ended"
                self.evaluation = create_failure(
                    service, state, "stopped", description, advice=advice
                )
            return history
        history = replace(history, had_processes=not (state.pid or state.is_job_running))
        if (switch_count := process_tree.count_switches_if_frozen(pids)) is None:
            return replace(history, freeze=None)
        freeze = history.freeze
        if not freeze or freeze.switch_count != switch_count:
            freeze = ProcessFreeze(now, switch_count)
        remaining_s = MIN_FREEZE_DURATION_S - now.seconds_since(freeze.started_at)
        if remaining_s > 0 and not self._backend.ctx.read_only:
            self.due_s, self.evaluation = min(self.due_s, now.uptime_s + remaining_s), PENDING
        else:
            description = f"is frozen: its process {pids[0]} is suspended, as by SIGSTOP"
            state = replace(state, container=self._backend.find_container_name(pids[0]))
            self.evaluation = create_failure(
                service, state, "hung", description, ServiceEvidence(frozen=True)
            )
        return replace(history, freeze=freeze)
