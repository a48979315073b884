"""Finds the jobs in a destination, without a configuration or state. It writes nothing there."""

import json
import os
import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from autoops import codec
from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.context import Context
from autoops.errors import AutoopsError, ConfigError, format_error
from autoops.model import FrozenStruct, generate_id
from autoops.redact import redact
from autoops.tools.backups import config_copies
from autoops.tools.backups.backends.archive import (
    ARCHIVE_SUFFIX,
    DESCRIPTION_SUFFIX,
    MANIFEST_SUFFIX,
    ArchiveBackend,
)
from autoops.tools.backups.backends.base import BackupVersion
from autoops.tools.backups.checksums import MARKER_FILE, CorruptBackupError, verify_file
from autoops.tools.backups.config_copies import ConfigCopyReader
from autoops.tools.backups.history import VersionReader
from autoops.tools.backups.job_state import JobState
lazy from autoops.tools.backups.backends.restic import JOB_TAG_PREFIX, ResticBackend, parse_snapshot
lazy from autoops.tools.backups.backends.restic_client import ResticClient
lazy from autoops.tools.backups.backends.restic_writer import CONFIG_FILE

_VERSION_FILE_PATTERN = re.compile(r"(.+)-(\d{8}T\d{6}Z-[0-9a-f]+)\.(?:tar\.zst|json)")
_MAX_DESCRIPTION_BYTES = 100_000_000
_MAX_SEARCHED_ENTRY_COUNT = 200


class Destination(FrozenStruct, frozen=True):
    location: str
    """An absolute directory, or the address of a remote restic repository."""
    password_file: Path | None = None

    def __str__(self) -> str:
        return redact(self.location)


def parse_destination(location: str, password_file: Path | None) -> Destination:
    """Interpret `location` like the key `restic`, except that an existing path is always local."""
    job = _build_job(BUILTIN_JOB_NAME, restic=location)
    if not job:
        raise AutoopsError("--from is empty; name the directory that contains the backups")
    directory = Path(location) if os.path.exists(location) else job.get_local_directory(Path())
    return Destination(
        os.path.abspath(directory) if directory else location,
        password_file.absolute() if password_file else None,
    )


def find_jobs(ctx: Context, destination: Destination, host: str = "") -> dict[str, VersionReader]:
    """Return a reader for each job in `destination`. Raise `AutoopsError` if there is none.

    The copies of the configuration appear under the name of the built-in job, unless the
    destination has that job's own archives. With `host`, omit the jobs without a version from it.
    """
    directory = Path(destination.location)
    if not directory.is_absolute() or _is_repository(directory):
        readers = dict(_find_restic_jobs(ctx, destination))
    elif not directory.is_dir():
        raise AutoopsError(
            f"{directory} is not a directory; mount the backup disk, and pass the directory that"
            " contains the archives or the restic repository"
        )
    else:
        readers = dict(_find_archive_jobs(ctx, directory))
    if not readers:
        raise AutoopsError(f"{destination} holds no backup from autoops{_suggest(directory)}")
    if host:
        readers = {name: reader for name, reader in readers.items() if _has_host(reader, host)}
    if not readers:
        raise AutoopsError(f'{destination} holds no backup from the host "{host}"')
    return readers


def find_job(ctx: Context, destination: Destination, name: str) -> VersionReader:
    readers = find_jobs(ctx, destination)
    matches = [found for found in readers if found.casefold() == name.casefold()]
    if not matches:
        raise AutoopsError(
            f'{destination} holds no backup of "{name}"; its jobs are: {", ".join(readers)}'
        )
    return readers.get(name) or readers[matches[0]]


def create_empty_state(ctx: Context) -> JobState:
    """Return the state of an installation that has written no version."""
    return JobState("", platform.node(), generate_id(), ctx.now())


