"""The daily cleanup: the `[[cleanup]]` rules, and the retention of autoops's own files."""

from autoops import guard
from autoops.config.cleanup import CleanupKind
from autoops.context import Context
from autoops.model import AuditEntry
from autoops.skills.daily_ops import retention
from autoops.tools.cleanup.actions.clean_directory import CleanDirectory
from autoops.tools.cleanup.scopes import group_by_directory


def run_cleanup(ctx: Context, kind: str | None = None) -> list[AuditEntry]:
    """Apply the rules of `kind` (`logs` or `temp`), or all. Return one entry for each directory."""
    requested_kind = CleanupKind(kind) if kind else None
    # A canary's rule is only for its drill's incident. Applied here, it would undo the fault.
    rules = [
        rule
        for rule in ctx.config.cleanups
        if not rule.path.is_relative_to(ctx.home.drills_dir)
        and requested_kind in (None, rule.effective_kind)
    ]
    entries = [
        guard.execute_action(
            ctx, CleanDirectory(directory, requested_kind), "configured in a [[cleanup]] rule"
        )
        for directory in group_by_directory(rules)
    ]
    return (
        entries
        if requested_kind is CleanupKind.TEMP
        else entries + retention.enforce_retention(ctx)
    )
