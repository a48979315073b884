"""Finds a service of a Compose project whose containers were removed while the others run."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.host.containers.model import PROJECT_LABEL, ContainerSummary
from autoops.host.containers.selection import ContainerSelector
from autoops.host.services import ServicePhase
from autoops.model import FrozenStruct
from autoops.tools.services.containers.states import Member

_KEY_PREFIX = "services:project:"
_MAX_FILE_BYTES = 2**20


class MemberRecord(FrozenStruct, frozen=True):
    container_name: str
    config_files: tuple[str, ...]


class _ComposeFile(FrozenStruct, frozen=True):
    services: dict[str, dict[str, Any]] = {}


def find_removed_member(ctx: Context, service: ServiceConfig, members: Sequence[Member]) -> str:
    """Record the running `members`, and return the name of an earlier one that is gone, or "".

    A completed job, and a service that the Compose file no longer starts, are not expected.
    """
    key, key_value = _KEY_PREFIX + service.name, ctx.store.key_value
    saved = key_value.get(key, dict[str, MemberRecord]) or {}
    records = dict(saved) if members else {}
    for member in members:
        compose, state = member.container.compose, member.state
        if state.phase is ServicePhase.IDLE or state.is_job_running:
            records.pop(compose.service, None)
        elif state.phase is ServicePhase.RUNNING:
            records[compose.service] = MemberRecord(member.container.name, compose.config_files)
    absent_names = records.keys() - {member.container.compose.service for member in members}
    records = {
        name: record
        for name, record in records.items()
        if name not in absent_names
        or (_is_member(ctx, service, record) and _is_started_by_default(name, record.config_files))
    }
    if records != saved:
        key_value.put(key, records)
    return min((records[name].container_name for name in absent_names & records.keys()), default="")


def _is_member(ctx: Context, service: ServiceConfig, record: MemberRecord) -> bool:
    labels = {PROJECT_LABEL: service.compose_project or ""}
    summary = ContainerSummary("", (record.container_name,), labels=labels)
    return ContainerSelector(ctx.config).find_owner(summary) == service.name


def _is_started_by_default(name: str, config_files: Sequence[str]) -> bool:
    """Return whether `compose up` starts the service `name`. False if a file cannot be read."""
    with suppress(OSError, ValueError):
        paths = [Path(config_file) for config_file in config_files]
        if all(path.is_file() and path.stat().st_size <= _MAX_FILE_BYTES for path in paths):
            files = [msgspec.yaml.decode(path.read_bytes(), type=_ComposeFile) for path in paths]
            definitions = [file.services[name] for file in files if name in file.services]
            return bool(definitions) and not any(map(_is_optional, definitions))
    return False


def _is_optional(definition: dict[str, Any]) -> bool:
    deploy = definition.get("deploy")
    replica_count = deploy.get("replicas") if isinstance(deploy, dict) else None
    return bool(definition.get("profiles")) or 0 in (definition.get("scale"), replica_count)
