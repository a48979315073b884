"""Finds the changes that preceded an incident and are related to its subject."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath

from autoops.base.background import BackgroundTask
from autoops.config import Config
from autoops.config.services import ServiceConfig
from autoops.context import Context
from autoops.errors import AutoopsError
from autoops.host import packages
from autoops.model import ActionEffect, ActionStatus, ChangeRecord, Finding, Incident, TargetKind
from autoops.state.service_evidence import ServiceEvidence
from autoops.units import MINUTE, Timestamp

LOOKBACK_WINDOW_S = 30 * MINUTE
_MAX_CHANGE_COUNT = 20
_PACKAGE_TIMEOUT_S = 5.0
"""The timeout of the package query, which delays both the alert and verification."""
_UNIT_DIRECTORY = "/usr/lib/systemd/system"
_CONFIGURATION_KINDS = ("bad_config", "missing", "probe_misconfigured")
"""Findings that an edit of autoops's own configuration can cause."""
_SELF_CONTAINED_KINDS = ("reload_failed", "cert_expiring")
"""Findings that no change to a dependency can cause."""
_GENERIC_STEMS = ("system", "systemd", "service", "server")


class _ChangeScope:
    """The services and paths whose changes can explain a finding."""

    def __init__(self, ctx: Context, finding: Finding) -> None:
        self._finding = finding
        services = _find_services(ctx.config, finding)
        self.names = {finding.subject, *(service.name for service in services)}
        self._stems = {_get_stem(name) for name in self.names if not os.path.isabs(name)}
        self._stems.difference_update(("", *_GENERIC_STEMS))
        self._programs = {_get_stem(PurePath(s.command[0]).name) for s in services if s.command}
        self._paths: list[str | PurePath] = [finding.subject]
        for service in services:
            self._paths += [*service.config, *service.command, service.directory or ""]
        if finding.kind in _CONFIGURATION_KINDS:
            self._paths.append(ctx.home.config_file)

    def includes_change(self, change: ChangeRecord) -> bool:
        if change.kind == "reboot":
            return True
        if change.kind == "file" and self._finding.kind == "files_changed":
            return False  # the finding's evidence already names the relevant files
        if change.kind == "package" and not os.path.isabs(change.subject):
            stem = _get_stem(change.subject)
            is_named = _contains_word(self._finding.summary, change.subject)
            return is_named or stem in self._stems or stem in self._programs
        return self.includes_subject(change.subject)

    def includes_subject(self, subject: str) -> bool:
        """Return whether the service or path `subject` is related, as /etc/nginx is to nginx."""
        if not os.path.isabs(subject):
            return subject.removesuffix(".service") in {
                name.removesuffix(".service") for name in self.names
            }
        path = PurePath(subject)
        # Exclude the root directory, which would match every path.
        roots = [root for root in map(PurePath, self._paths) if root.anchor and root.name]
        return any(path.is_relative_to(root) or path == root.parent for root in roots) or any(
            _get_stem(part) in self._stems for part in path.parts
        )


def find_recent_changes(ctx: Context, incident: Incident) -> tuple[ChangeRecord, ...]:
    """Return the changes that may have caused `incident`, oldest first."""
    opened_at, scope = incident.opened_at, _ChangeScope(ctx, incident.finding)
    since, until = opened_at.wall - LOOKBACK_WINDOW_S, opened_at.wall + 2
    changes = list(filter(scope.includes_change, ctx.store.records.list_since(ChangeRecord, since)))
    package_task = BackgroundTask(lambda: _find_package_changes(scope, since))
    if package_task.is_done(max_age_s=_PACKAGE_TIMEOUT_S):
        with suppress(AutoopsError, OSError):
            changes += package_task.get_result()
    # Stream the entries and retain the newest of each summary: the audit log may have thousands.
    actions = _find_actions(ctx, incident, scope, since)
    changes += {action.summary: action for action in actions if action.at <= until}.values()
    if opened_at.uptime_s < LOOKBACK_WINDOW_S and all(
        change.kind != "reboot" for change in changes
    ):
        booted_at = Timestamp(opened_at.wall - opened_at.uptime_s)
        changes.append(ChangeRecord(booted_at, "reboot", "host", "the machine booted"))
    changes.sort(key=lambda change: change.at)
    latest_by_summary = {change.summary: change for change in changes if change.at <= until}
    return tuple(sorted(latest_by_summary.values(), key=lambda c: c.at)[-_MAX_CHANGE_COUNT:])


def _find_services(config: Config, finding: Finding) -> list[ServiceConfig]:
    """Return the configured services that `finding` concerns, and their dependencies."""
    if finding.check == "services":
        names = [finding.subject, ServiceEvidence.from_finding(finding).service or ""]
    else:
        text = f"{finding.subject} {finding.summary}"
        names = [service.name for service in config.services if _contains_word(text, service.name)]
    services: dict[str, ServiceConfig] = {}
    while names:
        if (service := config.find_service(names.pop())) and service.name not in services:
            services[service.name] = service
            if finding.kind not in _SELF_CONTAINED_KINDS:
                names += service.depends_on
    return list(services.values())


def _find_package_changes(scope: _ChangeScope, since: float) -> list[ChangeRecord]:
    """Return changes of packages that match by name or contain a unit, as bind9 contains named."""
    if not (changes := packages.list_recent_changes(since)):
        return []
    owners = {
        _get_stem(file.package)
        for file in packages.list_package_files(_UNIT_DIRECTORY, int(since * 1e9))
        if scope.includes_subject(PurePath(file.path).name)
    }
    return [c for c in changes if scope.includes_change(c) or _get_stem(c.subject) in owners]


def _find_actions(
    ctx: Context, incident: Incident, scope: _ChangeScope, since: float
) -> Iterator[ChangeRecord]:
    for entry in ctx.store.audit_log.iter_since(since):
        if (
            entry.result is ActionStatus.DONE
            and entry.effect is not ActionEffect.ADDITIVE
            and entry.incident != incident.id
            and entry.data.get("files") != 0  # a cleanup that found nothing to delete
            and not any(target.has_kind(TargetKind.DRILL) for target in entry.targets)
            and any(scope.includes_subject(target.name) for target in entry.targets)
        ):
            yield ChangeRecord(
                entry.at.wall, "action", entry.action, f"autoops: {entry.description}"
            )


def _get_stem(name: str) -> str:
    """Return the first word: `postgresql` for `postgresql@15-main` and `postgresql-client-15`."""
    return re.split(r"[-_@.: ]", name.lower(), maxsplit=1)[0]


def _contains_word(text: str, word: str) -> bool:
    return word in re.split(r"[\s/\\:,;()]+", text)
