"""Checks whether each disk is read-only, full, out of inodes, or forecast to become full."""

from autoops.base.report_builder import ReportBuilder
from autoops.base.thresholds import ThresholdTracker
from autoops.context import Context
from autoops.errors import HostError
from autoops.host.mounts import FilesystemUsage, Mount, MountTable
from autoops.model import Evidence, Finding, Status
from autoops.tools.health.cause_analysis import CauseAnalyzer, FindingCause
from autoops.tools.health.forecast import DiskForecaster
from autoops.tools.health.read_only import evaluate_mounts
from autoops.tools.health.volumes import Volume, discover_volumes
from autoops.units import Duration, Size, format_count
lazy from autoops.tools.health import disk_consumers

_RESCAN_INTERVAL_S = 10.0  # a configured path can appear or disappear without a mount
_MIN_FORECAST_FRACTION = 0.75  # of the warning threshold
_MAX_CHARTED_COUNT = 16
_MIN_CHARTED_BYTES = 200_000_000


class FilesystemMonitor:
    def __init__(
        self, ctx: Context, thresholds: ThresholdTracker, cause_analyzer: CauseAnalyzer
    ) -> None:
        self._ctx, self._thresholds, self._cause_analyzer = ctx, thresholds, cause_analyzer
        self._mount_table, self._forecaster = MountTable(), DiskForecaster(ctx)
        self._mounts: list[Mount] = []
        self._volumes: list[Volume] = []
        self._read_only_findings: list[Finding] = []
        self._scanned_at = ctx.now()

    def run_check(self, builder: ReportBuilder) -> None:
        self._refresh_volumes(builder)
        builder.findings += self._read_only_findings
        # A read-only filesystem cannot fill up.
        volumes = [v for v in self._volumes if not (v.mount and v.mount.filesystem_read_only)]
        for volume in volumes:
            if volume.probe:
                volume.probe.start()
        readings = [
            (volume, usage) for volume in volumes if (usage := _read_usage(volume, builder))
        ]
        for volume, usage in readings:
            self._evaluate_usage(volume, usage, builder)
        self._forecaster.save({volume.subject for volume in self._volumes}, builder.now)
        _report_readings(readings, builder)

    def invalidate_cache(self, subject: str) -> None:
        for volume in self._volumes:
            if volume.probe and volume.subject == subject:
                volume.probe.invalidate_cache()

    def close(self) -> None:
        self._mount_table.close()

    def _refresh_volumes(self, builder: ReportBuilder) -> None:
        mounts, config = self._mount_table.get_mounts(), self._ctx.config
        has_mounts_changed = mounts is not self._mounts
        if has_mounts_changed or (
            config.disks and builder.now.seconds_since(self._scanned_at) >= _RESCAN_INTERVAL_S
        ):
            self._mounts, self._scanned_at = mounts, builder.now
            self._volumes = discover_volumes(config, mounts, self._volumes)
        # Another process may have accepted a read-only filesystem, so evaluate findings again.
        if has_mounts_changed or self._read_only_findings:
            mounts_by_subject = {
                volume.subject: volume.mount for volume in self._volumes if volume.mount
            }
            self._read_only_findings = evaluate_mounts(self._ctx, mounts_by_subject)

    def _evaluate_usage(
        self, volume: Volume, usage: FilesystemUsage, builder: ReportBuilder
    ) -> None:
        subject, now, percent = volume.subject, builder.now, usage.percent
        thresholds, inode_key = self._thresholds, f"inodes:{subject}"
        byte_severity = inode_severity = Status.OK
        if usage.total_bytes:
            byte_severity = thresholds.evaluate(subject, percent, volume.byte_levels, now)
        if usage.total_inodes:
            inode_severity = thresholds.evaluate(
                inode_key, usage.inode_percent, volume.inode_levels, now
            )
        source = volume.mount.source if volume.mount else ""
        full_in_s = self._forecaster.estimate_time_to_full_s(subject, source, percent, now)
        if inode_severity is not Status.OK and inode_severity.rank > byte_severity.rank:
            text = (
                f"has used {usage.inode_percent:.0f}% of its inodes"
                f" ({format_count(usage.free_inodes, 'file')} left)"
            )
            self._add_finding(volume, usage, "inodes_full", inode_severity, text, {})
            return
        if byte_severity is not Status.OK:
            kind, severity = "disk_full", byte_severity
        elif (
            full_in_s is not None and percent >= _MIN_FORECAST_FRACTION * volume.byte_levels.warning
        ):
            kind, severity = "disk_filling", Status.WARNING
        else:
            if thresholds.is_pending(subject) or thresholds.is_pending(inode_key):
                builder.pending.append(subject)
            return
        text, evidence = f"is {percent:.0f}% full ({Size(usage.free_bytes)} free)", {}
        if full_in_s is not None:
            text += f" and will be full in about {Duration(full_in_s)} if it keeps growing"
            evidence = {"full_in_s": round(full_in_s)}
        self._add_finding(volume, usage, kind, severity, text, evidence)

    def _add_finding(
        self,
        volume: Volume,
        usage: FilesystemUsage,
        kind: str,
        severity: Status,
        text: str,
        extra_evidence: Evidence,
    ) -> None:
        def find_cause(timeout_s: float) -> FindingCause:
            if kind == "inodes_full":
                return disk_consumers.find_inode_consumers(volume.path, usage, timeout_s)
            return disk_consumers.find_space_consumers(
                volume.path,
                usage,
                timeout_s,
                self._ctx.config.containers,
                is_directory=not volume.mount,
            )

        subject, evidence = volume.subject, _build_usage_evidence(usage) | extra_evidence
        finding = Finding("health", subject, kind, severity, f"{subject} {text}", evidence)
        self._cause_analyzer.add_finding(finding, find_cause)


