"""Tool declarations, from which the CLI, the MCP server and Claude's workspace are generated."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, get_type_hints

from msgspec import Struct

from autoops.context import Context
from autoops.model import (
    ActionStatus,
    AuditEntry,
    CheckReport,
    Evidence,
    Finding,
    FrozenStruct,
    Status,
)


class Role(StrEnum):
    MONITOR = "monitor"
    OPS = "ops"
    INFRA = "infra"
    INCIDENT = "incident"
    REDTEAM = "redteam"


class ToolArguments(Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of tool arguments.

    Describe each field with `Annotated[..., Meta(description=...)]`.
    """


class ToolResult(FrozenStruct, frozen=True):
    """The fields that every tool returns."""

    status: Status
    summary: str

    @property
    def is_complete(self) -> bool:
        """Whether the tool finished its job. This determines the command's exit code."""
        return self.status is Status.OK


class CheckToolResult(ToolResult, frozen=True):
    """The result of a tool that runs a check. A finding does not make it incomplete."""

    anomalies: tuple[Finding, ...] = ()
    details: Evidence = {}

    @staticmethod
    def from_report(report: CheckReport) -> CheckToolResult:
        return CheckToolResult(report.status, report.summary, report.findings, report.details)

    @property
    def is_complete(self) -> bool:
        return self.status is not Status.UNKNOWN


class HostCheckResult(ToolResult, frozen=True):
    checks: dict[str, Evidence]
    anomalies: tuple[Finding, ...]
    is_complete = True


class ActionToolResult(ToolResult, frozen=True):
    """The result of a tool that executes actions through the guard."""

    actions: tuple[AuditEntry, ...] = ()

    @staticmethod
    def from_entries(
        *entries: AuditEntry, empty_summary: str = "nothing to do"
    ) -> ActionToolResult:
        status_by_result = {
            ActionStatus.FAILED: Status.CRITICAL,
            ActionStatus.REFUSED: Status.CRITICAL,
            ActionStatus.DEFERRED: Status.WARNING,
        }
        status = Status.get_worst(
            status_by_result.get(entry.result, Status.OK) for entry in entries
        )
        summary = "; ".join(f"{entry.description}: {entry.detail}" for entry in entries)
        return ActionToolResult(status, summary or empty_summary, entries)


@dataclass(frozen=True)
class Tool[A: ToolArguments, R: ToolResult]:
    name: str
    role: Role
    changes_host: bool
    description: str
    arguments_type: type[A]
    result_type: type[R]
    run: Callable[[Context, A], R]


def tool[A: ToolArguments, R: ToolResult](
    name: str, role: Role, *, changes_host: bool = False
) -> Callable[[Callable[[Context, A], R]], Tool[A, R]]:
    """Turn `def f(ctx, args: Arguments) -> Result` into a tool, described by its docstring."""

    def create_tool(run: Callable[[Context, A], R]) -> Tool[A, R]:
        type_hints: dict[str, Any] = get_type_hints(run)
        _, arguments_type, result_type = type_hints.values()
        description = " ".join((run.__doc__ or "").split())
        return Tool(name, role, changes_host, description, arguments_type, result_type, run)

    return create_tool
