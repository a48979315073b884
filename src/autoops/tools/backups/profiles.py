"""Stored measurements of a source, from which the next backup can tell that data was lost."""

from enum import StrEnum

import msgspec

from autoops.model import FrozenStruct
from autoops.units import Size, format_count

MIN_LOSS_FILE_COUNT, MIN_LOSS_BYTES = 5, 64_000
"""A smaller loss is routine, unless almost nothing remains."""
_MIN_COLLAPSE_BYTES = 4_000


class SourceTotals(msgspec.Struct):
    file_count: int = msgspec.field(default=0, name="files")
    size_bytes: int = msgspec.field(default=0, name="size")

    def has_shrunk_to(self, current: SourceTotals) -> bool:
        """Return whether `current` has lost over half of the files or of the bytes."""
        return (
            _is_halved(self.file_count, current.file_count, MIN_LOSS_FILE_COUNT)
            or _is_halved(self.size_bytes, current.size_bytes, MIN_LOSS_BYTES)
            or is_nearly_emptied(self.size_bytes, current.size_bytes)
        )

    def __add__(self, other: SourceTotals) -> SourceTotals:
        return SourceTotals(self.file_count + other.file_count, self.size_bytes + other.size_bytes)

    def __str__(self) -> str:
        return f"{format_count(self.file_count, 'file')} ({Size(self.size_bytes)})"


class ContentType(StrEnum):
    TEXT = "text"
    BINARY = "binary"
    """Compressible, or in a known format such as gzip or JPEG."""
    OPAQUE = "opaque"
    """Indistinguishable from encrypted or wiped data."""


class FileSample(FrozenStruct, frozen=True, array_like=True):
    """The start of one file. A version from release 0.1.0 gives only the name."""

    name: str
    """The archive name."""
    digest: str = ""
    content_type: ContentType | None = None


class SourceProfile(FrozenStruct, frozen=True):
    """One source. In a baseline, the counts are the highest since the last acceptance."""

    file_count: int = msgspec.field(default=0, name="files")
    data_bytes: int = 0
    """Excludes log files, whose size falls at each rotation."""
    log_bytes: int = 0
    readable_file_count: int = msgspec.field(default=0, name="readable_files")
    """The number of files that are not opaque, estimated from the samples."""
    mount_file_counts: dict[str, int] = msgspec.field(default={}, name="mounts")
    """The number of files on each filesystem that is mounted at, above or below the source."""
    large_file_sizes: dict[str, int] = msgspec.field(default={}, name="large_files")
    """The size of each file that holds at least a tenth of `data_bytes`, and of each dump."""
    samples: tuple[FileSample, ...] = ()
    is_inferred: bool = False
    """The profile was derived from a version's file list, so `data_bytes` includes the logs."""
    is_inherited: bool = False
    """Another installation measured the source, so a small loss may mean it is not restored."""
    accepted_replacement_count: int = msgspec.field(default=0, name="accepted_replacements")
    sample_stride: int = 1
    """The number of files that each sample stands for."""
    readable_log_count: int = msgspec.field(default=0, name="readable_logs")
    opaque_log_count: int = msgspec.field(default=0, name="opaque_logs")
    """Both log counts are estimates.

    Their samples are not stored, since logs change their names.
    """
    directory_totals: dict[str, SourceTotals] = {}
    """By archive name, the top-level directories with a tenth of the files or bytes, without logs.

    The key "" holds the whole source. These totals are from one run, and are not the highest.
    """


type SourceBaseline = dict[str, SourceProfile]
"""The profile that each source is compared with, by its configured path."""


def is_nearly_emptied(previous_size: int, current_size: int) -> bool:
    """Return whether less than 5% remains, as in a dump that holds only its header."""
    return previous_size >= _MIN_COLLAPSE_BYTES and current_size * 20 < previous_size


def _is_halved(previous: int, current: int, min_loss: int) -> bool:
    return current * 2 < previous and (previous - current >= min_loss or not current)
