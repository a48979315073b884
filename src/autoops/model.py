"""The shared data types.

Data flows one way: CheckReport → Finding → Incident → Plan → AuditEntry → Alert.
"""

import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import PurePath
from typing import Any, Self

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from autoops.errors import format_error, get_origin, is_internal
from autoops.units import MINUTE, Timestamp

type Evidence = dict[str, Any]

INTERNAL_ERROR = "internal_error"
"""The kind of a finding that reports a bug in autoops."""
FLAPPING_STABLE_DURATION_S = 2 * MINUTE
"""A failure this soon after a recovery is flapping, which ends after this long without one."""


def generate_id() -> str:
    """Return a short random id. It starts with a letter, so that it is never parsed as a number."""
    return "abcdef"[os.urandom(1)[0] % 6] + os.urandom(5).hex()[1:]


class Cycle(StrEnum):
    """A sequence of steps that the Lead runs on a schedule."""

    MONITORING = "monitoring"
    DAILY_OPS = "daily-ops"
    INFRA = "infra"
    REDTEAM = "redteam"


class TargetKind(StrEnum):
    SERVICE = "service"
    PATH = "path"
    BACKUP = "backup"
    CHECK = "check"
    PLUGIN = "plugin"
    ALERT = "alert"
    DRILL = "drill"
    INSTALLATION = "installation"


class Target(str):
    """An object that an action may change. The text, `kind:name`, is also the name of its lock."""

    __slots__ = ()

    @classmethod
    def create(cls, kind: TargetKind, name: str) -> Self:
        return cls(f"{kind}:{name}")

    @classmethod
    def for_service(cls, name: str) -> Self:
        return cls.create(TargetKind.SERVICE, name)

    @classmethod
    def for_path(cls, path: PurePath) -> Self:
        return cls.create(TargetKind.PATH, str(path))

    def has_kind(self, kind: TargetKind) -> bool:
        return self.startswith(f"{kind}:")

    @property
    def name(self) -> str:
        return self.partition(":")[2]

    def contains(self, other: Target) -> bool:
        """Return whether `other` is this target, or a path below it."""
        if self.has_kind(TargetKind.PATH) and other.has_kind(TargetKind.PATH):
            return PurePath(other.name).is_relative_to(self.name)
        return self == other


class FrozenStruct(Struct, frozen=True):
    """An immutable record. `msgspec.structs.replace` makes a changed copy."""


class Instant(FrozenStruct, frozen=True):
    """A point in time that can be stored. Elapsed time is independent of wall-clock steps."""

    wall: Timestamp
    boot_id: str
    uptime_s: float

    def seconds_since(self, start: Instant) -> float:
        if self.boot_id == start.boot_id:
            return self.uptime_s - start.uptime_s
        # Only the wall clock spans a reboot. If it went backwards, the uptime is a lower bound.
        return self.wall - start.wall if self.wall >= start.wall else self.uptime_s

    def backdate(self, wall: float) -> Instant:
        """Convert the past time `wall` to an instant that later clock steps do not affect."""
        age_s = max(0.0, self.wall - wall)
        return Instant(Timestamp(self.wall - age_s), self.boot_id, self.uptime_s - age_s)


class Status(StrEnum):
    """Declared from best to worst."""

    OK = "OK"
    UNKNOWN = "UNKNOWN"
    WARNING = "WARNING"
    CRITICAL = "CRITICAL"

    @property
    def rank(self) -> int:
        return list(Status).index(self)

    @staticmethod
    def get_worst(statuses: Iterable[Status]) -> Status:
        return max(statuses, key=lambda status: status.rank, default=Status.OK)


class Finding(FrozenStruct, frozen=True):
    """A problem with a subject. Severity UNKNOWN means that the subject could not be checked."""

    check: str
    subject: str
    kind: str
    """The type of problem, such as `crashed` or `disk_full`. The playbook selects plans by it."""
    severity: Status
    summary: str
    """One sentence that names the subject and the cause. Alerts start with it."""
    evidence: Evidence = {}
    advice: str = ""
    """The next step for the operator."""
    fingerprint: str = ""
    """Changes when an open incident has new information, such as one more changed file."""
    stable_duration_s: float = msgspec.field(default=0.0, name="settle_s")
    """How long the subject must stay healthy before the incident counts as resolved."""
    startup_timeout_s: float = msgspec.field(default=0.0, name="start_s")
    """How long the subject may take to start after a repair."""
    is_outage: bool = False
    """Clients are not served, so the alert is sent even while repairs continue."""
    is_expected: bool = False
    """Routine work, such as a boot or an upgrade, explains it. Its alert is informational."""

    @staticmethod
    def create_unknown(check: str, subject: str, reason: str, advice: str = "") -> Finding:
        summary = f"{subject} was not checked: {reason}"
        return Finding(check, subject, "unknown", Status.UNKNOWN, summary, advice=advice)

    @staticmethod
    def create_internal_error(
        check: str, subject: str, severity: Status, summary: str, origin: str
    ) -> Finding:
        return Finding(
            check,
            subject,
            INTERNAL_ERROR,
            severity,
            summary,
            evidence={"origin": origin},
            advice="This is a bug in autoops. Upgrade it, or report this message to its authors.",
            fingerprint=origin,
            stable_duration_s=MINUTE,  # so that an intermittent bug is one incident
        )


