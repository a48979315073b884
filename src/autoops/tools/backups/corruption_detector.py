"""Finds corrupt archives between backups, and reads a file only if its times have changed."""

from pathlib import Path

from autoops.tools.backups.checksums import CorruptBackupError, FileChecksum, stat_file, verify_file
from autoops.tools.backups.job_state import JobState, RetainedVersion

_MAX_READ_BYTES = 256_000_000
"""The read limit of a check run, for files with a new mtime or ctime. A backup reads the rest."""


class CorruptionDetector:
    def __init__(self) -> None:
        self._cache: dict[FileChecksum, tuple[tuple[int, int], str]] = {}
        self._read_budget_bytes = 0

    def start_run(self, states: list[JobState]) -> None:
        """Reset the read limit, and evict the results for files that no job retains."""
        checksums = {c for state in states for v in state.versions for c in v.checksums}
        self._cache = {key: value for key, value in self._cache.items() if key in checksums}
        self._read_budget_bytes = _MAX_READ_BYTES

    def find_corrupt_version(
        self, directory: Path, state: JobState
    ) -> tuple[RetainedVersion, str] | None:
        """Return the newest version that must be reported as corrupt, and the reason."""
        for version in reversed(state.versions):
            if version.id != state.current_id and (
                version.corruption or not (directory / version.checksums[0].name).exists()
            ):
                continue  # already reported, or deleted by the operator to free space
            file_errors = (self._find_file_corruption(directory, c) for c in version.checksums)
            if corruption := version.corruption or next(filter(None, file_errors), ""):
                return version, corruption
        return None

    def _find_file_corruption(self, directory: Path, checksum: FileChecksum) -> str:
        """Describe the corruption of a stored file, or return "" if the file is intact."""
        try:
            times = stat_file(directory, checksum)
        except CorruptBackupError as error:
            return str(error)
        cached_times, corruption = self._cache.get(checksum, (checksum.times, ""))
        if times == cached_times:
            return corruption
        if checksum.size > self._read_budget_bytes:
            return (
                f"{directory / checksum.name} has changed its mtime or ctime since it was verified"
            )
        self._read_budget_bytes -= checksum.size
        try:
            times, corruption = verify_file(directory, checksum).times, ""
        except CorruptBackupError as error:
            corruption = str(error)
        self._cache[checksum] = times, corruption
        return corruption
