"""Changes a service's configuration files, after copying them to the quarantine."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autoops.base import quarantine
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.home import Home
from autoops.host import attributes, file_metadata, hashing
from autoops.host.atomic_write import PARTIAL_SUFFIX
from autoops.host.trees import DirectoryHandle, FileStat, FileType, open_root
from autoops.host.types.trees import ExtendedAttributes
from autoops.model import Target, generate_id
from autoops.tools.files import file_state, own_changes
from autoops.tools.services.config_files import ConfigItem, ConfigVersion, read_item


class ConfigWriter:
    """Writes versions that differ from `original_version` only at `paths`."""

    def __init__(
        self, ctx: Context, name: str, original_version: ConfigVersion, paths: Iterable[str]
    ) -> None:
        """Copy `paths` to the quarantine. If this raises, nothing has been changed."""
        self.original_version, self._paths = original_version, sorted(paths)
        self._current_items = {path: original_version.items.get(path) for path in self._paths}
        self._last_path = ""
        self._metadata: dict[str, tuple[int, ExtendedAttributes]] = {}
        """The mtime and extended attributes of the original files, which a version omits."""
        with quarantine.open_batch(ctx, Target.for_service(name), quota=_get_quota(ctx)) as batch:
            for path in self._paths:
                self._quarantine_path(batch, Path(path))
            batch.commit()
        self.batch_path = batch.path

    @contextmanager
    def track_changes(self, ctx: Context) -> Iterator[None]:
        """Record the net result of the block's writes in the baselines of watched roots."""
        with own_changes.track(ctx, map(Path, self._paths)) as change_log:
            try:
                yield
            finally:
                for path, item in self._current_items.items():
                    state = (
                        file_state.format_content_state_line(
                            item.kind, item.mode, item.owner, item.data
                        )
                        if item
                        else None
                    )
                    change_log.add_state(path, state, source=path)

    def write(self, version: ConfigVersion) -> None:
        """Replace each file atomically. Raise `AutoopsError` if one was edited meanwhile."""
        paths = [
            path for path in self._paths if version.items.get(path) != self._current_items[path]
        ]
        for path in reversed(paths):
            old_item, new_item = self._current_items[path], version.items.get(path)
            if old_item and (
                not new_item
                or (new_item.kind is FileType.DIRECTORY) != (old_item.kind is FileType.DIRECTORY)
            ):
                self._write_path(Path(path), None)
        for path in paths:
            if new_item := version.items.get(path):
                self._write_path(Path(path), new_item)

    def restore_original(self) -> list[str]:
        """Restore as many paths as possible, and return those that failed."""
        failed_paths: list[str] = []
        for _ in self._paths:  # each round excludes at least one path
            try:
                self.write(
                    self.original_version.replace_items(
                        {p: self._current_items[p] for p in failed_paths}
                    )
                )
                break
            except AutoopsError, OSError:
                failed_paths.append(self._last_path)
        return failed_paths

    def _quarantine_path(self, batch: quarantine.QuarantineBatch, path: Path) -> None:
        if not (item := self._current_items[str(path)]):
            batch.record(quarantine.QuarantineItem(str(path)))
            return
        with open_root(path.parent) as directory:
            batch.add(directory, path.name)
            self._require_unchanged(directory, path)
            if item.kind is FileType.FILE:
                file, file_stat = directory.open(path.name)
                with file:
                    self._metadata[str(path)] = file_stat.mtime_ns, attributes.read(file)

    def _require_unchanged(self, directory: DirectoryHandle, path: Path) -> None:
        file_stat = directory.stat(path.name)
        actual = file_stat and read_item(directory, path.name, file_stat)
        expected = self._current_items[str(path)]
        if (actual and (actual.kind, actual.data)) != (expected and (expected.kind, expected.data)):
            raise AutoopsError(f"{path} was edited during the rollback")

    def _write_path(self, path: Path, item: ConfigItem | None) -> None:
        key = self._last_path = str(path)
        with open_root(path.parent) as directory:
            self._require_unchanged(directory, path)
            if not item:
                old_item = self._current_items[key]
                was_directory = old_item and old_item.kind is FileType.DIRECTORY
                (directory.remove_directory if was_directory else directory.unlink)(path.name)
            elif item.kind is FileType.FILE:
                with directory.open_replacement(path.name, item.mode, item.owner) as file:
                    file.write(item.data)
                    if item == self.original_version.items.get(key):
                        file.flush()
                        file_metadata.set_metadata(
                            file, item.owner, item.mode, *self._metadata[key]
                        )
            elif item.kind is FileType.LINK:
                _replace_link(directory, path.name, item)
            else:
                if not directory.stat(path.name):
                    directory.create_directory(path.name)
                with directory.open_directory(path.name) as subdirectory:
                    subdirectory.set_access(item.mode, item.owner)
            self._current_items[key] = item
            directory.sync()


def check_capacity(ctx: Context, name: str, paths: Iterable[str]) -> None:
    """Raise `QuarantineFullError` unless copies of `paths` would fit in the quarantine."""
    file_stats: list[FileStat] = []
    for path in map(Path, paths):
        with suppress(OSError), open_root(path.parent) as directory:
            file_stats += filter(None, [directory.stat(path.name)])
    quarantine.check_capacity(ctx, Target.for_service(name), file_stats, quota=_get_quota(ctx))


def load_quarantined_version(
    home: Home, batch_name: str, current_version: ConfigVersion
) -> ConfigVersion:
    """Return `current_version` with the paths of a quarantine batch in their recorded state."""
    batch_path = quarantine.get_quarantine_directory(home) / batch_name
    try:
        return current_version.replace_items(
            {
                item.path: _load_item(batch_path, item)
                for item in quarantine.read_items(batch_path)
                if current_version.covers_path(item.path)
                and not current_version.is_opaque(item.path)
            }
        )
    except FileNotFoundError:
        raise AutoopsError(f"the quarantine batch {batch_path} no longer exists") from None


def _load_item(batch_path: Path, item: quarantine.QuarantineItem) -> ConfigItem | None:
    if not (file_stat := item.file_stat):
        return None
    data = os.fsencode(item.content)
    if file_stat.kind is FileType.FILE:
        data = (batch_path / item.content).read_bytes()
        if hashing.create_hasher(data).hexdigest() != item.content:
            raise AutoopsError(f"the copy of {item.path} in {batch_path} is corrupt")
    return ConfigItem(file_stat.kind, file_stat.mode, (file_stat.uid, file_stat.gid), data)


def _get_quota(ctx: Context) -> int | None:
    return None if ctx.caller.interactive else quarantine.DEFAULT_QUOTA_BYTES


def _replace_link(directory: DirectoryHandle, name: str, item: ConfigItem) -> None:
    partial_name = f".{generate_id()}{PARTIAL_SUFFIX}"
    directory.create_symlink(partial_name, os.fsdecode(item.data))
    try:
        directory.set_owner(partial_name, *item.owner)
        directory.rename(partial_name, name)
    except OSError:
        directory.unlink(partial_name)
        raise
