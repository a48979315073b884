"""The backend for a restic repository, which may also hold snapshots of other clients.

autoops stores what it knows about a snapshot in tags. The result tag is added last, after `restic
check`, so a snapshot stays unverified if its run was killed or could not get the lock.
"""

import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from msgspec.structs import replace

from autoops import codec
from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.errors import HostError
from autoops.host import access, paths
from autoops.model import generate_id
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.sparse import MemberContent
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.assessment import SourceAssessment, assess_written_version
from autoops.tools.backups.backends.base import (
    RESTORE_TEST_FILE_COUNT,
    BackupBackend,
    BackupVersion,
    MemberReader,
    WriteResult,
)
from autoops.tools.backups.backends.restic_client import (
    RepositoryLockedError,
    ResticClient,
    escape_pattern,
)
from autoops.tools.backups.backends.restic_dumps import DUMP_SET_TAG_PREFIX, ResticDumps
from autoops.tools.backups.backends.restic_reader import SnapshotReader
from autoops.tools.backups.backends.restic_reserve import allocate_reserve, release_reserve
from autoops.tools.backups.backends.restic_writer import (
    CONFIG_FILE,
    METADATA_DIRECTORY,
    METADATA_FILE,
    SnapshotMetadata,
    SnapshotWriter,
)
from autoops.tools.backups.dumps.dumper import DatabaseDumper
from autoops.tools.backups.dumps.records import DUMP_DIRECTORY
from autoops.tools.backups.job_state import JobState, RetainedVersion
from autoops.tools.backups.profiles import SourceTotals
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import BackupSources, SourceScan, to_archive_name
from autoops.tools.backups.work_directory import get_work_root, remove_tree
from autoops.units import Timestamp

JOB_TAG_PREFIX = "autoops-job:"
_ORIGIN_TAG_PREFIX, _SIZE_TAG_PREFIX, _SUSPICION_TAG_PREFIX, _RESULT_TAG_PREFIX = (
    f"autoops-{key}:" for key in ("origin", "size", "doubt", "result")
)
_DISK_FULL_PATTERN = re.compile("no space left|not enough space|quota exceeded")
_READ_DATA_SUBSET = "1G"
_MAX_SUSPICION_LENGTH = 300
_MAX_DUMPED_CHUNKS = 256


