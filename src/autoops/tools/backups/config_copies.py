"""The copies of the configuration, without secrets, that each destination holds.

A copy is a TOML file whose first line is a comment with its `_CopyHeader`. An archive directory has
the files `autoops-ID.toml`. A restic snapshot has the copy in its metadata directory.
"""

import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from autoops import codec, config
from autoops.config.backups import BUILTIN_JOB_NAME, BackupConfig
from autoops.config.loader import MAX_CONFIG_BYTES
from autoops.config.redacted_copy import redact_config
from autoops.context import Context
from autoops.errors import AutoopsError, format_error
from autoops.host import atomic_write, paths
from autoops.model import FrozenStruct
from autoops.tools.backups.archive import tar_header
from autoops.tools.backups.archive.tar_header import TarMember
from autoops.tools.backups.backends.base import BackupVersion, MemberReader
from autoops.tools.backups.checksums import CorruptBackupError
from autoops.tools.backups.selection import PathSelection
from autoops.tools.backups.sources import to_archive_name
from autoops.units import Timestamp
lazy from autoops.tools.backups.backends.restic_writer import CONFIG_FILE, METADATA_DIRECTORY

MAX_COPY_COUNT = 10
"""The copies that an archive directory retains of one configuration file of one host."""
_FILE_PATTERN = re.compile(rf"{BUILTIN_JOB_NAME}-(\d{{8}}T\d{{6}}Z-[0-9a-f]{{12}})\.toml")
_HEADER_PREFIX = b"# autoops configuration without secrets: "


class _CopyHeader(FrozenStruct, frozen=True):
    created_at: Timestamp
    host: str
    directory: str
    """The archive name of the directory that held the configuration file."""


def save_config_copy(ctx: Context, job: BackupConfig, work_directory: Path) -> list[str]:
    """Add the configuration to the destination of `job`. Return warnings instead of failing.

    For restic, this only prepares the file, which the next snapshot from `work_directory` includes.
    """
    if job.name == BUILTIN_JOB_NAME:
        return []
    try:
        if not (data := config.load_with_fallback(ctx.home).data):
            return []
        body = redact_config(data, ctx.home.config_file).encode()
        directory = to_archive_name(Path(os.path.realpath(ctx.home.config_dir)))
        header = _CopyHeader(ctx.now().wall, platform.node(), directory)
        if job.destination:
            _write_if_changed(job.destination, header, body)
        else:
            paths.create_private_directory(metadata := work_directory / METADATA_DIRECTORY)
            atomic_write.write(metadata / CONFIG_FILE, _encode_copy(header, body))
    except (AutoopsError, OSError) as error:
        return [f"the configuration was not copied to the destination: {format_error(error)}"]
    return []


def list_copy_files(directory: Path) -> list[BackupVersion]:
    """Return the copies in an archive directory, oldest first. A corrupt one has no `sources`."""
    versions = []
    for match in filter(None, map(_FILE_PATTERN.fullmatch, os.listdir(directory))):
        version = BackupVersion(match[1], parse_id_timestamp(match[1]), "", "", (), True)
        with suppress(CorruptBackupError):
            version = _describe_copy(version, read_copy_file(directory, version))
        versions.append(replace(version, is_assessed=True))
    return sorted(versions, key=lambda version: version.created_at)


def read_copy_file(directory: Path, version: BackupVersion) -> bytes:
    """Return a copy, or raise `CorruptBackupError` unless it matches the hash in its id."""
    path, content = _get_path(directory, version.id), b""
    try:
        if path.is_file():  # a FIFO would block
            with path.open("rb") as file:
                content = file.read(4 * MAX_CONFIG_BYTES)
    except OSError as error:
        raise CorruptBackupError(format_error(error)) from None
    if not version.id.endswith(_hash_copy(content)):
        raise CorruptBackupError(f"{path} does not match its hash")
    return content


def parse_id_timestamp(version_id: str) -> Timestamp:
    """Return the time with which the id of an archive or a copy starts, or 0 if it is invalid."""
    with suppress(ValueError):
        created_at = datetime.fromisoformat(version_id.partition("-")[0])
        return Timestamp(created_at.timestamp() if 1970 < created_at.year < 3000 else 0)
    return Timestamp(0)