class HistoryRecord(FrozenStruct, frozen=True):
    """A stored event. Each subclass sets a `tag`, which must never change."""

    at: Timestamp


class ChangeRecord(HistoryRecord, frozen=True, tag="change"):
    """A change on the host that raises no alert. Incidents show the related recent changes."""

    kind: str
    subject: str
    summary: str
    diff: str = ""
    """Redacted. Only an edit of the configuration file has one."""


class CheckReport(FrozenStruct, frozen=True):
    """The result of one check run. A subject that the report does not mention is healthy."""

    check: str
    summary: str
    findings: tuple[Finding, ...] = ()
    """At most one for each subject. An UNKNOWN one whose subject is `check` covers all subjects."""
    pending: tuple[str, ...] = ()
    """Subjects in transition, such as a starting service: not broken, and not yet healthy."""
    details: Evidence = {}
    samples: dict[str, float] = {}
    """Values for charts, by series name: `cpu_percent`, `disk_percent:/var`."""
    changes: tuple[ChangeRecord, ...] = ()
    """Each change appears in only one report."""
    is_provisional: bool = False
    """The check suspects a failure, which another run in a few seconds will confirm or dismiss."""

    @property
    def status(self) -> Status:
        return Status.get_worst(finding.severity for finding in self.findings)

    def add_incidents(self, unresolved: Iterable[Incident]) -> CheckReport:
        """Return the report for display, with the findings of pending and flapping incidents."""
        subjects = {finding.subject for finding in self.findings}
        incident_findings = tuple(
            incident.effective_finding
            for incident in unresolved
            if incident.finding.check == self.check
            and incident.finding.subject not in subjects
            and (incident.finding.subject in self.pending or incident.is_flapping)
        )
        return replace(self, findings=self.findings + incident_findings)

    @staticmethod
    def from_failure(check: str, reason: str) -> CheckReport:
        return CheckReport(check, reason, (Finding.create_unknown(check, check, reason),))

    @staticmethod
    def from_error(check: str, error: Exception) -> CheckReport:
        if not is_internal(error):
            return CheckReport.from_failure(check, format_error(error))
        reason = f"internal error: {format_error(error)}"
        summary = f"{check} was not checked: {reason}"
        finding = Finding.create_internal_error(
            check, check, Status.UNKNOWN, summary, get_origin(error)
        )
        return CheckReport(check, reason, (finding,))


class ActionEffect(StrEnum):
    ADDITIVE = "additive"
    """Only adds what the user configured: an alert, a backup, a first start."""
    REVERSIBLE = "reversible"
    DISRUPTIVE = "disruptive"
    DESTRUCTIVE = "destructive"


class PlanSummary(FrozenStruct, frozen=True):
    """A plan as it is shown to Claude or to the operator, for selection or approval."""

    id: str
    description: str
    effect: ActionEffect
    approval_reason: str = msgspec.field(default="", name="needs_approval")
    """Why the operator must approve the plan. Empty if no approval is needed."""


class IncidentState(StrEnum):
    OPEN = "open"
    AWAITING_APPROVAL = "awaiting_approval"
    VERIFYING = "verifying"
    ESCALATED = "escalated"
    RESOLVED = "resolved"


class TimelineEvent(FrozenStruct, frozen=True):
    at: Timestamp
    state: IncidentState
    note: str


class AlertState(FrozenStruct, frozen=True):
    """The last alert about an incident, and the state of the incident at that time."""

    sent_at: Instant = msgspec.field(name="when")
    severity: Status
    fingerprint: str
    pending_plan_id: str = msgspec.field(default="", name="asked")
    """The plan for which the alert requested approval."""
    has_explanation: bool = msgspec.field(default=False, name="explained")
    sent_count: int = msgspec.field(default=1, name="sent")
    reminder_count: int = msgspec.field(default=0, name="reminders")
    is_flapping: bool = False
    has_affected: bool = False