class ResticBackend(BackupBackend):
    def __init__(self, ctx: Context, job: BackupConfig) -> None:
        super().__init__(ctx, job)
        self._job_tag = JOB_TAG_PREFIX + job.name
        self.directory = job.get_local_directory(ctx.home.config_dir)
        self._client = ResticClient(ctx, job)
        self._dumps = ResticDumps(self._client, job.name)
        self._read_metadata = cache(self._download_metadata)

    def check_available(self, state: JobState) -> None:
        self._client.build_environment()
        if self.directory and not self.directory.is_dir():
            raise HostError(
                f"the repository {self.directory} is not a directory; mount or create it"
            )
        if self.directory and state.is_initialized and not (self.directory / "config").exists():
            raise HostError(
                f"{self.directory} no longer holds a repository, so its disk is probably not"
                " mounted; mount it or, if it is a new disk, run restic init there"
            )

    def prepare(self, state: JobState) -> list[BackupVersion]:
        if not state.is_initialized and not (
            self.directory and (self.directory / "config").exists()
        ):
            result = self._client.run("cat", "config", "--no-lock", allowed_exit_codes=(1, 10))
            if "Is there a repository" in result.stderr:
                self._client.run("init")
        retained_by_id = {retained.id: retained for retained in state.versions}
        versions = self.list_versions()
        state.versions = [
            retained_by_id.get(v.id) or v.to_retained_version()
            for v in versions
            if v.origin == state.origin
        ]
        return versions

    def create_version(
        self,
        state: JobState,
        sources: BackupSources,
        scan: SourceScan,
        dumper: DatabaseDumper,
        get_assessment: Callable[[], SourceAssessment],
        work_directory: Path,
    ) -> WriteResult:
        self.ctx.listener.on_progress(f"Backing up {self.job.name} with restic")
        created_at = self.ctx.now().wall
        origin_tag, dump_set_tag = (
            _ORIGIN_TAG_PREFIX + state.origin,
            DUMP_SET_TAG_PREFIX + generate_id(),
        )
        writer = SnapshotWriter(self._client, sources, work_directory, self.job.timeout)
        if self.directory:
            allocate_reserve(self.directory)
        try:
            if dumper.urls:
                self._write_dumps(dumper, origin_tag, dump_set_tag)
            dumper.require_data(scan.totals.file_count)
            assessment, totals = get_assessment(), scan.totals + dumper.totals
            tags = [
                self._job_tag,
                origin_tag,
                f"{_SIZE_TAG_PREFIX}{totals.file_count}/{totals.size_bytes}",
                *_build_suspicion_tags(assessment.summary),
                *([dump_set_tag] if dumper.records else []),
            ]
            snapshot_id, saved_totals, added_bytes = writer.write(
                assessment.baseline, tuple(dumper.records), tags
            )
        except HostError as error:
            # Delete what this run wrote, because it would block every later run.
            if _DISK_FULL_PATTERN.search(str(error)):
                with suppress(HostError), self._use_reserve():
                    self._client.run("prune", "--max-repack-size=0")
            raise
        for failure in dumper.failures:
            writer.skipped_files.add(failure)
        # restic counts no links, so only the scan tells how many entries there are.
        saved_with_links = SourceTotals(
            saved_totals.file_count + scan.link_count, saved_totals.size_bytes
        )
        suspicion = assess_written_version(assessment, scan.totals, saved_with_links)
        retained = RetainedVersion(
            snapshot_id[:8],
            created_at,
            not writer.skipped_files.total_count,
            suspicion=suspicion,
            totals=totals,
        )
        self.ctx.listener.on_progress(f"Verifying {self.job.name} with restic")
        lock_error = ""
        try:
            self._client.run("check", f"--read-data-subset={_READ_DATA_SUBSET}")
            retained.id = self._record_result(retained)
        except RepositoryLockedError as error:
            retained.verified, lock_error = False, str(error)
        except HostError as error:
            retained.corruption = str(error)
        return WriteResult(
            retained,
            saved_totals + dumper.totals,
            added_bytes + self._dumps.added_bytes,
            writer.skipped_files,
            lock_error,
        )

    def delete_versions(self, versions: list[RetainedVersion]) -> None:
        snapshot_ids = [retained.id for retained in versions]
        dump_set_tags = [
            DUMP_SET_TAG_PREFIX + v.dump_set
            for v in self.list_versions()
            if v.dump_set and v.id in snapshot_ids
        ]
        self._delete_snapshots([*snapshot_ids, *self._dumps.list_snapshot_ids(dump_set_tags)])

    def list_versions(self) -> list[BackupVersion]:
        return sorted(
            map(parse_snapshot, self._list_snapshots()), key=lambda version: version.created_at
        )

    def load_metadata(self, version: BackupVersion) -> BackupVersion:
        metadata = self._read_metadata(version.id, version.metadata_directory)
        return replace(
            version, baseline=metadata.baseline, links=metadata.links, dumps=metadata.dumps
        )

    def list_files(self, version: BackupVersion) -> Iterator[tuple[str, int]]:
        members = self._client.list_members(version.id)
        return ((member.path, member.size) for member in members if member.type == tar_header.FILE)

    @contextmanager
    def open_version(
        self, version: BackupVersion, selection: PathSelection, target_directory: Path | None
    ) -> Iterator[MemberReader]:
        metadata = self._read_metadata(version.id, version.metadata_directory)
        reader = SnapshotReader(self._client, version, metadata, selection)
        selected_dumps = [record for record in metadata.dumps if selection.includes(record.path)]
        read_dumps = partial(self._dumps.read_members, version, selected_dumps)
        if not target_directory:
            yield lambda *_, **__: chain(
                read_dumps(), ((member, iter(())) for member in reader.list_members())
            )
            return
        paths.create_private_directory(get_work_root(self.ctx))
        parent = self._find_staging_parent(target_directory, selection)
        parent, streamed_members = reader.plan_staging(parent, get_work_root(self.ctx))
        staging_directory = parent / f".autoops-restore-{generate_id()}"
        paths.create_private_directory(staging_directory)
        try:
            self.ctx.listener.on_progress(f"Restoring {self.job.name} with restic")
            reader.restore_to_staging(staging_directory, streamed_members)
            yield lambda failures, *, consume: chain(
                reader.read_members(staging_directory, failures, consume=consume), read_dumps()
            )
        finally:
            remove_tree(staging_directory)

    def read_dumps(self, version: BackupVersion) -> Iterator[tuple[TarMember, MemberContent]]:
        members = self._dumps.read_members(version, list(version.dumps))
        return (pair for pair in members if pair[0].type == tar_header.FILE)

    def verify_restore(
        self, version: BackupVersion, directory: Path, max_bytes: int
    ) -> tuple[SourceTotals, SourceTotals]:
        """Restore a sample, and stream the largest file that exceeds `max_bytes`."""
        self.ctx.listener.on_progress(f"Testing the restore of {self.job.name} with restic")
        include_options: list[str] = []
        written_totals, largest_file = SourceTotals(), ("", 0)
        stride = 1 + (version.file_count or 0) * 5 // RESTORE_TEST_FILE_COUNT
        own_files = [f"{version.metadata_directory}/{n}" for n in (METADATA_FILE, CONFIG_FILE)]
        # JSON corrupts a name that is not UTF-8, and the length of a command line is limited.
        files = (
            (name, size)
            for name, size in self.list_files(version)
            if size and "\ufffd" not in name and name not in own_files
        )
        for index, (name, size) in enumerate(files):
            if written_totals.size_bytes + size > max_bytes:
                largest_file = max(largest_file, (name, size), key=lambda file: file[1])
            elif (
                index % stride == 0
                and len(name) < 250
                and len(include_options) < RESTORE_TEST_FILE_COUNT // 5
            ):
                include_options.append(f"--include=/{escape_pattern(name)}")
                written_totals = SourceTotals(
                    written_totals.file_count + 1, written_totals.size_bytes + size
                )
        if include_options:
            self._client.run(
                "restore",
                version.id,
                "--verify",
                "--no-lock",
                f"--target={directory}",
                *include_options,
            )
        name, size = largest_file
        if name and (dumped_bytes := sum(map(len, self._client.dump(version.id, name)))) != size:
            raise HostError(f"restic returned {dumped_bytes:,} bytes of /{name}, expected {size:,}")
        # If no file can be selected by name, read the sources as tar streams.
        if not name and not include_options and not version.dumps:
            chunks = (
                c for source in version.sources for c in self._client.dump(version.id, source)
            )
            size = sum(map(len, islice(chunks, _MAX_DUMPED_CHUNKS)))
        verified_totals = written_totals + SourceTotals(int(size > 0), size)
        for member, content in self.read_dumps(version):
            deque(content, maxlen=0)
            verified_totals += SourceTotals(1, member.size)
        return written_totals, verified_totals

    def _write_dumps(self, dumper: DatabaseDumper, origin_tag: str, dump_set_tag: str) -> None:
        """Write the dumps, and delete the snapshots of those that failed now or in a killed run."""
        if orphan_ids := self._dumps.list_orphan_ids(origin_tag, self.list_versions()):
            with suppress(RepositoryLockedError):  # the next run deletes them
                self._delete_snapshots(orphan_ids)
        dumper.write_dumps(partial(self._dumps.write_dump, [origin_tag, dump_set_tag]))
        if dumper.failures or dumper.warnings:
            with suppress(HostError):
                if failed_ids := self._dumps.list_snapshot_ids([dump_set_tag], dumper.records):
                    self._delete_snapshots(failed_ids)

    def _delete_snapshots(self, snapshot_ids: list[str]) -> None:
        with self._use_reserve():
            try:
                self._client.run("forget", "--prune", *snapshot_ids)
            except HostError as error:
                if not _DISK_FULL_PATTERN.search(str(error)):
                    raise
                # `forget` has succeeded. Delete the packs that need no repacking.
                self._client.run("prune", "--max-repack-size=0")

    @contextmanager
    def _use_reserve(self) -> Iterator[None]:
        if self.directory:
            release_reserve(self.directory)
        try:
            yield
        finally:
            if self.directory:
                allocate_reserve(self.directory)

    def _find_staging_parent(self, target_directory: Path, selection: PathSelection) -> Path:
        """Return the trusted directory above the restored files that has the most free space."""
        targets = [target_directory / name for name in selection.names]
        ancestors = sorted({ancestor for path in targets for ancestor in (path, *path.parents)})
        candidates = [
            ancestor
            for ancestor in ancestors
            if ancestor.is_relative_to(target_directory)
            and os.path.isdir(ancestor)
            and os.path.realpath(ancestor) == str(ancestor)
            and os.access(ancestor, os.W_OK)
            and access.is_trusted_directory(ancestor)
        ]
        candidates_by_device = {
            ancestor.stat().st_dev: ancestor for ancestor in reversed(candidates)
        }
        return max(
            [*candidates_by_device.values()] or [get_work_root(self.ctx)],
            key=lambda p: shutil.disk_usage(p).free,
        )

    def _record_result(self, retained: RetainedVersion) -> str:
        """Tag a verified snapshot. Return its new id, which restic assigns when tags change."""
        tags = [_RESULT_TAG_PREFIX + ("complete" if retained.complete else "partial")]
        options = (f"--add={tag}" for tag in (*tags, *_build_suspicion_tags(retained.suspicion)))
        self._client.run("tag", *options, retained.id)
        for snapshot in self._list_snapshots():
            if snapshot.get("original", "").startswith(retained.id):
                return str(snapshot["id"][:8])
        raise HostError(f"restic snapshot {retained.id} is missing after it was tagged")

    def _list_snapshots(self) -> list[dict[str, Any]]:
        return self._client.list_snapshots(self._job_tag)

    def _download_metadata(self, snapshot_id: str, directory: str) -> SnapshotMetadata:
        if not directory:
            return SnapshotMetadata()
        content = b"".join(self._client.dump(snapshot_id, f"{directory}/{METADATA_FILE}"))
        try:
            return codec.decode(content, SnapshotMetadata)
        except (ValueError, msgspec.MsgspecError) as error:
            raise HostError(
                f"{METADATA_FILE} of snapshot {snapshot_id} is invalid: {error}"
            ) from None


