"""Adds the cause to a finding. The search is expensive, so it runs in a thread and is cached."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from autoops.base.background import BackgroundTask
from autoops.base.report_builder import ReportBuilder
from autoops.errors import format_error
from autoops.model import Evidence, Finding, FrozenStruct, Instant
from autoops.units import MINUTE

_QUICK_TIMEOUT_S, _FULL_TIMEOUT_S = 2.0, 60.0
_MAX_FINDING_DELAY_S = 5.0  # how long a finding is delayed until its cause is known
_INITIAL_BACKOFF_S, _MAX_BACKOFF_S = 2.0, 15 * MINUTE
_INTERVAL_PER_CPU_S = 1000


class FindingCause(FrozenStruct, frozen=True):
    summary: str = ""
    """Appended to the finding's summary, such as `/var/log holds 12 GB`."""
    evidence: Evidence = {}
    advice: str = ""
    fingerprint: str = ""
    """Changes only when the cause changes."""
    is_incomplete: bool = False


type CauseSearch = Callable[[float], FindingCause]
"""Takes a timeout in seconds."""


@dataclass
class _Analysis:
    finding: Finding
    """The finding at the start of the latest search."""
    task: BackgroundTask[FindingCause] | None = None
    cause: FindingCause | None = None
    completed_at: Instant | None = None
    is_invalidated: bool = False
    search_count: int = 0
    interval_s: float = 0.0


class CauseAnalyzer:
    """Runs a quick search for a new finding, then full searches at increasing intervals."""

    def __init__(self) -> None:
        self._analyses: dict[str, _Analysis] = {}
        self._queued_findings: list[tuple[Finding, CauseSearch]] = []

    def add_finding(self, finding: Finding, search: CauseSearch) -> None:
        self._queued_findings.append((finding, search))

    def report_findings(self, builder: ReportBuilder) -> None:
        """Add the queued findings to `builder`, each with its cause if that is known."""
        queued_findings, self._queued_findings = self._queued_findings, []
        pending_analyses = {
            subject: self._analyses[subject]
            for subject in builder.pending
            if subject in self._analyses
        }
        self._analyses = pending_analyses | {
            finding.subject: self._schedule_search(finding, search, builder)
            for finding, search in queued_findings
        }
        for finding, _ in queued_findings:
            analysis = self._analyses[finding.subject]
            if analysis.task and analysis.task.is_done(
                max_age_s=0 if builder.wake else _MAX_FINDING_DELAY_S
            ):
                _collect_result(analysis, analysis.task, builder.now)
            if analysis.cause:
                builder.findings.append(_attach_cause(finding, analysis.cause))
            elif builder.wake and analysis.task and analysis.task.age_s < _MAX_FINDING_DELAY_S:
                builder.pending.append(finding.subject)  # so that the alert includes the cause
            else:
                builder.findings.append(finding)

    def invalidate_cache(self, subject: str) -> None:
        """Search for the cause of `subject` again once its usage changes by a percentage point."""
        if analysis := self._analyses.get(subject):
            analysis.is_invalidated = True

    def _schedule_search(
        self, finding: Finding, search: CauseSearch, builder: ReportBuilder
    ) -> _Analysis:
        analysis = self._analyses.get(finding.subject)
        if (
            analysis is None
            or analysis.finding.kind != finding.kind
            or (analysis.is_invalidated and _has_usage_changed(analysis.finding, finding))
        ):
            return _Analysis(
                finding, BackgroundTask(partial(search, _QUICK_TIMEOUT_S), builder.wake)
            )
        if (
            analysis.completed_at
            and builder.now.seconds_since(analysis.completed_at) >= analysis.interval_s
        ):
            analysis.task = BackgroundTask(partial(search, _FULL_TIMEOUT_S))
            analysis.finding, analysis.completed_at, analysis.is_invalidated = finding, None, False
        return analysis


def _has_usage_changed(previous: Finding, current: Finding) -> bool:
    key = "inode_percent" if current.kind == "inodes_full" else "percent"
    return bool(abs(current.evidence[key] - previous.evidence[key]) >= 1)


def _collect_result(analysis: _Analysis, task: BackgroundTask[FindingCause], now: Instant) -> None:
    try:
        cause = task.get_result()
    except Exception as error:  # noqa: BLE001 - the finding is valid without its cause
        cause = FindingCause(f"the cause was not found ({format_error(error)})")
    backoff_s = min(_INITIAL_BACKOFF_S * 2 ** min(analysis.search_count, 16), _MAX_BACKOFF_S)
    # The cause often changes in the first minute, so early searches are throttled less.
    throttle_s = task.cpu_s * min(_INTERVAL_PER_CPU_S, 20 * backoff_s)
    analysis.interval_s = (
        0 if cause.is_incomplete and not analysis.search_count else max(backoff_s, throttle_s)
    )
    analysis.task, analysis.cause, analysis.completed_at = None, cause, now
    analysis.search_count += 1


def _attach_cause(finding: Finding, cause: FindingCause) -> Finding:
    return replace(
        finding,
        summary=f"{finding.summary}; {cause.summary}" if cause.summary else finding.summary,
        evidence=finding.evidence | cause.evidence,
        advice=cause.advice or finding.advice,
        fingerprint=cause.fingerprint,
    )