class Incident(FrozenStruct, frozen=True):
    """One problem with one subject, from detection to verified recovery."""

    id: str
    finding: Finding
    """The latest finding, plus the evidence that only earlier findings had."""
    opened_at: Instant = msgspec.field(name="opened")
    state: IncidentState
    state_changed_at: Instant = msgspec.field(name="moved")
    timeline: tuple[TimelineEvent, ...]
    healthy_since: Instant | None = None
    repaired_at: Instant | None = msgspec.field(default=None, name="repaired")
    """When the last repair was applied."""
    fallback_state: IncidentState = msgspec.field(default=IncidentState.OPEN, name="fallback")
    """The state that the incident returns to if verification fails."""
    pending_plan: PlanSummary | None = msgspec.field(default=None, name="waiting")
    """The plan that awaits approval."""
    alert_state: AlertState | None = msgspec.field(default=None, name="alerted")
    recent_changes: tuple[ChangeRecord, ...] = ()
    explanation: str = ""
    """Claude's explanation of the likely cause."""
    drill: str | None = None
    """The id of the drill that caused the incident. Checks and playbooks must not read it."""
    overdue_since: Instant | None = None
    """The first inconclusive check run after the verification of a repair became overdue."""
    is_flapping: bool = False
    """The subject repeatedly fails and recovers. The incident stays open until that stops."""
    relapsed_at: Instant | None = msgspec.field(default=None, name="relapsed")
    """When the subject of a flapping incident last failed again."""
    affected: tuple[str, ...] = ()
    """Services that fail because of this incident, and so have no incident of their own."""

    @property
    def note(self) -> str:
        """The reason for the current state."""
        return self.timeline[-1].note

    @property
    def failed_at(self) -> Instant:
        """When the current failure was detected."""
        return self.relapsed_at or self.opened_at

    @property
    def stable_duration_s(self) -> float:
        """How long the subject must stay healthy before the incident is resolved."""
        return max(
            self.finding.stable_duration_s, FLAPPING_STABLE_DURATION_S if self.is_flapping else 0.0
        )

    @property
    def effective_finding(self) -> Finding:
        """The finding to show while the subject is neither failing nor verified as healthy."""
        if not (self.is_flapping and self.healthy_since):
            return self.finding
        summary = (
            f"{self.finding.subject} is flapping. It works now;"
            f" last failure: {self.finding.summary}"
        )
        return replace(self.finding, severity=Status.WARNING, summary=summary)

    @property
    def ended_by_repair(self) -> bool:
        """Whether a repair resolved the incident, not the operator or the subject itself."""
        if (
            self.state is not IncidentState.RESOLVED
            or not self.repaired_at
            or not self.healthy_since
        ):
            return False
        previous_event = self.timeline[-2]
        return (
            previous_event.state is IncidentState.VERIFYING
            and previous_event.at == self.repaired_at.wall
        )


class ActionStatus(StrEnum):
    STARTED = "started"
    DONE = "done"
    FAILED = "failed"
    UNCERTAIN = "uncertain"
    """The process died before it recorded an outcome. The action is never replayed."""
    REFUSED = "refused"
    DEFERRED = "deferred"
    UNNEEDED = "unneeded"
    WITHHELD = "withheld"
    """The action was not applied because of watch-only mode."""
    DRY_RUN = "dry_run"


class AuditEntry(FrozenStruct, frozen=True):
    """An action that was submitted to the guard, and its outcome."""

    id: str
    at: Instant
    caller: str
    action: str
    effect: ActionEffect
    targets: tuple[Target, ...]
    description: str
    reason: str
    result: ActionStatus
    detail: str = ""
    data: Evidence = {}
    incident: str | None = None
    undo: Evidence | None = None
    """The action that reverses this one, from `serialize_action`."""
    duration_s: float = msgspec.field(default=0.0, name="took_s")
    retry_in_s: float = 0.0


class AlertTopic(StrEnum):
    """What an alert is about, which decides who receives it."""

    HOST = "host"
    DRILL_INCIDENT = "drill_incident"
    DRILL_SUMMARY = "drill_summary"


class Alert(FrozenStruct, frozen=True):
    id: str
    """Stable across retries, so that a receiver can drop a duplicate."""
    at: Timestamp
    severity: Status
    title: str
    body: str
    topic: AlertTopic = AlertTopic.HOST
    resolved_severity: Status | None = None
    """In a resolution: the severity of the incident's last alert, if it had one."""

    @property
    def incident_id(self) -> str:
        """The id of the incident, or the alert's own id if it belongs to no incident."""
        return self.id.partition("-")[0]


class Caller(FrozenStruct, frozen=True):
    """Who requests an action. Pauses, budgets and watch-only mode do not apply if `interactive`."""

    name: str
    interactive: bool = False


RULES_CALLER = Caller("rules")
