"""What a cleanup did, or would do."""

from dataclasses import dataclass, field

from autoops.errors import format_error
from autoops.model import Evidence
from autoops.tools.files.own_changes import OwnChangeRecorder
from autoops.units import Size, format_count

_MAX_LISTED_ERROR_COUNT = 20


@dataclass
class CleanupStatistics:
    dry_run: bool
    """Nothing is changed, and everything is counted as if it were."""
    change_log: OwnChangeRecorder = field(default_factory=OwnChangeRecorder)
    """Receives each change, for the baselines of watched roots."""
    deleted_paths: list[str] = field(default_factory=list)
    compressed_paths: list[str] = field(default_factory=list)
    removed_directories: list[str] = field(default_factory=list)
    deleted_bytes: int = 0
    freed_bytes: int = 0
    """The allocated size of the deleted files that had no other hard link."""
    saved_bytes: int = 0
    in_use_count: int = 0
    retained_count: int = 0
    """Files that have expired by mtime, but not by ctime or atime."""
    hard_linked_count: int = 0
    """Files that are due for compression, but have several hard links."""
    locked_directories: set[str] = field(default_factory=set)
    error_count: int = 0
    errors: list[str] = field(default_factory=list)

    def record_error(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):  # a file that is already gone is no error
            self.error_count += 1
            if len(self.errors) < _MAX_LISTED_ERROR_COUNT:
                self.errors.append(format_error(error))

    def format_summary(self) -> str:
        """Return text such as `deleted 12 files (1.2 GB); left 1 file in use`."""
        savings = f" (saving {Size(self.saved_bytes)})" if self.saved_bytes > 0 else ""
        changes = ", ".join(
            f"{verb if self.dry_run else past_verb} {format_count(len(paths), noun)}{note}"
            for paths, verb, past_verb, noun, note in (
                (self.deleted_paths, "delete", "deleted", "file", f" ({Size(self.deleted_bytes)})"),
                (self.compressed_paths, "compress", "compressed", "file", savings),
                (self.removed_directories, "remove", "removed", "empty directory", ""),
            )
            if paths
        )
        text = f"would {changes}" if changes and self.dry_run else changes
        return "; ".join([text or "nothing to delete", *self.list_skip_reasons()])

    def list_skip_reasons(self) -> list[str]:
        reasons = [
            template.format(format_count(count, noun))
            for count, noun, template in (
                (self.in_use_count, "file", "left {} in use"),
                (len(self.locked_directories), "locked directory", "skipped {}"),
                (
                    self.retained_count,
                    "file",
                    "kept {} with an old mtime but recent ctime or atime",
                ),
                (self.hard_linked_count, "hard-linked file", "left {} uncompressed"),
            )
            if count
        ]
        if self.error_count:
            reasons.append(f"{format_count(self.error_count, 'error')}, first: {self.errors[0]}")
        return reasons

    def to_evidence(self) -> Evidence:
        return {
            "files": len(self.deleted_paths),
            "bytes": self.deleted_bytes,
            "in_use": self.in_use_count,
            "retained_by_ctime_or_atime": self.retained_count,
            "deleted": self.deleted_paths,
            "compressed": self.compressed_paths,
            "removed_folders": self.removed_directories,
            "problems": self.errors,
        }
