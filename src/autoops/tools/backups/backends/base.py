"""The interface of a backup backend, and the description of a stored version."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.model import FrozenStruct
from autoops.tools.backups.archive.source_links import SourceLink
from autoops.tools.backups.archive.sparse import MemberContent
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.assessment import SourceAssessment
from autoops.tools.backups.checksums import FileChecksum
from autoops.tools.backups.dumps.dumper import DatabaseDumper
from autoops.tools.backups.dumps.records import DumpRecord
from autoops.tools.backups.job_state import JobState, RetainedVersion
from autoops.tools.backups.profiles import SourceBaseline, SourceTotals
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import BackupSources, CappedMessageList, SourceScan
from autoops.units import Timestamp

RESTORE_TEST_FILE_COUNT = 500


class BackupVersion(FrozenStruct, frozen=True):
    """One version, as its destination describes it. The archive backend stores it as JSON."""

    id: str
    created_at: Timestamp = msgspec.field(name="at")
    host: str
    origin: str
    sources: tuple[str, ...]  # archive names
    complete: bool | None = None
    """None for a restic snapshot that has no tag with the result of its run."""
    file_count: int | None = msgspec.field(default=None, name="files")
    source_bytes: int | None = None
    skipped: tuple[str, ...] = ()
    fingerprint: str = ""
    checksums: tuple[FileChecksum, ...] = msgspec.field(default=(), name="seals")
    is_assessed: bool = False
    """False for a version from release 0.1.0, which has none of the fields below."""
    suspicion: str = msgspec.field(default="", name="doubt")
    baseline: SourceBaseline = {}
    links: tuple[SourceLink, ...] = ()
    dumps: tuple[DumpRecord, ...] = ()
    """For restic, only `BackupBackend.load_metadata` sets `baseline`, `links` and `dumps`."""
    dump_set: str = ""
    """The id that a restic snapshot shares with the snapshots of its dumps."""
    metadata_directory: str = ""
    """The archive name of the metadata directory in a restic snapshot."""

    def to_retained_version(self) -> RetainedVersion:
        totals = SourceTotals(self.file_count or 0, self.source_bytes or 0)
        return RetainedVersion(
            self.id,
            self.created_at,
            complete=self.complete is not False,
            fingerprint=self.fingerprint,
            checksums=self.checksums,
            suspicion=self.suspicion,
            verified=self.complete is not None,
            totals=None if self.file_count is None else totals,
        )


class MemberReader(Protocol):
    def __call__(
        self, failures: CappedMessageList, *, consume: bool
    ) -> Iterator[tuple[TarMember, MemberContent]]:
        """Read a version from its start, depth first. Add unreadable files to `failures`.

        After a call with `consume`, only files with several hard links can be read again.
        """


@dataclass(frozen=True)
class WriteResult:
    version: RetainedVersion
    saved_totals: SourceTotals
    added_bytes: int
    skipped_files: CappedMessageList
    lock_error: str = ""
    """The lock timeout that prevented the verification of `version`, if any."""


class BackupBackend(ABC):
    """A store of versions. Methods that write need the job's lock, and may modify `state`."""

    def __init__(self, ctx: Context, job: BackupConfig) -> None:
        self.ctx, self.job = ctx, job

    @abstractmethod
    def check_available(self, state: JobState) -> None:
        """Raise `AutoopsError` unless the destination is available. Change nothing."""

    @abstractmethod
    def prepare(self, state: JobState) -> list[BackupVersion]:
        """Initialize a new destination, update `state` from it, and return its versions."""

    def find_corruption(self, state: JobState, *, reread: bool = True) -> list[str]:  # noqa: ARG002
        """Mark the corrupt versions in `state`, and return a description of each.

        Without `reread`, read only the files whose times have changed.
        """
        return []

    def find_corruption_by_stat(self, version: BackupVersion) -> str:  # noqa: ARG002
        """Describe any corruption that is visible without reading `version`, or return ""."""
        return ""

    @abstractmethod
    def create_version(
        self,
        state: JobState,
        sources: BackupSources,
        scan: SourceScan,
        dumper: DatabaseDumper,
        get_assessment: Callable[[], SourceAssessment],
        work_directory: Path,
    ) -> WriteResult:
        """Write and verify a version. `work_directory` is private, for temporary files.

        The dumps are written first, because `get_assessment` needs their sizes.
        """

    @abstractmethod
    def delete_versions(self, versions: list[RetainedVersion]) -> None: ...

    @abstractmethod
    def list_versions(self) -> list[BackupVersion]:
        """Return this job's versions from all hosts, oldest first. This needs no `JobState`."""

    def load_metadata(self, version: BackupVersion) -> BackupVersion:
        """Return the version with the fields that `list_versions` does not load."""
        return version

    @abstractmethod
    def list_files(self, version: BackupVersion) -> Iterator[tuple[str, int]]:
        """Yield the name and size of each regular file, without reading any content."""

    @abstractmethod
    def open_version(
        self, version: BackupVersion, selection: PathSelection, target_directory: Path | None
    ) -> AbstractContextManager[MemberReader]:
        """Give access to at least `selection`. Without `target_directory`, content may be empty."""

    @abstractmethod
    def read_dumps(self, version: BackupVersion) -> Iterator[tuple[TarMember, MemberContent]]:
        """Yield the members of `version.dumps`. The content raises an error if its hash differs."""

    @abstractmethod
    def verify_restore(
        self, version: BackupVersion, directory: Path, max_bytes: int
    ) -> tuple[SourceTotals, SourceTotals]:
        """Restore up to `max_bytes` into the empty `directory`. Return totals written and read."""
