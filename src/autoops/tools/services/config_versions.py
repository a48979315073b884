"""The saved versions of a service's configuration, which only the owner of autoops can read."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from msgspec.structs import replace

from autoops.codec import decode, encode
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import atomic_write, paths
from autoops.host.services import ServiceState
from autoops.model import Finding, FrozenStruct, Target
from autoops.state.service_evidence import ServiceEvidence
from autoops.tools.services.config_files import (
    ConfigVersion,
    find_previous_versions,
    get_change_time_ns,
    read_version,
)
lazy from autoops.base import quarantine
lazy from autoops.tools.services import config_writer
lazy from autoops.tools.services.config_diff import format_diff

_MAX_GOOD_VERSION_COUNT = 10
_MAX_CHECKPOINT_COUNT = 20
_KEY_PREFIX = "services:good:"


class LastGoodConfig(FrozenStruct, frozen=True):
    """The last version that the service started with, and then stayed healthy on."""

    version: str
    loaded_at: float
    """The time of that start, or of the latest reload after which the service stayed healthy."""
    has_link_targets: bool = False
    """False if release 0.1.0 saved it."""
    checkpoints: tuple[str, ...] = ()
    """The later versions that were on disk while the service was healthy, oldest first.

    The service may have reloaded any of them: a reload by signal leaves no trace.
    """
    rollback_batch: str = ""
    """The quarantine batch of a rollback that is running or was interrupted."""
    reloaded_version: str = ""
    """The version that was on disk at the latest reload."""


class ConfigEdit(FrozenStruct, frozen=True):
    """How the files differ from the last good version."""

    good_version_id: str
    current_version_id: str
    paths: tuple[str, ...]
    """The most recently changed first."""
    diff: str

    @property
    def evidence(self) -> ServiceEvidence:
        return ServiceEvidence(
            diff=self.diff, changed=list(self.paths[:50]), changed_count=len(self.paths)
        )

    def mark_as_cause(self, finding: Finding) -> Finding:
        """Return `finding` with this edit as its cause, for which the playbook plans a rollback."""
        good_id, edited_id = self.good_version_id, self.current_version_id
        evidence = replace(self.evidence, good_version=good_id, edited_version=edited_id)
        return evidence.add_to_finding(replace(finding, fingerprint=f"edit:{good_id}:{edited_id}"))


def get_last_good(ctx: Context, name: str) -> LastGoodConfig | None:
    return ctx.store.key_value.get(_KEY_PREFIX + name, LastGoodConfig)


def save_last_good(ctx: Context, name: str, version: ConfigVersion, loaded_at: float) -> None:
    _save_version(_get_directory(ctx, name) / "good", version, _MAX_GOOD_VERSION_COUNT)
    ctx.store.key_value.put(
        _KEY_PREFIX + name, LastGoodConfig(version.id, loaded_at, has_link_targets=True)
    )
    shutil.rmtree(_get_directory(ctx, name) / "checkpoints", ignore_errors=True)


def record_reload(ctx: Context, name: str, version: ConfigVersion, loaded_at: float) -> None:
    """Save `version` as a checkpoint, or as the last good version if there is no usable one.

    A reload does not prove that the service can start on `version`: `kill -HUP` succeeds even if
    the service rejects the files and keeps its old configuration.
    """
    last_good, good_roots = get_last_good(ctx, name), None
    if last_good and last_good.has_link_targets:
        with suppress(AutoopsError):
            good_roots = load_version(ctx, name, last_good.version).roots
    if good_roots != version.roots:
        save_last_good(ctx, name, version, loaded_at)
        return
    save_checkpoint(ctx, name, version)
    _update_last_good(
        ctx, name, loaded_at=loaded_at, reloaded_version=version.id, rollback_batch=""
    )


def save_checkpoint(ctx: Context, name: str, version: ConfigVersion) -> None:
    """Save `version`, unless there is no last good version or `version` is already the latest."""
    last_good, version_id = get_last_good(ctx, name), version.id
    if last_good and version_id != (last_good.version, *last_good.checkpoints)[-1]:
        _save_version(_get_directory(ctx, name) / "checkpoints", version, _MAX_CHECKPOINT_COUNT)
        _update_last_good(
            ctx, name, checkpoints=(*last_good.checkpoints, version_id)[-_MAX_CHECKPOINT_COUNT:]
        )


def set_rollback_batch(ctx: Context, name: str, batch_name: str) -> None:
    _update_last_good(ctx, name, rollback_batch=batch_name)


def load_history(ctx: Context, name: str, version_id: str) -> list[ConfigVersion]:
    """Return version `version_id`, then its checkpoints if it is the last good version."""
    history, last_good = [load_version(ctx, name, version_id)], get_last_good(ctx, name)
    for checkpoint_id in (
        last_good.checkpoints if last_good and last_good.version == version_id else ()
    ):
        with suppress(AutoopsError):  # a corrupt checkpoint only makes a rollback coarser
            history.append(load_version(ctx, name, checkpoint_id))
    return [version for version in history if version.roots == history[0].roots]


def load_version(ctx: Context, name: str, version_id: str) -> ConfigVersion:
    for path in _get_directory(ctx, name).glob("*/*/version.json"):
        if path.parent.name == version_id:
            with suppress(ValueError):  # a corrupt copy counts as missing
                if (version := decode(path.read_bytes(), ConfigVersion)).id == version_id:
                    return version
    raise AutoopsError(f"version {version_id} of the configuration of {name} is no longer stored")


def delete_versions(ctx: Context, name: str) -> None:
    """Delete every saved copy, including quarantined ones. `name` must be a drill's canary."""
    quarantine.delete_canary_batches(ctx.home, Target.for_service(name))
    ctx.store.key_value.delete(_KEY_PREFIX + name)
    shutil.rmtree(_get_directory(ctx, name), ignore_errors=True)


