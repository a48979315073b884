"""Unexpected reboots and OOM kills.

Each is an event, not a state, so its finding is stored and reported for `REPORT_DURATION_S`.
"""

import msgspec
from msgspec.structs import replace

from autoops.context import Context
from autoops.host import system_events
from autoops.host.types.system_events import OomKill
from autoops.model import ChangeRecord, CheckReport, Finding, FrozenStruct, Instant
from autoops.units import MINUTE
lazy from autoops.tools.health import event_findings

REPORT_DURATION_S = 10 * MINUTE
CORRELATION_TIMEOUT_S = 5.0
"""How long an OOM kill waits for the incident of a service that it may have killed."""
_CORRELATION_INTERVAL_S = 0.5
_OOMD_INTERVAL_S = 30.0
_MAX_KILL_COUNT = 20
_STATE_KEY = "health:events"


class ReportedEvent(FrozenStruct, frozen=True):
    finding: Finding
    reported_at: Instant = msgspec.field(name="reported")


class SystemEventState(FrozenStruct, frozen=True):
    first_seen: Instant
    """The time of the first check run in the current boot."""
    oom_kill_count: int
    last_oomd_kill_at: float
    pending_kills: tuple[OomKill, ...] = ()
    pending_since: Instant | None = None
    events: dict[str, ReportedEvent] = {}
    """By subject."""


class SystemEventMonitor:
    """Reports reboots and OOM kills that occur after autoops first ran on the machine."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._oom_monitor = ctx, system_events.OomMonitor()
        now = ctx.now()
        self._saved_state = ctx.store.key_value.get(_STATE_KEY, SystemEventState)
        self._state = self._saved_state or SystemEventState(
            now, self._oom_monitor.read_kill_count(), float(now.wall)
        )
        self._changes: list[ChangeRecord] = []
        self._oomd_due_s = 0.0

    def extend_report(self, report: CheckReport, *, is_daemon: bool) -> CheckReport:
        self._expire_events()
        self._detect_reboot()
        self._detect_kills()
        self._correlate_kills()
        # a one-shot command has no later check run
        while self._state.pending_kills and not is_daemon:
            self._ctx.clock.sleep(_CORRELATION_INTERVAL_S)
            self._correlate_kills()
        if self._state != self._saved_state:
            self._ctx.store.key_value.put(_STATE_KEY, self._state)
            self._saved_state = self._state
        if not (self._state.events or self._changes):
            return report
        findings = (*report.findings, *(event.finding for event in self._state.events.values()))
        changes, self._changes = (*report.changes, *self._changes), []
        return replace(report, findings=findings, changes=changes)

    def close(self) -> None:
        self._oom_monitor.close()

    def _expire_events(self) -> None:
        if events := self._state.events:
            now = self._ctx.now()
            retained_events = {
                s: e
                for s, e in events.items()
                if now.seconds_since(e.reported_at) < REPORT_DURATION_S
            }
            self._state = replace(self._state, events=retained_events)

    def _add_event(self, finding: Finding) -> None:
        event = ReportedEvent(finding, self._ctx.now())
        self._state = replace(self._state, events=self._state.events | {finding.subject: event})

    def _detect_reboot(self) -> None:
        now, last_seen = self._ctx.now(), self._state.first_seen
        if now.boot_id == last_seen.boot_id:
            return
        boot_end = system_events.find_last_shutdown(last_seen)
        self._changes.append(event_findings.build_reboot_change(now, boot_end))
        if boot_end and not boot_end.is_clean:
            self._add_event(event_findings.build_reboot_finding(self._ctx, boot_end))
        # A container may reboot while the kernel, and so its counter, keeps running.
        is_same_kernel = now.uptime_s > now.wall - last_seen.wall > 0
        kill_count = self._state.oom_kill_count if is_same_kernel else 0
        self._state = replace(self._state, first_seen=now, oom_kill_count=kill_count)

    def _detect_kills(self) -> None:
        state, now, kills = self._state, self._ctx.now(), []
        if (kill_count := self._oom_monitor.read_kill_count()) != state.oom_kill_count:
            if (new_count := kill_count - state.oom_kill_count) > 0:
                self._ctx.clock.sleep(0.1)  # the kernel counts a kill before it logs it
                kills = self._oom_monitor.find_kernel_kills(new_count) or [OomKill(float(now.wall))]
            state = replace(state, oom_kill_count=kill_count)
        if now.uptime_s >= self._oomd_due_s:
            self._oomd_due_s = now.uptime_s + _OOMD_INTERVAL_S
            if oomd_kills := self._oom_monitor.find_oomd_kills(state.last_oomd_kill_at + 0.001):
                kills += oomd_kills
                state = replace(state, last_oomd_kill_at=oomd_kills[-1].timestamp)
        if kills:
            pending_kills = (*state.pending_kills, *kills)[-_MAX_KILL_COUNT:]
            state = replace(
                state, pending_kills=pending_kills, pending_since=state.pending_since or now
            )
        self._state = state

    def _correlate_kills(self) -> None:
        """Attach each kill to the incident of the service that it killed, or else add a finding."""
        ctx, pending_since = self._ctx, self._state.pending_since
        if not pending_since:
            return
        is_due = ctx.read_only or ctx.now().seconds_since(pending_since) >= CORRELATION_TIMEOUT_S
        unmatched_kills = []
        for kill in self._state.pending_kills:
            subject = event_findings.attach_to_service_incident(ctx, kill)
            if subject or is_due:
                self._changes.append(event_findings.build_kill_change(kill, subject))
            if not subject:
                unmatched_kills.append(kill)
        if unmatched_kills and not is_due:
            self._state = replace(self._state, pending_kills=tuple(unmatched_kills))
            return
        if unmatched_kills:
            self._add_event(event_findings.build_oom_finding(ctx, unmatched_kills))
        self._state = replace(self._state, pending_kills=(), pending_since=None)
