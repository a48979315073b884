"""Measures a source during the scan that precedes each backup."""

import heapq
import os
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from blake3 import blake3

from autoops.host.mounts import Mount
from autoops.host.trees import open_root
from autoops.tools.backups.profiles import (
    MIN_LOSS_BYTES,
    ContentType,
    FileSample,
    SourceProfile,
    SourceTotals,
)

MAX_SAMPLE_COUNT = 64
_KEY_RANGE, _FIBONACCI_MULTIPLIER = 2**32, 2_654_435_769
_HEAD_BYTES = 4096
_LARGE_FILE_COUNT = 10
_DUMP_SUFFIXES = tuple(
    extension + compression
    for extension in (".sql", ".dump", ".dmp")
    for compression in ("", ".gz", ".bz2", ".xz", ".zst", ".gpg", ".age")
)

is_log = re.compile(r"/logs?/|[._]log($|[.-])").search
# Formats whose content is compressed, and so would otherwise be taken for encrypted.
_has_signature = re.compile(
    rb"\x1f\x8b\x08|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|\x04\x22\x4d\x18|LZIP|PK\x03\x04|7z\xbc\xaf|Rar!"
    rb"|\xff\xd8\xff|\x89PNG|GIF8|RIFF|II\*\0|MM\0\*|....ftyp|\x1a\x45\xdf\xa3|OggS|fLaC|ID3"
    rb"|\xff[\xf1\xf3\xfb]|wOF[F2]|%PDF|PGDMP|PAR1|PACK|REDIS|!<arch>|\xed\xab\xee\xdb|hsqs"
    rb"|\x78[\x01\x9c\xda]",
    re.DOTALL,
).match
_has_control_character = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]").search
_is_encoded = re.compile(rb"(?=.*[a-z])(?=.*[A-Z])(?:[\w+/=-]{60,}+\n?)++[\w+/=-]*+\n?").fullmatch


class NameSampler:
    """Selects one name in `stride`, at most `MAX_SAMPLE_COUNT` in all.

    Fibonacci hashing of the index avoids a fixed period, which would select the same name from
    each of many similar directories.
    """

    def __init__(self) -> None:
        self.name_count, self.stride = 0, 1
        self._names_by_key: dict[int, str] = {}

    @property
    def names(self) -> list[str]:
        return list(self._names_by_key.values())

    def add_name(self, name: str) -> None:
        key = self.name_count * _FIBONACCI_MULTIPLIER % _KEY_RANGE
        self.name_count += 1
        if key * self.stride < _KEY_RANGE:
            self._names_by_key[key] = name
            if len(self._names_by_key) > MAX_SAMPLE_COUNT:
                self.stride *= 2
                self._names_by_key = {
                    k: n for k, n in self._names_by_key.items() if k * self.stride < _KEY_RANGE
                }

    def estimate_readable_count(self, samples: list[FileSample]) -> int:
        readable_count = sum(sample.content_type is not ContentType.OPAQUE for sample in samples)
        return self.name_count * readable_count // len(samples) if samples else 0


