"""Checks for pending security updates and for a required reboot."""

from collections.abc import Iterator, Sequence

from autoops.base.check import Check
from autoops.codec import to_builtins
from autoops.host import updates
from autoops.host.types.updates import UpdateStatus
from autoops.model import CheckReport, Evidence, Finding, Status
from autoops.units import DAY, MINUTE, Duration, format_count

_MAX_SUMMARY_NAME_COUNT = 5
_MAX_DETAIL_PACKAGE_COUNT = 200


class UpdatesCheck(Check):
    name = "updates"
    config_fields = ("updates",)
    timeout_s = 7 * MINUTE

    def run_check(self) -> CheckReport:
        return evaluate_updates(
            updates.read_update_status(), self.ctx.config.updates.stale_after, self.ctx.now().wall
        )


def evaluate_updates(
    update_status: UpdateStatus | None, stale_after_s: float, now: float
) -> CheckReport:
    """Build the report. In the details, an unknown count is None, never 0."""
    if update_status is None:
        unknown_keys = ("manager", "pending", "security", "lists_age_s", "reboot_needed")
        summary = "not checked: this host has no supported package manager"
        return CheckReport(UpdatesCheck.name, summary, details=dict.fromkeys(unknown_keys))
    age_s = None if update_status.refreshed_at is None else now - update_status.refreshed_at
    stale_reason = _get_stale_reason(age_s, stale_after_s)
    security_names = [update.name for update in update_status.pending if update.is_security]
    packages = sorted(update_status.pending, key=lambda update: not update.is_security)
    is_reboot_unknown = update_status.reboot_error and not update_status.reboot_reasons
    details: Evidence = {
        "manager": update_status.manager,
        "pending": None if stale_reason else len(update_status.pending),
        "security": None if stale_reason else len(security_names),
        "held": list(update_status.held),
        "phased": list(update_status.phased),
        "lists_age_s": None if age_s is None else max(0, round(age_s)),
        "reboot_needed": None if is_reboot_unknown else bool(update_status.reboot_reasons),
        "packages": to_builtins(packages[:_MAX_DETAIL_PACKAGE_COUNT]),
    }
    findings = tuple(_build_findings(update_status, security_names, stale_reason))
    return CheckReport(
        UpdatesCheck.name,
        _format_summary(update_status, security_names, stale_reason),
        findings,
        details=details,
    )


def _get_stale_reason(age_s: float | None, stale_after_s: float) -> str:
    if age_s is None:
        return "the package lists have never been fetched"
    if age_s < -DAY:
        return "the package lists are dated in the future"
    return f"the package lists are {Duration(age_s)} old" if age_s > stale_after_s else ""


def _build_findings(
    update_status: UpdateStatus, security_names: list[str], stale_reason: str
) -> Iterator[Finding]:
    if stale_reason:
        summary = f"Pending updates are unknown: {stale_reason}"
        yield Finding(
            UpdatesCheck.name,
            "updates",
            "unknown",
            Status.UNKNOWN,
            summary,
            {},
            update_status.refresh_hint,
        )
    if security_names:  # stale lists can miss an update, but those that they show are real
        yield Finding(
            UpdatesCheck.name,
            "security updates",
            "security_updates",
            Status.WARNING,
            f"{format_count(len(security_names), 'security update')} to install:"
            f" {_format_names(security_names)}",
            {"packages": security_names[:_MAX_DETAIL_PACKAGE_COUNT]},
            update_status.install_hint,
        )
    if update_status.reboot_reasons:
        yield Finding(
            UpdatesCheck.name,
            "reboot",
            "reboot_needed",
            Status.WARNING,
            f"A reboot is needed for {_format_names(update_status.reboot_reasons)}",
            {"packages": list(update_status.reboot_reasons)},
            "reboot at a suitable time; autoops never reboots the machine",
        )
    elif update_status.reboot_error:
        yield Finding.create_unknown(UpdatesCheck.name, "reboot", update_status.reboot_error)


def _format_summary(
    update_status: UpdateStatus, security_names: list[str], stale_reason: str
) -> str:
    if stale_reason:
        parts = [f"unknown: {stale_reason}"]
    elif update_status.pending:
        update_count = format_count(len(update_status.pending), "update")
        parts = [f"{update_count} pending, {len(security_names)} for security"]
    else:
        parts = [
            "nothing to install" if update_status.held or update_status.phased else "up to date"
        ]
    deferred_names = {"held": update_status.held, "phased": update_status.phased}
    parts += [f"{len(names)} {label}" for label, names in deferred_names.items() if names]
    if update_status.reboot_reasons:
        parts.append("reboot needed")
    elif update_status.reboot_error:
        parts.append("unknown whether a reboot is needed")
    return "; ".join(parts)


def _format_names(names: Sequence[str]) -> str:
    suffix = (
        f" and {len(names) - _MAX_SUMMARY_NAME_COUNT:,} more"
        if len(names) > _MAX_SUMMARY_NAME_COUNT
        else ""
    )
    return ", ".join(names[:_MAX_SUMMARY_NAME_COUNT]) + suffix