class ConfigCopyReader:
    """Presents the copies as the versions of a job, so that `restore` treats them like any file."""

    def __init__(
        self,
        ctx: Context,
        job: BackupConfig,
        versions: list[BackupVersion],
        read_copy: Callable[[BackupVersion], bytes],
    ) -> None:
        self.ctx, self.job, self._versions, self._read_copy = ctx, job, versions, read_copy

    def list_versions(self) -> list[BackupVersion]:
        return self._versions

    def find_corruption_by_stat(self, version: BackupVersion) -> str:
        try:
            if self.job.destination:  # restic takes too long to read every copy
                self.load_metadata(version)
        except CorruptBackupError as error:
            return str(error)
        return ""

    def load_metadata(self, version: BackupVersion) -> BackupVersion:
        return _describe_copy(version, self._read_copy(version))

    def list_files(self, version: BackupVersion) -> Iterator[tuple[str, int]]:
        yield version.sources[0], version.source_bytes or 0

    def read_body(self, version: BackupVersion) -> bytes:
        return _get_body(self._read_copy(version))

    def open_version(
        self,
        version: BackupVersion,
        selection: PathSelection,  # noqa: ARG002
        target_directory: Path | None,  # noqa: ARG002
    ) -> AbstractContextManager[MemberReader]:
        body, mtime_ns = self.read_body(version), int(version.created_at) * 10**9
        member = TarMember(version.sources[0], tar_header.FILE, 0o600, 0, 0, mtime_ns, len(body))
        return nullcontext(lambda *_, **__: iter([(member, iter([body]))]))


def _write_if_changed(directory: Path, header: _CopyHeader, body: bytes) -> None:
    own_versions = [
        version
        for version in list_copy_files(directory)
        if (version.host, version.sources) == (header.host, (_get_member_name(header),))
    ]
    if own_versions:
        if _get_body(read_copy_file(directory, own_versions[-1])) == body:
            return
        # The new copy must sort last, even if the clock was set back.
        created_at = max(header.created_at, own_versions[-1].created_at + 1)
        header = replace(header, created_at=Timestamp(created_at))
    content = _encode_copy(header, body)
    time_text = f"{datetime.fromtimestamp(header.created_at, UTC):%Y%m%dT%H%M%SZ}"
    atomic_write.write(_get_path(directory, f"{time_text}-{_hash_copy(content)}"), content)
    for version in own_versions[: 1 - MAX_COPY_COUNT]:
        _get_path(directory, version.id).unlink(missing_ok=True)


def _describe_copy(version: BackupVersion, content: bytes) -> BackupVersion:
    try:
        header = codec.decode(content.partition(b"\n")[0].removeprefix(_HEADER_PREFIX), _CopyHeader)
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise CorruptBackupError(f"the first line of {version.id} is invalid: {error}") from None
    if not is_safe_name(name := _get_member_name(header)):
        raise CorruptBackupError(f"{version.id} names the invalid path {name}")
    return replace(
        version,
        host=header.host,
        sources=(name,),
        file_count=1,
        source_bytes=len(_get_body(content)),
    )


def is_safe_name(archive_name: str) -> bool:
    """Return whether `archive_name` stays below any directory that it is joined to."""
    path = Path(archive_name)
    return "\0" not in archive_name and not path.anchor and ".." not in path.parts


def _get_member_name(header: _CopyHeader) -> str:
    return f"{header.directory}/autoops.toml".removeprefix("/")


def _encode_copy(header: _CopyHeader, body: bytes) -> bytes:
    return b"%s%s\n%s" % (_HEADER_PREFIX, codec.encode(header).encode(), body)


def _get_body(content: bytes) -> bytes:
    return content.partition(b"\n")[2]


def _hash_copy(content: bytes) -> str:
    return blake3(content).hexdigest(6)


def _get_path(directory: Path, version_id: str) -> Path:
    return directory / f"{BUILTIN_JOB_NAME}-{version_id}.toml"