class SourceProfiler:
    """Builds the profile of one source. It receives the entries in the order of the walk."""

    def __init__(self, root_name: str = "") -> None:
        """`root_name` is the archive name of the source."""
        self._prefix_length = len(root_name) + 1
        self._directory_totals = defaultdict[str, SourceTotals](SourceTotals)
        self.file_count = self._total_bytes = self._log_bytes = self._link_bytes = 0
        self._data_sampler, self._log_sampler = NameSampler(), NameSampler()
        self._largest_files = [(MIN_LOSS_BYTES, "")] * _LARGE_FILE_COUNT
        self._largest_dumps = [(0, "")] * MAX_SAMPLE_COUNT

    @property
    def totals(self) -> SourceTotals:
        return SourceTotals(self.file_count, self._total_bytes)

    def add_link(self, size: int) -> None:
        self.file_count += 1
        self._link_bytes += size or 1

    def add_file(self, name: str, size: int) -> None:
        self.file_count += 1
        self._total_bytes += size
        if "log" in name and is_log(name):
            self._log_bytes += size
            if size:
                self._log_sampler.add_name(name)
        elif size:
            if size > self._largest_files[0][0]:
                heapq.heapreplace(self._largest_files, (size, name))
            if name.endswith(_DUMP_SUFFIXES):
                heapq.heappushpop(self._largest_dumps, (size, name))
            self._data_sampler.add_name(name)
            if (index := name.find("/", self._prefix_length)) > 0:
                totals = self._directory_totals[name[:index]]
                totals.file_count += 1
                totals.size_bytes += size

    def build_profile(
        self, read: Callable[[str], FileSample | None], mount_file_counts: dict[str, int]
    ) -> SourceProfile:
        samples = list(filter(None, map(read, self._data_sampler.names)))
        log_samples = list(filter(None, map(read, self._log_sampler.names)))
        readable_log_count = self._log_sampler.estimate_readable_count(log_samples)
        data_bytes = self._total_bytes - self._log_bytes + self._link_bytes
        large_files = [pair for pair in self._largest_files if pair[0] * 10 >= data_bytes]
        data_totals = SourceTotals(self._data_sampler.name_count, data_bytes)
        large_directories = {
            name: totals
            for name, totals in self._directory_totals.items()
            if totals.file_count * 10 >= data_totals.file_count
            or totals.size_bytes * 10 >= data_bytes
        }
        return SourceProfile(
            directory_totals={"": data_totals, **large_directories},
            file_count=self.file_count,
            data_bytes=data_bytes,
            log_bytes=self._log_bytes,
            readable_file_count=self._data_sampler.estimate_readable_count(samples),
            mount_file_counts=mount_file_counts,
            large_file_sizes={
                name: size for size, name in (*large_files, *self._largest_dumps) if name
            },
            samples=tuple(samples),
            sample_stride=self._data_sampler.stride,
            readable_log_count=readable_log_count,
            opaque_log_count=(
                self._log_sampler.name_count - readable_log_count if log_samples else 0
            ),
        )


class MountFileCounter:
    """Counts the files of one source by the filesystem that holds them."""

    def __init__(self, root: Path, mount_table: Iterable[Mount]) -> None:
        # Container layers and per-session tmpfs are mounted and unmounted routinely.
        mount_points = [
            mount.path
            for mount in mount_table
            if mount.has_capacity and not (mount.in_memory and mount.path.is_relative_to("/run"))
        ]
        root_mount = max(filter(root.is_relative_to, mount_points), default=Path(root.anchor))
        self._root_mount = self._current_mount = (
            str(root_mount) if root_mount != root_mount.parent else ""
        )
        nested_prefixes = (f"{path}{os.sep}" for path in mount_points if root in path.parents)
        self._prefixes = sorted(nested_prefixes, key=len, reverse=True)
        self._file_counts: Counter[str] = Counter()
        self._counted_file_count = 0

    def enter_directory(self, path: str, file_count: int) -> None:
        """`file_count` is the number of files in the source so far."""
        if self._prefixes:
            self._add_files(file_count)
            matching_prefixes = filter(f"{path}{os.sep}".startswith, self._prefixes)
            self._current_mount = next(matching_prefixes, "")[:-1] or self._root_mount

    def get_counts(self, file_count: int) -> dict[str, int]:
        self._add_files(file_count)
        return {
            path: mount_file_count
            for path, mount_file_count in self._file_counts.items()
            if path and mount_file_count
        }

    def _add_files(self, file_count: int) -> None:
        self._file_counts[self._current_mount] += file_count - self._counted_file_count
        self._counted_file_count = file_count


def read_sample(path: Path, name: str) -> FileSample | None:
    """Return None unless `path` is a readable regular file."""
    with suppress(OSError), open_root(path.parent) as directory:
        head = directory.read(path.name, _HEAD_BYTES)
        return FileSample(name, blake3(head).hexdigest(4), classify_content(head))
    return None


def classify_content(head: bytes) -> ContentType:
    if _has_signature(head):
        return ContentType.BINARY
    if not head.strip(b"\0") or _is_encoded(head):
        return ContentType.OPAQUE
    text = head.decode(errors="replace")
    if "\ufffd" not in text[:-1] and not _has_control_character(text):  # a character may be cut off
        return ContentType.TEXT
    is_compressible = len(zlib.compress(head, 1)) < 0.9 * len(head)
    return ContentType.BINARY if is_compressible else ContentType.OPAQUE