def find_unverified_edit(
    ctx: Context, service: ServiceConfig, state: ServiceState
) -> ConfigEdit | None:
    """Return the edit that the latest run started with, if that run never proved healthy."""
    last_good = get_last_good(ctx, service.name) if service.config else None
    if not last_good:
        return None
    if edit := find_interrupted_rollback(ctx, service):
        return edit
    if last_good.loaded_at == state.loaded_at or state.was_killed:
        return None
    return find_edit(ctx, service, changed_before=state.loaded_at)


def find_edit(
    ctx: Context, service: ServiceConfig, changed_before: float = math.inf
) -> ConfigEdit | None:
    """Return the edit since the last good version; None if it is later than `changed_before`."""
    if not service.config or not (last_good := get_last_good(ctx, service.name)):
        return None
    history = load_history(ctx, service.name, last_good.version)
    current_version, changed_at = read_version(ctx.home, service.config, history[0].link_roots)
    if changed_at > changed_before or history[0].roots != current_version.roots:
        return None
    # What changed after the latest reload is the likeliest cause, so the diff starts there.
    reload_indexes = [
        i for i, version in enumerate(history) if version.id == last_good.reloaded_version
    ]
    if reload_indexes and (
        edit := _build_edit(history[reload_indexes[-1] :], current_version, current_version.id)
    ):
        return replace(edit, good_version_id=last_good.version)
    return _build_edit(history, current_version, current_version.id)


def find_interrupted_rollback(ctx: Context, service: ServiceConfig) -> ConfigEdit | None:
    """Return the edit that a killed rollback was reverting, if part of it is still reverted."""
    last_good = get_last_good(ctx, service.name)
    if not last_good or not last_good.rollback_batch:
        return None
    history = load_history(ctx, service.name, last_good.version)
    current_version, _ = read_version(ctx.home, service.config, history[0].link_roots)
    edited_version = recover_edit(ctx, service.name, history, current_version)
    return (
        None
        if edited_version == current_version
        else _build_edit(history, edited_version, current_version.id)
    )


def recover_edit(
    ctx: Context, name: str, history: list[ConfigVersion], current_version: ConfigVersion
) -> ConfigVersion:
    """Return `current_version` without the writes of a killed rollback. Later edits remain."""
    last_good = get_last_good(ctx, name)
    if not last_good or not last_good.rollback_batch:
        return current_version
    try:
        edited_version = config_writer.load_quarantined_version(
            ctx.home, last_good.rollback_batch, current_version
        )
    except AutoopsError:  # the batch has expired or was deleted
        return current_version
    return current_version.replace_items(
        {
            path: edited_version.items.get(path)
            for path in edited_version.list_changed_paths(current_version)
            if any(
                version.items.get(path) == current_version.items.get(path) for version in history
            )
        }
    )


def has_changed_since_start(ctx: Context, service: ServiceConfig, state: ServiceState) -> bool:
    """Return whether a restart would load a configuration that has never run; True if unsure."""
    if not service.config:
        return False
    try:
        current_version, changed_at = read_version(ctx.home, service.config)
    except AutoopsError, OSError:
        return True
    last_good = get_last_good(ctx, service.name)
    if not last_good:
        return changed_at > state.loaded_at
    if current_version.id in (last_good.version, last_good.reloaded_version):
        return False
    if (
        not last_good.has_link_targets
        and last_good.version == current_version.strip_link_targets().id
    ):
        link_target_paths = (
            path for path in current_version.items if not current_version.is_under_roots(path)
        )
        return any(get_change_time_ns(p) / 1e9 > state.loaded_at for p in link_target_paths)
    return changed_at > state.loaded_at or last_good.loaded_at == state.loaded_at


def _build_edit(
    history: list[ConfigVersion], edited_version: ConfigVersion, current_version_id: str
) -> ConfigEdit | None:
    previous_versions = find_previous_versions(history, edited_version)

    def rank_path(path: str) -> tuple[bool, int]:
        """Rank a path last if it is back in its last good state, as a swap file is."""
        is_net_change = previous_versions[path] is history[0] or not history[0].covers_path(path)
        return is_net_change, get_change_time_ns(path)

    paths = sorted(previous_versions, key=rank_path, reverse=True)
    if not paths or not rank_path(paths[0])[0]:
        return None
    diff = format_diff({path: previous_versions[path] for path in paths}, edited_version)
    return ConfigEdit(history[0].id, current_version_id, tuple(paths), diff)


def _update_last_good(ctx: Context, name: str, **fields: Any) -> None:
    def save_fields() -> None:
        if last_good := get_last_good(ctx, name):
            ctx.store.key_value.put(_KEY_PREFIX + name, replace(last_good, **fields))

    ctx.store.run_in_transaction(save_fields, durable=True)


def _get_directory(ctx: Context, name: str) -> Path:
    return ctx.home.private_dir / "configs" / f"{quote(name, safe='')}.d"


def _save_version(parent_directory: Path, version: ConfigVersion, max_count: int) -> None:
    directory = parent_directory / version.id
    paths.create_private_directory(directory)
    atomic_write.write(directory / "version.json", encode(version))
    other_directories = sorted(
        set(parent_directory.iterdir()) - {directory}, key=os.path.getmtime, reverse=True
    )
    for expired_directory in other_directories[max_count - 1 :]:
        shutil.rmtree(expired_directory, ignore_errors=True)
