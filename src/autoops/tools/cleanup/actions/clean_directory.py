"""Applies the cleanup rules of one directory."""

from pathlib import Path

from autoops.base.action import Action, ActionResult, Exemption, Rejection
from autoops.config.cleanup import CleanupConfig, CleanupKind
from autoops.context import Context
from autoops.model import ActionEffect, Target
from autoops.tools.cleanup.deletion import DirectoryCleaner
from autoops.tools.cleanup.scopes import CleanupScope, build_scope
from autoops.tools.cleanup.statistics import CleanupStatistics
from autoops.tools.files import own_changes


class CleanDirectory(Action, frozen=True):
    name = "clean-folder"
    effect = ActionEffect.DESTRUCTIVE
    exemptions = Exemption.DEGRADED_STORE

    path: Path
    kind: CleanupKind | None = None
    """If set, only the rules of this kind are applied."""

    def get_description(self) -> str:
        return f"clean {self.path}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        return (Target.for_path(self.path),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        if not self._get_rules(ctx):
            return Rejection.refused(f"no [[cleanup]] rule names {self.path}")
        root = self._build_scope(ctx).root
        if not root.exists():
            return Rejection.unneeded(f"{self.path} does not exist")
        if not root.is_dir():
            return Rejection.refused(
                f'{self.path} is a file; set path to its directory, and pattern = "{root.name}"'
            )
        return None

    def get_budget(self, ctx: Context) -> None:
        """Return no budget: the schedule limits how often this action runs."""

    def preview(self, ctx: Context) -> ActionResult:
        return self._run_cleanup(ctx, CleanupStatistics(dry_run=True))

    def apply(self, ctx: Context) -> ActionResult:
        with own_changes.track(ctx, [self.path]) as change_log:
            return self._run_cleanup(ctx, CleanupStatistics(dry_run=False, change_log=change_log))

    def _run_cleanup(self, ctx: Context, statistics: CleanupStatistics) -> ActionResult:
        DirectoryCleaner(ctx, self._build_scope(ctx), statistics).clean()
        return ActionResult(
            statistics.format_summary(), statistics.to_evidence(), failed=statistics.error_count > 0
        )

    def _get_rules(self, ctx: Context) -> list[CleanupConfig]:
        return [
            rule
            for rule in ctx.config.cleanups
            if rule.path == self.path and self.kind in (None, rule.effective_kind)
        ]

    def _build_scope(self, ctx: Context) -> CleanupScope:
        return build_scope(ctx, self.path, self._get_rules(ctx))
