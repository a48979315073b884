"""Drill results. Imports little, so that `status` and the reports can read them."""

from enum import StrEnum

from autoops.model import HistoryRecord


class DrillOutcome(StrEnum):
    PASSED = "passed"
    MISSED = "missed"
    """The subject or the cause was not identified, or the control drill raised a false alarm."""
    UNREPAIRED = "unrepaired"
    """The fault was identified, but the response was not the expected one."""
    SKIPPED = "skipped"
    """The drill was unsafe or impossible on this host, so no fault was injected."""
    ABORTED = "aborted"
    """The drill ended early, and is not scored."""


class DrillResult(HistoryRecord, frozen=True, tag="drill"):
    fault: str
    scope: str
    outcome: DrillOutcome
    detect_s: float | None = None
    """From the injection to the incident."""
    recover_s: float | None = None
    """From the injection to the lasting recovery. None if the expected response is to escalate."""
    clean: bool = True
    """The drill left no residue on the host."""
    reason: str = ""
    """Why the drill did not pass, and any residue that it left."""
    response: tuple[str, ...] = ()
    """The names of the executed actions, in order."""
    incident: str | None = None
    id: str = ""
    """The id of the drill's lease."""
    service: str | None = None
    """The configured service that was drilled. None for a canary and for the machine itself."""
    downtime_s: float | None = None
    """For how long `service` or one of its dependents failed the drill's own probes."""
    exceeded_limit: bool = False
    """The downtime limit aborted the drill. Unlike other aborts, that counts as a failed run."""
    note: str = ""
    """How the response to a real failure would differ from the one that passed."""

    @property
    def title(self) -> str:
        return f"{self.fault} on {self.service}" if self.service else self.fault

    @property
    def is_scored(self) -> bool:
        is_incomplete = self.outcome in (DrillOutcome.SKIPPED, DrillOutcome.ABORTED)
        return self.exceeded_limit or not is_incomplete

    @property
    def is_failure(self) -> bool:
        return self.outcome not in (DrillOutcome.PASSED, DrillOutcome.SKIPPED) or not self.clean
