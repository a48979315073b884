"""Pauses and maintenance windows, which suspend incidents, repairs and alerts."""

import re
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from autoops.context import Context
from autoops.model import CheckReport, Finding, FrozenStruct, Instant, Status
from autoops.state.service_evidence import ServiceEvidence
from autoops.units import DAY, Duration, Timestamp

ALL_SUBJECTS = "*"
_PREFIX = "pause:"
_HISTORY_KEY = "pause-history"
_MAX_PERIOD_COUNT = 100
"""The limit for ended pauses, and for the occurrences of one maintenance window."""
_MAX_WINDOW_AGE_S = 30 * DAY
_is_clean_exit = re.compile(
    r"killed by SIG(TERM|INT|QUIT)\b|exited with code (0|130|143)\b|^ (ended|was killed(?! \w))"
).search
"""Matches the cause of a crash. "ended" is an unknown exit code; "was killed" is from Windows."""


class PauseScope(StrEnum):
    """Which findings of its subject a pause suppresses."""

    ALL = "all"
    STOPPED = "stopped"
    """Only that a service was stopped cleanly, or is frozen."""
    STARTING = "starting"
    """Only that a service is still starting."""

    def includes(self, finding: Finding) -> bool:
        evidence = ServiceEvidence.from_finding(finding)
        if self is PauseScope.STARTING:
            return finding.kind == "unavailable" and evidence.state in ("starting", "running")
        if self is PauseScope.ALL or evidence.frozen:
            return True
        if finding.kind == "crashed":  # a stop by a signal bypasses the service manager
            cause = finding.summary.removeprefix(finding.subject)
            return evidence.restart_count is None and bool(_is_clean_exit(cause))
        return evidence.state in ("stopping", "stopped", "masked", "missing")


class PausePeriod(FrozenStruct, frozen=True):
    """The wall-clock interval of a pause, or of one occurrence of a maintenance window."""

    subject: str
    start: float
    end: float
    resumed: bool = False
    """The operator ended the pause early."""


class Pause(FrozenStruct, frozen=True):
    subject: str
    started_at: Instant = msgspec.field(name="began")
    duration: Duration = msgspec.field(name="length")
    caller: str = msgspec.field(name="by")
    internal: bool = False
    """autoops started the pause to silence a check, so it excuses no change to a watched file."""
    scope: PauseScope = PauseScope.ALL

    def get_remaining(self, now: Instant) -> Duration:
        return Duration(max(0.0, self.duration - now.seconds_since(self.started_at)))

    def get_period(self, now: Instant) -> PausePeriod:
        """Return the wall-clock interval. After a clock step, it covers both old and new times."""
        starts = float(self.started_at.wall), now.wall - now.seconds_since(self.started_at)
        return PausePeriod(self.subject, min(starts), max(starts) + self.duration)


def start_pause(ctx: Context, subject: str, duration: Duration, *, internal: bool = False) -> Pause:
    pause = Pause(subject, ctx.now(), duration, ctx.caller.name, internal)

    def replace_pause() -> None:
        _archive_pause(ctx, subject)
        ctx.store.key_value.put(_PREFIX + subject, pause)

    ctx.store.run_in_transaction(replace_pause)
    return pause


def replace_owned_pauses(
    ctx: Context, owner: str, scope: PauseScope, subjects: Iterable[str], duration: Duration
) -> None:
    """Replace the internal pauses that have `owner` and `scope`. No other pause is affected."""
    prefix = f"{_PREFIX}{owner}:{scope}:"
    new_pauses = [
        Pause(subject, ctx.now(), duration, owner, internal=True, scope=scope)
        for subject in subjects
    ]

    def replace_pauses() -> None:
        for subject in ctx.store.key_value.get_keys(prefix):
            ctx.store.key_value.delete(prefix + subject)
        for pause in new_pauses:
            ctx.store.key_value.put(prefix + pause.subject, pause)

    ctx.store.run_in_transaction(replace_pauses)


def end_pause(ctx: Context, subject: str) -> None:
    def delete_pauses() -> None:
        _archive_pause(ctx, subject)
        for key, pause in ctx.store.key_value.get_by_prefix(_PREFIX, Pause).items():
            if pause.subject == subject:  # from `replace_owned_pauses`
                ctx.store.key_value.delete(_PREFIX + key)

    ctx.store.run_in_transaction(delete_pauses)