def _build_suspicion_tags(suspicion: str) -> list[str]:
    """Return the tag for `suspicion`, percent-encoded because restic splits a tag at commas."""
    text = quote(suspicion[:_MAX_SUSPICION_LENGTH], safe="/ ();", errors="backslashreplace").strip()
    return [_SUSPICION_TAG_PREFIX + text] if suspicion else []


def parse_snapshot(snapshot: dict[str, Any]) -> BackupVersion:
    def get_tag(prefix: str) -> str:
        return next((str(t[len(prefix) :]) for t in snapshot["tags"] if t.startswith(prefix)), "")

    file_count, _, size = get_tag(_SIZE_TAG_PREFIX).partition("/")
    is_assessed = file_count.isdecimal() and size.isdecimal()
    names = [to_archive_name(PurePath(path)) for path in snapshot["paths"]]
    metadata_names = [
        name for name in names if is_assessed and name.endswith(f"/{METADATA_DIRECTORY}")
    ]
    if dump_set := get_tag(DUMP_SET_TAG_PREFIX):
        names.append(DUMP_DIRECTORY)
    return BackupVersion(
        id=snapshot["id"][:8],
        created_at=Timestamp.parse(snapshot["time"]),
        host=snapshot.get("hostname", ""),
        origin=get_tag(_ORIGIN_TAG_PREFIX),
        sources=tuple(name for name in names if name not in metadata_names),
        complete={"complete": True, "partial": False}.get(get_tag(_RESULT_TAG_PREFIX)),
        file_count=int(file_count) if is_assessed else None,
        source_bytes=int(size) if is_assessed else None,
        is_assessed=is_assessed,
        suspicion=unquote(get_tag(_SUSPICION_TAG_PREFIX)),
        metadata_directory="".join(metadata_names[:1]),
        dump_set=dump_set,
    )
