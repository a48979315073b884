"""Derives a job's baseline and default version from its destination, with or without state."""

import os
import platform
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from itertools import filterfalse
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.model import FrozenStruct
from autoops.tools.backups.adoption import adopt_versions
from autoops.tools.backups.assessment import ALL_SOURCES, assess_sources
from autoops.tools.backups.backends.base import BackupBackend, BackupVersion, MemberReader
from autoops.tools.backups.checksums import MARKER_FILE, format_missing_marker_error
from autoops.tools.backups.job_state import JobState
from autoops.tools.backups.profiler import NameSampler, is_log
from autoops.tools.backups.profiles import FileSample, SourceBaseline, SourceProfile
from autoops.tools.backups.records import VersionState
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import to_archive_name

_STATE_PREFERENCE = (VersionState.PARTIAL, VersionState.UNVERIFIED, VersionState.COMPLETE)


class VersionReader(Protocol):
    """The part of `BackupBackend` that a restore needs."""

    ctx: Context
    job: BackupConfig

    def list_versions(self) -> list[BackupVersion]: ...

    def find_corruption_by_stat(self, version: BackupVersion) -> str: ...

    def load_metadata(self, version: BackupVersion) -> BackupVersion: ...

    def list_files(self, version: BackupVersion) -> Iterator[tuple[str, int]]: ...

    def open_version(
        self, version: BackupVersion, selection: PathSelection, target_directory: Path | None
    ) -> AbstractContextManager[MemberReader]: ...


class ListedVersion(FrozenStruct, frozen=True):
    version: BackupVersion
    state: VersionState
    reason: str
    """Why the version is suspect or corrupt."""
    is_future: bool
    is_default: bool = False
    """`restore` uses this version unless `--version` names another."""


def list_versions(
    backend: VersionReader, job_state: JobState, host: str = ""
) -> list[ListedVersion]:
    """Return every version, oldest first, with `is_default` set on the default for a restore.

    The default is the newest version in the best state, and is never suspect or corrupt. There is
    no default if all usable versions are from other hosts, and from more than one. With `host`,
    return only the versions of that host.
    """
    versions, now = backend.list_versions(), backend.ctx.now().wall
    directory = backend.job.destination
    is_expected = job_state.is_initialized and backend.job.name != BUILTIN_JOB_NAME
    if directory and is_expected and not (versions or (directory / MARKER_FILE).exists()):
        raise HostError(format_missing_marker_error(directory))
    if host and versions:
        hosts = ", ".join(sorted({version.host for version in versions} - {""}))
        if not (versions := [v for v in versions if v.host.casefold() == host.casefold()]):
            raise HostError(f'no version of {backend.job.name} is from "{host}"; try {hosts}')
    _apply_inferred_suspicions(backend, job_state, versions)
    retained_by_id, listed_versions = {retained.id: retained for retained in job_state.versions}, []
    for version in versions:
        retained = retained_by_id.get(version.id) or version.to_retained_version()
        retained.suspicion = retained.suspicion or job_state.inferred_suspicions.get(version.id, "")
        retained.corruption = retained.corruption or backend.find_corruption_by_stat(version)
        listed_versions.append(
            ListedVersion(version, retained.state, retained.reason, retained.is_future(now))
        )
    usable_versions = [entry for entry in listed_versions if entry.state.is_usable]
    usable_versions = [
        entry for entry in usable_versions if _is_local(job_state, entry.version)
    ] or usable_versions
    if len({_is_local(job_state, e.version) or e.version.host for e in usable_versions}) != 1:
        return listed_versions

    def get_rank(entry: ListedVersion) -> tuple[object, ...]:
        # `job_state` records which run was last, even if the clock was set back since.
        is_last = entry.version.id == job_state.current_id
        is_unrecorded = _is_unrecorded_version(job_state, entry.version, now)
        state_rank = _STATE_PREFERENCE.index(entry.state)
        return state_rank, is_unrecorded, is_last, not entry.is_future, entry.version.created_at

    default_version = max(reversed(usable_versions), key=get_rank)
    return [replace(entry, is_default=entry is default_version) for entry in listed_versions]


def reconcile_job_state(backend: BackupBackend, job_state: JobState) -> list[BackupVersion]:
    """Update `job_state.versions` from the destination, and return all versions found there."""
    versions = backend.prepare(job_state)
    if any(v.origin == job_state.origin for v in versions if not v.is_assessed):
        _apply_inferred_suspicions(backend, job_state, versions)
    adopt_versions(backend.ctx, job_state, versions, backend.job.keep)
    return versions


def load_baseline(
    backend: BackupBackend, job_state: JobState, versions: list[BackupVersion]
) -> SourceBaseline:
    """Return the baseline for the next version. `job_state.baseline` is only a cache of it."""
    now = backend.ctx.now().wall
    if job_state.baseline is not None and not any(
        _is_unrecorded_version(job_state, v, now) for v in versions
    ):
        return job_state.baseline
    history = [version for version in versions if _is_local(job_state, version)] or versions
    for version in reversed(history):
        if version.is_assessed:
            try:
                baseline = backend.load_metadata(version).baseline
            except HostError:
                continue  # an older version may still be readable
        else:
            baseline = _infer_suspicions(
                backend, job_state, [v for v in history if v.host == version.host]
            )
        if version.origin != job_state.origin:
            baseline = {source: replace(p, is_inherited=True) for source, p in baseline.items()}
        if _is_local(job_state, version):
            return baseline
        return {source: _adapt_foreign_profile(profile) for source, profile in baseline.items()}
    return job_state.baseline or {}


