"""Runs the `repair_command` of a `[[check]]`."""

from autoops.base.action import Action, ActionResult, AttemptBudget, Rejection
from autoops.config.base import RepairPolicy
from autoops.config.plugins import PluginConfig
from autoops.config.root import CheckName
from autoops.context import Context
from autoops.errors import ConfigError
from autoops.model import ActionEffect, Status, Target, TargetKind
from autoops.tools.plugins import runner
from autoops.units import MINUTE


class RunRepairCommand(Action, frozen=True):
    """Holds only the name of the check, so it can run only the currently configured command."""

    name = "repair-check"
    effect = ActionEffect.DISRUPTIVE

    check: str

    def get_description(self) -> str:
        return f"run the repair command of {self.check}"

    def get_targets(self, ctx: Context) -> tuple[Target, ...]:  # noqa: ARG002
        # A target is also a lock name, and a built-in check holds `check:NAME` while it runs.
        is_built_in = self.check in (*CheckName, "plugins", "backups", "self")
        return (Target.create(TargetKind.PLUGIN if is_built_in else TargetKind.CHECK, self.check),)

    def check_preconditions(self, ctx: Context) -> Rejection | None:
        plugin = self._get_plugin(ctx)
        if plugin.repair is RepairPolicy.NEVER:
            return Rejection.refused(f'{self.check} has repair = "never"')
        runner.resolve_trusted_command(plugin.repair_command, ctx.home.config_dir)
        result = runner.run_plugin(ctx, plugin)
        if result.status is Status.UNKNOWN:
            return Rejection.refused(f"{self.check} can no longer be checked: {result.first_line}")
        if result.status is not Status.CRITICAL:
            return Rejection.unneeded(f"{self.check} is no longer critical: {result.first_line}")
        return None

    def get_budget(self, ctx: Context) -> AttemptBudget:
        return AttemptBudget(max_attempts=3, backoff_s=min(self._get_plugin(ctx).interval, MINUTE))

    def apply(self, ctx: Context) -> ActionResult:
        plugin = self._get_plugin(ctx)
        command = plugin.repair_command
        result = runner.run_command(
            command, ctx.home.config_dir, plugin.timeout, may_daemonize=True
        )
        suffix = f": {result.error_summary}" if (result.stdout + result.stderr).strip() else ""
        return ActionResult(
            f"{command[0]} exited with {result.exit_code}{suffix}", failed=result.exit_code != 0
        )

    def _get_plugin(self, ctx: Context) -> PluginConfig:
        for plugin in ctx.config.plugins:
            if plugin.name == self.check and plugin.repair_command:
                return plugin
        raise ConfigError(f'no [[check]] named "{self.check}" has a repair_command')
