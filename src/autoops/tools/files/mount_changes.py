"""Compares the filesystems at and below a root with those that its baseline was taken on."""

import json
from collections.abc import Sequence
from pathlib import Path

from autoops.host import mounts
from autoops.host.filesystem_ids import get_storage_id
from autoops.host.mounts import Mount
from autoops.tools.files.root_baseline import RootBaseline, is_within

type MountLayout = dict[str, str]
"""Storage ids by baseline path: the root's own, and that of each mount point below it."""


def read_mount_layout(real_path: str, mount_table: Sequence[Mount]) -> MountLayout:
    """Return the current layout of the root at `real_path`, which has no symbolic links."""
    root_path = Path(real_path)
    layout = {"": _get_storage_id_at(root_path, root_path, mount_table)}
    for mount in mount_table:
        if root_path in mount.path.parents:
            storage_id = get_storage_id(mount, mount.path)
            if storage_id != _get_storage_id_at(mount.path, mount.path.parent, mount_table):
                layout[f"/{mount.path.relative_to(root_path).as_posix()}"] = storage_id
    return layout


def find_changed_mounts(root_baseline: RootBaseline) -> list[str]:
    """Return the baseline paths at which a filesystem was mounted, unmounted or exchanged."""
    recorded_layout = _load_recorded_layout(root_baseline)
    current_layout = read_mount_layout(root_baseline.metadata.real_path, mounts.list_mounts())
    return sorted(
        path
        for path in recorded_layout | current_layout
        if recorded_layout.get(path) != current_layout.get(path)
    )


def pop_remounted_paths(root_baseline: RootBaseline) -> set[str]:
    """Return the baseline paths whose recorded filesystem is back since the last call."""
    previous_paths = json.loads(root_baseline.read_metadata().changed_mounts or "[]")
    if (current_paths := find_changed_mounts(root_baseline)) != previous_paths:
        root_baseline.update_metadata(changed_mounts=json.dumps(current_paths))
    return set(previous_paths) - set(current_paths)


def accept_mounts(root_baseline: RootBaseline, path: str) -> None:
    """Record the current filesystems at and below `path` as the expected ones."""
    current_layout = read_mount_layout(
        root_baseline.read_metadata().real_path, mounts.list_mounts()
    )
    recorded_layout = _load_recorded_layout(root_baseline)
    if path and not recorded_layout:
        return  # `migrate_mount_layout` has not run yet
    layout = {key: value for key, value in recorded_layout.items() if not is_within(key, path)}
    layout |= {key: value for key, value in current_layout.items() if is_within(key, path)}
    root_baseline.update_metadata(mounts=json.dumps(layout))
    root_baseline.update_metadata(changed_mounts=json.dumps(find_changed_mounts(root_baseline)))


def migrate_mount_layout(root_baseline: RootBaseline) -> None:
    """Complete a baseline of release 0.1.0, which recorded no filesystems. Call it after a scan.

    A filesystem counts as the original one if it has no difference, or has an unchanged file.
    """
    if not root_baseline.read_metadata().mounts:
        current_layout = read_mount_layout(root_baseline.metadata.real_path, mounts.list_mounts())
        layout = {
            mount_point: storage_id
            for mount_point, storage_id in current_layout.items()
            if root_baseline.is_original_tree(mount_point)
        }
        if "" in layout:
            root_baseline.update_metadata(mounts=json.dumps(layout))


def _get_storage_id_at(path: Path, mounted_at: Path, mount_table: Sequence[Mount]) -> str:
    """Return the storage id that `path` has on the filesystem that contains `mounted_at`."""
    mount = mounts.find_mount(mounted_at, mount_table)
    return get_storage_id(mount, path) if path.is_relative_to(mount.path) else ""


def _load_recorded_layout(root_baseline: RootBaseline) -> MountLayout:
    return dict(json.loads(root_baseline.read_metadata().mounts or "{}"))
