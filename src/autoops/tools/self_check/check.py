"""Checks autoops itself: its configuration, store, cycles, receivers, bugs and descriptors."""

from collections.abc import Iterator

from autoops import config
from autoops.base.check import Check
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.host import descriptors
from autoops.model import CheckReport, Cycle, Finding, Status
from autoops.state import cycle_runs, internal_errors
from autoops.tools.alerts import outbox

UPTIME_SERIES = "watching"
"""A series with a sample for each check run, so that reports can find gaps in monitoring."""
FIRST_RUN_KEY = "watching:since"
"""The exact time of the first check run. The series has it only to the minute or hour."""
_RECEIVER_GRACE_S = 120.0
"""How long a receiver's deliveries may fail before that is a finding."""


class SelfCheck(Check):
    name = "self"
    config_fields = ("notify",)

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        if not ctx.read_only and ctx.store.key_value.get(FIRST_RUN_KEY, float) is None:
            ctx.store.key_value.put(FIRST_RUN_KEY, float(ctx.now().wall))
        self._stat_signature: object = None
        self._config_error = ""

    def get_interval_s(self) -> float:
        return 15.0

    def run_check(self) -> CheckReport:
        findings = (
            *self._check_config(),
            *self._check_store(),
            *self._check_cycles(),
            *self._check_receivers(),
            *self._check_internal_errors(),
            *self._check_descriptors(),
        )
        summary = findings[0].summary if findings else "no problems"
        return CheckReport(self.name, summary, findings, samples={UPTIME_SERIES: 1.0})

    def _check_config(self) -> Iterator[Finding]:
        if (stat_signature := config.get_stat_signature(self.ctx.home)) != self._stat_signature:
            self._stat_signature, self._config_error = stat_signature, ""
            try:
                config.load(self.ctx.home)
            except ConfigError as error:
                self._config_error = str(error).splitlines()[0]
        if self._config_error:
            summary = f"autoops uses its last good configuration: {self._config_error}"
            yield self._create_finding("configuration", "bad_config", summary, "run `autoops edit`")

    def _check_store(self) -> Iterator[Finding]:
        store = self.ctx.store
        if store.degraded_reason:
            summary = (
                f"autoops cannot write to {store.path.parent} ({store.degraded_reason}), so its"
                " audit log is in volatile storage; only restarts and cleanup are allowed"
            )
            advice = "free space in that directory or make it writable; autoops then recovers"
            yield self._create_finding("state", "volatile", summary, advice, Status.CRITICAL)
        elif corrupt_files := store.list_corrupt_files():
            summary = f"autoops's database was corrupt, and was moved to {corrupt_files[-1]}"
            advice = (
                "check the disk, then delete that file; `autoops restore autoops` lists backups"
            )
            yield self._create_finding("state", "corrupt", summary, advice)

    def _check_cycles(self) -> Iterator[Finding]:
        for cycle in Cycle:
            if (run := cycle_runs.get_last_run(self.ctx.store, cycle)) and run.failures:
                summary = f"the last {cycle} cycle failed: {'; '.join(run.failures)}"
                yield self._create_finding(
                    cycle, "cycle_failed", summary, f"run `autoops cycle {cycle}`"
                )

    def _check_receivers(self) -> Iterator[Finding]:
        for failure in outbox.list_current_failures(self.ctx):
            if (
                failure.is_partial
                or failure.last_attempt_at.seconds_since(failure.first_failed_at)
                >= _RECEIVER_GRACE_S
            ):
                advice = "check the receiver and its URL, then run `autoops doctor --test-alert`"
                summary = failure.describe_failure()
                yield self._create_finding(failure.label, "receiver_failing", summary, advice)

    def _check_internal_errors(self) -> Iterator[Finding]:
        if error := internal_errors.get_recent_error(self.ctx):
            summary = f'"{error.operation}" failed with an internal error: {error.message}'
            yield Finding.create_internal_error(
                self.name, "autoops", Status.WARNING, summary, error.origin
            )

    def _check_descriptors(self) -> Iterator[Finding]:
        if (usage := descriptors.get_usage()) and usage.is_high:
            summary = (
                f"autoops uses {usage.open_count} of its {usage.limit} file descriptors, and"
                " cannot repair or alert if they run out"
            )
            advice = "raise the hard limit: `LimitNOFILE=` in its unit, or `ulimit -Hn` in a shell"
            yield self._create_finding("descriptors", "descriptors_low", summary, advice)

    def _create_finding(
        self, subject: str, kind: str, summary: str, advice: str, severity: Status = Status.WARNING
    ) -> Finding:
        return Finding(self.name, subject, kind, severity, summary, advice=advice)
