"""Copies of everything that a restore or rollback replaces or deletes.

    check_capacity(ctx, origin, file_stats)      # in the preconditions; optional but cheap
    with open_batch(ctx, origin) as batch:
        items = [batch.add(directory, name) for directory, name in targets]
        batch.commit()                           # only now may the originals be changed
        ...                                      # test `is_unchanged` just before each change

`origin` names what a batch belongs to: the path of a `[[watch]]`, `service:NAME` or `backup:NAME`.
Limits apply per origin, so that one origin cannot block the others. A committed batch is deleted
after `RETENTION` and never earlier; when a limit is reached, the new batch is refused instead.

A batch is a directory of `state/private/quarantine` that contains:

    manifest.jsonl   one `QuarantineItem` per line
    batch.json       the `BatchMetadata`
    DIGEST           the content of each regular file, named by its BLAKE3 digest
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from autoops.codec import decode, encode
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.home import Home
from autoops.host import atomic_write, hashing, paths
from autoops.host.trees import DirectoryHandle, FileStat, FileType
from autoops.model import FrozenStruct, Instant, generate_id
from autoops.store.connection import open_private
from autoops.units import DAY, Duration, Size

RETENTION = Duration(30 * DAY)
DEFAULT_QUOTA_BYTES = Size(1_000_000_000)
"""Bytes per origin. Pass `quota=None` for an operator's command, which only free space limits."""
MAX_BATCH_COUNT = 1000
"""Per origin, unless `quota` is None."""
MANIFEST_NAME = "manifest.jsonl"
FORMAT_1_MANIFEST_NAME = "manifest.json"
"""Release 0.1.0 wrote this instead of `MANIFEST_NAME`, and no metadata."""

_METADATA_NAME = "batch.json"
_BLOCK_BYTES = 4096
_MIN_RESERVE_BYTES, _MAX_RESERVE_BYTES = 50_000_000, 1_000_000_000
_UNCOMMITTED_TIMEOUT_S = DAY


class QuarantineFullError(AutoopsError):
    """The copies do not fit. The message says how to free space."""


class FileChangedError(AutoopsError):
    """A file was modified while it was being copied, so it must not be replaced."""


class QuarantineItem(FrozenStruct, frozen=True, omit_defaults=True):
    """The state of one path before it was changed."""

    path: str
    """The absolute original path."""
    file_stat: FileStat | None = msgspec.field(default=None, name="info")
    """None if the path did not exist."""
    content: str = ""
    """The digest of a regular file, which names its copy, or the target of a symbolic link."""
    replacement: str | None = None
    """The caller's description of the new state of the path, which an undo compares."""


class BatchMetadata(FrozenStruct, frozen=True):
    committed_at: Instant = msgspec.field(name="committed")
    size_bytes: int = msgspec.field(name="size")
    """The bytes that the batch counts against the quota."""
    origin: str = ""


