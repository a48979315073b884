"""Converts `check system`, `check filesystem` and `check network`."""

import os
import shutil
from collections import defaultdict
from dataclasses import dataclass

import psutil

from autoops.admin.monit.document import Document, format_duration
from autoops.admin.monit.rules import GREATER, LESS, Rule, parse_rules
from autoops.admin.monit.statements import NUMBER, Check, UnsupportedError
from autoops.config.base import ThresholdLevels
from autoops.config.health import ThresholdsConfig
from autoops.host import mounts

_DISABLED_PERCENT = 101


@dataclass
class Limit:
    rule: Rule
    percent: float
    duration_s: int = 0


def convert_system(check: Check, document: Document, interval_s: int) -> None:
    if any(table.header.startswith("[thresholds") for table in document.tables):
        raise UnsupportedError("an earlier check system has set the thresholds")
    limits_by_name = defaultdict(list)
    for rule in parse_rules(check):
        with rule.statement.record_outcome():
            name, percent = _take_system_limit(rule)
            limits_by_name[name].append(Limit(rule, percent, rule.take_cycle_count() * interval_s))
            rule.note_alert_only()
    for name, limits in limits_by_name.items():
        keys = _build_levels(limits, getattr(ThresholdsConfig(), name))
        duration_s = max(limit.duration_s for limit in limits)
        keys["for"] = format_duration(duration_s)
        document.add_table(f"[thresholds.{name}]", **keys)
        for limit in limits:
            if limit.duration_s < duration_s:
                limit.rule.statement.add_note(f"both levels share for = {keys['for']}")


def convert_filesystem(check: Check, document: Document, _interval_s: int) -> None:
    if not (path := check.header.take_value("path")):
        raise UnsupportedError("the check has no path")
    mount_point = _find_mount_point(path)
    limits = []
    for rule in parse_rules(check):
        statement = rule.statement
        with statement.record_outcome():
            if statement.take_tokens("changed", "fsflags?"):
                statement.add_note("autoops reports only a change to read-only")
            elif statement.has_keyword("inodes?"):
                raise UnsupportedError("the thresholds for space also apply to inodes")
            elif statement.take_tokens("space"):
                limits.append(Limit(rule, _take_space_percent(rule, mount_point)))
            else:
                raise UnsupportedError("autoops has no equivalent")
            rule.note_no_delay()
            rule.note_alert_only()
    levels = _build_levels(limits, ThresholdsConfig().disk) if limits else {}
    table = document.add_table("[[disk]]", path=mount_point or path, **levels)
    if not mount_point:
        table.disabled_reason = f"{path} is not mounted on this machine"
    elif mount_point != "/":
        check.header.add_note("autoops neither reports nor mounts a filesystem that is not mounted")


def convert_network(check: Check, _document: Document, _interval_s: int) -> None:
    check.header.take_value("interface|address")
    check.header.add_note("autoops checks every interface without configuration")
    for rule in parse_rules(check):
        with rule.statement.record_outcome():
            statement = rule.statement
            if not (
                statement.take_tokens("link", "down") or statement.take_tokens("failed", "link")
            ):
                raise UnsupportedError("autoops reports only lost links and link errors")
            rule.note_no_delay()
            rule.note_alert_only()


def _take_system_limit(rule: Rule) -> tuple[str, float]:
    """Return the name of the threshold and the limit in percent."""
    statement = rule.statement
    if statement.take_tokens("loadavg|load"):
        core_count = 1 if statement.take_tokens("core") else os.cpu_count() or 1
        if not (texts := statement.take_tokens(GREATER, NUMBER)):
            raise UnsupportedError("only an upper limit is converted")
        statement.take_tokens("(?:1|5|15)m(?:in)?") or statement.take_tokens("1|5|15", "m|min")
        statement.add_note("autoops has one load threshold, in percent of the number of cores")
        return "load", 100 * float(texts[1]) / core_count
    if statement.take_tokens("cpu"):
        if statement.take_tokens("us|usr|user"):
            statement.add_note("autoops also counts system, nice and steal time")
        elif statement.has_keyword("sy|sys|system|wa|wait|nice|.*irq|steal|guest.*"):
            raise UnsupportedError("autoops measures only the total CPU use")
        return "cpu", rule.take_percent()
    if statement.take_tokens("mem|memory"):
        return "memory", rule.take_quantity(GREATER, psutil.virtual_memory().total)[1]
    if statement.take_tokens("swap"):
        return "swap", rule.take_quantity(GREATER, psutil.swap_memory().total)[1]
    raise UnsupportedError("autoops has no equivalent")


def _take_space_percent(rule: Rule, mount_point: str) -> float:
    total_bytes = shutil.disk_usage(mount_point).total if mount_point else 0
    if rule.statement.take_tokens("free"):
        return max(0, 100 - rule.take_quantity(LESS, total_bytes)[1])
    return rule.take_quantity(GREATER, total_bytes)[1]


def _build_levels(limits: list[Limit], defaults: ThresholdLevels) -> dict[str, str]:
    """Return the lowest limit as `warning`, and the highest as `critical`."""
    percents = [limit.percent for limit in limits]
    warning, critical = min(percents), max(percents)
    for limit in limits:
        if warning < limit.percent < critical:
            limit.rule.statement.reject("autoops has only two levels, warning and critical")
    if warning == critical:
        critical = max(critical, defaults.critical)
    if defaults.critical < _DISABLED_PERCENT:
        warning, critical = min(warning, _DISABLED_PERCENT), min(critical, _DISABLED_PERCENT)
    return {"warning": f"{round(warning, 2):g}%", "critical": f"{round(critical, 2):g}%"}


def _find_mount_point(path: str) -> str:
    """Return the mount point of a device, a share or a directory, or "" if it is not mounted."""
    names = (path, os.path.realpath(path))
    for mount in mounts.list_mounts():
        is_source = mount.source == path or os.path.realpath(mount.source) in names
        if str(mount.path) in names or (is_source and mount.is_filesystem_root):
            return str(mount.path)
    return path if os.path.isdir(path) else ""
