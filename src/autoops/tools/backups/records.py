"""The history of backups, for reports, metrics and the dashboard."""

from enum import StrEnum

import msgspec

from autoops.model import HistoryRecord


class BackupOutcome(StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    """A verified backup exists, but something is missing from it."""
    UNVERIFIED = "unverified"
    """A restic snapshot was saved, but another client's lock prevented its check."""
    SUSPECT = "doubted"
    """A verified backup exists, but its sources seem to have lost data."""
    FAILED = "failed"

    @property
    def is_success(self) -> bool:
        return self in (BackupOutcome.COMPLETE, BackupOutcome.PARTIAL)


class VersionState(StrEnum):
    COMPLETE = "complete"
    PARTIAL = "partial"
    UNVERIFIED = "unverified"
    SUSPECT = "doubted"
    CORRUPT = "damaged"

    @property
    def is_usable(self) -> bool:
        return self not in (VersionState.SUSPECT, VersionState.CORRUPT)


class BackupRun(HistoryRecord, frozen=True, tag="backup"):
    job: str
    outcome: BackupOutcome
    detail: str = ""
    version: str = ""
    """What `autoops restore --version` takes. Empty if the run saved nothing."""
    unchanged: bool = False
    """The sources were unchanged, so `version` is an earlier backup that is still valid."""
    file_count: int = msgspec.field(default=0, name="files")
    source_bytes: int = 0
    stored_bytes: int = 0
    """What this run added to the destination."""
    duration_s: float = msgspec.field(default=0.0, name="took_s")
    suspicion: str = msgspec.field(default="", name="doubt")
    """Why the version is suspect. A partial run can have one too."""


class RestoreTestRun(HistoryRecord, frozen=True, tag="trial-restore"):
    job: str
    version: str
    passed: bool
    detail: str = ""
    file_count: int = msgspec.field(default=0, name="files")
    restored_bytes: int = 0
    duration_s: float = msgspec.field(default=0.0, name="took_s")
    limitation: str = ""
    """Which dumps were checked only by their hashes, and why they could not be loaded."""
