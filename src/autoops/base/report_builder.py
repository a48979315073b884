"""Collects the parts of a report from the components of a check."""

from collections.abc import Callable
from dataclasses import dataclass, field

from autoops.errors import format_error
from autoops.model import CheckReport, Evidence, Finding, Instant


@dataclass
class ReportBuilder:
    check: str
    now: Instant
    wake: Callable[[], None] | None
    """Requests another check run. If None, there is only this run, which must wait for results."""
    summary_parts: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    pending: list[str] = field(default_factory=list)
    details: Evidence = field(default_factory=dict)
    samples: dict[str, float] = field(default_factory=dict)

    def add_unknown(self, subject: str, reason: str | Exception, advice: str = "") -> None:
        text = reason if isinstance(reason, str) else format_error(reason)
        self.findings.append(Finding.create_unknown(self.check, subject, text, advice))

    def build(self) -> CheckReport:
        summary = ", ".join(self.summary_parts) or "nothing could be read"
        findings, pending = tuple(self.findings), tuple(self.pending)
        return CheckReport(self.check, summary, findings, pending, self.details, self.samples)
