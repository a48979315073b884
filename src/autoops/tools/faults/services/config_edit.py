"""Appends one invalid line to a service's configuration file, and removes only that line."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host.trees import FileType, open_root
from autoops.tools.faults.sandbox import Sandbox
from autoops.tools.files import own_changes
from autoops.tools.services.config_files import ConfigItem, ConfigVersion, read_version
from autoops.tools.services.config_writer import ConfigWriter

_CONFIG_SUFFIXES = (".conf", ".cnf", ".cfg", ".cf", ".ini", ".toml", ".yaml", ".yml", ".json")


def build_invalid_line(sandbox: Sandbox) -> bytes:
    """Return a line that is a syntax error in the common formats, with a newline at each end."""
    return f'\nautoops-drill-{sandbox.id} {sandbox.marker} invalid on purpose }} "\n'.encode()


def select_file(version: ConfigVersion, name: str, arguments: Collection[str]) -> str | None:
    """Return the file that the service `name` most likely reads at its start.

    `arguments` are those of its processes. Keys and binary files are never selected, and neither is
    a file with a second hard link, in which a rollback would leave the line.
    """
    words = set(re.findall(r"[a-z]+", name.lower()))

    def rank_path(path: str) -> tuple[object, ...]:
        file = Path(path)
        return (
            not any(argument.endswith(path) for argument in arguments),
            version.roots.index(path) if path in version.roots else len(version.roots),
            file.suffix not in _CONFIG_SUFFIXES,
            file.stem.lower() not in (*words, file.parent.name.lower(), "main", "config"),
            len(file.parts),
        )

    paths = (
        path
        for path, item in version.items.items()
        if version.is_under_roots(path) and _is_plain_text(item) and os.lstat(path).st_nlink == 1
    )
    return min(paths, key=rank_path, default=None)


def append_line(ctx: Context, path: Path, expected_data: bytes, line: bytes) -> None:
    with _edit_in_place(ctx, path, expected_data) as file:
        file.write(line)


def remove_line(ctx: Context, service_name: str, path: Path, line: bytes) -> bool:
    """Remove `line` from `path`, and retain every other edit. Return False if it is not there."""
    data = b""
    with suppress(FileNotFoundError), open_root(path.parent) as directory:
        file, _ = directory.open(path.name)
        with file:
            data = file.read()
    if line.strip() not in data:
        return False
    if data.endswith(line) and data.count(line.strip()) == 1:
        with _edit_in_place(ctx, path, data) as file:  # this also works on a full disk
            file.truncate(len(data) - len(line))
        return True
    version, _ = read_version(ctx.home, [path])
    [(key, item)] = version.items.items()
    # An editor may have converted the line endings, or removed the empty line.
    pattern = rb"(?:\r?\n)?" + re.escape(line.strip())
    cleaned_item = ConfigItem(item.kind, item.mode, item.owner, re.sub(pattern, b"", item.data))
    writer = ConfigWriter(ctx, service_name, version, [key])
    with writer.track_changes(ctx):
        writer.write(version.replace_items({key: cleaned_item}))
    return True


@contextmanager
def _edit_in_place(ctx: Context, path: Path, expected_data: bytes) -> Iterator[BinaryIO]:
    """Yield the file, positioned at its end. Raise `AutoopsError` if it has other content."""
    with own_changes.track(ctx, [path]) as changes, open_root(path.parent) as directory:
        file, _ = directory.open(path.name, write=True)
        with file:
            if file.read() != expected_data:
                raise AutoopsError(f"{path} has just been edited")
            yield file
            os.fsync(file.fileno())
        changes.add_written(path, source=path)


def _is_plain_text(item: ConfigItem) -> bool:
    return item.kind is FileType.FILE and b"\0" not in item.data and b"-----BEGIN " not in item.data
