"""Chooses which configuration changes to revert. It reads and writes nothing itself."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

from autoops.host.trees import FileType
from autoops.model import FrozenStruct
from autoops.tools.services.config_files import ConfigItem, ConfigVersion, find_previous_versions

_MAX_SINGLE_CHANGE_TRIALS = 8


class ConfigFileChange(FrozenStruct, frozen=True):
    path: str
    previous_item: ConfigItem | None
    """The state that reverting the change restores. None if the path did not exist."""


def list_writable_paths(
    history: Sequence[ConfigVersion], edited_version: ConfigVersion
) -> list[str]:
    """Return the paths that a rollback of `edited_version` may change."""
    return sorted(
        path
        for path, previous_version in find_previous_versions(history, edited_version).items()
        if not previous_version.is_opaque(path) and not edited_version.is_opaque(path)
    )


def list_changes(
    history: Sequence[ConfigVersion],
    edited_version: ConfigVersion,
    get_change_time_ns: Callable[[str], int],
) -> list[ConfigFileChange]:
    """Return the changes from `history[0]` through `edited_version`, newest first."""
    ranked_changes = []
    for path in list_writable_paths(history, edited_version):
        states = [
            (index, version.items.get(path))
            for index, version in enumerate((*history, edited_version))
            if version.covers_path(path) and not version.is_opaque(path)
        ]
        change_time_ns = get_change_time_ns(path)
        for (_, previous_item), (index, current_item) in pairwise(states):
            if previous_item != current_item:
                # Reverting a new directory also removes its entries, so that comes last.
                is_new_directory = _is_directory(current_item) and not _is_directory(previous_item)
                rank = (not is_new_directory, index, change_time_ns, path)
                ranked_changes.append((rank, ConfigFileChange(path, previous_item)))
    ranked_changes.sort(key=lambda pair: pair[0], reverse=True)
    return [change for _, change in ranked_changes]


def revert_changes(
    history: Sequence[ConfigVersion],
    edited_version: ConfigVersion,
    changes: Sequence[ConfigFileChange],
) -> ConfigVersion:
    """Return `edited_version` without `changes`, which are newest first, as a consistent tree."""
    replacements = {change.path: change.previous_item for change in changes}
    for path in [path for path, item in replacements.items() if item]:
        for parent in map(str, Path(path).parents):
            if not _is_directory(replacements.get(parent, edited_version.items.get(parent))):
                states = (version.items.get(parent) for version in history)
                if edited_version.covers_path(parent) and (
                    directory := next(filter(_is_directory, states), None)
                ):
                    replacements[parent] = directory
    removed_paths = {Path(path) for path, item in replacements.items() if not _is_directory(item)}
    orphaned_paths = [
        path for path in edited_version.items if not removed_paths.isdisjoint(Path(path).parents)
    ]
    return edited_version.replace_items(replacements | dict.fromkeys(orphaned_paths))


def find_minimal_subset(
    change_count: int, is_sufficient: Callable[[list[int]], bool], may_continue: Callable[[], bool]
) -> list[int] | None:
    """Return the sorted indexes of changes that are sufficient to revert, or None.

    Low indexes are preferred, and no index can be dropped from the result, unless `may_continue`
    ends the search early. After that, `is_sufficient` is called at most once, with all indexes.
    """
    # In this phase the first success ends the search, so the service comes up only once.
    for index in range(min(change_count, _MAX_SINGLE_CHANGE_TRIALS)):
        if may_continue() and is_sufficient([index]):
            return [index]
    failing_length, length = 0, 1
    while True:
        length = min(2 * length, change_count) if may_continue() else change_count
        if is_sufficient(list(range(length))):
            break
        if length == change_count:
            return None
        failing_length = length
    # Invariant: the first `length` indexes together with `required` are sufficient.
    required: list[int] = []
    while length and may_continue():
        if length - failing_length > 1:
            middle = (failing_length + length) // 2
            if is_sufficient([*range(middle), *required]):
                length = middle
            else:
                failing_length = middle
        else:
            failing_length, length = 0, length - 1
            required.insert(0, length)
            if is_sufficient(required):
                length = 0
    return [*range(length), *required]


def _is_directory(item: ConfigItem | None) -> bool:
    return item is not None and item.kind is FileType.DIRECTORY
