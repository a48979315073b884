"""The stored state of a service between check runs, and its transitions from run to run."""

import msgspec
from msgspec.structs import replace

from autoops.context import Context
from autoops.host.services import ServicePhase, ServiceState
from autoops.model import ActionStatus, ChangeRecord, FrozenStruct, Instant, Target
from autoops.units import MINUTE

_KEY_PREFIX = "services:history:"


class ProbeFailureStreak(FrozenStruct, frozen=True):
    started_at: Instant = msgspec.field(name="since")
    failure_count: int = msgspec.field(name="failures")
    is_unresponsive: bool = msgspec.field(name="silent")


class ProcessFreeze(FrozenStruct, frozen=True):
    """The main process is suspended, as by SIGSTOP."""

    started_at: Instant = msgspec.field(name="since")
    switch_count: int


class ServiceHistory(FrozenStruct, frozen=True):
    run_id: str = msgspec.field(name="run")
    started_at: Instant = msgspec.field(name="began")
    has_passed_probe: bool = msgspec.field(default=False, name="answered")
    """This run has passed a probe, so its startup is complete."""
    failure_streak: ProbeFailureStreak | None = msgspec.field(default=None, name="streak")
    manager_restart_count: int = msgspec.field(default=0, name="own_restarts")
    """The restart counter of the service manager at the last check run."""
    stable_restart_count: int = msgspec.field(default=0, name="own_restarts_when_steady")
    failed_dependency: str = msgspec.field(default="", name="fell_with")
    """The dependency that was down when this run failed."""
    is_blocked: bool = False
    """The service is failing, and the outage of another service is the likely cause."""
    unblocked_at: Instant | None = msgspec.field(default=None, name="unblocked")
    """When that other outage ended."""
    freeze: ProcessFreeze | None = None
    had_processes: bool = False
    is_job: bool = False

    # These outlive the run.
    restarted_at: Instant | None = msgspec.field(default=None, name="restarted")
    """When the service manager last restarted the service."""
    restart_period_s: float = MINUTE
    """The mean time between the manager's latest restarts."""
    verified_probe_checksum: int = msgspec.field(default=0, name="proven_probe")
    """The checksum of the probe's settings when it last succeeded."""
    job_failure: str = ""
    """How the last run of a job failed. It is cleared when a run succeeds."""


def load(ctx: Context, name: str) -> ServiceHistory | None:
    return ctx.store.key_value.get(_KEY_PREFIX + name, ServiceHistory)


def save(ctx: Context, name: str, history: ServiceHistory) -> None:
    ctx.store.key_value.put(_KEY_PREFIX + name, history)


def delete(ctx: Context, name: str) -> None:
    ctx.store.key_value.delete(_KEY_PREFIX + name)


def create_run_history(
    previous_history: ServiceHistory, state: ServiceState, now: Instant
) -> ServiceHistory:
    """Return the history for the run in `state`, with the fields that outlive a run copied."""
    return ServiceHistory(
        state.run_id,
        now.backdate(state.started_at),
        is_job=state.is_job,
        manager_restart_count=previous_history.manager_restart_count,
        stable_restart_count=previous_history.stable_restart_count,
        is_blocked=previous_history.is_blocked,
        restarted_at=previous_history.restarted_at,
        restart_period_s=previous_history.restart_period_s,
        verified_probe_checksum=previous_history.verified_probe_checksum,
        job_failure=previous_history.job_failure,
    )


def restore_job_state(history: ServiceHistory, state: ServiceState) -> ServiceState:
    """Mark `state` as a job's again. Once its timer is stopped, its exit resembles a crash."""
    is_same_job = history.is_job and state.run_id == history.run_id and not state.container
    if is_same_job and state.phase is ServicePhase.CRASHED:
        return replace(
            state, is_job=True, phase=ServicePhase.IDLE if state.has_succeeded else state.phase
        )
    return state


def find_external_restart(
    ctx: Context,
    name: str,
    history: ServiceHistory,
    previous_state: ServiceState,
    state: ServiceState,
) -> ChangeRecord | None:
    """Return the restart between `history` and `state`, unless autoops or a trigger made it."""
    if not history.run_id:
        return None
    if state.auto_restart_count > history.manager_restart_count:
        summary = f"{name} died, and its service manager restarted it"
        return ChangeRecord(ctx.now().wall, "restart", name, summary)
    is_new_run = (
        state.run_id not in ("", history.run_id) and state.phase is not ServicePhase.RECOVERING
    )
    was_triggered = state.is_job or previous_state.phase is ServicePhase.IDLE
    if not is_new_run or was_triggered or history.started_at.boot_id != (now := ctx.now()).boot_id:
        return None
    recent_entries = ctx.store.audit_log.iter_since(now.wall - MINUTE)
    entries_since_start = (
        entry
        for entry in recent_entries
        # One action starts the containers of a project one after another.
        if entry.at.seconds_since(history.started_at) > 0
        or entry.result is ActionStatus.STARTED
        or 0 <= state.started_at - entry.at.wall <= entry.duration_s
    )
    if any(Target.for_service(name) in entry.targets for entry in entries_since_start):
        return None
    return ChangeRecord(now.wall, "restart", name, f"{name} was restarted, not by autoops")