class QuarantineBatch:
    """The copies that one action makes. Create it with `open_batch`."""

    def __init__(self, ctx: Context, origin: str, quota: int | None) -> None:
        self._ctx, self._origin = ctx, origin
        self._capacity = _BatchCapacity(ctx, origin, quota)
        self._size_bytes = self._disk_bytes = 0
        self._pending_items: list[QuarantineItem] = []
        self._unsynced_copies: list[Path] = []
        last_sequence_number = max(
            (int(batch_path.name[:8]) for batch_path in list_batches(ctx.home)), default=0
        )
        self.path = (
            get_quarantine_directory(ctx.home)
            / f"{last_sequence_number + 1:08}-{generate_id()}-{hash_origin(origin)}"
        )
        self._allocate()
        paths.create_private_directory(self.path.parent)
        paths.create_private_directory(self.path)

    def add(
        self, directory: DirectoryHandle, name: str, replacement: str | None = None
    ) -> QuarantineItem:
        """Record the entry `name`, which may be absent, and copy it if it is a regular file.

        A directory is recorded without its entries. Raises `QuarantineFullError`,
        `FileChangedError` or `OSError`; the entry is then not recorded, and the batch stays usable.
        """
        file_stat, content = directory.stat(name), ""
        if file_stat and file_stat.kind is FileType.FILE:
            content = self._copy_file(directory, name, file_stat)
        elif file_stat and file_stat.kind is FileType.LINK:
            content = directory.read_link(name)
        return self.record(
            QuarantineItem(directory.join_path(name), file_stat, content, replacement)
        )

    def record(self, item: QuarantineItem) -> QuarantineItem:
        """Record an item that needs no copy, such as a path whose parent directory is absent."""
        self._allocate(size=_BLOCK_BYTES, disk_bytes=_BLOCK_BYTES)
        self._pending_items.append(item)
        return item

    def commit(self) -> None:
        """Make the pending items durable. It may be called repeatedly, to process a stream."""
        if not self._pending_items:
            return
        atomic_write.sync_files(self._unsynced_copies)
        self._unsynced_copies.clear()
        metadata = BatchMetadata(self._ctx.now(), self._size_bytes, self._origin)
        # Also syncs the names of the copies.
        atomic_write.write(self.path / _METADATA_NAME, encode(metadata))
        with open(self.path / MANIFEST_NAME, "ab", opener=open_private) as manifest:
            is_first = not manifest.tell()
            manifest.writelines(f"{encode(item)}\n".encode() for item in self._pending_items)
            manifest.flush()
            os.fsync(manifest.fileno())
        if is_first:
            for directory in (self.path, self.path.parent, self._ctx.home.private_dir):
                atomic_write.sync_directory(directory)
        self._pending_items.clear()

    def discard(self) -> None:
        """Delete the batch. Call it only if none of the originals has been changed."""
        _delete_batch(self.path)

    def _copy_file(self, directory: DirectoryHandle, name: str, expected_stat: FileStat) -> str:
        partial_path = self.path / f".{generate_id()}{atomic_write.PARTIAL_SUFFIX}"
        usage_before = self._size_bytes, self._disk_bytes
        try:
            self._allocate(size=expected_stat.size)
            with (
                directory.open(name)[0] as source,
                open(partial_path, "xb", opener=open_private) as target,
            ):
                digest = copy_content(
                    source, target, expected_stat.size, lambda size: self._allocate(disk_bytes=size)
                )
            current_stat = directory.stat(name)
            if not (
                current_stat
                and current_stat.ctime_ns == expected_stat.ctime_ns
                and is_same_entry(current_stat, expected_stat)
            ):
                raise FileChangedError(f"{directory.join_path(name)} changed while it was copied")
            if (copy_path := self.path / digest).exists():  # never replace a committed copy
                partial_path.unlink()
            else:
                self._unsynced_copies.append(partial_path.replace(copy_path))
        except BaseException:
            partial_path.unlink(missing_ok=True)
            self._size_bytes, self._disk_bytes = usage_before
            raise
        return digest

    def _allocate(self, *, size: int = 0, disk_bytes: int = 0) -> None:
        self._capacity.require_space(self._size_bytes + size, self._disk_bytes + disk_bytes)
        self._size_bytes += size
        self._disk_bytes += disk_bytes


def check_capacity(
    ctx: Context,
    origin: str,
    file_stats: Iterable[FileStat],
    *,
    quota: int | None = DEFAULT_QUOTA_BYTES,
) -> None:
    """Raise `QuarantineFullError` unless a batch with copies of these entries would fit now."""
    size = disk_bytes = 0
    for file_stat in file_stats:
        content_bytes = file_stat.size if file_stat.kind is FileType.FILE else 0
        size += content_bytes + _BLOCK_BYTES
        disk_bytes += min(content_bytes, file_stat.allocated_bytes) + _BLOCK_BYTES
    _BatchCapacity(ctx, origin, quota).require_space(size, disk_bytes)


@contextmanager
def open_batch(
    ctx: Context, origin: str, *, quota: int | None = DEFAULT_QUOTA_BYTES
) -> Iterator[QuarantineBatch]:
    """Create a batch. It is deleted at the end of the block if nothing was committed."""
    batch = QuarantineBatch(ctx, origin, quota)
    try:
        yield batch
    finally:
        if not is_committed(batch.path):
            batch.discard()


def copy_content(
    source: BinaryIO,
    target: BinaryIO,
    size: int,
    reserve_bytes: Callable[[int], None] = lambda _: None,
) -> str:
    """Copy up to `size` bytes and return their digest. Chunks of zeros become holes.

    `reserve_bytes` is called with the length of every other chunk before the chunk is written.
    """
    hasher = hashing.create_hasher()
    while chunk := source.read(min(size, hashing.CHUNK_BYTES)):
        hasher.update(chunk)
        size -= len(chunk)
        if chunk == bytes(len(chunk)):
            target.seek(len(chunk), os.SEEK_CUR)
        else:
            reserve_bytes(len(chunk))
            target.write(chunk)
    target.truncate()
    return hasher.hexdigest()


def is_unchanged(directory: DirectoryHandle, name: str, item: QuarantineItem) -> bool:
    """Return whether the entry `name` is still the one that `item` recorded."""
    return is_same_entry(directory.stat(name), item.file_stat)


def is_same_entry(first: FileStat | None, second: FileStat | None) -> bool:
    """Compare two stats, except ctime, which changes when a file is renamed or loses a link."""
    if not first or not second:
        return first is second
    if (first.kind, first.inode) != (second.kind, second.inode):
        return False
    is_directory = first.kind is FileType.DIRECTORY
    return is_directory or (first.size, first.mtime_ns) == (second.size, second.mtime_ns)


