"""Reads and compares the files that a service lists under `config`, and their link targets."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

lazy from blake3 import blake3

from autoops.codec import encode
from autoops.errors import AutoopsError
from autoops.home import Home
from autoops.host.atomic_write import is_partial_name
from autoops.host.trees import (
    DirectoryHandle,
    FileStat,
    FileType,
    WalkEntry,
    open_root,
    resolve_trusted_path,
    walk,
)
from autoops.model import FrozenStruct
from autoops.units import Size
lazy from autoops.tools.services.link_targets import (
    LinkAuthors,
    is_configuration,
    is_owned_by_authors,
    trace_link,
)

MAX_ENTRIES = 2000
MAX_BYTES = 4_000_000


class ConfigItem(FrozenStruct, frozen=True):
    kind: FileType
    """`SPECIAL` marks an opaque item: a link target that is neither read nor written."""
    mode: int
    owner: tuple[int, int]
    data: bytes = b""
    """A file's content, a link's target, or the ctime of an opaque item."""


class ConfigVersion(FrozenStruct, frozen=True, omit_defaults=True):
    """Defaults are omitted, so that `id` is the same as in releases without `link_roots`."""

    roots: tuple[str, ...]
    """The configured paths, with their links resolved."""
    items: dict[str, ConfigItem]
    """By absolute path, sorted, so that a directory precedes its entries."""
    link_roots: dict[str, LinkAuthors] = {}
    """The paths outside `roots` that links lead to or through. They may be absent."""

    @property
    def id(self) -> str:
        return blake3(encode(self).encode()).hexdigest(8)

    def list_changed_paths(self, other: ConfigVersion) -> list[str]:
        """Omit paths that only one version covers: a newly linked file is not a new file."""
        return [
            path
            for path in sorted({*self.items, *other.items})
            if self.items.get(path) != other.items.get(path)
            and self.covers_path(path)
            and other.covers_path(path)
        ]

    def covers_path(self, path: str) -> bool:
        """Return whether the version records the state of `path`, which may be its absence."""
        if path in self.items:
            return True
        for ancestor in (path, *map(str, Path(path).parents)):
            if self.is_opaque(ancestor):
                return False
            if ancestor in self.roots or ancestor in self.link_roots:
                return True
        return False

    def is_under_roots(self, path: str) -> bool:
        return any(map(Path(path).is_relative_to, self.roots))

    def is_opaque(self, path: str) -> bool:
        """Return whether `path` is a link target that is neither read nor written."""
        return path in self.items and self.items[path].kind is FileType.SPECIAL

    def replace_items(self, replacements: Mapping[str, ConfigItem | None]) -> ConfigVersion:
        """Return a copy with `replacements` applied. A value of None removes the path."""
        merged_items = sorted({**self.items, **replacements}.items())
        return ConfigVersion(
            self.roots, {path: item for path, item in merged_items if item}, self.link_roots
        )

    def strip_link_targets(self) -> ConfigVersion:
        """Return the version as release 0.1.0 would have read it."""
        return ConfigVersion(
            self.roots, {p: item for p, item in self.items.items() if self.is_under_roots(p)}
        )


class _SizeLimitError(AutoopsError):
    pass


def read_version(
    home: Home, paths: Iterable[Path], link_roots: Mapping[str, LinkAuthors] | None = None
) -> tuple[ConfigVersion, float]:
    """Return the current version of `paths`, and the wall-clock time of its last change.

    `link_roots`, those of an earlier version, are read even if no link leads to them any more.
    """
    reader = _VersionReader(home, tuple(str(resolve_trusted_path(path)) for path in paths))
    for root in reader.version.roots:
        reader.read_tree(Path(root), ())
    reader.follow_links()
    for path, authors in (link_roots or {}).items():
        reader.read_link_root(Path(path), authors)
    reader.follow_links()
    version = reader.version
    sorted_version = ConfigVersion(
        version.roots, dict(sorted(version.items.items())), dict(sorted(version.link_roots.items()))
    )
    return sorted_version, reader.changed_ns / 1e9


def find_previous_versions(
    history: Sequence[ConfigVersion], edited_version: ConfigVersion
) -> dict[str, ConfigVersion]:
    """Map each changed path of `edited_version` to the oldest version in `history` that differs."""
    return {
        path: version
        for version in reversed(history)
        for path in version.list_changed_paths(edited_version)
    }


def read_item(
    directory: DirectoryHandle, name: str, file_stat: FileStat, max_bytes: int = MAX_BYTES
) -> ConfigItem:
    """Read one entry. Read at most one byte more than `max_bytes` of a file."""
    data = b""
    if file_stat.kind is FileType.LINK:
        data = os.fsencode(directory.read_link(name))
    elif file_stat.kind is FileType.FILE:
        file, file_stat = directory.open(name)
        with file:
            data = file.read(min(file_stat.size, max_bytes) + 1)
    return ConfigItem(file_stat.kind, file_stat.mode, (file_stat.uid, file_stat.gid), data)


def get_change_time_ns(path: str) -> int:
    """Return the ctime of `path` or, if it is absent, of its nearest existing ancestor."""
    for candidate in (Path(path), *Path(path).parents):
        with suppress(OSError), open_root(candidate.parent) as parent:
            if file_stat := parent.stat(candidate.name):
                return file_stat.ctime_ns
    return 0


class _VersionReader:
    """Builds one version. It opens every path by handles, so a swapped link redirects nothing."""

    def __init__(self, home: Home, roots: tuple[str, ...]) -> None:
        self.version = ConfigVersion(roots, {}, {})
        self.changed_ns = 0
        self._excluded_paths = {
            str(path) for path in (*home.internal_directories, home.drills_dir, home.config_file)
        }
        self._total_bytes = 0
        self._pending_links: list[tuple[Path, LinkAuthors]] = []

    def read_tree(self, root: Path, authors: LinkAuthors) -> None:
        """Add all entries below `root`. If this raises, nothing is added."""
        items: dict[str, ConfigItem] = {}
        total_bytes, changed_ns = self._total_bytes, self.changed_ns
        for directory, name, file_stat in _walk_entries(root, self._excluded_paths, authors):
            if (path := directory.join_path(name)) in self.version.items:
                continue
            item = None
            if is_owned_by_authors(file_stat.uid, authors):
                item = read_item(directory, name, file_stat, MAX_BYTES - total_bytes)
            if not item or not is_owned_by_authors(item.owner[0], authors):  # of the opened file
                item = _create_opaque_item(file_stat.ctime_ns)
            items[path], total_bytes = item, total_bytes + len(item.data)
            # A second stat, so that an edit during the read counts as a change.
            changed_ns = max(changed_ns, (directory.stat(name) or file_stat).ctime_ns)
            if total_bytes > MAX_BYTES or len(items) + len(self.version.items) > MAX_ENTRIES:
                raise _SizeLimitError(
                    f"{root} exceeds the limit of {MAX_ENTRIES:,} files and {Size(MAX_BYTES)};"
                    " list only the configuration itself under `config`"
                )
        self.version.items.update(items)
        self._total_bytes, self.changed_ns = total_bytes, changed_ns
        link_paths = sorted(path for path, item in items.items() if item.kind is FileType.LINK)
        self._pending_links += [(Path(path), authors) for path in link_paths]

    def follow_links(self) -> None:
        while self._pending_links:
            with suppress(OSError):  # the link has vanished, or this user cannot resolve it
                for path, authors in trace_link(*self._pending_links.pop(0)):
                    self.read_link_root(path, authors)

    def read_link_root(self, path: Path, authors: LinkAuthors) -> None:
        """Add a link target. It is opaque if too large, unreadable or not owned by `authors`."""
        version = self.version
        if (
            version.covers_path(str(path))
            or any(Path(root).is_relative_to(path) for root in version.roots)
            or any(map(path.is_relative_to, self._excluded_paths))
            or not is_configuration(path)
        ):
            return
        version.link_roots[str(path)] = authors
        with suppress(OSError, _SizeLimitError):
            self.read_tree(path, authors)
            if str(path) in version.items:
                return
            # It is absent. A rollback may create it only where its authors could.
            with open_root(path.parent) as parent:
                if is_owned_by_authors(parent.fstat().uid, authors):
                    return
        # The ctime of a directory says little about its files, and changes with any data in it.
        has_ctime = os.path.lexists(path) and not os.path.isdir(path)
        changed_ns = get_change_time_ns(str(path)) if has_ctime else 0
        version.items[str(path)] = _create_opaque_item(changed_ns)
        self.changed_ns = max(self.changed_ns, changed_ns)


def _create_opaque_item(changed_ns: int) -> ConfigItem:
    return ConfigItem(FileType.SPECIAL, 0, (0, 0), b"%d" % changed_ns)


def _walk_entries(
    root: Path, excluded_paths: set[str], authors: LinkAuthors
) -> Iterator[tuple[DirectoryHandle, str, FileStat]]:
    def raise_error(error: OSError) -> None:
        raise error

    def is_included(entry: WalkEntry) -> bool:
        return (
            entry.file_stat.kind is not FileType.SPECIAL
            and entry.directory.join_path(entry.name) not in excluded_paths
            and not is_partial_name(entry.name)
        )

    def may_enter(entry: WalkEntry) -> bool:
        return is_included(entry) and is_owned_by_authors(entry.file_stat.uid, authors)

    if not os.path.lexists(root):
        return
    with open_root(root.parent) as parent:
        if not (file_stat := parent.stat(root.name)) or file_stat.kind is FileType.SPECIAL:
            return
        yield parent, root.name, file_stat
        if file_stat.kind is FileType.DIRECTORY and is_owned_by_authors(file_stat.uid, authors):
            with parent.open_directory(root.name) as root_directory:
                for entry in filter(
                    is_included,
                    walk(root_directory, on_error=raise_error, should_descend=may_enter),
                ):
                    yield entry.directory, entry.name, entry.file_stat