class ArchiveDirectoryReader(ArchiveBackend):
    """Also lists a version whose files are incomplete, as corrupt.

    An archive without a valid description can still be restored, because its manifest has the
    hashes.
    """

    def __init__(self, ctx: Context, job: BackupConfig, version_ids: set[str]) -> None:
        super().__init__(ctx, job)
        self._corruptions: dict[str, str] = {}
        self._versions = sorted(
            map(self._load_version, sorted(version_ids)), key=lambda version: version.created_at
        )

    def list_versions(self) -> list[BackupVersion]:
        return self._versions

    def find_corruption_by_stat(self, version: BackupVersion) -> str:
        return (
            self._find_missing_file(version)
            or self._corruptions.get(version.id)
            or super().find_corruption_by_stat(version)
        )

    def load_metadata(self, version: BackupVersion) -> BackupVersion:
        if reason := self._find_missing_file(version):
            raise CorruptBackupError(f"{reason}; choose another version with --version")
        return version

    def verify_version(self, version: BackupVersion) -> bool:
        """Hash the files of `version`. If they differ, list it as corrupt and return False."""
        try:
            for checksum in version.checksums:
                task = f"Verifying {self.job.name}"
                progress = partial(self.ctx.listener.on_progress, task, total=checksum.size)
                verify_file(self.directory, checksum, progress)
        except CorruptBackupError as error:
            self._corruptions[version.id] = str(error)
        return version.id not in self._corruptions

    def _find_missing_file(self, version: BackupVersion) -> str:
        """A FIFO or a device counts as missing, because reading it might never end."""
        paths = (self._get_path(version.id, suffix) for suffix in (ARCHIVE_SUFFIX, MANIFEST_SUFFIX))
        return next((f"{path} is missing" for path in paths if not path.is_file()), "")

    def _load_version(self, version_id: str) -> BackupVersion:
        path = self._get_path(version_id, DESCRIPTION_SUFFIX)
        try:
            return self._read_description(path, version_id)
        except OSError as error:
            self._corruptions[version_id] = f"cannot read its description: {format_error(error)}"
        except (ValueError, RecursionError, msgspec.MsgspecError) as error:
            self._corruptions[version_id] = f"its description {path} is invalid: {error}"
        created_at = config_copies.parse_id_timestamp(version_id)
        return BackupVersion(version_id, created_at, "", "", sources=("",), is_assessed=True)

    def _read_description(self, path: Path, version_id: str) -> BackupVersion:
        if path.stat().st_size > _MAX_DESCRIPTION_BYTES or not path.is_file():
            raise ValueError("it is too large, or not a regular file")
        version = codec.decode(path.read_bytes(), BackupVersion)
        names = (*version.sources, *(m.path for link in version.links for m in link.members))
        if not version.sources or not all(map(config_copies.is_safe_name, names)):
            raise ValueError("it names no source, or a path outside the target directory")
        # The stored names are untrusted, and are outdated if the files were renamed.
        checksums = tuple(
            replace(checksum, name=self._get_path(version_id, suffix).name)
            for checksum, suffix in zip(
                version.checksums, (ARCHIVE_SUFFIX, MANIFEST_SUFFIX), strict=True
            )
        )
        return replace(version, id=version_id, checksums=checksums)


def _find_archive_jobs(ctx: Context, directory: Path) -> Iterator[tuple[str, VersionReader]]:
    ids_by_name: dict[str, set[str]] = {}
    for match in filter(None, map(_VERSION_FILE_PATTERN.fullmatch, sorted(os.listdir(directory)))):
        ids_by_name.setdefault(match[1], set()).add(match[2])
    for name, version_ids in ids_by_name.items():
        if job := _build_job(name, destination=directory):
            yield name, ArchiveDirectoryReader(ctx, job, version_ids)
    copies = config_copies.list_copy_files(directory)
    job = _build_job(BUILTIN_JOB_NAME, destination=directory)
    if job and copies and job.name not in ids_by_name:
        read_copy = partial(config_copies.read_copy_file, directory)
        yield job.name, ConfigCopyReader(ctx, job, copies, read_copy)


def _find_restic_jobs(
    ctx: Context, destination: Destination
) -> Iterator[tuple[str, VersionReader]]:
    build_job = partial(
        _build_job, restic=destination.location, password_file=destination.password_file
    )
    config_job = build_job(BUILTIN_JOB_NAME)
    assert config_job
    client = ResticClient(ctx, config_job)
    try:
        client.build_environment()
    except ConfigError:
        raise AutoopsError(
            f"{destination} is a restic repository; pass its password with --password-file FILE,"
            " or set RESTIC_PASSWORD"
        ) from None
    snapshots = json.loads(client.run("snapshots", "--json", "--no-lock").stdout) or []
    tags = {tag for snapshot in snapshots for tag in snapshot.get("tags") or ()}
    copies = []
    for tag in sorted(tags):
        if tag.startswith(JOB_TAG_PREFIX) and (job := build_job(tag.removeprefix(JOB_TAG_PREFIX))):
            yield job.name, ResticBackend(ctx, job)
            copies += [parse_snapshot(s) for s in snapshots if tag in (s.get("tags") or ())]
    copies = [
        replace(copy, complete=True, suspicion="", file_count=None, source_bytes=None)
        for copy in sorted(copies, key=lambda copy: copy.created_at)
        if copy.metadata_directory
    ]

    @cache
    def dump_copy(snapshot_id: str, directory: str) -> bytes:
        return b"".join(client.dump(snapshot_id, f"{directory}/{CONFIG_FILE}"))

    if copies:
        yield (
            config_job.name,
            ConfigCopyReader(
                ctx, config_job, copies, lambda copy: dump_copy(copy.id, copy.metadata_directory)
            ),
        )


def _build_job(
    name: str,
    destination: Path | None = None,
    restic: str | None = None,
    password_file: Path | None = None,
) -> BackupConfig | None:
    """Return None if no job can have `name`. The sources are unknown, so they are a placeholder."""
    with suppress(ValueError):
        return BackupConfig(
            name,
            (Path(os.devnull),),
            destination=destination,
            restic=restic,
            password_file=password_file,
        )
    return None


def _has_host(reader: VersionReader, host: str) -> bool:
    return any(version.host.casefold() == host.casefold() for version in reader.list_versions())


def _is_repository(directory: Path) -> bool:
    return os.path.isfile(directory / "config") and os.path.isdir(directory / "keys")


def _suggest(directory: Path) -> str:
    """Return a hint that names the destinations in the parent or in subdirectories, or ""."""
    with suppress(OSError):
        candidates = [directory.parent, *sorted(directory.iterdir())[:_MAX_SEARCHED_ENTRY_COUNT]]
        if found := [c for c in candidates if os.path.exists(c / MARKER_FILE) or _is_repository(c)]:
            return f"; try {', '.join(map(str, found))}"
    return ""
