"""Decides whether a version is suspect, which means that its sources have probably lost data.

Every version of every backend is assessed here. A suspect version is still written, but it is never
the default for a restore and never counts towards `keep`.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from autoops.tools.backups.profiles import (
    MIN_LOSS_BYTES,
    MIN_LOSS_FILE_COUNT,
    ContentType,
    FileSample,
    SourceBaseline,
    SourceProfile,
    SourceTotals,
    is_nearly_emptied,
)
from autoops.units import Size, format_count

SHRANK_KIND, REPLACED_KIND, MOUNT_MISSING_KIND = (
    "backup_shrank",
    "backup_replaced",
    "backup_mount_missing",
)
ALL_SOURCES = "the total of the sources"
"""A stored baseline key for archives from release 0.1.0, which record only a total size."""
_SOURCE_MISSING_KIND = "backup_partial"
_MIN_SAMPLE_COUNT = 10
"""Fewer files than this are often all rewritten between two backups."""
_MIN_ENCRYPTED_BYTES = 4_000
_MAX_ACCEPTED_REPLACEMENTS = 2
"""After this many acceptances, the replacement of most files is routine for a source."""
_VARIABLE_PART_PATTERN = re.compile(
    r"""(?:
        (?<![^._-])[0-9A-Za-z]{16,}                 # a session id or cache key
      | ^tmp\w{6,}                                  # a name from mkstemp
      | (?=[a-f-]*\d)[0-9a-f-]{6,}                  # a hexadecimal hash, UUID or date
      | (?<=[._-])(?=\w*(?:\d|[a-z][A-Z]))\w{8,}    # a bundler's hash
      | \d+
    )+""",
    re.VERBOSE,
)
_is_transient_directory = re.compile(
    r"(?i)(?:^|[^a-z])(?:cache|te?mp|spool|queue|session|trash|incoming|outgoing|build|dist"
    r"|target|node_module|venv)s?(?:$|[^a-z])"
).search


class Suspicion(NamedTuple):
    kind: str
    """The `Finding.kind` under which the check reports this."""
    summary: str


class SourceAssessment(NamedTuple):
    kind: str
    summary: str
    """Empty if the version is not suspect."""
    baseline: SourceBaseline
    """The baseline for the next version. A suspect source retains its previous profile."""
    profiles: SourceBaseline
    """The new baseline if the operator accepts the version."""


class SourceReader(Protocol):
    """Access to the sources in the state that is being assessed. Names are archive names."""

    def read_sample(self, source: str, name: str) -> FileSample | None: ...

    def get_size(self, source: str, name: str) -> int | None: ...

    def list_names(self, source: str) -> Iterable[str]: ...


def assess_sources(
    baseline: SourceBaseline, profiles: Mapping[str, SourceProfile | None], reader: SourceReader
) -> SourceAssessment:
    """Compare each source with its baseline. `profiles` holds None for a missing source."""
    suspicions: list[Suspicion] = []
    next_baseline, acceptable_profiles = {}, {}
    is_empty = not any(p.data_bytes or p.log_bytes for p in profiles.values() if p)
    if is_total_implied := ALL_SOURCES in baseline and ALL_SOURCES not in profiles:
        size = sum(p.data_bytes + p.log_bytes for p in profiles.values() if p)
        profiles = {**profiles, ALL_SOURCES: SourceProfile(data_bytes=size, is_inferred=True)}
    for source, current in profiles.items():
        previous = baseline.get(source)
        suspicion = (
            next(_find_suspicions(source, previous, current, reader), None) if previous else None
        )
        if is_empty and not previous:
            suspicion = Suspicion(SHRANK_KIND, f"{source} holds no data")
        if current:
            replacement_count = previous.accepted_replacement_count if previous else 0
            replacement_count += bool(suspicion and suspicion.kind == REPLACED_KIND)
            acceptable_profiles[source] = replace(
                current, accepted_replacement_count=replacement_count
            )
        if suspicion:
            suspicions.append(suspicion)
        if next_profile := _merge_profiles(
            previous, None if suspicion else acceptable_profiles.get(source)
        ):
            next_baseline[source] = next_profile
    if is_total_implied:  # once a version is good, each source has its own measurement
        del acceptable_profiles[ALL_SOURCES]
        if not suspicions:
            del next_baseline[ALL_SOURCES]
    summary = "; ".join(suspicion.summary for suspicion in suspicions)
    return SourceAssessment(
        suspicions[0].kind if suspicions else "", summary, next_baseline, acceptable_profiles
    )


def assess_written_version(
    assessment: SourceAssessment, scanned_totals: SourceTotals, saved_totals: SourceTotals
) -> str:
    """Return why a written version is suspect, or "". Sources may shrink after the scan."""
    if assessment.summary or not scanned_totals.has_shrunk_to(saved_totals):
        return assessment.summary
    return f"the sources shrank from {scanned_totals} to {saved_totals} during the backup"


def _merge_profiles(
    previous: SourceProfile | None, current: SourceProfile | None
) -> SourceProfile | None:
    """Return `current` with the highest counts of both profiles, so that a slow decline adds up."""
    if not previous or not current or previous.is_inferred != current.is_inferred:
        return current or previous
    return replace(
        current,
        file_count=max(previous.file_count, current.file_count),
        data_bytes=max(previous.data_bytes, current.data_bytes),
        readable_file_count=max(previous.readable_file_count, current.readable_file_count),
    )


def _find_suspicions(
    source: str, previous: SourceProfile, current: SourceProfile | None, reader: SourceReader
) -> Iterator[Suspicion]:
    """Yield the reasons to suspect a loss of data in `source`, the most specific first."""
    if not current:
        if previous.file_count:
            yield Suspicion(
                _SOURCE_MISSING_KIND,
                f"{source}, which held {format_count(previous.file_count, 'file')}, is missing",
            )
        return
    for mount, file_count in previous.mount_file_counts.items():
        if mount not in current.mount_file_counts:
            yield Suspicion(
                MOUNT_MISSING_KIND,
                f"the mount {mount}, which held {format_count(file_count, 'file')},"
                " is missing or empty",
            )
    log_bytes = current.log_bytes if previous.is_inferred else 0
    peak_totals = SourceTotals(previous.file_count, previous.data_bytes)
    current_totals = SourceTotals(current.file_count, current.data_bytes + current.log_bytes)
    if peak_totals.has_shrunk_to(
        SourceTotals(current.file_count, current.data_bytes + log_bytes)
    ) or (previous.log_bytes and not current_totals.size_bytes):
        peak_totals.size_bytes += previous.log_bytes
        yield Suspicion(SHRANK_KIND, f"{source} shrank from {peak_totals} to {current_totals}")
    elif previous.is_inherited and (current.data_bytes + log_bytes) * 2 < previous.data_bytes:
        yield Suspicion(SHRANK_KIND, f"{source} shrank from {peak_totals} to {current_totals}")
    for name, previous_size in previous.large_file_sizes.items():
        if (size := reader.get_size(source, name)) is not None and is_nearly_emptied(
            previous_size, size
        ):
            yield Suspicion(
                SHRANK_KIND, f"/{name} shrank from {Size(previous_size)} to {Size(size)}"
            )
    if _is_encrypted(previous, current) or _are_logs_encrypted(previous, current):
        yield Suspicion(
            REPLACED_KIND, f"most readable files of {source} now look encrypted or wiped"
        )
    if previous.accepted_replacement_count < _MAX_ACCEPTED_REPLACEMENTS and (
        _is_replaced_by_opaque_files(previous, current) or _is_replaced(source, previous, reader)
    ):
        yield Suspicion(REPLACED_KIND, f"most files of {source} were replaced by unrelated ones")
    for name, totals in _find_lost_directories(source, previous, current, reader).items():
        yield Suspicion(SHRANK_KIND, f"/{name}, which held {totals}, is missing, empty or excluded")


def _find_lost_directories(
    source: str, previous: SourceProfile, current: SourceProfile, reader: SourceReader
) -> dict[str, SourceTotals]:
    """Return the large top-level directories that are gone, and were not moved or rotated."""
    old_totals, new_totals = previous.directory_totals.get(""), current.directory_totals.get("")
    if not (old_totals and new_totals and previous.samples):  # another host's has no samples
        return {}
    lost_count = old_totals.file_count - new_totals.file_count
    lost_bytes = old_totals.size_bytes - new_totals.size_bytes
    candidates = {
        name: totals
        for name, totals in previous.directory_totals.items()
        if name not in current.directory_totals
        and not _is_transient_directory(name.rpartition("/")[2])
        and (totals.file_count >= MIN_LOSS_FILE_COUNT or totals.size_bytes >= MIN_LOSS_BYTES)
        and (lost_count * 2 >= totals.file_count or lost_bytes * 2 >= totals.size_bytes)
    }
    if not candidates:
        return {}
    depth = next(iter(candidates)).count("/")
    paths = (name.split("/") for name in reader.list_names(source))
    present_names = {parts[depth] for parts in paths if len(parts) > depth + 1}
    present_series = set(map(_normalize_name, present_names))
    return {
        name: totals
        for name, totals in candidates.items()
        if _normalize_name(name) not in present_series
    }


def _is_encrypted(previous: SourceProfile, current: SourceProfile) -> bool:
    lost_count = previous.readable_file_count - current.readable_file_count
    opaque_count = sum(sample.content_type is ContentType.OPAQUE for sample in current.samples)
    return (
        lost_count * 2 > previous.readable_file_count
        and opaque_count * 3 > len(current.samples)
        and lost_count * 4 > current.file_count  # a smaller difference may be sampling error
        and (lost_count >= MIN_LOSS_FILE_COUNT or previous.data_bytes >= _MIN_ENCRYPTED_BYTES)
    )


def _are_logs_encrypted(previous: SourceProfile, current: SourceProfile) -> bool:
    """Return whether opaque files have replaced most logs. Rotation only removes readable logs."""

    def count_opaque(profile: SourceProfile) -> int:
        samples = [s for s in profile.samples if s.content_type is ContentType.OPAQUE]
        return profile.opaque_log_count + len(samples) * profile.sample_stride

    lost_count = previous.readable_log_count - current.readable_log_count
    changed_count = min(lost_count, count_opaque(current) - count_opaque(previous))
    return changed_count >= MIN_LOSS_FILE_COUNT and changed_count * 2 > current.file_count


def _is_replaced(source: str, previous: SourceProfile, reader: SourceReader) -> bool:
    """Return whether over half of the sampled files have no successor of the same name and type."""
    sample_count = len(previous.samples)
    if sample_count < _MIN_SAMPLE_COUNT:
        return False
    replaced_count, missing_counts = 0, Counter[str]()
    for old_sample in previous.samples:
        if not (new_sample := reader.read_sample(source, old_sample.name)):
            missing_counts[_normalize_name(old_sample.name)] += 1
        elif old_sample.content_type and new_sample.digest != old_sample.digest:
            is_opaque = new_sample.content_type is ContentType.OPAQUE
            replaced_count += is_opaque or new_sample.content_type is not old_sample.content_type
    if (replaced_count + missing_counts.total()) * 2 <= sample_count:
        return False
    present_counts = Counter(
        filter(missing_counts.__contains__, map(_normalize_name, reader.list_names(source)))
    )
    sampled_counts = Counter(_normalize_name(sample.name) for sample in previous.samples)
    for pattern, file_count in present_counts.items():
        # A few remaining files do not replace a whole series, but a small sample gives no count.
        is_countable = sampled_counts[pattern] >= MIN_LOSS_FILE_COUNT
        deficit = (
            sampled_counts[pattern] - file_count // previous.sample_stride if is_countable else 0
        )
        missing_counts[pattern] = min(missing_counts[pattern], max(0, deficit))
    return (replaced_count + missing_counts.total()) * 2 > sample_count


def _is_replaced_by_opaque_files(previous: SourceProfile, current: SourceProfile) -> bool:
    """Return whether opaque files with a new extension replaced most files of a small source."""
    if not 0 < len(previous.samples) < _MIN_SAMPLE_COUNT or current.sample_stride > 1:
        return False
    names = {_normalize_name(sample.name) for sample in current.samples}
    extensions = {_get_extension(sample.name) for sample in previous.samples}
    lost_count = sum(_normalize_name(sample.name) not in names for sample in previous.samples)
    new_count = sum(
        sample.content_type is ContentType.OPAQUE and _get_extension(sample.name) not in extensions
        for sample in current.samples
    )
    return min(lost_count, new_count) * 2 > len(previous.samples)


def _get_extension(name: str) -> str:
    return PurePosixPath(_normalize_name(name)).suffix


def _normalize_name(name: str) -> str:
    """Return the base name without the dates, counters and hashes that routinely change in it."""
    return _VARIABLE_PART_PATTERN.sub("#", name.rpartition("/")[2])
