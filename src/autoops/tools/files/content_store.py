"""Owner-only copies of the accepted files of a root with `restore = true`.

Each copy is named by its digest, and is checked against it whenever it is used.
"""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path

from autoops.errors import HostError
from autoops.home import Home
from autoops.host import atomic_write, paths, trees
from autoops.host.trees import DirectoryHandle, FileStat
from autoops.model import generate_id
from autoops.store.connection import open_private
from autoops.tools.files.root_baseline import BaselineRow, RootBaseline
from autoops.units import Size
lazy from autoops.base import quarantine

MAX_FILE_BYTES = Size(100_000_000)
MAX_TOTAL_BYTES = Size(1_000_000_000)
"""The limit on the total size of one root's copies."""
_MIN_FREE_BYTES = 50_000_000
_MAX_GROUP_FILE_COUNT, _MAX_GROUP_BYTES = 100, 10_000_000


class ContentStore:
    def __init__(self, home: Home, root: Path) -> None:
        self.directory = home.private_dir / "saved" / quarantine.hash_origin(str(root))

    def save(self, root_baseline: RootBaseline, *, enabled: bool) -> Iterator[None]:
        """Make the copies match the expected states, within the limits. Yield between groups."""
        for digest in root_baseline.release_saved_copies(release_all=not enabled):
            (self.directory / digest).unlink(missing_ok=True)
        remaining_quota_bytes = MAX_TOTAL_BYTES - root_baseline.get_saved_bytes()
        rows = root_baseline.list_unsaved() if enabled else iter(())
        for first_row in rows:  # each group consumes further rows
            group = chain([first_row], islice(rows, _MAX_GROUP_FILE_COUNT - 1))
            remaining_quota_bytes -= self._save_group(root_baseline, group, remaining_quota_bytes)
            yield

    def _save_group(
        self, root_baseline: RootBaseline, rows: Iterable[BaselineRow], remaining_quota_bytes: int
    ) -> int:
        """Copy files up to `_MAX_GROUP_BYTES`, sync them together, and return their total size.

        A file that cannot be copied is skipped. It is reported when a restore needs it.
        """
        copies: dict[Path, tuple[str, int]] = {}
        total_bytes = 0
        for row in rows:
            partial_path = self.directory / f".{generate_id()}{atomic_write.PARTIAL_SUFFIX}"
            try:
                with open_parent(root_baseline.metadata.real_path, row.path) as (parent, name):
                    max_bytes = remaining_quota_bytes - total_bytes
                    if copy := _copy_file(parent, name, partial_path, max_bytes):
                        copies[partial_path] = copy
                        total_bytes += copy[1]
            except OSError, HostError:
                _delete_partial_file(partial_path)
            if total_bytes >= _MAX_GROUP_BYTES:
                break
        if not copies:
            return 0
        try:
            atomic_write.sync_files(copies)
            for partial_path, (digest, _) in copies.items():
                partial_path.replace(self.directory / digest)
            atomic_write.sync_directory(self.directory)
        except OSError:
            for partial_path in copies:
                _delete_partial_file(partial_path)
            return 0
        with root_baseline.database.transaction():
            for digest, size in copies.values():
                root_baseline.record_saved_copy(digest, size)
        return total_bytes

    def discard(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)


@contextmanager
def open_parent(real_path: str, path: str) -> Iterator[tuple[DirectoryHandle, str]]:
    """Open the parent directory of the baseline path `path`, and yield it with the entry's name."""
    if not path:
        with trees.open_root(Path(real_path).parent) as parent:
            yield parent, Path(real_path).name
        return
    *parent_names, name = path.split("/")[1:]
    with trees.open_root(Path(real_path)) as root, root.open_directory(*parent_names) as parent:
        yield parent, name


def stat_entry(real_path: str, path: str) -> FileStat | None:
    """Return None if the baseline path `path` is absent or unreachable. No link is followed."""
    with suppress(OSError), open_parent(real_path, path) as (parent, name):
        return parent.stat(name)
    return None


def _copy_file(
    parent: DirectoryHandle, name: str, copy_path: Path, remaining_quota_bytes: int
) -> tuple[str, int] | None:
    """Copy the file `name` to `copy_path` without syncing it, and return its digest and size.

    Return None if the file exceeds `MAX_FILE_BYTES`, the remaining quota or the free space.
    """
    paths.create_private_directory(copy_path.parent)
    source, file_stat = parent.open(name)
    with source:
        available_bytes = shutil.disk_usage(copy_path.parent).free - _MIN_FREE_BYTES
        if file_stat.size > min(MAX_FILE_BYTES, remaining_quota_bytes, available_bytes):
            return None
        with open(copy_path, "xb", opener=open_private) as target:
            return quarantine.copy_content(source, target, file_stat.size), file_stat.size


def _delete_partial_file(path: Path) -> None:
    with suppress(OSError):  # cleanup deletes abandoned partial files
        path.unlink()
