"""The backend that stores `.tar.zst` archives in a directory.

A version is three files: NAME-ID.tar.zst, its manifest NAME-ID.b3sum, and its description
NAME-ID.json. The archive is renamed into place last, after it was read back, and is deleted first.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from autoops import codec
from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import atomic_write, paths
from autoops.host.trees import open_root
from autoops.model import generate_id
from autoops.tools.backups.archive import sparse, tar_header
from autoops.tools.backups.archive.extractor import ArchiveExtractor
from autoops.tools.backups.archive.pending_file import PendingFile, create_pending_file
from autoops.tools.backups.archive.reader import read_archive
from autoops.tools.backups.archive.source_links import find_source_links
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.archive.writer import ArchiveWriter
from autoops.tools.backups.archive.zstd_frames import FrameCompressor
from autoops.tools.backups.assessment import SourceAssessment, assess_written_version
from autoops.tools.backups.backends.archive_dumps import ArchiveDumpWriter
from autoops.tools.backups.backends.base import (
    RESTORE_TEST_FILE_COUNT,
    BackupBackend,
    BackupVersion,
    MemberReader,
    WriteResult,
)
from autoops.tools.backups.checksums import (
    MARKER_FILE,
    CorruptBackupError,
    FileChecksum,
    format_missing_marker_error,
    stat_file,
    verify_file,
)
from autoops.tools.backups.dumps.dumper import DatabaseDumper
from autoops.tools.backups.dumps.records import DUMP_DIRECTORY
from autoops.tools.backups.job_state import JobState, RetainedVersion
from autoops.tools.backups.profiles import SourceTotals
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import BackupSources, SourceScan, to_archive_name
from autoops.units import Size

ARCHIVE_SUFFIX, MANIFEST_SUFFIX, DESCRIPTION_SUFFIX = ".tar.zst", ".b3sum", ".json"
_MIN_FREE_BYTES = 256_000_000
"""The space to leave free on the destination, or 2% of the disk if that is less."""


class ArchiveBackend(BackupBackend):
    def __init__(self, ctx: Context, job: BackupConfig) -> None:
        super().__init__(ctx, job)
        assert job.destination
        self.directory = job.destination

    def check_available(self, state: JobState) -> None:
        if self.job.name == BUILTIN_JOB_NAME:
            return
        if not self.directory.is_dir():
            raise HostError(
                f"the destination {self.directory} is not a directory; mount or create it"
            )
        if state.is_initialized and not (self.directory / MARKER_FILE).exists():
            raise HostError(format_missing_marker_error(self.directory))

    def prepare(self, state: JobState) -> list[BackupVersion]:
        if self.job.name == BUILTIN_JOB_NAME:
            paths.create_private_directory(self.directory)
        if not (self.directory / MARKER_FILE).exists():
            atomic_write.write(
                self.directory / MARKER_FILE, "autoops backs up here while this file exists.\n"
            )
        for partial_file in self.directory.glob(f".{state.origin}.*{atomic_write.PARTIAL_SUFFIX}"):
            partial_file.unlink()
        state.versions = [
            retained
            for retained in state.versions
            if retained.id == state.current_id
            or self._get_path(retained.id, ARCHIVE_SUFFIX).exists()
        ]
        known_ids = {retained.id for retained in state.versions}
        for version in self._read_descriptions():
            if version.origin == state.origin and version.id not in known_ids:
                if self._get_path(version.id, ARCHIVE_SUFFIX).exists():
                    state.versions.append(self._build_retained_version(version))
                else:
                    self._delete_version_files(version.id)
        return self.list_versions()

    def find_corruption(self, state: JobState, *, reread: bool = True) -> list[str]:
        """Verify the current version, any with changed file times, and the least recently read."""
        intact_versions = [retained for retained in state.versions if not retained.corruption]
        older_versions = [
            retained for retained in intact_versions if retained.id != state.current_id
        ]
        due_versions = (
            state.current_version,
            min(older_versions, key=lambda retained: retained.last_verified_run, default=None),
        )
        corruptions = []
        for retained in intact_versions:
            try:
                is_modified = any(
                    stat_file(self.directory, checksum) != checksum.times
                    for checksum in retained.checksums
                )
                if is_modified or (reread and retained in due_versions):
                    retained.checksums = tuple(map(self._verify_file, retained.checksums))
                    retained.last_verified_run = state.run_count
            except CorruptBackupError as error:
                retained.corruption = str(error)
                corruptions.append(retained.corruption)
        return corruptions

    def find_corruption_by_stat(self, version: BackupVersion) -> str:
        try:
            for checksum in version.checksums:
                stat_file(self.directory, checksum)
        except CorruptBackupError as error:
            return str(error)
        return ""

    def create_version(
        self,
        state: JobState,
        sources: BackupSources,
        scan: SourceScan,
        dumper: DatabaseDumper,
        get_assessment: Callable[[], SourceAssessment],
        work_directory: Path,
    ) -> WriteResult:
        self._check_free_space(_estimate_archive_bytes(state, scan))
        created_at, task = self.ctx.now().wall, f"Backing up {self.job.name}"
        version_id = f"{datetime.fromtimestamp(created_at, UTC):%Y%m%dT%H%M%SZ}-{generate_id()[:6]}"
        progress = partial(self.ctx.listener.on_progress, task, total=scan.totals.size_bytes)
        links = find_source_links(sources)
        with (
            self._create_pending_file(state, ARCHIVE_SUFFIX) as archive,
            self._create_pending_file(state, MANIFEST_SUFFIX) as manifest,
            self._create_pending_file(state, DESCRIPTION_SUFFIX) as description,
        ):
            with FrameCompressor(archive.write, self._check_free_space) as compressor:
                dumper.write_dumps(
                    ArchiveDumpWriter(archive, manifest, compressor, created_at).write_dump
                )
                dumper.require_data(scan.totals.file_count)
                writer = ArchiveWriter(
                    sources,
                    compressor.write,
                    manifest.write,
                    progress,
                    work_directory,
                    self.job.timeout,
                )
                writer.write_sources(links)
                compressor.flush()
            assessment, saved_totals = get_assessment(), writer.saved_totals + dumper.totals
            for failure in dumper.failures:
                writer.skipped_files.add(failure)
            if writer.skipped_files.total_count and not saved_totals.file_count:
                raise HostError(f"no source file could be read: {writer.skipped_files}")
            self.ctx.listener.on_progress(f"Verifying {self.job.name}")
            file_checksums = (
                archive.finalize(self._get_path(version_id, ARCHIVE_SUFFIX).name),
                manifest.finalize(self._get_path(version_id, MANIFEST_SUFFIX).name),
            )
            version = BackupVersion(
                version_id,
                created_at,
                state.host,
                state.origin,
                sources=(
                    *map(to_archive_name, sources.roots.values()),
                    *([DUMP_DIRECTORY] if dumper.records else []),
                ),
                complete=not writer.skipped_files.total_count,
                file_count=saved_totals.file_count,
                source_bytes=saved_totals.size_bytes,
                skipped=tuple(writer.skipped_files.messages),
                fingerprint=scan.fingerprint,
                checksums=file_checksums,
                is_assessed=True,
                suspicion=assess_written_version(assessment, scan.totals, writer.saved_totals),
                baseline=assessment.baseline,
                links=links,
                dumps=tuple(dumper.records),
            )
            description.write(codec.encode(version, indent=2).encode())
            description.finalize(self._get_path(version_id, DESCRIPTION_SUFFIX).name)
            pending_files = {
                DESCRIPTION_SUFFIX: description,
                MANIFEST_SUFFIX: manifest,
                ARCHIVE_SUFFIX: archive,
            }
            for suffix, pending_file in pending_files.items():
                os.replace(pending_file.path, self._get_path(version_id, suffix))
            atomic_write.sync_directory(self.directory)
        retained = self._build_retained_version(version)
        retained.checksums = tuple(
            replace(checksum, times=stat_file(self.directory, checksum))
            for checksum in retained.checksums
        )
        retained.last_verified_run = state.run_count
        return WriteResult(
            retained,
            saved_totals,
            sum(checksum.size for checksum in retained.checksums),
            writer.skipped_files,
        )

    def delete_versions(self, versions: list[RetainedVersion]) -> None:
        for retained in versions:
            self._delete_version_files(retained.id)

    def list_versions(self) -> list[BackupVersion]:
        if self.job.name == BUILTIN_JOB_NAME and not self.directory.exists():
            return []
        return [
            version
            for version in self._read_descriptions()
            if self._get_path(version.id, ARCHIVE_SUFFIX).exists()
        ]

    def list_files(self, version: BackupVersion) -> Iterator[tuple[str, int]]:
        """Yield estimated sizes, because a manifest has none.

        The total size is divided among the files that are not empty. With several sources that
        would be a guess, so each such file counts as one byte.
        """
        lines = self._get_path(version.id, MANIFEST_SUFFIX).read_bytes().split(b"\n")[:-1]
        entries = [line.removeprefix(b"\\").partition(b"  ")[::2] for line in lines]
        empty_digest = blake3().hexdigest().encode()
        total_bytes = (version.source_bytes or 0) if len(version.sources) == 1 else 0
        size = max(1, total_bytes // max(1, sum(digest != empty_digest for digest, _ in entries)))
        for digest, name in entries:
            yield name.decode(errors="surrogateescape"), 0 if digest == empty_digest else size

    def open_version(
        self,
        version: BackupVersion,
        selection: PathSelection,  # noqa: ARG002
        target_directory: Path | None,  # noqa: ARG002
    ) -> AbstractContextManager[MemberReader]:
        return nullcontext(lambda *_, **__: self._read_members(version, "Restoring"))

    def read_dumps(
        self, version: BackupVersion
    ) -> Iterator[tuple[TarMember, sparse.MemberContent]]:
        members = self._read_members(version, "Testing the restore of")
        # The dumps are the first files of an archive.
        yield from islice((m for m in members if m[0].type == tar_header.FILE), len(version.dumps))

    def verify_restore(
        self, version: BackupVersion, directory: Path, max_bytes: int
    ) -> tuple[SourceTotals, SourceTotals]:
        """Decompress and verify every file, and write an evenly distributed sample."""
        stride, verified = 1 + (version.file_count or 0) // RESTORE_TEST_FILE_COUNT, SourceTotals()
        with (
            open_root(directory) as root,
            closing(ArchiveExtractor(root, PathSelection(("",)))) as extractor,
        ):
            for member, content in self._read_members(version, "Testing the restore of"):
                if member.type != tar_header.FILE:
                    continue
                if (
                    verified.file_count % stride == 0
                    and extractor.extracted.size_bytes + member.size <= max_bytes
                ):
                    extractor.extract_member(member, content)
                for _ in content:
                    pass
                verified.file_count += 1
                verified.size_bytes += member.size
        if extractor.failures.total_count:
            raise (CorruptBackupError if extractor.has_corruption else HostError)(
                str(extractor.failures)
            )
        return extractor.extracted, verified

    def _read_members(
        self, version: BackupVersion, task: str
    ) -> Iterator[tuple[TarMember, sparse.MemberContent]]:
        task, read_bytes = f"{task} {self.job.name}", 0
        with (
            open(self._get_path(version.id, ARCHIVE_SUFFIX), "rb") as archive,
            open(self._get_path(version.id, MANIFEST_SUFFIX), "rb") as manifest,
        ):
            for member, content in read_archive(archive, manifest):
                self.ctx.listener.on_progress(task, read_bytes, version.source_bytes)
                if version.is_assessed or member.size < sparse.MIN_HOLE_BYTES:
                    yield member, content
                else:  # release 0.1.0 stored holes as zeros
                    yield replace(member, sparse=True), sparse.detect_holes(content)
                read_bytes += member.size

    def _get_path(self, version_id: str, suffix: str) -> Path:
        return self.directory / f"{self.job.name}-{version_id}{suffix}"

    def _read_descriptions(self) -> list[BackupVersion]:
        pattern = re.compile(rf"{re.escape(self.job.name)}-(\d{{8}}T\d{{6}}Z-[0-9a-f]+)\.json")
        versions = []
        for match in filter(None, map(pattern.fullmatch, os.listdir(self.directory))):
            # A file that is unreadable (another user's) or corrupt is ignored, and never deleted.
            with suppress(PermissionError, FileNotFoundError, ValueError, msgspec.MsgspecError):
                version = codec.decode((self.directory / match[0]).read_bytes(), BackupVersion)
                versions.append(replace(version, id=match[1]))
        return sorted(versions, key=lambda version: version.created_at)

    def _build_retained_version(self, version: BackupVersion) -> RetainedVersion:
        content = (path := self._get_path(version.id, DESCRIPTION_SUFFIX)).read_bytes()
        file_checksums = (
            *version.checksums,
            FileChecksum(path.name, len(content), blake3(content).hexdigest()),
        )
        return replace(version.to_retained_version(), checksums=file_checksums)

    def _delete_version_files(self, version_id: str) -> None:
        for suffix in (ARCHIVE_SUFFIX, MANIFEST_SUFFIX, DESCRIPTION_SUFFIX):
            self._get_path(version_id, suffix).unlink(missing_ok=True)

    def _create_pending_file(
        self, state: JobState, suffix: str
    ) -> AbstractContextManager[PendingFile]:
        """The name contains `state.origin`, so that `prepare` deletes no other job's files."""
        name = f".{state.origin}.{suffix.split('.')[1]}{atomic_write.PARTIAL_SUFFIX}"
        return create_pending_file(self.directory / name)

    def _verify_file(self, checksum: FileChecksum) -> FileChecksum:
        progress = partial(
            self.ctx.listener.on_progress, f"Verifying {self.job.name}", total=checksum.size
        )
        return verify_file(self.directory, checksum, progress)

    def _check_free_space(self, required_bytes: int = 0) -> None:
        total_bytes, _, free_bytes = shutil.disk_usage(self.directory)
        if total_bytes and free_bytes < required_bytes + min(_MIN_FREE_BYTES, total_bytes // 50):
            detail = f"needs about {Size(required_bytes)}" if required_bytes else "does not fit"
            raise HostError(
                f"{self.directory} has {Size(free_bytes)} free and the backup {detail};"
                " free some space, or exclude more files"
            )


def _estimate_archive_bytes(state: JobState, scan: SourceScan) -> int:
    """Return the size of the last archive, reduced if the sources shrank.

    Growth is ignored, because it is unknown how well new data compresses.
    """
    previous_bytes = sum(totals.size_bytes for totals in state.latest_totals.values())
    if not state.current_version or not previous_bytes:
        return 0
    if state.current_version.totals:  # this includes the dumps, whose next size is unknown
        previous_bytes = max(previous_bytes, state.current_version.totals.size_bytes)
    return int(
        state.current_version.checksums[0].size * min(1.0, scan.totals.size_bytes / previous_bytes)
    )