def _adapt_foreign_profile(profile: SourceProfile) -> SourceProfile:
    """Reduce another host's profile to sizes, because that host may have other files and disks.

    A mount of the other host counts only if its directory is missing or empty on this host.
    """
    mounts = {
        path: file_count
        for path, file_count in profile.mount_file_counts.items()
        if not _has_entries(path)
    }
    return replace(
        profile, readable_file_count=0, readable_log_count=0, mount_file_counts=mounts, samples=()
    )


def _has_entries(directory: str) -> bool:
    with suppress(OSError), os.scandir(directory) as entries:
        return any(entries)
    return False


def _is_local(job_state: JobState, version: BackupVersion) -> bool:
    return version.origin == job_state.origin or version.host == platform.node()


def _is_unrecorded_version(job_state: JobState, version: BackupVersion, now: float) -> bool:
    """Return whether a run wrote `version` but did not record it, as happens after a kill."""
    current = job_state.current_version
    if version.origin != job_state.origin or version.id == job_state.current_id:
        return False
    return not current or current.created_at < version.created_at <= now


def _apply_inferred_suspicions(
    backend: VersionReader, job_state: JobState, versions: list[BackupVersion]
) -> None:
    unassessed_versions = (
        v for v in versions if not v.is_assessed and v.id not in job_state.inferred_suspicions
    )
    for host in {version.host for version in unassessed_versions}:
        _infer_suspicions(
            backend, job_state, [version for version in versions if version.host == host]
        )


def _infer_suspicions(
    backend: VersionReader, job_state: JobState, versions: list[BackupVersion]
) -> SourceBaseline:
    """Assess one host's versions from release 0.1.0 by their file lists; return their baseline."""
    baseline: SourceBaseline = {}
    retained_by_id = {retained.id: retained for retained in job_state.versions}
    # Release 0.1.0 stopped pruning at a shrink, so the oldest `keep` versions precede it.
    suspect_versions = (
        [*job_state.versions[backend.job.keep :], job_state.current_version]
        if job_state.accepted_totals and job_state.suspicion
        else []
    )
    for version in (version for version in versions if not version.is_assessed):
        suspicion, retained = "", retained_by_id.get(version.id)
        if backend.job.name != BUILTIN_JOB_NAME:
            with suppress(HostError, OSError):  # corruption is reported elsewhere
                listing = _VersionListing(backend, version)
                assessment = assess_sources(baseline, listing.profiles, listing)
                suspicion = assessment.summary
                baseline = (
                    assessment.profiles if retained and retained.accepted else assessment.baseline
                )
        if retained and retained in suspect_versions:
            suspicion = suspicion or job_state.suspicion
        suspicion = job_state.inferred_suspicions.setdefault(version.id, suspicion)
        if retained:
            retained.suspicion = suspicion
    return baseline | {
        source: replace(baseline[source], data_bytes=accepted_totals.size_bytes)
        for source, accepted_totals in job_state.accepted_totals.items()
        if source in baseline and accepted_totals.size_bytes > baseline[source].data_bytes
    }


class _VersionListing:
    """The file list of a version, as a `SourceReader` that knows no content."""

    def __init__(self, backend: VersionReader, version: BackupVersion) -> None:
        sources = {
            to_archive_name(Path(os.path.realpath(path))): str(path) for path in backend.job.sources
        }
        if (
            len(sources) == len(version.sources) == 1
        ):  # the source may be a link that has changed since
            sources = {version.sources[0]: str(backend.job.sources[0])}
        sizes = dict(backend.list_files(version))
        self._names = {
            sources.get(root, f"/{root}"): [
                n for n in sizes if f"{n}/".startswith(f"{root}/".lstrip("/"))
            ]
            for root in version.sources
        }
        self.profiles: dict[str, SourceProfile | None] = dict.fromkeys(sources.values())
        for source, names in self._names.items():
            sampler = NameSampler()
            for name in filterfalse(is_log, names):
                sampler.add_name(name)
            self.profiles[source] = SourceProfile(
                file_count=len(names),
                data_bytes=sum(sizes[name] for name in names),
                samples=tuple(map(FileSample, sampler.names)),
                sample_stride=sampler.stride,
                is_inferred=True,
            )
        if len(version.sources) > 1 and version.source_bytes is not None:
            self.profiles[ALL_SOURCES] = SourceProfile(
                data_bytes=version.source_bytes, is_inferred=True
            )

    def read_sample(self, source: str, name: str) -> FileSample | None:  # noqa: ARG002
        return None

    def get_size(self, source: str, name: str) -> int | None:  # noqa: ARG002
        return None

    def list_names(self, source: str) -> Iterable[str]:
        return self._names[source]
