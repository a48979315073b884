"""The private temporary directories of backups, restores and restore tests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autoops.config.backups import BackupConfig
from autoops.context import Context
from autoops.host import paths
from autoops.host.trees import FileType, open_root, walk_directories


def get_work_root(ctx: Context) -> Path:
    """Return the directory for snapshots, restore tests and restic's cache. No job saves it."""
    return Path(os.path.realpath(ctx.scratch_directory)) / "backup-work"


@contextmanager
def create_work_directory(ctx: Context, job: BackupConfig) -> Iterator[Path]:
    """Create an empty private directory, and remove it afterwards.

    The caller must hold the job's lock, because this also removes what a killed run left.
    """
    directory = get_work_root(ctx) / f"job-{job.name}"
    remove_tree(directory)
    paths.create_private_directory(directory)
    try:
        yield directory
    finally:
        remove_tree(directory)


def remove_tree(path: Path) -> None:
    """Remove one of autoops's own temporary directories, whatever its depth and modes."""

    def raise_error(error: OSError) -> None:
        raise error

    with suppress(FileNotFoundError), open_root(path.parent) as parent:
        with parent.open_directory(path.name) as root:
            for visit in walk_directories(
                root,
                on_error=raise_error,
                on_leave=lambda directory, name: directory.remove_directory(name),
            ):
                for name, file_stat in visit.directory.iter_entries():
                    if file_stat.kind is FileType.DIRECTORY:
                        visit.directory.set_mode(name, 0o700)
                        visit.subdirectories.append(name)
                    else:
                        visit.directory.unlink(name)
        parent.remove_directory(path.name)
