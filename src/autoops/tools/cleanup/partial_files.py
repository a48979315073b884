"""Removes the partial files that a killed autoops process left in its own directories."""

from contextlib import suppress
from pathlib import Path

from autoops.context import Context
from autoops.host import atomic_write, trees


def remove_partial_files(ctx: Context) -> None:
    """Remove abandoned partial files. Errors are ignored, because the next call tries again."""
    for directory in ctx.home.internal_directories:
        _remove_from_directory(ctx, directory, recursive=True)
    _remove_from_directory(ctx, ctx.home.config_dir, recursive=False)
    if textfile := ctx.config.metrics.textfile:
        _remove_from_directory(ctx, textfile.parent, recursive=False)


def _remove_from_directory(ctx: Context, directory: Path, *, recursive: bool) -> None:
    now_ns = int(ctx.now().wall * 1e9)
    with suppress(OSError), trees.open_root(trees.resolve_trusted_path(directory)) as root:
        for entry in trees.walk(root, on_error=lambda _: None, should_descend=lambda _: recursive):
            changed_ns = max(entry.file_stat.mtime_ns, entry.file_stat.ctime_ns)
            if entry.file_stat.kind is trees.FileType.FILE and atomic_write.is_abandoned(
                entry.name, changed_ns, now_ns
            ):
                with suppress(OSError):
                    entry.directory.unlink(entry.name)
                    ctx.log(f"removed the partial file {entry.directory.join_path(entry.name)}")