def _read_usage(volume: Volume, builder: ReportBuilder) -> FilesystemUsage | None:
    try:
        usage = volume.read_usage(builder)
    except (HostError, OSError) as error:
        if volume.entry or not isinstance(error, PermissionError):
            builder.add_unknown(volume.subject, error)
            return None
        # An unprivileged user cannot access container mounts, and this one is not configured.
        builder.details.setdefault("not_permitted", []).append(volume.subject)
        usage = None
    if usage is None:
        builder.pending.append(volume.subject)
    return usage if usage and (usage.total_bytes or usage.total_inodes) else None


def _report_readings(
    readings: list[tuple[Volume, FilesystemUsage]], builder: ReportBuilder
) -> None:
    builder.details["disks"] = [
        {"path": v.subject, **_build_usage_evidence(usage)} for v, usage in readings
    ]
    charted = [(volume, usage) for volume, usage in readings if _is_charted(volume, usage)]
    charted.sort(key=lambda reading: (not reading[0].entry, -reading[1].total_bytes))
    for volume, usage in charted[:_MAX_CHARTED_COUNT]:
        builder.samples[f"disk_percent:{volume.subject}"] = round(usage.percent, 2)
        if usage.total_inodes:
            builder.samples[f"inode_percent:{volume.subject}"] = round(usage.inode_percent, 2)
    if readings:
        volume, usage = max(readings, key=lambda reading: reading[1].percent)
        builder.summary_parts.append(f"fullest disk {usage.percent:.0f}% ({volume.subject})")
    if inaccessible_mounts := builder.details.get("not_permitted"):
        builder.summary_parts.append(
            f"{format_count(len(inaccessible_mounts), 'mount')} not accessible to this user"
        )


def _is_charted(volume: Volume, usage: FilesystemUsage) -> bool:
    """Exclude small and unused RAM filesystems, which sessions and containers create and delete."""
    is_unused = volume.mount and volume.mount.in_memory and not volume.entry and usage.percent < 5
    return usage.total_bytes >= _MIN_CHARTED_BYTES and not is_unused


def _build_usage_evidence(usage: FilesystemUsage) -> Evidence:
    return {
        "percent": round(usage.percent, 1),
        "free_bytes": usage.free_bytes,
        "total_bytes": usage.total_bytes,
        "inode_percent": round(usage.inode_percent, 1) if usage.total_inodes else None,
    }