def list_periods(ctx: Context, since: float) -> Iterator[PausePeriod]:
    """Yield the pauses and maintenance windows that were in force at any time after `since`."""
    now = ctx.now()
    # In this order, a pause that is archived meanwhile is found twice instead of not at all.
    stored_pauses = ctx.store.key_value.get_by_prefix(_PREFIX, Pause).values()
    periods = [pause.get_period(now) for pause in stored_pauses if not pause.internal]
    yield from (period for period in (*periods, *_read_history(ctx)) if period.end >= since)
    for window in ctx.config.maintenance:
        start = Timestamp(max(since, now.wall - _MAX_WINDOW_AGE_S) - window.length)
        for remaining_count in reversed(range(_MAX_PERIOD_COUNT)):
            if (start := window.start.get_next_time(start)) > now.wall:
                break
            end_at = (start if remaining_count else now.wall) + window.length
            yield from (
                PausePeriod(subject, start, end_at) for subject in window.subjects or [ALL_SUBJECTS]
            )


def list_active(ctx: Context, scope: PauseScope = PauseScope.ALL) -> list[Pause]:
    now = ctx.now()
    return [
        pause
        for pause in ctx.store.key_value.get_by_prefix(_PREFIX, Pause).values()
        if pause.scope is scope and pause.get_remaining(now)
    ]


def get_finding_pause_reason(ctx: Context, finding: Finding) -> str:
    """Return why `finding` is suppressed now, or "" if it is not."""
    subject_reason = get_pause_reason(ctx, finding.subject, finding.check)
    return subject_reason or get_scoped_pause_reason(ctx, finding)


def get_scoped_pause_reason(ctx: Context, finding: Finding) -> str:
    for scope in (PauseScope.STOPPED, PauseScope.STARTING):
        for pause in list_active(ctx, scope) if scope.includes(finding) else ():
            if pause.subject == finding.subject:
                return f"{scope} during {pause.caller}"
    return ""


def get_pause_reason(ctx: Context, *names: str) -> str:
    """Return why any of the subjects or checks in `names` is paused now, or "" if none is."""
    return get_manual_pause_reason(ctx, *names) or get_maintenance_reason(ctx, *names)


def get_manual_pause_reason(ctx: Context, *names: str) -> str:
    for pause in list_active(ctx):
        if pause.subject in (ALL_SUBJECTS, *names):
            return f"paused by {pause.caller} for another {pause.get_remaining(ctx.now())}"
    return ""


def get_maintenance_reason(ctx: Context, *names: str) -> str:
    now, subjects = ctx.now(), {ALL_SUBJECTS, *names}
    for window in ctx.config.maintenance:
        if subjects.intersection(window.subjects or [ALL_SUBJECTS]) and window.is_active_at(
            now.wall
        ):
            return f"in the maintenance window that starts at {window.start}"
    return ""


def suppress_paused_findings(
    report: CheckReport, get_reason: Callable[[Finding], str]
) -> CheckReport:
    """Return `report` for display, with the findings of paused subjects moved to `details`.

    `get_reason` returns why a finding is paused, or "". An UNKNOWN finding is never suppressed.
    """
    paused = {
        f.subject: {"subject": f.subject, "summary": f.summary, "why": reason}
        for f in report.findings
        if f.severity is not Status.UNKNOWN and (reason := get_reason(f))
    }
    if not paused:
        return report
    suffix = f" and {len(paused) - 1} more" * (len(paused) > 1)
    return replace(
        report,
        summary=f"{report.summary}; paused: {next(iter(paused))}{suffix}",
        findings=tuple(f for f in report.findings if f.subject not in paused),
        details=report.details | {"paused": list(paused.values())},
    )


def _archive_pause(ctx: Context, subject: str) -> None:
    """Move the stored pause of `subject`, if any, to the history."""
    pause, now = ctx.store.key_value.get(_PREFIX + subject, Pause), ctx.now()
    if pause and not pause.internal:
        period = pause.get_period(now)
        if pause.get_remaining(now):
            period = replace(period, end=float(now.wall), resumed=True)
        ctx.store.key_value.put(_HISTORY_KEY, [*_read_history(ctx), period][-_MAX_PERIOD_COUNT:])
    ctx.store.key_value.delete(_PREFIX + subject)


def _read_history(ctx: Context) -> list[PausePeriod]:
    return ctx.store.key_value.get(_HISTORY_KEY, list[PausePeriod]) or []