def list_batches(home: Home, origin: str | None = None) -> list[Path]:
    """Return the batches of `origin`, or of all origins, oldest first."""
    suffix = "" if origin is None else f"-{hash_origin(origin)}"
    return sorted(get_quarantine_directory(home).glob(f"{'[0-9]' * 8}-*{suffix}"))


def read_items(batch: Path) -> Iterator[QuarantineItem]:
    """Yield the committed items of a batch, in order. A copy is `batch / item.content`."""
    with open(batch / MANIFEST_NAME, "rb") as manifest:
        # A crash can truncate the last line, whose original was then not changed.
        yield from (decode(line, QuarantineItem) for line in manifest if line.endswith(b"\n"))


def is_committed(batch: Path) -> bool:
    return (batch / MANIFEST_NAME).exists() or (batch / FORMAT_1_MANIFEST_NAME).exists()


def get_quarantine_directory(home: Home) -> Path:
    return home.private_dir / "quarantine"


def hash_origin(origin: str) -> str:
    return hashing.create_hasher(os.fsencode(origin)).hexdigest()[:16]


def delete_expired_batches(ctx: Context) -> None:
    """Delete batches older than `RETENTION`, and those that a killed process never committed."""
    if ctx.read_only:
        return
    now = ctx.now()
    for batch in list_batches(ctx.home):
        with suppress(OSError):  # the next call tries again
            if not is_committed(batch):
                if now.wall - batch.stat().st_mtime > _UNCOMMITTED_TIMEOUT_S:
                    _delete_batch(batch)
            elif not (metadata := _read_metadata(batch)):  # retention starts now
                size = sum(file.stat().st_size for file in batch.iterdir())
                atomic_write.write(batch / _METADATA_NAME, encode(BatchMetadata(now, size)))
            elif now.seconds_since(metadata.committed_at) > RETENTION:
                _delete_batch(batch)
                ctx.log(f"deleted the quarantine batch {batch}, which was older than {RETENTION}")


def delete_canary_batches(home: Home, origin: str) -> None:
    """Delete all batches of `origin`, which must be a drill's canary and so holds no user data."""
    for batch in list_batches(home, origin):
        _delete_batch(batch)


class _BatchCapacity:
    """The limits on one new batch, measured before it is written."""

    def __init__(self, ctx: Context, origin: str, quota: int | None) -> None:
        delete_expired_batches(ctx)
        self._origin, self._quota = origin, quota
        self._directory = get_quarantine_directory(ctx.home)
        batches = list(filter(None, map(_read_metadata, list_batches(ctx.home, origin))))
        self._batch_count, self._used_bytes = len(batches), sum(b.size_bytes for b in batches)
        self._free_bytes = shutil.disk_usage(
            next(filter(Path.exists, self._directory.parents))
        ).free

    def require_space(self, size: int, disk_bytes: int) -> None:
        """Raise `QuarantineFullError` if a batch of `size` bytes exceeds a limit.

        `size` includes the holes of sparse files, and `disk_bytes` does not.
        """
        # An origin leaves as much space free as it occupies, so it cannot fill a small disk.
        reserve_bytes = min(
            max(self._used_bytes + disk_bytes, _MIN_RESERVE_BYTES), _MAX_RESERVE_BYTES
        )
        if self._quota is not None and self._used_bytes + size > self._quota:
            reason = (
                f"the quota is {Size(self._quota)}, of which {Size(self._used_bytes)} is in use"
            )
        elif self._quota is not None and self._batch_count >= MAX_BATCH_COUNT:
            reason = f"the limit of {MAX_BATCH_COUNT:,} batches is reached"
        elif disk_bytes + reserve_bytes > self._free_bytes:
            reason = (
                f"its filesystem has {Size(self._free_bytes)} free"
                f" and must keep {Size(reserve_bytes)} free"
            )
        else:
            return
        pattern = self._directory / f"*-{hash_origin(self._origin)}"
        advice = f"; to free space, review and delete {pattern}" if self._batch_count else ""
        raise QuarantineFullError(
            f"{Size(size)} from {self._origin} does not fit in the quarantine"
            f" {self._directory}: {reason}{advice}"
        )


def _read_metadata(batch: Path) -> BatchMetadata | None:
    try:
        return decode((batch / _METADATA_NAME).read_bytes(), BatchMetadata)
    except OSError, ValueError:
        return None


def _delete_batch(batch: Path) -> None:
    # Delete the manifest first, so that no undo uses a partial batch.
    for name in (MANIFEST_NAME, FORMAT_1_MANIFEST_NAME):
        (batch / name).unlink(missing_ok=True)
    shutil.rmtree(batch, ignore_errors=True)
